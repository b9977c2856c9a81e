"""A user's export, and copies and backups of a whole database."""

import json
import random
import threading
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.artifacts.test_artifacts import MEGABYTE
from tests.artifacts.test_stores import DictStore
from tests.support import sample
from tests.support.agents import Gate, echo, texts
from tests.support.mutations import damaged, mutated
from threadkeep import Agent, ConflictError, InvalidInputError, Message, StorageError, Store
from threadkeep.db import backup
from threadkeep.sessions import heads, log
from threadkeep.store.transfer.catalogue import NOT_COPIED, NOT_EXPORTED, OWNED
from threadkeep.testing import FunctionModel


def contents(store, without=NOT_COPIED):
    """Every row of every table, read apart from the code under test."""
    with store._resources.db.read() as tx:
        return {
            name: sorted(tx.all(f"SELECT * FROM {name}"), key=repr)
            for name in backup.tables().keys() - without
        }


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("full") / "store.db", embedder="hashing") as store:
        store.user("bob").session("chat").append(Message("user", "Bob's otter is Marmalade"))
        sample.fill(store.user("ada"), "Quillwort")
        store.group("keepers").add("bob")
        yield store


@pytest.fixture(scope="module")
def exported(full, tmp_path_factory):
    return full.user("ada").export(tmp_path_factory.mktemp("export") / "ada.zip")


def test_every_table_is_in_the_catalogue_and_in_the_sample(full):
    """For a new table: add it to store/transfer/catalogue.py, erasure.py and the sample."""
    with full._resources.db.read() as tx:
        names = {name for (name,) in tx.all("SELECT name FROM sqlite_master WHERE type = 'table'")}
    names -= {"sqlite_sequence", "tk_schema", "tk_scrub_trail", "tk_scrub_owed"}
    assert names == OWNED.keys() | NOT_EXPORTED.keys() == backup.tables().keys()
    passing = {*NOT_COPIED, "tk_forget_reports"}
    assert [name for name, rows in contents(full, passing).items() if not rows] == []


def test_an_export_is_private_readable_and_only_its_users(exported):
    assert exported.path.stat().st_mode & 0o077 == 0
    assert (exported.sessions, exported.documents, exported.artifacts) == (9, 3, 5)
    with zipfile.ZipFile(exported.path) as archive:
        everything = b"".join(map(archive.read, archive.namelist()))
        first = json.loads(archive.read("tables/entries.jsonl").splitlines()[0])
    assert first["message"]["content"][0]["text"].startswith("My otter is called Quillwort")
    assert b"Marmalade" not in everything


def test_an_export_restores_among_other_users_and_exports_again(open_store, exported, tmp_path):
    store, seen = open_store(embedder="hashing"), []
    for number in range(12):  # These take the ids that the export's sessions had.
        store.user("eve").session(str(number)).append(Message("user", "Eve's otter"))
    report = store.import_file(
        exported.path, progress=lambda done, total: seen.append(done / total)
    )
    assert (report.format, report.sessions, seen[-1]) == ("user", 9, 1)
    before = contents(store)
    assert store.import_file(exported.path).unchanged == 9
    assert contents(store) == before
    again = store.user("ada").export(tmp_path / "again.zip")
    assert store.doctor(deep=True).ok
    sample.check(store.user("ada"), "Quillwort")
    assert [texts(store.user("eve").session(str(n))) for n in range(12)] == [["Eve's otter"]] * 12
    with Store(":memory:", app="other", embedder="hashing", blobs=DictStore()) as other:
        other.user("renamed").import_file(again.path)
        sample.check(other.user("renamed"), "Quillwort")


def test_an_export_is_not_merged_into_other_data(store, exported):
    store.user("ada").state["mine"] = 1
    before = contents(store)
    with pytest.raises(ConflictError, match="already has other data"):
        store.import_file(exported.path)
    assert contents(store) == before


@pytest.mark.parametrize(
    "change",
    [
        lambda user, word: user.state.set("plan", word),
        lambda user, word: user.session("s").state.set("plan", word),
        lambda user, word: user.session("s").update_metadata({"title": word}),
        lambda user, word: user.session("s").append(Message("user", word)),
        lambda user, word: user.artifacts.save("plan", word),
    ],
    ids=["state", "session state", "metadata", "message", "artifact"],
)
def test_an_export_that_differs_in_one_value_is_no_repeat(store, tmp_path, change):
    ada, twin = store.user("ada"), store.user("twin")
    ada.session("s").append(Message("user", "Hello"))
    twin.import_file(ada.export(tmp_path / "first.zip").path)
    change(ada, "gold")
    change(twin, "free")
    with pytest.raises(ConflictError, match="already has other data"):
        twin.import_file(ada.export(tmp_path / "second.zip").path)


def test_a_run_that_was_under_way_is_not_run_again_by_the_restored_user(store, tmp_path):
    gate, session = Gate(), store.user("ada").session("s")
    handle = Agent(FunctionModel(lambda _: gate() or "late")).submit("pay", session=session)
    gate.reached()
    store.user("ada").export(tmp_path / "ada.zip")
    gate.open()
    handle.wait()
    store.user("twin").import_file(tmp_path / "ada.zip")
    assert [run.state for run in store.user("twin").runs.list()] == ["cancelled"]
    assert (
        Agent(echo(), recall=False).run("on", session=store.user("twin").session("s")).text == "ON"
    )
    assert store.doctor(deep=True).ok


def rewritten(source, target, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            if (data := change(name, old.read(name))) is not None:
                new.writestr(name, data)
    return target


@pytest.mark.parametrize(
    ("member", "change", "cause"),
    [
        ("manifest.json", lambda data: data.replace(b'"schema": ', b'"schema": 9'), "Upgrade"),
        ("manifest.json", lambda data: data.replace(b'"version": ', b'"version": 9'), "newer"),
        ("manifest.json", lambda data: data.replace(b'"schema": ', b'"schema": -'), "damaged"),
        ("manifest.json", lambda data: data.replace(b'"version": ', b'"other": '), "damaged"),
        ("tables/facts.jsonl", lambda data: None, "missing"),
        ("tables/facts.jsonl", lambda data: data.partition(b"\n")[2], "lost or gained"),
        ("tables/entries.jsonl", lambda data: b'{"id":4294967298,"back_to":0}\n', "line 1.*lacks"),
        ("artifacts/", lambda data: data + b"!", "digest"),
    ],
)
def test_a_spoilt_export_is_refused_whole(store, exported, tmp_path, member, change, cause):
    store.user("bob").session("s").append(Message("user", "mine"))
    before = contents(store)
    path = rewritten(
        exported.path,
        tmp_path / "bad.zip",
        lambda name, data: change(data) if name.startswith(member) else data,
    )
    with pytest.raises(InvalidInputError, match=cause):
        store.import_file(path)
    assert contents(store) == before


@settings(max_examples=80)
@given(st.data())
def test_an_edited_export_goes_in_whole_or_not_at_all(exported, tmp_path, data):
    with zipfile.ZipFile(exported.path) as archive:
        names = [name for name in archive.namelist() if name.endswith(".jsonl")]
        member = data.draw(st.sampled_from([None, *names]))
        rows = member and [json.loads(line) for line in archive.read(member).splitlines()]
    path = tmp_path / "edited.zip"
    if member is None:
        path.write_bytes(
            damaged(exported.path.read_bytes(), random.Random(data.draw(st.integers())))
        )
    else:
        lines = "".join(json.dumps(row) + "\n" for row in data.draw(mutated(rows)))
        rewritten(exported.path, path, lambda name, old: lines if name == member else old)
    with Store(":memory:", embedder=None) as store:
        store.user("bob").session("s").append(Message("user", "mine"))
        before = contents(store)
        with suppress(InvalidInputError):
            store.import_file(path)
            store.user("ada").erase()
        assert contents(store) == before


def test_a_copy_goes_to_postgres_and_back_unchanged(full, postgres_url, tmp_path):
    full.session("last").append(Message("user", "its id must never come again"))
    with full._resources.db.read() as tx:
        last = tx.value("SELECT max(id) FROM tk_sessions")
    full.session("last").delete()
    seen = []
    report = full.copy(postgres_url, progress=lambda done, total: seen.append(done / total))
    assert (report.tables, seen[-1]) == ({n: len(r) for n, r in contents(full).items()}, 1)
    with Store(postgres_url, embedder="hashing") as there:
        there.copy(tmp_path / "back.db")
        with Store(tmp_path / "back.db", embedder="hashing") as back:
            assert contents(back) == contents(there) == contents(full)
            for store in (there, back):
                sample.check(store.user("ada"), "Quillwort")
                sample.fill(store.user("new"), "Other")
                with store._resources.db.read() as tx:
                    assert tx.value("SELECT min(id) FROM tk_sessions WHERE user_id = 'new'") > last
                assert store.doctor(deep=True).ok


def test_a_copy_refuses_a_target_with_data_and_leaves_none_if_it_fails(full, store, db_url):
    def interrupt(done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        full.copy(db_url, progress=interrupt)
    assert not any(contents(store).values())
    store.state["a"] = 1
    for source in (full, store):
        with pytest.raises(ConflictError, match="already holds data"):
            source.copy(db_url)


def test_a_copy_that_reads_back_differently_is_undone(full, sqlite_url):
    with Store(sqlite_url, embedder=None) as target:
        with target._resources.db.write() as tx:
            tx.run(
                "CREATE TRIGGER t AFTER INSERT ON tk_state "
                "BEGIN UPDATE tk_state SET value = x'30'; END"
            )
        with pytest.raises(StorageError, match="tk_state read back differently"):
            full.copy(sqlite_url)
        assert not any(contents(target).values())


def test_a_backup_is_one_moment_of_a_store_in_use(store, tmp_path):
    session, stop = store.user("ada").session("s"), threading.Event()
    session.append(*[Message("user", "x")] * 4500)
    session.artifacts.save("big", MEGABYTE * 9)

    def write():
        while not stop.is_set():
            session.append(Message("user", "ask"), Message("assistant", "answer"))

    writer = threading.Thread(target=write)
    writer.start()
    try:
        report = store.backup(tmp_path / "out" / "backup.db")
    finally:
        stop.set()
        writer.join()
    assert [(f.name, f.stat().st_mode & 0o077) for f in (tmp_path / "out").iterdir()] == [
        ("backup.db", 0)
    ]
    with Store(tmp_path / "out" / "backup.db", embedder=None, create=False) as restored:
        copy = restored.user("ada").session("s")
        assert len(copy.messages()) == copy.revision == report.tables["tk_entries"] >= 4500
        assert copy.artifacts.load("big").data == MEGABYTE * 9
        assert restored.doctor(deep=True).ok


def test_a_backup_says_what_it_leaves_in_a_blob_store(tmp_path):
    with Store(":memory:", embedder=None, blobs=DictStore()) as store:
        store.artifacts.save("a", b"x")
        assert store.backup(tmp_path / "backup.db").external_blobs == 1


@pytest.mark.parametrize("outside", [True, False], ids=["same blob store", "database"])
def test_a_copy_and_its_original_cannot_delete_each_others_objects(db_url, tmp_path, outside):
    objects = DictStore()
    with Store(":memory:", embedder=None, blobs=objects) as store:
        store.artifacts.save("lost", b"x")
        objects.clear()
        with pytest.raises(StorageError, match="none of the artifacts"):
            store.copy(db_url)
        for name in "ab":
            store.artifacts.save(name, MEGABYTE * 5 + name.encode())
        report = store.copy(db_url, blobs=objects if outside else None)
        assert (report.external_blobs, report.missing_blobs) == (2 * outside, 1)
        with Store(db_url, embedder=None, blobs=objects) as copy:
            for one, other, name in ((store, copy, "a"), (copy, store, "b")):
                one.artifacts.delete(name)
                assert other.artifacts.load(name).data == MEGABYTE * 5 + name.encode()
                other.artifacts.delete(name)
    assert not objects


def test_a_backup_never_sweeps_an_upload_that_was_under_way(tmp_path):
    def chunks():
        yield from [MEGABYTE] * 9
        store.backup(tmp_path / "backup.db")

    with Store(":memory:", embedder=None, blobs=DictStore()) as store:
        store.artifacts.save("a", chunks())
    with Store(tmp_path / "backup.db", embedder=None) as restored:
        assert contents(restored)["tk_blobs"] == []


def test_users_are_listed_in_pages_whatever_data_they_have(store, open_store):
    store.user("b").session("s").append(Message("user", "hi"))
    store.user("b").session("t").append(Message("user", "hi"))
    store.user("a").state["k"] = 1
    store.user("é").memory.add("A fact")
    store.user("c").knowledge.add_text("A document", id="d")
    store.user("B").artifacts.save("a", b"")
    store.session("nobody's").append(Message("user", "hi"))
    open_store(app="other").user("z").state["k"] = 1
    pages = [store.users(limit=2)]
    while pages[-1].next:
        pages.append(store.users(limit=2, after=pages[-1].next))
    assert [[user.id for user in page] for page in pages] == [["B", "a"], ["b", "c"], ["é"]]
    assert len(store.users()) == 5


def test_a_later_export_with_another_artifact_is_not_taken_for_a_repeat(store, tmp_path):
    session, path = store.user("ada").session("s"), tmp_path / "ada.zip"
    session.append(Message("user", "Hello"))
    store.user("twin").import_file(store.user("ada").export(path).path)
    session.artifacts.save("report.txt", "new")
    with pytest.raises(ConflictError, match="already has other data"):
        store.user("twin").import_file(store.user("ada").export(path).path)


@pytest.mark.parametrize(
    ("table", "column", "value"),
    [
        *[("sessions", name, 2**32) for name in ("runs", "events")],
        ("sessions", "revision", 2**32 - 1),
        ("sessions", "pins", [2**32 + 1]),
        ("sessions", "updated_at", 2**62),
        ("sessions", "name", ""),
        ("runs", "last", 2**33),
        ("state", "value", "not JSON"),
        ("facts", "said_at", -(2**62)),
    ],
)
def test_an_export_cannot_reach_past_its_sessions_or_break_a_listing(
    exported, tmp_path, table, column, value
):
    def change(name, data):
        if name != f"tables/{table}.jsonl":
            return data
        first, _, rest = data.partition(b"\n")
        return json.dumps(json.loads(first) | {column: value}).encode() + b"\n" + rest

    path = rewritten(exported.path, tmp_path / "bad.zip", change)
    with Store(":memory:", embedder=None) as store:
        with pytest.raises(InvalidInputError, match=f"{table}.jsonl, line 1"):
            store.import_file(path)
        assert store.users() == []


def test_a_position_in_an_imported_record_cannot_read_the_next_session(store):
    for user in ("eve", "ada"):
        store.user(user).session("s").append(Message("user", user))
    with store._resources.db.read() as tx:
        head = heads.find(tx, store.user("eve").session("s")._key)
        assert [row[0] for row in log.read_rows(tx, head, 0, 2**40)] == [head.row_id(1)]


@pytest.mark.parametrize(
    "edit", [{"details": {"colour": 1}}, {"details": {"heading": 1}}, {"at": 2**62}]
)
def test_an_exported_item_that_would_break_searches_is_refused(exported, tmp_path, edit):
    def change(name, data):
        if name != "search.jsonl":
            return data
        first, _, rest = data.partition(b"\n")
        record = json.loads(first)
        return json.dumps(record | {"item": record["item"] | edit}).encode() + b"\n" + rest

    path = rewritten(exported.path, tmp_path / "bad.zip", change)
    with Store(":memory:", embedder=None) as store, pytest.raises(InvalidInputError, match="item"):
        store.import_file(path)


@pytest.mark.parametrize("batch", [2, 2_000])
def test_pins_and_exclusions_survive_every_move(postgres_url, tmp_path, monkeypatch, batch):
    monkeypatch.setattr(backup, "_BATCH_ROWS", batch)
    with Store(tmp_path / "source.db", embedder=None) as source:
        for user in map(source.user, ("bob", "ada")):
            for city in ("Oslo", "Rome", "Lima"):
                user.session().append(Message("user", f"My aunt lives in {city}."))
                user.memory.exclude(user.memory.add(f"Has seen {city}").id)
                user.memory.pin(user.memory.search(city, kind="turn")[0])
        marks = contents(source)["tk_profile_marks"]
        source.copy(postgres_url)
    with Store(postgres_url, embedder=None) as there:
        there.backup(tmp_path / "back.db")
        there.user("ada").export(tmp_path / "ada.zip")
    with Store(tmp_path / "back.db", embedder=None) as back:
        assert contents(back)["tk_profile_marks"] == marks and len(marks) == 12
        back.user("cy").import_file(tmp_path / "ada.zip")
        assert len(back.user("cy").memory.excluded()) == 3
