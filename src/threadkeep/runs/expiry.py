"""Erases what the runs of an expired conversation hold of it. Their audit and receipts stay."""

from msgspec.structs import replace

from threadkeep.db import Tx
from threadkeep.errors import RunAbandonedError
from threadkeep.runs import records
from threadkeep.runs.ledger import lock_run
from threadkeep.runs.records import Outcome, Run
from threadkeep.runs.runtime import Runtime
from threadkeep.sessions.heads import SPAN, Head

_EXPIRED = Outcome(
    "failed", "Nobody took the run up before its messages expired.", RunAbandonedError.__name__
)


def neglected(tx: Tx, app: str, cutoff: int) -> list[int]:
    """The runs that nobody has taken up since `cutoff`, and old ones that ended before they began.

    A run that waits for a decision with no deadline is not among them.
    """
    rows = tx.all(
        "SELECT id FROM tk_runs {use_open_runs_index} WHERE finished_at IS NULL AND app = ? "
        "AND due_at <= ? UNION SELECT id FROM tk_runs WHERE input IS NOT NULL AND app = ? "
        "AND created_at < ? AND finished_at IS NOT NULL",
        (app, cutoff, app, cutoff),
    )
    return sorted(id for (id,) in rows)


def close(runtime: Runtime, id: int, cutoff: int) -> None:
    """End a neglected run, and erase its input. A call that it had started stays unsettled."""
    with lock_run(runtime, id) as (ledger, run):
        if run.finished_at is None and run.overdue(cutoff):
            ledger.finish(run, _EXPIRED)
        if run.finished_at is not None:
            ledger.tx.owe_scrub()
            ledger.tx.run("UPDATE tk_runs SET input = NULL WHERE id = ?", (id,))


def held_from(tx: Tx, head: Head, cutoff: int) -> int:
    """The position from which an unfinished run still needs the log."""
    waiting = (run for run in records.open_runs(tx, head) if not run.overdue(cutoff))
    return min((run.first for run in waiting if run.first), default=SPAN)


def erase_errors(tx: Tx, head: Head, upto: int) -> None:
    """For the runs of a locked session that began up to a position: none can be taken up again."""
    sql = (
        f"SELECT {records.COLUMNS} FROM tk_runs WHERE id BETWEEN ? AND ? AND first > ? "
        "AND first <= ? AND state <> 'succeeded' AND finished_at IS NOT NULL"
    )
    for run in map(records.from_row, tx.all(sql, (*head.id_range, head.floor, upto))):
        erase_error(tx, run)


def erase_error(tx: Tx, run: Run) -> None:
    """An error may quote a message."""
    if outcome := run.details.outcome:
        note = "The run failed. Its error was erased." if run.state == "failed" else outcome.note
        run.details.outcome = replace(outcome, note=note, resumable=False)
        run.details.signature, run.details.choices = None, records.NO_CHOICES
        records.save(tx, run)
