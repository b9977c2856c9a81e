"""Groups: owners of facts and documents that only their members recall."""

import os
from datetime import datetime
from typing import TYPE_CHECKING

from msgspec import Struct

from threadkeep.aio import awaitable
from threadkeep.arguments import checked
from threadkeep.db import Row
from threadkeep.pages import Page, fetch_size, page_of, read_cursor
from threadkeep.scope import Scope, check_id
from threadkeep.search import owners
from threadkeep.store.resources import Resources
from threadkeep.store.transfer.reports import ExportReport, Progress
from threadkeep.values import from_micros

if TYPE_CHECKING:
    from threadkeep.knowledge import Knowledge
    from threadkeep.memory import Memory
    from threadkeep.store.derived import Answers


class Member(Struct, frozen=True):
    """A user who belongs to a group. `id` is the user's."""

    id: str
    may_write: bool
    """Whether they may change the group's facts and documents through the server."""
    added_at: datetime


@checked
class Group:
    """A team, a project, a role or a customer. It exists while it has data or members."""

    def __init__(self, resources: Resources, scope: Scope) -> None:
        self._resources, self._db, self.scope = resources, resources.db, scope

    def __repr__(self) -> str:
        return f"Group({self.id!r})"

    @property
    def id(self) -> str:
        """The group's id. A user with the same id has nothing to do with it."""
        return self.scope.group or ""

    @property
    def memory(self) -> "Memory":
        """The facts and entities that the group's members recall."""
        from threadkeep.memory import Memory
        from threadkeep.store.derived import Derived

        return Memory(self._resources.index, self.scope, Derived(self._resources))

    @property
    def knowledge(self) -> "Knowledge":
        """The documents that the group's members recall."""
        from threadkeep.knowledge import Knowledge

        return Knowledge(self._resources.index, self.scope, self._answers.forget)

    @property
    def _answers(self) -> "Answers":
        from threadkeep.store.derived import Answers

        return Answers(self._resources, self.scope)

    def add(self, user_id: str, *, may_write: bool = False) -> Member:
        """Make a user a member, or set whether a member may write."""
        member = check_id(user_id, "user id")
        with self._db.write() as tx:
            self._answers.restore(tx, member)
            row = owners.add_member(tx, self.scope, member, may_write)
        return _member(row)

    def remove(self, user_id: str) -> bool:
        """End a user's membership, and say whether they had one.

        From their next request on they recall nothing of the group's, and what their sessions
        have quoted of it is withdrawn. Answers that used it leave their recall until they are
        added again, also if they only carried the group.
        """
        member = check_id(user_id, "user id")
        with self._db.write() as tx:
            removed = owners.remove_member(tx, self.scope, member)
        self._answers.withhold(member)
        return removed

    def members(self, *, limit: int | None = None, after: str | None = None) -> Page[Member]:
        """The users who were added, by id."""
        start = "" if after is None else read_cursor(after, str)
        with self._db.read() as tx:
            rows = owners.members(tx, self.scope, start, fetch_size(limit))
        return page_of(rows, limit, _member, lambda row: row[0])

    def export(
        self, path: str | os.PathLike[str], *, progress: Progress | None = None
    ) -> ExportReport:
        """Write its facts, documents and members to a zip, which `Store.import_file` restores."""
        from threadkeep.store.transfer.export import export_user

        return export_user(self._resources, self.scope, path, progress)

    def erase(self) -> bool:
        """Remove its facts, documents and memberships for good, and say whether there were any."""
        from threadkeep.store.erasure import erase_user

        self._answers.forget()
        return erase_user(self._resources, self.scope)

    aadd = awaitable(add)
    aremove = awaitable(remove)
    amembers = awaitable(members)
    aexport = awaitable(export)
    aerase = awaitable(erase)


def _member(row: Row) -> Member:
    return Member(row[0], bool(row[1]), from_micros(row[2]))
