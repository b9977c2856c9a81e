"""Sees runs through: for a caller who waits, in the background, or as a worker."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from threadkeep import errors
from threadkeep.agent import events
from threadkeep.agent.events import Emit, Listener, StreamEvent
from threadkeep.agent.loop import run_loop
from threadkeep.agent.spec import AgentSpec
from threadkeep.agent.turn import Turn
from threadkeep.context import Review
from threadkeep.errors import (
    AgentChangedError,
    LeaseLostError,
    NotFoundError,
    RunError,
    SessionPausedError,
    StorageUnavailableError,
    ThreadkeepError,
)
from threadkeep.runs import commands, decisions, queue, records
from threadkeep.runs.commands import Admission, Command
from threadkeep.runs.journal import DurableJournal, PlainJournal, Step
from threadkeep.runs.queue import Blocked, Claimant, Standstill, Verdict
from threadkeep.runs.records import ACTIVE_STATES, Outcome, Run, public_id
from threadkeep.sessions.foreign import MessageLog
from threadkeep.sessions.heads import SPAN
from threadkeep.store.app import Store
from threadkeep.store.replies import Reply, make_reply, read_reply
from threadkeep.store.runs import RunHandle
from threadkeep.store.session import Session
from threadkeep.store.user import User
from threadkeep.threads import (
    Cancellation,
    Cancelled,
    Job,
    Signal,
    TimeLimitError,
    cancelled_by,
    current_cancellation,
    delay,
    guarding,
    time_limit,
    write_guard,
)
from threadkeep.usage import Usage

_INTERRUPTED = Outcome("cancelled", "The run was interrupted.", resumable=True)
_CLEAN_UP_SECONDS = 1.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
_POLL_SECONDS = 0.1
_SET_ASIDE_SECONDS = 30.0

_log = logging.getLogger("threadkeep")
# The runs that wait for this code, because it was called from one of their tools.
_enclosing: ContextVar[tuple[DurableJournal, ...]] = ContextVar("enclosing", default=())


async def run_unstored(
    spec: AgentSpec,
    store: Store | None,
    log: MessageLog,
    command: Command,
    emit: Emit | None,
    count: Callable[[Usage], None] | None = None,
    user: User | None = None,
) -> Reply:
    """Take a turn that is not kept in a store. It has no queue, no lease and no pauses.

    `count` is given what its model calls used, however it ends. `user` is whose turn it is.
    """
    assert command.message is not None
    journal = PlainJournal(log, command.message, command.choices)
    turn = Turn(spec, journal, None, store, emit, user)
    try:
        with current_cancellation().waking(journal.cancellation.request):
            seen = await run_loop(turn) or Review()
    except (Cancelled, KeyboardInterrupt):
        with suppress(ThreadkeepError):
            turn.save_what_is_known()
        raise
    finally:
        if count and journal.usage.requests:
            count(journal.usage)
    reply = make_reply(journal.run_id, "succeeded", None, journal.usage, journal.entries(), seen)
    return spec.with_output(reply)


class _OwnSessionError(errors.SessionBusyError, errors.ToolError):
    """A tool would wait for the run that waits for it. The model is told why it cannot."""


class Runner:
    """One attempt at one stored run: admits it, waits for its turn, and drives the loop.

    A caller who is `waiting` for the reply cancels the run by going away. In the background,
    the run is left for someone else instead.
    """

    def __init__(
        self, spec: AgentSpec, session: Session, *, waiting: bool, allow_changes: bool = False
    ) -> None:
        self._spec, self._session, self._waiting = spec, session, waiting
        # A tool's guard covers the start of a run, which may then outlive the tool's session.
        self._store = session.store._unguarded
        self._resources = self._store._resources
        self._runtime = self._resources.runtime
        self._let_go_of: int | None = None
        self._interrupted: Turn | None = None
        self._token = int.from_bytes(os.urandom(7))
        self.claimant = Claimant(spec.name, spec.signature, self._token, allow_changes)

    async def run(self, command: Command, emit: Emit | None) -> Reply:
        self._refuse_to_wait_for_itself()
        with self._letting_go_on_ctrl_c():
            admitted = self._admit(command, True)
            return await self.see_through(admitted.run.id, admitted.verdict, emit)

    async def resume(self, run_id: int) -> Reply:
        self._refuse_to_wait_for_itself()
        with self._letting_go_on_ctrl_c():
            verdict = commands.resume(self._runtime, run_id, self.claimant)
            return await self.see_through(run_id, verdict, None)

    def admit(self, command: Command, *, start: bool) -> Admission:
        with self._letting_go_on_ctrl_c():
            return self._admit(command, start)

    def _admit(self, command: Command, start: bool) -> Admission:
        key = self._session._key
        with guarding(write_guard.get() or self._session._resources.guard):
            return commands.admit(self._runtime, key, command, self.claimant, start=start)

    def _refuse_to_wait_for_itself(self) -> None:
        key = self._session._key
        for journal in _enclosing.get():
            here = (journal.runtime, journal.head.scope, journal.head.name)
            if here == (self._runtime, key.scope, key.name) and journal.run.state == "running":
                raise _OwnSessionError(
                    f"This is called from {journal.run_id}, so it cannot wait for a later turn of "
                    f"the session {key.name!r}. Use another session or none, or submit() the turn."
                )

    async def see_through(self, run_id: int, verdict: Verdict | None, emit: Emit | None) -> Reply:
        """Return the run's reply once it has ended or paused. Raise its error if it failed."""
        while True:
            with self._runtime.attending(run_id) as stop_attending:
                try:
                    journal = await self._wait_for_turn(run_id, verdict, stop_attending)
                    reply = await self._drive(journal, emit) if journal else None
                except BaseException as error:
                    self._let_go(run_id, error)
                    raise
            if reply is None:
                reply = read_reply(self._resources, run_id, self._session._key.scope.carried)
                if reply.state in ACTIVE_STATES:  # Someone has just decided what it paused for.
                    verdict = None
                    continue
                _raise_if_failed(reply)
            return self._spec.with_output(reply)

    async def _wait_for_turn(
        self, run_id: int, verdict: Verdict | None, stop_attending: Callable[[], None]
    ) -> DurableJournal | None:
        """Claim the run, or return None if it is settled without this runner."""
        if isinstance(verdict, DurableJournal) and verdict.run.id == run_id:
            return verdict
        runtime, began, lost, woken = self._runtime, time.monotonic(), Cancellation(), Signal()
        with runtime.leases.hold(run_id, self._token, lost), lost.waking(woken.set):
            while verdict is not Standstill.SETTLED:
                if isinstance(verdict, DurableJournal):
                    if verdict.run.id == run_id:
                        return verdict
                    await self.drive_unattended(verdict)
                elif isinstance(verdict, Blocked):
                    if self._waiting:
                        raise SessionPausedError(
                            f"{verdict.reason} This turn stays queued as {public_id(run_id)}: "
                            "resume it, or repeat its command, once that is decided.",
                            public_id(run_id),
                        )
                    stop_attending()  # The turns behind it must find out for themselves.
                    await runtime.wait_for_change(run_id // SPAN, began)
                # Each turn in a line waits for the one before it, so that a commit wakes only one.
                elif verdict is not None and not await runtime.wait_if_attended(run_id - 1, woken):
                    await runtime.wait_for_change(run_id // SPAN, began)
                verdict = queue.advance(runtime, run_id, self.claimant)
        return None

    async def drive_unattended(self, journal: DurableJournal) -> None:
        """Drive a run that nobody here waits for. Its failure is only on its own record."""
        try:
            await self._drive(journal, None)
        except BaseException as error:
            recorded = isinstance(error, ThreadkeepError) and journal.run.state == "failed"
            if recorded or isinstance(error, RunError):
                _log.warning("%s failed: %s", journal.run_id, error)
                return
            self._clean_up(partial(self._hand_over, journal.run.id, self._take_interrupted()))
            raise

    async def _drive(self, journal: DurableJournal, emit: Emit | None) -> Reply | None:
        """Return the reply if it is at hand, or None if it has to be read."""
        caller, key = current_cancellation(), self._session._key
        scope = replace(key.scope, carried=journal.choices.groups)
        session = Session(self._store, replace(key, scope=scope, head=journal.head.id))
        turn = Turn(self._spec, journal, session, session.store, emit)
        entered = _enclosing.set((*_enclosing.get(), journal) if self._waiting else (journal,))
        try:
            with (
                self._runtime.leases.hold(journal.run.id, self._token, journal.cancellation),
                caller.waking(journal.cancellation.request),
            ):
                seen = await run_loop(turn)
        except (Cancelled, LeaseLostError, KeyboardInterrupt) as error:
            if caller.requested or isinstance(error, KeyboardInterrupt):
                self._interrupted = turn
                raise
            self._after_loss(turn, journal, error)
            return None
        finally:
            _enclosing.reset(entered)
        if seen is None:
            return None
        details = journal.run.details
        reply = make_reply(
            journal.run_id, "succeeded", details.outcome, details.usage, journal.entries(), seen
        )
        for follow_up in self._spec.after_run:
            follow_up(session, reply)
        return reply

    def _after_loss(self, turn: Turn, journal: DurableJournal, error: BaseException) -> None:
        """The run was cancelled or taken over while this runner drove it."""
        # An async tool is also cancelled when its event loop closes, with the run still ours.
        with suppress(ThreadkeepError):
            turn.save_what_is_known()
        decisions.cancel(self._runtime, journal.run.id, _INTERRUPTED, self._token)
        if read_reply(self._resources, journal.run.id).state != "cancelled":
            raise journal.lease_lost() from error

    # Letting go: leave nothing held, so that the session's next turn need not wait out a lease.

    def _let_go(self, run_id: int, error: BaseException) -> None:
        self._let_go_of, turn = run_id, self._take_interrupted()
        if self._waiting and isinstance(error, Cancelled | KeyboardInterrupt):
            self._clean_up(partial(self._cancel, run_id, turn))
        elif not isinstance(error, RunError):
            self._clean_up(partial(self._hand_over, run_id, turn))

    @contextmanager
    def _letting_go_on_ctrl_c(self) -> Iterator[None]:
        """Ctrl-C during a commit is raised after it, before anyone has heard what it claimed."""
        try:
            yield
        except KeyboardInterrupt as error:
            with suppress(ThreadkeepError):
                with self._runtime.db.read() as tx:
                    line = records.in_line(tx.all(*records.open_in(self._session._key)))
                held = [run.id for run in line if run.owner == self._token]
                if held and self._let_go_of is None:
                    self._let_go(held[-1], error)
                for ahead in {*held} - {self._let_go_of}:  # Not this caller's, so not cancelled.
                    self._clean_up(partial(self._hand_over, ahead, None))
            raise

    def _take_interrupted(self) -> Turn | None:
        turn, self._interrupted = self._interrupted, None
        return turn

    def _cancel(self, run_id: int, turn: Turn | None) -> None:
        if turn is not None:
            with suppress(ThreadkeepError):
                turn.save_what_is_known()
                turn.commit(Step(response=turn.fragment(), outcome=_INTERRUPTED))
        decisions.cancel(self._runtime, run_id, _INTERRUPTED, self._token)

    def _hand_over(self, run_id: int, turn: Turn | None) -> None:
        if turn is not None:
            with suppress(ThreadkeepError):
                turn.save_what_is_known()
        queue.release(self._runtime, run_id, self._token)

    def _clean_up(self, write: Callable[[], None]) -> None:
        """Write although the caller is cancelled. Behind a lock, that goes on in the background."""

        def attempt() -> None:
            with suppress(ThreadkeepError):
                write()

        async def later() -> None:
            attempt()

        try:
            with time_limit(_CLEAN_UP_SECONDS, Cancellation()):
                attempt()
        except TimeLimitError:
            self._runtime.spawn(later)


def _raise_if_failed(reply: Reply) -> None:
    if reply.state == "failed":
        kind = getattr(errors, reply.error or "", RunError)
        error = (kind if issubclass(kind, RunError) else RunError)(reply.text)
        # Had it been resumable, asking for it again would have resumed it.
        error.run_id, error.retryable = reply.run_id, False
        raise error


@dataclass(frozen=True)
class Background:
    """Starts the runs of a session on its store's pool, for `submit` and for a run's handle."""

    spec: AgentSpec
    session: Session
    on_event: Callable[[StreamEvent], object] | None
    _refusals: list[AgentChangedError] = field(default_factory=list)

    def submit(self, command: Command, start: bool) -> RunHandle:
        runner = Runner(self.spec, self.session, waiting=False)
        admitted = runner.admit(command, start=start)
        if start and (self.on_event or admitted.verdict is not Standstill.SETTLED):
            self._start(runner, admitted.run.id, admitted.verdict)
        return self.handle(admitted.run.id, admitted.repeated)

    def resume(self, run_id: int) -> RunHandle:
        """Like submitting the run's command again, for a caller who has only its id."""
        runner = Runner(self.spec, self.session, waiting=False)
        runtime = self.session.store._resources.runtime
        self._start(runner, run_id, commands.resume(runtime, run_id, runner.claimant))
        return self.handle(run_id, repeated=True)

    def handle(self, run_id: int, repeated: bool = False) -> RunHandle:
        resources, groups = self.session.store._resources, self.session._key.scope.carried
        return RunHandle(resources, run_id, self, repeated, groups)

    def carry_on(self, run_id: int) -> None:
        self._start(Runner(self.spec, self.session, waiting=False), run_id, None)

    def with_output(self, reply: Reply) -> Reply:
        return self.spec.with_output(reply)

    def raise_if_refused(self) -> None:
        if self._refusals:
            raise self._refusals.pop()

    def _start(self, runner: Runner, run_id: int, verdict: Verdict | None) -> None:
        runtime, held = self.session.store._resources.runtime, ExitStack()
        # The job may have to queue for a thread, and its lease must not lapse meanwhile.
        held.enter_context(runtime.leases.hold(run_id, runner.claimant.token))
        runtime.spawn(partial(self._work, runner, run_id, verdict), held.close)

    async def _work(self, runner: Runner, run_id: int, verdict: Verdict | None) -> None:
        run = partial(self._outlast_outages, runner, run_id, verdict)
        try:
            if self.on_event is None:
                await run(None)
            else:
                with Listener(self.on_event, self.session.store._resources.runtime) as tell:
                    await events.report(run, tell)
        except ThreadkeepError as error:
            if isinstance(error, AgentChangedError):
                self._refusals.append(error)
            _log.warning("A submitted run stopped: %s", error)
        except Exception:
            _log.exception("A submitted run stopped.")

    async def _outlast_outages(
        self, runner: Runner, run_id: int, verdict: Verdict | None, emit: Emit | None
    ) -> Reply:
        pause = _FIRST_PAUSE
        while True:
            try:
                return await runner.see_through(run_id, verdict, emit)
            except StorageUnavailableError as error:
                _log.warning("A submitted run is waiting for the database: %s", error)
                await delay(pause)
                verdict, pause = None, min(pause * 2, _LONGEST_PAUSE)
                if emit is not None:
                    emit(StreamEvent("retry"))
            except ThreadkeepError as error:
                reply = read_reply(self.session.store._resources, run_id)
                if not isinstance(error, RunError) and reply.state != "failed":
                    raise
                _log.warning("%s failed: %s", reply.run_id, error)
                return reply


class Worker:
    """Takes an agent's queued and abandoned runs, up to `concurrency` at a time."""

    def __init__(self, spec: AgentSpec, store: Store, concurrency: int) -> None:
        self._spec, self._store, self._concurrency = spec, store, concurrency
        self._runtime = store._resources.runtime
        self._busy: dict[Job[bool], int] = {}
        self._ended = Signal()
        # Runs that this worker could not take, and when to look at them again.
        self._set_aside: dict[int, float] = {}
        self._driven = 0

    async def work(self, stop: threading.Event, until_idle: bool) -> int:
        """Work until told to `stop`, then finish the runs in hand. Return how many it drove."""
        try:
            while self._busy or not stop.is_set():
                if not stop.is_set():
                    await self._fill(until_idle)
                    if until_idle and not self._busy:
                        break
                await self._ended.wait(_POLL_SECONDS)
                for job in [job for job in self._busy if job.done]:
                    self._collect(job)
        finally:
            for job in self._busy:
                job.cancellation.request()
            with cancelled_by(Cancellation()):
                while not all(job.done for job in self._busy):
                    await self._ended.wait()
        return self._driven

    async def _fill(self, until_idle: bool) -> None:
        """Start as many runs as there is room for."""
        now = time.monotonic()
        self._set_aside = {run: until for run, until in self._set_aside.items() if until > now}
        passed = {*self._set_aside, *self._busy.values()}
        if (room := self._concurrency - len(self._busy)) <= 0:
            return
        try:
            with self._runtime.db.read() as tx:
                runs = queue.claimable(tx, self._store.app, self._spec.name, room + len(passed))
        except StorageUnavailableError as error:
            if until_idle:
                raise
            _log.warning("The worker is waiting for the database: %s", error)
            await delay(1)
            return
        for run in [run for run in runs if run.id not in passed][:room]:
            job = Job(partial(self._take, run), self._ended.set, self._runtime.pool)
            self._busy[job] = run.id

    async def _take(self, run: Run) -> bool:
        key, _ = self._store.runs._locate(run.public_id)
        runner = Runner(self._spec, Session(self._store, key), waiting=False)
        journal = queue.advance(self._runtime, run.id, runner.claimant, wait=False)
        if isinstance(journal, DurableJournal):
            with self._runtime.attending(run.id):
                await runner.drive_unattended(journal)
        return isinstance(journal, DurableJournal)

    def _collect(self, job: Job[bool]) -> None:
        run = self._busy.pop(job)
        try:
            self._driven += job.result()
        except NotFoundError:
            pass  # Its session was deleted.
        except (AgentChangedError, StorageUnavailableError) as error:
            _log.warning("%s", error)
            pause = _SET_ASIDE_SECONDS if isinstance(error, AgentChangedError) else 1.0
            self._set_aside[run] = time.monotonic() + pause
        except Exception:
            # One run that cannot be driven must not stop the others.
            _log.exception("A run could not be driven.")
            self._set_aside[run] = time.monotonic() + _SET_ASIDE_SECONDS
