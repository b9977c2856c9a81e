"""A bounded pool of connections, which neither Ctrl-C nor `os.fork` can leave short of one.

A child of `os.fork` must neither use nor close its parent's connections. With SQLite it cannot
even open new ones safely while it holds them, because it inherits the library's record of file
locks but not the locks. So a fork waits for SQLite's transactions, and closes its connections.
"""

import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Generic, Literal, Protocol, TypeAlias, TypeVar

from threadkeep.errors import StorageError, StorageUnavailableError
from threadkeep.pacing import pace
from threadkeep.threads import current_cancellation

WAIT_SECONDS = 60.0
"""How long a transaction waits for a connection and a lock."""
POLL_SECONDS = 0.1
"""How soon a wait notices that it has been cancelled."""


class _Closable(Protocol):
    def close(self) -> None: ...


C = TypeVar("C", bound=_Closable)

AtFork: TypeAlias = Literal["close", "keep", "forget"]
"""A fork waits for a pool's transactions and then closes or keeps its connections. Or it does not
wait, and the child forgets them."""


def new_deadline() -> float:
    """When a wait that starts now must end, by `time.monotonic`."""
    return time.monotonic() + WAIT_SECONDS


class Slot(Generic[C]):
    """The right to one of a pool's connections, for one transaction.

    Ctrl-C can come between any two steps, also inside a `finally`. So the pool watches each slot
    through a weak reference, and replaces one that is dropped without having been given back.
    """

    __slots__ = ("__weakref__", "held", "number", "thread")

    def __init__(self, number: int) -> None:
        self.number = number
        self.thread: int | None = None
        self.held: C | None = None

    @property
    def connection(self) -> C:
        if self.held is None:
            raise StorageError(
                "The transaction was rolled back, because its thread began another one inside it."
            )
        return self.held


class Pool(Generic[C]):
    """Opens up to `size` connections as they are needed.

    `reset` rolls back whatever a connection was doing, and says whether it can be used again.
    """

    def __init__(
        self, connect: Callable[[], C], reset: Callable[[C], bool], size: int, at_fork: AtFork
    ) -> None:
        self._connect, self._reset, self._size, self._at_fork = connect, reset, size, at_fork
        self._idle: list[C] = []
        self._closed = False
        self._open_slots()
        with _registry_lock:
            _registry.add(self)

    def take(self, deadline: float) -> Slot[C]:
        """Wait for a connection until `deadline`, or until the current task is cancelled."""
        pace()
        thread = threading.get_ident()
        slot = self._wait_for_slot(deadline)
        slot.thread = thread
        try:
            if self._closed:
                raise StorageError("The store is closed. Open a new Store.")
            # A kept connection is the database itself. It stays listed, so Ctrl-C cannot lose it.
            try:
                connection = self._idle[-1] if self._at_fork == "keep" else self._idle.pop()
            except IndexError:
                connection = self._connect()
                if self._at_fork == "keep":
                    self._idle.append(connection)
            slot.held = self._in_use[slot.number] = connection
            return slot
        except BaseException:
            self.give_back(slot)
            raise

    def give_back(self, slot: Slot[C], *, reusable: bool = True) -> None:
        """End a slot. Doing so again changes nothing."""
        if self._slots[slot.number]() is slot:
            slot.held = None
            self._renew(slot.number, reusable)

    def close(self) -> None:
        """Close the idle connections now, and the others when they come back."""
        self._closed = True
        self._replace_own_slots()
        if self._at_fork != "keep" or not self._free.empty():
            self._close_idle()

    def _wait_for_slot(self, deadline: float) -> Slot[C]:
        """Whoever is quickest gets a free slot. So that none starves, the slow ones line up."""
        if not self._paused:
            try:
                return self._free.get(timeout=POLL_SECONDS)
            except Empty:
                pass
        # A slot that is left in here is dropped with it, and so replaced.
        handed: SimpleQueue[Slot[C]] = SimpleQueue()
        self._line.append(handed)
        try:
            while time.monotonic() <= deadline:
                if self._size == 1 and not self._paused:
                    self._replace_own_slots()
                with suppress(Empty):
                    return (handed if self._paused else self._free).get_nowait()
                current_cancellation().check()
                with suppress(Empty):
                    return handed.get(timeout=0.005 if self._paused else POLL_SECONDS)
        finally:
            with suppress(ValueError):
                self._line.remove(handed)
        raise StorageUnavailableError(
            f"No database connection came free within {WAIT_SECONDS:.0f} s. Try again."
        )

    def _replace_own_slots(self) -> None:
        """A thread would wait for itself in vain. The traceback of a Ctrl-C keeps such slots."""
        slots = [reference() for reference in self._slots.values()]
        own = [slot for slot in slots if slot and slot.thread == threading.get_ident()]
        for slot in own:
            self.give_back(slot, reusable=False)

    def _replace_dropped(self, reference: "weakref.ref[Slot[C]]") -> None:
        for number in [n for n, watched in self._slots.items() if watched is reference]:
            self._renew(number, reusable=False)

    def _renew(self, number: int, reusable: bool) -> None:
        """Take back a slot's connection, and offer a new slot in its place."""
        if self._process != os.getpid():
            return
        try:
            self._take_back(number, reusable)
        except BaseException:
            self._take_back(number, reusable=False)
            raise
        finally:
            self._offer(number)

    def _take_back(self, number: int, reusable: bool) -> None:
        if (connection := self._in_use[number]) is None:
            return
        keep = self._at_fork == "keep"
        clean = (reusable or keep) and self._reset(connection)
        if not (clean or keep):
            connection.close()
        self._in_use[number] = None
        if clean and not keep:
            self._idle.append(connection)
        if self._closed:
            self._close_idle()

    def _offer(self, number: int) -> None:
        slot: Slot[C] = Slot(number)
        self._slots[number] = weakref.ref(slot, self._replace_dropped)
        if self._line and not self._paused:
            with suppress(IndexError):
                return self._line.popleft().put(slot)
        return self._free.put(slot)

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _open_slots(self) -> None:
        self._slots: dict[int, weakref.ref[Slot[C]]] = {}
        self._free: SimpleQueue[Slot[C]] = SimpleQueue()
        self._line: deque[SimpleQueue[Slot[C]]] = deque()
        self._in_use: list[C | None] = [None] * self._size
        self._drained: list[Slot[C]] = []
        self._paused, self._process = False, os.getpid()
        for number in range(self._size):
            self._offer(number)

    def _drain(self, patience: float) -> bool:
        """Hold new transactions back, and say whether those under way ended in time."""
        self._paused, deadline = True, time.monotonic() + patience
        self._replace_own_slots()
        with suppress(Empty):
            while len(self._drained) < self._size:
                self._drained.append(self._free.get(timeout=max(deadline - time.monotonic(), 0)))
        return len(self._drained) == self._size

    def _resume(self) -> None:
        while self._drained:
            self._free.put(self._drained.pop())
        self._paused = False


_registry: "weakref.WeakSet[Pool[Any]]" = weakref.WeakSet()
_registry_lock = threading.Lock()
_fork_lock = threading.Lock()
_inherited: list[object] = []
"""A parent's connections, which the child keeps from being finalised."""


def _before_fork() -> None:
    """Drain every pool or none, so that a long transaction holds up the fork and no other store."""
    _fork_lock.acquire()
    busy: Pool[Any] | None = None
    pools: list[Pool[Any]] = []
    patience = POLL_SECONDS
    while True:
        if busy is None or busy._drain(patience):
            _registry_lock.acquire()
            pools = [pool for pool in _registry if pool._at_fork != "forget"]
            if (busy := next((p for p in pools if not p._drain(POLL_SECONDS)), None)) is None:
                break
            _registry_lock.release()
        for pool in pools:
            pool._resume()
        time.sleep(patience := min(2 * patience, 1.0))
    for pool in pools:
        if pool._at_fork == "close":
            pool._close_idle()


def _after_fork(in_child: bool) -> None:
    for pool in list(_registry):
        if not in_child:
            pool._resume()
            continue
        if pool._at_fork == "forget":
            _inherited.extend([*pool._idle, *pool._in_use])
            pool._idle.clear()
        pool._open_slots()
    for lock in (_registry_lock, _fork_lock):
        with suppress(RuntimeError):  # Ctrl-C ended the wait before it was taken.
            lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(in_child=False),
        after_in_child=lambda: _after_fork(in_child=True),
    )
