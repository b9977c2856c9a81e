"""Tool calls whose outcome is not in the log yet.

    approval --approve--> ready --> started --> (the result is saved, and the action goes)
                            ^        |   |
                            |  crash |   +--the tool asks--> input
                            +retry-- unknown

A denial, an answer or a supplied result is saved as the call's result.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct

from threadkeep.db import Row, Tx
from threadkeep.db.views import SESSIONS
from threadkeep.messages import Message, ToolCall, ToolResult
from threadkeep.runs.records import PausedState
from threadkeep.scope import Scope
from threadkeep.sessions import heads
from threadkeep.sessions.heads import Head
from threadkeep.values import Json, from_micros

ActionState: TypeAlias = Literal["approval", "ready", "started", "input", "unknown"]
PendingKind: TypeAlias = Literal["approval", "input", "reconciliation"]

UNKNOWN_OUTCOME = (
    "The outcome of this call is unknown: {reason}. It may or may not have taken effect. "
    "Do not repeat it; tell the user that it needs checking."
)

CHECKED = "The earlier call to {name!r} ({id}) was checked"

# Most urgent first.
_WAITS: dict[ActionState, tuple[PausedState, PendingKind]] = {
    "unknown": ("needs_reconciliation", "reconciliation"),
    "approval": ("needs_approval", "approval"),
    "input": ("needs_input", "input"),
}


class Action(Struct, frozen=True, omit_defaults=True):
    id: str
    run_id: str
    call: ToolCall
    digest: str
    """Of the tool's name and its arguments as the tool would receive them."""
    state: ActionState
    repeatable: bool = False
    question: str | None = None
    expires_at: int | None = None
    reported: bool = False
    """The model was told that the outcome is unknown, so the run no longer waits for it."""
    salt: bytes | None = None
    """That of the session that it was copied from, with which its digest was made."""

    @property
    def may_take_effect(self) -> bool:
        """Whether it has side effects, and is running or about to without anyone's say."""
        return self.state in ("ready", "started") and not self.repeatable

    @property
    def unsettled(self) -> bool:
        """Whether it may have taken effect, or be about to, and has no result."""
        return self.state == "unknown" or self.may_take_effect

    @property
    def waiting(self) -> bool:
        """Whether only the host or the user can move it on."""
        return self.state in _WAITS

    def expired(self, now: int) -> bool:
        return self.state == "approval" and self.expires_at is not None and self.expires_at <= now

    def to(self, state: ActionState, **changes: object) -> "Action":
        return msgspec.structs.replace(self, state=state, **changes)

    def result(self, content: Json, *, is_error: bool = False) -> Message:
        return Message("tool", parts=[ToolResult(self.call.id, content, self.call.name, is_error)])

    def pending(self) -> "PendingAction":
        deadline = self.expires_at if self.state == "approval" else None
        return PendingAction(
            self.id,
            _WAITS[self.state][1],
            self.run_id,
            self.call.name,
            self.call.arguments,
            self.call.id,
            self.digest,
            self.question,
            None if deadline is None else from_micros(deadline),
        )


class PendingAction(Struct, frozen=True):
    """A tool call that waits for an approval, an answer, or word of how it ended."""

    id: str
    kind: PendingKind
    run_id: str
    tool: str
    arguments: dict[str, Json] | str
    call_id: str
    digest: str
    question: str | None = None
    expires_at: datetime | None = None


def paused_state(actions: Iterable[Action]) -> PausedState | None:
    """What a run with these actions waits for, if anything."""
    states = {action.state for action in actions}
    return next((paused for state, (paused, _) in _WAITS.items() if state in states), None)


_decode = msgspec.json.Decoder(Action).decode


def of_session(tx: Tx, session: int) -> list[Action]:
    rows = tx.all("SELECT body FROM tk_actions WHERE session = ? ORDER BY id", (session,))
    return [_decode(body) for (body,) in rows]


def of_run(tx: Tx, session: int, run_id: str) -> list[Action]:
    """The calls that a run must finish before it asks the model again."""
    return [a for a in of_session(tx, session) if a.run_id == run_id and not a.reported]


def unsettled_beside(tx: Tx, head: Head) -> list[Action]:
    """The calls that may have taken effect in the user's other sessions, each with its salt.

    Copies are left out, so that settling a call where it was made is enough.
    """
    found = []
    for session in {row[0] for row in sessions_with_any(tx, head.scope, 0)} - {head.id}:
        if other := heads.find_by_id(tx, session):
            calls = (action for action in of_session(tx, session) if action.salt is None)
            found += [call.to(call.state, salt=other.salt) for call in calls if call.unsettled]
    return found


def save(tx: Tx, session: int, action: Action) -> None:
    tx.run(
        "INSERT INTO tk_actions (session, id, body) VALUES (?, ?, ?) "
        "ON CONFLICT (session, id) DO UPDATE SET body = excluded.body",
        (session, action.id, msgspec.json.encode(action)),
    )


def delete(tx: Tx, session: int, action: Action) -> None:
    tx.run("DELETE FROM tk_actions WHERE session = ? AND id = ?", (session, action.id))


def sessions_with_any(tx: Tx, scope: Scope, after: int) -> list[Row]:
    """The id, name and user of the sessions that have actions: a user's, or the whole app's."""
    owner, params = ("AND user_id = ?", [scope.user]) if scope.user else ("", [])
    return tx.all(
        f"SELECT DISTINCT session, name, user_id FROM tk_actions CROSS JOIN {SESSIONS} s "
        f"WHERE s.id = session AND session > ? AND app = ? {owner} ORDER BY session",
        (after, scope.app, *params),
    )


def count_approvals(tx: Tx, app: str) -> int:
    """How many calls in an app wait for an approval that has not expired."""
    sql = f"SELECT body FROM tk_actions CROSS JOIN {SESSIONS} s WHERE s.id = session AND app = ?"
    found = (msgspec.json.decode(body, type=Action) for (body,) in tx.all(sql, (app,)))
    return sum(action.state == "approval" and not action.expired(tx.now) for action in found)
