import os
from contextlib import ExitStack

import pytest

from tests.support.providers import APIS, serve

PROVIDER_VARIABLES = ("OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_", "OLLAMA_", "AWS_")


@pytest.fixture(autouse=True)
def no_real_credentials(monkeypatch, tmp_path):
    for name in [*os.environ]:
        if name.startswith(PROVIDER_VARIABLES) and name != "AWS_EC2_METADATA_DISABLED":
            monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))


@pytest.fixture(scope="session")
def servers():
    """Shared, because each new address costs an SDK client."""
    with ExitStack() as stack:
        yield {api: stack.enter_context(serve(api)) for api in (*APIS, "compatible")}


@pytest.fixture
def at(servers):
    """The server of each API, with nothing scripted or recorded yet."""
    for server in servers.values():
        server.reset()
    return servers


@pytest.fixture(params=[*APIS, "compatible"])
def api(request):
    return request.param


@pytest.fixture
def server(at, api):
    return at[api]


@pytest.fixture(params=[None, lambda delta: None], ids=["blocking", "streaming"])
def on_delta(request):
    return request.param


@pytest.fixture
def waits(monkeypatch):
    """The waits between retries, which are recorded instead of slept."""
    seconds = []

    async def record(wait):
        seconds.append(wait)

    monkeypatch.setattr("threadkeep.models.retries.delay", record)
    return seconds
