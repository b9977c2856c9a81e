"""Listings for the server: what a session holds, and the runs and calls that wait."""

from collections.abc import Iterable

from msgspec import Struct

from threadkeep.context.report import reviews
from threadkeep.models.base import Citable
from threadkeep.pages import Page, fetch_size, page_of, read_cursor
from threadkeep.recall.refs import References
from threadkeep.runs import actions, overview
from threadkeep.runs.actions import PendingAction
from threadkeep.runs.overview import RunFilter, RunInfo
from threadkeep.runs.records import Signature, public_id
from threadkeep.scope import SessionKey
from threadkeep.sessions import heads, log
from threadkeep.sessions.heads import SPAN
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


def transcript(
    session: Session, limit: int, after: str | None, upto: int, size: int
) -> Page[Entry]:
    """Messages up to a position, newest first. A page ends early at about `size` bytes."""
    with session.store._resources.db.read() as tx:
        if (head := heads.find(tx, session._key)) is None:
            return Page()
        before = upto + 1 if after is None else read_cursor(after, int)
        upto = max(min(upto, before - 1, head.revision), 0)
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


def run_id(entry: Entry) -> str | None:
    """That of the run that wrote an entry, which in a fork may be an ancestor's."""
    return None if entry.run is None else public_id(entry.id - entry.position + entry.run)


def stopped(session: Session, entries: Iterable[Entry]) -> dict[int, RunInfo]:
    """The runs that ended without an answer, by the position of their last among these entries."""
    with session.store._resources.db.read() as tx:
        if (head := heads.find(tx, session._key)) is None:
            return {}
        own = [entry for entry in entries if entry.run and entry.id // SPAN == head.id]
        runs = overview.stopped_short(tx, head, [entry.run for entry in own if entry.run])
    return {run.last_position: run for run in runs if run.last_position}


def agent(session: Session) -> str | None:
    """The agent of its latest turn, or in a fork that has had none, of its origin's."""
    while not (runs := session.runs.list(limit=1)):
        if (branch := origin(session)) is None:
            return None
        session = Session(session.store, SessionKey(session._key.scope, branch.session_id))
    return runs[0].agent


def unattended(view: ScopedView, session_id: str | None) -> list[tuple[RunInfo, Signature | None]]:
    """The runs of the app, a user or a session that could go on, and that no process holds."""
    with view.store._resources.db.read() as tx:
        head = None if session_id is None else heads.find(tx, view.session(session_id)._key)
        if session_id is not None and head is None:
            return []
        return overview.unattended(tx, RunFilter(view.scope.app, view.scope.user or None, head))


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
