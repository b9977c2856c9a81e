"""Spares a large shard the scan of all its vectors: sketches pick the rows worth a real cosine."""

import numpy as np

from threadkeep.search.scan import Array, Probe
from threadkeep.search.selection import highest_allowed
from threadkeep.search.sketches import Sketcher, Sketches, centre_of

SKETCHED_ROWS = 32_768
"""A smaller shard is scanned as quickly as its sketches would be."""
_BLOCK_ROWS = 4096
# One row in this many is picked, and at least so many for each hit.
_PICKED_ONE_IN, _PICKED_A_HIT = 64, 100
_CENTRE_ROWS = 2048


class LazyCosines:
    """Stands in for the array of every row's cosine, and works out those that are asked for."""

    def __init__(self, probe: Probe, values: Array, scales: Array) -> None:
        self._probe, self._values, self._scales = probe, values, scales

    def __getitem__(self, rows: Array) -> Array:
        flat = rows.ravel()
        cosines = self._probe.cosines(self._values.take(flat, axis=0), self._scales[flat])
        return cosines.reshape(rows.shape)


class FirstPass:
    """The sketches of a shard's first rows.

    Each search but the first adds a block of them, so that none pays for all.
    """

    def __init__(self) -> None:
        self._sketcher: Sketcher | None = None
        self._blocks: list[Sketches] = []
        self._searched = False

    @property
    def nbytes(self) -> int:
        return sum(block.nbytes for block in self._blocks)

    def forget_from(self, row: int) -> None:
        """Drop the sketches from this row on, as its vector has changed."""
        del self._blocks[row // _BLOCK_ROWS :]

    def pick(
        self, probe: Probe, values: Array, scales: Array, allowed: Array | None, k: int
    ) -> Array | None:
        """Allowed rows among which the nearest very likely are. None if all must be scanned."""
        if len(values) < SKETCHED_ROWS or (sketcher := self._extend(values, scales)) is None:
            return None
        sketch = sketcher.sketch(probe.values, np.array([probe.scale]))
        agreements = np.concatenate([block.agreements(sketch) for block in self._blocks])
        end, count = agreements.size, max(len(values) // _PICKED_ONE_IN, max(k, 10) * _PICKED_A_HIT)
        first, rest = (None, None) if allowed is None else (allowed[:end], allowed[end:])
        cosines = probe.cosines(values[end:], scales[end:])
        later = highest_allowed(cosines, rest, count) + end
        return np.concatenate([highest_allowed(agreements, first, count), later])

    def _extend(self, values: Array, scales: Array) -> Sketcher | None:
        """Sketch one more block, if there is one. None while there are no sketches."""
        searched, self._searched = self._searched, True
        start = len(self._blocks) * _BLOCK_ROWS
        rows = slice(start, start + _BLOCK_ROWS)
        # With few vectors yet, neither the sketches nor their centre would last.
        if searched and rows.stop <= len(values) and scales[rows].any():
            if not self._blocks or self._sketcher is None:
                sample = slice(None, None, len(values) // _CENTRE_ROWS + 1)
                bits = 512 if values.shape[1] <= 512 else 1024
                self._sketcher = Sketcher(centre_of(values[sample], scales[sample]), bits)
            self._blocks.append(Sketches(self._sketcher.sketch(values[rows], scales[rows])))
        return self._sketcher if self._blocks else None
