"""LangChain's messages, and the plain dicts that graphs use for them, as Threadkeep's."""

import base64
import math
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from typing import Any, TypeAlias

import msgspec
from langchain_core import messages as lc
from langgraph.checkpoint.serde.base import SerializerProtocol

from threadkeep import limits
from threadkeep.framework_state.values import NewList
from threadkeep.integrations.recall import text_in
from threadkeep.messages import Message, Role
from threadkeep.sessions.formats.carried import Carrier, unload
from threadkeep.values import Json, clean_json

_FORMAT = "langchain"
_ROLES: dict[str, Role] = {
    "human": "user",
    "user": "user",
    "ai": "assistant",
    "assistant": "assistant",
    "AIMessageChunk": "assistant",
    "system": "system",
    "developer": "system",
    "tool": "tool",
    "function": "tool",
}
_CLASSES: dict[str, type[lc.BaseMessage]] = {
    kind.__name__: kind
    for kind in (lc.HumanMessage, lc.AIMessage, lc.AIMessageChunk, lc.SystemMessage, lc.ToolMessage)
}
_KNOWN = frozenset(_CLASSES.values())
# A message's fields lie a few levels down in what is stored.
_DEPTH = limits.JSON_DEPTH - 4
_INT_BITS = 4096
_set = object.__setattr__

Heard: TypeAlias = Container[str] | None
"""For a subgraph, the texts that are the user's. With None, every human message is."""


def is_message(value: object) -> bool:
    if type(value) is dict:
        return "content" in value and type(role := value.get("role")) is str and role in _ROLES
    return isinstance(value, lc.BaseMessage) and not isinstance(value, lc.RemoveMessage)


def are_messages(values: Sequence[object]) -> bool:
    return bool(values) and (_KNOWN.issuperset(map(type, values)) or all(map(is_message, values)))


def role_of(fields: Mapping[str, Any]) -> Role:
    return _ROLES.get(str(fields.get("role", fields.get("type"))), "assistant")


def is_generated(message: Any) -> bool:
    """LangChain marks a human message that no user typed, such as a summary."""
    return type(message) is not dict and "lc_source" in message.additional_kwargs


def to_list(messages: Sequence[Any], serde: SerializerProtocol, heard: Heard) -> NewList:
    """A form holds every field, so a message that a node changed in place is stored again."""

    def plain(value: Any) -> object:
        return value.model_dump() if hasattr(value, "model_dump") else serde.dumps_typed(value)[1]

    encode = msgspec.msgpack.Encoder(enc_hook=plain).encode

    def form(message: Any) -> bytes:
        try:
            if type(message) in _KNOWN and not message.__pydantic_extra__:
                return encode(message.__dict__)
        except (UnicodeEncodeError, OverflowError):
            if _is_json(message.__dict__):  # It is known by the text that it will come back with.
                with suppress(OverflowError):
                    return encode(clean_json(message.__dict__, "A message"))
        return serde.dumps_typed(message)[1]

    held = list(messages)
    return NewList([*map(form, held)], lambda index: _carry(held[index], serde, heard))


def from_stored(stored: Sequence[bytes], serde: SerializerProtocol) -> list[Any]:
    return [_rebuild(item, serde) for item in unload(stored, _FORMAT, lambda _: ())]


def _carry(message: Any, serde: SerializerProtocol, heard: Heard) -> Message:
    """The item is [class, fields]. What JSON cannot hold goes through the graph's serialiser."""
    is_dict = type(message) is dict
    fields = message if is_dict else message.__dict__
    known = is_dict or (type(message) in _KNOWN and not message.__pydantic_extra__)
    item: list[Any]
    if known and _is_json(fields):
        item = [type(message).__name__, fields]
    else:
        moved = {
            name: fields[name]
            for name in ("content", "tool_calls")
            if name in fields and _is_json(fields[name])
        }
        blank = {name: "" if name == "content" else [] for name in moved}
        kind, data = serde.dumps_typed(
            message | blank if is_dict else message.model_copy(update=blank)
        )
        item = [[kind, base64.b64encode(data).decode()], moved]
    carrier = Carrier(_FORMAT, item)
    role = role_of(fields)
    if role == "user" and is_generated(message):
        return carrier.message("system")  # Only its graph gets it back.
    if role == "user" and heard is not None and text_in(fields["content"]) not in heard:
        role = "assistant"
    if role == "tool":
        failed = fields.get("status") == "error"
        call = fields.get("tool_call_id", "")
        carrier.result(fields.get("name"), call, 1, "content", is_error=failed)
    else:
        carrier.content(1, "content")
    for number, call in enumerate(() if is_dict else item[1].get("tool_calls") or ()):
        carrier.call(call["name"], call.get("id"), 1, "tool_calls", number, "args")
    name = fields.get("name")
    return carrier.message(role, name=name if role != "tool" and isinstance(name, str) else None)


def _is_json(value: Any, depth: int = _DEPTH) -> bool:
    """Whether JSON keeps as much as LangGraph's serialiser, which has enums and named tuples."""
    kind = type(value)
    if kind is str or kind is bool or value is None:
        return True
    if isinstance(value, dict):
        if not all(type(key) is str for key in value):
            return False
        value = value.values()
    elif kind is not tuple and not isinstance(value, list):
        if isinstance(value, float):
            return math.isfinite(value)
        if kind is int:
            return bool(value.bit_length() <= _INT_BITS)
        return isinstance(value, str) and not isinstance(value, Enum)
    return depth > 0 and all(_is_json(item, depth - 1) for item in value)


def _rebuild(item: Json, serde: SerializerProtocol) -> Any:
    kind, fields = item
    if kind == "dict":
        return fields
    if not isinstance(kind, str):
        rest = serde.loads_typed((kind[0], base64.b64decode(kind[1])))
        return rest | fields if isinstance(rest, dict) else rest.model_copy(update=fields)
    cls = _CLASSES[kind]
    if fields.keys() != cls.__pydantic_fields__.keys():
        return cls(**fields)  # It was stored by another version of LangChain.
    # These fields came from a valid message. Validating them again is most of a thread's load time.
    message = cls.__new__(cls)
    _set(message, "__dict__", fields)
    _set(message, "__pydantic_fields_set__", set(fields))
    _set(message, "__pydantic_extra__", {})
    _set(message, "__pydantic_private__", None)
    return message
