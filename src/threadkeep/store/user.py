"""One user's data. Nothing reached from here belongs to anyone else."""

import os
from collections.abc import Sequence
from datetime import date
from typing import TYPE_CHECKING

from threadkeep.aio import awaitable
from threadkeep.arguments import checked
from threadkeep.artifacts import Artifacts
from threadkeep.messages import Message
from threadkeep.pages import Page
from threadkeep.scope import Scope, SessionKey, session_name
from threadkeep.search import owners
from threadkeep.sessions import heads
from threadkeep.sessions.heads import SessionInfo
from threadkeep.sessions.state import State
from threadkeep.store.group import Group
from threadkeep.store.resources import Resources
from threadkeep.store.runs import Runs
from threadkeep.store.session import Session
from threadkeep.store.transfer.reports import ExportReport, ImportReport, Progress
from threadkeep.store.usage import UsageReport, report

if TYPE_CHECKING:
    from threadkeep.context.block import MemoryBlock
    from threadkeep.knowledge import Knowledge
    from threadkeep.memory import Memory
    from threadkeep.recall.gather import Recall
    from threadkeep.store.app import Store


@checked
class ScopedView:
    """The base of `User` and `Store`: the sessions, memory, documents and files of one owner."""

    _resources: Resources

    def __init__(self, store: "Store", scope: Scope) -> None:
        self.store, self.scope = store, scope

    @property
    def state(self) -> State:
        """JSON values by key that belong to this user, or to the app, and to no session."""
        return State(self._resources.db, self.scope)

    @property
    def memory(self) -> "Memory":
        """Facts, entities and past turns. The app's are shared with all its users."""
        from threadkeep.memory import Memory
        from threadkeep.store.derived import Derived

        return Memory(self._resources.index, self.scope, Derived(self._resources))

    @property
    def knowledge(self) -> "Knowledge":
        """Documents. Every user's agent can recall the app's."""
        from threadkeep.knowledge import Knowledge
        from threadkeep.store.derived import Answers

        answers = Answers(self._resources, self.scope)
        return Knowledge(self._resources.index, self.scope, answers.forget)

    @property
    def artifacts(self) -> Artifacts:
        """Versioned files that belong to this user, or to the app, and to no session."""
        return Artifacts(self._resources.blobs, self.scope)

    def session(self, id: str | None = None, *, private: bool = False) -> Session:
        """The session with this id, whether or not it exists yet. With none, a new one.

        With `private`, its first write marks it as never to be recalled in other sessions.
        """
        name = session_name(id)
        return Session(self.store, SessionKey(self.scope, name, private))

    def sessions(
        self, *, archived: bool | None = False, limit: int | None = None, after: str | None = None
    ) -> Page[SessionInfo]:
        """Sessions, most recently written first. `archived=None` lists both kinds."""
        with self._resources.db.read() as tx:
            user = self.scope.user or None
            return heads.list_sessions(tx, self.scope.app, user, archived, limit, after)

    def load_session(self, path: str | os.PathLike[str], id: str | None = None) -> Session:
        """Make a session of a file from `Session.save`, under its saved id or a new one."""
        from threadkeep.store.transfer.session_files import load_session

        key = load_session(self._resources, self.scope, path, id)
        return Session(self.store, key)

    def import_file(
        self, path: str | os.PathLike[str], *, progress: Progress | None = None
    ) -> ImportReport:
        """Import conversations or a user's export. Doing it again adds only what is new.

        It recognises our own files, ChatGPT's and Claude's exports, mem0's memories, the SQLite
        files of LangGraph and OpenAI Agents, and messages as JSON or JSON Lines. On a store, data
        goes to the users that the file names, if any.
        """
        from threadkeep.store.transfer.imports import import_file

        return import_file(self._resources, self.scope, path, progress)

    def usage(self, *, since: date | None = None, until: date | None = None) -> UsageReport:
        """The tokens and cost of a user's model calls, or on a store everyone's.

        The period runs from `since` up to `until`, which are times, or days that start in UTC.
        Totals are kept by the hour, so it is widened to whole hours.
        """
        return report(self._resources, self.scope, since, until)

    ausage = awaitable(usage)
    asessions = awaitable(sessions)
    aload_session = awaitable(load_session)
    aimport_file = awaitable(import_file)


@checked
class User(ScopedView):
    """A user of an app. There is nothing to create: a user exists while they have data."""

    def __init__(self, store: "Store", scope: Scope, write_groups: tuple[str, ...] = ()) -> None:
        super().__init__(store, scope)
        self._resources, self._write_groups = store._resources, write_groups

    def __repr__(self) -> str:
        return f"User({self.id!r})"

    @property
    def id(self) -> str:
        """The user's id, as it was given to `store.user`."""
        return self.scope.user

    @property
    def runs(self) -> Runs:
        """The runs of all this user's sessions."""
        return Runs(self._resources, self.scope)

    def groups(self) -> list[Group]:
        """The groups whose facts and documents they recall, by id."""
        resources = self._resources
        with resources.db.read() as tx:
            return [Group(resources, scope) for scope in owners.groups_of(tx, self.scope)]

    def may_write(self, group_id: str) -> bool:
        """Whether they have the right to change a group's facts and documents."""
        group = self.store.group(group_id)
        with self._resources.db.read() as tx:
            return group_id in self._write_groups or owners.may_write(tx, group.scope, self.id)

    def recall(
        self,
        message: str | Message,
        *,
        earlier: Sequence[Message] = (),
        session: str | None = None,
        window_start: int = 1,
        options: "Recall | None" = None,
    ) -> "MemoryBlock":
        """The profile and what bears on a message, as text for a model call of your own.

        Args:
            earlier: The last few messages before it, in which a follow-up finds its subject.
            session: The id of the conversation, if it is stored here. Its messages from the
                position `window_start` on are in your request already, and are left out.
        """
        from threadkeep.context.block import block_of
        from threadkeep.recall.gather import Recall, Recaller

        resources, head = self._resources, None
        if session is not None:
            with resources.db.read() as tx:
                head = heads.find(tx, SessionKey(self.scope, session_name(session)))
        recaller = Recaller(resources.index, self.scope, options or Recall(), head)
        return block_of(recaller.gather(message, earlier, window_start=window_start))

    def export(
        self, path: str | os.PathLike[str], *, progress: Progress | None = None
    ) -> ExportReport:
        """Write all the user's data to a zip file, which `import_file` restores."""
        from threadkeep.store.transfer.export import export_user

        return export_user(self._resources, self.scope, path, progress)

    def erase(self) -> bool:
        """Remove all the user's data for good, and say whether there was any."""
        from threadkeep.store.erasure import erase_user

        return erase_user(self._resources, self.scope)

    arecall = awaitable(recall)
    agroups = awaitable(groups)
    amay_write = awaitable(may_write)
    aexport = awaitable(export)
    aerase = awaitable(erase)
