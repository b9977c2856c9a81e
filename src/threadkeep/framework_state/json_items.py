"""JSON documents by namespace and key, with optional lifetimes and searchable text."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from itertools import islice
from typing import TypeAlias

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from threadkeep import limits
from threadkeep.db import Row, Tx, marks
from threadkeep.scope import Scope, check_id
from threadkeep.search import Collection, Filter, Index, Item, items
from threadkeep.values import Json, clean_text, encode_json, from_micros

Namespace: TypeAlias = tuple[str, ...]
"""Labels, none of which is empty or holds a full stop."""

_COLUMNS = "digest, namespace, key, value, created_at, updated_at, lifetime"
_LIVE = "app = ? AND user_id = ? AND (expires_at IS NULL OR expires_at > ?)"
_BATCH = 500


class Change(Struct, frozen=True):
    """A document to store, or with no value, to delete. Without `text` no query matches it."""

    namespace: Namespace
    key: str
    value: dict[str, Json] | None
    text: str = ""
    lifetime: int | None = None
    """In microseconds."""


class Document(Struct, frozen=True):
    digest: str
    namespace: Namespace
    key: str
    value: dict[str, Json]
    created_at: datetime
    updated_at: datetime
    lifetime: int | None
    score: float | None = None


class Shelf:
    """One scope's documents. A user's are part of their memory, and the app's are not recalled."""

    def __init__(self, index: Index, scope: Scope) -> None:
        self._index, self._db, self._owner = index, index.db, (scope.app, scope.user)
        self._collection = Collection(scope, "memory" if scope.user else "shelf")

    def get(self, namespace: Namespace, key: str) -> Document | None:
        with self._db.read() as tx:
            return next(self._fetch(tx, [_digest(namespace, key)]), None)

    def change(self, changes: Sequence[Change]) -> None:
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
            if erased:
                tx.owe_scrub()
            unsearchable = [digest for (digest,) in erased]
            for digest, value in values.items():
                change = latest[digest]
                ends = None if change.lifetime is None else tx.now + change.lifetime
                place = (digest, _path(change.namespace), change.key.encode())
                rows.append((*self._owner, *place, value, tx.now, tx.now, change.lifetime, ends))
                if change.text.strip():
                    searchable.append(_item(digest, change, tx.now, ends))
                else:
                    unsearchable.append(digest)
            tx.many(
                f"INSERT INTO tk_shelf (app, user_id, {_COLUMNS}, expires_at) "
                f"VALUES ({marks(range(10))}) ON CONFLICT (app, user_id, digest) DO UPDATE SET "
                "value = excluded.value, updated_at = excluded.updated_at, "
                "lifetime = excluded.lifetime, expires_at = excluded.expires_at",
                rows,
            )
            if unsearchable:
                items.erase(tx, self._collection, keys=unsearchable)
            items.put(tx, self._collection, searchable)
        if erased:
            self._db.scrub()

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
        keys = [document.digest for document in allowed] if wanted else None
        hits = self._index.search(
            [self._collection],
            query,
            k=min(count, limits.SEARCH_RESULTS),
            filter=Filter(tags={"shelf": _path(prefix) or "."}, keys=keys),
        )
        scope = self._collection.scope
        scores = {items.split_ref(scope, hit.ref or "")[1]: hit.score for hit in hits}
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
                    items.change(tx, self._collection, keys=[document.digest], expires=ends)

    def _list(self, tx: Tx, prefix: Namespace, limit: int | None) -> Iterator[Document]:
        path = _path(prefix)
        # "/" is the character after ".".
        bounds = (path, path[:-1] + "/") if prefix else ()
        within = "AND namespace >= ? AND namespace < ?" if prefix else ""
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


def _path(namespace: Namespace) -> str:
    return check_id(".".join(namespace) + ".", "namespace") if namespace else ""


def _labels(path: str) -> Namespace:
    return tuple(path.split(".")[:-1])


def _digest(namespace: Namespace, key: str) -> str:
    """Names a document in its table and in the search index."""
    name = f"{_path(namespace)}\0{check_id('=' + key, 'key')}"
    return "shelf_" + hashlib.sha256(name.encode()).hexdigest()[:32]


def _item(digest: str, change: Change, now: int, ends: int | None) -> Item:
    depths = range(1, len(change.namespace) + 1)
    tags = {"shelf": [".", *(_path(change.namespace[:depth]) for depth in depths)]}
    details = {"key": change.key, "namespace": ".".join(change.namespace)}
    text = clean_text(change.text)
    return Item(digest, "fact", text, at=now, tags=tags, details=details, expires=ends)


def _document(row: Row) -> Document:
    digest, path, key, value, created, updated, lifetime = row
    times = from_micros(created), from_micros(updated)
    value = msgspec.json.decode(value)
    return Document(digest, _labels(path), key.decode(), value, *times, lifetime)
