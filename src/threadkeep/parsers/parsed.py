"""What a parser returns."""

from collections.abc import Sequence

from msgspec import Struct

from threadkeep.errors import DocumentError
from threadkeep.values import Json


class Heading(Struct, frozen=True):
    """A heading that takes up `text[start:end]`. Level 1 is the outermost."""

    start: int
    end: int
    level: int
    title: str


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


def check_limit(amount: int, limit: int, unit: str, cause: str = "too_large") -> None:
    """Refuse a file that has more than `limit` of something."""
    if amount > limit:
        raise DocumentError(f"it is past the limit of {limit:,} {unit}.", cause)
