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
"""
_INHERITED_RETRACTIONS = f"""{_CHAIN}
    SELECT e.id, e.back_to FROM chain CROSS JOIN tk_entries e WHERE e.back_to IS NOT NULL
    AND e.id > chain.id * {SPAN} AND e.id <= chain.id * {SPAN} + chain.top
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


def stored(tx: Tx, head: Head, *, inherited: bool = True) -> Ranges:
    """The entries of a session's log, popped ones too. Ancestors' come first, as in the log."""
    if head.name is None:
        return []
    chain = [(head.id, head.base, head.revision)]
    if inherited and head.parent is not None:
        chain = tx.all(f"{_CHAIN} SELECT id, base, top FROM chain", (head.id,))
    return ranges.union(
        (id * SPAN + max(base, head.floor), id * SPAN + top) for id, base, top in chain
    )


def standing(tx: Tx, head: Head, *, inherited: bool = True) -> Ranges:
    """The entries that a session reads and has not taken back."""
    if not (spans := stored(tx, head, inherited=inherited)):
        return []
    if inherited and head.parent is not None:
        retractions = tx.all(_INHERITED_RETRACTIONS, (head.id,))
    else:
        retractions = tx.all(_RETRACTIONS, spans[0])
    taken_back = ranges.union((back_to, id % SPAN) for id, back_to in retractions)
    return ranges.without(spans, at_positions(spans, taken_back))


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
