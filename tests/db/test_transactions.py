import fcntl
import signal
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

from threadkeep import Message, StorageError, StorageUnavailableError, Store


@pytest.mark.parametrize("interruption", [ValueError, KeyboardInterrupt, StorageError])
def test_a_failed_write_changes_nothing_and_frees_its_locks(store, open_store, interruption):
    store.session("s").append(Message("user", "kept"))
    with pytest.raises(interruption), store._resources.db.write() as tx:
        tx.run("DELETE FROM tk_entries")
        tx.all("UPDATE tk_sessions SET revision = 0 RETURNING id")
        if interruption is StorageError:
            tx.run("INSERT INTO no_such_table VALUES (1)")
        else:
            raise interruption
    open_store().session("s").append(Message("user", "other"))
    assert [message.text for message in store.session("s").messages()] == ["kept", "other"]


def test_a_reader_keeps_its_snapshot_and_does_not_block_a_writer(store):
    store.session("s").append(Message("user", "one"))
    with store._resources.db.read() as tx:
        before = tx.value("SELECT count(*) FROM tk_entries")
        store.session("s").append(Message("user", "two"))
        assert tx.value("SELECT count(*) FROM tk_entries") == before == 1


def test_acknowledged_writes_survive_kill_9(db_url, open_store):
    script = (
        "import sys; from threadkeep import Message, Store\n"
        "session = Store(sys.argv[1], embedder=None).session('s')\n"
        "while True: print(session.append(Message('user', 'a'), Message('user', 'b')), flush=True)"
    )
    with subprocess.Popen([sys.executable, "-c", script, db_url], stdout=subprocess.PIPE) as writer:
        acknowledged = [int(writer.stdout.readline()) for _ in range(50)][-1]
        writer.send_signal(signal.SIGKILL)
    stored = "".join(message.text for message in open_store().session("s").messages())
    assert len(stored) >= acknowledged
    assert stored == "ab" * (len(stored) // 2)


def test_sqlite_waits_for_the_disk_and_never_checkpoints_by_itself(sqlite_url):
    with Store(sqlite_url, embedder=None) as store, store._resources.db.write() as tx:
        names = ("journal_mode", "synchronous", "fullfsync", "wal_autocheckpoint")
        assert [tx.value(f"PRAGMA {name}") for name in names] == ["wal", 2, 1, 0]


def test_files_are_flushed_from_the_drive_on_macos(store, tmp_path, monkeypatch):
    asked = []
    store.session("s").append(Message("user", "one"))
    store.session("s").save(tmp_path / "s.json")
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: asked.append(command))
    store.session("s").save(tmp_path / "s.json")
    assert asked == [51, 51]  # The file, and its folder.


def test_the_write_ahead_log_stays_small(sqlite_url):
    with Store(sqlite_url, embedder=None) as store:
        for _ in range(400):
            store.session("s").append(Message("user", "x" * 100_000))
        assert Path(f"{sqlite_url}-wal").stat().st_size < 12_000_000


def test_a_full_sqlite_disk_is_explained_and_loses_nothing(sqlite_url):
    with Store(sqlite_url, embedder=None) as store:
        session = store.session("s")
        session.append(Message("user", "kept"))
        with store._resources.db.write() as tx:
            tx.run("PRAGMA max_page_count = 1")
        with pytest.raises(StorageUnavailableError, match="disk may be full"):
            session.append(Message("user", "x" * 1_000_000))
        assert [message.text for message in session.messages()] == ["kept"]


def test_connections_that_the_server_dropped_are_replaced(postgres_url):
    with (
        Store(f"{postgres_url}&application_name=dropped", embedder=None) as store,
        psycopg.connect(postgres_url, autocommit=True) as admin,
    ):
        store.session("s").append(Message("user", "one"))
        drop = "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity"
        assert admin.execute(f"{drop} WHERE application_name = 'dropped'").fetchall()
        assert store.session("s").append(Message("user", "two")) == 2
