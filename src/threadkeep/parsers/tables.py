"""Writes rows of cells as a Markdown table, and finds the row that is its header."""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import TypeAlias

Row: TypeAlias = Sequence[str]

# How far down a header is looked for.
_TOP_ROWS = 20
_LONGEST_LABEL = 200
_RULE = re.compile(r"\n\|(?: --- \|)+")
_NUMBER = re.compile(r"[(+\-−$€£¥ ]*\d[\d\s.,:/%)$€£¥-]*")


def table_lines(rows: Sequence[Row]) -> Iterator[tuple[int, str]]:
    """The lines of a table, each with the index of its row. Empty rows are left out.

    Titles above the header become lines of text, so that the rule is under the real header.
    """
    filled = [index for index, row in enumerate(rows) if any(map(str.strip, row))]
    header = _find_header([rows[index] for index in filled[:_TOP_ROWS]])
    for place, index in enumerate(filled):
        cells = [" ".join(cell.split()) for cell in rows[index]]
        if place < header and _count(cells) == 1:
            yield index, "".join(cells)
            continue
        if place == header:
            cells += [""] * (max(map(len, rows)) - len(cells))
        escaped = [cell.replace("|", r"\|") for cell in cells]
        yield index, "|" + "".join([f" {cell} |" if cell else " |" for cell in escaped])
        if place == header:
            yield index, "|" + " --- |" * len(cells)


def table(rows: Sequence[Row]) -> str:
    return "\n".join(line for _, line in table_lines(rows))


def inner_table(rows: Sequence[Row]) -> str:
    """A table in a cell, for which Markdown has no form."""
    return " / ".join("; ".join(map(str.strip, row)) for row in rows if any(map(str.strip, row)))


def starts_table(above: Sequence[Row], below: Sequence[Row]) -> bool:
    """Whether the rows under a gap are a new table, or go on with the one above it.

    A new one has a header: words alone, where the tables on both sides have numbers. Or it has a
    title, and another number of columns.
    """
    wide = [row for row in above if _count(row) > 1]
    header = _find_header(below)
    if len(wide) < 2 or header + 1 >= len(below) or _numbers(below[header]):
        return False
    words = {column for column, cell in enumerate(below[header]) if cell}
    if words & _numbers(wide[-1]) and words & _numbers(below[header + 1]):
        return True
    titled = header > 0 and len(below[header]) == len(below[header + 1])
    return titled and all(len(row) != len(below[header]) for row in wide)


def continued(above: str, below: str) -> str:
    """The table `below`, under the header of `above` if it opens with a row like those of that."""
    upper, lower = _RULE.split(above, 1), _RULE.split(below, 1)
    if len(upper) < 2 or len(lower) < 2:
        return below
    opening, rows = lower[0].split("\n")[0], [*map(_figures, upper[1].split("\n"))]
    first = _figures(opening)
    # Words alone are a header, unless that is all that both tables hold.
    has_figures = any(map(any, (*rows, *map(_figures, lower[1].split("\n")))))
    is_header = opening == upper[0].split("\n")[0] or (has_figures and not any(first))
    if is_header or any(_figures(upper[0])) or first not in rows:
        return below
    return above.removesuffix(upper[1]) + "\n" + "".join(lower)


def _figures(line: str) -> list[bool]:
    return [is_figure(cell.strip()) for cell in re.split(r"(?<!\\)\|", line)]


def is_figure(cell: str) -> bool:
    """Whether it is a number that no header would hold, as it might "2024" or "(1)"."""
    return bool(_NUMBER.fullmatch(cell)) and not re.fullmatch(r"(19|20)\d\d|\(.*\)", cell)


def _find_header(rows: Sequence[Row]) -> int:
    """The first full row, if it has words over figures. Or else the first that is half full."""
    counts = list(map(_count, rows))
    most = max(counts, default=0)
    full = counts.index(most) if rows else 0
    if full + 1 < len(rows) and not _is_data(rows[full]) and _is_data(rows[full + 1]):
        return full
    for index, row in enumerate(rows[:-1]):
        # The corner of a table with labels down its side is often empty.
        count = _count(row) + (not row[0].strip() and len(row) == most)
        if 2 * count > most and not (count < most and _is_field(row)):
            if _has_second_tier(rows[index : index + 3]):
                return index + 1
            return 0 if _is_data(row) and _count(rows[0]) > 2 else index
    return 0


def _has_second_tier(rows: Sequence[Row]) -> bool:
    """Whether the second row divides the first one's columns, or gives their units."""
    if len(rows) < 3 or _is_data(rows[0]) or _is_data(rows[1]) or not _is_data(rows[2]):
        return False
    filled = [cells for cells in zip_longest(*rows, fillvalue="") if cells[1].strip()]
    divides = any(not above.strip() for above, _, _ in filled)
    return divides or (not rows[1][0].strip() and all(is_figure(below) for _, _, below in filled))


def merged_label(text: str) -> str:
    """What the other rows of a merged cell repeat of it. A figure would be counted twice."""
    return text if len(text) <= _LONGEST_LABEL and not is_figure(text) else ""


def _is_field(row: Row) -> bool:
    """Whether it is a label and its value, such as "Owner:" and "Ada"."""
    return [cell.rstrip().endswith((":", "：")) for cell in row if cell.strip()] == [True, False]


def _is_data(row: Row) -> bool:
    return any(map(is_figure, row))


def _count(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _numbers(row: Row) -> set[int]:
    return {column for column, cell in enumerate(row) if _NUMBER.fullmatch(cell)}
