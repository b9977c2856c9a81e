"""Waits until written bytes would survive a loss of power."""

import os
import sys
from contextlib import suppress


def sync(descriptor: int) -> None:
    """On macOS `fsync` leaves them in the drive's cache, which only `F_FULLFSYNC` empties."""
    os.fsync(descriptor)
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError):  # Some network file systems lack it.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
