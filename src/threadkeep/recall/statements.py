"""Adds the profile, and the statements that bear on a request, to what a search has found.

Whatever may replace an item goes with it and before it, or the item stays home.
"""

import heapq
import logging
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING

from msgspec.structs import replace

from threadkeep.knowledge.search import Reranker, rerank
from threadkeep.memory.known import Known
from threadkeep.memory.statements import profile, relevance
from threadkeep.memory.statements.relevance import Ranked, Request
from threadkeep.memory.statements.secrets import asks_for_secret, gives_secret
from threadkeep.recall.refs import Evidence, evidence_of
from threadkeep.search.analyser import content_words
from threadkeep.search.ranking import RELEVANT
from threadkeep.search.scan import Array

if TYPE_CHECKING:
    from threadkeep.recall.gather import Recall

_log = logging.getLogger("threadkeep")

# Of `max_characters`: for the profile, statements and turns together. However large the profile,
# the others keep a share of that.
_SHARE, _SHARE_LOOKING_BACK, _BESIDE_PROFILE = 0.535, 0.735, 0.4
# Of their room: for the sample of a period, when the request also names a subject.
_SAMPLE_SHARE = 0.35
# Of their room: for whole turns, more if the request is about the past or what the assistant said.
_TURNS, _TURNS_LOOKING_BACK, _TURNS_OF_ASSISTANT = 0.15, 0.2, 0.75
# In merit: how far a statement falls behind if it has surely been replaced.
_REPLACED = 0.6
# The merit that a statement needs once a window has had its first, wide choice; and with the
# profile off, when it is not enough that it lasts.
_LEAST_LATER, _LEAST_WITHOUT_PROFILE = 0.55, 0.8
# In characters: the most of each turn but the first, and the least that it must add to statements.
_LONGEST_EXCERPT, _LEAST_NEW = 700, 40
_TURN_LABEL_CHARACTERS, _LINK_CHARACTERS = 48, 12
_SHORTEST_EXCERPT = 200
_PREPARED, _RERANKED = 24, 48
_ASKING = frozenset(("whats", "wheres", "remind", "tell", "give", "please"))


class Selection:
    """The memory that one request adds to those of `held`, the references that it has already."""

    def __init__(self, known: Known, held: Collection[str]) -> None:
        self._known, self._table, self._changes = known, known.table, known.changes
        self._scores: dict[int, float] = {}
        """The rows that have been chosen, in order."""
        self._answers: set[int] = set()
        """Those of them that bear on the request."""
        self._turns: list[Evidence] = []
        self._profile: set[int] = set()
        self._room, self._least = 0, _LEAST_WITHOUT_PROFILE
        self._in_window = set(known.in_window.nonzero()[0].tolist())
        self._held = self._changes.shown_by_each(held)
        self._quoted = {row: ref for ref, shown in self._held.items() for row in shown.rows}
        """The rows that another item shows, and its reference."""
        self._in_turns: set[int] = set()
        """Those of them that a new item shows."""

    def add_profile(self, room: int) -> int:
        """Returns the size of what the request does not hold already."""
        rows, costs = self._known.profile(room), self._table.costs
        self._profile, self._least = set(rows), _LEAST_LATER if self._held else -math.inf
        # Pinned facts are sent with or without a profile, so they come with the others.
        pinned = self._table["pinned"][rows].tolist()
        self._scores = {row: 0.0 for row, always in zip(rows, pinned, strict=True) if not always}
        return sum(costs[row] for row in self._profile.difference(self._quoted, self._in_window))

    def add_relevant(
        self,
        request: Request,
        vectors: Sequence[Array],
        turns: Sequence[Evidence],
        room: int,
        spare: int,
        options: "Recall",
    ) -> None:
        """Share `room` between the statements for a request and the `turns` found for it.

        The conversation's own turns, which have left its window, may also use `spare`.
        """
        known, table, min_relevance = self._known, self._table, options.min_relevance
        among = known.visible & ~known.in_window
        merit, score = relevance.merits(
            table, request, vectors, known.calibration, options.profile > 0
        )
        sampled = relevance.sample(table, request, merit, among)
        if request.about_the_user:
            sampled = [*self._scores, *profile.by_worth(table, among, known.now)]
        sample = [Ranked(row, 0.0, max(float(score[row]), RELEVANT)) for row in sampled]
        self._room = room
        if request.only_recaps or request.about_the_user:
            self._add_all(sample, RELEVANT, keep=room // 7)  # For the speakers' names.
            return
        self._add_all(sample, RELEVANT, keep=int(room * (1 - _SAMPLE_SHARE)))
        ranked = relevance.best(table, request, merit, score, among, self._least)
        if min_relevance > RELEVANT:
            ranked = [one for one in ranked if one.score >= min_relevance]
        elif excluded := {known.changes.newest(row) for row in known.marked(pinned=False)}:
            # What was taken out of the profile must not come back under the low bar.
            ranked = [
                one
                for one in ranked
                if one.score >= min_relevance or known.changes.newest(one.row) not in excluded
            ]
        if options.reranker is not None:
            ranked = self._reranked(ranked, request, options.reranker)
        wanted = sum(len(turn.hit.text) + _TURN_LABEL_CHARACTERS for turn in turns)
        ordered = self._current_first(ranked, request.looks_back)
        waiting = self._add_all(
            ordered, min_relevance, min(wanted, int(room * _share_of_turns(request)))
        )
        self._changes.shown_by_each([turn.ref for turn in turns])  # Quicker than one by one.
        for turn in turns:
            if known.is_own(turn.hit) and (size := len(turn.hit.text)) <= spare:
                if not _leaks(turn, request):
                    spare -= size
                    self._take_turn(turn)
            else:
                self._add_turn(turn, request)
        self._add_all(chain(waiting, ordered), min_relevance)

    def _reranked(self, ranked: list[Ranked], request: Request, by: Reranker) -> list[Ranked]:
        """Each of the best moves halfway to the reranker's place for it.

        That judges what answers a question, and a request also needs what constrains it.
        """
        best = ranked[:_RERANKED]
        hits = zip(best, self._known.read([one.row for one in best]), strict=True)
        read = [(one, hit) for one, hit in hits if hit]
        try:
            order = rerank(by, request.query.text, [hit for _, hit in read])
        except Exception:  # The turn goes on with the order that it has.
            _log.warning("The reranker failed on statements.", exc_info=True)
            return ranked
        moved = [
            read[place][0]._replace(merit=(read[place][0].merit + there.merit) / 2)
            for (_, place), there in zip(order, best, strict=False)
        ]
        return sorted(moved, key=lambda one: -one.merit) + ranked[_RERANKED:]

    def _current_first(self, ranked: list[Ranked], looks_back: bool) -> Iterator[Ranked]:
        """A request needs what holds now, so repeats collapse and what was replaced comes late."""
        changes = self._changes
        queue = [(-one.merit, place, looks_back, one) for place, one in enumerate(ranked)]
        while queue:
            negative, place, checked, one = heapq.heappop(queue)
            if place % _PREPARED == 0:
                changes.prepare(other.row for other in ranked[place : place + _PREPARED])
            if not checked:
                one = Ranked(changes.newest(one.row), one.merit, one.score)
                if changes.is_replaced(one.row):
                    heapq.heappush(queue, (negative + _REPLACED, place, True, one))
                    continue
            yield one

    def _add_all(self, ranked: Iterable[Ranked], least: float, keep: int = 0) -> list[Ranked]:
        """Add rows until only `keep` characters are left. Returns the few that did not fit.

        What the request holds takes room too, or each turn on a subject would dig deeper.
        """
        waiting: list[Ranked] = []
        for one in ranked:
            group = self._changes.with_later(one.row)
            cost = self._cost(group) + _LINK_CHARACTERS * (len(group) - 1)
            if cost <= self._room - keep:
                self._room -= cost
                self._pick(group, one.score, one.score >= least)
                continue
            waiting.append(one)
            if len(waiting) > 3:
                break
        return waiting

    def _pick(self, group: Iterable[int], score: float = 0.0, answers: bool = False) -> None:
        """What may replace a row bears on the request as much as that row does."""
        for row in group:
            self._scores[row] = max(self._scores.get(row, 0.0), score)
            if answers:
                self._answers.add(row)

    def _cost(self, rows: Iterable[int]) -> int:
        """The characters of those rows that no new item of this request has yet."""
        costs, chosen, in_turns = self._table.costs, self._scores, self._in_turns
        return sum([costs[row] for row in rows if row not in chosen and row not in in_turns])

    def _add_turn(self, turn: Evidence, request: Request) -> None:
        """Add a turn, unless statements already say nearly all of it."""
        table, shown = self._table, self._changes.shown_by(turn.ref)
        inside = [row for row in shown.rows if row in self._scores]
        said = sum(table["end"][row] - table["start"][row] for row in inside)
        if inside and len(turn.hit.text) - said <= _LEAST_NEW:
            self._pick((*inside, *shown.later), turn.hit.score, True)
            return
        room = self._room - _TURN_LABEL_CHARACTERS - self._cost(shown.later)
        freed = sum(table.costs[row] for row in inside if row not in self._profile)
        if self._turns and not request.query.to_assistant:
            room = min(room, _LONGEST_EXCERPT)
        if len(turn.hit.text) > room + freed:
            if inside or room < _SHORTEST_EXCERPT or turn.whole is None:
                return
            turn, freed = evidence_of(turn.whole, request.query.text, room), 0
        if _leaks(turn, request):
            return
        self._room += freed - len(turn.hit.text) - _TURN_LABEL_CHARACTERS
        self._room -= self._cost(self._changes.shown_by(turn.ref).later)
        self._take_turn(turn)

    def _take_turn(self, turn: Evidence) -> None:
        self._turns.append(turn)
        self._complete(turn)

    def _complete(self, evidence: Evidence) -> None:
        shown = self._changes.shown_by(evidence.ref)
        self._pick(shown.later, evidence.hit.score, not evidence.pinned)
        for row in shown.rows:
            if self._quoted.setdefault(row, evidence.ref) == evidence.ref:
                self._in_turns.add(row)

    def finish(self, others: Sequence[Evidence]) -> tuple[list[Evidence], list[str]]:
        """All that is to be sent, with `others`, and the held references that bear on the request.

        Pinned facts come first, then the profile, the others, statements and turns.
        """
        for evidence in others:
            self._complete(evidence)
        self._pick([row for shown in self._held.values() for row in shown.later])
        quoted, refs, answers = self._quoted, self._table.refs, self._answers
        again = (quoted.get(row) for row in self._scores if row in answers)
        rows = [row for row in self._scores if row not in quoted and row not in self._in_window]
        statements = {
            row: Evidence(refs[row], replace(hit, score=self._scores[row]), row not in answers)
            for row, hit in zip(rows, self._known.read(rows), strict=True)
            if hit is not None
        }
        items = [evidence for evidence in others if evidence.hit.pinned]
        items += [evidence for row, evidence in statements.items() if row in self._profile]
        items += [*others, *statements.values(), *self._turns]
        return self._linked(items), [ref for ref in dict.fromkeys(again) if ref in self._held]

    def _linked(self, items: list[Evidence]) -> list[Evidence]:
        """The items once each, with their links, and each after those that may replace it."""
        by_ref, refs = {evidence.ref: evidence for evidence in items}, self._table.refs
        replaces: dict[str, dict[str, None]] = {}
        later: dict[str, dict[str, None]] = {}
        shown = self._held | {ref: self._changes.shown_by(ref) for ref in by_ref}
        for ref, link in ((ref, link) for ref, one in shown.items() for link in one.next):
            other = self._quoted.get(link.row, refs[link.row])
            if other != ref and other in shown and link.row not in self._in_window:
                later.setdefault(ref, {})[other] = None
                if link.marked:
                    replaces.setdefault(other, {})[ref] = None
        ordered: dict[str, Evidence] = {}

        def place(ref: str) -> None:
            if (evidence := by_ref.pop(ref, None)) is not None:
                for other in (following := later.get(ref, ())):
                    place(other)
                before = tuple(one for one in following if one in ordered or one in self._held)
                ordered[ref] = replace(evidence, later=before, older=tuple(replaces.get(ref, ())))

        for evidence in items:
            place(evidence.ref)
        return list(ordered.values())


def _leaks(turn: Evidence, request: Request) -> bool:
    """Whether a turn would show a secret to a request that does not ask for that one."""
    if not gives_secret(turn.hit.text, turn.hit.role == "user"):
        return False
    asked, said = ({*content_words(text)} - _ASKING for text in (request.query.text, turn.hit.text))
    return not asks_for_secret(request.cued) or len(asked & said) < min(len(asked), 2)


def _share_of_turns(request: Request) -> float:
    """How much of the room is kept for whole turns. They also get what statements leave."""
    if request.query.to_assistant:
        return _TURNS_OF_ASSISTANT
    if request.looks_back:
        return _TURNS_LOOKING_BACK
    return 0.0 if "advice" in request.cued.cues else _TURNS


def room_for(request: Request, max_characters: int, profile_size: int) -> int:
    """The characters for statements and turns. A question about the past gets more."""
    searches = request.looks_back and not request.only_recaps
    total = max_characters * (_SHARE_LOOKING_BACK if searches else _SHARE)
    return int(max(total - profile_size, total * _BESIDE_PROFILE))
