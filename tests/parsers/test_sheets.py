import csv
import io
from datetime import date

import pytest
import xlwt
from hypothesis import given
from hypothesis import strategies as st
from openpyxl.styles import Font

from tests.support.documents import xls, xlsx
from threadkeep import Agent, DocumentError, Store, limits
from threadkeep.parsers import parse
from threadkeep.testing import FunctionModel

HEADER = ["Code", "Product", "Price"]
ROWS = [["Price list"], [], HEADER, *([f"SKU-{n}", f"Part {n}", n + 0.5] for n in range(300))]


def as_csv(rows, separator=","):
    csv.writer(buffer := io.StringIO(), delimiter=separator).writerows(rows)
    return buffer.getvalue().encode()


FILES = {
    "a.csv": as_csv(ROWS, ";"),
    "a.tsv": as_csv(ROWS, "\t"),
    "a.xlsx": xlsx({"Notes": [["Nothing"]], "Prices": ROWS}),
    "a.xls": xls({"Notes": [["Nothing"]], "Prices": ROWS}),
}


@pytest.mark.parametrize("name", FILES)
def test_rows_cite_their_place_and_travel_with_the_header_under_the_title(store, name):
    store.knowledge.add_bytes(FILES[name], filename=name)
    hit = store.knowledge.search("What does SKU-250 cost?")[0]
    first, last = hit.rows
    assert hit.text.split("\n") == [f"| {a} | {b} | {c} |" for a, b, c in ROWS[first - 1 : last]]
    assert first <= 254 <= last and hit.heading == ("Code | Product | Price",)
    assert hit.source == f"{name}, {'sheet Prices, ' * ('xls' in name)}rows {first}-{last}"


def test_rows_keep_their_place_through_an_export(store, tmp_path):
    store.user("ada").knowledge.add_bytes(FILES["a.xlsx"], filename="a.xlsx")
    store.user("ada").export(tmp_path / "ada.zip")
    with Store(":memory:", embedder=None) as other:
        other.import_file(tmp_path / "ada.zip")
        hits = [one.user("ada").knowledge.search("SKU-250")[0] for one in (store, other)]
    assert (hits[0].rows, hits[0].source) == (hits[1].rows, hits[1].source)


def test_the_model_is_sent_the_whole_header_of_a_wide_table():
    header = [f"Quarterly measure {number}" for number in range(40)]
    rows = [header, *([f"Site-{n}", *range(39)] for n in range(50))]
    requests = []
    with Store(":memory:", embedder=None) as store:
        store.knowledge.add_bytes(as_csv(rows), filename="wide.csv")
        model = FunctionModel(lambda request: requests.append(request) or "ok")
        Agent(model).run("Site-42", session=store.user("ada").session())
    assert " | ".join(header) + ", row" in requests[0].messages[-1].text


def test_each_table_of_a_sheet_has_its_own_header_and_a_gap_starts_none():
    rows = [HEADER, ["A", "Nut", 1], [], ["B", "Bolt", 2], [], ["Staff"], ["Name", "Town", "Age"]]
    lines = parse(as_csv([*rows, ["Ada", "Bath", 36]]), "a.csv").text.split("\n")
    assert [lines[at - 1] for at, line in enumerate(lines) if "---" in line] == [
        "| Code | Product | Price |",
        "| Name | Town | Age |",
    ]


@pytest.mark.parametrize("top", [[["Prices"]], [["Exported:", "2024-05-01"]], [["Goods", "", "€"]]])
def test_the_header_is_found_under_whatever_stands_on_top(top):
    text = parse(as_csv([*top, HEADER, ["A", "Nut", 1], ["B", "Bolt", 2]]), "a.csv").text
    assert "| Code | Product | Price |\n| --- |" in text and top[0][0] in text


VALUES = [
    (0.15, "0%", "15%"),
    (123, "00000", "00123"),
    (1234.567, '"$"#,##0.00', "$1234.567"),
    (0.1 + 0.2, "General", "0.3"),
    (date(2024, 5, 1), "mm-dd-yy", "2024-05-01"),
    (True, "General", "TRUE"),
    (1.5625, "[h]:mm", "37:30:00"),
    (12.5, '#,##0.00\\ "zł"', "12.5 zł"),
    (3, '0" kg"', "3 kg"),
    (5000, '0,"K"', "5000"),
    (5000, '#,##0, "k€"', "5000 €"),
    (5, r"_-* #,##0.00\ _€_-;\-* #,##0.00\ _€_-", "5"),
    (12.5, r'"R$"\ #,##0.00', "R$ 12.5"),
    (12.5, '"CHF" #,##0.00', "CHF 12.5"),
    (12.5, r"#,##0.00\ [$€-407]", "12.5 €"),
    (-4, r'_("$"* #,##0.00_);[Red]_("$"* \(#,##0.00\)', "$-4"),
    (-4, r"#,##0\ €;\(#,##0\ €\)", "-4 €"),
    (-4, r'"CHF"\ #,##0;"CHF"\-#,##0', "CHF-4"),
    (-0.04, "+0.0%;-0.0%", "-4%"),
    (80, '0.00" €/h"', "80 €/h"),
    (7.5, '0.0" %"', "7.5 %"),
    (7.5, r"0.0\ \k\g", "7.5 kg"),
    (4, 'General" days"', "4 days"),
    (1500, "0.00E+00", "1500"),
    (42, '"INV-"0000', "INV-0042"),
    (12345678, r"00000\-0000", "01234-5678"),
    (1234567890123450, "0", "1234567890123450"),
]


def test_a_value_keeps_what_its_format_adds_to_its_meaning():
    def change(book):
        for cell, (_, form, _) in zip(book["S"][1], VALUES, strict=False):
            cell.number_format = form
        book["S"].cell(1, len(VALUES) + 1).font = Font(strike=True)

    old = [(value, xlwt.easyxf(num_format_str=form)) for value, form, _ in VALUES]
    files = [
        xlsx({"S": [[*(value for value, _, _ in VALUES), 40]]}, change),
        xls({"S": [[*old, (40, xlwt.easyxf("font: struck_out on"))]]}),
    ]
    for data in files:
        assert f"| {' | '.join(v[2] for v in VALUES)} | ~~40~~ |" in parse(data, "a.xls").text


def test_what_a_workbook_leaves_unread_is_reported():
    def hide(book):
        book["Pay"].sheet_state = "hidden"

    parsed = parse(xlsx({"S": [["Total", "=1+1"]], "Pay": [["Secret"]]}, hide), "a.xlsx")
    assert "Secret" not in parsed.text
    assert ["formulas" in parsed.warnings[0], "'Pay'" in parsed.warnings[1]] == [True, True]


def test_a_cell_far_from_the_rest_costs_nothing():
    data = xlsx({"S": [["a"]]}, lambda book: book["S"].cell(90_000, 16_000, "z"))
    assert parse(data, "a.xlsx").text.endswith("| a | |\n| --- | --- |\n| | z |")


@pytest.mark.parametrize("name", FILES)
def test_too_many_cells_are_refused(monkeypatch, name):
    monkeypatch.setattr(limits, "DOCUMENT_CELLS", 500)
    with pytest.raises(DocumentError, match="500 cells"):
        parse(FILES[name], name)


def test_an_open_quotation_mark_is_refused_by_its_line():
    with pytest.raises(DocumentError, match="line 2 has a quotation mark"):
        parse(b'a,b\n1,"two\n3,4\n', "a.csv")


def test_a_declared_separator_and_decimal_commas_are_read():
    assert parse(b"sep=;\na;b\n1,5;2,5", "a.csv") == parse(b"a;b\n1,5;2,5", "a.csv")
    assert parse(b"a;b\n1,5;2,5", "a.csv").text.endswith("| 1,5 | 2,5 |")


CELLS = st.text('ab1,;" \n', min_size=1, max_size=6).filter(str.strip)


@given(st.lists(st.lists(CELLS, min_size=3, max_size=3), max_size=6), st.sampled_from(",;\t"))
def test_every_cell_stays_in_its_column_with_any_separator(rows, separator):
    lines = parse(as_csv([HEADER, *rows], separator), "a.csv").text.split("\n")
    assert lines[2:] == [f"| {' | '.join(' '.join(c.split()) for c in row)} |" for row in rows]


def test_both_tiers_of_a_header_travel_with_the_rows(store):
    rows = [["Region", "Standard", None, "Express"], [None, "Days", "Cost", "Days", "Cost"]]
    rows += [[f"Zone-{n}", 3, 4.5, 1, 12] for n in range(200)]
    store.knowledge.add_bytes(xlsx({"S": rows}), filename="a.xlsx")
    [header] = store.knowledge.search("Zone-150")[0].heading
    assert "Express" in header and "Days | Cost | Days | Cost" in header


def test_a_row_of_units_is_part_of_the_header():
    parsed = parse(as_csv([["Part", "Weight"], ["", "kg"], ["Nail", 3]]), "a.csv")
    assert parsed.text == "| Part | Weight |\n| | kg |\n| --- | --- |\n| Nail | 3 |"


def test_a_label_that_spans_rows_is_in_each_of_them_and_a_figure_only_once():
    rows = [["Team", "Name", "Budget"], ["Billing", "Ann", 90], [None, "Bo"], [None, "Cy"]]
    new = xlsx({"S": rows}, lambda book: [book["S"].merge_cells(at) for at in ("A2:A3", "C2:C3")])
    sheet = (old := xlwt.Workbook()).add_sheet("S")
    for row, cells in enumerate(rows):
        for column, value in enumerate(cells):
            if value in ("Billing", 90):
                sheet.write_merge(row, row + 1, column, column, value)
            elif value:
                sheet.write(row, column, value)
    old.save(buffer := io.BytesIO())
    for data in (new, buffer.getvalue()):
        assert parse(data, "a.xls").text.endswith("Ann | 90 |\n| Billing | Bo |\n| | Cy |")


@pytest.mark.parametrize(
    ("source", "row"),
    [
        ("Report, March\nName;Sum\nA;1,50\nB;2,50\nTotal 4,00", "| B | 2,50 |"),
        ("Name;Sum;Note\nA;1,50\nB;-1.002,50\nC;3,50;late", "| B | -1.002,50 |"),
        ("Sum\tNote\n1,50\tlate\n2,50\t\tx\n3,50\t\t\ty", "| 1,50 | late |"),
        ("Price\n1,50\n2,50", "| 2,50 |"),
        ("Sales; net\nYear,Count\n2024,5\n2025,7", "| 2025 | 7 |"),
    ],
)
def test_a_decimal_comma_is_not_taken_for_the_separator(source, row):
    assert row in parse(source.encode(), "a.csv").text.split("\n")


def test_a_windows_line_end_in_a_cell_does_not_join_its_escape_to_the_word():
    data = xlsx({"S": [["Address"], ["Main Street 5_x000D_\nBath"]]})
    assert parse(data, "a.xlsx").text.endswith("| Main Street 5 Bath |")


def test_a_label_and_its_value_are_not_the_header_of_a_table_of_words():
    text = parse(b"Owner:,Ada\nName,Town,Role\nBo,Bath,Cook\nCy,York,Clerk", "a.csv").text
    assert text.startswith("| Owner: | Ada |\n| Name | Town | Role |\n| --- |")
    text = parse(b"Name:,Town:\nBo,Bath,away\nCy,York,here", "a.csv").text
    assert text.startswith("| Name: | Town: | |\n| --- |")
