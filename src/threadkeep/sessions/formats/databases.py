"""Opens another program's SQLite file, and never writes to it."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from threadkeep.errors import InvalidInputError


def is_database(path: Path) -> bool:
    """SQLite is asked, because opening the file any other way drops this process's locks on it."""
    if not path.is_file():
        return False
    try:
        with closing(_connect(path)) as connection:
            return bool(connection.execute("PRAGMA schema_version").fetchone()[0])
    except sqlite3.Error as error:
        return error.sqlite_errorcode != sqlite3.SQLITE_NOTADB


def is_langgraphs(path: Path) -> bool:
    """Whether it is a file of LangGraph's `SqliteSaver` or `SqliteStore`."""
    if not is_database(path):
        return False
    with snapshot(path) as connection:
        has_items = {"prefix", "key", "value"} <= columns(connection, "store")
        return has_items or "checkpoint_ns" in columns(connection, "checkpoints")


def columns(connection: sqlite3.Connection, table: str) -> set[str]:
    rows = connection.execute("SELECT name FROM pragma_table_info(?)", (table,))
    return {name.decode() for (name,) in rows}


@contextmanager
def snapshot(path: Path) -> Iterator[sqlite3.Connection]:
    """A read of the file as it is now, also while it is in use. Texts come as bytes."""
    try:
        with closing(_connect(path)) as connection:
            connection.execute("BEGIN")
            yield connection
    except (sqlite3.Error, UnicodeError) as error:
        raise InvalidInputError(f"Cannot read {path}: {error}.") from error


def _connect(path: Path) -> sqlite3.Connection:
    # Reading a file in WAL mode needs side files, which a read-only folder cannot take.
    frozen = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
    uri = f"{path.resolve().as_uri()}?mode=ro&immutable={frozen:d}"
    connection = sqlite3.connect(uri, uri=True, isolation_level=None)
    connection.text_factory = bytes
    return connection
