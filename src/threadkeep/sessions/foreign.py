"""Conversations kept outside the store: the protocol for them, and one that lives in a list."""

import time
from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from threadkeep.errors import ConflictError
from threadkeep.messages import Message, decode_message, encode_message
from threadkeep.sessions.log import Entry


@runtime_checkable
class MessageLog(Protocol):
    """An append-only list of byte strings, which an `Agent` accepts as its session."""

    def revision(self) -> int:
        """How many items the log holds."""

    def read(self, start: int, stop: int) -> Sequence[bytes]:
        """The items `[start:stop]`, exactly as they were appended."""

    def append(self, items: Sequence[bytes], expected_revision: int) -> None:
        """Add all the items or none. Raise `ConflictError` unless the revision is as expected."""


class ListLog:
    """A `MessageLog` in memory, for one thread."""

    def __init__(self, messages: Sequence[Message] = ()) -> None:
        self._items = [encode_item(message) for message in messages]

    def revision(self) -> int:
        return len(self._items)

    def read(self, start: int, stop: int) -> Sequence[bytes]:
        return self._items[start:stop]

    def append(self, items: Sequence[bytes], expected_revision: int) -> None:
        if expected_revision != len(self._items):
            raise ConflictError(f"The log is at revision {len(self._items)}. Read it again.")
        self._items += items


def encode_item(message: Message, record: bytes | None = None) -> bytes:
    """A line with the format's version, a line of JSON, and the record of a model call."""
    return b"\n".join((b"1", encode_message(message, time.time_ns() // 1000), record or b""))


class ForeignHistory:
    """Reads a `MessageLog` as of one revision."""

    floor = 0
    pinned = ()

    def __init__(self, log: MessageLog, revision: int) -> None:
        self._log, self.revision = log, revision

    def read(self, after: int, upto: int) -> list[Entry]:
        after = max(after, 0)
        entries = []
        for position, item in enumerate(self._log.read(after, upto), after + 1):
            _, data, record = item.split(b"\n", 2)
            message = decode_message(data)
            entries.append(Entry(position, position, message, None, record or None, len(data)))
        return entries
