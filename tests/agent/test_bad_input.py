import pytest

from tests.support.agents import echo
from threadkeep import Agent, File, Message, Store, Text, ThreadkeepError, tool


async def pieces():
    yield "one"


@pytest.mark.parametrize(
    ("cause", "mistake"),
    [
        ("`tools` .* must be a list", lambda _: Agent(echo(), tools=print)),
        ("must be a Store", lambda _: Agent(echo(), store="agent.db")),
        ("must be a Store", lambda _: Agent(echo()).resume("run_1_1", store="agent.db")),
        ("`files` .* must be a list", lambda _: Agent(echo()).run("hi", files=File("a/b", b"x"))),
        (
            "`messages` .* must be a list",
            lambda _: Agent(echo()).run("hi", messages=Message("user")),
        ),
        ("max_queued", lambda s: Agent(echo()).submit("hi", session=s.session(), max_queued="1")),
        ("parts must be a list", lambda _: Message("user", parts=Text("hi"))),
        ("must be a string or a path", lambda _: File.from_path(None)),
        ("not the path", lambda _: File.from_path("a\0")),
        ("`name` .* must be a string", lambda _: tool(name=3)(print)),
        ("`description` .* must be a string", lambda _: tool(description=3)(print)),
        ("async generator", lambda _: Agent(echo(), tools=[pieces])),
        ("output type", lambda _: Agent(echo(), output={"type": "object", "properties": {}})),
        ("output type", lambda _: Agent(echo(), output="a list of names")),
        ("audit_key", lambda _: Store(":memory:", audit_key=3)),
        ("Cannot open", lambda _: Store("~no-such-user/agent.db")),
        ("Cannot open", lambda _: Store("a\ud800.db")),
        ("position", lambda store: store.session().pin([], False)),
        ("expected_revision", lambda store: store.session().append(expected_revision="0")),
        ("timedelta", lambda store: store.runs.prune(30)),
    ],
)
def test_a_slip_gets_a_typed_error_that_names_it(cause, mistake):
    with Store(":memory:", embedder=None) as store, pytest.raises(ThreadkeepError, match=cause):
        mistake(store)
