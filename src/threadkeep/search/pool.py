"""Several cached collections, ranked as one: those of a user's groups, and the app's.

Ranking has a fixed cost that dwarfs the scan of a small collection, and a pool pays it once. It
copies no vectors or postings, so any number of users can have different groups.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from threadkeep.search.scan import Array, Probe
from threadkeep.search.shard import Postings, Rankable, Shard

_LINKS = ("group_number", "previous", "following")


class Pool(Rankable):
    """The rows of locked shards, one after the other. It lasts for one search."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self._shards, self._sizes = shards, [shard.size for shard in shards]
        *self._firsts, self.size = accumulate(self._sizes, initial=0)
        self.dead = sum(shard.dead for shard in shards)
        self.terms = Postings.joined([shard.terms for shard in shards], self._firsts)
        self.tags = Postings.joined([shard.tags for shard in shards], self._firsts)
        self._part = np.arange(len(shards)).repeat(self._sizes)
        self._first = np.array(self._firsts, np.int32).repeat(self._sizes)
        self._columns: dict[str, Array] = {}

    def part_of(self, row: int) -> int:
        """Which of the shards a row comes from."""
        return int(self._part[row])

    def column(self, name: str) -> Array:
        if (column := self._columns.get(name)) is None:
            column = np.concatenate([shard.column(name) for shard in self._shards])
            if name in _LINKS:
                column += self._first * (column >= 0)
            self._columns[name] = column
        return column

    def current(self, now: int) -> Array | None:
        masks = [shard.current(now) for shard in self._shards]
        if all(mask is None for mask in masks):
            return None
        joined = np.ones(self.size, bool)
        for first, mask in zip(self._firsts, masks, strict=True):
            if mask is not None:
                joined[first : first + len(mask)] = mask
        return joined

    def vectors(self, rows: Array) -> Array:
        parts = [shard.all_vectors for shard in self._shards]
        places = zip(self._part[rows].tolist(), (rows - self._first[rows]).tolist(), strict=True)
        return np.array([parts[part][row] for part, row in places])

    def scan(self, probe: Probe) -> Callable[[], Array]:
        """Find every row's cosine."""
        parts = [shard.all_vectors for shard in self._shards]
        cosines = probe.cosines_of_parts(parts, self.column("scale"))
        return lambda: cosines
