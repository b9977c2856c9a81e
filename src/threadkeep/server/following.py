"""Follows a run to its end or its pause, whichever process drives it. It holds no thread."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass

from msgspec import Struct
from starlette.requests import Request

from threadkeep.awaiting import awaitable
from threadkeep.runs.overview import RunInfo
from threadkeep.runs.records import ACTIVE_STATES, parse_id
from threadkeep.server.access import Caller
from threadkeep.server.feeds import Draft, Feed
from threadkeep.server.problems import Refusal
from threadkeep.server.service import Service
from threadkeep.store.handles import RunHandle
from threadkeep.store.replies import Reply, read_reply
from threadkeep.store.runs import Runs

_SHORTEST_POLL, _LONGEST_POLL, _POLL_WITH_FEED = 0.05, 0.5, 2.0


class Progress(Struct, frozen=True):
    """What is stored of a run, and a draft that is no newer than the next response."""

    stored: Reply | None
    draft: Draft

    @property
    def settled(self) -> bool:
        return self.stored is not None and self.stored.state not in ACTIVE_STATES


def runs_of(service: Service, caller: Caller, user: str | None = None) -> Runs:
    """The runs that a caller may see."""
    owner = caller.view(service.store, user).scope.user
    return service.store.user(owner).runs if owner else service.store.runs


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
        with feed.reading(pieces) as changed:
            while True:
                changed.clear()
                # Taken before the read, so that it is never ahead of what is stored.
                draft, now = feed.draft, time.monotonic()
                poll = min(max((now - began) / 10, _SHORTEST_POLL), _LONGEST_POLL)
                poll = _POLL_WITH_FEED if told and not feed.ended else poll
                if feed.reply is not None and feed.reply.state not in ACTIVE_STATES:
                    stored = feed.reply
                elif commits != feed.commits or now >= min(looked + poll, until):
                    commits, looked = feed.commits, now
                    stored = await awaitable(self._read)() or stored
                progress = Progress(stored, draft)
                yield progress
                if progress.settled or looked >= until:
                    return
                if self.service.out_of_time:
                    message = "The server is shutting down. The run goes on: ask for it again."
                    raise Refusal(503, "shutting_down", message, self.handle.id)
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(looked + poll, until) - time.monotonic()):
                        await changed.wait()

    async def wait(self, request: Request, seconds: float) -> Reply:
        """The reply once the run is settled, or as it stands after that long."""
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
        reply = read_reply(self.service.store.resources, parse_id(self.handle.id))
        agent = self.service.agents.get(self.agent)
        return reply if agent is None else agent.spec.with_output(reply)
