"""Adds the profile, and the statements that bear on a request, to what a search has found.

Whatever may replace an item goes with it and before it, or the item stays home.
"""

import heapq
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain

from msgspec import Struct
from msgspec.structs import replace

from threadkeep.memory.known import Known
from threadkeep.memory.statements import profile, relevance
from threadkeep.memory.statements.profile import LABEL_CHARACTERS
from threadkeep.memory.statements.relevance import Ranked, Request
from threadkeep.memory.statements.secrets import spells_out_secret
from threadkeep.recall.refs import Evidence, evidence_of, split_ref
from threadkeep.search.analyser import content_words, term
from threadkeep.search.ranking import RELEVANT
from threadkeep.search.scan import Array

# Of `max_characters`: for the profile, statements and turns together. However large the profile,
# the others keep a share of that.
_SHARE, _SHARE_LOOKING_BACK, _BESIDE_PROFILE = 0.525, 0.71, 0.4
# Of their room: for the sample of a period, when the request also names a subject.
_SAMPLE_SHARE = 0.35
# In merit: how far a statement falls behind if it has surely been replaced.
_REPLACED = 0.6
# The merit that a statement needs once a window has had its first, wide choice; and with the
# profile off, when it is not enough that it lasts.
_LEAST_LATER, _LEAST_WITHOUT_PROFILE = 0.55, 0.8
_LARGEST_GROUP = 5
# In characters: the most of each turn but the first, and the least that it must add to statements.
_LONGEST_EXCERPT, _LEAST_NEW = 700, 40
_TURN_LABEL_CHARACTERS, _LINK_CHARACTERS = 48, 16
_SHORTEST_EXCERPT = 200
_PREPARED = 24


class _Pick(Struct):
    score: float = 0.0
    answers: bool = False


class Selection:
    """The memory that one request adds to those of `held`, the references that it has already."""

    def __init__(self, known: Known, held: Collection[str]) -> None:
        self._known, self._table = known, known.table
        self._picks: dict[int, _Pick] = {}
        self._turns: list[Evidence] = []
        self._profile: set[int] = set()
        self._room, self._least = 0, _LEAST_WITHOUT_PROFILE
        self._held = dict.fromkeys(held)
        self._shown: dict[str, list[int]] = {}
        self._quoted: dict[int, str] = {}
        """The rows that another item shows, and its reference."""
        for ref in held:
            self._quoted.update(dict.fromkeys(self._shown_by(ref), ref))

    def add_profile(self, room: int) -> int:
        """Returns the size of what the request does not hold already."""
        rows = self._known.profile(room)
        self._profile, self._least = set(rows), _LEAST_LATER if self._held else 0.0
        # Pinned facts are sent with or without a profile, so they come with the others.
        self._picks.update((row, _Pick()) for row in rows if not self._table["pinned"][row])
        held = self._known.in_window
        return self._size(row for row in rows if row not in self._quoted and not held[row])

    def add_relevant(
        self,
        request: Request,
        vectors: Sequence[Array],
        turns: Sequence[Evidence],
        room: int,
        spare: int,
        min_relevance: float,
    ) -> None:
        """Share `room` between the statements for a request and the `turns` found for it.

        The conversation's own turns, which have left its window, may also use `spare`.
        """
        known, table = self._known, self._table
        among = known.visible & ~known.in_window
        merit, score = relevance.merits(table, request, vectors, known.calibration)
        sampled = relevance.sample(table, request, merit, among)
        if request.about_the_user:
            sampled = [*self._picks, *profile.by_worth(table, among, known.now)]
        sample = [Ranked(row, 0.0, max(float(score[row]), RELEVANT)) for row in sampled]
        self._room = room
        if request.only_recaps or request.about_the_user:
            self._add_all(sample, RELEVANT, keep=room // 10)  # For the speakers' names.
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
        turns = [turn for turn in turns if not _leaks(turn.hit.text, request)]
        wanted = sum(len(turn.hit.text) + _TURN_LABEL_CHARACTERS for turn in turns)
        ordered = self._current_first(ranked, request.looks_back)
        waiting = self._add_all(
            ordered, min_relevance, min(wanted, int(room * _share_of_turns(request)))
        )
        for turn in turns:
            if known.is_own(turn.hit) and (size := len(turn.hit.text)) <= spare:
                spare -= size
                self._take_turn(turn)
            else:
                self._add_turn(turn, request)
        self._add_all(chain(waiting, ordered), min_relevance)

    def _take_turn(self, turn: Evidence) -> None:
        self._turns.append(turn)
        self._complete(turn)

    def _current_first(self, ranked: list[Ranked], looks_back: bool) -> Iterator[Ranked]:
        """A request needs what holds now, so repeats collapse and what was replaced comes late."""
        changes = self._known.changes
        queue = [(-one.merit, place, looks_back, one) for place, one in enumerate(ranked)]
        while queue:
            negative, place, checked, one = heapq.heappop(queue)
            if place % _PREPARED == 0:
                changes.prepare(other.row for other in ranked[place : place + _PREPARED])
            if not checked:
                one = one._replace(row=changes.newest(one.row))
                if any(later.sure for later in changes.after(one.row)):
                    heapq.heappush(queue, (negative + _REPLACED, place, True, one))
                    continue
            yield one

    def _add_all(self, ranked: Iterable[Ranked], least: float, keep: int = 0) -> list[Ranked]:
        """Add rows until only `keep` characters are left. Returns the few that did not fit."""
        waiting: list[Ranked] = []
        for one in ranked:
            if not self._add(one.row, _Pick(one.score, one.score >= least), keep):
                waiting.append(one)
            if len(waiting) > 3:
                break
        return waiting

    def _add(self, row: int, pick: _Pick, keep: int) -> bool:
        """False if there is no room. What the request holds takes room too, or each turn on a
        subject would dig deeper than the last."""
        if (group := self._known.changes.with_later(row, _LARGEST_GROUP)) is None:
            if not pick.answers and any(later.sure for later in self._known.changes.after(row)):
                return True
            group = self._known.changes.with_nearest(row)
        cost = self._size(group, new=True) + _LINK_CHARACTERS * (len(group) - 1)
        if cost > self._room - keep:
            return False
        self._room -= cost
        self._pick(group, pick)
        return True

    def _pick(self, group: list[int], pick: _Pick) -> None:
        """What may replace a row bears on the request as much as that row does."""
        for row in group:
            known = self._picks.setdefault(row, _Pick())
            known.score, known.answers = max(known.score, pick.score), known.answers or pick.answers

    def _size(self, rows: Iterable[int], new: bool = False) -> int:
        """With `new`, only of those rows that no item of this request has yet."""
        sizes, size = self._table.sizes, 0
        for row in rows:
            in_turn = row in self._quoted and self._quoted[row] not in self._held
            if not (new and (row in self._picks or in_turn)):
                size += int(sizes[row]) + LABEL_CHARACTERS
        return size

    def _add_turn(self, turn: Evidence, request: Request) -> None:
        """Add a turn, unless statements already say nearly all of it."""
        inside = [row for row in self._shown_by(turn.ref) if row in self._picks]
        said = int((self._table["end"][inside] - self._table["start"][inside]).sum())
        if inside and len(turn.hit.text) - said <= _LEAST_NEW:
            for row in inside:
                self._pick(self._known.changes.with_nearest(row), _Pick(turn.hit.score, True))
            return
        room = self._room - _TURN_LABEL_CHARACTERS - self._size(self._later(turn.ref), new=True)
        freed = self._size(row for row in inside if row not in self._profile)
        if self._turns and not request.query.to_assistant:
            room = min(room, _LONGEST_EXCERPT)
        if len(turn.hit.text) > room + freed:
            if inside or room < _SHORTEST_EXCERPT or turn.whole is None:
                return
            turn, freed = evidence_of(turn.whole, request.query.text, room), 0
        self._room += freed - len(turn.hit.text) - _TURN_LABEL_CHARACTERS
        self._room -= self._size(self._later(turn.ref), new=True)
        self._take_turn(turn)

    def _complete(self, evidence: Evidence) -> None:
        pick = _Pick(evidence.hit.score, not evidence.pinned)
        self._pick(self._later(evidence.ref), pick)
        for row in self._shown_by(evidence.ref):
            self._quoted.setdefault(row, evidence.ref)

    def _shown_by(self, ref: str) -> list[int]:
        """The rows whose words an item has."""
        if ref not in self._shown:
            self._shown[ref] = self._find_rows(ref)
        return self._shown[ref]

    def _find_rows(self, ref: str) -> list[int]:
        if (row := self._table.rows_by_ref.get(ref)) is not None:
            return [row]
        whole, span = split_ref(ref)
        if (row := self._table.rows_by_ref.get(whole)) is not None:
            return [row]
        if not whole.startswith("u:memory:") or not whole[9:].isdigit():
            return []
        start, end = span or (0, 2**62)
        rows, table = self._known.rows_in(int(whole[9:]), start, end), self._table
        return [row for row in rows if start <= table["start"][row] and table["end"][row] <= end]

    def _later(self, ref: str) -> list[int]:
        """The rows that may replace what an item says, the latest first."""
        changes, rows = self._known.changes, self._shown_by(ref)
        later: dict[int, None] = {}
        for row in rows:
            group = changes.with_later(row, _LARGEST_GROUP) or changes.with_nearest(row)
            later.update(dict.fromkeys(group))
        if (entry := ref.rpartition("u:memory:")[2]).isdigit():
            later.update(dict.fromkeys(changes.facts_after(int(entry))))
        return [row for row in later if row not in rows]

    def finish(self, others: Sequence[Evidence]) -> tuple[list[Evidence], list[str]]:
        """All that is to be sent, with `others`, and the held references that bear on the request.

        Pinned facts come first, then the profile, the others, statements and turns.
        """
        self._known.changes.prepare((*self._quoted, *self._picks))
        for evidence in others:
            self._complete(evidence)
        for ref in self._held:
            self._pick(self._later(ref), _Pick())
        known, table = self._known, self._table
        again = [
            self._quoted[row]
            for row, pick in self._picks.items()
            if pick.answers and self._quoted.get(row) in self._held
        ]
        rows = [row for row in self._picks if row not in self._quoted and not known.in_window[row]]
        statements = {
            row: Evidence(table.refs[row], replace(hit, score=pick.score), not pick.answers)
            for row, hit in zip(rows, known.read(rows), strict=True)
            if hit is not None and (pick := self._picks[row])
        }
        items = [evidence for evidence in others if evidence.hit.pinned]
        items += [evidence for row, evidence in statements.items() if row in self._profile]
        items += [*others, *statements.values(), *self._turns]
        return self._linked(items), list(dict.fromkeys(again))

    def _linked(self, items: list[Evidence]) -> list[Evidence]:
        """The items once each, with their links, and each after those that may replace it."""
        by_ref, table = {evidence.ref: evidence for evidence in items}, self._table
        changes = self._known.changes
        replaces: dict[str, list[str]] = {}
        later: dict[str, list[str]] = {}
        for ref in (*self._held, *by_ref):
            rows = [one for row in self._shown_by(ref) for one in changes.with_nearest(row)[:-1]]
            rows = [row for row in rows if not self._known.in_window[row]]
            refs = dict.fromkeys(self._quoted.get(row, table.refs[row]) for row in rows)
            later[ref] = [
                one for one in refs if one != ref and (one in by_ref or one in self._held)
            ]
            for other in later[ref]:
                replaces.setdefault(other, []).append(ref)
        ordered: dict[str, Evidence] = {}

        def place(ref: str) -> None:
            if (evidence := by_ref.pop(ref, None)) is not None:
                for other in later[ref]:
                    place(other)
                before = tuple(one for one in later[ref] if one in ordered or one in self._held)
                older = tuple(replaces.get(ref, ()))
                ordered[ref] = replace(evidence, later=before, older=older)

        for evidence in items:
            place(evidence.ref)
        return list(ordered.values())


def _leaks(text: str, request: Request) -> bool:
    """Whether a turn would show a secret to a request that only chances to resemble it."""
    if "secret" in request.cued.cues or not spells_out_secret(text):
        return False
    asked, said = ({*map(term, content_words(words))} for words in (request.query.text, text))
    return len(asked & said) < (1 if request.looks_back else 2)


def _share_of_turns(request: Request) -> float:
    """How much of the room is kept for whole turns. They also get what statements leave."""
    if request.query.to_assistant:
        return 0.75
    return 0.35 if request.looks_back else 0.0 if "advice" in request.cued.cues else 0.15


def room_for(request: Request, max_characters: int, profile_size: int) -> int:
    """The characters for statements and turns. A question about the past gets more."""
    searches = request.looks_back and not request.only_recaps
    total = max_characters * (_SHARE_LOOKING_BACK if searches else _SHARE)
    return int(max(total - profile_size, total * _BESIDE_PROFILE))
