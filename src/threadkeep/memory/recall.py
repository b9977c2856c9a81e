"""What an agent's turn asks of memory, and how what it recalled is read again later."""

from collections.abc import Iterable, Sequence

from threadkeep.db import Tx, marks
from threadkeep.hits import Hit, Hits
from threadkeep.memory import search, turn_index
from threadkeep.memory.turn_index import collection_of
from threadkeep.scope import Scope
from threadkeep.search import Index, items, owners
from threadkeep.sessions import ranges
from threadkeep.sessions.heads import SPAN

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


def search_for_turn(
    index: Index,
    scope: Scope,
    query: str,
    *,
    session: int | None,
    window: int | None = None,
    held: Iterable[int] = (),
    turns: bool = True,
    k: int = 10,
    wait: float | None = 0.2,
    min_relevance: float = 0.0,
    max_characters: int | None = None,
    exclude_refs: Iterable[str] = (),
) -> Hits:
    """Search what a session may recall, catching up for at most about `wait` seconds.

    Its own messages from the position `window` on, and at the positions `held`, are left out.
    """
    seen = [(position - 1, position) for position in held]
    seen += [] if window is None else [(max(window - 1, 0), SPAN - 1)]
    options: search.SearchOptions = {
        "kind": None if turns else ["fact", "entity"],
        "wait": wait,
        "min_relevance": min_relevance,
        "max_characters": max_characters,
    }
    asker = search.Asker(session, ranges.union(seen), tuple(exclude_refs), scan_backlog=True)
    return search.find(index, scope, query, k, options, asker)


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
    hits = search.with_sessions(tx, items.resolve(tx, scope, refs))
    if not any(hit and hit.kind == "turn" for hit in hits):
        return hits
    gone = turn_index.forgotten(tx, scope)
    return [
        None if hit and hit.kind == "turn" and ranges.contains(gone, search.entry_of(hit)) else hit
        for hit in hits
    ]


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


def _ref(app: str, user: str, id: str, version: int) -> str:
    return items.make_ref(collection_of(Scope(app, user)), f"{id}.{version}")
