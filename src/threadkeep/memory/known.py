"""A user's statements and facts, as one session may see them at one moment."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from threadkeep.db import Tx
from threadkeep.errors import EmbedderError
from threadkeep.hits import Hit
from threadkeep.memory import recall
from threadkeep.memory.marks import Mark
from threadkeep.memory.search import entry_of
from threadkeep.memory.sight import Sight
from threadkeep.memory.snapshot import Snapshot
from threadkeep.memory.statements import profile
from threadkeep.memory.statements.changes import Changes
from threadkeep.memory.statements.table import Table, updated
from threadkeep.memory.turn_index import collection_of, statements_of
from threadkeep.scope import Scope
from threadkeep.search import Index, heads
from threadkeep.search.ranking import Calibration
from threadkeep.search.scan import Array, within
from threadkeep.sessions import ranges
from threadkeep.sessions.ranges import Ranges

_HOUR = 3_600_000_000
_KEPT_VIEWS = 4


class Known:
    """Rows are those of `table`. Without `statements`, only facts are seen."""

    def __init__(
        self,
        index: Index,
        scope: Scope,
        sight: Sight,
        table: Table,
        marked: list[Mark],
        indexed: int,
        now: int,
        statements: bool,
    ) -> None:
        self.table, self.now = table, now
        self._index, self._scope, self._sight, self._marks = index, scope, sight, marked
        # Another thread may have read turns that are newer than what `sight` knows to hide.
        facts = table["entry"] == 0
        allowed = np.where(
            facts, table["expires"] > now, (table["revision"] <= indexed) & statements
        )
        allowed &= ~self._forgotten()
        hidden = sight.hidden
        # What a session has taken back stays out of its profile, even if another still has it.
        unsaid = ranges.union(hidden.turns + ranges.without(sight.stored, sight.own))
        self._public = allowed & self._outside(unsaid, hidden.private)
        self.visible = allowed & self._outside(
            sight.barred, ranges.without(hidden.private, sight.own)
        )
        self.in_window = within(table["entry"], sight.held)

    @classmethod
    def open(
        cls, index: Index, snapshot: Snapshot, wait: float | None, statements: bool = True
    ) -> "Known | None":
        """None if the user has no memory. It waits at most `wait` seconds for missing vectors."""
        scope, sight = snapshot.scope, snapshot.sight
        own, said = collection_of(scope), statements_of(scope)
        found = {name: sight.heads[name] for name in (own, said) if name in sight.heads}
        behind = {c: h for c, h in found.items() if h.filled_in(h.space) < h.revision}
        if filling := own in found and bool(behind) and index.embedder is not None:
            index.fill_all(behind, wait)
        with index.db.read() as tx:
            found = heads.find_all(tx, [own, said]) if filling else found
            if own not in found:
                return None
            table = _table(index, tx, scope, found[own], found.get(said))
        indexed = sight.heads[said].revision if said in sight.heads else 0
        return cls(index, scope, sight, table, snapshot.marks, indexed, snapshot.now, statements)

    def _outside(self, turns: Ranges, sources: Ranges) -> Array:
        """The rows that need none of `turns`, less the unconfirmed facts from `sources`."""
        table = self.table
        mask: Array = ~within(table["entry"], turns) & ~within(table["lead"], turns)
        for entry, fact, _, current, confirmed in table.sources if sources else ():
            withheld = current and not confirmed and ranges.contains(sources, entry)
            if withheld and fact in table.fact_rows:
                mask[table.fact_rows[fact]] = False
        return mask

    def _forgotten(self) -> Array:
        table, hidden = self.table, self._sight.hidden
        gone: Array = within(table["entry"], hidden.forgotten)
        gone |= within(table["lead"], hidden.forgotten)
        for row in gone.nonzero()[0].tolist() if hidden.parts else ():
            gone[row] = recall.is_forgotten(table.refs[row], hidden)
        return gone

    @cached_property
    def calibration(self) -> Calibration | None:
        """None if there are no vectors to compare."""
        space = self.table.space
        return self._index.calibration(self._scope.app, space) if space else None

    def embed(self, texts: Sequence[str]) -> list[Array]:
        """No vectors if the embedder is down. A search then says why."""
        try:
            return self._index.embed_queries(texts) if self.calibration else []
        except EmbedderError:
            return []

    @cached_property
    def changes(self) -> Changes:
        return self._changes_among(self.visible)

    def _changes_among(self, rows: Array) -> Changes:
        """Most turns see the same rows as the last, and so reuse what was worked out for it."""
        memo, key = self.table.memo, (np.packbits(rows).tobytes(), self.calibration)
        if (changes := memo.get(key)) is None:
            if len(memo) >= _KEPT_VIEWS:
                memo.clear()
            changes = memo[key] = Changes(self.table, rows, self.calibration)
        return changes

    def profile(self, room: int) -> list[int]:
        """The rows of the profile, in order. A private session reads it and never feeds it."""
        changes = self._changes_among(self._public)
        key = (room, self.now // _HOUR, self._marks)
        if (last := changes.last_profile) is None or last[0] != key:
            pinned = (self._public & (self.table["pinned"] > 0)).nonzero()[0].tolist()
            pinned += self.marked(pinned=True)
            rows = profile.choose(changes, pinned, self.marked(pinned=False), room, self.now)
            last = changes.last_profile = key, rows
        return last[1]

    def marked(self, pinned: bool) -> list[int]:
        """The rows that have been pinned to the profile, or else those taken out of it."""
        rows: list[int] = []
        for mark in self._marks:
            if mark.pinned == pinned and mark.entry is not None:
                rows += self.table.rows_in(mark.entry, mark.start, mark.stop)
            elif mark.pinned == pinned and mark.fact in self.table.fact_rows:
                rows.append(self.table.fact_rows[mark.fact])
        return [row for row in rows if self._public[row]]

    def is_own(self, turn: Hit) -> bool:
        """Whether a turn is of the asking session."""
        return ranges.contains(self._sight.own, entry_of(turn))

    def utc_offset(self) -> int:
        """That of the user's latest message that had one."""
        offsets = self.table["utc_offset"]
        rows = (self.visible & (offsets != 0)).nonzero()[0]
        return int(offsets[rows[self.table["at"][rows].argmax()]]) if len(rows) else 0

    def read(self, rows: Sequence[int]) -> list[Hit | None]:
        """Their hits, or None for each that has been erased or forgotten meanwhile."""
        if not rows:
            return []
        with self._index.db.read() as tx:
            return recall.resolve(tx, self._scope, [self.table.refs[row] for row in rows])


def _table(index: Index, tx: Tx, scope: Scope, own: heads.Head, said: heads.Head | None) -> Table:
    def update(old: Table | None) -> Table:
        return updated(old, tx, scope, own, said, index.embedder is not None)

    return index.cache.snapshot(collection_of(scope), own, update)
