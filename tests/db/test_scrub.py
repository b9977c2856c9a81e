import os
import random
import re
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.programs import wait_until
from threadkeep import Store
from threadkeep.db import open_database, retries, scrub
from threadkeep.errors import StorageUnavailableError

OWNERS = 40


def stored(path):
    """The files' bytes, read by another process so that this one keeps its locks."""
    files = [file for file in Path(path).parent.iterdir() if file.name.startswith(Path(path).name)]
    return subprocess.run(["cat", *files], capture_output=True, check=True).stdout


def owners_in(path):
    return {int(owner) for owner in re.findall(rb"<owner(\d+)>", stored(path))}


@pytest.fixture
def db(sqlite_url):
    with closing(open_database(sqlite_url)) as db:
        create(db)
        yield db


def create(db):
    with db.write() as tx:
        tx.run("CREATE TABLE notes (id INTEGER PRIMARY KEY, owner INTEGER, key TEXT, body TEXT)")
        tx.run("CREATE INDEX notes_by_key ON notes (key)")


def churn(db, rng, owners, commits):
    """Rows that grow, shrink and arrive out of order, so that pages are rebalanced."""
    for _ in range(commits):
        with db.write() as tx:
            for _ in range(100):
                owner = rng.choice(owners)
                mark = f"<owner{owner}>"
                row = (owner * 300 + rng.randrange(300), owner, f"{rng.random()}{mark}")
                tx.run("REPLACE INTO notes VALUES (?, ?, ?, ?)", (*row, mark * rng.randrange(60)))


def delete(db, owner):
    with db.write() as tx:
        tx.run("DELETE FROM notes WHERE owner = ?", (owner,))


def rows_and_health(db):
    with db.read() as tx:
        return tx.all("SELECT * FROM notes ORDER BY id"), tx.all("PRAGMA integrity_check")


def test_secure_delete_alone_leaves_copies_and_scrub_removes_them(db, sqlite_url):
    churn(db, random.Random(1), range(OWNERS), 100)
    for owner in range(0, OWNERS, 2):
        delete(db, owner)
    with closing(sqlite3.connect(sqlite_url)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    kept, before = set(range(1, OWNERS, 2)), rows_and_health(db)
    assert owners_in(sqlite_url) > kept
    db.scrub()
    assert owners_in(sqlite_url) == kept
    assert rows_and_health(db) == before
    assert before[1] == [("ok",)]


@pytest.mark.parametrize("few_pages", [8, 100_000])
def test_nothing_is_left_whoever_restarts_the_log(db, sqlite_url, monkeypatch, few_pages):
    monkeypatch.setattr(scrub, "_FEW_PAGES", few_pages)
    monkeypatch.setattr("threadkeep.db.sqlite._WAL_BYTES", 256 * 1024)
    rng, owners = random.Random(few_pages), list(range(OWNERS))
    with closing(open_database(sqlite_url)) as other:
        churn(other, rng, owners, 40)
        while len(owners) > 15:
            churn(rng.choice([db, other]), rng, owners, 6)
            if rng.random() < 0.3:
                with closing(sqlite3.connect(sqlite_url)) as foreign:
                    foreign.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            delete(rng.choice([db, other]), owners.pop(rng.randrange(len(owners))))
            rng.choice([db, other]).scrub()
            assert owners_in(sqlite_url) == set(owners)
    assert rows_and_health(db)[1] == [("ok",)]


def test_a_later_scrub_reads_only_the_pages_that_changed(db, sqlite_url, monkeypatch):
    with db.write() as tx:
        tx.many("INSERT INTO notes (body) VALUES (?)", [("x" * 3000,)] * 5000)
    db.scrub()
    for turn in range(1500):  # Enough to restart the log.
        with db.write() as tx:
            tx.run("UPDATE notes SET owner = ? WHERE id = 1", (turn,))
    read, pread = [], os.pread
    monkeypatch.setattr(os, "pread", lambda fd, n, at: read.append(n) or pread(fd, n, at))
    db.scrub()
    assert 0 < sum(read) < Path(sqlite_url).stat().st_size / 100


WRITER = """
import random, sys
from tests.db.test_scrub import churn, open_database
db, rng = open_database(sys.argv[1]), random.Random(2)
print(flush=True)
while True:
    churn(db, rng, range(30, 40), 1)
    with db.read() as tx:
        tx.all("SELECT count(*) FROM notes")
"""


def test_two_scrubs_of_a_long_log_do_not_undo_each_others_work(db, sqlite_url, monkeypatch):
    monkeypatch.setattr(scrub, "_FEW_PAGES", 4)
    db.scrub()
    churn(db, random.Random(1), range(OWNERS), 10)
    delete(db, 0)
    find_stale, looks, turn = scrub.Scrubber._find_stale, [], threading.Condition()

    def taking_turns(*arguments):
        """Each looks at the file for as long as the other needs for its next attempt."""
        with turn:
            looks.append(None)
            mine = len(looks)
            assert mine < 10
            turn.notify_all()
            turn.wait_for(lambda: len(looks) > mine, 1)
        return find_stale(*arguments)

    monkeypatch.setattr(scrub.Scrubber, "_find_stale", taking_turns)
    with ThreadPoolExecutor(2) as pool:
        for scrubbing in [pool.submit(db.scrub) for _ in range(2)]:
            scrubbing.result()
    assert looks and 0 not in owners_in(sqlite_url)


def test_a_scrub_that_cannot_restart_a_long_log_gives_up_in_time(db, monkeypatch):
    monkeypatch.setattr(scrub, "_FEW_PAGES", 4)
    db.scrub()
    churn(db, random.Random(1), range(OWNERS), 10)
    monkeypatch.setattr(scrub, "WAIT_SECONDS", 0.6)
    monkeypatch.setattr(scrub, "_MOST_PATIENCE", 0.005)
    attempts = []

    def begin_again_beside_a_reader(self, connection):
        attempts.append(None)
        assert len(attempts) < 50
        return True

    monkeypatch.setattr(scrub.Scrubber, "_begin_again", begin_again_beside_a_reader)
    with pytest.raises(StorageUnavailableError, match="long transaction"):
        db.scrub()


def test_scrubbing_is_safe_while_others_read_and_write(db, sqlite_url):
    churn(db, random.Random(3), range(OWNERS), 60)
    stop = threading.Event()

    def read():
        while not stop.wait(0.002):
            with db.read() as tx:
                tx.all("SELECT count(*) FROM notes")

    reader = threading.Thread(target=read)
    with subprocess.Popen([sys.executable, "-c", WRITER, sqlite_url], stdout=subprocess.PIPE) as p:
        try:
            reader.start()
            assert p.stdout.readline()
            for owner in range(20, 30):
                delete(db, owner)
                db.scrub()
                assert owner not in owners_in(sqlite_url)
            assert p.poll() is None
        finally:
            p.kill()
            stop.set()
            reader.join()
    assert owners_in(sqlite_url) == {*range(20), *range(30, 40)}
    assert rows_and_health(db)[1] == [("ok",)]


def test_closing_a_store_that_scrubbed_keeps_the_locks_of_the_others(db, sqlite_url):
    with closing(open_database(sqlite_url)) as other:
        other.scrub()
    # A process that takes itself for the last one deletes the log as it closes.
    visit = (
        "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.execute('SELECT * FROM notes')"
    )
    subprocess.run([sys.executable, "-c", f"{visit}; c.close()", sqlite_url], check=True)
    assert Path(f"{sqlite_url}-wal").exists()


def test_closed_stores_keep_no_descriptor(tmp_path):
    before = len(list(Path("/dev/fd").iterdir()))
    for number in range(5):
        with closing(open_database(tmp_path / f"{number}.db")) as db:
            db.scrub()
    assert len(list(Path("/dev/fd").iterdir())) <= before


def test_a_long_reader_is_reported_and_a_repeat_finishes(db, sqlite_url, monkeypatch):
    churn(db, random.Random(4), [1, 2], 1)
    with db.read() as tx, monkeypatch.context() as patch:
        patch.setattr(scrub, "WAIT_SECONDS", 0.2)
        tx.all("SELECT * FROM notes")
        delete(db, 1)
        with pytest.raises(StorageUnavailableError, match="Repeat the call"):
            db.scrub()
    db.scrub()
    assert owners_in(sqlite_url) == {2}


def test_readers_that_overlap_beside_a_writer_do_not_prevent_a_scrub(db, sqlite_url, monkeypatch):
    monkeypatch.setattr(scrub, "WAIT_SECONDS", 20)
    churn(db, random.Random(5), [1, 2], 1)
    stop = threading.Event()

    def read():
        while not stop.is_set():
            with db.read() as tx:
                tx.all("SELECT count(*) FROM notes")
                time.sleep(0.3)

    def write():
        while not stop.wait(0.01):
            with db.write() as tx:
                tx.run("INSERT INTO notes (body) VALUES ('more')")

    threads = [threading.Thread(target=work) for work in (write, read, read)]
    for thread in threads:
        thread.start()
        time.sleep(0.15)
    try:
        delete(db, 1)
        db.scrub()
        assert owners_in(sqlite_url) == {2}
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def test_an_unfinished_scrub_finishes_by_itself(db, sqlite_url, monkeypatch):
    monkeypatch.setattr(scrub, "WAIT_SECONDS", 0.2)
    monkeypatch.setattr(retries, "FIRST_PAUSE_SECONDS", 0.05)
    churn(db, random.Random(4), [1, 2], 1)
    with db.read() as tx:
        tx.all("SELECT * FROM notes")
        delete(db, 1)
        with pytest.raises(StorageUnavailableError, match="by itself"):
            db.scrub()
    wait_until(lambda: owners_in(sqlite_url) == {2})


DYING = """
import os, sys
from threadkeep import Message, Store
store = Store(sys.argv[1], embedder=None)
session = store.user("ada").session("s")
session.append(Message("user", "<owner1>"))
session.artifacts.save("large", b"<owner1>" * 300_000)
store._resources.blobs.purge = lambda **_: os._exit(9)
session.delete()
"""


def test_an_erasure_whose_process_died_is_finished_by_the_next(sqlite_url, monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE_SECONDS", 0.05)
    assert subprocess.run([sys.executable, "-c", DYING, sqlite_url]).returncode == 9
    assert owners_in(sqlite_url) == {1}
    with Store(sqlite_url, embedder=None):
        wait_until(lambda: not owners_in(sqlite_url))


def test_a_file_with_auto_vacuum_is_rebuilt_instead(sqlite_url):
    with closing(sqlite3.connect(sqlite_url)) as connection:
        connection.executescript("PRAGMA auto_vacuum = FULL; CREATE TABLE theirs (x)")
    with closing(open_database(sqlite_url)) as db:
        create(db)
        churn(db, random.Random(1), range(OWNERS), 50)
        for owner in range(1, OWNERS):
            delete(db, owner)
        db.scrub()
        assert owners_in(sqlite_url) == {0}
        assert rows_and_health(db)[1] == [("ok",)]
