"""Finds the later statements that may replace an earlier one, however they are worded.

It can be wrong, so it never hides anything: it only says what must travel together.
"""

from typing import NamedTuple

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
_BY_TOPIC = np.array([_EXCLUSIVE[topic] for topic in topics.TOPICS], np.float32)
W = {
    "like": 1.0,
    "words": 1.3,
    "topic": 1.3,
    "change": 0.9,
    "bar": 2.1,
    "sure": 2.6,
    "near": 0.35,
    "most": 2,
    "full": 2.5,
    "blind": 0.45,
    "boost": 1.8,
    "power": 2.0,
    "crowd": 0.7,
    "usual": 0.7,
    "same": 1.0,
    "passing": 0.4,
}


_HEALTH = topics.TOPICS.index("health")
_SAME_WORDS = 0.8
_CROWD = 10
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
    """The links among the rows of a table that `visible` allows."""

    def __init__(self, table: Table, visible: Array, calibration: Calibration | None) -> None:
        self.table, self.visible, self._calibration = table, visible, calibration
        self._may_replace = visible & (table["judged"] > 0)
        self._known: dict[int, list[Later]] = {}
        self._newest: dict[int, int] = {}
        self.last_profile: tuple[object, list[int]] | None = None
        """The profile that was last chosen among these rows, and what else it depended on."""
        self._superseded: dict[int, list[int]] = {}
        for entry, fact, reworded, *_ in table.sources:
            if reworded and (row := table.fact_rows.get(fact)) is not None and visible[row]:
                self._superseded.setdefault(entry, []).append(row)

    def facts_after(self, entry: int) -> list[int]:
        """The rows of the facts whose earlier words came from a turn."""
        return self._superseded.get(entry, [])

    def after(self, row: int) -> list[Later]:
        """The few rows that are likeliest to replace this one."""
        if row not in self._known:
            facts = self.facts_after(int(self.table["entry"][row]))
            guessed = self._guess(row) if self.table["judged"][row] else []
            guessed = [one._replace(row=self.newest(one.row)) for one in guessed]
            self._known[row] = [*(Later(fact, True) for fact in facts), *guessed]
        return self._known[row]

    def _guess(self, row: int) -> list[Later]:
        table, chances = self.table, self.table.chances
        at, entry, speaker = table["at"], table["entry"], table["speaker"]
        later = (at > at[row]) | ((at == at[row]) & (entry > entry[row]))
        if entry[row]:
            later &= (speaker == speaker[row]) | (entry == 0)
        if not len(rows := (later & self._may_replace).nonzero()[0]):
            return []
        terms = [term for term in table.words.of(row).tolist() if term not in _FRAME]
        shared, rarities = table.words.shared(np.array(terms, np.int64), power=W["power"])
        words = np.minimum(shared[rows] / max(min(rarities.sum(), W["full"]), 0.5), 1)
        topic = np.zeros(len(rows), np.float32)
        for number in (chances[: len(_BY_TOPIC), row] * _BY_TOPIC > 0.1).nonzero()[0]:
            both = np.minimum(chances[number, rows], chances[number, row]) * W["boost"]
            np.maximum(topic, np.minimum(both, 1) * _BY_TOPIC[number], out=topic)
        change = chances[topics.CHANGE, rows]
        likeness = self._likeness(row, rows, W["blind"] + words)
        strength = W["like"] * likeness + W["words"] * words + W["topic"] * topic
        strength += W["change"] * change
        # Within a conversation people stay on a subject, so there only a change counts.
        near = (entry[rows] // SPAN == entry[row] // SPAN) & (at[rows] - at[row] < DAY)
        strength -= W["same"] * (near & (entry[rows] > 0)) * (1 - change)
        lasting = chances[topics.LASTING]
        strength -= W["passing"] * (1 - np.minimum(lasting[rows], lasting[row]))
        best = np.lexsort((at[rows], strength))[: -int(W["most"]) - 1 : -1]
        least = max(W["bar"], strength[best[0]] - W["near"])
        return [
            Later(int(rows[place]), bool(strength[place] >= W["sure"] and change[place] > 0.5))
            for place in best
            if strength[place] >= least
        ]

    def _likeness(self, row: int, rows: Array, by_words: Array) -> Array:
        """From 0 for unrelated rows to about 1 for close ones: by vectors, where they can tell."""
        table = self.table
        if self._calibration is None or not table.scales[row]:
            return by_words
        scale = self._calibration.english if table["english"][row] else self._calibration.latin
        closeness = scale.closeness(table.cosines(table.vectors[row].astype(np.float32)))
        # Where many rows are close to this one, being close says less.
        crowd = np.partition(closeness, -_CROWD)[-_CROWD] if len(table) > _CROWD else 0
        closeness = closeness[rows] - W["crowd"] * max(crowd - W["usual"], 0)
        trust = scale.trust * (table.scales[rows] > 0)
        found: Array = closeness * trust + by_words * (1 - trust)
        return found

    def with_later(self, row: int, most: int) -> list[int] | None:
        """A row after all that must go with it, the latest first. None if that is over `most`."""
        group = [row]
        for one in group:
            group += [later.row for later in self.after(one) if later.row not in group]
            if len(group) > most:
                return None
        table = self.table
        group = sorted(group[1:], key=lambda one: (-table["at"][one], -table["entry"][one]))
        return [*group, row]

    def with_nearest(self, row: int) -> list[int]:
        """For a row that must go though too much hangs on it: only what directly follows it."""
        return [*dict.fromkeys(later.row for later in self.after(row)), row]

    def newest(self, row: int) -> int:
        """The latest row that repeats this one. For health, only the very same words count."""
        if row not in self._newest:
            self._newest[row] = self._find_repeat(row) if self.table["entry"][row] else row
        return self._newest[row]

    def _find_repeat(self, row: int) -> int:
        table, terms = self.table, self.table.words.of(row)
        shared, rarities = table.words.shared(terms)
        rows = (shared >= rarities.sum() * _SAME_WORDS).nonzero()[0]
        at, speaker = table["at"], table["speaker"]
        rows = rows[
            self._may_replace[rows] & (speaker[rows] == speaker[row]) & (at[rows] >= at[row])
        ]
        own = set(terms.tolist())
        least = 1.0 if table.chances[_HEALTH, row] > 0.3 else _SAME_WORDS
        for other in rows[np.lexsort((rows, at[rows]))[:-9:-1]].tolist():
            theirs = set(table.words.of(other).tolist())
            if len(own & theirs) >= least * len(own | theirs):
                return int(other)
        return row
