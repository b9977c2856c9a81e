"""JSON documents by namespace and key, with optional lifetimes and searchable text.

Each text that a document has had is an item of the index, whose key starts with the document's
digest. Earlier ones are hidden, so that the requests which quoted them still read the same.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import Annotated, TypeAlias

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from threadkeep import limits
from threadkeep.db import Row, Tx, marks
from threadkeep.scope import Scope, check_id
from threadkeep.search import Collection, Filter, Index, Item, items
from threadkeep.values import Json, clean_text, encode_json, from_micros, to_micros

Namespace: TypeAlias = tuple[str, ...]
"""Labels, none of which is empty or holds a full stop."""

_COLUMNS = "digest, namespace, key, value, created_at, updated_at, lifetime"
_LIVE = "app = ? AND user_id = ? AND (expires_at IS NULL OR expires_at > ?)"
_ONE = "app = ? AND user_id = ? AND digest = ?"
_STEM = "shelf_"
_OF_USERS = re.compile("user|profile|customer|memor|preference", re.IGNORECASE)
_BATCH = 500
_DAY = 86_400_000_000
_Label: TypeAlias = Annotated[str, Meta(pattern=r"^[^.]+$")]
_Micros: TypeAlias = Annotated[int, Meta(ge=0, le=to_micros(datetime.max.replace(tzinfo=UTC)))]


class Change(Struct, frozen=True):
    """A document to store, or with no value, to delete. Without `text` no query matches it."""

    namespace: Namespace
    key: str
    value: dict[str, Json] | None
    text: str = ""
    lifetime: int | None = None
    """In microseconds."""
    shared: bool = False
    """Whether it is for all users, even if it names one."""


class Document(Struct, frozen=True):
    digest: str
    namespace: Namespace
    key: str
    value: dict[str, Json]
    created_at: datetime
    updated_at: datetime
    lifetime: int | None
    score: float | None = None


class Exported(Struct, frozen=True):
    """A document of no user, as the export of a user whom it names holds it."""

    namespace: Annotated[tuple[_Label, ...], Meta(min_length=1)]
    key: str
    value: dict[str, Json]
    text: str
    replaced_texts: list[str]
    created_at: _Micros
    updated_at: _Micros
    lifetime: _Micros | None
    expires_at: _Micros | None
    by_guest: bool

    @property
    def digest(self) -> str:
        return _digest(self.namespace, self.key)


class Shelf:
    """One scope's documents. A user's are part of their memory, and the app's are not recalled."""

    def __init__(self, index: Index, scope: Scope) -> None:
        self._index, self._db, self._owner = index, index.db, (scope.app, scope.user)
        self._collection = Collection(scope, "memory" if scope.user else "shelf")

    def get(self, namespace: Namespace, key: str) -> Document | None:
        with self._db.read() as tx:
            return next(self._fetch(tx, [_digest(namespace, key)]), None)

    def change(self, changes: Sequence[Change], *, by_guest: bool = False) -> None:
        """Make all the changes or none, the last for each key, and erase what has expired."""
        latest = {_digest(change.namespace, change.key): change for change in changes}
        values = {
            digest: encode_json(change.value, "The value", limits.STATE_VALUE_BYTES)
            for digest, change in latest.items()
            if change.value is not None
        }
        with self._db.write() as tx:
            tx.lock("shelf", *self._owner)
            sql = "DELETE FROM tk_shelf WHERE app = ? AND user_id = ? AND {} RETURNING digest"
            erased = tx.all(sql.format("expires_at <= ?"), (*self._owner, tx.now))
            for digest in latest.keys() - values.keys():
                erased += tx.all(sql.format("digest = ?"), (*self._owner, digest))
            rows, searchable = [], []
            for digest, value in values.items():
                change = latest[digest]
                ends = None if change.lifetime is None else tx.now + change.lifetime
                place = (digest, _path(change.namespace), change.key.encode())
                times = (tx.now, tx.now, change.lifetime, ends)
                rows.append(
                    (*self._owner, *place, value, *times, int(by_guest), int(change.shared))
                )
                if change.text.strip():
                    searchable.append(_item(digest, change, tx.now, ends))
            tx.many(
                f"INSERT INTO tk_shelf (app, user_id, {_COLUMNS}, expires_at, by_guest, shared) "
                f"VALUES ({marks(range(12))}) ON CONFLICT (app, user_id, digest) DO UPDATE SET "
                "value = excluded.value, updated_at = excluded.updated_at, "
                "lifetime = excluded.lifetime, expires_at = excluded.expires_at, "
                "shared = excluded.shared",
                rows,
            )
            self._erase_texts(tx, [digest for (digest,) in erased])
            current = items.keys_starting(tx, self._collection, list(values), hidden=False)
            if replaced := set(current) - {item.key for item in searchable}:
                items.change(tx, self._collection, keys=replaced, hidden=True, until=tx.now)
            items.put(tx, self._collection, searchable)
        if erased:
            self._db.scrub()

    def strays(self, prefix: Namespace, key: str | None, shared: Iterable[str]) -> list[Document]:
        """The document with that key, or all within `prefix`, less guests' and `shared` labels'."""
        where, params = _within(prefix)
        if key is not None:
            where, params = "AND digest = ?", (_digest(prefix, key),)
        for label in shared:
            where += " AND NOT (namespace >= ? AND namespace < ?)"
            params += _within((label,))[1]
        with self._db.read() as tx:
            sql = f"SELECT {_COLUMNS} FROM tk_shelf WHERE {_LIVE} AND by_guest = 0 {where}"
            return [*map(_document, tx.all(sql, (*self._owner, tx.now, *params)))]

    def holders(self, prefix: Namespace, among: Sequence[str] | None = None) -> list[str]:
        """Up to two of the app's users, or of those `among`, who have documents within `prefix`."""
        where, params = _within(prefix)
        if among is not None:
            where += f" AND user_id IN ({marks(among) or 'NULL'})"
        with self._db.read() as tx:
            rows = tx.all(
                f"SELECT DISTINCT user_id FROM tk_shelf WHERE app = ? AND user_id > '' {where} "
                "LIMIT 2",
                (self._owner[0], *params, *(among or ())),
            )
        return [user for (user,) in rows]

    def hand_over(self, documents: Sequence[Document], other: "Shelf") -> None:
        """Move documents to another scope, as they are. Where it has one too, the newer stays."""
        with self._db.write() as tx:
            tx.lock("shelf", *self._owner)
            tx.lock("shelf", *other._owner)
            for document in self._fetch(tx, [document.digest for document in documents]):
                digest, where = document.digest, "WHERE app = ? AND user_id = ? AND digest = ?"
                held = next(other._fetch(tx, [digest]), None)
                if held is None or held.updated_at < document.updated_at:
                    tx.run(f"DELETE FROM tk_shelf {where}", (*other._owner, digest))
                    other._erase_texts(tx, [digest])
                    moved = (
                        f"UPDATE tk_shelf SET user_id = ? {where} RETURNING updated_at, expires_at"
                    )
                    times = tx.all(moved, (other._owner[1], *self._owner, digest))[0]
                    for text in self._texts(tx, digest, hidden=False):
                        change = Change(document.namespace, document.key, None, text)
                        items.put(tx, other._collection, [_item(digest, change, *times)])
                tx.run(f"DELETE FROM tk_shelf {where}", (*self._owner, digest))
                self._erase_texts(tx, [digest])

    def erase_named(self, tx: Tx, user: str) -> bool:
        """Erase the documents that name a user. Say if there were any."""
        tx.lock("shelf", *self._owner)
        digests = named(tx, Scope(self._owner[0], user))
        sql = f"DELETE FROM tk_shelf WHERE {_ONE}"
        tx.many(sql, [(*self._owner, digest) for digest in digests])
        self._erase_texts(tx, digests)
        return bool(digests)

    def export_named(self, tx: Tx, user: str) -> Iterator[Exported]:
        """All that `erase_named` would erase."""
        sql = (
            "SELECT namespace, key, value, created_at, updated_at, lifetime, expires_at, by_guest "
            f"FROM tk_shelf WHERE {_ONE}"
        )
        for digest in named(tx, Scope(self._owner[0], user)):
            ((path, key, value, created, updated, lifetime, ends, by_guest),) = tx.all(
                sql, (*self._owner, digest)
            )
            text = "".join(self._texts(tx, digest, hidden=False))
            replaced = [old for old in self._texts(tx, digest, hidden=True) if old != text]
            content = (_labels(path), key.decode(), msgspec.json.decode(value), text, replaced)
            yield Exported(*content, created, updated, lifetime, ends, bool(by_guest))

    def value_of(self, tx: Tx, document: Exported) -> dict[str, Json] | None:
        """The value that is held in that document's place, even if it has expired."""
        value = tx.value(
            f"SELECT value FROM tk_shelf WHERE {_ONE}", (*self._owner, document.digest)
        )
        return None if value is None else msgspec.json.decode(value, type=dict[str, Json])

    def restore(self, tx: Tx, document: Exported) -> bool:
        """Put back an exported document. False if another value has its place."""
        tx.lock("shelf", *self._owner)
        if (held := self.value_of(tx, document)) is not None:
            return held == document.value
        digest, at, ends = document.digest, document.updated_at, document.expires_at
        place = (digest, _path(document.namespace), document.key.encode())
        value = encode_json(document.value, "The value", limits.STATE_VALUE_BYTES)
        times = (document.created_at, at, document.lifetime, ends)
        tx.run(
            f"INSERT INTO tk_shelf (app, user_id, {_COLUMNS}, expires_at, by_guest) "
            f"VALUES ({marks(range(11))})",
            (*self._owner, *place, value, *times, int(document.by_guest)),
        )
        for text in dict.fromkeys(filter(str.strip, [*document.replaced_texts, document.text])):
            item = _item(digest, Change(document.namespace, document.key, None, text), at, ends)
            items.put(tx, self._collection, [replace(item, hidden=text != document.text)])
        return True

    def search(
        self,
        prefix: Namespace,
        query: str | None,
        wanted: Callable[[dict[str, Json]], bool] | None,
        count: int,
    ) -> list[Document]:
        """Up to `count` wanted documents: the query's best matches, then the newest others."""
        with self._db.read() as tx:
            listed = self._list(tx, prefix, None if wanted else count)
        others = (document for document in listed if not wanted or wanted(document.value))
        if not query or not count:
            return list(islice(others, count))
        allowed = list(others)
        keys = None
        if wanted:
            with self._db.read() as tx:
                keys = items.keys_starting(tx, self._collection, [_STEM], hidden=False)
            digests = {document.digest for document in allowed}
            keys = [key for key in keys if _digest_in(key) in digests]
        hits = self._index.search(
            [self._collection],
            query,
            k=min(count, limits.SEARCH_RESULTS),
            filter=Filter(tags={"shelf": _path(prefix) or "."}, keys=keys),
        )
        scope = self._collection.scope
        scores = {_digest_in(items.split_ref(scope, hit.ref or "")[1]): hit.score for hit in hits}
        with self._db.read() as tx:
            found = {document.digest: document for document in self._fetch(tx, list(scores))}
        best = [
            replace(found[digest], score=scores[digest]) for digest in scores if digest in found
        ]
        return [*best, *(document for document in allowed if document.digest not in found)][:count]

    def namespaces(self) -> list[Namespace]:
        with self._db.read() as tx:
            sql = f"SELECT DISTINCT namespace FROM tk_shelf WHERE {_LIVE}"
            return [_labels(path) for (path,) in tx.all(sql, (*self._owner, tx.now))]

    def renew(self, documents: Sequence[Document]) -> None:
        """Start the lifetimes of these documents again."""
        if not (mortal := [document for document in documents if document.lifetime is not None]):
            return
        with self._db.write() as tx:
            tx.lock("shelf", *self._owner)
            for document in mortal:
                if ends := tx.value(
                    f"UPDATE tk_shelf SET expires_at = lifetime + ? WHERE {_LIVE} AND digest = ? "
                    "RETURNING expires_at",
                    (tx.now, *self._owner, tx.now, document.digest),
                ):
                    keys = items.keys_starting(tx, self._collection, [document.digest], False)
                    items.change(tx, self._collection, keys=keys, expires=ends)

    def _texts(self, tx: Tx, digest: str, *, hidden: bool) -> list[str]:
        keys = items.keys_starting(tx, self._collection, [digest], hidden)
        refs = [items.make_ref(self._collection, key) for key in keys]
        return [hit.text for hit in items.resolve(tx, self._collection.scope, refs) if hit]

    def _erase_texts(self, tx: Tx, digests: Sequence[str]) -> None:
        if keys := items.keys_starting(tx, self._collection, digests):
            items.erase(tx, self._collection, keys=keys)

    def _list(self, tx: Tx, prefix: Namespace, limit: int | None) -> Iterator[Document]:
        within, bounds = _within(prefix)
        rows = tx.all(
            f"SELECT {_COLUMNS} FROM tk_shelf WHERE {_LIVE} {within} "
            "ORDER BY updated_at DESC, digest LIMIT ?",
            (*self._owner, tx.now, *bounds, 2**62 if limit is None else limit),
        )
        return map(_document, rows)

    def _fetch(self, tx: Tx, digests: Sequence[str]) -> Iterator[Document]:
        for start in range(0, len(digests), _BATCH):
            batch = digests[start : start + _BATCH]
            sql = f"SELECT {_COLUMNS} FROM tk_shelf WHERE {_LIVE} AND digest IN ({marks(batch)})"
            yield from map(_document, tx.all(sql, (*self._owner, tx.now, *batch)))


def names(user: str, namespace: Namespace, key: str) -> bool:
    """Whether LangGraph's convention makes a document of no user that user's.

    A key such as "1" may be any record's, so it counts only under a label such as "users".
    """
    return user in namespace or (key == user and any(map(_OF_USERS.search, namespace)))


def named(tx: Tx, scope: Scope) -> list[str]:
    """The digests of the documents of no user that erasure and export take for this user's."""
    rows = tx.all(
        "SELECT digest, namespace, key FROM tk_shelf WHERE app = ? AND user_id = ? AND shared = 0",
        (scope.app, ""),
    )
    return sorted(d for d, path, key in rows if names(scope.user, _labels(path), key.decode()))


def _path(namespace: Namespace) -> str:
    return check_id(".".join(namespace) + ".", "namespace") if namespace else ""


def _within(prefix: Namespace) -> tuple[str, tuple[str, ...]]:
    """The SQL condition for the namespaces that start with `prefix`, and its parameters."""
    if not (path := _path(prefix)):
        return "", ()
    return "AND namespace >= ? AND namespace < ?", (path, path[:-1] + "/")  # "/" follows ".".


def _labels(path: str) -> Namespace:
    return tuple(path.split(".")[:-1])


def _digest(namespace: Namespace, key: str) -> str:
    """Names a document in its table and in the search index."""
    name = f"{_path(namespace)}\0{check_id('=' + key, 'key')}"
    return _STEM + hashlib.sha256(name.encode()).hexdigest()[:32]


def _digest_in(key: str) -> str:
    """Of an item's key. Version 1's keys are the digest alone."""
    return key.partition(".")[0]


def _item(digest: str, change: Change, now: int, ends: int | None) -> Item:
    depths = range(1, len(change.namespace) + 1)
    tags = {"shelf": [".", *(_path(change.namespace[:depth]) for depth in depths)]}
    details = {"key": change.key, "namespace": ".".join(change.namespace)}
    text = clean_text(change.text)
    # A quote shows the text and its day, so an item with another of either needs another key.
    version = hashlib.sha256(f"{now // _DAY}:{text}".encode()).hexdigest()[:16]
    return Item(
        f"{digest}.{version}", "fact", text, at=now, tags=tags, details=details, expires=ends
    )


def _document(row: Row) -> Document:
    digest, path, key, value, created, updated, lifetime = row
    times = from_micros(created), from_micros(updated)
    value = msgspec.json.decode(value)
    return Document(digest, _labels(path), key.decode(), value, *times, lifetime)
