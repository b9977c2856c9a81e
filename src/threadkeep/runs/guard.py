"""Keeps a tool that is still running from writing once its session or its user is erased."""

from dataclasses import dataclass

from threadkeep.db import Tx
from threadkeep.errors import NotFoundError
from threadkeep.scope import SessionKey
from threadkeep.sessions import forks, heads
from threadkeep.threads import write_guard


@dataclass
class SessionGuard:
    """A `write_guard` for one call of the host's code. `key` is tied to the stored session of its run."""

    key: SessionKey
    lifted: bool = False

    def __call__(self, tx: Tx) -> None:
        if self.lifted:
            return
        # An erasure takes this lock first, so it either sees the write or is seen by it.
        forks.lock_family(tx, self.key.scope)
        if heads.find(tx, self.key) is None:
            raise NotFoundError(
                f"Nothing was written: there is no session {self.key.name!r} any more. "
                "It was deleted, or its user was erased, while this code ran."
            )


def lift_for_own_erasure(session: int) -> None:
    """A tool that erases its own session must be able to finish that, and to say that it did."""
    if isinstance(guard := write_guard.get(), SessionGuard) and guard.key.head == session:
        guard.lifted = True
