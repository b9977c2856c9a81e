"""What the host decides about a run: approve, deny, answer, settle, retry or cancel."""

from collections.abc import Callable

from msgspec import Struct

from threadkeep.db import Tx
from threadkeep.errors import ConflictError, InvalidInputError, NotFoundError
from threadkeep.messages import Message
from threadkeep.runs import actions, records
from threadkeep.runs.actions import Action, PendingAction, PendingKind
from threadkeep.runs.ledger import Ledger, about, lock_run
from threadkeep.runs.records import Outcome, Run
from threadkeep.runs.runtime import Runtime
from threadkeep.sessions.heads import Head
from threadkeep.sessions.log import Entry
from threadkeep.values import Json


class Decision(Struct, frozen=True):
    """Which pending call is meant, and who decides. With no `action`, there must be only one."""

    kind: PendingKind
    event: str
    action: PendingAction | str | None
    digest: str | None = None
    by: str | None = None


def decide(
    runtime: Runtime, run_id: int, decision: Decision, result: Callable[[Action], Message] | None
) -> Run:
    """Give a pending call its `result`, or with None let it run."""
    with lock_run(runtime, run_id) as (ledger, run):
        action = _choose(ledger, run, decision)
        if action.reported:
            _settle_late(ledger, run, action, decision, result and result(action))
            return run
        if result is None:
            ledger.save_action(run, action.to("ready"), decision.event, by=decision.by)
        else:
            ledger.resolve(run, action, result(action), decision.event, by=decision.by)
        # A run that is still being driven finds the decision when it comes to pause.
        if run.paused:
            ledger.pause_or_queue(run, ledger.actions(run))
            ledger.deny_expired(run)
        return run


def _choose(ledger: Ledger, run: Run, decision: Decision) -> Action:
    named, digest = decision.action, decision.digest
    if isinstance(named, PendingAction):
        digest, named = digest or named.digest, named.id
    pending = [
        action
        for action in actions.of_session(ledger.tx, run.session)
        if action.run_id == run.public_id
        and action.waiting
        and action.pending().kind == decision.kind
        and named in (None, action.id)
    ]
    if not pending:
        raise NotFoundError(
            f"{run.public_id} has no pending {decision.kind}{f' {named!r}' if named else ''}. "
            "It may have been decided already; pending() lists what is left."
        )
    if len(pending) > 1:
        ids = ", ".join(action.id for action in pending)
        raise InvalidInputError(f"{run.public_id} waits for several calls. Name one of: {ids}.")
    action = pending[0]
    if digest not in (None, action.digest):
        raise ConflictError(
            f"The call {action.id} does not have the arguments that this decision is about. "
            "Read it again with pending()."
        )
    if action.expired(ledger.now):
        raise ConflictError(f"The approval {action.id} was left too long, and counts as denied.")
    return action


def _settle_late(
    ledger: Ledger, run: Run, action: Action, decision: Decision, result: Message | None
) -> None:
    """The model has been told that the outcome is unknown, so a new message corrects that."""
    actions.delete(ledger.tx, run.session, action)
    checked = actions.CHECKED.format(name=action.call.name, id=action.call.id)
    if result is None:
        text = f"{checked}, and may be made again."
    else:
        ended = "failed" if result.tool_results[0].is_error else "took effect"
        text = f"{checked}: it {ended}. Its result was: {result.text}"
    data: dict[str, Json] = about(action) | {"by": decision.by}
    outcome = run.details.outcome
    resumable = outcome is not None and outcome.resumable and run.last == ledger.head.revision
    ledger.write_aside(run, Message("system", text), (decision.event, data))
    if resumable:  # Settling its call does not move the conversation on.
        run.last = ledger.head.revision


def cancel(runtime: Runtime, run_id: int, outcome: Outcome, owner: int | None = None) -> bool:
    """End a run now, whoever drives it, or only if `owner` holds it. False if nothing changed."""
    with lock_run(runtime, run_id) as (ledger, run):
        if run.finished_at is not None or owner not in (None, run.owner):
            return False
        ledger.finish(run, outcome)
        return True


def cancel_author(runtime: Runtime, tx: Tx, head: Head, entry: Entry) -> None:
    """End the unfinished run that wrote a message which is about to be taken back."""
    for run in records.open_runs(tx, head) if entry.run else ():
        if 0 < run.first <= entry.position:
            ledger = Ledger(runtime, tx, head)
            ledger.finish(run, Outcome("cancelled", "One of its messages was taken back."))
            ledger.flush()
