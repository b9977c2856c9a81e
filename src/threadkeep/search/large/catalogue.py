"""The record of a collection's mirror, and how writers take items out of it."""

from collections.abc import Container, Mapping

from msgspec import Struct

from threadkeep.db import Tx
from threadkeep.search.heads import Head

BLOCK_REVISIONS = 8192
"""A mirror is extended by this many revisions at a time. It is part of the stored format."""


class Mirror(Struct, frozen=True):
    """A row of `tk_mirrors`."""

    id: int
    space: int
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


def stored_blocks(tx: Tx, mirror: Mirror | None) -> dict[int, int]:
    """How many items each block has, by its number.

    Items only ever leave a past range of revisions, so that count is also the block's version.
    """
    sql = "SELECT number, length(data) / 8 FROM tk_blocks WHERE mirror = ? AND part = 'id'"
    return dict(sorted(tx.all(sql, (mirror.id,)))) if mirror else {}


def lacking(head: Head, stored: Container[int]) -> list[int]:
    """The blocks that could be built now."""
    return [n for n in range(settled(head) // BLOCK_REVISIONS) if n not in stored]


def withdraw(tx: Tx, head: Head, revisions: Mapping[int, int]) -> None:
    """Delete the blocks of items that change or go, given the revision that each id had."""
    numbers = {(old - 1) // BLOCK_REVISIONS for old in revisions.values()}
    if numbers and head.revision >= BLOCK_REVISIONS and (mirror := find(tx, head)):
        sql = "DELETE FROM tk_blocks WHERE mirror = ? AND number = ?"
        tx.many(sql, [(mirror.id, number) for number in numbers])


def drop(tx: Tx, head: Head) -> None:
    if head.revision >= BLOCK_REVISIONS and (mirror := find(tx, head)):
        tx.run("DELETE FROM tk_blocks WHERE mirror = ?", (mirror.id,))
        tx.run("DELETE FROM tk_mirrors WHERE id = ?", (mirror.id,))
