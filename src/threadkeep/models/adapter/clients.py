"""Builds pydantic-ai's model for an endpoint, on an SDK client that never retries."""

import math
from collections.abc import Iterator
from typing import Any

from pydantic_ai.models import Model

from threadkeep.models.adapter.local_servers import FittingClient, may_cut_requests
from threadkeep.models.dialects import Dialect
from threadkeep.models.endpoints import Endpoint

# The agent's `model_timeout` is the real limit. This one only frees a dead connection.
_READ_SECONDS = 3600.0
_CONNECT_SECONDS = 10.0
# Given no key, an SDK would send the one in its own variable to someone else's server.
_NO_KEY = "none"


def build_model(endpoint: Endpoint, dialect: Dialect) -> Model:
    match dialect.api:
        case "anthropic":
            return _anthropic(endpoint)
        case "gemini":
            return _gemini(endpoint)
        case "bedrock":
            return _bedrock(endpoint)
    return _openai(endpoint, dialect)


def _http_client(endpoint: Endpoint) -> FittingClient | None:
    return FittingClient(endpoint) if may_cut_requests(endpoint) else None


def _openai(endpoint: Endpoint, dialect: Dialect) -> Model:
    from openai import AsyncOpenAI, Timeout
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    client = AsyncOpenAI(
        api_key=endpoint.key or _NO_KEY,
        base_url=endpoint.url,
        max_retries=0,
        timeout=Timeout(_READ_SECONDS, connect=_CONNECT_SECONDS),
        http_client=_http_client(endpoint) if dialect.compatible else None,
    )
    if endpoint.provider != "openai":
        client.organization = client.project = None
    profile: Any = {"openai_chat_streaming_requires_finish_reason": True}
    if dialect.compatible:
        profile |= {
            "json_schema_transformer": None,
            # Such a server constrains the output, but does not show the schema to the model.
            "native_output_requires_schema_in_instructions": True,
            "openai_chat_supports_max_completion_tokens": False,
            "openai_chat_supports_multiple_system_messages": False,
            "openai_supports_strict_tool_definition": False,
            "supports_json_object_output": False,
            "supports_thinking": True,
        }
    kind = OpenAIResponsesModel if dialect.api == "responses" else OpenAIChatModel
    return kind(endpoint.model, provider=OpenAIProvider(openai_client=client), profile=profile)


def _anthropic(endpoint: Endpoint) -> Model:
    from anthropic import AsyncAnthropic, Timeout
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    # Servers that imitate this API know its first version, which also has sampling settings.
    imitation = not endpoint.official and "claude" not in endpoint.model.lower()
    client = AsyncAnthropic(
        default_headers={"anthropic-version": "2023-06-01"} if imitation else None,
        api_key=endpoint.key or _NO_KEY,
        base_url=endpoint.url,
        max_retries=0,
        timeout=Timeout(_READ_SECONDS, connect=_CONNECT_SECONDS),
        http_client=_http_client(endpoint) if imitation else None,
    )
    # Left on, pydantic-ai drops refused thinking by itself, and that decision goes unrecorded.
    profile: Any = {"anthropic_binds_thinking_blocks": False}
    provider = AnthropicProvider(anthropic_client=client)
    return AnthropicModel(endpoint.model, provider=provider, profile=profile)


def _gemini(endpoint: Endpoint) -> Model:
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    url = None if endpoint.official else endpoint.url
    provider = GoogleProvider(api_key=endpoint.key or _NO_KEY, base_url=url)
    return GoogleModel(endpoint.model, provider=provider)


def _bedrock(endpoint: Endpoint) -> Model:
    from pydantic_ai.models.bedrock import BedrockConverseModel
    from pydantic_ai.providers.bedrock import BedrockProvider

    from threadkeep.models.aws import bedrock_client

    client = bedrock_client(endpoint, _READ_SECONDS)
    client.meta.events.register("provide-client-params", _adjust_bedrock_request)
    client.meta.events.register("after-call", _adjust_bedrock_response)
    return BedrockConverseModel(endpoint.model, provider=BedrockProvider(bedrock_client=client))


def _adjust_bedrock_request(params: dict[str, Any], **_: object) -> None:
    for message in params["messages"]:
        for block in message["content"]:
            _recode_blob(block, "utf-8", "latin-1")
    # Claude refuses a thinking budget that leaves no room for the answer.
    thinking = params.get("additionalModelRequestFields", {}).get("thinking", {})
    limits = params.get("inferenceConfig", {})
    if thinking.get("budget_tokens", 0) >= limits.get("maxTokens", math.inf):
        limits["maxTokens"] += thinking["budget_tokens"]


def _adjust_bedrock_response(parsed: dict[str, Any], **_: object) -> None:
    for block in parsed.get("output", {}).get("message", {}).get("content", ()):
        _recode_blob(block, "latin-1", "utf-8")
    if "stream" in parsed:
        parsed["stream"] = _RecodedStream(parsed["stream"])


class _RecodedStream:
    def __init__(self, events: Any) -> None:
        self._events, self.close = events, events.close

    def __iter__(self) -> Iterator[Any]:
        for event in self._events:
            _recode_blob(event.get("contentBlockDelta", {}).get("delta", {}), "latin-1", "utf-8")
            yield event


def _recode_blob(block: dict[str, Any], read_as: str, write_as: str) -> None:
    """Redacted reasoning is any bytes, but pydantic-ai reads it as UTF-8. Latin-1 loses none."""
    if blob := block.get("reasoningContent", {}).get("redactedContent"):
        block["reasoningContent"]["redactedContent"] = blob.decode(read_as).encode(write_as)
