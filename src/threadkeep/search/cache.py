"""Keeps the most recently searched collections in memory, within a number of bytes."""

import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Literal, Protocol, TypeAlias, TypeVar, cast, get_args

from threadkeep.db import Database, Tx, marks
from threadkeep.errors import StorageError
from threadkeep.search.heads import Head, batches
from threadkeep.search.item_format import Collection
from threadkeep.threads import Task, after_fork, sleep
from threadkeep.values import Json

if TYPE_CHECKING:
    from threadkeep.search.scan import Array
    from threadkeep.search.shard import Shard


class Snapshot(Protocol):
    """Something that is made from a collection, and then never changes."""

    collection: int
    epoch: int
    nbytes: int


class Follower(Protocol):
    """Something that is made from a collection and kept up to date, under its `lock`."""

    collection: int
    epoch: int
    broken: bool
    lock: threading.Lock

    @property
    def nbytes(self) -> int: ...

    def is_behind(self, head: Head) -> bool: ...

    def catch_up(self, tx: Tx, head: Head) -> None: ...


_Kind: TypeAlias = Literal["shard", "metadata", "snapshot", "blocks", "tail"]
_Key: TypeAlias = tuple[Collection, _Kind]
_Entry: TypeAlias = Follower | Snapshot
E = TypeVar("E", bound=Follower)
S = TypeVar("S", bound=Snapshot)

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
        self._entries: OrderedDict[_Key, tuple[_Entry, int]] = OrderedDict()
        self._start()
        _caches.append(weakref.ref(self, _caches.remove))

    def _start(self) -> None:
        self._lock = threading.Lock()
        self._sweeper: Task[None] | None = None

    def __contains__(self, collection: Collection) -> bool:
        return (collection, "shard") in self._entries or (collection, "blocks") in self._entries

    def is_current(self, collection: Collection, head: Head) -> bool:
        """Whether a search of the collection as of `head` would have nothing to read."""
        shard, table = (self._entries.get((collection, k)) for k in ("shard", "metadata"))
        held = [cast("Follower", pair[0]) for pair in (shard, table) if pair]
        return shard is not None and all(
            (one.collection, one.epoch) == (head.id, head.epoch) and not one.is_behind(head)
            for one in held
        )

    def share(self, head: Head, dimensions: int) -> float:
        """About how much of the cache the whole collection would take."""
        size = head.size * (_ITEM_BYTES + dimensions) + head.postings * _POSTING_BYTES
        return size / max(self.limit, 1)

    def admits(self, head: Head, dimensions: int) -> bool:
        """Whether the collection would leave a quarter of the cache to the others."""
        return self.share(head, dimensions) <= 0.75

    def lock_shard(
        self, tx: Tx, collection: Collection, head: Head, space: int, dimensions: int
    ) -> "Shard":
        """The collection's shard, at least as new as `head`. The caller releases its `lock`."""
        from threadkeep.search.shard import Shard

        def fits(shard: Shard) -> bool:
            return shard.space == space and shard.dead <= shard.size // 4 + 64

        key: _Key = (collection, "shard")
        return self.lock_entry(tx, key, head, lambda: Shard(head, space, dimensions), fits)

    def passing(
        self, tx: Tx, collection: Collection, head: Head, filter: Mapping[str, Json]
    ) -> "Array":
        """The sorted ids of the collection's items whose metadata passes a filter."""
        from threadkeep.search.metadata import MetadataTable

        key: _Key = (collection, "metadata")
        table = self.lock_entry(tx, key, head, lambda: MetadataTable(head), lambda _: True)
        try:
            return table.passing(filter)
        finally:
            table.lock.release()

    def snapshot(self, collection: Collection, head: Head, update: Callable[[S | None], S]) -> S:
        """What `update` makes of the last snapshot, or of None if there was an erasure since."""
        key: _Key = (collection, "snapshot")
        with self._lock:
            held = cast("S | None", self._entries.get(key, (None, 0))[0])
            if held is not None:
                self._entries.move_to_end(key)
        valid = held is not None and (held.collection, held.epoch) == (head.id, head.epoch)
        if (new := update(held if valid else None)) is not held:
            with self._lock:
                self.nbytes -= self._entries.pop(key, (None, 0))[1]
                self._entries[key] = new, 0
                self._start_sweeping()
            self.weigh(key, new)
        return new

    def lock_entry(
        self, tx: Tx, key: _Key, head: Head, make: Callable[[], E], fits: Callable[[E], bool]
    ) -> E:
        """The entry that is held if it `fits`, or a new one, caught up. The caller releases it."""
        while True:
            entry = self._find(key, head, make, fits)
            entry.lock.acquire()
            try:
                if not entry.broken and entry.epoch >= head.epoch:
                    if entry.is_behind(head):
                        entry.catch_up(tx, head)
                        self.weigh(key, entry)
                    return entry
            except BaseException:
                entry.lock.release()
                raise
            entry.lock.release()
            self._remove(key, entry)

    def _find(self, key: _Key, head: Head, make: Callable[[], E], fits: Callable[[E], bool]) -> E:
        with self._lock:
            held, weight = self._entries.get(key, (None, 0))
            entry = cast("E | None", held)
            if entry is None or entry.collection != head.id or not fits(entry):
                entry = make()
                self._entries[key] = entry, 0
                self.nbytes -= weight
            self._entries.move_to_end(key)
            self._start_sweeping()
            return entry

    def _start_sweeping(self) -> None:
        if self._sweeper is None:
            me = weakref.ref(self)
            self._sweeper = Task(lambda: _sweep_often(me))

    def weigh(self, key: _Key, entry: _Entry) -> None:
        """Count an entry at its present size, and evict what no longer fits."""
        with self._lock:
            held, weight = self._entries.get(key, (None, 0))
            if held is entry:
                self._entries[key] = entry, entry.nbytes
                self.nbytes += entry.nbytes - weight
            while self.nbytes > self.limit:
                self.nbytes -= self._entries.popitem(last=False)[1][1]

    def _remove(self, key: _Key, entry: "_Entry | None" = None) -> None:
        with self._lock:
            held, weight = self._entries.get(key, (None, 0))
            if held is not None and entry in (held, None):
                del self._entries[key]
                self.nbytes -= weight

    def sweep(self) -> None:
        """Drop what is kept of each collection that has had an erasure."""
        with self._lock:
            # Weakly, so that an entry which is evicted meanwhile is freed at once.
            held = [(key, e.collection, weakref.ref(e)) for key, (e, _) in self._entries.items()]
        for some in batches(held):
            sql = f"SELECT id, epoch FROM tk_collections WHERE id IN ({marks(some)})"
            with self._db.read() as tx:
                epochs: dict[int, int] = dict(tx.all(sql, [id for _, id, _ in some]))
            for key, id, reference in some:
                if (entry := reference()) is not None and epochs.get(id) != entry.epoch:
                    self._remove(key, entry)

    def close(self) -> None:
        with self._lock:
            self._entries.clear()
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
        for kind in get_args(_Kind):
            cache._remove((collection, kind))


def _live_caches() -> list[Cache]:
    return [cache for reference in _caches.copy() if (cache := reference()) is not None]


def _restart() -> None:
    for cache in _live_caches():
        cache._start()


# Unlike a WeakSet, a list can be copied while another thread adds to it.
_caches: list["weakref.ref[Cache]"] = []
after_fork(_restart)
