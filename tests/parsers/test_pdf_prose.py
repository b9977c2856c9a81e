"""A PDF's lines are put together as a reader would."""

from textwrap import wrap

import pytest

from tests.support.documents import pdf
from threadkeep.parsers import parse


def lines_at(x, y, lines):
    return f"BT /F 10 Tf {x} {y} Td 12 TL {' '.join(f'({line}) Tj T*' for line in lines)} ET "


def read(*pages):
    return parse(pdf(*pages), "a.pdf").text.strip()


def broken(words):
    return lines_at(
        40, 700, f"The report of this year speaks of {words} at some length.".split("/")
    )


@pytest.mark.parametrize(
    ("words", "elsewhere", "expected"),
    [
        ("infor-/mation", "", "information"),
        ("well-/known", "", "well-known"),
        ("well-/ness", "", "wellness"),
        ("cloud-/based", "", "cloud-based"),
        ("un-/known", "", "unknown"),
        ("co-/operation", "Co-operation is good.", "co-operation"),
        ("co-/operation", "Cooperation is good.", "cooperation"),
        ("rain-/proof", "The rain is no proof.", "rain-proof"),
        ("rain-/proof", "The rain is no proof of rainproof coats.", "rainproof"),
        ("rain-/proof", "It is fire-proof.", "rain-proof"),
        ("with-/out", "Out with it, and out with them.", "without"),
        ("Garten-/haus", "Der Garten und das Haus.", "Gartenhaus"),
        ("Anglo-/Saxon", "", "Anglo-Saxon"),
        ("Mc-/Donald", "Ask McDonald.", "McDonald"),
        ("EU-/wide", "", "EU-wide"),
        ("ALL INFOR-/MATION", "", "ALL INFORMATION"),
        ("64-/bit", "", "64-bit"),
        ("state-of-the-/art", "", "state-of-the-art"),
        ("pre-/and post-war", "", "pre- and post-war"),
        ("a thous-/and years", "", "a thousand years"),
        ("Ein-/und Ausgang", "", "Ein- und Ausgang"),
    ],
)
def test_a_hyphen_at_a_line_end_stays_if_it_belongs_to_the_word(words, elsewhere, expected):
    assert f"speaks of {expected} at some" in read(broken(words), [elsewhere or "The end."])


def test_a_document_that_breaks_only_compounds_keeps_its_hyphens():
    known = ["dry-run", "log-file", "set-up"]
    pages = [broken(word.replace("-", "-/")) for word in [*known, "tie-in"]]
    assert "of tie-in at" in read(*pages, [", ".join(known)])


def test_a_word_broken_in_a_table_cell_is_whole():
    cells = ["Note", "more infor-", "mation", "pre- and post-war", "none"]
    page = lines_at(40, 700, ["Name", "Alpha", "", "Beta", "Gamma"]) + lines_at(140, 700, cells)
    text = read(page + lines_at(300, 700, ["Sum", "1", "", "2", "3"]))
    assert "| Alpha | more information | 1 |\n| Beta | pre- and post-war | 2 |" in text


@pytest.mark.parametrize("query", ["rain-proof", "rainproof"])
@pytest.mark.parametrize("elsewhere", ["The end.", "It is fire-proof."])
def test_a_broken_word_is_found_by_either_spelling(store, query, elsewhere):
    store.knowledge.add_bytes(pdf(broken("rain-/proof"), [elsewhere]), filename="a.pdf")
    assert any("speaks of" in hit.text for hit in store.knowledge.search(query))


LEASE = (
    "The tenant shall pay the rent on the first day of each month and keep the rooms in good "
    "order, as the landlord may ask from time to time. The deposit is held in a bank and is paid "
    "back within thirty days of the end of the lease, less any sum that is then owed for damage to "
    "the rooms or to the garden and the paths that lead up to the house. The landlord shall repair "
    "the roof and the outer walls, and insure the house against fire and flood at all times."
)
WIDE = "This agreement is made between the landlord and the tenant, and it covers the whole house."


@pytest.mark.parametrize("space", [None, 13, 30])
@pytest.mark.parametrize("width", [25, 45])
@pytest.mark.parametrize("count", [3, 4, 5, 6, 8, 9])
def test_short_columns_are_read_one_after_the_other(count, width, space):
    lines, height = wrap(LEASE, width)[:count], (count + 1) // 2
    page = lines_at(40, 700, lines[:height]) + lines_at(60 + 5 * width, 700, lines[height:])
    expected = " ".join(lines)
    if space:
        below = 712 - 12 * height - space
        page += lines_at(40, 700 + space, [WIDE]) + lines_at(40, below, [WIDE])
        expected = f"{WIDE} {expected} {WIDE}"
    assert read(page).split() == expected.split()


def test_columns_keep_their_marks_and_their_broken_words():
    left = ["The tenant shall give all of the infor-", "mation that the landlord or any insur-"]
    area = "rooms of 40) Tj /F 6 Tf 4 Ts (2) Tj /F 10 Tf 0 Ts ( metres or more."
    page = lines_at(40, 700, left) + lines_at(
        240, 700, ["ance firm may ask for, about all the", area]
    )
    assert read(page) == (
        "The tenant shall give all of the information that the landlord or any insurance firm "
        "may ask for, about all the rooms of 40^2 metres or more."
    )


@pytest.mark.parametrize(
    "rows",
    [
        [("Notice by the tenant", "Two months in writing"), ("Notice by the owner", "Six months")],
        [("rent for the house", "paid by the tenant"), ("tax on the land", "paid by the owner")],
        [("The rent is due now.", "Die Miete ist offen."), ("The roof is sound.", "Es ist dicht.")],
    ],
)
def test_the_rows_of_a_short_table_are_not_read_as_columns(rows):
    left, right = zip(*rows, strict=True)
    text = read(lines_at(40, 700, left) + lines_at(200, 700, right)).replace(" | ", " ")
    assert all(" ".join(row) in text for row in rows)


def test_a_wide_space_in_a_line_is_no_gutter():
    page = lines_at(40, 700, ["The value of the whole sum", "smaller table, as is shown."])
    text = read(page + lines_at(173, 700, ["may be worked out with a"]))
    assert text == "The value of the whole sum may be worked out with a smaller table, as is shown."
