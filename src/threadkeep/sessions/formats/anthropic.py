"""Message lists as Anthropic's Messages API takes them.

A block's fields that its part cannot say, such as citations and cache marks, stay in the part's
`extra`, so a list comes back as it went in.
"""

import base64
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from datetime import datetime

from threadkeep.arguments import checked
from threadkeep.errors import InvalidInputError
from threadkeep.messages import File, Message, Opaque, Part, Text, Thinking, ToolCall, ToolResult
from threadkeep.sessions.formats.sdk_objects import each_message, fields_of
from threadkeep.values import Json

_SOURCE = "anthropic_list"
# Marks reasoning that Claude signed, as the built-in model does. Others' would be refused.
_SIGNER = "anthropic"
_REDACTED = "redacted_thinking"
_OWN_BLOCKS = ("tool_use", "tool_result", _REDACTED)


@checked
def from_anthropic(items: Iterable[object]) -> list[Message]:
    """Messages for a list of Anthropic's dicts or objects. Each tool result becomes a message."""
    return [message for messages in each_message(items, to_messages) for message in messages]


@checked
def to_anthropic(messages: Iterable[Message]) -> list[dict[str, Json]]:
    """The list for Anthropic's API. Other providers' thinking and own parts are left out."""
    items: list[dict[str, Json]] = []
    after_results = False
    for message in messages:
        if not (blocks := list(_blocks(message))):
            continue
        kept = (message.extra or {}).get(_SOURCE, {})
        role = "user" if message.role == "tool" else message.role
        if after_results and (message.role == "tool" or kept.get("joined")):
            items[-1]["content"] += blocks  # The results of one response go in one message.
        else:
            plain = blocks == [{"type": "text", "text": message.text}] and not kept.get("blocks")
            items.append({"role": role, "content": message.text if plain else blocks})
        after_results = message.role == "tool"
    return deepcopy(items)


def has_own_blocks(item: Json) -> bool:
    """Whether a message has blocks that only this format has, and that must not be lost."""
    content = item.get("content") if isinstance(item, dict) else None
    blocks = content if isinstance(content, list) else ()
    return any(isinstance(block, dict) and block.get("type") in _OWN_BLOCKS for block in blocks)


def to_messages(
    item: object, at: datetime | None = None, metadata: dict[str, Json] | None = None
) -> list[Message]:
    """The messages for one item of a list: its tool results, then the rest of it."""
    fields = fields_of(item)
    role, content = fields.get("role"), fields.get("content")
    if role not in ("user", "assistant", "system"):
        raise InvalidInputError(f"Unknown role {role!r:.60}. Use user, assistant or system.")
    if fields.get("tool_calls"):
        raise InvalidInputError("It has `tool_calls`, as OpenAI's have. Use from_openai.")
    if isinstance(content, str):
        return [Message(role, content, at=at, metadata=metadata)]
    if not isinstance(content, list):
        raise InvalidInputError("`content` must be a string or a list of blocks.")
    messages, parts = [], []
    for block in content:
        if isinstance(block, dict) and block.get("type") == "tool_result":
            messages.append(Message("tool", "", _result(block), at=at, metadata=metadata))
        else:
            parts.append(_part(block))
    if parts or not messages:
        extra = {_SOURCE: {"blocks": True, "joined": bool(messages)}}
        messages.append(Message(role, "", parts, None, at, metadata, extra))
    return messages


def _part(block: Json) -> Part:
    def kept(rest: Json) -> dict[str, Json] | None:
        rest = {name: value for name, value in rest.items() if value is not None}
        return {_SOURCE: rest} if rest else None

    with suppress(ValueError):  # Bytes that are not base64 stay as they are.
        match block:
            case {"type": "text", "text": str(text), **rest}:
                return Text(text, extra=kept(rest))
            case {"type": "tool_use", "id": str(id), "name": str(name), "input": dict(a), **rest}:
                return ToolCall(name, a, id, extra=kept(rest))
            case {"type": "thinking", "thinking": str(text), "signature": str(signature)}:
                return Thinking(text, signature, extra={_SIGNER: {}})
            case {"type": "redacted_thinking", "data": str(data)}:
                return Thinking("", data, extra={_SIGNER: {"id": _REDACTED}})
            case {"type": "image" | "document" as kind, "source": source, **rest}:
                match source:
                    case {"type": "base64", "media_type": str(mime), "data": str(data)}:
                        return File(mime, base64.b64decode(data, validate=True), extra=kept(rest))
                    case {"type": "text", "data": str(text)}:
                        return File("text/plain", text.encode(), extra=kept(rest))
                    case {"type": "url", "url": str(url)}:
                        mime = "image/jpeg" if kind == "image" else "application/pdf"
                        return File(mime, url=url, extra=kept(rest))
    if isinstance(block, dict) and block.get("type") == "tool_use":
        raise InvalidInputError("A tool_use block needs `id`, `name`, and an object as `input`.")
    return Opaque(_SOURCE, block)


def _result(block: dict[str, Json]) -> list[Part]:
    """A result, and the files that came with it."""
    rest = {name: value for name, value in block.items() if name not in ("type", "content")}
    if not isinstance(id := rest.pop("tool_use_id", None), str):
        raise InvalidInputError("A tool_result block has no `tool_use_id`.")
    content, files = block.get("content", ""), list[Part]()
    kept: dict[str, Json] = {"fields": rest} if rest else {}
    if isinstance(content, list):
        parts = [_part(inner) for inner in content]
        files = [part for part in parts if isinstance(part, File)]
        content = [b for b, part in zip(content, parts, strict=True) if not isinstance(part, File)]
        if len(content) == 1 and any(isinstance(p, Text) and not p.extra for p in parts):
            content = content[0]["text"]
        kept["blocks"] = True
    extra = {_SOURCE: kept} if kept else None
    return [ToolResult(id, content, is_error=bool(rest.get("is_error")), extra=extra), *files]


def _blocks(message: Message) -> Iterator[Json]:
    results = message.tool_results
    others = [block for part in message.parts for block in _to_block(part)]
    for result in results:
        kept, content = (result.extra or {}).get(_SOURCE, {}), result.content
        files = others if result is results[-1] else []
        if not (kept.get("blocks") and isinstance(content, list)):
            content = result.text
            if files or kept.get("blocks"):
                content = [{"type": "text", "text": content}] if content else []
        block = {"type": "tool_result", "tool_use_id": _call_id(result.call_id)}
        block |= {"content": content + files if files else content} | kept.get("fields", {})
        yield block | {"is_error": True} if result.is_error else block
    if not results:
        yield from others


def _to_block(part: Part) -> Iterator[Json]:
    extra = part.extra or {}
    kept = extra.get(_SOURCE, {})
    match part:
        case Text(text) if text.strip():
            yield {"type": "text", "text": text, **kept}
        case ToolCall(name, arguments, id):
            given = arguments if isinstance(arguments, dict) else {"INVALID_JSON": arguments}
            yield {"type": "tool_use", "id": _call_id(id), "name": name, "input": given, **kept}
        case Thinking(text, str(signature), True) if _SIGNER in extra:
            if extra[_SIGNER].get("id") == _REDACTED:
                yield {"type": _REDACTED, "data": signature}
            else:
                yield {"type": "thinking", "thinking": text, "signature": signature}
        case File():
            yield _file_block(part) | kept
        case Opaque(source, data) if source == _SOURCE:
            yield data


def _file_block(file: File) -> dict[str, Json]:
    mime = file.mime_type
    kind = "image" if mime.startswith("image/") else "document"
    if mime.startswith("text/") and file.data is not None:
        text = file.data.decode(errors="replace")
        return {"type": kind, "source": {"type": "text", "media_type": "text/plain", "data": text}}
    if kind != "image" and mime != "application/pdf":  # The format has no block for it.
        return {"type": "text", "text": f"[A file of type {mime}: {file.url or file.name}]"}
    if file.data is None:
        return {"type": kind, "source": {"type": "url", "url": file.url}}
    data = base64.b64encode(file.data).decode()
    return {"type": kind, "source": {"type": "base64", "media_type": mime, "data": data}}


def _call_id(id: str) -> str:
    """Other providers' ids may have characters that Anthropic refuses."""
    return re.sub(r"[^A-Za-z0-9_-]", lambda found: f"_{ord(found[0]):x}", id) or "call"
