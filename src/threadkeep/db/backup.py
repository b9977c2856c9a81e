"""What moving whole tables needs from a dialect: their shape, their counters and a file copy."""

import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import cache
from pathlib import Path

from msgspec import Struct

from threadkeep.db.base import Database, Row, Tx, marks
from threadkeep.db.migrate import VERSION, migrate
from threadkeep.db.sqlite import Sqlite
from threadkeep.errors import StorageError
from threadkeep.limits import MB

_TYPES = {"BIGINT": int, "INTEGER": int, "DOUBLE PRECISION": float, "TEXT": str, "BLOB": bytes}
_BATCH_ROWS, _BATCH_BYTES = 2_000, 4 * MB


class Column(Struct, frozen=True):
    name: str
    type: type
    optional: bool


class Table(Struct, frozen=True):
    name: str
    columns: tuple[Column, ...]
    key: tuple[str, ...]
    serial: bool

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def insert(self) -> str:
        return f"INSERT INTO {self.name} ({', '.join(self.names)}) VALUES ({marks(self.columns)})"

    def batches(
        self, tx: Tx, equal: Mapping[str, object] | None = None, ids: tuple[int, int] | None = None
    ) -> Iterator[list[Row]]:
        """Rows in key order, a few megabytes at a time: all, or those with some values or ids."""
        equal = equal or {}
        order = ", ".join(name for name in self.key if name not in equal)
        size = " + ".join(
            ["0", *(f"coalesce(length({c.name}), 0)" for c in self.columns if c.type is bytes)]
        )
        after: Row = () if ids is None else (ids[0] - 1,)
        while True:
            where = ["1 = 1", *(f"{name} = ?" for name in equal)]
            where += [f"({order}) > ({marks(after)})"] if after else []
            where += ["id <= ?"] if ids else []
            params = (*equal.values(), *after, *(ids or ())[1:])
            source = f"FROM {self.name} WHERE {' AND '.join(where)} ORDER BY {order or 1} LIMIT ?"
            sizes = tx.all(f"SELECT {order or 1}, {size} {source}", (*params, _BATCH_ROWS))
            count = total = 0
            while count < len(sizes) and total < _BATCH_BYTES:
                count, total = count + 1, total + sizes[count][-1]
            if count:
                yield tx.all(f"SELECT {', '.join(self.names)} {source}", (*params, count))
            if count == len(sizes) < _BATCH_ROWS:
                return
            after = sizes[count - 1][:-1]


@cache
def tables(version: int = VERSION) -> dict[str, Table]:
    """Every table that the migrations up to `version` make, except their own record."""
    with closing(Sqlite(":memory:", True)) as db:
        migrate(db, True, version)
        with db.read() as tx:
            made = tx.all(
                "SELECT name, sql FROM sqlite_master "
                "WHERE type = 'table' AND name GLOB 'tk_*' AND name <> 'tk_schema' ORDER BY rowid"
            )
            return {name: _describe(tx, name, sql) for name, sql in made}


def _describe(tx: Tx, name: str, sql: str) -> Table:
    rows = tx.all('SELECT name, type, "notnull", pk FROM pragma_table_info(?)', (name,))
    columns = tuple(Column(row[0], _TYPES[row[1]], not row[2] and not row[3]) for row in rows)
    key = tuple(row[0] for row in sorted(rows, key=lambda row: row[3]) if row[3])
    # With no primary key, only all of its columns tell two rows apart and put them in order.
    key = key or tuple(column.name for column in columns)
    return Table(name, columns, key, "AUTOINCREMENT" in sql)


def breaks_constraint(error: StorageError) -> bool:
    """Whether the rows were at fault. Both drivers use these names, from the DB-API."""
    kinds = {kind.__name__ for kind in type(error.__cause__).__mro__}
    return not kinds.isdisjoint(("IntegrityError", "DataError"))


def last_serial(db: Database, tx: Tx, table: str) -> int:
    """The highest id that a table has ever given out, even if that row is gone."""
    if db.dialect == "sqlite":
        return tx.value("SELECT seq FROM sqlite_sequence WHERE name = ?", (table,)) or 0
    sql = "SELECT pg_sequence_last_value(pg_get_serial_sequence(?, 'id')::regclass)"
    return tx.value(sql, (table,)) or 0


def advance_serial(db: Database, tx: Tx, table: str, last: int) -> None:
    """Have a table give out only ids above `last`."""
    if last <= last_serial(db, tx, table):
        return
    if db.dialect == "sqlite":
        tx.run("DELETE FROM sqlite_sequence WHERE name = ?", (table,))
        tx.run("INSERT INTO sqlite_sequence (name, seq) VALUES (?, ?)", (table, last))
    else:
        tx.run("SELECT setval(pg_get_serial_sequence(?, 'id'), ?)", (table, last))


def refresh_statistics(db: Database) -> None:
    """After a bulk load, PostgreSQL would plan as if the tables were still empty."""
    if db.dialect == "postgres":
        with db.write() as tx:
            tx.run(f"ANALYZE {', '.join(tables())}")


def damage(db: Database) -> list[str]:
    """What the database's own check finds wrong with its files. PostgreSQL has no such check."""
    if db.dialect != "sqlite":
        return []
    with db.read() as tx:
        return [line for (line,) in tx.all("PRAGMA integrity_check(10)") if line != "ok"]


def snapshot_file(db: Database, target: Path, progress: Callable[[int, int], object]) -> bool:
    """If `db` is a SQLite file, write a compact snapshot of it to an empty one, and say so."""
    if not isinstance(db, Sqlite) or db.path is None:
        return False
    total = db.path.stat().st_size
    failures: list[BaseException] = []

    def report() -> bool:
        try:
            progress(min(target.stat().st_size, total), total)
        except BaseException as error:  # SQLite would swallow it.
            failures.append(error)
        return bool(failures)

    try:
        with closing(db.connect()) as connection:
            connection.set_progress_handler(report, 2_000)
            connection.execute("VACUUM INTO ?", (str(target),))
    except sqlite3.Error as error:
        if failures:
            raise failures[0] from None
        raise StorageError(f"Cannot back up {db.label}: {error}.") from error
    progress(total, total)
    return True
