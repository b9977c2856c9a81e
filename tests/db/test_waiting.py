"""No wait for a lock, a connection or a server is without an end."""

import os
import sqlite3
import sys
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from urllib.parse import urlsplit

import psycopg
import pytest

from tests.support.programs import wait_until
from tests.support.relay import Relay
from threadkeep import Message, StorageUnavailableError, Store
from threadkeep.db import pool, postgres
from threadkeep.threads import Cancelled, Task

HELLO = Message("user", "hello")


@contextmanager
def locked(url, mode="EXCLUSIVE"):
    """Another program holds a lock that keeps the entries from being written."""
    if url.startswith("postgres"):
        with psycopg.connect(url) as other:
            other.execute(f"LOCK tk_entries IN {mode} MODE")
            yield
    else:
        with closing(sqlite3.connect(url)) as other:
            other.execute("BEGIN IMMEDIATE")
            yield


@contextmanager
def in_transaction(begin):
    """Another thread is inside a transaction."""
    entered, leave = threading.Event(), threading.Event()

    def hold():
        with begin() as tx:
            tx.all("SELECT count(*) FROM tk_entries")
            entered.set()
            leave.wait()

    holder = Task(hold)
    entered.wait()
    try:
        yield
    finally:
        leave.set()
        holder.result()


@pytest.fixture
def short_waits(monkeypatch):
    monkeypatch.setattr(pool, "WAIT_SECONDS", 1.0)
    monkeypatch.setattr(postgres, "_PROBE_SECONDS", 2)


@pytest.fixture
def relayed(postgres_url):
    port = urlsplit(postgres_url).port
    with Relay(port) as relay:
        url = postgres_url.replace(f":{port}/", f":{relay.port}/")
        with Store(url, embedder=None) as store:
            yield store, relay


def cancelled(work):
    task = Task(work)
    assert not task.wait(0.3)
    task.cancellation.request()
    assert task.wait(10)
    return isinstance(task.error, Cancelled)


@pytest.mark.parametrize("reads_first", [True, False])
def test_a_cancel_ends_a_wait_for_a_lock_and_nothing_is_written(store, db_url, reads_first):
    session = store.session("s")
    session.append(HELLO)

    def write():
        with store._resources.db.write() as tx:
            # Without a result to wait for, PostgreSQL is sent the COMMIT at once.
            (tx.all if reads_first else tx.run)("DELETE FROM tk_entries RETURNING id")

    with locked(db_url):
        assert cancelled(write)
    assert session.append(HELLO) == len(session.messages()) == 2


def test_a_cancel_ends_a_wait_for_a_connection(store):
    db = store._resources.db
    with ExitStack() as stack:
        for _ in range(1 if db.dialect == "sqlite" else 10):
            stack.enter_context(in_transaction(db.write))
        assert cancelled(lambda: store.session("s").append(HELLO))
    assert store.session("s").info() is None


def test_a_write_behind_a_lock_gives_up(store, db_url, short_waits):
    with locked(db_url), pytest.raises(StorageUnavailableError, match="lock"):
        store.session("s").append(HELLO)
    assert store.session("s").append(HELLO) == 1


def test_a_read_behind_a_table_lock_gives_up(postgres_url, short_waits):
    with Store(postgres_url, embedder=None) as store:
        store.session("s").append(HELLO)
        with locked(postgres_url, "ACCESS EXCLUSIVE"), pytest.raises(StorageUnavailableError):
            store.session("s").messages()


def test_reads_have_the_stated_limit_by_default(postgres_url):
    with Store(postgres_url, embedder=None) as store, store._resources.db.read() as tx:
        assert tx.value("SHOW lock_timeout") == "1min"


def test_a_frozen_server_is_given_up(relayed, short_waits):
    store, relay = relayed
    relay.frozen = True
    with pytest.raises(StorageUnavailableError, match="stopped answering"):
        store.session("s").append(HELLO)
    relay.frozen = False
    assert store.session("s").append(HELLO) == 1


def test_a_long_statement_is_not_taken_for_a_frozen_server(postgres_url, short_waits):
    with Store(postgres_url, embedder=None) as store, store._resources.db.write() as tx:
        assert tx.value("SELECT 1 FROM pg_sleep(1.6)") == 1


def test_a_commit_whose_answer_was_lost_says_so(relayed):
    store, relay = relayed
    relay.lose_reply_to = b"INSERT INTO tk_entries"
    with pytest.raises(StorageUnavailableError, match="may have been committed"):
        store.session("s").append(HELLO)
    wait_until(lambda: store.session("s").revision == 1)


def interrupt_at(step, work):
    """Raise Ctrl-C at one of the places where Python looks for it, and return what was raised."""
    left = step

    def count(frame, event, _):
        nonlocal left
        if event in ("call", "c_return") and not (left := left - 1):
            raise KeyboardInterrupt

    try:
        sys.setprofile(count)
        work()
    except KeyboardInterrupt as error:
        return error
    finally:
        sys.setprofile(None)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("keep_traceback", [False, True])
@pytest.mark.parametrize("in_memory", [False, True])
def test_ctrl_c_at_any_step_loses_no_connection(sqlite_url, short_waits, keep_traceback, in_memory):
    with Store(":memory:" if in_memory else sqlite_url, embedder=None) as store:
        db, session, step = store._resources.db, store.session("s"), 1

        def write():
            with db.write() as tx:
                tx.run("UPDATE tk_sessions SET runs = runs + 1")

        while error := interrupt_at(step, write):
            if keep_traceback:  # As a notebook does.
                assert session.append(HELLO) == step
            else:
                del error
                assert Task(lambda: session.append(HELLO)).result() == step
            step += 1
        assert step > 15


def fork_and_append(store):
    if not (child := os.fork()):
        os._exit(store.session("child").append(HELLO) - 1)
    return os.waitpid(child, 0)[1]


def test_a_fork_does_not_wait_for_a_store_that_waits_for_a_lock(store, db_url, tmp_path):
    with Store(tmp_path / "other.db", embedder=None) as other, locked(db_url):
        blocked = Task(lambda: store.session("s").append(HELLO))
        assert not blocked.wait(0.1)
        assert fork_and_append(other) == 0
        assert not blocked.wait(0)
    assert blocked.result() == 1


def test_a_fork_that_waits_for_one_store_holds_up_no_other(tmp_path):
    with ExitStack() as stack:
        busy, *others = [
            stack.enter_context(Store(tmp_path / f"{n}.db", embedder=None)) for n in range(6)
        ]
        with in_transaction(busy._resources.db.read):
            fork = Task(lambda: fork_and_append(busy))
            time.sleep(0.2)
            for other in [*others, busy]:
                assert Task(lambda other=other: other.session().append(HELLO)).wait(10)
            assert not fork.wait(0)
        assert fork.result() == 0


def test_a_fork_leaves_a_transaction_on_postgresql_alone(postgres_url):
    with Store(postgres_url, embedder=None) as store, in_transaction(store._resources.db.write):
        assert fork_and_append(store) == 0
        assert store.session("child").revision == 1


def test_deleting_what_does_not_exist_takes_no_lock(store, db_url):
    store.session("s").append(HELLO)
    assert store.session("s").delete()
    with locked(db_url), in_transaction(store._resources.db.read):
        deleting = Task(lambda: (store.session("s").delete(), store.session("s").clear()))
        assert deleting.wait(10)
    assert deleting.result() == (False, None)
