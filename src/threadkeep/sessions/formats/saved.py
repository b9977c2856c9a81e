"""Our own session file: one JSON object. Later versions must keep reading this one."""

from datetime import datetime
from typing import Annotated, Self

from msgspec import Meta, Struct, field

from threadkeep.messages import Message, Part, Role, Text, ToolCall
from threadkeep.usage import Usage
from threadkeep.values import Json

FORMAT = "threadkeep.session"
VERSION = 1

_Count = Annotated[int, Meta(ge=0, lt=2**31)]
_Offset = Annotated[int, Meta(ge=0, le=2**31)]


class SavedMessage(Struct, frozen=True, omit_defaults=True):
    role: Role
    content: str | list[Part]
    at: datetime | None = None
    name: str | None = None
    metadata: dict[str, Json] | None = None
    extra: dict[str, Json] | None = None
    run: _Count | None = None
    record: str | None = None
    """What the model call that wrote it was sent."""

    @classmethod
    def of(cls, message: Message, run: int | None, record: bytes | None) -> Self:
        plain = message.parts == ((Text(message.text),) if message.text else ())
        return cls(
            message.role,
            message.text if plain else list(message.parts),
            message.at,
            message.name,
            message.metadata or None,
            message.extra,
            run,
            None if record is None else record.decode(),
        )

    def message(self) -> Message:
        text, parts = (self.content, []) if isinstance(self.content, str) else ("", self.content)
        return Message(self.role, text, parts, self.name, self.at, self.metadata, self.extra)


class SavedArtifact(Struct, frozen=True):
    """One version. Those of a name come oldest first."""

    name: str
    mime_type: str
    created_at: datetime
    position: _Count
    metadata: dict[str, Json]
    data: bytes


class SavedCall(Struct, frozen=True):
    """A tool call whose outcome is unknown, with the salted digest by which a repeat is known."""

    call: ToolCall
    digest: str
    salt: Annotated[bytes, Meta(max_length=64)]


class SavedSession(Struct, frozen=True, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    id: str
    user: str | None = None
    created_at: datetime
    updated_at: datetime
    archived: bool = False
    private: bool = False
    metadata: dict[str, Json] = field(default_factory=dict)
    state: dict[str, Json] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    pins: list[_Count] = field(default_factory=list)
    floor: _Count = 0
    messages: list[SavedMessage | _Count]
    """The log from position `floor + 1`. A number takes back the messages after that position."""
    artifacts: list[SavedArtifact] = field(default_factory=list)
    unsettled: list[SavedCall] = field(default_factory=list)
    forgotten: list[tuple[_Count, _Offset, _Offset]] = field(default_factory=list)
    """A message's position, and the start and end of some characters that are out of recall."""
    profile: list[tuple[_Count, _Offset, _Offset, bool]] = field(default_factory=list)
    """Likewise, those that are pinned to the profile (true) or excluded from it."""

    def standing(self) -> list[Message]:
        """The conversation, without what was taken back."""
        kept: list[tuple[int, Message]] = []
        for position, item in enumerate(self.messages, self.floor + 1):
            if isinstance(item, SavedMessage):
                kept.append((position, item.message()))
            else:
                while kept and kept[-1][0] > item:
                    kept.pop()
        return [message for _, message in kept]
