"""The items of OpenAI's Responses API, which the OpenAI Agents SDK keeps in its sessions."""

import base64
from collections.abc import Iterable, Iterator
from datetime import datetime

from threadkeep.errors import InvalidInputError
from threadkeep.messages import File, Message, Role, Text, ToolCall, ToolResult
from threadkeep.sessions.formats.carried import Carrier, arguments_text, unload
from threadkeep.values import Json

_FORMAT = "responses"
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
    role: Role = "tool" if kind.endswith("_output") else "assistant"
    if kind == "message":
        role = _ROLES.get(str(item.get("role")), role)
        carrier.content("content")
    elif kind == "function_call":
        carrier.call(item.get("name"), item.get("call_id"), "arguments")
    elif kind == "function_call_output":
        carrier.result(item.get("name"), item.get("call_id"), "output")
    return carrier.message(role, at=at)


def to_items(stored: Iterable[bytes]) -> list[Json]:
    """The items of stored messages: exactly those that went in, or else the nearest."""
    return unload(stored, _FORMAT, _nearest_items)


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
