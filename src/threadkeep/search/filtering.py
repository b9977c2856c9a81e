"""Turns a filter into a mask over items, the same for a cached collection and a scanned block."""

from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np

from threadkeep.errors import InvalidInputError
from threadkeep.search import rows
from threadkeep.search.blocks import Array
from threadkeep.search.reading import make_ref
from threadkeep.search.records import Collection, Filter, Span


class Columns(Protocol):
    size: int

    def column(self, name: str) -> Array:
        """One of `rows.Fields`, for every item."""

    def tagged(self, codes: Sequence[int]) -> Array:
        """The rows that have any of these tags."""


def in_force(items: Columns, now: int, as_of: int | None) -> Array:
    """Which items are neither expired nor superseded."""
    until, expires = items.column("until"), items.column("expires")
    if as_of is None:
        # No clock is asked, so one that runs behind the writer's cannot revive an old belief.
        current: Array = (until == rows.LATEST) & (expires > now)
        return current
    since = items.column("since")
    known = np.where(since == rows.EARLIEST, items.column("at"), since) <= as_of
    then: Array = known & (until > as_of) & (expires > as_of)
    return then


class Sieve:
    """A filter, compiled for one collection. `in_force` deals with its `as_of`."""

    def __init__(self, filter: Filter, collection: Collection) -> None:
        self.filter = filter
        self.needed = rows.tag_codes(filter.tags) if filter.tags else []
        """An item must have a tag from each of these lists."""
        if filter.metadata:
            self.needed += [[code] for code in rows.metadata_codes(filter.metadata)]
        self._barred = [code for codes in rows.tag_codes(filter.without or {}) for code in codes]
        prefix = make_ref(collection, "")
        refs = (ref.removeprefix(prefix) for ref in filter.exclude_refs if ref.startswith(prefix))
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
        if self._groups is not None:
            yield np.isin(column("group"), self._groups)
        if self._keys is not None:
            yield np.isin(column("key"), self._keys) | (column("entry") != 0)
        if self._barred_keys:
            yield np.isin(column("key"), self._barred_keys, invert=True)
        if filter.entries is not None:
            yield _within(column("entry"), filter.entries) | (column("entry") == 0)
        if filter.exclude_entries:
            yield ~_within(column("entry"), filter.exclude_entries)


def _codes(keys: Iterable[str]) -> list[int]:
    return [rows.code_of(key) for key in keys]


def _unwanted_kinds(kinds: Iterable[str]) -> list[int]:
    wanted = {kinds} if isinstance(kinds, str) else set(kinds)
    for kind in wanted.difference(rows.KINDS):
        raise InvalidInputError(f"Unknown kind {kind!r}. Use {', '.join(rows.KINDS)}.")
    return [number for number, kind in enumerate(rows.KINDS) if kind not in wanted]


def _mask_of(chosen: Array, size: int) -> Array:
    mask = np.zeros(size, bool)
    mask[chosen] = True
    return mask


def _within(entries: Array, spans: Sequence[Span]) -> Array:
    if len(spans) <= 8:
        mask = np.zeros(len(entries), bool)
        for after, upto in spans:
            mask |= (entries > after) & (entries <= upto)
        return mask
    # An entry is in a span if more spans have begun before it than have ended.
    afters, uptos = np.sort([(after, max(after, upto)) for after, upto in spans], axis=0).T
    inside: Array = afters.searchsorted(entries) > uptos.searchsorted(entries)
    return inside
