"""All that a turn must know of its user's data before it searches, read in one round trip.

What a process has cached is checked against this, so any write that committed before the turn
takes effect in it.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from threadkeep.db import Database
from threadkeep.memory import marks, recall, sight
from threadkeep.memory.marks import Mark
from threadkeep.memory.sight import Asker, Sight
from threadkeep.scope import Scope


class Snapshot(Struct, frozen=True):
    scope: Scope
    now: int
    sight: Sight
    marks: list[Mark]
    pinned: list[str]
    """The references of the pinned facts, in order."""
    others: Sequence[str]
    """The names of the collections, besides memory's, whose heads `sight` has."""

    @classmethod
    def take(
        cls, db: Database, scope: Scope, asker: Asker, others: Sequence[str] = ()
    ) -> "Snapshot":
        with db.read() as tx:
            tx.prefetch(marks.query(scope), recall.pinned_query(scope))
            seen = sight.look(tx, scope, asker, others)
            marked = [Mark(*row) for row in tx.all(*marks.query(scope))]
            return cls(scope, tx.now, seen, marked, recall.pinned(tx, scope), others)

    def caught_up(
        self, db: Database, asker: Asker, query: str, wait: float | None, turns: bool = True
    ) -> "Snapshot":
        """For this asker: itself, or a new one if something had to be indexed first."""
        seen = replace(self.sight, asker=asker)
        if not seen.is_behind(turns):
            return replace(self, sight=seen)
        complete = sight.catch_up(db, self.scope, seen, query, wait, turns)
        new = self.take(db, self.scope, asker, self.others)
        return replace(new, sight=replace(new.sight, complete=complete))
