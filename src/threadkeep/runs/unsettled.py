"""Calls whose outcome is unknown, in copies of their session. No copy may make them again.

A fork or a saved file carries them along. A copy of the messages alone shows them.
"""

from collections.abc import Iterable, Sequence

import msgspec
from msgspec.structs import replace

from threadkeep.db import Tx
from threadkeep.messages import Message, ToolCall, ToolResult
from threadkeep.runs import actions
from threadkeep.runs.actions import CHECKED, UNKNOWN_OUTCOME, Action
from threadkeep.runs.audit import digest
from threadkeep.runs.ledger import Ledger, load_run
from threadkeep.runs.records import Details, Outcome, Run
from threadkeep.runs.runtime import Runtime
from threadkeep.sessions import log
from threadkeep.sessions.formats.saved import SavedCall
from threadkeep.sessions.heads import Head
from threadkeep.sessions.history import NO_RESULT

_COPIED = Outcome("cancelled", "It holds calls that were unsettled when the session was copied.")
_UNKNOWN = (UNKNOWN_OUTCOME.partition("{")[0], NO_RESULT)
_CHECKED = CHECKED.partition("{")[0]
_LOOK_BACK = 256
"""How far before its result a call is looked for, if the two are appended separately."""


def of_session(tx: Tx, head: Head) -> list[SavedCall]:
    """The calls that may have taken effect, or be about to, with no result that a copy gets."""
    return [
        SavedCall(action.call, action.digest, action.salt or head.salt)
        for action in actions.of_session(tx, head.id)
        if action.unsettled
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


def adopt(runtime: Runtime, tx: Tx, head: Head, new: Sequence[Message]) -> None:
    """Make the calls pending that the messages just appended to `head` show as unknown."""
    if words := [m for m in new if m.role == "system" and m.text.startswith(_CHECKED)]:
        for action in actions.of_session(tx, head.id):
            if action.salt and any(settles(word, action.call) for word in words):
                actions.delete(tx, head.id, action)
    ids = {result.call_id for m in new for result in m.tool_results if _is_unknown(result)}
    if ids := ids and ids - {action.call.id for action in actions.of_session(tx, head.id)}:
        before = log.read_last(tx, head, _LOOK_BACK, head.revision - len(new))
        shown = shown_in([*(entry.message for entry in before), *new])
        calls = {_digest(head.salt, call): call for call in shown if call.id in ids}
        carry(runtime, tx, head, [SavedCall(call, key, head.salt) for key, call in calls.items()])


def fingerprint(tool: str, arguments: bytes) -> bytes:
    """What a call's digest is made of."""
    return b"%b:%b" % (tool.encode(), arguments)


def _digest(salt: bytes, call: ToolCall) -> str:
    return digest(salt, fingerprint(call.name, msgspec.json.encode(call.arguments, order="sorted")))


def _is_unknown(result: ToolResult) -> bool:
    return isinstance(result.content, str) and result.content.startswith(_UNKNOWN)


def cancel_copied(runtime: Runtime, tx: Tx, run_id: int, outcome: Outcome) -> None:
    """End the copy of a run that was queued or running: the original may have carried it on."""
    head, run = load_run(tx, run_id, lock=True)
    ledger, run.owner = Ledger(runtime, tx, head), None
    for action in ledger.actions(run):
        if action.may_take_effect:  # Even one that had not begun may have, since.
            actions.save(tx, head.id, action.to("started"))
    ledger.finish(run, outcome)
    ledger.flush()


def shown_in(messages: Sequence[Message]) -> list[ToolCall]:
    """The calls whose result says that their outcome is unknown, and that nobody has checked."""
    calls: dict[str, ToolCall] = {}
    unknown: list[ToolCall] = []
    for message in messages:
        calls.update((call.id, call) for call in message.tool_calls)
        for result in message.tool_results:
            if _is_unknown(result) and result.call_id in calls:
                unknown.append(calls[result.call_id])
        if unknown:
            unknown = [call for call in unknown if not settles(message, call)]
    return unknown


def settles(message: Message, call: ToolCall) -> bool:
    """Whether a message is the host's word on how the call ended."""
    return message.role == "system" and CHECKED.format(name=call.name, id=call.id) in message.text
