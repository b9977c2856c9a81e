"""Admits a user's message to a session, once for each command id."""

from collections.abc import Callable, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from threadkeep import limits
from threadkeep.db import Tx
from threadkeep.errors import CommandConflictError, SessionBusyError, SessionPausedError
from threadkeep.messages import File, Message, encode_message
from threadkeep.runs import audit, queue, records
from threadkeep.runs.ledger import Ledger, load_run, lock_run
from threadkeep.runs.queue import Claimant, Standstill, Verdict
from threadkeep.runs.records import NO_CHOICES, Choices, Details, Run
from threadkeep.runs.runtime import Runtime
from threadkeep.scope import SessionKey
from threadkeep.sessions import heads, log
from threadkeep.sessions.heads import Head


class Command(Struct, frozen=True):
    """A turn that someone asks for."""

    message: Message | None
    """With None, it answers the log as it stands. That needs `choices.continues`."""
    id: str | None = None
    reject_if_busy: bool = False
    max_queued: int = limits.QUEUED_TURNS
    choices: Choices = NO_CHOICES
    earlier: Sequence[Message] = ()
    """Appended to the log when the command is admitted."""
    expected_revision: int | None = None
    """Refuses the command if the log has moved, or a run is unfinished."""
    also: Sequence[Callable[[Tx, Head, Run], object]] = ()
    """Further writes that must commit with its admission."""


class Admission(Struct, frozen=True):
    run: Run
    verdict: Verdict
    repeated: bool


def admit(
    runtime: Runtime, key: SessionKey, command: Command, claimant: Claimant, *, start: bool
) -> Admission:
    """Store the command and, if asked to `start` and the session is free, begin its turn."""
    queries = [records.open_in(key)]
    if command.id is not None:
        queries.append(records.receipt_of(key, command.id))
    with runtime.db.write() as tx:
        head, (open_rows, *receipts) = heads.lock_and_read(tx, key, *queries)
        ledger, line = Ledger(runtime, tx, head), records.in_line(open_rows)
        if repeated := any(receipts):
            run = _original(ledger, command, claimant.agent, line, *receipts[0][0])
        else:
            head.check_writable()
            run = _admit_new(ledger, command, claimant, line)
            for write in command.also:
                write(tx, head, run)
            if command.id is not None:
                records.save_receipt(tx, run, command.id, _digest(ledger, command, claimant.agent))
        if run.finished_at is None and run.details.choices.groups != key.scope.carried:
            # A run that goes on reads with the groups that its caller has now.
            run.details.choices = replace(run.details.choices, groups=key.scope.carried)
            ledger.touch(run)
        verdict: Verdict = Standstill.WAITING
        if run.finished_at is not None:
            verdict = Standstill.SETTLED
        elif start and not (run.first and not repeated and _changed(run, claimant)):
            verdict = queue.take_turn(ledger, line, run.id, claimant)
        if not repeated and not run.first:
            ledger.note(run, "run_queued", agent=run.agent)
        ledger.flush()
    return Admission(run, verdict, repeated)


def _changed(run: Run, claimant: Claimant) -> bool:
    """Refusing to resume here would roll back the user's answer, so that is left to the claim."""
    return run.details.signature != claimant.signature


def _digest(ledger: Ledger, command: Command, agent: str) -> str:
    message = command.message
    request = (agent, message.parts, message.name, message.metadata) if message else agent
    return audit.digest(ledger.head.salt, msgspec.json.encode(request, order="sorted"))


def _original(
    ledger: Ledger, command: Command, agent: str, line: list[Run], digest: str, run_id: int
) -> Run:
    """The run that this command id already has, taken up again if it was only interrupted."""
    if digest != _digest(ledger, command, agent):
        raise CommandConflictError(
            f"The command id {command.id!r} was already used on this session, with another "
            "message or agent. Give a new request a new id."
        )
    run = next((run for run in line if run.id == run_id), None) or load_run(ledger.tx, run_id)[1]
    _reopen(ledger, run, line)
    return run


def resume(runtime: Runtime, run_id: int, claimant: Claimant) -> Verdict:
    """Like repeating the run's command, for a caller who has only its id."""
    with lock_run(runtime, run_id) as (ledger, run):
        line = records.open_runs(ledger.tx, ledger.head)
        _reopen(ledger, run, line)
        if run.finished_at is not None:
            return Standstill.SETTLED
        return queue.take_turn(ledger, line, run_id, claimant)


def _reopen(ledger: Ledger, run: Run, line: list[Run]) -> None:
    """Put a run that ended for a passing reason back in `line`, if nothing has followed it."""
    head, outcome = ledger.head, run.details.outcome
    if outcome is None or not outcome.resumable or run.pruned or head.archived:
        return
    if run.first:
        if run.last != head.revision or any(other.first for other in line):
            return
        (last,) = log.read_last(ledger.tx, head, 1)
        if last.message.role == "assistant":  # What had been streamed when it was cut off.
            log.retract(ledger.tx, head, last.position - 1)
            run.last = head.revision
    elif records.read_input(ledger.tx, run) is None:  # The session has been cleared.
        return
    run.state, run.finished_at, run.details.outcome = "queued", None, None
    ledger.lease(run, None)
    ledger.note(run, "run_reopened")
    line.append(run)
    line.sort(key=Run.place_in_line)


def _admit_new(ledger: Ledger, command: Command, claimant: Claimant, line: list[Run]) -> Run:
    head, now = ledger.head, ledger.now
    log.check_revision(head, command.expected_revision)
    # Denying an expired approval queues its run afresh, which must not make the session busy.
    lapsed = {run.id for run in line if run.overdue(now)}
    if line and (current := line[0]).paused:
        ledger.deny_expired(current)
        if current.state == "needs_reconciliation":
            ledger.finish(line.pop(0), queue.ABANDONED)
        elif current.state == "needs_input" and current.agent == claimant.agent and command.message:
            return _answer(ledger, current, command.message)
        elif current.state == "needs_approval" and command.choices.withdraws:
            ledger.withdraw(line.pop(0))
        elif current.paused:
            raise SessionPausedError(
                f"{queue.describe_pause(ledger, current)} Decide that or cancel the run, "
                "then send this turn again."
            )
    alone = command.reject_if_busy or command.expected_revision is not None
    if alone and any(run.id not in lapsed for run in line):
        raise SessionBusyError(
            f"The session {head.name!r} is busy with {line[0].public_id}. "
            "Send the turn again when that has ended, or let it queue."
        )
    limits.check(f"The queue of {head.name!r}", len(line), command.max_queued, "waiting turns")
    head.runs += 1
    details = Details(head.events + 1, command.id, claimant.signature, choices=command.choices)
    id = head.row_id(head.runs)
    run = Run(id, head.app, claimant.agent, "queued", None, None, now, None, 0, 0, 0, details)
    if command.earlier:
        log.append(ledger.tx, head, [encode_message(message, now) for message in command.earlier])
    if command.message is not None:
        ledger.inputs[id] = encode_message(command.message, now)
    ledger.lease(run, None)
    line.append(run)
    return run


def _answer(ledger: Ledger, run: Run, message: Message) -> Run:
    """The next message answers the first open question."""
    left = ledger.actions(run)
    action = next(action for action in left if action.state == "input")
    result = action.result(message.text)
    files = [part for part in message.parts if isinstance(part, File)]
    ledger.resolve(run, action, result.with_parts([*result.parts, *files]), "input_answered")
    left.remove(action)
    ledger.pause_or_queue(run, left)
    return run
