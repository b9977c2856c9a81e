"""The SQLite dialect: one writer connection, a few readers, WAL with `synchronous=FULL`."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path

from threadkeep.db.base import Database, Params, Row, Tx
from threadkeep.db.pool import WAIT_SECONDS, Pool, Slot, new_deadline
from threadkeep.db.retries import BackgroundRetry
from threadkeep.db.scrub import Scrubber, is_owed, owe
from threadkeep.errors import NotFoundError, StorageError, StorageUnavailableError
from threadkeep.threads import Cancelled, current_cancellation

_READERS = 8
_WAL_BYTES = 4 * 1024 * 1024
# Asking for a file's size makes the next write to it slower on Linux. So the WAL is measured only
# after this many microseconds of writing, where each commit counts for a little more.
_CHECK_AFTER, _COMMIT_WEIGHT = 5_000, 100
# SQLite's own wait backs off to 100 ms and ignores Ctrl-C, so the writer retries short ones.
_WRITER_WAIT_SECONDS = 0.008

_WORDS = {
    "serial": "INTEGER PRIMARY KEY AUTOINCREMENT",
    "integer_key": "INTEGER PRIMARY KEY",
    "id": "TEXT",
    "blob": "BLOB",
    "clustered": "WITHOUT ROWID",
    "for_update": "",
    "skip_locked": "",
    # With no statistics, SQLite would rather scan all of a session's runs by id.
    "use_open_runs_index": "INDEXED BY tk_runs_open",
    "message_contains": "instr(message, ?) > 0",
    "message_mentions": "CAST(message AS TEXT) LIKE '%' || CAST(? AS TEXT) || '%'",
    "table_exists": "SELECT 1 FROM sqlite_master WHERE type = 'table' AND name = ?",
}

# Closing any descriptor of a file drops the process's locks on it, so creating one is exclusive.
_creating = threading.Lock()


@lru_cache(maxsize=1024)
def _translate(sql: str) -> str:
    return sql.format_map(_WORDS)


class _SqliteTx(Tx):
    def __init__(self, slot: Slot[sqlite3.Connection]) -> None:
        super().__init__()
        self._slot = slot
        self._now = time.time_ns() // 1000

    @property
    def now(self) -> int:
        return self._now

    def run(self, sql: str, params: Params = ()) -> None:
        self._slot.connection.execute(_translate(sql), params)

    def many(self, sql: str, rows: Iterable[Params]) -> None:
        self._slot.connection.executemany(_translate(sql), rows)

    def all(self, sql: str, params: Params = ()) -> list[Row]:
        return self._slot.connection.execute(_translate(sql), params).fetchall()

    def lock(self, *name: str) -> None:
        """A write transaction already excludes every other writer."""

    def owe_scrub(self) -> None:
        owe(self._slot.connection)


class Sqlite(Database):
    dialect = "sqlite"
    words = _WORDS

    def __init__(self, path: str, create: bool) -> None:
        self.label = path
        self.path = None if path == ":memory:" else _prepare_file(path, create)
        self.location = self.path or object()
        self._wal = Path(f"{self.path}-wal")
        self._unchecked = _CHECK_AFTER + 1
        self._checkpoint_at = _WAL_BYTES
        self._scrub_later = BackgroundRetry(lambda: self._scrub(if_owed=True))
        if self.path is None:
            self._writer = self._readers = Pool(self.connect, _roll_back, 1, "keep")
        else:
            connect_writer = partial(self.connect, _WRITER_WAIT_SECONDS)
            self._writer = Pool(connect_writer, _roll_back, 1, "close")
            self._readers = Pool(self.connect, _roll_back, _READERS, "close")
            self._scrubber = Scrubber(self.path, connect_writer, _begin)

    def connect(self, timeout: float = WAIT_SECONDS) -> sqlite3.Connection:
        connection = sqlite3.connect(
            ":memory:" if self.path is None else f"{self.path.as_uri()}?mode=rw",
            uri=True,
            timeout=timeout,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=512,
        )
        try:
            for pragma in (
                "journal_mode = WAL",
                "synchronous = FULL",
                "fullfsync = ON",  # Without it, macOS leaves a commit in the drive's cache.
                "secure_delete = ON",
                "wal_autocheckpoint = 0",
                f"journal_size_limit = {_WAL_BYTES}",
            ):
                _execute_when_free(connection, f"PRAGMA {pragma}", new_deadline())
        except BaseException:
            connection.close()
            raise
        return connection

    @contextmanager
    def read(self) -> Iterator[Tx]:
        try:
            slot = self._readers.take(new_deadline())
            try:
                slot.connection.execute("BEGIN")
                yield _SqliteTx(slot)
            finally:
                self._readers.give_back(slot)
        except sqlite3.Error as error:
            raise self.explain(error) from error

    @contextmanager
    def write(self) -> Iterator[Tx]:
        try:
            slot = self._take_write_lock(new_deadline())
            try:
                if self._unchecked > _CHECK_AFTER and self.path is not None:
                    self._checkpoint_if_due(slot.connection)
                tx = _SqliteTx(slot)
                tx._begin_write(self)
                yield tx
                self._unchecked += time.time_ns() // 1000 - tx.now + _COMMIT_WEIGHT
                slot.connection.execute("COMMIT")
            finally:
                self._writer.give_back(slot)
        except sqlite3.Error as error:
            raise self.explain(error) from error
        tx._end_write()

    def _take_write_lock(self, deadline: float) -> Slot[sqlite3.Connection]:
        """While another process has the lock, the slot is free between tries, for a fork."""
        while True:
            slot = self._writer.take(deadline)
            try:
                slot.connection.execute("BEGIN IMMEDIATE")
                return slot
            except BaseException as error:
                self._writer.give_back(slot)
                _pause_or_raise(error, deadline)

    def _checkpoint_if_due(self, writer: sqlite3.Connection) -> None:
        """Checkpoint from a second connection while `writer` holds the write lock.

        Up to SQLite 3.51.2, a checkpoint that races with a commit which restarts the WAL can
        lose pages. Automatic checkpoints run without the write lock, so they are switched off.
        """
        self._unchecked = 0
        if is_owed(writer):  # Perhaps by a process that has ended.
            self._scrub_later.start()
        try:
            size = self._wal.stat().st_size
        except OSError:
            return
        if size <= _WAL_BYTES:
            self._checkpoint_at = _WAL_BYTES
        elif size > self._checkpoint_at:
            # A long read can hold the WAL open. Until it ends, try only as the file grows.
            self._checkpoint_at = size + _WAL_BYTES // 4
            self._scrubber.checkpoint(writer)

    def scrub(self, *, if_owed: bool = False) -> None:
        try:
            self._scrub(if_owed=if_owed)
        except BaseException as error:
            self._scrub_later.start()
            if not isinstance(error, Cancelled):  # That would say that nothing was erased.
                raise

    def resume_scrub(self) -> None:
        """Finish an erasure that was cut short: now if that is quick, or in the background."""
        try:
            self._scrub(if_owed=True, quickly=True)
        except StorageError:
            self._scrub_later.start()

    def _scrub(self, *, if_owed: bool, quickly: bool = False) -> None:
        if self.path is None:
            return
        try:
            if if_owed and not self._is_scrub_owed():
                return
            done = self._scrubber.scrub(self._writer, quickly)
        except sqlite3.Error as error:
            raise self.explain(error) from error
        except OSError as error:
            raise StorageError(f"Cannot scrub {self.label}: {error.strerror}.") from error
        if not done:
            raise StorageUnavailableError(
                f"The data is deleted, but a long transaction on {self.label} keeps a copy in "
                "the write-ahead log. The copy is removed by itself when that has ended. "
                "Repeat the call to wait for it."
            )

    def _is_scrub_owed(self) -> bool:
        slot = self._readers.take(new_deadline())
        try:
            return is_owed(slot.connection)
        finally:
            self._readers.give_back(slot)

    def close(self) -> None:
        self._scrub_later.close()
        self._readers.close()
        self._writer.close()
        if self.path is not None:
            self._scrubber.close()

    def explain(self, error: sqlite3.Error) -> StorageError:
        """The library's error for one of SQLite's."""
        match _primary_code(error):
            case sqlite3.SQLITE_NOTADB:
                return StorageError(f"{self.label} is not a SQLite database. Name another file.")
            case sqlite3.SQLITE_CORRUPT:
                return StorageError(f"{self.label} is damaged ({error}). Restore a backup.")
            case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                return StorageUnavailableError(
                    f"Cannot write to {self.label} ({error}). The disk may be full: "
                    "free some space and try again."
                )
            case sqlite3.SQLITE_BUSY:
                return StorageUnavailableError(
                    f"Another process kept {self.label} locked for {WAIT_SECONDS:.0f} s. "
                    "Try again when it has finished."
                )
        return StorageError(f"SQLite failed on {self.label}: {error}.")


def _primary_code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _pause_or_raise(error: BaseException, deadline: float) -> None:
    """Return if the error only says that another process has a lock, and the wait goes on."""
    busy = isinstance(error, sqlite3.Error) and _primary_code(error) == sqlite3.SQLITE_BUSY
    if not busy or time.monotonic() > deadline:
        raise error
    current_cancellation().check()
    time.sleep(0.0005)


def _execute_when_free(connection: sqlite3.Connection, sql: str, deadline: float) -> None:
    while True:
        try:
            connection.execute(sql)
            return
        except sqlite3.OperationalError as error:
            _pause_or_raise(error, deadline)


def _begin(connection: sqlite3.Connection, deadline: float) -> None:
    _execute_when_free(connection, "BEGIN IMMEDIATE", deadline)


def _roll_back(connection: sqlite3.Connection) -> bool:
    connection.rollback()
    return not connection.in_transaction


def _prepare_file(name: str, create: bool) -> Path:
    """Create the file if it is missing, readable by its owner only. SQLite's side files follow."""
    try:
        path = Path(name).expanduser().resolve()
        if path.is_dir():
            raise StorageError(f"{name} is a folder. Name a database file.")
        if create:
            path.parent.mkdir(parents=True, exist_ok=True)
            with _creating, suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        elif not path.exists():
            raise NotFoundError(f"There is no database at {name}. Check the path.")
        # SQLite takes a file of one byte for an empty database, and would overwrite it.
        if path.stat().st_size == 1:
            raise StorageError(f"{name} is not a SQLite database. Name another file.")
    except OSError as error:
        raise StorageError(f"Cannot open {name}: {error.strerror}.") from error
    except (RuntimeError, UnicodeError) as error:  # No such home folder, or no such file name.
        raise StorageError(f"Cannot open {name!r}: {error}") from error
    return path
