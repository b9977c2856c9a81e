"""Follows a run, whichever process drives it, and sends it as server-sent events.

Each id says what the client has, so any server can go on from it. Following holds no thread.

Tool calls and results always come from the stored messages. Text comes from the draft while it is
written, and is then checked against what was stored: if they differ, "retry" discards it.
"""

import asyncio
import re
import time
import zlib
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, suppress
from dataclasses import astuple, dataclass
from typing import Literal

import msgspec
from msgspec import Struct
from starlette.requests import Request
from starlette.responses import StreamingResponse

from threadkeep.aio import awaitable
from threadkeep.errors import InvalidInputError
from threadkeep.messages import Message, Text, Thinking, ToolCall, ToolResult
from threadkeep.runs.overview import RunInfo
from threadkeep.runs.records import ACTIVE_STATES, parse_id
from threadkeep.server import shapes
from threadkeep.server.access import Caller
from threadkeep.server.feeds import Draft, Feed
from threadkeep.server.problems import Problem, Refusal, refusal_for
from threadkeep.server.service import Service
from threadkeep.server.shapes import ChatReply
from threadkeep.server.shares import TICKET
from threadkeep.store.replies import Reply, read_reply
from threadkeep.store.runs import RunHandle, Runs
from threadkeep.store.user import User

_SHORTEST_POLL, _LONGEST_POLL, _POLL_WITH_FEED = 0.05, 0.5, 2.0
# So that all the streams of one run together cost at most 100 writes a second.
_PAUSE_FOR_EACH_FOLLOWER = 0.01


class Progress(Struct, frozen=True):
    """What is stored of a run, and a draft that is no newer than the next response."""

    stored: Reply | None
    draft: Draft

    @property
    def settled(self) -> bool:
        return self.stored is not None and self.stored.state not in ACTIVE_STATES


def runs_of(service: Service, caller: Caller, user: str | None = None) -> Runs:
    """The runs that a caller may see."""
    view = caller.view(service.store, user)
    return view.runs if isinstance(view, User) else service.store.runs


@dataclass
class Follower:
    """`fresh` says that the run has only just been submitted, with this `feed`."""

    service: Service
    handle: RunHandle
    session_id: str
    agent: str
    feed: Feed | None
    fresh: bool = False
    _seen: RunInfo | None = None

    @classmethod
    async def find(cls, service: Service, caller: Caller, run_id: str) -> "Follower":
        handle = await runs_of(service, caller).aget(run_id)
        info = await handle.ainfo()
        return cls(service, handle, info.session_id, info.agent, service.feeds.live(handle.id))

    async def follow(self, pieces: bool, until: float = float("inf")) -> AsyncGenerator[Progress]:
        """Yield at each change and each poll. The last is settled, or the time has run out."""
        feed = self.feed or Feed(None, None)
        # A feed ends with the reply. Only the steps before it may have to be read.
        told = self.feed is not None and (self.fresh or not pieces)
        stored, commits = None, 0 if told else -1
        began = looked = time.monotonic()
        with self.service.following(self.handle.id), feed.reading(pieces) as changed:
            while True:
                changed.clear()
                # Taken before the read, so that it is never ahead of what is stored.
                draft, now = feed.draft, time.monotonic()
                poll = min(max((now - began) / 10, _SHORTEST_POLL), _LONGEST_POLL)
                poll = _POLL_WITH_FEED if told and not feed.ended else poll
                settled = feed.reply is not None and feed.reply.state not in ACTIVE_STATES
                # Only for the turn's sender: another caller may carry fewer groups.
                if settled and self.fresh:
                    stored = feed.reply
                elif settled or commits != feed.commits or now >= min(looked + poll, until):
                    commits, looked = feed.commits, now
                    stored = await awaitable(self._read)() or stored
                progress = Progress(stored, draft)
                yield progress
                if progress.settled or looked >= until:
                    return
                if self.service.out_of_time:
                    message = "The server is shutting down. The run goes on: ask for it again."
                    raise Refusal(503, "shutting_down", message, self.handle.id)
                if pieces and (others := self.service.followers(self.handle.id) - 1):
                    await asyncio.sleep(others * _PAUSE_FOR_EACH_FOLLOWER)
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(looked + poll, until) - time.monotonic()):
                        await changed.wait()

    async def wait(self, request: Request, seconds: float) -> Reply:
        """The reply once the run is settled, or as it stands after that long."""
        request.scope[TICKET].rest()
        async with aclosing(self.follow(False, time.monotonic() + seconds)) as changes:
            async for progress in changes:
                if progress.stored and (progress.settled or await request.is_disconnected()):
                    break
        assert progress.stored is not None
        return progress.stored

    def _read(self) -> Reply | None:
        """The stored reply, if the run has changed since the last look."""
        before, self._seen = self._seen, self.handle.info()
        if before == self._seen:
            return None
        reply = read_reply(
            self.service.store._resources, parse_id(self.handle.id), self.handle._groups
        )
        agent = self.service.agents.get(self.agent)
        return reply if agent is None else agent._spec.with_output(reply)


KEEP_ALIVE_SECONDS = 10.0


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
        thinking, text = _written(last) if last else ("", "")
        # Some servers use one call id again, and then only its words show that a draft is old.
        old = thinking.startswith(draft.thinking) and text.startswith(draft.text)
        if not progress.settled and draft.follows in follows and not old:
            yield from self._pieces(draft.thinking, draft.text)

    def _message(self, message: Message) -> Iterator[ChatEvent]:
        if message.role == "assistant":
            yield from self._pieces(*_written(message))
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


def _written(response: Message) -> tuple[str, str]:
    """Its thinking and its text."""
    return (
        "".join(part.text for part in response.parts if isinstance(part, Thinking)),
        "".join(part.text for part in response.parts if isinstance(part, Text)),
    )


def stream(follower: Follower, caller: Caller, cursor: Cursor | None) -> StreamingResponse:
    """Follow a run from its start, or from a cursor. A disconnect only ends the following."""
    run_id, session_id = follower.handle.id, follower.session_id
    follower.service.check_followers(run_id)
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
                    if data or time.monotonic() - spoke > KEEP_ALIVE_SECONDS:
                        spoke = time.monotonic()
                        yield data or b":\n\n"
        except Exception as error:
            yield frame(ChatEvent("error", error=refusal_for(error).body.error))

    headers = {"X-Accel-Buffering": "no"}
    return StreamingResponse(frames(), headers=headers, media_type="text/event-stream")
