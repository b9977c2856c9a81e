"""What plain text would blur is kept apart, in every format that can hold it."""

import pytest
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont

from tests.support.documents import cell, docx, epub, odt, paragraph, pdf, pptx, run, table, xlsx
from threadkeep import DocumentError
from threadkeep.parsers import parse

W = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
GERMAN_ROWS = """Kunde;Bemerkung
Jürgen Müller;Die Lieferung für München wurde zurückgeschickt
Käthe Schröder;Möchte die Bestellung ändern und später zahlen
Günther Weiß;Die Größe ist ungültig, bitte prüfen
Renate Köhler;Die Rechnung wurde geändert und für die nächste Woche bestätigt
Jörg Krüger;Der Schlüssel konnte nicht geöffnet werden, da er nicht unterstützt wird
Björn Förster;Die Einträge werden überprüft und können danach gelöscht werden"""


def text(data, name):
    return parse(data.encode() if isinstance(data, str) else data, name).text.strip()


def word(*runs, **options):
    return docx(f"<w:p>{''.join(runs)}</w:p>", **options)


def styled(word_style, slide_style, open_style, rtf_style, font, css, tags):
    """Files in which "40" has a style, between "Fee 1" and " 25"."""
    style = f'<w:style w:type="character" w:styleId="S"><w:rPr>{word_style}</w:rPr></w:style>'
    span = '<p>Fee 1<span class="x">40</span> 25</p>'
    rich = CellRichText("Fee 1", TextBlock(InlineFont(**font), "40"), " 25")
    runs = f"<a:r><a:t>Fee 1</a:t></a:r><a:r><a:rPr {slide_style}/><a:t>40</a:t></a:r>"
    return {
        "run.docx": word(run("Fee 1", "<w:i/>"), run("40", word_style), run(" 25", "<w:b/>")),
        "style.docx": word(
            run("Fee 1") + run("40", '<w:rStyle w:val="S"/>') + run(" 25"),
            extra={"word/styles.xml": f"<w:styles {W}>{style}</w:styles>"},
        ),
        "a.pptx": pptx(("", f'{runs}<a:r><a:rPr b="1" i="1"/><a:t> 25</a:t></a:r>', "")),
        "a.odt": odt(
            '<text:p>Fee 1<text:span text:style-name="S">40</text:span> 25</text:p>',
            '<style:style style:name="S" style:family="text"><style:text-properties '
            f'fo:font-weight="bold" {open_style}/></style:style>',
        ),
        "a.rtf": rf"{{\rtf1\ansi {{\b\i Fee 1}}{{{rtf_style} 40}} 25\par}}",
        "a.xlsx": xlsx({"S": [[rich]]}),
        "a.epub": epub(span, css=f".x {{ {css} }}"),
        "class.html": f"<style>/* a */ p .x, ??? {{}} .x {{ color: red; {css} }}</style>{span}",
        "inline.html": span.replace('class="x"', f'style="{css}"'),
        **{f"{tag}.html": f"<p>Fee 1<{tag}>40</{tag}> 25" for tag in tags},
    }


STRUCK = styled(
    *("<w:dstrike/>", 'strike="dblStrike"', 'style:text-line-through-style="solid"', r"\strike"),
    *({"strike": True}, "text-decoration: underline line-through", ("s", "del", "strike")),
)
RAISED = styled(
    *('<w:vertAlign w:val="superscript"/>', 'baseline="30000"', 'style:text-position="super 58%"'),
    *(r"\super", {"vertAlign": "superscript"}, "vertical-align: super", ("sup",)),
)
RAISED["a.pdf"] = pdf(["Fee 1) Tj /F 6 Tf 4 Ts (40) Tj /F 10 Tf 0 Ts ( 25"])
STRUCK["a.pdf"] = pdf("BT /F 10 Tf 40 700 Td (Fee 140 25) Tj ET .5 w 65.6 703 m 76.7 703 l S")


@pytest.mark.parametrize("name", STRUCK)
def test_struck_text_is_marked(name):
    assert "Fee 1~~40~~ 25" in text(STRUCK[name], name)


@pytest.mark.parametrize("name", RAISED)
def test_raised_text_does_not_join_the_number_before_it(name):
    assert "Fee 1^40 25" in text(RAISED[name], name)


def test_deleted_and_hidden_text_is_left_out():
    deleted = "<w:del><w:r><w:delText>40</w:delText></w:r></w:del>"
    assert text(word(deleted, run("9", "<w:vanish/>"), run("25")), "a.docx") == "25"
    assert text(r"{\rtf1\ansi {\deleted 40}{\v 9}25 a\\b\par}", "a.rtf") == r"25 a\b"


def test_bold_headings_and_headers_are_not_taken_for_hidden_text():
    bold = f"<w:p>{run('Plan', '<w:b></w:b><w:i/>')}</w:p>"
    head = ["<w:trPr><w:tblHeader/></w:trPr>", cell(bold)]
    data = docx(paragraph("Title", "Heading1"), table(head, [cell(paragraph("Team"))]))
    assert text(data, "a.docx") == "# Title\n\n| Plan |\n| --- |\n| Team |"


def test_clauses_have_the_numbers_that_word_shows():
    levels = [(7, "decimal", "%1."), (1, "decimal", "%1.%2"), (1, "lowerRoman", "(%3)")]
    definition = "".join(
        f'<w:lvl w:ilvl="{level}"><w:start w:val="{start}"/><w:numFmt w:val="{style}"/>'
        f'<w:lvlText w:val="{label}"/></w:lvl>'
        for level, (start, style, label) in enumerate(levels)
    )
    numbering = (
        f'<w:numbering {W}><w:abstractNum w:abstractNumId="0">{definition}</w:abstractNum>'
        '<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num></w:numbering>'
    )
    item = '<w:p><w:pPr><w:numPr><w:ilvl w:val="{}"/><w:numId w:val="1"/></w:numPr></w:pPr>{}</w:p>'
    items = [item.format(level, run("x")) for level in (0, 1, 1, 2, 2, 0)]
    data = docx(*items[:2], paragraph("y"), *items[2:], extra={"word/numbering.xml": numbering})
    assert " ".join(text(data, "a.docx").split()) == "7. x 7.1 x y 7.2 x (i) x (ii) x 8. x"


def test_html_lists_have_the_labels_that_a_browser_shows():
    page = '<ol start=7><li>a<ol type=i start=4><li>b</ol><li value=12>c</ol><ol type="A"><li>d'
    assert text(page, "a.html") == "7. a\n   iv. b\n12. c\n\nA. d"


def test_checkboxes_choices_and_symbols_keep_their_state():
    def field(data):
        begin = f'<w:fldChar w:fldCharType="begin"><w:ffData>{data}</w:ffData></w:fldChar>'
        return f'<w:r>{begin}</w:r><w:r><w:fldChar w:fldCharType="end"/></w:r>'

    choices = '<w:result w:val="1"/><w:listEntry w:val="Red"/><w:listEntry w:val="Blue"/>'
    data = word(
        field('<w:checkBox><w:default w:val="0"/><w:checked/></w:checkBox>'),
        field('<w:checkBox><w:default w:val="1"/><w:checked w:val="0"/></w:checkBox>'),
        field(f"<w:ddList>{choices}</w:ddList>"),
        '<w:r><w:sym w:font="Wingdings" w:char="F0FE"/><w:sym w:font="Symbol" w:char="F0B3"/>',
        "<w:t>A</w:t><w:noBreakHyphen/><w:t>1</w:t></w:r>",
        f"<w:r><w:ruby><w:rt>{run('かん')}</w:rt><w:rubyBase>{run('漢')}</w:rubyBase></w:ruby></w:r>",
    )
    assert text(data, "a.docx") == "☒ ☐ Blue ☒≥A-1漢"
    page = """<input type=checkbox checked>Tea <input type=radio>Milk <input value=Ada>
    <input type=password value=x><select><option>Red<option selected>Blue</select>"""
    assert text(page, "a.html") == "☒ Tea ☐ Milk Ada Blue"


def test_equations_are_kept():
    power = "<m:sSup><m:e><m:r><m:t>x</m:t></m:r></m:e><m:sup><m:r><m:t>2</m:t></m:r></m:sup>"
    space = "http://schemas.openxmlformats.org/officeDocument/2006/math"
    assert (
        text(word(f'<m:oMath xmlns:m="{space}">{power}</m:sSup></m:oMath>'), "a.docx") == "$x^{2}$"
    )
    fraction = "<mfrac><mn>1</mn><mrow><msup><mi>x</mi><mn>2</mn></msup><mo>+</mo><mn>3</mn></mrow>"
    assert text(f"<math>{fraction}</mfrac></math>", "a.html") == "$1/(x^2+3)$"


def at(x, y, words, size=10):
    return f"BT /F {size} Tf {x} {y} Td ({words}) Tj ET "


def test_a_filled_pdf_form_gives_each_value_with_its_label():
    page = at(40, 700, "Policy number:") + at(60, 670, "Smoker") + at(60, 640, "Driver")
    box = "/FT/Btn/T(c{0})/V/{1}/AS/{1}/AP<</N<</Yes 3 0 R>>>>/Rect[40 {0} 50 {2}]"
    fields = ["/FT/Tx/T(f1_01)/V(QX-5521)/Rect[120 695 250 712]"]
    fields += [box.format(668, "Off", 678), box.format(638, "Yes", 648)]
    assert text(pdf(page, fields=fields), "a.pdf").endswith(
        "Policy number: QX-5521\n☐ Smoker\n☒ Driver"
    )


def test_text_typed_onto_a_pdf_is_read():
    typed = "/Subtype/FreeText/Contents(QX-5521)/Rect[120 695 250 712]"
    assert "QX-5521" in text(pdf(["Policy number:"], fields=[typed]), "a.pdf")


def test_a_footnote_is_marked_and_kept():
    notes = f'<w:footnotes {W}><w:footnote w:id="2">{paragraph("Net")}</w:footnote></w:footnotes>'
    mark = '<w:r><w:rPr><w:vertAlign w:val="superscript"/></w:rPr><w:footnoteReference w:id="2"/>'
    data = word(run("Sales 40"), f"{mark}</w:r>", extra={"word/footnotes.xml": notes})
    assert text(data, "a.docx") == "Sales 40[^1]\n\n[^1]: Net"


def test_a_pdf_table_keeps_its_empty_cells_and_its_footnote_marks():
    rows = [("Code", "Expected", "Actual"), ("A-1", "450", ""), ("B-2", "", "156")]
    rows += [("C-3", "7", "8) Tj /F 6 Tf 4 Ts (2) Tj 0 Ts ("), ("D-4", "9", "10")]
    page = "".join(
        at(40 + 120 * column, 700 - 16 * number, value)
        for number, row in enumerate(rows)
        for column, value in enumerate(row)
    )
    assert "| A-1 | 450 | |\n| B-2 | | 156 |\n| C-3 | 7 | 8^2 |" in text(pdf(page), "a.pdf")


@pytest.mark.parametrize("matrix", ["0 1 -1 0 30 300", "0.7 0.7 -0.7 0.7 150 300"])
def test_a_stamp_is_no_heading(matrix):
    body = "".join(at(60, 700 - 12 * n, "The pool holds ten connections.") for n in range(9))
    stamp = f"BT /F 24 Tf {matrix} Tm (Draft of 5 May) Tj ET"
    parsed = parse(pdf(at(60, 740, "Pools", 16) + body + stamp), "a.pdf")
    assert [heading.title for heading in parsed.headings] == ["Pools"]


@pytest.mark.parametrize(
    ("line", "encoding"),
    [
        ("Preis: 15 €", "cp1252"),
        ("The fee is €40.", "cp1252"),
        ("Prix : 12 € à régler", "cp1252"),
        ("Total: £40", "cp1252"),
        ("25 °C", "cp1252"),
        ("Muñoz", "cp1252"),
        ("Article;Prix\nCafé;5 €\nThé;4 €", "cp1252"),
        (
            "Refunds take 14 days © Acme™",
            "cp1252",
        ),
        (GERMAN_ROWS, "cp850"),
        (GERMAN_ROWS, "mac-roman"),
        ("Zamówienie zostało wysłane, a płatność będzie pobrana później.", "cp1250"),
        ("Name;Fee\nAnn;5 €\nBo;6 €", "cp1252"),
        ("\n".join(f"Cable {n};{n},50 £" for n in range(40)), "cp1252"),
        ("Η τιμή είναι 15 ευρώ", "cp1253"),
        ("Цена 15 рублей", "cp1251"),
        ("こんにちは世界", "shift_jis"),
    ],
)
def test_a_short_line_in_an_old_encoding_is_read_in_its_own_script(line, encoding):
    assert text(line.encode(encoding), "a.txt") == line


@pytest.mark.parametrize(
    ("line", "encoding"),
    [
        ("Café à 5 €", "cp1252"),
        ("Zażółć gęślą jaźń", "cp1250"),
        ("Brötchen und Käse für die Gäste", "mac-roman"),
        ("Nombre;Ciudad\nJosé Muñoz;Málaga", "cp1252"),
        ("Nombre;Ciudad\nJosé Muñoz;Málaga", "cp850"),
        ("Name,City\nJürgen Müller,Köln\nRené,Zürich", "cp437"),
        ("Łódź;Kraków", "cp1250"),
        ("Привет", "cp1251"),
        ("Dosya şimdi siliniyor", "cp1254"),
        ("姓名,价格\n苹果,5", "gbk"),
    ],
)
def test_a_few_words_in_an_old_encoding_are_read_or_refused_but_not_misread(line, encoding):
    try:
        assert text(line.encode(encoding), "a.txt") == line
    except DocumentError as error:
        assert error.cause == "ambiguous_encoding" and "Save it as UTF-8" in str(error)


def test_a_mail_that_says_it_is_western_is_believed_when_its_words_do_not_show_it():
    mail = "Content-Type: text/plain; charset=iso-8859-1\n\nCafé à 5 €"
    assert text(mail.encode("cp1252"), "a.eml").endswith("Café à 5 €")


def test_comments_and_hidden_sections_of_an_open_document_are_left_out():
    note = '<office:annotation office:name="a"><text:p>40 before</text:p></office:annotation>'
    fee = f'<text:p>Fee 25{note} euros<office:annotation-end office:name="a"/> net{note}</text:p>'
    hidden = '<text:section text:display="none"><text:p>Draft</text:p></text:section>'
    shown = "<text:section><text:p>Final</text:p></text:section>"
    assert text(odt(fee + hidden + shown), "a.odt") == "Fee 25 euros net\n\nFinal"


@pytest.mark.parametrize("hiding", ["hidden", 'style="display: none"'])
def test_hidden_text_of_a_page_does_not_join_the_number_beside_it(hiding):
    assert text(f"<p>Fee 1<span {hiding}>40</span>25", "a.html") == "Fee 1 40 25"


def test_a_hidden_section_is_left_out_with_the_sections_in_it():
    def section(body, hidden=False):
        display = "none" if hidden else "true"
        return f'<text:section text:display="{display}">{body}</text:section>'

    draft, final = "<text:p>Draft</text:p>", "<text:p>Final</text:p>"
    nested = section(
        draft + section(section(draft, True) + draft) + "<text:section/>" + draft, True
    )
    body = section(nested + final) + '<text:section text:display="none"/>' + section(final)
    assert text(odt(body), "a.odt") == "Final\n\nFinal"


@pytest.mark.parametrize(
    ("words", "label"),
    [("Şişli ığdır", "ISO-8859-9"), ("Rīga", "iso-8859-4"), ("5 €", "iso-8859-15")],
)
def test_a_short_page_is_read_in_its_declared_charset_unless_it_is_unicode(words, label):
    for encoding in (label, "utf-8", "utf-16"):
        assert text(f'<meta charset="{label}"><p>{words}'.encode(encoding), "a.html") == words


LOWERED = styled(
    *('<w:vertAlign w:val="subscript"/>', 'baseline="-25000"', 'style:text-position="sub 58%"'),
    *(r"\sub", {"vertAlign": "subscript"}, "vertical-align: sub", ("sub",)),
)
LOWERED["a.pdf"] = pdf(["Fee 1) Tj /F 6 Tf -2 Ts (40) Tj /F 10 Tf 0 Ts ( 25"])


@pytest.mark.parametrize("name", LOWERED)
def test_a_subscript_does_not_join_the_number_before_it(name):
    assert "Fee 1_40 25" in text(LOWERED[name], name)


@pytest.mark.parametrize(("position", "read"), [(6, "10^12"), (-6, "10_12"), (1, "1012")])
def test_text_that_word_moves_off_its_line_does_not_join_a_number(position, read):
    moved = f'<w:position w:val="{position}"/>'
    assert text(word(run("10"), run("1", moved), run("2", moved)), "a.docx") == read
    assert text(word(run("Room 1", moved), run("2 is free", moved)), "a.docx") == "Room 12 is free"


def test_a_subscript_leaves_a_formula_one_word():
    low = '<w:vertAlign w:val="subscript"/>'
    files = {
        "a.docx": word(run("H"), run("2", low), run("O C"), run("1", low), run("2", low)),
        "a.html": "H<sub>2</sub>O C<sub>1</sub><sub>2</sub>",
        "a.rtf": r"{\rtf1\ansi H\sub 2\nosupersub O C{\sub 1}{\sub\f0 2}\par}",
    }
    assert {name: text(data, name) for name, data in files.items()} == dict.fromkeys(
        files, "H2O C12"
    )


@pytest.mark.parametrize(
    "mark",
    [
        '<a epub:type="noteref" href="#n">1</a>',
        '<a role="doc-noteref" href="#n">1</a>',
        '<a role="doc-noteref" href="#n"><sup>1</sup></a>',
        '<sup><a epub:type="noteref" href="#n">1</a></sup>',
    ],
)
def test_a_link_to_a_footnote_does_not_join_the_number_before_it(mark):
    assert text(epub(f"<p>In 1999{mark} it fell.</p>"), "a.epub") == "In 1999^1 it fell."


NOTES = {
    "a.html": "<p><sup>3</sup>15 were returned",
    "a.docx": word(run("3", '<w:vertAlign w:val="superscript"/>'), run("15 were returned")),
    "a.pdf": pdf("BT 40 700 Td /F 6 Tf 4 Ts (3) Tj /F 10 Tf 0 Ts (15 were returned) Tj ET"),
}


@pytest.mark.parametrize("name", NOTES)
def test_a_footnotes_mark_does_not_join_the_number_after_it(name):
    assert text(NOTES[name], name) == "^3 15 were returned"


HEADER = ("Code", "Product", "Price")


def prices(start, *top):
    return grid(*top, *((f"SKU-{n}", "Bolt", f"{n}.50") for n in range(start, start + 4)))


def grid(*rows):
    return "".join(
        at(40 + 120 * column, 700 - 16 * number, value)
        for number, row in enumerate(rows)
        for column, value in enumerate(row)
    )


@pytest.mark.parametrize("repeated", [(), (HEADER,)])
@pytest.mark.parametrize("margins", ["", at(40, 810, "Price list") + at(290, 30, "Page #")])
def test_a_pdf_table_has_its_header_once_on_each_page_that_it_runs_over(margins, repeated):
    bodies = [prices(0, HEADER), prices(4, *repeated), prices(8, *repeated)]
    read = text(pdf(*(margins.replace("#", str(n)) + b for n, b in enumerate(bodies))), "a.pdf")
    assert read.count("Code") == 3
    for first in (0, 4, 8):
        assert f"| Code | Product | Price |\n| --- | --- | --- |\n| SKU-{first} |" in read


@pytest.mark.parametrize("repeated", [False, True])
def test_a_pdf_table_of_words_keeps_its_header_on_the_next_page(repeated):
    header = ("Task", "Team", "State")
    first = [(task, "Sales", "Open") for task in ("Quote", "Offer", "Visit", "Call")]
    second = [(task, "Legal", "Done") for task in ("Draft", "Review", "Sign", "File")]
    read = text(pdf(grid(header, *first), grid(*[header] * repeated, *second)), "a.pdf")
    assert read.count("Task") == 2
    assert "| Task | Team | State |\n| --- | --- | --- |\n| Draft | Legal | Done |" in read


def test_an_arabic_ligature_in_a_pdf_keeps_the_order_of_its_letters():
    # One glyph stands for lam and alef, and the glyphs are drawn from left to right.
    letters = "<41> <0645> <42> <06440627> <43> <0633>"
    mapping = f"1 begincodespacerange <00> <FF> endcodespacerange 3 beginbfchar {letters} endbfchar"
    assert text(pdf(["ABC ABC"], to_unicode=mapping), "a.pdf") == "سلام سلام"


@pytest.mark.parametrize(
    "page",
    [at(40, 760, "Last year's costs") + prices(4), prices(4, ("Part", "Kind", "Weight"))],
    ids=["title", "header"],
)
def test_a_new_table_on_the_next_page_of_a_pdf_borrows_no_header(page):
    assert text(pdf(prices(0, HEADER), page), "a.pdf").count("Code") == 1
