"""Sees stored runs through: for a caller who waits, in the background, or as a worker."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from queue import Empty, SimpleQueue

from msgspec.structs import replace

from threadkeep import errors
from threadkeep.agent import events
from threadkeep.agent.events import Emit, StreamEvent
from threadkeep.agent.loop import drive
from threadkeep.agent.model_calls import Turn
from threadkeep.agent.spec import AgentSpec
from threadkeep.aio import resolve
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
from threadkeep.runs.journal import DurableJournal, Step
from threadkeep.runs.queue import Blocked, Claimant, Standstill, Verdict
from threadkeep.runs.records import ACTIVE_STATES, Outcome, Run, public_id
from threadkeep.sessions.heads import SPAN
from threadkeep.store.app import Store
from threadkeep.store.replies import Reply, make_reply, read_reply
from threadkeep.store.runs import RunHandle
from threadkeep.store.session import Session
from threadkeep.threads import Cancelled, Task, current_cancellation, sleep

_INTERRUPTED = Outcome("cancelled", "The run was interrupted.", resumable=True)
# The runs that wait for this code, because it was called from one of their tools.
_enclosing: ContextVar[tuple[DurableJournal, ...]] = ContextVar("enclosing", default=())


class _OwnSessionError(errors.SessionBusyError, errors.ToolError):
    """A tool would wait for the run that waits for it. The model is told why it cannot."""


class Attendant:
    """One attempt at one run.

    A caller who is `waiting` for the reply cancels the run by going away. In the background,
    the run is left for someone else instead.
    """

    def __init__(
        self,
        spec: AgentSpec,
        session: Session,
        *,
        waiting: bool,
        allow_changes: bool = False,
    ) -> None:
        self._spec, self._session, self._waiting = spec, session, waiting
        self._resources = session.store._resources
        self._runtime = self._resources.runtime
        self._has_let_go = False
        self._token = int.from_bytes(os.urandom(7))
        self.claimant = Claimant(spec.name, spec.signature, self._token, allow_changes)

    def admit(self, command: Command, *, start: bool) -> Admission:
        with self._letting_go_on_ctrl_c():
            return self._admit(command, start)

    def run(self, command: Command, emit: Emit | None) -> Reply:
        self._refuse_to_wait_for_itself()
        with self._letting_go_on_ctrl_c():
            admitted = self._admit(command, True)
            return self.attend(admitted.run.id, admitted.verdict, emit)

    def resume(self, run_id: int) -> Reply:
        self._refuse_to_wait_for_itself()
        with self._letting_go_on_ctrl_c():
            return self.attend(run_id, commands.resume(self._runtime, run_id, self.claimant))

    def _admit(self, command: Command, start: bool) -> Admission:
        return commands.admit(
            self._runtime, self._session._key, command, self.claimant, start=start
        )

    @contextmanager
    def _letting_go_on_ctrl_c(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt as error:
            self._let_go_of_all(error)
            raise

    def _refuse_to_wait_for_itself(self) -> None:
        key = self._session._key
        for journal in _enclosing.get():
            here = (journal.runtime, journal.head.scope, journal.head.name)
            if here == (self._runtime, key.scope, key.name) and journal.run.state == "running":
                raise _OwnSessionError(
                    f"This is called from {journal.run_id}, so it cannot wait for a later turn of "
                    f"the session {key.name!r}. Use another session or none, or submit() the turn."
                )

    def attend(self, run_id: int, verdict: Verdict | None, emit: Emit | None = None) -> Reply:
        """Return the run's reply once it has ended or paused. Raise its error if it failed."""
        try:
            if not (isinstance(verdict, DurableJournal) and verdict.run.id == run_id):
                verdict = self._wait_for_turn(run_id, verdict)
            reply = self._drive(verdict, emit, self._waiting) if verdict else None
        except BaseException as error:
            self._let_go(run_id, error)
            raise
        if reply is None:
            reply = read_reply(self._resources, run_id)
            if reply.state in ACTIVE_STATES:  # Someone has just decided what it paused for.
                return self.attend(run_id, None, emit)
            _raise_if_failed(reply)
        return self._spec.with_output(reply)

    def _wait_for_turn(self, run_id: int, verdict: Verdict | None) -> DurableJournal | None:
        """Claim the run, or return None if it is settled without this attendant."""
        runtime = self._runtime
        with runtime.leases.hold(run_id, self._token), runtime.watch(run_id // SPAN) as nap:
            while verdict is not Standstill.SETTLED:
                if isinstance(verdict, DurableJournal):
                    if verdict.run.id == run_id:
                        return verdict
                    self.drive_unattended(verdict)
                elif isinstance(verdict, Blocked) and self._waiting:
                    raise SessionPausedError(
                        f"{verdict.reason} This turn stays queued as {public_id(run_id)}: "
                        "resume it, or repeat its command, once that is decided.",
                        public_id(run_id),
                    )
                elif verdict is not None:
                    nap(None)
                verdict = queue.advance(runtime, run_id, self.claimant)
        return None

    def drive_unattended(self, journal: DurableJournal) -> None:
        """Drive a run that nobody here waits for. Its failure is only on its own record."""
        try:
            self._drive(journal, None, False)
        except BaseException as error:
            recorded = isinstance(error, ThreadkeepError) and journal.run.state == "failed"
            if recorded or isinstance(error, RunError):
                logging.getLogger("threadkeep").warning("%s failed: %s", journal.run_id, error)
                return
            with suppress(ThreadkeepError):
                queue.release(self._runtime, journal.run.id, self._token)
            raise

    def _drive(self, journal: DurableJournal, emit: Emit | None, awaited: bool) -> Reply | None:
        """Return the reply if it is at hand, or None if it has to be read."""
        caller, key = current_cancellation(), self._session._key
        session = Session(self._session.store, replace(key, head=journal.head.id))
        turn = Turn(self._spec, journal, session, session.store, emit)
        entered = _enclosing.set((*_enclosing.get(), journal) if self._waiting else (journal,))
        try:
            with (
                self._runtime.leases.hold(journal.run.id, self._token, journal.cancellation),
                caller.waking(journal.cancellation.request),
            ):
                seen = drive(turn)
        except (Cancelled, LeaseLostError) as error:
            if caller.requested:
                self._keep_fragment(turn, awaited)
                raise
            self._after_loss(journal, error)
            return None
        except KeyboardInterrupt:
            self._keep_fragment(turn, awaited)
            raise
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

    def _after_loss(self, journal: DurableJournal, error: BaseException) -> None:
        """The run was cancelled or taken over while this attendant drove it."""
        # An async tool is also cancelled when its event loop closes, with the run still ours.
        decisions.cancel(self._runtime, journal.run.id, _INTERRUPTED, self._token)
        if read_reply(self._resources, journal.run.id).state != "cancelled":
            raise journal.lease_lost() from error

    def _keep_fragment(self, turn: Turn, awaited: bool) -> None:
        if awaited:
            with suppress(ThreadkeepError):
                turn.commit(Step(response=turn.fragment(), outcome=_INTERRUPTED))

    def _let_go_of_all(self, error: KeyboardInterrupt) -> None:
        """Ctrl-C during a commit is raised after it, before anyone has heard what it claimed."""
        with suppress(ThreadkeepError):
            with self._runtime.db.read() as tx:
                line = records.in_line(tx.all(*records.open_in(self._session._key)))
            held = [run.id for run in line if run.owner == self._token]
            if held and not self._has_let_go:
                self._let_go(held.pop(), error)
            for ahead in held:  # Someone else's turn, so it is not cancelled.
                queue.release(self._runtime, ahead, self._token)

    def _let_go(self, run_id: int, error: BaseException) -> None:
        """Leave nothing held, so that the session's next turn need not wait out a lease."""
        self._has_let_go = True
        with suppress(ThreadkeepError):
            if self._waiting and isinstance(error, Cancelled | KeyboardInterrupt):
                decisions.cancel(self._runtime, run_id, _INTERRUPTED, self._token)
            elif not isinstance(error, RunError):
                queue.release(self._runtime, run_id, self._token)


def _raise_if_failed(reply: Reply) -> None:
    if reply.state == "failed":
        kind = getattr(errors, reply.error or "", RunError)
        error = (kind if issubclass(kind, RunError) else RunError)(reply.text)
        # Had it been resumable, asking for it again would have resumed it.
        error.run_id, error.retryable = reply.run_id, False
        raise error


_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
_log = logging.getLogger("threadkeep")


@dataclass(frozen=True)
class Background:
    spec: AgentSpec
    session: Session
    on_event: Emit | None
    _refusals: list[AgentChangedError] = field(default_factory=list)

    def submit(self, command: Command, start: bool) -> RunHandle:
        attendant = Attendant(self.spec, self.session, waiting=False)
        admitted = attendant.admit(command, start=start)
        if start and (self.on_event or admitted.verdict is not Standstill.SETTLED):
            self._start(attendant, admitted.run.id, admitted.verdict)
        resources = self.session.store._resources
        return RunHandle(resources, admitted.run.id, self, admitted.repeated)

    def carry_on(self, run_id: int) -> None:
        self._start(Attendant(self.spec, self.session, waiting=False), run_id, None)

    def with_output(self, reply: Reply) -> Reply:
        return self.spec.with_output(reply)

    def raise_if_refused(self) -> None:
        if self._refusals:
            raise self._refusals.pop()

    def _tell(self, event: StreamEvent) -> None:
        try:
            resolve(self.on_event and self.on_event(event))
        except Exception:
            _log.exception("An on_event listener failed.")

    def _start(self, attendant: Attendant, run_id: int, verdict: Verdict | None) -> None:
        def attend(emit: Emit | None = None) -> Reply:
            claim, pause = verdict, _FIRST_PAUSE
            while True:
                try:
                    return attendant.attend(run_id, claim, emit)
                except StorageUnavailableError as error:
                    _log.warning("A submitted run is waiting for the database: %s", error)
                    sleep(pause)
                    claim, pause = None, min(pause * 2, _LONGEST_PAUSE)
                    if emit is not None:
                        emit(StreamEvent("retry"))
                except ThreadkeepError as error:
                    reply = read_reply(self.session.store._resources, run_id)
                    if not isinstance(error, RunError) and reply.state != "failed":
                        raise
                    _log.warning("%s failed: %s", reply.run_id, error)
                    return reply

        def work() -> None:
            try:
                if self.on_event is None:
                    attend()
                else:
                    events.report(attend, self._tell)
            except ThreadkeepError as error:
                if isinstance(error, AgentChangedError):
                    self._refusals.append(error)
                _log.warning("A submitted run stopped: %s", error)
            except Exception:
                _log.exception("A submitted run stopped.")

        self.session.store._resources.runtime.start(work)


_POLL_SECONDS = 0.1
_SET_ASIDE_SECONDS = 30.0


class Worker:
    def __init__(self, spec: AgentSpec, store: Store, concurrency: int) -> None:
        self._spec, self._store, self._concurrency = spec, store, concurrency
        self._busy: dict[Task[bool], int] = {}
        self._ended: SimpleQueue[Task[bool]] = SimpleQueue()
        # Runs that this worker could not take, and when to look at them again.
        self._set_aside: dict[int, float] = {}
        self._driven = 0

    def work(self, stop: threading.Event, until_idle: bool) -> int:
        """Work until told to `stop`, then finish the runs in hand. Return how many it drove."""
        cancellation = current_cancellation()
        try:
            while self._busy or not stop.is_set():
                cancellation.check()
                if not stop.is_set() and self._fill(until_idle) and until_idle and not self._busy:
                    break
                self._collect()
        finally:
            for task in self._busy:
                task.cancellation.request()
            for task in self._busy:
                task.wait()
        return self._driven

    def _fill(self, until_idle: bool) -> bool:
        """Start as many runs as there is room for. False if the database could not be asked."""
        now = time.monotonic()
        self._set_aside = {run: until for run, until in self._set_aside.items() if until > now}
        passed = {*self._set_aside, *self._busy.values()}
        if (room := self._concurrency - len(self._busy)) <= 0:
            return True
        try:
            with self._store._resources.db.read() as tx:
                runs = queue.claimable(tx, self._store.app, self._spec.name, room + len(passed))
        except StorageUnavailableError as error:
            if until_idle:
                raise
            _log.warning("The worker is waiting for the database: %s", error)
            time.sleep(1)
            return False
        for run in [run for run in runs if run.id not in passed][:room]:
            self._busy[Task(partial(self._take, run), self._ended.put)] = run.id
        return True

    def _take(self, run: Run) -> bool:
        key, _ = self._store.runs.locate(run.public_id)
        attendant = Attendant(self._spec, Session(self._store, key), waiting=False)
        runtime = self._store._resources.runtime
        journal = queue.advance(runtime, run.id, attendant.claimant, wait=False)
        if isinstance(journal, DurableJournal):
            attendant.drive_unattended(journal)
        return isinstance(journal, DurableJournal)

    def _collect(self) -> None:
        try:
            task = self._ended.get(timeout=_POLL_SECONDS)
        except Empty:
            return
        run = self._busy.pop(task)
        try:
            self._driven += task.result()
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
