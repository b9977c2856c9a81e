"""Spares a large shard the scan of all its vectors: sketches pick the rows worth a real cosine."""

import numpy as np

from threadkeep.search.scan import Array, Probe
from threadkeep.search.selection import highest_allowed
from threadkeep.search.sketches import Sketcher, Sketches, agreements_of, centre_of

SKETCHED_ROWS = 6144
"""A smaller shard is scanned as quickly as its sketches would be."""
# The last block is made again each time that so many more rows have come.
_BLOCK_ROWS, _STEP_ROWS = 4096, 256
# So many rows are picked for each hit, and one more in every so many.
_PICKED_A_HIT, _PICKED_ONE_IN = 30, 80
_CENTRE_ROWS = 2048


class LazyCosines:
    """Stands in for the array of every row's cosine, and works out those that are asked for."""

    def __init__(self, probe: Probe, values: Array, scales: Array) -> None:
        self._probe, self._values, self._scales = probe, values, scales

    def __getitem__(self, rows: Array) -> Array:
        flat = rows.ravel()
        cosines = self._probe.cosines(self._values.take(flat, axis=0), self._scales.take(flat))
        return cosines.reshape(rows.shape)


class FirstPass:
    """The sketches of those of a shard's first rows that have a vector.

    Each search but the first adds a block of them, so that none pays for all.
    """

    def __init__(self) -> None:
        self._sketcher: Sketcher | None = None
        self._blocks: list[Sketches] = []
        self._rows = np.empty(0, np.int32)
        """The row of each sketch. The rows from `end` on have none yet."""
        self.end = 0
        self._searched = False

    @property
    def nbytes(self) -> int:
        return self._rows.nbytes + sum(block.nbytes for block in self._blocks)

    def forget_from(self, row: int) -> None:
        """Drop the sketches from this row's block on, as its vector has changed."""
        if row < self.end:
            del self._blocks[row // _BLOCK_ROWS :]
            self.end = len(self._blocks) * _BLOCK_ROWS
            self._rows = self._rows[self._rows < self.end]

    def pick(
        self, probe: Probe, values: Array, scales: Array, allowed: Array | None, k: int
    ) -> Array | None:
        """Allowed rows among which the nearest very likely are. None if all must be scanned."""
        if len(values) < SKETCHED_ROWS or (sketcher := self._extend(values, scales)) is None:
            return None
        end, count = self.end, max(k, 10) * _PICKED_A_HIT + len(values) // _PICKED_ONE_IN
        agreements = agreements_of(self._blocks, sketcher.sketch(probe.values, probe.scales))
        sketched = None if allowed is None else allowed.take(self._rows)
        first = self._rows.take(highest_allowed(agreements, sketched, count))
        rest = None if allowed is None else allowed[end:]
        if len(values) - end < _STEP_ROWS:
            later = np.arange(len(values) - end) if rest is None else rest.nonzero()[0]
        else:
            later = highest_allowed(probe.cosines(values[end:], scales[end:]), rest, count)
        return np.concatenate([first, later + end])

    def _extend(self, values: Array, scales: Array) -> Sketcher | None:
        """Sketch one more block, if there is one. None while there are no sketches."""
        searched, self._searched = self._searched, True
        start = self.end - self.end % _BLOCK_ROWS
        stop = min(start + _BLOCK_ROWS, len(values) - len(values) % _STEP_ROWS)
        # With few vectors yet, neither the sketches nor their centre would last.
        if searched and stop > self.end and len(rows := scales[start:stop].nonzero()[0] + start):
            self.forget_from(start)
            if not self._blocks or self._sketcher is None:
                sample = (held := scales.nonzero()[0])[:: len(held) // _CENTRE_ROWS + 1]
                bits = 512 if values.shape[1] <= 512 else 1024
                self._sketcher = Sketcher(centre_of(values[sample], scales[sample]), bits)
            self._blocks.append(Sketches(self._sketcher.sketch(values[rows], scales[rows])))
            self._rows, self.end = np.concatenate([self._rows, rows], dtype=np.int32), stop
        return self._sketcher if self._blocks else None
