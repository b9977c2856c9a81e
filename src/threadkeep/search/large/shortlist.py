"""Keeps the best items seen so far by vector and by keyword, in bounded memory."""

from collections.abc import Callable, Sequence

import numpy as np

from threadkeep.search.blocks import Array, Block, Probe
from threadkeep.search.heads import Head
from threadkeep.search.large import sketches

# Terms are weighed by the frequencies so far, which can still change, so spare matches are kept.
_SPARE = 5


class Best:
    """The ids with the highest scores. `score` makes those from the values that were added."""

    def __init__(self, size: int, score: Callable[[Array], Array] = lambda values: values) -> None:
        self._size, self._score = size, score
        self._kept: tuple[Array, Array] | None = None

    def add(self, ids: Array, values: Array) -> None:
        if self._kept is not None:
            ids, values = (
                np.concatenate([self._kept[0], ids]),
                np.concatenate([self._kept[1], values]),
            )
        if len(ids) > self._size:
            best = np.argpartition(-self._score(values), self._size)[: self._size]
            ids, values = ids[best], values[best]
        self._kept = ids, values

    def ids(self) -> list[int]:
        """Best first."""
        if self._kept is None:
            return []
        ids, values = self._kept
        ordered: list[int] = ids[np.lexsort((-ids, -self._score(values)))].tolist()
        return ordered


class Shortlist:
    def __init__(self, head: Head, terms: Sequence[int], probe: Probe | None, size: int) -> None:
        self.head, self.probe, self.size = head, probe, size
        self.terms = np.unique(np.array(terms, np.int32))
        self.frequencies = np.zeros(len(self.terms), np.int64)
        self._nearest = Best(size)
        self._matching = Best(size * _SPARE, lambda strengths: strengths @ self.weights())

    def weights(self) -> Array:
        return sketches.rarity(self.head, self.frequencies)

    def add(self, block: Block, allowed: Array, *, count: bool) -> None:
        """Consider the allowed items. With `count`, all the block's go into the frequencies."""
        if self.probe is not None:
            cosines = self.probe.cosines(*block.vectors)
            self._nearest.add(block.ids[allowed], cosines[allowed])
        terms, owners, counts = block.terms
        found = np.isin(np.ascontiguousarray(terms), self.terms).nonzero()[0]
        places, owners = self.terms.searchsorted(terms[found]), owners[found]
        if count:
            self.frequencies += np.bincount(places, minlength=len(self.terms))
        strengths = np.zeros((block.size, len(self.terms)), np.uint8)
        strengths[owners, places] = sketches.strengths(self.head, block, owners, counts[found])
        chosen = allowed & strengths.any(axis=1)
        self._matching.add(block.ids[chosen], strengths[chosen])

    def ids(self) -> list[int]:
        """The best by each measure, in turns."""
        ranks: dict[int, int] = {}
        for best in (self._nearest, self._matching):
            for rank, id in enumerate(best.ids()[: self.size]):
                ranks[id] = min(rank, ranks.get(id, rank))
        return sorted(ranks, key=ranks.__getitem__)
