"""What a search returns."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Literal, TypeAlias

from msgspec import Struct, field

from threadkeep.values import Json

Kind: TypeAlias = Literal["turn", "fact", "entity", "document"]


class Hit(Struct, frozen=True, kw_only=True, omit_defaults=True, repr_omit_defaults=True):
    """A past turn, a fact, an entity or a passage of a document, with its source."""

    text: str
    score: float
    """From 0 to 1, whatever else was found. From 0.5 up, the hit bears on the query."""
    kind: Kind
    at: datetime | None = None
    metadata: dict[str, Json] = field(default_factory=dict)
    ref: str | None = None
    """Names this text for as long as it is not erased."""
    explanation: dict[str, float] | None = None
    """The signals behind the score, if the search was asked to explain."""
    shared: bool = False
    """Whether it belongs to the app, not to a user or a group."""
    group: str | None = None
    """The id of the group that it belongs to, if it is a group's."""
    expires_at: datetime | None = None
    position: int | None = None
    """Its place in its session or document."""
    neighbours: tuple["Hit", ...] = ()
    later_than: tuple[str, ...] = ()
    """From a search with `corrections`: the `ref` of each hit that this one may replace."""

    # A turn.
    session_id: str | None = None
    role: str | None = None
    name: str | None = None

    # A fact or an entity.
    id: str | None = None
    key: str | None = None
    category: str | None = None
    importance: float | None = None
    author: str | None = None
    confirmed: bool = True
    pinned: bool = False

    # A passage of a document.
    document_id: str | None = None
    version: int | None = None
    source_uri: str | None = None
    digest: str | None = None
    namespace: str | None = None
    title: str | None = None
    heading: tuple[str, ...] = ()
    in_table: bool = False
    """Whether the last of `heading` is the header of the table whose rows these are."""
    file: str | None = None
    """The file within a zip, or the attachment of an e-mail."""
    page: int | None = None
    slide: int | None = None
    sheet: str | None = None
    rows: tuple[int, int] | None = None
    """Its first and last row in a spreadsheet or a CSV file, counted from 1."""
    lines: tuple[int, int] | None = None
    """Its first and last line in source code, a log or a data file, counted from 1."""
    start: int | None = None
    end: int | None = None

    @property
    def location(self) -> str:
        """Where a passage is in its document, such as `page 2` or `sheet Prices, rows 2-40`."""
        named = {"file": self.file, "page": self.page, "slide": self.slide, "sheet": self.sheet}
        parts = [f"{name} {value}" for name, value in named.items() if value]
        for unit, span in (("row", self.rows), ("line", self.lines)):
            if span:
                first, last = span
                parts.append(f"{unit} {first}" if first == last else f"{unit}s {first}-{last}")
        return ", ".join(parts)

    @property
    def belongs_to(self) -> str | None:
        """Whose it is, in words, unless it is the user's own: "all users" or "the group hr"."""
        return "all users" if self.shared else self.group and f"the group {self.group}"

    @property
    def source(self) -> str:
        """A short label for where it came from, such as `docs/export.md, Limits > Size, page 2`."""
        day = self.at.date().isoformat() if self.at else None
        if self.kind == "document":
            name = self.document_id or self.source_uri or self.title or "document"
            if re.match(r"/|[A-Za-z]:[/\\]", name):
                name = "/".join(re.split(r"[/\\]", name)[-2:])
            headings = self.heading[:-1] if self.in_table else self.heading
            parts: list[str | None] = [name, " > ".join(headings), self.location]
        elif self.kind == "turn":
            parts = [f"session {self.session_id}" if self.session_id else "a past session", day]
        elif self.kind == "fact":
            parts = ["shared fact" if self.shared else "fact", day]
        else:
            parts = [f"entity {self.name}" if self.name else "entity"]
        return ", ".join(filter(None, [*parts, self.group and f"group {self.group}"]))


class Hits(list[Hit]):
    """The hits of one search, best first."""

    def __init__(
        self, hits: Iterable[Hit] = (), degraded: str | None = None, scanned: int = 0
    ) -> None:
        super().__init__(hits)
        self.degraded = degraded
        """Why some or all items could be found only by keyword, if that was so."""
        self.scanned = scanned
        """How many items were considered."""
