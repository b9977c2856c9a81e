"""What the runs of one store share in a process: threads, leases, listeners and ways to wait."""

import logging
import math
import os
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial

from threadkeep.aio import resolve
from threadkeep.db import Database
from threadkeep.runs.audit import Event
from threadkeep.runs.leases import Leases
from threadkeep.threads import Cancellation, Job, Pool, Signal, Steps, Task, write_guard

_SHORTEST_POLL, _LONGEST_POLL = 0.002, 0.25
_CLOSE_SECONDS = 5.0
_THREADS, _CHORE_THREADS = 12, 10
# A run that this process attends tells of its end, so looking at it is only a safeguard.
_ATTENDED_POLL = 10.0


class Runtime:
    def __init__(self, db: Database, lease_seconds: float, audit_key: bytes | None) -> None:
        self.db, self.audit_key = db, audit_key
        self.leases = Leases(db, lease_seconds)
        self.listeners: dict[object, Callable[[Event], object]] = {}
        self.pool = Pool(_THREADS)
        """Runs the steps of the runs that no thread of a caller's waits for."""
        self._chores = Pool(_CHORE_THREADS)
        self._background: dict[Job[None], int] = {}
        self._watchers: dict[Signal, int] = {}
        self._attended: dict[tuple[int, int], Cancellation] = {}  # By process and run.

    def spawn(
        self, work: Callable[[], Steps[None]], on_done: Callable[[], object] | None = None
    ) -> None:
        """Run a job on the pool, until it ends or the store closes."""

        def end(job: Job[None]) -> None:
            self._background.pop(job, None)
            if on_done is not None:
                on_done()

        def steps() -> Steps[None]:
            write_guard.set(None)  # It outlives the tool that may have started it.
            return work()

        self._keep(Job(steps, end, self.pool))

    def start(self, work: Callable[[], None]) -> None:
        """Like `spawn`, for blocking code, which holds one of a few threads until it ends."""
        self._keep(Task(work, lambda task: self._background.pop(task, None), self._chores))

    def _keep(self, job: Job[None]) -> None:
        self._background[job] = os.getpid()
        if job.done:
            self._background.pop(job, None)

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
        for changed, watched in self._watchers.copy().items():
            if watched == session:
                changed.set()
        for event in events() if self.listeners else ():
            for listener in self.listeners.copy().values():
                try:
                    if isinstance(heard := listener(event), Awaitable):
                        # In a task of its own, so that a cancelled run's events are heard too.
                        Task(partial(resolve, heard)).result()
                except Exception:
                    logging.getLogger("threadkeep").exception("An event listener failed.")

    @contextmanager
    def attending(self, run: int) -> Iterator[Callable[[], None]]:
        """Say that this process is moving a run on, so that nobody here need poll for its end.

        That holds until the block ends, or calls the function that it is given.
        """
        ended = self._attended.setdefault(key := (os.getpid(), run), Cancellation())

        def stop() -> None:
            if self._attended.get(key) is ended:
                self._attended.pop(key, None)
            ended.request()

        try:
            yield stop
        finally:
            stop()

    async def wait_if_attended(self, run: int, signal: Signal, limit: float = math.inf) -> bool:
        """Wait until this process stops attending a run, or for `signal`. False if it is not."""
        if (ended := self._attended.get((os.getpid(), run))) is None:
            return False
        with ended.waking(signal.set):
            await signal.wait(min(limit, _ATTENDED_POLL))
        return True

    async def wait_for_change(self, session: int, since: float, limit: float = math.inf) -> None:
        """Wait until a session may have changed, or for `limit` seconds.

        This process's writes end the wait at once. Others' are polled for, less often as the time
        `since` the waiting began grows.
        """
        poll = min(max((time.monotonic() - since) / 10, _SHORTEST_POLL), _LONGEST_POLL)
        self._watchers[changed := Signal()] = session
        try:
            await changed.wait(min(poll, limit))
        finally:
            del self._watchers[changed]
