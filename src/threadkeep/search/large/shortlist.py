"""Finds the candidates of a large collection, and loads them as a small shard."""

from collections.abc import Sequence

import numpy as np

from threadkeep.db import Row, Tx, marks
from threadkeep.search import item_format, scan
from threadkeep.search.cache import Cache
from threadkeep.search.heads import Head, batches
from threadkeep.search.item_format import HAS_NAMES, Collection
from threadkeep.search.large import blocks, catalogue
from threadkeep.search.large.blocks import KeptBlocks, Mirrored
from threadkeep.search.large.catalogue import Mirror
from threadkeep.search.ranking import Query
from threadkeep.search.scan import Array, Block, Columns, Probe, Sieve, in_force
from threadkeep.search.selection import highest
from threadkeep.search.shard import NOTHING, Shard

# How many candidates come from vectors and from keywords, at least and for each hit. Sketches only
# estimate, so they need the more.
_NEAREST, _NEAREST_A_HIT = 300, 8
_MATCHING, _MATCHING_A_HIT = 140, 2
# Terms are weighed by the frequencies so far, which can still change, so spare matches are kept.
_SPARE = 5
_SCAN_ROWS = 4096
# The most of the cache that one collection takes: for its blocks, and for the items after them.
_BLOCKS_SHARE, _TAIL_SHARE = 0.7, 0.2
_WITH_NEIGHBOURS = 100
# Tool calls and their results take positions between two turns.
_REACH = 8


class _Best:
    """The ids with the highest scores so far. An id's value may be a row, to be weighed."""

    def __init__(self, size: int, *row: int) -> None:
        self._size = size
        self.ids, self.values = np.empty(0, np.int64), np.empty((0, *row), np.uint8)

    def add(self, ids: Array, values: Array, weights: Array | None = None) -> None:
        ids, values = np.concatenate([self.ids, ids]), np.concatenate([self.values, values])
        best = highest(values if weights is None else values @ weights, self._size)
        self.ids, self.values = ids[best], values[best]

    def in_order(self) -> list[int]:
        ordered: list[int] = self.ids[np.lexsort((-self.ids, -self.values))].tolist()
        return ordered


def _postings_in(shard: Shard, terms: Array) -> list[Array]:
    """Each (term, row, count) of these terms among the shard's living rows."""
    found = {0: NOTHING} | shard.terms.find(terms.tolist())
    rows, counts = map(np.concatenate, zip(*found.values(), strict=True))
    spread = np.repeat(list(found), [len(held) for held, _ in found.values()])
    return [column[shard.column("alive")[rows]] for column in (spread, rows, counts)]


class Shortlist:
    """One search in one large collection, for the best `k`.

    Stored blocks cover most of it. The items after the last of them are cached as a shard, and any
    others are read row by row.
    """

    def __init__(
        self, tx: Tx, head: Head, query: Query, probe: Probe | None, sieve: Sieve, now: int, k: int
    ) -> None:
        self._tx, self._head, self._probe, self._sieve, self._now = tx, head, probe, sieve, now
        space = head.space if probe else None
        self._space, self._dimensions = (space.id, space.dimensions) if space else (0, 0)
        self._keywords = np.array([*{*query.terms} - {HAS_NAMES}], np.int32)
        self._terms = np.array(sorted({*query.terms, *query.names()}), np.int32)
        self._frequencies = np.zeros(len(self._terms), np.int64)
        self._counts = max(_NEAREST, _NEAREST_A_HIT * k), max(_MATCHING, _MATCHING_A_HIT * k)
        self._nearest, self._matching = map(_Best, self._counts)
        self._unweighed = _Best(self._counts[1] * _SPARE, len(self._terms))
        self.scanned = 0
        self.behind = False
        """Whether building the mirror further would spare searches a block of scanning."""

    def frequencies(self) -> dict[int, int]:
        """How many items of the collection hold each term of the query."""
        return dict(zip(self._terms.tolist(), self._frequencies.tolist(), strict=True))

    def find(self, cache: Cache, collection: Collection, most: int | None) -> Shard:
        """The candidates among the newest `most` items that pass the filter."""
        tx, head = self._tx, self._head
        mirror = catalogue.find(tx, head)
        mirror = mirror if mirror and mirror.fits(head) else None
        if mirror is None or (most is not None and most < head.size):
            self.behind = bool(catalogue.lacking(head, catalogue.stored_blocks(tx, mirror)))
            seen = self._scan(0, head.revision, most)
            self._frequencies = self._frequencies * head.size // max(seen, 1)
        else:
            self._find_with(mirror, cache, collection)
        self._matching.add(self._unweighed.ids, self._unweighed.values @ self._weights())
        ranks: dict[int, int] = {}
        for best in (self._nearest, self._matching):
            for rank, id in enumerate(best.in_order()):
                ranks[id] = min(rank, ranks.get(id, rank))
        return self._load(sorted(ranks, key=ranks.__getitem__))

    def _find_with(self, mirror: Mirror, cache: Cache, collection: Collection) -> None:
        tx, head, step = self._tx, self._head, catalogue.BLOCK_REVISIONS
        kept = cache.lock_entry(
            tx,
            (collection, "blocks"),
            head,
            lambda: KeptBlocks(head, mirror, int(cache.limit * _BLOCKS_SHARE)),
            lambda held: held.mirror == mirror,
        )
        try:
            stored, mirrored = kept.stored, Mirrored(tx, kept)
        finally:
            kept.lock.release()
        self.behind = bool(catalogue.lacking(head, stored))
        covered = max(stored, default=-1) + 1
        for number in set(range(covered)) - stored.keys():
            self._scan(number * step, (number + 1) * step)
        if not self._add_tail(cache, collection, covered * step):
            self._scan(covered * step, head.revision)
        if mirrored.size:
            self._add_mirrored(mirrored)

    def _weights(self) -> Array:
        rarities: Array = np.log((self._head.size + 1) / (self._frequencies + 0.5), dtype="f4")
        return np.maximum(rarities, 1e-6)

    def _add_mirrored(self, mirrored: Mirrored) -> None:
        """It comes last, so that each term's weight is final once its postings are read."""
        as_of, now = self._sieve.filter.as_of, self._now
        current = mirrored.current(now) if as_of is None else in_force(mirrored, now, as_of)
        allowed = self._sieve.apply(mirrored, current)
        self.scanned += mirrored.size if allowed is None else int(np.count_nonzero(allowed))
        # Other cores compare the sketches while this one reads the postings.
        nearest = mirrored.nearest(self._probe, allowed, self._counts[0]) if self._probe else None
        scores = np.zeros(mirrored.size, np.float32)
        named = any(held for _, held, _, _ in mirrored.postings(np.array([HAS_NAMES]), None))
        terms = self._terms if named else self._keywords
        for term, holders, rows, strengths in mirrored.postings(terms, allowed):
            place = self._terms.searchsorted(term)
            self._frequencies[place] += holders
            scores[rows] += strengths * self._weights()[place]
        rows = (scores > 0 if allowed is None else (scores > 0) & allowed).nonzero()[0]
        rows = rows[highest(scores[rows], self._counts[1])]
        self._matching.add(mirrored.ids(rows), scores[rows])
        if nearest is not None:
            rows, cosines = nearest()
            self._nearest.add(mirrored.ids(rows), cosines)

    def _add_tail(self, cache: Cache, collection: Collection, after: int) -> bool:
        """Consider the items past `after` from the cache. False if they must be read instead."""
        head = self._head
        space, dimensions = (head.space.id, head.space.dimensions) if head.space else (0, 0)
        if cache.share(head, dimensions) * (head.revision - after) > _TAIL_SHARE * head.size:
            return False
        tail = cache.lock_entry(
            self._tx,
            (collection, "tail"),
            head,
            lambda: Shard(head, space, dimensions, after),
            lambda held: (held.after, held.space) == (after, space),
        )
        try:
            if tail.revision > head.revision or tail.epoch > head.epoch:
                return False  # Another thread has taken it past this search's snapshot.
            cosines = tail.scan(self._probe)() if self._probe and tail.size else None
            allowed = tail.allowed(self._sieve, self._now)
            allowed = np.ones(tail.size, bool) if allowed is None else allowed
            self._add(tail, allowed, cosines, _postings_in(tail, self._terms))
        finally:
            tail.lock.release()
        return True

    def _scan(self, after: int, upto: int, most: int | None = None) -> int:
        """Read the items of some revisions, newest first, and return how many were read."""
        seen = 0
        for end in range(upto, after, -_SCAN_ROWS):
            start = max(end - _SCAN_ROWS, after)
            if found := scan.page(self._tx, self._head, self._space, start, end):
                block = Block(found, self._dimensions)
                current = in_force(block, self._now, self._sieve.filter.as_of)
                allowed, seen = self._sieve.apply(block, current), seen + block.size
                assert allowed is not None
                if most is not None:
                    allowed[allowed.nonzero()[0][: self.scanned - most]] = False
                terms, rows, counts = block.terms
                held = np.isin(np.ascontiguousarray(terms), self._terms).nonzero()[0]
                cosines = self._probe.cosines(*block.vectors) if self._probe else None
                self._add(block, allowed, cosines, (terms[held], rows[held], counts[held]))
                if self.scanned == most:
                    break
        return seen

    def _add(
        self, items: Columns, allowed: Array, cosines: Array | None, postings: Sequence[Array]
    ) -> None:
        """Consider some items exactly. `postings` is each (term, row, count) of the query's."""
        ids, (terms, rows, counts) = items.column("id"), postings
        self.scanned += int(np.count_nonzero(allowed))
        if cosines is not None:
            self._nearest.add(ids[allowed], cosines[allowed])
        places = self._terms.searchsorted(terms)
        self._frequencies += np.bincount(places, minlength=len(self._terms))
        holders, owners = np.unique(rows, return_inverse=True)
        strengths = np.zeros((len(holders), len(self._terms)), np.uint8)
        lengths = items.column("length")[rows]
        strengths[owners, places] = blocks.strengths(self._head, lengths, counts)
        chosen = allowed[holders]
        self._unweighed.add(ids[holders[chosen]], strengths[chosen], self._weights())

    def _rows(self, ids: Sequence[int]) -> list[Row]:
        sql = f"{scan.SELECT}WHERE i.hidden = 0 AND i.id IN "
        return [
            row
            for some in batches(sorted(ids), 2000)
            for row in self._tx.all(f"{sql}({marks(some)})", (self._space, *some))
        ]

    def _load(self, ids: list[int]) -> Shard:
        """A shard of the candidates, best first in `ids`, and of the turns around the best."""
        found, best = self._rows(ids), set(ids[:_WITH_NEIGHBOURS])
        turns = [
            row[0]
            for row in found
            if row[0] in best
            and item_format.KINDS[item_format.unpack_fields(row[3]).kind] == "turn"
        ]
        if turns:
            around = self._tx.all(
                f"SELECT n.id FROM tk_items i CROSS JOIN tk_items n WHERE i.id IN ({marks(turns)}) "
                "AND n.collection = i.collection AND n.group_key = i.group_key "
                "AND n.position BETWEEN i.position - ? AND i.position + ?",
                (*turns, _REACH, _REACH),
            )
            found += self._rows(list({id for (id,) in around}.difference(ids)))
        shard = Shard(self._head, self._space, self._dimensions)
        # In the order of a cached collection, which decides ties.
        for some in batches(sorted(found, key=lambda row: row[1]), _SCAN_ROWS):
            shard.append(Block(some, self._dimensions))
        shard.link(np.arange(shard.size), _REACH)
        return shard
