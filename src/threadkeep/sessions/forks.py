"""Forks share their parent's entries. This module links them, and frees what none reads."""

from collections.abc import Iterator

import msgspec

from threadkeep.db import Tx
from threadkeep.errors import ConflictError, InvalidInputError
from threadkeep.scope import Scope, SessionKey
from threadkeep.sessions import heads
from threadkeep.sessions.heads import Head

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
