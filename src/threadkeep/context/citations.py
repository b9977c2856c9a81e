"""Numbers what a turn recalls, chooses as much as fits, and checks what the answer cites."""

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from threadkeep.context.planner import Plan
from threadkeep.context.record import Quote, Record
from threadkeep.context.render import Renderer, quote_text, quotes_block
from threadkeep.context.transcript import Transcript
from threadkeep.messages import Message, Text
from threadkeep.recall.gather import Found
from threadkeep.recall.refs import Evidence, References, refs_in


class Recalled(Struct, frozen=True):
    """What a turn's search means for one window."""

    new: Sequence[Evidence] = ()
    again: tuple[Quote, ...] = ()
    """The window's quotes that bear on this turn too."""
    notices: tuple[Quote, ...] = ()
    """A quote that no longer holds is part of the prefix, so it stays, and these withdraw it."""
    supported: bool = False


class TurnQuotes(Struct, frozen=True):
    """The quotes of the current turn."""

    numbered: int
    """The last number given."""
    sent: tuple[Quote, ...] = ()
    again: tuple[Quote, ...] = ()
    dropped_tokens: int = 0

    @property
    def answering(self) -> bool:
        """Whether any of them bears on the question."""
        return bool(self.again) or any(quote.answers for quote in self.sent)


def so_far(transcript: Transcript, latest: Record | None, turn: int, score: float) -> TurnQuotes:
    """The quotes of the turn's earlier requests, and what its searches have added, at `score`."""
    if latest is None or latest.layout.turn != turn:
        return TurnQuotes(latest.numbered if latest else 0)
    quotes, numbered = [*latest.layout.quotes], latest.numbered
    numbers = {quote.ref: quote.number for quote in latest.found if not quote.outdated}
    for group in transcript.between(latest.revision + 1, transcript.revision):
        for message, place in zip(group.messages[1:], group.places[1:], strict=True):
            for ref in refs_in(message.tool_results[0]) or ():
                if ref not in numbers:
                    numbers[ref] = numbered = numbered + 1
                quotes.append(Quote(place, numbers[ref], ref, score, owned=True))
    return TurnQuotes(numbered, tuple(quotes), latest.again)


def recalled(
    found: Found, held: Mapping[str, Quote], stale: Collection[str], turn: int
) -> Recalled:
    """Relate what was found to the quotes that the window holds."""
    again = (replace(held[ref], pinned=False) for ref in found.again if ref in held)
    notices = (
        Quote(turn, quote.number, ref, outdated=True)
        for ref, quote in held.items()
        if ref in stale and ref not in found.again
    )
    return Recalled(found.new, tuple(again), tuple(notices), found.supported)


def tokens_needed(recalled: Recalled, numbered: int, renderer: Renderer) -> int:
    """The room that all of it would take."""
    costs = _costs(recalled, numbered, renderer)
    return sum(costs) + renderer.quote_tokens(quotes_block(())) if costs else 0


def place(recalled: Recalled, numbered: int, plan: Plan, renderer: Renderer) -> TurnQuotes:
    """Number the best of what was recalled, as far as the plan has room."""
    if not recalled.notices and not recalled.new:
        return TurnQuotes(numbered, again=recalled.again)
    layout = plan.draft.layout
    if not plan.draft.tally.history_messages and not layout.summarised:
        numbered = 0  # No earlier citation is in sight.
    free, dropped = plan.free - renderer.quote_tokens(quotes_block(())), 0
    items: list[Quote | Evidence] = [*recalled.notices, *recalled.new]
    quotes = []
    for item, cost in zip(items, _costs(recalled, numbered, renderer), strict=True):
        if cost > free:
            dropped += cost
            continue
        free -= cost
        if isinstance(item, Evidence):
            numbered += 1
            score = round(item.hit.score, 4)
            item = Quote(layout.turn, numbered, item.ref, score, item.pinned, owned=True)
        quotes.append(item)
    return TurnQuotes(numbered, tuple(quotes), recalled.again, dropped)


def _costs(recalled: Recalled, numbered: int, renderer: Renderer) -> list[int]:
    """The tokens of each notice, then of each new item under the highest number it could get."""
    highest = numbered + len(recalled.new)
    texts = [quote_text(notice.number, None, outdated=True) for notice in recalled.notices]
    texts += [quote_text(highest, evidence.hit) for evidence in recalled.new]
    return [renderer.quote_tokens(text) for text in texts]


def check(
    message: Message,
    record: Record,
    sent: Mapping[int, Quote],
    references: References,
    *,
    grounded: bool,
    structured: bool,
) -> tuple[Message, Record]:
    """Record what an answer cites.

    If it must be grounded, record too whether the evidence holds, and take out citations of
    what was never sent.
    """
    from threadkeep.recall import grounding

    citations = grounding.check_citations(message.text, sent)
    relevant = {quote.number for quote in record.found if quote.answers}
    record = replace(record, cited=tuple(sent[n] for n in citations.cited if n not in relevant))
    if not grounded:
        return message, record
    numbers = sorted(relevant.union(citations.cited))
    hits = references.resolve([sent[n].ref for n in numbers], current=True)
    stale = tuple(n for n, hit in zip(numbers, hits, strict=True) if hit is None)
    if structured:  # In JSON, a list of numbers is not a citation.
        citations = replace(citations, unknown=())
    record = replace(
        record, stale=stale, grounded=grounding.is_grounded(citations, relevant, stale)
    )
    if citations.unknown:
        message = message.with_parts(
            [
                replace(part, text=grounding.check_citations(part.text, sent).text)
                if isinstance(part, Text)
                else part
                for part in message.parts
            ]
        )
    return message, record
