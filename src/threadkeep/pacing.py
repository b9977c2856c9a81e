"""Lets bulk work, such as an import or its indexing, give way to the other calls of the process.

They share one interpreter lock. A turn lets go of it at every statement, and beside a busy thread
it waits up to 5 ms each time to get it back. So ordinary calls leave a mark as they go, and bulk
work stands still while the mark is fresh.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

# In seconds. Work that ends this soon is an ordinary call, and someone may be waiting for it.
_BRIEF = 0.03
# A call that has left no mark for this long has ended, or waits for something outside.
_QUIET = 0.004
# After standing still for this long, bulk work runs for as long, so it keeps half of the time.
_LONGEST_PAUSE = 0.03
# For this long after a mark, more calls are expected.
_EXPECTED = 2.0
# Meanwhile it lets go of the interpreter this often, so that a new call can leave its first mark.
_SLICE = 0.0005

_marked = [0.0]


class _Job:
    def __init__(self) -> None:
        self.began = time.monotonic()
        self.runs_until = self.began + _BRIEF

    def has_company(self, now: float) -> bool:
        return _marked[0] > max(self.began, now - _EXPECTED)


_job: ContextVar[_Job | None] = ContextVar("bulk_job", default=None)


@contextmanager
def bulk() -> Iterator[None]:
    """What runs inside, and in the tasks that it starts, gives way wherever it calls `pace`."""
    token = _job.set(_job.get() or _Job())
    try:
        yield
    finally:
        _job.reset(token)


def pace() -> None:
    """Leave a mark or, in bulk work, give way. Call it between steps, outside any transaction."""
    job, now = _job.get(), time.monotonic()
    if job is None:
        _marked[0] = now
    elif now >= job.runs_until and job.has_company(now):
        time.sleep(0.00001)
        while (later := time.monotonic()) < min(_marked[0] + _QUIET, now + _LONGEST_PAUSE):
            time.sleep(_QUIET / 4)
        job.runs_until = later + (_LONGEST_PAUSE if later >= now + _LONGEST_PAUSE else _SLICE)


@contextmanager
def computing() -> Iterator[None]:
    """As `pace`, around a step that leaves no marks though it needs a core, as a model does."""
    if _job.get() is not None:
        pace()
        yield
        return
    _marked[0] = time.monotonic() + _LONGEST_PAUSE
    try:
        yield
    finally:
        pace()


def paced(steps: Iterable[T]) -> Iterator[T]:
    for step in steps:
        pace()
        yield step


def has_company() -> bool:
    """Whether this is bulk work beside other calls, which its long commits would hold up."""
    job = _job.get()
    return job is not None and job.has_company(time.monotonic())
