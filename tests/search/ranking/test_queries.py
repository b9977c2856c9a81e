from datetime import UTC, datetime

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from threadkeep import Message
from threadkeep.search.item_format import MOST_PASSAGES, PASSAGE_CHARACTERS, passages
from threadkeep.search.ranking import Query
from threadkeep.values import from_micros, to_micros

NOW = to_micros(datetime(2025, 6, 11, 15, tzinfo=UTC))  # A Wednesday.


@pytest.mark.parametrize(
    ("text", "first", "days"),
    [
        ("on 3 May, 2023", "2023-05-03", 1),
        ("May 3rd 2023", "2023-05-03", 1),
        ("Sept. 9, 2021", "2021-09-09", 1),
        ("2023-05-03", "2023-05-03", 1),
        ("in February 2024", "2024-02-01", 29),
        ("in May when it rained", "2025-05-01", 31),
        ("what in 2022 was best", "2022-01-01", 365),
        ("yesterday", "2025-06-10", 1),
        ("three days ago", "2025-06-08", 1),
        ("last week", "2025-06-02", 7),
        ("last Wednesday", "2025-06-04", 1),
        ("last month", "2025-05-01", 31),
        ("what did I say today", "2025-06-11", 1),
    ],
)
def test_an_unambiguous_phrase_names_a_period(text, first, days):
    period = Query.parse(text, NOW).period
    start, end = from_micros(period.start), from_micros(period.end)
    assert (start.date().isoformat(), (end - start).days) == (first, days)


@pytest.mark.parametrize(
    "text",
    [
        "we may have sat there",
        "logging in may fail",
        "what did April say",
        "they march on",
        "03/04/2023",
        "port 2020",
        "it ends in 2000 ms",
        "the last week of the course",
        "31 February 2023",
        "what should I cook today?",
    ],
)
def test_an_ambiguous_phrase_names_none(text):
    assert Query.parse(text, NOW).period is None


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("pool timeout", "english"),
        ("Los Angeles hotels", "english"),
        ("café opening hours", "english"),
        ("MIT license", "english"),
        ("λ calculus basics", "english"),
        ("What does 猫 mean?", "english"),
        ("Was ist ein Hund?", "latin"),
        ("¿Dónde vivo?", "latin"),
        ("Missä minä asun?", "latin"),
        ("iPhoneを買った", "other"),
        ("Где я живу?", "other"),
    ],
)
def test_a_query_is_english_unless_it_shows_otherwise(text, language):
    assert Query.parse(text, NOW).language == language


def test_any_string_is_a_valid_query(any_store):
    user = any_store.user("ada")
    user.session("s").append(
        Message("user", "Is 猫 a cat?", name="Ada"), Message("assistant", "Yes")
    )
    user.memory.add("Has a cat since 3 May 2023")
    user.memory.entities.add("Tom", aliases=["the cat"])
    any_store.knowledge.add_text("Cats sleep a lot.", id="cats")
    parts = st.sampled_from(
        ["cat ", "Ada ", "猫", "999 years ago", "in May", "when ", "'", "\0", "ก"]
    )
    pieces = st.lists(parts | st.text(st.characters(exclude_categories=()))).map("".join)
    options = st.sampled_from([{}, {"mode": "keyword"}, {"mode": "vector"}, {"fusion": "rank"}])

    @given(pieces, options if any_store._resources.index.embedder else st.just({}))
    @example('" OR * NEAR(', {})
    @example("Ada", {})
    @example(" ".join(f"w{number}" for number in range(50_000)), {})
    def check(query, options):
        for hits in (user.memory.search(query), any_store.knowledge.search(query, **options)):
            scores = [hit.score for hit in hits]
            assert scores == sorted(scores, reverse=True)
            assert all(0 <= score <= 1 for score in scores)

    check()


@given(st.lists(st.sampled_from(["word ", "End. ", "\n", "字" * 90, " " * 500]), max_size=300))
def test_passages_are_bounded_and_lose_nothing_of_a_moderate_turn(parts):
    text = "".join(parts)
    found = passages(text, "turn")
    assert 1 <= len(found) <= MOST_PASSAGES
    assert all(len(passage) <= PASSAGE_CHARACTERS for passage in found)
    if len(text) <= 3 * PASSAGE_CHARACTERS:
        assert "".join("".join(found).split()) == "".join(text.split())


def test_a_huge_turn_is_sampled_to_its_end():
    assert "omega" in passages("alpha " * 100_000 + "omega " * 100, "turn")[-1]
