"""The record of a collection's mirror, and how writers take items out of it."""

from collections.abc import Mapping

from msgspec import Struct

from threadkeep.db import Tx
from threadkeep.db.vectors import Tables
from threadkeep.search.heads import Head

BLOCK_REVISIONS = 8192
"""A mirror is extended by this many revisions at a time. It is part of the stored format."""


class Mirror(Struct, frozen=True):
    """A row of `tk_mirrors`."""

    id: int
    space: int
    pgvector: int
    revision: int
    indexed: int
    centre: bytes

    def fits(self, head: Head) -> bool:
        return self.space == (head.space.id if head.space else 0)


COLUMNS = ", ".join(Mirror.__struct_fields__)


def find(tx: Tx, head: Head) -> Mirror | None:
    row = tx.one(f"SELECT {COLUMNS} FROM tk_mirrors WHERE collection = ?", (head.id,))
    return None if row is None else Mirror(*row)


def settled(head: Head) -> int:
    """The revision up to which items have all the vectors they will get."""
    return head.filled_in(head.space) if head.space else head.revision


def stored_blocks(tx: Tx, mirror: Mirror) -> set[int]:
    sql = "SELECT number FROM tk_blocks WHERE mirror = ? AND part = 'id'"
    return {number for (number,) in tx.all(sql, (mirror.id,))}


def is_behind(tx: Tx, head: Head, mirror: Mirror | None) -> bool:
    """Whether building would spare searches a block or more of scanning."""
    if mirror is None or not mirror.fits(head):
        return settled(head) >= BLOCK_REVISIONS
    if mirror.pgvector:
        return not mirror.indexed or settled(head) - mirror.revision >= BLOCK_REVISIONS // 8
    return len(stored_blocks(tx, mirror)) < settled(head) // BLOCK_REVISIONS


def withdraw(tx: Tx, head: Head, revisions: Mapping[int, int]) -> None:
    """Take out items that change or go, given the revision that each id had."""
    if not revisions or head.revision < BLOCK_REVISIONS or (mirror := find(tx, head)) is None:
        return
    if mirror.pgvector:
        Tables(mirror.id).remove(tx, revisions)
    else:
        numbers = {(old - 1) // BLOCK_REVISIONS for old in revisions.values()}
        sql = "DELETE FROM tk_blocks WHERE mirror = ? AND number = ?"
        tx.many(sql, [(mirror.id, number) for number in numbers])


def drop(tx: Tx, head: Head) -> None:
    if head.revision >= BLOCK_REVISIONS and (mirror := find(tx, head)):
        if mirror.pgvector:
            Tables(mirror.id).drop(tx)
        tx.run("DELETE FROM tk_blocks WHERE mirror = ?", (mirror.id,))
        tx.run("DELETE FROM tk_mirrors WHERE id = ?", (mirror.id,))
