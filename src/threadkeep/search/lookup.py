"""One search, from its checked arguments to its hits. No embedder is called here."""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from threadkeep.db import Tx
from threadkeep.search.cache import Cache
from threadkeep.search.first_pass import LazyCosines
from threadkeep.search.heads import Head
from threadkeep.search.item_format import Collection, Filter
from threadkeep.search.large.shortlist import Shortlist
from threadkeep.search.pool import Pool
from threadkeep.search.ranking import Calibration, Mode, Query, match, rank
from threadkeep.search.ranking.candidates import Cosines
from threadkeep.search.results import Match, Results
from threadkeep.search.scan import Array, Probe, Sieve
from threadkeep.search.shard import Rankable, Shard
from threadkeep.search.topic import Topic

# Past this size, joining a collection's columns to a pool's costs more than ranking it apart.
_POOLED_ITEMS = 20_000


@dataclass
class Search:
    cache: Cache
    query: Query
    k: int
    filter: Filter
    mode: Mode
    min_relevance: float
    max_characters: int | None
    max_candidates: int | None
    explain: bool
    with_vectors: bool
    """Whether shards hold vectors. It is the same for all searches, so that they share them."""
    topic: Topic | None = None
    vector: Array | None = None
    topic_vector: Array | None = None
    calibration: Calibration | None = None

    scanned: int = 0

    unmirrored: dict[Collection, int] = field(default_factory=dict)
    """The large collections that had to be scanned in part, with their revisions."""
    outdated: list[Collection] = field(default_factory=list)
    """The collections that an older version wrote, and that `upgrade.py` has not finished."""

    def __post_init__(self) -> None:
        self.now = time.time_ns() // 1000
        if self.topic is not None:
            self.query = self.query.about(self.topic)

    def rank(self, tx: Tx, heads: Mapping[Collection, Head]) -> Results:
        """The best `k` of all the collections together."""
        probe = self._probe()
        found: list[Match] = []
        self.scanned = 0
        self.outdated = [name for name, head in heads.items() if head.upgraded_to is not None]
        pooled = self._poolable(heads)
        order = [collection for collection in heads if collection not in pooled]
        if self.max_candidates is not None:
            order.sort(key=lambda collection: heads[collection].size)
        for done, collection in enumerate(order):
            most = self.max_candidates
            if most is not None:
                most = -((self.scanned - most) // (len(order) - done))
            if most != 0:
                found += self._rank_one(tx, collection, heads[collection], probe, most)
        if pooled:
            found += self._rank_pool(tx, pooled, probe)
        if len(heads) > 1:
            found.sort(key=lambda one: -one.score)
        found = [one for one in found[: self.k] if one.score >= self.min_relevance]
        return Results(found, self.scanned, self.max_characters)

    def _probe(self) -> Probe | None:
        """One scan serves the question and its topic, as a blend of their vectors."""
        if self.vector is None or self.topic is None or self.topic_vector is None:
            return None if self.vector is None else Probe(self.vector)
        blend = self.vector + self.topic.vector_weight * self.topic_vector
        return Probe(blend / max(float(np.linalg.norm(blend)), 1e-6))

    def _space(self, head: Head) -> tuple[int, int]:
        """The id and the dimensions of the vectors that shards hold, or zeros."""
        if self.with_vectors and head.space is not None:
            return head.space.id, head.space.dimensions
        return 0, 0

    def _poolable(self, heads: Mapping[Collection, Head]) -> dict[Collection, Head]:
        """The small collections of groups and of the app, if a group's is among several."""
        shared = {
            collection: head
            for collection, head in heads.items()
            if (collection.scope.group or not collection.scope.user)
            and head.size <= _POOLED_ITEMS
            and self.cache.admits(head, self._space(head)[1])
        }
        worth = len(shared) > 1 and any(collection.scope.group for collection in shared)
        return shared if worth and self.max_candidates is None else {}

    def _sieve(self, tx: Tx, heads: Mapping[Collection, Head]) -> Sieve:
        passing = None
        if conditions := self.filter.conditions:
            parts = [self.cache.passing(tx, *pair, conditions) for pair in heads.items()]
            passing = parts[0] if len(parts) == 1 else np.sort(np.concatenate(parts))
        return Sieve(self.filter, list(heads), passing)

    def _open(self, tx: Tx, locks: ExitStack, collection: Collection, head: Head) -> Shard:
        shard = self.cache.lock_shard(tx, collection, head, *self._space(head))
        locks.callback(shard.lock.release)
        return shard

    def _rank_pool(
        self, tx: Tx, heads: Mapping[Collection, Head], probe: Probe | None
    ) -> list[Match]:
        sieve = self._sieve(tx, heads)
        # Every search takes the locks in the same order.
        order = sorted(heads.items(), key=lambda pair: pair[1].id)
        with ExitStack() as locks:
            pool = Pool([self._open(tx, locks, *pair) for pair in order])
            allowed = pool.allowed(sieve, self.now)
            count = pool.size if allowed is None else int(np.count_nonzero(allowed))
            self.scanned += count
            if not count:
                return []
            scan = pool.scan(probe) if probe and self._space(order[0][1])[0] else None
            return self._best(dict(order), pool, scan, allowed)

    def _rank_one(
        self, tx: Tx, collection: Collection, head: Head, probe: Probe | None, most: int | None
    ) -> list[Match]:
        space, dimensions = self._space(head)
        heads = {collection: head}
        probe, sieve = probe if space else None, self._sieve(tx, heads)
        if not self.cache.admits(head, dimensions):
            self.query = self.query.narrowed()
            shortlist = Shortlist(tx, head, self.query, probe, sieve, self.now, self.k)
            shard = shortlist.find(self.cache, collection, most)
            if shortlist.behind:
                self.unmirrored[collection] = head.revision
            self.scanned += shortlist.scanned
            allowed = shard.allowed(sieve, self.now)
            scan = shard.scan(probe) if probe else None
            held = shortlist.frequencies()
            return self._best(heads, shard, scan, allowed, lambda term: held.get(term, 0))
        with ExitStack() as locks:
            shard = self._open(tx, locks, collection, head)
            allowed, first = shard.allowed(sieve, self.now), 0
            count = shard.size if allowed is None else int(np.count_nonzero(allowed))
            if most is not None and count > most:
                allowed = np.ones(shard.size, bool) if allowed is None else allowed.copy()
                count, first = most, int(allowed.nonzero()[0][-most])
                allowed[:first] = False
            self.scanned += count
            if not count:
                return []
            if probe is None:
                return self._best(heads, shard, None, allowed)
            vectors = probe, shard.all_vectors, shard.column("scale")
            sketched = shard.first_pass.end
            near = None if first else shard.first_pass.pick(*vectors, allowed, self.k)
            if near is None:
                return self._best(heads, shard, shard.scan(probe, first), allowed)
            if shard.first_pass.end != sketched:
                self.cache.weigh((collection, "shard"), shard)
            return self._best(heads, shard, lambda: LazyCosines(*vectors), allowed, near=near)

    def _best(
        self,
        heads: Mapping[Collection, Head],
        rows: Rankable,
        scan: Callable[[], Cosines] | None,
        allowed: Array | None,
        frequency: Callable[[int], int] | None = None,
        near: Array | None = None,
    ) -> list[Match]:
        """The best rows. `heads` are of the collections that they come from, in a pool's order."""
        if not rows.size:
            return []
        size = sum(head.size for head in heads.values())
        length = sum(head.length for head in heads.values())
        table = rows.table(size, length, self.query, allowed, frequency)
        matched = match(self.query, table, self.k)  # Meanwhile, other cores scan the vectors.
        table = replace(table, cosines=scan(), near=near) if scan else replace(table, vectors=None)
        if scan and self.topic_vector is not None:
            table = replace(table, parts=np.array((self.vector, self.topic_vector)))
        mode: Mode = self.mode if scan else "keywords"
        calibration = self.calibration if scan else None
        least = self.min_relevance
        best = rank(self.query, table, self.k, mode, calibration, self.explain, matched, least)
        names, ids, entries = list(heads), rows.column("id"), rows.column("entry")
        return [
            Match(
                names[rows.part_of(one.row) if isinstance(rows, Pool) else 0],
                int(ids[one.row]),
                int(entries[one.row]),
                one.score,
                one.signals if self.explain else None,
            )
            for one in best
        ]
