"""Checks what a caller says of a fact, and turns it into the fields of a stored version."""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import Any, TypeAlias, TypedDict

from threadkeep import limits
from threadkeep.db import Tx
from threadkeep.errors import InvalidInputError, NotFoundError
from threadkeep.hits import Hit
from threadkeep.memory import entities, lineage, ranges
from threadkeep.memory.records import Entity, Source
from threadkeep.scope import Scope, SessionKey, check_id
from threadkeep.sessions import heads, log
from threadkeep.sessions.heads import Head
from threadkeep.values import (
    Json,
    check_count,
    check_seconds,
    clean_text,
    encode_metadata,
    to_micros,
)

Fields: TypeAlias = dict[str, Any]
"""Some of the fields of a `Version`, by name."""


class FactOptions(TypedDict, total=False):
    """The options of `add` and `update`."""

    key: str | None
    """What the fact is about, such as "home_city". Only the latest fact with a key holds."""
    category: str | None
    importance: float | None
    """From 0 to 1. The default is 0.5."""
    metadata: dict[str, Json] | None
    expires_at: datetime | timedelta | None
    """When it stops being recalled: a time, or how long from now."""
    pinned: bool | None
    """Whether it reaches the model on every turn."""
    entities: Iterable[str | Entity] | None
    """The names of what it is about. A new name makes a new entity."""
    source: Source | Hit | str | None
    """A `Source`, a turn that a search found, or a URI."""
    at: datetime | None
    """When it was said, if not now."""


def checked(tx: Tx, scope: Scope, text: str | None, options: FactOptions) -> Fields:
    """The fields that are given. An option of None stands for its default."""
    if unknown := options.keys() - FactOptions.__annotations__.keys():
        known = ", ".join(FactOptions.__annotations__)
        raise InvalidInputError(f"Unknown option {min(unknown)!r}. The options are: {known}.")
    readers: dict[str, Callable[[Any], object]] = {
        "key": lambda key: key if key is None else check_id(key, "fact's key"),
        "category": lambda name: name if name is None else check_id(name, "category"),
        "importance": _importance,
        "metadata": encode_metadata,
        "expires_at": lambda moment: _expiry(moment, tx.now),
        "pinned": lambda pinned: int(bool(pinned)),
        "entities": lambda names: entities.ensure(tx, scope, names or ()),
    }
    fields = {name: readers[name](value) for name, value in options.items() if name in readers}
    if text is not None:
        fields["text"] = _words(text, "The fact")
        if not text.strip():
            raise InvalidInputError("The fact is blank. Give it some text.")
    if "source" in options:
        fields |= _source(tx, scope, options["source"])
    if (at := options.get("at")) is not None:
        fields["said_at"] = to_micros(at)
    return fields


def existing_session(tx: Tx, key: SessionKey) -> Head:
    head = heads.find(tx, key)
    if head is None or key.head not in (None, head.id):
        raise NotFoundError(f"There is no session {key.name!r}. Check its id and its user.")
    return head


def writing_session(tx: Tx, key: SessionKey) -> Head:
    """The session that a fact comes from. Under the lock of facts, it is not being erased."""
    if key.private or (head := existing_session(tx, key)).private:
        raise InvalidInputError(f"The session {key.name!r} is private, so it cannot change memory.")
    return head


def entry_at(tx: Tx, head: Head, position: int) -> int:
    """The id of the message that stands at a position of a session."""
    check_count(position, "position", 1)
    found = log.read(tx, head, position - 1, min(position, head.revision))
    for entry in log.standing(found):
        if ranges.contains(lineage.standing(tx, head), entry.id):
            return entry.id
    raise NotFoundError(f"The session {head.name!r} has no message at position {position}.")


def latest_user_entry(tx: Tx, head: Head) -> int | None:
    upto = head.revision
    while entries := log.read_last(tx, head, 16, upto):
        for entry in reversed(entries):
            if entry.message.role == "user":
                return entry.id
        upto = entries[0].position - 1
    return None


def _source(tx: Tx, scope: Scope, source: Source | Hit | str | None) -> Fields:
    if isinstance(source, Hit):
        source = Source(source.session_id, source.position, uri=source.source_uri)
    elif source is None or isinstance(source, str):
        source = Source(uri=source)
    elif not isinstance(source, Source):
        raise InvalidInputError(
            f"source must be a Source, a Hit or a URI, not {type(source).__name__}."
        )
    entry = None
    if source.session_id is not None:
        key, position = (
            SessionKey(scope, check_id(source.session_id, "session id")),
            source.position,
        )
        head = writing_session(tx, key)
        entry = latest_user_entry(tx, head) if position is None else entry_at(tx, head, position)
    return {
        "source_entry": entry,
        "source_quote": None if source.quote is None else _words(source.quote, "The quote"),
        "source_uri": None if source.uri is None else _words(source.uri, "The source's URI"),
    }


def _words(text: str, what: str) -> bytes:
    text = clean_text(text, what)
    limits.check(what, len(text), limits.FACT_CHARACTERS, "characters")
    return text.encode()


def _importance(value: float | None) -> float:
    if value is None:
        return 0.5
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise InvalidInputError(f"importance must be a number from 0 to 1, not {value!r}.")
    return float(value)


def _expiry(moment: datetime | timedelta | None, now: int) -> int | None:
    if isinstance(moment, timedelta):
        return now + round(check_seconds(moment, "expires_at") * 1e6)
    return None if moment is None else to_micros(moment)
