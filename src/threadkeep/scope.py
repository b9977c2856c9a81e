"""Who data belongs to, and what makes a valid id."""

import os
import re

from msgspec import Struct

from threadkeep import limits
from threadkeep.errors import InvalidInputError

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def check_id(value: str, what: str) -> str:
    """Return `value` if it can name something. Ids are never trimmed, folded or repaired."""
    if not isinstance(value, str):
        raise InvalidInputError(f"The {what} must be a string, not {type(value).__name__}.")
    if not value or value.isspace():
        raise InvalidInputError(f"The {what} is empty. Give it at least one visible character.")
    if _UNSTORABLE.search(value):
        raise InvalidInputError(f"The {what} holds a NUL or an unpaired surrogate. Remove it.")
    limits.check(f"The {what}", len(value.encode()), limits.ID_BYTES)
    return value


def session_name(id: str | None) -> str:
    """A checked session id, or with None a new one."""
    return os.urandom(12).hex() if id is None else check_id(id, "session id")


class Scope(Struct, frozen=True):
    """An app, and one of its users. No id is empty, so `user=""` means the app itself."""

    app: str
    user: str = ""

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
