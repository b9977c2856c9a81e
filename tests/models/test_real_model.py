"""The plumbing against a real model. THREADKEEP_TEST_MODEL_URL names a llama.cpp server."""

import json
import os
from dataclasses import dataclass

import pytest

from threadkeep import Agent, File, Message, ModelRequest, ToolResult, ToolSpec
from threadkeep.errors import ContextOverflowError
from threadkeep.models.provider import ProviderModel

URL = os.environ.get("THREADKEEP_TEST_MODEL_URL", "").removesuffix("/v1")
pytestmark = pytest.mark.skipif(not URL, reason="THREADKEEP_TEST_MODEL_URL is not set")

QUESTION = [Message("user", "What is the capital of France?")]
WEATHER = ToolSpec(
    "get_weather",
    "Get the weather in a city.",
    {"type": "object", "properties": {"city": {"enum": ["Paris", "Oslo"]}}, "required": ["city"]},
)


@dataclass
class Verdict:
    yes: bool


def real(prefix, **options):
    url = URL if prefix == "anthropic" else URL + "/v1"
    return ProviderModel(f"{prefix}:smol@{url}", temperature=0, **options)


@pytest.fixture(params=["openai-compatible", "ollama", "openai", "openai-responses", "anthropic"])
def prefix(request):
    return request.param


def test_it_streams_what_it_answers_and_reports_cached_tokens(prefix):
    request, deltas = ModelRequest(messages=QUESTION, max_output_tokens=12), []
    blocking, streamed = real(prefix).respond(request), real(prefix).respond(request, deltas.append)
    assert "Paris" in blocking.message.text
    assert "".join(delta.text for delta in deltas) == streamed.message.text == blocking.message.text
    assert (
        streamed.usage.input_tokens
        == blocking.usage.input_tokens
        > streamed.usage.cached_tokens
        > 0
    )


def test_it_reports_running_out_of_output(prefix, on_delta):
    request = ModelRequest(messages=QUESTION, max_output_tokens=2)
    assert real(prefix).respond(request, on_delta).truncated


def test_it_calls_a_tool_and_takes_its_result(prefix):
    history = [Message("user", "What is the weather in Paris? Use the tool.")]
    request = ModelRequest(messages=history, tools=[WEATHER], max_output_tokens=80)
    message = real(prefix, settings={"tool_choice": "required"}).respond(request).message
    assert message.tool_calls[0].name == "get_weather"
    assert "city" in message.tool_calls[0].arguments
    history += [
        message,
        *(Message("tool", parts=[ToolResult(c.id, "Sun")]) for c in message.tool_calls),
    ]
    assert real(prefix).respond(request).message.parts


@pytest.mark.parametrize("tools", [[], [WEATHER]])
def test_it_gives_structured_output(tools):
    schema = {"type": "object", "properties": {"yes": {"type": "boolean"}}, "required": ["yes"]}
    request = ModelRequest(
        messages=[Message("user", "Is Paris in France?")],
        tools=tools,
        output_schema=schema,
        max_output_tokens=200,
    )
    message = real("openai-compatible").respond(request).message
    assert message.tool_calls or "yes" in json.loads(message.text)


def test_an_agent_gets_a_typed_answer():
    assert isinstance(Agent(real("ollama"), output=Verdict).run("Is Paris big?").output, Verdict)


def test_its_overflow_is_recognised(prefix, on_delta):
    with pytest.raises(ContextOverflowError):
        real(prefix).respond(ModelRequest(messages=[Message("user", "word " * 50_000)]), on_delta)


def test_an_image_that_it_cannot_see_does_not_end_the_session(prefix):
    history = [Message("user", "Look", [File("image/png", b"\x89PNG")]), *QUESTION]
    assert real(prefix).respond(ModelRequest(messages=history, max_output_tokens=8)).message.text
