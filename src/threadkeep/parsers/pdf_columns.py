"""Finds the columns of prose on a PDF's page that are too short for liteparse to see.

It reads those line by line across the page, as one paragraph. What it took for a table is left so.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, TypeAlias
from unicodedata import east_asian_width

from threadkeep.parsers.pdf_lines import Piece, cut, joined, same_line

if TYPE_CHECKING:
    from liteparse.types import TextItem

_Line: TypeAlias = list["TextItem"]
_Column: TypeAlias = list[_Line]
_Gap: TypeAlias = tuple[float, float]

# These are in heights of a line's type.
_NARROWEST_GUTTER = 0.5
_WIDEST_SPACE = 1.3
_NARROWEST_COLUMN = 7
_WIDEST_LEADING = 1.8
_RAGGEDNESS = 6
"""The letters by which a full line may fall short, since not every writer fills each one."""
_SENTENCE_END = re.compile(r"[.!?:。！？][\"'”’)]?$")
_SENTENCE = re.compile(r"[.,;!?。，、]")


def in_reading_order(texts: list[str], paragraphs: dict[int, _Line]) -> dict[int, str]:
    """New texts for the blocks that mix columns, from all texts and each paragraph's items.

    The first paragraph of a set of columns gets the text of them all, and the others none.
    """
    owners = {id(item): at for at, items in paragraphs.items() for item in items}
    pieces: dict[int, list[Piece] | None] = {}
    reordered: dict[int, str] = {}
    for columns in _column_sets([item for items in paragraphs.values() for item in items]):
        inside = [item for column in columns for line in column for item in line]
        blocks = sorted({owners[id(item)] for item in inside})
        pieces |= {at: cut(texts[at], paragraphs[at]) for at in blocks if at not in pieces}
        read = {id(piece.item): piece for at in blocks for piece in pieces[at] or ()}
        items = [piece.item for piece in read.values()]
        if not all(id(item) in read for item in inside) or not _is_misread(columns, items, owners):
            continue
        starts = [line[0] for column in columns for line in column]
        for item in (*starts, *(piece.item for at in blocks for piece in (pieces[at] or ())[:1])):
            read[id(item)] = Piece(f" {read[id(item)].text.lstrip()}", item)
        middle = [read.pop(id(item)) for item in inside]
        above = [piece for piece in read.values() if piece.item.y < inside[0].y]
        below = [piece for piece in read.values() if piece.item.y >= inside[0].y]
        pieces[blocks[0]] = order = [*above, *middle, *below]
        owners |= {id(piece.item): blocks[0] for piece in order}
        reordered |= {**dict.fromkeys(blocks, ""), blocks[0]: joined(order)}
    return reordered


def _is_misread(columns: list[_Column], read: _Line, owners: dict[int, int]) -> bool:
    """Whether a paragraph runs across the gutter, or wide text below comes before a column."""
    places = {id(item): at for at, column in enumerate(columns) for line in column for item in line}
    order = [(places[id(item)], owners[id(item)]) for item in read if id(item) in places]
    if any(one[0] > other[0] and one[1] == other[1] for one, other in pairwise(order)):
        return True
    edge, top = columns[1][0][0].x, columns[0][0][0].y
    last = max(at for at, item in enumerate(read) if id(item) in places)
    return any(
        item.y > top and item.x < edge < item.x + item.width and id(item) not in places
        for item in read[:last]
    )


def _column_sets(items: _Line) -> Iterator[list[_Column]]:
    """Each run of lines that gutters divide into columns of prose."""
    lines: list[_Line] = []
    for item in sorted(items, key=lambda item: item.y + item.height / 2):
        if abs(item.rotation) < 2 and item.text.strip():
            if not lines or not same_line(lines[-1][0], item):
                lines.append([])
            lines[-1].append(item)
    for line in lines:
        line.sort(key=lambda item: item.x)
    start = 0
    while start < len(lines):
        size, end = _size(lines[start]), start + 1
        gutters = [gap for gap in _gaps(lines[start]) if gap[1] - gap[0] > _NARROWEST_GUTTER * size]
        while gutters and end < len(lines):
            is_near = lines[end][0].y - lines[end - 1][0].y < _WIDEST_LEADING * size
            if not (is_near and (free := _free(gutters, lines[end], _NARROWEST_GUTTER * size))):
                break
            gutters, end = free, end + 1
        if end - start > 1 and _is_prose(columns := _divide(lines[start:end], gutters), size):
            yield columns
        start = end


def _size(line: _Line) -> float:
    return max(item.height for item in line)


def _gaps(line: _Line) -> list[_Gap]:
    return [(left.x + left.width, right.x) for left, right in pairwise(line)]


def _free(gutters: list[_Gap], line: _Line, narrowest: float) -> list[_Gap]:
    """What this line leaves open of the gutters."""
    free = []
    for left, right in gutters:
        for item in line:
            if item.x < (left + right) / 2:
                left = max(left, item.x + item.width)
            else:
                right = min(right, item.x)
        if right - left > narrowest:
            free.append((left, right))
    return free


def _divide(lines: list[_Line], gutters: list[_Gap]) -> list[_Column]:
    edges = [left for left, _ in gutters]
    columns: list[_Column] = [[[] for _ in lines] for _ in range(len(edges) + 1)]
    for number, line in enumerate(lines):
        for item in line:
            columns[bisect_right(edges, item.x)][number].append(item)
    return [[line for line in column if line] for column in columns]


def _is_prose(columns: list[_Column], size: float) -> bool:
    """Whether they are about equally wide, and sentences wrap in them. A table's cells do not."""
    if not all(columns):
        return False
    lefts = [min(line[0].x for line in column) for column in columns]
    rights = [max(map(_right, column)) for column in columns]
    widths = [right - left for left, right in zip(lefts, rights, strict=True)]
    if min(widths) < max(_NARROWEST_COLUMN * size, 0.6 * max(widths)):
        return False
    # The wide spaces of justified lines may stand under each other by chance.
    gutter = min(left - right for left, right in zip(lefts[1:], rights, strict=False))
    if any(b - a > 0.8 * gutter for column in columns for line in column for a, b in _gaps(line)):
        return False
    is_aligned = all(
        sum(line[0].x < left + 1 for line in column) > 1
        for column, left in zip(columns[1:], lefts[1:], strict=True)
    )
    if gutter < _WIDEST_SPACE * size and not is_aligned:
        return False
    wraps = [
        [_wraps(line, following, right) for line, following in pairwise(column)]
        for column, right in zip(columns, rights, strict=True)
    ]
    text = " ".join(_text(line) for column in columns for line in column)
    if "....." in text.replace(" ", ""):  # An index, or a table of contents.
        return False
    is_written_out = _SENTENCE.search(text) or text[0].isupper()
    return (
        bool(is_written_out) and any(wraps[0]) and 2 * sum(map(sum, wraps)) >= sum(map(len, wraps))
    )


def _wraps(line: _Line, following: _Line, right: float) -> bool:
    """Whether a sentence goes on in the next line, for want of room in this one."""
    text, rest = _text(line), _text(following)
    is_unspaced = east_asian_width(rest[0]) == "W"
    letters = 2 if is_unspaced else len(rest.split()[0]) + _RAGGEDNESS
    needed = (_right(following) - following[0].x) * letters / len(rest)
    goes_on = is_unspaced or rest[0].islower() or text.endswith((",", "-"))
    return goes_on and _right(line) + needed > right and not _SENTENCE_END.search(text)


def _right(line: _Line) -> float:
    return line[-1].x + line[-1].width


def _text(line: _Line) -> str:
    return " ".join(item.text.strip() for item in line)
