"""Takes a turn, and follows a run's reply."""

import hashlib
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Request
from pydantic import Base64Bytes, Field
from starlette.responses import Response

from threadkeep import limits
from threadkeep.agent.agent import Agent
from threadkeep.artifacts.collection import check_mime_type
from threadkeep.errors import ConflictError, InvalidInputError, LimitError, RunError
from threadkeep.messages import File, Message, encode_message
from threadkeep.recall.gather import recall_options
from threadkeep.runs.records import ACTIVE_STATES
from threadkeep.scope import check_id
from threadkeep.server import shapes, streams
from threadkeep.server.access import ADMIN_ONLY, Caller, Serving, Who, user_named
from threadkeep.server.parameters import Body, IdempotencyKey, Wait
from threadkeep.server.problems import Refusal, code_of
from threadkeep.server.records import RecordRoute
from threadkeep.server.service import Service
from threadkeep.server.shapes import ChatReply
from threadkeep.server.shares import TICKET, Ticket
from threadkeep.server.streams import Cursor, Follower
from threadkeep.values import clean_text

router = APIRouter(prefix="/api", tags=["chat"], route_class=RecordRoute)

_DATA = {
    "type": "string",
    "contentMediaType": "application/json",
    "contentSchema": {"$ref": "#/components/schemas/ChatEvent"},
}
_EVENT = {"type": "object", "properties": {"id": {"type": "string"}, "data": _DATA}}
_EVENTS: dict[int | str, Any] = {200: {"content": {"text/event-stream": {"itemSchema": _EVENT}}}}
_UNSETTLED: dict[int | str, Any] = {202: {"description": "The run goes on"}}
LastEventId = Annotated[
    str | None,
    Header(alias="Last-Event-ID", description="Go on with a stream from after this event."),
]


class Attachment(Body):
    """A file, sent whole. The server fetches no URL and opens no path for a client."""

    mime_type: str
    data: Base64Bytes
    name: str | None = None


class ChatRequest(Body):
    message: str
    session_id: str | None = None
    """Defaults to a new session."""
    user: str | None = None
    """For an admin: whose turn it is. With none, the session belongs to no user."""
    agent: str | None = None
    """Defaults to the server's first."""
    stream: bool | None = None
    """Answer with server-sent events, as `Accept: text/event-stream` also does."""
    if_busy: Literal["queue", "reject"] | None = None
    if_paused: Literal["reject", "withdraw"] | None = None
    """Whether the message withdraws a pending approval. Only an admin may go beyond the agent."""
    recall: bool | dict[str, Any] | None = None
    """Off, or the recall options that differ for this turn. A user may only narrow them."""
    private: bool | None = None
    """Keep this session out of what others recall."""
    metadata: dict[str, Any] | None = None
    files: list[Attachment] = Field(default_factory=list, max_length=limits.HTTP_FILES)


@router.post("/chat", response_model=ChatReply, responses=_EVENTS | _UNSETTLED)
async def chat(
    request: Request,
    response: Response,
    service: Serving,
    caller: Who,
    body: ChatRequest,
    wait: Wait = 600,
    command_id: IdempotencyKey = None,
    last_event_id: LastEventId = None,
) -> ChatReply | Response:
    """Take a turn. It is stored before anything is answered, and goes on if you disconnect."""
    cursor = Cursor.parse(last_event_id) if last_event_id else None
    if cursor is not None and command_id is None:
        follower = await Follower.find(service, caller, cursor.run_id)
        await _check_same_turn(request, follower, body)
    else:
        body.user = user_named(request, body.user)
        follower = await _submit(service, caller, request.scope[TICKET], body, command_id)
    if cursor is not None and cursor.run_id == follower.handle.id:
        return streams.stream(follower, caller, cursor)
    if body.stream or "text/event-stream" in request.headers.get("accept", ""):
        return streams.stream(follower, caller, None)
    reply = shapes.reply(await follower.wait(request, wait), follower.session_id, caller)
    if reply.state == "failed":
        status = 413 if reply.error == "context_budget" else 502
        raise Refusal(status, reply.error or "run", reply.text, reply.run_id)
    return _answer(reply, response)


@router.get("/runs/{run_id}/reply", responses=_UNSETTLED)
async def get_reply(
    request: Request, response: Response, service: Serving, caller: Who, run_id: str, wait: Wait = 0
) -> ChatReply:
    """A run's reply once it has ended or paused, or as it stands. Looking never resumes it."""
    follower = await Follower.find(service, caller, run_id)
    reply = shapes.reply(await follower.wait(request, wait), follower.session_id, caller)
    return _answer(reply, response)


@router.post("/runs/{run_id}/resume", dependencies=ADMIN_ONLY)
async def resume_run(
    service: Serving, caller: Who, run_id: str, allow_changes: bool = False
) -> ChatReply:
    """Continue a run, and wait for it. `allow_changes` accepts other tools or instructions."""
    info = await (await service.store.runs.aget(run_id)).ainfo()
    agent = service.agent(info.agent)
    try:
        reply = await agent.aresume(run_id, store=service.store, allow_changes=allow_changes)
    except RunError as error:
        raise Refusal(502, code_of(type(error).__name__), str(error), run_id) from error
    return shapes.reply(reply, info.session_id, caller)


@router.get("/runs/{run_id}/stream", response_class=Response, responses=_EVENTS)
async def stream_run(
    service: Serving, caller: Who, run_id: str, last_event_id: LastEventId = None
) -> Response:
    """A run as server-sent events, until it ends or pauses."""
    cursor = Cursor.parse(last_event_id) if last_event_id else None
    if cursor is not None and cursor.run_id != run_id:
        raise InvalidInputError(f"Last-Event-ID belongs to {cursor.run_id}, not to this run.")
    return streams.stream(await Follower.find(service, caller, run_id), caller, cursor)


async def _check_same_turn(request: Request, follower: Follower, body: ChatRequest) -> None:
    """A header left over from an earlier turn must not swallow a new message."""
    said = [m.text for m in (await follower.wait(request, 0)).messages if m.role != "assistant"]
    if body.session_id not in (None, follower.session_id) or clean_text(body.message) not in said:
        raise ConflictError(
            "Last-Event-ID is not of a turn that began with this message. Leave it out for a new "
            f"turn, or follow the earlier one at /api/runs/{follower.handle.id}/stream."
        )


def _check_choices(caller: Caller, agent: Agent, body: ChatRequest) -> None:
    """The agent's settings are the host's rules, so a user may ask for less and never for more."""
    spec = agent._spec
    if body.if_paused == "withdraw" != spec.if_paused:
        caller.require_admin("withdraw a pending approval with this agent")
    if body.recall in (None, False):
        return
    if (own := recall_options(spec.context.recall)) is None:
        caller.require_admin("turn recall on")
    for name, value in body.recall.items() if isinstance(body.recall, dict) else ():
        switches_off = name in ("memory", "documents") and value is False
        filters = name in ("namespaces", "where") and getattr(own, name, None) is None
        if not (switches_off or filters):
            caller.require_admin(f"set the recall option {name!r:.40} like that")


async def _submit(
    service: Service, caller: Caller, ticket: Ticket, body: ChatRequest, command_id: str | None
) -> Follower:
    view, agent = caller.view(service.store, body.user), service.agent(body.agent)
    _check_choices(caller, agent, body)
    name = body.session_id
    if command_id is not None:
        check_id(command_id, "Idempotency-Key")
        if name is None:  # A command id counts within its session, so a retry must find it.
            name = hashlib.sha256(command_id.encode()).hexdigest()[:24]
    session = view.session(name, private=bool(body.private))
    files = [
        File(check_mime_type(file.mime_type), file.data, name=file.name) for file in body.files
    ]
    message = Message("user", body.message, files, metadata=body.metadata)
    encode_message(message, 0)  # Checks its size.
    agent._choices({"recall": body.recall})  # And those of its options.
    feed = service.open_turn(ticket)
    try:
        handle = await agent.asubmit(
            message,
            session=session,
            command_id=command_id,
            if_busy=body.if_busy or "queue",
            if_paused=body.if_paused,
            recall=body.recall,
            on_event=feed,
            max_queued=service.max_queued - 1,
        )
    except BaseException as error:
        feed.end()
        if isinstance(error, LimitError):  # All else has been checked, so it is the queue's.
            text = f"The session has its limit of {service.max_queued:,} unfinished turns."
            raise Refusal(429, "queue_full", f"{text} Wait for one to end.") from error
        raise
    followed = service.feeds.attach(handle.id, feed)
    fresh = followed is feed and not handle.repeated
    return Follower(service, handle, session.id, agent.name, followed, fresh)


def _answer(reply: ChatReply, response: Response) -> ChatReply:
    response.status_code = 202 if reply.state in ACTIVE_STATES else 200
    return reply
