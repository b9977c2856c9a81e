"""Each caller's share of the server, so that no client can crowd out the others.

A request holds a `Ticket` while it is open. It *works* until it starts its answer or begins to wait
for a run. A user's requests work a few at a time, and the rest wait in line, at no cost. An admin
speaks for many users, so only the server's own limits hold for one.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from threadkeep import limits
from threadkeep.server.feeds import Feed
from threadkeep.server.problems import Refusal

TICKET = "threadkeep.ticket"
"""Where the gate leaves the ticket in a request's ASGI scope."""

_WORKING_AT_ONCE = 8
_LONGEST_WAIT = 60.0
# Beside other callers, a user gets this part of a processor, once a burst of seconds is used up.
_PROCESSOR_SHARE, _BURST, _MOST_DEBT = 0.1, 0.5, 0.3
_ACTIVE_SECONDS, _POLL_SECONDS = 5.0, 0.01
_SMALL_BODY = 256 * limits.KB
_BODIES_OF_A_USER, _BODIES_OF_THE_SERVER = 2, 8


@dataclass(eq=False)
class _Share:
    open: int = 0
    working: int = 0
    credit: float = _BURST
    """The seconds of processor time that were left when it was last `seen`."""
    seen: float = field(default_factory=time.monotonic)
    line: asyncio.Lock = field(default_factory=asyncio.Lock)
    slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_WORKING_AT_ONCE))

    def charge(self, seconds: float) -> None:
        now = time.monotonic()
        earned = min(self.credit + (now - self.seen) * _PROCESSOR_SHARE, _BURST)
        self.credit, self.seen = max(earned - seconds, -_MOST_DEBT), now

    def pause(self) -> float:
        """How long the next request must wait, if it must."""
        self.charge(0)
        # What a request costs is known only afterwards, so with little credit they go one by one.
        if self.working and 0 <= self.credit < _BURST / 2:
            return _POLL_SECONDS
        return -self.credit / _PROCESSOR_SHARE


class Shares:
    """The shares of one server. It is used from the event loop alone."""

    def __init__(self, max_requests: int, max_body_bytes: int) -> None:
        self._max_requests = max_requests
        self._largest_body = max(max_body_bytes, limits.HTTP_BODY_BYTES)
        self._by_user: OrderedDict[str | None, _Share] = OrderedDict()
        self._large: set[Ticket] = set()
        self.working = 0

    @asynccontextmanager
    async def admit(self, user: str | None) -> AsyncIterator["Ticket"]:
        """Wait until a request of `user`, or with None of an admin, may work."""
        share = self._share(user)
        if user is not None and share.open >= self._max_requests:
            await asyncio.sleep(0.25)  # Or a client that retries at once would take the processor.
            raise _too_many(f"You have your limit of {self._max_requests:,} open requests.")
        share.open += 1
        try:
            if user is not None:
                await self._wait_in_line(share)
            ticket = Ticket(self, user, share)
            try:
                yield ticket
            finally:
                ticket.close()
        finally:
            share.open -= 1

    def hold(self, ticket: "Ticket", size: int) -> None:
        """Make room in memory for a body of that size, or refuse it."""
        if size <= max(ticket.size, _SMALL_BODY):
            return
        others = self._large = {each for each in self._large if each.live and each is not ticket}
        own = sum(each.size for each in others if each.user == ticket.user)
        if ticket.user is not None and own + size > _BODIES_OF_A_USER * self._largest_body:
            raise _too_many("You have too many large requests under way.")
        if sum(each.size for each in others) + size > _BODIES_OF_THE_SERVER * self._largest_body:
            raise Refusal(503, "overloaded", "Too many large requests are under way. Try again.")
        ticket.size = size
        self._large.add(ticket)

    def _share(self, user: str | None) -> _Share:
        """The user's share. Those of users who have gone quiet are dropped on the way."""
        shares, quiet = self._by_user, time.monotonic() - _ACTIVE_SECONDS
        while shares and (oldest := shares[name := next(iter(shares))]).seen < quiet:
            del shares[name]
            if oldest.open:
                oldest.charge(0)
                shares[name] = oldest
        share = shares[user] = shares.pop(user) if user in shares else _Share()
        share.charge(0)
        return share

    async def _wait_in_line(self, share: _Share) -> None:
        try:
            async with asyncio.timeout(_LONGEST_WAIT), share.line:
                await share.slots.acquire()
                try:
                    while len(self._by_user) > 1 and (pause := share.pause()) > 0:
                        await asyncio.sleep(pause)
                except BaseException:
                    share.slots.release()
                    raise
        except TimeoutError:
            raise _too_many("This request has waited too long behind your others.") from None


class Ticket:
    """One open request."""

    def __init__(self, shares: Shares, user: str | None, share: _Share) -> None:
        self._shares, self.user, self._share = shares, user, share
        self.size = 0
        self.feed: Feed | None = None
        """The turn that it began, which keeps its message in memory."""
        self._open = self._working = True
        shares.working += 1
        share.working += 1
        self._began, self._among = time.process_time(), shares.working

    @property
    def live(self) -> bool:
        return self._open or (self.feed is not None and not self.feed.ended)

    def rest(self) -> None:
        """Say that the request now only waits, so that its user's next one may work."""
        if self._working:
            among = max(self._among, self._shares.working)
            self._share.charge((time.process_time() - self._began) / among)
            self._working = False
            self._shares.working -= 1
            self._share.working -= 1
            if self.user is not None:
                self._share.slots.release()

    def close(self) -> None:
        self.rest()
        self._open = False


def _too_many(reason: str) -> Refusal:
    return Refusal(429, "too_many_requests", f"{reason} Wait for some to end.")
