"""What every reader of conversations gives, and the pieces that they share."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct, field

from threadkeep.errors import InvalidInputError, LimitError
from threadkeep.messages import Message
from threadkeep.sessions.formats.saved import SavedSession
from threadkeep.values import Json, from_micros, to_utc

Format: TypeAlias = Literal[
    "session", "user", "chatgpt", "claude", "mem0", "openai-agents", "messages"
]


class Transcript(Struct, kw_only=True):
    """One conversation from a file. `where` names its place there."""

    format: Format
    where: str
    name: str
    user: str | None = None
    messages: list[Message] = field(default_factory=list)
    metadata: dict[str, Json] = field(default_factory=dict)
    private: bool = False
    archived: bool = False
    saved: SavedSession | None = None


class Note(Struct, kw_only=True):
    """A fact that another product's model wrote down."""

    format: Format
    where: str
    text: str
    user: str | None
    key: str | None
    at: datetime | None
    expires_at: datetime | None
    category: str | None
    metadata: dict[str, Json]


class Skipped(Struct):
    """A file of an export that has the user's data, but is not imported."""

    name: str


Found: TypeAlias = Transcript | Note | Skipped | InvalidInputError
"""Something in a file, or why one thing cannot be read while the others still can."""


def unknown_format(where: object, why: str) -> InvalidInputError:
    return InvalidInputError(
        f"The format of {where} is unknown: {why}. The known ones are ChatGPT's and Claude's "
        "exports, mem0's memories, the SQLite files of LangGraph and the OpenAI Agents SDK, "
        "messages with `role` and `content` as JSON or JSON Lines, and Threadkeep's own exports."
    )


@contextmanager
def naming(where: str) -> Iterator[None]:
    """Make an error in the block say which record it is about."""
    try:
        yield
    except (InvalidInputError, msgspec.ValidationError) as error:
        kind = LimitError if isinstance(error, LimitError) else InvalidInputError
        raise kind(f"Cannot read {where}: {str(error).rstrip('.')}.") from error
    except RecursionError:
        raise LimitError(f"Cannot read {where}: it is nested too deeply.") from None


def read_time(value: Json) -> datetime | None:
    """A Unix time, an ISO 8601 text or a mail date. Without a zone it is UTC, as logs keep it."""
    if value is None or value == "":
        return None
    with suppress(ValueError, OverflowError):
        # As Unix times, these would be in 1970 or after 2500.
        if packed := re.fullmatch(r"((?:19|20)\d{6})(\d{6})?", str(value).strip()):
            return datetime.fromisoformat(f"{packed[1]}T{packed[2] or '00'}Z")
        if isinstance(value, str):
            text = value.strip()
            if re.fullmatch(r"\d{9,19}(\.\d+)?", text):
                return read_time(float(text))
            if re.match(r"\d{4}", text):
                text = re.sub(r"^(\d{4})[/.](\d\d)[/.]", r"\1-\2-", text.upper())
                moment = datetime.fromisoformat(re.sub(r" ?(UTC|GMT)$", "Z", text))
            elif re.search(r"\d{4} \d\d?:\d\d(:\d\d)?( (GMT|UTC|[+-]\d{4}))?$", text):
                moment = parsedate_to_datetime(text)
            else:
                raise ValueError(text)
            return to_utc(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
        if isinstance(value, int | float) and not isinstance(value, bool):
            # Seconds reach 1e11 in the year 5138, so a larger number counts in a smaller unit.
            for per_second in (1, 10**3, 10**6, 10**9):
                if abs(value) < 1e11 * per_second:
                    return from_micros(round(value * (10**6 / per_second)))
    raise InvalidInputError(
        f"{value!r:.60} is not a time that can be read in only one way. "
        "Write it like 2025-03-14T09:30:00Z, or as Unix seconds."
    )
