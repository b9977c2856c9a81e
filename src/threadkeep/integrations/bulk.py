"""Builds a long history's objects without the garbage collector rescanning the heap meanwhile.

With a framework's modules in the heap, collections take over half of the time to load 10,000
messages. The collector belongs to the whole process, so it is never switched off: one load at a
time raises its first threshold, by about as many objects as that load will make.
"""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from threadkeep.threads import after_fork

_MANY = 500
_OBJECTS_PER_MESSAGE = 20

_lock = threading.Lock()
# While a load is under way: the program's own threshold, and the one that stands in for it.
_raised: tuple[int, int] | None = None


@contextmanager
def building(count: int) -> Iterator[None]:
    """Collect less often while `count` messages are made, none of which is garbage."""
    global _raised
    if count < _MANY or not _lock.acquire(blocking=False):
        yield
        return
    try:
        if usual := gc.get_threshold()[0]:  # Zero means that the program wants no collections.
            _raised = usual, min(usual + count * _OBJECTS_PER_MESSAGE, 2**31 - 1)
            gc.set_threshold(_raised[1])
        yield
    finally:
        _restore()


def _restore() -> None:
    """A threshold that the program has set meanwhile stays."""
    global _raised
    if _raised and gc.get_threshold()[0] == _raised[1]:
        gc.set_threshold(_raised[0])
    _raised = None
    if _lock.locked():
        _lock.release()


after_fork(_restore)
