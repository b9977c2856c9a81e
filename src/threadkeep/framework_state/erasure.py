"""Deletes what other frameworks keep for a session or a scope, or of what has expired."""

from collections.abc import Iterator, Sequence

from threadkeep.db import Row, Tx, marks
from threadkeep.db.views import SESSIONS
from threadkeep.framework_state import checkpoints
from threadkeep.scope import Scope
from threadkeep.sessions.heads import Head

_SESSION_TABLES = (
    "tk_checkpoints",
    "tk_checkpoint_writes",
    "tk_checkpoint_values",
    "tk_trees",
    "tk_tree_nodes",
)
_VALUES = {"tk_checkpoints": "body", "tk_checkpoint_writes": "body", "tk_checkpoint_values": "data"}
# Tenths of a microsecond from 1582, where the clock of a UUID starts, to 1970.
_UUID_EPOCH = 0x01B21DD213814000


def erase_session(tx: Tx, head: Head) -> None:
    """For a session that is deleted or cleared. Its forks have rows of their own."""
    for table in _SESSION_TABLES:
        tx.run(f"DELETE FROM {table} WHERE session = ?", (head.id,))


def erase_scope(tx: Tx, scope: Scope) -> None:
    """Call this while the scope's sessions still exist."""
    for table in _SESSION_TABLES:
        tx.run(
            f"DELETE FROM {table} WHERE session IN "
            f"(SELECT id FROM {SESSIONS} s WHERE app = ? AND user_id = ?)",
            (scope.app, scope.user),
        )
    tx.run("DELETE FROM tk_shelf WHERE app = ? AND user_id = ?", (scope.app, scope.user))


def sessions_with_values(tx: Tx, scope: Scope) -> set[int]:
    """Those of a scope's sessions that may have `stored_values`."""
    has = " OR ".join(f"(SELECT 1 FROM {t} WHERE session = s.id LIMIT 1) = 1" for t in _VALUES)
    sql = f"SELECT id FROM {SESSIONS} s WHERE app = ? AND user_id = ? AND ({has})"
    return {id for (id,) in tx.all(sql, (scope.app, scope.user))}


def stored_values(tx: Tx, head: Head) -> Iterator[bytes]:
    """All that a session's checkpoints hold outside its log."""
    for table, column in _VALUES.items():
        sql = f"SELECT {column} FROM {table} WHERE session = ? AND {column} IS NOT NULL"
        yield from (data for (data,) in tx.all(sql, (head.id,)))


def erase_below_floor(tx: Tx, head: Head) -> None:
    """Follow `forks.raise_floor`. A tree with no message left goes whole."""
    below = (head.id, head.floor)
    tx.run("DELETE FROM tk_checkpoint_values WHERE session = ? AND position <= ?", below)
    if tx.all("DELETE FROM tk_tree_nodes WHERE session = ? AND position <= ? RETURNING 1", below):
        tx.run("UPDATE tk_tree_nodes SET follows = 0 WHERE session = ? AND follows <= ?", below)
        if not tx.one("SELECT 1 FROM tk_tree_nodes WHERE session = ? LIMIT 1", (head.id,)):
            tx.run("DELETE FROM tk_trees WHERE session = ?", (head.id,))


def with_old_checkpoints(tx: Tx, sessions: Sequence[int], cutoff: int) -> set[int]:
    """Those of these sessions that have a checkpoint, or a task's write, from before `cutoff`."""
    return {row[0] for row in _old(tx, "session", sessions, cutoff)} if sessions else set()


def old_checkpoints(tx: Tx, head: Head, cutoff: int) -> list[tuple[str, str]]:
    """The space and name of each, the oldest first."""
    found = _old(tx, "space, {name}", [head.id], cutoff)
    return sorted(((space, name) for space, name in found), key=lambda pair: pair[1])


def erase_checkpoints(tx: Tx, head: Head, names: Sequence[tuple[str, str]], *, last: bool) -> None:
    """With the `last` batch go the values that only the erased ones used."""
    checkpoints.delete_rows(tx, head, names)
    if last:
        checkpoints.drop_unused_values(tx, head)


def _old(tx: Tx, columns: str, sessions: Sequence[int], cutoff: int) -> list[Row]:
    """A checkpoint's name is a UUID of version 6, which starts with the time of its making."""
    time = f"{cutoff * 10 + _UUID_EPOCH:015x}"
    bound = f"{time[:8]}-{time[8:12]}-6{time[12:]}"
    queries = [
        f"SELECT {columns.format(name=name)} FROM {table} WHERE session IN ({marks(sessions)}) "
        f"AND {name} < ? AND length({name}) = 36 AND substr({name}, 14, 2) = '-6'"
        for table, name in (("tk_checkpoints", "name"), ("tk_checkpoint_writes", "checkpoint"))
    ]
    return tx.all(" UNION ".join(queries), (*sessions, bound) * 2)
