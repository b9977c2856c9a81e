"""Builds a large collection's mirror: its items by column, with rough forms of their vectors.

It works in short transactions that can be resumed.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from hashlib import shake_128
from typing import Any

import numkong
import numpy as np

from threadkeep.db import Database, Tx, marks, vectors
from threadkeep.db.vectors import BITS
from threadkeep.search import heads, item_format, scan
from threadkeep.search.heads import Head
from threadkeep.search.item_format import Collection
from threadkeep.search.large import catalogue
from threadkeep.search.large.catalogue import Mirror
from threadkeep.search.scan import Array, Block
from threadkeep.threads import current_cancellation


@lru_cache(maxsize=2)
def _planes(dimensions: int) -> Array:
    """Random directions. They come from a hash, so every version of numpy makes the same ones."""
    noise = shake_128(b"threadkeep sketches").digest(dimensions * BITS)
    return np.frombuffer(noise, np.uint8).reshape(dimensions, BITS).astype(np.float32) - 127.5


def sketch_of(values: Array, scales: Array, centre: bytes) -> Array:
    """For each vector, which side of each plane it is on. Near vectors differ in few bits."""
    centred = values * scales[:, None] - np.frombuffer(centre, "<f4")
    return np.packbits(centred @ _planes(values.shape[1]) > 0, axis=1)


def differences(one: Array, many: Array) -> Array:
    found = numkong.cdist(one, many, metric="hamming", dtype="uint1", out_dtype="float32")
    row: Array = np.asarray(found)[0]
    return row


def strengths(head: Head, block: Block, owners: Array, counts: Array) -> Array:
    """How strongly an item holds a term, from 1 to 255: more if often, less if it is long."""
    relative = block.column("length")[owners] * np.float32(head.size / max(head.length, 1))
    found: Array = (1 + 254 * (counts / (counts + np.float32(0.6) + 0.6 * relative))).astype("u1")
    return found


def rarity(head: Head, frequencies: Array) -> Array:
    found: Array = np.log1p(head.size / (frequencies + 0.5)).astype(np.float32)
    return found


_FIELD_TYPES = dict(item_format.FIELD_TYPES)
_POSTING = np.dtype([("key", "<i4"), ("row", "<u2"), ("strength", "u1")])
_TAGGING = np.dtype([("key", "<i8"), ("row", "<u2")])
# Postings are spread over parts by their key, so that a query reads only its own share.
_BUCKETS = {"terms": 256, "tags": 16}


def encode(head: Head, mirror: Mirror, block: Block | None) -> dict[str, bytes]:
    """The parts of a block, by name. None stands for a range of revisions with no items left."""
    if block is None:
        return {"id": b""}
    parts = {"id": block.ids.astype("<i8").tobytes()}
    for name in _FIELD_TYPES:
        column = block.column(name)
        parts[name] = (column[:1] if (column == column[0]).all() else column).tobytes()
    if mirror.space:
        parts["sketch"] = sketch_of(*block.vectors, mirror.centre).tobytes()
    terms, owners, counts = block.terms
    postings = (terms, owners, strengths(head, block, owners, counts))
    parts.update(_buckets("terms", _POSTING, postings))
    parts.update(_buckets("tags", _TAGGING, block.tags))
    return parts


def _buckets(
    name: str, dtype: np.dtype[Any], columns: Sequence[Array]
) -> Iterator[tuple[str, bytes]]:
    buckets = (columns[0] % _BUCKETS[name]).astype(np.uint8)
    order = buckets.argsort(kind="stable")
    records = np.rec.fromarrays([column[order] for column in columns], dtype=dtype)
    for number, part in enumerate(np.split(records, np.bincount(buckets).cumsum()[:-1])):
        if len(part):
            yield f"{name}{number}", part.tobytes()


class StoredBlock:
    """Reads each part of one block when it is asked for."""

    def __init__(self, tx: Tx, mirror: Mirror, number: int) -> None:
        self._tx, self._key = tx, (mirror.id, number)
        self.ids = np.frombuffer(self._read(["id"]), "<i8")
        self.size = len(self.ids)

    def _read(self, parts: Sequence[str]) -> bytes:
        sql = "SELECT data FROM tk_blocks WHERE mirror = ? AND number = ? AND part IN "
        found = self._tx.all(f"{sql}({marks(parts)})", (*self._key, *parts))
        return b"".join([data for (data,) in found])

    def _postings(self, name: str, dtype: np.dtype[Any], keys: Iterable[int]) -> Array:
        parts = sorted({f"{name}{key % _BUCKETS[name]}" for key in keys})
        return np.frombuffer(self._read(parts) if parts else b"", dtype)

    def column(self, name: str) -> Array:
        if name == "id":
            return self.ids
        return np.broadcast_to(np.frombuffer(self._read([name]), _FIELD_TYPES[name]), self.size)

    def tagged(self, codes: Sequence[int]) -> Array:
        found = self._postings("tags", _TAGGING, codes)
        return found["row"][np.isin(found["key"], codes)]

    def matches(self, terms: Array) -> tuple[Array, Array, Array]:
        """Every (place in the sorted `terms`, row, strength)."""
        found = self._postings("terms", _POSTING, terms.tolist())
        found = found[np.isin(np.ascontiguousarray(found["key"]), terms)]
        return terms.searchsorted(found["key"]).astype(np.uint16), found["row"], found["strength"]

    def sketches(self) -> Array:
        return np.frombuffer(self._read(["sketch"]), np.uint8).reshape(self.size, BITS // 8)


# Each row costs the graph a millisecond or two, during which writers of the collection wait.
_INDEXED_STEP = 256


def build(db: Database, collection: Collection) -> None:
    with db.read() as tx:
        head = heads.find(tx, collection)
        mirror = catalogue.find(tx, head) if head else None
        if head is None or not catalogue.is_behind(tx, head, mirror):
            return
    # Indexing many rows at once is far quicker than adding them to a graph.
    outgrown = mirror and mirror.indexed and catalogue.settled(head) > 2 * mirror.revision
    if mirror is None or not mirror.fits(head) or outgrown:
        mirror = _start(db, collection, head, mirror)
    if mirror is not None:
        builder = _Builder(db, collection, head, mirror)
        (builder.extend_tables if mirror.pgvector else builder.store_blocks)()


def _start(db: Database, collection: Collection, head: Head, old: Mirror | None) -> Mirror | None:
    space, centre, pgvector = head.space, b"", vectors.available(db)
    if space is not None:
        with db.read() as tx:
            starts = range(0, head.revision, max(head.revision // 64, 64))
            sample = [
                row[-1] for at in starts for row in scan.page(tx, head, space.id, at, at + 64)
            ]
        values, scales = scan.unpack_vectors(sample or [None], space.dimensions)
        centre = (values * scales[:, None]).mean(axis=0).astype("<f4").tobytes()
    with db.write() as tx:
        locked = heads.lock(tx, collection)
        if locked is None or locked.id != head.id or catalogue.find(tx, head) != old:
            return None
        catalogue.drop(tx, head)
        row = tx.one(
            "INSERT INTO tk_mirrors (collection, space, pgvector, centre) VALUES (?, ?, ?, ?) "
            f"RETURNING {catalogue.COLUMNS}",
            (head.id, space.id if space else 0, int(pgvector), centre),
        )
        assert row is not None
        mirror = Mirror(*row)
        if pgvector:
            vectors.Tables(mirror.id).create(tx)
    return mirror


class _Builder:
    def __init__(self, db: Database, collection: Collection, head: Head, mirror: Mirror) -> None:
        self._db, self._collection, self._head, self._mirror = db, collection, head, mirror

    def _read(self, after: int, upto: int) -> Block | None:
        """The items of a range of revisions, if there are any."""
        current_cancellation().check()
        with self._db.read() as tx:
            found = scan.page(tx, self._head, self._mirror.space, after, upto)
        space = self._head.space
        return Block(found, space.dimensions if space else 0) if found else None

    @contextmanager
    def _writing(
        self, after: int, upto: int, block: Block | None
    ) -> Iterator[tuple[Tx, Mirror | None, bool]]:
        """A transaction, the mirror if it still exists, and whether the range is as it was read."""
        with self._db.write() as tx:
            heads.lock(tx, self._collection)
            mirror = catalogue.find(tx, self._head)
            # Items only ever leave a past range of revisions, so their number tells.
            count = tx.value(
                "SELECT count(*) FROM tk_items "
                "WHERE collection = ? AND revision > ? AND revision <= ? AND hidden = 0",
                (self._head.id, after, upto),
            )
            mine = mirror is not None and mirror.id == self._mirror.id
            yield tx, mirror if mine else None, count == (block.size if block else 0)

    def store_blocks(self) -> None:
        size = catalogue.BLOCK_REVISIONS
        with self._db.read() as tx:
            stored = catalogue.stored_blocks(tx, self._mirror)
        for number in sorted(set(range(catalogue.settled(self._head) // size)) - stored):
            after, upto = number * size, (number + 1) * size
            block = self._read(after, upto)
            parts = encode(self._head, self._mirror, block)
            with self._writing(after, upto, block) as (tx, mirror, unchanged):
                if mirror is None:
                    return
                if unchanged:
                    tx.many(
                        "INSERT INTO tk_blocks (mirror, number, part, data) VALUES (?, ?, ?, ?) "
                        "ON CONFLICT DO NOTHING",
                        [(mirror.id, number, *part) for part in parts.items()],
                    )

    def extend_tables(self) -> None:
        tables, after = vectors.Tables(self._mirror.id), self._mirror.revision
        step = _INDEXED_STEP if self._mirror.indexed else catalogue.BLOCK_REVISIONS
        while after < (end := catalogue.settled(self._head)):
            upto = min(after + step, end)
            block = self._read(after, upto)
            entries, frequencies = self._entries(block) if block else ([], {})
            with self._writing(after, upto, block) as (tx, mirror, unchanged):
                if mirror is None or mirror.revision != after:
                    return  # Another process is doing this.
                if unchanged:
                    tables.add(tx, entries, frequencies)
                    tx.run("UPDATE tk_mirrors SET revision = ? WHERE id = ?", (upto, mirror.id))
                    after = upto
        if not self._mirror.indexed and tables.build_indexes(self._db, self._head.size):
            with self._db.write() as tx:
                tx.run("UPDATE tk_mirrors SET indexed = 1 WHERE id = ?", (self._mirror.id,))

    def _entries(self, block: Block) -> tuple[list[vectors.Entry], dict[int, int]]:
        (terms, owners, counts), (tags, tag_owners) = block.terms, block.tags
        strong = strengths(self._head, block, owners, counts)
        edges = np.arange(block.size + 1)
        starts, tag_starts = (found.searchsorted(edges).tolist() for found in (owners, tag_owners))
        space = self._mirror.space
        bits = sketch_of(*block.vectors, self._mirror.centre) if space else None
        fields = zip(
            *(c.tolist() for c in (block.ids, *map(block.column, ("kind", "at")))), strict=True
        )
        entries = [
            vectors.Entry(
                id,
                None if bits is None else bits[row].tobytes(),
                terms[starts[row] : starts[row + 1]].tolist(),
                strong[starts[row] : starts[row + 1]].tobytes(),
                tags[tag_starts[row] : tag_starts[row + 1]].tolist(),
                kind,
                at,
            )
            for row, (id, kind, at) in enumerate(fields)
        ]
        distinct, frequencies = np.unique(terms, return_counts=True)
        return entries, dict(zip(distinct.tolist(), frequencies.tolist(), strict=True))
