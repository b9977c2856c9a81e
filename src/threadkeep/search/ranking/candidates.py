"""Picks the few rows that are worth every signal, by BM25 and by vector.

Nothing else passes over the whole table.
"""

import math
from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate
from typing import Any, NamedTuple, Protocol, TypeAlias, cast

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from threadkeep.search import item_format
from threadkeep.search.periods import DAY, Period
from threadkeep.search.ranking.query import Query
from threadkeep.search.selection import highest, highest_allowed

Floats: TypeAlias = NDArray[np.floating[Any]]
Integers: TypeAlias = NDArray[np.integer[Any]]

TURN, FACT, ENTITY, DOCUMENT = range(4)
_NONE: Integers = np.empty(0, np.intp)


class Cosines(Protocol):
    def __getitem__(self, rows: Integers, /) -> Floats: ...


class Table(Struct, frozen=True, kw_only=True):
    """A row for each turn, fact, entity or chunk. Every array has one value a row."""

    cosines: Cosines | None
    """With the query; 0 for a row with no vector yet, and None with no vectors at all."""
    near: Integers | None = None
    """Allowed rows that include the nearest. Without it, `cosines` is an array of them all."""
    vectors: Callable[[Integers], NDArray[Any]] | None
    """The vectors of some rows, at any scale."""
    parts: Floats | None = None
    """The question's vector and its topic's, if `cosines` are with a blend of the two."""
    postings: Callable[[int], tuple[Integers, Integers]]
    """The rows that hold a term, each once, and how often they hold it."""
    frequency: Callable[[int], int] | None = None
    """How many items of the collection hold a term, if the table is only a part of it."""
    size: int
    mean_length: float
    """Like `size`, that of the whole collection."""
    allowed: NDArray[np.bool_] | None = None
    kinds: Integers
    lengths: NDArray[Any]
    at: Integers
    traits: Integers
    speakers: Integers
    importance: Floats
    groups: Integers
    """A small number for the session or document, or -1."""
    previous: Integers
    following: Integers
    """Like `previous`, the row of the adjacent turn, or the row itself if it has none."""


def unit(vectors: NDArray[Any]) -> Floats:
    """Some rows' vectors, at length 1."""
    floats = vectors.astype(np.float32)
    floats /= np.sqrt(np.vecdot(floats, floats) + 1e-12)[:, None]
    return floats


_K1, _B = 1.2, 0.75
# Candidates come from the rarest terms, up to this many postings. All terms then score them.
_POSTINGS = 4096
_MOST_TERMS = 63
_BITS = 1 << np.arange(_MOST_TERMS, dtype=np.int64)
# Rarity is judged as if this many other items existed, so that it holds for a single item too.
_PRIOR_ITEMS = 10
_USUAL_WORDS = 5.5


class _Term(NamedTuple):
    of_topic: bool
    holders: int
    term: int
    weight: float
    rarity: float
    rows: Integers
    counts: Integers


class Keywords:
    """The query's terms that occur in the table, rarest first, and then its topic's."""

    def __init__(self, query: Query, table: Table, speakers: list[int]) -> None:
        self._table = table
        names = {term for speaker in speakers for term in query.capitalised[speaker]}
        if len(names) == len(query.keywords):
            names = set()
        size, found, total = table.size, [], 0.0
        own, subject = query.identifiers.optional | query.keywords, {}
        for term, share in (dict.fromkeys(query.topic_keywords, 0.0) | own).items():
            rows, counts = table.postings(term)
            holders = min(table.frequency(term) if table.frequency else len(rows), size)
            # People say each other's names more than their own, so a speaker's is a poor keyword.
            share *= 0.05 if term in names else 1
            rare = math.log((size + _PRIOR_ITEMS) / (holders + 0.5))
            rarity = share * rare * (term in query.keywords)
            if term in query.subject:
                subject[term] = query.subject[term] * rare
            total += rarity
            if len(rows):
                share += query.topic_keywords.get(term, 0)
                weight = share * math.log((size + 1) / (holders + 0.5))
                found.append(_Term(term not in own, holders, term, weight, rarity, rows, counts))
        self._terms = sorted(found)[:_MOST_TERMS]
        # All their postings, term after term. Those of a term end at its place in `_ends`.
        self._sizes = [len(term.rows) for term in self._terms]
        self._ends = list(accumulate(self._sizes))
        self._rows = np.concatenate([term.rows for term in self._terms] or [_NONE]).astype(np.intp)
        self._counts = np.concatenate([term.counts for term in self._terms] or [_NONE])
        # A long query is never covered in full, and a short one is by chance.
        total = (total or 1) / max(sum(query.keywords.values()) / _USUAL_WORDS, 0.3) ** 0.25
        self.weights = np.array([term.weight for term in self._terms], np.float32)
        self.shares = np.array([term.rarity / total for term in self._terms], np.float32)
        """Each term's part of the query, counting the terms that occur nowhere."""
        whole = sum(subject.values()) or 1
        self.subject_shares = [subject.get(term.term, 0) / whole for term in self._terms]
        """Likewise, of the topic's question."""
        self._names = names
        self.specific = sum(
            1 << i for i, one in enumerate(self._terms) if one.term in query.specific
        )
        """The terms of names and numbers, a bit each."""

    @property
    def is_name(self) -> NDArray[np.bool_]:
        """Which terms name a speaker."""
        return np.array([term.term in self._names for term in self._terms], bool)

    def share_held(self, terms: set[int], matches: Floats) -> Floats:
        """How much of those of `terms` that occur anywhere each row of some `matches` holds."""
        weights = self.weights * [term.term in terms for term in self._terms]
        share: Floats = weights @ (matches > 0) / max(float(weights.sum()), 1e-6)
        return share

    def held(self, matches: Floats) -> list[int]:
        """The terms of each row of some `matches`, a bit each."""
        bits: list[int] = (_BITS[: len(matches)] @ (matches > 0)).tolist()
        return bits

    def scan(self, wanted: int) -> tuple[Integers, Floats]:
        """The allowed rows that hold the rarer terms, and their scores by those terms."""
        rows, scores = self._scan(_POSTINGS)
        if len(rows) < wanted and len(self._rows) > _POSTINGS:
            return self._scan(math.inf)
        return rows, scores

    def _scan(self, budget: float) -> tuple[Integers, Floats]:
        if not self._terms:
            return _NONE, np.empty(0)
        used = max(bisect_right(self._ends, budget), 1)
        rows, counts = self._rows[: self._ends[used - 1]], self._counts[: self._ends[used - 1]]
        scores = self._saturate(counts.astype(np.float32), rows)
        scores *= self.weights[:used].repeat(self._sizes[:used])
        # Each row's postings share one slot, so the sum costs nothing for rows that hold no term.
        slots, order = np.empty(len(self._table.kinds), np.intp), np.arange(len(rows))
        slots[rows] = order
        sums = cast(Floats, np.bincount(slots[rows], scores, len(rows)))
        if self._table.allowed is not None:
            sums *= self._table.allowed[rows]
        kept = (sums > 0).nonzero()[0]
        return rows[kept], sums[kept]

    def matches(self, rows: Integers) -> Floats:
        """How strongly each term (first axis) occurs in each of some distinct `rows`, 0 to 1."""
        # A table of each row's place among them, from 1, finds all their postings in one pass.
        by_row: Integers = np.zeros(len(self._table.kinds), np.min_scalar_type(len(rows)))
        by_row[rows] = np.arange(1, len(rows) + 1)
        places = by_row.take(self._rows)
        held = (places > 0).nonzero()[0]
        terms = np.array(self._ends, np.intp).searchsorted(held, "right")
        counts = np.zeros((len(self._terms), len(rows) + 1), np.float32)
        counts[terms, places[held]] = self._counts[held]
        return self._saturate(counts[:, 1:], rows)

    def _saturate(self, counts: Floats, rows: Integers) -> Floats:
        slope = np.float32(_K1 * _B / max(self._table.mean_length, 1))
        lengths = self._table.lengths[rows].astype(np.float32)
        return counts / (counts + (lengths * slope + _K1 * (1 - _B)))


SEEDS = 40
# The rows looked at, from each of keywords and vectors, for each one that is kept.
_WIDER = 3
_SAMPLE = 512
_YEAR = 365.2425 * DAY


class Candidates(Struct, frozen=True):
    rows: Integers
    """In ascending order, and all allowed."""
    keywords: Keywords
    speakers: list[int]
    """Those whom the query names, in its order."""
    named: Integers
    """The entities that the query names."""
    alone: bool
    """Whether each row is judged by its own text only, as documents are."""


class Matched(Struct, frozen=True):
    """The best rows by keywords, in no order."""

    speakers: list[int]
    keywords: Keywords
    rows: Integers
    scores: Floats


def match(query: Query, table: Table, k: int, speakers: list[int] | None = None) -> Matched:
    """The part of picking that needs no cosines."""
    if speakers is None:
        speakers = _speakers(query, table, _NONE)
    keywords, count = Keywords(query, table, speakers), _seeds(k)
    rows, scores = keywords.scan(count)
    best = highest(scores, count * _WIDER * (8 if query.period else 1))
    return Matched(speakers, keywords, rows[best], scores[best])


def pick(
    query: Query,
    table: Table,
    k: int,
    vector_weight: float,
    plain: bool = False,
    matched: Matched | None = None,
) -> Candidates:
    """The best rows by a few cheap signals, with the turns around them.

    `vector_weight` is what a cosine of 1 counts beside the best keyword match; 0 leaves them out.
    `plain` takes the best of each and heeds nothing else.
    """
    count = _seeds(k)
    cosines = table.cosines if vector_weight else None
    near = _NONE if cosines is None else _nearest(table, cosines, count * _WIDER)
    speakers = [] if plain else _speakers(query, table, near)
    if matched is None or matched.speakers != speakers:
        matched = match(query, table, k, speakers)
    keywords = matched.keywords
    named = _NONE if plain else _named(query, table)
    found = [matched.rows, near, named]
    if query.period and not plain:
        found.append(_dated(query.period, table, cosines, count))
    rows = distinct(np.concatenate(found))
    kinds = table.kinds[rows]
    if plain or not len(rows):
        return Candidates(rows, keywords, speakers, named, True)

    documents = bool(kinds[0] == DOCUMENT)
    rough = np.zeros(len(rows)) if cosines is None else cosines[rows] * vector_weight
    if len(matched.rows):
        rough[rows.searchsorted(matched.rows)] += matched.scores / matched.scores.max()
    for terms in (query.identifiers.exact, query.identifiers.files):
        if terms:
            rough += 2 * keywords.share_held(terms, keywords.matches(rows))
    if not documents:
        if speakers:
            rough += 0.6 * ((table.speakers[rows] == speakers[0]) | (kinds != TURN))
        if query.period:
            rough += nearness(query.period, table.at[rows])
        if not query.to_assistant:
            rough -= 0.7 * (table.traits[rows] & item_format.ASSISTANT)
    rows = rows[highest(rough, count)]
    if not documents:
        after = step(table, table.following, rows)
        around = (step(table, table.previous, rows), after, step(table, table.following, after))
        rows = np.concatenate((rows, named, *around))
    return Candidates(distinct(rows), keywords, speakers, named, documents)


def step(table: Table, links: Integers, rows: Integers) -> Integers:
    """Each row's neighbour by `links`, or the row itself if it has no allowed one."""
    others = links.take(rows)
    return others if table.allowed is None else np.where(table.allowed.take(others), others, rows)


def distinct(rows: Integers) -> Integers:
    """`np.unique`, at a third of its cost for a few hundred rows."""
    rows = rows.flatten()
    rows.sort()
    first = np.empty(len(rows), bool)
    first[:1] = True
    np.not_equal(rows[1:], rows[:-1], out=first[1:])
    return rows[first]


def nearness(period: Period, at: NDArray[Any], after: Any = 7, before: Any = 2) -> Floats:
    """1 within the period, fading over some days: people tell of things after they happen."""
    offset = at - float(period.start)
    if period.yearly:
        offset = (offset + _YEAR / 2) % _YEAR - _YEAR / 2
    late = (offset - (period.end - period.start)) / (after * DAY)
    days = np.maximum(np.maximum(late, offset / (-before * DAY)), 0)
    fading: Floats = np.exp(-np.minimum(days, 30))
    return fading


def _seeds(k: int) -> int:
    return max(SEEDS, k + k // 2)


def _nearest(table: Table, cosines: Cosines, count: int) -> Integers:
    """The `count` allowed rows with the highest cosines."""
    if table.near is None:
        return highest_allowed(cast(Floats, cosines), table.allowed, count)
    return table.near[highest(cosines[table.near], count)]


def _speakers(query: Query, table: Table, near: Integers) -> list[int]:
    if not query.capitalised:
        return []
    sample = table.speakers[:: len(table.speakers) // _SAMPLE | 1]
    known = np.concatenate((sample, table.speakers[near]))
    if not np.count_nonzero(known):
        return []
    return [name for name in query.capitalised if np.count_nonzero(known == name)]


def _named(query: Query, table: Table) -> Integers:
    if not len(table.postings(item_format.HAS_NAMES)[0]):
        return _NONE
    rows = np.concatenate([_NONE, *(table.postings(name)[0] for name in query.names())])
    return rows if table.allowed is None else rows[table.allowed[rows]]


def _dated(period: Period, table: Table, cosines: Cosines | None, count: int) -> Integers:
    """The best rows from the period and the week after it, whatever their words."""
    start, end, within = period.start, period.end + 7 * DAY, np.zeros(len(table.at), bool)
    for years_back in range(3 if period.yearly else 1):
        shift = int(years_back * _YEAR)
        within |= (table.at >= start - shift) & (table.at < end - shift)
    rows = (within if table.allowed is None else within & table.allowed).nonzero()[0]
    if len(rows) and table.kinds[rows[0]] == DOCUMENT:
        return _NONE  # A document's time is when it was added, not what it is about.
    return rows[highest((table.lengths if cosines is None else cosines)[rows], count)]
