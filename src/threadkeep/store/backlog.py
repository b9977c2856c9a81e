"""How much work waits in an app. Each count reads only what waits, so it can be polled."""

import msgspec
from msgspec import Struct

from threadkeep.db import Database
from threadkeep.runs.actions import Action


class Backlog(Struct, frozen=True):
    runs: dict[str, int]
    """The unfinished runs in each state."""
    approvals: int
    extractions: int
    sessions: int
    """Those with messages that the search index lacks."""
    vectors: int
    """The indexed items that lack theirs. An app that has never had an embedder lacks none."""


_OPEN_RUNS = "FROM tk_runs {use_open_runs_index} WHERE finished_at IS NULL AND app = ?"
_MISSING_VECTORS = """
    SELECT CAST(coalesce(sum((
        SELECT count(*) FROM tk_items i WHERE i.collection = c.id
        AND i.revision > CASE WHEN c.filled_space = s.id THEN c.filled ELSE 0 END
        AND i.hidden = 0 AND i.digest IS NOT NULL
        AND (SELECT 1 FROM tk_vectors v WHERE v.item = i.id AND v.space = s.id) IS NULL
    )), 0) AS BIGINT)
    FROM tk_collections c JOIN tk_spaces s ON s.app = c.app AND s.active = 1
    WHERE c.app = ? AND (c.filled < c.revision OR c.filled_space <> s.id)
"""
_QUERIES = (
    f"SELECT state, count(*) {_OPEN_RUNS} GROUP BY state",
    "SELECT body FROM tk_actions CROSS JOIN tk_sessions s WHERE s.id = session AND app = ?",
    "SELECT count(*) FROM tk_extractions WHERE state = 'pending' AND app = ?",
    "SELECT count(*) FROM tk_sessions WHERE unindexed = 1 AND app = ? AND user_id > ''",
    _MISSING_VECTORS,
)


def read_backlog(db: Database, app: str) -> Backlog:
    with db.read() as tx:
        runs, calls, *counts = tx.together(*((sql, (app,)) for sql in _QUERIES))
        actions = (msgspec.json.decode(body, type=Action) for (body,) in calls)
        approvals = sum(a.state == "approval" and not a.expired(tx.now) for a in actions)
    return Backlog(dict(runs), approvals, *(rows[0][0] for rows in counts))
