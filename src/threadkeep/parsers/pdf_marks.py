"""Finds a PDF page's struck and raised characters, which only their place on the page gives away.

liteparse marks some of them, but not within a word or in a table. PDFium has each character's box.
"""

import re
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby, islice
from typing import TYPE_CHECKING, Any, TypeAlias

from msgspec import Struct

from threadkeep.parsers import marks

if TYPE_CHECKING:
    from liteparse.types import AnnotationRect, ParsedPage

_Box: TypeAlias = tuple[float, float, float, float]
"""Left, bottom, right and top, as PDFium has them."""

_MOST_SHAPES = 2_000
_THICKEST_LINE = 2.5
_NUMBER = re.compile(r"\d(?:[\d.,%)]*[\da-z])?")
_BREAK = re.compile(r"[\d%).]\r\n")


class Correction(Struct, frozen=True):
    """Some words at a point of the page, as they were read and as they should be."""

    x: float
    y: float
    before: str
    """The word in front of them, which tells them from the same words nearby."""
    plain: str
    marked: str


def corrected(text: str, box: "AnnotationRect | None", corrections: list[Correction]) -> str:
    """The text of the paragraph or cell in `box`, with the corrections that lie in it."""
    for fix in corrections if box else ():
        assert box is not None
        if -2 < fix.x - box.x < box.width + 2 and -2 < fix.y - box.y < box.height + 2:
            words = r"\s?".join(map(re.escape, fix.plain))
            for lead in (rf"{re.escape(fix.before)}\s+", ""):
                if found := re.search(rf"{lead}(?<!\S)({words})(?![\w~^])", text):
                    text = text[: found.start(1)] + fix.marked + text[found.end(1) :]
                    break
    return text


def find_corrections(page: Any, laid_out: "ParsedPage") -> list[Correction]:
    if page.get_rotation():
        return []
    left, _, _, top = page.get_cropbox()
    with closing(page.get_textpage()) as layer:
        text = layer.get_text_range(errors="surrogatepass")
        if len(text) != layer.count_chars():  # Its offsets would not be those of the boxes.
            return []
        styles = dict.fromkeys(_raised(layer, text), marks.raised)
        styles |= dict.fromkeys(_lowered(layer, text), marks.lowered)
        styles |= dict.fromkeys(_raised_in_front(layer, text), marks.raised)
        strokes = [line for line in _strokes(page) if _crosses_text(line, laid_out, left, top)]
        styles |= dict.fromkeys(_struck(layer, text, strokes), marks.struck)
        if not styles:
            return []
        text = "".join("\0" if c in "\r\n" and at in styles else c for at, c in enumerate(text))
        corrections, before = [], ""
        for word in re.finditer(r"\S+", text):
            marked = plain = word[0].replace("\0", "")
            if not styles.keys().isdisjoint(range(*word.span())):
                runs = groupby((at for at in range(*word.span()) if text[at] != "\0"), styles.get)
                marked = "".join((mark or str)("".join(text[i] for i in run)) for mark, run in runs)
                marked = marks.settled(marked)
                x, bottom, _, upper = layer.get_charbox(word.start())
                point = x - left, top - (bottom + upper) / 2
                corrections.append(Correction(*point, before, plain, marked))
            before = marked
    return corrections


def _raised(layer: Any, text: str) -> Iterator[int]:
    """The characters at the end of a number that are smaller and higher than the rest."""

    def is_above(at: int, base: int) -> bool:
        left, bottom, _, top = layer.get_charbox(at, loose=True)
        start, floor, _, ceiling = layer.get_charbox(base, loose=True)
        height = ceiling - floor
        near = 0 < left - start < height * (at - base)
        return bool(near and 0.2 * height < bottom - floor < 0.9 * height and top - bottom < height)

    for number in _NUMBER.finditer(text):
        start, end = number.span()
        # PDFium often takes the step up for a new line.
        if _BREAK.match(text, max(start - 3, 0), start) and is_above(start, start - 3):
            yield from range(start - 2, end)
            continue
        while end - 1 > start and is_above(end - 1, start):
            yield (end := end - 1)


def _raised_in_front(layer: Any, text: str) -> Iterator[int]:
    """The digits that open a line, if they are smaller and higher than those that follow them."""
    for number in re.finditer(r"^\d{2,}", text, re.MULTILINE):
        _, floor, _, ceiling = layer.get_charbox(number.end() - 1, loose=True)
        height = ceiling - floor
        for at in range(number.start(), number.end() - 1):
            _, bottom, _, top = layer.get_charbox(at, loose=True)
            if not (0.2 * height < bottom - floor < 0.9 * height and top - bottom < height):
                break
            yield at


def _lowered(layer: Any, text: str) -> Iterator[int]:
    """The digits at the end of a number that are smaller and lower than the rest."""
    for number in re.finditer(r"\d{2,}", text):
        _, floor, _, ceiling = layer.get_charbox(number.start(), loose=True)
        for at in range(number.end() - 1, number.start(), -1):
            _, bottom, _, top = layer.get_charbox(at, loose=True)
            if not (bottom < floor < top and top - bottom < 0.85 * (ceiling - floor)):
                break
            yield at


def _strokes(page: Any) -> Iterator[_Box]:
    """The page's thin level lines, and those that its strike-out annotations draw."""
    from pypdfium2 import raw

    if raw.FPDFPage_CountObjects(page.raw) < 10 * _MOST_SHAPES:
        for shape in islice(page.get_objects([raw.FPDF_PAGEOBJ_PATH], max_depth=1), _MOST_SHAPES):
            left, bottom, right, top = box = shape.get_bounds()
            if top - bottom < _THICKEST_LINE < right - left:
                yield box
    for index in range(min(raw.FPDFPage_GetAnnotCount(page.raw), _MOST_SHAPES)):
        note, quad = raw.FPDFPage_GetAnnot(page.raw, index), raw.FS_QUADPOINTSF()
        boxes = []
        if raw.FPDFAnnot_GetSubtype(note) == raw.FPDF_ANNOT_STRIKEOUT:
            for number in range(raw.FPDFAnnot_CountAttachmentPoints(note)):
                raw.FPDFAnnot_GetAttachmentPoints(note, number, quad)
                boxes.append((quad.x1, quad.y3, quad.x2, quad.y1))
        raw.FPDFPage_CloseAnnot(note)
        yield from boxes


def _crosses_text(line: _Box, page: "ParsedPage", left: float, top: float) -> bool:
    """Whether it runs through text and ends with it. A table's or a chart's rule goes on."""
    y, start, end = top - (line[1] + line[3]) / 2, line[0] - left, line[2] - left
    covered = sum(
        max(min(end, item.x + item.width) - max(start, item.x), 0)
        for item in page.text_items
        if item.y + 0.35 * item.height < y < item.y + 0.7 * item.height
    )
    return covered > 0.75 * (end - start)


def _struck(layer: Any, text: str, strokes: list[_Box]) -> Iterator[int]:
    for at in range(len(text)) if strokes else ():
        left, bottom, right, top = layer.get_charbox(at, loose=True)
        x, margin = (left + right) / 2, (top - bottom) * 0.3
        if not text[at].isspace() and any(
            s[0] < x < s[2] and bottom + margin < (s[1] + s[3]) / 2 < top - margin for s in strokes
        ):
            yield at
