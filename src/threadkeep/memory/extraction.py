"""Extraction's receipts: which messages wait to be read, who reads them, and what came of it."""

from collections import Counter
from collections.abc import Iterator

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from threadkeep.db import Tx, usage_totals
from threadkeep.db.views import SESSIONS
from threadkeep.memory import turn_index, versions
from threadkeep.memory.facts import Editor
from threadkeep.memory.proposals import Proposal
from threadkeep.memory.records import Extraction, ExtractionState, Fact
from threadkeep.pages import Page, fetch_size, page_of, read_cursor
from threadkeep.scope import Scope
from threadkeep.sessions import forks, heads, log, ranges
from threadkeep.sessions.heads import SPAN, Head
from threadkeep.sessions.log import Entry
from threadkeep.usage import Usage
from threadkeep.values import to_micros

HISTORY = "(history)"
"""Stands for the agent in a receipt for messages that were appended or imported."""

# A run's receipt has the run's number. One for history has this, plus its first position.
_HISTORY_NUMBERS = SPAN // 2
_HISTORY_MESSAGES, _HISTORY_BYTES = 40, 30_000
_LOOK_BACK = 4
_KNOWN_FACTS = 100
_OF_AGENT = "app = ? AND agent = coalesce(?, agent)"


class Outcome(Struct, frozen=True, omit_defaults=True):
    """What the attempts so far came to. It holds none of the user's words."""

    facts: tuple[str, ...] = ()
    refused: dict[str, int] = {}
    error: str | None = None
    usage: Usage = Usage()


class Claim(Struct, frozen=True):
    """The right to make one attempt, until a later one is claimed."""

    id: int
    attempt: int
    first: int
    last: int
    outcome: Outcome

    @property
    def session(self) -> int:
        return self.id // SPAN


class Accepted(Struct, frozen=True):
    """A proposal that passed its checks, the position that it quotes, and the rule's verdict."""

    proposal: Proposal
    position: int
    confirmed: bool


def without_shared_keys(accepted: list[Accepted]) -> list[Accepted]:
    """Two facts from one message, such as two allergies, hold together, whatever their key."""
    uses = Counter((found.position, found.proposal.key) for found in accepted)
    return [
        replace(found, proposal=replace(found.proposal, key=None))
        if uses[found.position, found.proposal.key] > 1
        else found
        for found in accepted
    ]


def create(tx: Tx, head: Head, id: int, agent: str, first: int, last: int) -> None:
    tx.run(
        "INSERT INTO tk_extractions (id, app, user_id, agent, state, epoch, first, last, attempts, "
        "due_at, outcome) VALUES (?, ?, ?, ?, 'pending', ?, ?, ?, 0, 0, ?) ON CONFLICT DO NOTHING",
        (id, head.app, head.user_id, agent, head.epoch, first, last, b"{}"),
    )


def enqueue_history(tx: Tx, head: Head) -> int:
    """Write receipts for the messages of a locked session that none covers. Returns how many."""
    if head.name is None or head.private or not head.user_id:
        return 0
    covered = []
    # A fork shares its earlier messages with its relatives, and any of them may have read those.
    for relative in forks.family(tx, min({head.id, *forks.ancestors(tx, head)})):
        sql = "SELECT first - 1, last FROM tk_extractions WHERE id >= ? AND id <= ?"
        positions = ranges.union(tx.all(sql, relative.id_range))
        covered += forks.at_positions(forks.stored(tx, relative), positions)
    unread = ranges.without(forks.standing(tx, head), ranges.union(covered))
    stretches = [part for span in unread for part in _stretches(tx, head, *span)]
    for first, last in stretches:
        create(tx, head, head.row_id(_HISTORY_NUMBERS + first), HISTORY, first, last)
    return len(stretches)


def _stretches(tx: Tx, head: Head, after: int, upto: int) -> Iterator[tuple[int, int]]:
    """The first and last position of each part of a range of entries that one call can read."""
    after, upto = after % SPAN, upto % SPAN
    while after < upto:
        last, size = min(after + _HISTORY_MESSAGES, upto), 0
        for id, _, _, message, _ in log.read_rows(tx, head, after, last):
            if (size := size + len(message or b"")) > _HISTORY_BYTES:
                last = max(id % SPAN - 1, after + 1)
                break
        yield after + 1, last
        after = last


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
        "RETURNING id, attempts, first, last, outcome",
        (tx.now + int(seconds * 1e6), app, agent, tx.now),
    )
    if row is None:
        return None
    id, attempt, first, last, outcome = row
    return Claim(id, attempt, first, last, msgspec.json.decode(outcome, type=Outcome))


def readable(tx: Tx, claim: Claim) -> list[Entry]:
    """The receipt's messages and a few before, but for any erased, popped, forgotten or private."""
    head = heads.find_by_id(tx, claim.session)
    if head is None or head.private:
        return []
    allowed = ranges.without(forks.standing(tx, head), turn_index.forgotten(tx, head.scope))
    entries = log.standing(log.read(tx, head, claim.first - 1 - _LOOK_BACK, claim.last))
    return [entry for entry in entries if ranges.contains(allowed, entry.id)]


def known_facts(tx: Tx, claim: Claim) -> list[Fact]:
    """The user's facts and open proposals: those with a key first, and the newest first."""
    if (head := heads.find_by_id(tx, claim.session)) is None:
        return []
    found = versions.select(
        tx,
        head.scope,
        "valid_to IS NULL AND status IN ('active', 'proposed') "
        "AND (expires_at IS NULL OR expires_at > ?) ORDER BY key IS NULL, said_at DESC LIMIT ?",
        (tx.now, _KNOWN_FACTS),
    )
    homes = turn_index.homes(tx, {v.source_entry for v in found if v.source_entry})
    private = {entry for entry, home in homes.items() if home.private}
    shown = [v for v in found if v.confirmed or v.source_entry not in private]
    return versions.describe(tx, head.scope, shown)


def charge(tx: Tx, claim: Claim, model: str, usage: Usage) -> None:
    """Add a model call to its session's usage, unless that has been deleted."""
    head = heads.find_by_id(tx, claim.session, lock=True)
    if head is not None and head.name is not None:
        heads.update(tx, head, usage=msgspec.json.encode(head.total_usage + usage))
        usage_totals.record(tx, head.scope, head.id, [(model, usage)])


def deliver(
    tx: Tx, claim: Claim, accepted: list[Accepted], outcome: Outcome, *, recalled: bool
) -> None:
    """Store the proposals and close the receipt, unless the claim or their sources have gone.

    If they are to be `recalled`, they are stored as unconfirmed facts.
    """
    if (head := heads.find_by_id(tx, claim.session)) is None:
        return
    # Every erasure takes this lock, so what can be read from here on is not being erased.
    versions.lock(tx, head.scope)
    sql = "SELECT 1 FROM tk_extractions WHERE id = ? AND attempts = ? {for_update}"
    if not tx.one(sql, (claim.id, claim.attempt)):
        return
    sources = {e.position: e for e in readable(tx, claim) if e.position >= claim.first}
    editor, ids = Editor(tx, head.scope, "extraction"), []
    for found in sorted(accepted, key=lambda found: found.position):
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
        if fact := editor.propose(fields, confirmed=found.confirmed, recalled=recalled):
            ids.append(fact.id)
    outcome = replace(outcome, facts=tuple(ids))
    settle(tx, claim, "succeeded" if sources else "skipped", outcome)


def settle(
    tx: Tx, claim: Claim, state: ExtractionState, outcome: Outcome, retry_in: float = 0
) -> int:
    """End an attempt. Returns the time from which the next may be claimed."""
    due_at = tx.now + int(retry_in * 1e6)
    tx.run(
        "UPDATE tk_extractions SET state = ?, outcome = ?, due_at = ? "
        "WHERE id = ? AND attempts = ? AND state = 'pending'",
        (state, msgspec.json.encode(outcome), due_at, claim.id, claim.attempt),
    )
    return due_at


def reopen_failed(tx: Tx, app: str, agent: str | None) -> None:
    """Give each failed extraction one more attempt."""
    tx.run(
        "UPDATE tk_extractions SET state = 'pending', due_at = 0 "
        f"WHERE state = 'failed' AND {_OF_AGENT}",
        (app, agent),
    )


def erase_below_floor(tx: Tx, head: Head) -> None:
    """Delete the receipts for messages that a session no longer has."""
    sql = "DELETE FROM tk_extractions WHERE id >= ? AND id <= ? AND last <= ?"
    tx.run(sql, (*head.id_range, head.floor))


def of_scope(tx: Tx, scope: Scope, limit: int | None, after: str | None) -> Page[Extraction]:
    rows = tx.all(
        "SELECT x.id, s.name, x.first, x.state, x.attempts, x.outcome FROM tk_extractions x "
        f"JOIN {SESSIONS} s ON s.id = x.id / {SPAN} WHERE x.app = ? AND x.user_id = ? "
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


def count_pending(tx: Tx, app: str) -> int:
    sql = "SELECT count(*) FROM tk_extractions WHERE state = 'pending' AND app = ?"
    return int(tx.value(sql, (app,)))
