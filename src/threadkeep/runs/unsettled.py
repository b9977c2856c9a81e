"""Calls whose outcome is unknown, in copies of their session. No copy may make them again.

A fork or a saved file carries them along. A copy of the messages alone still shows them.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from threadkeep.db import Tx
from threadkeep.messages import Message, ToolCall
from threadkeep.runs import actions
from threadkeep.runs.actions import CHECKED, UNKNOWN_OUTCOME, Action
from threadkeep.runs.ledger import Ledger
from threadkeep.runs.records import Details, Outcome, Run
from threadkeep.runs.runtime import Runtime
from threadkeep.sessions.formats.saved import SavedCall
from threadkeep.sessions.heads import Head
from threadkeep.sessions.history import NO_RESULT

_COPIED = Outcome("cancelled", "It holds calls that were unsettled when the session was copied.")
_UNKNOWN = (UNKNOWN_OUTCOME.partition("{")[0], NO_RESULT)


def of_session(tx: Tx, head: Head) -> list[SavedCall]:
    """The calls that may have taken effect, or be about to, with no result that a copy gets."""
    return [
        SavedCall(action.call, action.digest, action.salt or head.salt)
        for action in actions.of_session(tx, head.id)
        if action.state == "unknown" or action.may_take_effect
    ]


def carry(runtime: Runtime, tx: Tx, head: Head, calls: Iterable[SavedCall]) -> None:
    """Make calls pending in a locked copy. They get a run of their own, to be settled through."""
    known = {action.digest for action in actions.of_session(tx, head.id)}
    if not (calls := [call for call in calls if call.digest not in known]):
        return
    head.runs += 1
    ledger, details = Ledger(runtime, tx, head), Details(head.events + 1)
    id = head.row_id(head.runs)
    run = Run(id, head.app, "copy", "queued", None, None, tx.now, None, 0, 0, 0, details)
    for index, saved in enumerate(calls):
        action = Action(
            f"{run.public_id}_0_{index:03}", run.public_id, saved.call, saved.digest, "unknown"
        )
        ledger.save_action(run, replace(action, reported=True, salt=saved.salt), "tool_copied")
    ledger.finish(run, _COPIED)
    ledger.flush()


def shown_in(messages: Sequence[Message]) -> list[ToolCall]:
    """The calls whose result says that their outcome is unknown, and that nobody has checked."""
    calls: dict[str, ToolCall] = {}
    unknown: list[ToolCall] = []
    for message in messages:
        calls.update((call.id, call) for call in message.tool_calls)
        for result in message.tool_results:
            told = isinstance(result.content, str) and result.content.startswith(_UNKNOWN)
            if told and result.call_id in calls:
                unknown.append(calls[result.call_id])
        if unknown:
            unknown = [call for call in unknown if not settles(message, call)]
    return unknown


def settles(message: Message, call: ToolCall) -> bool:
    """Whether a message is the host's word on how the call ended."""
    return message.role == "system" and CHECKED.format(name=call.name, id=call.id) in message.text
