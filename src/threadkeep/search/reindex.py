"""Embeds an app again beside its old vectors, then switches to the new ones in one commit.

The vectors stored so far are the only record of progress, so any crash can be resumed.
"""

from threadkeep.db import Database, Tx
from threadkeep.errors import ConflictError
from threadkeep.search import heads
from threadkeep.search.embedding import Embedding, counting
from threadkeep.search.filling import Fill, Progress
from threadkeep.search.heads import Space, count_missing
from threadkeep.search.records import Collection

_DELETE_STEP = 20_000


def reindex(db: Database, embedding: Embedding, app: str, progress: Progress | None) -> int:
    """Returns how many items were embedded by this call."""
    space = _space_to_build(db, embedding, app)
    missing = total = 0
    for _, head in heads.of_app(db, app):
        with db.read() as tx:
            missing += count_missing(tx, head, space)
            total += count_missing(tx, head, None)
    advance = counting(progress or (lambda done, total: None), total)
    advance(total - missing)
    reached: dict[int, int] = {}
    # The second pass takes what was written during the first. Searches fill in any later writes.
    for _ in range(2):
        for collection, head in heads.of_app(db, app):
            head.filled, head.filled_space = reached.get(head.id, 0), space.id
            spaces = embedding.spaces
            Fill(db, embedding.embedder, spaces, collection, head, space, active=False).run(advance)
            reached[head.id] = head.revision
    with db.write() as tx:
        _switch(tx, app, space)
    for collection, head in heads.of_app(db, app):
        _finish(db, collection, space, reached.get(head.id, 0))
    return missing


def _space_to_build(db: Database, embedding: Embedding, app: str) -> Space:
    with db.read() as tx:
        begun = heads.find_space(tx, app, active=False)
    dimensions = embedding.embedder.embed(["test"]).shape[1]
    if begun and begun.dimensions == dimensions and embedding.spaces.is_own(app, begun):
        return begun
    with db.write() as tx:
        tx.lock("spaces", app)
        tx.run("DELETE FROM tk_spaces WHERE app = ? AND active = 0", (app,))
        space = embedding.spaces.create(tx, app, dimensions, active=False)
    assert space is not None
    return space


def _switch(tx: Tx, app: str, space: Space) -> None:
    tx.lock("spaces", app)
    if not tx.one("SELECT 1 FROM tk_spaces WHERE id = ?", (space.id,)):
        raise ConflictError(
            "Another reindex of this app started meanwhile, and has taken over from this one."
        )
    tx.run("DELETE FROM tk_spaces WHERE app = ? AND id <> ?", (app, space.id))
    tx.run("UPDATE tk_spaces SET active = 1 WHERE id = ?", (space.id,))


def _finish(db: Database, collection: Collection, space: Space, reached: int) -> None:
    """Note how far the new vectors go, and delete the old ones in short transactions."""
    while True:
        with db.write() as tx:
            if (head := heads.lock(tx, collection)) is None:
                return
            if head.filled_space != space.id:
                head.filled, head.filled_space = reached, space.id
                heads.save(tx, head)
            # Ids only go up, so the spaces before this one are all dead.
            deleted = tx.all(
                "DELETE FROM tk_vectors WHERE (item, space) IN (SELECT item, space FROM tk_vectors "
                "WHERE collection = ? AND space < ? LIMIT ?) RETURNING 1",
                (head.id, space.id, _DELETE_STEP),
            )
        if len(deleted) < _DELETE_STEP:
            return
