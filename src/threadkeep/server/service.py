"""What one server holds: the store, its agents, their workers and the turns under way."""

import asyncio
import logging
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from threadkeep import limits
from threadkeep.agent.agent import Agent
from threadkeep.errors import NotFoundError
from threadkeep.server.completions.deliveries import Deliveries
from threadkeep.server.feeds import Feed, Feeds
from threadkeep.server.problems import Refusal
from threadkeep.server.retention import keep_expiring
from threadkeep.server.shares import Shares, Ticket
from threadkeep.store.app import Store
from threadkeep.threads import Task

_WORKER_RUNS = 32
_SHARE_OF_ONE_USER = 0.1
_REQUESTS_BESIDE_TURNS = 100


class Service:
    def __init__(
        self,
        store: Store,
        agents: Mapping[str, Agent],
        *,
        work: bool,
        max_queued: int,
        max_turns: int,
        max_body_bytes: int,
        grace: float,
        retention: timedelta | None,
    ) -> None:
        self.store, self.agents, self.max_queued, self.grace = store, agents, max_queued, grace
        self.feeds = Feeds()
        self._turns_of_a_user = max(int(max_turns * _SHARE_OF_ONE_USER), 1)
        self.shares = Shares(self._turns_of_a_user + _REQUESTS_BESIDE_TURNS, max_body_bytes)
        self.deliveries = Deliveries(store._resources.db)
        self.admitting: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        """A lock for each request to /v1 that is being made a turn, which its retries share."""
        self._followers: Counter[str] = Counter()
        self.deadline: float | None = None
        """When a server that is shutting down stops waiting for its turns."""
        self._work, self._max_turns = work, max_turns
        self._stop = threading.Event()
        self._workers: list[Task[int]] = []
        self._retention = retention
        self._expiry: Task[None] | None = None

    def agent(self, name: str | None) -> Agent:
        """The agent of that name, or the first."""
        if name is not None and name not in self.agents:
            known = ", ".join(self.agents)
            raise NotFoundError(f"This server has no agent {name!r}. Use one of: {known}.")
        return self.agents[name or next(iter(self.agents))]

    def open_turn(self, ticket: Ticket) -> Feed:
        """Make room for one more turn of a user or an admin, or refuse it."""
        self.check_open()
        turns, user, share = self.feeds.under_way(), ticket.user, self._turns_of_a_user
        if len(turns) >= self._max_turns:
            message = f"The server has its limit of {self._max_turns:,} turns under way. Try again."
            raise Refusal(503, "overloaded", message)
        if user is not None and sum(feed.user == user for feed in turns) >= share:
            message = f"You have your limit of {share:,} turns under way. Wait for one to end."
            raise Refusal(429, "too_many_turns", message)
        ticket.feed = self.feeds.open(user)
        return ticket.feed

    def followers(self, run_id: str) -> int:
        """How many requests stream a run or wait for it."""
        return self._followers[run_id]

    def check_followers(self, run_id: str) -> None:
        if self._followers[run_id] >= limits.HTTP_RUN_FOLLOWERS:
            message = f"{run_id} has its limit of {limits.HTTP_RUN_FOLLOWERS} waiting requests."
            raise Refusal(429, "too_many_requests", f"{message} Close one.", run_id)

    @contextmanager
    def following(self, run_id: str) -> Iterator[None]:
        """Count a request that streams a run or waits for it, or refuse it."""
        self.check_followers(run_id)
        self._followers[run_id] += 1
        try:
            yield
        finally:
            self._followers[run_id] -= 1
            if not self._followers[run_id]:
                del self._followers[run_id]

    def check_open(self) -> None:
        if self.deadline is not None:
            raise Refusal(503, "shutting_down", "The server is shutting down. Try again.")

    def start(self) -> None:
        """Begin to take the runs that are queued or abandoned, and to expire old messages."""
        if self._retention is not None and self._expiry is None:
            self._expiry = Task(partial(keep_expiring, self.store, self._retention))
        if self._work and not self._workers:
            self._stop = threading.Event()
            self._workers = [
                Task(
                    partial(agent.work, self.store, concurrency=_WORKER_RUNS, stop=self._stop),
                    _report_failure,
                )
                for agent in self.agents.values()
            ]

    def wind_down(self) -> None:
        """Take no more turns, and give those under way their grace."""
        self.deadline = self.deadline or time.monotonic() + self.grace
        self._stop.set()
        if self._expiry is not None:
            self._expiry.cancellation.request()

    @property
    def out_of_time(self) -> bool:
        return self.deadline is not None and time.monotonic() >= self.deadline

    async def stop(self) -> None:
        """Wait for the turns under way. What outlasts the grace is left for another server."""
        self.wind_down()
        tasks: list[Task[Any]] = [*self._workers, *([self._expiry] if self._expiry else [])]
        while not self.out_of_time and (
            self.feeds.under_way() or not all(task.wait(0) for task in tasks)
        ):
            await asyncio.sleep(0.02)
        await self.deliveries.wait()
        for worker in self._workers:
            worker.cancellation.request()
        self._workers, self._expiry, self.deadline = [], None, None


def _report_failure(worker: Task[Any]) -> None:
    if isinstance(worker.error, Exception):
        logging.getLogger("threadkeep").warning("The server's worker stopped: %s", worker.error)
