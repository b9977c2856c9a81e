"""Real clients hold a streamed conversation with a tool call, edit it, and are remembered.

The model is scripted. If THREADKEEP_TEST_MODEL_URL names a llama.cpp server, a real one runs too.
"""

import json
import os
from pathlib import Path

import openai
import pytest

from tests.support.agents import texts
from tests.support.node import run_node
from threadkeep import ToolCall
from threadkeep.models.provider import ProviderModel
from threadkeep.testing import FunctionModel

REAL_URL = os.environ.get("THREADKEEP_TEST_MODEL_URL", "").removesuffix("/v1")
SCRIPT = {
    "system": "Call a tool when you have one.",
    "cities": ["Paris", "Oslo"],
    "weather": "Sunny, 21 degrees.",
    "said": {
        "ask": "What is the weather in Paris? Use the tool.",
        "mistake": "My parrot is called Walrus.",
        "thanks": "Thank you.",
        "correction": "My parrot is called Kiwi.",
        "later": "What is my parrot called?",
    },
}


def scripted(request):
    if request.messages[-1].role == "user" and "weather" in request.question:
        return [ToolCall("get_weather", {"city": "Paris"})]
    return f"I have now read {len(request.messages)} of your messages."


class Watched:
    """Passes each request on to a model, and keeps it."""

    def __init__(self, model):
        self.name, self._model, self.requests = model.name, model, []

    def respond(self, request, on_delta=None):
        self.requests.append(request)
        return self._model.respond(request, on_delta)


def converse_in_python(url, key):
    chat, said = openai.OpenAI(base_url=url, api_key=key).chat.completions, SCRIPT["said"]
    parameters = {"type": "object", "properties": {"city": {"enum": SCRIPT["cities"]}}}
    weather = {"name": "get_weather", "description": "Get the weather in a city."}
    tools = [
        {
            "type": "function",
            "function": weather | {"parameters": parameters | {"required": ["city"]}},
        }
    ]

    def complete(history, **options):
        messages = [{"role": "system", "content": SCRIPT["system"]}, *history]
        with chat.stream(model="agent", messages=messages, **options) as stream:
            text = "".join(event.delta for event in stream if event.type == "content.delta")
            history.append(stream.current_completion_snapshot.choices[0].message)
        return text

    def say(history, content, **options):
        history.append({"role": "user", "content": content})
        text = complete(history, **options)
        for call in (calls := history[-1].tool_calls or ()):
            history.append({"role": "tool", "tool_call_id": call.id, "content": SCRIPT["weather"]})
        return text + complete(history) if calls else text

    answers = [say(history := [], said["ask"], tools=tools, tool_choice="required")]
    before_edit = [*history]
    answers += [say(history, said["mistake"]), say(history, said["thanks"])]
    return [*answers, say(before_edit, said["correction"]), say([], said["later"])]


@pytest.mark.parametrize("model", ["scripted", *["real"] * bool(REAL_URL)])
@pytest.mark.parametrize("client", ["openai-python", "openai-node", "ai-sdk", "ai-sdk-compatible"])
def test_a_client_calls_a_tool_edits_and_is_remembered(serve, db_url, tmp_path, client, model):
    real = f"openai-compatible:smol@{REAL_URL}/v1"
    watched = Watched(
        ProviderModel(real, temperature=0) if model == "real" else FunctionModel(scripted)
    )
    server = serve(watched, agent={"context_budget": 4000, "max_output_tokens": 32})
    url, key = f"{server.url}/v1", server.ada.headers["authorization"].split()[1]
    if client == "openai-python":
        answers = converse_in_python(url, key)
    else:
        variables = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": key, "SCRIPT": json.dumps(SCRIPT)}
        project = Path(__file__).with_name("clients")
        answers = json.loads(
            run_node(project, tmp_path / "node", "node", "converse.js", client, **variables)
        )

    ada, said = server.store.user("ada"), SCRIPT["said"]
    later, edited, first = (ada.session(info.id) for info in ada.sessions())
    ask, call, result, *rest = first.messages()
    assert (ask.text, call.tool_calls[0].name) == (said["ask"], "get_weather")
    assert (
        result.text == SCRIPT["weather"] and result.tool_results[0].call_id == call.tool_calls[0].id
    )
    assert [m.text for m in rest[-4:]] == [said["mistake"], answers[1], said["thanks"], answers[2]]
    assert texts(edited) == [*texts(first)[:-4], said["correction"], answers[3]]
    assert texts(later) == [said["later"], answers[4]] and all(answers[1:])
    *_, after_edit, anew = (" ".join(m.text for m in r.messages) for r in watched.requests)
    assert "Walrus" not in after_edit and said["correction"] in anew


def test_the_typescript_example_runs(serve, db_url, tmp_path):
    server, project = serve("extractive"), Path(__file__).parents[2] / "examples" / "typescript"
    token = server.ada.headers["authorization"].split()[1]
    variables = {"THREADKEEP_URL": server.url, "THREADKEEP_TOKEN": token}
    printed = run_node(project, tmp_path / "node", "npm", "start", **variables)
    assert "60 seconds" in printed and "exports.md" in printed and "(succeeded)" in printed
