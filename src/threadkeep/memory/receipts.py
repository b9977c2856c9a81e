"""The receipts of extraction: one for each run, which its attempts claim in turn."""

import msgspec
from msgspec import Struct

from threadkeep.db import Tx
from threadkeep.memory import lineage, ranges, versions, visibility
from threadkeep.memory.changes import Editor
from threadkeep.memory.proposals import Proposal
from threadkeep.memory.records import Extraction, ExtractionState
from threadkeep.paging import Page, fetch_size, page_of, read_cursor
from threadkeep.scope import Scope
from threadkeep.sessions import heads, log
from threadkeep.sessions.heads import SPAN, Head
from threadkeep.sessions.log import Entry
from threadkeep.usage import Usage
from threadkeep.values import to_micros

_OF_AGENT = "app = ? AND agent = coalesce(?, agent)"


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


class Accepted(Struct, frozen=True):
    """A proposal that passed its checks, the position that it quotes, and the rule's verdict."""

    proposal: Proposal
    position: int
    confirmed: bool


def create(tx: Tx, head: Head, run: int, agent: str, first: int, last: int) -> None:
    tx.run(
        "INSERT INTO tk_extractions (id, app, user_id, agent, state, epoch, first, last, attempts, "
        "due_at, outcome) VALUES (?, ?, ?, ?, 'pending', ?, ?, ?, 0, 0, ?) ON CONFLICT DO NOTHING",
        (run, head.app, head.user_id, agent, head.epoch, first, last, b"{}"),
    )


def next_due(tx: Tx, app: str, agent: str | None) -> int | None:
    """When a pending extraction, of one agent or of any, can next be claimed."""
    sql = f"SELECT min(due_at) FROM tk_extractions WHERE state = 'pending' AND {_OF_AGENT}"
    due: int | None = tx.value(sql, (app, agent))
    return due


def claim(tx: Tx, app: str, agent: str | None, seconds: float) -> Claim | None:
    """Claim a pending extraction that nobody works on."""
    row = tx.one(
        "UPDATE tk_extractions SET attempts = attempts + 1, due_at = ? WHERE id = ("
        f"SELECT id FROM tk_extractions WHERE state = 'pending' AND {_OF_AGENT} "
        "AND due_at <= ? ORDER BY due_at, id LIMIT 1 {skip_locked}) "
        "RETURNING id, attempts, epoch, first, last, outcome",
        (tx.now + int(seconds * 1e6), app, agent, tx.now),
    )
    if row is None:
        return None
    run, attempt, epoch, first, last, outcome = row
    return Claim(run, attempt, epoch, first, last, msgspec.json.decode(outcome, type=Outcome))


def readable(tx: Tx, claim: Claim) -> list[Entry]:
    """The run's messages, but for any since erased, popped, forgotten or made private."""
    head = heads.find_by_id(tx, claim.session)
    if head is None or head.epoch != claim.epoch or head.private:
        return []
    allowed = ranges.without(lineage.standing(tx, head), visibility.forgotten(tx, head.scope))
    entries = log.standing(log.read(tx, head, claim.first - 1, claim.last))
    return [e for e in entries if e.run == claim.run % SPAN and ranges.contains(allowed, e.id)]


def charge(tx: Tx, claim: Claim, usage: Usage) -> None:
    """Add a model call to its session's usage, unless that has been cleared or deleted."""
    head = heads.find_by_id(tx, claim.session, lock=True)
    if head is not None and head.epoch == claim.epoch:
        heads.update(tx, head, usage=msgspec.json.encode(head.total_usage + usage))


def deliver(tx: Tx, claim: Claim, accepted: list[Accepted], outcome: Outcome) -> None:
    """Store the proposals and close the receipt, unless the claim or their sources have gone."""
    if (head := heads.find_by_id(tx, claim.session)) is None:
        return
    # Every erasure takes this lock, so what can be read from here on is not being erased.
    versions.lock(tx, head.scope)
    sql = "SELECT 1 FROM tk_extractions WHERE id = ? AND attempts = ? {for_update}"
    if not tx.one(sql, (claim.run, claim.attempt)):
        return
    sources = {entry.position: entry for entry in readable(tx, claim)}
    editor, ids = Editor(tx, head.scope, "extraction"), []
    for found in accepted:
        if (entry := sources.get(found.position)) is None:
            continue
        given = {
            "text": found.proposal.text.encode(),
            "key": found.proposal.key,
            "category": found.proposal.category,
            "said_at": entry.message.at and to_micros(entry.message.at),
            "source_entry": entry.id,
            "source_quote": found.proposal.quote.encode(),
        }
        fields = {name: value for name, value in given.items() if value is not None}
        if fact := editor.propose(fields, confirmed=found.confirmed):
            ids.append(fact.id)
    outcome = msgspec.structs.replace(outcome, facts=tuple(ids))
    settle(tx, claim, "succeeded" if sources else "skipped", outcome)


def settle(
    tx: Tx, claim: Claim, state: ExtractionState, outcome: Outcome, retry_in: float = 0
) -> int:
    """End an attempt. Returns the time from which the next may be claimed."""
    due_at = tx.now + int(retry_in * 1e6)
    tx.run(
        "UPDATE tk_extractions SET state = ?, outcome = ?, due_at = ? "
        "WHERE id = ? AND attempts = ? AND state = 'pending'",
        (state, msgspec.json.encode(outcome), due_at, claim.run, claim.attempt),
    )
    return due_at


def reopen_failed(tx: Tx, app: str, agent: str | None) -> None:
    """Give each failed extraction one more attempt."""
    tx.run(
        "UPDATE tk_extractions SET state = 'pending', due_at = 0 "
        f"WHERE state = 'failed' AND {_OF_AGENT}",
        (app, agent),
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
