"""PostgreSQL's own search indexes, for one large collection: pgvector's HNSW, and GIN.

Each collection gets its own tables, so one tenant's data never shapes another's graph, and
erasing it is a `DROP TABLE`. They hold hashes and bits only.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, cast

from msgspec import Struct

from threadkeep.db.base import Database, Tx
from threadkeep.errors import StorageError, StorageUnavailableError

if TYPE_CHECKING:
    from threadkeep.db.postgres import Postgres

BITS = 1024
EXACT_ROWS = 20_000
"""A filter that leaves no more than this is scanned, which is surer than the graph."""

_SKETCH = f"('x' || encode(?, 'hex'))::bit({BITS})"
_GRAPH_BYTES = 800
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

    def create(self, tx: Tx) -> None:
        tx.run(
            f"CREATE TABLE {self._items} (item BIGINT PRIMARY KEY, at BIGINT, kind SMALLINT, "
            f"sketch BIT({BITS}), terms INTEGER[], strengths BYTEA, tags BIGINT[])"
        )
        tx.run(f"CREATE TABLE {self._terms} (term INTEGER PRIMARY KEY, items BIGINT NOT NULL)")

    def drop(self, tx: Tx) -> None:
        # A concurrent index build waits for this transaction, so waiting for it would deadlock.
        table = f"to_regclass('{self._items}')::oid"
        while tx.value(f"SELECT pg_try_advisory_xact_lock({_BUILD_LOCK}, {table}::int)") is False:
            tx.all(
                "SELECT pg_cancel_backend(pid) FROM pg_locks WHERE locktype = 'advisory' "
                f"AND granted AND classid = {_BUILD_LOCK} AND objid = {table} AND objsubid = 2 "
                "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
            )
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
        """Index the rows without blocking writers. Returns False if it is left to another call."""
        import psycopg

        postgres, table = cast("Postgres", db), self._items
        kilobytes = min(size * _GRAPH_BYTES, 2**30) // 1024
        indexes = {
            "near": "hnsw (sketch bit_hamming_ops)",
            "words": "gin (terms)",
            "tags": "gin (tags)",
        }
        try:
            with closing(postgres.connect()) as connection:

                def run(sql: str) -> object:
                    cursor = connection.execute(sql.encode())
                    return (cursor.fetchone() or [None])[0] if cursor.description else None

                key = f"{_BUILD_LOCK}, to_regclass('{table}')::oid::int"
                if not run(f"SELECT pg_try_advisory_lock({key})"):
                    return False
                # A graph that does not fit this memory is built many times slower. Parallel
                # workers would take it from shared memory, which containers keep small.
                run(
                    f"SELECT set_config(name, greatest(setting::bigint, {kilobytes})::text, false) "
                    "FROM pg_settings WHERE name = 'maintenance_work_mem'"
                )
                run("SET max_parallel_maintenance_workers = 0")
                run("SET statement_timeout = 0")
                for suffix, method in indexes.items():
                    name = f"{table}_{suffix}"
                    valid = (
                        f"SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass('{name}')"
                    )
                    if not run(valid):
                        run(f"DROP INDEX IF EXISTS {name}")
                        run(f"CREATE INDEX CONCURRENTLY {name} ON {table} USING {method}")
                run(f"ANALYZE {table}, {self._terms}, tk_items, tk_vectors")
                run("SELECT pg_advisory_unlock_all()")
        except psycopg.errors.QueryCanceled:
            return False
        except psycopg.Error as error:
            raise postgres.explain(error) from error
        return True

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
