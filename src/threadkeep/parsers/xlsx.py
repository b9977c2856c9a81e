"""Streams the cells of an XLSX file.

openpyxl reads the workbook and its styles. It makes several objects of each cell and string, which
takes twice as long as reading them here, and the faster libraries give no number formats.
"""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from string import digits
from typing import Any, NamedTuple, TypeAlias
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import is_date_format, is_timedelta_format
from openpyxl.utils import column_index_from_string
from openpyxl.utils.datetime import from_excel, from_ISO8601
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

Show: TypeAlias = Callable[[object, str, bool], str]
"""Makes text of a value, its number format, and whether it is struck out."""

_PIECE_BYTES, _REMEMBERED_VALUES = 16_384, 16_384
_ROWS, _VALUE, _INLINE, _STRINGS, _RUN, _TEXT = (
    f"{{{SHEET_MAIN_NS}}}{tag}" for tag in ("sheetData", "v", "is", "sst", "r", "t")
)


class _Style(NamedTuple):
    number_format: str
    struck: bool
    is_date: bool
    is_duration: bool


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
        def style_of(id: str) -> _Style:
            cell = ReadOnlyCell(sheet, 1, 1, None, style_id=int(id))
            pattern = cell.number_format if cell.has_style else "General"
            struck = cell.has_style and bool(cell.font.strike)
            return _Style(pattern, struck, is_date_format(pattern), is_timedelta_format(pattern))

        @lru_cache(maxsize=_REMEMBERED_VALUES)
        def shown(stored: str, kind: str, style_id: str) -> str:
            style = style_of(style_id)
            return show(self._value(stored, kind, style), style.number_format, style.struck)

        count = 0
        for row in self._children(self.paths[sheet.title], f"*/{_ROWS}"):
            number = int(float(row.get("r") or count + 1))
            yield from ([] for _ in range(count + 1, number))
            count, column = max(count + 1, number), 0
            texts: list[str] = []
            for cell in row:
                place, kind = cell.get("r"), cell.get("t", "n")
                column = column_index_from_string(place.rstrip(digits)) if place else column + 1
                if column > len(texts):
                    texts += [""] * (column - len(texts))
                if stored := _inline_text(cell) if kind == "inlineStr" else cell.findtext(_VALUE):
                    texts[column - 1] = shown(stored, kind, cell.get("s") or "0")
            yield texts

    def _value(self, stored: str, kind: str, style: _Style) -> object:
        match kind:
            case "s":
                return self.shared_strings[int(stored)]
            case "n" if style.is_date:
                with suppress(OverflowError, ValueError):
                    return from_excel(float(stored), self.wb.epoch, style.is_duration)
                return float(stored)
            case "n":
                return float(stored)
            case "b":
                return stored in ("1", "true")
            case "d":
                return from_ISO8601(stored)
        return stored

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


def _inline_text(cell: Element) -> str:
    return "".join(map(_text_of, cell.findall(_INLINE)))


def _text_of(string: Element) -> str:
    """A string's own text and that of its runs, without its phonetic guide."""
    if len(string) == 1 and string[0].tag == _TEXT:
        return string[0].text or ""
    runs = (run.findtext(_TEXT, "") for run in string.findall(_RUN))
    return string.findtext(_TEXT, "") + "".join(runs)
