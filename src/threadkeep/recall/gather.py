"""Gathers the evidence for a turn from memory, documents and other people's retrievers.

What searches is imported on first use, since a program with no recall never needs it.
"""

import logging
import time
from collections.abc import Awaitable, Collection, Iterable, Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import chain, islice, zip_longest
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import msgspec
from msgspec import Struct

from threadkeep import limits
from threadkeep.aio import resolve
from threadkeep.arguments import check_fields
from threadkeep.errors import ConfigError
from threadkeep.hits import Hit, Hits
from threadkeep.messages import Message
from threadkeep.recall.hit_cache import HitCache
from threadkeep.recall.refs import Evidence, References, evidence_of, split_ref
from threadkeep.scope import Scope
from threadkeep.search.item_format import DOCUMENTS
from threadkeep.sessions.heads import Head
from threadkeep.threads import Task, current_cancellation
from threadkeep.values import (
    Json,
    check_count,
    check_seconds,
    clean_json,
    clean_text,
    from_micros,
    utc_offset_of,
)

if TYPE_CHECKING:
    from threadkeep.knowledge import Reranker
    from threadkeep.memory.snapshot import Snapshot
    from threadkeep.recall.followups import FollowUp
    from threadkeep.recall.memories import Memories
    from threadkeep.search import Index


_log = logging.getLogger("threadkeep")
_POLL_SECONDS = 0.05


@runtime_checkable
class Retriever(Protocol):
    """Your own vector store or search service. Attach it with `Recall(retrievers=[...])`."""

    def retrieve(
        self, query: str, k: int, user: str | None
    ) -> Iterable[Hit | str] | Awaitable[Iterable[Hit | str]]:
        """Up to `k` hits that `user` may see, best first. Return only those that are relevant."""


class Retrieval:
    """Asks every retriever at once, on other threads, while the store is searched."""

    def __init__(
        self, retrievers: Sequence[Retriever], query: str, k: int, user: str | None, timeout: float
    ) -> None:
        self._deadline = time.monotonic() + timeout
        self._tasks = [
            (type(retriever).__name__, Task(partial(_retrieve, retriever, query, k, user)))
            for retriever in retrievers
        ]

    def results(self, notes: list[str]) -> list[list[Hit]]:
        """The hits of each retriever that answered in time. The others are noted."""
        results = []
        for name, task in self._tasks:
            while not task.wait(_POLL_SECONDS) and time.monotonic() < self._deadline:
                current_cancellation().check()
            if not task.wait(0):
                task.cancellation.request()
                notes.append(f"The retriever {name} timed out.")
            elif task.error is not None:
                _log.warning("The retriever %s failed.", name, exc_info=task.error)
                notes.append(f"The retriever {name} failed with {type(task.error).__name__}.")
            else:
                results.append(task.result())
        return results


def _retrieve(retriever: Retriever, query: str, k: int, user: str | None) -> list[Hit]:
    hits = map(_storable, islice(resolve(retriever.retrieve(query, k, user)), k))
    return [hit for hit in hits if hit.text.strip()]


def _storable(hit: Hit | str) -> Hit:
    """A copy that is sure to read back from a log. It has no `ref`: that is for this store."""
    if isinstance(hit, str):
        return Hit(text=clean_text(hit), score=1.0, kind="document")
    plain = msgspec.structs.replace(hit, score=float(hit.score), explanation=None, neighbours=())
    fields = clean_json(msgspec.to_builtins(plain), "A retriever's hit")
    fields.pop("ref", None)
    return msgspec.convert(fields, Hit)


# One long turn must not crowd out the rest, and a scrap of one helps nobody.
_LONGEST_ITEM = 2_000
_SHORTEST_EXCERPT = 200
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


class Recall(Struct, frozen=True, kw_only=True):
    """What an agent looks up before it answers: `Agent(recall=Recall(...))`."""

    memory: bool = True
    """The profile, statements, facts, entities and past turns."""
    profile: int = 2_400
    """The characters of the profile that every request carries. 0 turns it off."""
    documents: bool = True
    """The user's documents and the app's."""
    max_items: int = 8
    """The profile, pinned facts and statements come on top of these."""
    max_characters: int = 8_000
    min_relevance: float = 0.5
    """The default is the score from which the ranker takes a hit to bear on its query."""
    namespaces: str | Sequence[str] | None = None
    """Use only the documents in these."""
    where: dict[str, Json] | None = None
    """Use only the documents with this metadata."""
    retrievers: Sequence[Retriever] = ()
    retriever_timeout: float = 10.0
    reranker: "Reranker | None" = None
    """Chooses among the relevant hits."""
    catch_up_seconds: float = 0.25
    """How long a turn waits for missing vectors. What still has none is found by keyword."""
    search_tool: bool | None = None
    """Whether the model may search further. By default, only a grounded agent's may."""
    refusal: str = "I found nothing about that in the sources that I can use."
    """What a grounded agent says when nothing is relevant."""

    def __post_init__(self) -> None:
        check_fields(self)
        check_count(self.profile, "profile")
        check_count(self.max_items, "max_items", 1)
        limits.check("max_items", self.max_items, limits.SEARCH_RESULTS // 4, "items")
        check_count(self.max_characters, "max_characters", 10)
        check_seconds(self.catch_up_seconds, "catch_up_seconds")
        check_seconds(self.retriever_timeout, "retriever_timeout")
        if self.namespaces is not None or self.where is not None:
            from threadkeep.knowledge.search import document_filter

            document_filter(self.namespaces, where=self.where)
        if not isinstance(self.min_relevance, int | float) or not 0 <= self.min_relevance <= 1:
            raise ConfigError(f"min_relevance must be from 0 to 1, not {self.min_relevance!r}.")
        if not isinstance(self.retrievers, Sequence) or not all(
            isinstance(retriever, Retriever) for retriever in self.retrievers
        ):
            raise ConfigError("retrievers must be a list of objects with retrieve(query, k, user).")
        if self.reranker is not None:
            from threadkeep.knowledge.search import check_reranker

            check_reranker(self.reranker)
        if not clean_text(self.refusal, "The refusal").strip():
            raise ConfigError("The refusal is blank. Give it some text.")


class Found(Struct):
    """The evidence for one question."""

    new: list[Evidence] = []
    """To be sent now: pinned facts, the profile, then the rest, best first."""
    again: list[str] = []
    """The references that the request already holds, and that bear on this question too."""
    near_misses: list[Evidence] = []
    """For a grounded agent: passages that fell just short of relevance."""
    notes: list[str] = []
    """What went wrong, for the report. They hold no user's text."""
    today: str = ""
    """The user's own weekday and date."""


def recall_options(value: bool | Recall) -> Recall | None:
    """The options that an agent's `recall=` stands for. None means no recall."""
    if not isinstance(value, bool | Recall):
        raise ConfigError(f"recall must be True, False or a Recall, not {type(value).__name__}.")
    return _DEFAULT if value is True else value or None


_DEFAULT = Recall()


class _Question(Struct, frozen=True):
    """A message in its conversation, and the state of the store in which it is searched."""

    text: str
    earlier: Sequence[Message]
    follow: "FollowUp | None"
    snapshot: "Snapshot | None"
    memory: "Memories | None"
    deadline: float
    """When to stop waiting for indexing, by `time.monotonic`."""


class Recaller:
    """Recall for one turn. With no `index`, it has only the retrievers."""

    def __init__(
        self,
        index: "Index | None",
        scope: Scope,
        options: Recall,
        session: Head | None,
        near_misses: bool = False,
    ) -> None:
        self.options, self._near_misses = options, near_misses
        self._index, self._scope, self._session = index, scope, session
        self._k = options.max_items * (4 if options.reranker else 2)
        self._window_start, self._turns = 0, True

    def look(self) -> "Snapshot | None":
        """How the store stands now, or None if there is none."""
        if self._index is None:
            return None
        from threadkeep.memory.recall import asker_of
        from threadkeep.memory.snapshot import Snapshot

        asker = asker_of(self._session, self._window_start)
        return Snapshot.take(self._index.db, self._scope, asker, [DOCUMENTS])

    def gather(
        self,
        message: Message | str,
        earlier: Sequence[Message],
        *,
        window_start: int,
        turns: bool = True,
        held: Collection[str] = (),
        snapshot: "Snapshot | None" = None,
        cache: HitCache | None = None,
    ) -> Found:
        """The evidence for a turn's message, with the profile.

        Args:
            earlier: The last few messages before it, in which a follow-up finds its subject.
            window_start: The session's turns from this position on are in the request already.
            turns: Whether past turns and statements may be recalled at all.
            held: The references that the request carries from earlier turns.
            snapshot: What `look` has just given, if the caller needed that too.
            cache: The hits that the request has read already.
        """
        self._window_start, self._turns = window_start, turns
        message = Message("user", message) if isinstance(message, str) else message
        question, found = self._question(message, earlier, snapshot), Found()
        query, hits = self._relevant(question, found)
        if (memory := question.memory) is None:
            self._select(found, query, [], hits, held)
        else:
            cache = cache or HitCache(References(lambda: self._index, self._scope))
            pinned = filter(None, cache.get(memory.snapshot.pinned).values())
            self._select(found, query, list(pinned), hits, held)
            found.new, again = memory.with_statements(found.new, held)
            found.again = list(dict.fromkeys((*found.again, *again)))
        offset = memory.utc_offset if memory else utc_offset_of(message.at or datetime.now(UTC))
        today = from_micros(time.time_ns() // 1000, offset).date()
        found.today = f"{_WEEKDAYS[today.weekday()]} {today}"
        return found

    def search(self, query: str) -> Found:
        """The evidence for a query that the model wrote."""
        question, found = self._question(Message("user", query), (), None), Found()
        self._select(found, query, [], self._relevant(question, found)[1], ())
        if question.memory is not None:
            found.new = question.memory.with_changes(found.new)
        return found

    def _question(
        self, message: Message, earlier: Sequence[Message], snapshot: "Snapshot | None"
    ) -> _Question:
        from threadkeep.recall.followups import follow_up

        index, options, memory = self._index, self.options, None
        deadline, snapshot = time.monotonic() + options.catch_up_seconds, snapshot or self.look()
        if index is not None and snapshot is not None and options.memory:
            from threadkeep.memory.recall import asker_of
            from threadkeep.recall.memories import Memories

            asker, turns = asker_of(self._session, self._window_start), self._turns
            memory = Memories(index, snapshot, options, asker, message, earlier, turns, deadline)
        follow = follow_up(message.text, earlier)
        return _Question(message.text, earlier, follow, snapshot, memory, deadline)

    def _relevant(self, question: _Question, found: Found) -> tuple[str, list[Hit]]:
        """The question made to stand alone, and its hits, best first."""
        options, notes, text, follow = self.options, found.notes, question.text, question.follow
        query = text if follow is None else f"{follow.subject}\n{text}"
        # What a retriever returns cannot be checked, so it inherits a subject only if that is sure.
        asked = text if follow is None or follow.own else query
        user, timeout = self._scope.user or None, options.retriever_timeout
        retrieval = Retrieval(options.retrievers, asked, self._k, user, timeout)
        results = self._search_store(question, found)
        notes += dict.fromkeys(hits.degraded for hits in results if hits.degraded)
        # A question that was often asked before matches those turns best of all. So memory and
        # documents take turns, and neither can crowd the other out.
        hits = _by_turns(sorted(filter(None, results[::-1]), key=lambda hits: -hits[0].score))
        hits = _distinct(_by_turns([hits, *retrieval.results(notes)]))
        if options.reranker is not None:
            from threadkeep.knowledge.search import rerank

            try:
                hits = [hits[place] for _, place in rerank(options.reranker, query, hits)]
            except Exception as error:  # The turn goes on with the order that it has.
                _log.warning("The reranker failed.", exc_info=error)
                notes.append(f"The reranker failed with {type(error).__name__}.")
        return query, hits

    def _search_store(self, question: _Question, found: Found) -> list[Hits]:
        """Rank memory and documents, and then read the hits of both in one round trip."""
        index, snapshot, memory = self._index, question.snapshot, question.memory
        if index is None or snapshot is None:
            return []
        read_memory, passages = memory and memory.search(question.follow, self._k), None
        if self.options.documents and any(one.name == DOCUMENTS for one in snapshot.sight.heads):
            from threadkeep.recall.documents import Passages

            passages = Passages(
                index,
                snapshot,
                self.options,
                question.text,
                question.earlier,
                k=self._k,
                wait=max(question.deadline - time.monotonic(), 0),
                near_misses=self._near_misses,
            )
        with index.db.read() as tx:
            tx.prefetch(*(passages.results.queries() if passages else ()))
            remembered = read_memory(tx) if read_memory else Hits()
            relevant, missed = passages.read(tx) if passages else (Hits(), [])
        longest = min(_LONGEST_ITEM, self.options.max_characters)
        found.near_misses = [evidence_of(h, question.text, longest, pinned=True) for h in missed]
        return [remembered, relevant]

    def _select(
        self, found: Found, query: str, pinned: list[Hit], hits: list[Hit], held: Collection[str]
    ) -> None:
        """Fill `found` within the bounds. What the request holds takes a place but no room."""
        if not (pinned or hits):
            return
        places, room = self.options.max_items, self.options.max_characters
        longest = max(_LONGEST_ITEM, room // 4)
        holding: dict[str, list[str]] = {}
        for ref in held:
            holding.setdefault(split_ref(ref)[0], []).append(ref)
        hits = hits[:places]
        # Pinned facts take no places, but leave half of the room to the question if it needs that.
        kept = min(sum(len(hit.text) for hit in hits), room // 2)
        taken = holding.keys() | {hit.ref for hit in hits}
        waiting = [hit for hit in pinned if hit.ref not in taken]
        for hit in waiting:
            if room - kept >= min(len(hit.text), _SHORTEST_EXCERPT):
                found.new.append(evidence := evidence_of(hit, "", room - kept, pinned=True))
                room -= len(evidence.hit.text)
        if left := len(waiting) - len(found.new):
            found.notes.append(f"Pinned facts left out for lack of room: {left}.")
        for hit in sorted(hits, key=lambda hit: not hit.pinned):
            evidence = evidence_of(hit, query, min(longest, self.options.max_characters))
            if same := _held_as(evidence.ref, holding):
                found.again.append(same)
            elif room >= min(len(hit.text), _SHORTEST_EXCERPT, self.options.max_characters):
                if len(evidence.hit.text) > room:
                    evidence = evidence_of(hit, query, room)
                found.new.append(evidence)
                room -= len(evidence.hit.text)


def _held_as(ref: str, holding: dict[str, list[str]]) -> str | None:
    """The held reference that already shows the middle of this one's text."""
    whole, span = split_ref(ref)
    for other in holding.get(whole, ()):
        if other.startswith("s"):  # A statement is too little of its turn.
            continue
        shown = split_ref(other)[1]
        if span is None or shown is None or shown[0] <= sum(span) // 2 < shown[1]:
            return other
    return None


def _by_turns(rankings: Iterable[Sequence[Hit]]) -> list[Hit]:
    """The first of each ranking, then the second of each, and so on."""
    return [hit for hit in chain.from_iterable(zip_longest(*rankings)) if hit is not None]


def _distinct(hits: Iterable[Hit]) -> list[Hit]:
    first: dict[object, Hit] = {}
    for hit in hits:
        first.setdefault((hit.kind, hit.name, hit.title, hit.heading, hit.text), hit)
    return list(first.values())
