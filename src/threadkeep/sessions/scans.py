"""Reads all that the sessions of a user or an app store, in short transactions."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from threadkeep.db import Database, Row, Tx, marks
from threadkeep.scope import Scope
from threadkeep.sessions.heads import COLUMNS, SPAN, Head
from threadkeep.threads import current_cancellation

_BATCH, _SESSIONS_A_BATCH = 200, 50


def owners(tx: Tx, app: str) -> list[Scope]:
    """The scopes that have sessions."""
    rows = tx.all("SELECT DISTINCT user_id FROM tk_sessions WHERE app = ? ORDER BY 1", (app,))
    return [Scope(app, user) for (user,) in rows]


def recording(db: Database, scopes: Sequence[Scope], needle: bytes) -> Iterator[Scope]:
    """Those of some scopes of one app that store a model call's record with these bytes."""
    for start in range(0, len(scopes), _BATCH):
        current_cancellation().check()
        app, users = scopes[0].app, [scope.user for scope in scopes[start : start + _BATCH]]
        with db.read() as tx:
            rows = tx.all(
                "SELECT DISTINCT user_id FROM tk_sessions s "
                f"WHERE app = ? AND user_id IN ({marks(users)}) AND "
                "(SELECT 1 FROM (SELECT id, record AS message FROM tk_entries) e "
                f"WHERE e.id > s.id * {SPAN} AND e.id < (s.id + 1) * {SPAN} "
                "AND {message_contains} LIMIT 1) = 1",
                (app, *users, needle),
            )
        yield from (Scope(app, user) for (user,) in rows)


def sessions_of(db: Database, scope: Scope) -> list[Head]:
    """Parents come before their forks. A deleted session is among them while forks read it."""
    sql = f"SELECT {COLUMNS} FROM tk_sessions WHERE app = ? AND user_id = ? ORDER BY id"
    with db.read() as tx:
        return [Head(*row) for row in tx.all(sql, (scope.app, scope.user))]


def messages_of(db: Database, head: Head) -> Iterator[Row]:
    """The id, message and record of each entry that a session itself stores, popped ones too."""
    after, last = head.id_range
    while True:
        current_cancellation().check()
        with db.read() as tx:
            rows = tx.all(
                "SELECT id, message, record FROM tk_entries WHERE id > ? AND id <= ? "
                "AND message IS NOT NULL ORDER BY id LIMIT ?",
                (after, last, _BATCH),
            )
        yield from rows
        if len(rows) < _BATCH:
            return
        after = rows[-1][0]


def logs_of(db: Database, sessions: Iterable[Head]) -> Iterator[tuple[Head, Iterable[Row]]]:
    """Each session in order, with its `messages_of`. Short ones are read several at a time."""
    short: list[Head] = []
    entries = 0
    for head in sessions:
        length = head.revision - head.base
        if entries + length > _BATCH or len(short) == _SESSIONS_A_BATCH:
            yield from _read_together(db, short)
            short, entries = [], 0
        if length > _BATCH:
            yield head, messages_of(db, head)
        else:
            short.append(head)
            entries += length
    yield from _read_together(db, short)


def _read_together(db: Database, sessions: list[Head]) -> Iterator[tuple[Head, list[Row]]]:
    if not sessions:
        return
    current_cancellation().check()
    within = " OR ".join(["id BETWEEN ? AND ?"] * len(sessions))
    with db.read() as tx:
        rows = tx.all(
            f"SELECT id, message, record FROM tk_entries WHERE ({within}) AND message IS NOT NULL",
            [bound for head in sessions for bound in head.id_range],
        )
    logs: dict[int, list[Row]] = {head.id: [] for head in sessions}
    for row in sorted(rows, key=lambda row: row[0]):
        logs[row[0] // SPAN].append(row)
    yield from ((head, logs[head.id]) for head in sessions)


def containing(tx: Tx, scope: Scope, needles: Sequence[bytes]) -> dict[int, bytes]:
    """A scope's stored messages that have any of these bytes, by entry id."""
    rows = tx.all(
        "SELECT e.id, message FROM tk_sessions s CROSS JOIN tk_entries e "
        "WHERE s.app = ? AND s.user_id = ? "
        f"AND e.id > s.id * {SPAN} AND e.id < (s.id + 1) * {SPAN} "
        f"AND ({' OR '.join(['{message_contains}'] * len(needles))})",
        (scope.app, scope.user, *needles),
    )
    return dict(rows)


def sessions_mentioning(tx: Tx, sessions: Sequence[int], needle: bytes) -> set[int]:
    """Those of these sessions that store a message with these letters, in either ASCII case."""
    if not sessions:
        return set()
    rows = tx.all(
        f"SELECT s.id FROM tk_sessions s WHERE s.id IN ({marks(sessions)}) AND "
        f"(SELECT 1 FROM tk_entries e WHERE e.id > s.id * {SPAN} AND e.id < (s.id + 1) * {SPAN} "
        "AND {message_mentions} LIMIT 1) = 1",
        (*sessions, needle),
    )
    return {id for (id,) in rows}


def messages_mentioning(tx: Tx, after: int, upto: int, needle: bytes) -> Iterator[Row]:
    """The id and message of each entry in (after, upto] that has these letters, newest first."""
    size = 1  # The first is often all that is wanted.
    while rows := tx.all(
        "SELECT id, message FROM tk_entries WHERE id > ? AND id <= ? AND {message_mentions} "
        "ORDER BY id DESC LIMIT ?",
        (after, upto, needle, size),
    ):
        yield from rows
        upto, size = rows[-1][0] - 1, min(size * 8, _BATCH)


def messages_by_id(tx: Tx, ids: Collection[int]) -> dict[int, bytes]:
    """Those of these entries that have not been erased."""
    listed, found = [*ids], dict[int, bytes]()
    for start in range(0, len(listed), _BATCH):
        some = listed[start : start + _BATCH]
        where = f"id IN ({marks(some)}) AND message IS NOT NULL"
        found.update(tx.all(f"SELECT id, message FROM tk_entries WHERE {where}", some))
    return found
