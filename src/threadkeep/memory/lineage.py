"""Which stored entries a session reads, through its ancestors and despite its retractions."""

from threadkeep.db import Tx
from threadkeep.memory import ranges
from threadkeep.memory.ranges import Ranges
from threadkeep.sessions.heads import COLUMNS, SPAN, Head

_CHAIN = """
    WITH RECURSIVE chain (id, parent, base, top) AS (
        SELECT id, parent, base, revision FROM tk_sessions WHERE id = ?
        UNION ALL
        SELECT s.id, s.parent, s.base, chain.base
        FROM chain JOIN tk_sessions s ON s.id = chain.parent
    )
    SELECT id, base, top FROM chain
"""
_FORKS = f"""
    WITH RECURSIVE below (fork) AS (
        SELECT id FROM tk_sessions WHERE parent = ?
        UNION ALL
        SELECT s.id FROM below JOIN tk_sessions s ON s.parent = below.fork
    )
    SELECT {COLUMNS} FROM below JOIN tk_sessions ON id = fork WHERE name IS NOT NULL
"""
_RETRACTIONS = "SELECT id, back_to FROM tk_entries WHERE back_to IS NOT NULL AND id > ? AND id <= ?"


def stored(tx: Tx, head: Head) -> Ranges:
    """The entries of a session's log, popped ones too. Ancestors' come first, as in the log."""
    if head.name is None:
        return []
    own = [(head.id, head.base, head.revision)]
    chain = own if head.parent is None else tx.all(_CHAIN, (head.id,))
    return ranges.union(
        (id * SPAN + max(base, head.floor), id * SPAN + top) for id, base, top in chain
    )


def standing(tx: Tx, head: Head) -> Ranges:
    """The entries that a session reads and has not taken back."""
    spans = stored(tx, head)
    taken_back = [
        (back_to, id % SPAN) for span in spans for id, back_to in tx.all(_RETRACTIONS, span)
    ]
    return ranges.without(spans, at_positions(spans, ranges.union(taken_back)))


def at_positions(spans: Ranges, positions: Ranges) -> Ranges:
    """The part of one session's entries that lies at these positions of its log."""
    found: Ranges = []
    for after, upto in spans:
        origin = after - after % SPAN
        inside = ranges.common([(after - origin, upto - origin)], positions)
        found += [(origin + low, origin + high) for low, high in inside]
    return found


def storing(spans: Ranges) -> list[int]:
    """The sessions that store these entries."""
    return sorted({after // SPAN for after, _ in spans})


def live_forks(tx: Tx, session: int) -> list[Head]:
    """The forks of a session, and theirs, that have not been deleted."""
    return [Head(*row) for row in tx.all(_FORKS, (session,))]
