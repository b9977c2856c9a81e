import asyncio
import os
import signal
import threading

import pytest

from tests.support.agents import Gate, calling, echo, texts
from tests.support.programs import wait_until
from threadkeep import Agent, Delta, NotFoundError, Thinking, ToolCall, ToolContext, tool
from threadkeep.testing import FunctionModel


def next_turn_works(store):
    agent = Agent(echo(), store=store, recall=False)
    return agent.run("next", session="s", if_busy="reject").text == "NEXT"


class Pondering:
    """Streams the start of a thought, then waits."""

    name = "pondering"

    def __init__(self, gate):
        self._gate = gate

    def respond(self, request, on_delta=None):
        on_delta(Delta("thinking", "Let me"))
        self._gate()


def test_cancelling_from_another_store_frees_the_session_and_stops_the_tool(store, open_store):
    started, stopped = threading.Event(), threading.Event()

    def work(context: ToolContext) -> None:
        started.set()
        wait_until(lambda: context.cancelled)
        stopped.set()

    agent = Agent(calling(ToolCall("work")), tools=[work], store=open_store(lease_seconds=1))
    handle = agent.submit("go", session="s", command_id="c")
    assert started.wait(30)
    assert store.runs.get(handle.id).cancel()
    assert agent.run("go", session="s", command_id="c").state == "cancelled"
    assert next_turn_works(store)
    assert stopped.wait(30)


def test_closing_a_stream_cancels_the_run_and_keeps_the_fragment(store):
    gate = Gate()
    stream = Agent(Pondering(gate), store=store).stream("hi", session="s", command_id="c")
    assert next(stream).text == "Let me"
    stream.close()
    gate.open()
    assert store.runs.list()[0].state == "cancelled"
    assert store.session("s").messages()[-1].parts == (Thinking("Let me", complete=False),)
    assert Agent(echo(), store=store).run("hi", session="s", command_id="c").text == "HI"
    assert texts(store.session("s")) == ["hi", "HI"]


@pytest.mark.parametrize("streamed", [False, True])
def test_cancelling_an_async_caller_cancels_its_model_and_frees_the_session(store, streamed):
    async def main():
        asked, stopped = asyncio.Event(), asyncio.Event()

        async def never(request):
            asked.set()
            try:
                await asyncio.Event().wait()
            finally:
                stopped.set()

        async def consume():
            return [event async for event in agent.astream("hi", session="s")]

        agent = Agent(FunctionModel(never), store=store)
        task = asyncio.create_task(consume() if streamed else agent.arun("hi", session="s"))
        await asked.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert next_turn_works(store)
        await stopped.wait()

    asyncio.run(main())


def test_ctrl_c_during_a_tool_leaves_its_outcome_unknown_and_the_session_free(store):
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread receives signals")
    gate = Gate()

    def interrupt() -> None:
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        gate()

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            agent = Agent(calling(ToolCall("interrupt")), tools=[interrupt], store=store)
            agent.run("go", session="s")
    finally:
        signal.signal(signal.SIGINT, previous)
        gate.open()
    assert next_turn_works(store)
    assert store.session("s").status().pending[0].tool == "interrupt"


def test_a_cancelled_queued_turn_never_enters_the_log(store):
    Agent(echo(), store=store).submit("never", session="s", start=False).cancel()
    assert next_turn_works(store)
    assert texts(store.session("s")) == ["next", "NEXT"]


def test_a_run_cannot_bring_its_deleted_session_back(store):
    def vanish(context: ToolContext) -> None:
        context.session.delete()
        context.state["late"] = "write"

    with pytest.raises(NotFoundError, match="deleted"):
        Agent(calling(ToolCall("vanish")), tools=[vanish], store=store).run("go", session="s")
    assert store.sessions() == []


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_an_agent_with_async_tools_works_after_a_fork(store):
    async def ping() -> str:
        return "pong"

    agent = Agent(calling(ToolCall("ping")), tools=[tool(ping)], store=store)
    agent.run("parent", session="s")
    if (child := os.fork()) == 0:
        try:
            agent.run("child", session="s")
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert texts(store.session("s")).count("pong") == 4
