"""Turns whatever a caller gives as an artifact's content into chunks of one size."""

import os
from collections.abc import AsyncIterable, Awaitable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from threadkeep import limits
from threadkeep.aio import resolve
from threadkeep.errors import InvalidInputError
from threadkeep.values import clean_text


class Readable(Protocol):
    """A binary file, or anything with its `read`, which may be async."""

    def read(self, size: int, /) -> bytes | Awaitable[bytes]: ...


Source: TypeAlias = (
    bytes | bytearray | memoryview | str | os.PathLike[str]
    | Readable | Iterable[bytes] | AsyncIterable[bytes]
)  # fmt: skip

CHUNK_BYTES = 1 * limits.MB


def chunks_of(source: Source) -> Iterator[bytes]:
    """Chunks of `CHUNK_BYTES`, of which only the last is shorter, and none is empty."""
    held = bytearray()
    for piece in _pieces(source):
        if not isinstance(piece, bytes | bytearray | memoryview):
            raise InvalidInputError(
                f"An artifact's stream must give bytes, not {type(piece).__name__}. "
                "Open a file with 'rb'."
            )
        if isinstance(piece, bytes) and len(piece) == CHUNK_BYTES and not held:
            yield piece
            continue
        rest = memoryview(piece)
        rest = rest.cast("B") if rest.c_contiguous and rest.nbytes else memoryview(rest.tobytes())
        while len(held) + len(rest) >= CHUNK_BYTES:
            taken = CHUNK_BYTES - len(held)
            yield b"".join((held, rest[:taken]))
            held.clear()
            rest = rest[taken:]
        held += rest
    if held:
        yield bytes(held)


def _pieces(source: Any) -> Iterator[object]:
    if isinstance(source, str):
        yield clean_text(source).encode()
    elif isinstance(source, bytes | bytearray | memoryview):
        yield source
    elif isinstance(source, os.PathLike):
        path = Path(source)
        try:
            limits.check(f"The file {path}", path.stat().st_size, limits.ARTIFACT_BYTES)
            with path.open("rb") as file:
                yield from _pieces(file)
        except OSError as error:
            raise InvalidInputError(f"Cannot read {path}: {error.strerror}.") from error
    elif hasattr(source, "read") and not isinstance(source, AsyncIterable):
        while piece := resolve(source.read(CHUNK_BYTES)):
            yield piece
    elif isinstance(source, AsyncIterable):
        stream = aiter(source)
        with suppress(StopAsyncIteration):
            while True:
                yield resolve(anext(stream))
    else:
        yield from source
