"""Cuts a document into chunks that follow its structure and fit an embedder whole."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from itertools import groupby
from operator import attrgetter, itemgetter
from zlib import crc32

from msgspec import Struct

from threadkeep.parsers.markdown import LONGEST_TITLE, headings_of
from threadkeep.parsers.parsed import DocumentPart, Heading, Parsed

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
_TABLE_RULE = re.compile(r"^\|[ :]*+-[-:| \r]*+$", re.MULTILINE)
_TABLE_END = re.compile(r"\n(?!\|)|\n(?=[^\n]*\n\|[ :]*+--[-:| \r]*+$)", re.MULTILINE)
_HEADER_ROWS = 3
_LONGEST_HEADER = 4_000


class Chunk(Struct, frozen=True, gc=False):
    """`text[start:end]` of a document."""

    text: str
    start: int
    end: int
    heading: tuple[str, ...]
    """The headings above it, outermost first. In a table, the last may be its row of headers."""
    context: str
    """What is searched and embedded with it: the title and the headings that it does not hold."""
    part: DocumentPart
    numbers: tuple[int, int] | None
    """Its first and last row or line, if its part counts them."""
    in_table: bool


class TokenLimit(Struct, frozen=True):
    """How much text an embedder reads."""

    tokens: int
    count: Callable[[str], int]

    def fits(self, text: str) -> bool:
        # No token is shorter than a byte, and counting is the dearest part of chunking.
        surely = len(text) * (1 if text.isascii() else 4) <= self.tokens
        return surely or self.count(text) <= self.tokens


class _Section(Struct):
    """Text under one heading. Its last `own` headings lie before `body`."""

    start: int
    body: int
    end: int
    path: tuple[str, ...]
    own: int


def cut(document: Parsed, title: str | None, limit: TokenLimit | None) -> Iterator[Chunk]:
    """The chunks in order. Together they hold all the text of its parts, each piece once."""
    text = document.text
    for part, sections in groupby(_sections(document), key=itemgetter(0)):
        counted, line = part.start, 0
        for _, section in sections:
            for start, end, path, context in _pieces(text, part, section, title, limit):
                first = line + text.count("\n", counted, start)
                counted, line = end, first + text.count("\n", start, end)
                numbers = (part.numbers[first], part.numbers[line]) if part.unit else None
                in_table = len(path) > len(section.path)
                yield Chunk(text[start:end], start, end, path, context, part, numbers, in_table)


def _pieces(
    text: str, part: DocumentPart, section: _Section, title: str | None, limit: TokenLimit | None
) -> Iterator[tuple[int, int, tuple[str, ...], str]]:
    """The start, end, headings and context of each chunk of a section."""
    headers, unwrap = _TableHeaders(text, section), part.unit is None
    pending = _spans(text, section, unwrap)[::-1]
    while pending:
        start, end = _trim(text, *pending.pop())
        if start == end:
            continue
        path = (*section.path, *headers.above(start))
        above = path[: len(path) - section.own] if start < section.body else path
        names = filter(None, (None if title in path else title, part.file, part.sheet, *above))
        context = _context(tuple(names), limit)
        if limit is None or end - start == 1 or limit.fits(f"{context}\n\n{text[start:end]}"):
            yield start, end, path, context
        else:
            body = max(start, min(section.body, end))
            smaller = _split(text, body, end, (end - start) * 2 // 3, unwrap)
            pending += _with_lead(smaller, start, end)[::-1]


class _TableHeaders:
    """The headers of a section's tables, which go with the rows that are cut off from them."""

    def __init__(self, text: str, section: _Section) -> None:
        self._text = text
        self._starts: list[int] = []
        self._ends: list[int] = []
        self._columns: list[str] = []
        for rule in _TABLE_RULE.finditer(text, section.body, section.end):
            floor = max([section.body, *self._ends[-1:]])
            start, rows = rule.start(), list[str]()
            while start > floor and len(rows) < _HEADER_ROWS:
                previous = max(text.rfind("\n", floor, start - 1) + 1, floor)
                if text[previous] != "|":
                    break
                rows.insert(0, text[previous + 1 : start].strip().removesuffix("|").strip())
                start = previous
            if rows:
                after = _TABLE_END.search(text, rule.end(), section.end)
                self._starts.append(start)
                self._ends.append(after.start() if after else section.end)
                self._columns.append(" / ".join(rows)[:_LONGEST_HEADER])

    def above(self, offset: int) -> tuple[str, ...]:
        at = bisect_left(self._starts, offset) - 1
        within = at >= 0 and offset < self._ends[at] and self._columns[at].strip("|/ ")
        return (self._columns[at],) if within else ()


def _sections(document: Parsed) -> Iterator[tuple[DocumentPart, _Section]]:
    """Headings hold from page to page, but not into the next file, sheet or slide."""
    headings, by_start = list(headings_of(document)), attrgetter("start")
    for _, run in groupby(document.all_parts(), attrgetter("file", "sheet", "slide")):
        parts = list(run)
        span = parts[0].start, parts[-1].end
        first, last = (bisect_left(headings, offset, key=by_start) for offset in span)
        for section in _under_headings(document.text, *span, headings[first:last]):
            first = max(bisect_right(parts, section.start, key=by_start) - 1, 0)
            for part in parts[first : bisect_left(parts, section.end, key=by_start)]:
                start, end = max(part.start, section.start), min(part.end, section.end)
                if start < end:
                    body = min(max(section.body, start), end)
                    yield part, _Section(start, body, end, section.path, section.own)


def _under_headings(text: str, start: int, end: int, headings: list[Heading]) -> Iterator[_Section]:
    levels: list[int] = []
    section = _Section(start, start, end, (), 0)
    for heading in headings:
        section.end = heading.start
        # A heading with nothing but a subheading under it goes into the same chunk.
        leads = bool(levels) and heading.level > levels[-1]
        leads = leads and not text[section.body : heading.start].strip()
        if not leads:
            yield section
        while levels and levels[-1] >= heading.level:
            levels.pop()
        path = (*section.path[: len(levels)], heading.title)
        levels.append(heading.level)
        start, own = (section.start, section.own + 1) if leads else (heading.start, 1)
        section = _Section(start, heading.end, end, path, own)
    yield section


def _spans(text: str, section: _Section, unwrap: bool) -> list[tuple[int, int]]:
    spans: list[tuple[int, int]] = []
    for start, end in _stretches(text, section.body, section.end):
        spans += _split(text, start, end, CHUNK_CHARACTERS, unwrap)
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


def _split(text: str, start: int, end: int, characters: int, unwrap: bool) -> list[tuple[int, int]]:
    """Spans of at most `characters`, cut between paragraphs, lines, sentences or words."""
    start, end = _trim(text, start, end)
    if end - start <= characters:
        return [(start, end)] if start < end else []
    from semantic_text_splitter import TextSplitter

    unwrapped = _WRAPPED.sub(" ", text[start:end]) if unwrap else text[start:end]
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
