"""Lets the writes that reach one session at the same time share a transaction.

A graph saves a step's checkpoint and its tasks' writes from several threads at once. Each call
still returns only when its own write is durable, but the disk is waited for less often.
"""

import os
import threading
from collections.abc import Callable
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

# A step's checkpoint follows its last task's writes within about this time.
_LINGER_SECONDS = 0.003


class _Call:
    """A write that waits for its commit."""

    def __init__(self, write: Write, first: bool) -> None:
        self.write, self.first = write, first
        self.committed = False
        self.pending = threading.Lock()  # Held until then. An Event takes ten times the work.
        self.pending.acquire()


class _Line:
    """The calls that wait for one session. Whoever holds the lock commits them all."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.waiting: dict[_Call, bool] = {}  # A dict, for its order and its atomic `pop`.


_lines: WeakValueDictionary[tuple[int, Database, SessionKey], _Line] = WeakValueDictionary()


def commit(
    db: Database, key: SessionKey, write: Write, *, first: bool = False, linger: bool = False
) -> None:
    """Make a write to the locked session durable. In a shared transaction it may go `first`.

    With `linger`, it waits a moment for another write to take it along.
    """
    if write_guard.get() is not None:  # Another thread would not check it.
        return _commit(db, key, write)
    line, call = _lines.setdefault((os.getpid(), db, key), _Line()), _Call(write, first)
    line.waiting[call] = True
    try:
        if not (linger and call.pending.acquire(timeout=_LINGER_SECONDS)):
            _take_turn(db, key, line, call)
        current_cancellation().committed = True
    finally:
        line.waiting.pop(call, None)


def _take_turn(db: Database, key: SessionKey, line: _Line, call: _Call) -> None:
    while not line.lock.acquire(timeout=POLL_SECONDS):
        # It can give up only while nobody has taken its write.
        if line.waiting.pop(call, False):
            current_cancellation().check()
            line.waiting[call] = True
    try:
        if not call.committed:
            _lead(db, key, line, call)
    finally:
        line.lock.release()


def _lead(db: Database, key: SessionKey, line: _Line, own: _Call) -> None:
    """If the shared transaction fails, each write is tried alone, and gets its own outcome."""
    taken = [own]
    line.waiting.pop(own, None)
    try:
        with db.write() as tx:
            head = lock(tx, key)
            # A call that is no longer there has just given up.
            taken += [call for call in list(line.waiting) if line.waiting.pop(call, False)]
            for call in sorted(taken, key=lambda call: not call.first):
                call.write(tx, head)
    except Exception as error:
        if len(taken) == 1 or isinstance(error, StorageError):
            raise
        _commit(db, key, own.write)
    else:
        for call in taken:
            call.committed = True
            call.pending.release()


def _commit(db: Database, key: SessionKey, write: Write) -> None:
    with db.write() as tx:
        write(tx, lock(tx, key))


def lock(tx: Tx, key: SessionKey) -> Head:
    head = heads.lock(tx, key)
    head.check_writable()
    return head
