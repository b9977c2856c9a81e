"""The receipts of extraction: one for each run, which its attempts claim in turn."""

import msgspec
from msgspec import Struct

from threadkeep.db import Tx
from threadkeep.memory.records import Extraction, ExtractionState
from threadkeep.paging import Page, fetch_size, page_of, read_cursor
from threadkeep.scope import Scope
from threadkeep.sessions.heads import SPAN, Head
from threadkeep.usage import Usage


class Outcome(Struct, frozen=True, omit_defaults=True):
    """What the attempts so far came to. It holds none of the user's words."""

    facts: tuple[str, ...] = ()
    refused: dict[str, int] = {}
    error: str | None = None
    usage: Usage = Usage()


class Claim(Struct, frozen=True):
    """The right to make one attempt, until a later one is claimed."""

    run: int
    attempt: int
    epoch: int
    first: int
    last: int
    outcome: Outcome

    @property
    def session(self) -> int:
        return self.run // SPAN


def create(tx: Tx, head: Head, run: int, agent: str, first: int, last: int) -> None:
    tx.run(
        "INSERT INTO tk_extractions (id, app, user_id, agent, state, epoch, first, last, attempts, "
        "due_at, outcome) VALUES (?, ?, ?, ?, 'pending', ?, ?, ?, 0, 0, ?) ON CONFLICT DO NOTHING",
        (run, head.app, head.user_id, agent, head.epoch, first, last, b"{}"),
    )


def claim(tx: Tx, app: str, agent: str | None, seconds: float) -> Claim | None:
    """Claim a pending extraction that nobody works on, of one agent or of any."""
    named = "" if agent is None else "AND agent = ?"
    row = tx.one(
        "UPDATE tk_extractions SET attempts = attempts + 1, due_at = ? WHERE id = ("
        f"SELECT id FROM tk_extractions WHERE state = 'pending' AND app = ? {named} "
        "AND due_at <= ? ORDER BY due_at, id LIMIT 1 {skip_locked}) "
        "RETURNING id, attempts, epoch, first, last, outcome",
        (tx.now + int(seconds * 1e6), app, *([] if agent is None else [agent]), tx.now),
    )
    if row is None:
        return None
    run, attempt, epoch, first, last, outcome = row
    return Claim(run, attempt, epoch, first, last, msgspec.json.decode(outcome, type=Outcome))


def holds(tx: Tx, claim: Claim) -> bool:
    """Lock the receipt, and say whether the claim still stands. Erasure deletes receipts."""
    sql = "SELECT 1 FROM tk_extractions WHERE id = ? AND attempts = ? {for_update}"
    return bool(tx.one(sql, (claim.run, claim.attempt)))


def settle(
    tx: Tx, claim: Claim, state: ExtractionState, outcome: Outcome, retry_in: float = 0
) -> None:
    due_at = tx.now + int(retry_in * 1e6)
    tx.run(
        "UPDATE tk_extractions SET state = ?, outcome = ?, due_at = ? WHERE id = ? AND attempts = ?",
        (state, msgspec.json.encode(outcome), due_at, claim.run, claim.attempt),
    )


def reopen_failed(tx: Tx, app: str, agent: str | None) -> None:
    """Give each failed extraction one more attempt."""
    named = "" if agent is None else "AND agent = ?"
    tx.run(
        "UPDATE tk_extractions SET state = 'pending', due_at = 0 "
        f"WHERE state = 'failed' AND app = ? {named}",
        (app, *([] if agent is None else [agent])),
    )


def of_scope(tx: Tx, scope: Scope, limit: int | None, after: str | None) -> Page[Extraction]:
    rows = tx.all(
        "SELECT x.id, s.name, x.first, x.state, x.attempts, x.outcome FROM tk_extractions x "
        f"JOIN tk_sessions s ON s.id = x.id / {SPAN} WHERE x.app = ? AND x.user_id = ? "
        "AND x.id < ? ORDER BY x.id DESC LIMIT ?",
        (scope.app, scope.user, read_cursor(after, int) if after else 2**63 - 1, fetch_size(limit)),
    )
    return page_of(
        rows,
        limit,
        lambda row: Extraction(
            session_id=row[1],
            position=row[2],
            state=row[3],
            attempts=row[4],
            **msgspec.structs.asdict(msgspec.json.decode(row[5], type=Outcome)),
        ),
        lambda row: row[0],
    )
