"""Finds the passages for a turn in one search, with the conversation around its question."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from threadkeep.db import Tx
from threadkeep.hits import Hit, Hits
from threadkeep.knowledge import documents
from threadkeep.knowledge.search import document_filter
from threadkeep.messages import Message
from threadkeep.recall.followups import is_courtesy, topic_of
from threadkeep.search import Index, owners

if TYPE_CHECKING:
    from threadkeep.memory.snapshot import Snapshot
    from threadkeep.recall.gather import Recall

# Many passages are on a conversation's topic, and the last of them seldom hold the answer.
_SHARE_IN_CONVERSATION = 0.7
_LABEL_CHARACTERS = 60
# Near misses reach this share of `min_relevance`, and bring the passages up to this many.
_NEAR_MISS = 0.18
_WITH_NEAR_MISSES = 3


class Passages:
    """The search of one turn. Making it ranks the passages, and `read` then gives them.

    A question may share no word with its answer. A grounded agent is sent such `near_misses`,
    since its model can tell what a score cannot.
    """

    def __init__(
        self,
        index: Index,
        snapshot: "Snapshot",
        options: "Recall",
        question: str,
        earlier: Sequence[Message],
        *,
        k: int,
        wait: float,
        near_misses: bool = False,
    ) -> None:
        self._options, self._topic = options, topic_of(question, earlier)
        share = _NEAR_MISS if near_misses and not is_courtesy(question) else 1
        scopes = owners.among(snapshot.scope, snapshot.sight.groups)
        self.results = index.rank(
            [documents.collection(owner) for owner in scopes],
            question,
            k=k,
            filter=document_filter(options.namespaces, where=options.where),
            wait=wait,
            min_relevance=options.min_relevance * share,
            topic=self._topic,
            seen=snapshot.sight.heads,
        )

    def read(self, tx: Tx) -> tuple[Hits, list[Hit]]:
        """The relevant passages, best first, and if they are few, the near misses."""
        options, hits = self._options, self.results.read(tx)
        relevant = [hit for hit in hits if hit.score >= options.min_relevance]
        missed = hits[len(relevant) : min(_WITH_NEAR_MISSES, options.max_items)]
        if self._topic is not None and options.reranker is None:
            relevant = _first(relevant, int(options.max_characters * _SHARE_IN_CONVERSATION))
        return Hits(relevant, hits.degraded), missed


def _first(hits: list[Hit], characters: int) -> list[Hit]:
    """As many as fit with their labels, and at least one."""
    for count, hit in enumerate(hits):
        if (characters := characters - len(hit.text) - _LABEL_CHARACTERS) < 0:
            return hits[: max(count, 1)]
    return hits
