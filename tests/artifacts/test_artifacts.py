import asyncio
import hashlib
import io
import random
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from threadkeep import (
    ConflictError,
    InvalidInputError,
    LimitError,
    Message,
    NotFoundError,
    StorageError,
    limits,
)
from threadkeep.artifacts import Artifacts
from threadkeep.artifacts.sources import CHUNK_BYTES, chunks_of

MEGABYTE = random.Random(0).randbytes(2**20)


def count(store, table):
    with store._resources.db.read() as tx:
        return tx.value(f"SELECT count(*) FROM {table}")


def assert_nothing_stored(store):
    assert [count(store, t) for t in ("tk_artifacts", "tk_blobs", "tk_blob_chunks")] == [0, 0, 0]


def test_versions_count_from_one_and_each_stays_as_it_was(store, open_store):
    files = store.user("ada").session("s").artifacts
    first = files.save("report.csv", b"a,b\0", metadata={"rows": 1})
    second = files.save("report.csv", "é", mime_type="text/plain; charset=utf-8")
    assert (first.version, first.mime_type, first.size) == (1, "text/csv", 4)
    assert first.sha256 == hashlib.sha256(b"a,b\0").hexdigest()
    files = open_store().user("ada").session("s").artifacts
    assert files.versions("report.csv") == [first, second]
    assert (files.load("report.csv").text, files.load("report.csv").version) == ("é", 2)
    assert (files.load("report.csv", 1).data, files.info("report.csv", 1)) == (b"a,b\0", first)
    assert files.load("report.csv", 1).metadata == {"rows": 1}
    assert files.info("report.csv", 3) is None
    with pytest.raises(NotFoundError, match="version 3"):
        files.load("report.csv", 3)


def test_each_owner_has_its_own(store, open_store):
    ada = store.user("ada")
    owners = [store, store.session("s"), ada, ada.session("s"), ada.session("t")]
    owners += [store.user("Ada"), open_store(app="other").user("ada")]
    for number, owner in enumerate(owners):
        assert owner.artifacts.save("a", bytes([number])).version == 1
    assert ada.artifacts.delete("a")
    assert not ada.artifacts.delete("a")
    owners[2].artifacts.save("a", b"\2")
    assert [owner.artifacts.load("a").data[0] for owner in owners] == [*range(len(owners))]


def test_the_list_pages_through_the_latest_versions(store):
    for name in "cabab":
        store.artifacts.save(name, b"")
    page = store.artifacts.list(limit=2)
    assert [(info.name, info.version) for info in page] == [("a", 2), ("b", 2)]
    assert [info.name for info in store.artifacts.list(after=page.next)] == ["c"]
    assert store.artifacts.load("c").data == b""
    assert store.session("unknown").artifacts.list() == []
    assert store.sessions() == []


@pytest.mark.parametrize("session", [None, "s"])
def test_concurrent_saves_get_different_versions(open_store, session):
    users = [open_store().user("ada") for _ in range(3)]
    files = [(user.session(session) if session else user).artifacts for user in users]
    with ThreadPoolExecutor(6) as pool:
        saved = list(pool.map(lambda n: files[n % 3].save("a", str(n)).version, range(30)))
    assert sorted(saved) == [*range(1, 31)]
    assert [files[0].load("a", version).text for version in saved] == [*map(str, range(30))]


@given(st.lists(st.sampled_from([0, 1, 77, CHUNK_BYTES - 1, CHUNK_BYTES, 2 * CHUNK_BYTES + 1])))
def test_any_pieces_make_the_same_chunks(sizes):
    pieces = [(MEGABYTE * 3)[n : n + size] for n, size in enumerate(sizes[:5])]
    whole = b"".join(pieces)
    expected = [whole[at : at + CHUNK_BYTES] for at in range(0, len(whole), CHUNK_BYTES)]
    assert list(chunks_of(pieces)) == list(chunks_of(io.BytesIO(whole))) == expected


def test_a_large_one_moves_in_bounded_memory_while_others_write(store, open_store, tmp_path):
    other = open_store()

    def source():
        for number in range(48):
            other.state["written"] = number  # This would wait for ever under the write lock.
            assert other.artifacts.list() == []
            yield MEGABYTE

    tracemalloc.start()
    try:
        info = store.artifacts.save("big.bin", source())
        store.artifacts.download("big.bin", tmp_path / "out" / "big.bin")
        assert tracemalloc.get_traced_memory()[1] < 28 * 2**20
    finally:
        tracemalloc.stop()
    assert (tmp_path / "out" / "big.bin").read_bytes() == MEGABYTE * 48
    assert (tmp_path / "out" / "big.bin").stat().st_mode & 0o077 == 0
    assert store.artifacts.save("again", tmp_path / "out" / "big.bin").sha256 == info.sha256
    assert store.artifacts.delete("big.bin")
    assert store.artifacts.delete("again")
    assert_nothing_stored(store)


def test_a_source_that_fails_leaves_nothing(store):
    def source():
        yield MEGABYTE * 9
        raise ConnectionResetError

    with pytest.raises(ConnectionResetError):
        store.artifacts.save("a", source())
    assert_nothing_stored(store)


KILLED = """
import os, sys
from threadkeep import Store
from threadkeep.artifacts import blobs
blobs.LEASE_SECONDS = 0
def source():
    yield bytes(9 * 2**20)
    os.kill(os.getpid(), 9)
Store(sys.argv[1], embedder=None).artifacts.save("a", source())
"""


def test_what_a_killed_upload_wrote_is_hidden_and_then_swept(store, db_url):
    assert subprocess.run([sys.executable, "-c", KILLED, db_url]).returncode == -signal.SIGKILL
    assert store.artifacts.list() == []
    assert count(store, "tk_blob_chunks") == 8
    assert [c.name for c in store.doctor().checks if c.status != "ok"] == ["uploads"]
    assert store.artifacts.save("a", b"whole").version == 1
    assert count(store, "tk_blob_chunks") == 1


@pytest.mark.parametrize("after", [5, 12])
@pytest.mark.parametrize("whole_user", [False, True])
def test_an_erasure_stops_an_upload(store, open_store, whole_user, after):
    user = open_store().user("ada")

    def source():
        yield MEGABYTE * after
        user.erase() if whole_user else user.session("s").delete()
        yield MEGABYTE * (12 - after)

    with pytest.raises(ConflictError, match="erased"):
        store.user("ada").session("s").artifacts.save("a", source())
    assert_nothing_stored(store)
    assert store.users() == []


def test_saving_by_a_deleted_sessions_id_does_not_revive_it(store):
    session = store.session("s")
    session.append(Message("user", "hi"))
    files = Artifacts(store._resources.blobs, store.scope, 1)
    files.save("a", b"x")
    session.delete()
    with pytest.raises(ConflictError, match="deleted"):
        files.save("a", b"y")
    assert_nothing_stored(store)
    assert store.sessions() == []


def test_a_fork_shares_what_existed_at_its_point_and_outlives_its_parent(store):
    parent = store.user("ada").session("parent")
    for turn in (1, 2):
        parent.append(Message("user", "hi"))
        parent.artifacts.save("a", f"version {turn}")
    parent.artifacts.save("late", b"x")
    early, full = parent.fork(at=1), parent.fork()
    assert count(store, "tk_blobs") == 3
    assert [(info.name, info.version) for info in early.artifacts.list()] == [("a", 1)]
    assert early.artifacts.save("a", "its own").version == 2
    parent.delete()
    assert [full.artifacts.load("a", v).text for v in (1, 2)] == ["version 1", "version 2"]
    full.delete()
    assert [early.artifacts.load("a", v).text for v in (1, 2)] == ["version 1", "its own"]
    assert count(store, "tk_blobs") == 2
    early.delete()
    assert_nothing_stored(store)


def test_a_stream_that_is_cut_by_a_deletion_or_damaged_says_so(store):
    store.artifacts.save("a", MEGABYTE * 3)
    stream = store.artifacts.stream("a")
    next(stream)
    store.artifacts.delete("a")
    with pytest.raises(NotFoundError, match="deleted"):
        next(stream)
    store.artifacts.save("a", b"right")
    with store._resources.db.write() as tx:
        tx.run("UPDATE tk_blob_chunks SET data = ?", (b"wrong",))
    with pytest.raises(StorageError, match="digest"):
        store.artifacts.load("a")


def test_async_streams_go_in_and_out(store):
    async def source():
        for _ in range(5):
            yield MEGABYTE

    async def main():
        await store.artifacts.asave("a", source())
        return b"".join([piece async for piece in store.artifacts.astream("a")])

    assert asyncio.run(main()) == MEGABYTE * 5


def test_bad_input_is_named_and_stores_nothing(store, tmp_path, monkeypatch):
    for arguments, options, cause in [
        (("", b"x"), {}, "empty"),
        (("a", 5), {}, "not int"),
        (("a", io.StringIO("x")), {}, "'rb'"),
        (("a", tmp_path / "missing"), {}, "missing"),
        (("a", b"x"), {"mime_type": "text/html\r\nSet-Cookie: a"}, "MIME"),
        (("a", b"x"), {"metadata": {"when": object()}}, "JSON"),
    ]:
        with pytest.raises(InvalidInputError, match=cause):
            store.artifacts.save(*arguments, **options)
    monkeypatch.setattr(limits, "ARTIFACT_BYTES", 6 * 2**20)
    with pytest.raises(LimitError):
        store.artifacts.save("a", iter(lambda: MEGABYTE, None))
    assert_nothing_stored(store)
