"""Gives items and queries their vectors, and keeps those of different embedders apart.

The vectors stored so far are the only record of progress, so any crash can be resumed.
"""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import chain
from typing import TypeAlias

import numpy as np

from threadkeep import pacing
from threadkeep.db import Database, Row, Tx, marks
from threadkeep.db.views import ENTRIES
from threadkeep.errors import ConflictError, EmbedderError, EmbedderMismatchError
from threadkeep.messages import decode_message
from threadkeep.models.embedders.base import Embedder, unit_vectors
from threadkeep.search import heads, item_format, scan
from threadkeep.search.heads import Head, Space, batches, count_missing
from threadkeep.search.item_format import REPLY_CHARACTERS, Collection, code_of, passages
from threadkeep.search.items import said
from threadkeep.search.jobs import Jobs
from threadkeep.search.ranking import Calibration, calibrate
from threadkeep.search.scan import Array
from threadkeep.threads import Task, current_cancellation

_MESSAGE = f"(SELECT e.message FROM {ENTRIES} e WHERE e.id = i.{{}})"
SOURCE = f"i.fields, i.body, {_MESSAGE.format('entry')}, {_MESSAGE.format('lead')}"
"""The columns that `texts_of` reads."""

# One model on two kinds of processor agrees to 0.99 or better; two models stay far below.
_SAME_MODEL = 0.98


def texts_of(source: Row) -> list[str]:
    """What to embed for an item."""
    fields, body = item_format.unpack_fields(source[0]), item_format.decode_body(source[1])
    text = body.text if source[2] is None else said(decode_message(source[2]))
    if body.parts:
        lead = "" if source[3] is None else said(decode_message(source[3]))
        texts = zip((lead, text)[-len(body.parts) :], body.parts, strict=True)
        text = " ".join(whole[part.start : part.end] for whole, part in texts)
    text = item_format.full_text(body.context, text)
    return passages(text, item_format.KINDS[fields.kind], body.role) if text.strip() else []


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
            values, scales = scan.unpack_vectors([stored], space.dimensions)
            # Version 1 embedded more of a reply, so its vector proves nothing.
            reply = item_format.decode_body(source[1]).role == "assistant"
            texts = texts_of(tuple(source))
            if scales[0] and texts and not (reply and len(texts[0]) == REPLY_CHARACTERS):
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


Progress: TypeAlias = Callable[[int, int], object]
"""Called with how many items are done, and how many there are."""

_log = logging.getLogger("threadkeep.search")

_LARGEST_BATCH = 2048
# The most in one commit beside other calls. A turn may be waiting for a backlog within this.
_SHARED_BATCH = 256
_BATCH_SECONDS = 0.25
# A text that the embedder refuses is tried again until this many revisions have followed it.
_RETRIED_REVISIONS = 10_000
# An equal text lends its vector, also from the owner's memory: a statement is often a whole turn.
_MEMORY = "SELECT id FROM tk_collections WHERE app = ? AND user_id = ? AND name = 'memory'"
_TWIN = (
    "SELECT (SELECT v.vector FROM tk_vectors v WHERE v.item = t.id AND v.space = ?) AS vector "
    f"FROM tk_items t WHERE t.collection IN (i.collection, ({_MEMORY})) AND t.digest = i.digest"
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
        backlog = self._head.revision - self._head.filled_in(self._space)
        with pacing.bulk() if backlog > _SHARED_BATCH else nullcontext():
            self._run(advance)

    def _run(self, advance: Callable[[int], object] | None) -> None:
        after, size = self._head.filled_in(self._space), min(self._embedder.batch_size, 256)
        while after < self._head.revision:
            current_cancellation().check()
            size = min(size, _SHARED_BATCH) if pacing.has_company() else size
            began, upto = time.monotonic(), min(after + size, self._head.revision)
            space = self._space.id if self._space else 0
            owner = self._collection.scope.app, self._collection.scope.user
            with self._db.read() as tx:
                batch = tx.all(_BATCH, (space, *owner, self._head.id, after, upto, space))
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
        """The vector for each digest. Only texts that have no twin with a vector are sent."""
        vectors = {digest: twin for _, digest, twin, *_ in batch if twin is not None}
        sources = {row[1]: row[3:] for row in batch if row[1] not in vectors}
        texts = {
            digest: cut
            for digest, source in pacing.paced(sources.items())
            if (cut := texts_of(source))
        }
        if not texts:
            return vectors
        try:
            made = scan.pack_vectors(embed_items(self._embedder, list(texts.values())))
            return vectors | dict(zip(texts, made, strict=True))
        except EmbedderError as error:
            # If the embedder is up, it objects to some text, which must not hold back the rest.
            try:
                self._embedder.embed(["test"])
            except EmbedderError:
                raise error from error.__cause__
        for digest, cut in texts.items():
            try:
                vectors[digest] = scan.pack_vectors(embed_items(self._embedder, [cut]))[0]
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
            head, (exists, *present) = heads.lock_and_read(
                tx,
                self._collection,
                ("SELECT 1 FROM tk_spaces WHERE id = ?", (space.id,)),
                *(
                    (f"SELECT id, digest FROM tk_items WHERE id IN ({marks(ids)}) ORDER BY id", ids)
                    for ids in batches([row[0] for row in batch])
                ),
            )
            if head is None or head.id != self._head.id or not exists:
                return False
            written = []
            for id, digest in chain.from_iterable(present):
                if digest in vectors:
                    head.vector_revision += 1
                    written.append((id, space.id, head.id, head.vector_revision, vectors[digest]))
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


REST_SECONDS = 5.0
"""After a failure, searches that may not wait long leave the embedder alone for this time."""
PATIENCE_SECONDS = 10.0
"""How long such a search waits for its query's vector."""
_REMEMBER_SECONDS = 5.0
_REMEMBERED = 64
_HOPELESS_BACKLOG = 1000


class Embedding:
    def __init__(self, db: Database, embedder: Embedder) -> None:
        self._db, self.embedder = db, embedder
        self.spaces = Spaces(db, embedder)
        self.calibration: Calibration | None = None
        self._queries: dict[int, tuple[float, Array]] = {}
        self._failure: tuple[float, str] | None = None
        self._jobs = Jobs(self._fill)

    def query_vectors(self, texts: Sequence[str], hurried: bool) -> list[Array]:
        """One turn searches several places, so a vector is remembered for a moment."""
        keys, now, known = [code_of(text) for text in texts], time.monotonic(), self._queries
        found = {key: known[key][1] for key in keys if key in known and known[key][0] > now}
        if new := {key: text for key, text in zip(keys, texts, strict=True) if key not in found}:
            found.update(zip(new, self._embed_queries(list(new.values()), hurried), strict=True))
            until = time.monotonic() + _REMEMBER_SECONDS
            recent = list(self._queries.items())[-_REMEMBERED:]
            self._queries = dict([*recent, *((key, (until, found[key])) for key in new)])
        return [found[key] for key in keys]

    def _embed_queries(self, texts: list[str], hurried: bool) -> Array:
        if hurried and (failure := self._failure) and failure[0] > time.monotonic():
            raise EmbedderError(failure[1])
        with self._noting_failure():
            self.embedder.load()
            embed = partial(self.embedder.embed, texts, query=True)
            if not hurried or self.embedder.in_process:
                return embed()
            if (task := Task(embed)).wait(PATIENCE_SECONDS):
                return task.result()
            task.cancellation.request()
            raise EmbedderError(
                f"The embedder {self.embedder.name} gave no answer in {PATIENCE_SECONDS:g} s."
            )

    def calibrate(self) -> None:
        if self.calibration is None:
            try:
                self.calibration = calibrate(self.embedder.name, self.embedder.embed)
            except EmbedderError as error:
                _log.warning("Scores are not calibrated for this embedder yet. %s", error)

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except EmbedderError as error:
            if self._failure is None:
                _log.warning("Search uses keywords until the embedder is back. %s", error)
            self._failure = time.monotonic() + REST_SECONDS, str(error)
            raise
        self._failure = None

    def fill(self, collection: Collection, progress: Progress | None = None) -> None:
        """Embed all that was written before the call, after any other thread that is at it."""
        self._jobs.run(collection, progress)

    def _fill(self, collection: Collection, progress: Progress | None = None) -> None:
        with self._db.read() as tx:
            head = heads.find(tx, collection)
            total = count_missing(tx, head, head.space) if head and progress else 0
        if head is not None:
            space = self.spaces.check(collection.scope.app, head.space)
            fill = Fill(self._db, self.embedder, self.spaces, collection, head, space)
            fill.run(progress and counting(progress, total))

    def fill_within(self, behind: Mapping[Collection, Head], seconds: float) -> None:
        """Fill in the background, and wait for as much of it as the time allows."""
        deadline = time.monotonic() + seconds
        jobs = {name: self._jobs.start(name, head.revision) for name, head in behind.items()}
        for collection, head in behind.items():
            if head.revision - head.filled_in(head.space) > _HOPELESS_BACKLOG and seconds < 1:
                continue
            if (job := jobs[collection]) and job.wait(max(deadline - time.monotonic(), 0)):
                job.result()

    def close(self) -> None:
        self._jobs.close()
        self._queries = {}


def counting(progress: Progress, total: int) -> Callable[[int], None]:
    """Turns reports of how many more are done into calls of `progress`."""
    done = 0

    def advance(more: int) -> None:
        nonlocal done
        done += more
        progress(done, max(total, done))

    return advance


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
