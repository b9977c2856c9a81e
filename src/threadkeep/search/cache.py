"""Keeps the most recently searched collections in memory, within a number of bytes."""

import threading
import weakref
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from threadkeep.db import Database, Tx, marks
from threadkeep.errors import StorageError
from threadkeep.search.heads import Head, batches
from threadkeep.search.item_format import Collection
from threadkeep.threads import Task, after_fork, sleep

if TYPE_CHECKING:
    from threadkeep.search.shard import Shard

SWEEP_SECONDS = 30.0
# Estimates, for a collection that is not loaded yet.
_ITEM_BYTES = 140
_POSTING_BYTES = 4


class Cache:
    """A search always checks its shard against the database, so it never sees erased items.

    A sweep also drops the shards that another process has erased from, if no search does.
    """

    def __init__(self, db: Database, limit: int) -> None:
        self.limit = limit
        self.nbytes = 0
        self._db = db
        self._shards: OrderedDict[Collection, tuple[Shard, int]] = OrderedDict()
        self._start()
        _caches.append(weakref.ref(self, _caches.remove))

    def _start(self) -> None:
        self._lock = threading.Lock()
        self._sweeper: Task[None] | None = None

    def __contains__(self, collection: Collection) -> bool:
        return collection in self._shards

    def admits(self, head: Head, dimensions: int) -> bool:
        """Whether the collection would leave a quarter of the cache to the others."""
        return (
            head.size * (_ITEM_BYTES + dimensions) + head.postings * _POSTING_BYTES
            <= self.limit * 0.75
        )

    @contextmanager
    def open(
        self, tx: Tx, collection: Collection, head: Head, space: int, dimensions: int
    ) -> Iterator["Shard"]:
        """The collection's shard, locked, and at least as new as `head`."""
        while True:
            shard = self._find(collection, head, space, dimensions)
            with shard.lock:
                if shard.broken or shard.epoch < head.epoch:
                    self._remove(collection, shard)
                    continue
                if (head.revision, head.vector_revision) != (shard.revision, shard.vector_revision):
                    shard.catch_up(tx, head)
                    self._weigh(collection, shard)
                yield shard
                return

    def _find(self, collection: Collection, head: Head, space: int, dimensions: int) -> "Shard":
        with self._lock:
            shard, weight = self._shards.get(collection, (None, 0))
            if (
                shard is None
                or (shard.collection, shard.space) != (head.id, space)
                or shard.dead > shard.size // 4 + 64
            ):
                from threadkeep.search.shard import Shard

                shard = Shard(head, space, dimensions)
                self._shards[collection] = shard, 0
                self.nbytes -= weight
            self._shards.move_to_end(collection)
            if self._sweeper is None:
                me = weakref.ref(self)
                self._sweeper = Task(lambda: _sweep_often(me))
            return shard

    def _weigh(self, collection: Collection, shard: "Shard") -> None:
        with self._lock:
            held, weight = self._shards.get(collection, (None, 0))
            if held is shard:
                self._shards[collection] = shard, shard.nbytes
                self.nbytes += shard.nbytes - weight
            while self.nbytes > self.limit:
                self.nbytes -= self._shards.popitem(last=False)[1][1]

    def _remove(self, collection: Collection, shard: "Shard | None" = None) -> None:
        with self._lock:
            held, weight = self._shards.get(collection, (None, 0))
            if held is not None and shard in (held, None):
                del self._shards[collection]
                self.nbytes -= weight

    def sweep(self) -> None:
        """Drop each shard whose collection has had an erasure."""
        with self._lock:
            # Weakly, so that a shard which is evicted meanwhile is freed at once.
            held = [
                (collection, shard.collection, weakref.ref(shard))
                for collection, (shard, _) in self._shards.items()
            ]
        for some in batches(held):
            sql = f"SELECT id, epoch FROM tk_collections WHERE id IN ({marks(some)})"
            with self._db.read() as tx:
                epochs: dict[int, int] = dict(tx.all(sql, [id for _, id, _ in some]))
            for collection, id, reference in some:
                if (shard := reference()) is not None and epochs.get(id) != shard.epoch:
                    self._remove(collection, shard)

    def close(self) -> None:
        with self._lock:
            self._shards.clear()
            self.nbytes = 0
            if self._sweeper is not None:
                self._sweeper.cancellation.request()


def _sweep_often(reference: "weakref.ref[Cache]") -> None:
    while True:
        sleep(SWEEP_SECONDS)
        if (cache := reference()) is None:
            return
        with suppress(StorageError):
            cache.sweep()
        del cache


def forget(collection: Collection) -> None:
    """Drop a collection from every cache of this process, once an erasure has committed."""
    for cache in _live_caches():
        cache._remove(collection)


def _live_caches() -> list[Cache]:
    return [cache for reference in _caches.copy() if (cache := reference()) is not None]


def _restart() -> None:
    for cache in _live_caches():
        cache._start()


# Unlike a WeakSet, a list can be copied while another thread adds to it.
_caches: list["weakref.ref[Cache]"] = []
after_fork(_restart)
