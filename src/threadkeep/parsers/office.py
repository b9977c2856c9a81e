"""Word, PowerPoint, OpenDocument and RTF files. anydoc reads them, and this writes the Markdown."""

import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby
from typing import TYPE_CHECKING, Literal

from threadkeep import limits
from threadkeep.errors import DocumentError
from threadkeep.extras import needs_extra
from threadkeep.parsers import marks, ocr, tables
from threadkeep.parsers.archives import locked
from threadkeep.parsers.joining import Joiner
from threadkeep.parsers.office_markup import HIDDEN_SLIDE_MARK, SLIDE_MARK, rewritten
from threadkeep.parsers.parsed import Parsed, check_limit
from threadkeep.parsers.text import tidy

if TYPE_CHECKING:
    from anydoc import Block, Document, Inline, List, Table

_LIST_STYLES = {"lower_alpha": "a", "upper_alpha": "A", "lower_roman": "i", "upper_roman": "I"}


def parse_word(data: bytes) -> Parsed:
    return _as_text(_read(data, "docx"))


def parse_odt(data: bytes) -> Parsed:
    return _as_text(_read(data, "odt"))


def parse_rtf(data: bytes) -> Parsed:
    return _as_text(_read(data, "rtf"))


def parse_slides(data: bytes) -> Parsed:
    document = _read(data, "pptx")
    writer, slides = _Writer(document), list[list[str]]()
    hidden = list[int]()
    for text in map(writer.block, document.blocks):
        for mark in re.findall(f"{HIDDEN_SLIDE_MARK}|{SLIDE_MARK}", text):
            slides.append([])
            if mark == HIDDEN_SLIDE_MARK:
                hidden.append(len(slides))
        if SLIDE_MARK not in text and len(slides) not in hidden[-1:]:
            slides[-1].append(text)
    check_limit(len(slides), limits.DOCUMENT_PAGES, "slides", "too_many_pages")
    joiner = Joiner()
    joiner.warnings += [f"The hidden slide {number} was left out." for number in hidden]
    for number, texts in enumerate(slides, 1):
        joiner.add(Parsed(tidy("\n\n".join(filter(None, texts)))), slide=number)
    parsed = joiner.whole()
    return parsed if parsed.text or hidden else _from_pictures(document)


def _as_text(document: "Document") -> Parsed:
    writer = _Writer(document)
    text = tidy(f"{writer.blocks(document.blocks)}\n\n{writer.notes()}")
    return Parsed(text) if text else _from_pictures(document)


def _from_pictures(document: "Document") -> Parsed:
    """The text of a document that has none of its own: a scan pasted into it, or nothing."""
    pictures = [asset.data for asset in document.assets if asset.media_type.startswith("image/")]
    ocr.check_scanned_pages(len(pictures))
    pages: list[str] = []
    for picture in pictures if ocr.is_installed() else ():
        with suppress(OSError):  # A drawing, not a picture.
            pages += filter(None, ocr.image_pages(picture))
    if pictures and not pages:
        raise ocr.no_text()
    return Parsed("\n\n".join(pages), headings=(), warnings=[ocr.CAUTION] if pages else ())


def _read(data: bytes, kind: Literal["docx", "pptx", "odt", "rtf"]) -> "Document":
    with needs_extra("documents", f"Reading {kind.upper()} files"):
        import anydoc
    try:
        return anydoc.to_document(rewritten(data, kind), kind)
    except anydoc.EncryptedError:
        raise locked() from None
    except anydoc.ResourceLimitError as error:
        cause = "too_deep" if "depth" in error.limit else "too_large"
        raise DocumentError(f"it is past a limit ({error}).", cause) from None


class _Writer:
    """Writes a document's blocks as Markdown, with no emphasis and no escapes to split words."""

    def __init__(self, document: "Document") -> None:
        self._notes = {note.id: note for note in document.notes}
        self._numbers = {id: number for number, id in enumerate(self._notes, 1)}

    def notes(self) -> str:
        return "\n\n".join(
            f"[^{self._numbers[id]}]: {self.blocks(note.blocks).strip()}"
            for id, note in self._notes.items()
        )

    def blocks(self, blocks: Iterable["Block"], gap: str = "\n\n", in_cell: bool = False) -> str:
        return gap.join(filter(str.strip, (self.block(block, in_cell) for block in blocks)))

    def block(self, block: "Block", in_cell: bool = False) -> str:
        text = marks.settled(self._inlines(block.content or ())).strip()
        if block.kind == "heading" and text and not in_cell:
            return f"{'#' * (block.level or 1)} {' '.join(text.split())}"
        if block.list:
            return self._list(block.list, in_cell)
        if block.table:
            return self._table(block.table, in_cell)
        if block.kind == "math":
            return f"$${block.text}$$"
        if block.kind == "code_block":
            return f"```\n{marks.settled(block.text or '')}\n```"
        if block.blocks:
            return self.blocks(block.blocks, in_cell=in_cell)
        return f"\\{text}" if text.startswith(("# ", "```")) and not in_cell else text

    def _list(self, source: "List", in_cell: bool) -> str:
        lines = []
        for number, item in enumerate(source.items, source.start):
            blocks, marker = item.blocks, item.marker_label or "-"
            if not item.marker_label and source.marker != "bullet":
                marker = marks.list_label(number, _LIST_STYLES.get(source.marker, "1")) + "."
            if text := self.blocks(blocks, "\n", in_cell):
                # An item that only holds a deeper list stands for a level that was skipped.
                lines.append(text if blocks[0].kind == "list" else marks.list_item(marker, text))
        return "\n".join(lines)

    def _table(self, source: "Table", in_cell: bool) -> str:
        cells = [[slot.cell.blocks if slot.cell else [] for slot in row] for row in source.grid]
        if source.kind == "layout":
            return self.blocks((b for row in cells for cell in row for b in cell), in_cell=in_cell)
        rows = [[self.blocks(cell, " ", True) for cell in row] for row in cells]
        for row, slots in zip(rows, source.grid, strict=True):
            for column, slot in enumerate(slots):
                if slot.origin_row is not None and slot.origin_col == column:
                    row[column] = tables.merged_label(rows[slot.origin_row][column])
        return tables.inner_table(rows) if in_cell else tables.table(rows)

    def _inlines(self, inlines: Iterable["Inline"]) -> str:
        pieces = []
        for (hidden, raised, struck), run in groupby(inlines, _style_of):
            text = "" if hidden else "".join(map(self._inline, run))
            text = marks.raised(text) if raised else text
            pieces.append(marks.struck(text) if struck else text)
        return "".join(pieces)

    def _inline(self, inline: "Inline") -> str:
        match inline.kind:
            case "link":
                target = inline.target.value if inline.target else ""
                return marks.link(self._inlines(inline.content or ()), target)
            case "image":
                return f" {' '.join(inline.alt.split())} " if inline.alt else ""
            case "note_ref":
                return f"[^{self._numbers.get(inline.note_id or '', '')}]"
            case "line_break":
                return "\n"
            case "math":
                return f"${inline.text}$"
            case "checkbox":
                return marks.checkbox(bool(inline.checked)) + " "
        return inline.text or ""


def _style_of(inline: "Inline") -> tuple[bool, bool, bool]:
    """Whether it is hidden, raised and struck. `office_markup` says why these fields mean that."""
    style = inline.style
    return (style.bold, style.italic, style.strike) if style else (False, False, False)
