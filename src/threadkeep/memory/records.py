"""The values that memory hands out."""

from datetime import datetime
from typing import Literal, TypeAlias

from msgspec import Struct

from threadkeep.hits import Hit
from threadkeep.usage import Usage
from threadkeep.values import Json

Author: TypeAlias = Literal["host", "model", "extraction"]
Forgetter: TypeAlias = Literal["user", "model", "host"]
Status: TypeAlias = Literal["active", "proposed", "rejected", "retracted", "expired", "superseded"]
ExtractionState: TypeAlias = Literal["pending", "succeeded", "failed", "skipped"]


class Source(Struct, frozen=True):
    """Where a fact came from: a message of a session, or anything that `uri` names.

    With no `position`, the message is the user's latest in that session.
    """

    session_id: str | None = None
    position: int | None = None
    quote: str | None = None
    uri: str | None = None


class Fact(Struct, frozen=True, kw_only=True):
    """One version of a fact. Its `id` is the same in every version."""

    id: str
    version: int
    text: str
    status: Status
    key: str | None
    category: str | None
    importance: float
    metadata: dict[str, Json]
    pinned: bool
    entities: tuple[str, ...]
    source: Source | None
    author: Author
    """Who wrote the words."""
    changed_by: Author
    """Who made this version."""
    confirmed: bool
    """Whether the host wrote or confirmed it. A model cannot change a confirmed fact."""
    at: datetime
    """When it was said."""
    valid_from: datetime
    valid_to: datetime | None
    """When the next version took its place."""
    expires_at: datetime | None


class Entity(Struct, frozen=True, kw_only=True):
    """A person, a project, a system or any other named thing."""

    id: str
    version: int
    name: str
    type: str | None
    aliases: tuple[str, ...]
    description: str
    attributes: dict[str, Json]
    updated_at: datetime


class Mention(Struct, frozen=True):
    """The messages of one session that hold a forgotten fact's words, or were its source."""

    user: str | None
    session_id: str
    positions: tuple[int, ...]


class Forgotten(Struct, frozen=True):
    """What `forget` erased, and the transcripts to delete if the words must go from them too."""

    id: str
    versions: int
    transcripts: tuple[Mention, ...]
    facts: tuple[str, ...] = ()
    """The ids of other facts that say the same. The unconfirmed ones have been retracted."""
    entities: tuple[str, ...] = ()
    """The ids of the entities that still hold the words."""
    similar: tuple[Hit, ...] = ()
    """The user's facts and messages that are close in meaning, and are still remembered."""

    @property
    def session_ids(self) -> list[str]:
        """The sessions in which the forgotten words still stand."""
        return [mention.session_id for mention in self.transcripts]


class ForgottenWords(Struct, frozen=True):
    """Words of a message, cut to 300 characters. `session_id` is None if only forks hold it."""

    user: str | None
    session_id: str | None
    position: int
    role: str
    text: str


class ForgetPreview(Struct, frozen=True, kw_only=True):
    """What `Memory.forget` would do, as things stand."""

    versions: tuple[Fact, ...]
    """Erased: every version of the fact, and the proposals of the same words."""
    entities: tuple[Entity, ...]
    """Erased, because only this fact made them."""
    retracted: tuple[Fact, ...]
    """The unconfirmed facts that say the same."""
    kept: tuple[Fact, ...]
    """The confirmed facts that say the same, and stay."""
    messages: tuple[ForgottenWords, ...]
    """What leaves recall."""


class Forgetting(Struct, frozen=True, kw_only=True):
    """Something that was taken out of recall, and that `Memory.unforget` can bring back."""

    id: str
    by: Forgetter
    """The user by asking for it, a model by its tool, or the host by `forget`."""
    at: datetime
    session_id: str | None
    position: int | None
    """That of the message that asked for it."""
    facts: tuple[str, ...]
    """The ids of the facts that it retracted."""
    messages: tuple[Mention, ...]


class Extraction(Struct, frozen=True, kw_only=True):
    """The receipt of the extraction that followed one run."""

    session_id: str
    position: int
    """That of the user's message that began the run."""
    state: ExtractionState
    attempts: int
    facts: tuple[str, ...]
    """The ids of the facts that it proposed."""
    refused: dict[str, int]
    """How many proposals failed each check."""
    error: str | None
    """The class of the last attempt's error."""
    usage: Usage
