"""An index's use of its embedder: queries' vectors, and filling now or in the background."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from threadkeep.db import Database
from threadkeep.errors import EmbedderError
from threadkeep.models.embedders.base import Embedder
from threadkeep.search import heads
from threadkeep.search.blocks import Array
from threadkeep.search.filling import Fill, Progress
from threadkeep.search.heads import Head, count_missing
from threadkeep.search.jobs import Jobs
from threadkeep.search.ranking import Calibration, calibrate
from threadkeep.search.records import Collection
from threadkeep.search.rows import code_of
from threadkeep.search.spaces import Spaces
from threadkeep.threads import Task

_log = logging.getLogger("threadkeep.search")

REST_SECONDS = 5.0
"""After a failure, searches that may not wait long leave the embedder alone for this time."""
PATIENCE_SECONDS = 10.0
"""How long such a search waits for its query's vector."""
_REMEMBER_SECONDS = 5.0
_HOPELESS_BACKLOG = 1000


class Embedding:
    def __init__(self, db: Database, embedder: Embedder) -> None:
        self._db, self.embedder = db, embedder
        self.spaces = Spaces(db, embedder)
        self.calibration: Calibration | None = None
        self._queries: dict[int, tuple[float, Array]] = {}
        self._failure: tuple[float, str] | None = None
        self._jobs = Jobs(self._fill)

    def query_vector(self, text: str, hurried: bool) -> Array:
        """One turn searches several places, so a vector is remembered for a moment."""
        key, now = code_of(text), time.monotonic()
        if (known := self._queries.get(key)) and known[0] > now:
            return known[1]
        if hurried and (failure := self._failure) and failure[0] > now:
            raise EmbedderError(failure[1])
        with self._noting_failure():
            self.embedder.load()
            embed = partial(self.embedder.embed, [text], query=True)
            if not hurried or self.embedder.in_process:
                vector: Array = embed()[0]
            elif (task := Task(embed)).wait(PATIENCE_SECONDS):
                vector = task.result()[0]
            else:
                task.cancellation.request()
                raise EmbedderError(
                    f"The embedder {self.embedder.name} gave no answer in {PATIENCE_SECONDS:g} s."
                )
        recent = list(self._queries.items())[-15:]
        self._queries = dict([*recent, (key, (time.monotonic() + _REMEMBER_SECONDS, vector))])
        return vector

    def calibrate(self) -> None:
        if self.calibration is None:
            try:
                self.calibration = calibrate(self.embedder.name, self.embedder.embed)
            except EmbedderError as error:
                _log.warning("Scores are not calibrated for this embedder yet. %s", error)

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except EmbedderError as error:
            if self._failure is None:
                _log.warning("Search uses keywords until the embedder is back. %s", error)
            self._failure = time.monotonic() + REST_SECONDS, str(error)
            raise
        self._failure = None

    def fill(self, collection: Collection, progress: Progress | None = None) -> None:
        """Embed all that was written before the call, after any other thread that is at it."""
        self._jobs.run(collection, progress)

    def _fill(self, collection: Collection, progress: Progress | None = None) -> None:
        with self._db.read() as tx:
            head = heads.find(tx, collection)
            total = count_missing(tx, head, head.space) if head and progress else 0
        if head is not None:
            space = self.spaces.check(collection.scope.app, head.space)
            fill = Fill(self._db, self.embedder, self.spaces, collection, head, space)
            fill.run(progress and counting(progress, total))

    def fill_within(self, behind: Mapping[Collection, Head], seconds: float) -> None:
        """Fill in the background, and wait for as much of it as the time allows."""
        deadline = time.monotonic() + seconds
        jobs = {name: self._jobs.start(name, head.revision) for name, head in behind.items()}
        for collection, head in behind.items():
            if head.revision - head.filled_in(head.space) > _HOPELESS_BACKLOG and seconds < 1:
                continue
            if (job := jobs[collection]) and job.wait(max(deadline - time.monotonic(), 0)):
                job.result()

    def close(self) -> None:
        self._jobs.close()
        self._queries = {}


def counting(progress: Progress, total: int) -> Callable[[int], None]:
    """Turns reports of how many more are done into calls of `progress`."""
    done = 0

    def advance(more: int) -> None:
        nonlocal done
        done += more
        progress(done, max(total, done))

    return advance
