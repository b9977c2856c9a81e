"""PDF files, page by page: text in reading order, tables, filled forms, and scans.

liteparse finds each page's paragraphs and tables. PDFium itself takes the two kinds of page that
liteparse cannot: those in vertical writing, and scans, which it renders for OCR.
"""

import re
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from threadkeep import limits
from threadkeep.errors import DocumentError
from threadkeep.extras import needs_extra
from threadkeep.parsers import marks, ocr, tables
from threadkeep.parsers.archives import reading
from threadkeep.parsers.parsed import Heading, Parsed, check_limit
from threadkeep.parsers.pdf_columns import in_reading_order
from threadkeep.parsers.pdf_hyphens import Spelling, ends_in_hyphen
from threadkeep.parsers.pdf_lines import cut, joined
from threadkeep.parsers.pdf_marks import Correction, corrected, find_corrections
from threadkeep.parsers.pdf_tables import table_rows
from threadkeep.parsers.text import tidy
from threadkeep.threads import after_fork, current_cancellation
from threadkeep.values import clean_text

if TYPE_CHECKING:
    from liteparse.types import (
        FormField,
        LayoutBlock,
        ParsedPage,
    )

_HEADING_SIZE = 1.15
"""How many times the size of the body text a heading is, at least."""
_LONGEST_HEADING = 120
_PAGES_AT_ONCE = 50
# A scan may carry this much real text, such as a page number or a scanner's stamp.
_STAMP_CHARACTERS = 200
_SCAN_DPI = 300
_IDEOGRAPH = re.compile("[\u3041-\u30ff\u3400-\u9fff]")
# An Arabic vowel sign is drawn before its letter, and read as if a space came first.
_LOOSE_VOWEL = re.compile(" ([\u064b-\u0652]+)([\u0621-\u064a])")
_MARKUP = re.compile(r"\\([!-/:-@\[-`{-~])|<sup>(.*?)</sup>|(`[^`]+`)|</?su[bp]>|\*+")

# PDFium is not thread-safe, even across documents. The lock is taken a page at a time.
_lock = threading.Lock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


after_fork(_renew_lock)


class _Block(Struct, frozen=True, gc=False):
    """A paragraph, a list item or a table. `size` is its type's, if it could be a heading."""

    text: str
    size: float = 0.0


def parse_pdf(data: bytes) -> Parsed:
    password = reading.get().password
    with _lock:
        document = _open(data, password)
    try:
        check_limit(len(document), limits.DOCUMENT_PAGES, "pages", "too_many_pages")
        pages, scans, characters = [], [], 0
        for number, page in enumerate(_laid_out(data, password)):
            with _lock:
                with closing(document[number]) as drawn:
                    corrections = find_corrections(drawn, page)
                blocks = [*_blocks(page, corrections), *_form(page)]
                if _IDEOGRAPH.search(page.text) and (text := _vertical_text(document, number)):
                    blocks = [_Block(text), *_form(page)]
                size = sum(len(block.text) for block in blocks)
                if size < _STAMP_CHARACTERS and _is_scan(document, number, not size):
                    scans.append(number)
            pages.append(blocks)
            characters += size
            check_limit(characters, limits.DOCUMENT_CHARACTERS, "characters")
        warnings = _read_scans(document, pages, scans)
    finally:
        with _lock:
            document.close()
    if not any(pages):
        raise ocr.no_text()
    if blank := [n for n, blocks in enumerate(pages) if not blocks and n not in scans]:
        warnings.append(f"No text was found on these pages: {_listed(blank)}.")
    spelling = Spelling(block.text for blocks in pages for block in blocks)
    pages = [[_Block(spelling.settled(b.text), b.size) for b in blocks] for blocks in pages]
    for before, after in pairwise(pages):
        _carry_header(before, after)
    return _assemble(pages, warnings)


def _open(data: bytes, password: str | None) -> Any:
    with needs_extra("documents", "Reading PDF files"):
        import pypdfium2
    try:
        return pypdfium2.PdfDocument(data, password=password)
    except pypdfium2.PdfiumError as error:
        if error.err_code not in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
            raise
        problem = "the password is wrong." if password else "it needs a password."
        raise DocumentError(problem, "password_required") from None


def _laid_out(data: bytes, password: str | None) -> Iterator["ParsedPage"]:
    with needs_extra("documents", "Reading PDF files"):
        from liteparse import LiteParse
    parser = LiteParse(
        ocr_enabled=False,  # Its own OCR would download data.
        password=password,
        max_pages=limits.DOCUMENT_PAGES,
        extract_blocks=True,
        extract_form_fields=True,
        extract_annotations=True,
        extract_links=False,
        keep_headers_footers=True,  # It would drop any line that many pages share.
        preserve_very_small_text=True,
        quiet=True,
    )
    for batch in parser.parse_batches(data, _PAGES_AT_ONCE):
        current_cancellation().check()
        yield from batch.result.pages


def _blocks(page: "ParsedPage", corrections: list[Correction]) -> Iterator[_Block]:
    blocks = page.blocks or []
    drawn = [[page.text_items[index] for index in block.text_item_indices] for block in blocks]
    texts = [_text_of(block, page, corrections) for block in blocks]
    paragraphs = {at: drawn[at] for at, block in enumerate(blocks) if block.kind == "paragraph"}
    reordered = in_reading_order(texts, paragraphs)
    for at, (block, items, text) in enumerate(zip(blocks, drawn, texts, strict=True)):
        if at in reordered:
            text = reordered[at]
        elif not block.lines and any(map(ends_in_hyphen, items)) and (pieces := cut(text, items)):
            text = joined(pieces)
        if text := tidy(_LOOSE_VOWEL.sub(r"\2\1", clean_text(text))):
            # What runs up the margin or across the page is a stamp, however large it is.
            upright = all(abs(item.rotation) < 2 for item in items)
            sizes = [item.font_height or item.font_size or 0 for item in items]
            prose = upright and block.kind in ("heading", "paragraph", "list_item")
            yield _Block(text, round(min(sizes, default=0), 1) if prose else 0)


def _text_of(block: "LayoutBlock", page: "ParsedPage", corrections: list[Correction]) -> str:
    if block.kind == "table":
        return tables.table(table_rows(block, page, corrections))
    text = "\n".join(block.lines) if block.lines else block.text or ""
    if block.kind in ("paragraph", "list_item"):  # Only these come as Markdown.
        text = marks.settled(_plain(text))
    text = corrected(text, block.bbox, corrections).replace("~~ ~~", " ")
    return f"{block.marker or '-'} {text}" if block.kind == "list_item" else text


def _plain(markdown: str) -> str:
    """Without escapes and emphasis, and with raised text marked as elsewhere."""
    return _MARKUP.sub(lambda m: m[1] or m[3] or marks.raised(_plain(m[2] or "")), markdown)


def _form(page: "ParsedPage") -> list[_Block]:
    """A line for each filled field and checkbox with its label, and each text typed on top."""
    typed = (note for note in page.annotations or () if note.subtype.lower() == "freetext")
    lines = [note.contents for note in typed if note.contents]
    for field in page.form_fields or ():
        if field.type in ("checkbox", "radio"):
            lines.append(f"{marks.checkbox(bool(field.checked))} {_label(field, page, True)}")
        elif value := ", ".join(field.selected_options) or field.value:
            is_password = field.type == "text" and field.field_flags & 1 << 13
            lines += [] if is_password else [f"{_label(field, page, False)}: {value}"]
    text = tidy(clean_text("\n".join(lines).replace("\r", "\n")))
    return [_Block(text)] if text else []


def _label(field: "FormField", page: "ParsedPage", follows: bool) -> str:
    """The text that a reader takes for a field's label. Its name is often like "f1_07"."""
    name, box, near = field.alternate_name or field.name or "", field.rect, []
    for item in page.text_items if box else ():
        assert box is not None
        if item.y < box.y + box.height and box.y < item.y + item.height:
            before, after = box.x - item.x - item.width, item.x - box.x - box.width
            gaps = [before + 20, after] if follows else [before]
            near += [(gap, item.text) for gap in gaps if -4 < gap < 150]
        elif not follows and abs(item.x - box.x) < 10 and 0 < box.y - item.y < 3 * item.height:
            near.append((150 + box.y - item.y, item.text))
    if not near or (field.alternate_name and field.type != "radio"):
        return f"{name}: {field.export_value}" if field.type == "radio" else name.rstrip(": ")
    return min(near)[1].strip(":_. ") or name


def _vertical_text(document: Any, number: int) -> str | None:
    """A page's text, if most of its ideographs stand under the one before."""
    with closing(document[number]) as page, closing(page.get_textpage()) as layer:
        text = layer.get_text_range(errors="surrogatepass")
        places = [match.start() for match in _IDEOGRAPH.finditer(text, 0, 2_000)]
        boxes = [layer.get_charbox(at, loose=True) for at in places if at < layer.count_chars()]
        down = sum(abs(a[0] - b[0]) < a[1] - b[1] for a, b in pairwise(boxes))
        vertical = 2 * down > len(boxes) and page.get_rotation() in (0, 180)
    return tidy(clean_text(text)) if vertical else None


def _is_scan(document: Any, number: int, has_no_text: bool) -> bool:
    """Whether a page with little text shows more: pictures cover half of it, or it has none."""
    from pypdfium2 import raw

    with closing(document[number]) as page:
        if has_no_text:
            return bool(raw.FPDFPage_CountObjects(page.raw))
        boxes = [image.get_bounds() for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])]
        area = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
        return bool(2 * area > page.get_width() * page.get_height())


def _read_scans(document: Any, pages: list[list[_Block]], scans: list[int]) -> list[str]:
    """Put the text of the scanned pages into `pages`, and return warnings."""
    if not scans:
        return []
    if not ocr.is_installed():
        return [f"These pages are pictures: {_listed(scans)}. {ocr.HOW_TO_INSTALL}"]
    ocr.check_scanned_pages(len(scans))
    for number in scans:
        with _lock, closing(document[number]) as page:
            largest = (limits.DOCUMENT_PIXELS / 4 / (page.get_width() * page.get_height())) ** 0.5
            with closing(page.render(min(_SCAN_DPI / 72, largest), grayscale=True)) as bitmap:
                image = bitmap.to_pil().copy()
        text = ocr.recognise(image)
        kept = [block for block in pages[number] if block.text not in text]
        pages[number] = [*kept, _Block(text)] if text else kept
    return [f"These pages are pictures: {_listed(scans)}. {ocr.CAUTION}"]


def _carry_header(before: list[_Block], after: list[_Block]) -> None:
    """Repeat the header of a table that runs on to the next page. Word does not by default."""
    # A running head or foot is on both pages, with another page number.
    ends, starts = ([re.sub(r"\d+", "", b.text) for b in page] for page in (before, after))
    margins = {text for text in set(ends) & set(starts) if not text.startswith("|")}
    last = max((at for at, text in enumerate(ends) if text not in margins), default=None)
    first = min((at for at, text in enumerate(starts) if text not in margins), default=None)
    if last is not None and first is not None and starts[first].startswith("|"):
        after[first] = _Block(tables.continued(before[last].text, after[first].text))


def _listed(indexes: list[int]) -> str:
    more = f" and {len(indexes) - 20} more" if len(indexes) > 20 else ""
    return ", ".join(str(index + 1) for index in indexes[:20]) + more


def _assemble(pages: list[list[_Block]], warnings: list[str]) -> Parsed:
    levels = _heading_levels(pages)
    pieces: list[str] = []
    starts: list[int] = []
    headings: list[Heading] = []
    offset = 0
    for blocks in pages:
        starts.append(offset)
        for number, block in enumerate(blocks):
            end, level = offset + len(block.text), levels.get(block.size)
            if level and _can_be_heading(block.text):
                start, title = offset, block.text
                above = headings[-1] if headings and headings[-1].end == offset - 2 else None
                if above and above.level == level and number:
                    if len(above.title + title) < _LONGEST_HEADING:  # One heading on two lines.
                        start, title = headings.pop().start, f"{above.title} {title}"
                elif not above and number == 1 and starts[-1] and blocks[0].text[-1] not in ".。|":
                    start = starts[-1]  # A page's running head would be a chunk by itself.
                headings.append(Heading(start, end, level, title))
            pieces.append(block.text + "\n\n")
            offset = end + 2
    return Parsed("".join(pieces), {}, starts, headings, warnings)


def _can_be_heading(text: str) -> bool:
    in_contents = "...." in text.replace(" ", "")
    return len(text) <= _LONGEST_HEADING and any(map(str.isalpha, text)) and not in_contents


def _heading_levels(pages: list[list[_Block]]) -> dict[float, int]:
    """The level of each type size that is clearly larger than that of most of the text."""
    characters: Counter[float] = Counter()
    for blocks in pages:
        for block in blocks:
            characters[block.size] += len(block.text) if block.size else 0
    body = characters.most_common(1)[0][0]
    larger = sorted((size for size in characters if size > body * _HEADING_SIZE), reverse=True)
    return {size: min(level, 6) for level, size in enumerate(larger, 1)}
