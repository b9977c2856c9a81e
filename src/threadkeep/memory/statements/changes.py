"""Finds the later statements that repeat an earlier one, or that may replace it in other words.

It can be wrong, so it never hides anything: it only says what must travel together.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numkong
import numpy as np

from threadkeep.memory.statements import topics
from threadkeep.memory.statements.table import Table
from threadkeep.search import analyser
from threadkeep.search.periods import DAY
from threadkeep.search.ranking.calibration import Calibration
from threadkeep.search.scan import Array
from threadkeep.sessions.heads import SPAN

# How far a new statement on a topic, by that alone, is likely to replace the one before.
_EXCLUSIVE = {
    "home": 1.0,
    "work": 1.0,
    "partner": 0.9,
    "transport": 0.9,
    "diet": 0.9,
    "money": 0.7,
    "gear": 0.5,
    "pets": 0.5,
    "instruction": 0.4,
    "plan": 0.4,
    "health": 0.4,
    "routine": 0.4,
    "identity": 0.3,
    "people": 0.2,
    "taste": 0.0,
}
_BY_TOPIC = np.array([_EXCLUSIVE[topic] for topic in topics.TOPICS], np.float32)[:, None]
# A link's strength is the likeness of its two rows, plus these for sharing rare words and a topic,
# for the later speaking of a change, and for the last two together.
_WORDS, _TOPIC, _CHANGE, _CHANGE_OF_TOPIC = 1.3, 1.3, 0.9, 0.7
# It is less these if both are of one conversation, in which people stay on a subject, and if
# either does not last.
_ONE_CONVERSATION, _PASSING = 1.0, 0.4
# The strength of a link and of a sure one. A second may be this much weaker than the first.
_LINKED, _SURE, _RUNNER_UP = 2.1, 2.6, 0.35
# Shared words count in full from this summed rarity on, and a topic from this chance.
_FULL_WORDS, _FULL_TOPIC = 2.5, 0.55
_LIKENESS_WITHOUT_VECTORS = 0.45
# Where ten rows are closer to one than is usual, being close to it says less.
_CROWD, _USUAL, _CROWD_WEIGHT = 10, 0.7, 0.7
_SAME_WORDS = 0.8
_PAIRS_AT_ONCE = 400_000
# Words that frame a statement, and that say nothing about its subject.
_FRAME = analyser.term_counts(
    """speaking actually really used like love enjoy prefer hate dislike anymore lately recently now
    new thing think find bit lot kind way always never still got get go going make know want need
    try good great well yeah btw lol honestly definitely remind change time day week today"""
).keys()


class Later(NamedTuple):
    row: int
    sure: bool
    """Whether it plainly speaks of a change to the same thing."""


class Changes:
    """The links among the rows of a table that `visible` allows. Each is worked out once."""

    def __init__(self, table: Table, visible: Array, calibration: Calibration | None) -> None:
        self.table, self.visible, self._calibration = table, visible, calibration
        self.last_profile: tuple[object, list[int]] | None = None
        """The profile that was last chosen among these rows, and what else it depended on."""
        self._may_replace = visible & (table["judged"] > 0)
        self._later: dict[int, list[Later]] = {}
        self._newest: dict[int, int] = {}
        self._superseded: dict[int, list[int]] = {}
        for entry, fact, reworded, *_ in table.sources:
            if reworded and (row := table.fact_rows.get(fact)) is not None and visible[row]:
                self._superseded.setdefault(entry, []).append(row)

    def facts_after(self, entry: int) -> list[int]:
        """The rows of the facts whose earlier words came from a turn."""
        return self._superseded.get(entry, [])

    def after(self, row: int) -> list[Later]:
        """The few rows that are likeliest to replace this one."""
        if row not in self._later:
            self.prepare([row])
        return self._later[row]

    def newest(self, row: int) -> int:
        """The latest row that repeats this one. For health, only the very same words count."""
        if row not in self._later:
            self.prepare([row])
        return self._newest.get(row, row)

    def with_later(self, row: int, most: int) -> list[int] | None:
        """A row after all that must go with it, the latest first. None if that is over `most`."""
        if not self.after(row):
            return [row]
        group = [row]
        for one in group:
            group += dict.fromkeys(new for new in self._nearest(one) if new not in group)
            if len(group) > most:
                return None
        at, entry = self.table["at"], self.table["entry"]
        return [*sorted(group[1:], key=lambda one: (-at[one], -entry[one])), row]

    def with_nearest(self, row: int) -> list[int]:
        """For a row that must go though too much hangs on it: only what directly follows it."""
        return [*self._nearest(row), row]

    def _nearest(self, row: int) -> list[int]:
        return list(dict.fromkeys(self.newest(later.row) for later in self.after(row)))

    def is_prepared(self, row: int) -> bool:
        return row in self._later

    def prepare(self, rows: Iterable[int]) -> None:
        """Work out the links of many rows together, which is far quicker than one by one."""
        new = [row for row in dict.fromkeys(rows) if row not in self._later]
        step = max(_PAIRS_AT_ONCE // max(len(self.table), 1), 1)
        for _ in range(2):  # What follows them is nearly always asked for next.
            for start in range(0, len(new), step):
                self._later.update(self._link(np.array(new[start : start + step])))
            following = {later.row for row in new for later in self._later[row]}
            new = [row for row in following if row not in self._later]

    def _link(self, rows: Array) -> dict[int, list[Later]]:
        table, chances = self.table, self.table.chances
        at, entry, speaker = table["at"], table["entry"], table["speaker"]
        found = {
            row: [Later(fact, True) for fact in self.facts_after(entry[row])]
            for row in rows.tolist()
        }
        shared, whole = table.words.shared_with(rows, _FRAME)
        words = np.minimum(shared / np.clip(whole, 0.5, _FULL_WORDS)[:, None], 1)
        strength = self._likeness(rows, words) + _WORDS * words + _CHANGE * chances[topics.CHANGE]
        # The rest is worked out only for the pairs that a shared topic could still link.
        reach = (_TOPIC + _CHANGE_OF_TOPIC) * _on_topic(chances[: len(_BY_TOPIC), rows])
        place, new = ((strength >= (_LINKED - reach)[:, None]) & self._may_replace).nonzero()
        old = rows[place]
        follows = (at[new] > at[old]) | ((at[new] == at[old]) & (entry[new] > entry[old]))
        follows &= (speaker[new] == speaker[old]) | (entry[new] == 0) | (entry[old] == 0)
        follows &= table["judged"][old] > 0
        place, old, new = place[follows], old[follows], new[follows]
        repeats = shared[place, new] >= _SAME_WORDS * np.maximum(whole[place], 1e-6)
        self._note_repeats(old[repeats], new[repeats])
        change = chances[topics.CHANGE, new]
        both = np.minimum(chances[:, old], chances[:, new])
        near = (entry[new] // SPAN == entry[old] // SPAN) & (at[new] - at[old] < DAY)
        topic = _on_topic(both[: len(_BY_TOPIC)])
        strength = strength[place, new] + topic * (_TOPIC + _CHANGE_OF_TOPIC * change)
        strength -= _ONE_CONVERSATION * (near & (entry[new] > 0)) * (1 - change)
        strength -= _PASSING * (1 - both[topics.LASTING])
        linked = (strength >= _LINKED).nonzero()[0]
        linked = linked[np.lexsort((at[new[linked]], strength[linked]))[::-1]]
        best: dict[int, list[float]] = {}
        pairs = (column[linked].tolist() for column in (old, new, strength, change))
        for earlier, later, power, changed in zip(*pairs, strict=True):
            powers = best.setdefault(earlier, [])
            if not powers or (len(powers) == 1 and power >= powers[0] - _RUNNER_UP):
                powers.append(power)
                found[earlier].append(Later(later, power >= _SURE and changed > 0.5))
        return found

    def _likeness(self, rows: Array, words: Array) -> Array:
        """From 0 for unrelated rows to about 1 for close ones: by vectors, where they can tell."""
        table, calibration, by_words = (
            self.table,
            self._calibration,
            words + _LIKENESS_WITHOUT_VECTORS,
        )
        if calibration is None:
            return by_words
        products = numkong.dots_packed(table.vectors, numkong.dots_pack(table.vectors[rows]))
        closeness = np.asarray(products).T.astype(np.float32, order="C") * table.scales
        english, other = calibration.english, calibration.latin
        unrelated, span, trust = np.where(
            table["english"][rows, None] > 0,
            np.array([[english.unrelated, english.span, english.trust]], np.float32),
            np.array([[other.unrelated, other.span, other.trust]], np.float32),
        ).T[:, :, None]
        closeness *= table.scales[rows, None] / span
        closeness -= unrelated / span
        if len(table) > _CROWD:
            crowd = np.partition(closeness, -_CROWD, axis=1)[:, -_CROWD, None]
            closeness -= _CROWD_WEIGHT * np.maximum(crowd - _USUAL, 0)
        trust = trust * (table.scales[rows, None] > 0) * (table.scales > 0)
        found: Array = by_words + (closeness - by_words) * trust
        return found

    def _note_repeats(self, old: Array, new: Array) -> None:
        """Of pairs that share nearly all their rare words, those that have few others."""
        table, tried = self.table, dict[int, int]()
        order = np.lexsort((new, table["at"][new]))[::-1]
        for earlier, later in zip(old[order].tolist(), new[order].tolist(), strict=True):
            tried[earlier] = tried.get(earlier, 0) + 1
            if earlier in self._newest or tried[earlier] > _CROWD or not table["entry"][earlier]:
                continue
            own, theirs = set(table.words.of(earlier)), set(table.words.of(later))
            least = 1.0 if table.chances[topics.HEALTH, earlier] > 0.3 else _SAME_WORDS
            if len(own & theirs) >= least * len(own | theirs):
                self._newest[earlier] = later


def _on_topic(chances: Array) -> Array:
    """From 0 to 1 for each column: how surely it is on a topic that has one value at a time."""
    found: Array = (np.minimum(chances / _FULL_TOPIC, 1) * _BY_TOPIC).max(axis=0, initial=0)
    return found
