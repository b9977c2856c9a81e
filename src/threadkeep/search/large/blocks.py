"""The stored blocks of a mirror: how items become parts, and how a search reads them.

A block's parts are its ids, each field, the sketches of its vectors, its terms and tags in buckets,
and a Bloom filter of its terms. The cache keeps what every search needs, and a search reads the
rest for all blocks at once.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np

from threadkeep.db import Query, Tx, marks
from threadkeep.search import item_format
from threadkeep.search.heads import Head, batches
from threadkeep.search.large import catalogue
from threadkeep.search.large.catalogue import Mirror
from threadkeep.search.scan import Array, Block, Probe, cores_for, in_force, share
from threadkeep.search.selection import highest, highest_allowed
from threadkeep.search.sketches import NO_RADIUS, Sketcher, Sketches, agreements_of

# These are part of the stored format.
_BITS = 1024
_FIELD_TYPES = dict(item_format.FIELD_TYPES)
_POSTING = np.dtype([("key", "<i4"), ("row", "<u2"), ("strength", "u1")])
_TAGGING = np.dtype([("key", "<i8"), ("row", "<u2")])
_BUCKETS = 2048
_BLOOM_BITS_A_ITEM = 64

# Bits alone pick this many times the candidates, and the radii then choose among them.
_BY_BITS = 5
# Of the blocks that a filter rules out, about this many are read to tell how common a term is.
_SAMPLED_BLOCKS = 8


def strengths(head: Head, lengths: Array, counts: Array) -> Array:
    """How strongly an item holds a term, from 1 to 255: more if often, less if it is long."""
    relative = lengths * np.float32(head.size / max(head.length, 1))
    found: Array = (1 + 254 * (counts / (counts + np.float32(0.3) + 0.9 * relative))).astype("u1")
    return found


def _sketcher(mirror: Mirror) -> Sketcher:
    return Sketcher(np.frombuffer(mirror.centre, "<f4"), _BITS)


def encode(head: Head, mirror: Mirror, block: Block | None) -> dict[str, bytes]:
    """The parts of a block, by name. None stands for a range of revisions with no items left."""
    if block is None:
        return {"id": b""}
    parts = {"id": block.ids.astype("<i8").tobytes()}
    for name in _FIELD_TYPES:
        column = block.column(name)
        parts[name] = (column[:1] if (column == column[0]).all() else column).tobytes()
    if mirror.space:
        sketcher = _sketcher(mirror)
        parts["sketch"] = sketcher.sketch(*block.vectors).tobytes()
        parts["radius"] = sketcher.radii(*block.vectors).tobytes()
    terms, owners, counts = block.terms
    postings = (terms, owners, strengths(head, block.column("length")[owners], counts))
    bloom = np.zeros(catalogue.BLOCK_REVISIONS * _BLOOM_BITS_A_ITEM, bool)
    bloom[_bloom_places(terms)] = True
    parts["bloom"] = np.packbits(bloom, bitorder="little").tobytes()
    parts.update(_buckets("terms", _POSTING, postings))
    parts.update(_buckets("tags", _TAGGING, block.tags))
    return parts


def _bloom_places(terms: Array) -> Array:
    """The two bits that each term sets in a block's Bloom filter. A term is a hash already."""
    places = np.array((terms, terms >> 13))
    return places % (catalogue.BLOCK_REVISIONS * _BLOOM_BITS_A_ITEM)


def _buckets(
    name: str, dtype: np.dtype[Any], columns: Sequence[Array]
) -> Iterator[tuple[str, bytes]]:
    """Records, spread over parts by their key, so that a query reads only its own share."""
    buckets = (columns[0] % _BUCKETS).astype(np.uint16)
    order = buckets.argsort(kind="stable")
    data = np.rec.fromarrays([column[order] for column in columns], dtype=dtype).tobytes()
    ends = (np.bincount(buckets).cumsum() * dtype.itemsize).tolist()
    for number, (start, end) in enumerate(pairwise([0, *ends])):
        if start < end:
            yield f"{name}{number}", data[start:end]


def _reads(mirror: Mirror, part: str, numbers: Sequence[int]) -> list[Query]:
    sql = "SELECT number, data FROM tk_blocks WHERE mirror = ? AND part = ? AND number IN "
    return [(f"{sql}({marks(some)})", (mirror.id, part, *some)) for some in batches(numbers)]


def _read(tx: Tx, mirror: Mirror, part: str, numbers: Sequence[int]) -> dict[int, bytes]:
    """One part of each of these blocks that has it."""
    return dict(chain.from_iterable(tx.together(*_reads(mirror, part, numbers))))


class _Kept:
    """What the cache keeps of one block."""

    def __init__(self, tx: Tx, mirror: Mirror, number: int) -> None:
        sql = (
            "SELECT part, data FROM tk_blocks WHERE mirror = ? AND number = ? "
            "AND part IN ('id', 'until', 'expires', 'radius', 'bloom')"
        )
        parts: dict[str, bytes] = dict(tx.all(sql, (mirror.id, number)))
        self.ids = np.frombuffer(parts["id"], "<i8")
        self.radii = np.frombuffer(parts.get("radius", b""), "<f2")
        self.vectorless = (self.radii == NO_RADIUS).nonzero()[0].astype(np.uint16)
        self.bloom = np.frombuffer(parts["bloom"], np.uint8)
        self.size = len(self.ids)
        self.sketches: Sketches | None = None
        self._ends = {name: np.frombuffer(parts[name], "<i8") for name in ("until", "expires")}
        self.timeless = all((end == item_format.LATEST).all() for end in self._ends.values())
        self.nbytes = sum(map(len, parts.values())) + self.vectorless.nbytes

    def column(self, name: str) -> Array:
        return self._ends[name]


def _sketches(tx: Tx, mirror: Mirror, number: int) -> Sketches:
    data = _read(tx, mirror, "sketch", [number])[number]
    return Sketches(np.frombuffer(data, np.uint8).reshape(-1, _BITS // 8))


class KeptBlocks:
    """A mirror's entry in the cache. The sketches that do not fit `room` are read each time."""

    def __init__(self, head: Head, mirror: Mirror, room: int) -> None:
        self.lock = threading.Lock()
        self.collection, self.epoch, self.broken = head.id, head.epoch, False
        self.mirror, self._room = mirror, room
        self.sketcher = _sketcher(mirror) if mirror.space else None
        self.blocks: dict[int, _Kept] = {}
        self.stored: dict[int, int] = {}
        """As `catalogue.stored_blocks` gives them. Unlike `blocks`, it has the empty ones too."""

    @property
    def nbytes(self) -> int:
        return sum(block.nbytes for block in self.blocks.values())

    def is_behind(self, head: Head) -> bool:
        """Blocks are built with no change to the head, so only `catch_up` can tell."""
        return True

    def catch_up(self, tx: Tx, head: Head) -> None:
        """Hold just the blocks that this transaction sees. A search keeps the `blocks` it got."""
        self.stored = catalogue.stored_blocks(tx, self.mirror)
        blocks, new = {}, []
        for number, size in self.stored.items():
            if (block := self.blocks.get(number)) and block.size == size:
                blocks[number] = block
            elif size:
                # An older snapshot may bring back what an erasure took, so the sweep must know.
                self.epoch = min(self.epoch, head.epoch)
                blocks[number] = _Kept(tx, self.mirror, number)
                new.append(number)
        room = self._room - sum(block.nbytes for block in blocks.values())
        for number in new if self.sketcher else ():
            if (room := room - blocks[number].size * _BITS // 8) >= 0:
                blocks[number].sketches = sketches = _sketches(tx, self.mirror, number)
                blocks[number].nbytes += sketches.nbytes
        self.blocks = blocks


class Mirrored:
    """The items of all the stored blocks as one run of rows, for one search."""

    def __init__(self, tx: Tx, kept: KeptBlocks) -> None:
        self._tx, self._mirror, self._sketcher = tx, kept.mirror, kept.sketcher
        self._blocks, self._numbers = kept.blocks, list(kept.blocks)
        self._edges = [*accumulate((block.size for block in kept.blocks.values()), initial=0)]
        self._firsts = dict(zip(self._numbers, self._edges, strict=False))
        self.size = self._edges[-1]
        self._columns: dict[str, Array] = {}

    def _spans(self) -> Iterator[tuple[int, _Kept, slice]]:
        for (number, block), (start, end) in zip(
            self._blocks.items(), pairwise(self._edges), strict=True
        ):
            yield number, block, slice(start, end)

    def column(self, name: str) -> Array:
        if name == "id":
            return np.concatenate([block.ids for block in self._blocks.values()])
        if name not in self._columns:
            parts = _read(self._tx, self._mirror, name, self._numbers)
            self._columns[name] = column = np.empty(self.size, _FIELD_TYPES[name])
            for number, _, span in self._spans():
                column[span] = np.frombuffer(parts[number], column.dtype)
        return self._columns[name]

    def current(self, now: int) -> Array | None:
        """The rows that are in force, or None for all."""
        if all(block.timeless for block in self._blocks.values()):
            return None
        mask = np.empty(self.size, bool)
        for _, block, span in self._spans():
            mask[span] = block.timeless or in_force(block, now, None)
        return mask

    def _bucket(
        self, name: str, dtype: np.dtype[Any], keys: Sequence[int], numbers: Sequence[int]
    ) -> tuple[Array, Array]:
        """The rows and the records of some keys that share a bucket, in these blocks."""
        parts = _read(self._tx, self._mirror, f"{name}{keys[0] % _BUCKETS}", numbers)
        records = np.frombuffer(b"".join(parts.values()), dtype)
        held = records["key"] == keys[0] if len(keys) == 1 else np.isin(records["key"], keys)
        firsts = np.array([self._firsts[number] for number in parts], np.intp)
        firsts = firsts.repeat([len(data) // dtype.itemsize for data in parts.values()])
        records = records.take(places := held.nonzero()[0])
        return firsts[places] + records["row"], records

    def tagged(self, codes: Sequence[int]) -> Array:
        buckets: dict[int, list[int]] = {}
        for code in codes:
            buckets.setdefault(code % _BUCKETS, []).append(code)
        found = [self._bucket("tags", _TAGGING, keys, self._numbers) for keys in buckets.values()]
        return np.concatenate([np.empty(0, np.intp), *(rows for rows, _ in found)])

    def _wanted(self, allowed: Array | None) -> list[tuple[int, _Kept, slice]]:
        return [one for one in self._spans() if allowed is None or allowed[one[2]].any()]

    def postings(
        self, terms: Array, allowed: Array | None
    ) -> Iterator[tuple[int, int, Array, Array]]:
        """For each term that may occur: the term, how many items hold it, its rows and strengths.

        The rows include all the allowed ones. Of the blocks that have none only a sample is read,
        and the number of holders is then an estimate.
        """
        bytes_, bits = np.divmod(_bloom_places(terms).astype(np.intp), 8)
        found = np.array([block.bloom.take(bytes_) for block in self._blocks.values()])
        may_hold, numbers = (found >> bits & 1).all(axis=1), np.array(self._numbers)
        wanted = np.isin(numbers, [number for number, _, _ in self._wanted(allowed)])
        plans = []
        for place in may_hold.any(axis=0).nonzero()[0].tolist():
            term, others = int(terms[place]), numbers[may_hold[:, place] & ~wanted]
            sample = others[:: len(others) // _SAMPLED_BLOCKS or 1].tolist()
            chosen = numbers[may_hold[:, place] & wanted].tolist() + sample
            self._tx.prefetch(*_reads(self._mirror, f"terms{term % _BUCKETS}", chosen))
            plans.append((term, chosen, sample, len(others)))
        for term, chosen, sample, others_count in plans:
            rows, records = self._bucket("terms", _POSTING, [term], chosen)
            holders = len(rows)
            if unread := others_count - len(sample):
                blocks = np.searchsorted(self._edges, rows, "right") - 1
                holders += int(np.count_nonzero(~wanted[blocks])) * unread // len(sample)
            yield term, holders, rows, records["strength"]

    def nearest(
        self, probe: Probe, allowed: Array | None, count: int
    ) -> Callable[[], tuple[Array, Array]]:
        """Start to find the allowed rows that seem nearest by their sketches.

        Calling the result finishes that, and gives them with their estimated cosines.
        """
        sketcher, vector = self._sketcher, (probe.values, probe.scales)
        assert sketcher is not None
        sketch, radius = sketcher.sketch(*vector), float(sketcher.radii(*vector)[0])
        wanted = self._wanted(allowed)
        kept = {number: block.sketches for number, block, _ in wanted if block.sketches}
        cores = cores_for(sum(sketches.nbytes for sketches in kept.values()))
        compared = share(lambda part: agreements_of([part], sketch), [*kept.values()], cores)

        def finish() -> tuple[Array, Array]:
            done, agreements = dict(zip(kept, compared(), strict=True)), np.zeros(self.size, "i2")
            for number, block, span in wanted:
                if number not in done:
                    done[number] = agreements_of(
                        [_sketches(self._tx, self._mirror, number)], sketch
                    )
                # Items with no vector all have one sketch, and could crowd out the others.
                done[number][block.vectorless] = 0
                agreements[span] = done[number]
            rows = highest_allowed(agreements, allowed, count * _BY_BITS)
            radii = np.concatenate([block.radii for block in self._blocks.values()])[rows]
            cosines = sketcher.cosines(agreements[rows], radius, radii)
            best = highest(cosines, count)
            return rows[best], cosines[best]

        return finish

    def ids(self, rows: Array) -> Array:
        columns = [block.ids for block in self._blocks.values()]
        blocks = np.searchsorted(self._edges, rows, "right") - 1
        places = zip(blocks.tolist(), (rows - np.take(self._edges, blocks)).tolist(), strict=True)
        return np.array([columns[block][row] for block, row in places], np.int64)
