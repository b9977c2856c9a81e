"""An item as its owner gives it and as it is stored. Times are in microseconds.

Numbers are packed, so that a block of rows loads as arrays. Writing needs no numpy.
"""

import re
import struct
from collections.abc import Collection as Many
from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b
from typing import NamedTuple, TypeAlias, get_args
from urllib.parse import unquote

import msgspec
from msgspec import Struct, field

from threadkeep.filters import is_equality
from threadkeep.hits import Kind
from threadkeep.scope import Scope
from threadkeep.search import analyser
from threadkeep.values import Json

Span: TypeAlias = tuple[int, int]
"""The entry ids (after, upto]."""


DOCUMENTS = "documents"
"""The name of the collection that holds an owner's documents."""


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


class Part(Struct, frozen=True, array_like=True):
    """The characters [start, end) of what an entry says."""

    entry: int
    start: int
    end: int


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
    parts: tuple[Part, ...] = ()
    """Where `text` comes from, if not from all of `entry`: at most one other part, then its own."""
    notes: Json = None
    """Stored for its owner. It must not quote a message, which erasure could then not reach."""


class Filter(Struct, frozen=True, kw_only=True):
    """What a search may return. Expired and superseded items are always left out."""

    kinds: Many[Kind] | None = None
    tags: Mapping[str, Json] | None = None
    """Each tag must have the value, or one of a list of values."""
    without: Mapping[str, Json] | None = None
    metadata: Mapping[str, Json] | None = None
    """In the language of `filters.py`."""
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

    @property
    def equalities(self) -> dict[str, Json]:
        """The part of `metadata` that an item's stored hashes can answer."""
        return {k: v for k, v in (self.metadata or {}).items() if is_equality(k, v)}

    @property
    def conditions(self) -> dict[str, Json]:
        """The rest of `metadata`, which needs the values themselves."""
        return {k: v for k, v in (self.metadata or {}).items() if not is_equality(k, v)}


# These flags are stored: a bit keeps its meaning for good.
ASSISTANT, ASKS, PERSONAL, CHANGE, TIME, NUMBER, NAME, STANDING = (1 << bit for bit in range(8))
LOOKS_BACK_SHIFT = 8
"""Three bits from here index `DAYS_BACK`: how long before its own time a turn's events were."""
DAYS_BACK = (0, 1, 6, 16, 30, 90, 365, 0)

HAS_NAMES = analyser.term("@")
"""The term of every item that goes by a name."""
NAME_WORDS = 5

_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_CUES = {
    PERSONAL: "i i'm i've i'd i'll me my we we're we've our",
    CHANGE: """now nowadays currently anymore longer instead actually correction moved relocated
        switched changed updated upgraded migrated replaced rescheduled postponed extended increased
        decreased raised reduced became quit stopped new started not never cannot can't don't
        doesn't""",
    STANDING: """always never prefer prefers preferred preferring preference rather avoid avoids
        favourite favorite allergic dislike dislikes hate hates""",
    TIME: f"""yesterday today tonight tomorrow ago recently lately week weeks weekend month months
        year years summer winter autumn {_WEEKDAYS} january february march april june july august
        september october november december""",
}
_CUE_WORDS = {flag: frozenset(cues.split()) for flag, cues in _CUES.items()}
_LOOKING_BACK = re.compile(
    r"(yesterday|last night)|(last (?:week|[a-z]+day)|days ago)|(weeks ago)"
    r"|(last month|a month ago)|(months ago)|(last year|a year ago)"
)
_LOOKS_BACK = frozenset(("yesterday", "last", "ago"))
_QUESTION_MARK = re.compile("[?？؟]")
_DIGIT = re.compile(r"\d")
_CAPITAL_WITHIN = re.compile(r"[a-z] [\"']?[A-Z][a-z]")


class Description(Struct, frozen=True):
    terms: dict[int, int]
    traits: int
    """Flags that fit in 16 bits."""
    speaker: int
    """The term of the speaker's first name, or 0."""


def describe(
    text: str, role: str | None = None, name: str | None = None, names: Iterable[str] = ()
) -> Description:
    """Describe an item. `name` is its speaker's, and `names` are those that an entity goes by."""
    words = analyser.words(text)
    distinct = set(words)
    traits = sum(flag for flag, cues in _CUE_WORDS.items() if not distinct.isdisjoint(cues))
    traits |= ASSISTANT * (role == "assistant")
    for flag, pattern in ((ASKS, _QUESTION_MARK), (NUMBER, _DIGIT), (NAME, _CAPITAL_WITHIN)):
        traits |= flag * bool(pattern.search(text))
    if not distinct.isdisjoint(_LOOKS_BACK) and (match := _LOOKING_BACK.search(text.lower())):
        traits |= TIME | (match.lastindex or 0) << LOOKS_BACK_SHIFT
    terms = analyser.count_terms(analyser.without_stop_words(words))
    for phrase in filter(None, map(analyser.phrase_words, names)):
        terms[HAS_NAMES] = terms[name_term(phrase[:NAME_WORDS])] = 1
    return Description(terms, traits, _speaker(name) if name else 0)


def name_term(words: Sequence[str]) -> int:
    """The term of a whole name. Its words are not stemmed: "Windows" is no window."""
    return analyser.term("@" + " ".join(map(analyser.plain_word, words)))


def _speaker(name: str) -> int:
    first = re.split(r"[\s_-]", name.strip(), maxsplit=1)[0]
    return analyser.terms_of(max(words, key=len))[0] if (words := analyser.words(first)) else 0


# About 200 tokens of English, which the smallest embedders read whole.
PASSAGE_CHARACTERS = 800
MOST_PASSAGES = 8
REPLY_CHARACTERS = 200
_BREAKS = tuple(
    re.compile(pattern, re.DOTALL) for pattern in (r".*(?:\n|[.!?।]\s|[。！？])", r".*\s")
)


def passages(text: str, kind: Kind, role: str | None = None) -> list[str]:
    """The texts to embed for an item, whose vector is the normalised sum of theirs.

    A document's chunk is cut to fit already. Of a very long turn, passages are taken at even
    steps, which bounds the cost; its keywords still cover all of it. A reply's start says what
    it is about, so only that is embedded.
    """
    if role == "assistant":
        return [text[:REPLY_CHARACTERS]]
    if kind == "document" or len(text) <= PASSAGE_CHARACTERS:
        return [text]
    found: list[str] = []
    start = 0
    while start < len(text) and len(found) < MOST_PASSAGES:
        left = len(text) - start
        end = _end(text, start, left // -(-left // PASSAGE_CHARACTERS))
        found.append(text[start:end])
        room = MOST_PASSAGES - len(found)
        skip = (len(text) - end - room * PASSAGE_CHARACTERS) // room if room else 0
        start = end + max(skip, 0)
    return [part.strip() for part in found if not part.isspace()] or [text[:PASSAGE_CHARACTERS]]


def _end(text: str, start: int, even_share: int) -> int:
    """Where a passage stops: after a sentence or a word if possible, near its even share."""
    if len(text) - start <= PASSAGE_CHARACTERS:
        return len(text)
    limit = start + min(even_share + 100, PASSAGE_CHARACTERS)
    for pattern in _BREAKS:
        if match := pattern.match(text, start + even_share // 2, limit):
            return match.end()
    return limit


KINDS: tuple[Kind, ...] = get_args(Kind)
EARLIEST = -(2**62)
LATEST = 2**62

_FIELDS = "qqqqqqqIiifiB"
_PACKING = struct.Struct(f"<{_FIELDS}")
_TERM = struct.Struct("<iB")
_canonical = msgspec.json.Encoder(order="sorted").encode


class Fields(NamedTuple):
    """What filters and the ranker need of an item. A 0 for `group` or `entry` means none."""

    key: int
    group: int
    entry: int
    at: int
    since: int
    until: int
    expires: int
    position: int
    length: int
    speaker: int
    importance: float
    traits: int
    kind: int

    def pack(self) -> bytes:
        return _PACKING.pack(*self)


FIELD_TYPES = [(name, f"<{code}") for name, code in zip(Fields._fields, _FIELDS, strict=True)]
TERM_TYPE = [("term", "<i4"), ("count", "u1")]
TERM_BYTES = _TERM.size
TAG_BYTES = 8


def unpack_fields(data: bytes) -> Fields:
    return Fields._make(_PACKING.unpack(data))


class Body(Struct, omit_defaults=True):
    """What only a hit or an export needs."""

    text: str = ""
    context: str = ""
    role: str | None = None
    speaker: str | None = None
    dated: bool = True
    tags: dict[str, Json] = field(default_factory=dict)
    metadata: dict[str, Json] | None = None
    details: dict[str, Json] = field(default_factory=dict)
    parts: tuple[Part, ...] = ()
    notes: Json = None


decode_body = msgspec.json.Decoder(Body).decode
decode_group = msgspec.json.Decoder(Group).decode


class Prepared(Struct, frozen=True):
    """An item that has been analysed, ready to store."""

    key: str
    group: Group | None
    hidden: bool
    digest: int | None
    fields: Fields
    terms: bytes
    tags: bytes
    body: bytes
    lead: int | None = None
    """The entry of the first of two parts."""


def prepare(items: Iterable[Item | Prepared]) -> list[Prepared]:
    """Analyse items. Doing it before the write transaction keeps that short."""
    # A document's metadata is hashed once, not for each chunk.
    last: tuple[object, list[int]] = (None, [])
    prepared = []
    for item in items:
        if isinstance(item, Item):
            metadata = item.group.metadata if item.group and not item.metadata else item.metadata
            if metadata is not last[0]:
                last = metadata, metadata_codes(metadata or {})
            item = _analyse(item, last[1])
        prepared.append(item)
    return prepared


def _analyse(item: Item, of_metadata: list[int]) -> Prepared:
    text = full_text(item.context, item.text)
    names = item.context.split("\n") if item.kind == "entity" else ()
    described = describe(text, item.role, item.speaker, names)
    terms = described.terms
    tags = {*of_metadata, *(code for codes in tag_codes(item.tags) for code in codes)}
    fields = Fields(
        key=code_of(item.key),
        group=code_of(item.group.key) if item.group else 0,
        entry=item.entry or 0,
        at=item.at or 0,
        since=EARLIEST if item.since is None else item.since,
        until=LATEST if item.until is None else item.until,
        expires=LATEST if item.expires is None else item.expires,
        position=item.position,
        length=sum(terms.values()),
        speaker=described.speaker,
        importance=item.importance,
        traits=described.traits,
        kind=KINDS.index(item.kind),
    )
    body = Body("", item.context, item.role, item.speaker, item.at is not None, item.tags)
    body.details, body.parts, body.notes = item.details, item.parts, item.notes
    if item.entry is None:
        body.text, body.metadata = item.text, item.metadata
    wanted = item.embed and bool(text) and not text.isspace()
    return Prepared(
        item.key,
        item.group,
        item.hidden,
        code_of(f"{item.kind}\0{item.speaker}\0{text}") if wanted else None,
        fields,
        pack_terms(with_identifiers(terms, text, _paths_of(item), item.details.get("heading", ()))),
        struct.pack(f"<{len(tags)}q", *sorted(tags)),
        msgspec.json.encode(body),
        item.parts[0].entry if len(item.parts) > 1 else None,
    )


def _paths_of(item: Item) -> tuple[Json, ...]:
    details = item.group.details if item.group else {}
    return item.tags.get("file"), details.get("document_id"), details.get("source_uri")


def with_identifiers(
    terms: Mapping[int, int], text: str, paths: Iterable[Json], headings: Iterable[str]
) -> dict[int, int]:
    """`terms`, with those of the text's identifiers and of the first path that names a file.

    Doing this twice adds nothing more.
    """
    from threadkeep.search import identifiers  # Its patterns are slow to compile.

    named = (identifiers.file_terms(unquote(path)) for path in paths if isinstance(path, str))
    merged = dict(terms)
    ids = identifiers.text_terms(text) | identifiers.heading_terms(headings)
    for added in (ids, next(filter(None, named), ids)):
        for term, count in added.items():
            merged[term] = max(merged.get(term, 0), count)
    return merged


def unpack_terms(packed: bytes) -> dict[int, int]:
    return dict(_TERM.iter_unpack(packed))


def pack_terms(terms: Mapping[int, int]) -> bytes:
    counts: Iterable[int] = terms.values()
    if max(counts, default=0) > 255:
        counts = [min(count, 255) for count in counts]
    return b"".join(map(_TERM.pack, terms, counts))


def full_text(context: str, text: str) -> str:
    return f"{context}\n{text}" if context else text


def code_of(value: str | bytes) -> int:
    """A 64-bit hash, which stands in for a key or a tag in memory."""
    data = value.encode(errors="surrogatepass") if isinstance(value, str) else value
    return int.from_bytes(blake2b(data, digest_size=8).digest(), "little", signed=True)


def tag_codes(tags: Mapping[str, Json]) -> list[list[int]]:
    """For each tag, the codes of its values."""
    return [
        [
            code_of(_canonical(("tag", name, value)))
            for value in (given if isinstance(given, list | tuple | set | frozenset) else [given])
        ]
        for name, given in tags.items()
    ]


def metadata_codes(metadata: Mapping[str, Json]) -> list[int]:
    return [code_of(_canonical(("metadata", k, _whole(v)))) for k, v in metadata.items()]


def _whole(value: Json) -> Json:
    """Make 2.0 and 2 the same, as they are in Python."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, list | tuple):
        return [_whole(item) for item in value]
    if isinstance(value, dict):
        return {key: _whole(item) for key, item in value.items()}
    return value


def unpack_item(key: str, packed_fields: bytes, packed_body: bytes) -> Item:
    """The item that was stored, but for what has a column of its own."""
    fields, body = unpack_fields(packed_fields), decode_body(packed_body)
    return Item(
        key,
        KINDS[fields.kind],
        body.text,
        position=fields.position,
        at=fields.at if body.dated else None,
        role=body.role,
        speaker=body.speaker,
        context=body.context,
        tags=body.tags,
        metadata=body.metadata,
        details=body.details,
        since=None if fields.since == EARLIEST else fields.since,
        until=None if fields.until == LATEST else fields.until,
        expires=None if fields.expires == LATEST else fields.expires,
        importance=round(fields.importance, 6),
    )
