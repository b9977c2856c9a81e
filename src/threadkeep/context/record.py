"""What is stored with a model's response about the request that produced it.

A record and the log up to its revision give that request again. The latest standing record is
also the context's state, so forks inherit it and a retraction takes it back. This is a stored
format: add fields only at the end, and with defaults.
"""

from collections.abc import Mapping

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from threadkeep.models.base import ToolSpec
from threadkeep.recall.refs import renumber_ref
from threadkeep.sessions.log import Entry
from threadkeep.usage import Usage
from threadkeep.values import Json


class Prompt(Struct, frozen=True, omit_defaults=True):
    """What comes before the messages. `builtins` are the tools that give way to the budget."""

    instructions: str = ""
    tools: tuple[ToolSpec, ...] = ()
    builtins: tuple[ToolSpec, ...] = ()
    output_schema: dict[str, Json] | None = None


class Summary(Struct, frozen=True):
    """Stands for the positions (after, upto]."""

    text: str
    after: int
    upto: int


class Cut(Struct, frozen=True, array_like=True):
    """In groups that start in (after, upto], the most characters of a tool result and of a text.

    They are not tokens, so that a request can be rebuilt without the agent's counter.
    """

    after: int
    upto: int
    results: int
    texts: int
    question: int = 0
    """The position of the message for which results are condensed. With 0, their middle goes."""


class Quote(Struct, frozen=True, array_like=True):
    """A recalled item that goes with the message at `position`, and is cited as `[number]`."""

    position: int
    number: int
    ref: str
    score: float = 0.0
    pinned: bool = False
    outdated: bool = False
    """It only says that the earlier quote with its number no longer holds."""
    owned: bool = False
    """Whether it says whose the item is. Version 1's did not, and must render as they did."""
    today: str = ""
    """The user's weekday and date, on the first quote of a turn that has dated ones."""
    older: tuple[int, ...] = ()
    """The numbers of the quotes that it may replace."""
    later: tuple[int, ...] = ()
    """The numbers of earlier turns' quotes that may replace it."""

    @property
    def answers(self) -> bool:
        """Whether it is there because it bears on the question."""
        return not (self.pinned or self.outdated)


class Layout(Struct, frozen=True, omit_defaults=True):
    """The decisions that turn a log into a request."""

    start: int
    """The window holds the groups from this position on."""
    turn: int
    """The position of the message that is being answered. It is never cut."""
    quotes: tuple[Quote, ...] = ()
    """This turn's. An earlier turn's are in its own last record."""
    quotes_from: int = 0
    strip: int = 0
    """Thinking up to this position is left out."""
    cuts: tuple[Cut, ...] = ()
    pins: tuple[int, ...] = ()
    summarised: bool = False
    # The rest is set only when the current turn alone overfills the budget.
    bare: bool = False
    """Without the built-in tools."""
    cut_pins: bool = False
    skip: int = 0
    """Groups after the turn's message, up to this position, are left out."""
    squeezed: bool = False


class Tally(Struct, array_like=True):
    """The estimated tokens of each part of a request, and of what was left out."""

    instructions: int = 0
    tools: int = 0
    summary: int = 0
    pins: int = 0
    history: int = 0
    turn: int = 0
    earlier_quotes: int = 0
    quotes: list[int] = []
    correction: int = 0
    history_messages: int = 0
    cut: int = 0
    cut_groups: int = 0
    thinking: int = 0
    skipped: int = 0
    dropped: int = 0
    dropped_pins: int = 0
    dropped_quotes: int = 0
    dropped_tools: int = 0
    earlier_profile: int = 0
    """The part of `earlier_quotes` that is the profile."""
    profile_position: int = 0
    """The first message that it went with."""

    @property
    def sent(self) -> int:
        fixed = self.instructions + self.tools + self.summary + self.pins + self.correction
        return fixed + self.history + self.turn + self.earlier_quotes + sum(self.quotes)


class Record(Struct, kw_only=True, omit_defaults=True):
    revision: int
    layout: Layout
    prompt: Prompt | int
    """Itself when it has changed, and otherwise the position of the record that holds it."""
    summary: Summary | int | None = None
    """Likewise. It is carried on by requests that do not send it."""
    model: str
    policy: str
    budget: int
    reserved: int
    used: int
    tally: Tally
    by_policy: bool = False
    """Whether the policy, not the budget, set the window's start."""
    cache: bool = True
    again: tuple[Quote, ...] = ()
    """Earlier turns' quotes that bear on this turn too."""
    numbered: int = 0
    """The last number given to a quote."""
    checksum: int = 0
    """Of the quotes as they were rendered, which an erasure changes."""
    ceiling: int | None = None
    """The most estimated tokens to send, since the provider refused more."""
    correction: str = ""
    """A last message, on a retry, that is no part of the conversation."""
    notes: tuple[str, ...] = ()
    usage: Usage | None = None
    """As the provider reported it."""
    truncated: bool = False
    grounded: bool = False
    stale: tuple[int, ...] = ()
    """The numbers of quotes that no longer held when the answer came."""
    cited: tuple[Quote, ...] = ()
    """The quotes that the answer cites, though they were not found for its question."""
    lasting: bool = True
    """Whether `ceiling` holds for later requests too."""

    @property
    def found(self) -> tuple[Quote, ...]:
        """The quotes that were recalled for its turn, anew or again."""
        return (*self.layout.quotes, *self.again)


encode_record = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Record).decode


def decode_record(stored: bytes) -> Record | None:
    """None if it is unreadable: logs can be imported."""
    try:
        return _decode(stored)
    except (ValueError, RecursionError):
        return None


def record_of(entry: Entry) -> Record | None:
    """An entry's record, unless it is unreadable or does not belong there."""
    if not entry.record or (record := decode_record(entry.record)) is None:
        return None
    sound = 0 < record.layout.start <= record.layout.turn <= record.revision + 1 <= entry.position
    return record if sound else None


def renumber_record(stored: bytes, sessions: Mapping[int, int]) -> bytes:
    """An imported record, with the turns that it quotes pointing at their new entries."""
    if (record := decode_record(stored)) is None:
        return stored

    def renumber(quotes: tuple[Quote, ...]) -> tuple[Quote, ...]:
        return tuple(replace(quote, ref=renumber_ref(quote.ref, sessions)) for quote in quotes)

    renumbered = replace(
        record,
        layout=replace(record.layout, quotes=renumber(record.layout.quotes)),
        again=renumber(record.again),
        cited=renumber(record.cited),
    )
    return stored if renumbered == record else encode_record(renumbered)
