"""Lets the writes that reach one session at the same time share a transaction.

A graph saves a step's checkpoint and its tasks' writes from several threads at once. Each call
still returns only when its own write is durable, but the disk is waited for less often.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias
from weakref import WeakValueDictionary

from threadkeep.db import Database, Tx
from threadkeep.db.pool import POLL_SECONDS
from threadkeep.errors import StorageError
from threadkeep.scope import SessionKey
from threadkeep.sessions import heads
from threadkeep.sessions.heads import Head
from threadkeep.threads import current_cancellation, write_guard

Write: TypeAlias = Callable[[Tx, Head], None]


class _Line:
    """The writes that wait for one session. Whoever holds the lock commits them all."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.waiting: dict[Write, bool] = {}
        self.committed: set[Write] = set()


_lines: WeakValueDictionary[tuple[int, Database, SessionKey], _Line] = WeakValueDictionary()


def commit(db: Database, key: SessionKey, write: Write, *, first: bool = False) -> None:
    """Make a write to the locked session durable. In a shared transaction it may go `first`."""
    if write_guard.get() is not None:  # Another thread would not check it.
        return _commit(db, key, write)
    line = _lines.setdefault((os.getpid(), db, key), _Line())
    line.waiting[write] = first
    try:
        while not line.lock.acquire(timeout=POLL_SECONDS):
            # It can give up only while nobody has taken its write.
            if line.waiting.pop(write, None) is not None:
                current_cancellation().check()
                line.waiting[write] = first
        try:
            if write in line.committed:
                line.committed.remove(write)
                current_cancellation().committed = True
            else:
                _lead(db, key, line, write, first)
        finally:
            line.lock.release()
    finally:
        line.waiting.pop(write, None)


def _lead(db: Database, key: SessionKey, line: _Line, own: Write, first: bool) -> None:
    """If the shared transaction fails, each write is tried alone, and gets its own outcome."""
    taken = {own: first}
    try:
        with db.write() as tx:
            head = lock(tx, key)
            for write in list(line.waiting):
                with suppress(KeyError):  # Its caller has just given up.
                    taken[write] = line.waiting.pop(write)
            for write in sorted(taken, key=lambda write: not taken[write]):
                write(tx, head)
    except Exception as error:
        if len(taken) == 1 or isinstance(error, StorageError):
            raise
        _commit(db, key, own)
    else:
        line.committed |= taken.keys() - {own}


def _commit(db: Database, key: SessionKey, write: Write) -> None:
    with db.write() as tx:
        write(tx, lock(tx, key))


def lock(tx: Tx, key: SessionKey) -> Head:
    head = heads.lock(tx, key)
    head.check_writable()
    return head
