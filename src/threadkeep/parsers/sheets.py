"""Spreadsheets and CSV files, as tables whose lines know their rows."""

import csv
import io
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, time, timedelta
from functools import lru_cache, partial
from itertools import islice, pairwise
from typing import Any

from threadkeep import limits
from threadkeep.errors import DocumentError
from threadkeep.extras import needs_extra
from threadkeep.parsers import marks, tables
from threadkeep.parsers.archives import COMPOUND_FILE, locked
from threadkeep.parsers.joining import Joiner
from threadkeep.parsers.office_markup import rewritten
from threadkeep.parsers.parsed import DocumentPart, Parsed, check_limit
from threadkeep.parsers.text import decode
from threadkeep.threads import current_cancellation

_SEPARATORS = "\t;,|"
_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?\n', re.IGNORECASE)
_DECIMAL = r"[-+]?\d[\d.]*+,\d++(?: ?[%€])?"
_DECIMAL_CELL = re.compile(rf"(?<=[;\t]){_DECIMAL}(?=[;\t]|$)|^{_DECIMAL}(?=[;\t])", re.MULTILINE)
_DECIMAL_LINE = re.compile(rf"^{_DECIMAL}$", re.MULTILINE)
_SAMPLE_ROWS = 200
_NEAR_ROWS = 8
_UNCALCULATED = re.compile(rb'<c (?![^>]*t="str")[^>]*><f[^>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>')
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_ESCAPED_CONTROL = re.compile(r"_x00[01][0-9A-F]_")
_DURATION = re.compile(r"\[(?:h+|m+|s+)\]", re.IGNORECASE)
# `_x` and `*x` only pad a cell. Brackets hold a currency, or else a colour or a condition.
_FORMAT_TOKEN = re.compile(
    r'"(?P<quoted>[^"]*)"|\\(?P<escaped>.)|[_*].|\[\$(?P<currency>[^-\]]*)[^\]]*\]|\[[^\]]*\]'
    r"|(?P<digits>(?i:General)|[0#?][0#?.,]*+(?:[Ee][+-]0+)?|%)|(?P<plain>.)"
)
_DECORATION = " \xa0+-−().,"
_CODE = re.compile(r"0+(?:[- ]0+)*")
_CURRENCY = re.compile(r"[$€£¥₹₩]")


def parse_csv(data: bytes) -> Parsed:
    text = decode(data).replace("\0", "")
    if declared := _DECLARED_SEPARATOR.match(text):
        text, separator = text[declared.end() :], declared[1]
    else:
        separator = max(_SEPARATORS, key=lambda separator: _regularity(text, separator))
    return _Workbook().sheet(_csv_rows(text, separator))


def _regularity(text: str, separator: str) -> int:
    """How many of the first rows this separator cuts into the same number of cells."""
    sample = text[: csv.field_size_limit()]
    if separator == ",":  # A decimal comma cuts nothing.
        sample = _DECIMAL_CELL.sub("0", sample) if "," in _DECIMAL_LINE.sub("", sample) else ""
    reader = csv.reader(io.StringIO(sample), delimiter=separator)
    widths = Counter(len(row) for row in islice(reader, _SAMPLE_ROWS) if len(row) > 1)
    return max(widths.values(), default=0)


def _csv_rows(text: str, separator: str) -> Iterator[list[str]]:
    # Between tabs, a quotation mark is as often a part of the text.
    quoted = separator != "\t" or re.search(r'(?:^|\t)"[^"]*(?:""[^"]*)*"(?:\t|$)', text, re.M)
    read = partial(
        csv.reader,
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
    )
    # A stray quotation mark would swallow rows. The strict reader sees that, but minds padding.
    unpadded = re.sub(f'" +(?=[{re.escape(separator)}\n])', '"', text + "\n")
    strict, line = read(io.StringIO(unpadded), strict=True), 1
    try:
        for row, _ in zip(read(io.StringIO(text)), strict, strict=False):
            yield row
            line = strict.line_num + 1
    except csv.Error as error:
        raise DocumentError(
            f"the row at line {line} has a quotation mark that is not closed or not doubled, or a "
            f"cell of more than {csv.field_size_limit():,} characters ({error}).",
            "corrupt",
        ) from None


def parse_workbook(data: bytes) -> Parsed:
    """Either of Excel's formats, whichever the name says."""
    is_old = data.startswith(COMPOUND_FILE) and "EncryptedPackage".encode("utf-16-le") not in data
    workbook, joiner = _Workbook(), Joiner()
    for name, hidden, rows in _xls_sheets(data) if is_old else _xlsx_sheets(data, joiner.warnings):
        if hidden:
            joiner.warnings.append(f"The hidden sheet {name!r} was left out.")
        else:
            joiner.add(workbook.sheet(rows), sheet=name)
    return joiner.whole()


_Sheets = Iterator[tuple[str, bool, Iterable[list[str]]]]
"""Each sheet's name, whether it is hidden, and its rows from the first."""


def _xlsx_sheets(data: bytes, notes: list[str]) -> _Sheets:
    with needs_extra("documents", "Reading Excel files"):
        from openpyxl.reader.excel import ExcelReader
        from openpyxl.utils import range_boundaries
    if _UNCALCULATED.search(data := rewritten(data, "xlsx")):  # The copy is not compressed.
        notes.append("Some formulas have no saved result. Open the file in Excel and save it.")
    # It warns of each feature that it could not write back, and nothing is written here.
    warnings.filterwarnings("ignore", category=UserWarning, module=r"openpyxl\.")
    reader = ExcelReader(io.BytesIO(data), read_only=True, data_only=True, keep_links=False)
    reader.read()
    paths = {sheet.name: link.target for sheet, link in reader.parser.find_sheets()}
    for sheet in reader.wb.worksheets:
        sheet.reset_dimensions()  # Many programs declare a wrong size, which would hide rows.
        rows = ([_xlsx_cell(cell) for cell in row] for row in sheet.iter_rows())
        # A sheet that is read row by row does not tell of its merged cells.
        ranges = _MERGED.findall(reader.archive.read(paths[sheet.title]))
        bounds = (range_boundaries(cells.decode()) for cells in ranges)
        merged = [(top - 1, bottom, left - 1) for left, top, _, bottom in bounds]
        yield sheet.title, sheet.sheet_state != "visible", _with_merged(rows, merged)


def _with_merged(
    rows: Iterable[list[str]], merged: Iterable[tuple[int, int, int]]
) -> Iterator[list[str]]:
    """Repeat each cell that spans rows in all of them, since a chunk may hold only the later ones.

    `merged` has each one's first row, the row after its last, and its column.
    """
    starts = defaultdict(list)
    for top, end, column in merged:
        starts[top].append((end, column))
    labels: dict[int, tuple[int, str]] = {}
    for number, row in enumerate(rows):
        if labels and any(row):
            labels = {column: label for column, label in labels.items() if number < label[0]}
            for column, (_, text) in labels.items():
                row += [""] * (column + 1 - len(row))
                row[column] = row[column] or text
        for end, column in starts.pop(number, ()):
            if column < len(row):
                labels[column] = end, tables.merged_label(row[column])
        yield row


def _xlsx_cell(cell: Any) -> str:
    if (value := cell.value) is None:
        return ""
    if not cell.has_style:
        return _shown(value, "General")
    return _styled(_shown(value, cell.number_format), cell.font.strike)


def _xls_sheets(data: bytes) -> _Sheets:
    with needs_extra("documents", "Reading Excel files"):
        import xlrd
    try:
        book = xlrd.open_workbook(
            file_contents=data, formatting_info=True, ragged_rows=True, logfile=io.StringIO()
        )
    except xlrd.XLRDError as error:
        raise locked() if "encrypted" in str(error) else error from None

    def in_font(text: str, index: int) -> str:
        font = book.font_list[index]
        text = marks.lowered(text) if font.escapement == 2 else text
        return _styled(text, font.struck_out, font.escapement == 1)

    def text_of(sheet: Any, row: int, column: int) -> str:
        cell = sheet.cell(row, column)
        value, style = cell.value, book.xf_list[cell.xf_index]
        if runs := sheet.rich_text_runlist_map.get((row, column)):
            runs = [(0, style.font_index), *runs, (len(value), 0)]
            return "".join(in_font(value[at:end], font) for (at, font), (end, _) in pairwise(runs))
        number_format = book.format_map[style.format_key].format_str or ""
        if cell.ctype in (xlrd.XL_CELL_DATE, xlrd.XL_CELL_NUMBER) and _DURATION.search(
            number_format
        ):
            value = timedelta(days=value)
        elif cell.ctype == xlrd.XL_CELL_DATE and 0 <= value < 2_958_466:  # Up to the year 9999.
            moment = xlrd.xldate_as_datetime(value, book.datemode)
            value = moment.time() if value < 1 else moment
        elif cell.ctype == xlrd.XL_CELL_BOOLEAN:
            value = bool(value)
        elif cell.ctype == xlrd.XL_CELL_ERROR:
            value = xlrd.error_text_from_code.get(value, "#ERROR")
        return in_font(_shown(value, number_format), style.font_index)

    for sheet in book.sheets():
        rows = (
            [marks.settled(text_of(sheet, row, column)) for column in range(sheet.row_len(row))]
            for row in range(sheet.nrows)
        )
        merged = [(top, end, left) for top, end, left, _ in sheet.merged_cells]
        yield sheet.name, bool(sheet.visibility), _with_merged(rows, merged)


def _styled(text: str, struck: object, raised: bool = False) -> str:
    text = marks.raised(text) if raised else text
    return marks.struck(text) if struck else text


def _shown(value: object, number_format: str) -> str:
    """A value in full, with what its format adds to its meaning: a unit, or leading zeros."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(value, number_format)
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(abs(value).total_seconds()), 60)
        return f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    if isinstance(value, datetime):
        return str(value.date() if value.time() == time() else value.replace(microsecond=0))
    return marks.settled(_ESCAPED_CONTROL.sub(" ", str(value)))


def _number(value: float, number_format: str) -> str:
    before, digits, after = _meaning(number_format, value < 0)
    if "%" in digits:
        return f"{before}{value * 100:.15g}%{after}"
    if not abs(value) < 2**53 or value % 1:
        return f"{before}{value:.15g}{after}"
    text = str(int(value))
    if value >= 0 and _CODE.fullmatch(digits):  # Such as a postcode, with its zeros and dashes.
        places = digits.count("0")
        text = text.zfill(places)
        text = text[:-places] + digits.replace("0", "{}").format(*text[-places:])
    return f"{before}{text}{after}"


@lru_cache(maxsize=256)
def _meaning(number_format: str, negative: bool) -> tuple[str, str, str]:
    """What a number format writes before the digits, its pattern for them, and what follows."""
    sections: list[list[tuple[str, str]]] = [[]]
    for match in _FORMAT_TOKEN.finditer(number_format):
        if match[0] == ";":
            sections.append([])
        elif match.lastgroup:
            sections[-1].append((match.lastgroup, match[match.lastgroup]))
    tokens = sections[1] if negative and sections[1:] else sections[0]
    places = [at for at, (kind, _) in enumerate(tokens) if kind == "digits"]
    if not places:
        return "", "", ""
    texts = [text for _, text in tokens]
    before, digits, after = (
        "".join(texts[start:end]) for start, end in pairwise([0, places[0], places[-1] + 1, None])
    )
    # A sign or a bracket is no unit: the value has its own sign.
    before = re.sub(r"[-+−(]" if negative else r"(?<!\w)[-+−(]", "", before).lstrip(" .")
    after = after.strip() if after.strip(_DECORATION) else ""
    after = after if "(" in after else after.rstrip(" )-")
    if digits.endswith(","):  # A word such as "K" stands for digits that are given here in full.
        after = "".join(_CURRENCY.findall(after))
    return before, digits, f" {after}" if after else ""


class _Workbook:
    """Lays out sheets, and counts their cells against the limit."""

    def __init__(self) -> None:
        self._cells = 0

    def sheet(self, source: Iterable[list[str]]) -> Parsed:
        numbers, rows = self._filled_rows(source)
        starts = [0]
        for at in range(1, len(rows)):
            if numbers[at] > numbers[at - 1] + 1:
                above = rows[max(starts[-1], at - _NEAR_ROWS) : at]
                if tables.starts_table(above, rows[at : at + _NEAR_ROWS]):
                    starts.append(at)
        lines, line_numbers = [], []
        for start, end in pairwise([*starts, len(rows)]):
            if start:
                lines.append("")
                line_numbers.append(numbers[start])
            for index, line in tables.table_lines(_without_empty_columns(rows[start:end])):
                lines.append(line)
                line_numbers.append(numbers[start + index])
        text = "\n".join(lines)
        part = DocumentPart(0, len(text), unit="rows", numbers=line_numbers)
        return Parsed(text, headings=(), parts=[part])

    def _filled_rows(self, source: Iterable[list[str]]) -> tuple[list[int], list[list[str]]]:
        numbers, rows = [], []
        for number, cells in enumerate(source, 1):
            current_cancellation().check()
            row = [cell.strip() for cell in cells]
            while row and not row[-1]:
                row.pop()
            # Formatting can pad each row with thousands of empty cells, which cost far less.
            self._cells += max(len(row), len(cells) // 10, 1)
            check_limit(self._cells, limits.DOCUMENT_CELLS, "cells")
            if row:
                numbers.append(number)
                rows.append(row)
        return numbers, rows


def _without_empty_columns(rows: list[list[str]]) -> list[list[str]]:
    used = sorted({column for row in rows for column, cell in enumerate(row) if cell})
    width = max(map(len, rows), default=0)
    if len(used) == width:
        return rows
    return [[row[column] for column in used if column < len(row)] for row in rows]
