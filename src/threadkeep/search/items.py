"""Writes items inside their owner's transaction, and reads them back as hits."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import EllipsisType

import msgspec

from threadkeep.db import Query, Row, Tx, marks
from threadkeep.db.views import ENTRIES
from threadkeep.errors import InvalidInputError
from threadkeep.hits import Hit
from threadkeep.messages import Message, Text, decode_message
from threadkeep.scope import Scope
from threadkeep.search import cache, heads, item_format, owners
from threadkeep.search.heads import Head, batches
from threadkeep.search.item_format import LATEST, Collection, Group, Item, Prepared, Span, prepare
from threadkeep.search.large import catalogue
from threadkeep.search.refs import make_ref, split_ref
from threadkeep.values import Json, from_micros

# A turn's group is its session, which says nothing about it.
_READ = (
    "SELECT i.id, i.key, i.fields, i.body, CASE WHEN i.entry IS NULL THEN "
    "(SELECT g.body FROM tk_groups g WHERE g.collection = i.collection AND g.key = i.group_key) "
    "END, e.message FROM tk_items i "
    f"LEFT JOIN {ENTRIES} e ON e.id = i.entry WHERE "
)
_IN_COLLECTION = (
    "i.collection = (SELECT id FROM tk_collections WHERE app = ? AND user_id = ? AND name = ?)"
)


def _readable(tx: Tx, scope: Scope, collections: Iterable[Collection]) -> list[Collection]:
    """Those that are not of a group that the scope has left, or was never in."""
    named = list(collections)
    if all(collection.scope.group is None for collection in named):
        return named
    allowed = set(owners.readable(tx, scope))
    return [collection for collection in named if collection.scope in allowed]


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
    fields, body = item_format.unpack_fields(packed), item_format.decode_body(stored)
    scope, kind = collection.scope, item_format.KINDS[fields.kind]
    if not fields.entry:
        text, metadata = body.text, body.metadata
        at = from_micros(fields.at) if body.dated else None
    elif entry is None:
        return None
    else:
        message = decode_message(entry)
        text, metadata, at = said(message), message.metadata, message.at
    values: dict[str, Json] = {
        "text": text,
        "score": score,
        "kind": kind,
        "at": at,
        "ref": make_ref(collection, key),
        "explanation": explanation,
        "shared": not scope.user,
        "group": scope.group,
        "position": fields.position if fields.group else None,
        "role": body.role,
        "name": body.speaker,
    }
    if fields.expires != item_format.LATEST:
        values["expires_at"] = from_micros(fields.expires)
    if kind in ("fact", "entity"):
        values["importance"] = round(fields.importance, 6)
    if grouped is not None:
        group = item_format.decode_group(grouped)
        values.update(group.details)
        metadata = metadata or group.metadata
    values["metadata"] = metadata or {}
    values.update(body.details)
    if kind == "fact" and "id" not in values:  # A framework's note, which a model may have written.
        values["confirmed"] = False
    for name in values.keys() & {"heading", "rows", "lines"}:
        values[name] = tuple(values[name])
    return Hit(**values)


def by_id_queries(ids: Sequence[int]) -> list[Query]:
    return [(f"{_READ}i.id IN ({marks(some)})", some) for some in batches(ids)]


def by_id(tx: Tx, ids: Sequence[int]) -> dict[int, Row]:
    return {row[0]: row for rows in tx.together(*by_id_queries(ids)) for row in rows}


def resolve(tx: Tx, scope: Scope, refs: Iterable[str]) -> list[Hit | None]:
    """What each reference names, even if hidden or superseded.

    None for one that is erased, or that belongs to a group which the scope is no longer in.
    """
    named = [split_ref(scope, ref) for ref in refs]
    wanted: dict[Collection, list[str]] = {}
    for collection, key in dict.fromkeys(named):
        wanted.setdefault(collection, []).append(key)
    asked = [(one, some) for one in _readable(tx, scope, wanted) for some in batches(wanted[one])]
    sql = f"{_READ}{_IN_COLLECTION} AND i.key IN "
    # In one round trip, however many groups the references come from.
    answers = tx.together(*((f"{sql}({marks(keys)})", (*one.names, *keys)) for one, keys in asked))
    found = {
        (collection, row[1]): to_hit(collection, row)
        for (collection, _), rows in zip(asked, answers, strict=True)
        for row in rows
    }
    return [found.get(name) for name in named]


def keys_starting(
    tx: Tx, collection: Collection, prefixes: Sequence[str], hidden: bool = True
) -> list[str]:
    """The keys that start with any of these and go on in ASCII, with or without `hidden` items'."""
    within = "key >= ? AND key < ? AND hidden <= ?"
    sql = f"SELECT key FROM tk_items i WHERE {_IN_COLLECTION} AND {within}"
    queries = [(sql, (*collection.names, p, p + "\x7f", int(hidden))) for p in prefixes]
    return [key for rows in tx.together(*queries) for (key,) in rows] if queries else []


def around(tx: Tx, scope: Scope, ref: str, before: int, after: int) -> list[Hit]:
    """The visible neighbours of an item in its group, in order."""
    collection, key = split_ref(scope, ref)
    place = tx.one(
        "SELECT collection, group_key, position FROM tk_items i "
        f"WHERE {_IN_COLLECTION} AND key = ?",
        (*collection.names, key),
    )
    if place is None or place[1] is None or not _readable(tx, scope, [collection]):
        return []
    sql = f"{_READ}i.collection = ? AND i.group_key = ? AND i.hidden = 0 AND i.position "
    earlier = tx.all(f"{sql}< ? ORDER BY i.position DESC LIMIT ?", (*place, before))
    later = tx.all(f"{sql}> ? ORDER BY i.position LIMIT ?", (*place, after))
    return [hit for row in [*reversed(earlier), *later] if (hit := to_hit(collection, row))]


__all__ = [
    "Prepared",
    "around",
    "change",
    "describe",
    "drop",
    "erase",
    "erase_scope",
    "export_scope",
    "keys_starting",
    "make_ref",
    "prepare",
    "put",
    "resolve",
    "restore",
    "split_ref",
]

_WRITTEN = "revision, hidden, group_key, position, entry, lead, digest, fields, terms, tags, body"
_PUT = (
    f"INSERT INTO tk_items (collection, key, {_WRITTEN}) VALUES ({marks(range(13))}) "
    "ON CONFLICT (collection, key) DO UPDATE SET "
    + ", ".join(f"{name} = excluded.{name}" for name in _WRITTEN.split(", "))
)
_STORED = (
    "SELECT id, revision, key, group_key, hidden, digest, fields, length(terms), length(tags) "
    "FROM tk_items WHERE collection = ? AND "
)


class _Stored:
    """An item's row, as much of it as a change needs."""

    def __init__(self, row: Row) -> None:
        self.id, self.revision, self.key, self.group, self.hidden, self.digest = row[:6]
        self.fields, self.terms, self.tags = item_format.unpack_fields(row[6]), row[7], row[8]

    def count(self, head: Head, sign: int) -> None:
        if not self.hidden:
            _count(head, sign, self.fields.length, self.terms, self.tags)


def _count(head: Head, sign: int, length: int, term_bytes: int, tag_bytes: int) -> None:
    head.size += sign
    head.length += sign * length
    head.postings += sign * (
        term_bytes // item_format.TERM_BYTES + tag_bytes // item_format.TAG_BYTES
    )


def _take(
    tx: Tx, head: Head, keys: Iterable[str], groups: Iterable[str], entries: Iterable[Span] = ()
) -> list[_Stored]:
    """The items that are about to change or go. A mirror must not keep their old state."""
    found: list[Row] = []
    for column, values in (("key", keys), ("group_key", groups)):
        for some in batches(list(values)):
            found += tx.all(f"{_STORED}{column} IN ({marks(some)})", (head.id, *some))
    for span in entries:
        for column in ("entry", "lead"):
            found += tx.all(f"{_STORED}{column} > ? AND {column} <= ?", (head.id, *span))
    catalogue.withdraw(tx, head, {row[0]: row[1] for row in found})
    return [_Stored(row) for _, row in sorted({row[0]: row for row in found}.items())]


def put(tx: Tx, collection: Collection, items: Iterable[Item | Prepared]) -> None:
    """Add items, overwriting any that have the same keys."""
    new = {item.key: item for item in prepare(items)}
    if not new:
        return
    head = heads.lock_or_create(tx, collection)
    replaced = _take(tx, head, new, ())
    for old in replaced:
        old.count(head, -1)
    _delete(tx, "tk_vectors", "item", [o.id for o in replaced if o.digest != new[o.key].digest])
    _put_groups(tx, head, [item.group for item in new.values() if item.group])
    written = []
    for item in new.values():
        head.revision += 1
        if not item.hidden:
            _count(head, 1, item.fields.length, len(item.terms), len(item.tags))
        place = (item.group and item.group.key, item.fields.position, item.fields.entry or None)
        content = (item.lead, item.digest, item.fields.pack(), item.terms, item.tags, item.body)
        written.append((head.id, item.key, head.revision, int(item.hidden), *place, *content))
    tx.many(_PUT, written)
    _prune_groups(tx, head, replaced)
    heads.save(tx, head)


def change(
    tx: Tx,
    collection: Collection,
    *,
    keys: Iterable[str] = (),
    groups: Iterable[str] = (),
    entries: Iterable[Span] = (),
    hidden: bool | None = None,
    until: int | EllipsisType | None = ...,
    expires: int | EllipsisType | None = ...,
    group: Group | None = None,
) -> int:
    """Change the items with those keys, in those groups or of those entries. Returns how many."""
    head = heads.lock(tx, collection)
    if head is None or not (chosen := _take(tx, head, keys, groups, entries)):
        return 0
    changes: dict[str, Json] = {
        name: LATEST if value is None else value
        for name, value in (("until", until), ("expires", expires))
        if value is not ...
    }
    if group is not None:
        changes["group"] = item_format.code_of(group.key)
        _put_groups(tx, head, [group])
    written = []
    for item in chosen:
        item.count(head, -1)
        item.hidden = item.hidden if hidden is None else int(hidden)
        item.count(head, 1)
        head.revision += 1
        fields = item.fields._replace(**changes).pack()
        written.append(
            (head.revision, item.hidden, group.key if group else item.group, fields, item.id)
        )
    tx.many(
        "UPDATE tk_items SET revision = ?, hidden = ?, group_key = ?, fields = ? WHERE id = ?",
        written,
    )
    if group is not None:
        _prune_groups(tx, head, chosen)
    heads.save(tx, head)
    return len(chosen)


def replace_terms(tx: Tx, head: Head, terms: Mapping[str, bytes]) -> None:
    """Give the items of these keys other terms. The caller has locked `head`, and saves it."""
    written = []
    for item in _take(tx, head, terms, ()):
        item.count(head, -1)
        item.terms = len(terms[item.key])
        item.count(head, 1)
        head.revision += 1
        written.append((head.revision, terms[item.key], item.id))
    tx.many("UPDATE tk_items SET revision = ?, terms = ? WHERE id = ?", written)


def describe(tx: Tx, collection: Collection, group: Group) -> None:
    """Rewrite what the hits of an existing group say. Filters keep the metadata that was put."""
    if head := heads.lock(tx, collection):
        tx.run(
            "UPDATE tk_groups SET body = ? WHERE collection = ? AND key = ?",
            (msgspec.json.encode(group), head.id, group.key),
        )
        head.revision += 1  # So that hits which were read before are read again.
        heads.save(tx, head)


def _put_groups(tx: Tx, head: Head, groups: Sequence[Group]) -> None:
    if groups:
        tx.many(
            "INSERT INTO tk_groups (collection, key, body) VALUES (?, ?, ?) "
            "ON CONFLICT (collection, key) DO UPDATE SET body = excluded.body "
            "WHERE tk_groups.body <> excluded.body",
            [(head.id, k, msgspec.json.encode(g)) for k, g in {g.key: g for g in groups}.items()],
        )


def _prune_groups(tx: Tx, head: Head, left: Sequence[_Stored]) -> None:
    for key in {item.group for item in left} - {None}:
        tx.run(
            "DELETE FROM tk_groups WHERE collection = ? AND key = ? AND NOT EXISTS "
            "(SELECT 1 FROM tk_items WHERE collection = ? AND group_key = ?)",
            (head.id, key, head.id, key),
        )


def _delete(tx: Tx, table: str, column: str, ids: Sequence[int]) -> None:
    for some in batches(ids):
        tx.run(f"DELETE FROM {table} WHERE {column} IN ({marks(some)})", some)


def erase(
    tx: Tx,
    collection: Collection,
    *,
    keys: Iterable[str] = (),
    groups: Iterable[str] = (),
    entries: Iterable[Span] = (),
) -> int:
    """Remove items for good, with their terms and vectors. Returns how many."""
    head = heads.lock(tx, collection)
    if head is None or not (chosen := _take(tx, head, keys, groups, entries)):
        return 0
    for item in chosen:
        item.count(head, -1)
    ids = [item.id for item in chosen]
    _delete(tx, "tk_vectors", "item", ids)
    _delete(tx, "tk_items", "id", ids)
    _prune_groups(tx, head, chosen)
    _outdate(tx, collection, head)
    return len(chosen)


def outdate(tx: Tx, collection: Collection) -> None:
    """Have every process drop what it has cached under a collection, as an erasure does."""
    if head := heads.lock(tx, collection):
        _outdate(tx, collection, head)


def _outdate(tx: Tx, collection: Collection, head: Head) -> None:
    head.epoch += 1
    tx.after_commit.append(lambda: cache.forget(collection))
    heads.save(tx, head)


def drop(tx: Tx, collection: Collection) -> None:
    """Erase a whole collection. A later one of the same name has a new id, so no cache fits it."""
    if head := heads.lock(tx, collection):
        catalogue.drop(tx, head)
        for table in ("tk_vectors", "tk_items", "tk_groups"):
            tx.run(f"DELETE FROM {table} WHERE collection = ?", (head.id,))
        tx.run("DELETE FROM tk_collections WHERE id = ?", (head.id,))
        tx.after_commit.append(lambda: cache.forget(collection))


def _collections(tx: Tx, scope: Scope) -> list[Row]:
    return tx.all(
        "SELECT id, name FROM tk_collections WHERE app = ? AND user_id = ? ORDER BY name",
        (scope.app, scope.user),
    )


def erase_scope(tx: Tx, scope: Scope) -> None:
    for _, name in _collections(tx, scope):
        drop(tx, Collection(scope, name))


def export_scope(tx: Tx, scope: Scope) -> Iterator[dict[str, Json]]:
    """Every item that holds its own text, as JSON. Turns are indexed again from their sessions."""
    for collection, name in _collections(tx, scope):
        after, current = 0, None
        while found := tx.all(
            "SELECT revision, key, group_key, hidden, digest, fields, body FROM tk_items "
            "WHERE collection = ? AND revision > ? AND entry IS NULL ORDER BY revision LIMIT 500",
            (collection, after),
        ):
            after = found[-1][0]
            for _, key, group, hidden, digest, fields, body in found:
                if group is not None and (current is None or current.key != group):
                    sql = "SELECT body FROM tk_groups WHERE collection = ? AND key = ?"
                    current = item_format.decode_group(tx.value(sql, (collection, group)))
                item = msgspec.structs.replace(
                    item_format.unpack_item(key, fields, body),
                    group=None if group is None else current,
                    hidden=bool(hidden),
                    embed=digest is not None,
                )
                yield {"collection": name, "item": msgspec.to_builtins(item)}


class _Exported(msgspec.Struct):
    collection: str
    item: Item


def restore(tx: Tx, scope: Scope, records: Iterable[dict[str, Json]]) -> None:
    """Put back what `export_scope` gave. The vectors are made again when they are needed."""
    name = ""
    waiting: list[Item] = []
    for record in map(_read_exported, records):
        if record.collection != name or len(waiting) == 500:
            put(tx, Collection(scope, name), waiting)
            name, waiting = record.collection, []
        waiting.append(record.item)
    put(tx, Collection(scope, name), waiting)


def _read_exported(record: Json) -> _Exported:
    try:
        exported = msgspec.convert(record, _Exported)
        # What could not become a hit would break every search that finds it.
        item = exported.item
        details = {**(item.group.details if item.group else {}), **item.details}
        fields = {"text": "", "score": 0.0, "kind": item.kind} | details
        msgspec.structs.replace(msgspec.convert(fields, Hit), **fields)
        for moment in (item.at, item.expires):
            from_micros(moment or 0)
    except (msgspec.ValidationError, TypeError, OverflowError) as error:
        raise InvalidInputError(f"A search item in the export is not valid: {error}.") from None
    # An entry id from a file could point into someone else's session.
    if item.entry is not None or item.parts:
        raise InvalidInputError("A search item in the export points at a message. None may.")
    return exported
