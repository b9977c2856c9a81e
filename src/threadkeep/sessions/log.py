"""Appends to a session's log and reads it, through its ancestors if it is a fork."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from threadkeep import limits
from threadkeep.db import Row, Tx
from threadkeep.errors import ConflictError
from threadkeep.messages import Message, decode_message
from threadkeep.sessions import heads
from threadkeep.sessions.heads import SPAN, Head
from threadkeep.values import check_count


class Entry(Struct, frozen=True):
    """A stored message. Positions count from 1, and a session's revision is its last position."""

    id: int
    """The same in every fork that shares the entry."""
    position: int
    message: Message
    run: int | None = None
    record: bytes | None = None
    size: int = 0


class Retraction(Struct, frozen=True):
    """An entry that takes back every message after `back_to`."""

    position: int
    back_to: int


_INSERT = "INSERT INTO tk_entries (id, run, back_to, message, record) VALUES (?, ?, ?, ?, ?)"
_OWN = (
    "SELECT id, run, back_to, message, record FROM tk_entries WHERE id > ? AND id <= ? ORDER BY id"
)
_INHERITED = f"""{heads.ancestry("chain.base > ?")}
    SELECT e.id, e.run, e.back_to, e.message, e.record FROM chain CROSS JOIN tk_entries e
    WHERE e.id > chain.id * {SPAN} + ?
      AND e.id <= chain.id * {SPAN} + CASE WHEN chain.top < ? THEN chain.top ELSE ? END
"""


def check_revision(head: Head, expected: int | None) -> None:
    if expected is not None and check_count(expected, "expected_revision") != head.revision:
        raise ConflictError(
            f"The session {head.name!r} is at revision {head.revision}, not {expected}. "
            "Read it again, then retry."
        )


def append(
    tx: Tx,
    head: Head,
    messages: Sequence[bytes],
    *,
    run: int | None = None,
    record: bytes | None = None,
) -> None:
    """Add encoded messages to a locked session. The caller then saves `head`."""
    limits.check("One append", len(messages), limits.MESSAGES_PER_APPEND, "messages")
    first = head.row_id(head.revision + 1)
    tx.many(_INSERT, [(id, run, None, data, record) for id, data in enumerate(messages, first)])
    _advance(tx, head, len(messages))


def retract(tx: Tx, head: Head, back_to: int) -> None:
    """Take back the messages after `back_to`. The caller then saves `head`."""
    tx.run(_INSERT, (head.row_id(head.revision + 1), None, back_to, None, None))
    _advance(tx, head, 1)


def overwrite(tx: Tx, id: int, column: Literal["message", "record"], data: bytes) -> bool:
    """For erasure alone, which also calls `forks.outdate`. False if the entry is gone."""
    return bool(tx.one(f"UPDATE tk_entries SET {column} = ? WHERE id = ? RETURNING 1", (data, id)))


def insert_rows(tx: Tx, rows: Iterable[Row]) -> None:
    """Store rows as `read_rows` gives them. The caller sets the session's revision."""
    tx.many(_INSERT, rows)


def erase_sessions(tx: Tx, sessions: Sequence[Head]) -> None:
    """Delete locked sessions with their entries. All their forks must be among them."""
    tx.many("DELETE FROM tk_entries WHERE id BETWEEN ? AND ?", [head.id_range for head in sessions])
    tx.many("DELETE FROM tk_sessions WHERE id = ?", [(head.id,) for head in sessions])


def _advance(tx: Tx, head: Head, count: int) -> None:
    head.revision += count
    if not head.unindexed:
        heads.update(tx, head, unindexed=1)


def read_rows(tx: Tx, head: Head, after: int, upto: int) -> list[Row]:
    """The undecoded rows of `tk_entries` in positions (after, upto], oldest first."""
    # Imported records can name any position, and those past SPAN are another session's.
    after, upto = max(after, head.floor), min(upto, SPAN - 1)
    if after >= upto:
        return []
    if head.parent is None or after >= head.base:
        return tx.all(_OWN, (head.row_id(after), head.row_id(upto)))
    rows = tx.all(_INHERITED, (head.id, after, after, upto, upto))
    return sorted(rows, key=lambda row: row[0] % SPAN)


def count_within(tx: Tx, head: Head, count: int, upto: int, size: int) -> int:
    """How many of the last `count` positions up to `upto` fit in `size` bytes. At least one."""
    after, used = max(upto - count, head.floor), 0
    sql = _INHERITED.replace("e.run, e.back_to, e.message, e.record", "length(e.message)")
    rows = tx.all(sql, (head.id, after, after, upto, upto))
    for fitting, (_, length) in enumerate(sorted(rows, key=lambda row: -(row[0] % SPAN))):
        if (used := used + (length or 0)) > size:
            return max(fitting, 1)
    return count


def decode_rows(rows: Iterable[Row]) -> list[Entry | Retraction]:
    return [
        Retraction(id % SPAN, back_to)
        if data is None
        else Entry(id, id % SPAN, decode_message(data), run, record, len(data))
        for id, run, back_to, data, record in rows
    ]


def read(tx: Tx, head: Head, after: int, upto: int) -> list[Entry | Retraction]:
    """Everything in positions (after, upto], oldest first."""
    return decode_rows(read_rows(tx, head, after, upto))


def standing(items: Iterable[Entry | Retraction]) -> list[Entry]:
    """The entries that no retraction among `items` takes back."""
    entries: list[Entry] = []
    for item in items:
        if isinstance(item, Entry):
            entries.append(item)
        else:
            while entries and entries[-1].position > item.back_to:
                entries.pop()
    return entries


def read_last_rows(tx: Tx, head: Head, count: int | None, upto: int | None = None) -> list[Row]:
    """The undecoded rows of the last `count` messages, or all, that stood at revision `upto`."""
    upto = head.revision if upto is None else min(upto, head.revision)
    wanted = upto if count is None else count
    rows: list[Row] = []
    while len(rows) < wanted and upto > head.floor:
        after = upto - (wanted - len(rows))
        for row in reversed(read_rows(tx, head, after, upto)):
            if row[0] % SPAN > upto:
                continue
            if row[2] is None:
                rows.append(row)
            else:
                upto = row[2]
        upto = min(upto, after)
    return rows[::-1]


def read_last(tx: Tx, head: Head, count: int | None, upto: int | None = None) -> list[Entry]:
    return standing(decode_rows(read_last_rows(tx, head, count, upto)))


def stands(tx: Tx, head: Head, position: int) -> bool:
    """Whether there is a message at `position` that has not been taken back."""
    rows = read_rows(tx, head, position - 1, head.revision)
    backs = [row[2] for row in rows if row[2] is not None]
    found = bool(rows) and rows[0][0] % SPAN == position and rows[0][2] is None
    return found and min(backs, default=position) >= position
