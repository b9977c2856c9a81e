import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.documents import cell, docx, paragraph, pdf, table
from threadkeep import DocumentError, InvalidInputError, limits
from threadkeep.parsers import Parsed, formats, parse, register_parser
from threadkeep.parsers.chunks import cut

GERMAN = "# Preise\n\nDer Preis für die schöne Wohnung beträgt 15,50 € im Monat.\n\nGrüße aus Köln"


def refused(data, name, **options):
    with pytest.raises(DocumentError) as caught:
        parse(data, name, **options)
    assert name in str(caught.value)
    return caught.value.cause


def html(source):
    return parse(source.encode(), "page.html").text


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_encodings_line_ends_and_upper_case_extensions_read_alike(encoding, line_end):
    data = f"---\ntitle: Miete\n---\n{GERMAN}\n".replace("\n", line_end).encode(encoding)
    assert parse(data, "NOTES.MD") == Parsed(GERMAN, {"title": "Miete"})


@pytest.mark.parametrize("name", ["a.txt", "a.md", "a.html"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_invisible_differences_are_dropped(name, encoding):
    data = "\x1b[32mTen\xa0euros\x1b[0m a month.  \n".encode(encoding)
    assert parse(data, name).text == "Ten euros a month."


def test_the_encoding_is_judged_from_the_whole_file():
    text = "plain words " * 30_000 + "café"
    assert parse(text.encode(), "long.txt").text == text


@pytest.mark.parametrize(
    "front",
    [
        "---\nday: 2024-05-01\ntags: [a, b]\n7: true\n---",
        '+++\nday = 2024-05-01\ntags = ["a", "b"]\n7 = true\n+++',
    ],
)
def test_front_matter_becomes_json_metadata(front):
    fields = {"day": "2024-05-01", "tags": ["a", "b"], "7": True}
    assert parse(f"{front}\nBody".encode(), "a.md") == Parsed("Body", fields)


@pytest.mark.parametrize(
    "fields",
    [
        "Just a line between rules",
        "title: a: b",
        "day: 2024-13-45",
        "a: !!python/name:os.getcwd ''",
        "a: " + "[" * 20_000,
        "a: &a [*a]",
        "a0: &a0 [x]\n" + "\n".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]" for n in range(60)),
    ],
    ids=range(7),
)
def test_front_matter_that_is_no_metadata_stays_in_the_text(fields):
    text = f"---\n{fields}\n---\nBody"
    assert parse(text.encode(), "a.md") == Parsed(text)


def test_html_keeps_structure_and_drops_what_is_not_content():
    page = """<?xml version="1.0"?><html><head><title>The  guide</title><style>p {}</style></head>
    <nav>Home</nav><div role="navigation">Next</div><h1>Set<b>up</b><a href="#s">¶</a></h1>
    <script>alert(1)</script><!-- note -->
    <p>Use <code>max_size</code>, as <a href="https://example.com/a">the
    manual</a> says.<img src="data:image/png;base64,AAAA" alt="A chart">
    <ol start="3"><li>One<ul><li>Inner</ul><li>Two</ol><header>A</header><footer>B</footer>"""
    assert parse(page.encode(), "a.html") == Parsed(
        "# Setup\n\nUse `max_size`, as [the manual](https://example.com/a) says. A chart\n\n"
        "3. One\n   - Inner\n4. Two\n\nA\n\nB",
        {"title": "The guide"},
    )


def test_spanning_cells_keep_the_other_cells_in_their_columns():
    assert html(
        "<table><tr><th>Plan<th>Term<th>Price<tr><td rowspan=2>Team<td>Month<td>9"
        "<tr><td>Year<td>90<tr><td colspan=2>A|B<td>0</table>"
    ).split("\n") == [
        "| Plan | Term | Price |",
        "| --- | --- | --- |",
        "| Team | Month | 9 |",
        "| Team | Year | 90 |",
        r"| A\|B | | 0 |",
    ]


def test_a_page_laid_out_in_a_table_keeps_its_headings():
    assert html("<table><tr><td>Menu<td><h1>Title</h1><p>Body</table>") == "Menu\n\n# Title\n\nBody"


@pytest.mark.parametrize("item", ["<p>x", "<li>x", "<tr><td>x", "<dt>x<dd>", "<font>x<br>"])
def test_omitted_end_tags_are_not_nesting(item):
    assert html(item * 1000).count("x") == 1000


def test_docx_keeps_order_nested_tables_and_merged_cells_once():
    merged = cell(paragraph("Wide"), '<w:gridSpan w:val="2"/>')
    nested = cell(table([cell(paragraph("in1")), cell(paragraph("in2"))]))
    data = docx(
        paragraph("Plans", "Heading1"),
        table([merged], [cell(paragraph("g&t")), nested]),
        paragraph("After"),
    )
    assert parse(data, "a.docx").text == (
        "# Plans\n\n| Wide | |\n| --- | --- |\n| g&t | in1; in2 |\n\nAfter"
    )


def test_a_docx_row_that_starts_late_keeps_its_column():
    late = ['<w:trPr><w:gridBefore w:val="1"/></w:trPr>', cell(paragraph("9"))]
    data = docx(table([cell(paragraph("Plan")), cell(paragraph("Price"))], late))
    assert parse(data, "a.docx").text.endswith("| Plan | Price |\n| --- | --- |\n| | 9 |")


def test_a_word_broken_over_two_pdf_lines_is_whole():
    lines = ["The connec-", "tion uses UTF-", "8 text."]
    assert parse(pdf(lines), "a.pdf").text.strip() == "The connection uses UTF-8 text."


@pytest.mark.parametrize("opening", ["<a ", "<!--", "</"])
def test_markup_that_never_closes_is_text(opening):
    assert html(opening * 100_000).count(opening.strip()) == 100_000


def test_pdf_keeps_pages_reads_large_type_as_headings_and_warns_of_blank_pages():
    body = "The pool holds ten connections by default."
    parsed = parse(pdf([("Guide", 20), ("Pools", 14), body], [], ["# not a heading"]), "a.pdf")
    assert [(h.level, h.title) for h in parsed.headings] == [(1, "Guide"), (2, "Pools")]
    assert parsed.text[parsed.pages[2] :].strip() == "# not a heading"
    assert parsed.warnings == ["No text was found on these pages: 2."]


def test_a_running_head_is_no_chunk_of_its_own():
    body = "The pool holds ten connections by default."
    parsed = parse(pdf([("Pools", 14), body], ["Manual 2", ("Queues", 14), body]), "a.pdf")
    assert [chunk.heading for chunk in cut(parsed, None, None)] == [("Pools",), ("Queues",)]


def test_pdfs_can_be_read_from_many_threads():
    files = [pdf(*[[f"File {number}"]] * 20) for number in range(16)]
    with ThreadPoolExecutor(8) as pool:
        texts = list(pool.map(lambda data: parse(data, "a.pdf").text, files))
    assert [text.count(f"File {number}\n") for number, text in enumerate(texts)] == [20] * 16


def test_a_locked_pdf_opens_only_with_its_password():
    data = pdf(["Secret plans"], password="sesame")
    assert refused(data, "a.pdf") == refused(data, "a.pdf", password="no") == "password_required"
    assert parse(data, "a.pdf", password="sesame").text.strip() == "Secret plans"


LOCKED_DOCX = b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le")
BAD_FILES = {
    "scan.pdf": (pdf([]), "no_text_layer"),
    "cut.pdf": (pdf(["Text"])[:40], "corrupt"),
    "empty.pdf": (b"", "corrupt"),
    "cut.docx": (docx(paragraph("Text"))[:-30], "corrupt"),
    "locked.docx": (LOCKED_DOCX, "password_required"),
    "old.docx": (LOCKED_DOCX[:4], "unsupported"),
    "entities.docx": (docx(prolog='<!DOCTYPE a [<!ENTITY b "c">]>'), "corrupt"),
    "deep.docx": (docx("<w:sdt>" * 300, "</w:sdt>" * 300), "too_deep"),
    "deep.html": (b"<div>" * 100_000, "too_deep"),
    "picture.txt": (b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 8, "corrupt"),
    "song.mp3": (b"ID3", "unsupported"),
    "notes": (b"all:", "unsupported"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused_by_name_and_cause(name):
    data, cause = BAD_FILES[name]
    assert refused(data, name) == cause


@pytest.mark.parametrize(
    ("limit", "name", "data", "cause"),
    [
        ("DOCUMENT_BYTES", "a.txt", b"word " * 300, "too_large"),
        ("DOCUMENT_CHARACTERS", "a.pdf", pdf(["word " * 10] * 30), "too_large"),
        ("DOCUMENT_UNPACKED_BYTES", "a.docx", docx(extra={"zeros": bytes(2000)}), "too_large"),
        ("DOCUMENT_MARKUP_BYTES", "a.docx", docx("<w:p/>" * 1001), "too_large"),
        ("DOCUMENT_ELEMENTS", "a.html", b"<br>" * 1001, "too_large"),
        ("DOCUMENT_PAGES", "a.pdf", pdf(*[["x"]] * 1001), "too_many_pages"),
    ],
    ids=range(6),
)
def test_a_file_past_a_limit_is_refused(monkeypatch, limit, name, data, cause):
    parse(data, name)
    monkeypatch.setattr(limits, limit, 1000)
    assert refused(data, name) == cause


def test_html_nested_up_to_the_limit_is_read():
    assert html("<div>" * limits.DOCUMENT_NESTING + "Deep") == "Deep"


def test_a_custom_parser_is_used_and_checked(monkeypatch):
    monkeypatch.setattr(formats, "_parsers", dict(formats._parsers))

    async def shout(data):
        return data.decode().upper()

    register_parser("LOG", shout)
    assert parse(b"quiet", "a.log").text == "QUIET"
    assert refused(b"\xff", "a.log") == "corrupt"
    for wrong in (None, Parsed("ab", pages=[0, 9])):
        register_parser(".log", lambda data, wrong=wrong: wrong)
        assert refused(b"", "a.log") == "unreadable"
    with pytest.raises(InvalidInputError, match="extension"):
        register_parser("tar.gz", shout)


TAGS = ["table", "tr", "td rowspan=3", "th colspan=²", "ol start=x", "li", "h2", "p", "pre", "a"]
MARKUP = st.sampled_from([f"<{slash}{tag}>" for tag in TAGS for slash in ("", "/")])


@given(st.lists(MARKUP | st.just("word"), max_size=80))
def test_no_word_of_tag_soup_is_lost(pieces):
    assert html("".join(pieces)).count("word") == pieces.count("word")


@given(st.text("ab:-[]{}&*!'\"#|>? \n1.", max_size=60), st.sampled_from(["---", "+++"]))
def test_any_front_matter_leaves_the_body_readable(fields, fence):
    assert parse(f"{fence}\n{fields}\n{fence}\nBody".encode(), "a.md").text.endswith("Body")


@given(st.data(), st.sampled_from(["a.pdf", "a.docx", "a.html", "a.md"]))
def test_a_damaged_file_is_read_or_refused_but_never_crashes(data, name):
    samples = {"a.pdf": pdf(["Text"]), "a.docx": docx(paragraph("Text"))}
    damaged = bytearray(samples.get(name, b"---\na: 1\n---\n<h1>Title</h1><p>Text</p>"))
    for _ in range(data.draw(st.integers(1, 8))):
        damaged[data.draw(st.integers(0, len(damaged) - 1))] = data.draw(st.integers(0, 255))
    with contextlib.suppress(DocumentError):
        assert isinstance(parse(bytes(damaged), name).text, str)


def test_a_word_cell_that_spans_rows_labels_each_of_them():
    first = cell(paragraph("Team"), '<w:vMerge w:val="restart"/>')
    rows = (
        [first, cell(paragraph("Month"))],
        [cell(paragraph(""), "<w:vMerge/>"), cell(paragraph("Year"))],
    )
    assert parse(docx(table(*rows)), "a.docx").text.endswith("| Team | Year |")


def test_front_matter_keeps_as_text_what_a_number_or_a_boolean_would_change():
    texts = {"version": "1.10", "country": "NO", "zip": "01234", "at": "12:30"}
    values = {"rate": 1.5, "whole": 2.0, "count": -3, "draft": False, "Sent": True, "by": None}
    written = {**texts, **values, "rate": "1.50", "draft": "no", "by": "null"}
    front = "".join(f"{name}: {value}\n" for name, value in written.items())
    assert parse(f"---\n{front}---\nBody".encode(), "a.md").metadata == texts | values
