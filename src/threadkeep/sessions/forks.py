"""Forks share their parent's entries: links them, says which each reads, and frees the rest."""

from collections.abc import Iterator

import msgspec

from threadkeep.db import Row, Tx
from threadkeep.db.base import Query
from threadkeep.errors import ConflictError, InvalidInputError
from threadkeep.scope import Scope, SessionKey
from threadkeep.sessions import fingerprints, heads, ranges
from threadkeep.sessions.heads import COLUMNS, SPAN, Head, ancestry
from threadkeep.sessions.ranges import Ranges

_STORING = heads.ancestry("chain.base >= ?") + "SELECT id FROM chain WHERE base < ?"


def lock_family(tx: Tx, scope: Scope) -> None:
    """Forking and freeing touch several sessions. Take this before locking any of them."""
    tx.lock("forks", scope.app, scope.user)


def fork(tx: Tx, source: Head, name: str, at: int) -> Head:
    """Make a session that holds the first `at` positions of `source`, copying none of them."""
    if not source.floor <= at <= source.revision:
        raise InvalidInputError(
            f"Cannot fork at {at}: the session {source.name!r} has revisions "
            f"{source.floor} to {source.revision}."
        )
    head = heads.create(tx, SessionKey(source.scope, name))
    if head is None:
        raise ConflictError(f"The session {name!r} already exists. Give the fork another id.")
    # Pointing at the ancestor that stores position `at` keeps empty links out of every chain.
    parent = source.id if at > source.floor else None
    if parent is not None and at <= source.base:
        parent = tx.value(_STORING, (source.id, at, at))
    heads.update(
        tx,
        head,
        parent=parent,
        base=at,
        revision=at,
        floor=source.floor,
        unread=source.floor,
        private=source.private,
        unindexed=1,
        pins=msgspec.json.encode([pin for pin in source.pinned if pin <= at]),
    )
    heads.write_metadata(tx, head, msgspec.json.encode(heads.read_metadata(tx, source)))
    return head


def clear(tx: Tx, head: Head, *, delete: bool) -> list[tuple[int, int]]:
    """Empty a session, or delete it, and erase the entries that no fork still reads.

    Returns the erased entry ids as ranges (after, upto]. They may include a deleted ancestor's.
    """
    # Clearing takes a position of its own, so that an expected revision notices it.
    end = head.revision + 1
    heads.update(tx, head, revision=end, floor=end, epoch=head.epoch + 1, pins=b"[]")
    if delete:
        heads.update(tx, head, name=None, salt=b"", audit_head=b"")
        heads.write_metadata(tx, head, b"{}")
    return _free_unread(tx, head)


def raise_floor(tx: Tx, head: Head, floor: int) -> list[tuple[int, int]]:
    """Take the positions up to `floor` from a locked session. Returns what `clear` does."""
    pins = msgspec.json.encode([pin for pin in head.pinned if pin > floor])
    heads.update(tx, head, floor=floor, epoch=head.epoch + 1, pins=pins)
    # A title says what the messages were about.
    if floor >= head.revision and "title" in (metadata := heads.read_metadata(tx, head)):
        del metadata["title"]
        heads.write_metadata(tx, head, msgspec.json.encode(metadata))
    return _free_unread(tx, head)


def outdate(tx: Tx, session: int) -> None:
    """Lock a session and its forks, and have every process drop what it has cached of them."""
    for head in sorted(family(tx, session), key=lambda head: head.id):
        tx.run("UPDATE tk_sessions SET epoch = epoch + 1 WHERE id = ?", (head.id,))


def _free_unread(tx: Tx, head: Head) -> list[tuple[int, int]]:
    fingerprints.erase(tx, head.id, head.floor)
    erased: list[tuple[int, int]] = []
    current: Head | None = head
    while current is not None:
        current = _free(tx, current, erased)
    return erased


def _free(tx: Tx, head: Head, erased: list[tuple[int, int]]) -> Head | None:
    """Erase what nobody reads of one session. Return its parent if that is now needed less."""
    spans = tx.all("SELECT unread, base FROM tk_sessions WHERE parent = ?", (head.id,))
    if head.name is not None:
        spans.append((head.floor, head.revision))
    for after, upto in _gaps(spans, head.base, head.revision):
        erased.append((head.row_id(after), head.row_id(upto)))
        tx.run("DELETE FROM tk_entries WHERE id > ? AND id <= ?", erased[-1])
    parent = head.parent
    if not spans:
        tx.run("DELETE FROM tk_sessions WHERE id = ?", (head.id,))
    elif (unread := min(span[0] for span in spans)) == head.unread:
        return None
    else:
        heads.update(tx, head, unread=unread, parent=parent if unread < head.base else None)
    return None if parent is None else heads.find_by_id(tx, parent, lock=True)


def _gaps(spans: list[tuple[int, ...]], start: int, end: int) -> Iterator[tuple[int, int]]:
    """The parts of (start, end] that no span covers."""
    for after, upto in [*sorted(spans), (end, end)]:
        if after > start:
            yield start, after
        start = max(start, upto)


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


def chain(tx: Tx, head: Head) -> Ranges:
    """The entries that lead up to a session's last, even if it has been cleared or deleted."""
    return ranges.union((id * SPAN + base, id * SPAN + top) for id, base, top in _chain(tx, head))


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
