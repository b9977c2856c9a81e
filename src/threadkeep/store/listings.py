"""Listings for the server: a session's messages and forks, and the calls that wait in any."""

from collections.abc import Iterable

from msgspec import Struct

from threadkeep.context.report import reviews
from threadkeep.models.base import Citable
from threadkeep.pages import Page, fetch_size, page_of, read_cursor
from threadkeep.recall.refs import References
from threadkeep.runs import actions, overview
from threadkeep.runs.actions import PendingAction
from threadkeep.sessions import heads, log
from threadkeep.sessions.history import StoredHistory
from threadkeep.sessions.log import Entry
from threadkeep.store.session import Session
from threadkeep.store.user import ScopedView
from threadkeep.values import check_count


class Branch(Struct, frozen=True):
    """Another session that has the same messages up to the position `at`."""

    session_id: str
    at: int


class Waiting(Struct, frozen=True):
    """The pending calls of one session."""

    user: str | None
    session_id: str
    calls: tuple[PendingAction, ...]


def transcript(session: Session, limit: int, after: str | None, size: int) -> Page[Entry]:
    """Messages, newest first. A page of large ones ends early, at about `size` bytes."""
    with session.store._resources.db.read() as tx:
        if (head := heads.find(tx, session._key)) is None:
            return Page()
        upto = head.revision if after is None else min(read_cursor(after, int) - 1, head.revision)
        upto = max(upto, 0)
        limit = log.count_within(tx, head, limit, upto, size)
        entries = log.read_last(tx, head, limit + 1, upto)[::-1]
    return page_of(entries, limit, lambda entry: entry, lambda entry: entry.position)


def citations(session: Session, entries: Iterable[Entry]) -> dict[int, list[Citable]]:
    """The citations of the answers among a session's entries, by position, as their replies had."""
    answers = [entry for entry in entries if entry.record and not entry.message.tool_calls]
    resources = session.store._resources
    with resources.db.read() as tx:
        head = heads.find(tx, session._key)
    if head is None or not answers:
        return {}
    references = References(lambda: resources.index, session._key.scope)
    seen = reviews(StoredHistory(resources.db, head), answers, references)
    return {entry.position: each.citations for entry, each in zip(answers, seen, strict=True)}


def origin(session: Session) -> Branch | None:
    """The session that holds the last message that this fork inherited, unless it is deleted."""
    with session.store._resources.db.read() as tx:
        head = heads.find(tx, session._key)
        if head is None or head.parent is None:
            return None
        parent = heads.find_by_id(tx, head.parent)
        return Branch(parent.name, head.base) if parent and parent.name else None


def forks(session: Session, limit: int | None, after: str | None) -> Page[Branch]:
    """The sessions whose `origin` this is, oldest first."""
    with session.store._resources.db.read() as tx:
        found = heads.list_forks(tx, session._key, _start(after), fetch_size(limit))
    return page_of(found, limit, lambda h: Branch(h.name or "", h.base), lambda h: h.id)


def waiting(view: ScopedView, limit: int | None, after: str | None) -> Page[Waiting]:
    """The sessions of a user, or of the whole app, in which a call waits. Oldest first."""
    scope, size = view.scope, fetch_size(limit)
    found: list[tuple[int, Waiting]] = []
    with view.store._resources.db.read() as tx:
        for id, name, user in actions.sessions_with_any(tx, scope, _start(after)):
            if calls := overview.pending(tx, id):
                found.append((id, Waiting(user or None, name, calls)))
            if len(found) == size:
                break
    return page_of(found, limit, lambda row: row[1], lambda row: row[0])


def _start(after: str | None) -> int:
    return 0 if after is None else check_count(read_cursor(after, int), "The cursor")
