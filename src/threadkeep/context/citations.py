"""Numbers what a turn recalls, and places as much of it in the request as fits."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from threadkeep.context.options import ContextSettings, NoHistory
from threadkeep.context.record import Quote, Record
from threadkeep.context.render import Composer, Draft, quote, quotes_block
from threadkeep.context.transcript import Transcript
from threadkeep.hits import Hit
from threadkeep.recall.gather import Found, recall_options
from threadkeep.recall.refs import References, refs_in
from threadkeep.sessions.heads import Head

if TYPE_CHECKING:
    from threadkeep.recall.gather import Recaller


_EARLIER_MESSAGES = 12


class Recalling:
    """One turn's quotes."""

    def __init__(
        self, settings: ContextSettings, references: References, head: Head | None
    ) -> None:
        self.references = references
        self.recaller: Recaller | None = None
        if (options := recall_options(settings.recall)) is not None:
            from threadkeep.recall import gather

            # A character for each token of room is about a quarter of it.
            if options.max_characters > settings.room:
                options = replace(options, max_characters=max(settings.room, 10))
            self.recaller = gather.Recaller(references.index(), references.scope, options, head)
        self._turns = not isinstance(settings.history, NoHistory)
        self._found, self._gathered_for = Found(), (-1, -1)
        self._again: tuple[Quote, ...] = ()
        self._outdated: list[Quote] = []
        self._stale: set[str] = set()
        self._opening = True
        self.supported = False
        self.numbered = 0

    @property
    def notes(self) -> list[str]:
        return self._found.notes

    def resolve(self, refs: Sequence[str]) -> list[Hit | None]:
        """The hits of the window. As a turn opens, the same read tells which no longer hold."""
        if self.recaller is None or not self._opening:
            return self.references.resolve(refs)
        hits = dict(zip(refs, self.references.resolve(refs, current=True), strict=True))
        stale = [ref for ref, hit in hits.items() if hit is None]
        hits.update(zip(stale, self.references.resolve(stale), strict=True))
        self._stale.update(stale)
        return [hits[ref] for ref in refs]

    def so_far(self, transcript: Transcript, latest: Record | None, turn: int) -> tuple[Quote, ...]:
        """The quotes of the turn's earlier requests, and those that its searches have added."""
        self.numbered = latest.numbered if latest else 0
        self._opening = latest is None or latest.layout.turn != turn
        if latest is None or self._opening:
            return ()
        self._again, quotes = latest.again, [*latest.layout.quotes]
        least = self.recaller.options.min_relevance if self.recaller else 0.0
        numbers = {item.ref: item.number for item in (*quotes, *latest.again) if not item.outdated}
        for group in transcript.between(latest.revision + 1, transcript.revision):
            for message, place in zip(group.messages[1:], group.places[1:], strict=True):
                for ref in refs_in(message.tool_results[0]) or ():
                    if ref not in numbers:
                        numbers[ref] = self.numbered = self.numbered + 1
                    quotes.append(Quote(place, numbers[ref], ref, least))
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
        # What no longer holds is part of the prefix, so it stays, and a notice withdraws it.
        self._outdated = [
            Quote(layout.turn, item.number, ref, outdated=True)
            for ref, item in held.items()
            if ref in self._stale and ref not in self._found.again
        ]
        composer.hits.update((found.ref, found.hit) for found in self._found.new)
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

    def _notice_costs(self, composer: Composer) -> list[int]:
        return [composer.quote_tokens(quote(item.number, None, True)) for item in self._outdated]

    def _costs(self, composer: Composer) -> list[int]:
        number = self.numbered + len(self._found.new)
        return [composer.quote_tokens(quote(number, found.hit)) for found in self._found.new]
