"""Checks a user's export and puts it back, all of it or none, under new session ids."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from threadkeep import limits
from threadkeep.artifacts import blobs
from threadkeep.artifacts.blobs import Blob
from threadkeep.artifacts.collection import check_mime_type
from threadkeep.artifacts.sources import chunks_of
from threadkeep.context.record import renumber_record
from threadkeep.db import Tx, marks
from threadkeep.db.backup import Table, breaks_constraint, tables
from threadkeep.db.migrate import VERSION as SCHEMA
from threadkeep.errors import ConflictError, InvalidInputError, NotFoundError, StorageError
from threadkeep.framework_state import json_items
from threadkeep.framework_state.json_items import Exported, Shelf
from threadkeep.memory import turn_index
from threadkeep.messages import decode_message
from threadkeep.recall import refs
from threadkeep.runs import records, unsettled
from threadkeep.runs.actions import Action
from threadkeep.runs.records import Outcome
from threadkeep.scope import Scope, SessionKey, check_id
from threadkeep.search import items
from threadkeep.sessions import forks, heads
from threadkeep.sessions.formats import sources
from threadkeep.sessions.formats.transcript import naming
from threadkeep.sessions.heads import SPAN
from threadkeep.store.resources import Resources
from threadkeep.store.transfer import archive
from threadkeep.store.transfer.archive import Manifest
from threadkeep.store.transfer.catalogue import OWNED, USER_TABLES, has_data
from threadkeep.store.transfer.reports import ImportReport, Progress
from threadkeep.usage import Usage
from threadkeep.values import Json, to_micros

T = TypeVar("T")

# These are added to `session * SPAN`. Past SPAN they would name the rows of the next session, which
# may be someone else's, and they need room to grow.
_NUMBERS = range(SPAN // 2)
_TIMES = range(
    to_micros(datetime.min.replace(tzinfo=UTC)), to_micros(datetime.max.replace(tzinfo=UTC)) + 1
)
_RANGES = {
    **dict.fromkeys(("revision", "floor", "base", "unread", "runs", "events"), _NUMBERS),
    **dict.fromkeys(("run", "back_to", "first", "last", "position", "follows"), _NUMBERS),
    **dict.fromkeys(("created_at", "updated_at", "finished_at", "expires_at"), _TIMES),
    **dict.fromkeys(("said_at", "valid_from", "valid_to"), _TIMES),
}
_PINS = list[Annotated[int, msgspec.Meta(ge=0, lt=_NUMBERS.stop)]]
_SHAPES: dict[str, dict[str, Any]] = {
    "tk_sessions": {"usage": Usage, "pins": _PINS, "metadata": dict},
    "tk_state": {"value": Any},
    "tk_forgotten_spans": {"terms": list[int]},
    "tk_forgettings": {"facts": dict[str, int]},
    **{name: {"metadata": dict} for name in ("tk_facts", "tk_document_versions", "tk_artifacts")},
}


def check_row(table: str, row: dict[str, Json]) -> None:
    """Check what the types of its columns do not."""
    for name in row.keys() & _RANGES.keys() - {*OWNED[table].spans}:
        if isinstance(row[name], int) and row[name] not in _RANGES[name]:
            raise InvalidInputError(f"`{name}` is out of range")
    for name, shape in _SHAPES.get(table, {}).items():
        decode(row[name], shape)
    if table == "tk_sessions":
        if max(row["floor"], row["base"]) > row["revision"]:
            raise InvalidInputError("its positions are out of order")
        if row["name"] is not None:
            check_id(row["name"], "session id")


def decode(data: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InvalidInputError(str(error)) from error


_LINE_BYTES = 1 * limits.GB
_BATCH_BYTES = 4 * limits.MB
_INTERRUPTED = Outcome("cancelled", "It was unfinished when its user's data was exported.")


def read_manifest(path: Path) -> Manifest | None:
    """The manifest, if `path` is a user's export."""
    with sources.reading(path):
        if not sources.is_archive(path):
            return None
        with (
            zipfile.ZipFile(path) as zipped,
            suppress(KeyError, msgspec.DecodeError, RecursionError),
        ):
            fields = msgspec.json.decode(sources.read_member(zipped, archive.MANIFEST), type=dict)
            if fields.get("format") != archive.FORMAT:
                return None
            _check_version(path, fields, "version", archive.VERSION)
            _check_version(path, fields, "schema", SCHEMA)
            with naming(f"{path}, {archive.MANIFEST}"):
                return msgspec.convert(fields, Manifest)
    return None


def _check_version(path: Path, manifest: dict[str, Json], name: str, newest: int) -> None:
    """Every version up to this release's own can be read."""
    if type(found := manifest.get(name)) is not int or found < 1:
        raise InvalidInputError(f"{path} is damaged: its manifest has no valid `{name}`.")
    if found > newest:
        raise InvalidInputError(
            f"A newer Threadkeep wrote {path}: its `{name}` is {found}, and this one reads up to "
            f"{newest}. Upgrade to read it."
        )


def restore_user(
    resources: Resources, scope: Scope, path: Path, manifest: Manifest, progress: Progress
) -> ImportReport:
    """Restore to the user of `scope`, or to the exported user or group if that is the app."""
    if manifest.group is None:
        scope = Scope(scope.app, scope.user or check_id(manifest.user, "user id"))
    elif scope.user:
        raise InvalidInputError(f"{path} is a group's export. Import it without naming a user.")
    else:
        scope = scope.of_group(check_id(manifest.group, "group id"))
    with sources.reading(path), zipfile.ZipFile(path) as zipped:
        try:
            return _Restore(resources, scope, zipped, manifest, progress).run()
        except StorageError as error:
            if not breaks_constraint(error):
                raise
            raise InvalidInputError(
                f"{path} has rows that contradict each other: {error}"
            ) from error


class _Restore:
    def __init__(
        self,
        resources: Resources,
        scope: Scope,
        zipped: zipfile.ZipFile,
        manifest: Manifest,
        progress: Progress,
    ) -> None:
        self._resources, self._scope, self._zip, self._manifest = resources, scope, zipped, manifest
        # Rows are read and inserted as their own schema had them. Newer columns take defaults.
        self._tables = tables(manifest.schema)
        self._progress, self._done = progress, 0
        self._total = sum(info.file_size for info in zipped.infolist())
        self._sessions: dict[int, int] = {}
        self._blobs: dict[int, Blob] = {}
        self._active: list[int] = []
        self._report = ImportReport("user" if scope.group is None else "group")

    def run(self) -> ImportReport:
        db = self._resources.db
        with db.read() as tx:
            if has_data(tx, self._scope):
                return self._recognise(tx)
        with self._resources.blobs.staging(self._scope) as stage:
            for _, row in self._rows(self._tables["tk_artifacts"]):
                if row["blob"] not in self._blobs:
                    with self._open(archive.blob_member(row["blob"])) as member:
                        self._blobs[row["blob"]] = stage(map(self._count, chunks_of(member)))
            with db.write() as tx:
                forks.lock_family(tx, self._scope)
                if has_data(tx, self._scope):
                    raise self._occupied()
                self._insert_sessions(tx)
                for name in list(OWNED)[1:]:
                    if name in self._tables:
                        self._insert(tx, self._tables[name])
                for shelf, document in self._named():
                    if not shelf.restore(tx, document):
                        raise self._occupied()
                for id in self._active:
                    unsettled.cancel_copied(self._resources.runtime, tx, id, _INTERRUPTED)
                items.restore(tx, self._scope, self._search_items())
                for blob in self._blobs.values():
                    blobs.settle(tx, blob)
        # Recorded context refers to turns through the index.
        with db.read() as tx:
            lags = turn_index.behind(tx, self._scope)
        turn_index.catch_up(db, self._scope, lags)
        self._progress(self._total, self._total)
        return self._report

    def _recognise(self, tx: Tx) -> ImportReport:
        """A repeat changes nothing. Anything else would have to merge two histories."""
        ids, ends = {0: 0}, set()
        for _, row in self._rows(self._tables["tk_sessions"]):
            if row["name"] is not None:
                head = heads.find(tx, SessionKey(self._scope, row["name"]))
                if head is None or head.salt != row["salt"] or head.revision < row["revision"]:
                    raise self._occupied()
                if heads.read_metadata(tx, head) != decode(row["metadata"], dict):
                    raise self._occupied()
                ids[row["id"]] = head.id
                ends.add(row["id"] * SPAN + row["revision"])
                self._report.unchanged += 1
        # Both copies of a session may have gone on since they parted, each in its own way.
        for _, row in self._rows(self._tables["tk_entries"]):
            if row["id"] in ends:
                id = refs.renumber_id(row["id"], ids)
                stored = tx.one("SELECT message FROM tk_entries WHERE id = ?", (id,))
                if stored not in (None, (row["message"],)):
                    raise self._occupied()
        for name in self._tables.keys() & USER_TABLES[1:]:
            table = self._tables[name]
            content = [c.name for c in table.columns if c.type is bytes or c.name == "sha256"]
            where = " AND ".join(f"{key} = ?" for key in table.key)
            sql = f"SELECT {', '.join(['1', *content])} FROM {name} WHERE {where}"
            for _, row in self._rows(table):
                row["session"] = ids.get(row.get("session", 0))
                if tx.one(sql, [row[key] for key in table.key]) != (1, *map(row.get, content)):
                    raise self._occupied()
        own = Shelf(self._resources.index, self._scope)  # Their graph may have claimed an item.
        for shelf, document in self._named():
            if document.value not in (shelf.value_of(tx, document), own.value_of(tx, document)):
                raise self._occupied()
        return self._report

    def _named(self) -> Iterator[tuple[Shelf, Exported]]:
        """The items of no user, each with its shelf. One that names another id becomes the user's.

        So a file adds nothing that this user's erasure would leave.
        """
        if not self._manifest.rows.get(archive.NAMED):
            return
        index, scope = self._resources.index, self._scope
        own = {row["digest"] for _, row in self._rows(self._tables["tk_shelf"])}
        for where, line in self._lines(archive.NAMED):
            with naming(where):
                document = decode(line, Exported)
                has_twin = document.digest in own
            if json_items.names(scope.user, document.namespace, document.key):
                yield Shelf(index, Scope(scope.app, "")), document
            elif not has_twin:
                yield Shelf(index, scope), document

    def _occupied(self) -> ConflictError:
        if group := self._scope.group:
            return ConflictError(f"The group {group!r} already has other data. Erase it first.")
        return ConflictError(
            f"The user {self._scope.user!r} already has other data. Erase it first, or import "
            "the export as another user."
        )

    def _insert_sessions(self, tx: Tx) -> None:
        table = self._tables["tk_sessions"]
        names = table.names[1:]
        sql = f"INSERT INTO tk_sessions ({', '.join(names)}) VALUES ({marks(names)}) RETURNING id"
        for where, row in self._rows(table):
            with naming(where):
                if self._scope.group is not None:
                    raise InvalidInputError("a group has no sessions")
                # A parent comes before its forks, which rules out a circle.
                self._renumber(table, row)
                row["unindexed"] = 1
            self._sessions[row["id"]] = tx.value(sql, [row[name] for name in names])
            self._report.sessions += row["name"] is not None

    def _insert(self, tx: Tx, table: Table) -> None:
        batch, size = list[list[Json]](), 0
        for where, row in self._rows(table):
            with naming(where):
                self._renumber(table, row)
                self._adapt(table.name, row)
            batch.append(list(row.values()))
            size += 200 + sum(len(value) for value in row.values() if isinstance(value, bytes))
            if size > _BATCH_BYTES:
                tx.many(table.insert, batch)
                batch, size = [], 0
        tx.many(table.insert, batch)

    def _renumber(self, table: Table, row: dict[str, Json]) -> None:
        """No id in the file is used as it is: it could be that of someone else's session."""
        owned = OWNED[table.name]
        for column in table.columns:
            old = row[column.name]
            if old is None or (old == 0 and owned.by == "scope" and column.name == "session"):
                continue
            if column.name in owned.sessions:
                row[column.name] = self._sessions.get(old)
            elif column.name in owned.spans:
                row[column.name] = refs.renumber_id(old, self._sessions)
            if row[column.name] is None and (not column.optional or column.name == "parent"):
                raise InvalidInputError(f"`{column.name}` names a session that the export lacks")

    def _adapt(self, table: str, row: dict[str, Json]) -> None:
        if table == "tk_entries" and row["message"] is not None:
            try:
                decode_message(row["message"])
            except (StorageError, OverflowError) as error:
                raise InvalidInputError("its message is damaged") from error
            row["record"] = row["record"] and renumber_record(row["record"], self._sessions)
            self._report.messages += 1
        elif table == "tk_members":
            if self._scope.group is None:
                raise InvalidInputError("only a group has members")
            check_id(row["member"], "user id")
        elif table == "tk_runs":
            details = decode(row["details"], records.Details)
            if details.choices.groups:  # A file cannot make anyone a member.
                details.choices = msgspec.structs.replace(details.choices, groups=())
                row["details"] = msgspec.json.encode(details)
            row["owner"] = None
            if row["state"] in records.ACTIVE_STATES:
                self._active.append(row["id"])
        elif table == "tk_actions":
            action = decode(row["body"], Action)
            try:
                number = records.parse_id(action.run_id) % SPAN
            except NotFoundError as error:
                raise InvalidInputError("its run's id is damaged") from error
            run = records.public_id(row["session"] * SPAN + number)
            row["body"] = msgspec.json.encode(msgspec.structs.replace(action, run_id=run))
        elif table == "tk_artifacts":
            blob = self._blobs[row["blob"]]
            if (blob.size, blob.sha256) != (row["size"], row["sha256"]):
                raise InvalidInputError(f"the bytes of {row['name']!r} do not match their digest")
            check_mime_type(row["mime_type"])
            row["blob"] = blob.id

    def _search_items(self) -> Iterator[Json]:
        for where, line in self._lines(archive.SEARCH):
            with naming(where):
                item = decode(line, dict)
            yield item

    def _rows(self, table: Table) -> Iterator[tuple[str, dict[str, Json]]]:
        for where, line in self._lines(archive.table_member(table.name)):
            with naming(where):
                row = archive.decode_row(table, line, self._scope.app, self._scope.user)
                check_row(table.name, row)
            yield where, row

    def _lines(self, name: str) -> Iterator[tuple[str, bytes]]:
        number = 0
        with io.BufferedReader(self._open(name)) as member:
            for number, line in enumerate(iter(partial(member.readline, _LINE_BYTES), b""), 1):
                yield f"{self._zip.filename}, {name}, line {number}", line
                self._done += len(line)
                if not number % 1000:
                    self._count(b"")
        if number != self._manifest.rows.get(name):
            raise InvalidInputError(f"{name} in {self._zip.filename} has lost or gained lines.")

    def _open(self, name: str) -> Any:
        try:
            return self._zip.open(name)
        except (KeyError, RuntimeError) as error:
            raise InvalidInputError(
                f"Cannot read {name} in {self._zip.filename}: it is missing or needs a password."
            ) from error

    def _count(self, chunk: bytes) -> bytes:
        self._done += len(chunk)
        self._progress(min(self._done, self._total), self._total)
        return chunk
