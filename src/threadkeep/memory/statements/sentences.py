"""Cuts a message into sentences, outside its blocks of code and its quotations."""

import re
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from threadkeep.memory.statements.cue_words import Cued, read_cues

LONGEST = 320
"""The most characters of a sentence. A longer one is cut into clauses."""

# Of a longer message, only the two ends are read.
_READ_CHARACTERS = 400_000
MOST_SENTENCES = 10_000
_RUN_ON = 160
_BLOCK = re.compile(
    r'(```|~~~|""").*?(?:\1|\Z)|<(\w{1,30})>[^<]*</\2>|^[ \t]*>[^\n]*',
    re.DOTALL | re.MULTILINE,
)
_QUOTATION = re.compile(
    r'"[^"]{12,2000}"|“[^“”]{12,2000}”|„[^„“]{12,2000}“|«[^«»]{12,2000}»|「[^「」]{5,2000}」'
    r"|(?<!\w)['‘](?=\w)(?:[^'‘’\n]|(?<=\w)['’](?=\w)){12,600}['’](?!\w)|`[^`\n]{12,400}`"
)
_END = re.compile(r"""[.!?…]+["'”’)]*(?=\s)|[。！？।؟]+|\n""")
_ABBREVIATION = re.compile(
    r"(?:\b(?:[A-Z]|[DM]rs?|Ms|St|Prof|Sra?|Mme|vs|approx|e\.g|i\.e|[ap]\.m|z\.B|bzw|ca)|^\s*\d\d?)$"
)
_LIST_ITEM = re.compile(r"\s*(?:[-*•]|\d\d?[.)])\s")
_TURNS_ASIDE = re.compile(
    r",? (?=(?:btw|by the way|anyway|oh and|oh also|and also|fyi|ps|side note|unrelated)\b)",
    re.IGNORECASE,
)
_CLAUSE_BREAKS = tuple(
    re.compile(pattern, re.DOTALL)
    for pattern in (
        r".*(?:[;；]| [-–—] |—)",
        r".*,(?= (?:and|but|so|also|plus) )",
        r".*(?= (?:and|but|so|also|plus|because) (?:[iI]|my|we)\b)",
        r".*[,，、]",
        r".*\s",
    )
)
_MASK = "\ufffc"


class Sentence(Struct, frozen=True):
    """`text` is what the message has from `start` to `end`, less what it quotes."""

    start: int
    end: int
    text: str
    cued: Cued

    @property
    def asks(self) -> bool:
        return self.text.rstrip("!\"') ").endswith(("?", "？", "؟"))


def all_sentences(text: str) -> Iterator[Sentence]:
    """The sentences outside blocks of code and quotation."""
    if (unread := len(text) - _READ_CHARACTERS) > 0:
        half = _READ_CHARACTERS // 2
        text = f"{text[:half]}\n{' ' * (unread - 1)}{text[-half:]}"
    text = _BLOCK.sub(lambda block: "\n".ljust(len(block[0])), text)
    text = _QUOTATION.sub(_without_speech, text)
    for whole in _with_lists(text, islice(_spans(text), MOST_SENTENCES)):
        for start, end in _clauses(text, *whole):
            piece = text[start:end]
            start, end = start + len(piece) - len(piece.lstrip()), start + len(piece.rstrip())
            if start < end and (piece := text[start:end].replace(_MASK, "")):
                yield Sentence(start, end, piece, read_cues(piece))


def _without_speech(quotation: re.Match[str]) -> str:
    """Mask what someone is quoted as saying, and leave a title."""
    said = quotation[0]
    if len(said) < 60 and read_cues(said).cues.isdisjoint(("me", "my")):
        return said
    closes = said[-2] in ".!?。"
    return said[0] + _MASK * (len(said) - 2 - closes) + said[-1 - closes :]


def _spans(text: str) -> Iterator[tuple[int, int]]:
    start = 0
    for end in _END.finditer(text):
        before = text[max(start, end.start() - 8) : end.start()]
        if end[0] != "." or not _ABBREVIATION.search(before):
            yield start, end.end()
            start = end.end()
    yield start, len(text)


def _with_lists(text: str, spans: Iterator[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Keep a short list with its heading, since "- peanuts" says nothing by itself."""
    first, last, listing = 0, 0, False
    for start, end in spans:
        if listing and end - first <= LONGEST and _LIST_ITEM.match(text, start, end):
            last = end
            continue
        yield first, last
        first, last, listing = start, end, text[start:end].rstrip().endswith(":")
    yield first, last


def _clauses(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    asides = _TURNS_ASIDE.finditer(text, start + 30, end) if end - start > _RUN_ON else ()
    for stop in [*(aside.end() for aside in asides), end]:
        while stop - start > LONGEST:
            breaks = (p.match(text, start + 60, start + LONGEST * 3 // 4) for p in _CLAUSE_BREAKS)
            cut = next((found.end() for found in breaks if found), start + LONGEST)
            yield start, cut
            start = cut
        yield start, stop
        start = stop


def is_delimited(text: str, start: int) -> bool:
    """Whether what follows marks its own end, so that the writer speaks again after it."""
    following = text[start : start + 2100].lstrip()
    return bool(_QUOTATION.match(following) or _BLOCK.match(following))
