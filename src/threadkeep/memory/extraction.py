"""Extraction's storage: what it may read, the checks on its proposals, and its receipts."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence

import msgspec
from msgspec import Struct

from threadkeep import limits
from threadkeep.db import Tx
from threadkeep.errors import ConfigError, InvalidInputError
from threadkeep.memory import turn_index, versions
from threadkeep.memory.facts import Editor
from threadkeep.memory.records import Extraction, ExtractionState
from threadkeep.memory.turn_index import spoken_text
from threadkeep.pages import Page, fetch_size, page_of, read_cursor
from threadkeep.scope import Scope, check_id
from threadkeep.sessions import forks, heads, log, ranges
from threadkeep.sessions.heads import SPAN, Head
from threadkeep.sessions.log import Entry
from threadkeep.usage import Usage
from threadkeep.values import Json, clean_json, to_micros

_NUMBER = re.compile(r"\d+")
_WORD_CHARACTER = re.compile("[a-z0-9]")
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")
_JSON_START = re.compile(r"[\[{]")
_JSON_STARTS_TRIED = 20


class Excerpt(Struct, frozen=True):
    """Text that facts may be drawn from. `source` is its path, such as "user"."""

    source: str
    text: str
    position: int


class Proposal(Struct, frozen=True):
    """A fact that an extractor found, and the words of an excerpt that say so."""

    text: str
    quote: str
    key: str | None = None
    category: str | None = None


def check_path(path: str) -> str:
    steps = path.split(".") if isinstance(path, str) else [""]
    if not all(steps) or not (path in ("user", "assistant") or steps[0] == "tool"):
        raise ConfigError(
            f"{path!r} is not a source. Use 'user', 'assistant', 'tool', 'tool.NAME', "
            "or a path into a tool's result such as 'tool.get_customer.address.city'."
        )
    return path


def excerpts(entries: Sequence[Entry], paths: Collection[str]) -> list[Excerpt]:
    """The parts of a run's messages that lie on the allowed paths."""
    found: list[Excerpt] = []
    for entry in entries:
        message = entry.message
        if message.role in paths and (text := spoken_text(message)):
            found.append(Excerpt(message.role, text, entry.position))
        for result in message.tool_results:
            for kind, *steps in (path.split(".") for path in paths):
                if kind == "tool" and steps[:1] in ([], [result.name]) and not result.is_error:
                    source = ".".join(("tool", result.name, *steps[1:]))
                    texts = _at_path(result.content, steps[1:])
                    found += [Excerpt(source, text, entry.position) for text in texts]
    return found


def _at_path(value: Json, steps: list[str]) -> Iterator[str]:
    if not steps:
        yield value if isinstance(value, str) else msgspec.json.encode(value).decode()
    elif isinstance(value, list):
        for item in value:
            yield from _at_path(item, steps)
    elif isinstance(value, dict) and steps[0] in value:
        yield from _at_path(value[steps[0]], steps[1:])


def unpack(answer: object) -> list[object]:
    """The proposals in an extractor's answer: a list, or JSON that may have prose around it."""
    if isinstance(answer, str):
        return _find_list(answer)
    if isinstance(answer, dict) and "facts" in answer:
        answer = answer["facts"]
    if answer is None:
        return []
    if isinstance(answer, Proposal) or (isinstance(answer, dict) and "quote" in answer):
        return [answer]
    if isinstance(answer, list | tuple | Iterator):
        return list(answer)
    raise InvalidInputError(f"Expected a list of proposals, not {type(answer).__name__}.")


def _find_list(text: str) -> list[object]:
    import json

    for start, _ in zip(_JSON_START.finditer(text), range(_JSON_STARTS_TRIED), strict=False):
        try:
            value = json.JSONDecoder().raw_decode(text, start.start())[0]
        except (ValueError, RecursionError):
            if text[start.end() :].lstrip()[:1] in '{"':
                break  # Damaged JSON. A piece from inside it must not pass for the whole.
        else:
            if isinstance(value, dict) or all(isinstance(item, dict) for item in value):
                return unpack(value)
    raise InvalidInputError("The extractor's answer is not valid JSON.")


def check(
    raw: object, sources: Sequence[Excerpt], fields: Collection[str] | None
) -> tuple[Proposal, Excerpt] | str:
    """A proposal with the excerpt that it quotes, or the name of the check that it fails."""
    try:
        given = msgspec.structs.asdict(raw) if isinstance(raw, Proposal) else raw
        read = msgspec.convert(clean_json(given, "A proposal"), Proposal)
        key, category = (check_id(v, "field") if v else None for v in (read.key, read.category))
    except (InvalidInputError, msgspec.ValidationError):
        return "malformed"
    if not read.text.strip() or max(len(read.text), len(read.quote)) > limits.FACT_CHARACTERS:
        return "malformed"
    if fields is not None and key not in fields:
        return "field_not_allowed"
    quote = _plain(read.quote)
    source = next((excerpt for excerpt in sources if _quotes(quote, _plain(excerpt.text))), None)
    if not quote or source is None:
        return "quote_not_found"
    if not _supports(quote, _plain(read.text)):
        return "not_supported_by_quote"
    return Proposal(read.text.strip(), read.quote.strip(), key, category), source


def _plain(text: str) -> str:
    folded = unicodedata.normalize("NFKC", text).casefold().translate(_STRAIGHT_QUOTES)
    return " ".join(folded.split())


def _quotes(quote: str, text: str) -> bool:
    """Whether it occurs without cutting a word or a number, as "I am 3" cuts "I am 35"."""
    start = "(?<![a-z0-9])" if _WORD_CHARACTER.match(quote[:1]) else ""
    end = "(?![a-z0-9])" if _WORD_CHARACTER.match(quote[-1:]) else ""
    return quote in text and re.search(start + re.escape(quote) + end, text) is not None


def _supports(quote: str, text: str) -> bool:
    """A real quote could be pinned to any claim. This one must share words and numbers with it."""
    from threadkeep.search.analyser import term_counts

    if not set(_NUMBER.findall(text)) <= set(_NUMBER.findall(quote)):
        return False
    return quote == text or bool(term_counts(text).keys() & term_counts(quote).keys())


_OF_AGENT = "app = ? AND agent = coalesce(?, agent)"


class Outcome(Struct, frozen=True, omit_defaults=True):
    """What the attempts so far came to. It holds none of the user's words."""

    facts: tuple[str, ...] = ()
    refused: dict[str, int] = {}
    error: str | None = None
    usage: Usage = Usage()


class Claim(Struct, frozen=True):
    """The right to make one attempt, until a later one is claimed."""

    run: int
    attempt: int
    epoch: int
    first: int
    last: int
    outcome: Outcome

    @property
    def session(self) -> int:
        return self.run // SPAN


class Accepted(Struct, frozen=True):
    """A proposal that passed its checks, the position that it quotes, and the rule's verdict."""

    proposal: Proposal
    position: int
    confirmed: bool


def create(tx: Tx, head: Head, run: int, agent: str, first: int, last: int) -> None:
    tx.run(
        "INSERT INTO tk_extractions (id, app, user_id, agent, state, epoch, first, last, attempts, "
        "due_at, outcome) VALUES (?, ?, ?, ?, 'pending', ?, ?, ?, 0, 0, ?) ON CONFLICT DO NOTHING",
        (run, head.app, head.user_id, agent, head.epoch, first, last, b"{}"),
    )


def next_due(tx: Tx, app: str, agent: str | None) -> int | None:
    """When a pending extraction, of one agent or of any, can next be claimed."""
    sql = f"SELECT min(due_at) FROM tk_extractions WHERE state = 'pending' AND {_OF_AGENT}"
    due: int | None = tx.value(sql, (app, agent))
    return due


def claim(tx: Tx, app: str, agent: str | None, seconds: float) -> Claim | None:
    """Claim a pending extraction that nobody works on."""
    row = tx.one(
        "UPDATE tk_extractions SET attempts = attempts + 1, due_at = ? WHERE id = ("
        f"SELECT id FROM tk_extractions WHERE state = 'pending' AND {_OF_AGENT} "
        "AND due_at <= ? ORDER BY due_at, id LIMIT 1 {skip_locked}) "
        "RETURNING id, attempts, epoch, first, last, outcome",
        (tx.now + int(seconds * 1e6), app, agent, tx.now),
    )
    if row is None:
        return None
    run, attempt, epoch, first, last, outcome = row
    return Claim(run, attempt, epoch, first, last, msgspec.json.decode(outcome, type=Outcome))


def readable(tx: Tx, claim: Claim) -> list[Entry]:
    """The run's messages, but for any since erased, popped, forgotten or made private."""
    head = heads.find_by_id(tx, claim.session)
    if head is None or head.epoch != claim.epoch or head.private:
        return []
    allowed = ranges.without(forks.standing(tx, head), turn_index.forgotten(tx, head.scope))
    entries = log.standing(log.read(tx, head, claim.first - 1, claim.last))
    return [e for e in entries if e.run == claim.run % SPAN and ranges.contains(allowed, e.id)]


def charge(tx: Tx, claim: Claim, usage: Usage) -> None:
    """Add a model call to its session's usage, unless that has been cleared or deleted."""
    head = heads.find_by_id(tx, claim.session, lock=True)
    if head is not None and head.epoch == claim.epoch:
        heads.update(tx, head, usage=msgspec.json.encode(head.total_usage + usage))


def deliver(tx: Tx, claim: Claim, accepted: list[Accepted], outcome: Outcome) -> None:
    """Store the proposals and close the receipt, unless the claim or their sources have gone."""
    if (head := heads.find_by_id(tx, claim.session)) is None:
        return
    # Every erasure takes this lock, so what can be read from here on is not being erased.
    versions.lock(tx, head.scope)
    sql = "SELECT 1 FROM tk_extractions WHERE id = ? AND attempts = ? {for_update}"
    if not tx.one(sql, (claim.run, claim.attempt)):
        return
    sources = {entry.position: entry for entry in readable(tx, claim)}
    editor, ids = Editor(tx, head.scope, "extraction"), []
    for found in accepted:
        if (entry := sources.get(found.position)) is None:
            continue
        given = {
            "text": found.proposal.text.encode(),
            "key": found.proposal.key,
            "category": found.proposal.category,
            "said_at": entry.message.at and to_micros(entry.message.at),
            "source_entry": entry.id,
            "source_quote": found.proposal.quote.encode(),
        }
        fields = {name: value for name, value in given.items() if value is not None}
        if fact := editor.propose(fields, confirmed=found.confirmed):
            ids.append(fact.id)
    outcome = msgspec.structs.replace(outcome, facts=tuple(ids))
    settle(tx, claim, "succeeded" if sources else "skipped", outcome)


def settle(
    tx: Tx, claim: Claim, state: ExtractionState, outcome: Outcome, retry_in: float = 0
) -> int:
    """End an attempt. Returns the time from which the next may be claimed."""
    due_at = tx.now + int(retry_in * 1e6)
    tx.run(
        "UPDATE tk_extractions SET state = ?, outcome = ?, due_at = ? "
        "WHERE id = ? AND attempts = ? AND state = 'pending'",
        (state, msgspec.json.encode(outcome), due_at, claim.run, claim.attempt),
    )
    return due_at


def reopen_failed(tx: Tx, app: str, agent: str | None) -> None:
    """Give each failed extraction one more attempt."""
    tx.run(
        "UPDATE tk_extractions SET state = 'pending', due_at = 0 "
        f"WHERE state = 'failed' AND {_OF_AGENT}",
        (app, agent),
    )


def of_scope(tx: Tx, scope: Scope, limit: int | None, after: str | None) -> Page[Extraction]:
    rows = tx.all(
        "SELECT x.id, s.name, x.first, x.state, x.attempts, x.outcome FROM tk_extractions x "
        f"JOIN tk_sessions s ON s.id = x.id / {SPAN} WHERE x.app = ? AND x.user_id = ? "
        "AND x.id < ? ORDER BY x.id DESC LIMIT ?",
        (scope.app, scope.user, read_cursor(after, int) if after else 2**63 - 1, fetch_size(limit)),
    )
    return page_of(
        rows,
        limit,
        lambda row: Extraction(
            session_id=row[1],
            position=row[2],
            state=row[3],
            attempts=row[4],
            **msgspec.structs.asdict(msgspec.json.decode(row[5], type=Outcome)),
        ),
        lambda row: row[0],
    )
