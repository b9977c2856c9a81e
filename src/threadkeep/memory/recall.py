"""What an agent's turn asks of memory, and how what it recalled is read again later."""

from collections.abc import Iterable, Iterator, Sequence

from threadkeep.db import Tx, marks
from threadkeep.hits import Hit
from threadkeep.memory import search, turn_index
from threadkeep.memory.sight import Asker
from threadkeep.memory.statements.refs import parts_of, statement_hit, turn_ref
from threadkeep.memory.turn_index import collection_of
from threadkeep.scope import Scope
from threadkeep.search import items, owners
from threadkeep.sessions import ranges
from threadkeep.sessions.heads import SPAN, Head
from threadkeep.values import to_micros

_STILL_TRUE = """
    SELECT old.user_id, old.id, old.version FROM tk_facts old JOIN tk_facts f
    ON (f.app, f.user_id, f.id, f.digest) = (old.app, old.user_id, old.id, old.digest)
    WHERE f.status = 'active' AND f.valid_to IS NULL
    AND (f.expires_at IS NULL OR f.expires_at > ?) AND old.app = ?
"""
_LATEST_ENTITIES = "SELECT user_id, id, version FROM tk_entities WHERE latest = 1 AND app = ?"
_PINNED = (
    "SELECT user_id, id, version, expires_at, importance, created_at FROM tk_facts "
    "WHERE pinned = 1 AND valid_to IS NULL AND status = 'active' AND app = ?"
)


def asker_of(session: Head | None, window_start: int) -> Asker:
    """A session whose request holds its pinned messages, and all from `window_start` on."""
    held = [(position - 1, position) for position in (session.pinned if session else ())]
    held.append((max(window_start - 1, 0), SPAN - 1))
    return Asker(session.id if session else None, ranges.union(held), scan_backlog=True)


def pinned(tx: Tx, scope: Scope) -> list[Hit]:
    """The pinned facts of a user, their groups and the app: by importance, then the oldest."""
    users = [owner.user for owner in owners.readable(tx, scope)]
    rows = tx.all(f"{_PINNED} AND user_id IN ({marks(users)})", (scope.app, *users))
    refs = [
        _ref(scope.app, user, id, version)
        for user, id, version, expires_at, *_ in sorted(rows, key=lambda r: (-r[4], r[5], r[1]))
        if expires_at is None or expires_at > tx.now
    ]
    return [hit for hit in items.resolve(tx, scope, refs) if hit] if refs else []


def resolve(tx: Tx, scope: Scope, refs: Sequence[str]) -> list[Hit | None]:
    """What refs of any kind named, or None for each that has been erased or forgotten since."""
    parts = [parts_of(ref) for ref in refs]
    wholes = [ref for ref, some in zip(refs, parts, strict=True) if not some]
    wholes += dict.fromkeys(turn_ref(part.entry) for some in parts for part in some)
    hits = search.with_sessions(tx, items.resolve(tx, scope, wholes))
    if not any(hit and hit.kind == "turn" for hit in hits):
        return [None if some else hits.pop(0) for some in parts]
    found, hidden = (
        dict(zip(wholes, hits, strict=True)),
        turn_index.read_hidden(tx.all(*turn_index.hidden_query(scope))),
    )
    resolved = []
    for ref, some in zip(refs, parts, strict=True):
        hit = statement_hit(some, found) if some else found[ref]
        resolved.append(None if hit and hit.kind == "turn" and is_forgotten(ref, hidden) else hit)
    return resolved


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


def outdated(tx: Tx, scope: Scope, refs: Iterable[str]) -> set[str]:
    """Those of `refs` that name a fact or an entity whose words no longer hold."""
    ids: dict[str, str] = {}
    users: set[str] = set()
    for ref in refs:
        collection, key = items.split_ref(scope, ref)
        if collection == collection_of(collection.scope) and key.startswith(("fact_", "entity_")):
            ids[ref] = key.partition(".")[0]
            users.add(collection.scope.user)
    if not ids:
        return set()
    named = (scope.app, *users, *ids.values())
    rows = tx.all(
        f"{_STILL_TRUE} AND old.user_id IN ({marks(users)}) AND old.id IN ({marks(ids)}) "
        f"UNION ALL {_LATEST_ENTITIES} AND user_id IN ({marks(users)}) AND id IN ({marks(ids)})",
        (tx.now, *named, *named),
    )
    return ids.keys() - {_ref(scope.app, *row) for row in rows}


def outdated_notes(tx: Tx, scope: Scope, notes: Iterable[Hit]) -> Iterator[str]:
    """The refs of those of a framework's notes that have been overwritten, or have expired."""
    for note in notes:
        collection, key = items.split_ref(scope, note.ref or "")
        expired = note.expires_at is not None and to_micros(note.expires_at) <= tx.now
        if expired or key not in items.keys_starting(tx, collection, [key], hidden=False):
            yield note.ref or ""


def _ref(app: str, user: str, id: str, version: int) -> str:
    return items.make_ref(collection_of(Scope(app, user)), f"{id}.{version}")
