"""Key-value state of a session, a user or an app."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import msgspec

from threadkeep import limits
from threadkeep.aio import awaitable, resolve
from threadkeep.arguments import checked
from threadkeep.db import Database, Tx
from threadkeep.errors import InvalidInputError
from threadkeep.scope import Scope, SessionKey, check_id
from threadkeep.sessions import heads
from threadkeep.values import Json, encode_json

_OWNER = "app = ? AND user_id = ? AND session = ?"


def encode_values(values: Mapping[str, object]) -> dict[str, bytes]:
    if not isinstance(values, Mapping):
        raise InvalidInputError(f"State must be a dict, not {type(values).__name__}.")
    return {
        check_id(key, "state key"): encode_json(
            value, f"The state value of {key!r}", limits.STATE_VALUE_BYTES
        )
        for key, value in values.items()
    }


def read_values(tx: Tx, scope: Scope, session: int) -> dict[str, Json]:
    """All the state of one owner. `session` is 0 for a user's or an app's."""
    rows = tx.all(
        f"SELECT key, value FROM tk_state WHERE {_OWNER} ORDER BY key",
        (scope.app, scope.user, session),
    )
    return {key: msgspec.json.decode(value) for key, value in rows}


def read_by_owner(tx: Tx, app: str, user: str | None) -> dict[tuple[str, int], dict[str, Json]]:
    """The state of one user or of all, and of their sessions, by user and session."""
    found: dict[tuple[str, int], dict[str, Json]] = {}
    for user_id, session, key, value in tx.all(
        "SELECT user_id, session, key, value FROM tk_state "
        f"WHERE app = ? AND user_id {'<>' if user is None else '='} ?",
        (app, user or ""),
    ):
        found.setdefault((user_id, session), {})[key] = msgspec.json.decode(value)
    return found


def write_values(tx: Tx, scope: Scope, session: int, values: Mapping[str, bytes]) -> None:
    tx.many(
        "INSERT INTO tk_state (app, user_id, session, key, value) VALUES (?, ?, ?, ?, ?) "
        "ON CONFLICT (app, user_id, session, key) DO UPDATE SET value = excluded.value",
        [(scope.app, scope.user, session, key, values[key]) for key in sorted(values)],
    )


def copy_values(tx: Tx, scope: Scope, source: int, target: int) -> None:
    tx.run(
        "INSERT INTO tk_state (app, user_id, session, key, value) "
        f"SELECT app, user_id, ?, key, value FROM tk_state WHERE {_OWNER}",
        (target, scope.app, scope.user, source),
    )


def delete_values(tx: Tx, scope: Scope, session: int) -> None:
    tx.run(f"DELETE FROM tk_state WHERE {_OWNER}", (scope.app, scope.user, session))


def erase_scope(tx: Tx, scope: Scope) -> None:
    """Delete a user's state, and that of their sessions."""
    tx.lock("state", scope.app, scope.user)
    tx.run("DELETE FROM tk_state WHERE app = ? AND user_id = ?", (scope.app, scope.user))


@checked
class State:
    """JSON values by key, used like a dict. Every call reads or writes the database.

    A value that you read is a copy. To change one safely while others do too, use `modify`.
    """

    def __init__(self, db: Database, scope: Scope, session: SessionKey | None = None) -> None:
        self._db, self._scope, self._key = db, scope, session

    def get(self, key: str, default: Json = None) -> Json:
        """The value of `key`, or `default`."""
        with self._db.read() as tx:
            stored = self._stored(tx, self._owner(tx), key)
        return default if stored is None else msgspec.json.decode(stored)

    def all(self) -> dict[str, Json]:
        """Every key and value, from one moment."""
        with self._db.read() as tx:
            return read_values(tx, self._scope, self._owner(tx))

    def set(self, key: str, value: Json) -> None:
        """Store `value` under `key`, in place of any earlier value."""
        self.update({key: value})

    def update(self, values: Mapping[str, Json]) -> None:
        """Set several keys: all of them, or none."""
        encoded = encode_values(values)
        with self._db.write() as tx:
            write_values(tx, self._scope, self._locked_owner(tx), encoded)

    def modify(self, key: str, change: Callable[[Json], Json], default: Json = None) -> Json:
        """Atomically replace the value with `change(value)`, and return the new one.

        `change` is called again if someone else wrote first, so it must have no side effects.
        """
        unset = encode_values({key: default})[key]
        with self._db.read() as tx:
            seen = self._stored(tx, self._owner(tx), key)
        while True:
            encoded = encode_values({key: resolve(change(msgspec.json.decode(seen or unset)))})
            with self._db.write() as tx:
                owner = self._locked_owner(tx)
                expected, seen = seen, self._stored(tx, owner, key)
                if seen == expected:
                    write_values(tx, self._scope, owner, encoded)
                    return msgspec.json.decode(encoded[key])

    def delete(self, key: str) -> bool:
        """Remove `key`, and say whether it was there."""
        with self._db.write() as tx:
            owner = self._locked_owner(tx, create=False)
            return bool(
                tx.all(
                    f"DELETE FROM tk_state WHERE {_OWNER} AND key = ? RETURNING key",
                    (self._scope.app, self._scope.user, owner, check_id(key, "state key")),
                )
            )

    aget = awaitable(get)
    aall = awaitable(all)
    aset = awaitable(set)
    aupdate = awaitable(update)
    amodify = awaitable(modify)
    adelete = awaitable(delete)

    def __getitem__(self, key: str) -> Json:
        if (value := self.get(key, ...)) is ...:
            raise KeyError(key)
        return value

    def __setitem__(self, key: str, value: Json) -> None:
        self.set(key, value)

    def __delitem__(self, key: str) -> None:
        if not self.delete(key):
            raise KeyError(key)

    def __contains__(self, key: str) -> bool:
        return self.get(key, ...) is not ...

    def __iter__(self) -> Iterator[str]:
        return iter(self.all())

    def __len__(self) -> int:
        return len(self.all())

    def keys(self) -> Iterable[str]:
        """The keys, in order."""
        return self.all().keys()

    def items(self) -> Iterable[tuple[str, Json]]:
        """The pairs of key and value, from one moment."""
        return self.all().items()

    def _owner(self, tx: Tx, lock: bool = False) -> int:
        """The `session` column of this state's rows. No row has -1."""
        if self._key is None:
            return 0
        head = heads.find(tx, self._key, lock=lock)
        return -1 if head is None else head.id

    def _locked_owner(self, tx: Tx, create: bool = True) -> int:
        if self._key is None:
            tx.lock("state", self._scope.app, self._scope.user)
        elif create:
            return heads.lock(tx, self._key).id
        return self._owner(tx, lock=True)

    def _stored(self, tx: Tx, owner: int, key: str) -> bytes | None:
        stored: bytes | None = tx.value(
            f"SELECT value FROM tk_state WHERE {_OWNER} AND key = ?",
            (self._scope.app, self._scope.user, owner, check_id(key, "state key")),
        )
        return stored
