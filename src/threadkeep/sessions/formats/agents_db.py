"""The SQLite file in which the OpenAI Agents SDK keeps its sessions. It is never written to."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from pathlib import Path

from threadkeep.db import Row
from threadkeep.errors import InvalidInputError
from threadkeep.messages import Message
from threadkeep.sessions.formats import databases, responses
from threadkeep.sessions.formats.transcript import (
    Found,
    Transcript,
    naming,
    read_time,
    unknown_format,
)

# The SDK lets people rename its tables, so they are known by their columns.
_MESSAGE_TABLES = """
    SELECT t.name FROM sqlite_master t, pragma_table_info(t.name) c
    WHERE t.type = 'table' AND t.sql NOT LIKE 'CREATE VIRTUAL%'
      AND c.name IN ('id', 'session_id', 'message_data', 'created_at')
    GROUP BY t.name HAVING count(*) = 4
"""
_BRANCHED = """
    SELECT 1 FROM pragma_foreign_key_list('message_structure')
    WHERE "from" = 'message_id' AND "table" = ?
"""


def read(path: Path, progress: Callable[[int, int], object]) -> Iterator[Found]:
    with databases.snapshot(path) as connection:
        tables = [name.decode() for (name,) in connection.execute(_MESSAGE_TABLES)]
        if not tables:
            why = "it is a SQLite file with other tables. To move a Threadkeep database, use `copy`"
            raise unknown_format(path, why)
        queries = [_query(connection, table) for table in tables]
        counts = (connection.execute(f"SELECT count(*) FROM ({sql})") for sql in queries)
        done, total = 0, sum(count.fetchone()[0] for count in counts)
        for sql in queries:
            for key, group in groupby(connection.execute(sql), lambda row: row[:2]):
                rows = list(group)
                yield _transcript(path, key, rows)
                progress(done := done + len(rows), total)


def _query(connection: sqlite3.Connection, table: str) -> str:
    quoted = '"' + table.replace('"', '""') + '"'
    branch, join, order = "NULL", "", "m.id"
    if connection.execute(_BRANCHED, (table,)).fetchone():  # An AdvancedSQLiteSession's file.
        branch, order = "nullif(s.branch_id, 'main')", "s.sequence_number, m.id"
        join = "LEFT JOIN message_structure s ON s.message_id = m.id"
    return (
        f"SELECT CAST(m.session_id AS TEXT), CAST({branch} AS TEXT), m.id, "
        f"CAST(m.message_data AS TEXT), CAST(m.created_at AS TEXT) FROM {quoted} m {join} "
        f"ORDER BY 1, 2, {order}"
    )


def _transcript(path: Path, key: Row, rows: Iterable[Row]) -> Found:
    name = b"/".join(part for part in key if part is not None).decode(errors="surrogateescape")
    where = f"{path}, session {name!r}"
    try:
        messages = [_message(f"{where}, row {row[2]}", row[3], row[4]) for row in rows]
    except InvalidInputError as error:
        return error
    return Transcript(format="openai-agents", where=where, name=name, messages=messages)


def _message(where: str, data: bytes | None, created_at: bytes | None) -> Message:
    with naming(where):
        try:
            item = json.loads(data or b"")
        except ValueError as error:
            raise InvalidInputError(f"it is not JSON ({error})") from error
        if isinstance(item, dict) and item.get("__enc__"):
            raise InvalidInputError("it is encrypted. Copy the session to a plain one first.")
        return responses.to_message(item, read_time((created_at or b"").decode(errors="replace")))
