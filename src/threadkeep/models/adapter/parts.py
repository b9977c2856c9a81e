"""Converts rendered turns to pydantic-ai's messages, and its responses to ours."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pydantic_core
from msgspec.structs import replace
from pydantic import TypeAdapter, ValidationError
from pydantic_ai import messages as ai

from threadkeep.messages import (
    File,
    Message,
    Opaque,
    Part,
    Text,
    Thinking,
    ToolCall,
    new_call_id,
)
from threadkeep.models.base import ModelResponse
from threadkeep.models.dialects import Dialect, Turn, parse_arguments, provider_data
from threadkeep.usage import Usage
from threadkeep.values import Json

_LEADING_THOUGHT = re.compile(r"\s*<think>(.*?)(?:</think>\s*|\Z)", re.DOTALL)
_OPAQUE: TypeAdapter[ai.ModelResponsePart] = TypeAdapter(ai.ModelResponsePart)


def to_message(turn: Turn, dialect: Dialect, system: str) -> ai.ModelMessage:
    """`system` is pydantic-ai's name for the provider, which marks a part as safe to replay."""
    if not turn.by_user:
        # Responses refuses an item's id unless the reasoning that preceded it is there too.
        with_ids = any(isinstance(part, Thinking) for part in turn.parts)
        parts = [_assistant_part(part, dialect, system, with_ids) for part in turn.parts]
        return ai.ModelResponse([part for part in parts if part is not None], provider_name=system)
    request: list[ai.ModelRequestPart] = [
        ai.ToolReturnPart(
            result.name,
            result.content,
            result.call_id,
            outcome="failed" if result.is_error else "success",
        )
        for result in turn.results
    ]
    content = [
        part.text if isinstance(part, Text) else _file(part, dialect, system)
        for part in turn.parts
        if isinstance(part, Text | File)
    ]
    if turn.files:
        request.append(ai.UserPromptPart(content))
    elif content:
        # One string, because some chat templates cannot read a list.
        request.append(ai.UserPromptPart("\n\n".join(map(str, content))))
    return ai.ModelRequest(request)


def _file(file: File, dialect: Dialect, system: Any) -> ai.UserContent:
    if file.url is None:
        return ai.BinaryContent(file.data or b"", media_type=file.mime_type)
    if dialect.api in ("gemini", "bedrock"):
        # Given these as URLs, pydantic-ai would download them from this process.
        return ai.UploadedFile(file.url, system, media_type=file.mime_type)
    kind = ai.ImageUrl if file.mime_type.startswith("image/") else ai.DocumentUrl
    return kind(file.url, media_type=file.mime_type)


def _assistant_part(
    part: Part, dialect: Dialect, system: str, with_ids: bool
) -> ai.ModelResponsePart | None:
    own: dict[str, Any] = {}
    if (data := provider_data(part, dialect)) is not None:
        identifier, details = data.get("id"), data.get("details")
        own = {
            "provider_name": system,
            "id": identifier if with_ids and isinstance(identifier, str) else None,
            "provider_details": details if isinstance(details, dict) else None,
        }
    match part:
        case Text():
            return ai.TextPart(part.text, **own)
        case Thinking():
            return ai.ThinkingPart(part.text, signature=part.signature, **own)
        case ToolCall():
            return ai.ToolCallPart(part.name, part.arguments, part.id, **own)
        case Opaque():
            try:
                return _OPAQUE.validate_python(part.data)
            except ValidationError:
                return None
    return None


def from_response(
    response: ai.ModelResponse, dialect: Dialect, tool_names: Mapping[str, str]
) -> ModelResponse:
    """`tool_names` maps the names that were sent back to the tools' own."""
    stop = (response.provider_details or {}).get("finish_reason")
    truncated = response.finish_reason == "length" or stop == "model_context_window_exceeded"
    parts: list[Part] = []
    given = _reread_tags(response.parts, dialect) if dialect.api == "chat" else response.parts
    for part in given:
        cut = truncated and part is given[-1]
        if (ours := _from_part(part, dialect, tool_names, cut)) is not None:
            if dialect.api == "gemini" and parts and _continues(parts[-1], ours):
                ours = _joined(parts.pop(), ours)
            parts.append(ours)
    counts = response.usage
    usage = Usage(
        counts.input_tokens,
        counts.output_tokens,
        counts.cache_read_tokens,
        counts.cache_write_tokens,
        requests=1,
    )
    message = Message("assistant", parts=parts)
    return ModelResponse(message, usage if usage.total_tokens else None, truncated)


def _reread_tags(
    parts: Sequence[ai.ModelResponsePart], dialect: Dialect
) -> list[ai.ModelResponsePart]:
    """Some open models think in `<think>` tags at the start of their text. Elsewhere, the tags are
    part of the answer, but pydantic-ai cuts them out, and differently in a stream.
    """
    text, thoughts, rest = "", [], []
    for part in parts:
        if isinstance(part, ai.TextPart):
            text += part.content
        elif isinstance(part, ai.ThinkingPart) and part.id == "content":
            text += f"<think>{part.content}</think>"
        elif isinstance(part, ai.ThinkingPart):
            thoughts.append(part)
        else:
            rest.append(part)
    if dialect.compatible and (tagged := _LEADING_THOUGHT.match(text)):
        thoughts.append(ai.ThinkingPart(tagged[1], id="content"))
        text = text[tagged.end() :]
    return [*thoughts, ai.TextPart(text), *rest] if text else [*thoughts, *rest]


def _continues(first: Part, second: Part) -> bool:
    """Gemini cuts its text at will, and differently in a stream. Only a signature ends a part."""
    unsigned = not (first.extra and any(first.extra.values()))
    return unsigned and isinstance(first, Text | Thinking) and type(first) is type(second)


def _joined(first: Any, second: Any) -> Part:
    joined: Part = replace(second, text=first.text + second.text)
    return joined


def _from_part(
    part: ai.ModelResponsePart, dialect: Dialect, tool_names: Mapping[str, str], cut: bool
) -> Part | None:
    data: dict[str, Json] = {}
    if identifier := getattr(part, "id", None):
        data["id"] = identifier
    if details := getattr(part, "provider_details", None):
        data["details"] = pydantic_core.to_jsonable_python(details, bytes_mode="base64")
    extra: dict[str, Json] = {dialect.source: data}
    match part:
        case ai.TextPart():
            if not (part.content or details):
                return None
            return Text(part.content, extra=extra if data else None)
        case ai.ThinkingPart():
            signature = part.signature or None
            return Thinking(part.content, signature, bool(signature) or not cut, extra=extra)
        case ai.ToolCallPart():
            return ToolCall(
                tool_names.get(part.tool_name, part.tool_name),
                parse_arguments(part.args if isinstance(part.args, str) else dict(part.args or {})),
                part.tool_call_id or new_call_id(),
                extra=extra if data else None,
            )
        case ai.FilePart():
            return File(part.content.media_type, part.content.data, extra=extra if data else None)
    return Opaque(
        dialect.source, _OPAQUE.dump_python(part, mode="json"), extra={dialect.source: {}}
    )
