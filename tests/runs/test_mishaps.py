"""Errors and interruptions at awkward moments lose no result, and leave nobody waiting."""

import asyncio
import sys
import threading
from contextlib import contextmanager

import pytest

from tests.support.agents import Gate, calling, echo, texts
from tests.support.programs import wait_until
from threadkeep import (
    Agent,
    AgentChangedError,
    ModelError,
    Question,
    RunError,
    StorageUnavailableError,
    ToolCall,
    tool,
)
from threadkeep.aio import awaitable
from threadkeep.testing import FunctionModel
from threadkeep.threads import Cancelled, current_cancellation


def fail_next_write(store, error, *, committed):
    """Make the next write of anything but a lease raise, before or after its commit."""
    db = store._resources.db
    write = db.write

    @contextmanager
    def failing():
        with write() as tx:
            yield tx
            if not tx.after_commit:
                return
            db.write = write
            if not committed:
                raise error
        raise error

    db.write = failing


@pytest.mark.parametrize("committed", [False, True])
def test_a_tools_result_outlasts_a_short_outage_and_is_saved_once(store, committed):
    def send() -> str:
        fail_next_write(store, StorageUnavailableError("down"), committed=committed)
        return "sent"

    reply = Agent(calling(ToolCall("send")), tools=[send], store=store).run("go", session="s")
    assert (
        texts(store.session("s")) == [m.text for m in reply.messages] == ["go", "", "sent", "sent"]
    )
    assert store.session("s").verify_audit().ok


@pytest.mark.parametrize("committed", [False, True])
def test_ctrl_c_while_a_result_is_being_saved_keeps_it_once(store, committed):
    def send() -> str:
        fail_next_write(store, KeyboardInterrupt(), committed=committed)
        return "sent"

    with pytest.raises(KeyboardInterrupt):
        Agent(calling(ToolCall("send")), tools=[send], store=store).run("go", session="s")
    assert texts(store.session("s")) == ["go", "", "sent"]
    assert store.session("s").status().pending == ()


def test_a_call_that_was_cancelled_before_it_began_is_not_left_unknown(store):
    agent = Agent(calling(ToolCall("f")), tools=[tool(name="f")(lambda: "ran")], store=store)
    store.subscribe(lambda e: e.kind == "tool_started" and current_cancellation().request())
    with pytest.raises(Cancelled):
        list(agent.stream("go", session="s"))
    assert "not carried out" in texts(store.session("s"))[-1]
    assert store.session("s").status().pending == ()


def test_ctrl_c_as_a_turn_is_admitted_frees_the_session_at_once(store):
    agent = Agent(echo(), store=store, recall=False)
    fail_next_write(store, KeyboardInterrupt(), committed=True)
    with pytest.raises(KeyboardInterrupt):
        agent.run("hi", session="s", command_id="c")
    assert not store.session("s").status().busy
    assert agent.run("hi", session="s", command_id="c").text == "HI"


def test_a_submitted_run_goes_on_when_the_database_is_back(store):
    outages = [StorageUnavailableError("down")]

    def answer(request):
        if outages:
            fail_next_write(store, outages.pop(), committed=False)
        return "done"

    handle = Agent(FunctionModel(answer), store=store).submit("go", session="s")
    assert handle.wait(30).text == "done"
    assert texts(store.session("s")) == ["go", "done"]


def test_an_unexpected_error_fails_the_run_and_it_can_be_resumed(store, monkeypatch):
    agent = Agent(echo(), store=store)
    with monkeypatch.context() as broken:
        broken.setattr("threadkeep.agent.model_calls.respond", lambda *_: 1 // 0)
        assert agent.submit("hi", session="s", command_id="c").wait(30).state == "failed"
        with pytest.raises(RunError, match="ZeroDivisionError"):
            agent.run("hi", session="s", command_id="c")
    assert agent.run("hi", session="s", command_id="c").text == "HI"


def test_on_event_may_be_async_and_its_errors_do_not_touch_the_run(store):
    kinds = []

    async def listen(event):
        kinds.append(event.kind)
        raise OSError("the socket closed")

    agent = Agent(calling(ToolCall("f")), tools=[tool(name="f")(lambda: "ran")], store=store)
    assert agent.submit("go", session="s", on_event=listen).wait(30).text == "ran"
    wait_until(lambda: "done" in kinds)


def test_a_tool_that_exits_is_an_error_for_the_model():
    async def leave() -> None:
        sys.exit(2)

    tools = [leave, tool(name="quit")(lambda: sys.exit(2))]
    reply = Agent(calling(ToolCall("leave"), ToolCall("quit")), tools=tools).run("go")
    assert [result.is_error for result in reply.tool_results] == [True, True]


def test_an_answer_to_a_changed_agent_is_kept_and_the_advice_works(store):
    options = {"tools": [tool(name="ask")(lambda: Question("Which?"))], "store": store}
    run_id = Agent(calling(ToolCall("ask")), **options).run("go", session="s").run_id
    changed = Agent(calling(ToolCall("ask")), instructions="New.", **options)
    with pytest.raises(AgentChangedError, match="allow_changes"):
        changed.run("the blue one", session="s")
    assert changed.resume(run_id, allow_changes=True).text == "the blue one"


def test_waiting_on_a_run_that_a_changed_agent_refuses_says_so(store):
    options = {"tools": [tool(name="f", needs_approval=True)(lambda: "ran")], "store": store}
    run_id = Agent(calling(ToolCall("f")), **options).run("go", session="s").run_id
    handle = Agent(calling(ToolCall("f")), instructions="New.", **options).handle(run_id)
    handle.approve()
    with pytest.raises(AgentChangedError):
        handle.wait(30)


def interrupted_in_a_call(store, gate):
    """A run whose stream was closed while `send` was under way."""
    send = tool(name="send")(lambda to: gate())
    agent = Agent(calling(ToolCall("send", {"to": "secret"})), tools=[send], store=store)
    stream = agent.stream("go", session="s", command_id="c")
    next(stream)
    gate.reached()
    stream.close()
    gate.open()
    return agent


def test_an_interrupted_run_resumes_after_its_call_is_settled(store):
    agent = interrupted_in_a_call(store, Gate())
    (call,) = store.session("s").status().pending
    store.runs.get(call.run_id).reconcile("sent")
    after = Agent(FunctionModel(lambda _: "done"), tools=agent._spec.tools.values(), store=store)
    assert after.run("go", session="s", command_id="c").text == "done"


def test_clearing_erases_the_text_in_errors_and_unsettled_calls_but_still_guards_them(store):
    def refuse(request):
        raise ModelError(f"Refused: {request.messages[-1].text}")

    agent, session = interrupted_in_a_call(store, Gate()), store.session("s")
    with pytest.raises(ModelError):
        Agent(FunctionModel(refuse)).run("secret", session=session)
    assert "secret" in repr(session.status()) and "secret" in repr(session.runs.list())
    session.clear()
    assert "secret" not in repr((session.status(), session.runs.list(), session.events()))
    assert "Not run" in agent.run("again", session=session).text


def test_repeating_a_command_whose_message_was_cleared_does_not_jam_the_session(store):
    gate, agent = Gate(), Agent(echo(), store=store)
    ahead = Agent(FunctionModel(lambda _: gate() or "ok"), store=store).submit("1", session="s")

    async def give_up_in_the_queue():
        task = asyncio.create_task(agent.arun("2", session="s", command_id="c"))
        await awaitable(wait_until)(lambda: store.session("s").status().queued)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(give_up_in_the_queue())
    gate.open()
    ahead.wait()
    store.session("s").clear()
    assert agent.submit("2", session="s", command_id="c", start=False).status() == "cancelled"
    assert agent.run("3", session="s").text == "3"


def test_a_caller_who_is_cancelled_twice_still_waits_for_the_call_to_end():
    gate, ended = Gate(), threading.Event()

    async def main():
        task = asyncio.create_task(awaitable(lambda: (gate(), ended.set()))())
        await asyncio.to_thread(gate.reached)
        for _ in range(3):
            await asyncio.sleep(0.01)
            task.cancel()
        await asyncio.sleep(0.01)
        assert not task.done()
        gate.open()
        await asyncio.wait([task])
        assert task.cancelled() and ended.is_set()

    asyncio.run(main())


def test_a_set_in_another_order_is_the_same_call():
    @tool
    def notify(users: set[int]) -> None: ...

    check = notify.parameters.check
    assert check({"users": [0, 8]}).canonical == check({"users": [8, 0]}).canonical


def test_a_tool_that_would_wait_for_its_own_session_is_refused_at_once(store):
    helper = Agent(echo(), name="helper", store=store, recall=False)

    def delegate(session: str) -> str:
        return helper.run("sub", session=session).text

    calls = ToolCall("delegate", {"session": "s"}), ToolCall("delegate", {"session": "other"})
    reply = Agent(calling(*calls), tools=[delegate], store=store).run("go", session="s")
    assert "cannot wait for a later turn" in reply.text and "SUB" in reply.text
    assert helper.run("after", session="s").text == "AFTER"


def test_a_listener_may_be_async_and_may_be_stopped_twice(store):
    kinds = []

    async def listen(event):
        kinds.append(event.kind)

    stop, agent = store.subscribe(listen), Agent(echo(), store=store)
    agent.run("1", session="s")
    stop()
    stop()
    agent.run("2", session="s")
    assert kinds.count("run_finished") == 1


def test_ctrl_c_as_a_stranded_turn_is_claimed_leaves_that_turn_to_be_run(store):
    agent = Agent(echo(), store=store, recall=False)
    stranded = agent.submit("first", session="s", start=False)
    fail_next_write(store, KeyboardInterrupt(), committed=True)
    with pytest.raises(KeyboardInterrupt):
        agent.run("second", session="s")
    assert agent.resume(stranded.id).text == "FIRST"
    assert not store.session("s").status().busy


def test_a_model_that_returns_no_response_fails_the_run(store):
    class Careless:
        name = "careless"

        def respond(self, request, on_delta=None):
            return "hello"

    with pytest.raises(ModelError, match="returned a str"):
        Agent(Careless(), store=store).run("hi", session="s")
    assert not store.session("s").status().busy
