"""Turns statements into items of the index, which hold their place and scores but no text."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from threadkeep.memory.statements import topics
from threadkeep.memory.statements.finder import LEANS_BACK, Statement, find_statements, plays
from threadkeep.memory.statements.refs import LOOK_BACK
from threadkeep.messages import Message
from threadkeep.search import Item
from threadkeep.search.item_format import Part
from threadkeep.search.items import said
from threadkeep.search.periods import named_period
from threadkeep.values import to_micros, utc_offset_of

_PLAY_LASTS = 2 * 3_600_000_000
_MAY_BE_PLAN = -35


class Notes(Struct, frozen=True, array_like=True):
    """What is stored with a statement. This is a stored format."""

    scores: list[int]
    english: bool
    utc_offset: int
    due: tuple[int, int] | None
    """The period that it names, if that was still to come."""


def notes_on(statement: Statement, text: str, at: int, utc_offset: int) -> Notes:
    due = None
    if statement.scores and statement.scores[topics.PLAN] >= _MAY_BE_PLAN:
        period = named_period(text, at, utc_offset, ahead=True)
        due = (period.start, period.end) if period and period.end > at else None
    return Notes(statement.scores, statement.english, utc_offset, due)


def statement_items(new: Mapping[int, Message], earlier: Mapping[int, Message]) -> Iterator[Item]:
    """The statements of the `new` turns of one session. Turns are given by their entries' ids."""
    known = {**earlier, **new}
    play_ends = (0, 0)
    for entry, message in sorted(known.items()):
        if message.role != "user" or message.at is None:
            continue
        at, utc_offset = to_micros(message.at), utc_offset_of(message.at)
        # People seldom say that a role-play is over, so it lasts only a while.
        if (begins := plays(message)) is not None:
            play_ends = (entry + LOOK_BACK, at + _PLAY_LASTS) if begins else (0, 0)
        if entry not in new or (not begins and entry <= play_ends[0] and at <= play_ends[1]):
            continue
        before = [known.get(other) for other in range(entry - LEANS_BACK, entry)]
        for statement in find_statements(message, before):
            parts = [Part(entry, statement.start, statement.end)]
            if lead := statement.lead:
                parts.insert(0, Part(entry - lead.back, lead.start, lead.end))
            texts = [said(known[part.entry])[part.start : part.end] for part in parts]
            yield Item(
                f"{entry}.{statement.start}",
                "turn",
                " ".join(texts),
                entry=entry,
                at=at,
                speaker=message.name,
                embed=bool(statement.scores),
                parts=tuple(parts),
                notes=notes_on(statement, texts[-1], at, utc_offset),
            )
