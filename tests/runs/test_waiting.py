"""A run that waits holds no thread, and a timeout or a cancel ends any wait."""

import asyncio
import threading
import time
from contextlib import contextmanager

import pytest

from tests.support import crowds
from tests.support.agents import Gate, calling, echo, texts
from tests.support.programs import wait_until
from tests.support.providers import Say, serve
from threadkeep import (
    Agent,
    ConfigError,
    Delta,
    Message,
    ModelError,
    ModelResponse,
    Summarize,
    ToolCall,
    threads,
    tool,
)
from threadkeep.testing import FunctionModel

TURNS, MOST_THREADS = 60, 50


class OwnModel:
    name = "own"

    def __init__(self, answer):
        self._answer = answer

    async def respond(self, request, on_delta=None):
        text = await self._answer(request)
        if on_delta is not None:
            on_delta(Delta("text", text))
        return ModelResponse(Message("assistant", text))


@pytest.mark.parametrize(
    ("take_turn", "model"),
    [
        (crowds.by_arun, FunctionModel),
        (crowds.by_astream, OwnModel),
        (crowds.by_asubmit, FunctionModel),
        (crowds.by_worker, OwnModel),
    ],
)
def test_turns_that_wait_for_a_model_hold_no_thread(store, take_turn, model):
    before = threading.active_count()
    turns = crowds.wait_together(store, take_turn, TURNS, 0.05, workers=TURNS, model=model)
    crowd = asyncio.run(turns)
    assert (crowd.errors, crowd.lost_leases) == (0, 0)
    assert crowd.threads - before < MOST_THREADS


def test_turns_that_wait_for_a_tool_or_for_their_turn_hold_no_thread(store):
    async def main():
        arrived, go = [], asyncio.Event()

        async def fetch() -> str:
            arrived.append(None)
            await go.wait()
            return "fetched"

        agent = Agent(calling(ToolCall("fetch")), tools=[fetch], store=store, recall=False)
        names = [*map(str, range(TURNS)), *["shared"] * TURNS]
        turns = [asyncio.create_task(agent.arun("go", session=name)) for name in names]
        while len(arrived) <= TURNS or (await store.session("shared").astatus()).queued < TURNS - 1:
            await asyncio.sleep(0.02)
        threads = threading.active_count()
        go.set()
        assert {reply.text for reply in await asyncio.gather(*turns)} == {"fetched"}
        return threads

    before = threading.active_count()
    assert asyncio.run(main()) - before < MOST_THREADS


def test_turns_that_wait_for_a_provider_hold_no_thread():
    async def main():
        turns = [asyncio.create_task(crowds.by_astream(agent, None)) for _ in range(TURNS)]
        while len(server.requests) < TURNS:
            await asyncio.sleep(0.02)
        threads = ours()
        hold.set()
        await asyncio.gather(*turns, return_exceptions=True)
        return threads

    def ours():
        return sum(thread.name == "threadkeep" for thread in threading.enumerate())

    with serve("chat") as server:
        hold, agent, before = threading.Event(), Agent(server.model(retries=0)), ours()
        server.default = Say("word " * 20, cut_after=10, hold=hold)
        assert asyncio.run(asyncio.wait_for(main(), 60)) - before < MOST_THREADS


def test_async_code_that_the_pool_waits_for_may_use_the_pool(store):
    async def listen(event):
        await store.session("s").amessages()

    async def main():
        agent = Agent(echo(), store=store, recall=False)
        await asyncio.gather(*(agent.asubmit("hi", session=str(n), start=False) for n in range(40)))

    store.subscribe(listen)
    asyncio.run(asyncio.wait_for(main(), 60))


def test_a_blocking_turn_with_an_async_model_and_tool_works_inside_a_running_loop(store):
    async def ping() -> str:
        return "pong"

    async def answer(request):
        return "done" if request.messages[-1].role == "tool" else ToolCall("ping")

    async def main():
        agent = Agent(FunctionModel(answer), tools=[ping], store=store)
        return agent.run("1", session="s").text, agent.submit("2", session="s").wait(30).text

    assert asyncio.run(main()) == ("done", "done")


@contextmanager
def locked(other):
    """Another process holds the session "s"."""
    gate = Gate()

    def hold():
        with other._resources.db.write() as tx:
            tx.all("SELECT id FROM tk_sessions {for_update}")
            gate()

    (thread := threading.Thread(target=hold)).start()
    gate.reached()
    try:
        yield
    finally:
        gate.open()
        thread.join()


def test_a_timeout_ends_the_waits_for_a_lock_and_nothing_is_written(store, open_store):
    session, agent = store.session("s"), Agent(echo(), recall=False)
    session.append(Message("user", "first"))

    async def main():
        calls = [agent.arun("late", session=session) for _ in range(30)]
        calls += [session.aappend(Message("user", "late")) for _ in range(30)]
        timed = (asyncio.wait_for(call, 0.1) for call in calls)
        return await asyncio.gather(*timed, return_exceptions=True)

    with locked(open_store()):
        assert {type(outcome) for outcome in asyncio.run(main())} == {TimeoutError}
    assert texts(session) == ["first"] and not session.runs.list()


def test_a_turn_that_is_cancelled_behind_a_lock_returns_and_is_closed_later(open_store):
    store, other, gate = open_store(lease_seconds=600), open_store(), Gate()
    agent = Agent(FunctionModel(lambda _: gate() or "late"), store=store)

    async def main():
        turn = asyncio.create_task(agent.arun("hi", session="s"))
        await asyncio.to_thread(gate.reached)
        with locked(other):
            turn.cancel()
            await asyncio.wait([turn], timeout=20)
            assert turn.cancelled()

    asyncio.run(main())
    gate.open()
    wait_until(lambda: store.runs.list()[0].state == "cancelled")


@pytest.mark.parametrize("by_timeout", [True, False])
def test_a_caller_who_is_cancelled_too_late_gets_the_result(store, by_timeout):
    gate, seen = Gate(), []
    store.subscribe(lambda event: gate())

    async def submit(limit):
        async with limit:
            seen.append(await Agent(echo(), store=store).asubmit("hi", session="s", start=False))
        await asyncio.sleep(0.01)

    async def main():
        task = asyncio.create_task(submit(limit := asyncio.timeout(None)))
        await asyncio.to_thread(gate.reached)
        limit.reschedule(0) if by_timeout else task.cancel()
        await asyncio.sleep(0.02)
        gate.open()
        await asyncio.wait([task])
        assert task.cancelled() is not by_timeout

    asyncio.run(main())
    assert seen[0].status() == "queued"


def test_a_timeout_of_zero_is_refused():
    with pytest.raises(ConfigError, match="more than 0"):
        tool(name="f", timeout=0)(lambda: None)
    with pytest.raises(ConfigError, match="more than 0"):
        Agent(echo(), model_timeout=0)


@pytest.mark.parametrize("own_loop", [False, True])
def test_a_summariser_that_hangs_is_given_up(store, own_loop):
    gate, session = Gate(), store.session("s")
    session.append(*(Message(role, "Hello") for role in ("user", "assistant") * 6))
    history = Summarize(max_messages=4, keep_recent=2, summarizer=lambda *_: gate())
    began = time.monotonic()
    if own_loop:
        session.append(Message("user", "hi"))
        report = session.context.prepare(history=history, model_timeout=0.05).report
    else:
        agent = Agent(OwnModel(lambda _: asyncio.sleep(0, "ok")), history=history, model_timeout=1)
        report = agent.run("hi", session=session).context
    gate.open()
    assert time.monotonic() - began < 30 and "summary failed" in str(report)


def test_an_async_model_that_hangs_is_cancelled():
    stopped = threading.Event()

    async def never(request):
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    with pytest.raises(ModelError, match="did not answer"):
        Agent(OwnModel(never), model_timeout=0.2).run("hi")
    assert stopped.wait(30)


def test_work_that_was_refused_a_thread_never_runs_later(monkeypatch):
    def refuse(work):
        raise RuntimeError("can't start new thread")

    pool, ran = threads.Pool(1), []
    with monkeypatch.context() as patched, pytest.raises(RuntimeError):
        patched.setattr(threads, "_start_thread", refuse)
        threads.Task(lambda: ran.append("refused"), pool=pool)
    threads.Task(lambda: ran.append("next"), pool=pool).result()
    assert ran == ["next"]
