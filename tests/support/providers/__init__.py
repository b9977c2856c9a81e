"""Loopback servers that speak each provider's API, and refuse what that provider refuses.

    with serve("anthropic") as server:
        server.script(Say(thinking="Hm.", calls=[("add", {"a": 1})]), Fail(529), "Done.")
        Agent(server.model(), tools=[add]).run("Go")
        assert not server.rejections

`server.env` points a subprocess at the server. See `Server` for the rest.
"""

from tests.support.providers.anthropic import AnthropicServer
from tests.support.providers.bedrock import BedrockServer
from tests.support.providers.gemini import GeminiServer
from tests.support.providers.local import KoboldServer, LmStudioServer, OllamaServer
from tests.support.providers.openai_chat import ChatServer, CompatibleServer
from tests.support.providers.openai_responses import ResponsesServer
from tests.support.providers.server import KEY, Fail, Say, Seen, Server

__all__ = ["APIS", "KEY", "Fail", "Say", "Seen", "Server", "serve"]

_SERVERS = {
    "chat": ChatServer,
    "responses": ResponsesServer,
    "anthropic": AnthropicServer,
    "gemini": GeminiServer,
    "bedrock": BedrockServer,
    "compatible": CompatibleServer,
    "ollama": OllamaServer,
    "lm-studio": LmStudioServer,
    "koboldcpp": KoboldServer,
}
APIS = ("chat", "responses", "anthropic", "gemini", "bedrock")


def serve(api, **options):
    """A server for one of `APIS`, "compatible" (like llama.cpp) or a local one. Use `with`."""
    return _SERVERS[api](**options)
