"""Which rows of a table hold each term, and how rare it is among them."""

import math
from collections.abc import Sequence

import numpy as np

from threadkeep.search import analyser, item_format
from threadkeep.search.scan import Array

_TERM = np.dtype(item_format.TERM_TYPE)
# Rarity is judged as if this many other rows existed, so that it holds for a new user too.
_PRIOR_ROWS = 30
# Shared words count in full from this summed rarity on.
_FULL_WORDS = 2.5
# Words that frame a statement, and that say nothing about its subject.
_FRAME_WORDS = """
    speaking actually really used like love enjoy prefer hate dislike anymore lately recently now
    new thing think find bit lot kind way always never still got get go going make know want need
    try good great well yeah btw lol honestly definitely remind change time day week today
"""
_FRAME = np.array(list(analyser.term_counts(_FRAME_WORDS)))


class Words:
    """Rarity runs from about 0 for a term that all rows hold, to 1 for one that none does."""

    def __init__(self, packed: Sequence[bytes]) -> None:
        self._size = len(packed)
        counts = np.fromiter(map(len, packed), np.int64, self._size) // _TERM.itemsize
        self._terms = np.frombuffer(b"".join(packed), _TERM)["term"].astype(np.int64)
        self._starts = np.concatenate(([0], counts.cumsum()))
        self._pairs = np.sort(self._terms << 32 | np.arange(self._size).repeat(counts))

    def of(self, row: int) -> list[int]:
        terms: list[int] = self._terms[self._starts[row] : self._starts[row + 1]].tolist()
        return terms

    def held(self, terms: Array, weights: Array) -> tuple[Array, float]:
        """The weighted rarity of those of `terms` that each row holds, and of them all."""
        rows, holders, rarity = self._holders(terms)
        rarity *= weights
        return np.bincount(rows, rarity.repeat(holders), self._size), float(rarity.sum())

    def shared_with(self, some: Array, first: int = 0) -> tuple[Array, Array]:
        """From 0 to 1, for each of some rows and each row from `first` on: how far they share rare
        words, and how much of the one the other holds."""
        counts, width = self._starts[some + 1] - self._starts[some], self._size - first
        owners = np.arange(len(some)).repeat(counts)
        terms = self._terms[_runs(self._starts[some], counts)]
        telling = ~np.isin(terms, _FRAME)
        rows, holders, rarity = self._holders(terms[telling], first)
        owners, rarity = owners[telling], rarity**2
        cells = rows - first + (owners * width).repeat(holders)
        sums = np.bincount(cells, rarity.repeat(holders), len(some) * width)
        shared = sums.astype(np.float32).reshape(len(some), -1)
        whole = np.bincount(owners, rarity, len(some)).astype(np.float32)[:, None]
        return np.minimum(shared / whole.clip(0.5, _FULL_WORDS), 1), (shared + 1e-6) / (
            whole + 1e-6
        )

    def _holders(self, terms: Array, first: int = 0) -> tuple[Array, Array, Array]:
        """Each term's rows from `first` on, one after the other; how many it has; its rarity."""
        keys, crowd = terms << 32, self._size + _PRIOR_ROWS
        start, end = self._pairs.searchsorted((keys, keys + (1 << 32)))
        rarity = np.log(crowd / (end - start + 1)) / math.log(crowd)
        if first:
            start = self._pairs.searchsorted(keys + first)
        return self._pairs[_runs(start, end - start)] & 0xFFFFFFFF, end - start, rarity


def _runs(starts: Array, counts: Array) -> Array:
    """Each start and the numbers after it, as many as its count."""
    found: Array = (starts - counts.cumsum() + counts).repeat(counts) + np.arange(counts.sum())
    return found
