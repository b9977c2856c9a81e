"""The values that a session's checkpoints share, each stored once.

A message is known by the digest of its form. It joins the session's log when a checkpoint's state
first holds it. Until then it waits outside, because tasks save their writes in no fixed order. A
stored list of messages is a few spans of log positions, so its size does not grow with its length.
"""

import hashlib
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

from msgspec import Struct

from threadkeep.db import Row, Tx, marks
from threadkeep.errors import StorageError
from threadkeep.messages import Message, encode_message
from threadkeep.sessions import heads, log
from threadkeep.sessions.heads import SPAN, Head

_INLINE_BYTES = 160
_LOOKUP_BATCH = 500
# Reading a few entries that nobody wants costs less than another query.
_READ_ACROSS = 32

Span: TypeAlias = tuple[int, int]
"""The log positions (after, upto]."""


class NewList(Struct, frozen=True):
    """Messages to store. Equal forms mean equal messages, and `message(i)` builds a new one."""

    forms: Sequence[bytes]
    message: Callable[[int], Message]


class NewValue(Struct, frozen=True):
    """A value to store: its serialised form, and the lists of messages taken out of it.

    The messages of a value that is not `said` stay out of the log until another value holds them.
    """

    type: str
    data: bytes
    lists: Sequence[NewList] = ()
    said: bool = False


class Value(Struct, frozen=True):
    """A value as it is read, with each list as stored messages."""

    type: str
    data: bytes
    lists: Sequence[Sequence[bytes]]


class StoredList(Struct, frozen=True, array_like=True):
    count: int
    digest: bytes
    pieces: list[Span | bytes]
    """Spans, and the digests of messages that were not in the log."""


class StoredValue(Struct, frozen=True, array_like=True, omit_defaults=True):
    type: str
    data: bytes
    shared: bool = False
    """Whether `data` is only the digest of the bytes."""
    lists: Sequence[StoredList] = ()

    def digests(self) -> Iterator[bytes]:
        """The rows of `tk_checkpoint_values` that reading it needs."""
        if self.shared:
            yield self.data
        for stored in self.lists:
            yield from (piece for piece in stored.pieces if isinstance(piece, bytes))


class Writer:
    """Stores values in a locked session. `earlier` gives values that new lists may extend.

    New messages are dated `at`.
    """

    def __init__(
        self, tx: Tx, head: Head, earlier: Callable[[], Iterable[StoredValue]], at: int
    ) -> None:
        self._tx, self._head, self._earlier, self._at = tx, head, earlier, at
        self._prefixes: list[StoredList] | None = None

    def store(self, value: NewValue) -> StoredValue:
        lists = [self._store_list(new, value.said) for new in value.lists]
        if len(value.data) <= _INLINE_BYTES:
            return StoredValue(value.type, value.data, False, lists)
        digest = _digest(b"value:" + value.data)
        if not any(_look_up(self._tx, self._head, "position", [digest])):
            self._save([(digest, None, value.data)])
        return StoredValue(value.type, digest, True, lists)

    def say(self, values: Iterable[StoredValue]) -> None:
        """Move into the log the messages of stored values that still wait outside it."""
        lists = (stored for value in values for stored in value.lists)
        digests = [*{p: None for stored in lists for p in stored.pieces if isinstance(p, bytes)}]
        found = {row[0]: row[1] for row in _look_up(self._tx, self._head, "data", digests)}
        waiting = [digest for digest in digests if found.get(digest)]
        rows = [(key, self._head.revision + n, None) for n, key in enumerate(waiting, 1)]
        self._log([found[digest] for digest in waiting])
        self._save(rows)

    def _store_list(self, new: NewList, said: bool) -> StoredList:
        prefix, digest = self._longest_prefix(new.forms, said)
        pieces = list(prefix.pieces)
        digests = [_digest(form) for form in new.forms[prefix.count :]]
        known = {
            row[0]: row[1:] for row in _look_up(self._tx, self._head, "position, data", digests)
        }
        logged: list[bytes] = []
        rows: list[tuple[bytes, int | None, bytes | None]] = []
        for index, key in enumerate(digests, prefix.count):
            position, data = known.get(key, (None, None))
            # Messages without ids can be equal. One that follows its twin was said again.
            if said and (position is None or _covers(prefix.pieces, position)):
                logged.append(data or encode_message(new.message(index), self._at))
                position = self._head.revision + len(logged)
                known[key] = position, None
                rows.append((key, position, None))
            elif key not in known:
                known[key] = None, None
                rows.append((key, None, encode_message(new.message(index), self._at)))
            if position is None:
                pieces.append(key)
            elif pieces and isinstance(last := pieces[-1], tuple) and last[1] == position - 1:
                pieces[-1] = (last[0], position)
            else:
                pieces.append((position - 1, position))
        self._log(logged)
        self._save(rows)
        return StoredList(len(new.forms), digest, pieces)

    def _longest_prefix(self, forms: Sequence[bytes], said: bool) -> tuple[StoredList, bytes]:
        """The longest earlier list that `forms` starts with, and the digest of all of `forms`."""
        if self._prefixes is None and len(forms) > (0 if said else 8):
            lists = (stored for value in self._earlier() for stored in value.lists)
            in_log = (s for s in lists if all(isinstance(piece, tuple) for piece in s.pieces))
            self._prefixes = sorted(in_log, key=lambda stored: stored.count)
        best, hasher, hashed = StoredList(0, b"", []), hashlib.sha256(), 0
        for prefix in self._prefixes or ():
            if prefix.count <= len(forms):
                hasher.update(b"".join(forms[hashed : prefix.count]))
                hashed = prefix.count
                if hasher.digest()[:16] == prefix.digest:
                    best = prefix
        hasher.update(b"".join(forms[hashed:]))
        return best, hasher.digest()[:16]

    def _log(self, messages: Sequence[bytes]) -> None:
        if messages:
            log.append(self._tx, self._head, messages)
            heads.save(self._tx, self._head)

    def _save(self, rows: Sequence[tuple[bytes, int | None, bytes | None]]) -> None:
        if rows:
            self._tx.many(
                "INSERT INTO tk_checkpoint_values (session, digest, position, data) "
                "VALUES (?, ?, ?, ?) ON CONFLICT (session, digest) "
                "DO UPDATE SET position = excluded.position, data = excluded.data",
                [(self._head.id, *row) for row in rows],
            )


class Reader:
    """Fetches, in a few queries, all that some stored values refer to."""

    def __init__(self, tx: Tx, head: Head, values: Sequence[StoredValue]) -> None:
        self._floor = head.floor
        digests = list({digest for value in values for digest in value.digests()})
        self._shared: dict[bytes, Span | bytes] = {
            digest: data if position is None else (position - 1, position)
            for digest, position, data in _look_up(tx, head, "position, data", digests)
        }
        pieces = [piece for value in values for stored in value.lists for piece in stored.pieces]
        spans = {piece for piece in (*pieces, *self._shared.values()) if isinstance(piece, tuple)}
        self._rows = [row for span in _merged(spans) for row in log.read_rows(tx, head, *span)]

    def value(self, stored: StoredValue) -> Value:
        """A list lacks those of its messages that have expired."""
        data = self._resolve(stored.data)[0] if stored.shared else stored.data
        lists = [
            [message for piece in self._unexpired(each) for message in self._resolve(piece)]
            for each in stored.lists
        ]
        return Value(stored.type, data, lists)

    def _unexpired(self, stored: StoredList) -> Iterator[Span | bytes]:
        for piece in stored.pieces:
            if isinstance(piece, bytes):
                if piece in self._shared or not self._floor:
                    yield piece
            elif piece[1] > self._floor:
                yield max(piece[0], self._floor), piece[1]

    def _resolve(self, piece: Span | bytes) -> list[bytes]:
        found = piece if isinstance(piece, tuple) else self._shared.get(piece)
        if isinstance(found, bytes):
            return [found]
        if found is not None:
            after, upto = found
            start = bisect_left(self._rows, after + 1, key=lambda row: row[0] % SPAN)
            rows = self._rows[start : start + upto - after]
            if len(rows) == upto - after and rows[-1][0] % SPAN == upto:
                return [row[3] for row in rows]
        raise StorageError("A checkpoint refers to data that is missing. Restore a backup.")


def drop_unused(tx: Tx, head: Head, used: Iterable[StoredValue]) -> None:
    """Delete the shared bytes that none of `used` needs. Messages in the log stay."""
    held = tx.all(
        "SELECT digest FROM tk_checkpoint_values WHERE session = ? AND position IS NULL", (head.id,)
    )
    needed = {digest for value in used for digest in value.digests()}
    tx.many(
        "DELETE FROM tk_checkpoint_values WHERE session = ? AND digest = ?",
        [(head.id, digest) for (digest,) in held if digest not in needed],
    )


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]


def _covers(pieces: Iterable[Span | bytes], position: int) -> bool:
    return any(isinstance(piece, tuple) and piece[0] < position <= piece[1] for piece in pieces)


def _look_up(tx: Tx, head: Head, columns: str, digests: Sequence[bytes]) -> Iterator[Row]:
    for start in range(0, len(digests), _LOOKUP_BATCH):
        batch = digests[start : start + _LOOKUP_BATCH]
        yield from tx.all(
            f"SELECT digest, {columns} FROM tk_checkpoint_values "
            f"WHERE session = ? AND digest IN ({marks(batch)})",
            (head.id, *batch),
        )


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for after, upto in sorted(spans):
        if merged and after <= merged[-1][1] + _READ_ACROSS:
            merged[-1] = (merged[-1][0], max(upto, merged[-1][1]))
        else:
            merged.append((after, upto))
    return merged
