"""A bounded pool of connections, none of which ever crosses an `os.fork`.

A child must neither use nor close its parent's connections. With SQLite it cannot even open new
ones safely while it holds them, because it inherits the library's record of file locks but not
the locks. So a fork waits for the transactions under way, and closes every connection first.
"""

import os
import threading
import weakref
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, Generic, Protocol, TypeVar

from threadkeep.errors import StorageError, StorageUnavailableError

WAIT_SECONDS = 60.0
"""How long to wait for a connection or a lock."""


class _Closable(Protocol):
    def close(self) -> None: ...


C = TypeVar("C", bound=_Closable)


class Pool(Generic[C]):
    """Opens up to `size` connections as they are needed. A `kept` one is never closed early."""

    def __init__(self, connect: Callable[[], C], size: int, *, kept: bool = False) -> None:
        self._connect, self._size, self._kept = connect, size, kept
        self._idle: list[C] = []
        self._closed = False
        self._open_slots()
        with _registry_lock:
            _registry.add(self)

    def take(self) -> C:
        try:
            self._slots.get(timeout=WAIT_SECONDS)
        except Empty:
            raise StorageUnavailableError(
                f"No database connection came free within {WAIT_SECONDS:.0f} s. Try again."
            ) from None
        try:
            if self._closed:
                raise StorageError("The store is closed. Open a new Store.")
            try:
                return self._idle.pop()
            except IndexError:
                return self._connect()
        except BaseException:
            self._slots.put(None)
            raise

    def give_back(self, connection: C, *, broken: bool = False) -> None:
        try:
            if broken:
                connection.close()
            else:
                self._idle.append(connection)
            if self._closed:
                self._close_idle()
        finally:
            self._slots.put(None)

    def close(self) -> None:
        """Close the idle connections now, and the others when they come back."""
        self._closed = True
        self._close_idle()

    def _close_idle(self) -> None:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return
            connection.close()

    def _open_slots(self) -> None:
        self._slots: SimpleQueue[None] = SimpleQueue()
        self._free_slots()

    def _free_slots(self) -> None:
        for _ in range(self._size):
            self._slots.put(None)

    def _drain(self) -> None:
        for _ in range(self._size):
            self._slots.get()
        if not self._kept:
            self._close_idle()


_registry: "weakref.WeakSet[Pool[Any]]" = weakref.WeakSet()
_registry_lock = threading.Lock()
_drained: list[Pool[Any]] = []


def _before_fork() -> None:
    _registry_lock.acquire()
    _drained.extend(_registry)
    for pool in _drained:
        pool._drain()


def _after_fork(reopen: Callable[[Pool[Any]], None]) -> None:
    while _drained:
        reopen(_drained.pop())
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(Pool._free_slots),
        after_in_child=lambda: _after_fork(Pool._open_slots),
    )
