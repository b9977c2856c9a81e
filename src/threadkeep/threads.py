"""Background work on daemon threads, with cancellation that reaches into it."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")

_IDLE_SECONDS = 30.0


class Cancelled(BaseException):
    """Unwinds work whose caller has gone. Like Ctrl-C, it passes through `except Exception`."""


class Cancellation:
    """A flag that can be raised once, from any thread, and wakes whoever watches it."""

    def __init__(self) -> None:
        self.requested = False
        self._watchers: list[Callable[[], object]] = []

    def request(self) -> None:
        self.requested = True
        for wake in self._watchers.copy():
            wake()

    def check(self) -> None:
        if self.requested:
            raise Cancelled

    @contextmanager
    def waking(self, wake: Callable[[], object]) -> Iterator[None]:
        """Call `wake`, perhaps twice, if the flag is or becomes raised during the block."""
        self._watchers.append(wake)
        try:
            if self.requested:
                wake()
            yield
        finally:
            self._watchers.remove(wake)


_cancellation: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)


def current_cancellation() -> Cancellation:
    """The flag of the task that this code runs in."""
    return _cancellation.get() or Cancellation()


def sleep(seconds: float) -> None:
    """Sleep, but raise `Cancelled` as soon as the current task is cancelled."""
    cancellation, woken = current_cancellation(), threading.Event()
    with cancellation.waking(woken.set):
        woken.wait(seconds)
    cancellation.check()


class Task(Generic[T]):
    """Runs `work` on another thread, in a copy of the caller's context, then calls `on_done`.

    The threads are daemons and their number is not capped, unlike an executor's: a hung tool
    must neither keep the process alive nor starve the run that waits to time it out.
    """

    def __init__(
        self, work: Callable[[], T], on_done: Callable[["Task[T]"], object] | None = None
    ) -> None:
        self.cancellation = Cancellation()
        self.error: BaseException | None = None
        self._value: T | None = None
        self._work, self._on_done, self._context = work, on_done, copy_context()
        self._running = threading.Lock()
        self._running.acquire()
        try:
            _idle.pop().put(self)
        except IndexError:
            first: SimpleQueue[Task[T]] = SimpleQueue()
            first.put(self)
            threading.Thread(target=_serve, args=(first,), name="threadkeep", daemon=True).start()

    def wait(self, timeout: float | None = None) -> bool:
        """Wait for the end, and say whether it came."""
        if ended := self._running.acquire(timeout=-1 if timeout is None else timeout):
            self._running.release()
        return ended

    def result(self) -> T:
        """Wait for the end, then return what the work returned or raise what it raised."""
        self.wait()
        if self.error is not None:
            raise self.error
        return cast(T, self._value)

    def _run(self) -> None:
        try:
            self._context.run(_cancellation.set, self.cancellation)
            self._value = self._context.run(self._work)
        except BaseException as error:
            self.error = error

    def _announce(self) -> None:
        self._running.release()
        if self._on_done is not None:
            self._on_done(self)


_idle: list[SimpleQueue[Task[Any]]] = []


def _serve(inbox: SimpleQueue[Task[T]]) -> None:
    while True:
        try:
            task = inbox.get(timeout=_IDLE_SECONDS)
        except Empty:
            try:
                _idle.remove(inbox)
            except ValueError:
                continue  # Someone has just taken this thread, and its task is on the way.
            return
        task._run()
        _idle.append(inbox)
        task._announce()
        del task


def after_fork(reset: Callable[[], object]) -> None:
    """Call `reset` in each child of `os.fork`, which inherits no threads."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


after_fork(_idle.clear)
