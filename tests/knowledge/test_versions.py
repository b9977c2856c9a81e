import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from pathlib import Path

import pytest

from threadkeep import CommandConflictError, ConflictError, InvalidInputError, Store, limits
from threadkeep.recall.refs import resolve_refs


def current(index, scope, refs):
    return [hit is not None for hit in resolve_refs(index, scope, refs, current=True)]


def texts(knowledge, query, **options):
    return [hit.text for hit in knowledge.search(query, **options)]


def resolved(store, ref):
    [hit] = resolve_refs(store._resources.index, store.scope, [ref])
    return hit and hit.text, *current(store._resources.index, store.scope, [ref])


def test_an_edit_makes_a_version_and_only_the_latest_is_found(store):
    first = store.knowledge.add_text("The pool holds ten.", id="pool", source_uri="wiki://pool")
    again = store.knowledge.add_text("The pool holds ten.", id="pool", source_uri="wiki://pool")
    second = store.knowledge.add_text("The pool holds twenty.", id="pool")
    assert [(r.version, r.status) for r in (first, again, second)] == [
        (1, "added"),
        (1, "unchanged"),
        (2, "updated"),
    ]
    assert first.digest == sha256(b"The pool holds ten.").hexdigest()
    assert texts(store.knowledge, "pool") == ["The pool holds twenty."]
    assert store.knowledge.get("pool", 1).text == "The pool holds ten."
    assert [d.source_uri for d in store.knowledge.versions("pool")] == ["wiki://pool", None]


def test_any_text_comes_back_unchanged(store):
    text = "---\na: 1\n---\r\n nul\0 and \ud800 "
    store.knowledge.add_text(text, id="odd", metadata={"k\0": "v\0"}, title="t\0")
    store.knowledge.add_text("", id="blank")
    assert store.knowledge.get("odd").text == text.replace("\ud800", "\ufffd")
    assert store.knowledge.search("nul")[0].metadata == {"k\0": "v\0"}
    assert store.knowledge.get("blank").chunks == 0


def test_the_same_text_in_another_encoding_is_unchanged(store):
    store.knowledge.add_bytes("Grüße\naus Köln".encode(), filename="a.txt")
    again = store.knowledge.add_bytes("Grüße\r\naus Köln\r\n".encode("utf-16"), filename="a.txt")
    assert again.status == "unchanged"


def test_new_metadata_takes_effect_although_the_text_is_the_same(store):
    store.knowledge.add_text("Refund rules", id="a", metadata={"draft": True})
    store.knowledge.add_text("Refund rules", id="a", metadata={"draft": False})
    assert texts(store.knowledge, "refund", where={"draft": True}) == []
    assert texts(store.knowledge, "refund", where={"draft": False}) == ["Refund rules"]


def test_of_concurrent_writers_that_expect_one_version_one_wins(open_store):
    stores = [open_store() for _ in range(4)]

    def write(number, **options):
        try:
            return stores[number].knowledge.add_text(f"Edit {number}", **options).version
        except ConflictError:
            return 0

    with ThreadPoolExecutor(4) as pool:
        guarded = pool.map(lambda number: write(number, id="a", expected_version=0), range(4))
        assert sorted(guarded) == [0, 0, 0, 1]
        assert sorted(pool.map(lambda number: write(number, id="b"), range(4))) == [1, 2, 3, 4]
    assert len(stores[0].knowledge.search("edit")) == 2
    with pytest.raises(ConflictError, match="is at version 4"):
        stores[0].knowledge.delete("b", expected_version=3)


def test_a_repeated_command_returns_its_receipt_and_changes_nothing(store):
    def create(text="One"):
        return store.knowledge.add_text(text, id="a", command_id="c1", expected_version=0)

    first = create()
    store.knowledge.add_text("Two", id="a")
    assert create() == first
    assert store.knowledge.get("a").text == "Two"
    with pytest.raises(CommandConflictError, match="another request"):
        create("Three")
    store.knowledge.erase("a")
    with pytest.raises(CommandConflictError, match="erased"):
        create()
    assert store.user("ada").knowledge.add_text("Hers", id="a", command_id="c1").status == "added"


def test_a_reference_resolves_until_its_document_is_erased(store):
    store.knowledge.add_text("The pool holds ten.", id="pool")
    ref = store.knowledge.search("pool")[0].ref
    assert resolved(store, ref) == ("The pool holds ten.", True)
    store.knowledge.add_text("The pool holds twenty.", id="pool")
    assert resolved(store, ref) == ("The pool holds ten.", False)
    assert store.knowledge.delete("pool")
    assert resolved(store, ref) == ("The pool holds ten.", False)
    assert store.knowledge.erase("pool")
    store.knowledge.add_text("Another pool.", id="pool")
    assert resolved(store, ref) == (None, False)


def test_a_users_document_and_the_apps_of_one_id_are_current_apart(store):
    ada = store.user("ada")
    store.knowledge.add_text("Pool of the app", id="pool")
    ada.knowledge.add_text("Pool of Ada", id="pool")
    refs = {hit.shared: hit.ref for hit in ada.knowledge.search("pool", shared=True)}
    ada.knowledge.delete("pool")
    assert current(store._resources.index, ada.scope, [refs[True], refs[False]]) == [True, False]


def test_a_deleted_document_is_gone_until_it_is_added_again(store):
    store.knowledge.add_text("Pool", id="a")
    assert [store.knowledge.delete("a"), store.knowledge.delete("a")] == [True, False]
    assert (store.knowledge.get("a"), store.knowledge.list()) == (None, [])
    assert texts(store.knowledge, "pool") == []
    back = store.knowledge.add_text("Pool", id="a", expected_version=0)
    assert (back.version, back.status, texts(store.knowledge, "pool")) == (2, "added", ["Pool"])


def test_an_expired_document_is_not_found_and_not_current(store):
    soon = datetime.now(UTC) + timedelta(seconds=1.5)
    store.knowledge.add_text("Summer sale", id="sale", expires_at=soon)
    [hit] = store.knowledge.search("sale")
    time.sleep(max((soon - datetime.now(UTC)).total_seconds(), 0) + 0.05)
    assert texts(store.knowledge, "sale") == []
    assert resolved(store, hit.ref) == ("Summer sale", False)


def test_erasing_leaves_no_trace_in_the_files(sqlite_url):
    with Store(sqlite_url, embedder="hashing") as store:
        store.knowledge.add_text("Kept", id="kept")
        for version in range(3):
            store.knowledge.add_text(
                f"# MARKER\n{'MARKER text. ' * 500}{version}",
                id="MARKER-id",
                metadata={"MARKER": "MARKER"},
                command_id=f"c{version}",
            )
        store.knowledge.erase("MARKER-id")
        stored = b"".join(path.read_bytes() for path in Path(sqlite_url).parent.iterdir())
        assert b"MARKER" not in stored
        assert texts(store.knowledge, "kept") == ["Kept"]


def test_scopes_and_namespaces_keep_one_id_apart(store, open_store):
    ada, bob = store.user("ada").knowledge, store.user("bob").knowledge
    store.knowledge.add_text("App plan", id="plan")
    ada.add_text("Ada plan", id="plan")
    ada.add_text("Ada old plan", id="plan", namespace="old")
    for other in (bob, open_store(app="other").knowledge):
        assert (other.get("plan"), other.list(), texts(other, "plan")) == (None, [], [])
        assert not other.delete("plan")
        assert not other.erase("plan")
    assert texts(ada, "plan", namespace="old") == ["Ada old plan"]
    assert set(texts(ada, "plan", shared=True)) == {"App plan", "Ada plan", "Ada old plan"}
    assert texts(store.knowledge, "plan") == ["App plan"]


def test_a_listing_pages_through_every_document_once(store):
    names = [(f"doc{number}", space) for number in range(4) for space in "ab"]
    for name, space in names:
        store.knowledge.add_text("Text", id=name, namespace=space)
    seen = page = store.knowledge.list(limit=3)
    while page.next:
        seen += (page := store.knowledge.list(limit=3, after=page.next))
    assert sorted((d.id, d.namespace) for d in seen) == names
    assert len(store.knowledge.list(namespace="a")) == 4


def test_the_longest_ids_fit_together(open_store):
    app, user, space, name = (sha256(bytes([n])).hexdigest() * 12 for n in range(4))
    knowledge = open_store(app=app).user(user).knowledge
    assert knowledge.add_text("Text", id=name, namespace=space, command_id=name).version == 1


@pytest.mark.parametrize(
    "options",
    [
        {"id": ""},
        {"namespace": "a\0"},
        {"metadata": {"a": object()}},
        {"expires_at": "tomorrow"},
        {"expected_version": -1},
        {"colour": "red"},
    ],
)
def test_bad_options_are_refused_and_store_nothing(store, options):
    with pytest.raises(InvalidInputError):
        store.knowledge.add_text("Text", **options)
    assert store.knowledge.list() == []


def test_a_document_of_too_many_chunks_is_refused(store, monkeypatch):
    monkeypatch.setattr(limits, "DOCUMENT_CHUNKS", 10)
    assert store.knowledge.add_text("# A\n" * 10, id="a").chunks == 10
    with pytest.raises(InvalidInputError, match="'b'.*limit of 10 chunks"):
        store.knowledge.add_text("# A\n" * 11, id="b")


def test_the_awaitable_forms_work(store):
    async def use():
        await store.knowledge.aadd_text("Pool size", id="a")
        return await store.knowledge.asearch("pool")

    assert asyncio.run(use())[0].document_id == "a"
