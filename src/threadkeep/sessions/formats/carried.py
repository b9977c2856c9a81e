"""Carries another framework's item in a message, so that it comes back exactly.

The item's text, tool arguments and tool results move into the message's parts. What is left of the
item goes into `extra["carried"]`, with the path of the hole that each part left. So the message
reads like any other, and nothing is stored twice.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from threadkeep.errors import StorageError
from threadkeep.messages import Message, Part, Role, Text, ToolCall, ToolResult, decode_message
from threadkeep.values import Json, clean_json

Path = Sequence[str | int]

_TEXT_BLOCKS = ("text", "input_text", "output_text")


class Carrier:
    """Builds the message for one item. Each path leads from the item to a value to move."""

    def __init__(self, format: str, item: object) -> None:
        self.item: Json = clean_json(item, f"The {format} item")
        self.parts: list[Part] = []
        self._format = format
        # Lists, not tuples: plain JSON is checked several times faster.
        self._holes: list[list[str | int]] = []

    def text(self, *path: str | int) -> None:
        """Move a text, unless it is empty or something else is there."""
        holder = _holder(self.item, path)
        text = holder.get(path[-1]) if isinstance(holder, dict) else holder[path[-1]]
        if text and isinstance(text, str):
            self._move(path, Text(text))

    def content(self, *path: str | int) -> None:
        """Move a text, or the texts in a list of strings and typed blocks."""
        blocks = _holder(self.item, path).get(path[-1])
        self.text(*path)
        for number, block in enumerate(blocks if isinstance(blocks, list) else ()):
            if isinstance(block, str):
                self.text(*path, number)
            elif isinstance(block, dict) and block.get("type") in _TEXT_BLOCKS:
                self.text(*path, number, "text")
            elif isinstance(block, dict) and block.get("kind") == "text-content":
                self.text(*path, number, "content")

    def call(self, name: object, id: object, *path: str | int) -> None:
        """Move the arguments of a tool call: an object, or the JSON text of one."""
        given = _holder(self.item, path).get(path[-1])
        if isinstance(given, str):
            self._move(path, ToolCall(str(name), _parsed(given), str(id)), "")
        elif isinstance(given, dict):
            self._move(path, ToolCall(str(name), given, str(id)))
        else:
            self._move((), ToolCall(str(name), {}, str(id)))

    def result(self, name: object, id: object, *path: str | int, is_error: bool = False) -> None:
        """Move what a tool returned."""
        given = _holder(self.item, path).get(path[-1])
        part = ToolResult(str(id), given, str(name or ""), is_error)
        self._move(() if given is None else path, part)

    def message(
        self,
        role: Role,
        *,
        name: str | None = None,
        at: datetime | None = None,
        metadata: dict[str, Json] | None = None,
    ) -> Message:
        extra = {"carried": [self._format, self.item, self._holes]}
        return Message(role, "", self.parts, name, at, metadata, extra)

    def _move(self, path: Path, part: Part, mark: str | None = None) -> None:
        """A hole marked "" takes its value back as JSON text. An empty path is no hole."""
        if path:
            _holder(self.item, path)[path[-1]] = mark
        self._holes.append(list(path))
        self.parts.append(part)


def _holder(item: Json, path: Path) -> Any:
    for step in path[:-1]:
        item = item[step]
    return item


def _parsed(arguments: str) -> dict[str, Json] | str:
    """The object that `arguments` spells, if writing that out gives the same characters."""
    with suppress(msgspec.DecodeError, RecursionError):
        value = msgspec.json.decode(arguments, type=dict[str, Json])
        if msgspec.json.encode(value).decode() == arguments:
            return value
    return arguments


def item_in(message: Message, format: str) -> Json:
    """The item that a message carries, without what its parts hold, or None."""
    carried = (message.extra or {}).get("carried")
    return carried[1] if carried and carried[0] == format else None


class _Extra(Struct, gc=False):
    carried: tuple[str, Json, list[list[str | int]]] | None = None


class _Stored(Struct, gc=False):
    """As much of a stored message as its item needs. Decoding it all takes twice as long."""

    content: str | list[Part]
    extra: _Extra = msgspec.field(default_factory=_Extra)


_decode = msgspec.json.Decoder(_Stored).decode


def unload(
    stored: Iterable[bytes], format: str, convert: Callable[[Message], Iterable[Json]]
) -> list[Json]:
    """The items that stored messages carry. `convert` makes items of any that carry none."""
    items: list[Json] = []
    for data in stored:
        try:
            message = _decode(data)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise StorageError(
                f"A stored message is damaged ({error}). Restore a backup."
            ) from error
        carried, content = message.extra.carried, message.content
        if carried is None or carried[0] != format:
            items += convert(decode_message(data))
            continue
        _, item, holes = carried
        if not isinstance(content, str):
            for path, part in zip(holes, content, strict=True):
                if path:
                    _fill(_holder(item, path), path[-1], part)
        elif content:
            holder, path = item, holes[0]
            key = path.pop()
            for step in path:
                holder = holder[step]
            holder[key] = content
        items.append(item)
    return items


def _fill(holder: Any, key: str | int, part: Part) -> None:
    if isinstance(part, Text):
        holder[key] = part.text
    elif isinstance(part, ToolResult):
        holder[key] = part.content
    elif isinstance(part, ToolCall):
        holder[key] = arguments_text(part) if holder[key] == "" else part.arguments


def arguments_text(call: ToolCall) -> str:
    """A call's arguments as JSON text."""
    arguments = call.arguments
    return arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()
