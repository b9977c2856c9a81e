"""What an open store owns, and shares with its views."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, cast

from threadkeep.artifacts import Blobs
from threadkeep.db import Database, Tx
from threadkeep.models.prices import Price
from threadkeep.runs.runtime import Runtime
from threadkeep.search import Index
from threadkeep.sessions import history
from threadkeep.threads import guarding, write_guard


@dataclass(frozen=True, slots=True)
class Resources:
    db: Database
    runtime: Runtime
    blobs: Blobs
    index: Index
    prices: Mapping[str, Price]
    guard: Callable[[Tx], object] | None = None

    def guarded_by(self, guard: Callable[[Tx], object]) -> "Resources":
        """The same resources, whose writes have this `write_guard` on whichever thread."""

        @contextmanager
        def write() -> Iterator[Tx]:
            with guarding(write_guard.get() or guard), self.db.write() as tx:
                yield tx

        blobs = copy(self.blobs)
        blobs.db = db = cast(Database, _Proxy(self.db, write=write))
        index = cast(Index, _Proxy(self.index, db=db))
        return replace(self, db=db, blobs=blobs, index=index, guard=guard)

    def close(self) -> None:
        self.runtime.close()
        self.index.close()
        self.blobs.close()
        self.db.close()
        history.evict(self.db)


class _Proxy:
    """Stands for an object, also as a key, but for the attributes that it is given."""

    def __init__(self, target: object, **own: object) -> None:
        self._target = target
        vars(self).update(own)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._target)

    def __eq__(self, other: object) -> bool:
        return other == self._target

    def __hash__(self) -> int:
        return hash(self._target)
