"""Reads stored items as hits: by id after a ranking, or by reference at any later time."""

from collections.abc import Iterable, Sequence

from threadkeep.db import Row, Tx, marks
from threadkeep.errors import InvalidInputError
from threadkeep.hits import Hit
from threadkeep.messages import Message, Text, decode_message
from threadkeep.scope import Scope
from threadkeep.search import rows
from threadkeep.search.heads import batches
from threadkeep.search.records import Collection
from threadkeep.values import Json, from_micros

_READ = (
    "SELECT i.id, i.key, i.fields, i.body, g.body, e.message FROM tk_items i "
    "LEFT JOIN tk_groups g ON g.collection = i.collection AND g.key = i.group_key "
    "LEFT JOIN tk_entries e ON e.id = i.entry WHERE "
)
_IN_COLLECTION = (
    "i.collection = (SELECT id FROM tk_collections WHERE app = ? AND user_id = ? AND name = ?)"
)


def make_ref(collection: Collection, key: str) -> str:
    """A reference holds no row id and no user id, so it survives an export."""
    name = collection.name.replace("%", "%25").replace(":", "%3A")
    return f"{'u' if collection.scope.user else 'a'}:{name}:{key}"


def split_ref(scope: Scope, ref: str) -> tuple[Collection, str]:
    """What a reference names, for someone who may see `scope` and its app."""
    parts = ref.split(":", 2)
    if len(parts) != 3 or parts[0] not in ("u", "a"):
        raise InvalidInputError(f"{ref!r} is not the `ref` of a hit.")
    name = parts[1].replace("%3A", ":").replace("%25", "%")
    return Collection(scope if parts[0] == "u" else scope.shared, name), parts[2]


def said(message: Message) -> str:
    """A turn's text: its own words, without the results of tools."""
    return "\n".join([part.text for part in message.parts if isinstance(part, Text)])


def to_hit(
    collection: Collection,
    row: Row,
    score: float = 0.0,
    explanation: dict[str, float] | None = None,
) -> Hit | None:
    """The hit for a row from `by_id`, or None if its message has been erased."""
    _, key, packed, stored, grouped, entry = row
    fields, body = rows.unpack_fields(packed), rows.decode_body(stored)
    text, metadata = body.text, body.metadata
    if fields.entry:
        if entry is None:
            return None
        message = decode_message(entry)
        text, metadata = said(message), message.metadata
    kind = rows.KINDS[fields.kind]
    values: dict[str, Json] = {
        "text": text,
        "score": score,
        "kind": kind,
        "at": from_micros(fields.at) if body.dated else None,
        "ref": make_ref(collection, key),
        "explanation": explanation,
        "shared": not collection.scope.user,
        "role": body.role,
        "name": body.speaker,
    }
    if fields.expires != rows.LATEST:
        values["expires_at"] = from_micros(fields.expires)
    if kind in ("fact", "entity"):
        values["importance"] = round(fields.importance, 6)
    if grouped is not None:
        group = rows.decode_group(grouped)
        values["position"] = fields.position
        values.update(group.details)
        metadata = metadata or group.metadata
    values["metadata"] = metadata or {}
    values.update(body.details)
    if "heading" in values:
        values["heading"] = tuple(values["heading"])
    return Hit(**values)


def by_id(tx: Tx, ids: Sequence[int]) -> dict[int, Row]:
    return {
        row[0]: row
        for some in batches(ids)
        for row in tx.all(f"{_READ}i.id IN ({marks(some)})", some)
    }


def resolve(tx: Tx, scope: Scope, refs: Iterable[str]) -> list[Hit | None]:
    """What each reference names, even if hidden or superseded, or None once it is erased."""
    named = [split_ref(scope, ref) for ref in refs]
    wanted: dict[Collection, list[str]] = {}
    for collection, key in dict.fromkeys(named):
        wanted.setdefault(collection, []).append(key)
    found = {
        (collection, row[1]): to_hit(collection, row)
        for collection, keys in wanted.items()
        for some in batches(keys)
        for row in tx.all(
            f"{_READ}{_IN_COLLECTION} AND i.key IN ({marks(some)})", (*collection.names, *some)
        )
    }
    return [found.get(name) for name in named]


def around(tx: Tx, scope: Scope, ref: str, before: int, after: int) -> list[Hit]:
    """The visible neighbours of an item in its group, in order."""
    collection, key = split_ref(scope, ref)
    place = tx.one(
        "SELECT collection, group_key, position FROM tk_items i "
        f"WHERE {_IN_COLLECTION} AND key = ?",
        (*collection.names, key),
    )
    if place is None or place[1] is None:
        return []
    sql = f"{_READ}i.collection = ? AND i.group_key = ? AND i.hidden = 0 AND i.position "
    earlier = tx.all(f"{sql}< ? ORDER BY i.position DESC LIMIT ?", (*place, before))
    later = tx.all(f"{sql}> ? ORDER BY i.position LIMIT ?", (*place, after))
    return [hit for row in [*reversed(earlier), *later] if (hit := to_hit(collection, row))]
