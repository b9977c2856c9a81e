"""One user's data. Nothing reached from here belongs to anyone else."""

import os
from typing import TYPE_CHECKING

from threadkeep.artifacts import Artifacts
from threadkeep.awaiting import awaitable
from threadkeep.knowledge import Knowledge
from threadkeep.memory import Memory
from threadkeep.paging import Page
from threadkeep.scope import Scope, SessionKey, check_id
from threadkeep.sessions import heads
from threadkeep.sessions.heads import SessionInfo
from threadkeep.sessions.state import State
from threadkeep.store.runs import Runs
from threadkeep.store.session import Session

if TYPE_CHECKING:
    from threadkeep.store.app import Store


class ScopedView:
    """What a user and a whole app both have."""

    def __init__(self, store: "Store", scope: Scope) -> None:
        self.store, self.scope = store, scope

    @property
    def state(self) -> State:
        return State(self.store.resources.db, self.scope)

    @property
    def memory(self) -> Memory:
        """Facts, entities and past turns. The app's are shared with all its users."""
        return Memory(self.store.resources.index, self.scope)

    @property
    def knowledge(self) -> Knowledge:
        """Documents. Every user's agent can recall the app's."""
        return Knowledge(self.store.resources.index, self.scope)

    @property
    def artifacts(self) -> Artifacts:
        return Artifacts(self.store.resources.blobs, self.scope)

    def session(self, id: str | None = None, *, private: bool = False) -> Session:
        """The session with this id, whether or not it exists yet. With none, a new one.

        With `private`, its first write marks it as never to be recalled in other sessions.
        """
        name = os.urandom(12).hex() if id is None else check_id(id, "session id")
        return Session(self.store, SessionKey(self.scope, name, private))

    def sessions(
        self, *, archived: bool | None = False, limit: int | None = None, after: str | None = None
    ) -> Page[SessionInfo]:
        """Sessions, most recently written first. `archived=None` lists both kinds."""
        with self.store.resources.db.read() as tx:
            user = self.scope.user or None
            return heads.list_sessions(tx, self.scope.app, user, archived, limit, after)

    asessions = awaitable(sessions)


class User(ScopedView):
    """A user of an app. There is nothing to create: a user exists while they have data."""

    def __repr__(self) -> str:
        return f"User({self.id!r})"

    @property
    def id(self) -> str:
        return self.scope.user

    @property
    def runs(self) -> Runs:
        return Runs(self.store.resources, self.scope)
