"""What an agent's turn asks of memory, and how what it recalled is read again later."""

import re
from collections.abc import Iterable, Iterator, Sequence

from threadkeep.db import Query, Tx, marks
from threadkeep.hits import Hit
from threadkeep.memory import search, turn_index
from threadkeep.memory.sight import Asker
from threadkeep.memory.statements.refs import parts_of, statement_hit, turn_ref
from threadkeep.memory.turn_index import collection_of
from threadkeep.scope import Scope, SessionKey
from threadkeep.search import items, owners
from threadkeep.sessions import forks, heads, ranges
from threadkeep.sessions.heads import SPAN, Head
from threadkeep.sessions.ranges import Ranges

_TURN = re.compile(r"[ua]:(?:memory|turns-[0-9]+):([0-9]{1,18})")
_OWN_FACT = "u:memory:fact_"
_STILL_TRUE = """
    SELECT old.user_id, old.id, old.version, f.expires_at FROM tk_facts old JOIN tk_facts f
    ON (f.app, f.user_id, f.id, f.digest) = (old.app, old.user_id, old.id, old.digest)
    WHERE f.status = 'active' AND f.valid_to IS NULL AND old.app = ?
"""
_LATEST_ENTITIES = "SELECT user_id, id, version, NULL FROM tk_entities WHERE latest = 1 AND app = ?"
_PINNED = (
    "SELECT user_id, id, version, expires_at, importance, created_at FROM tk_facts "
    "WHERE pinned = 1 AND valid_to IS NULL AND status = 'active' AND app = ?"
)


def asker_of(session: Head | None, window_start: int) -> Asker:
    """A session whose request holds its pinned messages, and all from `window_start` on."""
    held = [(position - 1, position) for position in (session.pinned if session else ())]
    held.append((max(window_start - 1, 0), SPAN - 1))
    return Asker(session.id if session else None, ranges.union(held), scan_backlog=True)


def pinned_query(scope: Scope) -> Query:
    return owners.of_readable(scope, f"{_PINNED} AND user_id", (scope.app,))


def pinned(tx: Tx, scope: Scope) -> list[str]:
    """The refs of the pinned facts that a scope may read: by importance, then the oldest."""
    rows = sorted(set(tx.all(*pinned_query(scope))), key=lambda row: (-row[4], row[5], row[1]))
    return [
        _ref(scope.app, user, id, version)
        for user, id, version, expires_at, *_ in rows
        if expires_at is None or expires_at > tx.now
    ]


def resolve(
    tx: Tx, scope: Scope, refs: Sequence[str], reader: Head | str | None = None
) -> list[Hit | None]:
    """What refs of any kind named, or None for each that has been erased or forgotten since.

    For a `reader`, which is a session or its name, also None for what is private to another.
    """
    parts = [parts_of(ref) for ref in refs]
    wholes = [ref for ref, some in zip(refs, parts, strict=True) if not some]
    wholes += dict.fromkeys(turn_ref(part.entry) for some in parts for part in some)
    entries = [int(turn[1]) for ref in wholes if (turn := _TURN.fullmatch(ref))]
    own_facts = reader is not None and any(ref.startswith(_OWN_FACT) for ref in wholes)
    if entries or own_facts:
        tx.prefetch(*turn_index.homes_queries(entries), turn_index.hidden_query(scope))
    hits = search.with_sessions(tx, items.resolve(tx, scope, wholes))
    if not any(hit and (hit.kind == "turn" or (own_facts and not hit.confirmed)) for hit in hits):
        return [None if some else hits.pop(0) for some in parts]
    found, hidden = (
        dict(zip(wholes, hits, strict=True)),
        turn_index.read_hidden(tx.all(*turn_index.hidden_query(scope))),
    )
    if reader is not None and hidden.private:
        found |= dict.fromkeys(_withheld(tx, scope, found, hidden.private, reader))
    resolved = []
    for ref, some in zip(refs, parts, strict=True):
        hit = statement_hit(some, found) if some else found[ref]
        resolved.append(None if hit and hit.kind == "turn" and is_forgotten(ref, hidden) else hit)
    return resolved


def _withheld(
    tx: Tx, scope: Scope, found: dict[str, Hit | None], private: Ranges, reader: Head | str
) -> list[str]:
    """Of these, the `private` turns that are not the reader's, and their unconfirmed facts."""
    hits = {ref: hit for ref, hit in found.items() if hit}
    turns = {ref: search.entry_of(hit) for ref, hit in hits.items() if hit.kind == "turn"}
    unconfirmed = not all(hit.confirmed for hit in hits.values())
    if not (unconfirmed or any(ranges.contains(private, entry) for entry in turns.values())):
        return []
    head = heads.find(tx, SessionKey(scope, reader)) if isinstance(reader, str) else reader
    barred = ranges.without(private, forks.stored(tx, head) if head else [])
    keys = search.fact_keys(tx, scope, barred, search.UNCONFIRMED) if barred and unconfirmed else []
    facts = [items.make_ref(collection_of(scope), key) for key in keys]
    return facts + [ref for ref, entry in turns.items() if ranges.contains(barred, entry)]


def is_forgotten(ref: str, hidden: turn_index.Hidden) -> bool:
    """Of a turn or a statement. A statement outlives the forgetting of others in its turn."""
    if not (parts := parts_of(ref)):
        return ranges.contains(hidden.forgotten, int(ref.rpartition(":")[2]))
    return any(
        start < part.end and part.start < stop
        for part in parts
        if ranges.contains(hidden.forgotten, part.entry)
        for start, stop in hidden.parts.get(part.entry, [(part.start, part.end)])
    )


def expiries(tx: Tx, scope: Scope, refs: Iterable[str]) -> dict[str, int | None]:
    """When the words of each fact or entity among `refs` expire. 0 if they were replaced."""
    ids: dict[str, str] = {}
    users: set[str] = set()
    for ref in refs:
        collection, key = items.split_ref(scope, ref)
        if collection == collection_of(collection.scope) and key.startswith(("fact_", "entity_")):
            ids[ref] = key.partition(".")[0]
            users.add(collection.scope.user)
    if not ids:
        return {}
    named = (scope.app, *users, *ids.values())
    rows = tx.all(
        f"{_STILL_TRUE} AND old.user_id IN ({marks(users)}) AND old.id IN ({marks(ids)}) "
        f"UNION ALL {_LATEST_ENTITIES} AND user_id IN ({marks(users)}) AND id IN ({marks(ids)})",
        (*named, *named),
    )
    holding = {_ref(scope.app, user, id, version): end for user, id, version, end in rows}
    return {ref: holding.get(ref, 0) for ref in ids}


def outdated_notes(tx: Tx, scope: Scope, notes: Iterable[Hit]) -> Iterator[str]:
    """The refs of those of a framework's notes that have been overwritten."""
    for note in notes:
        collection, key = items.split_ref(scope, note.ref or "")
        if key not in items.keys_starting(tx, collection, [key], hidden=False):
            yield note.ref or ""


def _ref(app: str, user: str, id: str, version: int) -> str:
    return items.make_ref(collection_of(Scope(app, user)), f"{id}.{version}")
