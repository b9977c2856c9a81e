"""Stores and reads documents, their versions, their chunks and their commands' receipts.

There are no joins here. Until PostgreSQL has statistics for a newly filled scope, it takes the
scope for one row, and would scan all its versions once for each document.
"""

import os
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from threadkeep.db import Row, Tx, marks
from threadkeep.errors import CommandConflictError, ConflictError
from threadkeep.knowledge.drafts import Body, Draft, hash_of
from threadkeep.knowledge.records import Document, Receipt, Status
from threadkeep.pages import Page, fetch_size, page_of, read_cursor
from threadkeep.parsers.chunks import Chunk
from threadkeep.scope import Scope
from threadkeep.search import Collection, Group, Item, items
from threadkeep.search.item_format import DOCUMENTS
from threadkeep.values import Json, from_micros

_TABLES = ("tk_documents", "tk_document_versions", "tk_document_commands", "tk_overruled_files")
# As `tk_documents_by_file` has them.
_FILE_NAME = "substr(name, length(rtrim(name, replace(name, '/', ''))) + 1)"
_FROM_FILE = "(stamp IS NOT NULL OR file_hash IS NOT NULL)"
_MOST_NAMESAKES = 5_000
_BY_KEY = "app = ? AND user_id = ? AND key = ?"
_BY_UID = "app = ? AND user_id = ? AND uid = ?"
_COLUMNS = (
    "key, namespace, name, uid, version, deleted, fingerprint, stamp, digest, content, chunks, "
    "expires_at, file_hash"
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
    file_hash: str | None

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
    return Collection(scope, DOCUMENTS)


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


def of_files(tx: Tx, scope: Scope, namespace: str, filenames: Sequence[str]) -> list[Stored]:
    """The documents that came from files of these names in any folder, deleted ones too."""
    if not filenames:
        return []
    rows = tx.all(
        f"{SELECT} AND {_FILE_NAME} IN ({marks(filenames)}) AND {_FROM_FILE} AND namespace = ? "
        "LIMIT ?",
        (scope.app, scope.user, *filenames, namespace, _MOST_NAMESAKES),
    )
    return sorted((Stored(*row) for row in rows), key=lambda stored: stored.name)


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
    if not is_known(draft, stored):
        signs = (draft.fingerprint, draft.stamp, draft.file_hash or stored.file_hash)
        tx.run(
            f"UPDATE tk_documents SET fingerprint = ?, stamp = ?, file_hash = ? WHERE {_BY_KEY}",
            (*signs, scope.app, scope.user, stored.key),
        )
    if draft.moved_from == stored.fingerprint and (uri := draft.options.source_uri):
        tx.run(
            f"UPDATE tk_document_versions SET source_uri = ? WHERE {_BY_UID} AND version = ?",
            (uri.encode(), scope.app, scope.user, stored.uid, stored.version),
        )
        [moved] = latest(tx, scope, [stored])
        if stored.chunks:
            items.describe(tx, collection(scope), _group(stored, uri, moved.title, moved.metadata))


def is_known(draft: Draft, stored: Stored) -> bool:
    """Whether the row already says how the draft came."""
    same = (draft.fingerprint, draft.stamp) == (stored.fingerprint, stored.stamp)
    return same and draft.file_hash in (None, stored.file_hash)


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
        draft.file_hash or (old.file_hash if old else None),
    )


def _group(new: Stored, uri: str | None, title: str | None, metadata: dict[str, Json]) -> Group:
    details = {
        "document_id": new.name,
        "namespace": new.namespace,
        "version": new.version,
        "digest": new.digest,
        "source_uri": uri,
        "title": title,
    }
    return Group(_group_key(new.uid, new.version), details, metadata)


def chunk_items(new: Stored, draft: Draft, body: Body, at: int) -> list[Item]:
    group = _group(new, draft.options.source_uri, body.title, body.metadata)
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
            tags={**tags, "file": file} if (file := chunk.part.file or draft.filename) else tags,
            details=_whereabouts(chunk),
            expires=new.expires,
        )
        for number, chunk in enumerate(body.chunks)
    ]


def _whereabouts(chunk: Chunk) -> dict[str, Json]:
    """The fields of its hit that say where a chunk is."""
    part = chunk.part
    given = {"file": part.file, "page": part.page, "slide": part.slide, "sheet": part.sheet}
    place = {name: value for name, value in given.items() if value}
    numbers = {str(part.unit): chunk.numbers} if part.unit else {}
    table = {"in_table": True} if chunk.in_table else {}
    span = {"heading": chunk.heading, "start": chunk.start, "end": chunk.end}
    return {**span, **place, **numbers, **table}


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


def ref_prefix(scope: Scope, stored: Stored) -> str:
    """How the `ref` of each chunk starts, in every version."""
    return items.make_ref(collection(scope), f"{stored.uid}.")


def erase_scope(tx: Tx, scope: Scope) -> None:
    """Remove a scope's documents. Their chunks go with the scope's part of the index."""
    lock(tx, scope)
    for table in _TABLES:
        tx.run(f"DELETE FROM {table} WHERE app = ? AND user_id = ?", (scope.app, scope.user))


def _group_key(uid: str, version: int) -> str:
    return f"{uid}.{version}"


_FIELDS = "uid, version, digest, source_uri, title, metadata, chunks, pages, created_at, expires_at"
_VERSIONS = "FROM tk_document_versions WHERE app = ? AND user_id = ?"
_PER_QUERY = 500


def get(tx: Tx, scope: Scope, namespace: str, name: str, version: int | None) -> Document | None:
    stored = find_one(tx, scope, namespace, name)
    if stored is None or (stored.deleted and version is None):
        return None
    row = tx.one(
        f"SELECT {_FIELDS}, text {_VERSIONS} AND uid = ? AND version = ?",
        (scope.app, scope.user, stored.uid, version or stored.version),
    )
    return _describe(stored, row[:-1], row[-1].decode()) if row else None


def versions(tx: Tx, scope: Scope, namespace: str, name: str) -> list[Document]:
    if (stored := find_one(tx, scope, namespace, name)) is None:
        return []
    sql = f"SELECT {_FIELDS} {_VERSIONS} AND uid = ? ORDER BY version"
    return [_describe(stored, row) for row in tx.all(sql, (scope.app, scope.user, stored.uid))]


def list_documents(
    tx: Tx, scope: Scope, namespace: str | None, limit: int | None, after: str | None
) -> Page[Document]:
    start = ("", "") if after is None else read_cursor(after, tuple[str, str])
    within = [] if namespace is None else [namespace]
    rows = tx.all(
        f"{SELECT} AND deleted = 0 AND (name, key) > (?, ?) {'AND namespace = ?' * len(within)} "
        "ORDER BY name, key LIMIT ?",
        (scope.app, scope.user, *start, *within, fetch_size(limit)),
    )
    page = page_of([Stored(*row) for row in rows], limit, lambda s: s, lambda s: (s.name, s.key))
    return Page(latest(tx, scope, page), page.next)


def files_between(
    tx: Tx, scope: Scope, namespace: str, after: str, before: str, limit: int
) -> list[Document]:
    """The live documents that came from files and have ids in a range, in order of id."""
    rows = tx.all(
        f"{SELECT} AND deleted = 0 AND name > ? AND name < ? AND namespace = ? "
        "AND stamp IS NOT NULL ORDER BY name LIMIT ?",
        (scope.app, scope.user, after, before, namespace, limit),
    )
    return latest(tx, scope, [Stored(*row) for row in rows])


def count_under(tx: Tx, scope: Scope, namespace: str, prefix: str, most: int) -> int:
    """How many live documents, up to `most`, have ids in a folder."""
    sql = f"{SELECT} AND deleted = 0 AND name > ? AND name < ? AND namespace = ? LIMIT ?"
    params = (scope.app, scope.user, prefix, after_folder(prefix), namespace, most)
    return int(tx.value(f"SELECT count(*) FROM ({sql}) d", params))


def after_folder(prefix: str) -> str:
    """The first id that sorts after all those that start with `prefix`, which ends in a slash."""
    return prefix[:-1] + chr(ord("/") + 1)


def latest(tx: Tx, scope: Scope, documents: Sequence[Stored]) -> list[Document]:
    described = []
    for start in range(0, len(documents), _PER_QUERY):
        some = documents[start : start + _PER_QUERY]
        numbers = {stored.version for stored in some}
        rows = tx.all(
            f"SELECT {_FIELDS} {_VERSIONS} AND uid IN ({marks(some)}) "
            f"AND version IN ({marks(numbers)})",
            (scope.app, scope.user, *(stored.uid for stored in some), *numbers),
        )
        found = {row[:2]: row for row in rows}
        described += [_describe(stored, found[stored.uid, stored.version]) for stored in some]
    return described


def _describe(stored: Stored, row: Row, text: str | None = None) -> Document:
    _, version, digest, uri, title, metadata, chunks, pages, at, expires = row
    return Document(
        id=stored.name,
        namespace=stored.namespace,
        version=version,
        digest=digest,
        source_uri=None if uri is None else uri.decode(),
        title=None if title is None else title.decode(),
        metadata=msgspec.json.decode(metadata),
        chunks=chunks,
        pages=pages,
        created_at=from_micros(at),
        expires_at=None if expires is None else from_micros(expires),
        text=text,
    )


def replay(tx: Tx, scope: Scope, draft: Draft) -> Receipt | None:
    """The original receipt, if the draft's command has already taken effect."""
    if (command_id := draft.options.command_id) is None:
        return None
    row = tx.one(
        "SELECT request, receipt FROM tk_document_commands "
        "WHERE app = ? AND user_id = ? AND command_id = ?",
        (scope.app, scope.user, command_id),
    )
    if row is None:
        return None
    if row[0] != _request(draft):
        use = "with another request" if row[0] else "for a document that has since been erased"
        raise CommandConflictError(f"The command id {command_id!r} was used {use}. Use a new one.")
    return msgspec.json.decode(row[1], type=Receipt)


def record(tx: Tx, scope: Scope, draft: Draft, uid: str, receipt: Receipt) -> None:
    if (command_id := draft.options.command_id) is not None:
        tx.run(
            "INSERT INTO tk_document_commands (app, user_id, command_id, uid, request, receipt) "
            "VALUES (?, ?, ?, ?, ?, ?)",
            (scope.app, scope.user, command_id, uid, _request(draft), msgspec.json.encode(receipt)),
        )


def _request(draft: Draft) -> str:
    options = draft.options
    return hash_of(options.namespace, draft.name, draft.fingerprint, options.expected_version)
