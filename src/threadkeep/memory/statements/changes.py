"""Says which statements must travel together, among those that one session may see.

It can be wrong, so it never hides anything.
"""

import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

from threadkeep.memory.statements.links import Later, find_links
from threadkeep.memory.statements.refs import span_of
from threadkeep.memory.statements.table import Table
from threadkeep.search.ranking.calibration import Calibration
from threadkeep.search.scan import Array

# In log odds: how much less likely than the first a second replacement may be.
_RUNNER_UP = 1.5
_LARGEST_GROUP = 4
_KEPT_ITEMS = 5_000


class Shown(NamedTuple):
    """How a recalled item, such as a turn or a fact, stands to a table's rows."""

    rows: list[int]
    """Those whose words it has."""
    next: list[Later]
    """Those that may replace any of them."""
    later: list[int]
    """All that must go with it, the latest first."""


class Changes:
    """The links among the rows of a table that `visible` allows. Each is worked out once."""

    def __init__(self, table: Table, visible: Array, calibration: Calibration | None) -> None:
        self.table, self.visible, self._calibration = table, visible, calibration
        self.last_profile: tuple[object, list[int]] | None = None
        """The profile that was last chosen among these rows, and what else it depended on."""
        self._later: dict[int, list[Later]] = {}
        self._newest: dict[int, int] = {}
        self._groups: dict[int, list[int]] = {}
        self._shown: dict[str, Shown] = {}
        self._superseded: dict[int, list[int]] = {}
        for entry, fact, reworded, *_ in table.sources:
            if reworded and (row := table.fact_rows.get(fact)) is not None and visible[row]:
                self._superseded.setdefault(entry, []).append(row)

    def shown_by(self, ref: str) -> Shown:
        if (shown := self._shown.get(ref)) is None:
            if len(self._shown) >= _KEPT_ITEMS:
                self._shown.clear()
            shown = self._shown[ref] = self._show(ref)
        return shown

    def shown_by_each(self, refs: Collection[str]) -> dict[str, Shown]:
        self.prepare(row for ref in refs if ref not in self._shown for row in self._read(ref)[0])
        return {ref: self.shown_by(ref) for ref in refs}

    def _read(self, ref: str) -> tuple[list[int], list[Later]]:
        """The rows whose words an item has, and the facts that have replaced some of its words."""
        table, own = self.table, ref if ref[:1] == "s" else ref.rpartition("@")[2]
        if (row := table.rows_by_ref.get(own)) is not None:
            return [row], []
        if not (span := span_of(ref)):
            return [], []
        starts, ends, rows = table["start"], table["end"], table.rows_in(span.entry)
        rows = [row for row in rows if span.start <= starts[row] and ends[row] <= span.end]
        return rows, self._facts_after(span.entry)

    def _show(self, ref: str) -> Shown:
        rows, facts = self._read(ref)
        self.prepare(rows)
        following = [one for row in rows for one in self.after(row) if one.row not in rows] + facts
        later = [one for row in rows for one in self.with_later(row) if one not in rows]
        return Shown(rows, following, list(dict.fromkeys(later + [fact.row for fact in facts])))

    def _facts_after(self, entry: int) -> list[Later]:
        """The facts whose earlier words came from a turn."""
        return [Later(math.inf, row) for row in self._superseded.get(entry, ())]

    def after(self, row: int) -> list[Later]:
        """The few rows that are likeliest to replace this one."""
        if row not in self._later:
            self.prepare([row])
        return self._later[row]

    def is_replaced(self, row: int) -> bool:
        return any(later.sure for later in self.after(row))

    def newest(self, row: int) -> int:
        """The latest row that repeats this one."""
        if row not in self._later:
            self.prepare([row])
        return self._newest.get(row, row)

    def with_later(self, row: int) -> list[int]:
        """A row after all that must go with it, the latest first.

        What may replace those goes too. Of a long chain, that is only the likeliest at each step.
        """
        if row not in self._groups:
            group = [row]
            for one in group:
                following = self.after(one)[: None if len(group) < _LARGEST_GROUP else 1]
                if len(group) < 2 * _LARGEST_GROUP:
                    group += dict.fromkeys(new.row for new in following if new.row not in group)
            at, entry = self.table["at"], self.table["entry"]
            self._groups[row] = [*sorted(group[1:], key=lambda r: (-at[r], -entry[r])), row]
        return self._groups[row]

    def prepare(self, rows: Iterable[int]) -> None:
        """Work out the links of many rows together, which is far quicker than one by one."""
        if not (new := [row for row in rows if row not in self._later]):
            return
        table, visible = self.table, self.visible
        links = find_links(table, new, self._calibration)
        # What follows them is nearly always asked for next.
        following = [later.row for row in new for later in links[row].later[:2]]
        find_links(table, following, self._calibration)
        for row in new:
            self._newest[row] = next((one for one in links[row].repeats if visible[one]), row)
            seen = [later for later in links[row].later if visible[later.row]][:2]
            likely = [later for later in seen if later.odds >= seen[0].odds - _RUNNER_UP]
            self._later[row] = self._facts_after(table["entry"][row]) + likely
