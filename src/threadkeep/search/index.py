"""The engine's front: checks a search's arguments, and decides how long to wait for vectors."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Concatenate, Literal, ParamSpec, TypeAlias

import msgspec
from msgspec import Struct

from threadkeep import filters, limits
from threadkeep.db import Database, Tx
from threadkeep.errors import ConfigError, EmbedderError, InvalidInputError, StorageError
from threadkeep.hits import Hits
from threadkeep.models.embedders.base import Embedder, unit_vectors
from threadkeep.models.embedders.choice import EmbedderArgument, resolve_embedder
from threadkeep.search import heads, upgrade
from threadkeep.search.cache import Cache
from threadkeep.search.heads import Head
from threadkeep.search.item_format import Collection, Filter
from threadkeep.search.jobs import Jobs
from threadkeep.search.results import Results
from threadkeep.search.topic import Topic
from threadkeep.values import check_count, check_seconds, clean_text

if TYPE_CHECKING:
    from threadkeep.search.lookup import Search
    from threadkeep.search.ranking import Calibration, Mode, Query
    from threadkeep.search.scan import Array
    from threadkeep.search.vectors import Embedding, Progress


P = ParamSpec("P")
SearchMode: TypeAlias = Literal["hybrid", "keyword", "vector"]
Fusion: TypeAlias = Literal["score", "rank"]

QUERY_CHARACTERS = 20_000
"""A longer query is searched by its start and its end."""

_MODES: Mapping[str, "Mode"] = {"hybrid": "hybrid", "keyword": "keywords", "vector": "vectors"}


def ranking_mode(mode: SearchMode, fusion: Fusion) -> "Mode":
    if mode not in tuple(_MODES):
        raise InvalidInputError(f"mode must be 'hybrid', 'keyword' or 'vector', not {mode!r}.")
    if fusion not in ("score", "rank"):
        raise InvalidInputError(f"fusion must be 'score' or 'rank', not {fusion!r}.")
    return "rrf" if (mode, fusion) == ("hybrid", "rank") else _MODES[mode]


def check_query(query: str) -> str:
    text, half = clean_text(query, "The query"), QUERY_CHARACTERS // 2
    return text if len(text) <= QUERY_CHARACTERS else f"{text[:half]} {text[-half:]}"


def check_bounds(
    k: int,
    wait: float | None,
    min_relevance: float,
    max_characters: int | None,
    max_candidates: int | None,
) -> None:
    limits.check("The search", check_count(k, "k"), limits.SEARCH_RESULTS, "results")
    if not isinstance(min_relevance, int | float) or not 0 <= min_relevance <= 1:
        raise InvalidInputError(f"min_relevance must be from 0 to 1, not {min_relevance!r}.")
    if wait is not None:
        check_seconds(wait, "wait")
    if max_characters is not None:
        check_count(max_characters, "max_characters")
    if max_candidates is not None:
        check_count(max_candidates, "max_candidates", 1)


def check_filter(filter: Filter) -> Filter:
    if filter.metadata is None:
        return filter
    return msgspec.structs.replace(filter, metadata=filters.check_filter(filter.metadata))


def check_vector(vector: Sequence[float]) -> "Array":
    try:
        unit: Array = unit_vectors([vector])[0]
    except ValueError as error:
        raise InvalidInputError(f"The query's vector cannot be used: {error}.") from None
    return unit


CACHE_BYTES = 256 * limits.MB
_NO_FILTER = Filter()
_SOME_MISSING = "Some items have no vector yet, and were searched by keyword."
_NO_EMBEDDER = "This needs vectors, and the store was opened with no embedder."


class IndexStatus(Struct, frozen=True):
    """The state of an app's search index."""

    model: str | None
    """The embedder that its vectors came from, if it has any."""
    dimensions: int | None
    items: int
    missing: int
    """How many items still lack a vector."""
    building: str | None
    """The embedder of a reindex that has not finished."""


def _then_read(
    rank: "Callable[Concatenate[Index, P], Results]",
) -> "Callable[Concatenate[Index, P], Hits]":
    def search(index: "Index", /, *args: P.args, **kwargs: P.kwargs) -> Hits:
        results = rank(index, *args, **kwargs)
        with index.db.read() as tx:
            return results.read(tx)

    return search


class Index:
    """Searches collections. Making one costs nothing: numpy and the model load on first use."""

    def __init__(
        self, db: Database, embedder: EmbedderArgument = "local", *, cache_bytes: int = CACHE_BYTES
    ) -> None:
        self.db = db
        self.embedder: Embedder | None = resolve_embedder(embedder)
        self.cache = Cache(db, check_count(cache_bytes, "cache_bytes"))
        self._owns_embedder = self.embedder is not embedder
        self._embeddings: dict[None, Embedding] = {}  # A dict, for its atomic `setdefault`.
        self._mirroring = Jobs(self._mirror)
        self._upgrading = Jobs(partial(upgrade.add_identifiers, db))

    @property
    def _embedding(self) -> "Embedding":
        if not self._embeddings:
            if self.embedder is None:
                raise ConfigError(_NO_EMBEDDER)
            from threadkeep.search.vectors import Embedding

            self._embeddings.setdefault(None, Embedding(self.db, self.embedder))
        return self._embeddings[None]

    def rank(
        self,
        collections: Sequence[Collection],
        query: "str | Query",
        *,
        k: int = 10,
        filter: Filter | None = None,
        mode: SearchMode = "hybrid",
        fusion: Fusion = "score",
        vector: Sequence[float] | None = None,
        wait: float | None = None,
        min_relevance: float = 0.0,
        max_characters: int | None = None,
        max_candidates: int | None = None,
        explain: bool = False,
        topic: Topic | None = None,
        utc_offset: int = 0,
        seen: Mapping[Collection, Head] | None = None,
    ) -> Results:
        """The best `k` items of some collections of one app, among all committed before the call.

        Args:
            vector: The query's vector, if the caller has it already.
            wait: How many seconds to wait for missing vectors; None for as long as it takes.
                The rest are found by keyword, and filled in in the background.
            max_characters: A hit whose text would take the total past this is left out.
            max_candidates: Consider only this many of the items that pass, the newest first.
            topic: For documents, the conversation in which the query was asked.
            utc_offset: In seconds, of the day in which the query's dates are meant.
            seen: The heads of those collections that exist, if the caller has just read them.
        """
        text = check_query(query if isinstance(query, str) else query.text)
        ranking = ranking_mode(mode, fusion)
        bounds = (min_relevance, max_characters, max_candidates)
        check_bounds(k, wait, *bounds)
        filter = check_filter(filter or _NO_FILTER)
        if self.embedder is None and mode != "keyword" and (mode == "vector" or vector is not None):
            raise ConfigError(_NO_EMBEDDER)
        if not k or (vector is None and not text.strip()):
            return Results()
        # Looking first spares an empty store the imports and the model.
        if seen is None and not any(collection in self.cache for collection in collections):
            with self.db.read() as tx:
                seen = heads.find_all(tx, collections)
        if seen is not None and not (seen := _not_empty(collections, seen)):
            return Results()
        from threadkeep.search.lookup import Search
        from threadkeep.search.ranking import Query

        if isinstance(query, str) or query.text != text:
            query = Query.parse(text, time.time_ns() // 1000, utc_offset)
        search = Search(
            self.cache, query, k, filter, ranking, *bounds, explain, bool(self.embedder), topic
        )
        if self.embedder is None or mode == "keyword":
            run = partial(self._run, search, collections)
        else:
            run = partial(self._run_or_degrade, search, collections, vector, wait)
        results = run(seen)
        if search.outdated and self._upgrade(search.outdated, wait):
            results = run(None)
        for collection, revision in search.unmirrored.items():
            self._mirroring.start(collection, revision)
        return results

    search = _then_read(rank)
    """As `rank`, with its hits read."""

    def _upgrade(self, collections: Sequence[Collection], wait: float | None) -> bool:
        """Upgrade collections in the background, and say whether that ended within `wait`."""
        tasks = [self._upgrading.start(collection, 0) for collection in collections]
        return all(task and task.wait(wait) for task in tasks)

    def _run_or_degrade(
        self,
        search: "Search",
        collections: Sequence[Collection],
        vector: Sequence[float] | None,
        wait: float | None,
        seen: Mapping[Collection, Head] | None,
    ) -> Results:
        embedding = self._embedding
        try:
            texts = [search.query.text] if vector is None else []
            texts += [topic.text] if (topic := search.query.topic) else []
            vectors = embedding.query_vectors(texts, wait is not None)
            search.vector = vectors[0] if vector is None else check_vector(vector)
            search.topic_vector = vectors[-1] if topic else None
            embedding.calibrate()
            search.calibration = embedding.calibration
            return self._run_with_vectors(search, collections, wait, vector is not None, seen)
        except EmbedderError as error:
            search.vector = None
            results = self._run(search, collections, seen)
            results.degraded = f"Only keywords were used. {error}"
            return results

    def calibration(self, app: str, space: heads.Space) -> "Calibration | None":
        """How to read the cosines of a space. None while the embedder is down."""
        with suppress(EmbedderError):
            self._embedding.spaces.check(app, space)
            self._embedding.calibrate()
        return self._embedding.calibration

    def embed_queries(self, texts: Sequence[str]) -> "list[Array]":
        """In one batch. Searches for the same texts reuse the vectors. Raises EmbedderError."""
        return self._embedding.query_vectors([check_query(text) for text in texts], hurried=True)

    def fill_all(self, behind: Mapping[Collection, Head], wait: float | None) -> None:
        """Embed what these collections lack, as `fill` does."""
        if wait is not None:
            self._embedding.fill_within(behind, wait)
        for collection in behind if wait is None else ():
            self.fill(collection, mirror=False)

    def _heads(
        self, tx: Tx, collections: Sequence[Collection], seen: Mapping[Collection, Head] | None
    ) -> Mapping[Collection, Head]:
        """Those `seen` earlier will do if nothing else has to be read, and so to match them."""
        if seen is not None and all(self.cache.is_current(*pair) for pair in seen.items()):
            return seen
        return _not_empty(collections, heads.find_all(tx, collections))

    def _run(
        self,
        search: "Search",
        collections: Sequence[Collection],
        seen: Mapping[Collection, Head] | None,
    ) -> Results:
        with self.db.read() as tx:
            return search.rank(tx, self._heads(tx, collections, seen))

    def _run_with_vectors(
        self,
        search: "Search",
        collections: Sequence[Collection],
        wait: float | None,
        given: bool,
        seen: Mapping[Collection, Head] | None,
    ) -> Results:
        assert search.vector is not None
        embedding, filled, cause = self._embedding, False, ""
        checked = None
        while True:
            with self.db.read() as tx:
                current, seen = self._heads(tx, collections, seen), None
                space = next((head.space for head in current.values()), None)
                known = space is None or space == checked or embedding.spaces.is_known(space)
                behind = {c: h for c, h in current.items() if h.filled_in(space) < h.revision}
                if known and (filled or not behind):
                    if space is not None:
                        _check_size(embedding, space, len(search.vector), given)
                    missing = any(heads.count_missing(tx, h, space, 1) for h in behind.values())
                    results = search.rank(tx, current)
                    break
            if not known:
                checked = embedding.spaces.check(collections[0].scope.app, space)
                continue
            filled = True
            if wait is not None:
                embedding.fill_within(behind, wait)
                continue
            for collection in behind:
                try:
                    embedding.fill(collection)
                except (EmbedderError, StorageError) as error:
                    cause = f" {error}"
        # Without a cause, what a direct search lacks was written after it began.
        if missing and (cause or wait is not None):
            results.degraded = _SOME_MISSING + cause
        return results

    def fill(
        self,
        collection: Collection,
        *,
        wait: float | None = None,
        progress: "Progress | None" = None,
        mirror: bool = True,
    ) -> int:
        """Embed what has been written, and return how many items still lack a vector.

        With `wait`, the work goes on in the background after that many seconds. If the embedder
        fails, nothing is raised, and a later search or fill tries again.
        """
        head = self._head(collection)
        if self.embedder and head and head.filled_in(head.space) < head.revision:
            if wait is not None:
                self._embedding.fill_within({collection: head}, check_seconds(wait, "wait"))
            else:
                with suppress(EmbedderError):
                    self._embedding.fill(collection, progress)
            head = self._head(collection)
        if head is None:
            return 0
        dimensions = head.space.dimensions if head.space and self.embedder else 0
        if mirror and wait is None and not self.cache.admits(head, dimensions):
            with suppress(StorageError):  # A mirror only saves time, and a search will retry.
                self._mirroring.run(collection)
        return self._missing(head) if self.embedder else 0

    def _head(self, collection: Collection) -> Head | None:
        with self.db.read() as tx:
            return heads.find(tx, collection)

    def _missing(self, head: Head) -> int:
        if head.filled_in(head.space) >= head.revision:
            return 0
        with self.db.read() as tx:
            return heads.count_missing(tx, head, head.space)

    def _mirror(self, collection: Collection) -> None:
        from threadkeep.search.large.mirror import build

        build(self.db, collection)

    def reindex(self, app: str, *, progress: "Progress | None" = None) -> int:
        """Embed an app again with this index's embedder, and switch to it. Returns how many items.

        Until the switch, other processes search the old vectors. After a crash, call it again.
        """
        from threadkeep.search.vectors import reindex

        return reindex(self.db, self._embedding, app, progress)

    def status(self, app: str) -> IndexStatus:
        items = missing = 0
        for _, head in heads.of_app(self.db, app):
            items += head.size
            missing += self._missing(head) if head.space or self.embedder else 0
        with self.db.read() as tx:
            space, building = heads.find_space(tx, app), heads.find_space(tx, app, active=False)
        model, dimensions = (space.model, space.dimensions) if space else (None, None)
        return IndexStatus(model, dimensions, items, missing, building.model if building else None)

    def close(self) -> None:
        for embedding in self._embeddings.values():
            embedding.close()
        self._mirroring.close()
        self._upgrading.close()
        self.cache.close()
        if self.embedder is not None and self._owns_embedder:
            self.embedder.close()


def _not_empty(
    collections: Sequence[Collection], found: Mapping[Collection, Head]
) -> dict[Collection, Head]:
    return {name: head for name in collections if (head := found.get(name)) and head.size}


def _check_size(embedding: "Embedding", space: heads.Space, size: int, given: bool) -> None:
    if given and size != space.dimensions:
        raise InvalidInputError(
            f"The query's vector has {size} dimensions, and the index has {space.dimensions}."
        )
    embedding.spaces.check_size(space, size)
