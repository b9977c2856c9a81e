"""A session as a framework's event log: read undecoded, and appended to together with state."""

from collections.abc import Callable, Mapping, Sequence

import msgspec
from msgspec import Struct

from threadkeep.db import Database, Tx
from threadkeep.errors import ConflictError, NotFoundError
from threadkeep.messages import Message, encode_message
from threadkeep.scope import Scope, SessionKey
from threadkeep.sessions import heads, log, state
from threadkeep.sessions.heads import Head
from threadkeep.values import Json


class States(Struct, frozen=True):
    """The state, or changes to the state, of an app, a user and a session."""

    app: Mapping[str, Json] = {}
    user: Mapping[str, Json] = {}
    session: Mapping[str, Json] = {}


class Snapshot(Struct, frozen=True):
    """A session at one moment. `messages` are the last ones, as stored, oldest first."""

    head: Head
    messages: Sequence[bytes]
    states: States


def read_tail(db: Database, key: SessionKey, count: int | None) -> tuple[list[bytes], int]:
    """The last `count` stored messages, or all, and the session's revision."""
    with db.read() as tx:
        head = heads.find(tx, key)
        return ([], 0) if head is None else (_tail(tx, head, count), head.revision)


def read_growth(
    db: Database, key: SessionKey, seen: Head | None
) -> tuple[Head | None, bool, list[bytes]]:
    """A session's head, whether it has only grown since `seen`, and if so its new messages.

    Otherwise the messages are all of them.
    """
    with db.read() as tx:
        if (head := heads.find(tx, key)) is None:
            return None, False, []
        if seen and (seen.id, seen.epoch) == (head.id, head.epoch):
            added = [row[3] for row in log.read_rows(tx, head, seen.revision, head.revision)]
            if None not in added:
                return head, True, added
        return head, False, _tail(tx, head, None)


def read(db: Database, key: SessionKey, count: int | None) -> Snapshot | None:
    with db.read() as tx:
        head = heads.find(tx, key)
        return Snapshot(head, _tail(tx, head, count), _read_states(tx, head)) if head else None


def read_all(db: Database, app: str, user: str | None) -> list[Snapshot]:
    """The sessions of one user or of all users, each with its last message."""
    with db.read() as tx:
        states = state.read_by_owner(tx, app, user)
        shared = state.read_values(tx, Scope(app), 0)
        snapshots = []
        for head, last in heads.with_last_message(tx, app, user):
            own = (states.get((head.user_id, owner), {}) for owner in (0, head.id))
            messages = [last] if last else _tail(tx, head, 1)
            snapshots.append(Snapshot(head, messages, States(shared, *own)))
    return snapshots


def create(db: Database, key: SessionKey, changes: States) -> Snapshot:
    """Start a session and change state, or raise `ConflictError` if the session exists."""
    with db.write() as tx:
        if (head := heads.create(tx, key)) is None:
            raise ConflictError(f"The session {key.name!r} already exists. Choose another id.")
        _write_states(tx, head, changes)
        return Snapshot(head, (), _read_states(tx, head))


def append(
    db: Database,
    key: SessionKey,
    messages: Sequence[Message],
    changes: States,
    expected: Callable[[Head], bool],
) -> Head:
    """Add to an existing session and change state, all or nothing, if its head is `expected`."""
    with db.write() as tx:
        if (head := heads.find(tx, key, lock=True)) is None:
            raise NotFoundError(f"There is no session {key.name!r}. Check its id and its user.")
        head.check_writable()
        if not expected(head):
            raise ConflictError(f"The session {key.name!r} has changed. Read it again, then retry.")
        log.append(tx, head, [encode_message(message, tx.now) for message in messages])
        heads.save(tx, head)
        _write_states(tx, head, changes)
        return head


def _tail(tx: Tx, head: Head, count: int | None) -> list[bytes]:
    return [row[3] for row in log.read_last_rows(tx, head, count)]


def _read_states(tx: Tx, head: Head) -> States:
    return States(*(state.read_values(tx, scope, session) for scope, session in _owners(head)))


def _write_states(tx: Tx, head: Head, changes: States) -> None:
    for (scope, session), values in zip(
        _owners(head), msgspec.structs.astuple(changes), strict=True
    ):
        if values:
            if not session:
                tx.lock("state", scope.app, scope.user)
            state.write_values(tx, scope, session, state.encode_values(values))


def _owners(head: Head) -> tuple[tuple[Scope, int], ...]:
    return (head.scope.shared, 0), (head.scope, 0), (head.scope, head.id)
