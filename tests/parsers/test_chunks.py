import random
import textwrap
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from threadkeep.parsers import Parsed
from threadkeep.parsers.chunks import CHUNK_CHARACTERS, TokenLimit, cut


def chunks(text, title=None, limit=None, **fields):
    return list(cut(Parsed(text, **fields), title, limit))


def test_chunks_follow_headings_and_carry_their_path():
    text = (
        "Intro\n\n# Guide\n## Pools ##\nTen.\n```sh\n# a comment\n```\n"
        "\nLimits\n------\nFive.\n\n- item\n---\n# C#\nSharp."
    )
    assert [(c.heading, c.text, c.context) for c in chunks(text, "Manual")] == [
        ((), "Intro", "Manual"),
        (("Guide", "Pools"), "# Guide\n## Pools ##\nTen.\n```sh\n# a comment\n```", "Manual"),
        (("Guide", "Limits"), "Limits\n------\nFive.\n\n- item\n---", "Manual > Guide"),
        (("C#",), "# C#\nSharp.", "Manual"),
    ]


def test_no_chunk_spans_two_pages():
    found = chunks("# A\none\ntwo\nthree", pages=[0, 8, 12, 12])
    assert [(c.part.page, c.heading, c.text) for c in found] == [
        (1, ("A",), "# A\none"),
        (2, ("A",), "two"),
        (4, ("A",), "three"),
    ]


def test_a_long_table_is_cut_between_rows_and_each_part_names_the_columns():
    rows = "".join(f"| plan {number} | {number} euros |\n" for number in range(300))
    first, *rest = chunks(f"# Prices\n\n| Plan | Price |\n| --- | --- |\n{rows}")
    assert first.heading == ("Prices",)
    assert {c.heading for c in rest} == {("Prices", "Plan | Price")}
    assert all(c.text.startswith("| plan") and c.text.endswith("euros |") for c in rest)


@pytest.mark.parametrize("separator", ["\n\n", "\n"])
def test_an_edit_leaves_distant_chunks_as_they_were(separator):
    rng = random.Random(1)
    lines = [f"Line {number} " + "word " * rng.randint(18, 20) for number in range(3000)]
    before = {c.text for c in chunks(separator.join(lines))}
    after = {c.text for c in chunks(separator.join(["A new line " * 10, *lines]))}
    assert len(before) > 250
    assert len(after - before) < 25


def test_wrapped_text_is_cut_between_sentences():
    text = textwrap.fill("The pool holds ten connections by default, and no more. " * 100, 70)
    assert all(chunk.text.endswith("more.") for chunk in chunks(text))


PIECES = ["# ", "## A", "\n", "\n\n", "\r\n", "===", "```", "| a |\n|---|\n", "word ", "語", "😀. "]
TEXTS = st.lists(
    st.tuples(st.sampled_from(PIECES) | st.text(max_size=4), st.sampled_from([1, 1, 1, 2, 400]))
).map(lambda runs: "".join(piece * times for piece, times in runs))


@settings(max_examples=200)
@given(TEXTS, st.integers(12, 300), st.lists(st.floats(0, 1), max_size=4))
def test_chunks_hold_all_the_text_once_and_fit_the_embedder(text, tokens, places):
    def count(text):
        return len(text.encode())

    pages = sorted(int(place * len(text)) for place in places)
    found = chunks(text, "A long title " * 9, TokenLimit(tokens, count), pages=pages)
    assert "".join("".join(c.text for c in found).split()) == "".join(text.split())
    assert all(a.end <= b.start for a, b in pairwise(found))
    for chunk in found:
        assert chunk.text == text[chunk.start : chunk.end] != ""
        assert count(f"{chunk.context}\n\n{chunk.text}") <= tokens


@pytest.mark.parametrize("unit", ["x", "word ", "語", "`", "- a\n", "\u0301", "[", "a.  "])
def test_text_with_no_structure_is_still_cut(unit):
    found = chunks(unit * 200_000)
    assert max(len(c.text) for c in found) <= CHUNK_CHARACTERS
