"""Streams the cells of an XLSX file.

openpyxl reads the workbook and its styles. It makes several objects of each cell and string, which
takes several times as long as reading them here, and the faster libraries give no number formats.
"""

import io
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from string import digits
from typing import Any, TypeAlias
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import is_date_format, is_timedelta_format
from openpyxl.utils import column_index_from_string
from openpyxl.utils.datetime import from_excel, from_ISO8601
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

Show: TypeAlias = Callable[[object, str, bool], str]
"""Makes text of a value, its number format, and whether it is struck out."""

_PIECE_BYTES = 16_384
_ROWS, _VALUE, _INLINE, _STRINGS, _RUN, _TEXT = (
    f"{{{SHEET_MAIN_NS}}}{tag}" for tag in ("sheetData", "v", "is", "sst", "r", "t")
)


class Workbook(ExcelReader):  # type: ignore[misc]
    """An open file. `paths` has the place in its archive of each sheet, by name."""

    def __init__(self, data: bytes) -> None:
        # It warns of each feature that it could not write back, and nothing is written here.
        warnings.filterwarnings("ignore", category=UserWarning, module=r"openpyxl\.")
        super().__init__(io.BytesIO(data), read_only=True, data_only=True, keep_links=False)
        self.read()
        self.paths = {sheet.name: link.target for sheet, link in self.parser.find_sheets()}

    def read_strings(self) -> None:
        if (part := self.package.find(SHARED_STRINGS)) is not None:
            strings = map(_text_of, self._children(part.PartName[1:], _STRINGS))
            self.shared_strings = [text.replace("x005F_", "") for text in strings]

    def rows(self, sheet: Any, show: Show) -> Iterator[list[str]]:
        """Each row's texts, from the first row and the first column."""

        @cache
        def style_of(id: str) -> tuple[str, bool, bool]:
            cell = ReadOnlyCell(sheet, 1, 1, None, style_id=int(id))
            pattern = cell.number_format if cell.has_style else "General"
            return pattern, cell.has_style and bool(cell.font.strike), is_date_format(pattern)

        count = 0
        for row in self._children(self.paths[sheet.title], f"*/{_ROWS}"):
            number = int(float(row.get("r") or count + 1))
            yield from ([] for _ in range(count + 1, number))
            count, texts, column = max(count + 1, number), list[str](), 0
            for cell in row:
                place = cell.get("r")
                column = column_index_from_string(place.rstrip(digits)) if place else column + 1
                if column > len(texts):
                    texts += [""] * (column - len(texts))
                if len(cell):
                    pattern, struck, is_date = style_of(cell.get("s") or "0")
                    if (value := self._value(cell, pattern, is_date)) is not None:
                        texts[column - 1] = show(value, pattern, struck)
            yield texts

    def _value(self, cell: Element, pattern: str, is_date: bool) -> object:
        kind = cell.get("t", "n")
        if kind == "inlineStr":
            return None if (inline := cell.find(_INLINE)) is None else _text_of(inline)
        if not (text := cell.findtext(_VALUE)):
            return None
        match kind:
            case "s":
                return self.shared_strings[int(text)]
            case "n" if is_date:
                try:
                    return from_excel(float(text), self.wb.epoch, is_timedelta_format(pattern))
                except (OverflowError, ValueError):
                    return float(text)
            case "n":
                return float(text)
            case "b":
                return text in ("1", "true")
            case "d":
                return from_ISO8601(text)
        return text

    def _children(self, path: str, parent: str) -> Iterator[Element]:
        """The children of one element of a part, a few at a time, with no event for each tag."""
        builder = TreeBuilder()
        top = builder.start("top", {})  # The tree is otherwise out of reach until it is whole.
        parser = XMLParser(target=builder)
        with self.archive.open(path) as source:
            while True:
                parser.feed(piece := source.read(_PIECE_BYTES))
                if not piece:
                    parser.close()
                if (found := top.find(parent)) is not None:
                    whole = slice(-1 if piece else None)
                    yield from found[whole]
                    del found[whole]
                if not piece:
                    return


def _text_of(string: Element) -> str:
    """A string's own text and that of its runs, without its phonetic guide."""
    if len(string) == 1 and string[0].tag == _TEXT:
        return string[0].text or ""
    runs = (run.findtext(_TEXT, "") for run in string.findall(_RUN))
    return string.findtext(_TEXT, "") + "".join(runs)
