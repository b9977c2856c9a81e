"""What the agent loop writes its steps to. The log is the checkpoint."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from msgspec import Struct

from threadkeep.db import Tx
from threadkeep.errors import ConfigError, LeaseLostError
from threadkeep.messages import Message
from threadkeep.runs import actions, audit, records
from threadkeep.runs.actions import Action
from threadkeep.runs.ledger import Ledger, lock_run
from threadkeep.runs.records import Choices, Outcome, Run
from threadkeep.sessions import log
from threadkeep.sessions.foreign import ForeignHistory, ListLog, MessageLog, encode_item
from threadkeep.sessions.heads import Head
from threadkeep.sessions.history import History, StoredHistory
from threadkeep.sessions.log import Entry
from threadkeep.threads import Cancellation
from threadkeep.usage import Usage

_ACTION_EVENTS = {
    "approval": "approval_requested",
    "ready": "tool_queued",
    "started": "tool_started",
    "input": "input_requested",
}


class Step(Struct, kw_only=True):
    """What one commit saves, in this order."""

    usage: Usage | None = None
    notes: Sequence[audit.Note] = ()
    response: Message | None = None
    record: bytes | None = None
    after_erasure: Callable[[bytes], bytes] | None = None
    """Mends the record, if something in the session has been erased since the last commit."""
    results: Sequence[tuple[Action, Message]] = ()
    actions: Sequence[Action] = ()
    outcome: Outcome | None = None
    also: Sequence[Callable[[Tx, Head, Run], object]] = ()
    """Further writes, for a run in the database, that must commit with the step."""
    unless_saved: Action | None = None
    """Skip the step if this call's ending is stored: a commit that raised may have gone through."""


class Journal(ABC):
    """One run, as its driver sees it."""

    patience = 0.0
    """For how many seconds a tool's result is offered again to a database that is down."""

    def __init__(
        self,
        run_id: str,
        salt: bytes,
        first: int,
        steps: int,
        open_calls: list[Action],
        choices: Choices,
    ) -> None:
        self.run_id, self.salt, self.steps, self.choices = run_id, salt, steps, choices
        self.first = first
        """The position of the user's message."""
        self.actions = {action.id: action for action in open_calls}
        self.cancellation = Cancellation()

    @property
    @abstractmethod
    def history(self) -> History:
        """The conversation as of the last commit."""

    @property
    @abstractmethod
    def session_usage(self) -> Usage: ...

    @abstractmethod
    def now(self) -> int:
        """The time of the last commit, by the clock that deadlines use."""

    @abstractmethod
    def entries(self) -> list[Entry]:
        """The run's own messages."""

    @abstractmethod
    def unsettled(self) -> list[Action]:
        """The calls whose outcome is unknown."""

    def foreign_messages(self) -> list[Message]:
        """The whole conversation, if it is a caller's list, which records no pending calls."""
        return []

    @abstractmethod
    def pause(self) -> bool:
        """Wait for the pending calls. False if they were all decided meanwhile."""

    @abstractmethod
    def _write(self, step: Step) -> None: ...

    def commit(self, step: Step) -> None:
        self._write(step)
        self.steps += step.record is not None
        for action, _ in step.results:
            self.actions.pop(action.id, None)
        self.actions.update((action.id, action) for action in step.actions)


class DurableJournal(Journal):
    """A run in the database. Each write first checks that the run is still this owner's."""

    def __init__(self, ledger: Ledger, run: Run, owner: int, open_calls: list[Action]) -> None:
        salt, details = ledger.head.salt, run.details
        super().__init__(run.public_id, salt, run.first, details.steps, open_calls, details.choices)
        self.runtime, self.owner = ledger.runtime, owner
        self.patience = self.runtime.leases.micros / 1e6
        self._written: list[Entry] = []
        self._observe(ledger, run)

    @property
    def history(self) -> History:
        return StoredHistory(self.runtime.db, self.head)

    @property
    def session_usage(self) -> Usage:
        return self.head.total_usage

    def now(self) -> int:
        return self._now

    def entries(self) -> list[Entry]:
        run = self.run
        if [entry.position for entry in self._written] == [*range(run.first, run.last + 1)]:
            return self._written
        return run_entries(self.history, run)

    def unsettled(self) -> list[Action]:
        with self.runtime.db.read() as tx:
            own = [a for a in actions.of_session(tx, self.head.id) if a.state == "unknown"]
            return own + (actions.unsettled_beside(tx, self.head) if self.choices.stateless else [])

    def pause(self) -> bool:
        with lock_run(self.runtime, self.run.id) as (ledger, run):
            self._check_owner(run)
            left = ledger.actions(run)
            if paused := any(action.waiting for action in left):
                ledger.pause_or_queue(run, left)
                # No worker takes a turn behind a paused one, so that turn could not do this itself.
                if run.state == "needs_approval" and any(
                    behind.details.choices.withdraws
                    for behind in records.open_runs(ledger.tx, ledger.head)[1:]
                ):
                    ledger.withdraw(run)
        self._observe(ledger, run)
        self.actions = {action.id: action for action in left}
        return paused

    def _write(self, step: Step) -> None:
        with lock_run(self.runtime, self.run.id) as (ledger, run):
            self._check_owner(run)
            ledger.lease(run, self.owner)
            if step.unless_saved is not None and step.unless_saved not in ledger.actions(run):
                step = Step()
            if step.usage is not None:
                ledger.spend(run, step.usage)
            for kind, data in step.notes:
                ledger.note(run, kind, **data)
            if step.response is not None:
                record = step.record
                if record and step.after_erasure and ledger.head.epoch != self.head.epoch:
                    record = step.after_erasure(record)
                note = ("model_responded", {"context": record and audit.digest(self.salt, record)})
                ledger.write(run, step.response, note, record)
                run.details.steps += record is not None
            for action, result in step.results:
                ledger.resolve(run, action, result, "tool_finished")
            for action in step.actions:
                ledger.save_action(run, action, _ACTION_EVENTS[action.state], tool=action.call.name)
            if step.outcome is not None:
                ledger.finish(run, step.outcome)
            for write in step.also:
                write(ledger.tx, ledger.head, run)
        self._observe(ledger, run)

    def _observe(self, ledger: Ledger, run: Run) -> None:
        self.head, self.run, self._now = ledger.head, run, ledger.now
        self._written += [entry for entry in ledger.written if entry.run == run.number]

    def _check_owner(self, run: Run) -> None:
        if run.owner != self.owner:
            raise self.lease_lost()

    def lease_lost(self) -> LeaseLostError:
        error = LeaseLostError(
            f"This process stalled past its lease, and another took over {self.run_id}. "
            "Nothing more was written from here. Reopen the run by its id to see how it went."
        )
        error.run_id = self.run_id
        return error


def run_entries(history: History, run: Run) -> list[Entry]:
    if not run.first:
        return []
    entries = log.standing(history.read(run.first - 1, run.last))
    return [entry for entry in entries if entry.run == run.number]


class PlainJournal(Journal):
    """A run on a `MessageLog`. Its messages are saved, and the rest lives only in memory."""

    def __init__(self, messages: MessageLog, message: Message, choices: Choices) -> None:
        self._log, self._revision = messages, messages.revision()
        run_id = f"run_{os.urandom(8).hex()}"
        super().__init__(run_id, os.urandom(16), self._revision + 1, 0, [], choices)
        self._unsettled: list[Action] = []
        self.usage = Usage()
        self.outcome: Outcome | None = None
        self._append([encode_item(message)])

    @property
    def history(self) -> ForeignHistory:
        return ForeignHistory(self._log, self._revision)

    @property
    def session_usage(self) -> Usage:
        return self.usage

    def now(self) -> int:
        return 0

    def entries(self) -> list[Entry]:
        return self.history.read(self.first - 1, self._revision)

    def unsettled(self) -> list[Action]:
        return [*self._unsettled]

    def foreign_messages(self) -> list[Message]:
        in_memory = isinstance(self._log, ListLog)
        return [entry.message for entry in self.history.read(0, self._revision * in_memory)]

    def pause(self) -> bool:
        tools = ", ".join(repr(action.call.name) for action in self.actions.values())
        raise ConfigError(
            f"The call to {tools} has to wait for a person, and only a session of a Store can "
            "wait. Pass session=store.session(...)."
        )

    def _write(self, step: Step) -> None:
        items = [] if step.response is None else [encode_item(step.response, step.record)]
        self._append(items + [encode_item(result) for _, result in step.results])
        self._unsettled += [action for action, _ in step.results if action.reported]
        self.usage += step.usage or Usage()
        self.outcome = step.outcome

    def _append(self, items: list[bytes]) -> None:
        if items:
            self._log.append(items, self._revision)
            self._revision += len(items)
