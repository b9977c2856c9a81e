"""What an extractor is shown, and the checks on what it proposes."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime

import msgspec
from msgspec import Struct

from threadkeep import limits
from threadkeep.errors import ConfigError, InvalidInputError
from threadkeep.memory import numerals
from threadkeep.memory.turn_index import spoken_text
from threadkeep.scope import check_id
from threadkeep.sessions.log import Entry
from threadkeep.values import Json, clean_json

_QUESTION_CHARACTERS = 600
_QUESTION = re.compile(r"(?:[^.!?。！？\n]|\.(?=\d))*[?？]")
_WORD_CHARACTER = re.compile("[a-z0-9]")
_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")
_JSON_START = re.compile(r"[\[{]")
_JSON_STARTS_TRIED = 20


class Excerpt(Struct, frozen=True):
    """Text that facts may be drawn from. `source` is its path, such as "user"."""

    source: str
    text: str
    position: int
    question: str = ""
    """For the user's words: the end of the assistant's message that they answer."""
    at: datetime | None = None
    """When it was said."""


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


def excerpts(entries: Sequence[Entry], paths: Collection[str], first: int) -> list[Excerpt]:
    """The parts of the messages from the position `first` on that lie on the allowed paths."""
    found: list[Excerpt] = []
    question = ""
    for entry in entries:
        message, text = entry.message, spoken_text(entry.message)
        answered = question if message.role == "user" else ""
        if message.role in ("user", "assistant"):
            question = text[-_QUESTION_CHARACTERS:] if message.role == "assistant" else ""
        if entry.position < first:
            continue
        if message.role in paths and text:
            found.append(Excerpt(message.role, text, entry.position, answered, message.at))
        for result in message.tool_results:
            for kind, *steps in (path.split(".") for path in paths):
                if kind == "tool" and steps[:1] in ([], [result.name]) and not result.is_error:
                    source = ".".join(("tool", result.name, *steps[1:]))
                    texts = _at_path(result.content, steps[1:])
                    found += [Excerpt(source, t, entry.position, at=message.at) for t in texts]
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
    quoted = [excerpt for excerpt in sources if quote and _quotes(quote, _plain(excerpt.text))]
    if not quoted:
        return "quote_not_found"
    source = next((found for found in quoted if _supports(quote, found, _plain(read.text))), None)
    if source is None:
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


def _supports(quote: str, source: Excerpt, text: str) -> bool:
    """A real quote could be pinned to any claim, so it must share words and numbers with this one.

    An answer such as "Yes" or "Two" has its words in the question that was asked.
    """
    from threadkeep.search.analyser import term_counts

    evidence = "\n".join([*_QUESTION.findall(_plain(source.question)), quote])
    if not numerals.agree(text, evidence, source.at and source.at.date()):
        return False
    shared = term_counts(text).keys() & term_counts(evidence).keys()
    return quote == text or bool(shared or numerals.values(text) & numerals.values(quote) - {1})
