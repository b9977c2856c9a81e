"""The rows of a table that liteparse found, with those that it ran together taken apart."""

import re
from bisect import bisect_right
from itertools import pairwise
from typing import TYPE_CHECKING

from threadkeep.parsers import tables
from threadkeep.parsers.pdf_hyphens import mark_cell
from threadkeep.parsers.pdf_marks import Correction, corrected

if TYPE_CHECKING:
    from liteparse.types import AnnotationRect, LayoutBlock, LayoutCell, ParsedPage, TextItem

_ENDS_IN_NUMBER = re.compile(r" \W{0,2}\d[^ ]*$")


def table_rows(
    table: "LayoutBlock", page: "ParsedPage", corrections: list[Correction]
) -> list[list[str]]:
    rows = [row for row in (table.header, *(table.rows or ())) if row]
    for row, below in pairwise(rows):  # A cell's box may cover only its first line.
        floor = min((cell.bbox.y for cell in below if cell.bbox), default=0)
        for box in (cell.bbox for cell in row if cell.bbox):
            box.height = max(box.height, floor - box.y)
    return [
        [_text(text, cell, page, corrections) for text, cell in zip(line, row, strict=True)]
        for row in rows
        for line in _split(row, page) or [[cell.text for cell in row]]
    ]


def _text(text: str, cell: "LayoutCell", page: "ParsedPage", corrections: list[Correction]) -> str:
    text = corrected(text, cell.bbox, corrections)
    return mark_cell(text, _items_in(cell.bbox, page)) if "- " in text and cell.bbox else text


def _split(row: list["LayoutCell"], page: "ParsedPage") -> list[list[str]] | None:
    """A row's lines, if it has figures under each other, which no wrapped cell has."""
    if not any(_ENDS_IN_NUMBER.search(cell.text) for cell in row):
        return None
    cells = [_items_in(cell.bbox, page) if cell.bbox else [] for cell in row]
    for cell, items in zip(row, cells, strict=True):
        if cell.text.split() != " ".join(item.text for item in items).split():
            return None
    stacks = [
        sorted(item.y for item in items)
        for items in cells
        if all(tables.is_figure(item.text) for item in items[1:])
    ]
    tops = max(stacks, key=len, default=[])
    if len(tops) < 2 or any(lower - upper < 5 for upper, lower in pairwise(tops)):
        return None
    lines = [[""] * len(row) for _ in tops]
    for column, items in enumerate(cells):
        for item in items:
            lines[max(bisect_right(tops, item.y + 2) - 1, 0)][column] += f" {item.text}"
    return lines


def _items_in(box: "AnnotationRect", page: "ParsedPage") -> list["TextItem"]:
    return [
        item
        for item in page.text_items
        if 0 <= item.y + item.height / 2 - box.y <= box.height
        and -item.width < item.x - box.x < box.width
    ]
