"""Which stored entries a session reads, through its ancestors and despite its retractions."""

from threadkeep.db import Row, Tx
from threadkeep.db.base import Query
from threadkeep.memory import ranges
from threadkeep.memory.ranges import Ranges
from threadkeep.sessions.heads import COLUMNS, SPAN, Head, ancestry

_CHAIN = ancestry()
_INHERITED_RETRACTIONS = f"""{_CHAIN}
    SELECT e.id, e.back_to FROM chain CROSS JOIN tk_entries e WHERE e.back_to IS NOT NULL
    AND e.id > chain.id * {SPAN} AND e.id <= chain.id * {SPAN} + chain.top
"""
# Given an equality, PostgreSQL may hash the whole table at every step.
_FAMILY = """
    WITH RECURSIVE below (fork) AS (
        SELECT id FROM tk_sessions WHERE id = ?
        UNION ALL
        SELECT s.id FROM below JOIN tk_sessions s ON s.parent BETWEEN below.fork AND below.fork
    )
"""
_FAMILY_RETRACTIONS = f"""{_FAMILY}
    SELECT e.id, e.back_to FROM below CROSS JOIN tk_entries e WHERE e.back_to IS NOT NULL
    AND e.id > fork * {SPAN} AND e.id < (fork + 1) * {SPAN}
"""
_RETRACTIONS = "SELECT id, back_to FROM tk_entries WHERE back_to IS NOT NULL AND id > ? AND id <= ?"


def stored(tx: Tx, head: Head) -> Ranges:
    """The entries of a session's log, popped ones too. Ancestors' come first, as in the log."""
    if head.name is None:
        return []
    return ranges.union(
        (id * SPAN + max(base, head.floor), id * SPAN + top) for id, base, top in _chain(tx, head)
    )


def standing(tx: Tx, head: Head) -> Ranges:
    """The entries that a session reads and has not taken back."""
    return despite(stored(tx, head), tx.all(*retractions_query(head.id)))


def retractions_query(session: int) -> Query:
    """The retractions in a session's log, with those that it inherited."""
    return _INHERITED_RETRACTIONS, (session,)


def own(head: Head) -> Ranges:
    """The entries that were written to the session itself."""
    return ranges.union([(head.row_id(head.base), head.row_id(head.revision))])


def ancestors(tx: Tx, head: Head) -> set[int]:
    return {link[0] for link in _chain(tx, head)} - {head.id}


def inherited(tx: Tx, head: Head) -> Ranges:
    """The entries that stood in a fork when it was made."""
    chain = [link for link in _chain(tx, head) if link[0] != head.id]
    spans = ranges.union((id * SPAN + base, id * SPAN + top) for id, base, top in chain)
    retractions = tx.all(*retractions_query(head.id))
    return despite(spans, [row for row in retractions if row[0] // SPAN != head.id])


def kept_by(tx: Tx, head: Head, spans: Ranges) -> Ranges:
    """Of entries that once stood in a session, those that still do."""
    return _kept(head, spans, tx.all(_RETRACTIONS, head.id_range))


def heirs(tx: Tx, head: Head, spans: Ranges) -> dict[int, Ranges]:
    """For each fork below a session, which of these entries that fork is the first to keep."""
    children: dict[int | None, list[Head]] = {}
    for fork in family(tx, head.id):
        children.setdefault(fork.parent, []).append(fork)
    retractions: dict[int, list[Row]] = {}
    for row in tx.all(_FAMILY_RETRACTIONS, (head.id,)):
        retractions.setdefault(row[0] // SPAN, []).append(row)
    found: dict[int, Ranges] = {}
    waiting = [(head.id, spans)]
    while waiting:
        parent, offered = waiting.pop()
        for fork in children.get(parent, ()):
            earlier = [row for row in retractions.get(parent, ()) if row[0] % SPAN <= fork.base]
            given = despite(at_positions(offered, [(0, fork.base)]), earlier)
            found[fork.id] = kept = _kept(fork, given, retractions.get(fork.id, []))
            waiting.append((fork.id, ranges.without(given, kept)))
    return found


def _chain(tx: Tx, head: Head) -> list[Row]:
    if head.parent is None:
        return [(head.id, head.base, head.revision)]
    return tx.all(f"{_CHAIN} SELECT id, base, top FROM chain", (head.id,))


def _kept(head: Head, spans: Ranges, retractions: list[Row]) -> Ranges:
    if head.name is None:
        return []
    return despite(at_positions(spans, [(head.floor, SPAN - 1)]), retractions)


def despite(spans: Ranges, retractions: list[Row]) -> Ranges:
    """What is left of a log's entries after some of its retractions."""
    if not retractions:
        return spans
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


def family(tx: Tx, session: int) -> list[Head]:
    """A session, its forks and theirs, the deleted ones too."""
    sql = f"{_FAMILY} SELECT {COLUMNS} FROM below JOIN tk_sessions ON id = fork"
    return [Head(*row) for row in tx.all(sql, (session,))]
