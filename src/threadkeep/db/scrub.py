"""Removes the copies of deleted rows that SQLite's files keep.

`secure_delete` zeroes a row where it is deleted. Two kinds of copy are left:

- The write-ahead log holds earlier versions of pages. It is restarted and cut short.
- When SQLite rebalances a b-tree, the rows that move to another page can stay behind in the old
  page's unused middle, long before anyone deletes them. No SQL reaches those bytes, and `VACUUM`
  rewrites the whole file. So they are zeroed in the file itself, under the write lock.

Only a page that has changed since the last scrub can hold such a copy, and the log names those
pages. Before each restart of the log they are added to the *trail*, one row whose rewrite is part
of the next log. If that row's page is not in the log, something else has restarted it (closing
the last connection does), and every page is looked at once, without the write lock.

An erasure records in its own transaction that a scrub is *owed*, and the scrub removes the record.
So one that a crash or a long read has prevented is done later, by any process.
"""

import os
import re
import sqlite3
import struct
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from threadkeep.db import disk
from threadkeep.db.pool import POLL_SECONDS, WAIT_SECONDS, Pool, new_deadline
from threadkeep.threads import after_fork, sleep

TRAIL_TABLE = "tk_scrub_trail"
_OWED_TABLE = "tk_scrub_owed"

Pages: TypeAlias = int
"""A set of pages: bit n stands for the page at n times the page size."""

_FEW_PAGES = 2_048
_LEAST_PATIENCE, _MOST_PATIENCE = 0.005, 4.0
_LOG_HEADER, _FRAME_HEADER, _FILE_HEADER = 32, 24, 100
# The length of a b-tree page's header, by its first byte. Any other page starts with a page
# number, whose first byte is 0 or 1 in a file of up to _MOST_PAGES.
_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}
_MOST_PAGES = 2**25 - 1


@dataclass
class _Trail:
    """The pages that may hold stale bytes. `older` ones are looked at without the lock."""

    older: Pages
    newer: Pages = 0
    token: bytes = field(default_factory=lambda: os.urandom(8))
    """Changes when pages join `older`, which outdates what was found in them."""


@dataclass
class _Progress:
    """What one attempt at a scrub hands to the next."""

    looked_at: bytes = b""
    """The token of the trail whose older pages have been looked at."""
    found: Pages = 0
    copied: int = -1
    """How many frames the last checkpoint could copy. It changes when a reader has ended."""
    patience: float = 0.0
    """How long to hold writers back for the readers to end."""


def owe(connection: sqlite3.Connection) -> None:
    connection.execute(f"CREATE TABLE IF NOT EXISTS {_OWED_TABLE} (token)")
    sql = f"REPLACE INTO {_OWED_TABLE} (rowid, token) VALUES (1, ?)"
    connection.execute(sql, (os.urandom(8),))


def is_owed(connection: sqlite3.Connection) -> bool:
    return _owed(connection) is not None


def _owed(connection: sqlite3.Connection) -> bytes | None:
    made = connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (_OWED_TABLE,))
    rows = made.fetchall() and connection.execute(f"SELECT token FROM {_OWED_TABLE}").fetchall()
    return rows[0][0] if rows else None


class Scrubber:
    """`begin` takes the write lock on a connection, waiting for it until a deadline."""

    def __init__(
        self,
        path: Path,
        connect: Callable[[], sqlite3.Connection],
        begin: Callable[[sqlite3.Connection, float], None],
    ) -> None:
        self._file, self._log = _File(path), Path(f"{path}-wal")
        self._connect, self._begin = connect, begin

    def checkpoint(self, writer: sqlite3.Connection) -> None:
        """Checkpoint while `writer` holds the write lock, and begin its transaction again."""
        trail = None
        with suppress(sqlite3.OperationalError, OSError):
            trail = self._follow(writer, self._backfill(0)[0])
        if self._begin_again(writer) and trail is not None:
            _save(writer, trail)

    def scrub(self, writers: Pool[sqlite3.Connection], quickly: bool) -> bool:
        """Return False if a long transaction kept the log in use."""
        seconds = POLL_SECONDS if quickly else WAIT_SECONDS
        progress, pause, deadline = _Progress(), 0.001, time.monotonic() + seconds
        while True:
            slot = writers.take(new_deadline())
            try:
                # A new connection: its commit makes all the others drop the pages they cache.
                with closing(self._connect()) as connection:
                    size = _pragma(connection, "page_size")
                    outcome = self._settle(connection, progress)
            finally:
                writers.give_back(slot)
            if isinstance(outcome, _Trail):
                progress.looked_at, began = outcome.token, time.monotonic()
                progress.found = self._find_stale(outcome.older, size)
                deadline += time.monotonic() - began  # Only waiting for others counts.
            elif outcome or time.monotonic() > deadline:
                return outcome
            else:
                sleep(pause := min(pause * 2, 0.25))

    def close(self) -> None:
        self._file.release()

    def _settle(self, connection: sqlite3.Connection, progress: _Progress) -> bool | _Trail:
        """Make one attempt, and leave on record whether a scrub is still owed."""
        connection.execute("PRAGMA journal_size_limit = 0")
        try:
            self._begin(connection, time.monotonic() + 0.5)
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY"):
                raise
            return False
        owed, wipes = _owed(connection), _can_wipe(connection)
        outcome = self._attempt(connection, progress) if wipes else _rebuild(connection)
        if outcome is False and owed is None:
            if not connection.in_transaction:
                self._begin(connection, new_deadline())
            owe(connection)
            connection.execute("COMMIT")
        elif outcome is True and owed is not None:
            # If this is lost, the scrub is only done again.
            connection.execute("PRAGMA synchronous = NORMAL")
            with suppress(sqlite3.OperationalError):
                connection.execute(f"DELETE FROM {_OWED_TABLE} WHERE token = ?", (owed,))
        return outcome

    def _attempt(self, connection: sqlite3.Connection, progress: _Progress) -> bool | _Trail:
        """Say whether it is done, or return a trail whose older pages must be looked at first.

        The log restarts only after two rounds of readers have ended: those that hold up the
        checkpoint, then those that began before it was complete. Where readers overlap beside a
        writer, that happens only if writers wait. So each attempt holds them back for longer,
        but not while the same reader is in the way, for it may go on for hours.
        """
        frames, copied = self._backfill(0)
        if frames < 0:
            return False
        patience = 0.0
        if copied != progress.copied or copied == frames:
            patience = progress.patience
            progress.patience = min(max(3 * patience, _LEAST_PATIENCE), _MOST_PATIENCE)
        progress.copied = copied if copied == frames else self._backfill(patience)[1]
        trail = self._follow(connection, frames)
        trail = trail or _Trail((1 << _pragma(connection, "page_count")) - 1)
        seen = trail.token == progress.looked_at
        pending = trail.newer | (progress.found if seen else trail.older)
        if not seen and pending.bit_count() > _FEW_PAGES:
            # The log's pages are `newer` at every attempt. If they alone renewed the token, two
            # scrubs would outdate each other's findings for ever.
            if (trail.newer & ~trail.older).bit_count() > _FEW_PAGES:
                trail = _Trail(pending)
            _save(connection, trail)
            connection.execute("COMMIT")
            return trail
        if progress.copied < frames:
            return False
        self._wipe(pending, _pragma(connection, "page_size"))
        generation = self._generation()
        time.sleep(patience)
        if not self._begin_again(connection):
            return False
        _save(connection, _Trail(0))
        connection.execute("COMMIT")
        return self._generation() != generation

    def _backfill(self, patience: float) -> tuple[int, int]:
        """Copy the log to the file. Return its frames and how many were copied, -1 if unknown."""
        deadline = time.monotonic() + patience
        with closing(self._connect()) as connection:
            while True:
                busy, frames, done = connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
                if (not busy and done == frames) or time.monotonic() >= deadline:
                    return frames, -1 if busy else done
                time.sleep(0.001)

    def _begin_again(self, connection: sqlite3.Connection) -> bool:
        """Only a transaction begun after a checkpoint restarts the log. False if another wrote."""
        version = _pragma(connection, "data_version")
        connection.execute("ROLLBACK")
        self._begin(connection, new_deadline())
        return _pragma(connection, "data_version") == version

    def _follow(self, connection: sqlite3.Connection, frames: int) -> _Trail | None:
        """The trail with the log's pages added, or None if it is broken."""
        sql = "SELECT rootpage FROM sqlite_master WHERE name = ?"
        if frames <= 0 or not (root := connection.execute(sql, (TRAIL_TABLE,)).fetchone()):
            return None
        step = _FRAME_HEADER + _pragma(connection, "page_size")
        numbers = set()
        with self._log.open("rb", buffering=0) as log:  # SQLite locks no part of this file.
            for frame in range(frames):
                log.seek(_LOG_HEADER + frame * step)
                numbers.add(int.from_bytes(log.read(4)))
        row = connection.execute(f"SELECT token, older, newer FROM {TRAIL_TABLE}").fetchone()
        if row is None or root[0] not in numbers:
            return None
        changed = _pages(number - 1 for number in numbers)
        return _Trail(_unpack(row[1]), _unpack(row[2]) | changed, row[0])

    def _generation(self) -> bytes:
        with self._log.open("rb", buffering=0) as log:
            return log.read(_LOG_HEADER)

    def _find_stale(self, pages: Pages, size: int) -> Pages:
        return _pages(offset // size for offset, _ in self._stale(pages, size))

    def _wipe(self, pages: Pages, size: int) -> None:
        stale = list(self._stale(pages, size))
        for offset, length in stale:
            os.pwrite(self._file.descriptor, bytes(length), offset)
        if stale:
            disk.sync(self._file.descriptor)

    def _stale(self, pages: Pages, size: int) -> Iterator[tuple[int, int]]:
        """The offset and length of each page's unused middle, where that is not all zeros."""
        zeros, descriptor = memoryview(bytes(size)), self._file.descriptor
        for run in re.finditer("1{1,256}", f"{pages:b}"[::-1]):
            base = run.start() * size
            block = os.pread(descriptor, len(run[0]) * size, base)
            for page in range(0, len(block) - size + 1, size):
                header = page if base + page else _FILE_HEADER
                if header_bytes := _HEADER_BYTES.get(block[header]):
                    cells, content = struct.unpack_from(">HH", block, header + 3)
                    start, end = header + header_bytes + 2 * cells, page + (content or 65536)
                    if start < end <= page + size and not block.startswith(
                        zeros[: end - start], start
                    ):
                        yield base + start, end - start


def _pages(indexes: Iterator[int]) -> Pages:
    listed = list(indexes)
    bits = bytearray(max(listed, default=0) // 8 + 1)
    for index in listed:
        bits[index >> 3] |= 1 << (index & 7)
    return int.from_bytes(bits, "little")


def _pack(pages: Pages) -> bytes:
    return zlib.compress(pages.to_bytes(pages.bit_length() // 8 + 1, "little"), 1)


def _unpack(stored: bytes) -> Pages:
    return int.from_bytes(zlib.decompress(stored), "little")


def _save(connection: sqlite3.Connection, trail: _Trail) -> None:
    # SQLite skips a write that changes nothing, and this page must enter the log: hence the nonce.
    connection.execute(f"CREATE TABLE IF NOT EXISTS {TRAIL_TABLE} (nonce, token, older, newer)")
    connection.execute(
        f"REPLACE INTO {TRAIL_TABLE} (rowid, nonce, token, older, newer) VALUES (1, ?, ?, ?, ?)",
        (os.urandom(8), trail.token, _pack(trail.older), _pack(trail.newer)),
    )


def _pragma(connection: sqlite3.Connection, name: str) -> int:
    value: int = connection.execute(f"PRAGMA {name}").fetchone()[0]
    return value


def _can_wipe(connection: sqlite3.Connection) -> bool:
    """Whether b-tree pages can be told by their first byte. Auto-vacuum's pages look like them."""
    return (
        hasattr(os, "pwrite")
        and not _pragma(connection, "auto_vacuum")
        and _pragma(connection, "page_count") < _MOST_PAGES
    )


def _rebuild(connection: sqlite3.Connection) -> bool:
    connection.execute("ROLLBACK")
    connection.execute("VACUUM")
    # This kind of checkpoint takes the write lock itself.
    return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]


class _File:
    """A descriptor of the database file, shared by the whole process.

    Closing any descriptor of a file drops every lock that the process holds on it, SQLite's too.
    So it is closed only when no store has the file open, and no connection keeps a log beside it.
    """

    def __init__(self, path: Path) -> None:
        status = path.stat()
        self._key: _Key = (path, status.st_dev, status.st_ino)
        self._released = False
        with _files_lock:
            _users[self._key] += 1

    @property
    def descriptor(self) -> int:
        with _files_lock:
            if self._key not in _descriptors:
                _descriptors[self._key] = os.open(self._key[0], os.O_RDWR)
            descriptor = _descriptors[self._key]
        status = os.fstat(descriptor)
        if (status.st_dev, status.st_ino) != self._key[1:]:
            raise OSError(0, "the file was replaced while it was open")
        return descriptor

    def release(self) -> None:
        with _files_lock:
            if not self._released:
                self._released = True
                _users[self._key] -= 1
                if not _users[self._key]:
                    del _users[self._key]
            for key in [key for key in _descriptors if key not in _users]:
                if not Path(f"{key[0]}-wal").exists():
                    os.close(_descriptors.pop(key))


_Key: TypeAlias = tuple[Path, int, int]
_users: Counter[_Key] = Counter()
_descriptors: dict[_Key, int] = {}
_files_lock = threading.Lock()


def _reset_lock() -> None:
    global _files_lock
    _files_lock = threading.Lock()


after_fork(_reset_lock)
