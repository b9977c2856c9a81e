"""The arguments and the response of a call to OpenAI's or Anthropic's own client."""

from collections.abc import Iterable
from copy import deepcopy
from itertools import takewhile
from typing import NamedTuple

import msgspec

from threadkeep.errors import InvalidInputError
from threadkeep.messages import Message
from threadkeep.models.base import ModelRequest, ToolSpec
from threadkeep.sessions.formats import anthropic, chat
from threadkeep.sessions.formats.sdk_objects import fields_of
from threadkeep.usage import Usage
from threadkeep.values import Json


class GivenTool(NamedTuple):
    """A tool. One that was given in a provider's own form goes back to it as it was given."""

    spec: ToolSpec
    openai: Json = None
    anthropic: Json = None


class Response(NamedTuple):
    message: Message
    usage: Usage | None = None
    model: str = ""


def read_tools(tools: Iterable[object]) -> list[GivenTool]:
    """Each spec equals what its record reads back as, or each request would seem to differ."""
    try:
        return [_read_tool(getattr(tool, "spec", tool)) for tool in tools]
    except (InvalidInputError, msgspec.ValidationError) as error:
        raise InvalidInputError(
            "Each of tools must be a Tool, a ToolSpec, or a dict as OpenAI or Anthropic takes it: "
            f"{str(error).rstrip('.')}."
        ) from error


def _read_tool(tool: object) -> GivenTool:
    is_spec = isinstance(tool, ToolSpec)
    given = fields_of(msgspec.structs.asdict(tool) if isinstance(tool, ToolSpec) else tool, "tool")
    nested = isinstance(given.get("function"), dict)
    fields = given["function"] if nested else given
    spec = {
        "name": fields.get("name"),
        "description": fields.get("description") or "",
        "parameters": fields.get("parameters") or fields.get("input_schema") or {"type": "object"},
    }
    read = msgspec.convert(spec, ToolSpec)
    if nested or is_spec or "parameters" in given:
        return GivenTool(read, given if nested else None)
    return GivenTool(read, None, given)


def for_openai(request: ModelRequest, tools: Iterable[GivenTool]) -> dict[str, Json]:
    system = [Message("system", request.instructions)] if request.instructions else []
    arguments = {
        "messages": chat.to_openai([*system, *request.messages]),
        "tools": [
            deepcopy(tool.openai)
            or {"type": "function", "function": msgspec.to_builtins(tool.spec)}
            for tool in tools
        ],
        "max_completion_tokens": request.max_output_tokens,
    }
    return {name: value for name, value in arguments.items() if value}


def for_anthropic(request: ModelRequest, tools: Iterable[GivenTool], room: int) -> dict[str, Json]:
    """Not every model takes a system message among the others, so a later one is the user's."""
    opening = [*takewhile(lambda message: message.role == "system", request.messages)]
    rest = [
        Message("user", f"<system>\n{m.text}\n</system>") if m.role == "system" else m
        for m in request.messages[len(opening) :]
    ]
    arguments = {
        "system": "\n\n".join(filter(None, [request.instructions, *(m.text for m in opening)])),
        "messages": anthropic.to_anthropic(rest),
        "tools": [deepcopy(tool.anthropic) or _anthropic_tool(tool.spec) for tool in tools],
        "max_tokens": room,
    }
    return {name: value for name, value in arguments.items() if value}


def _anthropic_tool(spec: ToolSpec) -> Json:
    schema = deepcopy(spec.parameters)
    return {"name": spec.name, "description": spec.description, "input_schema": schema}


def read_response(response: object) -> Response:
    """A text, a `Message`, a chat completion or its message, or Anthropic's message."""
    if isinstance(response, str | Message):
        return Response(Message("assistant", response) if isinstance(response, str) else response)
    fields = fields_of(response, "response")
    used, model = fields.get("usage") or {}, str(fields.get("model") or "")
    match fields:
        case {"choices": [{"message": message}, *_]}:
            cached = (used.get("prompt_tokens_details") or {}).get("cached_tokens")
            counts = [used.get("prompt_tokens"), used.get("completion_tokens"), cached]
            usage = Usage(*(count or 0 for count in counts))
            return Response(_openai_message(message), usage if used else None, model)
        case {"role": "assistant"} if fields.get("type") == "message" or anthropic.has_own_blocks(
            fields
        ):
            read = used.get("cache_read_input_tokens") or 0
            written = used.get("cache_creation_input_tokens") or 0
            whole = (used.get("input_tokens") or 0) + read + written
            usage = Usage(whole, used.get("output_tokens") or 0, read, written)
            return Response(anthropic.to_messages(fields)[-1], usage if used else None, model)
        case {"role": "assistant"}:
            return Response(_openai_message(fields))
    raise InvalidInputError(
        "Save a text, a Message, or what chat.completions.create or messages.create returned. "
        "Of a stream, save the final completion or message."
    )


def _openai_message(message: Json) -> Message:
    """Without its empty fields, and what the SDK parsed for its caller: a request has neither."""
    fields = fields_of(message)
    kept = {k: v for k, v in fields.items() if v not in (None, []) and k != "parsed"}
    for call in kept.get("tool_calls", ()):
        call.pop("index", None)
        call.get("function", {}).pop("parsed_arguments", None)
    return chat.to_message({"content": None if kept.get("tool_calls") else ""} | kept)
