"""The metadata of a collection's items, for the filters that the index's hashes cannot answer.

It is read from where hits read it, so it needs nothing stored for it, and serves cached and large
collections alike. It is loaded by the first search with such a filter.
"""

import threading
from collections.abc import Mapping

import msgspec
import numpy as np
from msgspec import Raw, Struct

from threadkeep.db import Tx, marks
from threadkeep.db.views import ENTRIES
from threadkeep.filters import compile_filter
from threadkeep.search.heads import Head, batches
from threadkeep.search.scan import Array
from threadkeep.values import Json

_PAGE = 4096
_REMEMBERED_FILTERS = 8
_VALUE_OVERHEAD_BYTES = 120
# An item with no tags has no metadata, and the chunks of a document have that of their group.
_SELECT = f"""
    SELECT i.id, i.group_key, CASE
        WHEN length(i.tags) = 0 THEN NULL
        WHEN i.entry IS NOT NULL THEN (SELECT e.message FROM {ENTRIES} e WHERE e.id = i.entry)
        WHEN i.group_key IS NULL THEN i.body
    END FROM tk_items i WHERE i.collection = ? AND i.revision > ? AND i.revision <= ?
    AND i.hidden = 0
"""


class _Holder(Struct):
    """What a stored message, item and group have in common."""

    metadata: Raw = Raw(b"null")


_decode_holder = msgspec.json.Decoder(_Holder).decode


class MetadataTable:
    """Each distinct value once, and which of them each item has. Use it under `lock`."""

    def __init__(self, head: Head) -> None:
        self.lock = threading.Lock()
        self.collection, self.epoch = head.id, head.epoch
        self.revision = 0
        self.broken = False
        self._ids, self._numbers = np.empty(0, np.int64), np.empty(0, np.int32)
        self._values: dict[bytes, int] = {}
        self._value_bytes = 0
        self._verdicts: dict[bytes, Array] = {}

    @property
    def nbytes(self) -> int:
        return self._ids.nbytes + self._numbers.nbytes + self._value_bytes

    def is_behind(self, head: Head) -> bool:
        return head.revision > self.revision

    def catch_up(self, tx: Tx, head: Head) -> None:
        """Read what has changed. If this is interrupted, the table stays `broken`."""
        self.broken = True
        # The first to load it may have an older snapshot than the one that made it.
        self.epoch = self.epoch if self.revision else head.epoch
        pages = [
            self._read(tx, head, after) for after in range(self.revision, head.revision, _PAGE)
        ]
        new_ids, new_numbers = np.concatenate(pages).T
        ids = np.concatenate([new_ids, self._ids])
        # Of an item that was written again, the first occurrence is the new one.
        self._ids, first = np.unique(ids, return_index=True)
        self._numbers = np.concatenate([new_numbers, self._numbers], dtype=np.int32)[first]
        self.revision, self.broken = head.revision, False

    def _read(self, tx: Tx, head: Head, after: int) -> Array:
        """The id and the value's number of each item in one page of revisions."""
        rows = tx.all(_SELECT, (head.id, after, after + _PAGE))
        of_group: dict[str | None, int] = {}
        for keys in batches(list({key for _, key, _ in rows} - {None})):
            sql = f"SELECT key, body FROM tk_groups WHERE collection = ? AND key IN ({marks(keys)})"
            for key, body in tx.all(sql, (head.id, *keys)):
                of_group[key] = self._number(_metadata_of(body))
        none = self._number(b"{}")
        found = []
        for id, key, stored in rows:
            own = none if stored is None else self._number(_metadata_of(stored))
            found.append((id, of_group.get(key, none) if own == none else own))
        return np.array(found, np.int64).reshape(-1, 2)

    def _number(self, value: bytes) -> int:
        if (number := self._values.get(value)) is None:
            number = self._values[value] = len(self._values)
            self._value_bytes += len(value) + _VALUE_OVERHEAD_BYTES
        return number

    def passing(self, filter: Mapping[str, Json]) -> Array:
        """The ids of the items that pass, in ascending order."""
        key = msgspec.json.encode(filter)
        verdicts = self._verdicts.pop(key, np.empty(0, bool))
        if len(verdicts) < len(self._values):
            unjudged = map(msgspec.json.decode, list(self._values)[len(verdicts) :])
            new = np.fromiter(map(compile_filter(filter), unjudged), bool)
            verdicts = np.concatenate([verdicts, new])
        self._verdicts[key] = verdicts
        if len(self._verdicts) > _REMEMBERED_FILTERS:
            del self._verdicts[next(iter(self._verdicts))]
        ids: Array = self._ids[verdicts[self._numbers]]
        return ids


def _metadata_of(stored: bytes) -> bytes:
    value = bytes(_decode_holder(stored).metadata)
    return b"{}" if value == b"null" else value
