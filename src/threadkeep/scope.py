"""Who data belongs to, and what makes a valid id."""

import os
import re
from collections.abc import Iterable

from msgspec import Struct

from threadkeep import limits
from threadkeep.errors import InvalidInputError
from threadkeep.values import check_list

GROUP_MARK = "\U0010ffff"
"""Starts the name under which a group's rows are stored. Unicode reserves it for internal use."""

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def check_id(value: str, what: str) -> str:
    """Return `value` if it can name something. Ids are never trimmed, folded or repaired."""
    if not isinstance(value, str):
        raise InvalidInputError(f"The {what} must be a string, not {type(value).__name__}.")
    if not value or value.isspace():
        raise InvalidInputError(f"The {what} is empty. Give it at least one visible character.")
    if _UNSTORABLE.search(value):
        raise InvalidInputError(f"The {what} holds a NUL or an unpaired surrogate. Remove it.")
    if value[0] == GROUP_MARK:
        raise InvalidInputError(f"The {what} starts with U+10FFFF, which is reserved. Remove it.")
    limits.check(f"The {what}", len(value.encode()), limits.ID_BYTES)
    return value


def session_name(id: str | None) -> str:
    """A checked session id, or with None a new one."""
    return os.urandom(12).hex() if id is None else check_id(id, "session id")


def check_groups(ids: Iterable[str]) -> tuple[str, ...]:
    """The checked ids of some groups, sorted and each once."""
    checked = sorted({check_id(id, "group id") for id in check_list(ids, "The groups")})
    limits.check("The list of groups", len(checked), limits.CARRIED_GROUPS, "ids")
    return tuple(checked)


class Scope(Struct, frozen=True):
    """An owner of data: a user of an app, a group, or with `user=""` the app itself.

    `user` is the owner's `user_id` in the tables. A group's is its id after `GROUP_MARK`.
    """

    app: str
    user: str = ""
    carried: tuple[str, ...] = ()
    """Groups that the host says a user is in, besides their stored ones.

    They widen what the scope may read, and are no part of which owner it is.
    """

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Scope) and self.user == other.user and self.app == other.app

    def __hash__(self) -> int:
        return hash((self.app, self.user))

    @property
    def group(self) -> str | None:
        """The group's id, if the owner is a group."""
        return self.user[1:] if self.user[:1] == GROUP_MARK else None

    def of_group(self, id: str) -> "Scope":
        """The scope of a group in the same app."""
        return Scope(self.app, GROUP_MARK + id)

    @property
    def shared(self) -> "Scope":
        """The app's own scope."""
        return Scope(self.app)


class SessionKey(Struct, frozen=True):
    """The name by which a caller knows a session."""

    scope: Scope
    name: str
    private: bool = False
    """Whether any write under this key also makes the session private."""
    head: int | None = None
    """Ties the key to one stored session, so that a late write cannot revive it once deleted."""
