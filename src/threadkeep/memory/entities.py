"""Stores entities, and finds them by any of their names."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

import msgspec
from msgspec import Struct

from threadkeep import limits
from threadkeep.db import Tx
from threadkeep.db.base import Params, Row
from threadkeep.errors import ConflictError
from threadkeep.memory import versions
from threadkeep.memory.records import Entity
from threadkeep.memory.turn_index import collection_of
from threadkeep.memory.versions import OWNER, Version
from threadkeep.scope import Scope, check_id
from threadkeep.search import Item, items
from threadkeep.values import Json, clean_text, encode_metadata, from_micros

_ACCENTS = re.compile("[\u0300-\u036f]")
_SEPARATORS = re.compile(r"[\s.,_'’-]+")


class _Body(Struct, frozen=True):
    aliases: tuple[str, ...] = ()
    description: str = ""
    attributes: dict[str, Json] = {}


def _folded(name: str) -> str:
    """One spelling for a name, whatever its case, accents and punctuation."""
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", check_id(name, "entity's name")))
    words = _SEPARATORS.sub(" ", unicodedata.normalize("NFC", plain).casefold()).strip()
    return check_id(words or name, "entity's name")


def select(tx: Tx, scope: Scope, where: str, params: Params) -> list[Entity]:
    rows = tx.all(
        f"SELECT id, version, name, type, updated_at, body FROM tk_entities WHERE {OWNER} "
        f"AND latest = 1 AND {where}",
        (scope.app, scope.user, *params),
    )
    return [
        Entity(
            id=id,
            version=version,
            name=name,
            type=type,
            updated_at=from_micros(updated_at),
            **msgspec.structs.asdict(msgspec.json.decode(body, type=_Body)),
        )
        for id, version, name, type, updated_at, body in rows
    ]


def find(tx: Tx, scope: Scope, name: str | Entity) -> Entity | None:
    """The entity with this name, alias or id."""
    name = name.name if isinstance(name, Entity) else name
    sql = f"SELECT entity FROM tk_entity_names WHERE {OWNER} AND name = ?"
    id = tx.value(sql, (scope.app, scope.user, _folded(name))) or name
    return next(iter(select(tx, scope, "id = ?", (id,))), None)


def ensure(tx: Tx, scope: Scope, names: str | Entity | Iterable[str | Entity]) -> tuple[str, ...]:
    """The ids of these entities. Those that do not exist yet are made."""
    return tuple(sorted({save(tx, scope, name).id for name in _names(names, "entities")}))


def save(
    tx: Tx,
    scope: Scope,
    name: str,
    type: str | None = None,
    aliases: Iterable[str] | None = None,
    description: str | None = None,
    attributes: dict[str, Json] | None = None,
    expected_version: int | None = None,
    rename: str | None = None,
) -> Entity:
    """Make an entity, or change what is given of the one with this name."""
    versions.lock(tx, scope)
    old = find(tx, scope, name) or Entity(
        id="entity_" + os.urandom(8).hex(),
        version=0,
        name=name,
        type=None,
        updated_at=from_micros(tx.now),
        **msgspec.structs.asdict(_Body()),
    )
    if expected_version not in (None, old.version):
        raise ConflictError(
            f"The entity {name!r} is at version {old.version}, not {expected_version}. "
            "Read it again, then retry."
        )
    changes = msgspec.json.decode(encode_metadata(attributes))
    merged = {k: v for k, v in (old.attributes | changes).items() if changes.get(k, 0) is not None}
    body = _Body(
        old.aliases if aliases is None else tuple(dict.fromkeys(_names(aliases, "aliases"))),
        old.description if description is None else clean_text(description, "The description"),
        merged,
    )
    new = msgspec.structs.replace(
        old,
        name=old.name if rename is None else check_id(rename, "entity's name"),
        type=old.type if type is None else check_id(type, "entity's type"),
        **msgspec.structs.asdict(body),
    )
    if old.version and new == old:
        return old
    new = msgspec.structs.replace(new, version=old.version + 1, updated_at=from_micros(tx.now))
    _write(tx, scope, new, body)
    if new.name != old.name:
        sql = f"SELECT fact, version FROM tk_fact_entities WHERE {OWNER} AND entity = ?"
        _index_again(tx, scope, tx.all(sql, (scope.app, scope.user, new.id)))
    return new


def _names(names: str | Entity | Iterable[str | Entity], what: str) -> list[str]:
    listed = [names] if isinstance(names, str | Entity) else list(names)
    limits.check(f"The list of {what}", len(listed), limits.ENTITY_NAMES, "names")
    return [check_id(n.name if isinstance(n, Entity) else n, "entity's name") for n in listed]


def _write(tx: Tx, scope: Scope, entity: Entity, body: _Body) -> None:
    text, owned = _as_text(entity), (scope.app, scope.user, entity.id)
    limits.check("The entity", len(text), limits.FACT_CHARACTERS, "characters")
    tx.run(f"DELETE FROM tk_entity_names WHERE {OWNER} AND entity = ?", owned)
    for folded, name in {_folded(name): name for name in (*entity.aliases, entity.name)}.items():
        if not tx.one(
            "INSERT INTO tk_entity_names (app, user_id, entity, name) "
            "VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING 1",
            (*owned, folded),
        ):
            raise ConflictError(f"{name!r} already names another entity. Choose another alias.")
    tx.run(f"UPDATE tk_entities SET latest = 0 WHERE {OWNER} AND id = ? AND latest = 1", owned)
    tx.run(
        "INSERT INTO tk_entities (app, user_id, id, version, latest, name, type, updated_at, body) "
        "VALUES (?, ?, ?, ?, 1, ?, ?, ?, ?)",
        (*owned, entity.version, entity.name, entity.type, tx.now, msgspec.json.encode(body)),
    )
    collection = collection_of(scope)
    if entity.version > 1:
        items.change(tx, collection, keys=[f"{entity.id}.{entity.version - 1}"], until=tx.now)
    item = Item(
        f"{entity.id}.{entity.version}",
        "entity",
        text,
        context="\n".join([entity.name, *entity.aliases]),
        at=tx.now,
        since=tx.now,
        tags={"entity": entity.id} | ({"category": entity.type} if entity.type else {}),
        metadata=entity.attributes,
        details={
            "id": entity.id,
            "version": entity.version,
            "title": entity.name,
            "category": entity.type,
            "author": "host",
            "confirmed": True,
        },
    )
    items.put(tx, collection, [item])


def _as_text(entity: Entity) -> str:
    """The entity as it is searched, and as a model reads it."""
    notes = [entity.type, entity.aliases and "also called " + ", ".join(entity.aliases)]
    about = "; ".join(note for note in notes if note)
    title = f"{entity.name} ({about})" if about else entity.name
    lines = [f"{title}: {entity.description}" if entity.description else title]
    for name, value in entity.attributes.items():
        lines.append(f"{name}: {value if isinstance(value, str) else _json(value)}")
    return "\n".join(lines)


def _json(value: Json) -> str:
    return msgspec.json.encode(value).decode()


def declare(tx: Tx, scope: Scope, entity: Entity) -> Entity:
    """Mark an entity as the host's own, so that it outlives the facts about it."""
    sql = f"UPDATE tk_entities SET declared = 1 WHERE {OWNER} AND id = ?"
    tx.run(sql, (scope.app, scope.user, entity.id))
    return entity


def made_by(tx: Tx, scope: Scope, facts: Sequence[Version]) -> list[Entity]:
    """The entities that are no more than a name which only these facts use."""
    ids, found = {fact.id for fact in facts}, []
    for entity in sorted({entity for fact in facts for entity in fact.entities}):
        sql = f"SELECT DISTINCT fact FROM tk_fact_entities WHERE {OWNER} AND entity = ?"
        if {fact for (fact,) in tx.all(sql, (scope.app, scope.user, entity))} <= ids:
            found += select(tx, scope, "id = ? AND declared = 0 AND version = 1", (entity,))
    # The first release did not record who made one.
    return [entity for entity in found if _as_text(entity) == entity.name]


def holding(tx: Tx, scope: Scope, holds: Callable[[bytes], bool]) -> set[str]:
    """The ids of the entities of which some version's name or description `holds` some words."""
    rows = tx.all(f"SELECT id, name, body FROM tk_entities WHERE {OWNER}", (scope.app, scope.user))
    return {id for id, name, body in rows if holds(name.encode()) or holds(body)}


def erase(tx: Tx, scope: Scope, id: str) -> None:
    """Erase an entity. Its facts stay, without the link."""
    owned = (scope.app, scope.user, id)
    rows = tx.all(f"DELETE FROM tk_entities WHERE {OWNER} AND id = ? RETURNING version", owned)
    tx.run(f"DELETE FROM tk_entity_names WHERE {OWNER} AND entity = ?", owned)
    links = tx.all(
        f"DELETE FROM tk_fact_entities WHERE {OWNER} AND entity = ? RETURNING fact, version", owned
    )
    items.erase(tx, collection_of(scope), keys=[f"{id}.{number}" for (number,) in rows])
    _index_again(tx, scope, links)


def _index_again(tx: Tx, scope: Scope, links: list[Row]) -> None:
    """Facts are indexed under the names of their entities, so these follow a change of one."""
    items.erase(tx, collection_of(scope), keys=[f"{fact}.{number}" for fact, number in links])
    for link in links:
        versions.index(tx, scope, versions.select(tx, scope, "id = ? AND version = ?", link))
