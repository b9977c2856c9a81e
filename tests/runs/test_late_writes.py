"""A tool that outlives its session or its user brings nothing back."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.agents import Gate, calling, echo, texts
from threadkeep import Agent, Message, NotFoundError, Store, Summarize, ToolCall, ToolContext, tool
from threadkeep.threads import Cancelled


def in_flight(session, late):
    """Start a tool. The function returned lets it call `late(context)`, and gives the outcome."""
    gate, ended, outcome = Gate(), threading.Event(), []

    def work(context: ToolContext) -> None:
        gate()
        try:
            outcome.append(late(context))
        except (Exception, Cancelled) as error:
            outcome.append(error)
        ended.set()

    def finish():
        gate.open()
        assert ended.wait(30)
        return outcome[0]

    Agent(calling(ToolCall("work")), tools=[work]).submit("go", session=session)
    gate.reached()
    return finish


def test_a_tool_in_flight_cannot_write_for_an_erased_user(store, open_store):
    ada = store.user("ada")
    writes = [
        lambda c: c.user.state.update({"k": 1}),
        lambda c: c.user.memory.add("Likes tea"),
        lambda c: c.user.artifacts.save("a.txt", b"tea"),
        lambda c: c.user.session("other").append(Message("user", "tea")),
        lambda c: c.store.user("ada").memory.add("Likes tea"),
        lambda c: ada.memory.add("Likes tea"),
        lambda c: asyncio.run(ada.memory.aadd("Likes tea")),
    ]
    tools = [in_flight(ada.session(), write) for write in writes]
    open_store().user("ada").erase()
    assert {type(finish()) for finish in tools} <= {NotFoundError, Cancelled}
    assert store.users() == []


@pytest.mark.parametrize("user", ["ada", None])
def test_a_tool_cannot_reach_a_newer_session_of_the_same_name(store, user):
    def meddle(context):
        old = context.session
        seen = old.messages(), dict(old.state), old.info(), old.events(), list(old.runs.list())
        old.clear()
        return seen, old.delete()

    session = (store.user(user) if user else store).session("s")
    finish = in_flight(session, meddle)
    session.delete()
    Agent(calling(), recall=False).run("new", session=session)
    session.state["k"] = "new"
    assert finish() == (([], {}, None, [], []), False)
    assert texts(session)[0] == "new"


def test_a_tool_may_erase_its_own_user_and_record_that(store):
    ended = threading.Event()

    @tool
    def close_account(context: ToolContext) -> None:
        context.user.erase()
        store.state["closed"] = 1
        ended.set()

    agent = Agent(calling(ToolCall("close_account")), tools=[close_account])
    agent.submit("go", session=store.user("ada").session())
    assert ended.wait(30)
    assert store.users() == []


WAYS_TO_THE_USER = {
    "user": lambda context: context.user,
    "store": lambda context: context.store.user("ada"),
    "session's store": lambda context: context.session.store.user("ada"),
    "user's store": lambda context: context.user.store.user("ada"),
}


@pytest.mark.parametrize("way", WAYS_TO_THE_USER)
@pytest.mark.parametrize("erased", [True, False])
def test_a_thread_that_a_tool_starts_cannot_write_for_an_erased_user(
    store, open_store, erased, way
):
    writes = [
        lambda user: user.state.update({"k": 1}),
        lambda user: user.memory.add("Likes tea"),
        lambda user: user.memory.entities.add("Tea"),
        lambda user: user.knowledge.add_text("Tea", id="tea"),
        lambda user: user.artifacts.save("a.txt", b"tea"),
        lambda user: user.session("other").append(Message("user", "tea")),
        lambda user: user.session("third").artifacts.save("a.txt", b"tea"),
        lambda user: Agent(echo()).run("tea", session=user.session()),
        lambda user: Agent(echo()).submit("tea", session=user.session(), start=False),
    ]

    def late(context):
        user = WAYS_TO_THE_USER[way](context)
        with ThreadPoolExecutor(1) as pool:
            return {type(pool.submit(write, user).exception()) for write in writes}

    finish = in_flight(store.user("ada").session(), late)
    if erased:
        open_store().user("ada").erase()
    assert finish() == {NotFoundError if erased else type(None)}
    assert len(store.users()) == (not erased)


def test_a_thread_that_the_instructions_start_cannot_write_for_an_erased_user(store, open_store):
    given = []

    def instructions(user, session):
        given.extend((user, session.store.user("ada")))
        return "Be brief."

    Agent(echo(), instructions=instructions).run("go", session=store.user("ada").session())
    open_store().user("ada").erase()
    for user in given:
        with pytest.raises(NotFoundError, match="Nothing was written"):
            user.state["seen"] = True
    assert (len(given), store.users()) == (2, [])


def test_a_run_that_a_tool_starts_outlives_the_tools_session(store):
    gate, handles = Gate(), []

    def report() -> str:
        gate()
        return "word " * 20_000  # Large enough to be set aside, which the run itself writes.

    def delegate(context: ToolContext) -> None:
        helper = Agent(calling(ToolCall("report")), tools=[report])
        handles.append(helper.submit("go", session=context.store.user("ada").session("job")))

    session = store.user("ada").session()
    Agent(calling(ToolCall("delegate")), tools=[delegate]).run("go", session=session)
    gate.reached()
    session.delete()
    gate.open()
    assert handles[0].wait(60).state == "succeeded"
    assert len(store.user("ada").session("job").artifacts.list()) == 1


@pytest.mark.parametrize("function", ["instructions", "approval rule", "summariser"])
def test_no_function_of_a_turn_writes_for_an_erased_user(store, open_store, function):
    ada, gate, ended = store.user("ada"), Gate(), threading.Event()

    def late(*_):
        try:
            gate()
            ada.state["seen"] = True
            return "text"
        finally:
            ended.set()

    options = {
        "instructions": {"instructions": late},
        "approval rule": {"tools": [tool(name="work", needs_approval=late)(lambda: 1)]},
        "summariser": {"history": Summarize(late), "context_budget": 2_000},
    }[function]
    session = ada.session()
    session.append(*(Message(role, "word " * 100) for role in ("user", "assistant") * 20))
    Agent(calling(ToolCall("work")), recall=False, **options).submit("go", session=session)
    gate.reached()
    open_store().user("ada").erase()
    gate.open()
    assert ended.wait(30)
    assert store.users() == []


def test_a_tool_may_write_to_another_database(store, tmp_path):
    def archive(context: ToolContext) -> str:
        context.user.export(tmp_path / "ada.zip")
        context.store.backup(tmp_path / "backup.db")
        with Store(tmp_path / "other.db", embedder=None) as other:
            return Agent(echo()).run("done", session=other.session()).text

    agent = Agent(calling(ToolCall("archive")), tools=[archive])
    assert agent.run("go", session=store.user("ada").session()).text == "DONE"


def test_the_guard_holds_in_any_store_of_its_database_whatever_others_erase(
    store, open_store, tmp_path
):
    def late(_):
        backup.user("ada").erase()  # Its session has the same number.
        open_store().user("ada").state["k"] = 1

    finish = in_flight(store.user("ada").session(), late)
    store.backup(tmp_path / "backup.db")
    store.user("ada").erase()
    with Store(tmp_path / "backup.db", embedder=None) as backup:
        assert isinstance(finish(), NotFoundError)
        assert store.users() == backup.users() == []
