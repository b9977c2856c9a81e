"""The rules of facts: what a caller may say of one, repeats, supersession, retraction and undo.

No rule needs a model, and each adds a version instead of rewriting one.
"""

import os
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import Any, TypeAlias, TypedDict

import msgspec
from msgspec.structs import replace

from threadkeep import limits
from threadkeep.db import Tx
from threadkeep.errors import ConflictError, InvalidInputError, NotFoundError
from threadkeep.hits import Hit
from threadkeep.memory import entities, versions
from threadkeep.memory.records import Author, Entity, Source
from threadkeep.memory.versions import Stored, Version
from threadkeep.scope import Scope, SessionKey, check_id
from threadkeep.sessions import forks, heads, log, ranges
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
    entities: str | Entity | Iterable[str | Entity] | None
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
        if ranges.contains(forks.standing(tx, head), entry.id):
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


# These describe one statement, so new words under the same key start without them.
_OF_THE_WORDS: Fields = {
    "metadata": b"{}",
    "expires_at": None,
    "source_entry": None,
    "source_quote": None,
    "source_uri": None,
}
_PROVENANCE = ("said_at", "source_entry", "source_quote", "source_uri")
_BELIEVED = ("active", "retracted")


class Editor:
    """Changes one scope's facts within a transaction, on behalf of `actor`."""

    def __init__(self, tx: Tx, scope: Scope, actor: Author = "host") -> None:
        versions.lock(tx, scope)
        self.tx, self.scope, self.actor = tx, scope, actor
        # An extraction signs a fact only once the host's rule has confirmed it.
        self._signature: Fields = {"author": actor, "confirmed": int(actor != "model")}

    def add(self, fields: Fields) -> Version:
        """State a fact. It is new, a repeat, or the next version of the one with its key."""
        now = self.tx.now
        said_at = fields.get("said_at", now)
        if (old := self._match(fields)) is None:
            new = Version(id=_new_id(), **fields | self._signature | {"said_at": said_at})
            return self._create(new, min(said_at, now))
        same_words = old.text.strip() == fields["text"].strip()
        holds = old.status == "active" and not old.expired(now)
        if same_words and old.status == "active":
            said = {n: v for n, v in fields.items() if n not in (*_PROVENANCE, "text")}
            trusted = old.confirmed or self.actor == "model"
            if (holds or "expires_at" in said) and trusted and _same(old, replace(old, **said)):
                return old
            if holds and old.confirmed and self.actor != "host":
                return old
        self._check_allowed(old)
        if same_words and holds:
            new = replace(old, **fields | self._signature)
        else:
            stated = _OF_THE_WORDS | fields | self._signature | {"said_at": said_at}
            new = replace(old, **stated, status="active")
        if "said_at" in fields and said_at < min(old.said_at, old.valid_from) and not same_words:
            return self._backfill(new)
        return self._succeed(old, new, now if same_words else min(said_at, now))

    def propose(self, fields: Fields, *, confirmed: bool, recalled: bool) -> Version | None:
        """Add a proposal, unless these words are known already or have been turned down.

        One that the host's rule has `confirmed` is a fact at once, but it stays a proposal
        sooner than replace what the host wrote or confirmed by hand. One that is to be `recalled`
        is an unconfirmed fact, and stays a proposal sooner than replace any confirmed one.
        """
        key = fields.get("key")
        if any(key is None or twin.key in (None, key) for twin in self._twins(fields)):
            return None
        holder = self._holder(key) if key else None
        barred = holder and (self._protected(holder) if confirmed else holder.confirmed)
        if (confirmed or recalled) and not barred:
            self._signature["confirmed"] = int(confirmed)
            return self.add(fields)
        new = Version(id=_new_id(), status="proposed", author=self.actor, confirmed=0, **fields)
        return self._create(new, self.tx.now)

    def update(self, id: str, fields: Fields, expected_version: int | None = None) -> Version:
        old = self._open(id, expected_version)
        self._check_allowed(old)
        key = fields.get("key")
        if key and old.status in _BELIEVED and (holder := self._holder(key)) and holder.id != id:
            raise ConflictError(
                f"The key {key!r} belongs to {holder.id}. Use add(text, key=...) to supersede it."
            )
        if _same(old, new := replace(old, **fields)):
            return old
        if new.text != old.text:
            unsourced = dict.fromkeys(_PROVENANCE) | {"said_at": self.tx.now}
            new = replace(old, **unsourced | fields, author=self.actor)
        if old.status in _BELIEVED:
            new.confirmed = self._signature["confirmed"]
        return self._succeed(old, new)

    def confirm(self, id: str, expected_version: int | None = None) -> Version:
        """Vouch for a fact. A proposal whose key is taken becomes that fact's next version."""
        old = self._open(id, expected_version)
        new = replace(old, status="active", confirmed=1)
        if old.status in _BELIEVED:
            return old if _same(old, new) else self._succeed(old, new)
        if (target := self._match({"text": old.text, "key": old.key})) is None:
            return self._succeed(old, new)
        versions.erase(self.tx, self.scope, old.id)
        new.key, new.category = new.key or target.key, new.category or target.category
        new.pinned, new.entities = new.pinned or target.pinned, new.entities or target.entities
        # Proposals from a history are confirmed in any order, and the one said last must hold.
        outdated = new.said_at < min(target.said_at, target.valid_from)
        if outdated and target.author == "extraction" and target.confirmed:
            return self._backfill(replace(new, id=target.id, created_at=target.created_at))
        return self._succeed(target, new)

    def retract(self, id: str, expected_version: int | None = None) -> Version:
        old = self._open(id, expected_version)
        self._check_allowed(old)
        return self._move(old, "retracted" if old.status in _BELIEVED else "rejected")

    def restore(self, id: str, expected_version: int | None = None) -> Version:
        old = self._open(id, expected_version)
        return self._move(old, "active" if old.status in _BELIEVED else "proposed")

    def undo(self, id: str, expected_version: int | None = None) -> Version:
        """Take back the latest change that a model made and that still stands."""
        old = self._open(id, expected_version)
        earlier = {v.version: v for v in versions.history(self.tx, self.scope, id)}
        # An undo's `previous` is negative: it names the version that the undo brought back.
        change = earlier[-old.previous] if old.previous < 0 else old
        if change.changed_by == "host":
            raise ConflictError(
                f"The latest change to {id} was the host's, so there is no model's to undo. "
                "Use update() or retract()."
            )
        if not change.previous:
            return self.retract(id)
        restored = earlier[change.previous]
        previous = restored.previous if restored.previous < 0 else -restored.version
        return self._succeed(old, restored, previous=previous)

    def _open(self, id: str, expected_version: int | None) -> Version:
        old = versions.current(self.tx, self.scope, id)
        expected = expected_version
        if expected is not None and check_count(expected, "expected_version") != old.version:
            raise ConflictError(
                f"{id} is at version {old.version}, not {expected}. Read it again, then retry."
            )
        return old

    def _protected(self, old: Version) -> bool:
        if self.actor == "host" or not old.confirmed or old.expired(self.tx.now):
            return False
        return self.actor == "model" or old.author == "host" or old.changed_by == "host"

    def _check_allowed(self, old: Version) -> None:
        if self._protected(old):
            raise ConflictError(
                f"{old.id} was written or confirmed by the application, and only the application "
                "can change it. Tell the user so."
            )

    def _holder(self, key: str) -> Version | None:
        found = versions.select(self.tx, self.scope, "key = ? AND valid_to IS NULL", (key,))
        return next((version for version in found if version.status in _BELIEVED), None)

    def _twins(self, fields: Fields) -> list[Version]:
        digest = versions.digest(fields["text"])
        found = versions.select(self.tx, self.scope, "digest = ? AND valid_to IS NULL", (digest,))
        return sorted(found, key=lambda version: (version.status, version.created_at))

    def _match(self, fields: Fields) -> Version | None:
        """The fact that a statement is about: that with its key, or else with its very words."""
        if (key := fields.get("key")) and (holder := self._holder(key)):
            return holder
        for twin in self._twins(fields):
            # The same words about another ticket or another person are another fact.
            metadata = fields.get("metadata", twin.metadata)
            entities = fields.get("entities", twin.entities)
            if (
                twin.status in _BELIEVED
                and not (key and twin.key)
                and (twin.metadata == b"{}" or _same(twin, replace(twin, metadata=metadata)))
                and twin.entities in ((), entities)
            ):
                return twin
        return None

    def _move(self, old: Version, status: Stored) -> Version:
        return old if old.status == status else self._succeed(old, replace(old, status=status))

    def _create(self, new: Version, since: int) -> Version:
        new.changed_by, new.created_at, new.valid_from = self.actor, self.tx.now, since
        versions.insert(self.tx, self.scope, new)
        return new

    def _succeed(
        self, old: Version, new: Version, since: int | None = None, previous: int | None = None
    ) -> Version:
        # A writer that waited for the lock may have read the clock before the one it follows.
        since = max(self.tx.now if since is None else since, old.valid_from)
        versions.close(self.tx, self.scope, old, since)
        new = replace(new, id=old.id, created_at=old.created_at, previous=previous or old.version)
        return self._insert(new, since, None)

    def _backfill(self, new: Version) -> Version:
        """A statement older than the current one goes into the history, where it belongs."""
        timeline = versions.history(self.tx, self.scope, new.id)
        for version in timeline:
            if (version.text, version.said_at) == (new.text, new.said_at):
                return version
        before = [version for version in timeline if version.valid_from <= new.said_at]
        if before:
            versions.close(self.tx, self.scope, before[-1], new.said_at)
        return self._insert(replace(new, previous=0), new.said_at, timeline[len(before)].valid_from)

    def _insert(self, new: Version, since: int, until: int | None) -> Version:
        new.version = versions.next_number(self.tx, self.scope, new.id)
        new.changed_by, new.valid_from, new.valid_to = self.actor, since, until
        # A model's words never take over the place of the host's in every request.
        new.pinned = new.pinned if new.confirmed or new.status != "active" else 0
        versions.insert(self.tx, self.scope, new)
        return new


def _new_id() -> str:
    return "fact_" + os.urandom(8).hex()


def _same(one: Version, other: Version) -> bool:
    """Whether two versions are equal, whatever the order of their metadata."""

    def plain(version: Version) -> Any:
        metadata = msgspec.json.encode(msgspec.json.decode(version.metadata), order="sorted")
        return replace(version, metadata=metadata)

    return bool(plain(one) == plain(other))
