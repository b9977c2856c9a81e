"""The stored form of an item. Numbers are packed, so that a block of rows loads as arrays."""

import struct
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from typing import NamedTuple, get_args

import msgspec
from msgspec import Struct, field

from threadkeep.hits import Kind
from threadkeep.search.records import Group, Item
from threadkeep.values import Json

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
    from threadkeep.search.ranking import describe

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
    body.details = item.details
    if item.entry is None:
        body.text, body.metadata = item.text, item.metadata
    wanted = item.embed and bool(text) and not text.isspace()
    return Prepared(
        item.key,
        item.group,
        item.hidden,
        code_of(f"{item.kind}\0{item.speaker}\0{text}") if wanted else None,
        fields,
        _pack_terms(terms),
        struct.pack(f"<{len(tags)}q", *sorted(tags)),
        msgspec.json.encode(body),
    )


def _pack_terms(terms: Mapping[int, int]) -> bytes:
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
