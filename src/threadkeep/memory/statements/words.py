"""Which rows of a table hold each term, and how rare it is among them."""

from collections.abc import Collection, Sequence

import numpy as np

from threadkeep.search import item_format
from threadkeep.search.scan import Array

_TERM = np.dtype(item_format.TERM_TYPE)
# Rarity is judged as if this many other rows existed, so that it holds for a new user too.
_PRIOR_ROWS = 30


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

    def shared_with(self, some: Array, ignored: Collection[int]) -> tuple[Array, Array]:
        """For each of some rows, the squared rarity of the terms that it shares with every row,
        and of all its terms."""
        each = [[term for term in self.of(row) if term not in ignored] for row in some.tolist()]
        owners = np.arange(len(each)).repeat([len(terms) for terms in each])
        rows, holders, rarity = self._holders(np.array([t for ts in each for t in ts], np.int64))
        rarity *= rarity
        cells = rows + (owners * self._size).repeat(holders)
        shared = np.bincount(cells, rarity.repeat(holders), len(each) * self._size)
        whole = np.bincount(owners, rarity, len(each))
        return shared.astype(np.float32).reshape(len(each), -1), whole.astype(np.float32)

    def _holders(self, terms: Array) -> tuple[Array, Array, Array]:
        """The rows of each term one after the other, how many each has, and its rarity."""
        first = self._pairs.searchsorted(terms << 32)
        holders = self._pairs.searchsorted((terms + 1) << 32) - first
        places = (first - holders.cumsum() + holders).repeat(holders) + np.arange(holders.sum())
        crowd = self._size + _PRIOR_ROWS
        rarity = np.log(crowd / (holders + 1)) / np.log(crowd)
        return self._pairs[places] & 0xFFFFFFFF, holders, rarity
