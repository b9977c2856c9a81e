"""Imports the SQLite file of LangGraph's own saver and store, so that its threads continue."""

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import ormsgpack
from langgraph.checkpoint.serde import jsonplus
from langgraph.types import Overwrite, Send

from threadkeep.db import Row
from threadkeep.errors import InvalidInputError
from threadkeep.framework_state import checkpoints
from threadkeep.framework_state.json_items import Change, Shelf
from threadkeep.integrations.langgraph.messages import Heard
from threadkeep.integrations.langgraph.prompts import RESUME, heard_in, texts_in
from threadkeep.integrations.langgraph.store import searchable_text
from threadkeep.integrations.langgraph.values import pack_checkpoint, pack_write
from threadkeep.scope import Scope, SessionKey, check_id
from threadkeep.sessions import heads
from threadkeep.sessions.formats import databases
from threadkeep.sessions.formats.transcript import naming, read_time
from threadkeep.store.resources import Resources
from threadkeep.store.transfer.reports import ImportReport, Progress
from threadkeep.values import Json, clean_json, to_micros

_PER_COMMIT = 50
_PACKED = ormsgpack.OPT_NON_STR_KEYS
_strict = jsonplus.JsonPlusSerializer(allowed_msgpack_modules=None)


def _revive(code: int, data: bytes) -> Any:
    """Build messages, and what holds them. Any other object stays as the bytes that it was.

    So a file cannot run code, and the program's own classes need not be importable here.
    """
    kept = ormsgpack.Ext(code, data)
    if code == jsonplus.EXT_TRANSCRIPT_REF:
        raise ValueError("it uses a TranscriptChannel, which is not supported")
    if code == jsonplus.EXT_DELTA_SNAPSHOT:
        snapshot = _strict.loads_typed(("msgpack", ormsgpack.packb(ormsgpack.Ext(code, b"\xc0"))))
        return type(snapshot)(ormsgpack.unpackb(data, ext_hook=_revive, option=_PACKED))
    parts = ormsgpack.unpackb(data, ext_hook=ormsgpack.Ext, option=_PACKED)
    module, name = parts[:2]
    if (module, name) in (("langgraph.types", "Send"), ("langgraph.types", "Overwrite")):
        given = ormsgpack.unpackb(data, ext_hook=_revive, option=_PACKED)[2]
        if name == "Overwrite":
            return Overwrite(**given)
        return Send(*given) if len(given) == 2 else kept
    if not str(module).startswith("langchain_core.messages."):
        return kept
    message = _strict.loads_typed(("msgpack", ormsgpack.packb(kept)))
    if isinstance(message, dict):
        return kept
    for field in parts[2].keys() & {"artifact", "additional_kwargs", "response_metadata"}:
        setattr(message, field, parts[2][field])
    return message


_SERDE = jsonplus.JsonPlusSerializer(allowed_msgpack_modules=None, __unpack_ext_hook__=_revive)


class DatabaseImport:
    """Each thread goes to the user that its checkpoints name, or else to the scope given."""

    def __init__(self, resources: Resources, scope: Scope, path: Path, progress: Progress) -> None:
        self._resources, self._scope, self._path, self._progress = resources, scope, path, progress
        self.report = ImportReport("langgraph")
        self.errors: list[InvalidInputError] = []

    def run(self) -> None:
        with databases.snapshot(self._path) as source:
            threads = self._threads(source)
            users = {user for named in threads.values() for user in named}
            if self._scope.user and len(users) > 1:
                raise InvalidInputError(
                    f"{self._path} has the threads of several users. Import it without naming a "
                    "user, so that each gets their own."
                )
            for done, (thread, named) in enumerate(threads.items(), 1):
                try:
                    with naming(f"{self._path}, thread {thread!r}"):
                        self._import_thread(source, thread, named)
                except InvalidInputError as error:
                    self.errors.append(error)
                self._progress(done, len(threads))
            if databases.columns(source, "store"):
                with naming(f"{self._path}, table store"):
                    self._import_items(source, users)

    def _threads(self, source: sqlite3.Connection) -> dict[str, set[str]]:
        """Each thread's users. LangGraph copies `configurable.user_id` into the metadata."""
        threads: dict[str, set[str]] = {}
        if databases.columns(source, "checkpoints"):
            for thread, metadata in source.execute("SELECT thread_id, metadata FROM checkpoints"):
                named = threads.setdefault(thread.decode(), set())
                with suppress(ValueError, AttributeError):  # Importing the thread reports it.
                    if (user := json.loads(metadata or "{}").get("user_id")) not in (None, ""):
                        named.add(str(user))
        return threads

    def _import_thread(self, source: sqlite3.Connection, thread: str, users: set[str]) -> None:
        if len(users) > 1:
            raise InvalidInputError("it names several users, and a thread can have only one")
        db, user = self._resources.db, self._scope.user or next(iter(users), "")
        scope = Scope(self._scope.app, user and check_id(user, "user id"))
        key = SessionKey(scope, check_id(thread, "thread id"))
        if not user and len(owners := checkpoints.owners(db, scope.app, thread)) == 1:
            key = SessionKey(Scope(scope.app, owners[0]), thread)  # They have claimed it since.
        sql = "SELECT checkpoint_ns, checkpoint_id FROM checkpoints WHERE thread_id = ? ORDER BY 2"
        listed = [(space.decode(), name.decode()) for space, name in source.execute(sql, (thread,))]
        with db.read() as tx:
            head = heads.find(tx, key)
            held = checkpoints.names(tx, head) if head else set()
        start = max((n for n, place in enumerate(listed, 1) if place in held), default=0)
        if not start and head and (held or head.revision > head.floor):
            raise InvalidInputError("another conversation already has its id")
        heard_at = _heard_in_thread(source, thread)
        # The last one that is here already may have gained writes.
        steps = (
            self._step(source, thread, *place, heard_at) for place in listed[max(start - 1, 0) :]
        )
        while batch := list(islice(steps, _PER_COMMIT)):
            self.report.messages += checkpoints.restore(db, key, batch)
        self.report.sessions += start < len(listed)
        self.report.unchanged += start == len(listed)

    def _step(
        self,
        source: sqlite3.Connection,
        thread: str,
        space: str,
        name: str,
        heard_at: Callable[[str | None], Heard],
    ) -> checkpoints.Restored:
        where = "WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?"
        place = (thread, space, name)
        parent, kind, data, metadata = source.execute(
            f"SELECT parent_checkpoint_id, type, checkpoint, metadata FROM checkpoints {where}",
            place,
        ).fetchone()
        path = "task_path" if "task_path" in databases.columns(source, "writes") else "''"
        rows = source.execute(
            f"SELECT task_id, idx, {path}, channel, type, value FROM writes {where}", place
        )
        try:
            checkpoint = _load(kind, data)
            fields = json.loads(metadata or "{}")
            heard = heard_at(fields.get("parents", {}).get("")) if space else None
            if heard is None and fields.get("lc_tool_call_id"):
                heard = set()  # A `ToolNode` of another thread ran this graph.
            writes = [
                (
                    task.decode(),
                    pack_write(heard, n, p.decode(), channel.decode(), _load(*value), _SERDE),
                )
                for task, n, p, channel, *value in rows
            ]
            new = pack_checkpoint(
                space, parent and parent.decode(), checkpoint, fields, _SERDE, heard
            )
            at = read_time(checkpoint["ts"])
        except InvalidInputError:
            raise
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise InvalidInputError(f"the checkpoint {name} is not readable ({error})") from error
        return checkpoints.Restored(new, writes, to_micros(at) if at else None)

    def _import_items(self, source: sqlite3.Connection, users: set[str]) -> None:
        """An item whose namespace or key has a thread's user id is theirs. None is overwritten."""
        lasting = "expires_at" not in databases.columns(source, "store")
        left = "NULL" if lasting else "(julianday(expires_at) - julianday('now')) * 86400e6"
        rows = source.execute(f"SELECT prefix, key, value, {left} FROM store ORDER BY prefix")
        while batch := rows.fetchmany(10 * _PER_COMMIT):
            changes: dict[str, list[Change]] = {}
            for change in _live_items(batch):
                named = users.intersection((*change.namespace, change.key))
                user = self._scope.user or (named.pop() if len(named) == 1 else "")
                if self._shelf(user).get(change.namespace, change.key) is None:
                    changes.setdefault(user, []).append(change)
            for user, owned in changes.items():
                self._shelf(user).change(owned)
                self.report.facts += len(owned)

    def _shelf(self, user: str) -> Shelf:
        return Shelf(self._resources.index, Scope(self._scope.app, user))


def _heard_in_thread(source: sqlite3.Connection, thread: str) -> Callable[[str | None], Heard]:
    """Gives what the outermost graph had heard at one of its checkpoints, with all the answers."""

    @cache
    def answers() -> set[str]:
        sql = "SELECT type, value FROM writes WHERE thread_id = ? AND channel = ?"
        rows = source.execute(sql, (thread, RESUME))
        return {text for row in rows for text in texts_in(_load(*row))}

    @lru_cache(maxsize=1)
    def heard_at(name: str | None) -> Heard:
        # A run that saves only on exit leaves a later checkpoint in place of the one named.
        row = source.execute(
            "SELECT type, checkpoint FROM checkpoints "
            "WHERE thread_id = ? AND checkpoint_ns = '' AND checkpoint_id >= ? "
            "ORDER BY checkpoint_id LIMIT 1",
            (thread, name),
        ).fetchone()
        return answers() | heard_in(_load(*row)["channel_values"]) if row else None

    return heard_at


def _live_items(rows: list[Row]) -> Iterator[Change]:
    for prefix, key, data, left in rows:
        try:
            value: Json = clean_json(dict(json.loads(data)), "The value")
        except (ValueError, TypeError) as error:
            raise InvalidInputError(f"the item {key.decode()!r} is not a JSON object") from error
        if left is None or left > 0:
            namespace, text = tuple(prefix.decode().split(".")), searchable_text(value, None)
            yield Change(namespace, key.decode(), value, text, left and round(left))


def _load(kind: bytes, data: bytes | None) -> Any:
    if kind not in (b"msgpack", b"json", b"null", b"bytes", b"bytearray"):
        raise InvalidInputError(
            f"it is stored as {kind.decode()!r}. Pickled and encrypted threads cannot be imported"
        )
    return _SERDE.loads_typed((kind.decode(), data or b""))
