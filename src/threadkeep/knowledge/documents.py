"""Writes documents and their versions, and their chunks in the search index."""

import os
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from threadkeep.db import Tx, marks
from threadkeep.errors import ConflictError
from threadkeep.knowledge.drafts import Body, Draft, hash_of
from threadkeep.knowledge.records import Receipt, Status
from threadkeep.scope import Scope
from threadkeep.search import Collection, Group, Item, items

_BY_KEY = "app = ? AND user_id = ? AND key = ?"
_BY_UID = "app = ? AND user_id = ? AND uid = ?"
_COLUMNS = (
    "key, namespace, name, uid, version, deleted, fingerprint, stamp, digest, content, chunks, "
    "expires_at"
)
SELECT = f"SELECT {_COLUMNS} FROM tk_documents WHERE app = ? AND user_id = ?"
"""Gives the fields of `Stored` for a scope."""
_REPLACE = ", ".join(f"{name} = excluded.{name}" for name in _COLUMNS.split(", ")[4:])


class Stored(Struct, frozen=True):
    """A document's row. `tk_documents` explains the fields."""

    key: str
    namespace: str
    name: str
    uid: str
    version: int
    deleted: int
    fingerprint: str
    stamp: str | None
    digest: str
    content: str
    chunks: int
    expires: int | None

    def receipt(self, status: Status, warnings: tuple[str, ...] = ()) -> Receipt:
        return Receipt(
            id=self.name,
            namespace=self.namespace,
            version=self.version,
            digest=self.digest,
            status=status,
            chunks=self.chunks,
            warnings=warnings,
        )


def collection(scope: Scope) -> Collection:
    return Collection(scope, "documents")


def lock(tx: Tx, scope: Scope) -> None:
    """Every writer of a scope's documents takes this first."""
    tx.lock("documents", scope.app, scope.user)


def find(tx: Tx, scope: Scope, namespace: str, names: Sequence[str]) -> dict[str, Stored]:
    """The documents of these names, deleted ones too."""
    if not names:
        return {}
    rows = tx.all(
        f"{SELECT} AND key IN ({marks(names)})",
        (scope.app, scope.user, *(hash_of(namespace, name) for name in names)),
    )
    return {row[2]: Stored(*row) for row in rows}


def find_one(tx: Tx, scope: Scope, namespace: str, name: str) -> Stored | None:
    return find(tx, scope, namespace, [name]).get(name)


def check_version(name: str, stored: Stored | None, expected: int | None) -> None:
    actual = 0 if stored is None or stored.deleted else stored.version
    if expected is not None and expected != actual:
        state = f"is at version {actual}" if actual else "does not exist"
        raise ConflictError(
            f"The document {name!r} {state}, but expected_version is {expected}. "
            "Read it again, then retry."
        )


def touch(tx: Tx, scope: Scope, stored: Stored, draft: Draft) -> None:
    """Remember how an unchanged document came this time, to know it sooner the next."""
    if (stored.fingerprint, stored.stamp) != (draft.fingerprint, draft.stamp):
        tx.run(
            f"UPDATE tk_documents SET fingerprint = ?, stamp = ? WHERE {_BY_KEY}",
            (draft.fingerprint, draft.stamp, scope.app, scope.user, stored.key),
        )


def succeed(old: Stored | None, draft: Draft, body: Body) -> Stored:
    """The row that a document will have once `body` is its latest version."""
    namespace = draft.options.namespace
    return Stored(
        hash_of(namespace, draft.name),
        namespace,
        draft.name,
        old.uid if old else os.urandom(9).hex(),
        old.version + 1 if old else 1,
        0,
        draft.fingerprint,
        draft.stamp,
        body.digest,
        body.content,
        len(body.chunks),
        draft.options.expires,
    )


def chunk_items(new: Stored, draft: Draft, body: Body, at: int) -> list[Item]:
    details = {
        "document_id": new.name,
        "namespace": new.namespace,
        "version": new.version,
        "digest": new.digest,
        "source_uri": draft.options.source_uri,
        "title": body.title,
    }
    group = Group(_group_key(new.uid, new.version), details, body.metadata)
    tags = {"namespace": new.namespace, "document": new.name}
    return [
        Item(
            f"{group.key}.{number}",
            "document",
            chunk.text,
            group=group,
            position=number,
            at=at,
            context=chunk.context,
            tags=tags,
            details={
                "heading": chunk.heading,
                "page": chunk.page,
                "start": chunk.start,
                "end": chunk.end,
            },
            expires=new.expires,
        )
        for number, chunk in enumerate(body.chunks)
    ]


def insert(tx: Tx, scope: Scope, new: Stored, draft: Draft, body: Body, at: int) -> None:
    """Store the rows of a new version. Its chunks are the caller's to put."""
    head = (scope.app, scope.user, *msgspec.structs.astuple(new))
    tx.run(
        f"INSERT INTO tk_documents (app, user_id, {_COLUMNS}) VALUES ({marks(head)}) "
        f"ON CONFLICT (app, user_id, key) DO UPDATE SET {_REPLACE}",
        head,
    )
    labels = (draft.options.source_uri, body.title)
    row = (
        *(scope.app, scope.user, new.uid, new.version, new.digest, new.chunks, body.pages, at),
        new.expires,
        *(None if label is None else label.encode() for label in labels),
        *(msgspec.json.encode(body.metadata), body.text),
    )
    tx.run(
        "INSERT INTO tk_document_versions (app, user_id, uid, version, digest, chunks, pages, "
        f"created_at, expires_at, source_uri, title, metadata, text) VALUES ({marks(row)})",
        row,
    )


def hide(tx: Tx, scope: Scope, outdated: Sequence[Stored]) -> None:
    """Take these versions out of search. References to them still resolve."""
    if outdated:
        groups = [_group_key(stored.uid, stored.version) for stored in outdated]
        items.change(tx, collection(scope), groups=groups, hidden=True)


def delete(tx: Tx, scope: Scope, doomed: Sequence[Stored]) -> None:
    keys = [(scope.app, scope.user, stored.key) for stored in doomed]
    tx.many(f"UPDATE tk_documents SET deleted = 1 WHERE {_BY_KEY}", keys)
    hide(tx, scope, doomed)


def erase(tx: Tx, scope: Scope, stored: Stored) -> None:
    owned = (scope.app, scope.user, stored.uid)
    tx.run(f"DELETE FROM tk_documents WHERE {_BY_KEY}", (scope.app, scope.user, stored.key))
    tx.run(f"DELETE FROM tk_document_versions WHERE {_BY_UID}", owned)
    tx.run(f"UPDATE tk_document_commands SET request = NULL, receipt = NULL WHERE {_BY_UID}", owned)
    groups = [_group_key(stored.uid, version) for version in range(1, stored.version + 1)]
    items.erase(tx, collection(scope), groups=groups)


def erase_scope(tx: Tx, scope: Scope) -> None:
    """Remove a scope's documents. Their chunks go with the scope's part of the index."""
    lock(tx, scope)
    for table in ("tk_documents", "tk_document_versions", "tk_document_commands"):
        tx.run(f"DELETE FROM {table} WHERE app = ? AND user_id = ?", (scope.app, scope.user))


def _group_key(uid: str, version: int) -> str:
    return f"{uid}.{version}"
