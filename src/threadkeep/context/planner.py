"""Plans a request: which window fits its budget, and whether a summary is due.

Tokens here are estimates. `Room` relates them to what the provider counted last time.
"""

from bisect import bisect_left
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from threadkeep.context.options import (
    ContextSettings,
    HistoryPolicy,
    LastTurns,
    Summarize,
    Window,
)
from threadkeep.context.record import Cut, Layout, Record
from threadkeep.context.render import Draft, Renderer
from threadkeep.context.transcript import UNMEASURED, Transcript
from threadkeep.errors import ContextBudgetError
from threadkeep.messages import Thinking

_LEAST_CHARACTERS = 40
_USEFUL_CHARACTERS = 1_000
# On a shorter request, a provider's fixed overhead would pass for a ratio.
_CALIBRATED_FROM = 500
_PLAUSIBLE_SCALES = (0.5, 4.0)
_SUMMARY_FRAME = 40


class Room(Struct, frozen=True):
    """The provider counted `scale` tokens for each of the last request's `anchor` estimated."""

    tokens: int
    scale: float = 1.0
    anchor: int = 0
    ceiling: int | None = None

    @classmethod
    def after(cls, last: Record | None, settings: ContextSettings, ceiling: int | None) -> "Room":
        """The room for the request that follows `last` to the same model."""
        if last is None:
            return cls(settings.room, ceiling=ceiling)
        ceiling, sent = ceiling or (last.ceiling if last.lasting else None), last.tally.sent
        if last.usage is not None and sent >= _CALIBRATED_FROM:
            scale = last.usage.input_tokens / sent
            # The caller's own counter is corrected only upwards.
            least = 1.0 if settings.count_tokens else _PLAUSIBLE_SCALES[0]
            if least <= scale <= _PLAUSIBLE_SCALES[1]:
                return cls(settings.room, scale, sent, ceiling)
        return cls(settings.room, ceiling=ceiling)

    def limit(self, extending: bool) -> int:
        """The most estimated tokens. A low count is trusted only for what was counted."""
        anchor = self.anchor * extending
        limit = int(anchor + (self.tokens - anchor * self.scale) / max(self.scale, 1))
        return limit if self.ceiling is None else min(limit, self.ceiling)

    def used(self, estimated: int, extending: bool) -> int:
        anchor = self.anchor * extending
        return int(anchor * self.scale + (estimated - anchor) * max(self.scale, 1))


class Goal(Struct, frozen=True):
    """What a policy asks for."""

    start: int
    turns: int | None = None
    """The most exchanges before the current turn."""
    keep: float = 1.0
    """The share of its room that the history takes if some has to go."""
    reserve: int = 0
    """Tokens to leave free. Only the history gives way to them."""


class Plan(Struct, frozen=True):
    """A window that fits, and how many tokens it leaves `free`."""

    goal: Goal
    draft: Draft
    extending: bool
    """Whether the last request is a prefix of this one."""
    free: int
    by_policy: bool


class SummaryDue(Struct, frozen=True):
    """The plan needs a summary of at most `tokens`, as far as the position `upto`."""

    upto: int
    tokens: int
    room: int
    """The most tokens of a request to the model."""


class Planner:
    """Fits windows for one request.

    Args:
        whole: The layout of the current turn with nothing left out.
        last: The record whose layout may be kept.
        unchanged: Whether the prompt, summary and messages that `last` sent are as they were.
    """

    def __init__(
        self, renderer: Renderer, room: Room, whole: Layout, last: Record | None, unchanged: bool
    ) -> None:
        self._renderer, self._transcript = renderer, renderer.transcript
        self.room, self._whole, self._last, self._unchanged = room, whole, last, unchanged

    def fit(self, goal: Goal) -> Plan:
        """Keep the last request's window if it will do, and otherwise move it."""
        return self._keep(goal) or self._move(goal)

    def make_room(self, plan: Plan, tokens: int, at_any_cost: bool) -> Plan:
        """A plan with that many tokens free, unless that would cost the whole history."""
        if tokens <= plan.free:
            return plan
        roomier = self.fit(replace(plan.goal, reserve=tokens))
        return roomier if roomier.draft.tally.history_messages or at_any_cost else plan

    def summary_due(self, plan: Plan, policy: Summarize, opening: bool) -> SummaryDue | Plan:
        """The summary of what the policy or the budget takes out, or a plan that needs none."""
        goal, tally, layout = plan.goal, plan.draft.tally, plan.draft.layout
        over = opening and (
            (policy.max_tokens is not None and tally.history > policy.max_tokens)
            or (policy.max_messages is not None and tally.history_messages > policy.max_messages)
        )
        if (plan.extending and not opening) or not (over or layout.start > goal.start):
            return plan
        room = self.room.limit(False)
        tokens = max(min(policy.summary_tokens, room // 4), 1)
        start = _recent(self._transcript, goal.start, layout.turn, policy.keep_recent or 0)
        growth = max(tokens + _SUMMARY_FRAME - tally.summary, 0)
        after = self.fit(
            Goal(start if over else min(start, layout.start), reserve=goal.reserve + growth)
        )
        start = after.draft.layout.start
        return SummaryDue(start - 1, tokens, room) if start > goal.start else after

    def _keep(self, goal: Goal) -> Plan | None:
        last, base = self._last, self._whole
        if last is None or not goal.start <= last.layout.start <= base.turn:
            return None
        old = last.layout
        same_turn = old.turn == base.turn
        whole = old.start == goal.start and not old.cuts and not old.quotes_from
        if not same_turn and (old.squeezed or (goal.turns is not None and not whole)):
            return None
        layout = replace(old, turn=base.turn, quotes=base.quotes)
        if not old.squeezed:
            layout = replace(layout, pins=base.pins, summarised=base.summarised)
        draft = self._renderer.render(layout)
        extending = (
            self._unchanged
            and (layout.pins, layout.summarised) == (old.pins, old.summarised)
            and draft.checksum(last.revision) == last.checksum
        )
        if not extending:
            draft = self._renderer.render(replace(layout, strip=base.strip))
        limit = self.room.limit(extending)
        thinking = extending and self._thinks_at(last.revision + 1)
        if thinking and same_turn:
            # A move in the middle of a tool round would cost the model its reasoning.
            characters = 4 * (limit - last.tally.sent)
            while draft.tally.sent > limit and characters >= _USEFUL_CHARACTERS:
                cut = Cut(
                    last.revision, self._transcript.revision, characters, UNMEASURED, base.turn
                )
                draft = self._renderer.render(replace(layout, cuts=(*layout.cuts, cut)))
                characters //= 2
        # For the same reason, such a model's turn starts with room for its tools' results.
        headroom = limit // 6 if thinking and not same_turn and self._renderer.prompt.tools else 0
        free = limit - draft.tally.sent
        if free < goal.reserve + headroom * (goal.keep < 1):
            return None
        return Plan(goal, draft, extending, free, old.start == goal.start or last.by_policy)

    def _thinks_at(self, position: int) -> bool:
        groups = self._transcript.between(position, position)
        return any(isinstance(p, Thinking) for group in groups for p in group.messages[0].parts)

    def _move(self, goal: Goal) -> Plan:
        """Shrink before dropping: earlier quotes, then bulky items, then the oldest turns."""
        render, limit, turn = self._renderer.render, self.room.limit(False), self._whole.turn
        layout = self._whole
        if goal.start > self._transcript.after and not self._overflowed(goal):
            whole = render(replace(layout, start=goal.start))
            if (free := limit - whole.tally.sent) >= goal.reserve:
                return Plan(goal, whole, False, free, True)
        alone = render(layout)
        if alone.tally.sent > limit // 2:
            space = limit - alone.tally.sent - goal.reserve
            if space < 0 or not self._reach(layout, goal, space)[1]:
                cut = Cut(turn, self._transcript.revision, limit, 2 * limit, turn)
                alone = render(layout := replace(layout, cuts=(cut,)))
        if alone.tally.sent > limit:
            return self._squeeze(goal, layout, limit)
        space = limit - alone.tally.sent - goal.reserve
        layout = replace(layout, quotes_from=turn)
        # What is only just full again would move again at once.
        slack = 1 - (1 - goal.keep) / 2 if self._overflowed(goal) else 1
        start, whole_history = self._reach(layout, goal, int(space * slack))
        if not whole_history:
            uncut, layout = layout, replace(layout, cuts=(self._old_cut(limit), *layout.cuts))
            start, whole_history = self._reach(layout, goal, space)
            if goal.keep < 1 and not (
                whole_history and self._relieves(uncut, layout, start, space)
            ):
                start, whole_history = self._step(layout, goal, space, start), False
        if not whole_history and goal.turns is None and not self._transcript.openers:
            start = self._reach(layout, goal, int(space * goal.keep), anywhere=True)[0]
        draft = render(replace(layout, start=start))
        if draft.tally.sent > limit:  # A pinned call can cost more in the window than outside it.
            draft, whole_history = alone, False
        return Plan(
            goal, draft, False, limit - draft.tally.sent, whole_history and self._at(goal, start)
        )

    def _at(self, goal: Goal, start: int) -> bool:
        return goal.turns is not None or start <= self._floor(goal) == goal.start

    def _floor(self, goal: Goal) -> int:
        """Where the window may start at the earliest. One that moves in steps never goes back."""
        if self._last is None or goal.turns is not None:
            return goal.start
        return min(max(goal.start, self._last.layout.start), self._whole.turn)

    def _overflowed(self, goal: Goal) -> bool:
        return self._last is not None and goal.keep < 1 and goal.start <= self._last.layout.start

    def _step(self, layout: Layout, goal: Goal, space: int, earliest: int) -> int:
        """The start after a big step. A first request has no cache to lose, and keeps more."""
        keep = goal.keep if self._last is not None else max(goal.keep, 2 / 3)
        start = self._reach(layout, goal, int(space * keep))[0]
        latest = [p for p in self._transcript.openers[-3:] if earliest <= p < layout.turn]
        return min([start, *latest[-1:]])

    def _relieves(self, uncut: Layout, cut: Layout, start: int, space: int) -> bool:
        """Whether cutting bulky items has freed enough to keep every turn."""
        if self._last is None:
            return True
        show, groups = self._renderer.show, self._transcript.between(start, cut.turn - 1)
        before = sum(show(group, uncut, {}).tokens for group in groups)
        return before - sum(show(group, cut, {}).tokens for group in groups) >= space // 4

    def _old_cut(self, limit: int) -> Cut:
        """For the turns before this one. The latest stays whole, unless it is bulky."""
        upto = self._whole.turn - 1
        if latest := [p for p in self._transcript.openers[-3:] if p <= upto][-1:]:
            tokens = sum(group.tokens for group in self._transcript.between(latest[0], upto))
            upto = latest[0] - 1 if tokens <= limit // 4 else upto
        return Cut(0, upto, max(limit // 16, 120), max(limit // 2, 240), self._whole.turn)

    def _reach(
        self, layout: Layout, goal: Goal, space: int, anywhere: bool = False
    ) -> tuple[int, bool]:
        """The earliest start whose history fits `space`, and whether that is all that is wanted."""
        transcript, floor = self._transcript, self._floor(goal)
        while True:
            start, tokens, turns = layout.turn, 0, 0
            for group in reversed(transcript.between(floor, layout.turn - 1)):
                if turns == goal.turns:
                    return start, True
                simple = not group.special and not layout.cuts
                tokens += group.tokens if simple else self._renderer.show(group, layout, {}).tokens
                if tokens > space:
                    return start, False
                if anywhere or group.messages[0].role == "user":
                    start, turns = group.position, turns + 1
            if turns == goal.turns:
                return start, True
            if transcript.after < floor:
                return floor, True
            if not transcript.widen(self._renderer.history, space):
                return start, False

    def _squeeze(self, goal: Goal, layout: Layout, limit: int) -> Plan:
        """The current turn alone is too long."""
        for tighter in self._tighter(replace(layout, squeezed=True), limit):
            draft = self._renderer.render(tighter)
            if (free := limit - draft.tally.sent) >= 0:
                return Plan(goal, draft, False, free, False)
        tally = draft.tally
        raise ContextBudgetError(
            f"The request needs about {tally.sent:,} tokens and has room for {max(limit, 0):,}: "
            f"{tally.instructions:,} for the instructions, {tally.tools:,} for the tools and "
            f"{tally.turn + tally.correction:,} for the current turn. Raise context_budget, or "
            "shorten them. A long text can be added as a document instead."
        )

    def _tighter(self, layout: Layout, limit: int) -> Iterator[Layout]:
        """Ever smaller layouts, giving up first what the answer needs least."""
        transcript, characters = self._transcript, max(limit, 2 * _LEAST_CHARACTERS)

        def halving(layout: Layout, least: int) -> Iterator[Layout]:
            nonlocal characters
            while characters // 2 >= least:
                characters //= 2
                cut = Cut(0, transcript.revision, characters, 2 * characters, layout.turn)
                yield replace(layout, cuts=(cut,))

        yield layout
        for layout in halving(layout, _USEFUL_CHARACTERS):  # noqa: B020
            yield layout
        while quotes := layout.quotes:
            worst = max(quotes, key=lambda item: (-item.position, item.number))
            yield (layout := replace(layout, quotes=tuple(q for q in quotes if q is not worst)))
        yield (layout := replace(layout, summarised=False))
        yield (layout := replace(layout, bare=True))
        for layout in halving(layout, _LEAST_CHARACTERS):  # noqa: B020
            yield layout
        if layout.pins:
            characters = max(2 * limit, 2 * _LEAST_CHARACTERS)
            for layout in halving(replace(layout, cut_pins=True), _LEAST_CHARACTERS):  # noqa: B020
                yield layout
        steps = transcript.between(layout.turn + 1, transcript.revision)
        kept = len(steps)
        while kept > 1:
            kept = kept * 3 // 4
            yield (layout := replace(layout, skip=steps[-kept - 1].position))
        while layout.pins:
            yield (layout := replace(layout, pins=layout.pins[len(layout.pins) // 8 + 1 :]))


def goal_of(policy: HistoryPolicy, renderer: Renderer, turn: int, caught_up: bool) -> Goal:
    """The window that a policy asks for. `caught_up`: a summary has just made room for the rest."""
    first, summary = min(renderer.history.floor + 1, turn), renderer.summary
    if isinstance(policy, Window):
        return Goal(first, keep=policy.keep)
    if isinstance(policy, Summarize):
        start = min(summary.upto + 1, turn) if summary else first
        return Goal(start) if caught_up else Goal(start, keep=Window().keep)
    n, openers = policy.n if isinstance(policy, LastTurns) else 0, renderer.transcript.openers
    index = bisect_left(openers, turn) - n
    if n and index < 0:
        return Goal(first, n)
    return Goal(openers[index] if n else turn, n)


def policy_name(settings: ContextSettings) -> str:
    """Requests with the same name can extend each other's window."""
    policy = settings.history
    name = f"LastTurns({policy.n})" if isinstance(policy, LastTurns) else type(policy).__name__
    return f"{name}/{settings.room}"


def _recent(transcript: Transcript, first: int, turn: int, messages: int) -> int:
    """The start of the turn from which on there are at least that many earlier messages."""
    if not messages:
        return turn
    for group in reversed(transcript.between(first, turn - 1)):
        messages -= len(group.messages)
        if messages <= 0 and group.messages[0].role == "user":
            return group.position
    return first
