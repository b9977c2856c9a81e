"""Reads runs of stored items and their int8 vectors as arrays, and masks them by a filter."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol, TypeAlias, TypeVar

import numkong
import numpy as np
from numpy.typing import NDArray

from threadkeep.db import Query, Row, Tx
from threadkeep.errors import InvalidInputError
from threadkeep.search import item_format
from threadkeep.search.heads import Head
from threadkeep.search.item_format import Collection, Filter, Span
from threadkeep.search.refs import make_ref
from threadkeep.threads import Task

Array: TypeAlias = NDArray[Any]
T = TypeVar("T")

_CORES = min(os.cpu_count() or 1, 4)
_IN_PROCESSOR_CACHE = 6 * 2**20
_FIELDS = np.dtype(item_format.FIELD_TYPES)
_TERM = np.dtype(item_format.TERM_TYPE)

SELECT = (
    "SELECT i.id, i.revision, i.hidden, i.fields, i.terms, i.tags, "
    "(SELECT v.vector FROM tk_vectors v WHERE v.item = i.id AND v.space = ?) FROM tk_items i "
)
"""The rows of a `Block`. Its parameter is the id of a space."""


def pack_vectors(vectors: Array) -> list[bytes]:
    """The stored form: a float32 that scales the vector to length 1, then its int8 values."""
    values, scales = quantise(vectors)
    packed = np.hstack([scales.astype("<f4")[:, None].view(np.int8), values])
    return [row.tobytes() for row in packed]


def unpack_vectors(stored: Sequence[bytes | None], dimensions: int) -> tuple[Array, Array]:
    """The values and the scales. A missing vector is all zeros."""
    blank = bytes(4 + dimensions)
    data = b"".join([vector or blank for vector in stored])
    packed = np.frombuffer(data, np.int8).reshape(len(stored), 4 + dimensions)
    return packed[:, 4:], np.ascontiguousarray(packed[:, :4]).view("<f4")[:, 0]


def quantise(vectors: Array) -> tuple[Array, Array]:
    values = np.rint(vectors * (127 / np.maximum(np.abs(vectors).max(axis=1), 1e-30))[:, None])
    lengths = np.sqrt(np.einsum("ij,ij->i", values, values))
    return values.astype(np.int8), (np.minimum(lengths, 1) / np.maximum(lengths, 1))


class Probe:
    """A query's vector. Its products are whole numbers, so every way of scanning agrees."""

    def __init__(self, vector: Array) -> None:
        values = np.rint(vector * (127 / max(float(np.abs(vector).max()), 1e-30)))
        self.values = values.astype(np.int8)[None]
        self.scale = np.float32(max(float(values @ values), 1) ** -0.5)
        self.scales = np.array([self.scale])
        self._packed = numkong.dots_pack(self.values)

    def cosines(self, values: Array, scales: Array) -> Array:
        if 0 < values.nbytes <= _IN_PROCESSOR_CACHE and values.flags.c_contiguous:
            return self._scaled(self._from_cache(values), scales)
        return self._scaled(self._share(values)(), scales)

    def cosines_of_parts(self, parts: Sequence[Array], scales: Array) -> Array:
        """The same for several small arrays of vectors, with the scales of them all."""
        products = [np.asarray(numkong.dots_packed(part, self._packed)) for part in parts]
        return self._scaled(np.concatenate(products, dtype=np.float32)[:, 0], scales)

    def begin(self, values: Array, scales: Array) -> Callable[[], Array]:
        """Start a scan for `cosines`. Calling the result finishes it."""
        if values.nbytes <= _IN_PROCESSOR_CACHE:
            # At once: later, it would push the caller's work out of the processor's cache.
            found = self.cosines(values, scales)
            return lambda: found
        products = self._share(values)
        return lambda: self._scaled(products(), scales)

    def _scaled(self, products: Array, scales: Array) -> Array:
        products *= scales
        products *= self.scale
        return products

    def _from_cache(self, values: Array) -> Array:
        return np.asarray(numkong.dots_packed(values, self._packed))[:, 0].astype(np.float32)

    def _from_memory(self, values: Array) -> Array:
        products = numkong.cdist(self.values, values, metric="dot", out_dtype="float32")
        return np.asarray(products).ravel()

    def _share(self, values: Array) -> Callable[[], Array]:
        cores = cores_for(values.nbytes)
        parts = _parts(len(values), _IN_PROCESSOR_CACHE // 6 // values.shape[1] + 1, cores)
        finish = share(lambda part: self._from_memory(values[slice(*part)]), parts, cores)
        return lambda: np.concatenate([np.empty(0, np.float32), *finish()])


def cores_for(size: int) -> int:
    """How many cores a scan of this many bytes is worth."""
    return max(min(_CORES, size * 2 // (3 * _IN_PROCESSOR_CACHE)), 1)


def share(scan: Callable[[T], Array], parts: Sequence[T], cores: int) -> Callable[[], list[Array]]:
    """Start on the parts of a scan. Calling the result finishes them, and gives them in order.

    A scan from main memory is bound by one core's bandwidth, so other cores take a share. The
    caller never waits for them: it does any part that is not done when it gets there.
    """
    unclaimed, done = deque(enumerate(parts)), dict[int, Array]()

    def work() -> None:
        with suppress(IndexError):
            while True:
                number, part = unclaimed.popleft()
                done[number] = scan(part)

    def finish() -> list[Array]:
        work()
        return [done[n] if n in done else scan(part) for n, part in enumerate(parts)]

    for _ in range(cores - 1):
        Task(work)
    return finish


def _parts(size: int, least: int, cores: int) -> list[tuple[int, int]]:
    """Ever smaller ranges: a helper needs the GIL between two, and a late one is done twice."""
    edges = [0]
    while (left := size - edges[-1]) > 0:
        edges.append(edges[-1] + min(max(left * 2 // (3 * cores - 1), least), left))
    return list(pairwise(edges))


class Block:
    """Some items, from rows of `SELECT`. Each part is decoded when it is first used."""

    def __init__(self, found: Sequence[Row], dimensions: int) -> None:
        self.size, self._dimensions = len(found), dimensions
        ids, revisions, _, fields, self._terms, self._tags, self._vectors = zip(*found, strict=True)
        self.ids = np.array(ids, np.int64)
        self.revisions: Sequence[int] = revisions
        self._fields = np.frombuffer(b"".join(fields), _FIELDS)

    def column(self, name: str) -> Array:
        return self.ids if name == "id" else self._fields[name]

    @cached_property
    def terms(self) -> tuple[Array, Array, Array]:
        """Every (term, row, count)."""
        packed, owners = self._flatten(self._terms, _TERM)
        return packed["term"], owners, packed["count"]

    @cached_property
    def tags(self) -> tuple[Array, Array]:
        """Every (tag, row)."""
        return self._flatten(self._tags, np.dtype("<i8"))

    @cached_property
    def vectors(self) -> tuple[Array, Array]:
        return unpack_vectors(self._vectors, self._dimensions)

    def tagged(self, codes: Sequence[int]) -> Array:
        tags, owners = self.tags
        found: Array = owners[np.isin(tags, codes)]
        return found

    def _flatten(self, blobs: Sequence[bytes], dtype: np.dtype[Any]) -> tuple[Array, Array]:
        counts = np.fromiter(map(len, blobs), np.int64, self.size) // dtype.itemsize
        owners = np.arange(self.size, dtype=np.uint16).repeat(counts)
        return np.frombuffer(b"".join(blobs), dtype), owners


def page_query(head: Head, space: int, after: int, upto: int, *, hidden: bool = False) -> Query:
    """Finds the items that last changed in the revisions (after, upto], oldest first."""
    # A range of revisions, unlike a LIMIT, leaves PostgreSQL no cheap-looking wrong plan.
    sql = f"{SELECT}WHERE i.collection = ? AND i.revision > ? AND i.revision <= ? "
    sql += f"{'' if hidden else 'AND i.hidden = 0 '}ORDER BY i.revision"
    return sql, (space, head.id, after, upto)


def page(tx: Tx, head: Head, space: int, after: int, upto: int) -> list[Row]:
    return tx.all(*page_query(head, space, after, upto))


class Fielded(Protocol):
    def column(self, name: str) -> Array:
        """One of `item_format.Fields`, or "id", for every item."""


class Columns(Fielded, Protocol):
    size: int

    def tagged(self, codes: Sequence[int]) -> Array:
        """The rows that have any of these tags."""


def in_force(items: Fielded, now: int, as_of: int | None) -> Array:
    """Which items are neither expired nor superseded."""
    until, expires = items.column("until"), items.column("expires")
    if as_of is None:
        # No clock is asked, so one that runs behind the writer's cannot revive an old belief.
        current: Array = (until == item_format.LATEST) & (expires > now)
        return current
    since = items.column("since")
    known = np.where(since == item_format.EARLIEST, items.column("at"), since) <= as_of
    then: Array = known & (until > as_of) & (expires > as_of)
    return then


class Sieve:
    """A filter, compiled for some collections. `in_force` deals with its `as_of`.

    `passing` has the sorted ids of the items that pass `filter.conditions`, if it has any.
    """

    def __init__(
        self, filter: Filter, collections: Sequence[Collection], passing: Array | None = None
    ) -> None:
        self.filter, self.passing = filter, passing
        self.needed = item_format.tag_codes(filter.tags) if filter.tags else []
        """An item must have a tag from each of these lists."""
        self.needed += [[code] for code in item_format.metadata_codes(filter.equalities)]
        self._barred = [
            code for codes in item_format.tag_codes(filter.without or {}) for code in codes
        ]
        prefixes = [make_ref(one, "") for one in collections] if filter.exclude_refs else []
        refs = (r.removeprefix(p) for r in filter.exclude_refs for p in prefixes if r.startswith(p))
        self._barred_keys = _codes([*filter.exclude_keys, *refs])
        self._keys = None if filter.keys is None else _codes(filter.keys)
        self._groups = None if filter.groups is None else _codes(filter.groups)
        self.unwanted_kinds = [] if filter.kinds is None else _unwanted_kinds(filter.kinds)

    def apply(self, items: Columns, mask: Array | None) -> Array | None:
        """Narrow a mask, without changing it. None stands for all the items."""
        for passes in self._tests(items):
            mask = passes if mask is None else mask & passes
        return mask

    def _tests(self, items: Columns) -> Iterable[Array]:
        filter, column = self.filter, items.column
        for kind in self.unwanted_kinds:
            yield column("kind") != kind
        if filter.since is not None:
            yield column("at") >= filter.since
        if filter.until is not None:
            yield column("at") < filter.until
        for codes in self.needed:
            yield _mask_of(items.tagged(codes), items.size)
        if self._barred and len(barred := items.tagged(self._barred)):
            yield ~_mask_of(barred, items.size)
        if self.passing is not None:
            yield np.isin(column("id"), self.passing)
        if self._groups is not None:
            yield np.isin(column("group"), self._groups)
        if self._keys is not None:
            yield np.isin(column("key"), self._keys) | (column("entry") != 0)
        if self._barred_keys:
            yield np.isin(column("key"), self._barred_keys, invert=True)
        if filter.entries is not None:
            yield within(column("entry"), filter.entries) | (column("entry") == 0)
        if filter.exclude_entries:
            yield ~within(column("entry"), filter.exclude_entries)


def _codes(keys: Iterable[str]) -> list[int]:
    return [item_format.code_of(key) for key in keys]


def _unwanted_kinds(kinds: Iterable[str]) -> list[int]:
    wanted = {kinds} if isinstance(kinds, str) else set(kinds)
    for kind in wanted.difference(item_format.KINDS):
        raise InvalidInputError(f"Unknown kind {kind!r}. Use {', '.join(item_format.KINDS)}.")
    return [number for number, kind in enumerate(item_format.KINDS) if kind not in wanted]


def _mask_of(chosen: Array, size: int) -> Array:
    mask = np.zeros(size, bool)
    mask[chosen] = True
    return mask


def within(entries: Array, spans: Sequence[Span]) -> Array:
    """Which of the entries lie in any of the spans."""
    if len(spans) <= 8:
        mask = np.zeros(len(entries), bool)
        for after, upto in spans:
            mask |= (entries > after) & (entries <= upto)
        return mask
    # An entry is in a span if more spans have begun before it than have ended.
    afters, uptos = np.sort([(after, max(after, upto)) for after, upto in spans], axis=0).T
    inside: Array = afters.searchsorted(entries) > uptos.searchsorted(entries)
    return inside
