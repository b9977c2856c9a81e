"""Gives the items of an older store the terms that this version would have given them.

The first search of a collection starts it. Each batch commits with its place, so a crash loses
nothing. Keys, texts and vectors stay as they are, and so every reference still resolves.
"""

from threadkeep.db import Database
from threadkeep.search import heads, item_format, items
from threadkeep.search.item_format import Collection
from threadkeep.threads import current_cancellation

_BATCH = 500


def add_identifiers(db: Database, collection: Collection) -> None:
    while True:
        current_cancellation().check()
        with db.write() as tx:
            head = heads.lock(tx, collection)
            if head is None or head.upgraded_to is None:
                return
            batch = tx.all(
                "SELECT id, key, terms FROM tk_items WHERE collection = ? AND key > ? "
                "ORDER BY key LIMIT ?",
                (head.id, head.upgraded_to, _BATCH),
            )
            rows, changed = items.by_id(tx, [id for id, _, _ in batch]), {}
            for id, key, packed in batch:
                if hit := items.to_hit(collection, rows[id]):
                    context = item_format.decode_body(rows[id][3]).context
                    old = item_format.unpack_terms(packed)
                    text = item_format.full_text(context, hit.text)
                    paths = (hit.document_id, hit.source_uri)
                    new = item_format.with_identifiers(old, text, paths, hit.heading)
                    if new != old:
                        changed[key] = item_format.pack_terms(new)
            items.replace_terms(tx, head, changed)
            head.upgraded_to = batch[-1][1] if len(batch) == _BATCH else None
            heads.save(tx, head)
