"""Sends stored bytes so that a browser saves them, and never shows or runs them."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO
from urllib.parse import quote

from starlette.responses import StreamingResponse

from threadkeep import limits
from threadkeep.aio import async_iterable


def attachment(name: str, size: int, chunks: Iterator[bytes]) -> StreamingResponse:
    filename = quote(name.replace("\\", "/").rpartition("/")[2] or "download", safe="")
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{filename}",
        "Content-Length": str(size),
    }
    content = async_iterable(lambda: chunks)()
    return StreamingResponse(content, headers=headers, media_type="application/octet-stream")


def written_by(write: Callable[[Path], object], name: str) -> StreamingResponse:
    """The file that a function writes, as an attachment."""
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, "download"))
        # The open file outlives its name, so nothing is left behind however the download ends.
        return attachment(name, path.stat().st_size, chunks_of(path.open("rb")))


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        while chunk := file.read(limits.MB):
            yield chunk
