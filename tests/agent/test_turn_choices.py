"""What one turn may choose for itself, in the library, in agent.toml, the command and the API."""

import asyncio
from pathlib import Path

import pytest

from tests.support.agents import Gate
from tests.support.cli import threadkeep
from tests.support.serving import client, ok, serving
from threadkeep import (
    Agent,
    ConfigError,
    InvalidInputError,
    Recall,
    RunError,
    SessionPausedError,
    ToolCall,
    tool,
)
from threadkeep.server import create_app
from threadkeep.testing import FunctionModel

ASK = "What is the parking code?"
SHOWING = FunctionModel(lambda r: " ".join(sorted(c.hit.text[-5:] for c in r.evidence)) or "none")
refund = tool(name="refund", needs_approval=True)(lambda: pytest.fail("It was not approved."))


def refunding(request):
    if request.question == "Refund":
        return ToolCall("refund")
    return " ".join(message.text for message in request.messages if message.role == "tool")


GREETING, REFUNDING = FunctionModel(lambda request: request.instructions), FunctionModel(refunding)


@pytest.fixture
def documents(store, tmp_path):
    for namespace, code in (("north", 1111), ("south", 2222)):
        (path := tmp_path / f"{namespace}.md").write_text(f"The parking code is {code}.")
        store.knowledge.add(path, namespace=namespace)


@pytest.mark.usefixtures("documents")
def test_a_turn_has_its_own_recall_options_wherever_it_runs(store):
    agent = Agent(SHOWING, store=store, recall=Recall(namespaces="north"))

    def ask(**options):
        handle = agent.submit(ASK, session=store.session(), start=False, **options)
        agent.work(until_idle=True)
        texts = {agent.run(ASK, session=s, **options).text for s in (store.session(), None)}
        assert texts == {handle.wait().text}
        return texts.pop()

    assert ask(recall={"namespaces": ("south",)}) == "2222."
    assert ask(recall={"max_items": 5}) == ask(recall=True) == ask() == "1111."
    assert ask(recall=Recall()) == "1111. 2222."
    assert ask(recall=False) == "none"


class Own:
    def retrieve(self, query, k, user): ...


@pytest.mark.parametrize(
    "recall", [{"memory": "false"}, {"items": 3}, {"max_items": 0}, Recall(retrievers=[Own()])]
)
def test_wrong_recall_options_are_refused_before_the_turn_is_stored(store, recall):
    with pytest.raises((InvalidInputError, ConfigError)):
        Agent(SHOWING, store=store).run(ASK, session="s", recall=recall)
    assert store.sessions() == []


def test_a_turn_that_turns_a_grounded_agents_recall_off_is_the_callers_mistake(store):
    with pytest.raises(InvalidInputError, match="grounded"):
        Agent(SHOWING, store=store, grounded=True).run(ASK, session="s", recall=False)


def test_instructions_may_be_a_function_of_the_user_and_the_session(store):
    async def later(user, session):
        return f"{user and user.id} {session and session.id}"

    model = FunctionModel(lambda request: request.instructions)
    for function in (later, lambda *both: later(*both)):
        agent, session = Agent(model, instructions=function), store.user("ada").session("s")
        assert asyncio.run(agent.arun("hi", session=session)).text == "ada s"
        assert session.context.request().instructions == "ada s"
        assert agent.run("hi", session=store.session("t")).text == "None t"
        assert agent.run("hi").text == "None None"


def test_instructions_that_fail_leave_the_turn_to_be_repeated_and_store_no_secret(store):
    def instructions(user, session):
        return session.state["hunter2"]

    agent = Agent(FunctionModel(lambda r: r.instructions), instructions=instructions, store=store)
    with pytest.raises(RunError, match="hunter2"):
        agent.run("hi", session="s", command_id="c")
    assert "hunter2" not in store.runs.list()[0].error
    store.session("s").state["hunter2"] = "Be kind."
    assert agent.run("hi", session="s", command_id="c").text == "Be kind."


def test_a_new_message_withdraws_a_pending_approval_only_if_the_host_allows(store):
    agent = Agent(FunctionModel(refunding), tools=[refund], store=store, if_paused="withdraw")
    paused, session = agent.run("Refund", session="s"), store.session("s")
    with pytest.raises(SessionPausedError):
        agent.run("Cancel that", session="s", if_paused="reject")
    assert "Not run: the user sent a new message" in agent.run("Cancel that", session="s").text
    assert store.runs.get(paused.run_id).status() == "cancelled"
    assert "approval_withdrawn" in [event.kind for event in session.events()]
    assert session.verify_audit().ok and not session.status().pending


def test_a_message_that_was_queued_before_the_pause_withdraws_too(store):
    gate = Gate()
    model = FunctionModel(lambda request: gate() or refunding(request))
    agent = Agent(model, tools=[refund], store=store)
    agent.submit("Refund", session="s")
    later = agent.submit("Cancel that", session="s", if_paused="withdraw")
    gate.open()
    assert "Not run" in later.wait(30).text


@pytest.mark.usefixtures("documents")
def test_over_http_a_user_may_only_narrow(store):
    agents = [
        Agent(SHOWING, name="open", store=store),
        Agent(SHOWING, name="north", store=store, recall=Recall(namespaces="north")),
        Agent(FunctionModel(refunding), name="refunds", store=store, tools=[refund]),
    ]
    with (
        serving(create_app(agents, grace=1)) as url,
        client(url, store.tokens.create("ada").secret) as ada,
        client(url, store.tokens.create(admin=True).secret) as admin,
    ):

        def post(who, agent, message=ASK, **body):
            return who.post("/api/chat", json={"message": message, "agent": agent, **body})

        south = {"namespaces": "south"}
        assert "1111" not in (text := ok(post(ada, "open", recall=south))["text"])
        assert "2222" in text
        assert ok(post(ada, "north", recall=False))["text"] == "none"
        assert ok(post(admin, "north", recall=south))["text"] == "2222."
        for wider in (south, {"namespaces": None}, {"min_relevance": 0}):
            assert post(ada, "north", recall=wider).status_code == 403
        assert post(admin, "north", recall={"items": 1}).status_code in (400, 422)

        ok(post(ada, "refunds", "Refund", session_id="s"))
        withdraw = {"session_id": "s", "if_paused": "withdraw"}
        assert post(ada, "refunds", "No", **withdraw).status_code == 403
        assert "Not run" in ok(post(admin, "refunds", "No", user="ada", **withdraw))["text"]


def test_the_agent_file_and_the_command_have_the_choices(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("choosing.py").write_text("def greet(user, session):\n    return f'Greet {user.id}.'")
    Path("agent.toml").write_text(f"""
embedder = "none"
[agents.showing]
model = "import:{__name__}:SHOWING"
[agents.greeting]
model = "import:{__name__}:GREETING"
instructions = "import:choosing:greet"
[agents.strict]
model = "import:{__name__}:REFUNDING"
tools = ["{__name__}:refund"]
[agents.lenient]
model = "import:{__name__}:REFUNDING"
tools = ["{__name__}:refund"]
if_paused = "withdraw"
""")
    threadkeep("memory add 'The parking code is 9912.'")
    assert "9912" in threadkeep("chat -s a", ASK).stdout
    assert threadkeep("chat -s b --recall off", ASK).stdout == "none\n"
    assert threadkeep("chat -s c --recall", '{"memory": false}', ASK).stdout == "none\n"
    assert "Greet ada." in threadkeep("chat hi --agent greeting --user ada").stdout
    for agent, flag in (("strict", "--withdraw"), ("lenient", "")):
        threadkeep(f"chat Refund --agent {agent} -s {agent}", code=6)
        assert "Not run" in threadkeep(f"chat No --agent {agent} -s {agent} {flag}").stdout
