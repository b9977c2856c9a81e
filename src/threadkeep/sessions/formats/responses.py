"""The items of OpenAI's Responses API, which the OpenAI Agents SDK keeps in its sessions."""

import base64
from collections.abc import Iterator, Sequence
from datetime import datetime

from threadkeep.errors import InvalidInputError
from threadkeep.messages import (
    File,
    Message,
    Opaque,
    Role,
    Text,
    ToolCall,
    ToolResult,
    decode_message,
)
from threadkeep.sessions.formats.carried import Carrier, arguments_text, unload
from threadkeep.values import Json

_FORMAT = "responses"
_COMPACTED = "responses-compaction"
_ROLES: dict[str, Role] = {
    "user": "user",
    "assistant": "assistant",
    "system": "system",
    "developer": "system",
}


def to_message(item: object, at: datetime | None = None) -> Message:
    """The message that carries one item."""
    if not isinstance(item, dict):
        raise InvalidInputError(f"A session item must be a dict, not {type(item).__name__}.")
    carrier = Carrier(_FORMAT, item)
    kind = str(item.get("type", "message"))
    if kind == "message":
        carrier.content("content")
    elif kind == "function_call":
        carrier.call(item.get("name"), item.get("call_id"), "arguments")
    elif kind == "function_call_output":
        carrier.result(item.get("name"), item.get("call_id"), "output")
    return carrier.message(role_of(item), at=at)


def role_of(item: Json) -> Role:
    kind = str(item.get("type", "message"))
    role: Role = "tool" if kind.endswith("_output") else "assistant"
    return _ROLES.get(str(item.get("role")), role) if kind == "message" else role


def to_compaction(items: Sequence[object]) -> Message:
    """The message whose items stand for all before it. Nothing else sends or recalls it."""
    return Message("system", parts=[Opaque(_COMPACTED, list(items))])


def compacted(stored: bytes) -> list[Json] | None:
    """The items of a stored message, if it is a compaction."""
    if _COMPACTED.encode() in stored:
        for part in decode_message(stored).parts:
            if isinstance(part, Opaque) and part.source == _COMPACTED:
                return list(part.data)
    return None


def to_items(stored: Sequence[bytes]) -> tuple[list[Json], bool]:
    """The items of stored messages from the last compaction on, and whether there is one.

    They are exactly those that went in, or else the nearest.
    """
    for index in reversed(range(len(stored))):
        if (items := compacted(stored[index])) is not None:
            return items + unload(stored[index + 1 :], _FORMAT, _nearest_items), True
    return unload(stored, _FORMAT, _nearest_items), False


def _nearest_items(message: Message) -> Iterator[Json]:
    for part in message.parts:
        if isinstance(part, Text):
            yield {"role": "user" if message.role == "tool" else message.role, "content": part.text}
        elif isinstance(part, ToolCall):
            call = {"call_id": part.id, "name": part.name, "arguments": arguments_text(part)}
            yield {"type": "function_call", **call}
        elif isinstance(part, ToolResult):
            yield {"type": "function_call_output", "call_id": part.call_id, "output": part.text}
        elif isinstance(part, File) and message.role == "user":
            yield {"role": "user", "content": [_file_block(part)]}


def _file_block(file: File) -> Json:
    url = file.url or f"data:{file.mime_type};base64,{base64.b64encode(file.data or b'').decode()}"
    if file.mime_type.startswith("image/"):
        return {"type": "input_image", "image_url": url, "detail": "auto"}
    if file.url:
        return {"type": "input_file", "file_url": url}
    return {"type": "input_file", "file_data": url, "filename": file.name or "file"}
