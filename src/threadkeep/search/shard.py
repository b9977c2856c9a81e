"""A collection in memory, as the columns and postings that the ranker reads. It holds no text."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise
from operator import itemgetter

import numpy as np

from threadkeep.db import Row, Tx
from threadkeep.search import item_format, scan
from threadkeep.search.first_pass import FirstPass
from threadkeep.search.heads import Head
from threadkeep.search.item_format import HAS_NAMES
from threadkeep.search.ranking import Query, Table
from threadkeep.search.scan import Array, Block, Probe, Sieve, in_force

SEGMENT_ROWS = 2**15
_ALWAYS_MERGED = 1024
_NEVER_MERGED = 2**18
_POSTINGS_OVERHEAD_BYTES = 600
NOTHING = np.zeros(0, np.intp), np.zeros(0, np.uint8)


class _Segment:
    """The postings of consecutive rows, sorted by key. A term's rows ascend."""

    __slots__ = ("counts", "keys", "rows", "starts")

    def __init__(self, keys: Array, rows: Array, counts: Array) -> None:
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
        self.starts = edges.nonzero()[0].astype(np.uint32)
        self.keys, self.rows, self.counts = keys[edges[:-1]], rows, counts

    def spread_keys(self) -> Array:
        return self.keys.repeat(self.starts[1:] - self.starts[:-1])


class Postings:
    """Which rows hold each key. Small segments merge, so adding is cheap and they stay few."""

    __slots__ = ("_firsts", "_segments")

    def __init__(self) -> None:
        self._segments: list[_Segment] = []
        self._firsts: list[int] = []

    @classmethod
    def joined(cls, parts: Sequence["Postings"], offsets: Sequence[int]) -> "Postings":
        """A view of several, for finding only, in which each one's rows start at its offset."""
        view = cls()
        for part, offset in zip(parts, offsets, strict=True):
            view._segments += part._segments
            view._firsts += [first + offset for first in part._firsts]
        return view

    @property
    def nbytes(self) -> int:
        return sum(
            _POSTINGS_OVERHEAD_BYTES
            + 3 * len(segment.rows)
            + segment.keys.nbytes
            + segment.starts.nbytes
            for segment in self._segments
        )

    def add(self, first: int, end: int, keys: Array, rows: Array, counts: Array) -> None:
        """Index the rows from `first` up to `end`. `rows` count from `first`."""
        if not len(keys):
            return
        while self._segments and len(keys) < _NEVER_MERGED:
            last, last_first = self._segments[-1], self._firsts[-1]
            if len(last.rows) > max(_ALWAYS_MERGED, 8 * len(keys)) or end - last_first > 2**16:
                break
            del self._segments[-1], self._firsts[-1]
            keys = np.concatenate([last.spread_keys(), keys])
            rows = np.concatenate([last.rows, rows + np.uint16(first - last_first)])
            counts = np.concatenate([last.counts, counts])
            first = last_first
        self._segments.append(_Segment(keys, rows, counts))
        self._firsts.append(first)

    def find(self, wanted: Sequence[int]) -> dict[int, tuple[Array, Array]]:
        """The rows and counts of those keys that occur."""
        if not self._segments or not wanted:
            return {}
        wanted = list(dict.fromkeys(wanted))
        keys = np.array(wanted, self._segments[0].keys.dtype)
        spans: list[tuple[int, int, Array, Array]] = []
        for first, segment in zip(self._firsts, self._segments, strict=True):
            starts = segment.starts[segment.keys.searchsorted(keys)].tolist()
            ends = segment.starts[segment.keys.searchsorted(keys, "right")].tolist()
            spans += [
                (key, first, segment.rows[start:end], segment.counts[start:end])
                for key, start, end in zip(wanted, starts, ends, strict=True)
                if start != end
            ]
        if self._firsts == [0] or not spans:
            return {key: (rows, counts) for key, _, rows, counts in spans}
        return _joined(sorted(spans, key=itemgetter(0)))


def _joined(spans: list[tuple[int, int, Array, Array]]) -> dict[int, tuple[Array, Array]]:
    """Each key's rows and counts, from its (key, first, rows, counts) in each segment."""
    keys, firsts, some_rows, some_counts = zip(*spans, strict=True)
    sizes = [*map(len, some_rows)]
    rows, counts = np.concatenate(some_rows, dtype=np.intp), np.concatenate(some_counts)
    rows += np.array(firsts).repeat(sizes)
    ends = dict(zip(keys, accumulate(sizes), strict=True))
    return {
        key: (rows[start:end], counts[start:end])
        for key, (start, end) in zip(ends, pairwise((0, *ends.values())), strict=True)
    }


_TYPES = {
    **dict(item_format.FIELD_TYPES),
    "id": "i8",
    "alive": "?",
    "scale": "f4",
    "group_number": "i4",
    "previous": "i4",
    "following": "i4",
}
_ROW_BYTES = sum(np.dtype(code).itemsize for code in _TYPES.values())
_OVERHEAD_BYTES = 7000
_GROUP_BYTES = 120
_TURN = item_format.KINDS.index("turn")


class Rankable(ABC):
    """Rows in memory that a search can filter and rank."""

    size: int
    dead: int
    terms: Postings
    tags: Postings

    @abstractmethod
    def column(self, name: str) -> Array: ...

    @abstractmethod
    def current(self, now: int) -> Array | None:
        """The rows that are alive and in force, or None for all."""

    @abstractmethod
    def vectors(self, rows: Array) -> Array: ...

    def tagged(self, codes: Sequence[int]) -> Array:
        found = [places for places, _ in self.tags.find(codes).values()]
        return np.concatenate(found) if found else NOTHING[0]

    def allowed(self, sieve: Sieve, now: int) -> Array | None:
        """The rows that a search may return, or None for all."""
        if sieve.filter.as_of is None:
            return sieve.apply(self, self.current(now))
        return sieve.apply(self, in_force(self, now, sieve.filter.as_of) & self.column("alive"))

    def table(
        self,
        size: int,
        length: int,
        query: Query,
        allowed: Array | None,
        frequency: Callable[[int], int] | None = None,
    ) -> Table:
        """All but the cosines. `size` and `length` count the items and words of the whole."""
        column, found = self.column, self.terms.find(query.terms)
        if HAS_NAMES in found:
            found |= self.terms.find(list(query.names()))
        if self.dead:
            for term, (places, counts) in found.items():
                alive = column("alive")[places]
                found[term] = places[alive], counts[alive]
        return Table(
            cosines=None,
            vectors=self.vectors,
            postings=lambda term: found.get(term, NOTHING),
            frequency=frequency,
            size=size,
            mean_length=length / max(size, 1),
            allowed=allowed,
            kinds=column("kind"),
            lengths=column("length"),
            at=column("at"),
            traits=column("traits"),
            speakers=column("speaker"),
            importance=column("importance"),
            groups=column("group_number"),
            previous=column("previous"),
            following=column("following"),
        )


class Shard(Rankable):
    """Rows are only appended: an item that changes gets a new row, and its old one dies.

    Use it under `lock`, and take that only inside a transaction, which `os.fork` waits for.
    """

    def __init__(self, head: Head, space: int, dimensions: int, after: int = 0) -> None:
        """It leaves out the items that last changed in the revisions up to `after`."""
        self.lock = threading.Lock()
        self.collection, self.epoch = head.id, head.epoch
        self.space, self._dimensions = space, dimensions
        self.after = self.revision = after
        self.vector_revision = 0
        self.size = self.dead = 0
        self.broken = False
        self._columns = {name: np.empty(0, code) for name, code in _TYPES.items()}
        self._views = self._columns.copy()
        self._vectors = np.empty((0, dimensions), np.int8)
        self.terms, self.tags = Postings(), Postings()
        self._group_numbers: dict[int, int] = {0: -1}
        self.first_pass = FirstPass()
        self._current: tuple[Array | None, int, int] | None = None

    @property
    def nbytes(self) -> int:
        # The mask of current rows takes one more byte each.
        arrays = len(self._vectors) * (_ROW_BYTES + 1 + self._dimensions)
        groups = _GROUP_BYTES * len(self._group_numbers)
        indexes = self.terms.nbytes + self.tags.nbytes + self.first_pass.nbytes
        return _OVERHEAD_BYTES + arrays + groups + indexes

    def column(self, name: str) -> Array:
        return self._views[name]

    @property
    def all_vectors(self) -> Array:
        return self._vectors[: self.size]

    def vectors(self, rows: Array) -> Array:
        return self._vectors.take(rows, axis=0)

    def is_behind(self, head: Head) -> bool:
        return head.revision > self.revision or head.vector_revision > self.vector_revision

    def catch_up(self, tx: Tx, head: Head) -> None:
        """Read what has changed. If this is interrupted, the shard stays `broken`."""
        self.broken = True
        # The first to load a shard may have an older snapshot than the one that made it.
        self.epoch = self.epoch if self.revision > self.after else head.epoch
        pages = [
            scan.page_query(head, self.space, start, start + SEGMENT_ROWS, hidden=self.size > 0)
            for start in range(self.revision, head.revision, SEGMENT_ROWS)
        ]
        if self.size and self.space and head.vector_revision > self.vector_revision:
            tx.prefetch(*pages[:1])
            self._read_vectors(tx, head)
        if pages:
            self._read_items(head, (tx.all(*page) for page in pages))
        self.revision = max(self.revision, head.revision)
        self.vector_revision = max(self.vector_revision, head.vector_revision)
        self.broken = False

    def _read_items(self, head: Head, pages: Iterable[list[Row]]) -> None:
        first, touched = self.size, []
        if not first:
            self._reserve(min(head.size, head.revision - self.after))
        newest = int(self.column("id").max(initial=0))
        for page in pages:
            if known := [row[0] for row in page if row[0] <= newest]:
                touched.append(self._kill(known))
            if visible := [row for row in page if not row[2]]:
                self.append(Block(visible, self._dimensions))
        self.link(np.concatenate([np.arange(first, self.size), *touched]))

    def _read_vectors(self, tx: Tx, head: Head) -> None:
        for start in range(self.vector_revision, head.vector_revision, SEGMENT_ROWS):
            stored: dict[int, bytes] = dict(
                tx.all(
                    "SELECT item, vector FROM tk_vectors "
                    "WHERE collection = ? AND space = ? AND revision > ? AND revision <= ?",
                    (head.id, self.space, start, start + SEGMENT_ROWS),
                )
            )
            if stored and len(places := self._live_rows(list(stored))):
                vectors = [stored[id] for id in self.column("id")[places].tolist()]
                values, scales = scan.unpack_vectors(vectors, self._dimensions)
                self._vectors[places], self.column("scale")[places] = values, scales
                self.first_pass.forget_from(int(places[0]))

    def _live_rows(self, ids: list[int]) -> Array:
        column = self.column("id")
        places = ((column >= min(ids)) & self.column("alive")).nonzero()[0]
        return places[np.isin(column[places], ids)] if len(places) else places

    def _kill(self, ids: list[int]) -> Array:
        places = self._live_rows(ids)
        self.column("alive")[places] = False
        self.dead += len(places)
        self._current = None
        return places

    def _reserve(self, size: int) -> None:
        if size > len(self._vectors):
            room = size + size // 16 + 2
            for name, old in self._columns.items():
                self._columns[name] = np.empty(room, old.dtype)
                self._columns[name][: self.size] = old[: self.size]
            vectors, self._vectors = self._vectors, np.empty((room, self._dimensions), np.int8)
            self._vectors[: self.size] = vectors[: self.size]

    def append(self, block: Block) -> None:
        """Add rows. The caller then links them."""
        first, end = self.size, self.size + block.size
        self._reserve(end)
        numbers = self._group_numbers
        groups = [numbers.setdefault(g, len(numbers) - 1) for g in block.column("group").tolist()]
        self._vectors[first:end], scales = block.vectors
        values = {name: block.column(name) for name in item_format.Fields._fields}
        added = {"id": block.ids, "alive": True, "scale": scales, "group_number": groups}
        unlinked = dict.fromkeys(("previous", "following"), np.arange(first, end))
        for name, value in (values | added | unlinked).items():
            self._columns[name][first:end] = value
        self.terms.add(first, end, *block.terms)
        tags, owners = block.tags
        self.tags.add(first, end, tags, owners, np.ones(len(tags), np.uint8))
        self.size, self._current = end, None
        self._views = {name: column[:end] for name, column in self._columns.items()}

    def link(self, changed: Array, reach: int | None = None) -> None:
        """Chain the turns of each session that has a changed row, if at most `reach` apart."""
        groups, previous, following = map(self.column, ("group_number", "previous", "following"))
        turns = changed[(self.column("kind")[changed] == _TURN) & (groups[changed] >= 0)]
        if not len(turns):
            return
        members = np.isin(groups, groups[turns], kind="table").nonzero()[0]
        previous[members] = following[members] = members
        members = members[self.column("alive")[members] & (self.column("kind")[members] == _TURN)]
        places = groups[members].astype(np.int64) << 33 | self.column("position")[members]
        order = places.argsort(kind="stable")
        members, joined = members[order], np.diff(places[order]) <= (reach or 2**32)
        earlier, later = members[:-1][joined], members[1:][joined]
        previous[later], following[earlier] = earlier, later

    def current(self, now: int) -> Array | None:
        if self._current is None or not self._current[1] <= now < self._current[2]:
            mask, expires = in_force(self, now, None) & self.column("alive"), self.column("expires")
            last = int(expires.max(where=expires <= now, initial=item_format.EARLIEST))
            soonest = int(expires.min(where=mask, initial=item_format.LATEST))
            self._current = None if mask.all() else mask, last, soonest
        return self._current[0]

    def scan(self, probe: Probe, first: int = 0) -> Callable[[], Array]:
        """Begin on every row's cosine. Those before `first` are not scanned, and get 0."""
        finish = probe.begin(self._vectors[first : self.size], self.column("scale")[first:])
        return (lambda: np.pad(finish(), (first, 0))) if first else finish
