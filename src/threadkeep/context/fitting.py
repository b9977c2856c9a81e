"""Chooses a layout that fits: the last one extended if possible, and otherwise a new one.

Tokens here are estimates. `Room` relates them to what the provider counted last time.
"""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from threadkeep.context.composing import Composer, Draft
from threadkeep.context.records import Cut, Layout, Record
from threadkeep.context.transcript import UNMEASURED
from threadkeep.errors import ContextBudgetError
from threadkeep.messages import Thinking

_LEAST_CHARACTERS = 40
_USEFUL_CHARACTERS = 1_000


class Room(Struct, frozen=True):
    """The provider counted `scale` tokens for each of the last request's `anchor` estimated."""

    tokens: int
    scale: float = 1.0
    anchor: int = 0
    ceiling: int | None = None

    def limit(self, extending: bool) -> int:
        """The most estimated tokens. A low count is trusted only for what was counted."""
        anchor = self.anchor * extending
        limit = int(anchor + (self.tokens - anchor * self.scale) / max(self.scale, 1))
        return limit if self.ceiling is None else min(limit, self.ceiling)

    def used(self, estimated: int, extending: bool) -> int:
        anchor = self.anchor * extending
        return int(anchor * self.scale + (estimated - anchor) * max(self.scale, 1))


class Wish(Struct, frozen=True):
    """What a policy asks for."""

    start: int
    turns: int | None = None
    """The most exchanges before the current turn."""
    keep: float = 1.0
    """The share of its room that the history takes if some has to go."""
    reserve: int = 0
    """Tokens to leave free. Only the history gives way to them."""


class Fit(Struct):
    draft: Draft
    extending: bool
    """Whether the last request is a prefix of this one."""
    free: int
    by_policy: bool


class Fitter:
    """`base` is a layout with nothing left out. `last` is the record whose layout may be kept."""

    def __init__(
        self, composer: Composer, room: Room, base: Layout, last: Record | None, unchanged: bool
    ) -> None:
        self._composer, self._transcript = composer, composer.transcript
        self.room, self.base, self.last = room, base, last
        self.unchanged = unchanged
        """Whether the prompt, the summary and the messages that `last` sent are as they were."""

    def fit(self, wish: Wish) -> Fit:
        return self._keep(wish) or self._move(wish)

    def _keep(self, wish: Wish) -> Fit | None:
        last, base = self.last, self.base
        if last is None or not wish.start <= last.layout.start <= base.turn:
            return None
        old = last.layout
        same_turn = old.turn == base.turn
        whole = old.start == wish.start and not old.cuts and not old.quotes_from
        if not same_turn and (old.squeezed or (wish.turns is not None and not whole)):
            return None
        layout = replace(old, turn=base.turn, quotes=base.quotes)
        if not old.squeezed:
            layout = replace(layout, pins=base.pins, summarised=base.summarised)
        draft = self._composer.compose(layout)
        extending = (
            self.unchanged
            and (layout.pins, layout.summarised) == (old.pins, old.summarised)
            and draft.checksum(last.revision) == last.checksum
        )
        if not extending:
            draft = self._composer.compose(replace(layout, strip=base.strip))
        limit = self.room.limit(extending)
        thinking = extending and self._thinks_at(last.revision + 1)
        if thinking and same_turn:
            # A move in the middle of a tool round would cost the model its reasoning.
            characters = 4 * (limit - last.tally.sent)
            while draft.tally.sent > limit and characters >= _USEFUL_CHARACTERS:
                cut = Cut(last.revision, self._transcript.revision, characters, UNMEASURED)
                draft = self._composer.compose(replace(layout, cuts=(*layout.cuts, cut)))
                characters //= 2
        # For the same reason, such a model's turn starts with room for its tools' results.
        headroom = limit // 6 if thinking and not same_turn and self._composer.prompt.tools else 0
        free = limit - draft.tally.sent
        if free < wish.reserve + headroom * (wish.keep < 1):
            return None
        return Fit(draft, extending, free, old.start == wish.start or last.by_policy)

    def _thinks_at(self, position: int) -> bool:
        groups = self._transcript.between(position, position)
        return any(isinstance(p, Thinking) for group in groups for p in group.messages[0].parts)

    def _move(self, wish: Wish) -> Fit:
        """Shrink before dropping: earlier quotes, then bulky items, then the oldest turns."""
        compose, limit, turn = self._composer.compose, self.room.limit(False), self.base.turn
        layout = self.base
        if wish.start > self._transcript.after and not self._overflowed(wish):
            whole = compose(replace(layout, start=wish.start))
            if (free := limit - whole.tally.sent) >= wish.reserve:
                return Fit(whole, False, free, True)
        alone = compose(layout)
        if alone.tally.sent > limit // 2:
            space = limit - alone.tally.sent - wish.reserve
            if space < 0 or not self._reach(layout, wish, space)[1]:
                cut = Cut(turn, self._transcript.revision, limit, 2 * limit)
                alone = compose(layout := replace(layout, cuts=(cut,)))
        if alone.tally.sent > limit:
            return self._squeeze(layout, limit)
        space = limit - alone.tally.sent - wish.reserve
        layout = replace(layout, quotes_from=turn)
        # What is only just full again would move again at once.
        slack = 1 - (1 - wish.keep) / 2 if self._overflowed(wish) else 1
        start, whole_history = self._reach(layout, wish, int(space * slack))
        if not whole_history:
            uncut, layout = layout, replace(layout, cuts=(self._old_cut(limit), *layout.cuts))
            start, whole_history = self._reach(layout, wish, space)
            if wish.keep < 1 and not (
                whole_history and self._relieves(uncut, layout, start, space)
            ):
                start, whole_history = self._step(layout, wish, space, start), False
        if not whole_history and wish.turns is None and not self._transcript.openers:
            start = self._reach(layout, wish, int(space * wish.keep), anywhere=True)[0]
        draft = compose(replace(layout, start=start))
        if draft.tally.sent > limit:  # A pinned call can cost more in the window than outside it.
            draft, whole_history = alone, False
        return Fit(draft, False, limit - draft.tally.sent, whole_history and self._at(wish, start))

    def _at(self, wish: Wish, start: int) -> bool:
        return wish.turns is not None or start <= self._floor(wish) == wish.start

    def _floor(self, wish: Wish) -> int:
        """Where the window may start at the earliest. One that moves in steps never goes back."""
        if self.last is None or wish.turns is not None:
            return wish.start
        return min(max(wish.start, self.last.layout.start), self.base.turn)

    def _overflowed(self, wish: Wish) -> bool:
        return self.last is not None and wish.keep < 1 and wish.start <= self.last.layout.start

    def _step(self, layout: Layout, wish: Wish, space: int, earliest: int) -> int:
        """The start after a big step. A first request has no cache to lose, and keeps more."""
        keep = wish.keep if self.last is not None else max(wish.keep, 2 / 3)
        start = self._reach(layout, wish, int(space * keep))[0]
        latest = [p for p in self._transcript.openers[-3:] if earliest <= p < layout.turn]
        return min([start, *latest[-1:]])

    def _relieves(self, uncut: Layout, cut: Layout, start: int, space: int) -> bool:
        """Whether cutting bulky items has freed enough to keep every turn."""
        if self.last is None:
            return True
        show, groups = self._composer.show, self._transcript.between(start, cut.turn - 1)
        before = sum(show(group, uncut, {}).tokens for group in groups)
        return before - sum(show(group, cut, {}).tokens for group in groups) >= space // 4

    def _old_cut(self, limit: int) -> Cut:
        """For the turns before this one. The latest stays whole, unless it is bulky."""
        upto = self.base.turn - 1
        if latest := [p for p in self._transcript.openers[-3:] if p <= upto][-1:]:
            tokens = sum(group.tokens for group in self._transcript.between(latest[0], upto))
            upto = latest[0] - 1 if tokens <= limit // 4 else upto
        return Cut(0, upto, max(limit // 16, 120), max(limit // 2, 240))

    def _reach(
        self, layout: Layout, wish: Wish, space: int, anywhere: bool = False
    ) -> tuple[int, bool]:
        """The earliest start whose history fits `space`, and whether that is all that is wished."""
        transcript, floor = self._transcript, self._floor(wish)
        while True:
            start, tokens, turns = layout.turn, 0, 0
            for group in reversed(transcript.between(floor, layout.turn - 1)):
                if turns == wish.turns:
                    return start, True
                simple = not group.special and not layout.cuts
                tokens += group.tokens if simple else self._composer.show(group, layout, {}).tokens
                if tokens > space:
                    return start, False
                if anywhere or group.messages[0].role == "user":
                    start, turns = group.position, turns + 1
            if turns == wish.turns:
                return start, True
            if transcript.after < floor:
                return floor, True
            if not transcript.widen(self._composer.history, space):
                return start, False

    def _squeeze(self, layout: Layout, limit: int) -> Fit:
        """The current turn alone is too long."""
        for tighter in self._tighter(replace(layout, squeezed=True), limit):
            draft = self._composer.compose(tighter)
            if (free := limit - draft.tally.sent) >= 0:
                return Fit(draft, False, free, False)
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
                cut = Cut(0, transcript.revision, characters, 2 * characters)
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
