"""Embeds items, and makes sure that vectors of different embedders never meet."""

from collections.abc import Sequence

import numpy as np

from threadkeep.db import Database, Row, Tx
from threadkeep.errors import EmbedderMismatchError
from threadkeep.messages import decode_message
from threadkeep.models.embedders.base import Embedder, unit_vectors
from threadkeep.search import blocks, heads, rows
from threadkeep.search.blocks import Array
from threadkeep.search.heads import Space
from threadkeep.search.ranking import passages
from threadkeep.search.reading import said

SOURCE = "i.fields, i.body, (SELECT e.message FROM tk_entries e WHERE e.id = i.entry)"
"""The columns that `texts_of` reads."""

# One model on two kinds of processor agrees to 0.99 or better; two models stay far below.
_SAME_MODEL = 0.98


def texts_of(source: Row) -> list[str]:
    """What to embed for an item."""
    fields, body = rows.unpack_fields(source[0]), rows.decode_body(source[1])
    text = body.text if source[2] is None else said(decode_message(source[2]))
    text = rows.full_text(body.context, text)
    return passages(text, rows.KINDS[fields.kind], body.speaker) if text.strip() else []


def embed_items(embedder: Embedder, texts: Sequence[Sequence[str]]) -> Array:
    """A vector for each item: the normalised sum of those of its passages."""
    vectors = embedder.embed([text for some in texts for text in some])
    if len(vectors) == len(texts):
        return vectors
    starts = np.cumsum([0, *map(len, texts[:-1])])
    return unit_vectors(np.add.reduceat(vectors, starts))


class Spaces:
    """Knows which spaces hold this embedder's vectors."""

    def __init__(self, db: Database, embedder: Embedder) -> None:
        self._db, self._embedder = db, embedder
        self._own: set[int] = set()

    def is_known(self, space: Space) -> bool:
        """Whether the space is this embedder's, as far as can be told without embedding."""
        named = space.identified and self._embedder.identified
        return space.id in self._own or bool(named and space.model == self._embedder.name)

    def is_own(self, app: str, space: Space) -> bool:
        """Where names prove nothing, embed one stored item again, and compare."""
        if self.is_known(space):
            return True
        if space.identified and self._embedder.identified:
            return False
        with self._db.read() as tx:
            samples = _samples(tx, app, space)
        for stored, *source in samples:
            values, scales = blocks.unpack_vectors([stored], space.dimensions)
            if scales[0] and (texts := texts_of(tuple(source))):
                vector = embed_items(self._embedder, [texts])[0]
                same = len(vector) == space.dimensions
                if not same or vector @ values[0] * scales[0] < _SAME_MODEL:
                    return False
                self._own.add(space.id)
                return True
        return bool(samples) and space.model == self._embedder.name

    def check(self, app: str, space: Space | None) -> Space | None:
        """The app's active space if this embedder may use it, or None if it has none."""
        if space is None or self.is_own(app, space):
            return space
        with self._db.read() as tx:
            if _samples(tx, app, space):
                raise self.mismatch(space)
        # All its vectors have been erased, so there is nothing to disagree with.
        with self._db.write() as tx:
            tx.lock("spaces", app)
            if not _samples(tx, app, space):
                tx.run("DELETE FROM tk_spaces WHERE id = ?", (space.id,))
            space = heads.find_space(tx, app)
        return self.check(app, space)

    def create(self, tx: Tx, app: str, dimensions: int, *, active: bool) -> Space | None:
        """A new space for this embedder, or None if another writer was first."""
        name, identified = self._embedder.name, int(self._embedder.identified)
        id = tx.value(
            "INSERT INTO tk_spaces (app, active, model, identified, dimensions) "
            "VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING id",
            (app, int(active), name, identified, dimensions),
        )
        if id is None:
            return None
        tx.after_commit.append(lambda: self._own.add(id))
        return Space(id, name, identified, dimensions)

    def check_size(self, space: Space, dimensions: int) -> None:
        if dimensions != space.dimensions:
            raise self.mismatch(space)

    def mismatch(self, space: Space) -> EmbedderMismatchError:
        return EmbedderMismatchError(
            f"The index was built with the embedder {space.model} ({space.dimensions} dimensions), "
            f"and {self._embedder.name} gives other vectors. Open the store with the first, or "
            "switch with `store.reindex()` or `threadkeep reindex`."
        )


def _samples(tx: Tx, app: str, space: Space) -> list[Row]:
    """A few stored vectors, each with its item's `SOURCE`."""
    collection = tx.value(
        "SELECT c.id FROM tk_collections c WHERE c.app = ? AND (SELECT 1 FROM tk_vectors v "
        "WHERE v.collection = c.id AND v.space = ? ORDER BY v.revision LIMIT 1) = 1 LIMIT 1",
        (app, space.id),
    )
    return tx.all(
        f"SELECT v.vector, {SOURCE} FROM (SELECT item, vector FROM tk_vectors "
        "WHERE collection = ? AND space = ? ORDER BY revision LIMIT 8) v "
        "JOIN tk_items i ON i.id = v.item",
        (collection or 0, space.id),
    )
