"""The text layer of a PDF, page by page, with larger type read as headings."""

import math
import re
import threading
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from msgspec import Struct

from threadkeep import limits
from threadkeep.errors import DocumentError
from threadkeep.extras import needs_extra
from threadkeep.parsers.parsed import Heading, Parsed, check_limit
from threadkeep.parsers.text import tidy
from threadkeep.threads import after_fork, current_cancellation
from threadkeep.values import clean_text

_HEADING_SIZE = 1.15
"""How many times the size of the body text a heading is, at least."""
_LONGEST_HEADING = 120
# PDFium joins a line that ends in a hyphen to the next, and leaves one of these between them.
_BROKEN_WORD = re.compile("[\x02\ufffe](.?)")

# PDFium is not thread-safe, even across documents. The lock is taken a page at a time.
_lock = threading.Lock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


after_fork(_renew_lock)


class _Line(Struct, frozen=True, gc=False):
    text: str
    size: float


def parse_pdf(data: bytes, password: str | None = None) -> Parsed:
    pages, characters = [], 0
    with closing(_read_pages(data, password)) as reader:
        for lines in reader:
            pages.append(lines)
            characters += sum(len(line.text) for line in lines)
            check_limit(characters, limits.DOCUMENT_CHARACTERS, "characters")
    if not characters:
        raise DocumentError(
            "it has no text layer, so it is probably scanned. Run OCR on it.", "no_text_layer"
        )
    return _assemble(pages)


def _read_pages(data: bytes, password: str | None) -> Generator[list[_Line], None, None]:
    with _lock:
        document = _open(data, password)
        count = len(document)
    try:
        check_limit(count, limits.DOCUMENT_PAGES, "pages", "too_many_pages")
        for number in range(count):
            current_cancellation().check()
            with _lock, closing(document[number]) as page, closing(page.get_textpage()) as layer:
                lines = list(_read_lines(layer))
            yield lines
    finally:
        with _lock:
            document.close()


def _open(data: bytes, password: str | None) -> Any:
    with needs_extra("documents", "Reading PDF files"):
        import pypdfium2
    try:
        return pypdfium2.PdfDocument(data, password=password)
    except pypdfium2.PdfiumError as error:
        if error.err_code not in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
            raise
        problem = "the password is wrong." if password else "it needs a password. Pass password=."
        raise DocumentError(problem, "password_required") from None


def _read_lines(layer: Any) -> Iterator[_Line]:
    from pypdfium2 import raw

    matrix, offset = raw.FS_MATRIX(), 0

    def size_at(text_index: int) -> float:
        index = raw.FPDFText_GetCharIndexFromTextIndex(layer.raw, text_index)
        raw.FPDFText_GetMatrix(layer.raw, index, matrix)
        size = raw.FPDFText_GetFontSize(layer.raw, index) * math.hypot(matrix.c, matrix.d)
        return float(round(size, 1))

    for line in layer.get_text_range(errors="surrogatepass").split("\r\n"):
        units = len(line.encode("utf-16-le", "surrogatepass")) // 2
        if text := tidy(_BROKEN_WORD.sub(_mend, clean_text(line))):
            # Both ends are measured, so that a large initial does not make a heading.
            first = offset + len(line) - len(line.lstrip())
            last = offset + units - 1 - (len(line) - len(line.rstrip()))
            yield _Line(text, min(size_at(first), size_at(last)))
        offset += units + 2


def _mend(match: re.Match[str]) -> str:
    """Before a small letter the hyphen only broke a word. Otherwise it belongs, as in "UTF-8"."""
    return match[1] if match[1].islower() else f"-{match[1]}"


def _assemble(pages: list[list[_Line]]) -> Parsed:
    levels = _heading_levels(pages)
    pieces: list[str] = []
    starts: list[int] = []
    headings: list[Heading] = []
    offset = 0
    for lines in pages:
        starts.append(offset)
        for number, line in enumerate(lines):
            end, level = offset + len(line.text), levels.get(line.size)
            if level and _can_be_heading(line.text):
                start, title = offset, line.text
                above = headings[-1] if headings and headings[-1].end == offset - 1 else None
                if above and above.level == level and len(above.title + title) < _LONGEST_HEADING:
                    start, title = headings.pop().start, f"{above.title} {title}"  # Two lines.
                elif not above and number == 1 and starts[-1] and lines[0].text[-1] not in ".。":
                    start = starts[-1]  # A page's running head would be a chunk by itself.
                headings.append(Heading(start, end, level, title))
            pieces.append(line.text)
            offset = end + 1
        pieces.append("")
        offset += 1
    blank = [str(number) for number, lines in enumerate(pages, 1) if not lines]
    listed = ", ".join(blank[:20]) + (f" and {len(blank) - 20} more" if len(blank) > 20 else "")
    warnings = [f"No text was found on these pages: {listed}."] if blank else []
    return Parsed("\n".join(pieces), {}, starts, headings, warnings)


def _can_be_heading(text: str) -> bool:
    in_contents = "...." in text.replace(" ", "")
    return len(text) <= _LONGEST_HEADING and any(map(str.isalpha, text)) and not in_contents


def _heading_levels(pages: list[list[_Line]]) -> dict[float, int]:
    """The level of each type size that is clearly larger than that of most of the text."""
    characters: Counter[float] = Counter()
    for lines in pages:
        for line in lines:
            characters[line.size] += len(line.text)
    body = characters.most_common(1)[0][0]
    larger = sorted((size for size in characters if size > body * _HEADING_SIZE), reverse=True)
    return {size: min(level, 6) for level, size in enumerate(larger, 1)}
