"""What the rest of the library may ask of a database.

SQL is written once, with `?` for parameters. Words in braces, such as `{for_update}`, are filled
in from the dialect's `words`. Users' text is stored as UTF-8 bytes, because PostgreSQL's text
type cannot hold NUL; only checked ids are stored as text. Flags are 0 or 1.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, ClassVar, Literal, TypeAlias

from threadkeep.threads import current_cancellation, write_guard
from threadkeep.usage import Usage

Row: TypeAlias = tuple[Any, ...]
Params: TypeAlias = Sequence[object]
Query: TypeAlias = tuple[str, Params]
UsageListener: TypeAlias = Callable[[str, Usage], object]


def marks(values: Sized) -> str:
    """The `?, ?, ?` for a list of values."""
    return ", ".join("?" * len(values))


class Tx(ABC):
    """One transaction. Never open another inside it, nor call a model, an embedder or user code."""

    def __init__(self) -> None:
        self.after_commit: list[Callable[[], object]] = []
        """Called, in order, once a write has committed and its locks are free."""
        self.location: object = None
        """For a write, the `location` of its database."""
        self.usage_listeners: Sequence[UsageListener] = ()
        """For a write, those of its database."""

    def _begin_write(self, db: "Database") -> None:
        self.location, self.usage_listeners = db.location, db.usage_listeners
        if (guard := write_guard.get()) is not None:
            guard(self)

    def _end_write(self) -> None:
        current_cancellation().committed = True
        for callback in self.after_commit:
            callback()

    @property
    @abstractmethod
    def now(self) -> int:
        """The database's clock near the start of the transaction, in microseconds since 1970."""

    @abstractmethod
    def run(self, sql: str, params: Params = ()) -> None:
        """Run a statement whose result is not needed. It may travel with the next one."""

    @abstractmethod
    def many(self, sql: str, rows: Iterable[Params]) -> None:
        """Run a statement once for each row of parameters."""

    @abstractmethod
    def all(self, sql: str, params: Params = ()) -> list[Row]:
        """Run a query, or a statement with `RETURNING`, and return its rows."""

    @abstractmethod
    def lock(self, *name: str) -> None:
        """Exclude other writers that take the same name, where there is no row to lock yet."""

    def owe_scrub(self) -> None:  # noqa: B027
        """Record that this write erases something, so that its scrub follows even after a crash."""

    def together(self, *queries: Query) -> list[list[Row]]:
        """Run queries in order, in one round trip, and return the rows of each."""
        return [self.all(sql, params) for sql, params in queries]

    def prefetch(self, *queries: Query) -> None:  # noqa: B027
        """Say what a read is about to ask, so that it can travel with the next statement."""

    def one(self, sql: str, params: Params = ()) -> Row | None:
        """The first row, if there is one."""
        rows = self.all(sql, params)
        return rows[0] if rows else None

    def value(self, sql: str, params: Params = ()) -> Any:
        """The first column of the first row, or None."""
        rows = self.all(sql, params)
        return rows[0][0] if rows else None


class Database(ABC):
    """A database that any thread may use, also after `os.fork`."""

    dialect: ClassVar[Literal["sqlite", "postgres"]]
    words: ClassVar[Mapping[str, str]]
    label: str
    """Names the database in messages. It holds no password."""
    location: object
    """Equal for all that were opened at one address, so that a `write_guard` knows its own."""

    @cached_property
    def usage_listeners(self) -> list[UsageListener]:
        """Each hears a model's name and what a call used, once that is added to the totals."""
        return []

    @abstractmethod
    def read(self) -> AbstractContextManager[Tx]:
        """A snapshot of everything committed so far."""

    @abstractmethod
    def write(self) -> AbstractContextManager[Tx]:
        """A durable transaction, rolled back by any exception.

        On PostgreSQL writers run side by side, so lock what you read before you change it:
        with `{for_update}`, or `Tx.lock`. If the current task is cancelled while this waits for a
        connection or a lock, it raises `Cancelled`, and then nothing has been written.
        """

    @abstractmethod
    def scrub(self, *, if_owed: bool = False) -> None:
        """After an erasure has committed, remove the copies that the database's files keep.

        If a long read prevents that, it raises `StorageUnavailableError` and finishes later by
        itself. With `if_owed` it does nothing unless a `Tx.owe_scrub` is still open.
        """

    @abstractmethod
    def close(self) -> None: ...
