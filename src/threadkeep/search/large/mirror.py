"""Builds a large collection's mirror, a block at a time, so that it can be resumed."""

from threadkeep import pacing
from threadkeep.db import Database
from threadkeep.search import heads, scan
from threadkeep.search.heads import Head
from threadkeep.search.item_format import Collection
from threadkeep.search.large import blocks, catalogue
from threadkeep.search.large.catalogue import Mirror
from threadkeep.search.scan import Block
from threadkeep.search.sketches import centre_of
from threadkeep.threads import current_cancellation


@pacing.bulk()
def build(db: Database, collection: Collection) -> None:
    with db.read() as tx:
        if (head := heads.find(tx, collection)) is None:
            return
        old = catalogue.find(tx, head)
        mirror = old if old and old.fits(head) else None
        lacking = catalogue.lacking(head, catalogue.stored_blocks(tx, mirror))
    if lacking and (mirror := mirror or _start(db, collection, head, old)):
        for number in lacking:
            current_cancellation().check()
            if not _store(db, collection, head, mirror, number):
                return


def _start(db: Database, collection: Collection, head: Head, old: Mirror | None) -> Mirror | None:
    """A new mirror in place of `old`, or None if another writer was first."""
    space, centre = head.space, b""
    if space is not None:
        with db.read() as tx:
            starts = range(0, head.revision, max(head.revision // 64, 64))
            sample = [
                row[-1] for at in starts for row in scan.page(tx, head, space.id, at, at + 64)
            ]
        centre = centre_of(*scan.unpack_vectors(sample or [None], space.dimensions)).tobytes()
    with db.write() as tx:
        locked = heads.lock(tx, collection)
        if locked is None or locked.id != head.id or catalogue.find(tx, head) != old:
            return None
        catalogue.drop(tx, head)
        row = tx.all(
            "INSERT INTO tk_mirrors (collection, space, centre) VALUES (?, ?, ?) "
            f"RETURNING {catalogue.COLUMNS}",
            (head.id, space.id if space else 0, centre),
        )[0]
    return Mirror(*row)


def _store(db: Database, collection: Collection, head: Head, mirror: Mirror, number: int) -> bool:
    """Store a block, unless its items change meanwhile. False if the mirror has gone."""
    span = number * catalogue.BLOCK_REVISIONS, (number + 1) * catalogue.BLOCK_REVISIONS
    with db.read() as tx:
        found = scan.page(tx, head, mirror.space, *span)
    block = Block(found, head.space.dimensions if head.space else 0) if found else None
    parts = blocks.encode(head, mirror, block)
    with db.write() as tx:
        heads.lock(tx, collection)
        if catalogue.find(tx, head) != mirror:
            return False
        # Items only ever leave a past range of revisions, so their number tells.
        count = tx.value(
            "SELECT count(*) FROM tk_items "
            "WHERE collection = ? AND revision > ? AND revision <= ? AND hidden = 0",
            (head.id, *span),
        )
        if count == len(found):
            tx.many(
                "INSERT INTO tk_blocks (mirror, number, part, data) VALUES (?, ?, ?, ?) "
                "ON CONFLICT DO NOTHING",
                [(mirror.id, number, *part) for part in parts.items()],
            )
    return True
