"""Many turns that wait for an async model at the same time."""

import asyncio
import threading
import time
from contextlib import aclosing
from dataclasses import dataclass

from threadkeep import Agent
from threadkeep.testing import FunctionModel


async def by_arun(agent, session):
    return await agent.arun("Hello", session=session)


async def by_astream(agent, session):
    async with aclosing(agent.astream("Hello", session=session)) as events:
        return [event async for event in events][-1].reply


async def by_asubmit(agent, session):
    return await (await agent.asubmit("Hello", session=session)).await_()


async def by_worker(agent, session):
    return await (await agent.asubmit("Hello", session=session, start=False)).await_()


@dataclass
class Crowd:
    threads: int = 0
    """The most that the process had at any time."""
    errors: int = 0
    lost_leases: int = 0
    stall: float = 0.0
    """The longest time, in seconds, for which the event loop ran nothing else."""


async def wait_together(store, take_turn, count, hold, *, workers=0, model=None):
    """Take `count` turns. The model answers none until all have waited together for `hold` s.

    `workers` is the concurrency of a worker in the same process. `model` may wrap the waiting.
    """
    crowd, arrived, everyone, released = Crowd(), [], asyncio.Event(), asyncio.Event()

    async def wait(request):
        arrived.append(None)
        if len(arrived) == count:
            everyone.set()
        await released.wait()
        return "Hi there."

    async def release():
        await everyone.wait()
        await asyncio.sleep(hold)
        released.set()

    async def watch():
        while True:
            began = time.perf_counter()
            await asyncio.sleep(0.002)
            crowd.stall = max(crowd.stall, time.perf_counter() - began - 0.002)
            crowd.threads = max(crowd.threads, threading.active_count())

    agent, stop = Agent((model or FunctionModel)(wait), store=store), threading.Event()
    sessions = [store.user(f"user-{number}").session("s") for number in range(count)]
    helpers = [asyncio.create_task(watch()), asyncio.create_task(release())]
    worker = workers and asyncio.create_task(agent.awork(concurrency=workers, stop=stop))
    try:
        async with asyncio.timeout(hold + 240):
            turns = []
            for session in sessions:  # One at a time, as requests reach a server.
                turns.append(asyncio.create_task(take_turn(agent, session)))
                await asyncio.sleep(0)
            replies = await asyncio.gather(*turns, return_exceptions=True)
    finally:
        stop.set()
        for helper in helpers:
            helper.cancel()
        if worker:
            await worker
    crowd.errors = sum(getattr(reply, "text", None) != "Hi there." for reply in replies)
    kinds = [event.kind for session in sessions for event in session.events()]
    crowd.lost_leases = kinds.count("run_resumed")
    return crowd
