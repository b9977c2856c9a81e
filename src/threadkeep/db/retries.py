"""Finishes in the background what an erasure could not finish while its caller waited."""

import logging
import threading
from collections.abc import Callable

from threadkeep.errors import ThreadkeepError

_log = logging.getLogger("threadkeep.erasure")
FIRST_PAUSE_SECONDS = 1.0


class BackgroundRetry:
    """Calls `work` on a thread, with growing pauses, until it raises no error."""

    def __init__(self, work: Callable[[], object]) -> None:
        self._work = work
        self._wanted, self._closed = False, threading.Event()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        self._wanted = True
        if self._thread is None or not self._thread.is_alive():
            self._thread = threading.Thread(target=self._repeat, name="threadkeep", daemon=True)
            self._thread.start()

    def close(self) -> None:
        self._closed.set()

    def _repeat(self) -> None:
        pause = FIRST_PAUSE_SECONDS
        while not self._closed.wait(pause) and self._wanted:
            self._wanted = False
            try:
                self._work()
            except ThreadkeepError as error:
                self._wanted, pause = True, min(2 * pause, 60)
                if not self._closed.is_set():
                    _log.warning("An erasure is not finished, and will be tried again. %s", error)
