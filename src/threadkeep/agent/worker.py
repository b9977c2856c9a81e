"""Takes an agent's queued and abandoned runs, beside any number of other workers."""

import logging
import threading
import time
from functools import partial
from queue import Empty, SimpleQueue

from threadkeep.agent.attendant import Attendant
from threadkeep.agent.spec import AgentSpec
from threadkeep.errors import AgentChangedError, NotFoundError, StorageUnavailableError
from threadkeep.runs import queue
from threadkeep.runs.journal import DurableJournal
from threadkeep.runs.records import Run
from threadkeep.store.app import Store
from threadkeep.store.session import Session
from threadkeep.threads import Task, current_cancellation

_POLL_SECONDS = 0.1
_SET_ASIDE_SECONDS = 30.0
_log = logging.getLogger("threadkeep")


class Worker:
    def __init__(self, spec: AgentSpec, store: Store, concurrency: int) -> None:
        self._spec, self._store, self._concurrency = spec, store, concurrency
        self._busy: dict[Task[bool], int] = {}
        self._ended: SimpleQueue[Task[bool]] = SimpleQueue()
        # Runs that this worker could not take, and when to look at them again.
        self._set_aside: dict[int, float] = {}
        self._driven = 0

    def work(self, stop: threading.Event, until_idle: bool) -> int:
        """Work until told to `stop`, then finish the runs in hand. Return how many it drove."""
        cancellation = current_cancellation()
        try:
            while self._busy or not stop.is_set():
                cancellation.check()
                if not stop.is_set() and self._fill(until_idle) and until_idle and not self._busy:
                    break
                self._collect()
        finally:
            for task in self._busy:
                task.cancellation.request()
            for task in self._busy:
                task.wait()
        return self._driven

    def _fill(self, until_idle: bool) -> bool:
        """Start as many runs as there is room for. False if the database could not be asked."""
        now = time.monotonic()
        self._set_aside = {run: until for run, until in self._set_aside.items() if until > now}
        passed = {*self._set_aside, *self._busy.values()}
        if (room := self._concurrency - len(self._busy)) <= 0:
            return True
        try:
            with self._store.resources.db.read() as tx:
                runs = queue.claimable(tx, self._store.app, self._spec.name, room + len(passed))
        except StorageUnavailableError as error:
            if until_idle:
                raise
            _log.warning("The worker is waiting for the database: %s", error)
            time.sleep(1)
            return False
        for run in [run for run in runs if run.id not in passed][:room]:
            self._busy[Task(partial(self._take, run), self._ended.put)] = run.id
        return True

    def _take(self, run: Run) -> bool:
        key, _ = self._store.runs.locate(run.public_id)
        attendant = Attendant(self._spec, Session(self._store, key), waiting=False)
        runtime = self._store.resources.runtime
        journal = queue.advance(runtime, run.id, attendant.claimant, wait=False)
        if isinstance(journal, DurableJournal):
            attendant.drive_unattended(journal)
        return isinstance(journal, DurableJournal)

    def _collect(self) -> None:
        try:
            task = self._ended.get(timeout=_POLL_SECONDS)
        except Empty:
            return
        run = self._busy.pop(task)
        try:
            self._driven += task.result()
        except NotFoundError:
            pass  # Its session was deleted.
        except (AgentChangedError, StorageUnavailableError) as error:
            _log.warning("%s", error)
            pause = _SET_ASIDE_SECONDS if isinstance(error, AgentChangedError) else 1.0
            self._set_aside[run] = time.monotonic() + pause
        except Exception:
            # One run that cannot be driven must not stop the others.
            _log.exception("A run could not be driven.")
            self._set_aside[run] = time.monotonic() + _SET_ASIDE_SECONDS
