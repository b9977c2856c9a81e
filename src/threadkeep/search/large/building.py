"""Brings a large collection's mirror up to date, in short transactions that can be resumed."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from threadkeep.db import Database, Tx, vectors
from threadkeep.search import blocks, heads
from threadkeep.search.blocks import Block
from threadkeep.search.heads import Head
from threadkeep.search.large import columns, mirrors, sketches
from threadkeep.search.large.mirrors import Mirror
from threadkeep.search.records import Collection
from threadkeep.threads import current_cancellation

# Each row costs the graph a millisecond or two, during which writers of the collection wait.
_INDEXED_STEP = 256


def build(db: Database, collection: Collection) -> None:
    with db.read() as tx:
        head = heads.find(tx, collection)
        mirror = mirrors.find(tx, head) if head else None
        if head is None or not mirrors.is_behind(tx, head, mirror):
            return
    # Indexing many rows at once is far quicker than adding them to a graph.
    outgrown = mirror and mirror.indexed and mirrors.settled(head) > 2 * mirror.revision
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
                row[-1] for at in starts for row in blocks.page(tx, head, space.id, at, at + 64)
            ]
        values, scales = blocks.unpack_vectors(sample or [None], space.dimensions)
        centre = (values * scales[:, None]).mean(axis=0).astype("<f4").tobytes()
    with db.write() as tx:
        locked = heads.lock(tx, collection)
        if locked is None or locked.id != head.id or mirrors.find(tx, head) != old:
            return None
        mirrors.drop(tx, head)
        row = tx.one(
            "INSERT INTO tk_mirrors (collection, space, pgvector, centre) VALUES (?, ?, ?, ?) "
            f"RETURNING {mirrors.COLUMNS}",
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
            found = blocks.page(tx, self._head, self._mirror.space, after, upto)
        space = self._head.space
        return Block(found, space.dimensions if space else 0) if found else None

    @contextmanager
    def _writing(
        self, after: int, upto: int, block: Block | None
    ) -> Iterator[tuple[Tx, Mirror | None, bool]]:
        """A transaction, the mirror if it still exists, and whether the range is as it was read."""
        with self._db.write() as tx:
            heads.lock(tx, self._collection)
            mirror = mirrors.find(tx, self._head)
            # Items only ever leave a past range of revisions, so their number tells.
            count = tx.value(
                "SELECT count(*) FROM tk_items "
                "WHERE collection = ? AND revision > ? AND revision <= ? AND hidden = 0",
                (self._head.id, after, upto),
            )
            mine = mirror is not None and mirror.id == self._mirror.id
            yield tx, mirror if mine else None, count == (block.size if block else 0)

    def store_blocks(self) -> None:
        size = mirrors.BLOCK_REVISIONS
        with self._db.read() as tx:
            stored = mirrors.stored_blocks(tx, self._mirror)
        for number in sorted(set(range(mirrors.settled(self._head) // size)) - stored):
            after, upto = number * size, (number + 1) * size
            block = self._read(after, upto)
            parts = columns.encode(self._head, self._mirror, block)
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
        step = _INDEXED_STEP if self._mirror.indexed else mirrors.BLOCK_REVISIONS
        while after < (end := mirrors.settled(self._head)):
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
        strengths = sketches.strengths(self._head, block, owners, counts)
        edges = np.arange(block.size + 1)
        starts, tag_starts = (found.searchsorted(edges).tolist() for found in (owners, tag_owners))
        space = self._mirror.space
        bits = sketches.sketch(*block.vectors, self._mirror.centre) if space else None
        fields = zip(
            *(c.tolist() for c in (block.ids, *map(block.column, ("kind", "at")))), strict=True
        )
        entries = [
            vectors.Entry(
                id,
                None if bits is None else bits[row].tobytes(),
                terms[starts[row] : starts[row + 1]].tolist(),
                strengths[starts[row] : starts[row + 1]].tobytes(),
                tags[tag_starts[row] : tag_starts[row + 1]].tolist(),
                kind,
                at,
            )
            for row, (id, kind, at) in enumerate(fields)
        ]
        distinct, frequencies = np.unique(terms, return_counts=True)
        return entries, dict(zip(distinct.tolist(), frequencies.tolist(), strict=True))
