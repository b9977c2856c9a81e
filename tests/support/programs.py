"""Finds the servers that tests run against, installing them from conda-forge if need be."""

import fcntl
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

# Root runs servers as `nobody`, who may not be able to enter root's home.
CACHE = (Path("/var/cache") if os.geteuid() == 0 else Path.home() / ".cache") / "threadkeep"


def from_conda(folder, program, *packages):
    """The path of a program in a cached conda-forge environment, or None if it cannot be had."""
    path = CACHE / folder / "bin" / program
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{folder}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists() and shutil.which("micromamba"):
            command = ["micromamba", "create", "-yq", "-p", CACHE / folder, "-c", "conda-forge"]
            subprocess.run([*command, *packages], check=False, stdout=subprocess.DEVNULL)
    return path if path.exists() else None


def skip_or_fail(what):
    """A missing server skips its tests on a developer's machine, and fails them in CI."""
    import pytest

    (pytest.fail if os.environ.get("CI") else pytest.skip)(
        f"{what} could not be found or installed"
    )


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition, timeout=30):
    """Poll until `condition()` is truthy, and return it."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} was still false after {timeout} s")
        time.sleep(0.01)
    return value
