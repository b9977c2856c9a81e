"""Finds the candidates of a large collection in bounded memory, and loads them as a small shard."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from threadkeep.db import Row, Tx, marks, vectors
from threadkeep.search import item_format, scan
from threadkeep.search.heads import Head, batches
from threadkeep.search.item_format import Span
from threadkeep.search.large import catalogue, mirror
from threadkeep.search.large.catalogue import Mirror
from threadkeep.search.large.mirror import StoredBlock, differences
from threadkeep.search.large.mirror import sketch_of as sketch_of
from threadkeep.search.scan import Array, Block, Columns, Probe, Sieve, in_force
from threadkeep.search.shard import Shard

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
        return mirror.rarity(self.head, self.frequencies)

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
        strengths[owners, places] = mirror.strengths(self.head, block, owners, counts[found])
        chosen = allowed & strengths.any(axis=1)
        self._matching.add(block.ids[chosen], strengths[chosen])

    def ids(self) -> list[int]:
        """The best by each measure, in turns."""
        ranks: dict[int, int] = {}
        for best in (self._nearest, self._matching):
            for rank, id in enumerate(best.ids()[: self.size]):
                ranks[id] = min(rank, ranks.get(id, rank))
        return sorted(ranks, key=ranks.__getitem__)


_SHORTLIST = 200
_ROUGH = 5
"""Sketches pick this many times the shortlist, and the real vectors then choose."""
_SCAN_ROWS = 4096
_MATCH_BUDGET = 20_000
_LISTED = 20_000
_WEIGHED_TERMS = 24
_WITH_NEIGHBOURS = 100
# Tool calls and their results take positions between two turns.
_REACH = 8


class Candidates:
    """The work of one search in one large collection."""

    def __init__(
        self, tx: Tx, head: Head, terms: Sequence[int], probe: Probe | None, sieve: Sieve, now: int
    ) -> None:
        self._tx, self._head, self._terms, self._probe = tx, head, terms, probe
        self._sieve, self._now = sieve, now
        space = head.space if probe else None
        self._space, self._dimensions = (space.id, space.dimensions) if space else (0, 0)
        self.mirror = catalogue.find(tx, head)
        self.scanned = 0
        self.frequencies: dict[int, int] = {}
        self._seen: dict[int, Row] = {}

    def find(self, k: int, most: int | None) -> Shard:
        """Enough for the best `k` of the newest `most` items that pass the filter."""
        mirror, size = self.mirror, max(_SHORTLIST, 2 * k)
        shortlist = Shortlist(self._head, self._terms, self._probe, size)
        bounded = most is not None and most < self._head.size
        done = False
        if not bounded and mirror is not None and mirror.fits(self._head):
            if not mirror.pgvector:
                done = self._from_blocks(mirror, shortlist)
            elif mirror.indexed:
                done = self._from_tables(mirror, shortlist, k)
        if not done:
            self.scanned, shortlist = 0, Shortlist(self._head, self._terms, self._probe, size)
            seen = self._scan(shortlist, 0, self._head.revision, most)
            shortlist.frequencies = shortlist.frequencies * self._head.size // max(seen, 1)
        counts = zip(shortlist.terms.tolist(), shortlist.frequencies.tolist(), strict=True)
        self.frequencies = dict(counts)
        return self._load(shortlist.ids())

    def _passing(self, items: Columns) -> Array:
        mask = self._sieve.apply(items, in_force(items, self._now, self._sieve.filter.as_of))
        assert mask is not None
        return mask

    def _scan(self, shortlist: Shortlist, after: int, upto: int, most: int | None = None) -> int:
        """Read the items of some revisions, newest first, and return how many were read."""
        seen = 0
        for end in range(upto, after, -_SCAN_ROWS):
            start = max(end - _SCAN_ROWS, after)
            if found := scan.page(self._tx, self._head, self._space, start, end):
                block = Block(found, self._dimensions)
                allowed, seen = self._passing(block), seen + block.size
                if most is not None:
                    allowed[allowed.nonzero()[0][: self.scanned - most]] = False
                shortlist.add(block, allowed, count=True)
                self.scanned += int(allowed.sum())
                if self.scanned == most:
                    break
        return seen

    def _sketch(self, mirror: Mirror) -> Array | None:
        if (probe := self._probe) is None:
            return None
        return sketch_of(probe.values, np.array([probe.scale]), mirror.centre)

    def _from_blocks(self, mirror: Mirror, shortlist: Shortlist) -> bool:
        stored, step = catalogue.stored_blocks(self._tx, mirror), catalogue.BLOCK_REVISIONS
        sketch, near, matches = self._sketch(mirror), Best(shortlist.size * _ROUGH), []
        for number, after in enumerate(range(0, self._head.revision, step)):
            if number not in stored:
                self._scan(shortlist, after, after + step)
            elif (block := StoredBlock(self._tx, mirror, number)).size:
                allowed = self._passing(block)
                places, owners, strengths = block.matches(shortlist.terms)
                shortlist.frequencies += np.bincount(places, minlength=len(shortlist.terms))
                if count := int(np.count_nonzero(allowed)):
                    self.scanned += count
                    kept = allowed[owners]
                    matches.append((block.ids, places[kept], owners[kept], strengths[kept]))
                    if sketch is not None:
                        distances = differences(sketch, block.sketches())
                        near.add(block.ids[allowed], -distances[allowed])
        weights, matching = shortlist.weights(), Best(shortlist.size)
        for ids, places, owners, strengths in matches:
            scores = np.bincount(owners, weights[places] * strengths, len(ids))
            matching.add(ids[scores > 0], scores[scores > 0])
        self._consider(shortlist, [*near.ids(), *matching.ids()])
        return True

    def _from_tables(self, mirror: Mirror, shortlist: Shortlist, k: int) -> bool:
        """False if the rest of the filter left too few of what the server found."""
        tx, tables, filter = self._tx, vectors.Tables(mirror.id), self._sieve.filter
        narrowing = vectors.Narrowing(
            self._sieve.needed, self._sieve.unwanted_kinds, filter.since, filter.until
        )
        terms = shortlist.terms.tolist()
        held = tables.begin_search(tx, terms)
        shortlist.frequencies += np.array([held.get(term, 0) for term in terms], np.int64)
        self._scan(shortlist, mirror.revision, self._head.revision)
        answers: list[tuple[list[int], int]] = []
        if (sketch := self._sketch(mirror)) is not None:
            count = shortlist.size * _ROUGH
            answers.append((tables.nearest(tx, sketch.tobytes(), narrowing, count), count))
        if rarest := sorted(held, key=lambda term: (held[term], term)):
            weights = dict(zip(terms, shortlist.weights().tolist(), strict=True))
            weighed = {term: weights[term] for term in rarest[:_WEIGHED_TERMS]}
            # Common terms only add to the scores of items that rarer ones have found.
            totals = np.cumsum([held[term] for term in rarest])
            finders = rarest[: max(int(totals.searchsorted(_MATCH_BUDGET)), 1)]
            found = tables.matching(tx, finders, weighed, narrowing, shortlist.size)
            if len(found) < shortlist.size and finders != rarest and sketch is None:
                found = tables.matching(tx, rarest, weighed, narrowing, shortlist.size)
            answers.append((found, shortlist.size))
        passed = self._consider(shortlist, [id for ids, _ in answers for id in ids])
        self.scanned += len(passed)
        if all(len(ids) < asked or len(passed.intersection(ids)) >= k for ids, asked in answers):
            return True
        if (listed := self._listed(mirror)) is not None:
            self.scanned += len(self._consider(shortlist, list(listed - passed)))
        return listed is not None

    def _listed(self, mirror: Mirror) -> set[int] | None:
        """The mirrored items that a filter names one by one, if it does and they are few."""
        filter, passing = self._sieve.filter, self._sieve.passing
        if passing is not None and len(passing) <= _LISTED:
            return set(passing.tolist())
        if filter.groups is not None:
            column, names, spans = "group_key", filter.groups, list[Span]()
        elif filter.keys is not None:
            column, names = "key", filter.keys
            spans = [(0, item_format.LATEST)] if filter.entries is None else list(filter.entries)
        else:
            return None
        tests: list[tuple[str, Sequence[object]]] = [
            *((f"{column} IN ({marks(some)})", some) for some in batches(list(names))),
            *(("entry > ? AND entry <= ?", span) for span in spans),
        ]
        listed: set[int] = set()
        for test, params in tests:
            sql = f"SELECT id FROM tk_items WHERE collection = ? AND revision <= ? AND {test}"
            params = (self._head.id, mirror.revision, *params, _LISTED + 1)
            listed.update(id for (id,) in self._tx.all(f"{sql} LIMIT ?", params))
            if len(listed) > _LISTED:
                return None
        return listed

    def _consider(self, shortlist: Shortlist, ids: Sequence[int]) -> set[int]:
        """Look at some items exactly, and return those that pass the filter."""
        passed: set[int] = set()
        for block in self._blocks(ids):
            allowed = self._passing(block)
            shortlist.add(block, allowed, count=False)
            passed.update(block.ids[allowed].tolist())
        return passed

    def _rows(self, ids: Sequence[int]) -> list[Row]:
        """The rows of the visible items among these, in the order of a cached collection."""
        wanted = set(ids)
        for some in batches(sorted(wanted - self._seen.keys()), 2000):
            sql = f"{scan.SELECT}WHERE i.id IN ({marks(some)})"
            self._seen.update((row[0], row) for row in self._tx.all(sql, (self._space, *some)))
        found = (self._seen[id] for id in wanted)
        return sorted((row for row in found if not row[2]), key=lambda row: row[1])

    def _blocks(self, ids: Sequence[int]) -> Iterator[Block]:
        return (Block(some, self._dimensions) for some in batches(self._rows(ids), _SCAN_ROWS))

    def _load(self, ids: list[int]) -> Shard:
        """A shard of the candidates, and of the turns around the best of them."""
        turns = [
            row[0]
            for row in self._rows(ids[:_WITH_NEIGHBOURS])
            if item_format.KINDS[item_format.unpack_fields(row[3]).kind] == "turn"
        ]
        if turns:
            around = self._tx.all(
                f"SELECT n.id FROM tk_items i CROSS JOIN tk_items n WHERE i.id IN ({marks(turns)}) "
                "AND n.collection = i.collection AND n.group_key = i.group_key "
                "AND n.position BETWEEN i.position - ? AND i.position + ?",
                (*turns, _REACH, _REACH),
            )
            ids = [*ids, *(id for (id,) in around)]
        shard = Shard(self._head, self._space, self._dimensions)
        for block in self._blocks(ids):
            shard.append(block)
        shard.link(np.arange(shard.size), _REACH)
        return shard
