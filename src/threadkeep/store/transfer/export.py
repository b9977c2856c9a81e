"""Writes everything that one user or group has, from one snapshot, in bounded memory."""

import os
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from threadkeep.artifacts import versions
from threadkeep.db import Row, Tx
from threadkeep.db.backup import Table, tables
from threadkeep.db.migrate import VERSION as SCHEMA
from threadkeep.framework_state.json_items import Shelf
from threadkeep.scope import Scope
from threadkeep.search import items, owners
from threadkeep.sessions.formats.files import replacing
from threadkeep.sessions.heads import SPAN
from threadkeep.store.resources import Resources
from threadkeep.store.transfer import archive
from threadkeep.store.transfer.catalogue import OWNED
from threadkeep.store.transfer.reports import ExportReport, Progress, reporter
from threadkeep.values import from_micros


def export_user(
    resources: Resources,
    scope: Scope,
    path: str | os.PathLike[str],
    progress: Progress | None = None,
) -> ExportReport:
    report, counts = reporter(progress), dict[str, int]()
    with (
        replacing(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zipped,
    ):

        def write(name: str, lines: Iterable[list[bytes]]) -> None:
            counts[name] = 0
            with zipped.open(name, "w", force_zip64=True) as member:
                for batch in lines:
                    member.write(b"".join(batch))
                    counts[name] += len(batch)

        with resources.db.read() as tx:
            sessions = tx.value(
                "SELECT count(name) FROM tk_sessions WHERE app = ? AND user_id = ?",
                (scope.app, scope.user),
            )
            blobs = versions.blobs_of(tx, scope)
            # A table counts as a megabyte.
            done, total = 0, len(OWNED) * 2**20 + sum(blob.size for blob in blobs)
            for table in map(tables().__getitem__, OWNED):
                batches = _rows(tx, table, scope)
                lines = ([archive.encode_row(table, row) for row in rows] for rows in batches)
                write(archive.table_member(table.name), lines)
                report(done := done + 2**20, total)
            found = items.export_scope(tx, scope)
            write(archive.SEARCH, ([msgspec.json.encode(item) + b"\n"] for item in found))
            named = Shelf(resources.index, Scope(scope.app, "")).export_named(tx, scope.user)
            write(archive.NAMED, ([msgspec.json.encode(item) + b"\n"] for item in named))
            now = from_micros(tx.now)
            joined = owners.groups_of(tx, Scope(scope.app, scope.user))
        for blob in blobs:
            info = zipfile.ZipInfo(archive.blob_member(blob.id), now.timetuple()[:6])
            with zipped.open(info, "w", force_zip64=True) as member:
                for chunk in resources.blobs.read(blob):
                    report(done := done + member.write(chunk), total)
        user = scope.user if scope.group is None else ""
        member_of = tuple(group.group or "" for group in joined)
        manifest = archive.Manifest(
            archive.FORMAT,
            archive.VERSION,
            SCHEMA,
            scope.app,
            user,
            now,
            counts,
            scope.group,
            member_of,
        )
        zipped.writestr(archive.MANIFEST, msgspec.json.format(msgspec.json.encode(manifest)))
    counted = ("tk_entries", "tk_facts", "tk_document_versions", "tk_artifacts")
    target = Path(path).expanduser()
    return ExportReport(
        target,
        target.stat().st_size,
        sessions,
        *(counts[archive.table_member(name)] for name in counted),
    )


def _rows(tx: Tx, table: Table, scope: Scope) -> Iterator[list[Row]]:
    by = OWNED[table.name].by
    if by == "scope":
        yield from table.batches(tx, {"app": scope.app, "user_id": scope.user})
        return
    # Most sessions have no rows in most tables, which one query finds out for all of them.
    link = (
        "t.session = s.id"
        if by == "session"
        else f"t.id BETWEEN s.id * {SPAN} AND s.id * {SPAN} + {SPAN - 1}"
    )
    for (id,) in tx.all(
        "SELECT s.id FROM tk_sessions s WHERE s.app = ? AND s.user_id = ? "
        f"AND (SELECT 1 FROM {table.name} t WHERE {link} LIMIT 1) = 1 ORDER BY s.id",
        (scope.app, scope.user),
    ):
        if by == "session":
            yield from table.batches(tx, {"session": id})
        else:
            yield from table.batches(tx, ids=(id * SPAN, (id + 1) * SPAN - 1))
