"""What the runs of one store share in a process: leases, listeners, and ways to wait."""

import logging
import os
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial

from threadkeep.aio import resolve
from threadkeep.db import Database
from threadkeep.runs.audit import Event
from threadkeep.runs.leases import Leases
from threadkeep.threads import Task, current_cancellation

_SHORTEST_POLL, _LONGEST_POLL = 0.002, 0.25
_CLOSE_SECONDS = 5.0


class Runtime:
    def __init__(self, db: Database, lease_seconds: float, audit_key: bytes | None) -> None:
        self.db, self.audit_key = db, audit_key
        self.leases = Leases(db, lease_seconds)
        self.listeners: dict[object, Callable[[Event], object]] = {}
        self._background: dict[Task[None], int] = {}
        self._waiters: dict[threading.Event, int] = {}

    def start(self, work: Callable[[], None]) -> None:
        """Do `work` in the background until it ends or the store closes."""
        task = Task(work, lambda ended: self._background.pop(ended, None))
        self._background[task] = os.getpid()
        if task.wait(0):
            self._background.pop(task, None)

    def close(self) -> None:
        """Give background runs a moment to end, then have them let go of their leases."""
        tasks = [task for task, pid in self._background.copy().items() if pid == os.getpid()]
        deadline = time.monotonic() + _CLOSE_SECONDS
        for task in tasks:
            task.wait(max(deadline - time.monotonic(), 0))
            task.cancellation.request()
        for task in tasks:
            task.wait(_CLOSE_SECONDS)

    def subscribe(self, listener: Callable[[Event], object]) -> Callable[[], None]:
        self.listeners[token := object()] = listener

        def stop() -> None:
            self.listeners.pop(token, None)

        return stop

    def publish(self, session: int, events: Callable[[], list[Event]]) -> None:
        """Wake those who wait on a session, and tell the listeners what it has committed."""
        for woken, awaited in self._waiters.copy().items():
            if awaited == session:
                woken.set()
        for event in events() if self.listeners else ():
            for listener in self.listeners.copy().values():
                try:
                    if isinstance(heard := listener(event), Awaitable):
                        # In a task of its own, so that a cancelled run's events are heard too.
                        Task(partial(resolve, heard)).result()
                except Exception:
                    logging.getLogger("threadkeep").exception("An event listener failed.")

    @contextmanager
    def watch(
        self, session: int, since: float | None = None
    ) -> Iterator[Callable[[float | None], None]]:
        """Give a function that sleeps until the session may have changed, or for a limit.

        This process's writes wake it at once. Others' are polled, less often as time passes.
        """
        woken, cancellation = threading.Event(), current_cancellation()
        began = since or time.monotonic()

        def nap(limit: float | None) -> None:
            poll = min(max((time.monotonic() - began) / 10, _SHORTEST_POLL), _LONGEST_POLL)
            woken.wait(poll if limit is None else min(poll, limit))
            woken.clear()
            cancellation.check()

        self._waiters[woken] = session
        try:
            with cancellation.waking(woken.set):
                yield nap
        finally:
            del self._waiters[woken]
