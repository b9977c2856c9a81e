"""Sends one request through pydantic-ai's `direct` API, blocking or streaming."""

import math
from collections.abc import Awaitable, Callable, Mapping
from functools import lru_cache
from typing import Any, Literal

import anyio.to_thread
from msgspec.structs import replace
from pydantic_ai import direct, exceptions
from pydantic_ai import messages as ai
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.profiles.anthropic import ANTHROPIC_THINKING_BUDGET_MAP
from pydantic_ai.tools import ToolDefinition

from threadkeep.aio import on_client_loop
from threadkeep.errors import ModelError
from threadkeep.models.adapter.clients import build_model
from threadkeep.models.adapter.parts import from_response, to_message
from threadkeep.models.base import Delta, ModelRequest, ModelResponse
from threadkeep.models.dialects import Conversation, Dialect, tool_name
from threadkeep.models.endpoints import Endpoint
from threadkeep.models.retries import Failure, Reason
from threadkeep.models.structured import fits_strict_mode
from threadkeep.threads import Channel, Job, Pool
from threadkeep.values import Json

_REASONS: dict[type[Exception], Reason] = {
    exceptions.ModelContextWindowExceededError: "overflow",
    exceptions.ModelQuotaExceededError: "quota",
    exceptions.ModelAuthenticationError: "key",
    exceptions.ModelNotFoundError: "missing",
    exceptions.ModelSchemaTooComplexError: "schema",
}
_LEAST_OUTPUT_LIMIT = 32_000
"""The output that every model that thinks can give, for those whose own limit is not known."""

_RELAYS = Pool(1)
"""Starts and ends streamed requests, which takes no time."""


@lru_cache(maxsize=128)
def connect(endpoint: Endpoint, dialect: Dialect, process: int) -> "Connection":
    """Agents share connections, but a forked process must not use its parent's."""
    try:
        return Connection(endpoint, dialect)
    except ImportError:
        raise
    except Exception as error:
        raise _as_failure(error, dialect) from None


class Connection:
    def __init__(self, endpoint: Endpoint, dialect: Dialect) -> None:
        self._endpoint, self._dialect = endpoint, dialect
        self._model = build_model(endpoint, dialect)
        self._refused_schemas: list[dict[str, Json]] = []

    def stop_enforcing(self, schema: dict[str, Json]) -> None:
        """The provider could not compile it, which it may take minutes to find out again."""
        self._refused_schemas = [*self._refused_schemas[-100:], schema]

    def enforces_schema(self, request: ModelRequest) -> bool:
        """Whether the provider can hold the answer to the schema, and still let tools be called."""
        profile, api = self._model.profile, self._dialect.api
        if not profile.get("supports_json_schema_output"):
            return False
        if request.output_schema in self._refused_schemas:
            return False
        if api in ("anthropic", "bedrock"):
            stated: Mapping[str, Any] = profile
            return fits_strict_mode(
                request.output_schema or {},
                unions=stated.get("anthropic_max_strict_union_parameters", 16),
                optional=stated.get("anthropic_max_strict_optional_parameters", 24),
            )
        if api == "gemini":
            return not request.tools or bool(profile.get("google_supports_tool_combination"))
        return not (request.tools and self._dialect.compatible)

    async def send(
        self,
        request: ModelRequest,
        conversation: Conversation,
        options: Mapping[str, Any],
        on_delta: Callable[[Delta], None] | None,
    ) -> ModelResponse:
        """One attempt. Raises `Failure`."""
        model, dialect = self._model, self._dialect
        messages = [to_message(turn, dialect, model.system) for turn in conversation.turns]
        settings = self._settings(request, options)
        if dialect.compatible and isinstance(forced := settings.get("tool_choice"), list):
            # llama.cpp ignores a choice by name. With no other tool on offer, it is "required".
            request = replace(request, tools=[t for t in request.tools if t.name in forced])
        if dialect.api == "anthropic" and (cache := settings.get("cache")):
            _mark_previous_request(messages, "1h" if cache == "1h" else "5m")
        arguments: dict[str, Any] = {
            "model_settings": settings,
            "model_request_parameters": self._parameters(request, conversation.instructions),
            "instrument": False,
        }

        async def ask(emit: Callable[[Delta], None] | None) -> ai.ModelResponse:
            streamed = False
            # boto3 blocks, so each call to Bedrock takes a thread, of which anyio allows 40.
            anyio.to_thread.current_default_thread_limiter().total_tokens = math.inf
            try:
                if emit is None:
                    response = await direct.model_request(model, messages, **arguments)
                else:
                    async with direct.model_request_stream(model, messages, **arguments) as stream:
                        async for event in stream:
                            if (delta := _as_delta(event)) is not None:
                                streamed = True
                                emit(delta)
                    response = stream.get()
                # pydantic-ai streams a call to Claude whenever its answer may be long.
                if (emit or dialect.api in ("anthropic", "bedrock")) and not _ended(response):
                    raise ConnectionError("the response was cut off")
            except Exception as error:
                failure = _as_failure(error, dialect)
                # The caller has shown what was streamed, and would show it twice.
                failure.final |= streamed
                if failure.status in (401, 403):
                    connect.cache_clear()  # A new client reads renewed AWS credentials.
                raise failure from None
            return response

        response = await (on_client_loop(ask(None)) if on_delta is None else _relay(ask, on_delta))
        names = {tool_name(tool.name): tool.name for tool in request.tools}
        # llama.cpp's Responses says "completed" of an answer that ran out of room.
        if dialect.compatible and response.usage.output_tokens == settings.get("max_tokens"):
            response.finish_reason = "length"
        return self._checked(response, from_response(response, dialect, names))

    def _checked(self, response: ai.ModelResponse, ours: ModelResponse) -> ModelResponse:
        if ours.message.text or ours.message.tool_calls:
            return ours
        details = response.provider_details or {}
        reason = (
            details.get("refusal") or details.get("block_reason") or details.get("finish_reason")
        )
        if response.finish_reason == "content_filter":
            raise ModelError(
                f"{self._endpoint.name} declined to answer ({reason}). Rephrase the message.",
                retryable=False,
            )
        if response.finish_reason == "error":
            raise Failure(f"the model stopped without an answer ({reason})")
        return ours

    def _settings(self, request: ModelRequest, options: Mapping[str, Any]) -> dict[str, Any]:
        # Left on, pydantic-ai adds a paragraph of its own to the instructions of some models.
        settings: dict[str, Any] = {"framing_announcement": "never"}
        if request.max_output_tokens is not None:
            settings["max_tokens"] = self._with_thinking(request.max_output_tokens, options)
        if self._dialect.api == "responses":
            settings["openai_store"] = False  # The log is ours: reasoning comes back encrypted.
        if self._dialect.api in ("anthropic", "bedrock") and self._model.profile.get(
            "supports_cache"
        ):
            settings["cache"] = True
        settings |= request.settings or {}
        if not (request.tools and self._can_force_a_call(options)):
            settings.pop("tool_choice", None)
        settings |= options
        if not request.cache:
            settings.pop("cache", None)
        return settings

    def _can_force_a_call(self, options: Mapping[str, Any]) -> bool:
        profile: Mapping[str, Any] = self._model.profile
        thinks = options.get("thinking") or profile.get("thinking_always_enabled")
        needs = ["supports_forced_tool_choice"]
        needs += ["supports_forced_tool_choice_with_thinking"] if thinks else []
        return all(profile.get(name, True) for name in needs)

    def _with_thinking(self, answer: int, options: Mapping[str, Any]) -> int:
        """Providers count thinking as output, so it gets room beside the answer's."""
        profile: Mapping[str, Any] = self._model.profile
        unknown_make = self._dialect.compatible or ":" in self._dialect.source
        if unknown_make or not (options.get("thinking") and profile.get("supports_thinking")):
            return answer
        wanted = answer + ANTHROPIC_THINKING_BUDGET_MAP[options["thinking"]]
        most: int = profile.get("anthropic_max_output_tokens") or _LEAST_OUTPUT_LIMIT
        return max(answer, min(wanted, most))

    def _parameters(self, request: ModelRequest, instructions: str) -> ModelRequestParameters:
        parameters = ModelRequestParameters(
            instruction_parts=[ai.InstructionPart(instructions)] if instructions else [],
            function_tools=[
                ToolDefinition(
                    name=tool_name(tool.name),
                    description=tool.description.strip() or None,
                    parameters_json_schema=tool.parameters,
                    strict=False,
                )
                for tool in request.tools
            ],
        )
        if request.output_schema is not None:
            parameters.output_mode = "native" if self.enforces_schema(request) else "prompted"
            parameters.output_object = OutputObjectDefinition(request.output_schema, name="answer")
        return parameters


def _mark_previous_request(messages: list[ai.ModelMessage], ttl: Literal["5m", "1h"]) -> None:
    """A cache marker looks back 20 blocks, so after many calls it would miss the last entry."""
    if len(messages) >= 3 and len(messages[-1].parts) + len(messages[-2].parts) > 16:
        previous: Any = messages[-3].parts
        messages[-3] = ai.ModelRequest([*previous, ai.UserPromptPart([ai.CachePoint(ttl=ttl)])])


async def _relay(
    ask: Callable[[Callable[[Delta], None]], Awaitable[ai.ModelResponse]],
    on_delta: Callable[[Delta], None],
) -> ai.ModelResponse:
    """Calls `on_delta` from here. On the clients' loop, a slow one would stall every model."""
    deltas: Channel[Delta | None] = Channel()
    job = Job(lambda: on_client_loop(ask(deltas.put)), lambda _: deltas.put(None), _RELAYS)
    try:
        while (delta := await deltas.get()) is not None:
            on_delta(delta)
    finally:
        job.cancellation.request()
    return job.result()


def _ended(response: ai.ModelResponse) -> bool:
    return bool(response.finish_reason or (response.provider_details or {}).get("finish_reason"))


def _as_delta(event: ai.ModelResponseStreamEvent) -> Delta | None:
    match event:
        case (
            ai.PartStartEvent(part=ai.TextPart(content=text))
            | ai.PartDeltaEvent(delta=ai.TextPartDelta(content_delta=text))
        ) if text:
            return Delta("text", text)
        case (
            ai.PartStartEvent(part=ai.ThinkingPart(content=thought))
            | ai.PartDeltaEvent(delta=ai.ThinkingPartDelta(content_delta=thought))
        ) if thought:
            return Delta("thinking", thought)
    return None


def _explain(body: object) -> str:
    """An error's message, followed by the rest of its body, which holds its codes."""
    if isinstance(body, dict) and isinstance(inner := body.get("error", body), dict):
        rest = {name: value for name, value in inner.items() if value and name != "message"}
        return f"{inner.get('message', '')} {rest or ''}"
    return str(body or "")


def _as_failure(error: Exception, dialect: Dialect) -> Failure:
    reason = next((why for kind, why in _REASONS.items() if isinstance(error, kind)), None)
    if dialect.api == "bedrock":
        from threadkeep.models import aws

        for cause in (error, error.__cause__):
            if isinstance(cause, aws.ERRORS):
                return aws.as_failure(cause, reason)
    if isinstance(error, exceptions.ModelHTTPError):
        # An error within a stream arrives under the stream's own status.
        status = error.status_code if error.status_code >= 400 else None
        return Failure(_explain(error.body) or error.message, status, error.headers, reason=reason)
    mistake = isinstance(
        error,
        exceptions.UserError | exceptions.ModelRequestRejectedError | TypeError | LookupError,
    )
    return Failure(str(error) or type(error).__name__, final=mistake, reason=reason)
