"""Sessions: their transcripts, forks and state, and what their model calls were sent."""

from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from msgspec import Struct
from msgspec.structs import replace

from threadkeep import limits
from threadkeep.context import ContextReport
from threadkeep.context.report import has_report
from threadkeep.models.base import ToolSpec
from threadkeep.pages import page_of, read_cursor
from threadkeep.runs.overview import SessionStatus
from threadkeep.server import shapes
from threadkeep.server.access import ADMIN_ONLY, Caller, Conversation, View, Who
from threadkeep.server.parameters import PAGE, After, Body, Limit, Words
from threadkeep.server.problems import existing
from threadkeep.server.records import RecordRoute
from threadkeep.server.shapes import ChatMessage, Listing
from threadkeep.sessions.heads import SPAN, SessionInfo
from threadkeep.store import finding, listings
from threadkeep.store.finding import Match, SessionSummary
from threadkeep.store.listings import Branch
from threadkeep.store.session import Session
from threadkeep.values import Json

router = APIRouter(prefix="/api", tags=["sessions"], route_class=RecordRoute)

Position = Annotated[
    int | None, Query(ge=1, description="That of the call's response. Defaults to the latest.")
]


class SessionDetail(Struct, frozen=True):
    """A session, whether it is busy, and where it was forked from."""

    info: SessionInfo
    status: SessionStatus
    origin: Branch | None
    title: str | None
    """The "title" of its metadata, or the user's first words."""
    agent: str | None
    """That of its latest turn."""


class ModelCall(Struct, frozen=True):
    """The account of the call whose response is at `position`."""

    position: int
    report: ContextReport


class SentRequest(Struct, frozen=True):
    """Exactly what a model was sent, except that erased quotes are tombstones."""

    instructions: str
    tools: list[ToolSpec]
    messages: list[ChatMessage]


class SessionChange(Body):
    archived: bool | None = None
    private: bool | None = None
    metadata: dict[str, Any] | None = None
    """Merged in. A value of null removes its key."""


class ForkRequest(Body):
    id: str | None = None
    at: int | None = None
    """The position of the last message to keep. Defaults to all of them."""


class StateChange(Body):
    values: dict[str, Any]


@router.get("/sessions")
def list_sessions(
    view: View,
    caller: Who,
    q: Words = "",
    archived: bool | Literal["any"] = False,
    limit: Limit = PAGE,
    after: After = None,
) -> Listing[SessionSummary]:
    """Sessions, most recently written first. An admin who names no user gets everyone's.

    `q` is looked for in each one's id, user and title, and in each of its messages.
    """
    read, kind = partial(shapes.readable, caller=caller), None if archived == "any" else archived
    return shapes.listing(finding.sessions(view, q, read, kind, limit, after))


@router.get("/session")
def get_session(session: Conversation) -> SessionDetail:
    """One session, with its pending calls."""
    info, status, origin = _info(session), session.status(), listings.origin(session)
    title = finding.title(session, info)
    return SessionDetail(info, status, origin, title, listings.agent(session))


@router.patch("/session")
def update_session(session: Conversation, body: SessionChange) -> SessionInfo:
    """Archive it, make it private or change its metadata."""
    _info(session)
    if body.metadata is not None:
        session.update_metadata(body.metadata)
    if body.private is not None:
        session.set_private(body.private)
    if body.archived is not None:
        session.archive() if body.archived else session.unarchive()
    return _info(session)


@router.delete("/session", status_code=204)
def delete_session(session: Conversation) -> None:
    """Erase it with its state, artifacts and runs. Its forks keep what they share with it."""
    existing(session.delete(), f"session {session.id!r}")


@router.get("/session/messages")
def list_messages(
    session: Conversation,
    caller: Who,
    upto: Annotated[int, Query(ge=1, description="Start at this position, not the end.")] = SPAN,
    limit: Limit = PAGE,
    after: After = None,
) -> Listing[ChatMessage]:
    """The transcript, newest first, with citations. System messages and thinking are an admin's."""
    _info(session)
    page = listings.transcript(session, limit, after, upto, limits.HTTP_BODY_BYTES)
    cited, stopped = listings.citations(session, page), listings.stopped(session, page)
    shown = []
    for entry in page:
        if caller.admin or entry.message.role != "system":
            at, run = entry.position, stopped.get(entry.position)
            said = shapes.message(entry.message, caller, at, has_report(entry), cited.get(at, ()))
            run = run and shapes.run(run, caller)
            shown.append(replace(said, run_id=listings.run_id(entry), stopped=run))
    return Listing(shown, page.next)


@router.get("/session/matches")
def list_matches(
    session: Conversation, caller: Who, q: Words = "", limit: Limit = PAGE, after: After = None
) -> Listing[Match]:
    """The messages that have some words, newest first."""
    _info(session)
    read = partial(shapes.readable, caller=caller)
    return shapes.listing(finding.in_session(session, q, read, limit, after))


@router.get("/session/forks")
def list_forks(session: Conversation, limit: Limit = PAGE, after: After = None) -> Listing[Branch]:
    """The sessions that branch off at one of this one's own messages."""
    _info(session)
    return shapes.listing(listings.forks(session, limit, after))


@router.post("/session/forks")
def fork_session(session: Conversation, body: ForkRequest) -> SessionInfo:
    """Make a session that starts with this one's messages. None is copied."""
    _info(session)
    return _info(session.fork(body.id, body.at))


@router.get("/session/calls", dependencies=ADMIN_ONLY)
def list_model_calls(
    session: Conversation, caller: Who, limit: Limit = PAGE, after: After = None
) -> Listing[ModelCall]:
    """The accounts of its model calls, newest first."""
    _info(session)
    reports = [*session.context.reports(limit + 1, before=_before(after)).items()][::-1]
    return shapes.listing(
        page_of(reports, limit, lambda r: ModelCall(r[0], _shown(r[1], caller)), lambda r: r[0])
    )


@router.get("/session/context", dependencies=ADMIN_ONLY)
def get_context(session: Conversation, caller: Who, position: Position = None) -> ContextReport:
    """What one model call was sent and what was left out, in tokens and with the reasons."""
    return _shown(session.context.report(position), caller)


@router.get("/session/request", dependencies=ADMIN_ONLY)
def get_request(session: Conversation, caller: Who, position: Position = None) -> SentRequest:
    """One model call's request, word for word."""
    sent = session.context.request(position)
    messages = [shapes.message(message, caller) for message in sent.messages]
    return SentRequest(sent.instructions, list(sent.tools), messages)


@router.get("/state", dependencies=ADMIN_ONLY)
def get_state(view: View, session_id: str | None = None) -> dict[str, Json]:
    """The state of a session, a user or the app."""
    return (view if session_id is None else view.session(session_id)).state.all()


@router.patch("/state", dependencies=ADMIN_ONLY)
def update_state(view: View, body: StateChange, session_id: str | None = None) -> dict[str, Json]:
    """Set some keys of the state of a session, a user or the app."""
    state = (view if session_id is None else view.session(session_id)).state
    state.update(body.values)
    return state.all()


def _info(session: Session) -> SessionInfo:
    return existing(session.info(), f"session {session.id!r}")


def _before(after: str | None) -> int | None:
    return None if after is None else read_cursor(after, int)


def _shown(report: ContextReport, caller: Caller) -> ContextReport:
    rows = (replace(row, hit=row.hit and shapes.hit(row.hit, caller)) for row in report.rows)
    return replace(report, rows=tuple(rows))
