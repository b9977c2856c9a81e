"""One search, from its checked arguments to its hits. No embedder is called here."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from threadkeep.db import Tx
from threadkeep.hits import Hits
from threadkeep.search import items
from threadkeep.search.cache import Cache
from threadkeep.search.heads import Head
from threadkeep.search.item_format import Collection, Filter
from threadkeep.search.large import catalogue
from threadkeep.search.large.shortlist import Candidates
from threadkeep.search.ranking import Calibration, Mode, Query, Ranked, match, rank
from threadkeep.search.scan import Array, Probe, Sieve
from threadkeep.search.shard import Shard


class _Found(NamedTuple):
    collection: Collection
    id: int
    ranked: Ranked


@dataclass
class Search:
    cache: Cache
    text: str
    k: int
    filter: Filter
    mode: Mode
    min_relevance: float
    max_characters: int | None
    max_candidates: int | None
    explain: bool
    with_vectors: bool
    """Whether shards hold vectors. It is the same for all searches, so that they share them."""
    vector: Array | None = None
    calibration: Calibration | None = None

    scanned: int = 0
    ahead: bool = False
    """Whether another thread had taken a shard past this search's snapshot."""

    large: bool = False
    """Whether a collection was too large for the cache."""
    unmirrored: dict[Collection, int] = field(default_factory=dict)
    """The large collections that had to be scanned in part, with their revisions."""
    outdated: list[Collection] = field(default_factory=list)
    """The collections that an older version wrote, and that `upgrade.py` has not finished."""

    def __post_init__(self) -> None:
        self.now = time.time_ns() // 1000
        self.query = Query.parse(self.text, self.now)

    def rank(self, tx: Tx, heads: Mapping[Collection, Head]) -> list[_Found]:
        """The best `k` of all the collections together."""
        probe = None if self.vector is None else Probe(self.vector)
        found: list[_Found] = []
        self.scanned = 0
        order = list(heads)
        self.outdated = [name for name in order if heads[name].upgraded_to is not None]
        if self.max_candidates is not None:
            order.sort(key=lambda collection: heads[collection].size)
        for done, collection in enumerate(order):
            most = self.max_candidates
            if most is not None:
                most = -((self.scanned - most) // (len(order) - done))
            if most != 0:
                found += self._rank_one(tx, collection, heads[collection], probe, most)
        if len(order) > 1:
            found.sort(key=lambda one: -one.ranked.score)
        return [one for one in found[: self.k] if one.ranked.score >= self.min_relevance]

    def _rank_one(
        self, tx: Tx, collection: Collection, head: Head, probe: Probe | None, most: int | None
    ) -> list[_Found]:
        space, dimensions = 0, 0
        if self.with_vectors and head.space is not None:
            space, dimensions = head.space.id, head.space.dimensions
        probe, sieve = probe if space else None, Sieve(self.filter, collection)
        if not self.cache.admits(head, dimensions):
            self.large = True
            terms = [*self.query.terms, *self.query.names()]
            candidates = Candidates(tx, head, terms, probe, sieve, self.now)
            if catalogue.is_behind(tx, head, candidates.mirror):
                self.unmirrored[collection] = head.revision
            shard = candidates.find(self.k, most)
            self.scanned += candidates.scanned
            allowed = shard.allowed(sieve, self.now)
            scan = shard.scan(probe) if probe else None
            held = candidates.frequencies
            return self._best(collection, head, shard, scan, allowed, lambda t: held.get(t, 0))
        with self.cache.open(tx, collection, head, space, dimensions) as shard:
            self.ahead |= shard.revision > head.revision
            allowed, first = shard.allowed(sieve, self.now), 0
            count = shard.size if allowed is None else int(np.count_nonzero(allowed))
            if most is not None and count > most:
                allowed = np.ones(shard.size, bool) if allowed is None else allowed.copy()
                count, first = most, int(allowed.nonzero()[0][-most])
                allowed[:first] = False
            self.scanned += count
            if not count:
                return []
            scan = shard.scan(probe, first) if probe else None
            return self._best(collection, head, shard, scan, allowed)

    def _best(
        self,
        collection: Collection,
        head: Head,
        shard: Shard,
        scan: Callable[[], Array] | None,
        allowed: Array | None,
        frequency: Callable[[int], int] | None = None,
    ) -> list[_Found]:
        if not shard.size:
            return []
        table = shard.table(head, self.query, allowed, frequency)
        matched = match(self.query, table, self.k)  # Meanwhile, other cores scan the vectors.
        table = replace(table, cosines=scan()) if scan else replace(table, vectors=None)
        mode: Mode = self.mode if scan else "keywords"
        calibration = self.calibration if scan else None
        best = rank(self.query, table, self.k, mode, calibration, self.explain, matched)
        ids = shard.column("id")[[one.row for one in best]].tolist()
        return [_Found(collection, id, one) for id, one in zip(ids, best, strict=True)]

    def read(self, tx: Tx, found: list[_Found]) -> Hits:
        """The hits, less any that were erased meanwhile or do not fit `max_characters`."""
        stored = items.by_id(tx, [one.id for one in found])
        hits, room = Hits(scanned=self.scanned), self.max_characters
        for collection, id, ranked in found:
            signals = ranked.signals if self.explain else None
            hit = id in stored and items.to_hit(collection, stored[id], ranked.score, signals)
            if hit and (room is None or len(hit.text) <= room):
                hits.append(hit)
                room = None if room is None else room - len(hit.text)
        return hits
