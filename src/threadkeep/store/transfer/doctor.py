"""Checks a database without changing it: its files, its rows, its search index and its runs."""

from collections.abc import Callable, Iterator
from typing import Literal

from threadkeep.artifacts import versions
from threadkeep.artifacts.sources import CHUNK_BYTES
from threadkeep.db import backup
from threadkeep.errors import ConfigError, NotFoundError, StorageError
from threadkeep.messages import decode_message
from threadkeep.runs import audit, records
from threadkeep.scope import GROUP_MARK, Scope
from threadkeep.sessions import heads
from threadkeep.sessions.heads import SPAN, Head
from threadkeep.store.resources import Resources
from threadkeep.store.tokens import Tokens
from threadkeep.store.transfer.catalogue import OWNED, list_groups
from threadkeep.store.transfer.reports import Check, DoctorReport, Progress, reporter

_SHOWN = 5

_NO_SESSION = "NOT EXISTS (SELECT 1 FROM tk_sessions s WHERE s.id = {})"
_ORPHANS = {
    **{
        name: f"t.session <> 0 AND {_NO_SESSION.format('t.session')}"
        for name, owned in OWNED.items()
        if "session" in owned.sessions
    },
    **{
        n: _NO_SESSION.format(f"t.id / {SPAN}") for n, owned in OWNED.items() if "id" in owned.spans
    },
    "tk_sessions": f"t.parent IS NOT NULL AND {_NO_SESSION.format('t.parent')}",
    "tk_members": f"t.user_id < '{GROUP_MARK}'",
    "tk_blobs": "t.due_at IS NULL "
    "AND NOT EXISTS (SELECT 1 FROM tk_artifacts a WHERE a.blob = t.id)",
    "tk_blob_chunks": f"NOT EXISTS (SELECT 1 FROM tk_blobs b WHERE b.id = t.id / {SPAN})",
    "tk_items": "NOT EXISTS (SELECT 1 FROM tk_collections c WHERE c.id = t.collection) OR "
    "t.entry IS NOT NULL AND NOT EXISTS (SELECT 1 FROM tk_entries e WHERE e.id = t.entry)",
    "tk_vectors": "NOT EXISTS (SELECT 1 FROM tk_items i WHERE i.id = t.item)",
}

# A session stores the positions after both its fork point and its floor.
_GAPS = f"""
    SELECT name, missing FROM (
        SELECT name, revision - start - (
            SELECT count(*) FROM tk_entries e
            WHERE e.id > s.id * {SPAN} + start AND e.id <= s.id * {SPAN} + revision
        ) AS missing
        FROM (
            SELECT id, name, revision, CASE WHEN base > floor THEN base ELSE floor END AS start
            FROM tk_sessions WHERE name IS NOT NULL
        ) s
    ) counted WHERE missing <> 0
"""
_INCOMPLETE = f"""
    SELECT a.name, a.version FROM tk_artifacts a LEFT JOIN tk_blobs b ON b.id = a.blob
    WHERE b.id IS NULL OR b.due_at IS NOT NULL OR b.key IS NULL AND (
        SELECT count(*) FROM tk_blob_chunks c
        WHERE c.id >= b.id * {SPAN} AND c.id < (b.id + 1) * {SPAN}
    ) <> (a.size + {CHUNK_BYTES - 1}) / {CHUNK_BYTES}
"""


def doctor(
    resources: Resources, app: str, *, deep: bool = False, progress: Progress | None = None
) -> DoctorReport:
    """Data is checked in every app, and the index and runs in `app`.

    `deep` also reads every message and artifact, and recomputes every audit chain.
    """
    exam, report = _Exam(resources, app), reporter(progress)
    plan: list[tuple[str, Literal["warning", "problem"], Callable[[], Iterator[str]], str]] = [
        ("database", "problem", exam.files, "No damage was reported."),
        ("references", "problem", exam.orphans, "Every row has its owner."),
        ("sessions", "problem", exam.gaps, "No log has a gap."),
        ("artifacts", "problem", exam.incomplete, "No version lacks its bytes."),
        ("uploads", "warning", exam.garbage, "Nothing waits to be swept."),
        ("index", "warning", exam.index, "No vector is missing."),
        ("groups", "warning", exam.unreadable_groups, "Every group's data has a reader."),
        ("runs", "warning", exam.stuck, "No run is stuck."),
    ]
    if deep:
        plan += [
            ("messages", "problem", exam.messages, "Every message can be read."),
            ("digests", "problem", exam.digests, "Every artifact matches its digest."),
            ("audit", "problem", exam.chains, "Every audit chain is whole."),
        ]
    checks = []
    for done, (name, severity, find, fine) in enumerate(plan):
        report(done, len(plan))
        try:
            found = list(find())
        except StorageError as error:
            severity, found = "problem", [str(error)]
        more = [f"And {len(found) - _SHOWN:,} more."] if len(found) > _SHOWN else []
        checks.append(
            Check(name, severity if found else "ok", " ".join(found[:_SHOWN] + more) or fine)
        )
    report(len(plan), len(plan))
    return DoctorReport(checks)


class _Exam:
    """Each method gives a sentence for each thing that is wrong."""

    def __init__(self, resources: Resources, app: str) -> None:
        self._resources, self._db, self._app = resources, resources.db, app

    def files(self) -> Iterator[str]:
        return (f"{line}. Restore a backup." for line in backup.damage(self._db))

    def orphans(self) -> Iterator[str]:
        for table, orphaned in _ORPHANS.items():
            with self._db.read() as tx:
                count = tx.value(f"SELECT count(*) FROM {table} t WHERE {orphaned}")
            if count:
                yield f"{count:,} rows of {table} belong to something that is gone."

    def gaps(self) -> Iterator[str]:
        with self._db.read() as tx:
            rows = tx.all(_GAPS)
        return (f"The session {name!r} lacks {count:,} of its entries." for name, count in rows)

    def incomplete(self) -> Iterator[str]:
        with self._db.read() as tx:
            rows = tx.all(_INCOMPLETE)
        return (f"Version {version} of {name!r} lacks bytes." for name, version in rows)

    def garbage(self) -> Iterator[str]:
        with self._db.read() as tx:
            count = tx.value("SELECT count(*) FROM tk_blobs WHERE due_at <= ?", (tx.now,))
        if count:
            yield (
                f"{count:,} abandoned or deleted uploads still take space. The next deletion "
                "removes them."
            )

    def index(self) -> Iterator[str]:
        status = self._resources.index.status(self._app)
        if status.building:
            yield f"The reindex to {status.building} has not finished. Run `reindex` again."
        if status.missing:
            yield (
                f"{status.missing:,} of {status.items:,} items have no vector yet. Searches add "
                "them, as does `reindex`."
            )

    def unreadable_groups(self) -> Iterator[str]:
        """A misspelt id makes a group that nobody is in."""
        with self._db.read() as tx:
            sql = "SELECT DISTINCT user_id FROM tk_members WHERE app = ?"
            joined = {Scope(self._app, owner).group for (owner,) in tx.all(sql, (self._app,))}
            ids = [id for id in list_groups(tx, self._app, None, None) if id not in joined]
        for token in Tokens(self._db, self._app).list() if ids else ():
            if token.revoked_at is None:
                joined.update(token.groups, token.write_groups)
        return (
            f"The group {id!r} has data but no members, so only callers who carry it recall that."
            for id in ids
            if id not in joined
        )

    def stuck(self) -> Iterator[str]:
        with self._db.read() as tx:
            now = tx.now
            rows = tx.all(
                f"SELECT {records.COLUMNS} FROM tk_runs "
                "WHERE finished_at IS NULL AND app = ? ORDER BY id",
                (self._app,),
            )
        lines: dict[int, list[records.Run]] = {}
        for run in map(records.from_row, rows):
            lines.setdefault(run.session, []).append(run)
        # Those behind the first in line only wait for it.
        for run in (min(line, key=records.Run.place_in_line) for line in lines.values()):
            if run.state == "needs_reconciliation":
                yield f"{run.public_id} waits for someone to say how a tool call ended."
            elif not run.paused and run.overdue(now):
                yield (
                    f"{run.public_id} is {run.state}, but no process drives it. Start a worker "
                    f"for {run.agent!r}, or cancel it."
                )

    def messages(self) -> Iterator[str]:
        with self._db.read() as tx:
            for rows in backup.tables()["tk_entries"].batches(tx):
                for id, _, _, message, _ in rows:
                    try:
                        _ = message is None or decode_message(message)
                    except StorageError:
                        head = heads.find_by_id(tx, id // SPAN)
                        yield f"Message {id % SPAN} of {head and head.name!r} is damaged."

    def digests(self) -> Iterator[str]:
        with self._db.read() as tx:
            blobs = versions.blobs_of(tx, None)
        for blob in blobs:
            try:
                for _ in self._resources.blobs.read(blob):
                    pass
            except (StorageError, NotFoundError, ConfigError) as error:
                with self._db.read() as tx:
                    sql = "SELECT name, version FROM tk_artifacts WHERE blob = ? LIMIT 1"
                    row = tx.one(sql, (blob.id,))
                if row:  # Otherwise it was deleted meanwhile.
                    yield f"Version {row[1]} of {row[0]!r}: {error}"

    def chains(self) -> Iterator[str]:
        with self._db.read() as tx:
            rows = tx.all(
                f"SELECT {heads.COLUMNS} FROM tk_sessions WHERE events > 0 AND name IS NOT NULL"
            )
        for head in (Head(*row) for row in rows):
            report = audit.verify(self._db, head, self._resources.runtime.audit_key, None)
            if report.problem:
                yield f"Session {head.name!r}: {report.problem}"
