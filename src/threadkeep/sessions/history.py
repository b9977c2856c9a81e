"""A conversation as context assembly reads it: by position, wherever it is stored.

Entries never change, and erasing any raises their session's epoch. So a process may keep what it
has decoded, and needs only the head that a turn reads anyway to know that it still holds.
"""

import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from threadkeep import limits
from threadkeep.db import Database
from threadkeep.sessions import log
from threadkeep.sessions.heads import Head
from threadkeep.sessions.log import Entry, Retraction
from threadkeep.threads import after_fork

CACHE_BYTES = 128 * limits.MB
_RECENT_ENTRIES = 64
_BLOCK = 2_000

NO_RESULT = "No result was recorded for this call. It may or may not have been carried out."
"""What a request says of a call that its history leaves unanswered."""


class History(Protocol):
    """Positions (floor, revision] of one conversation."""

    @property
    def floor(self) -> int: ...

    @property
    def revision(self) -> int: ...

    @property
    def pinned(self) -> Sequence[int]: ...

    def read(self, after: int, upto: int) -> Sequence[Entry | Retraction]:
        """Everything in positions (after, upto], oldest first."""


class Decoded(Protocol):
    """What a higher layer makes of a session's entries, and keeps in the cache."""

    @property
    def bytes(self) -> int:
        """About how much memory it takes."""


_D = TypeVar("_D", bound=Decoded)


class StoredHistory:
    """A session in the database, as of `head`."""

    def __init__(self, db: Database, head: Head) -> None:
        self._db, self.head = db, head
        self.floor, self.revision = head.floor, head.revision
        self._evictions = _cache.evictions

    @property
    def pinned(self) -> Sequence[int]:
        return self.head.pinned

    def read(self, after: int, upto: int) -> Sequence[Entry | Retraction]:
        with self._db.read() as tx:
            rows = log.read_rows(tx, self.head, after, upto)
        return log.decode_rows(rows)

    def take(self, kind: type[_D]) -> tuple[_D | None, Sequence[Entry]]:
        """What `keep` was last given, and the entries that this process has written since.

        They leave the cache, so the caller is free to change them.
        """
        with _cache.lock:
            slot = _cache.remove(self._db, self.head)
        if slot is None or not isinstance(slot.decoded, kind):
            return None, ()
        return slot.decoded, slot.written

    def keep(self, decoded: Decoded) -> None:
        """Cache what was made of the entries."""
        with _cache.lock:
            _cache.remove(self._db, self.head)
            if self._evictions == _cache.evictions:  # Or it may hold what has been erased since.
                _cache.add(self._db, self.head, _Slot(self.head.epoch, decoded, [], decoded.bytes))


def read_standing(history: History, after: int, upto: int) -> Iterator[Entry]:
    """The entries in (after, upto] that stand. A retraction may come long after what it undoes."""
    while after < upto:
        end = min(after + _BLOCK, upto)
        back_to = min([end, *_retractions(history, end)])
        yield from (e for e in log.standing(history.read(after, end)) if e.position <= back_to)
        after = end


def _retractions(history: History, after: int) -> Iterator[int]:
    # Each takes back one message, so a block without any ends the search.
    while after < history.revision:
        items = history.read(after, min(after := after + _BLOCK, history.revision))
        if not (found := [item.back_to for item in items if isinstance(item, Retraction)]):
            return
        yield from found


def footprint(entry: Entry) -> int:
    """About how many bytes a decoded entry takes, with the objects around it."""
    return 2 * entry.size + 3 * len(entry.record or b"") + 1000


def remember(db: Database, head: Head, written: Sequence[Entry]) -> None:
    """Spare the next turn from reading entries back. Call it once they have committed."""
    with _cache.lock:
        slot = _cache.remove(db, head)
        if slot is not None:
            if len(slot.written) < _RECENT_ENTRIES:
                slot.written += written
                slot.size += sum(map(footprint, written))
            _cache.add(db, head, slot)


def evict(db: Database | None = None) -> None:
    """Forget what is cached of one database, or of all.

    Erasure forgets all, since any session may quote what was erased, through any `Store`.
    """
    with _cache.lock:
        _cache.evictions += 1
        for key in [key for key in _cache.slots if db is None or key[0] is db]:
            _cache.size -= _cache.slots.pop(key).size


@dataclass(slots=True)
class _Slot:
    epoch: int
    decoded: Decoded
    written: list[Entry]
    size: int


class _Cache:
    """The sessions of this process, least recently used first. Their ids are never used again."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.Lock()
        self.slots: OrderedDict[tuple[Database, int], _Slot] = OrderedDict()
        self.size = self.evictions = 0

    def remove(self, db: Database, head: Head) -> _Slot | None:
        slot = self.slots.pop((db, head.id), None)
        if slot is None:
            return None
        self.size -= slot.size
        return slot if slot.epoch == head.epoch else None

    def add(self, db: Database, head: Head, slot: _Slot) -> None:
        if slot.size <= CACHE_BYTES:
            self.slots[db, head.id] = slot
            self.size += slot.size
            while self.size > CACHE_BYTES:
                self.size -= self.slots.popitem(last=False)[1].size


_cache = _Cache()
after_fork(_cache.reset)
