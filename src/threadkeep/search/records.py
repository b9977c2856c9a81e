"""The values that owners of data give to the search engine. Times are in microseconds."""

from collections.abc import Collection as Many
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from msgspec import Struct, field

from threadkeep.hits import Kind
from threadkeep.scope import Scope
from threadkeep.values import Json

Span: TypeAlias = tuple[int, int]
"""The entry ids (after, upto]."""


class Collection(Struct, frozen=True):
    """One searchable set of items, with its own statistics."""

    scope: Scope
    name: str

    @property
    def names(self) -> tuple[str, str, str]:
        """As `tk_collections` has them."""
        return self.scope.app, self.scope.user, self.name


class Group(Struct, frozen=True, omit_defaults=True):
    """A session, or one version of a document. Its items are each other's neighbours."""

    key: str
    details: dict[str, Json] = field(default_factory=dict)
    """Fields of `Hit` that all its items share."""
    metadata: dict[str, Json] | None = None
    """The metadata of those items that have none of their own."""


class Item(Struct, frozen=True, omit_defaults=True):
    """Something to find. References are made of `key`, so new text needs a new key."""

    key: str
    kind: Kind
    text: str
    entry: int | None = None
    """The row of `tk_entries` that holds the text and the metadata, which are then not copied."""
    group: Group | None = None
    position: int = 0
    at: int | None = None
    role: str | None = None
    speaker: str | None = None
    context: str = ""
    """Searched and embedded ahead of the text, but not part of the hit's text."""
    tags: dict[str, Json] = field(default_factory=dict)
    """For filters only. A list gives the tag several values."""
    metadata: dict[str, Json] | None = None
    details: dict[str, Json] = field(default_factory=dict)
    """Further fields of `Hit`."""
    since: int | None = None
    until: int | None = None
    """From `since` to `until` it was the current belief."""
    expires: int | None = None
    importance: float = 0.5
    hidden: bool = False
    """A hidden item is never found, but references to it still resolve."""
    embed: bool = True


class Filter(Struct, frozen=True, kw_only=True):
    """What a search may return. Expired and superseded items are always left out."""

    kinds: Many[Kind] | None = None
    tags: Mapping[str, Json] | None = None
    """Each tag must have the value, or one of a list of values."""
    without: Mapping[str, Json] | None = None
    metadata: Mapping[str, Json] | None = None
    """Each top-level key must have exactly this value."""
    groups: Many[str] | None = None
    keys: Many[str] | None = None
    """Of the items with no entry, only these."""
    entries: Sequence[Span] | None = None
    """Of the items with an entry, only these."""
    exclude_keys: Many[str] = ()
    exclude_refs: Many[str] = ()
    exclude_entries: Sequence[Span] = ()
    since: int | None = None
    until: int | None = None
    """`since <= at < until`."""
    as_of: int | None = None
    """Search what was known and in force then, not now."""
