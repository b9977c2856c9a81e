"""Builds a long history's objects without the garbage collector rescanning the heap meanwhile."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_MANY = 500


@contextmanager
def building(count: int) -> Iterator[None]:
    """Put off collection while `count` messages are made, none of which is garbage.

    With a framework's modules in the heap, collections take over half of the time to load 10,000.
    """
    paused = count >= _MANY and gc.isenabled()
    if paused:
        gc.disable()
    try:
        yield
    finally:
        if paused:
            gc.enable()
