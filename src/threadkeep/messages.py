"""Messages and their parts, as immutable values, and the form in which they are stored."""

import os
import time
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Literal, TypeAlias, get_args

import msgspec
from msgspec import Struct, field
from msgspec.structs import force_setattr

from threadkeep import limits
from threadkeep.arguments import checked
from threadkeep.errors import InvalidInputError, StorageError
from threadkeep.values import (
    Json,
    check_list,
    clean_json,
    clean_text,
    from_micros,
    to_micros,
    utc_offset_of,
)

Role: TypeAlias = Literal["user", "assistant", "system", "tool"]
_ROLES = get_args(Role)


def new_call_id() -> str:
    """A tool call id that every provider accepts."""
    return "call_" + os.urandom(12).hex()


class _Part(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind"):
    extra: dict[str, Json] | None = None
    """Provider data, such as signatures and item ids, kept exactly."""


class Text(_Part, frozen=True, tag="text"):
    """Words said by someone."""

    text: str


class Thinking(_Part, frozen=True, tag="thinking"):
    """A model's reasoning. One that was cut off is not `complete`, and is never replayed."""

    text: str
    signature: str | None = None
    complete: bool = True


class ToolCall(_Part, frozen=True, tag="tool_call"):
    """A model's request to run a tool. `arguments` is a string if it was not a JSON object."""

    name: str
    arguments: dict[str, Json] | str = field(default_factory=dict)
    id: str = field(default_factory=new_call_id)


class ToolResult(_Part, frozen=True, tag="tool_result"):
    """What the call `call_id` returned: a string, or any JSON value."""

    call_id: str
    content: Json
    name: str = ""
    is_error: bool = False

    @property
    def text(self) -> str:
        """The content as the model reads it."""
        if isinstance(self.content, str):
            return self.content
        return msgspec.json.encode(self.content).decode()


class File(_Part, frozen=True, tag="file"):
    """An image or another file: its bytes, or a URL that the provider fetches."""

    mime_type: str
    data: bytes | None = None
    url: str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if (self.data is None) == (self.url is None):
            raise InvalidInputError("A File needs either `data` or `url`.")

    @classmethod
    @checked
    def from_path(cls, path: str | os.PathLike[str], mime_type: str | None = None) -> "File":
        """Read a file. The MIME type follows its extension unless given."""
        import mimetypes

        if "\0" in str(path):
            raise InvalidInputError(f"{path!r} is not the path of a file.")
        source = Path(path)
        try:
            limits.check(f"The file {source}", source.stat().st_size, limits.MESSAGE_BYTES)
            data = source.read_bytes()
        except OSError as error:
            raise InvalidInputError(f"Cannot read {source}: {error.strerror}.") from error
        mime_type = mime_type or mimetypes.guess_type(source.name)[0]
        return cls(mime_type or "application/octet-stream", data, name=source.name)


class Opaque(_Part, frozen=True, tag="opaque"):
    """An item that only `source`, a provider or a framework, understands."""

    source: str
    data: Json


Part: TypeAlias = Text | Thinking | ToolCall | ToolResult | File | Opaque


class Message(Struct, frozen=True):
    """One message of a conversation.

    Give `text`, `parts`, or text and the parts that follow it. `at` is when it was said, and
    defaults to when it is stored. It keeps its offset from UTC, which tells the user's own day.
    `metadata` is yours, and is never sent to a model. `extra` holds provider data and the unknown
    fields of an imported message.
    """

    role: Role
    text: str = ""
    parts: Sequence[Part] = ()
    name: str | None = None
    at: datetime | None = None
    metadata: dict[str, Json] | None = None
    extra: dict[str, Json] | None = None

    def __post_init__(self) -> None:
        if self.role not in _ROLES:
            raise InvalidInputError(f"Unknown role {self.role!r}. Use {', '.join(_ROLES)}.")
        text = clean_text(self.text, "A message's text")
        parts: tuple[Part, ...] = (Text(text),) if text else ()
        if self.parts:
            given = tuple(map(_clean_part, check_list(self.parts, "A message's parts")))
            parts = given if text == _text_of(given) else parts + given
            text = _text_of(parts)
        force_setattr(self, "text", text)
        force_setattr(self, "parts", parts)
        force_setattr(self, "metadata", _clean_fields(self.metadata, "A message's metadata") or {})
        if self.extra is not None:
            force_setattr(self, "extra", _clean_fields(self.extra, "A message's extra data"))
        if self.name is not None:
            force_setattr(self, "name", clean_text(self.name, "A message's name"))
        if self.at is not None:
            force_setattr(self, "at", from_micros(to_micros(self.at), utc_offset_of(self.at)))

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The parts that ask for a tool to be run."""
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def tool_results(self) -> list[ToolResult]:
        """The parts that hold what a tool returned."""
        return [part for part in self.parts if isinstance(part, ToolResult)]

    @checked
    def with_parts(self, parts: Sequence[Part]) -> "Message":
        """A copy with other content."""
        return Message(self.role, "", parts, self.name, self.at, self.metadata, self.extra)


def _text_of(parts: Sequence[Part]) -> str:
    return "\n".join(part.text for part in parts if isinstance(part, Text | ToolResult))


def _clean_fields(fields: dict[str, Json] | None, what: str) -> Json:
    if fields is not None and not isinstance(fields, dict):
        raise InvalidInputError(f"{what} must be a dict, not {type(fields).__name__}.")
    return fields and clean_json(fields, what)


def _clean_part(part: Part) -> Part:
    """A checked copy, so that nothing is stored that could not be read back."""
    if not isinstance(part, Part):
        raise InvalidInputError(f"A message part cannot be of type {type(part).__name__}.")
    what = f"A {type(part).__name__} part"
    fields = msgspec.structs.asdict(part)
    for name, value in fields.items():
        if not (isinstance(part, File) and isinstance(value, bytes | bytearray | memoryview)):
            fields[name] = clean_json(value, what)
    try:
        return msgspec.convert(fields, type(part), builtin_types=(bytes,))
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"{what} is not valid: {error}.") from error


class _Stored(Struct, omit_defaults=True):
    """The stored format. The database's schema version covers it."""

    role: Role
    content: str | tuple[Part, ...]
    at: int
    name: str | None = None
    metadata: dict[str, Json] | None = None
    extra: dict[str, Json] | None = None
    utc_offset: int = 0


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(_Stored).decode


def encode_message(message: Message, now: int) -> bytes:
    """The stored form of `message`, dated `now` (in microseconds) unless it has a time."""
    if not isinstance(message, Message):
        raise InvalidInputError(
            f"Expected a Message, such as Message('user', 'Hello'), not {type(message).__name__}."
        )
    plain = message.parts == ((Text(message.text),) if message.text else ())
    data = _encode(
        _Stored(
            message.role,
            message.text if plain else tuple(message.parts),
            now if message.at is None else to_micros(message.at),
            message.name,
            # The dicts are the caller's to change, so they are checked again.
            _clean_fields(message.metadata, "A message's metadata") or None,
            _clean_fields(message.extra, "A message's extra data"),
            time.localtime().tm_gmtoff if message.at is None else utc_offset_of(message.at),
        )
    )
    limits.check("The message", len(data), limits.MESSAGE_BYTES)
    return data


_blank: Callable[[], Message] = Message("user").__copy__  # type: ignore[attr-defined]


def decode_message(data: bytes) -> Message:
    """Read a stored message. It was checked when written, so the constructor is skipped."""
    try:
        stored = _decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise StorageError(f"A stored message is damaged ({error}). Restore a backup.") from error
    content = stored.content
    message = _blank()
    force_setattr(message, "role", stored.role)
    if isinstance(content, str):
        force_setattr(message, "text", content)
        force_setattr(message, "parts", (Text(content),) if content else ())
    else:
        force_setattr(message, "text", _text_of(content))
        force_setattr(message, "parts", content)
    force_setattr(message, "name", stored.name)
    force_setattr(message, "at", from_micros(stored.at, stored.utc_offset))
    force_setattr(message, "metadata", stored.metadata or {})
    force_setattr(message, "extra", stored.extra)
    return message
