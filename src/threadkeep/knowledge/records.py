"""What callers learn about documents and about an ingest."""

from datetime import datetime
from typing import Literal, TypeAlias

from msgspec import Struct

from threadkeep.values import Json

Status: TypeAlias = Literal["added", "updated", "unchanged"]


class Document(Struct, frozen=True, kw_only=True):
    """One version of a document."""

    id: str
    namespace: str
    version: int
    digest: str
    """The SHA-256 of its text as UTF-8, in hex."""
    source_uri: str | None
    title: str | None
    metadata: dict[str, Json]
    chunks: int
    pages: int
    created_at: datetime
    """When this version was stored."""
    expires_at: datetime | None
    text: str | None = None
    """What the offsets of hits refer to. Listings leave it out."""


class Receipt(Struct, frozen=True, kw_only=True):
    """The result of adding one document: its id, its version and whether it changed."""

    id: str
    namespace: str
    version: int
    digest: str
    status: Status
    chunks: int
    warnings: tuple[str, ...] = ()
    """What could not be read, such as scanned pages."""


class IngestFailure(Struct, frozen=True):
    """A file that did not go in. `cause` is a short code, such as "password_required"."""

    path: str
    cause: str
    message: str


class IngestProgress(Struct, frozen=True):
    """`done` of `total` files have been read, or chunks embedded. The two stages take turns."""

    stage: Literal["reading", "embedding"]
    done: int
    total: int
    receipt: Receipt | None = None
    """While reading: that of the file just stored, unless it failed."""


class IngestReport(Struct):
    """How many documents an `add` stored, and which files it could not."""

    added: int = 0
    updated: int = 0
    unchanged: int = 0
    removed: int = 0
    failed: list[IngestFailure] = []
    warnings: list[str] = []
    unembedded: int = 0
    """Chunks that have no vector yet. Keywords find them meanwhile."""
    skipped: list[IngestFailure] = []
    """A folder's files that give no text and are no documents, such as logos, fonts and videos."""

    def __str__(self) -> str:
        counts = (
            f"{self.added} added, {self.updated} updated, {self.unchanged} unchanged, "
            f"{self.removed} removed, {len(self.failed)} failed"
        )
        counts += f", {len(self.skipped)} skipped" if self.skipped else ""
        problems = [failure.message for failure in self.failed]
        problems += [f"Skipped. {file.message}" for file in self.skipped]
        return "\n".join([counts, *problems, *self.warnings])
