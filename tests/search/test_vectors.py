"""Vectors are made after the write, by one embedder, and only for what still exists."""

import threading
import time

import pytest

from tests.search.making import ADA, BOB, Watched, corpus, down, find, keys, put, write
from threadkeep import Store
from threadkeep.errors import EmbedderError, EmbedderMismatchError
from threadkeep.models.embedders.hashing import HashingEmbedder
from threadkeep.search import Collection, Item, items, vectors


@pytest.fixture
def embedder():
    return Watched()


@pytest.fixture
def index(open_index, embedder):
    return open_index(embedder)


def vector_count(index):
    with index.db.read() as tx:
        return tx.value("SELECT count(*) FROM tk_vectors")


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def hold(embedder, word):
    """Stall the embedder on texts with that word. Returns the events: reached, and go on."""
    reached, go = threading.Event(), threading.Event()

    def before(texts, query):
        if not query and any(word in text for text in texts):
            reached.set()
            assert go.wait(30)

    embedder.before = before
    return reached, go


def function(salt):
    return lambda text: HashingEmbedder(64).embed([text.replace(" ", salt) + salt])[0].tolist()


def test_a_write_embeds_nothing_and_a_direct_search_waits(index, embedder):
    put(index, "red fox")
    assert embedder.texts == []
    hits = index.search([ADA], "foxes", mode="vector")
    assert (keys(hits), hits.degraded) == (["red fox"], None)


def test_no_embedder_call_is_inside_a_transaction(embedder):
    # This database has one connection, so a read inside another transaction could not start.
    with Store(":memory:", embedder=embedder) as store:
        index = store._resources.index
        embedder.before = lambda texts, query: index.status("app")
        put(index, "red fox")
        assert index.search([ADA], "fox").degraded is None
        assert index.reindex("app") == 1


def test_unchanged_text_reuses_its_vector(index, embedder):
    put(index, Item("1a", "document", "same"), Item("1b", "document", "old"))
    index.fill(ADA)
    write(index, items.change, keys=["1a", "1b"], hidden=True)
    put(
        index,
        *(Item(key, "document", t) for key, t in [("2a", "same"), ("2b", "new"), ("2c", "new")]),
    )
    assert index.fill(ADA) == 0
    assert embedder.texts == ["same", "old", "new"]


def test_while_the_embedder_is_down_keywords_serve_and_vectors_come_later(index, embedder):
    embedder.before = down
    put(index, "red fox")
    assert index.fill(ADA) == 1
    for wait in (None, 0.5):
        hits = index.search([ADA], "fox", wait=wait)
        assert keys(hits) == ["red fox"] and "no route" in hits.degraded
    embedder.before = lambda texts, query: None
    assert index.search([ADA], "fox").degraded is None
    assert index.status("app").missing == 0


def test_a_text_that_the_embedder_refuses_holds_back_no_other(index, embedder, monkeypatch):
    embedder.before = lambda texts, query: "poison" in texts and down(texts, query)
    put(index, "poison", *corpus(100))
    assert index.fill(ADA) == 1
    hits = index.search([ADA], "the poison")
    assert keys(hits)[0] == "poison" and "no vector" in hits.degraded
    monkeypatch.setattr(vectors, "_RETRIED_REVISIONS", 10)
    assert index.fill(ADA) == 0


def test_a_turn_waits_only_so_long_and_never_for_another_user(index, embedder):
    reached, go = hold(embedder, "slow")
    put(index, "slow fox")
    put(index, "quick fox", into=BOB)
    hits = index.search([ADA], "fox", wait=0.05)
    assert keys(hits) == ["slow fox"] and "no vector yet" in hits.degraded
    assert reached.wait(30)
    assert index.search([BOB], "fox", wait=30).degraded is None
    go.set()
    wait_until(lambda: index.status("app").missing == 0)


def test_a_turn_gives_up_on_an_embedder_that_hangs(index, embedder, monkeypatch):
    monkeypatch.setattr(vectors, "PATIENCE_SECONDS", 0.05)
    go, calls = threading.Event(), []
    embedder.before = lambda texts, query: (calls.append(texts), go.wait(30))
    put(index, "red fox")
    for query in ("fox", "red"):
        assert "no answer" in index.search([ADA], query, wait=0.05).degraded
    assert len(calls) <= 1
    go.set()


@pytest.mark.parametrize("erasure", [items.drop, lambda tx, c: items.erase(tx, c, keys=["secret"])])
def test_a_late_vector_cannot_bring_back_what_was_erased(index, embedder, erasure):
    reached, go = hold(embedder, "secret")
    put(index, "secret")
    filler = threading.Thread(target=index.fill, args=[ADA])
    filler.start()
    assert reached.wait(30)
    write(index, erasure)
    put(index, Item("secret", "fact", "something else"))
    go.set()
    filler.join()
    assert vector_count(index) == 0


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (Watched("a", 64), Watched("a", 32)),
        (Watched("a"), Watched("b")),
        (function("a"), function("b")),
        (Watched("a"), function("b")),
    ],
)
def test_another_embedder_is_never_silent(open_index, first, second):
    put(index := open_index(first), "red fox jumps")
    index.fill(ADA)
    other = open_index(second)
    with pytest.raises(EmbedderMismatchError, match="reindex"):
        other.search([ADA], "fox")
    put(other, "grey fox")
    with pytest.raises(EmbedderMismatchError):
        other.fill(ADA)
    assert len(find(other, "fox", mode="keyword")) == len(find(open_index(None), "fox")) == 2
    assert vector_count(index) == 1


def test_the_same_function_is_recognised_under_any_name(open_index):
    put(index := open_index(function(" ")), "red fox")
    index.fill(ADA)
    assert find(open_index(HashingEmbedder(64)), "fox", mode="vector") == ["red fox"]


def test_an_index_with_no_vectors_left_takes_any_embedder(index, open_index):
    put(index, "red fox")
    index.fill(ADA)
    write(index, items.drop)
    put(other := open_index(), "grey fox")
    assert find(other, "fox", mode="vector") == ["grey fox"]
    assert other.status("app").model == "hashing:256"


def test_reindex_builds_beside_the_old_resumes_and_switches_at_once(index, open_index):
    things = corpus(200)
    put(index, *things)
    put(index, "red fox", into=BOB)
    assert find(index, things[3].text, mode="vector")[0] == "3"

    def crash(done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        open_index(Watched("new", 96)).reindex("app", progress=crash)
    assert (index.status("app").model, index.status("app").building) == ("watched", "new")
    assert find(index, things[3].text, mode="vector")[0] == "3"

    def write_meanwhile(done, total):
        reports.append((done, total))
        if len(reports) == 2:
            put(index, "a late heron")

    reports, new = [], open_index(embedder := Watched("new", 96))
    new.reindex("app", progress=write_meanwhile)
    assert reports[0] == (64, 201) and reports[-1] == (202, 202)
    assert things[0].text not in embedder.texts
    status = new.status("app")
    assert (status.model, status.dimensions, status.missing, status.building) == (
        "new",
        96,
        0,
        None,
    )
    assert vector_count(new) == 202
    assert find(new, "heron", mode="vector")[0] == "a late heron"
    with pytest.raises(EmbedderMismatchError):
        index.search([ADA], "heron")


def test_an_abandoned_reindex_leaves_nothing_in_the_next(index, open_index):
    put(index, *corpus(100))
    failing = Watched("abandoned")
    failing.before = lambda texts, query: len(failing.texts) > 60 and down(texts, query)
    with pytest.raises(EmbedderError, match="no route"):
        open_index(failing).reindex("app")
    assert open_index().reindex("app") == vector_count(index) == 100


def test_a_text_takes_its_vector_from_its_owners_memory_and_from_nobody_elses(index, embedder):
    places = [ADA, Collection(ADA.scope, "statements"), Collection(BOB.scope, "statements")]
    counts = []
    for collection in places:
        put(index, "I keep bees.", into=collection)
        assert index.fill(collection) == 0
        counts.append(embedder.texts.count("I keep bees."))
    assert counts == [1, 1, 2]
