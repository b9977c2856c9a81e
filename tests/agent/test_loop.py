import asyncio
import threading

from threadkeep import Agent, Question, ToolCall, ToolContext, tool
from threadkeep.testing import FunctionModel


def calling(*calls):
    """Makes the calls, then answers with their results."""

    def answer(request):
        if request.messages[-1].role != "tool":
            return list(calls)
        return " ".join(m.text for m in request.messages if m.role == "tool")

    return FunctionModel(answer)


def test_a_reopened_store_continues_the_conversation(open_store):
    agent = Agent(FunctionModel(lambda request: f"{len(request.messages)} messages"))
    agent.run("one", session=open_store().user("ada").session("s"))
    assert agent.run("two", session=open_store().user("ada").session("s")).text == "3 messages"


def test_tool_calls_run_side_by_side(store):
    both = threading.Barrier(2, timeout=10)

    def meet(name: str, context: ToolContext) -> str:
        both.wait()
        context.state.modify("count", lambda count: count + 1, 0)
        return name

    calls = ToolCall("meet", {"name": "a"}), ToolCall("meet", {"name": "b"})
    reply = Agent(calling(*calls), tools=[meet]).run("go", session=store.session("s"))
    assert sorted(result.content for result in reply.tool_results) == ["a", "b"]
    assert store.session("s").state["count"] == 2


def test_an_approved_call_runs_after_a_restart(open_store):
    @tool(needs_approval=lambda amount: amount > 100)
    async def refund(amount: int) -> str:
        return f"refunded {amount}"

    agent = Agent(calling(ToolCall("refund", {"amount": 500})), tools=[refund])
    paused = agent.run("refund me", session=open_store().session("s"))
    assert paused.state == "needs_approval"
    later = open_store()
    later.runs.get(paused.run_id).approve()
    assert agent.resume(paused.run_id, store=later).text == "refunded 500"
    assert later.session("s").verify_audit().ok


def test_the_next_message_answers_a_question(store):
    def ask() -> Question:
        return Question("Which account?")

    agent = Agent(calling(ToolCall("ask")), tools=[ask], store=store)
    assert agent.run("pay", session="s").text == "Which account?"
    assert agent.run("savings", session="s").text == "savings"


def test_streams_end_with_the_reply(store):
    agent = Agent(FunctionModel(lambda request: "a b c"), store=store)

    async def collect():
        return [event async for event in agent.astream("hi", session="s")]

    for events in (list(agent.stream("hi", session="s")), asyncio.run(collect())):
        assert [event.text for event in events[:-1]] == ["a ", "b ", "c"]
        assert events[-1].reply.text == "a b c"


def test_a_worker_takes_queued_turns_in_order(store):
    agent = Agent(FunctionModel(lambda request: request.messages[-1].text.upper()), store=store)
    handles = [agent.submit(text, session="s", start=False) for text in "abc"]
    assert agent.work(until_idle=True) == 3
    assert [handle.wait(0).text for handle in handles] == ["A", "B", "C"]
    assert "".join(message.text for message in store.session("s").messages()) == "aAbBcC"
