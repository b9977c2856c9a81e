"""A PDF's lines are put together as a reader would."""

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
