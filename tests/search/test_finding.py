"""Scope, filters, bounds and references."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.search.making import ADA, BOB, SHARED, corpus, find, keys, put, scored, write
from threadkeep import Message, Store
from threadkeep.errors import ConfigError, InvalidInputError, LimitError
from threadkeep.hits import Hit
from threadkeep.scope import Scope
from threadkeep.search import Collection, Filter, Group, Item, items
from threadkeep.values import clean_text, from_micros

FUTURE = 4 * 10**15


def test_one_user_neither_sees_nor_sways_another(index):
    put(index, "the pool times out", "lunch is at noon")
    before = scored(index.search([ADA], "pool timeout"))
    put(index, *(f"pool number {n}" for n in range(50)), into=BOB)
    put(index, "pool", into=Collection(Scope("other", "ada"), "memory"))
    assert scored(index.search([ADA], "pool timeout")) == before


def test_a_search_spans_the_user_and_the_app(index):
    put(index, "my deploys go to Dublin")
    put(index, "all deploys need a review", into=SHARED)
    hits = index.search([ADA, SHARED, BOB], "deploys")
    assert {(hit.text[:2], hit.shared) for hit in hits} == {("my", False), ("al", True)}
    assert hits[0].score >= hits[1].score


def test_both_databases_rank_alike(sqlite_url, postgres_url):
    things, answers = corpus(300, "turn"), []
    for url in (sqlite_url, postgres_url):
        with Store(url, embedder="hashing") as store:
            put(index := store._resources.index, *things)
            answers.append([scored(index.search([ADA], item.text[:20])) for item in things[::30]])
    assert answers[0] == answers[1]
    assert all(answers[0])


@pytest.mark.parametrize("cache_bytes", [0, 2**24])
def test_filters_apply_before_the_top_k(open_index, cache_bytes):
    index = open_index(cache_bytes=cache_bytes)
    crowd = [Item(f"c{n}", "fact", "red fox", at=5, tags={"zone": "a"}) for n in range(300)]
    group = Group("g", metadata={"n": 2, "deep": {"b": 1, "a": [1]}})
    put(
        index, *crowd, Item("x", "entity", "an old grey fox", group=group, at=9, tags={"zone": "b"})
    )
    others = [item.key for item in crowd]
    for filter in (
        Filter(kinds=["entity"]),
        Filter(tags={"zone": ["b", "c"]}),
        Filter(without={"zone": "a"}),
        Filter(metadata={"n": 2.0, "deep": {"a": [1], "b": 1}}),
        Filter(groups=["g"]),
        Filter(keys=["x"]),
        Filter(exclude_keys=others),
        Filter(exclude_refs=[items.make_ref(ADA, key) for key in others]),
        Filter(since=9, until=10),
    ):
        assert find(index, "red fox", k=1, filter=filter) == ["x"]
    for filter in (Filter(metadata={"n": "2"}), Filter(tags={"zone": []}), Filter(until=5)):
        assert find(index, "red fox", filter=filter) == []


def test_entry_ranges_choose_turns(store):
    ada = store.user("ada")
    ada.session("s").append(*(Message("user", f"fox {n}") for n in range(1, 41)))
    first = min(map(int, keys(ada.memory.search("fox", k=40)))) - 1
    memory, index = Collection(ada.scope, "memory"), store._resources.index
    for spans in ([(2, 4)], [(n, n + 1) for n in range(0, 30, 3)] + [(3, 8)]):
        wanted = {f"fox {n}" for after, upto in spans for n in range(after + 1, upto + 1)}
        shifted = [(first + after, first + upto) for after, upto in spans]
        inside = index.search([memory], "fox", k=40, filter=Filter(entries=shifted))
        outside = index.search([memory], "fox", k=40, filter=Filter(exclude_entries=shifted))
        assert {hit.text for hit in inside} == wanted
        assert len(outside) == 40 - len(wanted)
    with index.db.read() as tx:
        assert not any(b"fox" in body for (body,) in tx.all("SELECT body FROM tk_items"))


def test_superseded_and_expired_items_show_only_as_of_their_time(index):
    put(
        index,
        Item("old", "fact", "lives in Oslo", since=10),
        Item("gone", "fact", "lives in a hotel", since=10, expires=30),
    )
    assert find(index, "lives") == ["old"]
    write(index, items.change, keys=["old"], until=20)
    put(index, Item("new", "fact", "lives in Rome", since=20, expires=FUTURE))
    assert find(index, "lives") == ["new"]
    at = {t: {*find(index, "lives", filter=Filter(as_of=t))} for t in (5, 15, 20, 30)}
    assert at == {5: set(), 15: {"old", "gone"}, 20: {"new", "gone"}, 30: {"new"}}


def test_an_item_expires_while_it_is_cached(index, monkeypatch):
    put(index, Item("soon", "fact", "a fox", expires=FUTURE))
    assert find(index, "fox") == ["soon"]
    monkeypatch.setattr("threadkeep.search.lookup.time.time_ns", lambda: FUTURE * 1000)
    assert find(index, "fox") == []


def test_bounds_hold(index):
    put(index, *(Item(str(n), "fact", "fox " + "y" * n) for n in range(40)))
    put(index, "shared fox", into=SHARED)
    assert len(index.search([ADA], "fox", k=3)) == 3
    assert index.search([ADA], "fox", k=0) == []
    assert 0 < sum(len(hit.text) for hit in index.search([ADA], "fox", max_characters=50)) <= 50
    hits = index.search([ADA, SHARED], "fox", max_candidates=5)
    assert (hits.scanned, {*keys(hits)}) == (5, {"36", "37", "38", "39", "shared fox"})
    assert index.search([ADA], "quantum teleportation", min_relevance=0.5) == []


def test_a_score_is_explained_only_on_request(index):
    put(index, "a red fox")
    assert index.search([ADA], "fox")[0].explanation is None
    assert index.search([ADA], "fox", explain=True)[0].explanation["keywords"] > 0


def test_any_string_is_valid_text_and_a_valid_query(index):
    @given(st.text(st.characters(), max_size=40))
    def check(text):
        put(index, Item("it", "fact", clean_text(text), metadata={"\0": clean_text(text)}))
        hits = index.search([ADA], text, filter=Filter(metadata={"\0": text}))
        assert all(hit.text == clean_text(text) for hit in hits)
        with index.db.read() as tx:
            assert items.resolve(tx, ADA.scope, ["u:memory:it"])[0].text == clean_text(text)

    check()
    put(index, "fox " * 300)
    assert find(index, "a\0" * 500_000 + " fox")[0] == "fox " * 300


def test_a_reference_outlives_hiding_but_not_erasure_and_stays_in_scope(index):
    put(index, "a: fox")
    [hit] = index.search([ADA], "fox")

    def resolved(scope):
        with index.db.read() as tx:
            return items.resolve(tx, scope, [hit.ref])[0]

    write(index, items.change, keys=["a: fox"], hidden=True)
    assert (find(index, "fox"), resolved(ADA.scope).text) == ([], "a: fox")
    assert resolved(BOB.scope) is resolved(SHARED.scope) is None
    write(index, items.erase, keys=["a: fox"])
    assert resolved(ADA.scope) is None


def test_an_export_restores_every_field(index):
    group = Group("g", {"document_id": "d"}, {"m": 1})
    put(
        index,
        Item("a", "document", "fox", None, group, 3, 7, context="Den", details={"heading": ["D"]}),
        Item("b", "fact", "fox too", tags={"t": [1]}, expires=FUTURE, importance=0.9, since=2),
        Item("c", "fact", "fox hidden", hidden=True, embed=False),
    )
    with index.db.write() as tx:
        exported = list(items.export_scope(tx, ADA.scope))
        items.restore(tx, BOB.scope, exported)
        assert list(items.export_scope(tx, BOB.scope)) == exported
    assert index.search([BOB], "fox den") == index.search([ADA], "fox den") != []


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"k": -1}, InvalidInputError, "k must"),
        ({"k": 10**6}, LimitError, "limit"),
        ({"mode": "fuzzy"}, InvalidInputError, "mode"),
        ({"fusion": "x"}, InvalidInputError, "fusion"),
        ({"min_relevance": 2}, InvalidInputError, "0 to 1"),
        ({"vector": [1.0, 2.0]}, InvalidInputError, "2 dimensions"),
        ({"vector": [float("nan")] * 256}, InvalidInputError, "NaN"),
        ({"vector": "abc"}, InvalidInputError, "list of numbers"),
        ({"filter": Filter(metadata=[1])}, InvalidInputError, "dict"),
        ({"filter": Filter(kinds=["note"])}, InvalidInputError, "note"),
    ],
)
def test_a_bad_argument_is_named(options, error, cause):
    with Store(":memory:", embedder="hashing") as store:
        put(store._resources.index, "fox")
        with pytest.raises(error, match=cause):
            store._resources.index.search([ADA], "fox", **options)


def test_searching_by_vector_needs_an_embedder(open_index):
    with pytest.raises(ConfigError, match="no embedder"):
        open_index(None).search([ADA], "fox", mode="vector")


def test_a_hit_labels_its_source():
    def label(kind, **fields):
        return Hit(text="", score=1, kind=kind, at=from_micros(0), **fields).source

    place = {"heading": ("Limits", "Size"), "page": 2}
    assert label("document", document_id="/a/b/c.pdf", **place) == "b/c.pdf, Limits > Size, page 2"
    assert label("document", document_id="faq/v2/eu") == "faq/v2/eu"
    assert label("turn", session_id="s") == "session s, 1970-01-01"
    assert label("fact", shared=True) == "shared fact, 1970-01-01"
    assert label("entity", name="Atlas") == "entity Atlas"
