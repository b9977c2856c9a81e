"""Whose turn it is. A session runs one turn at a time, in the order that they were admitted."""

from enum import Enum, auto
from typing import TypeAlias

from msgspec import Struct

from threadkeep.db import Tx
from threadkeep.errors import AgentChangedError, RunAbandonedError
from threadkeep.runs import audit, records
from threadkeep.runs.journal import DurableJournal
from threadkeep.runs.ledger import Ledger, lock_run
from threadkeep.runs.records import Outcome, Run, Signature
from threadkeep.runs.runtime import Runtime
from threadkeep.sessions.heads import SPAN

ABANDONED = Outcome(
    "failed",
    "The run was interrupted, and a later turn closed it. Send the message as a new turn.",
    RunAbandonedError.__name__,
)


class Claimant(Struct, frozen=True):
    """An agent that wants to drive a run. `token` is unique to this attempt."""

    agent: str
    signature: Signature
    token: int
    allow_changes: bool = False


class Standstill(Enum):
    SETTLED = auto()
    """The run has ended, or waits for a decision."""
    WAITING = auto()
    """Someone else is working on it, or on a turn ahead of it."""


class Blocked(Struct, frozen=True):
    """A turn ahead waits for a decision."""

    reason: str


Verdict: TypeAlias = DurableJournal | Standstill | Blocked
"""A journal is a claim: on the run that was asked for, or on a stranded one ahead of it."""


def advance(runtime: Runtime, run_id: int, claimant: Claimant, *, wait: bool = True) -> Verdict:
    """Claim a run if its turn has come. Otherwise hold its place, if the claimant will `wait`."""
    with lock_run(runtime, run_id) as (ledger, run):
        if run.finished_at is not None:
            return Standstill.SETTLED
        line = records.open_runs(ledger.tx, ledger.head)
        return take_turn(ledger, line, run_id, claimant, wait=wait)


def take_turn(
    ledger: Ledger, line: list[Run], run_id: int, claimant: Claimant, *, wait: bool = True
) -> Verdict:
    """Move the line of open runs on, as far as the run `run_id`."""
    place = next(index for index, run in enumerate(line) if run.id == run_id)
    run, now = line[place], ledger.now
    ledger.deny_expired(run)
    if run.paused:
        return Standstill.SETTLED
    if run.owner != claimant.token and run.held(now):
        return Standstill.WAITING
    for ahead in line[:place]:
        if verdict := _pass(ledger, ahead, claimant, run.details.choices.withdraws):
            if wait and run.owner != claimant.token:
                ledger.lease(run, claimant.token)
            return verdict
    return _claim(ledger, run, claimant)


def _pass(ledger: Ledger, ahead: Run, claimant: Claimant, withdraws: bool) -> Verdict | None:
    """Get past a run, or say why not. One whose process has gone never blocks for good."""
    ledger.deny_expired(ahead)
    if withdraws and ahead.state == "needs_approval":
        ledger.withdraw(ahead)
        return None
    if ahead.paused:
        return Blocked(describe_pause(ledger, ahead))
    if ahead.held(ledger.now):
        return Standstill.WAITING
    if ahead.state == "queued":
        unchanged = not ahead.first or ahead.details.signature == claimant.signature
        if ahead.agent == claimant.agent and unchanged:
            return _claim(ledger, ahead, claimant)
        if not ahead.overdue(ledger.now):
            return Standstill.WAITING
    # Another agent's turn that has not started stays queued for that agent's workers.
    if ahead.first:
        ledger.finish(ahead, ABANDONED)
    return None


def _claim(ledger: Ledger, run: Run, claimant: Claimant) -> DurableJournal:
    open_calls = []
    if run.first:
        _check_unchanged(run, claimant)
        ledger.note(run, "run_resumed")
        for action in ledger.actions(run):
            found = action
            if action.state == "started":
                found = action.to("ready" if action.repeatable else "unknown")
                ledger.save_action(run, found, "tool_interrupted")
            open_calls.append(found)
    else:
        started: audit.Note = ("run_started", {"agent": run.agent})
        if message := ledger.inputs.get(run.id) or records.read_input(ledger.tx, run):
            ledger.write(run, message, started)
        else:  # It answers the log as it stands. A run whose message was erased is never reopened.
            run.first = run.last = ledger.head.revision
            ledger.note(run, started[0], **started[1])
    run.state, run.details.signature = "running", claimant.signature
    ledger.lease(run, claimant.token)
    return DurableJournal(ledger, run, claimant.token, open_calls)


def _check_unchanged(run: Run, claimant: Claimant) -> None:
    changes = claimant.signature.changes_since(run.details.signature or claimant.signature)
    if changes and not claimant.allow_changes:
        raise AgentChangedError(
            f"Cannot resume {run.public_id}: since it started, {'; '.join(changes)}. Resume it "
            "with the agent as it was, call resume(run_id, allow_changes=True), or cancel it."
        )


def describe_pause(ledger: Ledger, run: Run) -> str:
    pending = [action.pending() for action in ledger.actions(run) if action.waiting]
    calls = ", ".join(f"{call.kind} of {call.tool!r} ({call.id})" for call in pending)
    return f"The session {ledger.head.name!r} is paused in {run.public_id}, waiting for {calls}."


def release(runtime: Runtime, run_id: int, token: int) -> None:
    """End a lease early, so that someone else can take the run at once."""
    with lock_run(runtime, run_id) as (ledger, run):
        if run.owner == token:
            run.owner, run.due_at = None, ledger.now
            ledger.touch(run)


def claimable(tx: Tx, app: str, agent: str, limit: int) -> list[Run]:
    """Runs of an agent that nobody drives and nothing holds up, oldest first."""
    columns = ", ".join(f"r.{column}" for column in Run.__struct_fields__)
    index, span = "{use_open_runs_index}", SPAN
    rows = tx.all(
        f"""
        SELECT {columns} FROM tk_runs AS r {index}
        WHERE r.finished_at IS NULL AND r.app = ? AND r.agent = ?
          AND (r.due_at <= ? OR (r.state = 'queued' AND r.owner IS NULL))
          AND (r.first > 0 OR NOT EXISTS (
            SELECT 1 FROM tk_runs AS o {index}
            WHERE o.finished_at IS NULL
              AND o.id > r.id / {span} * {span} AND o.id < (r.id / {span} + 1) * {span}
              AND (o.first > 0 OR o.id < r.id)
              AND (o.agent = r.agent OR o.due_at IS NULL OR o.due_at > ?)
          ))
        ORDER BY r.created_at, r.id LIMIT ?
        """,
        (app, agent, tx.now, tx.now, limit),
    )
    return [records.from_row(row) for row in rows]
