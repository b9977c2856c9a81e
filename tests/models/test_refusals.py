"""What each provider really answers when it refuses, and what an agent then does."""

import json

import pytest
from pydantic import create_model

from tests.support.providers import Fail, Say
from threadkeep import Agent, Message, ModelRequest
from threadkeep.errors import ContextOverflowError, ModelError

REQUEST = ModelRequest(messages=[Message("user", "Hello")], max_output_tokens=4000)


@pytest.mark.parametrize(
    ("api", "message"),
    [
        ("compatible", "Please reduce the length of the messages or completion."),  # Groq
        ("compatible", "prompt too long; exceeded max context length by 812 tokens"),  # Ollama
        ("compatible", "the input length exceeds the context length"),  # Ollama
        ("compatible", "This model's maximum context length is 8192 tokens."),  # vLLM
        ("anthropic", "input length and `max_tokens` exceed context limit: 199000 + 4000 > 200000"),
    ],
)
def test_overflow_is_recognised_in_each_servers_words(server, message, on_delta):
    with pytest.raises(ContextOverflowError):
        server.script(Fail(400, message)).model().respond(REQUEST, on_delta)


@pytest.mark.parametrize(
    ("api", "fail"),
    [
        ("responses", Fail(429, code="credit_balance_exhausted")),
        ("responses", Fail(429, code="organization_spend_limit_exceeded")),
        ("chat", Fail(400, code="billing_hard_limit_reached")),
        ("compatible", Fail(402, "Insufficient Balance")),
        ("anthropic", Fail(400, "Your credit balance is too low to access the Anthropic API.")),
        ("anthropic", Fail(400, "You have reached your specified workspace API usage limits.")),
    ],
)
def test_exhausted_credit_is_named_not_retried_and_can_be_resumed(server, fail):
    with pytest.raises(ModelError, match="quota is used up") as raised:
        server.script(fail).model().respond(REQUEST)
    assert (raised.value.retryable, len(server.requests)) == (True, 1)


@pytest.mark.parametrize("api", ["responses"])
def test_reasoning_of_another_account_is_dropped_once_and_for_all(server, store, monkeypatch):
    agent, session = Agent(server.model(), recall=False), store.session("s")
    server.default = Say("Fine.", thinking="Hm.")
    agent.run("One", session=session)
    monkeypatch.setattr(server, "account", "another")
    assert [agent.run(text, session=session).text for text in ("Two", "Three")] == ["Fine."] * 2
    assert len(server.rejections) == 1
    assert server.last.text.count('encrypted_content": "') == 1


@pytest.mark.parametrize("api", ["gemini"])
def test_a_signature_that_gemini_cannot_read_does_not_block_the_session(server, store):
    agent, session = Agent(server.model(), recall=False), store.session("s")
    server.script(Say("Fine.", thinking="Hm."))
    agent.run("One", session=session)
    corrupted = Fail(400, "Corrupted thought signature.")
    server.default = lambda seen: corrupted if "thoughtSignature" in seen.text else "Again."
    assert agent.run("Two", session=session).text == "Again."


@pytest.mark.parametrize("api", ["anthropic", "bedrock"])
class TestClaude:
    @pytest.mark.parametrize(("field", "count"), [((int | None, ...), 17), ((int, 0), 25)])
    def test_a_type_too_wide_for_strict_mode_is_described_instead(self, server, field, count):
        answer = {f"field_{n}": n for n in range(count)}
        wide = create_model("Wide", **dict.fromkeys(answer, field))
        server.script(f"Here it is: {json.dumps(answer)}")
        assert Agent(server.model(), output=wide).run("Fill it in").output == wide(**answer)
        assert (len(server.requests), "json_schema" in server.last.text) == (1, False)

    def test_a_schema_that_it_cannot_compile_is_described_from_then_on(self, server):
        refusal = Fail(400, "The compiled grammar is too large, which would cause problems.")
        server.default = lambda seen: refusal if "json_schema" in seen.text else '{"deep": 1}'
        agent = Agent(server.model(), output=create_model("Deep", deep=(int, ...)))
        assert [agent.run("Go").output.deep for _ in range(2)] == [1, 1]
        assert len(server.requests) == 3

    @pytest.mark.filterwarnings("ignore:Model .* is deprecated")
    def test_high_effort_gets_its_whole_budget_beside_the_answer(self, server, monkeypatch):
        older = server.model_name.replace("haiku-5-5", "sonnet-4-6").replace("4-6", "4-5")
        monkeypatch.setattr(server, "model_name", older)
        Agent(server.model(thinking="high")).run("Think")
        assert '"budget_tokens": 16384' in server.last.text
        assert ": 20384" in server.last.text


@pytest.mark.parametrize("api", ["responses", "anthropic", "gemini"])
def test_thinking_does_not_take_the_answers_room(server):
    server.model(thinking="high").respond(REQUEST)
    assert ": 20384" in server.last.text
    server.model(thinking="high", settings={"max_tokens": 5000}).respond(REQUEST)
    assert ": 5000" in server.last.text
