"""An inverted index in memory: three bytes for each term of each item."""

from collections.abc import Sequence

import numpy as np

from threadkeep.search.blocks import Array

SEGMENT_ROWS = 2**15
_ALWAYS_MERGED = 1024
_NEVER_MERGED = 2**18
_OVERHEAD_BYTES = 600
NOTHING = np.zeros(0, np.int32), np.zeros(0, np.uint8)


class _Segment:
    """The postings of consecutive rows from `first`, sorted by key. A term's rows ascend."""

    __slots__ = ("counts", "first", "keys", "rows", "starts")

    def __init__(self, first: int, keys: Array, rows: Array, counts: Array) -> None:
        if keys.itemsize == 4:
            # One plain sort of packed numbers is several times faster than a stable argsort.
            packed = keys.astype(np.int64) << 24
            packed |= rows.astype(np.int32) << 8 | counts
            packed.sort()
            keys = (packed >> 24).astype(np.int32)
            rows, counts = (packed >> 8).astype(np.uint16), packed.astype(np.uint8)
        else:
            order = keys.argsort()
            keys, rows, counts = keys[order], rows[order], counts[order]
        edges = np.ones(len(keys) + 1, bool)
        np.not_equal(keys[1:], keys[:-1], out=edges[1:-1])
        self.first = first
        self.starts = edges.nonzero()[0].astype(np.uint32)
        self.keys, self.rows, self.counts = keys[edges[:-1]], rows, counts

    def spread_keys(self) -> Array:
        return self.keys.repeat(self.starts[1:] - self.starts[:-1])


class Postings:
    """Which rows hold each key. Small segments merge, so adding is cheap and they stay few."""

    __slots__ = ("_segments",)

    def __init__(self) -> None:
        self._segments: list[_Segment] = []

    @property
    def nbytes(self) -> int:
        return sum(
            _OVERHEAD_BYTES + 3 * len(segment.rows) + segment.keys.nbytes + segment.starts.nbytes
            for segment in self._segments
        )

    def add(self, first: int, end: int, keys: Array, rows: Array, counts: Array) -> None:
        """Index the rows from `first` up to `end`. `rows` count from `first`."""
        if not len(keys):
            return
        while self._segments and len(keys) < _NEVER_MERGED:
            last = self._segments[-1]
            if len(last.rows) > max(_ALWAYS_MERGED, 8 * len(keys)) or end - last.first > 2**16:
                break
            self._segments.pop()
            keys = np.concatenate([last.spread_keys(), keys])
            rows = np.concatenate([last.rows, rows + np.uint16(first - last.first)])
            counts = np.concatenate([last.counts, counts])
            first = last.first
        self._segments.append(_Segment(first, keys, rows, counts))

    def find(self, wanted: Sequence[int]) -> dict[int, tuple[Array, Array]]:
        """The rows and counts of those keys that occur."""
        if not self._segments or not wanted:
            return {}
        keys = np.array(wanted, self._segments[0].keys.dtype)
        found: dict[int, list[tuple[int, Array, Array]]] = {}
        for segment in self._segments:
            starts = segment.starts[segment.keys.searchsorted(keys)].tolist()
            ends = segment.starts[segment.keys.searchsorted(keys, "right")].tolist()
            for key, start, end in zip(wanted, starts, ends, strict=True):
                if start != end:
                    part = segment.first, segment.rows[start:end], segment.counts[start:end]
                    found.setdefault(key, []).append(part)
        return {key: _joined(parts) for key, parts in found.items()}


def _joined(parts: list[tuple[int, Array, Array]]) -> tuple[Array, Array]:
    """One key's rows and counts, from each segment's `first` and its share of them."""
    if len(parts) == 1 and not parts[0][0]:
        return parts[0][1].astype(np.int32), parts[0][2]
    firsts, shares, counts = zip(*parts, strict=True)
    rows, end = np.concatenate(shares, dtype=np.int32), 0
    for first, share in zip(firsts, shares, strict=True):
        start, end = end, end + len(share)
        if first:
            rows[start:end] += first
    return rows, np.concatenate(counts)
