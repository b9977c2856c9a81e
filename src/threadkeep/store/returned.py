"""Finds and erases the texts that a memory tool returned into a transcript.

Our own agent's tool returns references. Other frameworks store whatever a tool returns, so their
tools' results are copies, which must go when their source does.
"""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from threadkeep.db import Database, Tx
from threadkeep.errors import StorageError
from threadkeep.messages import Message, decode_message
from threadkeep.scope import SessionKey
from threadkeep.search.items import said
from threadkeep.sessions import ages, heads, ranges, scans
from threadkeep.sessions.ages import ERASED
from threadkeep.sessions.ranges import Ranges
from threadkeep.store import rewrites
from threadkeep.store.resources import Resources
from threadkeep.values import Json, to_micros

# Each such result has one of these: from `ModelMemory.search`, or from ADK's own tool.
_MARKS = (b"relevance", b"load_memory")


class Copy(Struct, frozen=True):
    """One item of a result."""

    text: str
    expires_from: int | None
    """When it was said, or the start of that day. None for what never expires."""

    def is_from(self, turn: str) -> bool:
        """It may be only the start of a turn, or a statement in it."""
        return self.expires_from is not None and self.text.removesuffix("…") in turn


def copies_in(message: bytes) -> list[Copy]:
    found: list[Copy] = []
    without(message, lambda copy: bool(found.append(copy)))  # type: ignore[func-returns-value]
    return found


def without(message: bytes, goes: Callable[[Copy], bool]) -> Message | None:
    """A stored message with a tombstone for each copy that `goes`, or None if none does."""
    if any(mark in message for mark in _MARKS):
        with suppress(StorageError, ValueError, RecursionError):
            stored = msgspec.json.decode(message)
            if decode_message(message).tool_results and (new := _without(stored, goes)) != stored:
                return decode_message(msgspec.json.encode(new))
    return None


def _without(value: Json, goes: Callable[[Copy], bool]) -> Json:
    """Adapters keep a result as JSON, as JSON in a string, and again in their own forms."""
    match value:
        case {"kind": kind, "text": str(text), "relevance": _}:
            expires = kind == "turn" or value.get("saved_by") == "model"
            copy = Copy(text, _micros(value.get("date")) if expires else None)
            return {"kind": kind, "text": ERASED} if goes(copy) else value
        case {"content": {"parts": [{"text": str(text)}]}, "custom_metadata": _} if text != ERASED:
            copy = Copy(text, _micros(value.get("timestamp")) if value.get("author") else None)
            return {"content": {"parts": [{"text": ERASED}]}} if goes(copy) else value
        case dict():
            return {name: _without(item, goes) for name, item in value.items()}
        case list():
            return [_without(item, goes) for item in value]
        case str() if value.startswith(("[{", "{")):
            with suppress(msgspec.DecodeError):
                inner = msgspec.json.decode(value)
                if (new := _without(inner, goes)) != inner:
                    return msgspec.json.encode(new).decode()
    return value


def _micros(written: Json) -> int | None:
    with suppress(TypeError, ValueError):
        moment = datetime.fromisoformat(written)
        return to_micros(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    return None


class CopiesOfSession:
    """The copies of one session's turns in its user's sessions. Make it before erasing them."""

    def __init__(self, db: Database, key: SessionKey) -> None:
        with db.read() as tx:
            head = heads.find(tx, key) if key.scope.user else None
            marked = scans.containing(tx, key.scope, _MARKS) if head else {}
        self._holders = {id: found for id, data in marked.items() if (found := copies_in(data))}
        self._sources: dict[Copy, list[int]] = {}
        copies = {copy for found in self._holders.values() for copy in found}
        for id, _, _, data, _ in ages.rows_after(db, head, 0) if head and copies else ():
            with suppress(StorageError):
                turn = said(decode_message(data)) if data else ""
                for copy in (copy for copy in copies if copy.is_from(turn)):
                    self._sources.setdefault(copy, []).append(id)

    def erase(self, resources: Resources, tx: Tx, erased: Ranges) -> None:
        """Erase those whose turn is among the `erased` entries."""
        gone = {
            c for c, ids in self._sources.items() if any(ranges.contains(erased, i) for i in ids)
        }
        holders = [id for id, found in self._holders.items() if gone.intersection(found)]
        erase(resources, tx, holders, gone.__contains__)


def erase(resources: Resources, tx: Tx, entries: list[int], goes: Callable[[Copy], bool]) -> None:
    """Erase copies from these entries, under `forks.lock_family`."""
    changed = ((id, without(data, goes)) for id, data in scans.messages_by_id(tx, entries).items())
    rewrites.replace_messages(resources, tx, {id: new for id, new in changed if new})
