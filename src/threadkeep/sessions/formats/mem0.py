"""A memory as mem0's `get_all` returns it, from the library or the hosted platform."""

from datetime import timedelta

import msgspec
from msgspec import Struct

from threadkeep.sessions.formats.transcript import Note, read_time
from threadkeep.values import Json

_DAY_LENGTH = len("2025-03-14")
_WORDS = frozenset(("content", "text", "tool_calls"))


class _Memory(Struct):
    memory: str
    id: str | int | None = None
    user_id: str | int | None = None
    agent_id: str | int | None = None
    run_id: str | int | None = None
    created_at: Json = None
    updated_at: Json = None
    expiration_date: Json = None
    categories: list[str] | None = None
    metadata: dict[str, Json] | None = None


def is_memory(record: Json) -> bool:
    """One that was added with `infer=False` has a `role`, as a message does, but no content."""
    if not isinstance(record, dict) or "memory" not in record:
        return False
    return "role" not in record or _WORDS.isdisjoint(name.lower() for name in record)


def memories_in(record: Json) -> list[Json] | None:
    """The memories of a record that is one, or is a page of them. None for any other record."""
    if is_memory(record):
        return [record]
    for name in ("results", "memories") if isinstance(record, dict) else ():
        listed = record.get(name)
        if isinstance(listed, list) and (not listed or any(map(is_memory, listed))):
            return listed
    return None


def to_note(record: Json, where: str) -> Note:
    memory = msgspec.convert(record, _Memory)
    expires_at = read_time(memory.expiration_date)
    if expires_at and len(str(memory.expiration_date)) == _DAY_LENGTH:
        expires_at += timedelta(days=1)  # It holds through that day.
    labels = {"agent_id": memory.agent_id, "run_id": memory.run_id, "categories": memory.categories}
    return Note(
        format="mem0",
        where=where,
        text=memory.memory,
        user=None if memory.user_id is None else str(memory.user_id),
        key=None if memory.id is None else f"mem0:{memory.id}",
        at=read_time(memory.updated_at or memory.created_at),
        expires_at=expires_at,
        category=next(iter(memory.categories or ()), None),
        metadata=(memory.metadata or {}) | {name: value for name, value in labels.items() if value},
    )
