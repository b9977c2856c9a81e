"""What moving or checking data reports. It imports little, unlike the modules that do the work."""

from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Literal, TypeAlias

from msgspec import Struct, field

from threadkeep.threads import current_cancellation

Progress: TypeAlias = Callable[[int, int], object]
"""Called with how much is done and how much there is. It may be inside a transaction, so it must
be quick and must not use the store.
"""


def reporter(progress: Progress | None) -> Progress:
    """Each report is also a point at which cancelled work stops."""

    def report(done: int, total: int) -> None:
        current_cancellation().check()
        if progress is not None:
            progress(done, total)

    return report


class ExpiryReport(Struct):
    """What `Store.expire` erased of all that was said before `cutoff`, or in a dry run would."""

    cutoff: datetime
    dry_run: bool
    sessions: int = 0
    """How many lost messages."""
    messages: int = 0
    """One that forks share counts once."""
    facts: int = 0
    """Proposals and unconfirmed facts."""
    tool_results: int = 0
    """Large ones, which were set aside as artifacts."""
    checkpoints: int = 0
    runs: int = 0
    """Those that nobody took up, or that ended before they began."""
    held: int = 0
    """Old messages that stay, because their run still waits for a decision."""


class ImportReport(Struct):
    """`sessions` were created or extended, with `messages` in all. `unchanged` were there already.

    `renamed` lists (id in the file, id used) where a different conversation already had the id.
    """

    format: str = "messages"
    sessions: int = 0
    messages: int = 0
    unchanged: int = 0
    renamed: list[tuple[str, str]] = field(default_factory=list)
    facts: int = 0
    """mem0's memories, or the items of LangGraph's store."""
    skipped: list[str] = field(default_factory=list)
    """An export's files that hold the user's data, but no conversations."""


class ExportReport(Struct, frozen=True):
    """Counts of what a user's export holds. Facts, documents and artifacts count each version."""

    path: Path
    size: int
    sessions: int
    messages: int
    facts: int
    documents: int
    artifacts: int


class CopyReport(Struct, frozen=True):
    """A verified copy or backup. `external_blobs` counts its objects in a blob store."""

    target: str
    tables: dict[str, int]
    external_blobs: int
    cancelled_runs: tuple[str, ...] = ()
    """The runs that were queued or running. In the copy they wait for `agent.resume`."""
    missing_blobs: int = 0
    """How many objects the blob store no longer had."""

    @property
    def rows(self) -> int:
        """How many rows were copied, in all tables."""
        return sum(self.tables.values())


class Check(Struct, frozen=True):
    """One of the doctor's findings. A `warning` loses no data, and a `problem` may.

    Its `name` says what was looked for:
        database: Damage that SQLite's integrity check sees. For PostgreSQL, use its `amcheck`.
        references, sessions, artifacts: Rows without an owner, gaps in a log, missing bytes.
        messages, digests, audit: With `deep`: unreadable messages, changed files, broken chains.
        uploads, index, runs: Abandoned uploads, missing vectors, and runs that no process drives
            or that wait for reconciliation. These are warnings.
    """

    name: str
    status: Literal["ok", "warning", "problem"]
    detail: str


class DoctorReport(Struct, frozen=True):
    """What `Store.doctor` found: one `Check` for each thing that it looked at."""

    checks: list[Check]

    @property
    def ok(self) -> bool:
        """Whether there is no problem. There may be warnings."""
        return all(check.status != "problem" for check in self.checks)
