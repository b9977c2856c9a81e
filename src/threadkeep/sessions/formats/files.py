"""Writes a file all at once or not at all, readable by its owner only."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from threadkeep.db import disk
from threadkeep.errors import InvalidInputError, StorageError


@contextmanager
def replacing_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give an empty file beside `path`, which takes its place if the block ends well."""
    target = Path(path).expanduser().resolve()
    try:
        if target.exists() and not target.is_file():
            raise InvalidInputError(f"Cannot write {path}: it is not a regular file.")
        if Path(f"{target}-wal").exists():
            raise InvalidInputError(f"Cannot write {path}: it is a database in use.")
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".threadkeep-{os.urandom(8).hex()}")
        draft.touch(0o600, exist_ok=False)
        try:
            yield draft
            _sync(draft, os.O_RDWR)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
        if os.name == "posix":
            _sync(target.parent, os.O_RDONLY)
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Like `replacing_path`, with the file open for writing."""
    with replacing_path(path) as draft, draft.open("wb") as file:
        yield file


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        disk.sync(descriptor)
    finally:
        os.close(descriptor)
