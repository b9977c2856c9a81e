"""Background work on collections: at most one job on each, repeated while more is asked for."""

import atexit
import logging
import threading
import time
import weakref
from collections.abc import Callable

from threadkeep.errors import EmbedderError, StorageError
from threadkeep.search.item_format import Collection
from threadkeep.threads import Task, after_fork, current_cancellation

_log = logging.getLogger("threadkeep.search")
_CLOSING_SECONDS = 2.0


class Jobs:
    """Each collection has its own thread, so a long job never holds up another user's."""

    def __init__(self, work: Callable[..., None]) -> None:
        self._work = work
        self._closed = False
        self._start()
        _open.add(self)

    def _start(self) -> None:
        self._guard = threading.Lock()
        self._running: dict[Collection, tuple[Task[None], int]] = {}
        self._turns: weakref.WeakValueDictionary[Collection, threading.RLock] = (
            weakref.WeakValueDictionary()
        )

    def run(self, collection: Collection, *arguments: object) -> None:
        """Do the work now, after any other thread that is at it."""
        with self._guard:
            turn = self._turns.setdefault(collection, threading.RLock())
        while not turn.acquire(timeout=0.05):
            current_cancellation().check()
        try:
            self._work(collection, *arguments)
        finally:
            turn.release()

    def start(self, collection: Collection, revision: int) -> Task[None] | None:
        """A task that ends when the work has been tried at `revision` or later."""
        with self._guard:
            if self._closed:
                return None
            task, wanted = self._running.get(collection) or (
                Task(lambda: self._repeat(collection)),
                0,
            )
            self._running[collection] = task, max(revision, wanted)
            return task

    def _repeat(self, collection: Collection) -> None:
        reached = -1
        try:
            while True:
                with self._guard:
                    wanted = self._running[collection][1]
                    if wanted <= reached:
                        del self._running[collection]
                        return
                self.run(collection)
                reached = wanted
        except BaseException as error:
            with self._guard:
                del self._running[collection]
            if not isinstance(error, EmbedderError | StorageError):
                raise
            _log.warning("Indexing stopped, and a later search will continue it. %s", error)

    def close(self) -> None:
        with self._guard:
            self._closed = True
            tasks = [task for task, _ in self._running.values()]
        for task in tasks:
            task.cancellation.request()
        deadline = time.monotonic() + _CLOSING_SECONDS
        for task in tasks:
            task.wait(max(deadline - time.monotonic(), 0))


def _restart() -> None:
    for jobs in _open:
        jobs._start()


@atexit.register
def _close_all() -> None:
    """A thread that is inside a model when the interpreter ends would crash it."""
    for jobs in list(_open):
        jobs.close()


_open: "weakref.WeakSet[Jobs]" = weakref.WeakSet()
after_fork(_restart)
