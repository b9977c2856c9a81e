import asyncio
import threading
from dataclasses import dataclass
from datetime import date

import pytest

from tests.support.agents import calling, echo, texts
from threadkeep import (
    Agent,
    ConfigError,
    File,
    InvalidInputError,
    Message,
    ModelError,
    ModelResponse,
    StepLimitError,
    ToolCall,
    ToolContext,
    Usage,
    tool,
)
from threadkeep.testing import FunctionModel


def test_a_reopened_store_continues_the_conversation(open_store):
    agent = Agent(FunctionModel(lambda request: f"{len(request.messages)} messages"))
    agent.run("one", session=open_store().user("ada").session("s"))
    assert agent.run("two", session=open_store().user("ada").session("s")).text == "3 messages"
    assert agent.run("two", session=open_store().user("bob").session("s")).text == "1 messages"


def test_with_no_session_only_the_given_messages_are_known():
    agent = Agent(FunctionModel(lambda request: "|".join(m.text for m in request.messages)))
    first = agent.run("a")
    assert agent.run("b").text == "b"
    assert agent.run("b", messages=first.messages).text == "a|a|b"


def test_a_turn_with_no_tools_costs_two_commits(store, monkeypatch):
    db, commits = store._resources.db, []
    write = db.write
    monkeypatch.setattr(db, "write", lambda: commits.append(1) or write())
    Agent(echo(), recall=False).run("hi", session=store.session("s"))
    assert len(commits) == 2


def test_tool_calls_run_side_by_side_with_the_sessions_state(store):
    both = threading.Barrier(2, timeout=30)

    def meet(name: str, context: ToolContext) -> str:
        both.wait()
        context.state.modify("count", lambda count: count + 1, 0)
        return f"{context.user.id}:{name}"

    calls = ToolCall("meet", {"name": "a"}), ToolCall("meet", {"name": "b"})
    session = store.user("ada").session("s")
    assert Agent(calling(*calls), tools=[meet]).run("go", session=session).text == "ada:a ada:b"
    assert session.state["count"] == 2


def test_more_calls_than_run_at_once_all_finish(store):
    def double(n: int) -> int:
        return n * 2

    calls = [ToolCall("double", {"n": n}, id="same") for n in range(40)]
    reply = Agent(calling(*calls), tools=[double]).run("go", session=store.session("s"))
    assert reply.text.split() == [str(n * 2) for n in range(40)]


def test_arguments_arrive_as_their_types_and_results_leave_as_json():
    @dataclass
    class Trip:
        city: str
        day: date

    def book(trip: Trip, /, _id: int = 1, *, schema: str = "x") -> Trip:
        """Book a trip."""
        assert (_id, schema) == (7, "x")
        return Trip(trip.city, trip.day.replace(day=2))

    call = ToolCall("book", {"trip": {"city": "Oslo", "day": "2025-03-01"}, "_id": "7"})
    reply = Agent(calling(call), tools=[book]).run("go")
    assert reply.tool_results[0].content == {"city": "Oslo", "day": "2025-03-02"}
    spec = tool(book).spec
    assert (spec.description, spec.parameters["required"]) == ("Book a trip.", ["trip"])


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (ToolCall("half", {"n": "many"}), "n: Input should be a valid integer"),
        (ToolCall("half", {}), "n: Field required"),
        (ToolCall("half", {"n": 1, "context": 2}), "context: Extra inputs"),
        (ToolCall("half", '{"n": '), "Invalid JSON"),
        (ToolCall("halve", {"n": 1}), "no tool 'halve'"),
        (ToolCall("half", {"n": 0}), "ZeroDivisionError"),
    ],
)
def test_a_bad_call_goes_back_to_the_model_as_an_error(call, told):
    def half(n: int, context: ToolContext) -> float:
        return 1 / n

    reply = Agent(calling(call), tools=[half]).run("go")
    assert told in reply.text
    assert reply.tool_results[0].is_error


def test_a_method_can_be_a_tool():
    class Shop:
        stock = 3

        @tool(repeatable=True)
        def count(self) -> int:
            return self.stock

    assert Agent(calling(ToolCall("count")), tools=[Shop().count]).run("go").text == "3"


def test_tools_that_cannot_work_are_refused_at_once():
    def takes_a_lock(lock: threading.Thread) -> None: ...

    for tools, cause in [
        ([lambda: 1], "cannot name a tool"),
        ([takes_a_lock], "Cannot describe"),
        ([tool(name="a")(lambda: 1), tool(name="a")(lambda: 2)], "Two tools"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            Agent(echo(), tools=tools)


def test_async_tools_and_models_run_on_the_callers_loop(store):
    loops = []

    async def where() -> str:
        loops.append(asyncio.get_running_loop())
        return Agent(FunctionModel(model)).run("nested").text

    async def model(request):
        last = request.messages[-1]
        return ToolCall("where") if last.text == "go" else last.text

    async def main():
        agent = Agent(FunctionModel(model), tools=[where], store=store)
        replies = [await agent.arun("go", session="a"), agent.run("go", session="b")]
        return [reply.text for reply in replies], asyncio.get_running_loop()

    answers, loop = asyncio.run(main())
    assert answers == ["nested", "nested"]
    assert [seen is loop for seen in loops] == [True, False]


def test_the_step_limit_stops_a_loop_and_leaves_the_session_usable(store):
    looping = FunctionModel(lambda request: ToolCall("again"))
    agent = Agent(looping, tools=[tool(name="again")(lambda: "ok")], max_steps=3, store=store)
    with pytest.raises(StepLimitError, match="3 steps"):
        agent.run("go", session="s")
    assert texts(store.session("s")).count("ok") == 3
    assert Agent(echo(), store=store).run("next", session="s").text == "NEXT"


def test_a_slow_model_times_out(store):
    async def never(request):
        await asyncio.Event().wait()

    with pytest.raises(ModelError, match="within 0.05 s"):
        Agent(FunctionModel(never), model_timeout=0.05).run("hi", session=store.session("s"))
    assert not store.session("s").status().busy


def test_structured_output_is_parsed_also_when_a_command_is_repeated(store):
    agent = Agent(FunctionModel(lambda request: '{"value": [1, 2]}'), output=list[int], store=store)
    assert [agent.run("go", session="s", command_id="c").output for _ in "ab"] == [[1, 2]] * 2


def test_files_reach_the_model_from_the_user_and_from_tools(store):
    photo, chart, seen = File("image/png", b"\x89\0photo"), File("image/png", b"chart"), []

    def model(request):
        seen[:] = [part for m in request.messages for part in m.parts if isinstance(part, File)]
        return "done" if len(seen) > 1 else ToolCall("draw")

    agent = Agent(FunctionModel(model), tools=[tool(name="draw")(lambda: chart)], store=store)
    agent.run("", files=[photo], session="s")
    assert seen == [photo, chart]


def test_usage_adds_up_by_run_and_by_session(store):
    response = ModelResponse(Message("assistant", "ok"), Usage(100, 10, cached_tokens=50))
    agent = Agent(FunctionModel(lambda request: response), store=store)
    assert [agent.run("hi", session="s").usage.total_tokens for _ in "ab"] == [110, 110]
    assert store.session("s").usage == Usage(200, 20, 100, 0, requests=2)


@pytest.mark.parametrize(
    ("text", "options", "error"),
    [
        (" \n", {}, InvalidInputError),
        (None, {}, InvalidInputError),
        (Message("assistant", "hi"), {}, InvalidInputError),
        ("hi", {"session": 5}, InvalidInputError),
        ("hi", {"sesion": "s"}, InvalidInputError),
        ("hi", {"if_busy": "wait"}, InvalidInputError),
        ("hi", {"session": "s"}, ConfigError),
        ("hi", {"command_id": "c"}, ConfigError),
    ],
)
def test_a_bad_turn_is_refused_before_the_model_is_called(text, options, error):
    agent = Agent(FunctionModel(lambda request: pytest.fail("called")))
    for method in (agent.run, agent.stream):
        with pytest.raises(error):
            method(text, **options)


def test_streams_report_each_step_and_end_with_the_reply(store):
    agent = Agent(calling(ToolCall("f")), tools=[tool(name="f")(lambda: "a b")], store=store)

    async def collect():
        return [event async for event in agent.astream("hi", session="s")]

    for events in (list(agent.stream("hi", session="s")), asyncio.run(collect())):
        kinds = [event.kind for event in events]
        assert kinds == ["tool_call", "tool_result", "text", "text", "done"]
        assert "".join(event.text for event in events) == events[-1].reply.text == "a b"


def test_a_repeated_command_streams_its_stored_answer(store):
    agent = Agent(echo(), store=store)
    agent.run("a b", session="s", command_id="c")
    assert [event.text for event in agent.stream("a b", session="s", command_id="c")] == ["A B", ""]
