"""Copies a whole database, with every app and every id, from one snapshot while it is in use."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import closing

import msgspec
from msgspec.structs import replace

from threadkeep.artifacts.copies import forget_unsettled, own_objects
from threadkeep.artifacts.stores import resolve_blob_store
from threadkeep.db import Database, Row, Tx, open_database
from threadkeep.db import backup as dialect
from threadkeep.db.backup import Table
from threadkeep.errors import ConflictError, InvalidInputError, StorageError
from threadkeep.runs import records, unsettled
from threadkeep.runs.records import Outcome
from threadkeep.runs.runtime import Runtime
from threadkeep.sessions.formats.files import replacing_path
from threadkeep.store.resources import Resources
from threadkeep.store.transfer.catalogue import NOT_COPIED
from threadkeep.store.transfer.reports import CopyReport, Progress, reporter

_COPIED = Outcome("cancelled", "It was unfinished when the database was copied.", resumable=True)


def copy(
    source: Resources, target: str | os.PathLike[str], blobs: object, progress: Progress | None
) -> CopyReport:
    """Make a database that shares nothing with `source`, so that both can be used."""
    if target == ":memory:":
        raise InvalidInputError("A copy in memory would be gone at once. Name a file or a server.")
    outside = resolve_blob_store(blobs)
    with closing(open_database(target)) as db:
        with db.write() as into:
            report = _fill(source.db, db, into, progress)
            cancelled = _part_from_original(source, db, into)
            missing = own_objects(into, source.blobs, outside)
        dialect.refresh_statistics(db)
    external = 0 if outside is None else report.external_blobs - missing
    return replace(report, external_blobs=external, cancelled_runs=cancelled, missing_blobs=missing)


def backup(
    source: Resources, path: str | os.PathLike[str], progress: Progress | None = None
) -> CopyReport:
    """Write a SQLite file that opens as a store, whichever database `source` is."""
    with replacing_path(path) as draft:
        written = dialect.snapshot_file(source.db, draft, reporter(progress))
        with closing(open_database(draft, create=not written)) as db:
            with db.write() as into:
                if not written:
                    _fill(source.db, db, into, progress)
                cancelled = _part_from_original(source, db, into)
            if found := dialect.damage(db):
                raise StorageError(f"The backup failed its check ({found[0]}). Run `doctor`.")
            with db.read() as tx:
                return replace(_count(tx, os.fspath(path)), cancelled_runs=cancelled)


def _fill(source: Database, db: Database, into: Tx, progress: Progress | None) -> CopyReport:
    """Fill an empty database, and raise unless every row reads back as it was in `source`."""
    into.lock("copy")
    if any(into.one(f"SELECT 1 FROM {name} LIMIT 1") for name in dialect.tables()):
        raise ConflictError(f"{db.label} already holds data. Copy into an empty database.")
    report, done = reporter(progress), 0

    def digest(batches: Iterable[list[Row]], insert: str | None) -> bytes:
        nonlocal done
        sha = hashlib.sha256()
        for rows in batches:
            if insert:
                into.many(insert, rows)
            sha.update(b"".join(map(msgspec.msgpack.encode, rows)))
            report(done := done + len(rows), 2 * result.rows)
        return sha.digest()

    with source.read() as tx:
        result = _count(tx, db.label)
        for table in _copied():
            if digest(table.batches(tx), table.insert) != digest(table.batches(into), None):
                raise StorageError(
                    f"The rows of {table.name} read back differently from {db.label}, so "
                    "nothing was copied. Run `doctor` on the source."
                )
            if table.serial:
                last = dialect.last_serial(source, tx, table.name)
                dialect.advance_serial(db, into, table.name, last)
    return result


def _part_from_original(source: Resources, db: Database, tx: Tx) -> tuple[str, ...]:
    """Drop the work under way, which the original goes on with. Returns the runs' ids."""
    forget_unsettled(tx)
    runtime = Runtime(db, source.runtime.leases.micros / 1e6, source.runtime.audit_key)
    rows = tx.all("SELECT id, state FROM tk_runs WHERE finished_at IS NULL ORDER BY id")
    active = [id for id, state in rows if state in records.ACTIVE_STATES]
    for id in active:
        unsettled.cancel_copied(runtime, tx, id, _COPIED)
    return tuple(map(records.public_id, active))


def _copied() -> list[Table]:
    return [table for name, table in dialect.tables().items() if name not in NOT_COPIED]


def _count(tx: Tx, target: str) -> CopyReport:
    return CopyReport(
        target,
        {table.name: tx.value(f"SELECT count(*) FROM {table.name}") for table in _copied()},
        tx.value("SELECT count(*) FROM tk_blobs WHERE key IS NOT NULL AND due_at IS NULL"),
    )
