"""Gives items their vectors after they are written: read a batch, embed it, store what remains."""

import logging
import time
from collections.abc import Callable
from typing import TypeAlias

from threadkeep.db import Database, Row, marks
from threadkeep.errors import EmbedderError
from threadkeep.models.embedders.base import Embedder
from threadkeep.search import blocks, heads
from threadkeep.search.heads import Head, Space, batches
from threadkeep.search.records import Collection
from threadkeep.search.spaces import SOURCE, Spaces, embed_items, texts_of
from threadkeep.threads import current_cancellation

Progress: TypeAlias = Callable[[int, int], object]
"""Called with how many items are done, and how many there are."""

_log = logging.getLogger("threadkeep.search")

_LARGEST_BATCH = 2048
_BATCH_SECONDS = 0.25
# A text that the embedder refuses is tried again until this many revisions have followed it.
_RETRIED_REVISIONS = 10_000
_TWIN = (
    "SELECT (SELECT v.vector FROM tk_vectors v WHERE v.item = t.id AND v.space = ?) AS vector "
    "FROM tk_items t WHERE t.collection = i.collection AND t.digest = i.digest"
)
_BATCH = (
    "SELECT i.id, i.digest, "
    f"(SELECT vector FROM ({_TWIN}) twins WHERE vector IS NOT NULL LIMIT 1), "
    f"{SOURCE} {heads.MISSING} ORDER BY i.revision"
)


class Fill:
    """One pass over a collection, up to the revision that `head` shows.

    With no `space`, the first vectors make the app's active one. A space that is not `active`
    is being built by a reindex, so the collection's own mark of progress is left alone.
    """

    def __init__(
        self,
        db: Database,
        embedder: Embedder,
        spaces: Spaces,
        collection: Collection,
        head: Head,
        space: Space | None,
        *,
        active: bool = True,
    ) -> None:
        self._db, self._embedder, self._spaces = db, embedder, spaces
        self._collection, self._head, self._space, self._active = collection, head, space, active
        self._refusal: EmbedderError | None = None

    def run(self, advance: Callable[[int], object] | None = None) -> None:
        """Raises EmbedderError at once if the embedder is down, or last if it refused a text."""
        after, size = self._head.filled_in(self._space), min(self._embedder.batch_size, 256)
        while after < self._head.revision:
            current_cancellation().check()
            began, upto = time.monotonic(), min(after + size, self._head.revision)
            space = self._space.id if self._space else 0
            with self._db.read() as tx:
                batch = tx.all(_BATCH, (space, self._head.id, after, upto, space))
            if batch or (upto == self._head.revision and self._space and self._active):
                vectors = self._embed(batch, self._head.revision - upto < _RETRIED_REVISIONS)
                if not self._store(batch, vectors, upto):
                    return
                if advance is not None and batch:
                    advance(len(batch))
            # A commit costs little beside a slow embedder's batch, and much beside a fast one's.
            quick = time.monotonic() - began < _BATCH_SECONDS / 2
            if quick and len(batch) * 2 > size:
                size = min(size * 2, _LARGEST_BATCH)
            elif not quick:
                size = max(size // 2, min(self._embedder.batch_size, size))
            after = upto
        if self._refusal is not None:
            raise self._refusal

    def _embed(self, batch: list[Row], retry: bool) -> dict[int, bytes]:
        """The vector for each digest. Only texts that the collection has no vector for are sent."""
        vectors = {digest: twin for _, digest, twin, *_ in batch if twin is not None}
        sources = {row[1]: row[3:] for row in batch if row[1] not in vectors}
        texts = {digest: cut for digest, source in sources.items() if (cut := texts_of(source))}
        if not texts:
            return vectors
        try:
            made = blocks.pack_vectors(embed_items(self._embedder, list(texts.values())))
            return vectors | dict(zip(texts, made, strict=True))
        except EmbedderError as error:
            # If the embedder is up, it objects to some text, which must not hold back the rest.
            try:
                self._embedder.embed(["test"])
            except EmbedderError:
                raise error from error.__cause__
        for digest, cut in texts.items():
            try:
                vectors[digest] = blocks.pack_vectors(embed_items(self._embedder, [cut]))[0]
            except EmbedderError as error:
                dimensions = self._embedder.embed(["test"]).shape[1]
                if retry:
                    self._refusal = error
                else:
                    _log.warning("An item will be found only by its keywords. %s", error)
                    vectors[digest] = bytes(4 + dimensions)
        return vectors

    def _store(self, batch: list[Row], vectors: dict[int, bytes], upto: int) -> bool:
        """Store the vectors of the items that are still there. Returns whether to go on."""
        app, sizes = self._collection.scope.app, {len(vector) - 4 for vector in vectors.values()}
        if self._space is None and sizes:
            with self._db.write() as tx:
                created = self._spaces.create(tx, app, min(sizes), active=True)
                space = created or heads.find_space(tx, app)
            self._space = self._spaces.check(app, space)
        if (space := self._space) is None:
            return not sizes
        for size in sizes:
            self._spaces.check_size(space, size)
        with self._db.write() as tx:
            head = heads.lock(tx, self._collection)
            exists = tx.one("SELECT 1 FROM tk_spaces WHERE id = ?", (space.id,))
            if head is None or head.id != self._head.id or not exists:
                return False
            written = []
            for some in batches([row[0] for row in batch]):
                for id, digest in tx.all(
                    f"SELECT id, digest FROM tk_items WHERE id IN ({marks(some)}) ORDER BY id", some
                ):
                    if digest in vectors:
                        head.vector_revision += 1
                        written.append(
                            (id, space.id, head.id, head.vector_revision, vectors[digest])
                        )
            if written:
                tx.many(
                    "INSERT INTO tk_vectors (item, space, collection, revision, vector) "
                    "VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
                    written,
                )
            if self._active and self._refusal is None:
                head.filled, head.filled_space = max(upto, head.filled_in(space)), space.id
            heads.save(tx, head)
        return True
