"""Changes to the runs of one locked session. Each is written with its audit event."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import msgspec

from threadkeep.db import Tx, usage_totals
from threadkeep.messages import Message, decode_message, encode_message
from threadkeep.runs import actions, audit, records
from threadkeep.runs.actions import UNKNOWN_OUTCOME, Action
from threadkeep.runs.records import Outcome, Run
from threadkeep.runs.runtime import Runtime
from threadkeep.sessions import heads, history, log
from threadkeep.sessions.heads import SPAN, Head
from threadkeep.usage import Usage
from threadkeep.values import Json


class Ledger:
    """Collects the changes of one transaction. Runs are written once, at its end."""

    def __init__(self, runtime: Runtime, tx: Tx, head: Head) -> None:
        self.runtime, self.tx, self.head, self.now = runtime, tx, head, tx.now
        self.inputs: dict[int, bytes] = {}
        self.written: list[log.Entry] = []
        self._changed: dict[int, Run] = {}
        self._notes: list[tuple[int, audit.Note]] = []

    def touch(self, run: Run) -> None:
        self._changed[run.id] = run

    def note(self, run: Run, kind: str, **data: Json) -> None:
        self.touch(run)
        self._notes.append((run.number, (kind, data)))

    def lease(self, run: Run, owner: int | None) -> None:
        """Hold a run for `owner`. With none, give whoever may take it one lease's time to."""
        run.owner, run.due_at = owner, self.now + self.runtime.leases.micros
        self.touch(run)

    def spend(self, run: Run, usage: Usage) -> None:
        run.details.usage += usage
        self.head.usage = msgspec.json.encode(self.head.total_usage + usage)
        self.touch(run)

    def write(
        self, run: Run, message: Message | bytes, note: audit.Note, record: bytes | None = None
    ) -> None:
        """Append one of the run's messages to the log."""
        self._append(run, message, note, run.number, record)
        run.first, run.last = run.first or self.head.revision, self.head.revision

    def write_aside(self, run: Run, message: Message, note: audit.Note) -> None:
        """Append a message that is about the run, but not part of its turn."""
        self._append(run, message, note, None, None)

    def _append(
        self,
        run: Run,
        message: Message | bytes,
        note: audit.Note,
        author: int | None,
        record: bytes | None,
    ) -> None:
        head = self.head
        data = message if isinstance(message, bytes) else encode_message(message, self.now)
        log.append(self.tx, head, [data], run=author, record=record)
        id, stored = head.row_id(head.revision), decode_message(data)
        self.written.append(log.Entry(id, head.revision, stored, author, record, len(data)))
        digest = audit.digest(head.salt, data)
        self.note(run, note[0], **note[1], position=head.revision, message=digest)

    def actions(self, run: Run) -> list[Action]:
        return actions.of_run(self.tx, run.session, run.public_id)

    def save_action(self, run: Run, action: Action, kind: str, **data: Json) -> None:
        actions.save(self.tx, run.session, action)
        self.note(run, kind, **about(action), **data)

    def resolve(self, run: Run, action: Action, result: Message, kind: str, **data: Json) -> None:
        """Save a call's result. One whose outcome is unknown stays on the pending list."""
        if action.reported:
            actions.save(self.tx, run.session, action)
        else:
            actions.delete(self.tx, run.session, action)
        data["is_error"] = result.tool_results[0].is_error
        self.write(run, result, (kind, about(action) | data))

    def pause_or_queue(self, run: Run, left: list[Action]) -> None:
        """Let a run that nobody drives wait for its pending calls, or be taken up again."""
        state = actions.paused_state(left)
        if state is None:
            run.state = "queued"
            self.lease(run, None)
            return
        deadlines = [a.expires_at for a in left if a.state == "approval" and a.expires_at]
        run.owner, run.due_at = None, min(deadlines, default=None)
        self.touch(run)
        if run.state != state:
            run.state = state
            self.note(run, "run_paused", state=state)

    def deny_expired(self, run: Run) -> None:
        """Count the approvals that were left too long as denied."""
        if run.paused and run.overdue(self.now):
            for action in self.actions(run):
                if action.expired(self.now):
                    denial = action.result("Denied: nobody approved it in time.", is_error=True)
                    self.resolve(run, action, denial, "approval_expired")
            self.pause_or_queue(run, self.actions(run))

    def withdraw(self, run: Run) -> None:
        """Cancel a run that waits for approval, because its user has said something else."""
        for action in self.actions(run):
            if action.state == "approval":
                text = "Not run: the user sent a new message before this call was approved."
                self.resolve(run, action, action.result(text, is_error=True), "approval_withdrawn")
        self.finish(run, Outcome("cancelled", "A new message withdrew the pending approval."))

    def finish(self, run: Run, outcome: Outcome) -> None:
        """End a run. Each call without a result gets one, so that the next turn can follow."""
        if outcome.state != "succeeded":
            for action in self.actions(run):
                self._abandon(run, action)
            if run.owner is not None:
                self.tx.after_commit.append(partial(self.runtime.leases.revoke, run.id, run.owner))
        run.state, run.finished_at, run.owner, run.due_at = outcome.state, self.now, None, None
        run.details.outcome = outcome
        if not outcome.resumable:
            run.details.signature, run.details.choices = None, records.NO_CHOICES
        self.note(run, "run_finished", state=outcome.state, error=outcome.error or None)

    def _abandon(self, run: Run, action: Action) -> None:
        if action.state not in ("started", "unknown"):
            text = "This call was not carried out: its turn was cancelled."
        elif action.repeatable:
            text = "This call was interrupted. It is safe to make it again."
        else:
            text = UNKNOWN_OUTCOME.format(reason="its turn was interrupted")
            action = action.to("unknown", reported=True)
        self.resolve(run, action, action.result(text, is_error=True), "tool_abandoned")

    def flush(self) -> None:
        tx, head = self.tx, self.head
        for run in self._changed.values():
            records.save(tx, run, None if run.first else self.inputs.get(run.id))
        if self.written:
            tx.after_commit.append(partial(history.remember, self.runtime.db, head, self.written))
        if self._notes:
            rows = audit.append(tx, head, self.runtime.audit_key, self._notes)
            heads.save(tx, head)
            calls = [data for _, (kind, data) in self._notes if kind == "model_called"]
            usage_totals.record(tx, head.scope, head.id, [(c["model"], c["usage"]) for c in calls])
            tx.after_commit.append(
                lambda: self.runtime.publish(
                    head.id, lambda: [audit.to_event(head, *row) for row in rows]
                )
            )


def about(action: Action) -> dict[str, Json]:
    """How an event names a call."""
    return {"action": action.id, "digest": action.digest}


@contextmanager
def lock_run(runtime: Runtime, id: int) -> Iterator[tuple[Ledger, Run]]:
    with runtime.db.write() as tx:
        head, run = load_run(tx, id, lock=True)
        ledger = Ledger(runtime, tx, head)
        yield ledger, run
        ledger.flush()


def load_run(tx: Tx, id: int, *, lock: bool = False) -> tuple[Head, Run]:
    head, run = tx.together(heads.by_id(id // SPAN, lock=lock), records.by_id(id))
    if not (head and run):
        raise records.not_found(id)
    return Head(*head[0]), records.from_row(run[0])
