"""Copies a whole database, with every app and every id, from one snapshot while it is in use."""

import hashlib
import os
from collections.abc import Iterable
from contextlib import closing

import msgspec

from threadkeep.db import Database, Row, Tx, open_database
from threadkeep.db import backup as dialect
from threadkeep.db.backup import Table
from threadkeep.errors import ConflictError, InvalidInputError, StorageError
from threadkeep.sessions.formats.files import replacing_path
from threadkeep.store.transfer.catalogue import NOT_COPIED
from threadkeep.store.transfer.reports import CopyReport, Progress, reporter


def copy(
    source: Database, target: str | os.PathLike[str], progress: Progress | None = None
) -> CopyReport:
    """Fill an empty database. It commits only if every row reads back as it was in `source`."""
    if target == ":memory:":
        raise InvalidInputError("A copy in memory would be gone at once. Name a file or a server.")
    report = reporter(progress)
    with closing(open_database(target)) as db:
        with db.write() as into, source.read() as tx:
            into.lock("copy")
            if any(into.one(f"SELECT 1 FROM {name} LIMIT 1") for name in dialect.tables()):
                raise ConflictError(f"{db.label} already holds data. Copy into an empty database.")
            result = _count(tx, db.label)
            done = 0

            def digest(batches: Iterable[list[Row]], insert: str | None) -> bytes:
                nonlocal done
                sha = hashlib.sha256()
                for rows in batches:
                    if insert:
                        into.many(insert, rows)
                    sha.update(b"".join(map(msgspec.msgpack.encode, rows)))
                    report(done := done + len(rows), 2 * result.rows)
                return sha.digest()

            for table in _copied():
                if digest(table.batches(tx), table.insert) != digest(table.batches(into), None):
                    raise StorageError(
                        f"The rows of {table.name} read back differently from {db.label}, so "
                        "nothing was copied. Run `doctor` on the source."
                    )
                if table.serial:
                    last = dialect.last_serial(source, tx, table.name)
                    dialect.advance_serial(db, into, table.name, last)
        dialect.refresh_statistics(db)
    return result


def backup(
    source: Database, path: str | os.PathLike[str], progress: Progress | None = None
) -> CopyReport:
    """Write a SQLite file that opens as a store, whichever database `source` is."""
    with replacing_path(path) as draft:
        if not dialect.snapshot_file(source, draft, reporter(progress)):
            copy(source, draft, progress)
        with closing(open_database(draft, create=False)) as db:
            if found := dialect.damage(db):
                raise StorageError(f"The backup failed its check ({found[0]}). Run `doctor`.")
            with db.read() as tx:
                return _count(tx, os.fspath(path))


def _copied() -> list[Table]:
    return [table for name, table in dialect.tables().items() if name not in NOT_COPIED]


def _count(tx: Tx, target: str) -> CopyReport:
    return CopyReport(
        target,
        {table.name: tx.value(f"SELECT count(*) FROM {table.name}") for table in _copied()},
        tx.value("SELECT count(*) FROM tk_blobs WHERE key IS NOT NULL AND due_at IS NULL"),
    )
