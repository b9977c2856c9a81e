"""Picks candidates from a collection that is too large for the cache, by scanning it in blocks."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from threadkeep.db import Row, Tx, marks
from threadkeep.search import blocks, rows
from threadkeep.search.blocks import Array, Block, Probe
from threadkeep.search.filtering import Sieve, in_force
from threadkeep.search.heads import Head, batches
from threadkeep.search.postings import SEGMENT_ROWS
from threadkeep.search.shard import Shard

BLOCK_ROWS = 4096
# Tool calls and their results take positions between two turns.
_REACH = 8
_WITH_NEIGHBOURS = 100


class Shortlist:
    """Gathers the nearest items, and the matches of each term, from any number of blocks."""

    def __init__(self, head: Head, terms: Sequence[int], probe: Probe | None, size: int) -> None:
        self._head, self._probe, self._size = head, probe, size
        self._terms = np.unique(np.array(terms, np.int32))
        self.frequencies = np.zeros(len(self._terms), np.int64)
        self.scanned = 0
        self._nearest = np.zeros(0, np.int64), np.zeros(0, np.float32)
        self._matching = np.zeros(0, np.int64), np.zeros((0, len(self._terms)), np.float32)
        self._seen = 0

    def frequency(self, term: int) -> int:
        place = self._terms.searchsorted(term)
        return int(self.frequencies[place]) if term in self._terms[place : place + 1] else 0

    def add(self, block: Block, allowed: Array) -> None:
        self._seen += block.size
        self.scanned += int(allowed.sum())
        if self._probe is not None:
            cosines = self._probe.cosines(*block.vectors)
            self._nearest = self._keep(self._nearest, block.ids[allowed], cosines[allowed])
        if len(self._terms):
            self._match(block, allowed)

    def _match(self, block: Block, allowed: Array) -> None:
        terms, owners, counts = block.terms
        found = np.isin(np.ascontiguousarray(terms), self._terms).nonzero()[0]
        columns, owners, counts = (
            self._terms.searchsorted(terms[found]),
            owners[found],
            counts[found],
        )
        self.frequencies += np.bincount(columns, minlength=len(self._terms))
        relative = block.column("length")[owners] * (self._head.size / max(self._head.length, 1))
        strengths = np.zeros((block.size, len(self._terms)), np.float32)
        strengths[owners, columns] = counts / (counts + 0.6 + 0.6 * relative)
        chosen = allowed & strengths.any(axis=1)
        self._matching = self._keep(self._matching, block.ids[chosen], strengths[chosen], 10)

    def _keep(
        self, kept: tuple[Array, Array], ids: Array, values: Array, spare: int = 1
    ) -> tuple[Array, Array]:
        """The best so far. Terms are weighed by the frequencies so far, so spare ones are kept."""
        ids, values = np.concatenate([kept[0], ids]), np.concatenate([kept[1], values])
        size = self._size * spare
        if len(ids) <= size:
            return ids, values
        best = np.argpartition(-self._scores(values), size)[:size]
        return ids[best], values[best]

    def _scores(self, values: Array) -> Array:
        if values.ndim == 1:
            return values
        scores: Array = values @ np.log1p(self._seen / (self.frequencies + 0.5)).astype(np.float32)
        return scores

    def ids(self) -> list[int]:
        """The best by each measure, in turns."""
        ranks: dict[int, int] = {}
        for ids, values in (self._nearest, self._matching):
            for rank, id in enumerate(
                ids[np.argsort(-self._scores(values))[: self._size]].tolist()
            ):
                ranks[id] = min(rank, ranks.get(id, rank))
        return sorted(ranks, key=ranks.__getitem__)


def passing(block: Block, sieve: Sieve, now: int) -> Array:
    mask = sieve.apply(block, in_force(block, now, sieve.filter.as_of))
    assert mask is not None
    return mask


def newest_first(
    tx: Tx, head: Head, space: int, dimensions: int, after: int = 0
) -> Iterator[Block]:
    for end in range(head.revision, after, -BLOCK_ROWS):
        if found := blocks.page(tx, head, space, max(end - BLOCK_ROWS, after), end):
            yield Block(found, dimensions)


def scan(
    found: Iterable[Block], shortlist: Shortlist, sieve: Sieve, now: int, most: int | None
) -> None:
    """Add blocks to a shortlist, until `most` items have passed the filter."""
    for block in found:
        allowed = passing(block, sieve, now)
        if most is not None:
            allowed[allowed.nonzero()[0][: shortlist.scanned - most]] = False
        shortlist.add(block, allowed)
        if shortlist.scanned == most:
            return


def by_id(tx: Tx, space: int, ids: Sequence[int]) -> list[Row]:
    return [
        row
        for some in batches(ids, 1000)
        for row in tx.all(f"{blocks.SELECT}WHERE i.id IN ({marks(some)})", (space, *some))
        if not row[2]
    ]


def load(tx: Tx, head: Head, space: int, dimensions: int, ids: Sequence[int]) -> Shard:
    """A shard of some candidates, best first, and of the turns around the best of them."""
    found = {row[0]: row for row in by_id(tx, space, ids)}
    best = [found[id] for id in ids[:_WITH_NEIGHBOURS] if id in found]
    if turns := [row[0] for row in best if rows.KINDS[rows.unpack_fields(row[3]).kind] == "turn"]:
        around = tx.all(
            "SELECT n.id FROM tk_items i CROSS JOIN tk_items n "
            f"WHERE i.id IN ({marks(turns)}) AND n.collection = i.collection "
            "AND n.group_key = i.group_key AND n.position BETWEEN i.position - ? AND i.position + ?",
            (*turns, _REACH, _REACH),
        )
        more = list({id for (id,) in around} - found.keys())
        found.update((row[0], row) for row in by_id(tx, space, more))
    shard = Shard(head, space, dimensions)
    for some in batches(sorted(found.values(), key=lambda row: row[1]), SEGMENT_ROWS):
        shard.append(Block(some, dimensions))
    shard.link(np.arange(shard.size), _REACH)
    return shard
