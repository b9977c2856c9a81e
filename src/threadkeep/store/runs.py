"""The runs of an app, a user or a session, and a handle on one. Looking never resumes a run."""

import time
from collections.abc import AsyncGenerator, Callable, Iterator
from datetime import timedelta
from functools import partial
from typing import Protocol, get_args

from threadkeep.aio import awaitable, iterate, iterate_async, run_async
from threadkeep.arguments import checked
from threadkeep.errors import InvalidInputError, WaitTimeoutError
from threadkeep.messages import Message
from threadkeep.pages import Page
from threadkeep.runs import audit, decisions, overview, records
from threadkeep.runs.actions import Action, PendingAction
from threadkeep.runs.audit import Event
from threadkeep.runs.decisions import Decision
from threadkeep.runs.ledger import load_run
from threadkeep.runs.overview import RunFilter, RunInfo
from threadkeep.runs.records import FinalState, Outcome, Run, RunState
from threadkeep.scope import Scope, SessionKey, check_id
from threadkeep.sessions import heads
from threadkeep.sessions.heads import SPAN
from threadkeep.store.replies import Reply, read_reply
from threadkeep.store.resources import Resources
from threadkeep.threads import Signal, block_on
from threadkeep.values import Json, check_count, check_seconds, clean_json, clean_text


class Driver(Protocol):
    """The agent that a handle came from."""

    def carry_on(self, run_id: int) -> None:
        """Drive the run in the background."""

    def with_output(self, reply: Reply) -> Reply: ...

    def raise_if_refused(self) -> None:
        """Say, once, that the agent has changed and so will not drive the run."""


@checked
class RunHandle:
    """Follows and steers a run. `repeated` says that `submit()` found its command id in use.

    Each decision is about one pending call: a `PendingAction` or its id, which can be left out if
    only one waits. `digest` refuses a call with other arguments, and `by` goes into the audit.
    Once all are decided, a handle that came from an agent continues the run in the background.
    With any other, the run waits for `agent.resume()` or a worker.
    """

    def __init__(
        self,
        resources: Resources,
        run: int,
        driver: Driver | None = None,
        repeated: bool = False,
        groups: tuple[str, ...] = (),
    ) -> None:
        self._resources, self._run, self._driver = resources, run, driver
        self._groups = groups
        self.id, self.repeated = records.public_id(run), repeated

    def __repr__(self) -> str:
        return f"RunHandle({self.id!r})"

    def info(self) -> RunInfo:
        """The run's stored record, which is also its command's receipt."""
        with self._resources.db.read() as tx:
            head, run = load_run(tx, self._run)
            return overview.describe(run, head.name or "", head.user_id, tx.now)

    def status(self) -> RunState:
        """The run's state, such as "running" or "needs_approval"."""
        return self.info().state

    def pending(self) -> list[PendingAction]:
        """The calls that wait for an approval, an answer or reconciliation."""
        with self._resources.db.read() as tx:
            return list(overview.pending(tx, self._run // SPAN, self.id))

    def wait(self, timeout: float | None = None) -> Reply:
        """Wait until the run ends or pauses. A failure is a reply with the state "failed".

        After `timeout` seconds it raises `WaitTimeoutError`, and the run goes on.
        """
        return block_on(self._wait(timeout))

    async def await_(self, timeout: float | None = None) -> Reply:
        """The async form of `wait`: the reply, once the run ends or pauses."""
        return await run_async(partial(self._wait, timeout), self._resources.runtime.pool)

    async def _wait(self, timeout: float | None) -> Reply:
        runtime, began = self._resources.runtime, time.monotonic()
        limit = float("inf") if timeout is None else check_seconds(timeout, "timeout")
        while True:
            if self.status() not in records.ACTIVE_STATES:
                reply = read_reply(self._resources, self._run, self._groups)
                if reply.state not in records.ACTIVE_STATES:
                    return self._driver.with_output(reply) if self._driver else reply
            elif self._driver is not None:
                self._driver.raise_if_refused()
            if (left := limit - (time.monotonic() - began)) <= 0:
                raise WaitTimeoutError(
                    f"{self.id} has not ended after {timeout} s. It goes on: wait again, "
                    "or cancel it."
                )
            if not await runtime.wait_if_attended(self._run, Signal(), left):
                await runtime.wait_for_change(self._run // SPAN, began, left)

    def events(self, after: int = 0, *, follow: bool = False) -> Iterator[Event]:
        """The run's events after a sequence number. `follow` goes on until it ends or pauses."""
        return iterate(partial(self._events, check_count(after, "after"), follow))

    def aevents(self, after: int = 0, *, follow: bool = False) -> AsyncGenerator[Event, None]:
        """The `async for` form of `events`: the run's events after a sequence number."""
        produce = partial(self._events, check_count(after, "after"), follow)
        return iterate_async(produce, self._resources.runtime.pool)

    async def _events(self, after: int, follow: bool, emit: Callable[[Event], None]) -> None:
        began = time.monotonic()
        while True:
            with self._resources.db.read() as tx:
                head, run = load_run(tx, self._run)
                events = audit.read(tx, head, max(after, run.details.first_event - 1), run.number)
            for event in events:
                emit(event)
            if not follow or run.state not in records.ACTIVE_STATES:
                return
            after = max(after, head.events)
            await self._resources.runtime.wait_for_change(head.id, began)

    def cancel(self) -> bool:
        """End the run now and free its session. False if it had already ended."""
        outcome = Outcome("cancelled", "The run was cancelled.")
        return decisions.cancel(self._resources.runtime, self._run, outcome)

    def approve(
        self,
        action: PendingAction | str | None = None,
        *,
        digest: str | None = None,
        by: str | None = None,
    ) -> None:
        """Let a call run."""
        self._decide(Decision("approval", "approved", action, digest, by), None)

    def deny(
        self,
        action: PendingAction | str | None = None,
        *,
        reason: str = "",
        digest: str | None = None,
        by: str | None = None,
    ) -> None:
        """Refuse a call. The model is told `reason`."""
        text = f"Denied: {clean_text(reason, 'The reason') or 'no reason was given.'}"
        decision = Decision("approval", "denied", action, digest, by)
        self._decide(decision, lambda call: call.result(text, is_error=True))

    def answer(
        self,
        text: str,
        action: PendingAction | str | None = None,
        *,
        digest: str | None = None,
        by: str | None = None,
    ) -> None:
        """Answer a tool's question. The answer becomes the call's result."""
        text = clean_text(text, "The answer")
        decision = Decision("input", "input_answered", action, digest, by)
        self._decide(decision, lambda call: call.result(text))

    def reconcile(
        self,
        result: Json,
        action: PendingAction | str | None = None,
        *,
        is_error: bool = False,
        digest: str | None = None,
        by: str | None = None,
    ) -> None:
        """Supply the result of a call whose outcome was unknown. The tool is not run."""
        result = clean_json(result, "The result")
        decision = Decision("reconciliation", "reconciled", action, digest, by)
        self._decide(decision, lambda call: call.result(result, is_error=is_error))

    def retry(
        self,
        action: PendingAction | str | None = None,
        *,
        digest: str | None = None,
        by: str | None = None,
    ) -> None:
        """Have a call whose outcome was unknown run again, with the same idempotency key.

        If its run has gone on or was closed, this only allows the model to make the call again.
        """
        self._decide(Decision("reconciliation", "retry_ordered", action, digest, by), None)

    def _decide(self, decision: Decision, result: Callable[[Action], Message] | None) -> None:
        if decision.by is not None:
            check_id(decision.by, "name of who decides")
        run = decisions.decide(self._resources.runtime, self._run, decision, result)
        if run.state == "queued" and self._driver is not None:
            self._driver.carry_on(run.id)

    ainfo = awaitable(info)
    astatus = awaitable(status)
    apending = awaitable(pending)
    acancel = awaitable(cancel)
    aapprove = awaitable(approve)
    adeny = awaitable(deny)
    aanswer = awaitable(answer)
    areconcile = awaitable(reconcile)
    aretry = awaitable(retry)


_STATES = (*records.OPEN_STATES, *get_args(FinalState))


@checked
class Runs:
    """Finds runs. It reaches none outside the scope that it came from."""

    def __init__(
        self, resources: Resources, scope: Scope, session: SessionKey | None = None
    ) -> None:
        self._resources, self._scope, self._session = resources, scope, session
        # An app's view covers its users too.
        self._user = scope.user if scope.user or session is not None else None

    def get(self, run_id: str) -> RunHandle:
        """Reopen a run by its id."""
        return RunHandle(self._resources, self._locate(run_id)[1].id, groups=self._scope.carried)

    def list(
        self,
        *,
        state: RunState | None = None,
        unfinished: bool = False,
        limit: int | None = None,
        after: str | None = None,
    ) -> Page[RunInfo]:
        """Runs, the newest first. Those of one `state`, or only the `unfinished`."""
        if state is not None and state not in _STATES:
            raise InvalidInputError(f"Unknown state {state!r}. Use one of: {', '.join(_STATES)}.")
        with self._resources.db.read() as tx:
            head = None
            if self._session is not None:
                head = heads.find(tx, self._session)
                if head is None:
                    return Page()
            wanted = RunFilter(self._scope.app, self._user, head, state, unfinished)
            return overview.list_runs(tx, wanted, limit, after)

    def _locate(self, run_id: str) -> tuple[SessionKey, Run]:
        """A run in this scope, and its session."""
        with self._resources.db.read() as tx:
            head, run = load_run(tx, records.parse_id(run_id))
        if (
            run.pruned
            or head.app != self._scope.app
            or self._user not in (None, head.user_id)
            or (self._session and self._session.name != head.name)
            or (self._session and self._session.head not in (None, head.id))
        ):
            raise records.not_found(run.id)
        return SessionKey(head.scope, head.name or ""), run

    aget = awaitable(get)
    alist = awaitable(list)


@checked
class AppRuns(Runs):
    """All the runs of an app."""

    def prune(self, older_than: timedelta) -> int:
        """Remove the runs that finished longer ago than that, and return how many.

        Their messages, audit events and command receipts stay.
        """
        age = int(check_seconds(older_than, "older_than") * 1e6)
        return overview.prune(self._resources.db, self._scope.app, age)

    aprune = awaitable(prune)
