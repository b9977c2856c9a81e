"""A conversation of Claude's data export: a list of messages, or a tree with one branch shown."""

from collections.abc import Iterator
from datetime import datetime

import msgspec
from msgspec import Struct

from threadkeep.errors import InvalidInputError
from threadkeep.messages import File, Message, Opaque, Part, Role, Text, Thinking
from threadkeep.sessions.formats.transcript import Transcript, read_time
from threadkeep.values import Json, clean_text

_SOURCE = "claude"
_ROLES: dict[str, Role] = {"human": "user", "user": "user", "assistant": "assistant"}


class _Message(Struct):
    sender: str
    uuid: str | None = None
    parent_message_uuid: str | None = None
    created_at: Json = None
    text: str | None = None
    content: list[dict[str, Json]] | None = None
    attachments: list[dict[str, Json]] | None = None
    files: list[Json] | None = None


class _Conversation(Struct):
    uuid: str
    chat_messages: list[_Message]
    name: str | None = None
    created_at: Json = None
    current_leaf_message_uuid: str | None = None


def to_transcript(record: Json, where: str) -> Transcript:
    conversation = msgspec.convert(record, _Conversation)
    at, messages = read_time(conversation.created_at), []
    for source in _branch(conversation):
        at = read_time(source.created_at) or at
        if message := _to_message(source, at):
            messages.append(message)
    return Transcript(
        format="claude",
        where=where,
        name=conversation.uuid,
        messages=messages,
        metadata={"title": conversation.name} if conversation.name else {},
    )


def _branch(conversation: _Conversation) -> list[_Message]:
    """The branch that is named, or else the one that was written last. Old exports have no tree."""
    listed = conversation.chat_messages
    by_id = {message.uuid: message for message in listed if message.uuid}
    if not any(message.parent_message_uuid in by_id for message in listed):
        return listed
    parents = {message.parent_message_uuid for message in listed}
    leaves = [message for message in reversed(listed) if message.uuid not in parents]
    branch = [
        by_id.get(conversation.current_leaf_message_uuid or "")
        or max(leaves or listed, key=_written)
    ]
    while parent := by_id.get(branch[-1].parent_message_uuid or ""):
        if len(branch) == len(listed):
            raise InvalidInputError("Its messages are each other's parents.")
        branch.append(parent)
    return branch[::-1]


def _written(message: _Message) -> float:
    return at.timestamp() if (at := read_time(message.created_at)) else 0


def _to_message(source: _Message, at: datetime | None) -> Message | None:
    if (role := _ROLES.get(source.sender.lower())) is None:
        raise InvalidInputError(f"Unknown sender {source.sender!r:.60}.")
    parts = list(_parts(source))
    return Message(role, "", parts, at=at) if parts else None


def _parts(message: _Message) -> Iterator[Part]:
    """`text` repeats the blocks, with a notice in place of each tool call, so they come first."""
    for block in message.content or [{"type": "text", "text": message.text or ""}]:
        match block:
            case {"text": str(text)}:
                if text.strip():
                    yield Text(text)
            case {"type": "thinking", "thinking": str(text)}:
                yield Thinking(text)
            case _:  # Claude's own tool traffic is kept, but never sent or recalled.
                yield Opaque(_SOURCE, block)
    for attachment in message.attachments or ():
        if content := attachment.get("extracted_content"):  # It is not the user speaking.
            name = str(attachment.get("file_name") or "") or None
            yield File("text/plain", clean_text(str(content)).encode(), name=name)
    yield from (Opaque(_SOURCE, file) for file in message.files or ())
