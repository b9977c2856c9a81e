"""Refuses rows of an export that would reach beyond their session, or could not be read back."""

from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar

import msgspec

from threadkeep.errors import InvalidInputError
from threadkeep.scope import check_id
from threadkeep.sessions.heads import SPAN
from threadkeep.store.transfer.catalogue import OWNED
from threadkeep.usage import Usage
from threadkeep.values import Json, to_micros

T = TypeVar("T")

# These are added to `session * SPAN`. Past SPAN they would name the rows of the next session, which
# may be someone else's, and they need room to grow.
_NUMBERS = range(SPAN // 2)
_TIMES = range(
    to_micros(datetime.min.replace(tzinfo=UTC)), to_micros(datetime.max.replace(tzinfo=UTC)) + 1
)
_RANGES = {
    **dict.fromkeys(("revision", "floor", "base", "unread", "runs", "events"), _NUMBERS),
    **dict.fromkeys(("run", "back_to", "first", "last", "position", "follows"), _NUMBERS),
    **dict.fromkeys(("created_at", "updated_at", "finished_at", "expires_at"), _TIMES),
    **dict.fromkeys(("said_at", "valid_from", "valid_to"), _TIMES),
}
_PINS = list[Annotated[int, msgspec.Meta(ge=0, lt=_NUMBERS.stop)]]
_SHAPES: dict[str, dict[str, Any]] = {
    "tk_sessions": {"usage": Usage, "pins": _PINS, "metadata": dict},
    "tk_state": {"value": Any},
    **{name: {"metadata": dict} for name in ("tk_facts", "tk_document_versions", "tk_artifacts")},
}


def check_row(table: str, row: dict[str, Json]) -> None:
    """Check what the types of its columns do not."""
    for name in row.keys() & _RANGES.keys() - {*OWNED[table].spans}:
        if isinstance(row[name], int) and row[name] not in _RANGES[name]:
            raise InvalidInputError(f"`{name}` is out of range")
    for name, shape in _SHAPES.get(table, {}).items():
        decode(row[name], shape)
    if table == "tk_sessions":
        if max(row["floor"], row["base"]) > row["revision"]:
            raise InvalidInputError("its positions are out of order")
        if row["name"] is not None:
            check_id(row["name"], "session id")


def decode(data: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InvalidInputError(str(error)) from error
