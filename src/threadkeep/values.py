"""Checks and stored forms for plain values: text, JSON, counts and times."""

import math
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from typing import Any, TypeAlias, TypeVar

import msgspec

from threadkeep import limits
from threadkeep.errors import InvalidInputError, LimitError

T = TypeVar("T")

Json: TypeAlias = Any
"""None, a bool, a number, a string, or lists and string-keyed dicts of these."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
# Western text fits rarer ones by chance.
_ENCODINGS = """ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be cp1250
    cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp1257 cp850 cp874 mac-roman iso8859-1
    iso8859-2 iso8859-7 iso8859-9 koi8-r cp932 euc-jp iso2022-jp gb18030 big5 cp949"""
_SURE = 0.16
"""Below this confidence, chardet often takes a few Western words for another language's."""
_LEAD = 1.05
"""Signs such as "£" fit many encodings equally, and then the most common one wins."""


def encoding_of(data: bytes) -> tuple[str | None, bool]:
    """The encoding that a file's text is in, or None if it is binary, and whether to trust that."""
    import chardet

    ranked = chardet.detect_all(
        data,
        ignore_threshold=True,
        max_bytes=len(data) or 1,
        prefer_superset=True,
        compat_names=False,
        include_encodings=_ENCODINGS.split(),
    )
    found = max(ranked, key=lambda r: r["confidence"] * (_LEAD if r["encoding"] == "cp1252" else 1))
    if (name := found["encoding"]) is None or name.startswith("utf"):
        return name, True
    is_western = data.decode(name, "replace") == data.decode("cp1252", "replace")
    return name, is_western or found["confidence"] >= _SURE


def clean_text(text: str, what: str = "The text") -> str:
    """Return `text` with each unpaired surrogate replaced by U+FFFD."""
    if not isinstance(text, str):
        raise InvalidInputError(f"{what} must be a string, not {type(text).__name__}.")
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def clean_json(value: object, what: str, depth: int = 0) -> Json:
    """Return a copy of `value` that JSON holds exactly, or say why there is none."""
    if isinstance(value, str):
        return clean_text(str.__str__(value))
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int) and value.bit_length() <= 4096:
        return int(value)
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    if not depth:
        # Most values are small and plain already, which a round trip shows far sooner than a walk.
        with suppress(TypeError, ValueError, RecursionError, msgspec.MsgspecError):
            data = msgspec.json.encode(value)
            small = len(data) < 1200 and data.count(b"[") + data.count(b"{") < limits.JSON_DEPTH
            if small and (copy := msgspec.json.decode(data)) == value:
                return copy
    if depth >= limits.JSON_DEPTH:
        raise LimitError(f"{what} is nested deeper than the limit of {limits.JSON_DEPTH} levels.")
    if isinstance(value, list | tuple):
        return [clean_json(item, what, depth + 1) for item in value]
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise InvalidInputError(f"{what} is not JSON: it has a key that is not a string.")
        return {clean_json(k, what): clean_json(v, what, depth + 1) for k, v in value.items()}
    found = repr(value) if isinstance(value, float) else f"a value of type {type(value).__name__}"
    raise InvalidInputError(
        f"{what} is not JSON: it holds {found}. "
        "Use strings, finite numbers, booleans, None, lists and dicts."
    )


def encode_json(value: object, what: str, limit: int) -> bytes:
    """Check `value` and return its stored form."""
    data = msgspec.json.encode(clean_json(value, what))
    limits.check(what, len(data), limit)
    return data


def encode_metadata(metadata: object) -> bytes:
    """Check a metadata dict, where None means empty, and return its stored form."""
    if metadata is not None and not isinstance(metadata, dict):
        raise InvalidInputError(f"Metadata must be a dict, not {type(metadata).__name__}.")
    return encode_json(metadata or {}, "The metadata", limits.METADATA_BYTES)


def check_count(value: int, what: str, least: int = 0) -> int:
    """Return `value` if it is a whole number that a database can hold, and at least `least`."""
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value < 2**62:
        raise InvalidInputError(f"{what} must be a whole number, {least} or more, not {value!r}.")
    return value


def check_list(values: Iterable[T], what: str) -> list[T]:
    """Return the items of `values`. One item given by itself is the usual mistake."""
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InvalidInputError(f"{what} must be a list, not {type(values).__name__}.")
    return list(values)


def check_seconds(value: float | timedelta, what: str) -> float:
    """Return a length of time as seconds."""
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not isinstance(seconds, int | float) or not 0 <= seconds <= 4e9:
        raise InvalidInputError(f"{what} must be a number of seconds, 0 or more, not {value!r}.")
    return seconds


def to_utc(moment: datetime) -> datetime:
    """Convert to UTC. A time with no zone is local, as everywhere in Python."""
    if not isinstance(moment, datetime):
        raise InvalidInputError(f"A time must be a datetime, not {type(moment).__name__}.")
    try:
        return moment.astimezone(UTC)
    except (OverflowError, ValueError) as error:
        raise InvalidInputError(f"The time {moment} cannot be expressed in UTC.") from error


def to_micros(moment: datetime) -> int:
    """The stored form of a time: microseconds since 1970 in UTC."""
    return (to_utc(moment) - _EPOCH) // _MICROSECOND


def from_micros(micros: int, utc_offset: int = 0) -> datetime:
    """The time of a stored form, as someone `utc_offset` seconds east of UTC would give it."""
    moment = _EPOCH + timedelta(microseconds=micros)
    return moment.astimezone(timezone(timedelta(seconds=utc_offset))) if utc_offset else moment


def utc_offset_of(moment: datetime) -> int:
    """In seconds. A time with no zone is local."""
    offset = (moment if moment.utcoffset() is not None else moment.astimezone()).utcoffset()
    return int(offset.total_seconds()) if offset else 0
