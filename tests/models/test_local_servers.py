"""A local server reads all that a request's record says was sent."""

import os

import httpx2
import pytest

from tests.support.providers import serve
from threadkeep import Agent, Message, ModelRequest, ProviderModel, Store, to_openai
from threadkeep.errors import ContextOverflowError
from threadkeep.models.adapter.local_servers import may_cut_requests
from threadkeep.models.endpoints import find_endpoint

SERVERS = [
    ("ollama", "ollama:local"),
    ("ollama", "openai-compatible:local"),
    ("ollama", "openai:local"),
    ("lm-studio", "openai-compatible:local"),
    ("koboldcpp", "openai-compatible:local"),
]


def history(turns, text="word " * 150):
    return [Message(("user", "assistant")[n % 2], f"Note {n}: {text}") for n in range(turns * 2)]


@pytest.mark.parametrize(("kind", "name"), SERVERS)
def test_a_long_conversation_is_fitted_to_what_the_server_holds(kind, name, store):
    session = store.session("s")
    session.append(*history(60))
    with serve(kind, default="word " * 150, model_name=name) as server:
        agent = Agent(server.model(), instructions="Be brief.", recall=False)
        for turn in range(8):
            reply = agent.run(f"Question {turn}", session=session)
            recorded = [message.text for message in session.context.request().messages]
            assert [message["content"] for message in server.last.body["messages"][1:]] == recorded
            assert len(recorded) > 2
    assert (server.dropped, server.rejections) == (0, [])
    assert reply.context.used < 4096


@pytest.mark.parametrize(("kind", "name"), SERVERS)
def test_a_message_that_the_server_cannot_hold_is_an_error_that_names_its_size(kind, name):
    request = ModelRequest(messages=[Message("user", "word " * 5000)])
    with serve(kind, model_name=name) as server, pytest.raises(ContextOverflowError, match="4,096"):
        server.model().respond(request)
    assert not server.requests


def test_a_short_request_leaves_most_of_the_room_to_the_answer():
    with serve("ollama") as server:
        Agent(server.model()).run("Hello")
    assert 3500 < server.last.body["max_tokens"] < 4096


def test_a_server_that_is_given_more_room_gets_the_whole_request():
    request = ModelRequest(messages=[*history(20), Message("user", "So?")], max_output_tokens=100)
    with serve("ollama") as server:
        with pytest.raises(ContextOverflowError):
            server.model().respond(request)
        server.size = 16_384
        server.model().respond(request)
    assert (len(server.last.body["messages"]), server.dropped) == (41, 0)


@pytest.mark.parametrize("text", ["word " * 150, "Привет, как твои дела сегодня? 你好世界。" * 12])
@pytest.mark.parametrize("provider", ["ollama", "openai-compatible"])
def test_real_ollama_reads_every_message_that_is_recorded_as_sent(provider, text, sqlite_url):
    """THREADKEEP_TEST_OLLAMA is `MODEL@URL`, on a server at its default size."""
    if not (spec := os.environ.get("THREADKEEP_TEST_OLLAMA")):
        pytest.skip("THREADKEEP_TEST_OLLAMA is not set")
    model, url = spec.split("@")
    agent = Agent(ProviderModel(f"{provider}:{spec}", settings={"max_tokens": 8}), recall=False)
    with Store(sqlite_url, embedder=None) as store:
        session = store.session("s")
        session.append(*history(60, text))
        for turn in range(4):
            reply = agent.run(f"Question {turn}: {text}", session=session)
            sent = to_openai(session.context.request().messages)
            # Its own API can be told to refuse instead of dropping, and counts what it read.
            whole = {"model": model, "messages": sent, "truncate": False, "stream": False}
            whole["options"] = {"num_predict": 1}
            answer = httpx2.post(f"{url}/api/chat", json=whole, timeout=600).json()
            assert answer["prompt_eval_count"] == reply.usage.input_tokens
            assert len(sent) > 1


@pytest.mark.parametrize(
    ("host", "local"),
    [
        *((host, True) for host in ("localhost:8443", "[::1]", "10.0.0.5", "gpu", "gpu.local")),
        *((host, False) for host in ("api.example.com", "local.example.com")),
    ],
)
def test_a_local_server_is_checked_behind_https_too(host, local):
    """Only the address is read. Nothing is sent to it."""
    assert may_cut_requests(find_endpoint(f"openai-compatible:m@https://{host}/v1")) == local


@pytest.mark.parametrize(("kind", "name"), SERVERS)
def test_a_server_that_once_fails_to_give_its_size_is_still_checked(kind, name):
    with serve(kind, model_name=name) as server:
        model = server.model()
        model.respond(ModelRequest(messages=[Message("user", "Hello")]))
        server.page = lambda path: None
        with pytest.raises(ContextOverflowError):
            model.respond(ModelRequest(messages=[*history(60), Message("user", "So?")]))
    assert server.dropped == 0
