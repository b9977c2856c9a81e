import subprocess
import sys

import pytest

from tests.support.providers import KEY
from threadkeep import Agent, Message, ModelRequest
from threadkeep.errors import ConfigError, MissingExtraError, ModelError
from threadkeep.models.choice import resolve_model
from threadkeep.models.dialects import choose_api
from threadkeep.models.endpoints import find_endpoint
from threadkeep.models.provider import ProviderModel

REQUEST = ModelRequest(messages=[Message("user", "Hello")])


def test_the_environment_alone_sets_up_each_provider(server, monkeypatch):
    for name, value in server.env.items():
        monkeypatch.setenv(name, value + "\n" * (value == KEY))
    assert Agent().run("Hello").text == "OK."
    assert KEY in str(server.last.headers)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (None, "THREADKEEP_MODEL"),
        ("", "provider:model"),
        ("gpt-5", "'gpt-5' does not name a model"),
        ("openai:", "does not name a model"),
        ("opnai:gpt-5", "Unknown provider 'opnai'"),
        ("openai:gpt-5", "OPENAI_API_KEY"),
        ("anthropic:claude-haiku-5-5", "ANTHROPIC_API_KEY"),
        ("google:gemini-3-flash", "GEMINI_API_KEY"),
        ("openai-compatible:smol", "OPENAI_COMPATIBLE_BASE_URL"),
        ("ollama:qwen@http://", "must be a URL"),
        (len, "FunctionModel"),
    ],
)
def test_a_model_that_cannot_work_is_refused_with_its_cause(model, cause):
    with pytest.raises(ConfigError, match=cause):
        resolve_model(model)


@pytest.mark.parametrize(
    "options",
    [{"retries": -1}, {"thinking": "hard"}, {"temperature": "0"}, {"api_key": "sec\nret"}],
)
def test_a_bad_option_is_refused(options):
    with pytest.raises(ConfigError) as raised:
        ProviderModel("ollama:qwen", **options)
    assert "sec" not in str(raised.value)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(MissingExtraError, match=r"threadkeep\[bedrock\]"):
        resolve_model("bedrock:amazon.nova-lite-v1:0")


def test_openai_means_responses_at_openai_and_chat_elsewhere():
    assert choose_api(find_endpoint("openai:gpt-5.2", api_key="k")) == "responses"
    assert choose_api(find_endpoint("openai:smol@http://127.0.0.1:1/v1")) == "chat"


@pytest.mark.parametrize("prefix", ["ollama", "openai-compatible"])
def test_another_server_is_never_sent_the_openai_key(at, monkeypatch, prefix):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "private")
    server = at["compatible"]
    model = resolve_model(f"{prefix}:qwen3:8b@{server.url.removesuffix('/v1')}")
    model.respond(REQUEST)
    assert (model.name, server.last.body["model"]) == (f"{prefix}:qwen3:8b", "qwen3:8b")
    assert "private" not in str(server.last.headers)


def test_bedrock_names_what_it_lacks_then_signs_with_aws_credentials(at, monkeypatch):
    server = at["bedrock"]
    with pytest.raises(ModelError, match="AWS_REGION"):
        server.model(api_key=None, region=None).respond(REQUEST)
    with pytest.raises(ModelError, match="credentials") as raised:
        server.model(api_key=None).respond(REQUEST)
    assert raised.value.retryable
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    server.model(api_key=None).respond(REQUEST)
    assert server.last.headers["authorization"].startswith("AWS4-HMAC-SHA256 Credential=id/")


def test_making_an_agent_imports_no_sdk():
    program = (
        "import sys, threadkeep; threadkeep.Agent('ollama:qwen');"
        "print({'pydantic_ai', 'openai', 'asyncio', 'httpx2'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
