"""Numbers what a turn recalls, and places as much of it in the request as fits."""

from collections.abc import Sequence

from msgspec.structs import replace

from threadkeep.context.composing import Composer, Draft
from threadkeep.context.grounding import current
from threadkeep.context.policies import NoHistory
from threadkeep.context.quoting import quote, quotes_block
from threadkeep.context.recall import Found, Recaller, recall_options, refs_in, resolve_refs
from threadkeep.context.records import Quote, Record
from threadkeep.context.settings import ContextSettings
from threadkeep.context.transcript import Transcript
from threadkeep.hits import Hit
from threadkeep.scope import Scope
from threadkeep.search import Index
from threadkeep.search.ranking import RELEVANT
from threadkeep.sessions.heads import Head

_EARLIER_MESSAGES = 12


class Recalling:
    """One turn's quotes. With no `index`, only the agent's own retrievers have any."""

    def __init__(
        self, settings: ContextSettings, index: Index | None, scope: Scope, head: Head | None
    ) -> None:
        self.index, self.scope = index, scope
        self.recaller: Recaller | None = None
        if (options := recall_options(settings.recall)) is not None:
            # A character for each token of room is about a quarter of it.
            if options.max_characters > settings.room:
                options = replace(options, max_characters=max(settings.room, 10))
            self.recaller = Recaller(index, scope, options, head)
        self._turns = not isinstance(settings.history, NoHistory)
        self._found, self._gathered_for = Found(), (-1, -1)
        self._again: tuple[Quote, ...] = ()
        self._outdated: list[Quote] = []
        self.supported = False
        self.numbered = 0

    @property
    def notes(self) -> list[str]:
        return self._found.notes

    def resolve(self, refs: Sequence[str]) -> list[Hit | None]:
        return resolve_refs(self.index, self.scope, refs)

    def so_far(self, transcript: Transcript, latest: Record | None, turn: int) -> tuple[Quote, ...]:
        """The quotes of the turn's earlier requests, and those that its searches have added."""
        self.numbered = latest.numbered if latest else 0
        if latest is None or latest.layout.turn != turn:
            return ()
        self._again, quotes = latest.again, [*latest.layout.quotes]
        numbers = {item.ref: item.number for item in (*quotes, *latest.again) if not item.outdated}
        for group in transcript.between(latest.revision + 1, transcript.revision):
            for message, place in zip(group.messages[1:], group.places[1:], strict=True):
                for ref in refs_in(message.tool_results[0]) or ():
                    if ref not in numbers:
                        numbers[ref] = self.numbered = self.numbered + 1
                    quotes.append(Quote(place, numbers[ref], ref, RELEVANT))
        return tuple(quotes)

    def gather(self, composer: Composer, draft: Draft) -> int:
        """Search for what the draft lacks, and return the tokens that it would take."""
        layout, transcript = draft.layout, composer.transcript
        index = transcript.index(layout.turn)
        asked = transcript.groups[index : index + 1]
        if self.recaller is None or not asked or asked[0].position != layout.turn:
            return 0
        withdrawn = {item.number for item, _ in draft.quoted if item.outdated}
        held = {
            item.ref: item
            for item, _ in draft.quoted
            if composer.hits[item.ref] and item.number not in withdrawn
        }
        if self._gathered_for != (layout.start, len(held)):
            self._gathered_for = (layout.start, len(held))
            before = transcript.groups[max(index - _EARLIER_MESSAGES, 0) : index]
            earlier = [group.messages[0] for group in before] if self._turns else []
            self._found = self.recaller.gather(
                asked[0].messages[0].text,
                earlier,
                window_start=layout.start,
                turns=self._turns,
                held=held,
            )
            self._outdated = self._no_longer_holding(composer, held, layout.turn)
        self._again = tuple(replace(held[r], pinned=False) for r in self._found.again if r in held)
        self.supported = self._found.supported
        costs = self._costs(composer) + self._notice_costs(composer)
        return sum(costs) + composer.quote_tokens(quotes_block(())) if costs else 0

    def attach(self, composer: Composer, draft: Draft, free: int) -> Draft:
        """The draft with the best of what is found for it, in at most `free` tokens."""
        if not self.gather(composer, draft):
            return draft
        layout = draft.layout
        if not draft.tally.history_messages and not layout.summarised:
            self.numbered = 0  # No earlier citation is in sight.
        free -= composer.quote_tokens(quotes_block(()))
        quotes, dropped = [], 0
        for notice, cost in zip(self._outdated, self._notice_costs(composer), strict=True):
            if cost <= free:
                free -= cost
                quotes.append(notice)
        for found, cost in zip(self._found.new, self._costs(composer), strict=True):
            if cost > free:
                dropped += cost
                continue
            free -= cost
            self.numbered += 1
            score = round(found.hit.score, 4)
            quotes.append(Quote(layout.turn, self.numbered, found.ref, score, found.pinned))
        if quotes:
            draft = composer.compose(replace(layout, quotes=tuple(quotes)))
        draft.tally.dropped_quotes = dropped
        self.supported &= bool(self._again) or any(item.answers for item in quotes)
        return draft

    def again(self, draft: Draft) -> tuple[Quote, ...]:
        """The earlier turns' quotes that bear on this one, and that the draft still holds."""
        held = {item.number for item, _ in draft.quoted}
        return tuple(item for item in self._again if item.number in held)

    def _no_longer_holding(
        self, composer: Composer, held: dict[str, Quote], turn: int
    ) -> list[Quote]:
        """Notices for what has been superseded or has expired. Its quote stays: it is prefix."""
        refs = [ref for ref in held if (hit := composer.hits[ref]) and hit.kind != "turn"]
        holds = current(self.index, self.scope, refs)
        return [
            Quote(turn, held[ref].number, ref, outdated=True)
            for ref, holding in zip(refs, holds, strict=True)
            if not holding and ref not in self._found.again
        ]

    def _notice_costs(self, composer: Composer) -> list[int]:
        return [composer.quote_tokens(quote(item.number, None, True)) for item in self._outdated]

    def _costs(self, composer: Composer) -> list[int]:
        """Of each new item as later requests will render it too: from its reference."""
        new = self._found.new
        if unknown := [found.ref for found in new if found.ref not in composer.hits]:
            composer.hits.update(zip(unknown, self.resolve(unknown), strict=True))
        number = self.numbered + len(new)
        return [composer.quote_tokens(quote(number, composer.hits[found.ref])) for found in new]
