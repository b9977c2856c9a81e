"""A model behind a provider's API: its options, its retries and its errors."""

import os
import re
import threading
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from msgspec.structs import replace

from threadkeep.arguments import checked
from threadkeep.errors import ConfigError, ContextOverflowError, ModelError, ThinkingBindingError
from threadkeep.extras import needs_extra
from threadkeep.messages import File, Message
from threadkeep.models.base import BuiltinModel, Delta, ModelRequest, ModelResponse
from threadkeep.models.dialects import choose_dialect, render
from threadkeep.models.endpoints import find_endpoint
from threadkeep.models.retries import DEFAULT_RETRIES, Failure, Reason, check_retries, retrying
from threadkeep.models.structured import find_json
from threadkeep.threads import after_fork

if TYPE_CHECKING:
    from threadkeep.models.adapter.connection import Connection

Effort: TypeAlias = Literal["minimal", "low", "medium", "high", "xhigh", "max"]

_EXTRAS = {
    "chat": ("openai", "openai"),
    "responses": ("openai", "openai"),
    "anthropic": ("anthropic", "anthropic"),
    "gemini": ("gemini", "google.genai"),
    "bedrock": ("bedrock", "boto3"),
}
_ERRORS: dict[Reason | None, type[ModelError]] = {
    "overflow": ContextOverflowError,
    "thinking": ThinkingBindingError,
}
_BAD_SIGNATURE = re.compile(r"(corrupted|invalid) thought.signature", re.IGNORECASE)
_ABOUT_A_FILE = re.compile(
    r"image|document\b|pdf|(?<!pro)file|media.?type|mime|audio|video|download|modal", re.IGNORECASE
)

# The SDKs' imports are circular, so two threads that start them at once can see half a module.
_importing = threading.Lock()


@checked
class ProviderModel(BuiltinModel):
    """A provider's model, with options. `Agent("provider:model")` makes one with the defaults.

    Making one is cheap and uses no network. It can be shared between threads and forks.

    Args:
        name: `provider:model`, or `provider:model@URL`.
        base_url: The server's address. Defaults to the provider's usual variable.
        api_key: Defaults to the provider's usual variable.
        region: Bedrock's region. Defaults to the AWS configuration.
        temperature: Defaults to the provider's.
        thinking: True, False or an effort such as "low". Defaults to the model's own habit.
        settings: Further pydantic-ai model settings, such as `top_p` or `extra_body`.
        retries: How often to repeat a request after a rate limit, an outage or a lost connection.
    """

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        region: str | None = None,
        temperature: float | None = None,
        thinking: bool | Effort | None = None,
        settings: Mapping[str, Any] | None = None,
        retries: int = DEFAULT_RETRIES,
    ) -> None:
        self._endpoint = find_endpoint(name, base_url, api_key, region)
        self._dialect = choose_dialect(self._endpoint)
        self._retries = check_retries(retries)
        if temperature is not None and not temperature >= 0:
            raise ConfigError(f"temperature must be a number, 0 or more, not {temperature!r}.")
        chosen = {"temperature": temperature, "thinking": thinking}
        self._settings = {k: v for k, v in chosen.items() if v is not None} | dict(settings or {})
        self._extra, sdk = _EXTRAS[self._dialect.api]
        with needs_extra(self._extra, self.name):
            for module in ("pydantic_ai", sdk):
                if find_spec(module) is None:
                    raise ImportError(f"No module named {module!r}")

    def __repr__(self) -> str:
        return f"ProviderModel({self.name!r})"

    @property
    def name(self) -> str:
        """The provider and the model, such as `anthropic:claude-haiku-5-5`."""
        return self._endpoint.name

    async def _respond(
        self, request: ModelRequest, on_delta: Callable[[Delta], None] | None
    ) -> ModelResponse:
        try:
            connection = self._connect()
            if request.output_schema is None or connection.enforces_schema(request):
                try:
                    return await self._send(connection, request, on_delta)
                except Failure as failure:
                    if failure.reason != "schema" or request.output_schema is None:
                        raise
                    connection.stop_enforcing(request.output_schema)
            return await self._ask_for_json(connection, request, on_delta)
        except Failure as failure:
            error = self._as_error(failure)
        # Raised out here so that it is not chained to the SDK's error, which may quote the key.
        raise error

    def _connect(self) -> "Connection":
        with _importing, needs_extra(self._extra, self.name):
            os.environ.setdefault("PYDANTIC_AI_NO_VERSION_CHECK", "1")
            adapter = import_module("threadkeep.models.adapter.connection")
            connection: Connection = adapter.connect(self._endpoint, self._dialect, os.getpid())
        return connection

    async def _send(
        self,
        connection: "Connection",
        request: ModelRequest,
        on_delta: Callable[[Delta], None] | None,
    ) -> ModelResponse:
        async def send(request: ModelRequest, files_from: int = 0) -> ModelResponse:
            conversation = render(request, self._dialect, files_from)

            async def attempt() -> ModelResponse:
                try:
                    return await connection.send(request, conversation, self._settings, on_delta)
                except Failure as failure:
                    failure.final |= _refuses_file(failure) and any(
                        turn.files for turn in conversation.turns
                    )
                    raise

            return await retrying(attempt, self._retries)

        try:
            return await send(request)
        except Failure as failure:
            if self._dialect.api == "gemini" and _BAD_SIGNATURE.search(failure.detail):
                return await send(replace(request, messages=[*map(_unsigned, request.messages)]))
            # A damaged image or a dead link must fail its own turn only, not every later one.
            if not _refuses_file(failure):
                raise
            messages = request.messages
            latest = max((i for i, m in enumerate(messages) if m.role == "user"), default=0)
            if not any(isinstance(part, File) for m in messages[:latest] for part in m.parts):
                raise
        return await send(request, latest)

    async def _ask_for_json(
        self,
        connection: "Connection",
        request: ModelRequest,
        on_delta: Callable[[Delta], None] | None,
    ) -> ModelResponse:
        """The schema is only described to the model, so its answer has to be tidied."""
        first = await self._send(connection, request, None)
        response = find_json(first)
        without_tools = replace(request, tools=())
        if response is None and not first.truncated and connection.enforces_schema(without_tools):
            response = await self._send(connection, without_tools, None)
            if first.usage and response.usage:
                response = replace(response, usage=first.usage + response.usage)
        response = response or first
        if on_delta is not None and response.message.text:
            on_delta(Delta("text", response.message.text))
        return response

    def _as_error(self, failure: Failure) -> ModelError:
        kind = _ERRORS.get(failure.reason, ModelError)
        retryable = kind is ModelError and failure.curable
        return kind(failure.describe(self._endpoint), retryable=retryable, status=failure.status)


def _unsigned(message: Message) -> Message:
    """As another provider's. Gemini's signatures are on any part, and not only on its thinking."""
    return message.with_parts([replace(part, extra=None) for part in message.parts])


def _refuses_file(failure: Failure) -> bool:
    # llama.cpp answers 500 when its model cannot see.
    refused = failure.status in (400, 415, 422, 500) and not failure.reason
    return refused and bool(_ABOUT_A_FILE.search(failure.detail))


def _reset_lock() -> None:
    global _importing
    _importing = threading.Lock()


after_fork(_reset_lock)
