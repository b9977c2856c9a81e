"""Finds the later statements that repeat an earlier one, or that may replace it in other words.

A fitted network judges each pair. A row is compared with each other row only once: a table hands
what it has found to the next.
"""

from bisect import bisect_right
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numkong
import numpy as np

from threadkeep.memory.statements.topics import (
    CHANGE,
    DIET,
    HEALTH,
    LASTING,
    OF_SUBJECTS,
    OF_TOPICS,
    TELLS,
)
from threadkeep.memory.statements.weights import product, weights
from threadkeep.search.periods import DAY
from threadkeep.search.ranking.calibration import Calibration
from threadkeep.search.scan import Array
from threadkeep.sessions.heads import SPAN

if TYPE_CHECKING:
    from threadkeep.memory.statements.table import Table

# The log odds from which a row travels with an earlier one, is marked as later than it, and is
# taken to have replaced it.
_LINKED, _MARKED, _SURE = -1.5, -0.7, 1.0
# The odds are less within one conversation, in which people stay on a subject. They are also less
# for each factor of e by which a row's topic has more rows than is usual.
_ONE_CONVERSATION, _CROWD, _USUAL_ROWS = 2.5, 1.0, 12
# Only a row's most similar later rows are judged, and the best of those are kept.
_JUDGED, _KEPT = 24, 8
_SAME_WORDS = 0.8
# The chance from which a row is a constraint, and the shared words that show the same one.
_CONSTRAINT, _SAME_THING = 0.3, 0.45
_PAIRS_AT_ONCE, _REFRESHED = 400_000, 1_000


class Later(NamedTuple):
    """A row that may replace another, with the log odds that it does."""

    odds: float
    row: int

    @property
    def marked(self) -> bool:
        return self.odds >= _MARKED

    @property
    def sure(self) -> bool:
        return self.odds >= _SURE


class Links(NamedTuple):
    """What follows a row among the first `compared` rows of its table."""

    compared: int
    later: list[Later]
    """The likeliest first."""
    repeats: list[int]
    """The latest first."""


_NONE = Links(0, [], [])


def pair_inputs(old: Array, new: Array, words: Array, closeness: Array | None) -> Array:
    """What the networks read of each pair, given the chances of both rows' labels.

    `words` has a column for each measure of `Words.shared_with`.
    """
    both = np.sqrt(old * new)
    topic, subject = both[:, OF_TOPICS].max(axis=1), both[:, OF_SUBJECTS].max(axis=1)
    alike = [*words.T, topic, subject, *([] if closeness is None else [closeness])]
    each = [CHANGE, LASTING, TELLS]
    parts = (both[:, OF_TOPICS], old[:, each], new[:, each], np.stack(alike, axis=1))
    return np.concatenate(parts, axis=1, dtype=np.float32) * 3


def find_links(
    table: "Table", rows: Iterable[int], calibration: Calibration | None
) -> dict[int, Links]:
    """The table's links, which now cover these rows.

    Many rows take little longer than one. So those that were wanted before are brought up to date
    with them, and a small table is done whole.
    """
    links, size = table.links.setdefault(calibration, {}), len(table)
    wanted = [row for row in rows if links.get(row, _NONE).compared < size]
    if not wanted:
        return links
    if size**2 <= _PAIRS_AT_ONCE:
        wanted += range(size)
    elif not links.keys().isdisjoint(wanted):
        wanted += list(links)[-_REFRESHED:]
    behind = [(row, one) for row in set(wanted) if (one := links.get(row, _NONE)).compared < size]
    behind.sort(key=lambda pair: (pair[1].compared, pair[0]))
    while behind:
        first = behind[0][1].compared
        # Those that lack far fewer rows than the first are left for the next round.
        alike = bisect_right(behind, (first + size) // 2, key=lambda pair: pair[1].compared)
        count = min(alike, max(_PAIRS_AT_ONCE // (size - first), 1))
        links.update(_compare(table, dict(behind[:count]), first, calibration))
        del behind[:count]
    return links


def _compare(
    table: "Table", before: dict[int, Links], first: int, calibration: Calibration | None
) -> dict[int, Links]:
    """Some rows' links, with those that they lack to the rows from `first` on added."""
    rows, chances = np.array(list(before)), table.chances
    words, held = table.words.shared_with(rows, first)
    closeness, trusted = _closeness(table, rows, first, calibration)
    similar = product(chances[:TELLS, rows].T, chances[:TELLS, first:])
    similar += chances[CHANGE, first:] / 2 + words + closeness + 10
    compared = np.array([links.compared for links in before.values()])
    similar *= _follows(table, rows, first) & (np.arange(first, len(table)) >= compared[:, None])
    best = np.argpartition(-similar, min(_JUDGED, similar.shape[1] - 1), axis=1)[:, :_JUDGED]
    place, rank = np.take_along_axis(similar, best, axis=1).nonzero()
    pair = place, best[place, rank]
    old, new = rows[place], pair[1] + first
    shared = np.stack((words[pair], held[pair]), axis=1)
    odds = _odds(table, old, new, shared, closeness[pair], trusted[pair])

    size, at, same = len(table), table["at"], held[pair] >= _SAME_WORDS
    found = {row: Links(size, links.later, links.repeats) for row, links in before.items()}
    for n in (same | (odds >= _LINKED)).nonzero()[0].tolist():
        earlier, row = int(old[n]), int(new[n])
        _, later, repeats = found[earlier]
        if same[n] and _repeats(table, earlier, row):
            repeats = sorted([*repeats, row], key=lambda one: (-at[one], -one))[:_KEPT]
        if odds[n] >= _LINKED:
            later = sorted([*later, Later(float(odds[n]), row)], reverse=True)[:_KEPT]
        found[earlier] = Links(size, later, repeats)
    return found


def _follows(table: "Table", rows: Array, first: int) -> Array:
    """For each of `rows`, the statements and facts from `first` on that its speaker made later."""
    at, entry, speaker, judged = (table[name] for name in ("at", "entry", "speaker", "judged"))
    old, new = (rows, None), slice(first, None)
    found: Array = (at[new] > at[old]) | ((at[new] == at[old]) & (entry[new] > entry[old]))
    found &= (speaker[new] == speaker[old]) | (entry[new] == 0) | (entry[old] == 0)
    found &= (judged[new] > 0) & (judged[old] > 0)
    return found


def _closeness(
    table: "Table", rows: Array, first: int, calibration: Calibration | None
) -> tuple[Array, Array]:
    """From 0 for unrelated rows to about 1 for close ones, and where vectors can tell that."""
    shape = len(rows), len(table) - first
    if calibration is None:
        return np.zeros(shape, np.float32), np.zeros(shape, bool)
    products = numkong.dots_packed(table.vectors[first:], numkong.dots_pack(table.vectors[rows]))
    cosines = np.asarray(products).T.astype(np.float32, order="C") * table.scales[first:]
    cosines *= table.scales[rows, None]
    english, other = calibration.english, calibration.latin
    is_english = table["english"] > 0
    readable = (table.scales > 0) & np.where(is_english, english.trust > 0.5, other.trust > 0.5)
    trusted = readable[rows, None] & readable[first:]
    closeness = english.closeness(cosines)
    if len(foreign := (~is_english[rows]).nonzero()[0]):
        closeness[foreign] = other.closeness(cosines[foreign])
    return closeness * trusted, trusted


def _odds(
    table: "Table", old: Array, new: Array, words: Array, closeness: Array, trusted: Array
) -> Array:
    """The log odds that each of `new` replaces its one of `old`."""
    at, entry, chances = table["at"], table["entry"], table.chances
    odds, earlier, later = np.empty(len(old)), chances[:, old].T, chances[:, new].T
    for network, some, alike in (
        (weights().pair, trusted, closeness[trusted]),
        (weights().pair_by_words, ~trusted, None),
    ):
        if some.any():
            inputs = pair_inputs(earlier[some], later[some], words[some], alike)
            odds[some] = network.odds(inputs)[:, 0]
    near = (entry[new] // SPAN == entry[old] // SPAN) & (at[new] - at[old] < DAY) & (entry[new] > 0)
    odds -= _ONE_CONVERSATION * near * (1 - later[:, CHANGE])
    odds -= _CROWD * np.log(np.maximum(table.peers[old] / _USUAL_ROWS, 1))
    # A constraint must never look lifted by news of another, so that only travels with it.
    unsure = (earlier[:, [HEALTH, DIET]].max(axis=1) > _CONSTRAINT) & (words[:, 0] < _SAME_THING)
    return np.where(unsure, np.minimum(odds, (_LINKED + _MARKED) / 2), odds)


def _repeats(table: "Table", earlier: int, later: int) -> bool:
    """Whether two rows have nearly the same words. For health, only the very same count."""
    own, theirs = set(table.words.of(earlier)), set(table.words.of(later))
    least = 1.0 if table.chances[HEALTH, earlier] > 0.3 else _SAME_WORDS
    return table["entry"][earlier] > 0 and len(own & theirs) >= least * len(own | theirs)
