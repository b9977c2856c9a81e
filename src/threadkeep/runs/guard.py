"""Keeps a tool that is still running from writing once its session or its user is erased."""

from dataclasses import dataclass

from threadkeep.db import Tx
from threadkeep.errors import NotFoundError
from threadkeep.scope import SessionKey
from threadkeep.sessions import forks, heads
from threadkeep.threads import write_guard


@dataclass
class SessionGuard:
    """A `write_guard` for one call of the host's code. `key` is tied to its run's session."""

    key: SessionKey
    location: object
    """That of the session's database. Writes to any other are let through."""
    lifted: bool = False

    def __call__(self, tx: Tx) -> None:
        if self.lifted or tx.location != self.location:
            return
        # An erasure takes this lock first, so it either sees the write or is seen by it.
        forks.lock_family(tx, self.key.scope)
        if heads.find(tx, self.key) is None:
            raise NotFoundError(
                f"Nothing was written: there is no session {self.key.name!r} any more. "
                "It was deleted, or its user was erased, while this code ran."
            )


def lift_for_own_erasure(location: object, session: int) -> None:
    """A tool that erases its own session must be able to finish that, and to say that it did."""
    guard = write_guard.get()
    if isinstance(guard, SessionGuard) and (guard.location, guard.key.head) == (location, session):
        guard.lifted = True
