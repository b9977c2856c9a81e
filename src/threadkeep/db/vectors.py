"""PostgreSQL's own search indexes, for one large collection: pgvector's HNSW, and GIN.

Each collection gets its own tables, so one tenant's data never shapes another's graph, and
erasing it is a `DROP TABLE`. They hold hashes and bits only.
"""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, cast

from msgspec import Struct

from threadkeep.db.base import Database, Row, Tx
from threadkeep.db.pool import new_deadline
from threadkeep.errors import StorageError, StorageUnavailableError

if TYPE_CHECKING:
    from psycopg import Connection

    from threadkeep.db.postgres import Postgres

BITS = 1024
EXACT_ROWS = 20_000
"""A filter that leaves no more than this is scanned, which is surer than the graph."""

_SKETCH = f"('x' || encode(?, 'hex'))::bit({BITS})"
_GRAPH_BYTES = 800
_INDEXES = {"near": "hnsw (sketch bit_hamming_ops)", "words": "gin (terms)", "tags": "gin (tags)"}
# With a table's oid, names the lock of its index build. It keeps clear of an application's locks.
_BUILD_LOCK = int.from_bytes(b"tkmi")


class Entry(Struct, frozen=True):
    item: int
    sketch: bytes | None
    terms: list[int]
    strengths: bytes
    """How strongly the item holds each of its terms."""
    tags: list[int]
    kind: int
    at: int


class Narrowing(Struct, frozen=True):
    """The part of a filter that the server applies. Callers check the whole of it afterwards."""

    tags: Sequence[Sequence[int]]
    """An item must have a tag from each of these lists."""
    unwanted_kinds: Sequence[int]
    since: int | None
    until: int | None

    def where(self) -> tuple[str, list[object]]:
        tests: list[tuple[str, object]] = [
            *(("tags && ?::bigint[]", _array(codes)) for codes in self.tags),
            *(("kind <> ?", kind) for kind in self.unwanted_kinds),
            ("at >= ?", self.since),
            ("at < ?", self.until),
        ]
        tests = [test for test in tests if test[1] is not None]
        return " AND ".join(["TRUE", *(sql for sql, _ in tests)]), [value for _, value in tests]


def _array(values: Iterable[int]) -> str:
    return f"{{{','.join(map(str, values))}}}"


def _run(connection: "Connection[Row]", sql: str) -> object:
    """Run a statement outside the pool, and return its first value if it has one."""
    cursor = connection.execute(sql.encode())
    return (cursor.fetchone() or [None])[0] if cursor.description else None


def available(db: Database) -> bool:
    """Whether pgvector 0.8 or later is there, or can be switched on, and tables can be made."""
    if db.dialect != "postgres":
        return False
    try:
        with db.write() as tx:
            tx.lock("pgvector")
            tx.run("CREATE EXTENSION IF NOT EXISTS vector")
            return bool(
                tx.value(
                    "SELECT string_to_array(extversion, '.')::int[] >= ARRAY[0, 8] "
                    "AND extnamespace::regnamespace::text = ANY (current_schemas(false)) "
                    "AND has_schema_privilege(current_schema(), 'CREATE') "
                    "FROM pg_extension WHERE extname = 'vector'"
                )
            )
    except StorageUnavailableError:
        raise
    except StorageError:
        return False


class Tables:
    """The tables of one row of `tk_mirrors`."""

    def __init__(self, mirror: int) -> None:
        self._items, self._terms = f"tk_mirror_{mirror}", f"tk_mirror_{mirror}_terms"
        oid = f"to_regclass('{self._items}')::oid"
        self._try_build_lock = f"SELECT pg_try_advisory_xact_lock({_BUILD_LOCK}, {oid}::int)"
        # A build's statements are known by their text. Behind a pooler, a process is anyone's.
        self._mark = f"'/* threadkeep build ' || {oid} || ' */'"
        self._builders = (
            "FROM pg_stat_activity WHERE state = 'active' AND datname = current_database() "
            f"AND backend_type = 'client backend' AND starts_with(query, {self._mark})"
        )

    def create(self, tx: Tx) -> None:
        tx.run(
            f"CREATE TABLE {self._items} (item BIGINT PRIMARY KEY, at BIGINT, kind SMALLINT, "
            f"sketch BIT({BITS}), terms INTEGER[], strengths BYTEA, tags BIGINT[])"
        )
        tx.run(f"CREATE TABLE {self._terms} (term INTEGER PRIMARY KEY, items BIGINT NOT NULL)")

    def drop(self, tx: Tx) -> None:
        # A concurrent index build waits for this transaction, so waiting for it would deadlock.
        deadline = new_deadline()
        while True:
            locked = tx.value(self._try_build_lock) is not False
            tx.run("SELECT 1 FROM pg_stat_clear_snapshot()")
            if not tx.all(f"SELECT pg_cancel_backend(pid) {self._builders}") and locked:
                break
            if time.monotonic() > deadline:
                raise StorageUnavailableError("A search index is being built. Try again later.")
            tx.all("SELECT 1 FROM pg_sleep(0.02)")
        tx.run(f"DROP TABLE IF EXISTS {self._items}, {self._terms}")

    def add(self, tx: Tx, entries: Iterable[Entry], frequencies: Mapping[int, int]) -> None:
        """Add items. `frequencies` says how many of them hold each term."""
        tx.many(
            f"INSERT INTO {self._items} VALUES (?, ?, ?, {_SKETCH}, ?::integer[], ?, ?::bigint[])",
            [
                (e.item, e.at, e.kind, e.sketch, _array(e.terms), e.strengths, _array(e.tags))
                for e in entries
            ],
        )
        tx.run(
            f"INSERT INTO {self._terms} AS t SELECT * FROM unnest(?::integer[], ?::bigint[]) "
            "ON CONFLICT (term) DO UPDATE SET items = t.items + excluded.items",
            (_array(frequencies), _array(frequencies.values())),
        )

    def remove(self, tx: Tx, items: Iterable[int]) -> None:
        unused = tx.all(
            f"WITH gone AS (DELETE FROM {self._items} WHERE item = ANY (?::bigint[]) "
            "RETURNING terms), "
            "lost AS (SELECT term, count(*) AS items FROM gone, unnest(terms) term GROUP BY term) "
            f"UPDATE {self._terms} t SET items = t.items - lost.items FROM lost "
            "WHERE t.term = lost.term RETURNING t.term, t.items",
            (_array(items),),
        )
        tx.run(
            f"DELETE FROM {self._terms} WHERE term = ANY (?::integer[])",
            (_array(term for term, left in unused if not left),),
        )

    def build_indexes(self, db: Database, size: int) -> bool:
        """Index the rows without blocking writers. Returns False if it is left to another call.

        A concurrent build cannot be in a transaction, and behind a pooler nothing else lasts. So a
        second connection holds the lock, in a transaction that has no snapshot to wait for.
        """
        import psycopg

        postgres = cast("Postgres", db)
        try:
            with closing(postgres.connect()) as guard, closing(postgres.connect()) as builder:
                _run(guard, "BEGIN ISOLATION LEVEL READ COMMITTED")
                _run(guard, "SET LOCAL idle_in_transaction_session_timeout = 0")
                locked = _run(guard, self._try_build_lock)
                # The statement of a builder that was killed goes on without its lock.
                if not locked or _run(guard, f"SELECT 1 {self._builders}"):
                    return False
                self._build(builder, size)
                _run(guard, "COMMIT")
        except psycopg.errors.QueryCanceled:
            return False
        except psycopg.Error as error:
            raise postgres.explain(error) from error
        return True

    def _build(self, connection: "Connection[Row]", size: int) -> None:
        run = partial(_run, connection)
        table, mark = self._items, run(f"SELECT {self._mark}")
        # Behind a pooler these settings would reach other clients, so the role's own apply.
        if run("SELECT pg_backend_pid()") == connection.info.backend_pid:
            # A graph that does not fit this memory is built many times slower.
            kilobytes = min(size * _GRAPH_BYTES, 2**30) // 1024
            run(
                f"SELECT set_config(name, greatest(setting::bigint, {kilobytes})::text, false) "
                "FROM pg_settings WHERE name = 'maintenance_work_mem'"
            )
            run("SET statement_timeout = 0")
        # Parallel workers would need shared memory, which containers keep small.
        run(f"{mark} ALTER TABLE {table} SET (parallel_workers = 0)")
        for suffix, method in _INDEXES.items():
            name = f"{table}_{suffix}"
            if not run(f"SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass('{name}')"):
                run(f"{mark} DROP INDEX IF EXISTS {name}")
                run(f"{mark} CREATE INDEX CONCURRENTLY {name} ON {table} USING {method}")
        run(f"{mark} ALTER TABLE {table} RESET (parallel_workers)")
        run(f"{mark} ANALYZE {table}, {self._terms}, tk_items, tk_vectors")

    def begin_search(self, tx: Tx, terms: Iterable[int]) -> dict[int, int]:
        """Set the transaction up for searching, and return how many items hold each term."""
        tx.run(
            "SELECT set_config('plan_cache_mode', 'force_custom_plan', true), "
            "set_config('jit', 'off', true), "
            "set_config('hnsw.iterative_scan', 'relaxed_order', true)"
        )
        sql = f"SELECT term, items FROM {self._terms} WHERE term = ANY (?::integer[])"
        return dict(tx.all(sql, (_array(terms),)))

    def nearest(self, tx: Tx, sketch: bytes, narrowing: Narrowing, count: int) -> list[int]:
        """Fewer than `count` come back only if there are no more."""
        where, params = narrowing.where()
        select = f"SELECT item FROM {self._items} WHERE {where}"
        nearest = f"{select} AND sketch IS NOT NULL ORDER BY (sketch <~> {_SKETCH})"
        left = f"SELECT count(*) FROM ({select} LIMIT {EXACT_ROWS + 1}) few"
        if not params or tx.value(left, params) > EXACT_ROWS:
            tx.run("SELECT set_config('hnsw.ef_search', ?, true)", (str(min(count, 1000)),))
            found = tx.all(f"{nearest} LIMIT ?", (*params, sketch, count))
            if len(found) == count:
                return [item for (item,) in found]
        # Adding 0 keeps the graph out of the plan.
        return [item for (item,) in tx.all(f"{nearest} + 0 LIMIT ?", (*params, sketch, count))]

    def matching(
        self,
        tx: Tx,
        any_of: Iterable[int],
        weights: Mapping[int, float],
        narrowing: Narrowing,
        count: int,
    ) -> list[int]:
        """Of the items that hold `any_of` the terms, those with the most weighted strength."""
        where, params = narrowing.where()
        part = "?::real * coalesce(get_byte(strengths, array_position(terms, ?::integer) - 1), 0)"
        found = tx.all(
            f"SELECT item FROM {self._items} WHERE terms && ?::integer[] AND {where} "
            f"ORDER BY {' + '.join([part] * len(weights))} DESC, item DESC LIMIT ?",
            (_array(any_of), *params, *(v for t, w in weights.items() for v in (w, t)), count),
        )
        return [item for (item,) in found]
