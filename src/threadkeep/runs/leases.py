"""Renews the leases that this process holds, and tells a holder when it has lost one."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Context

from threadkeep.db import Database, marks
from threadkeep.errors import StorageError
from threadkeep.threads import Cancellation, Task

_BATCH = 500


class Leases:
    """One background thread renews them all, so a blocking tool cannot let one lapse."""

    def __init__(self, db: Database, seconds: float) -> None:
        self._db = db
        self.micros = int(seconds * 1e6)
        # This is also how soon a run notices that another process has cancelled it.
        self._interval = min(seconds / 4, 1.0)
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._held: dict[tuple[int, int], Cancellation | None] = {}
        self._renewing = False

    @contextmanager
    def hold(self, run: int, owner: int, lost: Cancellation | None = None) -> Iterator[None]:
        """Keep `owner`'s lease on a run for the block. Raise `lost` if the run is taken away."""
        if self._pid != os.getpid():
            self._reset()
        with self._lock:
            nested, outer = (run, owner) in self._held, self._held.get((run, owner))
            self._held[run, owner] = lost
            if not self._renewing:
                Context().run(Task, self._renew_while_held)  # It serves more than this run.
                self._renewing = True
        try:
            yield
        finally:
            if nested:
                self._held[run, owner] = outer
            else:
                self._held.pop((run, owner), None)

    def revoke(self, run: int, owner: int) -> None:
        """Tell a holder in this process at once that its run was closed."""
        if lost := self._held.get((run, owner)):
            lost.request()

    def _renew_while_held(self) -> None:
        while True:
            time.sleep(self._interval)
            with self._lock:
                if not self._held:
                    self._renewing = False
                    return
                held = [*self._held.copy()]
            try:
                self._renew(held)
            except StorageError as error:
                logging.getLogger("threadkeep").warning("Could not renew leases: %s", error)

    def _renew(self, held: list[tuple[int, int]]) -> None:
        kept: list[tuple[int, int]] = []
        with self._db.write() as tx:  # One for all, since each must wait its turn to write.
            for start in range(0, len(held), _BATCH):
                runs, owners = zip(*held[start : start + _BATCH], strict=True)
                ours = f"FROM tk_runs WHERE id IN ({marks(runs)}) AND owner IN ({marks(owners)})"
                # A locked run is being written, which renews or ends its lease anyway.
                tx.run(
                    f"UPDATE tk_runs SET due_at = ? WHERE id IN (SELECT id {ours} {{skip_locked}})",
                    (tx.now + self.micros, *runs, *owners),
                )
                kept += tx.all(f"SELECT id, owner {ours}", (*runs, *owners))
        for run, owner in set(held).difference(kept):
            self.revoke(run, owner)
