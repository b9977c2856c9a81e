import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from threadkeep import (
    ConflictError,
    InvalidInputError,
    LimitError,
    Message,
    NotFoundError,
    Source,
    limits,
)
from threadkeep.memory import recall


def texts(found):
    return [item.text for item in found]


def year(number):
    return datetime(number, 1, 1, tzinfo=UTC)


def test_a_fact_keeps_everything_that_was_said_of_it(ada, open_store):
    ada.session("s").append(Message("user", "I am allergic to nuts"), Message("assistant", "Noted"))
    added = ada.memory.add(
        "Allergic to nuts",
        key="allergy",
        category="health",
        importance=0.9,
        metadata={"severity": 3},
        expires_at=year(2999),
        source=Source("s", quote="allergic to nuts"),
        at=year(2020),
    )
    memory = open_store().user("ada").memory
    assert memory.get(added.id) == memory.get(key="allergy") == added
    assert (added.category, added.importance, added.metadata) == ("health", 0.9, {"severity": 3})
    assert (added.at, added.expires_at) == (year(2020), year(2999))
    assert added.source == Source("s", 1, "allergic to nuts")
    (hit,) = memory.search("nuts", kind="fact")
    assert (hit.id, hit.key, hit.at, hit.metadata) == (
        added.id,
        "allergy",
        added.at,
        added.metadata,
    )


@pytest.mark.parametrize("text", ["a\0b nul", "'; DROP TABLE tk_facts; -- {id} %s ?", " 猫 🐈 "])
def test_any_text_comes_back_unchanged(memory, text):
    assert memory.get(memory.add(text, metadata={"note": text}).id).text == text
    assert texts(memory.search(text, metadata={"note": text})) == [text]


def test_an_exact_repeat_changes_nothing(memory):
    first = memory.add("Enjoys jazz", pinned=True, metadata={"a": 1, "b": 2})
    assert memory.add("Enjoys jazz") == first
    assert memory.add("Enjoys jazz\n", metadata={"b": 2, "a": 1}) == first
    assert memory.list() == memory.history(first.id) == [first]


def test_the_same_words_about_something_else_are_another_fact(memory):
    memory.add("Wants a call back", metadata={"ticket": 1})
    memory.add("Wants a call back", metadata={"ticket": 2})
    memory.add("Paris", key="home")
    memory.add("Paris", key="office")
    memory.add("Is on call", entities=["Bo"])
    memory.add("Is on call", entities=["Cy"])
    assert len(memory.list()) == 6


def test_writers_at_once_neither_double_a_fact_nor_lose_a_version(open_store):
    memories = [open_store().user("ada").memory for _ in range(4)]

    def write(n):
        memories[n % 4].add("Enjoys jazz")
        return memories[n % 4].add(f"Lives in town {n}", key="city")

    with ThreadPoolExecutor(4) as pool:
        added = list(pool.map(write, range(16)))
    assert len(memories[0].list()) == 2
    assert [fact.version for fact in memories[0].history(added[0].id)] == [*range(1, 17)]
    assert len(memories[0].search("town")) == 1


def test_a_key_supersedes_and_keeps_the_history(memory):
    old = memory.add("Favourite city is Paris", key="city", category="travel", metadata={"a": 1})
    new = memory.add("Favourite city is Rome", key="city")
    assert (new.id, new.version, new.category, new.metadata) == (old.id, 2, "travel", {})
    assert texts(memory.search("favourite city")) == texts(memory.list()) == [new.text]
    assert [(f.text, f.status) for f in memory.history(old.id)] == [
        (old.text, "superseded"),
        (new.text, "active"),
    ]
    assert texts(memory.list(status="superseded")) == [old.text]


def test_as_of_shows_what_was_known_then(memory):
    old = memory.add("Favourite city is Paris", key="city")
    memory.add("Favourite city is Rome", key="city")
    then = old.valid_from
    assert texts(memory.search("city", as_of=then)) == texts(memory.list(as_of=then)) == [old.text]
    assert memory.get(key="city", as_of=then).text == old.text
    assert memory.search("city", as_of=year(2001)) == memory.list(as_of=year(2001)) == []


def test_an_older_statement_goes_into_the_history(memory):
    for _ in range(2):
        for city, when in [("Rome", 2020), ("Oslo", 2010), ("Lima", 2015)]:
            fact = memory.add(f"Lives in {city}", key="city", at=year(when))
    assert texts(memory.history(fact.id)) == ["Lives in Oslo", "Lives in Lima", "Lives in Rome"]
    for city, when in [("Oslo", 2012), ("Lima", 2016), ("Rome", 2021)]:
        assert texts(memory.search("lives", as_of=year(when))) == [f"Lives in {city}"]
    assert memory.get(key="city").text == "Lives in Rome"


def test_a_contradiction_erases_neither_fact_and_the_newer_comes_first(memory):
    memory.add("Favourite city is Paris", at=year(2020))
    memory.add("Favourite city is Rome", at=year(2024))
    hits = memory.search("What is my favourite city?")
    assert [(hit.text[-4:], hit.at.year) for hit in hits] == [("Rome", 2024), ("aris", 2020)]


def test_only_the_same_key_supersedes(memory):
    memory.add("Works as a nurse", key="job")
    memory.add("Works as the ward's fire warden too", key="duty")
    memory.add("Works nights")
    assert len(memory.search("works")) == 3


def test_an_expired_fact_is_not_recalled_until_it_is_stated_again(memory):
    fact = memory.add("On holiday", expires_at=timedelta(milliseconds=30), pinned=True)
    time.sleep(0.05)
    assert memory.search("holiday") == memory.list() == []
    with memory.index.db.read() as tx:
        assert recall.pinned(tx, memory.scope) == []
    assert memory.get(fact.id).status == "expired"
    assert texts(memory.list(status="expired")) == ["On holiday"]
    assert texts(memory.search("holiday", as_of=fact.valid_from)) == ["On holiday"]
    assert memory.add("On holiday").status == "active"
    assert len(memory.search("holiday")) == 1


def test_update_checks_the_version_and_changes_only_what_is_given(memory):
    fact = memory.add("Uses vim", category="tools", expires_at=year(2999), source="crm:12")
    pinned = memory.update(fact.id, pinned=True, expires_at=None, expected_version=1)
    assert (pinned.category, pinned.expires_at, pinned.at) == ("tools", None, fact.at)
    assert pinned.source == Source(uri="crm:12")
    with pytest.raises(ConflictError, match="version 2, not 1"):
        memory.update(fact.id, "Uses emacs", expected_version=1)
    assert memory.update(fact.id, "Uses vim", pinned=True) == pinned
    edited = memory.update(fact.id, "Uses emacs")
    assert (edited.version, edited.pinned, edited.source) == (3, True, None)
    assert texts(memory.search("uses")) == ["Uses emacs"]


def test_update_cannot_take_another_facts_key(memory):
    memory.add("Paris", key="city")
    with pytest.raises(ConflictError, match="belongs to"):
        memory.update(memory.add("Rome").id, key="city")


def test_a_retraction_can_be_reversed(memory):
    fact = memory.add("Enjoys jazz", key="music")
    assert memory.retract(fact.id).status == "retracted"
    assert memory.search("jazz") == memory.list() == []
    assert memory.get(key="music") is None
    assert memory.restore(fact.id).status == "active"
    assert texts(memory.search("jazz")) == ["Enjoys jazz"]


def test_listing_pages_and_filters(memory):
    memory.add_many([f"Fact {n}" for n in range(5)], category="odd")
    memory.add("The latest", pinned=True)
    seen, after = [], None
    while True:
        page = memory.list(limit=2, after=after)
        seen += page
        if (after := page.next) is None:
            break
    assert seen == memory.list()
    assert len(seen) == 6
    assert texts(memory.list(pinned=True)) == ["The latest"] == texts(seen[:1])
    assert len(memory.list(category="odd")) == 5
    assert memory.list(author="model") == []


def test_no_call_reaches_another_users_or_apps_fact(store, memory, open_store):
    fact = memory.add("The code word is heron", key="code", entities=["Heron"])
    for other in (store.user("Ada"), store, open_store(app="other").user("ada")):
        theirs = other.memory
        assert theirs.get(fact.id) is theirs.get(key="code") is theirs.entities.get("Heron") is None
        assert theirs.search("heron") == theirs.list() == theirs.history(fact.id) == []
        for change in (theirs.forget, theirs.retract, theirs.confirm, theirs.undo, theirs.update):
            with pytest.raises(NotFoundError):
                change(fact.id)
    assert memory.list() == [fact]


def test_shared_facts_are_found_beside_each_users_own(store, memory):
    store.memory.add("The office closes at six", pinned=True)
    memory.add("Leaves the office at five", pinned=True, importance=0.9)
    assert {hit.shared for hit in memory.search("office")} == {True, False}
    assert texts(memory.search("office", shared=False)) == ["Leaves the office at five"]
    assert texts(store.user("bo").memory.search("office")) == ["The office closes at six"]
    with store._resources.db.read() as tx:
        pinned = recall.resolve(tx, memory.scope, recall.pinned(tx, memory.scope))
    assert [hit.shared for hit in pinned] == [False, True]


def test_a_recalled_version_still_resolves_but_is_known_to_be_outdated(store, memory):
    fact = memory.add("Lives in Paris", key="city")
    store.memory.add("Closes at six")
    refs, shared = [memory.search("lives")[0].ref], memory.search("closes")[0].ref
    memory.update(fact.id, importance=1)
    with memory.index.db.read() as tx:
        assert recall.expiries(tx, memory.scope, [*refs, shared]) == {refs[0]: None, shared: None}
    memory.add("Lives in Rome", key="city")
    with memory.index.db.read() as tx:
        assert texts(recall.resolve(tx, memory.scope, refs)) == ["Lives in Paris"]
        assert recall.expiries(tx, memory.scope, [*refs, shared]) == {refs[0]: 0, shared: None}


def test_bad_input_names_its_cause_and_stores_nothing(memory):
    for text, options, cause in [
        (" \n", {}, "blank"),
        (None, {}, "must be a string"),
        ("x", {"key": ""}, "key is empty"),
        ("x", {"importance": 2}, "from 0 to 1"),
        ("x", {"importance": float("nan")}, "from 0 to 1"),
        ("x", {"metadata": {"a": object()}}, "not JSON"),
        ("x", {"expires_at": "tomorrow"}, "datetime"),
        ("x", {"entities": 3}, "`entities` .* a list"),
        ("x", {"entities": ["Bo"], "source": 3}, "`source` .* must be"),
        ("x", {"catgory": "a"}, "no option `catgory`"),
    ]:
        with pytest.raises(InvalidInputError, match=cause):
            memory.add(text, **options)
    with pytest.raises(LimitError):
        memory.add_many(["fine", "x" * (limits.FACT_CHARACTERS + 1)])
    with pytest.raises(NotFoundError, match="no session"):
        memory.add("x", source=Source("missing", 1))
    assert memory.list(status=None) == memory.entities.list() == []


def test_a_fact_comes_before_the_turn_that_it_superseded(ada):
    ada.session("s").append(Message("user", "My home city is Paris"))
    ada.memory.add("Home is Paris", key="city", source=Source("s"))
    ada.memory.add("Home is Rome", key="city")
    hits = ada.memory.search("What is my home city?")
    assert [hit.text for hit in hits] == ["Home is Rome", "My home city is Paris"]
    assert hits[0].score >= hits[1].score
    assert "Paris" in ada.memory.search("What was my home city originally?")[0].text
