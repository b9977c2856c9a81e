"""Deletes what other frameworks keep for a session or a scope."""

from threadkeep.db import Tx
from threadkeep.scope import Scope
from threadkeep.sessions.heads import Head

_SESSION_TABLES = (
    "tk_checkpoints",
    "tk_checkpoint_writes",
    "tk_checkpoint_values",
    "tk_trees",
    "tk_tree_nodes",
)


def erase_session(tx: Tx, head: Head) -> None:
    """For a session that is deleted or cleared. Its forks have rows of their own."""
    for table in _SESSION_TABLES:
        tx.run(f"DELETE FROM {table} WHERE session = ?", (head.id,))


def erase_scope(tx: Tx, scope: Scope) -> None:
    """Call this while the scope's sessions still exist."""
    for table in _SESSION_TABLES:
        tx.run(
            f"DELETE FROM {table} WHERE session IN "
            "(SELECT id FROM tk_sessions WHERE app = ? AND user_id = ?)",
            (scope.app, scope.user),
        )
    tx.run("DELETE FROM tk_shelf WHERE app = ? AND user_id = ?", (scope.app, scope.user))
