"""Finds the messages of a session that were said before a moment."""

from collections.abc import Callable, Iterator, Sequence

import msgspec
from msgspec import Struct

from threadkeep import limits
from threadkeep.db import Database, Row, Tx
from threadkeep.messages import Message, Part, Text, ToolCall, ToolResult
from threadkeep.sessions import log
from threadkeep.sessions.heads import COLUMNS, SPAN, Head

ERASED = "[erased]"
# The most entries and bytes that one transaction erases.
STEP_ENTRIES, _STEP_BYTES = 100, limits.MB


class Dated(Struct):
    """A session, and what `tk_sessions` records of the times of its messages."""

    head: Head
    dated: int
    oldest: int | None


class _Extra(Struct):
    threadkeep_tombstone: object = None


class _Stamp(Struct):
    """As much of a stored message as its age needs. Its content is skipped."""

    role: str
    at: int
    extra: _Extra | None = None


_decode_stamp = msgspec.json.Decoder(_Stamp).decode


class Survey(Struct):
    """What is to expire in one session."""

    steps: list[int] = []
    """The floors by which the old start of the log goes. None parts a call from its results."""
    strays: list[int] = []
    """The ids of old messages that come after newer ones, as an import can leave them."""
    messages: dict[int, list[int]] = {}
    """The positions of all those messages, by the session that stores them."""
    held: int = 0
    """How many old messages stay for an unfinished run."""
    oldest: int | None = None
    """The time of the oldest message that stays."""


def sessions(tx: Tx, app: str, after: int, limit: int) -> list[Dated]:
    """An app's sessions by id. A deleted one has only the entries that its forks read."""
    rows = tx.all(
        f"SELECT dated, oldest, {COLUMNS} FROM tk_sessions WHERE id > ? AND app || '' = ? "
        "AND name IS NOT NULL ORDER BY id LIMIT ?",  # The `||` keeps the planner on the ids.
        (after, app, limit),
    )
    return [Dated(Head(*row[2:]), row[0], row[1]) for row in rows]


def count_sessions(tx: Tx, app: str) -> int:
    sql = "SELECT count(*) FROM tk_sessions WHERE app = ? AND name IS NOT NULL"
    return int(tx.value(sql, (app,)))


def save(tx: Tx, found: Sequence[Dated]) -> None:
    """Record what has been read. A session that is being written is just read again next time."""
    tx.many(
        "UPDATE tk_sessions SET dated = ?, oldest = ? "
        "WHERE id IN (SELECT id FROM tk_sessions WHERE id = ? {skip_locked})",
        [(each.dated, each.oldest, each.head.id) for each in found],
    )


def rows_after(
    db: Database, head: Head, after: int, rest: Callable[[], None] = lambda: None
) -> Iterator[Row]:
    """The rows of a log after a position, read in short transactions with a `rest` after each."""
    for start in range(max(after, head.floor), head.revision, STEP_ENTRIES):
        with db.read() as tx:
            rows = log.read_rows(tx, head, start, min(start + STEP_ENTRIES, head.revision))
        yield from rows
        rest()


def survey(rows: Iterator[Row], cutoff: int, held_from: int) -> Survey:
    """Sort rows into old and new. Those from the position `held_from` on stay, however old."""
    found, in_prefix, last, entries, size = Survey(), True, 0, 0, 0
    for id, _, _, data, record in rows:
        position, message = id % SPAN, _stamp(data)
        at = message.at if message else None
        old, result = at is not None and at < cutoff, bool(message and message.role == "tool")
        # A result goes with its call, since no provider accepts one alone.
        goes = old or message is None or (result and bool(last))
        in_prefix = in_prefix and goes and position < held_from
        if in_prefix:
            if (entries >= STEP_ENTRIES or size >= _STEP_BYTES) and not result:
                found.steps.append(last)
                entries = size = 0
            last, entries, size = (
                position,
                entries + 1,
                size + len(data or b"") + len(record or b""),
            )
        elif old and position < held_from:
            found.strays.append(id)
        elif at is not None:
            found.held += old
            found.oldest = at if found.oldest is None else min(found.oldest, at)
            continue
        if message:
            found.messages.setdefault(id // SPAN, []).append(position)
    if last:
        found.steps.append(last)
    return found


def _stamp(data: bytes | None) -> _Stamp | None:
    """None for a retraction, a damaged message or a tombstone: they have no age of their own."""
    try:
        stamp = None if data is None else _decode_stamp(data)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    return None if stamp and stamp.extra and stamp.extra.threadkeep_tombstone else stamp


def tombstone(message: Message) -> Message:
    """What stands in an erased message's place. It keeps calls paired with their results."""
    parts: list[Part] = [ToolCall(call.name, {}, call.id) for call in message.tool_calls]
    parts += [ToolResult(r.call_id, ERASED, r.name, r.is_error) for r in message.tool_results]
    extra = {"threadkeep_tombstone": True, "memory": False}
    return Message(message.role, parts=parts or [Text(ERASED)], at=message.at, extra=extra)
