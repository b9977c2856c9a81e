"""Cuts a text into the clauses and phrases that are forgotten one by one."""

import re
from collections.abc import Iterator
from typing import TypeAlias

Span: TypeAlias = tuple[int, int]

FIRST_PERSON = re.compile(r"\b(?:i|im|my|me|we|our)\b", re.I)
NO_TITLE = r"(?<!\b[DM]r)(?<!\bMrs)(?<!\bProf)"
"""Matches unless a full stop here would be that of "Dr. Smith"."""
_CLAUSE_END = re.compile(
    rf"{NO_TITLE}[.!?;]+(?=\s|$)|[\n。！？；]"
    r"|\b(?:but|because|so)\b|(?:,|\band\b)(?=\s+(?:i|my|we|our)\b)",
    re.I,
)
_PHRASE_END = re.compile(r",\s|[，、]|\s[-–—]\s|\b(?:and|und|y|et|e|и)\s", re.I)
_SENTENCE = re.compile(r"[^.!?\n。！？]+[?？]?")
_STATES_NOTHING = re.compile(r"[?？]|\b(?:to|you|please) forg[eo]t", re.I)
_LONGEST_TEXT = 200_000


def clauses(text: str) -> Iterator[Span]:
    return _split(text, _CLAUSE_END, 0, min(len(text), _LONGEST_TEXT))


def phrases(text: str, clause: Span) -> Iterator[Span]:
    return _split(text, _PHRASE_END, *clause)


def mere_mentions(text: str) -> list[Span]:
    """The sentences that ask, or speak of forgetting. Unlike the rest, they state nothing anew."""
    sentences = _SENTENCE.finditer(text, 0, _LONGEST_TEXT)
    return [found.span() for found in sentences if _STATES_NOTHING.search(found[0])]


def _split(text: str, separator: re.Pattern[str], start: int, stop: int) -> Iterator[Span]:
    """The spans between separators, without the spaces around them."""
    ends = [match.span() for match in separator.finditer(text, start, stop)]
    for end, following in [*ends, (stop, stop)]:
        if part := text[start:end].strip():
            first = text.index(part, start)
            yield first, first + len(part)
        start = following
