"""Builds each request of a turn in four steps: load, gather, plan, render.

No step calls a model. Where the plan needs a summary first, the caller is handed that job.
"""

from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from threadkeep.context import citations
from threadkeep.context.citations import Recalled, TurnQuotes
from threadkeep.context.options import ContextSettings, NoHistory, Summarize, Window
from threadkeep.context.planner import Plan, Planner, Room, SummaryDue, goal_of, policy_name
from threadkeep.context.record import Layout, Prompt, Quote, Record, Summary, encode_record
from threadkeep.context.render import Draft, Renderer
from threadkeep.context.report import Review, review_of
from threadkeep.context.summaries import SummaryJob
from threadkeep.context.transcript import Transcript, UnsavedSummary
from threadkeep.errors import ContextBudgetError
from threadkeep.hits import Hit
from threadkeep.messages import Message
from threadkeep.models.base import Model, ModelRequest, ModelResponse
from threadkeep.recall.gather import Found, Recaller, recall_options
from threadkeep.recall.hit_cache import HitCache
from threadkeep.recall.refs import References
from threadkeep.sessions.heads import Head
from threadkeep.sessions.history import History, StoredHistory

if TYPE_CHECKING:
    from threadkeep.memory.snapshot import Snapshot

_EARLIER_MESSAGES = 12


class Retry(Struct):
    """What earlier attempts at one request have shown."""

    ceiling: int | None = None
    lasting: bool = True
    """Whether later requests should keep under the ceiling too."""
    unbound: bool = False
    """The provider refused the thinking."""
    correction: str = ""


class Prepared(Struct, frozen=True):
    """A request, the record to store with its response, and the hits that it quotes."""

    request: ModelRequest
    record: Record
    hits: dict[str, Hit | None]
    quotes: dict[int, Quote]
    """By their number. A notice that one no longer holds takes its place."""
    summary: Summary | None
    floor: int

    def review(self, record: Record | None = None) -> Review:
        return review_of(record or self.record, self.floor, self.summary, self.hits)


class Answer(Struct, frozen=True):
    """A response, the record to store with it, and what the reply says about it."""

    message: Message
    record: bytes
    review: Review
    rewritten: bool = False
    """Whether its text differs from what the model wrote, and so from what was streamed."""


class _State(Struct, frozen=True):
    """Where the log stands, and where the latest request left off."""

    history: History
    transcript: Transcript
    turn: int
    """The position of the message that is being answered."""
    latest: Record | None
    latest_at: int
    last: Record | None
    """`latest`, if this request may keep its window."""
    same_prompt: bool
    stored_summary: Summary | None
    summary: Summary | None
    """The stored one, or a newer one that no record holds yet."""
    pins: tuple[int, ...]

    @property
    def opening(self) -> bool:
        """Whether this is the turn's first request."""
        return self.latest is None or self.latest.layout.turn != self.turn


class ContextBuilder:
    """The context of one turn. `turn` is its user's message: by default, the latest."""

    def __init__(
        self,
        settings: ContextSettings,
        prompt: Prompt,
        model: Model | None,
        references: References,
        head: Head | None,
        turn: int | None = None,
    ) -> None:
        self._settings, self._prompt, self._model = settings, prompt, model
        self._references, self._head, self._turn = replace(references, reader=head), head, turn
        self._policy, self._count = settings.history, settings.count
        self._model_name = model.name if model else ""
        self._refusal: str | None = None
        if settings.grounded and (options := recall_options(settings.recall)):
            from threadkeep.recall import grounding

            self._refusal = options.refusal
            rules = grounding.instructions(options.refusal)
            instructions = f"{prompt.instructions}\n\n{rules}".lstrip()
            self._prompt = replace(prompt, instructions=instructions)
        # What one request of the turn leaves for the next.
        self._transcript: Transcript | None = None
        self._summary_job: SummaryJob | None = None
        self._found = Found()
        self._found_for: tuple[int, list[str]] | None = None

    @cached_property
    def recaller(self) -> Recaller | None:
        """What searches for this turn. None if recall is off."""
        if (options := recall_options(self._settings.recall)) is None:
            return None
        # A character for each token of room is about a quarter of it.
        if options.max_characters > (room := self._settings.room):
            options = replace(options, max_characters=max(room, 10))
        if options.profile > room // 2:
            options = replace(options, profile=room // 2)
        return Recaller(
            self._references.index(),
            self._references.scope,
            options,
            self._head,
            self._settings.grounded,
        )

    def prepare(
        self, history: History, retry: Retry, summarized: SummaryJob | None = None
    ) -> Prepared | SummaryJob:
        """The next request, or a summary to write first and then pass back as `summarized`."""
        self._summary_job = summarized or self._summary_job
        transcript = self._take_transcript(history)
        try:
            state = self._load(history, transcript)
            try:
                return self._build(state, retry, summarized, calibrated=True)
            except ContextBudgetError:
                # What an earlier call suggested must not refuse a request by itself.
                return self._build(state, retry, summarized, calibrated=False)
        finally:
            if isinstance(history, StoredHistory):
                history.keep(transcript)
            else:
                self._transcript = transcript

    def answer(self, prepared: Prepared, response: ModelResponse) -> Answer:
        """A response as it is to be stored, with its citations checked."""
        message = response.message
        record = replace(prepared.record, usage=response.usage, truncated=response.truncated)
        if message.tool_calls:
            return Answer(message, encode_record(record), Review())
        if self._refusal is not None:
            message, record = citations.check_grounding(
                message,
                record,
                prepared.quotes,
                self._references,
                refusal=self._refusal,
                structured=self._prompt.output_schema is not None,
            )
        elif prepared.quotes:
            record = citations.note_citations(message, record, prepared.quotes)
        rewritten = message.text != response.message.text
        return Answer(message, encode_record(record), prepared.review(record), rewritten)

    def _build(
        self, state: _State, retry: Retry, summarized: SummaryJob | None, calibrated: bool
    ) -> Prepared | SummaryJob:
        snapshot, hits = self._look(state)
        renderer = Renderer(
            state.history, state.transcript, self._prompt, hits, state.summary, retry.correction
        )
        grounded = self._settings.grounded
        least = self.recaller.options.min_relevance if self.recaller else 0.0
        quotes = citations.so_far(state.transcript, state.latest, state.turn, least, grounded)
        planner = self._planner(state, renderer, quotes, retry, calibrated)
        caught_up = summarized is not None and summarized.complete
        goal = goal_of(self._policy, renderer, state.turn, caught_up)

        # Gather what the window lacks.
        window = planner.fit(goal)
        recalled = self._gather(state, window.draft, hits, snapshot)

        # Plan the room for it.
        tokens = citations.tokens_needed(recalled, quotes.numbered, renderer)
        plan = planner.make_room(window, tokens, at_any_cost=grounded and recalled.answering)
        if isinstance(self._policy, Summarize) and not (summarized or self._summary_problem):
            due = planner.summary_due(plan, self._policy, state.opening)
            if isinstance(due, SummaryDue):
                history, skip = state.history, self._references.forgotten()
                return SummaryJob(self._settings, self._model, history, state.summary, due, skip)
            plan = due
        if plan is not window:  # The window has moved, and what left it may be needed.
            recalled = self._gather(state, plan.draft, hits, None)
        if state.opening:
            quotes = citations.place(recalled, quotes.numbered, plan, renderer)

        # Render it.
        draft = plan.draft
        if quotes.sent and state.opening:
            hits.add(recalled.new)
            draft = renderer.render(replace(draft.layout, quotes=quotes.sent))
        record = self._record(state, plan, draft, quotes, planner.room, retry)
        request = renderer.request(draft, record)
        state.transcript.trim(draft.layout.start)
        hits.finish()
        by_number = {quote.number: quote for quote in draft.quotes}
        return Prepared(request, record, draft.hits, by_number, state.summary, state.history.floor)

    def _look(self, state: _State) -> "tuple[Snapshot | None, HitCache]":
        """How the store stands now, and the hits that need not be read again."""
        needed = state.opening or state.transcript.quotes
        if not (snapshot := self.recaller.look() if self.recaller and needed else None):
            return None, HitCache(self._references)
        return snapshot, HitCache.continuing(self._references, state.transcript.hits, snapshot)

    def _take_transcript(self, history: History) -> Transcript:
        """The cached transcript brought up to date, or else the end of the log."""
        if isinstance(history, StoredHistory):
            known, written = history.take(Transcript)
        else:
            known, written = self._transcript, ()
        if known is not None and known.count == self._count and known.catch_up(history, written):
            return known
        return Transcript.ending(history, self._count)

    def _load(self, history: History, transcript: Transcript) -> _State:
        """Read back as far as the turn's message and the latest request's window."""
        policy, room = self._policy, self._settings.room
        if self._turn is None:
            self._turn = transcript.find_turn(history, room)
        transcript.cover(history, turn := self._turn)
        if isinstance(policy, Window | Summarize):
            while not transcript.latest and transcript.tokens <= room:
                if not transcript.widen(history, room):
                    break
        near = transcript.latest
        # Only a summary is worth the way to a record that much has been appended to since.
        far = transcript.far_record(history) if not near and isinstance(policy, Summarize) else None
        position, latest = near or far or (0, None)
        stored = transcript.summary_of(history, latest) if latest else None
        same_prompt = latest is not None and transcript.prompt_of(history, latest) == self._prompt
        last = near[1] if near and near[1].policy == policy_name(self._settings) else None
        if last is not None and last.layout.start <= turn:
            transcript.cover(history, last.layout.start)
        # Nobody can unpin these, so they must leave room for the conversation.
        pins = tuple(sorted({*transcript.preamble(history, room // 2), *history.pinned}))
        summary = self._newest_summary(transcript, stored, turn)
        return _State(
            history, transcript, turn, latest, position, last, same_prompt, stored, summary, pins
        )

    def _newest_summary(
        self, transcript: Transcript, stored: Summary | None, turn: int
    ) -> Summary | None:
        """A summary that was paid for is kept, even if its turn then gets no response."""
        job, unsaved = self._summary_job, transcript.unsaved
        if job is not None and job.summary is not None:
            if self._model is not None:
                transcript.unsaved = UnsavedSummary(job.summary, job.policy, stored)
            return job.summary
        if unsaved and (unsaved.policy, unsaved.base) == (self._policy, stored):
            return unsaved.summary if unsaved.summary.upto < turn else stored
        return stored

    @property
    def _summary_problem(self) -> str | None:
        return self._summary_job.problem if self._summary_job else None

    def _planner(
        self, state: _State, renderer: Renderer, quotes: TurnQuotes, retry: Retry, calibrated: bool
    ) -> Planner:
        last = state.last
        whole = Layout(
            state.turn,
            state.turn,
            quotes.sent,
            strip=state.history.revision,
            pins=state.pins,
            summarised=isinstance(self._policy, Summarize) and state.summary is not None,
        )
        unchanged = (
            last is not None
            and state.same_prompt
            and state.latest_at == last.revision + 1
            and state.summary == state.stored_summary
            and not (last.correction or retry.unbound)
        )
        counted = last if calibrated and last and last.model == self._model_name else None
        room = Room.after(counted, self._settings, retry.ceiling)
        return Planner(renderer, room, whole, last, unchanged)

    def _gather(
        self, state: _State, draft: Draft, hits: HitCache, snapshot: "Snapshot | None"
    ) -> Recalled:
        """What bears on the turn's message, given what the draft holds. Retries reuse a search."""
        transcript, index = state.transcript, state.transcript.index(state.turn)
        asked = transcript.between(state.turn, state.turn)
        if self.recaller is None or not state.opening or not asked:
            return Recalled()
        held = draft.standing_quotes()
        if self._found_for != (window := (draft.layout.start, [*held])):
            turns = not isinstance(self._policy, NoHistory)
            before = transcript.groups[max(index - _EARLIER_MESSAGES, 0) : index] if turns else []
            self._found = self.recaller.gather(
                asked[0].messages[0],
                [group.messages[0] for group in before],
                window_start=draft.layout.start,
                turns=turns,
                held=held,
                snapshot=snapshot,
                cache=hits,
            )
            self._found_for = window
        return citations.recalled(self._found, held, hits.stale, state.turn)

    def _record(
        self, state: _State, plan: Plan, draft: Draft, quotes: TurnQuotes, room: Room, retry: Retry
    ) -> Record:
        """The account of a request, from which it can be rendered again."""
        history, latest, layout = state.history, state.latest, draft.layout
        # What has not changed is stored once, and pointed to.
        summary: Summary | int | None = state.summary
        if latest is not None and summary is not None and summary == state.stored_summary:
            summary = latest.summary if isinstance(latest.summary, int) else state.latest_at
        prompt: Prompt | int = self._prompt
        if latest is not None and state.same_prompt:
            prompt = latest.prompt if isinstance(latest.prompt, int) else state.latest_at
        turns, held = plan.goal.turns, {quote.number for quote in draft.quotes}
        sliding = turns == 0 or (turns is not None and layout.start > history.floor + 1)
        return Record(
            revision=history.revision,
            layout=layout,
            prompt=prompt,
            summary=summary,
            model=self._model_name,
            policy=policy_name(self._settings),
            budget=self._settings.budget,
            reserved=self._settings.reserved,
            used=room.used(draft.tally.sent, plan.extending),
            tally=replace(
                draft.tally,
                dropped=_tokens_before(state, layout.start),
                dropped_pins=len(state.pins) - len(layout.pins),
                dropped_quotes=quotes.dropped_tokens,
            ),
            by_policy=plan.by_policy,
            cache=bool(self._prompt.tools) or not sliding,
            again=tuple(quote for quote in quotes.again if quote.number in held),
            numbered=quotes.numbered,
            checksum=draft.checksum(history.revision),
            ceiling=room.ceiling,
            lasting=retry.lasting,
            correction=retry.correction,
            notes=(*self._found.notes, *filter(None, [self._summary_problem])),
        )


def _tokens_before(state: _State, start: int) -> int:
    """Carries the count on from the last record. What was never read is taken to be typical."""
    transcript, latest = state.transcript, state.latest
    first, tokens = transcript.after + 1, 0
    if latest is not None and first <= latest.layout.start <= start:
        first, tokens = latest.layout.start, latest.tally.dropped
    elif unread := transcript.after - state.history.floor:
        tokens = unread * transcript.tokens // max(transcript.revision - first + 1, 1)
    return tokens + sum(group.tokens for group in transcript.between(first, start - 1))
