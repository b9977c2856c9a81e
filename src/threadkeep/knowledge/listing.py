"""Reads documents and their versions.

There are no joins here. Until PostgreSQL has statistics for a newly filled scope, it takes the
scope for one row, and would scan all its versions once for each document.
"""

from collections.abc import Sequence

import msgspec

from threadkeep.db import Row, Tx, marks
from threadkeep.knowledge.documents import SELECT, Stored, find_one
from threadkeep.knowledge.records import Document
from threadkeep.paging import Page, fetch_size, page_of, read_cursor
from threadkeep.scope import Scope
from threadkeep.values import from_micros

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
