"""ADK's events as Threadkeep's messages."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

import msgspec
from google.adk.events import Event
from pydantic import TypeAdapter

from threadkeep.integrations.adk.authors import is_by_user
from threadkeep.messages import Message, Role, Text, ToolCall, ToolResult
from threadkeep.sessions.formats.carried import Carrier, item_in, unload
from threadkeep.store.session import Session
from threadkeep.values import Json, to_micros

_FORMAT = "adk"
_EVENTS = TypeAdapter(list[Event])


def to_message(event: Event, metadata: dict[str, Json] | None = None) -> Message:
    """The message that carries an event, without its `temp:` state."""
    delta = event.actions.state_delta
    kept = {key: value for key, value in delta.items() if not key.startswith("temp:")}
    if len(kept) < len(delta):
        actions = event.actions.model_copy(update={"state_delta": kept})
        event = event.model_copy(update={"actions": actions})
    item = msgspec.json.decode(event.model_dump_json(exclude_none=True))
    carrier = Carrier(_FORMAT, item)
    role: Role = "user" if is_by_user(event) else "assistant"
    for number, part in enumerate(item.get("content", {}).get("parts", ())):
        path = ("content", "parts", number)
        if call := part.get("function_call"):
            carrier.call(call.get("name"), call.get("id", ""), *path, "function_call", "args")
        elif result := part.get("function_response"):
            role, name = "tool", result.get("name")
            carrier.result(name, result.get("id", ""), *path, "function_response", "response")
        elif not part.get("thought"):
            carrier.text(*path, "text")
    return carrier.message(
        role,
        name=event.author or None if role == "assistant" and event.author != "user" else None,
        at=datetime.fromtimestamp(event.timestamp, UTC),
        metadata=metadata,
    )


def to_items(stored: Iterable[bytes]) -> list[Json]:
    """Events as JSON values: exactly those that went in, or else the nearest."""
    return unload(stored, _FORMAT, _nearest_event)


def to_events(stored: Sequence[bytes], since: float | None) -> list[Event]:
    return _EVENTS.validate_python(
        [item for item in to_items(stored) if since is None or item["timestamp"] >= since]
    )


def field_of(message: Message, name: str) -> Json:
    """A field of the event that a message carries, if it carries one."""
    return (item_in(message, _FORMAT) or {}).get(name)


def forget_rewound(session: Session, added: Iterable[Event]) -> None:
    """Take out of recall the turns that any of the events just added rewinds."""
    for event in added:
        if session.user_id and (invocation := event.actions.rewind_before_invocation_id):
            memory, rewound = session.store.user(session.user_id).memory, False
            for entry in session.entries():
                if field_of(entry.message, "id") == event.id:
                    break
                rewound = rewound or field_of(entry.message, "invocation_id") == invocation
                if rewound:
                    memory.forget_turn(session.id, entry.position)


def _nearest_event(message: Message) -> Iterator[Json]:
    parts: list[Json] = []
    for part in message.parts:
        if isinstance(part, Text):
            parts.append({"text": part.text})
        elif isinstance(part, ToolCall):
            arguments = part.arguments if isinstance(part.arguments, dict) else {}
            parts.append({"function_call": {"id": part.id, "name": part.name, "args": arguments}})
        elif isinstance(part, ToolResult):
            result = {"id": part.call_id, "name": part.name, "response": {"result": part.content}}
            parts.append({"function_response": result})
    yield {
        "author": "user" if message.role == "user" else message.name or "assistant",
        "content": {"role": "model" if message.role == "assistant" else "user", "parts": parts},
        "timestamp": to_micros(message.at) / 1e6 if message.at else 0.0,
    }
