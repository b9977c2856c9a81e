"""The head of a session: the one row that every writer locks, and that listings read."""

import os
from collections.abc import Sequence
from datetime import datetime

import msgspec
from msgspec import Struct

from threadkeep.db import Query, Row, Tx, marks
from threadkeep.errors import NotFoundError, SessionArchivedError
from threadkeep.pages import Page, fetch_size, page_of, read_cursor
from threadkeep.scope import Scope, SessionKey
from threadkeep.usage import Usage
from threadkeep.values import Json, from_micros

SPAN = 2**32
"""Entries, runs and events have the id `session * SPAN + number`."""

_decode_usage = msgspec.json.Decoder(Usage).decode
_NO_USAGE = msgspec.json.encode(Usage())


class Head(Struct):
    """A row of `tk_sessions`, which explains the fields. Change a locked one, then `save` it."""

    id: int
    app: str
    user_id: str
    name: str | None
    revision: int
    floor: int
    parent: int | None
    base: int
    unread: int
    epoch: int
    private: int
    archived: int
    unindexed: int
    runs: int
    events: int
    created_at: int
    updated_at: int
    salt: bytes
    audit_head: bytes
    usage: bytes
    pins: bytes

    @property
    def scope(self) -> Scope:
        return Scope(self.app, self.user_id)

    @property
    def total_usage(self) -> Usage:
        return _decode_usage(self.usage)

    @property
    def pinned(self) -> list[int]:
        return msgspec.json.decode(self.pins, type=list[int])

    def row_id(self, number: int) -> int:
        """The id of this session's entry, run or event with that number."""
        return self.id * SPAN + number

    @property
    def id_range(self) -> tuple[int, int]:
        """The bounds, both included, of the ids of its entries, runs and events."""
        return self.row_id(0), self.row_id(SPAN - 1)

    def check_writable(self) -> None:
        if self.archived:
            raise SessionArchivedError(
                f"The session {self.name!r} is archived. Call unarchive() to continue it."
            )


class SessionInfo(Struct, frozen=True):
    """A session as a listing shows it. Continue it with `user.session(info.id)`."""

    id: str
    user: str | None
    revision: int
    created_at: datetime
    updated_at: datetime
    archived: bool
    private: bool
    usage: Usage
    metadata: dict[str, Json]


COLUMNS = ", ".join(Head.__struct_fields__)
_BY_KEY = "FROM tk_sessions WHERE app = ? AND user_id = ? AND name = ?"
ID_BY_KEY = f"(SELECT id {_BY_KEY})"
_FIND = f"SELECT {COLUMNS} {_BY_KEY}"
_LOCK = _FIND + " {for_update}"
_FIND_ID = f"SELECT {COLUMNS} FROM tk_sessions WHERE id = ?"
_LOCK_ID = _FIND_ID + " {for_update}"


def ancestry(more: str = "TRUE") -> str:
    """SQL that defines `chain`: a session, given as a parameter, and its ancestors while `more`.

    Each row stores the positions (base, top] of that session. Subqueries find each parent by its
    key; given a join, PostgreSQL may scan the whole table at every step.
    """
    of_parent = "(SELECT s.{} FROM tk_sessions s WHERE s.id = chain.parent)".format
    return f"""
        WITH RECURSIVE chain (id, parent, base, top) AS (
            SELECT id, parent, base, revision FROM tk_sessions WHERE id = ?
            UNION ALL
            SELECT chain.parent, {of_parent("parent")}, {of_parent("base")}, chain.base
            FROM chain WHERE chain.parent IS NOT NULL AND {more}
        )
    """


def by_key(key: SessionKey, *, lock: bool) -> Query:
    return _LOCK if lock else _FIND, (key.scope.app, key.scope.user, key.name)


def by_id(id: int, *, lock: bool) -> Query:
    return _LOCK_ID if lock else _FIND_ID, (id,)


def find(tx: Tx, key: SessionKey, *, lock: bool = False) -> Head | None:
    row = tx.one(*by_key(key, lock=lock))
    return None if row is None or key.head not in (None, row[0]) else Head(*row)


def find_by_id(tx: Tx, id: int, *, lock: bool = False) -> Head | None:
    row = tx.one(*by_id(id, lock=lock))
    return None if row is None else Head(*row)


def create(tx: Tx, key: SessionKey) -> Head | None:
    """A new, locked session, or None if the name is taken."""
    salt, scope = os.urandom(16), key.scope
    row = tx.one(
        "INSERT INTO tk_sessions (app, user_id, name, created_at, updated_at, salt, audit_head, "
        "usage, pins, metadata) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) "
        f"ON CONFLICT DO NOTHING RETURNING {COLUMNS}",
        (scope.app, scope.user, key.name, tx.now, tx.now, salt, salt, _NO_USAGE, b"[]", b"{}"),
    )
    return None if row is None else Head(*row)


def lock(tx: Tx, key: SessionKey) -> Head:
    """Lock a session, creating it if it is new."""
    return lock_and_read(tx, key)[0]


def lock_and_read(tx: Tx, key: SessionKey, *queries: Query) -> tuple[Head, list[list[Row]]]:
    """Lock a session and, in the same round trip, run queries that find it by `ID_BY_KEY`."""
    while True:
        found, *results = tx.together(by_key(key, lock=True), *queries)
        if key.head is not None and not (found and found[0][0] == key.head):
            raise NotFoundError(f"Nothing was written: the session {key.name!r} has been deleted.")
        if head := Head(*found[0]) if found else create(tx, key):
            if key.private and not head.private:
                update(tx, head, private=1)
            return head, results


def save(tx: Tx, head: Head) -> None:
    """Write the fields that a turn changes. Others have their own statements."""
    tx.run(
        "UPDATE tk_sessions SET revision = ?, runs = ?, events = ?, audit_head = ?, usage = ?, "
        "updated_at = ? WHERE id = ?",
        (head.revision, head.runs, head.events, head.audit_head, head.usage, tx.now, head.id),
    )


def update(tx: Tx, head: Head, **fields: object) -> None:
    """Set fields of a locked session at once, in `head` and in its row."""
    for name, value in fields.items():
        setattr(head, name, value)
    assignments = ", ".join(f"{name} = ?" for name in fields)
    tx.run(f"UPDATE tk_sessions SET {assignments} WHERE id = ?", (*fields.values(), head.id))


def read_metadata(tx: Tx, head: Head) -> dict[str, Json]:
    stored = tx.value("SELECT metadata FROM tk_sessions WHERE id = ?", (head.id,))
    return msgspec.json.decode(stored, type=dict[str, Json])


def write_metadata(tx: Tx, head: Head, metadata: bytes) -> None:
    tx.run("UPDATE tk_sessions SET metadata = ? WHERE id = ?", (metadata, head.id))


def describe(head: Head, metadata: dict[str, Json]) -> SessionInfo:
    return SessionInfo(
        head.name or "",
        head.user_id or None,
        head.revision,
        from_micros(head.created_at),
        from_micros(head.updated_at),
        bool(head.archived),
        bool(head.private),
        head.total_usage,
        metadata,
    )


def list_sessions(
    tx: Tx, app: str, user: str | None, archived: bool | None, limit: int | None, after: str | None
) -> Page[SessionInfo]:
    """The sessions of a user, or of the whole app, most recently written first."""
    page = list_heads(tx, app, user, archived, limit, after)
    return Page((info for _, info in page), page.next)


def list_heads(
    tx: Tx, app: str, user: str | None, archived: bool | None, limit: int | None, after: str | None
) -> Page[tuple[Head, SessionInfo]]:
    """What `list_sessions` gives, each with its head."""
    where: list[str] = ["app = ?", "name IS NOT NULL"]
    params: list[object] = [app]
    if user is not None:
        where.append("user_id = ?")
        params.append(user)
    if after is not None:
        where.append("(updated_at, id) < (?, ?)")
        params += read_cursor(after, tuple[int, int])
    sql = (
        f"SELECT metadata, {COLUMNS} FROM tk_sessions WHERE {' AND '.join(where)} "
        "AND archived = ? ORDER BY updated_at DESC, id DESC LIMIT ?"
    )
    # Each kind is one range of an index. Both kinds are two ranges, merged here.
    kinds = (0, 1) if archived is None else (1 if archived else 0,)
    found = tx.together(*((sql, (*params, kind, fetch_size(limit))) for kind in kinds))
    listed = [(Head(*row[1:]), row[0]) for rows in found for row in rows]
    listed.sort(key=lambda row: (row[0].updated_at, row[0].id), reverse=True)
    return page_of(
        listed,
        limit,
        lambda row: (row[0], describe(row[0], msgspec.json.decode(row[1]))),
        lambda row: (row[0].updated_at, row[0].id),
    )


def mark_indexed(tx: Tx, session: int, revision: int) -> None:
    """A writer holds the row until it commits a higher revision, so its own mark is never lost."""
    sql = "UPDATE tk_sessions SET unindexed = 0 WHERE id = ? AND revision = ?"
    tx.run(sql, (session, revision))


def count_unindexed(tx: Tx, app: str) -> int:
    """How many users' sessions have messages that the search index lacks."""
    sql = "SELECT count(*) FROM tk_sessions WHERE unindexed = 1 AND app = ? AND user_id > ''"
    return int(tx.value(sql, (app,)))


def lock_all(tx: Tx, scope: Scope) -> list[Head]:
    """Lock every session of a scope, the deleted ones that forks still read too."""
    sql = f"SELECT {COLUMNS} FROM tk_sessions WHERE app = ? AND user_id = ? ORDER BY id"
    return [Head(*row) for row in tx.all(sql + " {for_update}", (scope.app, scope.user))]


def lock_free(tx: Tx, sessions: Sequence[int]) -> set[int]:
    """Lock those of these sessions that no other writer holds, and return their ids."""
    sql = f"SELECT id FROM tk_sessions WHERE id IN ({marks(sessions)}) {{skip_locked}}"
    return {id for (id,) in tx.all(sql, sessions)}


def with_last_message(tx: Tx, app: str, user: str | None) -> list[tuple[Head, bytes | None]]:
    """The sessions of one user or of all, each with its last entry if that is its own message."""
    rows = tx.all(
        f"SELECT (SELECT message FROM tk_entries e WHERE e.id = s.id * {SPAN} + s.revision), "
        f"{COLUMNS} FROM tk_sessions s "
        f"WHERE app = ? AND user_id {'<>' if user is None else '='} ? AND name IS NOT NULL",
        (app, user or ""),
    )
    return [(Head(*row[1:]), row[0]) for row in rows]


def list_forks(tx: Tx, key: SessionKey, after: int, count: int) -> list[Head]:
    """The sessions that point at this one, oldest first, from the id after `after`."""
    rows = tx.all(
        f"SELECT {COLUMNS} FROM tk_sessions WHERE parent = {ID_BY_KEY} "
        "AND name IS NOT NULL AND id > ? ORDER BY id LIMIT ?",
        (key.scope.app, key.scope.user, key.name, after, count),
    )
    return [Head(*row) for row in rows]
