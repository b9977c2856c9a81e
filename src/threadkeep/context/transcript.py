"""The end of a log as groups that can be sent: each tool call with its results, and nothing blank.

The groups from a position on do not depend on where the reading began, so a transcript that was
extended turn by turn and one that is read afresh give the same requests.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import takewhile
from operator import attrgetter

from msgspec import Struct

from threadkeep.context.options import Summarize
from threadkeep.context.record import Prompt, Quote, Record, Summary, record_of
from threadkeep.context.tokens import MESSAGE_TOKENS, Counter, as_text, message_tokens
from threadkeep.hits import Hit
from threadkeep.messages import File, Message, Opaque, Part, Text, Thinking, ToolCall, ToolResult
from threadkeep.models.base import ToolSpec
from threadkeep.recall.hit_cache import KeptHits
from threadkeep.recall.refs import refs_in
from threadkeep.sessions import log
from threadkeep.sessions.history import NO_RESULT, History, footprint, read_standing
from threadkeep.sessions.log import Entry

UNMEASURED = 2**62
_FIRST_SPAN = 64
_PREAMBLE_ENTRIES = 8
_SCAN_BLOCK = 5_000
# How far from a pinned call or result the rest of its group is looked for.
_PIN_REACH = 64
_REMEMBERED = 2_048
_TOOLS_PREAMBLE_TOKENS = 30
_position = attrgetter("position")


class Shown(Struct):
    """A group as one request shows it. `tokens` leaves its quotes out."""

    key: tuple[int, int, int, bool, list[list[str] | None]]
    """What it was made with: the cuts and their question, the stripping, and the quotes."""
    messages: list[Message]
    tokens: int
    cut: int
    thinking: int


class Quoted(Struct, frozen=True):
    """One turn's quotes as they are sent. They are rendered again only if their hits change."""

    quotes: tuple[Quote, ...]
    refs: list[str]
    hits: list[Hit | None]
    texts: list[str]
    blocks: dict[int, list[str]]
    """The texts, by the position of the message that they go with."""
    costs: list[int]
    profile: int
    """The tokens of those that are the profile."""
    profile_position: int
    bytes: int


class UnsavedSummary(Struct, frozen=True):
    """A summary that a policy made of the stored summary `base`, and that no record holds yet."""

    summary: Summary
    policy: Summarize
    base: Summary | None


class Group:
    """One message, or an assistant's message and then one result for each of its calls."""

    __slots__ = ("bytes", "messages", "places", "position", "shown", "size", "special", "tokens")

    def __init__(self, entry: Entry, message: Message, count: Counter, plain: bool) -> None:
        self.position = entry.position
        self.messages, self.places = [message], [entry.position]
        self.tokens = message_tokens(message, count)
        self.size = len(message.text) if plain else UNMEASURED
        """No cut to this many characters changes it."""
        self.special = not plain and any(isinstance(part, Thinking) for part in message.parts)
        """Whether it holds thinking or quotes, which each request decides about."""
        self.bytes = footprint(entry)
        self.shown: Shown | None = None
        """As the latest request showed it."""


class Transcript:
    """What stands of the positions (after, revision]."""

    def __init__(self, count: Counter, after: int) -> None:
        self.count = count
        self.unsaved: UnsavedSummary | None = None
        # What each request would otherwise read or count again.
        self.hits = KeptHits()
        self.quoted: dict[int, Quoted] = {}
        """By the position of their turn."""
        self._records: dict[int, Record | None] = {}
        self._pinned: dict[tuple[int, int], Group | None] = {}
        self._counts: dict[int, int] = {}
        self._prompt: tuple[Prompt, tuple[int, int, int]] | None = None
        self._preamble: list[Group] | None = None
        self._reset(after)

    def _reset(self, after: int) -> None:
        self.after = self.revision = after
        self.groups: list[Group] = []
        self.openers: list[int] = []
        """The positions of the user's messages."""
        self.quotes: dict[int, tuple[Quote, ...]] = {}
        """By the position of their turn."""
        self.latest: tuple[int, Record] | None = None
        self.tokens = self._group_bytes = 0
        self._open: dict[str, list[tuple[Group, int]]] = {}

    @property
    def bytes(self) -> int:
        return self._group_bytes + sum([quoted.bytes for quoted in self.quoted.values()])

    @classmethod
    def of(cls, history: History, count: Counter, after: int, upto: int) -> "Transcript":
        transcript = cls(count, after)
        transcript._read(history, after, upto)
        return transcript

    @classmethod
    def ending(cls, history: History, count: Counter) -> "Transcript":
        after = max(history.revision - _FIRST_SPAN, history.floor)
        return cls.of(history, count, after, history.revision)

    def catch_up(self, history: History, written: Sequence[Entry]) -> bool:
        """Add what is new, from `written` if that has it all. False if a new start is better."""
        behind = history.revision - self.revision
        if not 0 <= behind <= max(self.revision - self.after, _FIRST_SPAN):
            return False
        wanted = range(self.revision + 1, history.revision + 1)
        if [entry.position for entry in written] != [*wanted]:
            items = history.read(self.revision, history.revision)
            if len(written := log.standing(items)) < len(items):
                return False
        self._add(written, history.revision)
        return True

    def cover(self, history: History, position: int) -> None:
        """Read back as far as `position`."""
        if (after := max(position - 1, history.floor)) < self.after:
            self._read(history, after, self.revision)

    def widen(self, history: History, tokens: int) -> bool:
        """Read further back, towards that many tokens in all. False if it is no use."""
        span = max(self.revision - self.after, 1)
        # A stretch with nothing to send must not be read to its end.
        if self.after <= history.floor or span > 4 * tokens + 4096:
            return False
        factor = min(max(1.2 * tokens / (self.tokens + 1), 2), max(16, tokens // 2_000))
        self.cover(history, self.revision - int(span * factor))
        return True

    def trim(self, start: int) -> None:
        """Let go of what lies well before a window's start."""
        for remembered in (self._records, self._pinned, self._counts):
            if len(remembered) > _REMEMBERED:
                remembered.clear()
        if min(self.quoted, default=start) < start:
            self.quoted = {turn: one for turn, one in self.quoted.items() if turn >= start}
        index = self.index(start)
        spare = (len(self.groups) - index) // 2 + _FIRST_SPAN // 2
        if index > 2 * spare:
            gone, self.groups = self.groups[: index - spare], self.groups[index - spare :]
            self.after = after = self.groups[0].position - 1
            self.tokens -= sum(group.tokens for group in gone)
            self._group_bytes -= sum(group.bytes for group in gone)
            self.openers = [position for position in self.openers if position > after]
            self.quotes = {turn: quotes for turn, quotes in self.quotes.items() if turn > after}
            self._open = {
                id: left
                for id, calls in self._open.items()
                if (left := [call for call in calls if call[0].position > after])
            }

    def preamble(self, history: History, tokens: int) -> list[int]:
        """The positions of the system messages that open the conversation, within `tokens`."""
        opening = self._preamble
        if opening is None:
            upto = min(history.floor + _PREAMBLE_ENTRIES, self.revision)
            start = self
            if self.after > history.floor:
                entries = log.standing(history.read(history.floor, upto))
                start = Transcript(self.count, history.floor)
                if any(entry.message.role == "system" for entry in entries):
                    start._add(read_standing(history, history.floor, upto), upto)
            first = start.between(0, upto)
            opening = [*takewhile(lambda group: group.messages[0].role == "system", first)]
            if len(opening) < len(first) or upto < self.revision:  # Or more may follow.
                self._preamble = opening
        return [group.position for group in opening if (tokens := tokens - group.tokens) >= 0]

    def find_turn(self, history: History, tokens: int) -> int:
        """The position of the latest user's message, looked for within about that many tokens."""
        while not self.openers and self.tokens <= tokens and self.widen(history, tokens):
            pass
        if not self.openers and self.latest is not None:
            self.cover(history, self.latest[1].layout.turn)
        ends = self.openers[-1:] or [group.position for group in self.groups[-1:]]
        return ends[0] if ends else history.revision + 1

    def far_record(self, history: History) -> tuple[int, Record] | None:
        """The latest standing record from before the transcript, with its position."""
        upto = self.after
        while upto > history.floor:
            items = history.read(after := max(upto - _SCAN_BLOCK, history.floor), upto)
            for entry in reversed(log.standing(items)):
                record, position = record_of(entry), entry.position
                if record and any(read_standing(history, position - 1, position)):
                    return position, record
            upto = after
        return None

    def prompt_of(self, history: History, record: Record) -> Prompt | None:
        """A record's prompt, which it may hold itself or point to."""
        prompt = record.prompt
        holder = self._record_at(history, prompt) if isinstance(prompt, int) else record
        return holder.prompt if holder and isinstance(holder.prompt, Prompt) else None

    def summary_of(self, history: History, record: Record) -> Summary | None:
        """A record's summary, which it may hold itself or point to."""
        summary = record.summary
        holder = self._record_at(history, summary) if isinstance(summary, int) else record
        found = holder and holder.summary
        # A turn that was under way while messages expired may have stored a summary of them.
        return found if isinstance(found, Summary) and found.after >= history.floor else None

    def pinned_group(self, history: History, position: int, bound: int) -> Group | None:
        """The group of a pinned message, as far as it lies at or before `bound`."""
        key = (position, upto := min(position + _PIN_REACH, bound))
        if key not in self._pinned:
            near = Transcript.of(history, self.count, position - 1, position)
            if not near.groups or len(near.groups[0].messages) > 1:
                after = max(position - _PIN_REACH, history.floor)
                near = Transcript.of(history, self.count, after, upto)
            self._pinned[key] = next((g for g in near.groups if position in g.places), None)
        return self._pinned[key]

    def count_once(self, text: str) -> int:
        """The tokens of a text that every request holds. The text itself is not kept."""
        if (key := hash(text)) not in self._counts:
            self._counts[key] = self.count(text)
        return self._counts[key]

    def prompt_tokens(self, prompt: Prompt) -> tuple[int, int, int]:
        """The tokens of the instructions, of the tools and schema, and of the built-in tools."""
        if self._prompt is None or self._prompt[0] != prompt:
            count = self.count
            instructions = count(prompt.instructions) + MESSAGE_TOKENS if prompt.instructions else 0
            tools = _tool_tokens(prompt.tools, count)
            if prompt.output_schema is not None:
                tools += count(as_text(prompt.output_schema)) + _TOOLS_PREAMBLE_TOKENS
            self._prompt = (prompt, (instructions, tools, _tool_tokens(prompt.builtins, count)))
        return self._prompt[1]

    def index(self, position: int) -> int:
        """Of the first group at or after `position`."""
        return bisect_left(self.groups, position, key=_position)

    def between(self, first: int, last: int) -> list[Group]:
        return self.groups[self.index(first) : self.index(last + 1)]

    def _record_at(self, history: History, position: int) -> Record | None:
        if position not in self._records:
            record = None
            if history.floor < position <= history.revision:
                entries = log.standing(history.read(position - 1, position))
                record = next(map(record_of, entries), None)
            self._records[position] = record
        return self._records[position]

    def _read(self, history: History, after: int, upto: int) -> None:
        entries = log.standing(history.read(after, upto))
        self._reset(after)
        self._add(entries, upto)

    def _add(self, entries: Iterable[Entry], revision: int) -> None:
        for entry in entries:
            message = entry.message
            if record := record_of(entry):
                self.latest = (entry.position, record)
                if isinstance(record.prompt, Prompt) or isinstance(record.summary, Summary):
                    self._records[entry.position] = record  # Later ones will point to it.
                # The model was told that these have no result, and that cannot be changed now.
                self._open.clear()
                if record.layout.quotes:
                    self.quotes[record.layout.turn] = record.layout.quotes
                else:
                    self.quotes.pop(record.layout.turn, None)
            parts = message.parts
            if len(parts) == 1 and isinstance(parts[0], Text) and message.role != "tool":
                if message.text and not message.text.isspace():
                    self._append(Group(entry, message, self.count, plain=True))
            else:
                self._add_parts(entry, generated=record is not None)
        self.revision = revision

    def _add_parts(self, entry: Entry, generated: bool) -> None:
        message = entry.message
        rest = [p for p in message.parts if _sendable(p, message.role == "assistant", generated)]
        results = message.tool_results
        for result in results:
            files = rest if message.role == "tool" and result is results[-1] else ()
            self._answer(entry, [result, *(part for part in files if isinstance(part, File))])
        if message.role == "tool" or all(isinstance(part, Thinking | Opaque) for part in rest):
            return
        if len(rest) < len(message.parts):
            message = message.with_parts(rest)
        group = Group(entry, message, self.count, plain=False)
        # A repeated id is answered in the latest message first, and there in call order.
        for index, call in reversed([*enumerate(message.tool_calls, 1)]):
            self._open.setdefault(call.id, []).append((group, index))
        for call in message.tool_calls:
            missing = Message("tool", parts=[ToolResult(call.id, NO_RESULT, call.name, True)])
            group.messages.append(missing)
            group.places.append(0)
            group.tokens += message_tokens(missing, self.count)
        self._append(group)

    def _answer(self, entry: Entry, parts: list[Part]) -> None:
        result, message = parts[0], entry.message
        assert isinstance(result, ToolResult)
        if not (calls := self._open.get(result.call_id)):
            return
        group, index = calls.pop()
        if not calls:
            del self._open[result.call_id]
        if message.role != "tool" or len(parts) < len(message.parts):
            message = Message("tool", parts=parts, at=message.at)
        more = message_tokens(message, self.count)
        more -= message_tokens(group.messages[index], self.count)
        group.messages[index], group.places[index], group.shown = message, entry.position, None
        group.special |= refs_in(result) is not None
        group.tokens += more
        group.bytes += footprint(entry)
        self.tokens += more
        self._group_bytes += footprint(entry)

    def _append(self, group: Group) -> None:
        self.groups.append(group)
        self.tokens += group.tokens
        self._group_bytes += group.bytes
        if group.messages[0].role == "user":
            self.openers.append(group.position)


def _tool_tokens(tools: Sequence[ToolSpec], count: Counter) -> int:
    return count(as_text(tools)) + _TOOLS_PREAMBLE_TOKENS if tools else 0


def _sendable(part: Part, by_assistant: bool, generated: bool) -> bool:
    if isinstance(part, Text):
        return bool(part.text) and not part.text.isspace()
    if isinstance(part, Thinking):
        # Without a record, nobody knows which prefix it is bound to.
        return generated and part.complete
    if isinstance(part, ToolCall):
        return by_assistant
    return not isinstance(part, ToolResult)
