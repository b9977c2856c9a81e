"""Sends stored bytes so that a browser saves them, and never shows or runs them."""

from collections.abc import Iterator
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


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        while chunk := file.read(limits.MB):
            yield chunk
