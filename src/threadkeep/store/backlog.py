"""How much work waits in an app. Each count reads only what waits, so it can be polled."""

from msgspec import Struct

from threadkeep.db import Database
from threadkeep.memory import extraction
from threadkeep.runs import actions, overview
from threadkeep.search.heads import count_missing_vectors
from threadkeep.sessions import heads


class Backlog(Struct, frozen=True):
    runs: dict[str, int]
    """The unfinished runs in each state."""
    approvals: int
    extractions: int
    sessions: int
    """Those with messages that the search index lacks."""
    vectors: int
    """The indexed items that lack theirs. An app that has never had an embedder lacks none."""


def read_backlog(db: Database, app: str) -> Backlog:
    with db.read() as tx:
        return Backlog(
            overview.count_open(tx, app),
            actions.count_approvals(tx, app),
            extraction.count_pending(tx, app),
            heads.count_unindexed(tx, app),
            count_missing_vectors(tx, app),
        )
