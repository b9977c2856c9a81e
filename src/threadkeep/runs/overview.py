"""Looks at runs without touching them, and prunes old ones."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from threadkeep.db import Database, Tx, marks
from threadkeep.db.views import SESSIONS
from threadkeep.messages import ToolCall
from threadkeep.pages import Page, fetch_size, page_of, read_cursor
from threadkeep.runs import actions, expiry, records
from threadkeep.runs.actions import PendingAction
from threadkeep.runs.records import Run, RunState, Signature
from threadkeep.sessions import heads
from threadkeep.sessions.heads import SPAN, Head
from threadkeep.usage import Usage
from threadkeep.values import from_micros

_PRUNE_BATCH = 500
_RUN_COLUMNS = ", ".join(f"r.{column}" for column in Run.__struct_fields__)


class RunInfo(Struct, frozen=True):
    """A run's stored record. `stranded` means that it could go on, but no process drives it."""

    id: str
    session_id: str
    user: str | None
    agent: str
    state: RunState
    command_id: str | None
    created_at: datetime
    finished_at: datetime | None
    usage: Usage
    error: str | None
    stranded: bool
    first_position: int | None
    last_position: int | None
    note: str | None = None
    """Why it ended, if it did not succeed."""
    resumable: bool = False
    """Whether it can be resumed although it has ended, while no other turn has followed it."""


class SessionStatus(Struct, frozen=True):
    """Whether a new turn would have to wait, and for what.

    `state` and `run_id` are those of the first unfinished run, and `queued` counts the rest.
    """

    busy: bool = False
    state: RunState | None = None
    run_id: str | None = None
    queued: int = 0
    pending: tuple[PendingAction, ...] = ()


def describe(run: Run, session_id: str, user: str, now: int) -> RunInfo:
    outcome = run.details.outcome
    return RunInfo(
        run.public_id,
        session_id,
        user or None,
        run.agent,
        run.state,
        run.details.command_id,
        from_micros(run.created_at),
        None if run.finished_at is None else from_micros(run.finished_at),
        run.details.usage,
        outcome.note if outcome and outcome.error else None,
        run.overdue(now),
        run.first or None,
        run.last or None,
        (outcome and outcome.note) or None,
        bool(outcome and outcome.resumable),
    )


def pending(tx: Tx, session: int, run_id: str | None = None) -> tuple[PendingAction, ...]:
    return tuple(
        action.pending()
        for action in actions.of_session(tx, session)
        if action.waiting and run_id in (None, action.run_id) and not action.expired(tx.now)
    )


def status(tx: Tx, head: Head) -> SessionStatus:
    line, waiting = records.open_runs(tx, head), pending(tx, head.id)
    if not line:
        return SessionStatus(pending=waiting)
    still_paused = line[0].paused and any(call.run_id == line[0].public_id for call in waiting)
    busy = still_paused or any(not run.overdue(tx.now) for run in line)
    return SessionStatus(busy, line[0].state, line[0].public_id, len(line) - 1, waiting)


class RunFilter(Struct, frozen=True):
    app: str
    user: str | None = None
    session: Head | None = None
    state: RunState | None = None
    unfinished: bool = False


def list_runs(tx: Tx, wanted: RunFilter, limit: int | None, after: str | None) -> Page[RunInfo]:
    """Runs, the newest first."""
    where: list[str] = ["s.app = ?", "r.pruned = 0"]
    params: list[object] = [wanted.app]
    is_open = wanted.unfinished or wanted.state in records.OPEN_STATES
    if is_open:
        where.append("r.finished_at IS NULL")
    for column, value in (("s.user_id", wanted.user), ("r.state", wanted.state)):
        if value is not None:
            where.append(f"{column} = ?")
            params.append(value)
    if wanted.session is not None:
        where.append("r.id BETWEEN ? AND ?")
        params += wanted.session.id_range
    elif wanted.user is not None and not is_open:
        where.append(f"r.id > s.id * {SPAN} AND r.id < (s.id + 1) * {SPAN}")
    elif not is_open:
        where.append("r.app = ?")
        params.append(wanted.app)
    if after is not None:
        where.append("(r.created_at, r.id) < (?, ?)")
        params += read_cursor(after, tuple[int, int])
    # A session's runs are numbered in order of time, and its range of ids needs no sorting.
    order = "r.id DESC" if wanted.session else "r.created_at DESC, r.id DESC"
    index = "{use_open_runs_index}" if is_open else ""
    rows = tx.all(
        f"SELECT s.name, s.user_id, {_RUN_COLUMNS} FROM tk_runs AS r {index} "
        f"JOIN {SESSIONS} s ON s.id = r.id / {SPAN} WHERE {' AND '.join(where)} "
        f"ORDER BY {order} LIMIT ?",
        (*params, fetch_size(limit)),
    )
    return page_of(
        [(records.from_row(row[2:]), row[0], row[1]) for row in rows],
        limit,
        lambda row: describe(row[0], row[1], row[2], tx.now),
        lambda row: (row[0].created_at, row[0].id),
    )


def stopped_short(tx: Tx, head: Head, numbers: Sequence[int]) -> list[RunInfo]:
    """Those of a session's runs with these numbers that have ended without an answer."""
    if not numbers:
        return []
    rows = tx.all(
        f"SELECT {records.COLUMNS} FROM tk_runs WHERE id BETWEEN ? AND ? AND pruned = 0 "
        "AND finished_at IS NOT NULL AND state <> 'succeeded'",
        (head.row_id(min(numbers)), head.row_id(max(numbers))),
    )
    return [describe(records.from_row(row), head.name or "", head.user_id, tx.now) for row in rows]


def unattended(tx: Tx, wanted: RunFilter) -> list[tuple[RunInfo, Signature | None]]:
    """The runs that could go on and that no process holds, each with the agent that began it."""
    rows = tx.all(
        f"SELECT s.name, s.user_id, {_RUN_COLUMNS} FROM tk_runs AS r {{use_open_runs_index}} "
        f"JOIN {SESSIONS} s ON s.id = r.id / {SPAN} WHERE r.finished_at IS NULL AND s.app = ? "
        "AND r.state IN ('queued', 'running') AND (r.owner IS NULL OR r.due_at <= ?) ORDER BY r.id",
        (wanted.app, tx.now),
    )
    found = ((row[0], row[1], records.from_row(row[2:])) for row in rows)
    return [
        (describe(run, name, user, tx.now), run.details.signature)
        for name, user, run in found
        if wanted.user in (None, user) and (not wanted.session or wanted.session.id == run.session)
    ]


def erase_text(tx: Tx, head: Head) -> None:
    """Erase what the finished runs of a locked session hold of its conversation.

    A call whose outcome is unknown keeps its digest, so it is still not made again.
    """
    in_session = "WHERE id BETWEEN ? AND ?"
    # A turn that was cancelled before it began still holds its message.
    tx.run(f"UPDATE tk_runs SET input = NULL {in_session} AND input IS NOT NULL", head.id_range)
    sql = f"SELECT {records.COLUMNS} FROM tk_runs {in_session} AND state <> 'succeeded'"
    for run in map(records.from_row, tx.all(sql, head.id_range)):
        expiry.erase_error(tx, run)
    for action in actions.of_session(tx, head.id):
        call = ToolCall(action.call.name, "[erased]", action.call.id)
        actions.save(tx, head.id, replace(action, call=call))


def prune(db: Database, app: str, age_micros: int) -> int:
    """Remove runs that finished long ago, unless one of their calls is still unsettled."""
    count = after = 0
    while True:
        with db.write() as tx:
            old = "FROM tk_runs WHERE app = ? AND pruned = 0 AND finished_at <= ?"
            params = (app, tx.now - age_micros)
            sql = f"SELECT id {old} AND id > ? ORDER BY id LIMIT ?"
            if not (ids := [id for (id,) in tx.all(sql, (*params, after, _PRUNE_BATCH))]):
                return count
            after = ids[-1]
            # A run is reopened under its session's lock. So take that, then look again.
            locked = heads.lock_free(tx, sorted({id // SPAN for id in ids}))
            still = tx.all(f"SELECT id {old} AND id IN ({marks(ids)})", (*params, *ids))
            count += _prune(tx, [id for (id,) in still if id // SPAN in locked])


def _prune(tx: Tx, ids: list[int]) -> int:
    sessions = sorted({id // SPAN for id in ids})
    unsettled = {a.run_id for session in sessions for a in actions.of_session(tx, session)}
    ids = [id for id in ids if records.public_id(id) not in unsettled]
    if ids:
        tx.run(f"UPDATE tk_runs SET pruned = 1, input = NULL WHERE id IN ({marks(ids)})", ids)
        tx.run(
            f"DELETE FROM tk_runs WHERE id IN ({marks(ids)}) AND id NOT IN "
            f"(SELECT run FROM tk_commands WHERE session IN ({marks(sessions)}))",
            (*ids, *sessions),
        )
    return len(ids)


def count_open(tx: Tx, app: str) -> dict[str, int]:
    """How many unfinished runs an app has in each state."""
    source = "FROM tk_runs {use_open_runs_index} WHERE finished_at IS NULL AND app = ?"
    return dict(tx.all(f"SELECT state, count(*) {source} GROUP BY state", (app,)))
