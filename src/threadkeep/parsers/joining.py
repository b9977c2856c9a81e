"""Makes one document of several: the sheets of a workbook, the slides of a talk, a zip's files."""

from msgspec.structs import replace

from threadkeep import limits
from threadkeep.parsers.markdown import headings_of
from threadkeep.parsers.parsed import DocumentPart, Heading, Parsed, check_limit
from threadkeep.values import Json


class Joiner:
    """Collects documents, and moves their headings and parts to their place in the whole."""

    def __init__(self) -> None:
        self.warnings: list[str] = []
        self._texts: list[str] = []
        self._headings: list[Heading] = []
        self._parts: list[DocumentPart] = []
        self._size = 0

    def add(
        self,
        piece: Parsed,
        *,
        file: str | None = None,
        sheet: str | None = None,
        slide: int | None = None,
    ) -> None:
        self.warnings += [f"{file}: {warning}" if file else warning for warning in piece.warnings]
        if not piece.text:
            return
        label = f"File: {file}\n\n" if file else f"Sheet: {sheet}\n\n" if sheet else ""
        at = self._size + len(label)
        self._size = at + len(piece.text) + 2
        check_limit(self._size - 2, limits.DOCUMENT_CHARACTERS, "characters")
        self._texts.append(label + piece.text)
        self._headings += [
            replace(heading, start=heading.start + at, end=heading.end + at)
            for heading in headings_of(piece)
        ]
        self._parts += [
            replace(
                part,
                start=part.start + at,
                end=part.end + at,
                file="/".join(filter(None, (file, part.file))) or None,
                sheet=part.sheet or sheet,
                slide=part.slide or slide,
            )
            for part in piece.all_parts()
        ]

    def whole(self, metadata: dict[str, Json] | None = None) -> Parsed:
        text = "\n\n".join(self._texts)
        return Parsed(text, metadata or {}, (), self._headings, self.warnings, self._parts)
