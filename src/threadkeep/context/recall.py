"""Gathers the evidence for a turn from memory, documents and retrievers."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from threadkeep.errors import ConfigError
from threadkeep.hits import Hit
from threadkeep.messages import Message, ToolResult
from threadkeep.scope import Scope
from threadkeep.sessions.heads import Head

if TYPE_CHECKING:
    from threadkeep.search import Index

SEARCH_TOOL = "search_knowledge"


class Recall(Struct, frozen=True, kw_only=True):
    memory: bool = True
    documents: bool = True
    max_items: int = 8
    max_characters: int = 8_000
    retrievers: Sequence[Any] = ()
    search_tool: bool | None = None
    refusal: str = "I found nothing about that in the sources that I can use."


class Evidence(Struct, frozen=True):
    ref: str
    hit: Hit
    pinned: bool = False


class Found(Struct, frozen=True):
    new: list[Evidence] = []
    again: list[str] = []
    notes: list[str] = []


def recall_options(value: bool | Recall) -> Recall | None:
    if not isinstance(value, bool | Recall):
        raise ConfigError(f"recall must be True, False or a Recall, not {type(value).__name__}.")
    return Recall() if value is True else value or None


class Recaller:
    def __init__(
        self, index: "Index | None", scope: Scope, options: Recall, session: Head | None
    ) -> None:
        self.options = options

    def gather(
        self,
        question: str,
        earlier: Sequence[Message],
        *,
        window_start: int,
        turns: bool = True,
        held: Collection[str] = (),
    ) -> Found:
        return Found()


def resolve_refs(
    index: "Index | None", scope: Scope, refs: Sequence[str], *, current: bool = False
) -> list[Hit | None]:
    return [None for _ in refs]


def refs_in(result: ToolResult) -> list[str] | None:
    """The references that a call of the search tool found. None for any other result."""
    if result.name != SEARCH_TOOL or result.is_error or not isinstance(result.content, dict):
        return None
    refs = result.content.get("recalled")
    return refs if isinstance(refs, list) and all(isinstance(ref, str) for ref in refs) else None
