"""Filters for documents, and the second opinion of a reranker."""

import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import datetime
from functools import cache
from typing import Literal, TypeAlias

from threadkeep.aio import resolve
from threadkeep.db import Tx
from threadkeep.errors import ConfigError
from threadkeep.filters import check_filter
from threadkeep.hits import Hit
from threadkeep.knowledge import documents
from threadkeep.scope import Scope, check_id
from threadkeep.search import Filter
from threadkeep.values import Json, to_micros

Reranker: TypeAlias = (
    Callable[[str, list[str]], Iterable[float] | Awaitable[Iterable[float]]] | Literal["local"]
)
"""A function that gives each text a score for a query, higher for better. Or "local", for a
cross-encoder that runs in this process."""

RERANKED = 30
"""How many hits a reranker chooses from, at least."""


def document_filter(
    namespace: str | Sequence[str] | None = None,
    ids: str | Sequence[str] | None = None,
    where: dict[str, Json] | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
) -> Filter:
    wanted = {"namespace": namespace, "document": ids}
    return Filter(
        tags={tag: _ids(names, tag) for tag, names in wanted.items() if names is not None},
        metadata=None if where is None else check_filter(where),
        since=None if since is None else to_micros(since),
        until=None if until is None else to_micros(until),
    )


def check_reranker(reranker: Reranker | None) -> None:
    if reranker not in (None, "local") and not callable(reranker):
        raise ConfigError("reranker must be 'local', or a function of a query and a list of texts.")


@cache
def _local_reranker() -> Callable[[str, list[str]], list[float]]:
    from threadkeep.models.reranker import LocalReranker

    return LocalReranker()


def rerank(reranker: Reranker, query: str, hits: Sequence[Hit]) -> list[tuple[float, int]]:
    """The reranker's score and the place in `hits` of each hit, best first."""
    if not hits:
        return []
    texts = ["\n\n".join(filter(None, (" > ".join(hit.heading), hit.text))) for hit in hits]
    answer = resolve((_local_reranker() if reranker == "local" else reranker)(query, texts))
    try:
        scores = [float(score) for score in answer]
    except (TypeError, ValueError):
        scores = []
    if len(scores) != len(hits) or any(map(math.isnan, scores)):
        raise ConfigError(f"The reranker must return one number for each of its {len(hits)} texts.")
    return sorted(((score, place) for place, score in enumerate(scores)), key=lambda p: -p[0])


def outdated(tx: Tx, scope: Scope, hits: Iterable[Hit]) -> list[Hit]:
    """Those of a scope's hits whose version, digest or expiry no longer holds."""
    places: dict[tuple[Scope, str], list[Hit]] = {}
    for hit in hits:
        owner = scope.of_group(hit.group) if hit.group else scope.shared if hit.shared else scope
        places.setdefault((owner, hit.namespace or ""), []).append(hit)
    stale = []
    for (owner, namespace), some in places.items():
        names = list({hit.document_id or "" for hit in some})
        found = documents.find(tx, owner, namespace, names)
        current = {
            (stored.name, stored.version, stored.digest)
            for stored in found.values()
            if not stored.deleted and (stored.expires is None or stored.expires > tx.now)
        }
        stale += [hit for hit in some if (hit.document_id, hit.version, hit.digest) not in current]
    return stale


def _ids(names: str | Sequence[str], what: str) -> list[str]:
    several = isinstance(names, Iterable) and not isinstance(names, str)
    return [check_id(name, f"{what} id") for name in (names if several else [names])]  # type: ignore[arg-type]
