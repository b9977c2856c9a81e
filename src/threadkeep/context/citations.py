"""Numbers what a turn recalls, chooses as much as fits, and checks what the answer cites."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from threadkeep.context.condense import parse_json
from threadkeep.context.planner import Plan
from threadkeep.context.record import Quote, Record
from threadkeep.context.render import Renderer, quote_text, quotes_block, text_of, today_text
from threadkeep.context.transcript import Transcript
from threadkeep.hits import Hit
from threadkeep.messages import Message, Text
from threadkeep.recall.gather import Found
from threadkeep.recall.refs import MEMORY_TOOL, Evidence, References, is_result, refs_in, result_ref


class Recalled(Struct, frozen=True):
    """What a turn's search means for one window."""

    new: Sequence[Evidence] = ()
    again: tuple[Quote, ...] = ()
    """The window's quotes that bear on this turn too."""
    notices: tuple[Quote, ...] = ()
    """A quote that no longer holds is part of the prefix, so it stays, and these withdraw it."""
    held: Mapping[str, Quote] = {}
    today: str = ""

    @property
    def answering(self) -> bool:
        """Whether any of the new items bears on the question."""
        return not all(evidence.pinned for evidence in self.new)


class TurnQuotes(Struct, frozen=True):
    """The quotes of the current turn."""

    numbered: int
    """The last number given."""
    sent: tuple[Quote, ...] = ()
    again: tuple[Quote, ...] = ()
    dropped_tokens: int = 0


def so_far(
    transcript: Transcript, latest: Record | None, turn: int, score: float, grounded: bool
) -> TurnQuotes:
    """The quotes of the turn's earlier requests, and what its searches have added, at `score`.

    For a grounded agent, each result of another tool gets a number too, so that it can be cited.
    """
    if latest is None or latest.layout.turn != turn:
        return TurnQuotes(latest.numbered if latest else 0)
    quotes, numbered = [*latest.layout.quotes], latest.numbered
    numbers = {quote.ref: quote.number for quote in latest.found if not quote.outdated}
    for group in transcript.between(latest.revision + 1, transcript.revision):
        for message, place in zip(group.messages[1:], group.places[1:], strict=True):
            refs = refs_in(result := message.tool_results[0])
            if grounded and refs is None and not result.is_error and result.name != MEMORY_TOOL:
                numbered += 1
                quotes.append(
                    Quote(place, numbered, result_ref(result, place), 1.0, True, owned=True)
                )
            for ref in refs or ():
                if ref not in numbers:
                    numbers[ref] = numbered = numbered + 1
                quotes.append(Quote(place, numbers[ref], ref, score, owned=True))
    return TurnQuotes(numbered, tuple(quotes), latest.again)


def recalled(
    found: Found, held: Mapping[str, Quote], stale: Collection[str], turn: int
) -> Recalled:
    """Relate what was found to the quotes that the window holds."""
    again = [replace(held[ref], pinned=False) for ref in found.again if ref in held]
    again += [replace(held[e.ref], pinned=True) for e in found.near_misses if e.ref in held]
    notices = (
        Quote(turn, quote.number, ref, outdated=True)
        for ref, quote in held.items()
        if ref in stale and ref not in found.again
    )
    near_misses = [evidence for evidence in found.near_misses if evidence.ref not in held]
    return Recalled([*found.new, *near_misses], tuple(again), tuple(notices), held, found.today)


def tokens_needed(recalled: Recalled, numbered: int, renderer: Renderer) -> int:
    """The room that all of it would take."""
    costs = _costs(recalled, numbered, renderer)
    return sum(costs) + _frame_tokens(recalled, renderer) if costs else 0


def place(recalled: Recalled, numbered: int, plan: Plan, renderer: Renderer) -> TurnQuotes:
    """Number the best of what was recalled, as far as the plan has room."""
    if not recalled.notices and not recalled.new:
        return TurnQuotes(numbered, again=recalled.again)
    layout = plan.draft.layout
    if not plan.draft.tally.history_messages and not layout.summarised:
        numbered = 0  # No earlier citation is in sight.
    free, dropped = plan.free - _frame_tokens(recalled, renderer), 0
    items: list[Quote | Evidence] = [*recalled.notices, *recalled.new]
    notices, fitting, present = list[Quote](), list[Evidence](), {*recalled.held}
    for item, cost in zip(items, _costs(recalled, numbered, renderer), strict=True):
        if cost > free or (isinstance(item, Evidence) and not present.issuperset(item.later)):
            dropped += cost
            continue
        free -= cost
        if isinstance(item, Evidence):
            fitting.append(item)
            present.add(item.ref)
        else:
            notices.append(item)
    quotes = (*notices, *number(recalled, fitting, layout.turn, numbered))
    return TurnQuotes(numbered + len(fitting), quotes, recalled.again, dropped)


def number(recalled: Recalled, chosen: Sequence[Evidence], turn: int, numbered: int) -> list[Quote]:
    """Quotes for some of what was recalled, under the numbers that follow `numbered`."""
    held = {ref: quote.number for ref, quote in recalled.held.items()}
    numbers = held | {item.ref: n for n, item in enumerate(chosen, numbered + 1)}
    quotes = [
        Quote(
            turn,
            n,
            item.ref,
            round(item.hit.score, 4),
            item.pinned,
            owned=True,
            older=tuple(numbers[ref] for ref in item.older if ref in numbers),
            later=tuple(held[ref] for ref in item.later if ref in held),
        )
        for n, item in enumerate(chosen, numbered + 1)
    ]
    if any(item.hit.at for item in chosen):
        quotes[0] = replace(quotes[0], today=recalled.today)
    return quotes


def _frame_tokens(recalled: Recalled, renderer: Renderer) -> int:
    today = renderer.quote_tokens(today_text(recalled.today)) if recalled.new else 0
    return renderer.quote_tokens(quotes_block(())) + today


def _costs(recalled: Recalled, numbered: int, renderer: Renderer) -> list[int]:
    """The tokens of each notice, then of each new item with the highest numbers it could get."""
    highest = numbered + len(recalled.new)
    texts = [quote_text(notice.number, None, outdated=True) for notice in recalled.notices]
    for item in recalled.new:
        later = tuple(highest for ref in item.later if ref in recalled.held)
        links = Quote(0, highest, "", owned=True, older=(highest,) * len(item.older), later=later)
        texts.append(text_of(links, item.hit))
    return [renderer.quote_tokens(text) for text in texts]


def note_citations(message: Message, record: Record, sent: Mapping[int, Quote]) -> Record:
    """The record, with the quotes that the answer cites though they were not found for it."""
    from threadkeep.recall.grounding import check_citations

    return _with_cited(record, check_citations(message.text, sent).cited, sent)


def check_grounding(
    message: Message,
    record: Record,
    sent: Mapping[int, Quote],
    references: References,
    *,
    refusal: str,
    structured: bool,
) -> tuple[Message, Record]:
    """A grounded agent's answer without citations of what was never sent, and its verdict."""
    from threadkeep.recall import grounding

    # In JSON, a list of numbers is not a citation.
    text = "\n".join(_strings(parse_json(message.text))) if structured else message.text
    citations = grounding.check_citations(text, sent)
    relevant = {quote.number for quote in record.found if quote.answers}
    numbers = sorted(relevant.union(citations.cited))
    refs = [sent[n].ref for n in numbers]
    hits = dict(zip(numbers, references.resolve(refs, current=True), strict=True))
    stale = tuple(n for n, hit in hits.items() if hit is None)
    of_turn = {quote.number for quote in record.found}

    def counts(number: int, hit: Hit) -> bool:
        # What was sent for another turn says nothing of this one, unless it is a pinned fact.
        if number not in of_turn and not hit.pinned:
            return False
        return is_result(hit) or grounding.is_evidence(hit, number in relevant, text)

    evidence = {n for n, hit in hits.items() if hit is not None and counts(n, hit)}
    refused = grounding.is_refusal(text, refusal)
    grounded = not refused and grounding.is_grounded(citations, evidence, stale)
    record = replace(_with_cited(record, citations.cited, sent), stale=stale, grounded=grounded)
    if structured:
        return message, record
    called_tools = record.revision > record.layout.turn
    if citations.unknown and not (citations.cited or evidence or called_tools):
        # It claims a source where there is none.
        message = Message("assistant", refusal)
    elif citations.unknown:
        message = message.with_parts(
            [
                replace(part, text=grounding.check_citations(part.text, sent).text)
                if isinstance(part, Text)
                else part
                for part in message.parts
            ]
        )
    if grounding.is_refusal(message.text, refusal):  # It is not worth recalling.
        message = replace(message, extra={**(message.extra or {}), "memory": False})
    return message, record


def _with_cited(record: Record, cited: Sequence[int], sent: Mapping[int, Quote]) -> Record:
    relevant = {quote.number for quote in record.found if quote.answers}
    return replace(record, cited=tuple(sent[n] for n in cited if n not in relevant))


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
