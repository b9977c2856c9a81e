"""The format of a user's or a group's export: a zip of JSON Lines, and their artifacts as files.

    manifest.json        whose it is, and the versions of this format and of the schema
    tables/NAME.jsonl    one object for each of the user's rows
    search.jsonl         the searchable items that hold their own text
    named.jsonl          the LangGraph store items of no user that name this one
    artifacts/ID         the bytes of the blob with that id

Stored bytes are written so that people can read them, and come back exactly: JSON as itself,
other text as a string, and anything else in base64 under the key `COLUMN.base64`.
"""

from contextlib import suppress
from datetime import datetime

import msgspec
from msgspec import Raw, Struct

from threadkeep.db import Row
from threadkeep.db.backup import Column, Table
from threadkeep.errors import InvalidInputError
from threadkeep.values import Json

FORMAT = "threadkeep.user"
VERSION = 1
MANIFEST = "manifest.json"
SEARCH = "search.jsonl"
NAMED = "named.jsonl"

_SCOPE_COLUMNS = ("app", "user_id")
_decode_raw = msgspec.json.Decoder(Raw).decode
_decode_object = msgspec.json.Decoder(dict[str, Raw]).decode


class Manifest(Struct, frozen=True):
    format: str
    version: int
    schema: int
    app: str
    user: str
    exported_at: datetime
    rows: dict[str, int]
    """How many lines each member has, so that a missing one is noticed."""
    group: str | None = None
    """Set in a group's export, whose `user` is empty."""
    member_of: tuple[str, ...] = ()
    """A user's groups, for them to read. An import grants none: a file could claim any."""


def table_member(table: str) -> str:
    return f"tables/{table.removeprefix('tk_')}.jsonl"


def blob_member(id: int) -> str:
    return f"artifacts/{id}"


def encode_row(table: Table, row: Row) -> bytes:
    fields: dict[str, object] = {}
    for column, value in zip(table.columns, row, strict=True):
        if column.name not in _SCOPE_COLUMNS:
            shown = _readable(value) if isinstance(value, bytes) else value
            fields[f"{column.name}.base64" if isinstance(shown, bytes) else column.name] = shown
    return msgspec.json.encode(fields) + b"\n"


def _readable(data: bytes) -> Raw | str | bytes:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return data
    if text.startswith(("{", "[")) and text.endswith(("}", "]")) and "\n" not in text:
        with suppress(msgspec.DecodeError, RecursionError):
            return _decode_raw(data)
    return text


def decode_row(table: Table, line: bytes, app: str, user: str) -> dict[str, Json]:
    """A row by column, in the table's order, checked against their types and given this owner."""
    try:
        fields = _decode_object(line)
        scope = dict(zip(_SCOPE_COLUMNS, (app, user), strict=True))
        return {
            c.name: scope[c.name] if c.name in scope else _value(c, fields) for c in table.columns
        }
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InvalidInputError(str(error)) from error


def _value(column: Column, fields: dict[str, Raw]) -> Json:
    if column.type is bytes and (encoded := fields.get(f"{column.name}.base64")):
        return msgspec.json.decode(encoded, type=bytes)
    if (raw := bytes(fields.get(column.name, b"null"))) == b"null":
        if not column.optional:
            raise InvalidInputError(f"`{column.name}` is missing")
        return None
    if column.type is bytes:
        return raw if raw[:1] in b"{[" else msgspec.json.decode(raw, type=str).encode()
    value: Json = msgspec.json.decode(raw, type=column.type)
    if (column.type is int and not -(2**63) <= value < 2**63) or (
        column.type is str and "\0" in value
    ):
        raise InvalidInputError(f"`{column.name}` has a value that cannot be stored")
    return value
