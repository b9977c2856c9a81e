import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from threadkeep.recall.grounding import check_citations, is_grounded

SENT = {1, 2, 3}


@pytest.mark.parametrize(
    ("text", "cited"),
    [
        ("Ten [1].", (1,)),
        ("Ten[2][1], five [2, 3].", (2, 1, 3)),
        ("All [1-3].", (1, 2, 3)),
        ("十个【2】。", (2,)),
        ("Use `a[1]`, rows[7][8], [0, 1], [2024] or [9](https://example.com).", ()),
        ("```\nx = [9]\n```\nSo [3].", (3,)),
    ],
)
def test_citations_are_read_and_other_brackets_left_alone(text, cited):
    citations = check_citations(text, SENT)
    assert (citations.cited, citations.unknown, citations.text) == (cited, (), text)


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("Ten [9].", "Ten."),
        ("Ten [1, 9].", "Ten [1]."),
        ("Ten [9][1].", "Ten [1]."),
        ("Ten[1][9].", "Ten[1]."),
        ("十个[9]。", "十个。"),
    ],
)
def test_a_citation_of_something_not_sent_is_removed_and_ungrounds_the_answer(text, kept):
    citations = check_citations(text, SENT)
    assert (citations.unknown, citations.text) == ((9,), kept)
    assert not is_grounded(citations, SENT)


def test_an_answer_needs_evidence_that_still_holds():
    citations = check_citations("Ten [1].", SENT)
    assert is_grounded(citations, SENT, stale={2})
    assert not is_grounded(citations, SENT, stale={1})
    assert not is_grounded(check_citations("Ten.", SENT), {2}, stale={2})
    assert not is_grounded(check_citations("Ten.", SENT), {2})
    assert not is_grounded(citations, {2})


@settings(max_examples=500)
@given(st.text("[]【】0129,- `a(\n", max_size=30), st.sets(st.integers(1, 12)))
def test_checking_cites_only_what_was_sent_and_keeps_the_words(text, sent):
    citations = check_citations(text, sent)
    assert set(citations.cited) <= sent
    assert sent.isdisjoint(citations.unknown)
    assert citations.text.count("a") == text.count("a")
    assert (citations.text == text) == (not citations.unknown)


@pytest.mark.parametrize("unit", ["[", "`", "[1,", "[1-999999]", "1", " "])
def test_a_huge_answer_is_checked_without_blowing_up(unit):
    assert check_citations(unit * 200_000, SENT).unknown == ()


@pytest.mark.parametrize(
    ("rest", "grounded"),
    [
        *((rest, False) for rest in ("And a pony[9].", "A pony[8][9]", "- 40[1, 9]\n- More")),
        *((rest, True) for rest in ("Use rows[0].", "Use `rows[9]`.", "Use rows[9] for it.")),
        *((rest, True) for rest in ("Use sys.argv[9].", "Use my_rows[9].", "Set x = rows[9]")),
        *((rest, True) for rest in ("Use rows[9].name.", "A pony[2].", "\n    return rows[9]")),
    ],
)
def test_an_attached_unknown_number_ungrounds_a_sentence_but_not_code(rest, grounded):
    citations = check_citations(text := f"5 days [1]. {rest}", SENT)
    assert (is_grounded(citations, SENT), citations.text) == (grounded, text)
