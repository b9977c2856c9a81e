"""Finds the passages for a turn in one search, with the conversation around its question."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from threadkeep.hits import Hit, Hits
from threadkeep.knowledge import documents
from threadkeep.knowledge.search import document_filter
from threadkeep.messages import Message
from threadkeep.recall.followups import is_courtesy, topic_of
from threadkeep.scope import Scope
from threadkeep.search import Index, owners

if TYPE_CHECKING:
    from threadkeep.recall.gather import Recall

# Many passages are on a conversation's topic, and the last of them seldom hold the answer.
_SHARE_IN_CONVERSATION = 0.7
_LABEL_CHARACTERS = 60
# Near misses reach this share of `min_relevance`, and bring the passages up to this many.
_NEAR_MISS = 0.18
_WITH_NEAR_MISSES = 3


def search_documents(
    index: Index,
    scope: Scope,
    options: "Recall",
    question: str,
    earlier: Sequence[Message],
    *,
    k: int,
    wait: float,
    near_misses: bool = False,
) -> tuple[Hits, list[Hit]]:
    """The relevant passages, best first, and if they are few and it is asked for, the next best.

    A question may share no word with its answer. A grounded agent is sent such near misses,
    since its model can tell what a score cannot.
    """
    least, topic = options.min_relevance, topic_of(question, earlier)
    near_misses = near_misses and not is_courtesy(question)
    with index.db.read() as tx:
        scopes = owners.readable(tx, scope)
    hits = index.search(
        [documents.collection(owner) for owner in scopes],
        question,
        k=k,
        filter=document_filter(options.namespaces, where=options.where),
        wait=wait,
        min_relevance=least * _NEAR_MISS if near_misses else least,
        topic=topic,
    )
    relevant = [hit for hit in hits if hit.score >= least]
    missed = hits[len(relevant) : min(_WITH_NEAR_MISSES, options.max_items)]
    if topic is not None and options.reranker is None:
        relevant = _first(relevant, int(options.max_characters * _SHARE_IN_CONVERSATION))
    return Hits(relevant, hits.degraded), missed


def _first(hits: list[Hit], characters: int) -> list[Hit]:
    """As many as fit with their labels, and at least one."""
    for count, hit in enumerate(hits):
        if (characters := characters - len(hit.text) - _LABEL_CHARACTERS) < 0:
            return hits[: max(count, 1)]
    return hits
