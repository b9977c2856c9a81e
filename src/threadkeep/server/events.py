"""A run as server-sent events. Each id says what the client has, so any server can go on from it.

Tool calls and results always come from the stored messages. Text comes from the draft while it is
written, and is then checked against what was stored: if they differ, "retry" discards it.
"""

import re
import time
import zlib
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from dataclasses import astuple, dataclass
from typing import Literal

import msgspec
from msgspec import Struct
from starlette.responses import StreamingResponse

from threadkeep.errors import InvalidInputError
from threadkeep.messages import Message, Text, Thinking, ToolCall, ToolResult
from threadkeep.server import shapes
from threadkeep.server.access import Caller
from threadkeep.server.following import Follower, Progress
from threadkeep.server.problems import Problem, refusal_for
from threadkeep.server.shapes import ChatReply

_KEEP_ALIVE_SECONDS = 10.0


class ChatEvent(Struct, frozen=True, omit_defaults=True):
    """The data of one event. "retry" says to discard the pieces of the current response.

    The first is "run". The last is "done" with the `reply`, or "error" if this server cannot go on.
    """

    kind: Literal["run", "text", "thinking", "tool_call", "tool_result", "retry", "done", "error"]
    text: str | None = None
    run_id: str | None = None
    session_id: str | None = None
    call: ToolCall | None = None
    result: ToolResult | None = None
    reply: ChatReply | None = None
    error: Problem | None = None


@dataclass
class Cursor:
    """How much was sent: whole messages, calls of the next one, and pieces of the next response."""

    run_id: str
    messages: int = 0
    calls: int = 0
    thinking: int = 0
    text: int = 0
    checksum: int = 0

    def __str__(self) -> str:
        return ".".join(map(str, astuple(self)))

    def discard_pieces(self) -> None:
        self.thinking = self.text = self.checksum = 0

    @classmethod
    def parse(cls, id: str) -> "Cursor":
        if not re.fullmatch(r"run_[0-9_]{1,20}(\.[0-9]{1,10}){5}", id):
            raise InvalidInputError("Last-Event-ID must be the id of an event of this API.")
        run_id, *counts = id.split(".")
        return cls(run_id, *map(int, counts))


class Narrator:
    """Turns a run's progress into the events that one client lacks, moving its `cursor` on."""

    def __init__(self, cursor: Cursor, caller: Caller) -> None:
        self.cursor, self._caller = cursor, caller

    def tell(self, progress: Progress) -> Iterator[ChatEvent]:
        messages = progress.stored.messages if progress.stored else []
        for message in messages[self.cursor.messages :]:
            yield from self._message(shapes.visible(message, self._caller))
            self.cursor.messages += 1
            self.cursor.calls = 0
            if message.role == "assistant":
                self.cursor.discard_pieces()
        draft = progress.draft
        last = next((m for m in reversed(messages) if m.role == "assistant"), None)
        follows = [None] if last is None else [call.id for call in last.tool_calls]
        if not progress.settled and draft.follows in follows and (draft.text or draft.thinking):
            yield from self._pieces(draft.thinking, draft.text)

    def _message(self, message: Message) -> Iterator[ChatEvent]:
        if message.role == "assistant":
            yield from self._pieces(
                "".join(part.text for part in message.parts if isinstance(part, Thinking)),
                "".join(part.text for part in message.parts if isinstance(part, Text)),
            )
        events = [ChatEvent("tool_call", call=call) for call in message.tool_calls]
        events += [ChatEvent("tool_result", result=result) for result in message.tool_results]
        for event in events[self.cursor.calls :]:
            self.cursor.calls += 1
            yield event

    def _pieces(self, thinking: str, text: str) -> Iterator[ChatEvent]:
        cursor, thinking = self.cursor, thinking if self._caller.admin else ""

        def checksum() -> int:
            return zlib.crc32((thinking[: cursor.thinking] + text[: cursor.text]).encode())

        if checksum() != cursor.checksum:
            cursor.discard_pieces()
            yield ChatEvent("retry")
        if rest := thinking[cursor.thinking :]:
            cursor.thinking = len(thinking)
            cursor.checksum = checksum()
            yield ChatEvent("thinking", rest)
        if rest := text[cursor.text :]:
            cursor.text = len(text)
            cursor.checksum = checksum()
            yield ChatEvent("text", rest)


def stream(follower: Follower, caller: Caller, cursor: Cursor | None) -> StreamingResponse:
    """Follow a run from its start, or from a cursor. A disconnect only ends the following."""
    run_id, session_id = follower.handle.id, follower.session_id
    narrator = Narrator(cursor or Cursor(run_id), caller)

    def frame(event: ChatEvent) -> bytes:
        return b"id: %b\ndata: %b\n\n" % (str(narrator.cursor).encode(), msgspec.json.encode(event))

    async def frames() -> AsyncIterator[bytes]:
        if cursor is None:
            yield frame(ChatEvent("run", run_id=run_id, session_id=session_id))
        spoke = time.monotonic()
        try:
            async with aclosing(follower.follow(pieces=True)) as changes:
                async for progress in changes:
                    data = b"".join(map(frame, narrator.tell(progress)))
                    if progress.stored and progress.settled:
                        reply = shapes.reply(progress.stored, session_id, caller)
                        data += frame(ChatEvent("done", reply=reply))
                    if data or time.monotonic() - spoke > _KEEP_ALIVE_SECONDS:
                        spoke = time.monotonic()
                        yield data or b":\n\n"
        except Exception as error:
            yield frame(ChatEvent("error", error=refusal_for(error).body.error))

    headers = {"X-Accel-Buffering": "no"}
    return StreamingResponse(frames(), headers=headers, media_type="text/event-stream")
