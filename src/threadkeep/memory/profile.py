"""Shows a user's profile, and pins items to it or takes them out."""

import sys
from typing import Literal

from msgspec.structs import replace

from threadkeep.db import Tx
from threadkeep.errors import InvalidInputError, NotFoundError
from threadkeep.hits import Hit
from threadkeep.memory import marks, recall, versions
from threadkeep.memory.facts import Editor
from threadkeep.memory.marks import Mark
from threadkeep.memory.search import entry_of
from threadkeep.memory.sight import Asker
from threadkeep.memory.snapshot import Snapshot
from threadkeep.scope import Scope
from threadkeep.search import Index
from threadkeep.sessions import forks

ROOM = 2_400
"""In characters, unless `Recall(profile=...)` says otherwise."""

Action = Literal["pin", "exclude", "unpin"]


def hits(index: Index, scope: Scope, room: int) -> list[Hit]:
    """The pinned facts that the scope may read, then the rest of a user's profile."""
    from threadkeep.memory.known import Known

    snapshot = Snapshot.take(index.db, scope, Asker())
    if personal := bool(scope.user and scope.group is None and room):
        snapshot = snapshot.caught_up(index.db, Asker(), "", None)
    with index.db.read() as tx:
        pinned = list(filter(None, recall.resolve(tx, scope, snapshot.pinned)))
    known = Known.open(index, snapshot, None) if personal else None
    if known is None:
        return pinned
    rows, marked = known.profile(room), known.marked(pinned=True)
    chosen = [
        replace(hit, pinned=True) if hit and row in marked else hit
        for row, hit in zip(rows, known.read(rows), strict=True)
    ]
    return list({hit.ref: hit for hit in (*pinned, *chosen) if hit}.values())


def excluded(index: Index, scope: Scope) -> list[Hit]:
    """The statements and facts that have been taken out of a user's profile."""
    from threadkeep.memory.known import Known

    snapshot = Snapshot.take(index.db, scope, Asker()).caught_up(index.db, Asker(), "", None)
    known = Known.open(index, snapshot, None)
    return list(filter(None, known.read(known.marked(pinned=False)))) if known else []


def mark(index: Index, scope: Scope, item: Hit | str, action: Action) -> None:
    ref = item if isinstance(item, str) else item.ref or ""
    with index.db.write() as tx:
        forks.lock_family(tx, scope)  # As erasure does, so that no mark outlives its turn.
        target = _target(tx, scope, ref, int(action == "pin"))
        if target.fact and versions.current(tx, scope, target.fact).pinned != target.pinned:
            Editor(tx, scope).update(target.fact, {"pinned": target.pinned}, None)
        if action == "unpin" or (target.fact and target.pinned):
            marks.clear(tx, scope, target)
        else:
            marks.put(tx, scope, target)


def _target(tx: Tx, scope: Scope, ref: str, pinned: int) -> Mark:
    if ref.startswith("fact_"):
        return Mark(ref, pinned=pinned)
    if (hit := recall.resolve(tx, scope, [ref])[0]) is None:
        raise NotFoundError(f"Nothing in this memory has the reference {ref!r}.")
    if hit.kind == "turn" and hit.role == "user" and scope.user:
        return Mark("", entry_of(hit), hit.start or 0, hit.end or sys.maxsize, pinned)
    if hit.kind != "fact" or hit.id is None:
        raise InvalidInputError("A profile holds only facts, and what its user has said.")
    if (hit.shared, hit.group) != (not scope.user, scope.group):
        owner = "store.memory" if hit.shared else f"store.group({hit.group!r}).memory"
        raise InvalidInputError(f"This fact is not the user's own. Change it through {owner}.")
    return Mark(hit.id, pinned=pinned)
