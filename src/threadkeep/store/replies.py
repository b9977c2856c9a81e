"""The answer to a turn, put together from its run and its messages."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from threadkeep.context import ContextReport, Review
from threadkeep.context.report import reviews
from threadkeep.hits import Hit
from threadkeep.messages import Message, ToolResult
from threadkeep.models.base import Citable
from threadkeep.recall.refs import References
from threadkeep.runs import overview
from threadkeep.runs.actions import PendingAction
from threadkeep.runs.journal import run_entries
from threadkeep.runs.ledger import load_run
from threadkeep.runs.records import Outcome, RunState
from threadkeep.sessions.history import StoredHistory
from threadkeep.sessions.log import Entry
from threadkeep.store.resources import Resources
from threadkeep.usage import Usage


class Reply(Struct, frozen=True, kw_only=True):
    """The result of an agent's turn: its answer and sources, or why it failed or waits.

    `text` is the model's answer if `state` is "succeeded". Otherwise it is the question that the
    run waits on, or a sentence on what happened.
    """

    text: str
    state: RunState
    run_id: str
    usage: Usage
    messages: list[Message]
    """The turn's own messages, from the user's to the answer."""
    sources: list[Hit]
    """The relevant evidence in the request, best first, then whatever else the answer cites."""
    citations: list[Citable]
    """The same, each with the `number` that the text cites it by."""
    grounded: bool
    """Whether a grounded agent's answer cites evidence that holds, and nothing else."""
    context: ContextReport
    """What the last model call was sent. It has no rows if there was no call."""
    pending: list[PendingAction]
    error: str | None = None
    """For a failed run, the name of the error's class."""
    output: Any = None
    """The answer as the agent's `output` type, if it has one."""

    @property
    def tool_results(self) -> list[ToolResult]:
        """What each tool that ran in this turn returned, in order."""
        return [result for message in self.messages for result in message.tool_results]

    def __str__(self) -> str:
        return self.text


def make_reply(
    run_id: str,
    state: RunState,
    outcome: Outcome | None,
    usage: Usage,
    entries: Sequence[Entry],
    seen: Review,
    pending: Sequence[PendingAction] = (),
) -> Reply:
    messages = [entry.message for entry in entries]
    if state == "succeeded":
        text = next((m.text for m in reversed(messages) if m.role == "assistant"), "[erased]")
    elif outcome is not None:
        text = outcome.note
    else:
        text = "\n".join(
            action.question or f"The call to {action.tool!r} needs {action.kind}."
            for action in pending
        )
    return Reply(
        text=text,
        state=state,
        run_id=run_id,
        usage=usage,
        messages=messages,
        sources=[citable.hit for citable in seen.citations],
        citations=seen.citations,
        grounded=seen.grounded,
        context=seen.report,
        pending=list(pending),
        error=(outcome and outcome.error) or None,
    )


def read_reply(resources: Resources, run_id: int, groups: tuple[str, ...] = ()) -> Reply:
    """The reply of a stored run, as it stands, for a reader who carries these groups."""
    with resources.db.read() as tx:
        head, run = load_run(tx, run_id)
        pending = overview.pending(tx, head.id, run.public_id)
    history = StoredHistory(resources.db, head)
    entries = run_entries(history, run)
    responses = [
        entry for entry in entries if entry.record
    ] or entries  # Version 1's refusals have none.
    references = References(lambda: resources.index, replace(head.scope, carried=groups))
    seen = reviews(history, responses[-1:], references)[0] if responses else Review()
    details = run.details
    return make_reply(
        run.public_id, run.state, details.outcome, details.usage, entries, seen, pending
    )
