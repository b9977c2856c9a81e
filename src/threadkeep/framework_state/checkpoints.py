"""Snapshots of a graph's state, kept with the session that holds their messages."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from threadkeep.db import Database, Tx, marks
from threadkeep.db.views import SESSIONS
from threadkeep.errors import ConflictError
from threadkeep.framework_state import commits, values
from threadkeep.framework_state.values import NewValue, StoredValue, Value
from threadkeep.scope import Scope, SessionKey
from threadkeep.sessions import forks, heads, log
from threadkeep.sessions.heads import SPAN, Head

V = TypeVar("V")

_PAGE = 100
_COLUMNS = {
    "tk_checkpoints": "space, name, parent, run_name, metadata, body",
    "tk_checkpoint_writes": "space, checkpoint, task, number, body",
    "tk_checkpoint_values": "digest, position, data",
}
_HELD = " OR ".join(f"EXISTS (SELECT 1 FROM {name} WHERE session = s.id)" for name in _COLUMNS)


class Write(Struct, Generic[V], frozen=True, array_like=True):
    """One value that a task wrote. A negative `number` replaces an earlier write."""

    number: int
    path: str
    channel: str
    value: V


class Checkpoint(Struct, Generic[V], frozen=True):
    """Names sort by time. `header` is whatever the framework keeps beside the values."""

    space: str
    name: str
    parent: str | None
    metadata: bytes
    header: bytes
    values: Mapping[str, V]
    writes: Sequence[tuple[str, Write[V]]] = ()
    """Each with its task, ordered by path, task and number."""


class NewCheckpoint(Struct, frozen=True):
    """`replayed` names the channels whose state is not stored, but made from their writes."""

    checkpoint: Checkpoint[NewValue]
    run: str | None
    replayed: Collection[str]


class Restored(Struct, frozen=True):
    """A checkpoint from another store, with its tasks' writes and the time of its making."""

    new: NewCheckpoint
    writes: Sequence[tuple[str, Write[NewValue]]]
    at: int | None


_Body = tuple[bytes, dict[str, StoredValue]]
_encode = msgspec.msgpack.Encoder().encode
_decode_body = msgspec.msgpack.Decoder(_Body).decode
_decode_write = msgspec.msgpack.Decoder(Write[StoredValue]).decode


def put(db: Database, key: SessionKey, new: NewCheckpoint) -> None:
    # If it goes first, the writes that it shares a commit with find their messages in the log.
    commits.commit(db, key, lambda tx, head: _put(tx, head, new, tx.now), first=True)


def put_writes(
    db: Database,
    key: SessionKey,
    space: str,
    checkpoint: str,
    task: str,
    writes: Sequence[Write[NewValue]],
    linger: bool = False,
) -> None:
    """With `linger`, they wait a moment for the next checkpoint, to share its commit."""

    def put_all(tx: Tx, head: Head) -> None:
        _put_writes(tx, head, space, checkpoint, [(task, write) for write in writes], tx.now)

    commits.commit(db, key, put_all, linger=linger)


def restore(db: Database, key: SessionKey, steps: Sequence[Restored]) -> int:
    """Store checkpoints, oldest first, and return how many messages the log gained."""
    with db.write() as tx:
        head = commits.lock(tx, key)
        revision, created, updated = head.revision, head.created_at, head.updated_at
        held = names(tx, head)
        for step in steps:
            at, new = step.at or tx.now, step.new.checkpoint
            if (new.space, new.name) not in held:
                _put(tx, head, step.new, at)
            _put_writes(tx, head, new.space, new.name, step.writes, at)
        began, ended = (step.at or tx.now for step in (steps[0], steps[-1]))
        ended = max(updated, ended) if held else ended
        heads.update(tx, head, created_at=min(created, began), updated_at=ended)
        return head.revision - revision


def names(tx: Tx, head: Head) -> set[tuple[str, str]]:
    """The space and name of each of a session's checkpoints."""
    rows = tx.all("SELECT space, name FROM tk_checkpoints WHERE session = ?", (head.id,))
    return {(space, name) for space, name in rows}


def _put(tx: Tx, head: Head, given: NewCheckpoint, at: int) -> None:
    new = given.checkpoint
    writer = _writer(tx, head, new.space, new.parent, at)
    if given.replayed and new.parent:
        applied = _writes(tx, head, new.space, [new.parent])[new.parent]
        writer.say(write.value for _, write in applied if write.channel in given.replayed)
    # What was said goes first, so that the other values find it in the log.
    order = sorted(new.values, key=lambda name: not new.values[name].said)
    stored = dict.fromkeys(new.values) | {n: writer.store(new.values[n]) for n in order}
    body = _encode((new.header, stored))
    tx.run(
        f"INSERT INTO tk_checkpoints (session, {_COLUMNS['tk_checkpoints']}) "
        "VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (session, space, name) DO UPDATE SET "
        "parent = excluded.parent, run_name = excluded.run_name, "
        "metadata = excluded.metadata, body = excluded.body",
        (head.id, new.space, new.name, new.parent, given.run, new.metadata, body),
    )


def _put_writes(
    tx: Tx,
    head: Head,
    space: str,
    checkpoint: str,
    writes: Sequence[tuple[str, Write[NewValue]]],
    at: int,
) -> None:
    writer = _writer(tx, head, space, checkpoint, at)
    stored = [(t, Write(w.number, w.path, w.channel, writer.store(w.value))) for t, w in writes]
    tx.many(
        f"INSERT INTO tk_checkpoint_writes (session, {_COLUMNS['tk_checkpoint_writes']}) "
        "VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (session, space, checkpoint, task, number) "
        "DO UPDATE SET body = excluded.body WHERE excluded.number < 0",
        [(head.id, space, checkpoint, task, w.number, _encode(w)) for task, w in stored],
    )


def _writer(tx: Tx, head: Head, space: str, near: str | None, at: int) -> values.Writer:
    def earlier() -> Iterable[StoredValue]:
        # A new subgraph starts with the messages of the graph around it.
        for where, name in ((space, near), ("", None)):
            condition, params = ("AND name <= ?", (name,)) if name else ("", ())
            if body := tx.value(
                f"SELECT body FROM tk_checkpoints WHERE session = ? AND space = ? {condition} "
                "ORDER BY name DESC LIMIT 1",
                (head.id, where, *params),
            ):
                return _decode_body(body)[1].values()
        return ()

    return values.Writer(tx, head, earlier, at)


def scan(
    db: Database,
    key: SessionKey,
    space: str,
    *,
    upto: str | None = None,
    before: str | None = None,
    limit: int | None = None,
    wanted: Callable[[str, bytes], bool] | None = None,
) -> Iterator[Checkpoint[Value]]:
    """One space's checkpoints, newest first, whose name and metadata are `wanted`."""
    bound, name = ("<", before) if before and (upto is None or before <= upto) else ("<=", upto)
    left = 2**62 if limit is None else limit
    while left > 0:
        size = _PAGE if wanted else min(left, _PAGE)
        with db.read() as tx:
            if (head := heads.find(tx, key)) is None:
                return
            condition, params = (f"AND name {bound} ?", (name,)) if name else ("", ())
            rows = tx.all(
                "SELECT name, parent, metadata, body FROM tk_checkpoints "
                f"WHERE session = ? AND space = ? {condition} ORDER BY name DESC LIMIT ?",
                (head.id, space, *params, size),
            )
            kept = [row for row in rows if not wanted or wanted(row[0], row[2])][:left]
            page = _load(
                tx, head, space, [(row[0], row[1], row[2], *_decode_body(row[3])) for row in kept]
            )
        yield from page
        if len(rows) < size:
            return
        bound, name, left = "<", rows[-1][0], left - len(kept)


def get(db: Database, key: SessionKey, space: str, name: str | None) -> Checkpoint[Value] | None:
    """The checkpoint of that name, or the newest."""
    found = next(scan(db, key, space, upto=name, limit=1), None)
    return found if found and name in (None, found.name) else None


def lineage(
    db: Database, key: SessionKey, space: str, name: str | None
) -> Iterator[Checkpoint[Value]]:
    """A checkpoint, or the newest, and then its ancestors."""
    while True:
        start = name
        for found in scan(db, key, space, upto=name):
            if name in (None, found.name):
                yield found
                if (name := found.parent) is None:
                    return
            # A parent sorts after its child if a clock went back between them.
            if name is not None and name > found.name:
                break
        if name == start:
            return


def _load(
    tx: Tx,
    head: Head,
    space: str,
    rows: Sequence[tuple[str, str | None, bytes, bytes, dict[str, StoredValue]]],
) -> Iterator[Checkpoint[Value]]:
    """Query now, and build each checkpoint only when it is asked for."""
    writes = _writes(tx, head, space, [row[0] for row in rows])
    needed = [value for row in rows for value in row[4].values()]
    needed += [write.value for pending in writes.values() for _, write in pending]
    read = values.Reader(tx, head, needed).value
    return (
        Checkpoint(
            space,
            name,
            parent,
            metadata,
            header,
            {channel: read(value) for channel, value in stored.items()},
            [(task, Write(w.number, w.path, w.channel, read(w.value))) for task, w in writes[name]],
        )
        for name, parent, metadata, header, stored in rows
    )


def _writes(
    tx: Tx, head: Head, space: str, names: Sequence[str]
) -> dict[str, list[tuple[str, Write[StoredValue]]]]:
    """The writes of each of these checkpoints, in the order in which they apply."""
    writes: dict[str, list[tuple[str, Write[StoredValue]]]] = {name: [] for name in names}
    if names:
        for name, task, body in tx.all(
            "SELECT checkpoint, task, body FROM tk_checkpoint_writes "
            f"WHERE session = ? AND space = ? AND checkpoint IN ({marks(names)})",
            (head.id, space, *names),
        ):
            writes[name].append((task, _decode_write(body)))
    for pending in writes.values():
        pending.sort(key=lambda pair: (pair[1].path, pair[0], pair[1].number))
    return writes


def spaces(
    db: Database, app: str, user: str | None = None, thread: str | None = None
) -> list[tuple[SessionKey, str]]:
    """The sessions and spaces that have checkpoints. None stands for any user or session."""
    given = {"app": app, "user_id": user, "name": thread}
    chosen = {column: value for column, value in given.items() if value is not None}
    with db.read() as tx:
        rows = tx.all(
            f"SELECT DISTINCT s.user_id, s.name, c.space FROM {SESSIONS} s "
            "JOIN tk_checkpoints c ON c.session = s.id "
            f"WHERE {' AND '.join(f's.{column} = ?' for column in chosen)} ORDER BY 1, 2, 3",
            [*chosen.values()],
        )
    return [(SessionKey(Scope(app, user_id), name), space) for user_id, name, space in rows]


def owners(db: Database, app: str, thread: str) -> list[str]:
    """The users whose session of that name a graph has written to, even with no checkpoint left."""
    with db.read() as tx:
        rows = tx.all(
            f"SELECT user_id FROM {SESSIONS} s WHERE app = ? AND name = ? AND ({_HELD})",
            (app, thread),
        )
    return [user for (user,) in rows]


def copy(db: Database, source: SessionKey, name: str) -> None:
    """Give a new session the same checkpoints. It is a fork, so no message is copied."""
    with db.write() as tx:
        forks.lock_family(tx, source.scope)
        if (head := heads.find(tx, source, lock=True)) is None:
            return
        _copy_rows(tx, head, forks.fork(tx, head, name, head.revision))


def move(db: Database, source: SessionKey, key: SessionKey) -> bool:
    """Hand a session's checkpoints to another owner's new session, with a copy of its log.

    Says whether there were any. The caller then clears the source.
    """
    with db.write() as tx:
        forks.lock_family(tx, key.scope)
        head = heads.find(tx, source, lock=True)
        if head is None or not tx.one(
            f"SELECT 1 FROM {SESSIONS} s WHERE id = ? AND ({_HELD})", (head.id,)
        ):
            return False
        if (target := heads.create(tx, key)) is None:
            raise ConflictError(f"{key.scope.user!r} already has a session {key.name!r}.")
        rows = log.read_rows(tx, head, 0, head.revision)
        log.insert_rows(tx, [(target.row_id(r[0] % SPAN), None, r[2], r[3], None) for r in rows])
        kept = ("revision", "floor", "private", "archived", "created_at", "updated_at")
        fields = {name: getattr(head, name) for name in kept}
        heads.update(tx, target, unread=head.floor, unindexed=1, **fields)
        heads.write_metadata(tx, target, msgspec.json.encode(heads.read_metadata(tx, head)))
        _copy_rows(tx, head, target)
        for table in _COLUMNS:
            tx.run(f"DELETE FROM {table} WHERE session = ?", (head.id,))
    return True


def _copy_rows(tx: Tx, source: Head, target: Head) -> None:
    for table, columns in _COLUMNS.items():
        tx.run(
            f"INSERT INTO {table} (session, {columns}) "
            f"SELECT ?, {columns} FROM {table} WHERE session = ?",
            (target.id, source.id),
        )


def of_runs(
    db: Database, app: str, user: str | None, runs: Iterable[str]
) -> dict[SessionKey, list[tuple[str, str]]]:
    """The space and name of each checkpoint that these runs wrote, by session."""
    with db.read() as tx:
        rows = [
            row
            for run in runs
            for row in tx.all(
                "SELECT s.user_id, s.name, c.space, c.name FROM tk_checkpoints c "
                f"CROSS JOIN {SESSIONS} s WHERE c.run_name = ? AND s.id = c.session AND s.app = ?",
                (run, app),
            )
            if user in (None, row[0])
        ]
    return {
        SessionKey(Scope(app, user_id), name): [(row[2], row[3]) for row in group]
        for (user_id, name), group in groupby(sorted(rows), lambda row: row[:2])
    }


def delete(db: Database, key: SessionKey, names: Iterable[tuple[str, str]]) -> None:
    """Delete checkpoints, by space and name, with their writes. The log keeps its messages."""
    with db.write() as tx:
        if (head := heads.find(tx, key, lock=True)) is None:
            return
        delete_rows(tx, head, names)
        drop_unused_values(tx, head)
        tx.owe_scrub()
    db.scrub()


def delete_rows(tx: Tx, head: Head, names: Iterable[tuple[str, str]]) -> None:
    rows = [(head.id, space, name) for space, name in names]
    tx.many("DELETE FROM tk_checkpoints WHERE session = ? AND space = ? AND name = ?", rows)
    tx.many(
        "DELETE FROM tk_checkpoint_writes WHERE session = ? AND space = ? AND checkpoint = ?", rows
    )


def drop_unused_values(tx: Tx, head: Head) -> None:
    bodies = tx.all("SELECT body FROM tk_checkpoints WHERE session = ?", (head.id,))
    used = [value for (body,) in bodies for value in _decode_body(body)[1].values()]
    bodies = tx.all("SELECT body FROM tk_checkpoint_writes WHERE session = ?", (head.id,))
    values.drop_unused(tx, head, used + [_decode_write(body).value for (body,) in bodies])


def names_before(db: Database, key: SessionKey, space: str, name: str) -> list[str]:
    with db.read() as tx:
        head = heads.find(tx, key)
        rows = tx.all(
            "SELECT name FROM tk_checkpoints WHERE session = ? AND space = ? AND name < ?",
            (head.id if head else 0, space, name),
        )
    return [row[0] for row in rows]
