"""A conversation as context assembly reads it: by position, wherever it is stored."""

from collections.abc import Sequence
from typing import Protocol

from threadkeep.db import Database
from threadkeep.sessions import log
from threadkeep.sessions.heads import Head
from threadkeep.sessions.log import Entry, Retraction


class History(Protocol):
    """Positions (floor, revision] of one conversation."""

    @property
    def floor(self) -> int: ...

    @property
    def revision(self) -> int: ...

    @property
    def pinned(self) -> Sequence[int]: ...

    def read(self, after: int, upto: int) -> Sequence[Entry | Retraction]:
        """Everything in positions (after, upto], oldest first."""


class StoredHistory:
    """A session in the database, as of `head`."""

    def __init__(self, db: Database, head: Head) -> None:
        self._db, self.head = db, head
        self.floor, self.revision = head.floor, head.revision

    @property
    def pinned(self) -> Sequence[int]:
        return self.head.pinned

    def read(self, after: int, upto: int) -> Sequence[Entry | Retraction]:
        with self._db.read() as tx:
            rows = log.read_rows(tx, self.head, after, upto)
        return log.decode_rows(rows)
