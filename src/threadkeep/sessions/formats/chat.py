"""Plain OpenAI-style message lists, as Chat Completions takes them.

What the parts cannot say (unknown fields, other spellings) is kept as edits to the plain rendering,
so a list comes back as it went in. Stored edits rely on that rendering: keep it as it is.
"""

import base64
import json
import mimetypes
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from datetime import datetime
from typing import TypeAlias

import msgspec

from threadkeep.arguments import checked
from threadkeep.errors import InvalidInputError
from threadkeep.messages import File, Message, Opaque, Part, Role, Text, ToolCall, ToolResult
from threadkeep.sessions.formats import anthropic
from threadkeep.sessions.formats.carried import arguments_text
from threadkeep.sessions.formats.sdk_objects import each_message, fields_of
from threadkeep.values import Json, clean_json

_SOURCE = "openai_list"
_ROLES: dict[str, Role] = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model", "bot"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
_AUDIO = {"audio/wav": "wav", "audio/mpeg": "mp3"}
_DATA_URL = re.compile(r"data:([^;,]+);base64,(.*)", re.DOTALL)

_Edit: TypeAlias = list[Json]
"""A path and the value to put there, or only a path to remove."""


@checked
def from_openai(items: Iterable[object]) -> list[Message]:
    """Messages for a list such as `[{"role": "user", "content": "Hello"}]`."""
    return list(each_message(items, _from_openai))


def _from_openai(item: object) -> Message:
    if anthropic.has_own_blocks(fields := fields_of(item)):
        raise InvalidInputError("It has Anthropic's blocks. Use from_anthropic.")
    return to_message(fields)


@checked
def to_openai(messages: Iterable[Message]) -> list[dict[str, Json]]:
    """The list for Chat Completions. Thinking, and other providers' own parts, are left out."""
    items = []
    for message in messages:
        kept = (message.extra or {}).get(_SOURCE, {})
        rendered = list(_render(message, kept.get("blocks", False)))
        for edit in kept.get("edits", ()):
            with suppress(LookupError, TypeError):  # The message's parts were replaced since.
                _apply(rendered[0], edit)
        items += rendered
    return deepcopy(items)


def to_message(
    item: object, at: datetime | None = None, metadata: dict[str, Json] | None = None
) -> Message:
    """The message for one item of a list: a dict, or the SDK's own object."""
    fields = fields_of(item)
    if "role" not in fields:
        raise InvalidInputError("The message has no `role`.")
    if (role := _ROLES.get(str(fields["role"]).strip().lower())) is None:
        raise InvalidInputError(
            f"Unknown role {fields['role']!r:.60}. Use user, assistant, system, developer or tool."
        )
    if fields.keys().isdisjoint(("content", "tool_calls", "function_call", "refusal", "audio")):
        raise InvalidInputError("The message has no `content`.")
    content = fields.get("content")
    name = fields["name"] if isinstance(fields.get("name"), str) else None
    parts: list[Part]
    if role == "tool":
        call_id = str(fields.get("tool_call_id") or _legacy_id(name))
        parts, name = [ToolResult(call_id, _result(content), name or "")], None
    else:
        parts = [*_content(content), *_calls(fields)]
    kept: dict[str, Json] = {"blocks": True} if isinstance(content, list) else {}
    message = Message(role, "", parts, name, at, metadata)
    if edits := list(_differences(next(_render(message, bool(kept))), fields, [])):
        kept["edits"] = edits
    return Message(role, "", parts, name, at, metadata, {_SOURCE: kept}) if kept else message


def _content(content: Json) -> list[Part]:
    if isinstance(content, list):
        return [_block(block) for block in content]
    if not isinstance(content, str | None):
        raise InvalidInputError(
            f"`content` must be a string or a list of parts, not {type(content).__name__}."
        )
    return [Text(content)] if content else []


def _block(block: Json) -> Part:
    with suppress(ValueError):  # Bytes that are not base64 stay as they are.
        match block:
            case str(text) | {"type": "text" | "input_text" | "output_text", "text": str(text)}:
                return Text(text)
            case {"image_url": {"url": str(url)} | str(url)}:
                guess = mimetypes.guess_type(f"/{url.partition('?')[0]}")[0] or ""
                kind = guess if guess.startswith("image/") else "image/jpeg"
                return _inline(url) or File(kind, url=url)
            case {"input_audio": {"data": str(data), "format": "wav" | "mp3" as format}}:
                kind = "audio/wav" if format == "wav" else "audio/mpeg"
                return File(kind, base64.b64decode(data, validate=True))
            case {"file": {"file_data": str(url), **rest}} if file := _inline(url):
                return File(file.mime_type, file.data, name=str(rest.get("filename") or "") or None)
    return Opaque(_SOURCE, block)


def _inline(url: str) -> File | None:
    match = _DATA_URL.fullmatch(url)
    return File(match[1], base64.b64decode(match[2], validate=True)) if match else None


def _result(content: Json) -> Json:
    if content and isinstance(content, list):
        texts = [part.text for part in map(_block, content) if isinstance(part, Text)]
        if len(texts) == len(content):
            return "\n".join(texts)
    return content


def _calls(fields: dict[str, Json]) -> Iterator[ToolCall]:
    calls = fields.get("tool_calls") or []
    if not calls and fields.get("function_call"):
        calls = [{"function": fields["function_call"]}]
    for call in calls if isinstance(calls, list) else [calls]:
        match call:
            case (
                {"function": {"name": str(name), **rest}}
                | {"custom": {"name": str(name), **rest}}
                | {"name": str(name), **rest}
            ):
                given = rest.get("arguments", rest.get("input", rest.get("args", {})))
                yield ToolCall(name, _arguments(given), str(call.get("id") or _legacy_id(name)))
            case _:
                raise InvalidInputError("A tool call has no `function.name`.")


def _legacy_id(name: str | None) -> str:
    """Before calls had ids, a result was matched to its call by name."""
    return f"call_{name or ''}"


def _arguments(given: Json) -> dict[str, Json] | str:
    if not isinstance(given, str):
        return given if isinstance(given, dict) else json.dumps(given)
    with suppress(ValueError, RecursionError, msgspec.DecodeError):
        parsed: dict[str, Json] = clean_json(msgspec.json.decode(given, type=dict), "Arguments")
        return parsed
    return given


def _render(message: Message, as_blocks: bool) -> Iterator[dict[str, Json]]:
    for result in message.tool_results:
        yield {"role": "tool", "tool_call_id": result.call_id, "content": result.text}
    blocks = [block for part in message.parts for block in _to_block(part)]
    calls = message.tool_calls
    if message.parts and not blocks and not calls:
        return
    item: dict[str, Json] = {"role": "user" if message.role == "tool" else message.role}
    if as_blocks or any(isinstance(part, File) for part in message.parts):
        item["content"] = blocks
    else:
        text = "\n".join(part.text for part in message.parts if isinstance(part, Text))
        item["content"] = text or (None if calls else "")
    if message.name is not None:
        item["name"] = message.name
    if calls:
        item["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": arguments_text(call)},
            }
            for call in calls
        ]
    yield item


def _to_block(part: Part) -> Iterator[Json]:
    if isinstance(part, Text):
        yield {"type": "text", "text": part.text}
    elif isinstance(part, Opaque) and part.source == _SOURCE:
        yield deepcopy(part.data)
    elif isinstance(part, File):
        data = base64.b64encode(part.data or b"").decode()
        url = part.url if part.data is None else f"data:{part.mime_type};base64,{data}"
        if part.mime_type.startswith("image/"):
            yield {"type": "image_url", "image_url": {"url": url}}
        elif part.data is None:  # The format has no block for a link to another kind of file.
            yield {"type": "text", "text": url}
        elif format := _AUDIO.get(part.mime_type):
            yield {"type": "input_audio", "input_audio": {"data": data, "format": format}}
        else:
            yield {"type": "file", "file": {"file_data": url, "filename": part.name or "file"}}


def _differences(plain: Json, given: Json, path: list[str | int]) -> Iterator[_Edit]:
    if isinstance(plain, dict) and isinstance(given, dict):
        yield from ([[*path, key]] for key in plain if key not in given)
        for key, value in given.items():
            yield from _differences(plain.get(key, ...), value, [*path, key])
    elif isinstance(plain, list) and isinstance(given, list) and len(plain) == len(given):
        for number, value in enumerate(given):
            yield from _differences(plain[number], value, [*path, number])
    elif plain != given:
        yield [path, given]


def _apply(holder: Json, edit: _Edit) -> None:
    *steps, last = edit[0]
    for step in steps:
        holder = holder[step]
    if len(edit) == 1:
        del holder[last]
    else:
        holder[last] = edit[1]
