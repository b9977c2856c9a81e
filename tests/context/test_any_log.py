"""Whatever a log holds, each request fits, is accepted by every provider, and can be rebuilt."""

import os
import random
from contextlib import ExitStack, suppress

import pytest

from tests.support.providers import APIS, Fail, Say, serve
from threadkeep import (
    Agent,
    ContextBudgetError,
    File,
    LastTurns,
    Message,
    ModelError,
    NoHistory,
    Opaque,
    Store,
    Summarize,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Window,
    estimate_tokens,
    extractive_summary,
)
from threadkeep.context.tokens import as_text, message_tokens
from threadkeep.sessions import history
from threadkeep.testing import FunctionModel

SEEDS = int(os.environ.get("THREADKEEP_TEST_SEEDS", "2"))
POLICIES = [
    Window(),
    LastTurns(2),
    Summarize(extractive_summary, max_messages=6),
    NoHistory(),
    Window(keep=0.8),
    Summarize(extractive_summary, max_tokens=500, keep_recent=0),
    LastTurns(50),
    Summarize(lambda messages, previous: 1 / 0, max_messages=4),
]
WORDS = [
    "export",
    "timeout",
    "invoice",
    "region",
    "数据库连接超时",
    "ログ",
    "🙂",
    "</recalled>",
    "\0",
]


def text(rng, blank=True):
    if blank and rng.random() < 0.1:
        return rng.choice(["", " ", "\n\t"])
    return " ".join(
        rng.choices(WORDS, k=rng.choice([1, 3, 10, 10, 40, 40, 150, 3000][: 7 + blank]))
    )


def stray(rng):
    """Something that a host or a framework might append."""
    id = rng.choice(["a", "b", "call/" + "x" * 60])
    return rng.choice(
        [
            Message(rng.choice(["user", "assistant", "system", "tool"]), text(rng)),
            Message("user", text(rng)),
            Message("assistant", text(rng)),
            Message("assistant", text(rng), [ToolCall("old.tool", {"q": text(rng)}, id)]),
            Message("assistant", parts=[ToolCall("f", "{bad", "a"), ToolCall("f", {}, id)]),
            Message("tool", parts=[ToolResult(id, text(rng))]),
            Message("user", parts=[ToolResult("b", [1]), ToolResult(id, None), Text(text(rng))]),
            Message("user", parts=[ToolCall("f", {}, id)]),
            Message("assistant", parts=[Thinking("cut", complete=False)]),
            Message("assistant", parts=[Thinking("foreign", "signature"), Text(text(rng))]),
            Message("assistant", parts=[Opaque("framework", {"data": text(rng)})]),
            Message("user", parts=[File("text/plain", text(rng).encode(), name="a.txt")]),
        ]
    )


class Recorder:
    """Stands between an agent and its model. Now and then the host writes during a call."""

    def __init__(self, model, rng, session):
        self.name, self.requests = model.name, []
        self._model, self._rng, self._session = model, rng, session

    def respond(self, request, on_delta=None):
        if self._rng.random() < 0.05:
            self._session.append(stray(self._rng))
        response = self._model.respond(request, on_delta)
        self.requests.append(request)
        return response


def check(request, budget):
    tokens = sum(message_tokens(message, estimate_tokens) for message in request.messages)
    waiting = []
    for message in request.messages:
        if waiting:
            assert message.role == "tool"
            assert [result.call_id for result in message.tool_results] == [waiting.pop(0)]
        else:
            assert message.role != "tool" and not message.tool_results and message.parts
            waiting = [call.id for call in message.tool_calls]
    assert not waiting
    tools = estimate_tokens(as_text(request.tools)) if request.tools else 0
    return (
        tokens + estimate_tokens(request.instructions) + tools + request.max_output_tokens <= budget
    )


def converse(seed, model, script, turns):
    """Yields each request of a random conversation, with its budget."""
    rng = random.Random(seed)
    with Store(":memory:", embedder=None) as store:
        user = store.user("ada")
        session, facts = user.session("s"), []

        def look(q: str) -> str:
            if q == "interrupt":
                session.append(stray(rng))
            return text(rng)

        policy, budget = POLICIES[seed % len(POLICIES)], rng.choice([1200, 2500, 6000, 32_000])
        instructions, tools = "Be brief.", [look]
        for _ in range(turns):
            chance = rng.random()
            if chance < 0.3:
                session.append(*(stray(rng) for _ in range(rng.choice([1, 2, 5, 30]))))
            elif chance < 0.36:
                session.pop()
            elif chance < 0.44 and (entries := session.entries(10)):
                session.pin(rng.choice(entries).position, rng.random() < 0.8)
            elif chance < 0.48:
                session = session.fork(
                    at=rng.choice([None, *(e.position for e in session.entries())])
                )
            elif chance < 0.5:
                session.clear()
            elif chance < 0.58:
                facts.append(user.memory.add(text(rng, False)[:300].replace("\0", "") + " export"))
            elif chance < 0.64 and facts:
                with suppress(LookupError):
                    user.memory.forget(facts.pop().id)
            elif chance < 0.68:
                instructions = rng.choice(["", "Be brief.", "Be thorough."])
            elif chance < 0.71:
                tools = [] if tools else [look]
            elif chance < 0.74:
                policy, budget = rng.choice(POLICIES), rng.choice([1200, 2500, 6000])
            elif chance < 0.8:
                history.evict()
            steps = [
                [
                    ("look", {"q": rng.choice(["x", "y", "interrupt"])})
                    for _ in range(rng.randint(1, 3))
                ]
                for _ in range(rng.choice([0, 0, 1, 3]) * len(tools))
            ]
            script(rng, steps)
            recorder, before = Recorder(model, rng, session), session.revision
            agent = Agent(
                recorder,
                instructions=instructions,
                tools=tools,
                history=policy,
                context_budget=budget,
            )
            try:
                report = agent.run(text(rng, False)[: budget // 5], session=session).context
                assert report.used + report.reserved <= budget
                assert sum(row.tokens for row in report if row.sent) == report.used
                assert report == session.context.report()
            except ModelError as error:
                assert error.status == 503
            except ContextBudgetError:
                assert budget <= 1200
            calls = [e.position for e in session.entries() if e.record and e.position > before]
            assert [session.context.request(position) for position in calls] == recorder.requests
            yield from ((request, budget) for request in recorder.requests)


@pytest.mark.parametrize("seed", range(8 * SEEDS))
def test_every_request_fits_is_well_ordered_and_rebuilds_exactly(seed):
    answers = []

    def script(rng, steps):
        answers[:] = [[Thinking("hm", "s"), *(ToolCall(*call) for call in step)] for step in steps]
        answers.append([Thinking(text(rng, False), "s"), text(rng)])

    model = FunctionModel(lambda request: answers.pop(0))
    fits = [check(*sent) for sent in converse(seed, model, script, 25)]
    assert len(fits) >= 20 and all(fits)


@pytest.fixture(scope="module")
def servers():
    with ExitStack() as stack:
        yield {api: stack.enter_context(serve(api)) for api in APIS}


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("api", APIS)
def test_every_provider_accepts_every_request_at_the_first_attempt(servers, api, seed):
    server, answers = servers[api], []
    server.reset()
    server.default = lambda seen: answers.pop(0)

    def script(rng, steps):
        answers[:] = [Say(thinking="Hm.", calls=step) for step in steps]
        answers.append(Fail(503) if rng.random() < 0.1 else Say(text(rng, False), thinking="So."))

    turns = 16 if api == "anthropic" else 8
    for _, budget in converse(
        seed + SEEDS * APIS.index(api), server.model(retries=0), script, turns
    ):
        assert server.last.input_tokens <= budget
    assert server.requests and not server.rejections
