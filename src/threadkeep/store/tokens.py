"""Tokens for the HTTP API: each is an admin's or one user's, and only its hash is stored."""

import hashlib
import os
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import TypeAlias

import msgspec
from msgspec import Struct

from threadkeep.aio import awaitable
from threadkeep.arguments import checked
from threadkeep.db import Database, Row, Tx, marks
from threadkeep.errors import InvalidInputError, NotFoundError
from threadkeep.pages import Page, fetch_size, page_of, read_cursor
from threadkeep.scope import Scope, check_groups, check_id
from threadkeep.values import check_seconds, from_micros

_COLUMNS = "id, user_id, label, may_approve, created_at, expires_at, revoked_at, carried"
_Carried: TypeAlias = tuple[tuple[str, ...], tuple[str, ...]]
"""A token's `groups` and `write_groups`."""


class TokenInfo(Struct, frozen=True):
    """A token without its secret. An admin's has no `user`."""

    id: str
    user: str | None
    label: str | None
    may_approve: bool
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None
    groups: tuple[str, ...]
    """Groups that its user is in while they use it, besides their stored ones."""
    write_groups: tuple[str, ...]
    """Likewise, groups that they are in and may write to."""


class NewToken(TokenInfo, frozen=True):
    """A token that has just been made. Its `secret` cannot be read again."""

    secret: str


@checked
class Tokens:
    """Creates, lists and revokes the tokens with which callers reach the HTTP server."""

    def __init__(self, db: Database, app: str) -> None:
        self._db, self._app = db, app

    def create(
        self,
        user: str | None = None,
        *,
        admin: bool = False,
        label: str | None = None,
        may_approve: bool = False,
        expires_in: float | timedelta | None = None,
        groups: Iterable[str] = (),
        write_groups: Iterable[str] = (),
    ) -> NewToken:
        """Make a token for a `user` or an `admin`. A user who `may_approve` approves their own.

        A user's token can carry `groups` that they are in, and `write_groups` that they may also
        write to, for hosts that keep membership elsewhere.
        """
        if admin == (user is not None):
            raise InvalidInputError("A token is either for a user or for an admin. Choose one.")
        owner = "" if user is None else check_id(user, "user id")
        label = None if label is None else check_id(label, "label")
        life = None if expires_in is None else check_seconds(expires_in, "expires_in")
        carried = check_groups(groups), check_groups(write_groups)
        if admin and any(carried):
            raise InvalidInputError("An admin reaches every group. Only a user's token names any.")
        with self._db.write() as tx:
            return self._insert(tx, owner, label, admin or may_approve, life, carried)

    def create_first(self) -> NewToken | None:
        """Make an admin's token, unless the app has ever had one."""
        with self._db.write() as tx:
            tx.lock("tokens", self._app)
            if tx.one("SELECT 1 FROM tk_tokens WHERE app = ? AND user_id = ''", (self._app,)):
                return None
            return self._insert(tx, "", "first start", True, None)

    def check(self, secret: str) -> TokenInfo | None:
        """The token with this secret, if it has neither expired nor been revoked."""
        with self._db.read() as tx:
            row = tx.one(
                f"SELECT {_COLUMNS} FROM tk_tokens "
                "WHERE hash = ? AND app = ? AND revoked_at IS NULL",
                (_hash(secret), self._app),
            )
            return _info(row) if row and (row[5] is None or row[5] > tx.now) else None

    def list(
        self, user: str | None = None, *, limit: int | None = None, after: str | None = None
    ) -> Page[TokenInfo]:
        """All tokens or one user's, by id, the revoked ones too."""
        where = "app = ? AND id > ?"
        params = [self._app, "" if after is None else check_id(read_cursor(after, str), "cursor")]
        if user is not None:
            where += " AND user_id = ?"
            params.append(check_id(user, "user id"))
        with self._db.read() as tx:
            sql = f"SELECT {_COLUMNS} FROM tk_tokens WHERE {where} ORDER BY id LIMIT ?"
            rows = tx.all(sql, (*params, fetch_size(limit)))
        return page_of(rows, limit, _info, lambda row: row[0])

    def revoke(self, id: str) -> TokenInfo:
        """Refuse the token from its next request on, at every server."""
        with self._db.write() as tx:
            row = tx.one(
                "UPDATE tk_tokens SET revoked_at = coalesce(revoked_at, ?) "
                f"WHERE app = ? AND id = ? RETURNING {_COLUMNS}",
                (tx.now, self._app, check_id(id, "token id")),
            )
        if row is None:
            raise NotFoundError("There is no such token. Give an id from the list of tokens.")
        return _info(row)

    acreate = awaitable(create)
    acheck = awaitable(check)
    alist = awaitable(list)
    arevoke = awaitable(revoke)

    def _insert(
        self,
        tx: Tx,
        owner: str,
        label: str | None,
        may_approve: bool,
        life: float | None,
        carried: _Carried = ((), ()),
    ) -> NewToken:
        id = os.urandom(8).hex()
        secret = f"tk_{id}_{os.urandom(32).hex()}"
        expiry = None if life is None else tx.now + round(life * 1e6)
        row = (id, owner, label, int(may_approve), tx.now, expiry, None, _stored(carried))
        tx.run(
            f"INSERT INTO tk_tokens (hash, app, {_COLUMNS}) VALUES (?, ?, {marks(row)})",
            (_hash(secret), self._app, *row),
        )
        info = _info(row)
        return NewToken(**{f: getattr(info, f) for f in info.__struct_fields__}, secret=secret)


def erase_scope(tx: Tx, scope: Scope) -> None:
    """Remove a user's tokens, or take a group out of the tokens that carry it."""
    if scope.group is None:
        tx.run("DELETE FROM tk_tokens WHERE app = ? AND user_id = ?", (scope.app, scope.user))
        return
    tx.lock("tokens", scope.app)
    sql = "SELECT hash, carried FROM tk_tokens WHERE app = ? AND carried IS NOT NULL"
    for hash, stored in tx.all(sql, (scope.app,)):
        reads, writes = (tuple(id for id in ids if id != scope.group) for ids in _carried(stored))
        if (left := _stored((reads, writes))) != stored:
            tx.run("UPDATE tk_tokens SET carried = ? WHERE hash = ?", (left, hash))


def _stored(carried: _Carried) -> bytes | None:
    return msgspec.json.encode(carried) if any(carried) else None


def _carried(stored: bytes | None) -> _Carried:
    return ((), ()) if stored is None else msgspec.json.decode(stored, type=_Carried)


def _hash(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _info(row: Row) -> TokenInfo:
    id, user, label, may_approve, created, *ends, carried = row
    expires, revoked = (None if end is None else from_micros(end) for end in ends)
    return TokenInfo(
        id,
        user or None,
        label,
        bool(may_approve),
        from_micros(created),
        expires,
        revoked,
        *_carried(carried),
    )
