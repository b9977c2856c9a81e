"""A request of Chat Completions. Fields that are not named here are ignored."""

import json
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from threadkeep.errors import InvalidInputError
from threadkeep.messages import File, Message, Opaque
from threadkeep.models.base import ToolSpec
from threadkeep.models.dialects import tool_name
from threadkeep.server.completions.chores import is_known_prompt
from threadkeep.sessions.fingerprints import Sent, files_of, text_of
from threadkeep.sessions.formats.chat import to_message
from threadkeep.values import Json, clean_json

_SYSTEM, _SPOKEN = ("system", "developer"), ("user", "assistant", "tool")
_NO_PARAMETERS: dict[str, Json] = {"type": "object", "properties": {}}


class _Function(Struct):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None


class _Tool(Struct):
    function: _Function
    type: Literal["function"] = "function"


class _Schema(Struct):
    schema: dict[str, Any] = field(default_factory=lambda: {"type": "object"})


class _Format(Struct):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _Schema | None = None


class _StreamOptions(Struct):
    include_usage: bool | None = None


class CompletionRequest(Struct):
    """`messages` are as the client sent them, so that a long history costs little to read."""

    messages: list[dict[str, Any]]
    model: str | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    tools: list[_Tool] | None = None
    tool_choice: Literal["auto", "none", "required"] | _Tool | None = None
    response_format: _Format | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    stop: str | list[str] | None = None
    n: int | None = None
    store: bool | None = None
    user: str | None = None
    safety_identifier: str | None = None
    functions: list[Any] | None = None

    def split(self) -> tuple[str, list[Sent]]:
        """The client's instructions, and its conversation without them."""
        spoken: list[Sent] = []
        others: list[Sent] = []
        for message in self.messages:
            (spoken if message.get("role") in _SPOKEN else others).append(message)
        if others and others[-1] is self.messages[-1] and is_known_prompt(text_of(others[-1])):
            spoken.append(others.pop() | {"role": "user"})  # Some apps ask in a system message.
        for message in others:
            if (role := message.get("role")) not in _SYSTEM:
                known = ", ".join(_SYSTEM + _SPOKEN)
                raise InvalidInputError(f"Unknown role {role!r:.60}. Use one of: {known}.")
        if not spoken or spoken[-1]["role"] == "assistant":
            raise InvalidInputError("`messages` must end with a user's message or a tool's result.")
        if spoken[-1]["role"] == "user" and not (text_of(spoken[-1]) or files_of(spoken[-1])):
            raise InvalidInputError("The last message is blank. Give it some text or a file.")
        return "\n\n".join(filter(None, [*map(text_of, others), *self._demands()])), spoken

    def client_tools(self) -> tuple[ToolSpec, ...]:
        functions = [] if self.tool_choice == "none" else [t.function for t in self.tools or ()]
        if isinstance(chosen := self.tool_choice, _Tool):
            functions = [each for each in functions if each.name == chosen.function.name]
            if not functions:
                raise InvalidInputError("`tool_choice` names a function that is not in `tools`.")
        for name in (each.name for each in functions if tool_name(each.name) != each.name):
            raise InvalidInputError(
                f"{name[:100]!r} cannot name a tool. Use up to 64 ASCII letters, digits, '_' and "
                "'-', starting with a letter or '_'."
            )
        return tuple(
            ToolSpec(each.name, each.description or "", each.parameters or _NO_PARAMETERS)
            for each in functions
        )

    @property
    def output_schema(self) -> dict[str, Json] | None:
        wanted = self.response_format
        return wanted.json_schema.schema if wanted and wanted.json_schema else None

    @property
    def max_output_tokens(self) -> int | None:
        """Some clients say 0 or -1 for no limit."""
        return max(self.max_completion_tokens or self.max_tokens or 0, 0) or None

    @property
    def model_settings(self) -> dict[str, Json] | None:
        settings = {
            "temperature": self.temperature,
            "top_p": self.top_p,
            "seed": self.seed,
            "stop_sequences": [self.stop] if isinstance(self.stop, str) else self.stop or None,
            "tool_choice": self._forced_tools() or None,
        }
        return {name: value for name, value in settings.items() if value is not None} or None

    def _forced_tools(self) -> list[str]:
        forced = self.tool_choice == "required" or isinstance(self.tool_choice, _Tool)
        return [tool.name for tool in self.client_tools()] if forced else []

    def _demands(self) -> list[str]:
        """What not every model has a setting for."""
        demands = []
        if names := self._forced_tools():
            demands.append(f"Answer by calling the tool {' or '.join(names)}.")
        if self.response_format and self.response_format.type == "json_object":
            demands.append("Answer with one JSON object, and nothing else.")
        return demands


_decode = msgspec.json.Decoder(CompletionRequest).decode


def read_request(body: bytes) -> CompletionRequest:
    try:
        try:
            request = _decode(body)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:  # JavaScript sends half an emoji as an unpaired surrogate.
            mended = clean_json(json.loads(body), "The request")
            request = msgspec.convert(mended, CompletionRequest)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise InvalidInputError(f"The request is not valid: {error}") from error
    if request.n not in (None, 1):
        raise InvalidInputError("`n` must be 1: a conversation has one answer at a time.")
    if request.functions:
        raise InvalidInputError("`functions` is not supported. Send them as `tools`.")
    return request


def as_message(sent: Sent) -> Message:
    """A client's message. A link such as s3:// would be read with the server's own rights."""
    message = to_message(sent)
    for part in message.parts:
        if isinstance(part, File) and part.url is not None and not part.url.startswith("https://"):
            raise InvalidInputError("Send an image as a `data:` URL in base64, or an https link.")
        if isinstance(part, Opaque) and message.role == "user":
            raise InvalidInputError(
                f"Cannot read this part of a message: {part.data!r:.80}. Send text, `image_url`, "
                "`input_audio`, or a `file` with its `file_data` as a `data:` URL."
            )
    return message
