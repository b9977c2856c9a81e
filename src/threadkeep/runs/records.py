"""The stored record of a run, and of its command's receipt."""

import re
from functools import partial
from typing import Literal, TypeAlias, get_args

import msgspec
from msgspec import Struct, field

from threadkeep.db import Query, Row, Tx
from threadkeep.errors import NotFoundError
from threadkeep.models.base import ToolSpec
from threadkeep.runs.guard import lift_for_own_erasure
from threadkeep.scope import SessionKey
from threadkeep.sessions.heads import ID_BY_KEY, SPAN, Head
from threadkeep.usage import Usage
from threadkeep.values import Json

PausedState: TypeAlias = Literal["needs_approval", "needs_input", "needs_reconciliation"]
FinalState: TypeAlias = Literal["succeeded", "over_budget", "cancelled", "failed"]
RunState: TypeAlias = Literal["queued", "running", PausedState, FinalState]
ACTIVE_STATES = ("queued", "running")
OPEN_STATES = (*ACTIVE_STATES, *get_args(PausedState))


class Signature(Struct, frozen=True):
    """Digests of what an agent tells its model, to notice a change before a run resumes."""

    instructions: str
    tools: dict[str, str]
    output: str = ""

    def changes_since(self, before: "Signature") -> list[str]:
        changes = []
        if self.instructions != before.instructions:
            changes.append("the instructions changed")
        if self.output != before.output:
            changes.append("the output type changed")
        for name in sorted(self.tools.keys() | before.tools.keys()):
            if name not in before.tools:
                changes.append(f"the tool {name!r} was added")
            elif name not in self.tools:
                changes.append(f"the tool {name!r} was removed")
            elif self.tools[name] != before.tools[name]:
                changes.append(f"the tool {name!r} changed")
        return changes


class Outcome(Struct, frozen=True, omit_defaults=True):
    """How a run ended. `note` says why if it did not succeed, and `error` names the class."""

    state: FinalState
    note: str = ""
    error: str = ""
    resumable: bool = False
    """Whether repeating its command takes it up again, while the conversation has not moved on."""


class Choices(Struct, frozen=True, omit_defaults=True, kw_only=True):
    """What a turn has chosen for itself. It is kept with the run for as long as that may go on."""

    recall: bool | dict[str, Json] | None = None
    """On, off, or the recall options that differ from the agent's."""
    groups: tuple[str, ...] = ()
    """The groups that its caller carried."""
    withdraws: bool = False
    """Whether it cancels a run ahead that waits for an approval."""
    instructions: str = ""
    """Added to the agent's."""
    max_output_tokens: int | None = None
    output_schema: dict[str, Json] | None = None
    """For an agent with no output type. The answer is not checked against it."""
    model_settings: dict[str, Json] | None = None
    """Given to the model as its requests' `settings`."""
    client_tools: tuple[ToolSpec, ...] = ()
    """Tools that the caller runs. A call to one ends the run, and is left unanswered in the log."""
    continues: bool = False
    """Whether it goes on with the latest user message, and has none of its own."""
    stateless: bool = False
    """Whether any session of its user's may be an earlier version of its conversation."""


NO_CHOICES = Choices()


class Details(Struct, omit_defaults=True):
    """The fields of a run that no query filters by."""

    first_event: int
    command_id: str | None = None
    signature: Signature | None = None
    steps: int = 0
    usage: Usage = field(default_factory=Usage)
    outcome: Outcome | None = None
    choices: Choices = NO_CHOICES


class Run(Struct):
    """A row of `tk_runs`, which explains the fields."""

    id: int
    app: str
    agent: str
    state: RunState
    owner: int | None
    due_at: int | None
    created_at: int
    finished_at: int | None
    first: int
    last: int
    pruned: int
    details: Details

    @property
    def session(self) -> int:
        return self.id // SPAN

    @property
    def number(self) -> int:
        return self.id % SPAN

    @property
    def public_id(self) -> str:
        return public_id(self.id)

    @property
    def paused(self) -> bool:
        return self.state.startswith("needs_")

    def place_in_line(self) -> tuple[bool, int]:
        """The run whose turn has started comes first, then the rest as they came."""
        return not self.first, self.id

    def overdue(self, now: int) -> bool:
        return self.due_at is not None and self.due_at <= now

    def held(self, now: int) -> bool:
        """Whether a live process drives it, or waits to."""
        return self.owner is not None and not self.overdue(now)


def public_id(id: int) -> str:
    return f"run_{id // SPAN}_{id % SPAN}"


def parse_id(run_id: str) -> int:
    if not (match := re.fullmatch(r"run_([1-9][0-9]{0,8})_([1-9][0-9]{0,8})", str(run_id))):
        raise NotFoundError(f"There is no run {run_id!r}. A run id looks like 'run_12_3'.")
    return int(match[1]) * SPAN + int(match[2])


def not_found(id: int) -> NotFoundError:
    return NotFoundError(
        f"There is no run {public_id(id)}. It may have been pruned, or deleted with its session."
    )


COLUMNS = ", ".join(Run.__struct_fields__)
_encode = msgspec.json.Encoder().encode
_decode_details = msgspec.json.Decoder(Details).decode
_FIND = f"SELECT {COLUMNS} FROM tk_runs WHERE id = ?"
_OPEN = (
    f"SELECT {COLUMNS} FROM tk_runs {{use_open_runs_index}} WHERE finished_at IS NULL "
    f"AND id > {ID_BY_KEY} * {SPAN} AND id < ({ID_BY_KEY} + 1) * {SPAN}"
)


def from_row(row: Row) -> Run:
    return Run(*row[:-1], _decode_details(row[-1]))  # type: ignore[call-arg]


def by_id(id: int) -> Query:
    return _FIND, (id,)


def open_in(key: SessionKey) -> Query:
    """The query for a session's unfinished runs."""
    return _OPEN, (key.scope.app, key.scope.user, key.name) * 2


def in_line(rows: list[Row]) -> list[Run]:
    return sorted(map(from_row, rows), key=Run.place_in_line)


def open_runs(tx: Tx, head: Head) -> list[Run]:
    """A session's unfinished runs, in line."""
    return in_line(tx.all(*open_in(SessionKey(head.scope, head.name or ""))))


def save(tx: Tx, run: Run, input: bytes | None = None) -> None:
    """Write a new or changed run. Its `input` stays until its turn has started."""
    tx.run(
        f"INSERT INTO tk_runs ({COLUMNS}, input) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) "
        "ON CONFLICT (id) DO UPDATE SET state = excluded.state, owner = excluded.owner, "
        "due_at = excluded.due_at, finished_at = excluded.finished_at, first = excluded.first, "
        "last = excluded.last, details = excluded.details, "
        "input = CASE WHEN excluded.first = 0 THEN tk_runs.input END",
        (*msgspec.structs.astuple(run)[:-1], _encode(run.details), input),
    )


def read_input(tx: Tx, run: Run) -> bytes | None:
    message: bytes | None = tx.value("SELECT input FROM tk_runs WHERE id = ?", (run.id,))
    return message


def receipt_of(key: SessionKey, command_id: str) -> Query:
    """The query for the digest of the request that used `command_id`, and the id of its run."""
    return (
        f"SELECT digest, run FROM tk_commands WHERE session = {ID_BY_KEY} AND command_id = ?",
        (key.scope.app, key.scope.user, key.name, command_id),
    )


def save_receipt(tx: Tx, run: Run, command_id: str, digest: str) -> None:
    tx.run(
        "INSERT INTO tk_commands (session, command_id, digest, run) VALUES (?, ?, ?, ?)",
        (run.session, command_id, digest, run.id),
    )


def delete_all(tx: Tx, head: Head) -> None:
    """Erase a session's runs, receipts, pending calls and audit chain. Their owners are fenced."""
    tx.after_commit.append(partial(lift_for_own_erasure, tx.location, head.id))
    for table in ("tk_runs", "tk_events"):
        tx.run(f"DELETE FROM {table} WHERE id BETWEEN ? AND ?", head.id_range)
    for table in ("tk_commands", "tk_actions"):
        tx.run(f"DELETE FROM {table} WHERE session = ?", (head.id,))
