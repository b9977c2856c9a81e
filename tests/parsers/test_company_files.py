import io
import json
import os
import shutil
import zipfile
from email.message import EmailMessage

import pytest

from tests.support.documents import epub, odt, pdf, pptx, scan, xlsx, zipped
from threadkeep import DocumentError, limits
from threadkeep.parsers import ocr, parse


def hit(store, data, name, query):
    store.knowledge.add_bytes(data.encode() if isinstance(data, str) else data, filename=name)
    return store.knowledge.search(query, ids=name)[0]


def mail(body="Dear Ada", **attachments):
    message = EmailMessage()
    message["From"], message["Subject"] = "Jörg <j@example.com>", "Grüße"
    message.set_content(body, charset="iso-8859-15", cte="quoted-printable")
    for kind, data in attachments.items():
        message.add_attachment(data, "application", "octet-stream", filename=f"a.{kind}")
    return message


def test_a_slide_is_cited_with_its_own_title_and_notes(store):
    deck = pptx(("Plans", "Team", "Mention discounts"), ("", "", ""), ("", "Questions", ""))
    notes, last = (hit(store, deck, "a.pptx", query) for query in ("discounts", "questions"))
    assert (notes.source, last.source) == ("a.pptx, Plans, slide 1", "a.pptx, slide 3")


@pytest.mark.parametrize("name", ["a.py", "a.log", "a.log.1", "a.yaml", "a.json", "Dockerfile"])
def test_code_logs_and_data_are_cited_by_their_lines(store, name):
    lines = ["", "", *(f"# setting_{number} = value, and so on" for number in range(400))]
    found = hit(store, "\r\n".join(lines), name, "setting_333")
    first, last = found.lines
    assert "setting_333" in found.text and found.text.split("\n") == lines[first - 1 : last]


def test_json_is_searched_by_what_its_escapes_stand_for(store):
    records = [{"id": 1234567890123456789, "town": "Köln"}, *[{"town": "Bath"}] * 200]
    for name, indent in (("one-line.json", None), ("laid-out.json", 2)):
        found = hit(store, json.dumps(records, indent=indent), name, "Köln")
        assert '"id": 1234567890123456789,' in found.text and '"town": "Köln"' in found.text


def test_a_notebook_keeps_its_prose_code_and_outputs():
    outputs = [
        {"output_type": "stream", "text": ["42\n"]},
        {"output_type": "display_data", "data": {"image/png": "AAAA"}},
        {"output_type": "error", "ename": "KeyError", "evalue": "a"},
    ]
    cells = [
        {"cell_type": "markdown", "source": ["# Sums"]},
        {"cell_type": "code", "source": "# Add\nprint(42)", "outputs": outputs},
    ]
    assert parse(json.dumps({"cells": cells}).encode(), "a.ipynb").text == (
        "# Sums\n\n```\n# Add\nprint(42)\n```\n\n```output\n42\n```\n\n```output\nKeyError: a\n```"
    )


MATH = "<IPython.core.display.Math object>"
OUTPUTS = {
    "latex": ({"text/latex": ["$E = ", "mc^2$"], "text/plain": [MATH]}, "$E = mc^2$"),
    "latex alone": ({"text/latex": "$x^2$"}, "$x^2$"),
    "json": (
        {"application/json": {"a": "Köln"}, "text/plain": MATH},
        '```json\n{"a": "Köln"}\n```',
    ),
    "json list": ({"application/json": ["a", "b"]}, '```json\n["a", "b"]\n```'),
    "json zero": ({"application/json": 0}, "```json\n0\n```"),
    "geojson": ({"application/geo+json": {"a": 1}, "text/plain": MATH}, '```json\n{"a": 1}\n```'),
    "markdown": ({"text/markdown": "Up ![a](data:image/png;base64,AAAA)"}, "Up ![a]()"),
    "html": ({"text/html": "<p>Up</p>", "text/plain": MATH}, "Up"),
    "script": ({"text/html": "<script>a()</script>", "text/plain": "42"}, "```output\n42\n```"),
    "csv": ({"text/plain": MATH, "text/csv": "a,b"}, "```output\na,b\n```"),
    "picture": ({"image/png": "AAAA", "text/plain": "<Figure size 640x480 with 1 Axes>"}, ""),
    "widget": ({"application/vnd.jupyter.widget-view+json": {"model_id": "1f"}}, ""),
    "repr": ({"text/plain": "<app.Pool object>"}, "```output\n<app.Pool object>\n```"),
}


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_notebook_output_is_read_in_the_form_that_holds_its_content(name):
    data, expected = OUTPUTS[name]
    cell = {"cell_type": "code", "outputs": [{"output_type": "display_data", "data": data}]}
    assert parse(json.dumps({"cells": [cell]}).encode(), "a.ipynb").text == expected


def test_books_and_letters_keep_their_order_and_headings():
    book = parse(epub("<h1>One</h1><a id='x'/><p>First</p>", "<h1>Two</h1>"), "a.epub")
    assert (book.text, book.metadata) == ("# One\n\nFirst\n\n# Two", {"title": "Guide"})
    letter = odt('<text:h text:outline-level="1">One</text:h><text:p>First</text:p>')
    assert parse(letter, "a.odt").text == "# One\n\nFirst"
    assert parse(rb"{\rtf1\ansi\ansicpg1252 Caf\'e9 \u8364?5\par}", "a.rtf").text == "Café €5"


def test_an_email_gives_its_headers_its_body_once_and_its_attachments(store):
    message = mail("Plain 5 €")
    message.add_alternative("<p>Rich 5 €</p>", subtype="html")
    message.add_attachment(pdf(["Cover"], ["Invoice"]), "application", "pdf", filename="a.pdf")
    message.add_attachment(mail("Forwarded 7 €", mp3=b"ID3"))
    parsed = parse(message.as_bytes(), "a.eml")
    assert parsed.text.startswith("From: Jörg <j@example.com>\nSubject: Grüße\n\nRich 5 €\n")
    assert "Plain" not in parsed.text and "Forwarded 7 €" in parsed.text
    assert "a.mp3" in parsed.warnings[0] and parsed.metadata["title"] == "Grüße"
    assert hit(store, message.as_bytes(), "a.eml", "invoice").location == "file a.pdf, page 2"


def test_a_zip_cites_the_file_within_it_and_skips_clutter(store):
    data = zipped(
        {
            "a/guide.md": "# Guide\n\nPools",
            "a/plain.txt": "Queues",
            "inner.zip": zipped({"b.xlsx": xlsx({"Stock": [["Item"], ["Nails"]]})}),
            **dict.fromkeys(("node_modules/a.js", "__MACOSX/a.txt", "a/secrets.yaml"), "Clutter"),
            "broken.docx": "no",
        }
    )
    receipt = store.knowledge.add_bytes(data, filename="all.zip")
    assert ["broken.docx" in warning for warning in receipt.warnings] == [True]
    assert [hit(store, data, "all.zip", query).source for query in ("nails", "See plain.txt")] == [
        "all.zip, file inner.zip/b.xlsx, sheet Stock, rows 1-2",
        "all.zip, file a/plain.txt",
    ]
    assert store.knowledge.search("clutter") == []


def test_a_folder_skips_what_nobody_means_to_index(store, tmp_path):
    kept = ["app/main.py", "app/package.json", "build/how-to.md", "secrets.md"]
    skipped = ["node_modules/a/a.js", "app/dist/a.js", "env/pyvenv.cfg", "env/lib/a.py", "uv.lock"]
    for name in [*kept, *skipped, "a.min.js", "app/credentials.json", "Thumbs.db"]:
        (tmp_path / "docs" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "docs" / name).write_text("Text")
    assert store.knowledge.add(tmp_path / "docs", id="d").failed == []
    assert [document.id[2:] for document in store.knowledge.list()] == kept


def nested(depth):
    return zipped({"a.zip": nested(depth - 1)} if depth else {"a.txt": "Deep"})


REFUSED = {
    "deep.zip": (nested(limits.DOCUMENT_ARCHIVE_DEPTH), "too_deep"),
    "deep.json": (b"[" * 100_000 + b"]" * 100_000, "too_deep"),
    "deep.ipynb": (b"[" * 100_000, "too_deep"),
    "deep.odt": (odt("<text:list>" * 1000 + "</text:list>" * 1000), "too_deep"),
    "many.zip": (zipped({f"{n}.txt": "" for n in range(limits.DOCUMENT_FILES + 1)}), "too_large"),
    "music.zip": (zipped({"a.mp3": ""}), "unsupported"),
    "locked.xlsx": (
        b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"),
        "password_required",
    ),
    "list.png": (b"/etc/hostname\n", "corrupt"),
    **{
        f"text.{kind}": (b"Plain words", "corrupt")
        for kind in ("xls", "pptx", "epub", "eml", "rtf")
    },
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_file_is_refused_by_name_and_cause(name):
    with pytest.raises(DocumentError, match=name) as caught:
        parse(REFUSED[name][0], name)
    assert caught.value.cause == REFUSED[name][1]


def test_the_limit_on_unpacked_bytes_holds_across_nested_files(monkeypatch):
    monkeypatch.setattr(limits, "DOCUMENT_UNPACKED_BYTES", 10_000)
    inner = zipped({"a.txt": "word " * 1000})
    assert parse(zipped({"1.zip": inner}), "a.zip").text
    with pytest.raises(DocumentError, match="unpacked bytes"):
        parse(zipped({"1.zip": inner, "2.zip": inner}), "a.zip")


@pytest.mark.skipif(not shutil.which("tesseract") and not os.environ.get("CI"), reason="No OCR")
@pytest.mark.parametrize("kind", ["PNG", "PDF"])
def test_a_scan_is_read_and_marked_as_one(kind):
    parsed = parse(scan("The boiler was serviced in March.\nIt passed.", kind), f"a.{kind}")
    assert "The boiler was serviced in March." in parsed.text and ocr.CAUTION in parsed.warnings[0]


@pytest.mark.parametrize("kind", ["JPEG", "PDF"])
def test_without_tesseract_a_scan_is_refused_with_how_to_get_it(monkeypatch, kind):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(DocumentError, match="apt install tesseract-ocr") as caught:
        parse(scan("Text", kind), f"a.{kind}")
    assert caught.value.cause == "no_text_layer"


@pytest.mark.parametrize("kind", ["PNG", "PDF"])
def test_a_scan_past_the_limit_of_pages_is_refused(monkeypatch, kind):
    monkeypatch.setattr("threadkeep.limits.DOCUMENT_SCANNED_PAGES", 0)
    with pytest.raises(DocumentError, match="scanned pages"):
        parse(scan("Text", kind), f"a.{kind}")


def test_an_image_past_the_limit_of_pixels_is_refused(monkeypatch):
    monkeypatch.setattr("threadkeep.limits.DOCUMENT_PIXELS", 1000)
    with pytest.raises(DocumentError, match="pixels"):
        parse(scan("Text"), "a.png")


def test_a_hidden_slide_is_left_out_with_its_notes_and_reported():
    with zipfile.ZipFile(
        io.BytesIO(pptx(("Draft", "Layoffs", "May"), ("Plan", "Grow", "")))
    ) as deck:
        files = {name: deck.read(name).decode() for name in deck.namelist()}
    first = "ppt/slides/slide0.xml"
    files[first] = files[first].replace("<p:sld ", '<p:sld show="0" ')
    parsed = parse(zipped(files), "a.pptx")
    assert not any(word in parsed.text for word in ("Draft", "Layoffs", "May"))
    assert [part.slide for part in parsed.parts] == [2] and "Grow" in parsed.text
    assert list(parsed.warnings) == ["The hidden slide 1 was left out."]


def test_emails_can_be_filtered_by_their_date(store):
    for day in ("Mon, 21 Dec 2026", "Fri, 01 Jan 2027"):
        (message := mail("Closed"))["Date"] = f"{day} 10:00:00 +0100"
        store.knowledge.add_bytes(message.as_bytes(), filename=f"{day[:3]}.eml")
    hits = store.knowledge.search("closed", where={"date": {"$gte": "2027-01-01"}})
    assert [hit.document_id for hit in hits] == ["Fri.eml"]


def test_a_changelog_with_no_extension_has_its_sections(store):
    log = "## 4.2.8\n\nFaster exports.\n\n## 2.8.4\n\nNew icons."
    assert hit(store, log, "CHANGELOG", "What changed in v2.8.4?").heading == ("2.8.4",)


@pytest.mark.parametrize("name", ["Re: offer", "Offer v1.2", "Fwd: prices.pdf", "Offer.eml"])
def test_a_forwarded_email_is_read_whatever_it_is_named(name):
    message = mail()
    message.add_attachment(mail("The price is 77 €"), filename=name)
    parsed = parse(message.as_bytes(), "a.eml")
    assert "The price is 77 €" in parsed.text and not parsed.warnings


@pytest.mark.parametrize(
    "name", ["Prüfung".encode(), "Pru\u0308fung".encode(), "Prüfung".encode("cp437")]
)
def test_a_file_in_a_zip_is_cited_by_its_name_in_an_undeclared_encoding(store, name):
    stand_in = "X" * len(name)
    data = zipped({f"{stand_in}.txt": "Passed"}).replace(stand_in.encode(), name)
    assert hit(store, data, "a.zip", "passed").location == "file Prüfung.txt"


@pytest.mark.parametrize("name", [None, "a.csv"])
@pytest.mark.parametrize(
    ("words", "label", "encoding"),
    [
        ("Łódź", "iso-8859-2", "iso-8859-2"),
        ("朱镕基", "gb2312", "gbk"),
        ("똠방", "ks_c_5601-1987", "cp949"),
        ("Þórður", "windows-1252", "cp1252"),
        ("Łódź", "utf-8", "utf-8-sig"),
        ("Łódź", "utf-8", "utf-16"),
        ("Łódź", "unknown", "utf-8"),
    ],
)
def test_a_part_of_an_email_is_read_in_its_declared_charset(name, words, label, encoding):
    message = mail()
    message.add_attachment(
        words.encode(encoding), "text", "plain", filename=name, params={"charset": label}
    )
    parsed = parse(message.as_bytes(), "a.eml")
    assert words in parsed.text.split() and not parsed.warnings


def test_an_unnamed_part_of_an_email_is_read_or_reported():
    message = mail()
    message.add_alternative("BEGIN:VCALENDAR", subtype="calendar")
    message.add_attachment("Item,Price\nNut,5", subtype="csv")
    message.add_attachment(b"logo", "image", "png", disposition="inline")
    parsed = parse(message.as_bytes(), "a.eml")
    assert "Dear Ada" in parsed.text and "| Nut | 5 |" in parsed.text
    assert ["unnamed.ics" in warning for warning in parsed.warnings] == [True]


@pytest.mark.parametrize(
    ("words", "label", "encoding", "name"),
    [("谢谢", "gb2312", "gb2312", None), ("Łódź", "iso-8859-2", "utf-8", "a.txt")],
)
def test_unicode_outranks_the_charset_of_an_attachment_but_not_of_a_body(
    words, label, encoding, name
):
    message = mail()
    message.add_attachment(
        words.encode(encoding), "text", "plain", filename=name, params={"charset": label}
    )
    assert words in parse(message.as_bytes(), "a.eml").text


@pytest.mark.parametrize("label", ["windows-1252", "cp1252", "latin1", "ascii", "iso-8859-1"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_body_in_utf8_is_read_so_under_any_western_label(label, encoding):
    source = f"Subject: Fees\nContent-Type: text/plain; charset={label}\n\nThe café takes €40."
    assert parse(source.encode(encoding), "a.eml").text.endswith("The café takes €40.")
