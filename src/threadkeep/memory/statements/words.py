"""Which rows of a table hold each term, and how rare it is among them."""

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
_FRAME = analyser.term_counts(
    """speaking actually really used like love enjoy prefer hate dislike anymore lately recently now
    new thing think find bit lot kind way always never still got get go going make know want need
    try good great well yeah btw lol honestly definitely remind change time day week today"""
).keys()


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

    def shared_with(self, some: Array) -> tuple[Array, Array]:
        """From 0 to 1, for each of some rows and every row: how far they share rare words, and
        how much of the first the second holds."""
        each = [[term for term in self.of(row) if term not in _FRAME] for row in some.tolist()]
        owners = np.arange(len(each)).repeat([len(terms) for terms in each])
        rows, holders, rarity = self._holders(np.array([t for ts in each for t in ts], np.int64))
        rarity *= rarity
        cells = rows + (owners * self._size).repeat(holders)
        shared = np.bincount(cells, rarity.repeat(holders), len(each) * self._size)
        shared = shared.astype(np.float32).reshape(len(each), -1)
        whole = np.bincount(owners, rarity, len(each)).astype(np.float32)[:, None]
        return np.minimum(shared / whole.clip(0.5, _FULL_WORDS), 1), shared / whole.clip(1e-6)

    def _holders(self, terms: Array) -> tuple[Array, Array, Array]:
        """The rows of each term one after the other, how many each has, and its rarity."""
        first = self._pairs.searchsorted(terms << 32)
        holders = self._pairs.searchsorted((terms + 1) << 32) - first
        places = (first - holders.cumsum() + holders).repeat(holders) + np.arange(holders.sum())
        crowd = self._size + _PRIOR_ROWS
        rarity = np.log(crowd / (holders + 1)) / np.log(crowd)
        return self._pairs[places] & 0xFFFFFFFF, holders, rarity
