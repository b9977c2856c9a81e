"""What a search returns."""

from datetime import datetime
from typing import Literal, TypeAlias

from msgspec import Struct, field

from threadkeep.values import Json

Kind: TypeAlias = Literal["turn", "fact", "entity", "document"]


class Hit(Struct, frozen=True, kw_only=True):
    """A past turn, a fact, an entity or a passage of a document, with its source."""

    text: str
    score: float
    kind: Kind
    at: datetime | None = None
    metadata: dict[str, Json] = field(default_factory=dict)
    session_id: str | None = None
    document_id: str | None = None
    version: int | None = None
    source_uri: str | None = None
