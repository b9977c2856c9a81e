"""Takes the messages out of a channel's value for storage, and puts them back."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.types import Overwrite, Send

from threadkeep.framework_state.checkpoints import Checkpoint, NewCheckpoint, Write
from threadkeep.framework_state.values import NewList, NewValue, Value
from threadkeep.integrations.langgraph import messages
from threadkeep.integrations.langgraph.messages import Heard
from threadkeep.scope import check_id

_HOLE = "__threadkeep_messages__"
# The commonest value is a list of messages and nothing else, which needs no serialiser.
_ONLY_MESSAGES = "threadkeep-messages"
# Deep enough for a list of `Send`s, each with a tool call and the whole state.
_DEPTH = 5
_SCALARS = frozenset((str, int, float, bool, type(None)))


def pack_checkpoint(
    space: str,
    parent: str | None,
    checkpoint: Mapping[str, Any],
    metadata: Mapping[str, Any],
    serde: SerializerProtocol,
    heard: Heard,
) -> NewCheckpoint:
    def dumps(value: object) -> bytes:
        return msgspec.msgpack.encode(serde.dumps_typed(value))

    packed = Checkpoint(
        space,
        check_id(checkpoint["id"], "checkpoint id"),
        parent or None,
        dumps(metadata),
        dumps({**checkpoint, "id": None, "channel_values": None}),
        {
            channel: pack(value, serde, heard, said=not channel.startswith("__"))
            for channel, value in checkpoint["channel_values"].items()
        },
    )
    run = check_id(str(metadata["run_id"]), "run id") if metadata.get("run_id") else None
    return NewCheckpoint(packed, run, metadata.get("counters_since_delta_snapshot", ()))


def pack_write(
    heard: Heard, number: int, path: str, channel: str, value: Any, serde: SerializerProtocol
) -> Write[NewValue]:
    return Write(number, path, channel, pack(value, serde, heard, said=False))


def pack(value: Any, serde: SerializerProtocol, heard: Heard, *, said: bool) -> NewValue:
    """`said` is for the graph's state, as opposed to its input and its tasks' writes."""
    if type(value) in _SCALARS:
        return NewValue(*serde.dumps_typed(value))
    if _is_message_list(value, said):
        return NewValue(_ONLY_MESSAGES, b"", [messages.to_list(value, serde, heard)], said)
    lists: list[NewList] = []

    def take(found: Any) -> Any:
        if _is_message_list(found, said):
            held, shape = found, "list"
        elif not said and _is_prompt(found):
            # The state will hold the message made from this dict, so the two share their text.
            held, shape = [HumanMessage(found["content"], id=found["id"])], "prompt"
        elif messages.is_message(found):
            held, shape = [found], "one"
        else:
            return found
        lists.append(messages.to_list(held, serde, heard))
        return {_HOLE: [len(lists) - 1, shape]}

    return NewValue(*serde.dumps_typed(_swap(value, take)), lists, said)


def unpack(value: Value, serde: SerializerProtocol) -> Any:
    if value.type == _ONLY_MESSAGES:
        return messages.from_stored(value.lists[0], serde)

    def fill(found: Any) -> Any:
        if type(found) is not dict or _HOLE not in found:
            return found
        number, shape = found[_HOLE]
        held = messages.from_stored(value.lists[number], serde)
        if shape != "list" and not held:  # It has expired.
            return None
        if shape == "prompt":
            return {"role": "user", "content": held[0].content, "id": held[0].id}
        return held if shape == "list" else held[0]

    loaded = serde.loads_typed((value.type, value.data))
    return _swap(loaded, fill) if value.lists else loaded


def _is_message_list(value: Any, said: bool) -> bool:
    whole = type(value) is list and messages.are_messages(value)
    return whole and (said or not any(map(_is_prompt, value)))


def _is_prompt(value: Any) -> bool:
    return (
        type(value) is dict
        and value.keys() == {"role", "content", "id"}
        and value["role"] == "user"
        and type(value["content"]) is type(value["id"]) is str
    )


def _swap(value: Any, swap: Callable[[Any], Any], depth: int = _DEPTH) -> Any:
    """A copy of `value` with whatever `swap` replaces in it."""
    if (swapped := swap(value)) is not value or not depth:
        return swapped

    def inner(item: Any) -> Any:
        return item if type(item) in _SCALARS else _swap(item, swap, depth - 1)

    if type(value) is list:
        return [inner(item) for item in value]
    if type(value) is dict:
        return {key: inner(item) for key, item in value.items()}
    if isinstance(value, Send):
        value = copy.copy(value)
        value.arg = inner(value.arg)
    elif isinstance(value, Overwrite):
        return Overwrite(inner(value.value))
    elif type(value).__name__ == "_DeltaSnapshot":
        return type(value)(inner(value.value))
    return value
