"""Plans a request: the window, the summary and the recalled items that fit its budget.

Tokens here are estimates. `Room` relates them to what the provider counted last time.
"""

from bisect import bisect_left
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from threadkeep.context.citations import Recalling
from threadkeep.context.options import ContextSettings, LastTurns, Summarize, Window
from threadkeep.context.record import Cut, Layout, Prompt, Quote, Record, Summary, record_of
from threadkeep.context.render import Composer, Draft
from threadkeep.context.report import Review, review_of
from threadkeep.context.summaries import Caller, Summariser
from threadkeep.context.transcript import UNMEASURED, Transcript
from threadkeep.errors import ContextBudgetError
from threadkeep.hits import Hit
from threadkeep.messages import Thinking
from threadkeep.models.base import Model, ModelRequest
from threadkeep.sessions import log
from threadkeep.sessions.history import History, StoredHistory, read_standing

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


# On a shorter request, a provider's fixed overhead would pass for a ratio.
_CALIBRATED_FROM = 500
_PLAUSIBLE_SCALES = (0.5, 4.0)
_SCAN_BLOCK = 5_000
_SUMMARY_FRAME = 40


class Assembled(Struct):
    """A request, the record to store with its response, and the hits that it quotes."""

    request: ModelRequest
    record: Record
    hits: dict[str, Hit | None]
    quotes: dict[int, Quote]
    """By their number. A notice that one no longer holds takes its place."""
    summary: Summary | None
    floor: int

    def review(self) -> Review:
        return review_of(self.record, self.floor, self.summary, self.hits)


class Retry(Struct):
    """What earlier attempts at one request have shown."""

    ceiling: int | None = None
    lasting: bool = True
    """Whether later requests should keep under the ceiling too."""
    unbound: bool = False
    """The provider refused the thinking."""
    correction: str = ""


class Assembler:
    """The context of one turn. `turn` is its user's message: by default, the latest."""

    def __init__(
        self,
        settings: ContextSettings,
        prompt: Prompt,
        model: Model | None,
        caller: Caller,
        recalling: Recalling,
        turn: int | None = None,
    ) -> None:
        self._settings, self._prompt, self._model, self._caller = settings, prompt, model, caller
        self._recalling, self._turn, self._policy = recalling, turn, settings.history
        self.count = settings.count
        self._policy_name = _name(settings)
        self._transcript: Transcript | None = None
        self._rolled: Summary | None = None
        self._summary_problem: str | None = None

    def assemble(self, history: History, retry: Retry) -> Assembled | None:
        """The next request. None if the agent is grounded, and has nothing to answer from."""
        transcript = self._load(history)
        try:
            return self._assemble(history, transcript, retry, calibrated=True)
        except ContextBudgetError:
            # What an earlier call suggested must not refuse a request by itself.
            return self._assemble(history, transcript, retry, calibrated=False)
        finally:
            if isinstance(history, StoredHistory):
                history.keep(transcript)
            else:
                self._transcript = transcript

    def _load(self, history: History) -> Transcript:
        known, written = (
            history.take(Transcript)
            if isinstance(history, StoredHistory)
            else (self._transcript, ())
        )
        if not (
            isinstance(known, Transcript)
            and known.count == self.count
            and known.catch_up(history, written)
        ):
            known = Transcript.ending(history, self.count)
        room = self._settings.room
        if self._turn is None:
            while not known.openers and known.tokens <= room and known.widen(history, room):
                pass
            if not known.openers and known.latest is not None:
                known.cover(history, known.latest[1].layout.turn)
            ends = known.openers[-1:] or [group.position for group in known.groups[-1:]]
            self._turn = ends[0] if ends else history.revision + 1
        known.cover(history, self._turn)
        if isinstance(self._policy, Window | Summarize):
            while known.latest is None and known.tokens <= room and known.widen(history, room):
                pass
        return known

    def _assemble(
        self, history: History, transcript: Transcript, retry: Retry, calibrated: bool
    ) -> Assembled | None:
        settings, recalling, turn = self._settings, self._recalling, self._turn or 0
        composer = Composer(history, transcript, self._prompt, recalling.resolve)
        composer.correction = retry.correction
        position, latest = transcript.latest or self._far_record(history, transcript)
        stored = composer.summary_of(latest) if latest else None
        composer.summary = self._rolled or self._unsaved(transcript, stored, turn) or stored
        same_prompt = latest is not None and composer.prompt_of(latest) == self._prompt
        near = latest is not None and transcript.latest is not None
        last = latest if near and latest and latest.policy == self._policy_name else None
        if last is not None and last.layout.start <= turn:
            transcript.cover(history, last.layout.start)
        opening = latest is None or latest.layout.turn != turn
        # Nobody can unpin these, so they must leave room for the conversation.
        preamble = transcript.preamble(history, settings.room // 2)
        pins = tuple(sorted({*preamble, *history.pinned}))
        base = Layout(
            turn,
            turn,
            recalling.so_far(transcript, latest, turn),
            strip=history.revision,
            pins=pins,
            summarised=isinstance(self._policy, Summarize) and composer.summary is not None,
        )
        unchanged = (
            last is not None
            and same_prompt
            and position == last.revision + 1
            and composer.summary is stored
            and not (last.correction or retry.unbound)
        )
        room = self._room(last if calibrated else None, retry)
        fitter = Fitter(composer, room, base, last, unchanged)
        wish = self._wish(history, transcript, composer.summary, turn)
        fit = fitter.fit(wish)
        reserve = recalling.gather(composer, fit.draft) if opening else 0
        if opening and settings.grounded and not recalling.supported:
            return None
        if reserve > fit.free:
            roomier = fitter.fit(replace(wish, reserve=reserve))
            # Only a grounded answer needs its evidence more than the latest exchange.
            if roomier.draft.tally.history_messages or settings.grounded:
                fit, wish = roomier, replace(wish, reserve=reserve)
        if isinstance(self._policy, Summarize) and (opening or not fit.extending):
            fit = self._summarise(self._policy, composer, fitter, wish, fit, opening)
        draft = recalling.attach(composer, fit.draft, fit.free) if opening else fit.draft
        if opening and settings.grounded and not recalling.supported:
            return None
        self._count_dropped(history, transcript, draft, latest)
        draft.tally.dropped_pins = len(pins) - len(draft.layout.pins)
        if self._rolled is not None and self._model is not None:
            transcript.memo["rolled"] = (self._policy, stored, self._rolled)
        summary: Summary | int | None = composer.summary
        if latest is not None and stored is not None and summary is stored:
            summary = latest.summary if isinstance(latest.summary, int) else position
        prompt: Prompt | int = self._prompt
        if latest is not None and same_prompt:
            prompt = latest.prompt if isinstance(latest.prompt, int) else position
        sliding = wish.turns is not None and draft.layout.start > history.floor + 1
        record = Record(
            revision=history.revision,
            layout=draft.layout,
            prompt=prompt,
            summary=summary,
            model=self._model.name if self._model else "",
            policy=self._policy_name,
            budget=settings.budget,
            reserved=settings.reserved,
            used=room.used(draft.tally.sent, fit.extending),
            tally=draft.tally,
            by_policy=fit.by_policy,
            cache=bool(self._prompt.tools) or not (sliding or wish.turns == 0),
            again=recalling.again(draft),
            numbered=recalling.numbered,
            checksum=draft.checksum(history.revision),
            ceiling=room.ceiling,
            lasting=retry.lasting,
            correction=retry.correction,
            notes=(*recalling.notes, *filter(None, [self._summary_problem])),
        )
        transcript.trim(draft.layout.start)
        quotes = {item.number: item for item, _ in draft.quoted}
        request = composer.request(draft, record)
        return Assembled(request, record, composer.hits, quotes, composer.summary, history.floor)

    def _unsaved(self, transcript: Transcript, stored: Summary | None, turn: int) -> Summary | None:
        """The summary that this process paid for in a turn that then got no response."""
        match transcript.memo.get("rolled"):
            case (policy, base, Summary(upto=upto) as rolled):
                if policy == self._policy and base == stored and upto < turn:
                    return rolled
        return None

    def _far_record(self, history: History, transcript: Transcript) -> tuple[int, Record | None]:
        """The latest record, when much has been appended since. Only a summary is worth the way."""
        upto = transcript.after if isinstance(self._policy, Summarize) else 0
        while upto > history.floor:
            items = history.read(after := max(upto - _SCAN_BLOCK, history.floor), upto)
            for entry in reversed(log.standing(items)):
                if (record := record_of(entry)) and _stands(history, entry.position):
                    return entry.position, record
            upto = after
        return 0, None

    def _room(self, last: Record | None, retry: Retry) -> Room:
        tokens = self._settings.room
        if last is None or last.model != (self._model.name if self._model else ""):
            return Room(tokens, ceiling=retry.ceiling)
        ceiling, sent = retry.ceiling or (last.ceiling if last.lasting else None), last.tally.sent
        if last.usage is not None and sent >= _CALIBRATED_FROM:
            scale = last.usage.input_tokens / sent
            # The caller's own counter is corrected only upwards.
            least = 1.0 if self._settings.count_tokens else _PLAUSIBLE_SCALES[0]
            if least <= scale <= _PLAUSIBLE_SCALES[1]:
                return Room(tokens, scale, sent, ceiling)
        return Room(tokens, ceiling=ceiling)

    def _wish(
        self, history: History, transcript: Transcript, summary: Summary | None, turn: int
    ) -> Wish:
        policy, first = self._policy, min(history.floor + 1, turn)
        if isinstance(policy, Window):
            return Wish(first, keep=policy.keep)
        if isinstance(policy, Summarize):
            return Wish(min(summary.upto + 1, turn) if summary else first, keep=Window().keep)
        n = policy.n if isinstance(policy, LastTurns) else 0
        index = bisect_left(transcript.openers, turn) - n
        if n and index < 0:
            return Wish(first, n)
        return Wish(transcript.openers[index] if n else turn, n)

    def _summarise(
        self,
        policy: Summarize,
        composer: Composer,
        fitter: Fitter,
        wish: Wish,
        fit: Fit,
        opening: bool,
    ) -> Fit:
        """Summarise what the policy or the budget takes out. If that fails, `fit` stands."""
        tally, layout = fit.draft.tally, fit.draft.layout
        over = opening and (
            (policy.max_tokens is not None and tally.history > policy.max_tokens)
            or (policy.max_messages is not None and tally.history_messages > policy.max_messages)
        )
        if self._summary_problem or not (over or layout.start > wish.start):
            return fit
        room = fitter.room.limit(False)
        summariser = Summariser(
            policy, self._model, self._caller, self.count, room, self._settings.reserved
        )
        start = _recent(composer.transcript, wish.start, layout.turn, policy.keep_recent or 0)
        start = start if over else min(start, layout.start)
        growth = max(summariser.tokens + _SUMMARY_FRAME - tally.summary, 0)
        planned = fitter.fit(Wish(start, reserve=wish.reserve + growth))
        if (start := planned.draft.layout.start) <= wish.start:
            return planned
        summary = summariser.roll(composer.history, composer.summary, start - 1)
        self._summary_problem = summariser.problem
        if summary is None or summary is composer.summary:
            return fit
        composer.summary = self._rolled = summary
        fitter.base, fitter.unchanged = replace(fitter.base, summarised=True), False
        if summary.upto + 1 < start:  # It stopped short, and the next turn goes on from there.
            return fitter.fit(replace(wish, start=summary.upto + 1))
        return fitter.fit(Wish(start, reserve=wish.reserve))

    def _count_dropped(
        self, history: History, transcript: Transcript, draft: Draft, latest: Record | None
    ) -> None:
        """Carry the count on from the last record. What was never read is taken to be typical."""
        tally, layout = draft.tally, draft.layout
        first = transcript.after + 1
        if latest is not None and first <= latest.layout.start <= layout.start:
            first, tally.dropped = latest.layout.start, latest.tally.dropped
        elif unread := transcript.after - history.floor:
            tally.dropped = unread * transcript.tokens // max(transcript.revision - first + 1, 1)
        tally.dropped += sum(group.tokens for group in transcript.between(first, layout.start - 1))


def _stands(history: History, position: int) -> bool:
    return any(read_standing(history, position - 1, position))


def _recent(transcript: Transcript, first: int, turn: int, messages: int) -> int:
    """The start of the turn from which on there are at least that many earlier messages."""
    if not messages:
        return turn
    for group in reversed(transcript.between(first, turn - 1)):
        messages -= len(group.messages)
        if messages <= 0 and group.messages[0].role == "user":
            return group.position
    return first


def _name(settings: ContextSettings) -> str:
    """Requests with the same name can extend each other's window."""
    policy = settings.history
    name = f"LastTurns({policy.n})" if isinstance(policy, LastTurns) else type(policy).__name__
    return f"{name}/{settings.room}"
