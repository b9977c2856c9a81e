"""The OpenAI-compatible routes. OpenAI describes them, so /openapi.json does not."""

import asyncio
import dataclasses
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from functools import partial
from typing import TypeAlias
from urllib.parse import quote

import msgspec
from fastapi import APIRouter, Request
from msgspec.structs import replace
from starlette.requests import ClientDisconnect
from starlette.responses import Response, StreamingResponse

from threadkeep.agent import events
from threadkeep.agent.agent import Agent
from threadkeep.agent.events import StreamEvent
from threadkeep.agent.runner import run_unstored
from threadkeep.aio import awaitable, iterate_async
from threadkeep.context import Review
from threadkeep.db import usage_totals
from threadkeep.errors import InvalidInputError, NotFoundError, RunError
from threadkeep.runs.commands import Command
from threadkeep.runs.records import Choices, Outcome
from threadkeep.scope import check_id
from threadkeep.server.access import Caller, Serving, Who, acting_user, header_id
from threadkeep.server.completions.answer import Answer, event
from threadkeep.server.completions.chores import is_chore
from threadkeep.server.completions.request import CompletionRequest, as_message, read_request
from threadkeep.server.completions.turns import Busy, Started, TurnRequest
from threadkeep.server.feeds import Draft
from threadkeep.server.problems import Refusal, refusal_for
from threadkeep.server.service import Service
from threadkeep.server.shares import TICKET
from threadkeep.server.streams import (
    KEEP_ALIVE_SECONDS,
    ChatEvent,
    Cursor,
    Follower,
    Narrator,
    Progress,
)
from threadkeep.sessions.fingerprints import Conversation, Sent
from threadkeep.sessions.foreign import ListLog
from threadkeep.store.replies import Reply, make_reply
from threadkeep.store.user import User
from threadkeep.usage import Usage
from threadkeep.values import Json

router = APIRouter(prefix="/v1", include_in_schema=False)

Happenings: TypeAlias = AsyncGenerator[ChatEvent | StreamEvent | Reply | None]
"""A turn's events, then its reply. None says only that time has passed."""


@router.get("/models")
async def list_models(service: Serving) -> dict[str, Json]:
    return {"object": "list", "data": [*map(_model, service.agents)]}


@router.get("/models/{name:path}")
async def get_model(service: Serving, name: str) -> dict[str, Json]:
    return _model(_agent(service, name).name)


@router.post("/chat/completions")
async def complete(request: Request, service: Serving, caller: Who) -> Response:
    body = read_request(await request.body())
    agent = _agent(service, body.model)
    user = acting_user(request, service.store, body.user or body.safety_identifier)
    instructions, spoken = body.split()
    choices = _choices(agent, body, instructions)
    answer = Answer(agent.name, caller, {tool.name for tool in choices.client_tools})
    # An answer that is checked afterwards may be replaced, and chunks cannot be taken back.
    pieces = bool(body.stream) and not (agent._spec.output or agent._spec.context.grounded)

    chore = is_chore(instructions, spoken, bool(body.tools))
    if chore or body.store is False:
        turn = _unstored(request, service, user, agent, spoken, choices, chore, pieces)
        headers = {}
    else:
        name = header_id(request, "Threadkeep-Session") or None
        key = request.headers.get("idempotency-key") or None
        conversation = Conversation(
            user.scope, name and check_id(name, "session id"), spoken, _is_private(request)
        )
        retried = request.headers.get("x-stainless-retry-count", "0") != "0"
        asked = TurnRequest(user, agent, conversation, choices, key, retried, caller.admin)
        started, follower = await _start(request, service, caller, asked)
        turn, answer.session_id = _stored(request, started, follower, pieces), started.session_id
        headers = {"Threadkeep-Session": quote(started.session_id, safe="")}

    if not body.stream:
        return Response(await _whole(answer, turn), headers=headers, media_type="application/json")
    usage_apart = bool(body.stream_options and body.stream_options.include_usage)
    chunks = _chunks(answer, turn, usage_apart)
    # Until the model has begun, a failure can still have its status, which makes clients retry.
    first = await anext(chunks)
    headers["X-Accel-Buffering"] = "no"
    return StreamingResponse(_after(first, chunks), headers=headers, media_type="text/event-stream")


def _model(name: str) -> dict[str, Json]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "threadkeep"}


def _agent(service: Service, model: str | None) -> Agent:
    """A server with one agent answers to any name, so that a client's own setting can stay."""
    try:
        return service.agent(model if len(service.agents) > 1 else None)
    except NotFoundError as error:
        raise Refusal(404, "model_not_found", str(error)) from error


def _choices(agent: Agent, body: CompletionRequest, instructions: str) -> Choices:
    tools, spec = body.client_tools(), agent._spec
    names = [tool.name for tool in tools]
    if len(set(names)) < len(names) or not spec.tools.keys().isdisjoint(names):
        raise InvalidInputError("Give each tool a name that no other has, nor one of the agent's.")
    most = body.max_output_tokens
    return Choices(
        instructions=instructions,
        client_tools=tools,
        model_settings=body.model_settings,
        output_schema=body.output_schema,
        max_output_tokens=most if most and most < spec.context.reserved else None,
        withdraws=spec.if_paused == "withdraw",
        stateless=True,
    )


def _is_private(request: Request) -> bool:
    if (value := request.headers.get("threadkeep-private", "false").lower()) not in (
        "true",
        "false",
    ):
        raise InvalidInputError("Threadkeep-Private must be true or false.")
    return value == "true"


async def _start(
    request: Request, service: Service, caller: Caller, asked: TurnRequest
) -> tuple[Started, Follower]:
    # A retry that overtakes its first attempt waits here, and then finds that attempt's run.
    lock = service.admitting.setdefault(asked.identity, asyncio.Lock())
    while True:
        feed = service.open_turn(request.scope[TICKET])
        try:
            async with lock:
                started = await awaitable(asked.start)(feed, service.deliveries.unsaved)
        except BaseException:
            feed.end()
            raise
        if not isinstance(started, Busy):
            followed = service.feeds.attach(started.handle.id, feed)
            fresh = started.fresh and followed is feed
            handle, name = started.handle, asked.agent.name
            return started, Follower(service, handle, started.session_id, name, followed, fresh)
        feed.end()
        await (await Follower.find(service, caller, started.run_id)).wait(
            request, KEEP_ALIVE_SECONDS
        )
        if await request.is_disconnected():
            raise ClientDisconnect


async def _stored(
    request: Request, started: Started, follower: Follower, pieces: bool
) -> Happenings:
    request.scope[TICKET].rest()
    narrator = Narrator(Cursor(follower.handle.id, started.mark.earlier), Caller("anyone"))
    async with aclosing(follower.follow(pieces)) as changes:
        async for progress in changes:
            if (progress.settled or not pieces) and await request.is_disconnected():
                raise ClientDisconnect
            for told in narrator.tell(progress) if pieces or progress.settled else ():
                yield told
            if progress.stored is None or not progress.settled:
                yield None
                continue
            if progress.stored.state in ("succeeded", "needs_input"):
                follower.service.deliveries.add(started.mark)
            yield progress.stored


async def _unstored(
    request: Request,
    service: Service,
    user: User,
    agent: Agent,
    spoken: list[Sent],
    choices: Choices,
    chore: bool,
    pieces: bool,
) -> Happenings:
    """A turn with no session. A chore goes to the agent's model alone."""
    spec = agent._spec
    if chore:
        context = replace(spec.context, recall=False, grounded=False)
        spec = dataclasses.replace(spec, instructions="", tools={}, output=None, context=context)
    *earlier, message = await awaitable(lambda: [*map(as_message, spoken)])()
    command = Command(message, choices=replace(choices, continues=message.role != "user"))
    log = ListLog(earlier)
    count = partial(_count, user, spec.model.name)
    turn = partial(run_unstored, spec, service.store, log, command, count=count, user=user)
    run = partial(events.report, turn)
    feed = service.open_turn(request.scope[TICKET])
    request.scope[TICKET].rest()
    try:
        async with aclosing(iterate_async(run, agent._pool(log))) as happenings:
            async for happened in happenings:
                if happened.reply is None:
                    yield happened if pieces else None
                    continue
                if not pieces:
                    narrator = Narrator(Cursor(""), Caller("anyone"))
                    for told in narrator.tell(Progress(happened.reply, Draft())):
                        yield told
                yield happened.reply
    except RunError as error:
        failure = Outcome("failed", str(error), type(error).__name__)
        yield make_reply("", "failed", failure, Usage(), [], Review())
    finally:
        feed.end()


def _count(user: User, model: str, usage: Usage) -> None:
    with user.store._resources.db.write() as tx:
        usage_totals.record(tx, user.scope, 0, [(model, usage)])


async def _whole(answer: Answer, turn: Happenings) -> bytes:
    async with aclosing(turn):
        async for happened in turn:
            if isinstance(happened, Reply):
                answer.conclude(happened)
                return answer.whole(happened)
            if happened is not None:
                answer.hear(happened)
    raise AssertionError("A turn ends with its reply.")


async def _chunks(answer: Answer, turn: Happenings, usage_apart: bool) -> AsyncGenerator[bytes]:
    spoke = time.monotonic()
    async with aclosing(turn):
        async for happened in turn:
            if isinstance(happened, Reply):
                text = answer.conclude(happened)
                data = answer.chunk({"content": text}) if text else b""
                yield data + answer.last_chunks(happened, usage_apart)
                return
            text = "" if happened is None else answer.hear(happened)
            if text or time.monotonic() - spoke > KEEP_ALIVE_SECONDS:
                spoke = time.monotonic()
                yield answer.chunk({"content": text})


async def _after(first: bytes, chunks: AsyncGenerator[bytes]) -> AsyncIterator[bytes]:
    async with aclosing(chunks):
        yield first
        try:
            async for chunk in chunks:
                yield chunk
        except ClientDisconnect:
            pass
        except Exception as error:
            yield event(msgspec.json.encode(refusal_for(error).for_openai()))
