import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.programs import free_port
from threadkeep import (
    ConfigError,
    Message,
    MissingExtraError,
    NotFoundError,
    SchemaError,
    StorageError,
    StorageUnavailableError,
    Store,
)


def test_many_processes_can_open_a_new_database_at_once(db_url):
    script = (
        "import sys; from threadkeep import Message, Store; print(flush=True); input();"
        "Store(sys.argv[1], embedder=None).session('s').append(Message('user', 'hi'))"
    )
    command = [sys.executable, "-c", script, db_url]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen(command, **pipes) for _ in range(6)]
    for process in processes:
        process.stdout.readline()
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda process: process.communicate(b"\n"), processes))
    assert [process.returncode for process in processes] == [0] * 6
    with Store(db_url, embedder=None) as store:
        assert store.session("s").revision == 6


def test_a_newer_schema_is_refused(store, open_store):
    with store._resources.db.write() as tx:
        tx.run("INSERT INTO tk_schema (version, applied_at) VALUES (99, 0)")
    with pytest.raises(SchemaError, match="version 99.*Upgrade"):
        open_store()


def test_new_files_are_private_to_their_owner(tmp_path):
    with Store(tmp_path / "new folder" / "a?b#c.db", embedder=None) as store:
        store.session("s").append(Message("user", "hi"))
        modes = {file.name: file.stat().st_mode & 0o777 for file in tmp_path.rglob("*.db*")}
    assert modes == dict.fromkeys(["a?b#c.db", "a?b#c.db-wal", "a?b#c.db-shm"], 0o600)


@pytest.mark.parametrize("content", [b"x", b"my notes\n", b"a,b\n" * 5000])
def test_a_file_that_is_not_a_database_is_refused_and_left_alone(tmp_path, content):
    (tmp_path / "notes").write_bytes(content)
    with pytest.raises(StorageError, match="not a SQLite database"):
        Store(tmp_path / "notes")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [content]


def test_a_store_shares_a_file_with_an_applications_tables(sqlite_url):
    with sqlite3.connect(sqlite_url) as other:
        other.executescript("CREATE TABLE sessions (x); INSERT INTO sessions VALUES (1)")
    with Store(f"sqlite:///{sqlite_url}", embedder=None) as store:
        assert store.session("s").append(Message("user", "hi")) == 1
    assert other.execute("SELECT x FROM sessions").fetchall() == [(1,)]


def test_a_missing_database_is_not_created_on_request(db_url):
    with pytest.raises(NotFoundError):
        Store(db_url, create=False)
    assert not Path(db_url).exists()


@pytest.mark.parametrize("url", ["", " ", None, "mysql://host/db", "sqlite://", "postgres://a:b%@"])
def test_a_bad_address_is_explained(url):
    with pytest.raises(ConfigError):
        Store(url)


def test_an_unreachable_server_is_named_without_its_password():
    port = free_port()
    with pytest.raises(StorageUnavailableError, match=f"127.0.0.1:{port}") as raised:
        Store(f"postgresql://ada:hunter2@127.0.0.1:{port}/db")
    assert "hunter2" not in str(raised.value)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.delitem(sys.modules, "threadkeep.db.postgres", raising=False)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(MissingExtraError, match=r"threadkeep\[postgres\]"):
        Store("postgresql://127.0.0.1/db")


def test_a_closed_store_says_so(store):
    store.close()
    with pytest.raises(StorageError, match="closed"):
        store.session("s").messages()


def test_memory_stores_are_separate_and_shared_between_threads():
    first, second = Store(":memory:", embedder=None), Store(":memory:", embedder=None)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(first.session("s").append, [Message("user", "hi")] * 40))
    assert (first.session("s").revision, second.session("s").revision) == (40, 0)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_store_works_on_both_sides_of_a_fork(store, open_store):
    session = store.session("s")
    session.append(Message("user", "before"))
    closed, tell_child = os.pipe()
    if (child := os.fork()) == 0:
        try:
            session.append(Message("user", "child"))
            os.read(closed, 1)
            session.append(Message("user", "child, alone"))
        finally:
            os._exit(0)
    session.append(Message("user", "parent"))
    store.close()
    os.write(tell_child, b".")
    os.waitpid(child, 0)
    stored = {message.text for message in open_store().session("s").messages()}
    assert stored == {"before", "child", "child, alone", "parent"}


def test_importing_the_library_loads_nothing_heavy():
    script = "import sys; from threadkeep import Agent, Store; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"asyncio", "numpy", "onnxruntime", "psycopg", "pydantic", "rich", "yaml"}
    assert not loaded & {"threadkeep.knowledge", "threadkeep.memory", "threadkeep.parsers"}
    assert not loaded & {"threadkeep.models.extractive", "threadkeep.search.identifiers"}


def test_a_first_turn_loads_nothing_that_an_empty_store_has_no_use_for():
    script = (
        "import sys; from threadkeep import Agent, Store; "
        "Agent('extractive').run('Hi', session=Store(':memory:').user('ada').session()); "
        "print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"numpy", "threadkeep.parsers", "threadkeep.memory.forgetting"}
    assert "threadkeep.memory.statements.finder" not in loaded


@pytest.mark.parametrize(
    "url",
    [
        "postgres:/x",
        "postgresql:secret",
        "postgresql//ada:secret@db/x",
        "sqlite:x.db",
        "mysql:/x",
        "host=db dbname=x password=secret",
        "ada:secret@db/x",
        "localhost:5432/x",
        "127.0.0.1:5432/x",
        "db.example.com:5432",
        "sqlite:///x.db?timeout=5",
        "$DATABASE_URL",
        ":memory",
        ":MEMORY:",
        "file:x.db?mode=ro",
    ],
)
def test_a_mistyped_address_makes_no_file(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ConfigError, match="mistyped") as refusal:
        Store(url, embedder=None)
    assert "secret" not in str(refusal.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["postgres.db", "2026-01-02T10:30.db", "ada@home.db", "./file:x"])
def test_an_unusual_file_name_is_a_file(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Store(name, embedder=None).close()
    assert (tmp_path / name).exists()
