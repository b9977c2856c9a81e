"""Turns statements into items of the index, which hold their place and scores but no text."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from threadkeep.memory.statements import topics
from threadkeep.memory.statements.finder import LOOK_BACK, Statement, find_statements
from threadkeep.messages import Message
from threadkeep.search import Item
from threadkeep.search.item_format import Part
from threadkeep.search.items import said
from threadkeep.search.periods import named_period
from threadkeep.values import to_micros, utc_offset_of

__all__ = ["LOOK_BACK", "Notes", "notes_on", "statement_items"]

_PLAN = topics.LABELS.index("plan")
_MAY_BE_PLAN = -35


class Notes(Struct, frozen=True, array_like=True):
    """What is stored with a statement. This is a stored format."""

    scores: list[int]
    subjects: int
    english: bool
    utc_offset: int
    due: tuple[int, int] | None
    """The period that it names, if that was still to come."""


def notes_on(statement: Statement, text: str, at: int, utc_offset: int) -> Notes:
    due = None
    if statement.scores and statement.scores[_PLAN] >= _MAY_BE_PLAN:
        period = named_period(text, at, utc_offset, ahead=True)
        due = (period.start, period.end) if period and period.end > at else None
    return Notes(statement.scores, statement.subjects, statement.english, utc_offset, due)


def statement_items(new: Mapping[int, Message], earlier: Mapping[int, Message]) -> Iterator[Item]:
    """The statements of the `new` turns of one session. Turns are given by their entries' ids."""
    known = {**earlier, **new}
    for entry, message in new.items():
        if message.role != "user" or message.at is None:
            continue
        at, utc_offset = to_micros(message.at), utc_offset_of(message.at)
        before = [known.get(id) for id in range(entry - LOOK_BACK, entry)]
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
