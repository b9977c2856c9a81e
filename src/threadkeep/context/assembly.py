"""Assembles the requests of one turn: the window, the summary, what is recalled, and the record."""

from bisect import bisect_left

from msgspec import Struct
from msgspec.structs import replace

from threadkeep.context.composing import Composer, Draft
from threadkeep.context.fitting import Fit, Fitter, Room, Wish
from threadkeep.context.policies import LastTurns, Summarize, Window
from threadkeep.context.recalling import Recalling
from threadkeep.context.records import Layout, Prompt, Quote, Record, Summary, record_of
from threadkeep.context.report import Review, review_of
from threadkeep.context.settings import ContextSettings
from threadkeep.context.summaries import Caller, Summariser
from threadkeep.context.transcript import Transcript
from threadkeep.errors import ContextBudgetError
from threadkeep.hits import Hit
from threadkeep.models.base import Model, ModelRequest
from threadkeep.sessions import log
from threadkeep.sessions.history import History, StoredHistory, read_standing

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
                history.keep(transcript, transcript.bytes)
            else:
                self._transcript = transcript

    def _load(self, history: History) -> Transcript:
        known, written = (
            history.take() if isinstance(history, StoredHistory) else (self._transcript, ())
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
