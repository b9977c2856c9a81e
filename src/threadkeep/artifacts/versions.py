"""The rows that give blobs a name, an owner and a version."""

import re
from collections.abc import Sequence
from datetime import datetime

import msgspec
from msgspec import Struct

from threadkeep.artifacts import blobs
from threadkeep.artifacts.blobs import Blob
from threadkeep.db import Row, Tx, marks
from threadkeep.pages import Page, fetch_size, page_of, read_cursor
from threadkeep.scope import Scope
from threadkeep.sessions.heads import Head
from threadkeep.values import Json, from_micros

RESULT_PREFIX = "tool-result-"
"""With 16 digits of its SHA-256, names a tool result that is too large for the log."""
_RESULT_NAME = re.compile(rb"%b[0-9a-f]{16}" % RESULT_PREFIX.encode())
_IS_RESULT = (
    f"substr(name, 1, {len(RESULT_PREFIX)}) = '{RESULT_PREFIX}' "
    f"AND length(name) = {len(RESULT_PREFIX) + 16}"
)


class ArtifactInfo(Struct, frozen=True):
    """One version of an artifact, without its bytes. `sha256` is in hex."""

    name: str
    version: int
    mime_type: str
    size: int
    sha256: str
    created_at: datetime
    metadata: dict[str, Json]


class Owner(Struct, frozen=True):
    """A scope, or one of its sessions at a revision."""

    scope: Scope
    session: int = 0
    position: int = 0

    @property
    def params(self) -> tuple[str, str, int]:
        return self.scope.app, self.scope.user, self.session


_OWNER = "app = ? AND user_id = ? AND session = ?"
_INFO = "name, version, mime_type, size, sha256, created_at, metadata"
_INSERT = f"INSERT INTO tk_artifacts (app, user_id, session, blob, position, {_INFO})"
_WITH_BLOB = (
    f"SELECT {_INFO}, blob, (SELECT key FROM tk_blobs WHERE id = blob), position FROM tk_artifacts"
)


def _blob(row: Row) -> Blob:
    return Blob(row[7], row[8], row[3], row[4])


def _info(row: Row) -> ArtifactInfo:
    name, version, mime_type, size, sha256, created_at, metadata = row[:7]
    created = from_micros(created_at)
    return ArtifactInfo(
        name, version, mime_type, size, sha256, created, msgspec.json.decode(metadata)
    )


def add(
    tx: Tx,
    owner: Owner,
    name: str,
    blob: Blob,
    mime_type: str,
    metadata: bytes,
    at: int | None = None,
) -> ArtifactInfo:
    """Make `blob` the next version of `name`. The owner must be locked."""
    facts = (mime_type, blob.size, blob.sha256, tx.now if at is None else at, metadata)
    version = tx.value(
        f"{_INSERT} VALUES (?, ?, ?, ?, ?, ?, coalesce((SELECT version FROM tk_artifacts "
        f"WHERE {_OWNER} AND name = ? ORDER BY version DESC LIMIT 1), 0) + 1, ?, ?, ?, ?, ?) "
        "RETURNING version",
        (*owner.params, blob.id, owner.position, name, *owner.params, name, *facts),
    )
    return _info((name, version, *facts))


def find(tx: Tx, owner: Owner, name: str, version: int | None) -> tuple[ArtifactInfo, Blob] | None:
    """A given version, or the latest."""
    row = tx.one(
        f"{_WITH_BLOB} WHERE {_OWNER} AND name = ? AND version BETWEEN ? AND ? "
        "ORDER BY version DESC LIMIT 1",
        (*owner.params, name, version or 1, version or 2**62),
    )
    return None if row is None else (_info(row), _blob(row))


def history(tx: Tx, owner: Owner, name: str) -> list[ArtifactInfo]:
    sql = f"SELECT {_INFO} FROM tk_artifacts WHERE {_OWNER} AND name = ? ORDER BY version"
    return [_info(row) for row in tx.all(sql, (*owner.params, name))]


def everything(tx: Tx, owner: Owner) -> list[tuple[ArtifactInfo, Blob, int]]:
    """Every version of every name, in order, each with its position."""
    rows = tx.all(f"{_WITH_BLOB} WHERE {_OWNER} ORDER BY name, version", owner.params)
    return [(_info(row), _blob(row), row[9]) for row in rows]


def latest(tx: Tx, owner: Owner, limit: int | None, after: str | None) -> Page[ArtifactInfo]:
    """The latest version of each name, by name."""
    rows = tx.all(
        f"SELECT {_INFO} FROM tk_artifacts a WHERE {_OWNER} AND name > ? AND NOT EXISTS ("
        "SELECT 1 FROM tk_artifacts b WHERE b.app = a.app AND b.user_id = a.user_id "
        "AND b.session = a.session AND b.name = a.name AND b.version = a.version + 1"
        ") ORDER BY name LIMIT ?",
        (*owner.params, "" if after is None else read_cursor(after, str), fetch_size(limit)),
    )
    return page_of(rows, limit, _info, lambda row: row[0])


def blobs_of(tx: Tx, scope: Scope | None) -> list[Blob]:
    """The blobs that a scope's artifacts use, or the whole database's, each once."""
    where = "" if scope is None else "WHERE a.app = ? AND a.user_id = ?"
    rows = tx.all(
        "SELECT DISTINCT a.blob, b.key, a.size, a.sha256 FROM tk_artifacts a "
        f"JOIN tk_blobs b ON b.id = a.blob {where} ORDER BY a.blob",
        () if scope is None else (scope.app, scope.user),
    )
    return [Blob(*row) for row in rows]


def share_with_fork(tx: Tx, source: Head, fork: Head) -> None:
    """Give a new fork the versions that existed at its fork point. No bytes are copied."""
    tx.run(
        f"{_INSERT} SELECT app, user_id, ?, blob, position, {_INFO} FROM tk_artifacts "
        f"WHERE {_OWNER} AND position <= ?",
        (fork.id, source.app, source.user_id, source.id, fork.base),
    )


def results_before(tx: Tx, head: Head, position: int) -> list[str]:
    """The names of the large tool results that a session set aside before a position."""
    sql = (
        f"SELECT DISTINCT name FROM tk_artifacts WHERE {_OWNER} AND {_IS_RESULT} AND position <= ?"
    )
    return [name for (name,) in tx.all(sql, (head.app, head.user_id, head.id, position))]


def sessions_with_results(tx: Tx, scope: Scope) -> set[int]:
    sql = f"SELECT session FROM tk_artifacts WHERE app = ? AND user_id = ? AND {_IS_RESULT}"
    return {id for (id,) in tx.all(sql, (scope.app, scope.user))}


def results_of(tx: Tx, head: Head) -> list[tuple[str, Blob]]:
    """The name and the bytes of each large tool result of a session."""
    sql = f"{_WITH_BLOB} WHERE {_OWNER} AND {_IS_RESULT}"
    return [(row[0], _blob(row)) for row in tx.all(sql, (head.app, head.user_id, head.id))]


def results_named(message: bytes) -> set[str]:
    """The large tool results that a stored message refers to."""
    return {name.decode() for name in _RESULT_NAME.findall(message)}


# Forks share blobs, so whoever deletes versions holds `forks.lock_family`, and sweeps afterwards.


def delete(tx: Tx, owner: Owner, name: str) -> bool:
    return _delete(tx, f"{_OWNER} AND name = ?", (*owner.params, name))


def erase_results(tx: Tx, head: Head, names: Sequence[str] = ()) -> None:
    """Erase a session's large tool results: those with these names, or all."""
    chosen = f"name IN ({marks(names)})" if names else _IS_RESULT
    _delete(tx, f"{_OWNER} AND {chosen}", (head.app, head.user_id, head.id, *names))


def erase_session(tx: Tx, head: Head) -> None:
    _delete(tx, _OWNER, (head.app, head.user_id, head.id))
    blobs.stop_uploads(tx, head.scope, head.id)


def erase_scope(tx: Tx, scope: Scope) -> None:
    _delete(tx, "app = ? AND user_id = ?", (scope.app, scope.user))
    blobs.stop_uploads(tx, scope, None)


def _delete(tx: Tx, where: str, params: Row) -> bool:
    gone = tx.all(f"DELETE FROM tk_artifacts WHERE {where} RETURNING blob, size", params)
    blobs.release(tx, dict(gone))
    return bool(gone)
