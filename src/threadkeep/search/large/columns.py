"""A mirror's blocks: the same items as in `tk_items`, stored so that a scan reads little."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from threadkeep.db import Tx, marks
from threadkeep.db.vectors import BITS
from threadkeep.search import rows
from threadkeep.search.blocks import Array, Block
from threadkeep.search.heads import Head
from threadkeep.search.large import sketches
from threadkeep.search.large.mirrors import Mirror

_FIELD_TYPES = dict(rows.FIELD_TYPES)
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
        parts["sketch"] = sketches.sketch(*block.vectors, mirror.centre).tobytes()
    terms, owners, counts = block.terms
    postings = (terms, owners, sketches.strengths(head, block, owners, counts))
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
