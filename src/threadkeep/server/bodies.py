"""Reads a request's body, and refuses one that is too large, too slow or too costly to parse."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from starlette.types import Message, Receive, Scope

from threadkeep import limits
from threadkeep.server.problems import Refusal

RAW = "threadkeep.raw"
"""Set in a request's ASGI scope by a route that does not parse the body as JSON."""

PATIENCE_SECONDS = 10.0
"""How long a client may fall silent in the middle of a request."""
_SLOWEST_BYTES_A_SECOND = 1024
_MARKS = b",[{"


class BodyReader:
    """An ASGI `receive`. It tells `check_size` how much has come, which may refuse it."""

    def __init__(self, scope: Scope, receive: Receive, check_size: Callable[[int], None]) -> None:
        self._scope, self._receive, self._check_size = scope, receive, check_size
        self._size, self._complete, self._patience = 0, False, PATIENCE_SECONDS
        # Marks are counted in strings too, which is far quicker, until they might be too many.
        self._at_most, self._uncounted, self._values = 0, deque[bytes](), ValueCounter()

    async def __call__(self) -> Message:
        if self._complete:  # The request now listens for a disconnect.
            return await self._receive()
        began = time.monotonic()
        try:
            async with asyncio.timeout(self._patience):
                message = await self._receive()
        except TimeoutError:
            text = "The body stopped coming, or came too slowly."
            raise Refusal(408, "timeout", text, headers={"Connection": "close"}) from None
        chunk, self._complete = message.get("body", b""), not message.get("more_body")
        earned = len(chunk) / _SLOWEST_BYTES_A_SECOND - (time.monotonic() - began)
        self._patience = min(self._patience + earned, PATIENCE_SECONDS)
        self._size += len(chunk)
        self._check_size(self._size)
        if RAW not in self._scope:
            self._check_json(chunk)
        return message

    def _check_json(self, chunk: bytes) -> None:
        if b"\0" in chunk:  # Python would read it as UTF-16, which is not counted.
            raise Refusal(400, "bad_request", "The body must be JSON in UTF-8.")
        self._uncounted.append(chunk)
        self._at_most += sum(map(chunk.count, _MARKS))
        limit = limits.HTTP_JSON_VALUES
        while self._at_most > limit and self._uncounted:
            if self._values.add(self._uncounted.popleft()) > limit:
                raise Refusal(413, "limit", f"The body is over the limit of {limit:,} JSON values.")


class ValueCounter:
    """Counts JSON's commas and opening brackets, outside its strings, without parsing it.

    Parsed, each value takes up to a hundred times the bytes that it was sent in.
    """

    def __init__(self) -> None:
        self._count, self._in_string, self._escape = 0, False, b""

    def add(self, chunk: bytes) -> int:
        """Take the next piece of the text, and return the count so far."""
        text = self._escape + chunk
        if b"\\" in text:
            text = text.replace(b"\\\\", b"").replace(b'\\"', b"")
        self._escape = b"\\" if text.endswith(b"\\") else b""
        pieces = text.split(b'"')
        outside = b"".join(pieces[self._in_string :: 2])
        self._in_string ^= len(pieces) % 2 == 0
        self._count += sum(map(outside.count, _MARKS))
        return self._count
