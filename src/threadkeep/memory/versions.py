"""Stores the versions of facts, and keeps the index in step with them."""

import hashlib
from collections.abc import Sequence
from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct

from threadkeep.db import Database, Tx
from threadkeep.db.base import Params, Query, marks
from threadkeep.errors import NotFoundError
from threadkeep.memory import turn_index
from threadkeep.memory.records import Author, Fact, Source, Status
from threadkeep.memory.turn_index import collection_of
from threadkeep.scope import Scope, check_id
from threadkeep.search import Item, items
from threadkeep.sessions.heads import SPAN
from threadkeep.values import from_micros

Stored: TypeAlias = Literal["active", "retracted", "proposed", "rejected"]
OWNER = "app = ? AND user_id = ?"
_IDS_PER_QUERY = 500
_UNINDEXED = "key IS NOT NULL AND key_indexed = 0"


class Version(Struct, kw_only=True):
    """A row of `tk_facts`, which explains the fields, and the ids of its entities."""

    id: str
    version: int = 1
    status: Stored = "active"
    key: str | None = None
    category: str | None = None
    author: Author = "host"
    changed_by: Author = "host"
    confirmed: int = 1
    pinned: int = 0
    importance: float = 0.5
    previous: int = 0
    created_at: int = 0
    said_at: int = 0
    valid_from: int = 0
    valid_to: int | None = None
    expires_at: int | None = None
    source_entry: int | None = None
    source_quote: bytes | None = None
    source_uri: bytes | None = None
    text: bytes = b""
    metadata: bytes = b"{}"
    entities: tuple[str, ...] = ()

    @property
    def item_key(self) -> str:
        return f"{self.id}.{self.version}"

    def expired(self, now: int) -> bool:
        return self.expires_at is not None and self.expires_at <= now


_FIELDS = Version.__struct_fields__[:-1]
_COLUMNS = ", ".join(_FIELDS)
_INSERT = (
    f"INSERT INTO tk_facts (app, user_id, digest, key_indexed, {_COLUMNS}) "
    f"VALUES (?, ?, ?, 1, {marks(_FIELDS)})"
)


def lock(tx: Tx, scope: Scope) -> None:
    """Every writer of a scope's facts or entities takes this, after any session's lock."""
    tx.lock("facts", scope.app, scope.user)


def digest(text: bytes) -> bytes:
    return hashlib.blake2b(text.strip(), digest_size=16).digest()


def select(tx: Tx, scope: Scope, where: str, params: Params) -> list[Version]:
    rows = tx.all(
        f"SELECT {_COLUMNS} FROM tk_facts f WHERE {OWNER} AND {where}",
        (scope.app, scope.user, *params),
    )
    found = [Version(**dict(zip(_FIELDS, row, strict=True))) for row in rows]
    by_key = {(version.id, version.version): version for version in found}
    ids = sorted({version.id for version in found})
    for start in range(0, len(ids), _IDS_PER_QUERY):
        some = ids[start : start + _IDS_PER_QUERY]
        for fact, number, entity in tx.all(
            f"SELECT fact, version, entity FROM tk_fact_entities WHERE {OWNER} "
            f"AND fact IN ({marks(some)}) ORDER BY fact, version, entity",
            (scope.app, scope.user, *some),
        ):
            if version := by_key.get((fact, number)):
                version.entities += (entity,)
    return found


def history(tx: Tx, scope: Scope, id: str) -> list[Version]:
    """Every version of a fact, in the order in which they held."""
    found = select(tx, scope, "id = ?", (check_id(id, "fact id"),))
    return sorted(found, key=lambda v: (v.valid_to is None, v.valid_from, v.version))


def current(tx: Tx, scope: Scope, id: str) -> Version:
    found = select(tx, scope, "id = ? AND valid_to IS NULL", (check_id(id, "fact id"),))
    if not found:
        raise not_found(id)
    return found[0]


def not_found(id: str) -> NotFoundError:
    return NotFoundError(f"There is no fact {id!r} in this memory. Search or list to find its id.")


def insert(tx: Tx, scope: Scope, version: Version) -> None:
    values = msgspec.structs.astuple(version)[:-1]
    tx.run(_INSERT, (scope.app, scope.user, digest(version.text), *values))
    for entity in version.entities:
        tx.run(
            "INSERT INTO tk_fact_entities (app, user_id, fact, version, entity) "
            "VALUES (?, ?, ?, ?, ?)",
            (scope.app, scope.user, version.id, version.version, entity),
        )
    index(tx, scope, [version])


def close(tx: Tx, scope: Scope, version: Version, moment: int) -> None:
    """End the time in which a version holds."""
    tx.run(
        f"UPDATE tk_facts SET valid_to = ? WHERE {OWNER} AND id = ? AND version = ?",
        (moment, scope.app, scope.user, version.id, version.version),
    )
    items.change(tx, collection_of(scope), keys=[version.item_key], until=moment)


def next_number(tx: Tx, scope: Scope, id: str) -> int:
    sql = f"SELECT max(version) + 1 FROM tk_facts WHERE {OWNER} AND id = ?"
    return int(tx.value(sql, (scope.app, scope.user, id)))


def erase(tx: Tx, scope: Scope, id: str) -> None:
    owned = (scope.app, scope.user, id)
    rows = tx.all(f"DELETE FROM tk_facts WHERE {OWNER} AND id = ? RETURNING version", owned)
    tx.run(f"DELETE FROM tk_fact_entities WHERE {OWNER} AND fact = ?", owned)
    items.erase(tx, collection_of(scope), keys=[f"{id}.{number}" for (number,) in rows])


def erase_one(tx: Tx, scope: Scope, version: Version) -> None:
    """Erase one version. Undoing a change that followed it then retracts the fact."""
    fact, owned = f"{OWNER} AND id = ?", (scope.app, scope.user, version.id, version.version)
    tx.run(f"DELETE FROM tk_facts WHERE {fact} AND version = ?", owned)
    tx.run(f"UPDATE tk_facts SET previous = 0 WHERE {fact} AND abs(previous) = ?", owned)
    tx.run(f"DELETE FROM tk_fact_entities WHERE {OWNER} AND fact = ? AND version = ?", owned)
    items.erase(tx, collection_of(scope), keys=[version.item_key])


def index(tx: Tx, scope: Scope, found: Sequence[Version]) -> None:
    """Put versions in the index. One that withdraws its fact has nothing to be found by."""
    names = _entity_names(tx, scope, found)
    batch = [_item(v, names) for v in found if v.status in ("active", "proposed")]
    if batch:
        items.put(tx, collection_of(scope), batch)


def unindexed_keys_query(scope: Scope) -> Query:
    """Finds which of a user and the app have facts whose keys version 1 did not index."""
    where = f"app = ? AND user_id IN (?, '') AND {_UNINDEXED}"
    return f"SELECT DISTINCT user_id FROM tk_facts WHERE {where}", (scope.app, scope.user)


def index_keys(db: Database, scope: Scope) -> None:
    with db.write() as tx:
        lock(tx, scope)
        index(tx, scope, select(tx, scope, _UNINDEXED, ()))
        sql = f"UPDATE tk_facts SET key_indexed = 1 WHERE {OWNER} AND {_UNINDEXED}"
        tx.run(sql, (scope.app, scope.user))


def _item(version: Version, names: dict[str, str]) -> Item:
    tags = {
        "category": version.category,
        "entity": list(version.entities),
        "proposed": "yes" if version.status == "proposed" else None,
    }
    return Item(
        version.item_key,
        "fact",
        version.text.decode(),
        at=version.said_at,
        context=", ".join(filter(None, (version.key, *map(names.get, version.entities)))),
        tags={name: value for name, value in tags.items() if value},
        metadata=msgspec.json.decode(version.metadata),
        details={
            "id": version.id,
            "version": version.version,
            "key": version.key,
            "category": version.category,
            "author": version.author,
            "confirmed": bool(version.confirmed),
            "pinned": bool(version.pinned),
            "source_uri": _text(version.source_uri),
        },
        since=version.valid_from,
        until=version.valid_to,
        expires=version.expires_at,
        importance=version.importance,
    )


def _entity_names(tx: Tx, scope: Scope, found: Sequence[Version]) -> dict[str, str]:
    sql = f"SELECT name FROM tk_entities WHERE {OWNER} AND id = ? AND latest = 1"
    ids = {entity for version in found for entity in version.entities}
    return {id: tx.value(sql, (scope.app, scope.user, id)) for id in ids}


def describe(tx: Tx, scope: Scope, found: Sequence[Version]) -> list[Fact]:
    names = _entity_names(tx, scope, found)
    homes = turn_index.homes(tx, {v.source_entry for v in found if v.source_entry is not None})
    return [
        Fact(
            id=v.id,
            version=v.version,
            text=v.text.decode(),
            status=_status(v, tx.now),
            key=v.key,
            category=v.category,
            importance=v.importance,
            metadata=msgspec.json.decode(v.metadata),
            pinned=bool(v.pinned),
            entities=tuple(sorted(names[entity] for entity in v.entities)),
            source=_source(v, homes),
            author=v.author,
            changed_by=v.changed_by,
            confirmed=bool(v.confirmed),
            at=from_micros(v.said_at),
            valid_from=from_micros(v.valid_from),
            valid_to=None if v.valid_to is None else from_micros(v.valid_to),
            expires_at=None if v.expires_at is None else from_micros(v.expires_at),
        )
        for v in found
    ]


def _status(version: Version, now: int) -> Status:
    if version.status != "active":
        return version.status
    if version.valid_to is not None:
        return "superseded"
    return "expired" if version.expired(now) else "active"


def _source(version: Version, homes: dict[int, turn_index.Home]) -> Source | None:
    quote, uri = _text(version.source_quote), _text(version.source_uri)
    if (entry := version.source_entry) is not None:
        return Source(homes[entry].name, entry % SPAN, quote, uri)
    return Source(quote=quote, uri=uri) if quote or uri else None


def _text(data: bytes | None) -> str | None:
    return None if data is None else data.decode()
