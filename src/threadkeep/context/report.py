"""The account of a past model call, and the request that it was sent, from the log alone."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from threadkeep.context.record import Prompt, Record, Summary, record_of
from threadkeep.context.render import Renderer, citables, is_aside, is_profile
from threadkeep.context.tokens import estimate_tokens
from threadkeep.context.transcript import Transcript
from threadkeep.hits import Hit
from threadkeep.messages import Message
from threadkeep.models.base import Citable, ModelRequest
from threadkeep.recall.hit_cache import HitCache
from threadkeep.recall.refs import References, is_result
from threadkeep.sessions.history import History, StoredHistory
from threadkeep.sessions.log import Entry
from threadkeep.usage import Usage

Kind: TypeAlias = Literal[
    "instructions", "tools", "summary", "pinned", "history", "thinking", "profile", "recall", "turn"
]
Action: TypeAlias = Literal["kept", "recalled", "shrunk", "summarised", "dropped"]


class ContextRow(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    """One part of a request. If it was not `sent`, its `tokens` are those that were saved."""

    kind: Kind
    action: Action
    tokens: int
    reason: str
    first: int | None = None
    last: int | None = None
    """The positions in the log that it spans."""
    number: int | None = None
    hit: Hit | None = None
    """For a recalled item: its citation, and itself unless it has been erased."""

    @property
    def sent(self) -> bool:
        """Whether this part was in the request."""
        return self.action in ("kept", "recalled")


class ContextReport(Struct, frozen=True):
    """What one model call was sent, and what was left out. It prints as a table.

    `used` is the sum of the rows that were sent. With `reserved`, the room for the output, it is
    within `budget`. `usage` is what the provider counted, cached tokens too, if it said.
    If no model was called, there are no rows, and `notes` says so.
    """

    budget: int
    used: int
    reserved: int
    rows: tuple[ContextRow, ...]
    model: str = ""
    usage: Usage | None = None
    truncated: bool = False
    """Whether the answer ran out of room."""
    notes: tuple[str, ...] = ()

    def __iter__(self) -> Iterator[ContextRow]:
        return iter(self.rows)

    def __str__(self) -> str:
        if not self.rows:
            return "\n".join(self.notes)
        table = [("item", "action", "tokens", "reason")]
        for row in self.rows:
            tokens = f"{row.tokens:,}" if row.sent else f"({row.tokens:,})"
            reason = "".join(c if c.isprintable() else "\ufffd" for c in row.reason)
            table.append((_label(row), row.action, tokens, reason))
        item, action, count = (max(len(line[i]) for line in table) for i in range(3))
        lines = [f"{a:{item}}  {b:{action}}  {c:>{count}}  {d}".rstrip() for a, b, c, d in table]
        head = f"{self.used:,} of {self.budget:,} tokens, and {self.reserved:,} kept for output"
        if self.usage is not None:
            counted, cached = self.usage.input_tokens, self.usage.cached_tokens
            head += f". The provider counted {counted:,}, of which {cached:,} were cached"
        cut_off = ["The answer was cut off. Raise max_output_tokens."] * self.truncated
        return "\n".join([head, *lines, *self.notes, *cut_off])


class Review(Struct, frozen=True):
    """What a reply tells about the model call that ended its run."""

    report: ContextReport = ContextReport(0, 0, 0, (), notes=("No model was called.",))
    citations: list[Citable] = []
    grounded: bool = False


def review_of(
    record: Record, floor: int, summary: Summary | None, hits: dict[str, Hit | None]
) -> Review:
    rows = _sent(record, summary, hits)
    # The estimates are brought into line with the provider's last count.
    if (estimated := record.tally.sent) != record.used:
        shares = [row.tokens * record.used // max(estimated, 1) for row in rows]
        shares[-1] += record.used - sum(shares)
        rows = [replace(row, tokens=share) for row, share in zip(rows, shares, strict=True)]
    report = ContextReport(
        record.budget,
        record.used,
        record.reserved,
        (*rows, *_left_out(record, floor, summary)),
        record.model,
        record.usage,
        record.truncated,
        record.notes,
    )
    sources = citables((item for item in record.found if item.answers), hits)
    sources += citables(record.cited, hits)
    return Review(report, [s for s in sources if s.number not in record.stale], record.grounded)


def has_report(entry: Entry) -> bool:
    """Whether an entry is a model's response, or a refusal of version 1 with its own account."""
    return bool(record_of(entry) or refusal_review(entry.message).report.rows)


def refusal_review(message: Message) -> Review:
    """The account that version 1 stored in a refusal, for which it called no model."""
    try:
        return Review(msgspec.convert((message.extra or {})["report"], ContextReport))
    except (KeyError, msgspec.ValidationError):
        return Review()


def _sent(
    record: Record, summary: Summary | None, hits: Mapping[str, Hit | None]
) -> list[ContextRow]:
    tally, layout, rows = record.tally, record.layout, []
    if tally.instructions:
        rows.append(ContextRow("instructions", "kept", tally.instructions, "always sent"))
    if tally.tools:
        rows.append(ContextRow("tools", "kept", tally.tools, "their schemas"))
    if tally.summary:
        span = (summary.after + 1, summary.upto) if summary else (None, None)
        rows.append(ContextRow("summary", "kept", tally.summary, "of earlier turns", *span))
    if tally.pins:
        rows.append(ContextRow("pinned", "kept", tally.pins, "pinned before the window"))
    if tally.history:
        reason = f"{tally.history_messages:,} messages in the window"
        rows.append(
            ContextRow("history", "kept", tally.history, reason, layout.start, layout.turn - 1)
        )
    if tally.earlier_profile:
        reason, at = "sent with an earlier turn, and still in the window", tally.profile_position
        rows.append(ContextRow("profile", "kept", tally.earlier_profile, reason, at, at))
    if earlier := tally.earlier_quotes - tally.earlier_profile:
        reason = "recalled for earlier turns"
        if record.again:
            reason += f"; {', '.join(f'[{q.number}]' for q in record.again)} relevant again"
        rows.append(ContextRow("recall", "kept", earlier, reason))
    for item, tokens in zip(layout.quotes, tally.quotes, strict=False):
        hit = (found := hits.get(item.ref)) and replace(found, score=item.score)
        why = "pinned" if item.pinned else f"relevance {item.score:.2f}"
        why = why if item.position == layout.turn else "the model searched for it"
        if item.pinned and hit and is_aside(hit):
            why = "numbered, to be cited" if is_result(hit) else f"a near miss, at {item.score:.2f}"
        why = "an earlier quote that no longer holds" if item.outdated else why
        kind: Kind = "profile" if is_profile(item, hit) else "recall"
        why = "in the profile" if kind == "profile" and hit and not hit.pinned else why
        reason = f"{hit.source if hit else 'erased since'}; {why}"
        rows.append(ContextRow(kind, "recalled", tokens, reason, None, None, item.number, hit))
    reason = "the current turn" + ", and a correction of its output" * bool(record.correction)
    tokens = tally.turn + tally.correction
    rows.append(ContextRow("turn", "kept", tokens, reason, layout.turn, record.revision))
    return rows


def _left_out(record: Record, floor: int, summary: Summary | None) -> Iterator[ContextRow]:
    tally, layout = record.tally, record.layout
    first, last, tokens = floor + 1, layout.start - 1, tally.dropped
    full = "the provider refused more" if record.ceiling else "no room in the budget"
    if summary is not None and layout.summarised and first <= last:
        upto = min(summary.upto, last)
        share = tokens * (upto - floor) // (last - floor)
        yield ContextRow("history", "summarised", share, "the originals are kept", first, upto)
        first, tokens = upto + 1, tokens - share
    if first <= last:
        policy = record.policy.partition("/")[0]
        reason = f"outside {policy}" if record.by_policy else full
        reason = "not summarised yet" if policy == "Summarize" and not layout.squeezed else reason
        yield ContextRow("history", "dropped", tokens, reason, first, last)
    if tally.cut_groups:
        reason = f"bulky parts of {tally.cut_groups:,} messages; {full}"
        yield ContextRow("history", "shrunk", tally.cut, reason)
    if tally.thinking:
        reason = "bound to a prefix that has changed"
        yield ContextRow("thinking", "dropped", tally.thinking, reason, layout.start, layout.strip)
    if tally.dropped_quotes:
        yield ContextRow("recall", "dropped", tally.dropped_quotes, full)
    if tally.dropped_tools:
        yield ContextRow("tools", "dropped", tally.dropped_tools, f"built-in tools; {full}")
    if tally.dropped_pins:
        yield ContextRow("pinned", "dropped", 0, f"the {tally.dropped_pins:,} oldest; {full}")
    if layout.skip:
        yield ContextRow("turn", "dropped", tally.skipped, full, layout.turn + 1, layout.skip)


def _label(row: ContextRow) -> str:
    if row.number is not None:
        return f"{row.kind} [{row.number}]"
    if row.first is None:
        return row.kind
    return f"{row.kind} {row.first}" + f"-{row.last}" * (row.last != row.first)


def reviews(history: History, responses: Sequence[Entry], references: References) -> list[Review]:
    """The account of each response's call. It has no rows for a response with no record."""
    records = [record_of(entry) for entry in responses]
    quotes = (q for record in records if record for q in (*record.found, *record.cited))
    hits = _hits_for(history, references).get([quote.ref for quote in quotes])
    transcript = Transcript(estimate_tokens, history.floor)
    return [
        review_of(record, history.floor, transcript.summary_of(history, record), hits)
        if record
        else refusal_review(entry.message)
        for entry, record in zip(responses, records, strict=True)
    ]


def rebuild(history: History, record: Record, references: References) -> ModelRequest:
    """The request as it was sent, except that what has been erased since is a tombstone."""
    after = max(record.layout.start - 1, history.floor)
    transcript = Transcript.of(history, estimate_tokens, after, record.revision)
    prompt = transcript.prompt_of(history, record) or Prompt()
    summary, hits = transcript.summary_of(history, record), _hits_for(history, references)
    renderer = Renderer(history, transcript, prompt, hits, summary, record.correction)
    return renderer.request(renderer.render(record.layout), record)


def _hits_for(history: History, references: References) -> HitCache:
    reader = history.head if isinstance(history, StoredHistory) else None
    return HitCache(replace(references, reader=reader))
