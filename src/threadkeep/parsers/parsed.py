"""What a parser returns."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from msgspec import Struct

from threadkeep.errors import DocumentError
from threadkeep.values import Json


class Heading(Struct, frozen=True):
    """A heading that takes up `text[start:end]`. Level 1 is the outermost."""

    start: int
    end: int
    level: int
    title: str


class DocumentPart(Struct, frozen=True):
    """Says where in its file `text[start:end]` came from. No chunk crosses the end of a part."""

    start: int
    end: int
    file: str | None = None
    """The member of an archive, or the attachment."""
    sheet: str | None = None
    slide: int | None = None
    page: int | None = None
    unit: Literal["rows", "lines"] | None = None
    numbers: Sequence[int] = ()
    """With a `unit`: the row or line of the file that each line of the part shows."""


class Parsed(Struct, frozen=True):
    """A document as text."""

    text: str
    metadata: dict[str, Json] = {}
    """What the file says about itself. A string under "title" is searched with every chunk."""
    pages: Sequence[int] = ()
    """The offset in `text` at which each page starts."""
    headings: Sequence[Heading] | None = None
    """None means that `text` is Markdown, and its headings are read from it."""
    warnings: Sequence[str] = ()
    """What could not be read, if the rest could."""
    parts: Sequence[DocumentPart] = ()
    """Its sheets, slides or files, in order. If there are any, only their text is searched."""

    def all_parts(self) -> Sequence[DocumentPart]:
        """Its parts, or else its pages, or else the whole of it."""
        spans = enumerate(pairwise([0, *self.pages, len(self.text)]))
        return self.parts or [DocumentPart(*span, page=number or None) for number, span in spans]


def check_limit(amount: int, limit: int, unit: str, cause: str = "too_large") -> None:
    """Refuse a file that has more than `limit` of something."""
    if amount > limit:
        raise DocumentError(f"it is past the limit of {limit:,} {unit}.", cause)
