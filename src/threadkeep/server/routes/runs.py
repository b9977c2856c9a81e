"""Runs, and the decisions that they wait for."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fastapi import APIRouter
from msgspec import Struct

from threadkeep.aio import awaitable
from threadkeep.pages import page_of, read_cursor
from threadkeep.runs.audit import Event
from threadkeep.runs.overview import RunInfo
from threadkeep.runs.records import RunState
from threadkeep.server import shapes
from threadkeep.server.access import ADMIN_ONLY, Caller, Serving, UserId, View, Who
from threadkeep.server.parameters import PAGE, After, Body, Limit
from threadkeep.server.records import RecordRoute
from threadkeep.server.service import Service
from threadkeep.server.shapes import Listing
from threadkeep.server.streams import runs_of
from threadkeep.store import listings
from threadkeep.store.listings import Waiting
from threadkeep.store.runs import RunHandle

router = APIRouter(prefix="/api", tags=["runs"], route_class=RecordRoute)


class Stalled(Struct, frozen=True):
    """A run that this server cannot take up. If `resumable`, `allow_changes` lets it go on."""

    run: RunInfo
    reason: str
    resumable: bool


class Decision(Body):
    action: str | None = None
    """The id of the pending call. It can be left out if only one waits."""
    digest: str | None = None
    """Refuses the decision if the call has other arguments than those that you saw."""


class Denial(Decision):
    reason: str | None = None
    """What the model is told."""


class Answer(Decision):
    text: str


class Reconciliation(Decision):
    result: Any
    is_error: bool | None = None


@router.get("/runs")
def list_runs(
    service: Serving,
    caller: Who,
    user: UserId = None,
    session_id: str | None = None,
    state: RunState | None = None,
    unfinished: bool = False,
    limit: Limit = PAGE,
    after: After = None,
) -> Listing[RunInfo]:
    """Runs, the newest first. An admin who names no user or session gets everyone's."""
    runs = runs_of(service, caller, user)
    if session_id is not None:
        runs = caller.view(service.store, user).session(session_id).runs
    page = runs.list(state=state, unfinished=unfinished, limit=limit, after=after)
    return shapes.listing_as(page, partial(shapes.run, caller=caller))


@router.get("/runs/{run_id}")
def get_run(service: Serving, caller: Who, run_id: str) -> RunInfo:
    """A run's stored record."""
    return shapes.run(runs_of(service, caller).get(run_id).info(), caller)


@router.get("/runs/{run_id}/events", dependencies=ADMIN_ONLY)
def list_events(
    service: Serving, run_id: str, limit: Limit = PAGE, after: After = None
) -> Listing[Event]:
    """A run's audit events, oldest first."""
    events = service.store.runs.get(run_id).events(0 if after is None else read_cursor(after, int))
    return shapes.listing(page_of(list(events), limit, lambda e: e, lambda e: e.sequence))


@router.post("/runs/{run_id}/cancel")
def cancel_run(service: Serving, caller: Who, run_id: str) -> RunInfo:
    """End a run now, and free its session. One that has ended stays as it is."""
    handle = runs_of(service, caller).get(run_id)
    handle.cancel()
    return shapes.run(handle.info(), caller)


@router.get("/approvals")
def list_approvals(view: View, limit: Limit = PAGE, after: After = None) -> Listing[Waiting]:
    """The calls that wait for an approval, an answer or reconciliation, by session."""
    return shapes.listing(listings.waiting(view, limit, after))


@router.get("/stalled")
def list_stalled(
    service: Serving, caller: Who, view: View, session_id: str | None = None
) -> Listing[Stalled]:
    """The runs whose agent has changed since they began, or is not here. It is one page."""
    found = []
    for run, began_with in listings.unattended(view, session_id):
        if (agent := service.agents.get(run.agent)) is None:
            if run.stranded:
                reason = f"Its agent, {run.agent}, is not on this server, and no worker took it."
                found.append(Stalled(run, f"The turn has not gone on. {reason}", False))
        elif began_with and (changes := agent._spec.signature.changes_since(began_with)):
            what = " and ".join(changes) if caller.admin else "its agent changed"
            found.append(Stalled(run, f"The turn has not gone on: since it began, {what}.", True))
    return Listing(found, None)


@router.post("/runs/{run_id}/approve")
async def approve(service: Serving, caller: Who, run_id: str, body: Decision) -> RunInfo:
    """Let a call run. Only for an admin, or a user who may approve their own."""
    if not caller.may_approve:
        caller.require_admin("approve a call")
    return await _decide(service, caller, run_id, body, RunHandle.approve)


@router.post("/runs/{run_id}/deny")
async def deny(service: Serving, caller: Who, run_id: str, body: Denial) -> RunInfo:
    """Refuse a call."""
    decide = partial(RunHandle.deny, reason=body.reason or "")
    return await _decide(service, caller, run_id, body, decide)


@router.post("/runs/{run_id}/answer")
async def answer(service: Serving, caller: Who, run_id: str, body: Answer) -> RunInfo:
    """Answer a tool's question."""
    return await _decide(service, caller, run_id, body, partial(RunHandle.answer, text=body.text))


@router.post("/runs/{run_id}/reconcile", dependencies=ADMIN_ONLY)
async def reconcile(service: Serving, caller: Who, run_id: str, body: Reconciliation) -> RunInfo:
    """Supply the result of a call whose outcome is unknown. The tool is not run."""
    decide = partial(RunHandle.reconcile, result=body.result, is_error=bool(body.is_error))
    return await _decide(service, caller, run_id, body, decide)


@router.post("/runs/{run_id}/retry", dependencies=ADMIN_ONLY)
async def retry(service: Serving, caller: Who, run_id: str, body: Decision) -> RunInfo:
    """Have a call whose outcome is unknown run again."""
    return await _decide(service, caller, run_id, body, RunHandle.retry)


async def _decide(
    service: Service, caller: Caller, run_id: str, body: Decision, decide: Callable[..., None]
) -> RunInfo:
    """The last decision continues the run here, if this server has its agent."""
    handle = await runs_of(service, caller).aget(run_id)
    info, pending = await handle.ainfo(), await handle.apending()
    feed = service.feeds.open(caller.user, pending[0].call_id if pending else None)
    continues = False
    try:
        if agent := service.agents.get(info.agent):
            handle = await agent.ahandle(run_id, store=service.store, on_event=feed)
        await awaitable(decide)(handle, action=body.action, digest=body.digest, by=caller.signature)
        info = await handle.ainfo()
        continues = agent is not None and info.state in ("queued", "running")
    finally:
        service.feeds.attach(run_id, feed) if continues else feed.end()
    return shapes.run(info, caller)
