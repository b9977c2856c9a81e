"""BM25 over a table's postings."""

import math
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from threadkeep.search.ranking.query import Query
from threadkeep.search.ranking.table import Floats, Integers, Table

_K1, _B = 1.2, 0.75
# Candidates come from the rarest terms, up to this many postings. All terms then score them.
_POSTINGS = 4096
_MOST_TERMS = 63
_BITS = 1 << np.arange(_MOST_TERMS, dtype=np.int64)
# Rarity is judged as if this many other items existed, so that it holds for a single item too.
_PRIOR_ITEMS = 10
_USUAL_WORDS = 5.5


class _Term(NamedTuple):
    holders: int
    term: int
    weight: float
    rarity: float
    rows: Integers
    counts: Integers


class Keywords:
    """The query's terms that occur in the table, rarest first."""

    def __init__(self, query: Query, table: Table, speakers: list[int]) -> None:
        self._table = table
        names = {term for speaker in speakers for term in query.capitalised[speaker]}
        if len(names) == len(query.keywords):
            names = set()
        size, found, total = table.size, [], 0.0
        for term, share in query.keywords.items():
            rows, counts = table.postings(term)
            holders = min(table.frequency(term) if table.frequency else len(rows), size)
            # People say each other's names more than their own, so a speaker's is a poor keyword.
            share *= 0.05 if term in names else 1
            rarity = share * math.log((size + _PRIOR_ITEMS) / (holders + 0.5))
            total += rarity
            if len(rows):
                weight = share * math.log((size + 1) / (holders + 0.5))
                found.append(_Term(holders, term, weight, rarity, rows, counts))
        self._terms = sorted(found)[:_MOST_TERMS]
        self._postings = [(term.rows, term.counts) for term in self._terms]
        # A long query is never covered in full, and a short one is by chance.
        total /= max(sum(query.keywords.values()) / _USUAL_WORDS, 0.3) ** 0.25
        self.weights = np.array([term.weight for term in self._terms], np.float32)
        self.shares = np.array([term.rarity / total for term in self._terms], np.float32)
        """Each term's part of the query, counting the terms that occur nowhere."""
        self._names = names
        self.specific = sum(
            1 << i for i, one in enumerate(self._terms) if one.term in query.specific
        )
        """The terms of names and numbers, a bit each."""

    @property
    def is_name(self) -> NDArray[np.bool_]:
        """Which terms name a speaker."""
        return np.array([term.term in self._names for term in self._terms], bool)

    def held(self, matches: Floats) -> list[int]:
        """The terms of each row of some `matches`, a bit each."""
        bits: list[int] = (_BITS[: len(matches)] @ (matches > 0)).tolist()
        return bits

    def scan(self, wanted: int) -> tuple[Integers, Floats]:
        """The allowed rows that hold the rarer terms, and their scores by those terms."""
        rows, scores = self._scan(_POSTINGS)
        if len(rows) < wanted and sum(len(held) for held, _ in self._postings) > _POSTINGS:
            return self._scan(math.inf)
        return rows, scores

    def _scan(self, budget: float) -> tuple[Integers, Floats]:
        sizes: list[int] = []
        for held, _ in self._postings:
            budget -= len(held)
            if sizes and budget < 0:
                break
            sizes.append(len(held))
        if not sizes:
            return np.empty(0, np.intp), np.empty(0)
        used = self._postings[: len(sizes)]
        rows = np.concatenate([held for held, _ in used], dtype=np.intp)
        scores = self._saturate(np.concatenate([n for _, n in used], dtype=np.float32), rows)
        scores *= self.weights[: len(sizes)].repeat(sizes)
        # Each row's postings share one slot, so the sum costs nothing for rows that hold no term.
        slots, order = np.empty(len(self._table.kinds), np.int32), np.arange(len(rows))
        slots[rows] = order
        sums = cast(Floats, np.bincount(slots[rows], scores, len(rows)))
        if self._table.allowed is not None:
            sums *= self._table.allowed[rows]
        kept = (sums > 0).nonzero()[0]
        return rows[kept], sums[kept]

    def matches(self, rows: Integers) -> Floats:
        """How strongly each term (first axis) occurs in each of `rows`, from 0 to 1."""
        if not self._postings:
            return np.zeros((0, len(rows)), np.float32)
        wanted = rows.astype(self._postings[0][0].dtype)
        found, counts = [], []
        for held, times in self._postings:
            places = held.searchsorted(wanted)
            found.append(held.take(places, mode="clip"))
            counts.append(times.take(places, mode="clip"))
        return self._saturate(np.array(counts, np.float32) * (np.array(found) == wanted), rows)

    def _saturate(self, counts: Floats, rows: Integers) -> Floats:
        slope = np.float32(_K1 * _B / max(self._table.mean_length, 1))
        lengths = self._table.lengths[rows].astype(np.float32)
        return counts / (counts + (lengths * slope + _K1 * (1 - _B)))
