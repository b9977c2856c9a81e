"""Cuts a document into chunks that follow its structure and fit an embedder whole."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import pairwise
from zlib import crc32

from msgspec import Struct

from threadkeep.parsers.markdown import LONGEST_TITLE, find_headings
from threadkeep.parsers.parsed import Parsed

CHUNK_CHARACTERS = 1_200
# A long section is first cut about this often, at lines chosen by their own content. So an edit
# moves only the cuts near it, and the other chunks keep their text and their vectors.
_STRETCH = 8 * CHUNK_CHARACTERS
_LONGEST_STRETCH = 16 * _STRETCH
_PARAGRAPH_END = re.compile(r"\n(?:[ \t\r]*+\n)++")
_LINE_END = re.compile(r"\n")
_SENTENCE_END = re.compile(r"\. |。")
# Where text is wrapped to a width, as in a PDF, most line ends are no place to cut.
_WRAPPED = re.compile(r"(?<=[\w,])\n(?=[a-zà-ÿа-я(])")
_TABLE_HEAD = re.compile(r"^\|([^\n]*)\n\|[ :]*+-[-:| \r]*+$", re.MULTILINE)


class Chunk(Struct, frozen=True, gc=False):
    """`text[start:end]` of a document."""

    text: str
    start: int
    end: int
    heading: tuple[str, ...]
    """The headings above it, outermost first. In a table, the last may be its row of headers."""
    page: int | None
    context: str
    """What is searched and embedded with it: the title and the headings that it does not hold."""


class TokenLimit(Struct, frozen=True):
    """How much text an embedder reads."""

    tokens: int
    count: Callable[[str], int]

    def fits(self, text: str) -> bool:
        # No token is shorter than a byte, and counting is the dearest part of chunking.
        surely = len(text) * (1 if text.isascii() else 4) <= self.tokens
        return surely or self.count(text) <= self.tokens


class _Section(Struct):
    """Text under one heading on one page. Its last `own` headings lie before `body`."""

    start: int
    body: int
    end: int
    path: tuple[str, ...]
    own: int


def cut(document: Parsed, title: str | None, limit: TokenLimit | None) -> Iterator[Chunk]:
    """The chunks in order. Together they hold all of the text but white space, each piece once."""
    text = document.text
    for section in _sections(document):
        page = bisect_right(document.pages, section.start) or None
        tables = list(_TABLE_HEAD.finditer(text, section.body, section.end))
        table_starts = [table.start() for table in tables]
        pending = _spans(text, section)[::-1]
        while pending:
            start, end = _trim(text, *pending.pop())
            if start == end:
                continue
            path = section.path
            at = bisect_right(table_starts, start)
            if at and table_starts[at - 1] < start and text[start] == "|":
                columns = tables[at - 1][1].strip("| \r")[:LONGEST_TITLE]
                path = (*path, columns) if columns else path
            above = path[: len(path) - section.own] if start < section.body else path
            context = _context(above if not title or title in path else (title, *above), limit)
            piece = text[start:end]
            if limit is None or len(piece) == 1 or limit.fits(f"{context}\n\n{piece}"):
                yield Chunk(piece, start, end, path, page, context)
            else:
                smaller = _split(text, max(start, min(section.body, end)), end, len(piece) * 2 // 3)
                pending += _with_lead(smaller, start, end)[::-1]


def _sections(document: Parsed) -> Iterator[_Section]:
    text, pages = document.text, document.pages
    headings = find_headings(text) if document.headings is None else document.headings
    levels: list[int] = []

    def by_page(section: _Section) -> Iterator[_Section]:
        breaks = pages[bisect_right(pages, section.start) : bisect_right(pages, section.end - 1)]
        for start, end in pairwise([section.start, *breaks, section.end]):
            yield _Section(
                start, min(max(section.body, start), end), end, section.path, section.own
            )

    section = _Section(0, 0, 0, (), 0)
    for heading in headings:
        section.end = heading.start
        # A heading with nothing but a subheading under it goes into the same chunk.
        leads = bool(levels) and heading.level > levels[-1]
        leads = leads and not text[section.body : heading.start].strip()
        if not leads:
            yield from by_page(section)
        while levels and levels[-1] >= heading.level:
            levels.pop()
        path = (*section.path[: len(levels)], heading.title)
        levels.append(heading.level)
        start, own = (section.start, section.own + 1) if leads else (heading.start, 1)
        section = _Section(start, heading.end, 0, path, own)
    section.end = len(text)
    yield from by_page(section)


def _spans(text: str, section: _Section) -> list[tuple[int, int]]:
    spans: list[tuple[int, int]] = []
    for start, end in _stretches(text, section.body, section.end):
        spans += _split(text, start, end, CHUNK_CHARACTERS)
    return [(section.start, spans[0][1]), *spans[1:]] if spans else [(section.start, section.end)]


def _with_lead(spans: list[tuple[int, int]], start: int, end: int) -> list[tuple[int, int]]:
    """Smaller spans of `start:end`. Headings stay with the first, while that makes progress."""
    if len(spans) > 1:
        return [(start, spans[0][1]), *spans[1:]]
    middle = spans[0][0] if spans and spans[0][0] > start else (start + end) // 2
    return [(start, middle), (middle, end)]


def _stretches(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    while end - start > CHUNK_CHARACTERS:
        stop = min(end, start + _LONGEST_STRETCH)
        at = _anchor(text, start, stop, _PARAGRAPH_END)
        if at is None and end - start > 4 * _STRETCH:
            at = _anchor(text, start, stop, _LINE_END) or _anchor(text, start, stop, _SENTENCE_END)
        if at is None and stop == end:
            break
        yield start, (start := at or stop)
    yield start, end


def _anchor(text: str, start: int, end: int, breaks: re.Pattern[str]) -> int | None:
    """The first break, outside code, that the text just before it votes for."""
    last, fences = start, 0
    for match in breaks.finditer(text, start, end):
        piece, last = text[last : match.end()], match.end()
        fences += piece.count("```")
        voted = crc32(piece.encode()) % _STRETCH < len(piece)
        if voted and fences % 2 == 0 and last - start >= CHUNK_CHARACTERS // 2:
            return last
    return None


def _split(text: str, start: int, end: int, characters: int) -> list[tuple[int, int]]:
    """Spans of at most `characters`, cut between paragraphs, lines, sentences or words."""
    start, end = _trim(text, start, end)
    if end - start <= characters:
        return [(start, end)] if start < end else []
    from semantic_text_splitter import TextSplitter

    unwrapped = _WRAPPED.sub(" ", text[start:end])
    pieces = TextSplitter(max(characters, 1), trim=False).chunk_indices(unwrapped)
    spans = (_trim(text, start + at, start + at + len(piece)) for at, piece in pieces)
    return [span for span in spans if span[0] < span[1]]


def _trim(text: str, start: int, end: int) -> tuple[int, int]:
    piece = text[start:end].lstrip()
    return end - len(piece), end - len(piece) + len(piece.rstrip())


def _context(path: tuple[str, ...], limit: TokenLimit | None) -> str:
    """The path, shortened from the outside in until it leaves most of the room to the text."""
    context = " > ".join(path)[-LONGEST_TITLE:]
    if limit is not None:
        share = TokenLimit(limit.tokens // 3, limit.count)
        while context and not share.fits(context):
            context = context[len(context) // 4 + 1 :]
    return context
