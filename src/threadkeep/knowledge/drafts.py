"""Gets a document ready to be stored: all the slow work, before any transaction."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from hashlib import sha256
from itertools import islice
from typing import TypedDict

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from threadkeep import limits
from threadkeep.errors import EmbedderError, InvalidInputError
from threadkeep.models.embedders.base import Embedder
from threadkeep.parsers import Parsed
from threadkeep.parsers.chunks import Chunk, TokenLimit, cut
from threadkeep.parsers.formats import refusal
from threadkeep.parsers.markdown import LONGEST_TITLE, headings_of
from threadkeep.scope import check_id
from threadkeep.values import Json, check_count, clean_text, encode_metadata, to_micros

DEFAULT_NAMESPACE = "default"
_SMALLEST_USUAL_LIMIT = 250


class AddOptions(TypedDict, total=False):
    """The options of every way to add a document. `Knowledge` explains them."""

    namespace: str
    metadata: dict[str, Json] | None
    expires_at: datetime | None
    source_uri: str | None
    title: str | None
    expected_version: int | None
    command_id: str | None
    wait: bool


class Options(Struct, frozen=True):
    """`AddOptions`, checked."""

    namespace: str
    metadata: dict[str, Json]
    expires: int | None
    source_uri: str | None
    title: str | None
    expected_version: int | None
    command_id: str | None
    wait: bool

    @classmethod
    def check(cls, given: AddOptions) -> "Options":
        if unknown := given.keys() - AddOptions.__annotations__.keys():
            known = ", ".join(AddOptions.__annotations__)
            raise InvalidInputError(f"Unknown option {min(unknown)!r}. The options are: {known}.")
        expires, expected = given.get("expires_at"), given.get("expected_version")
        command_id = given.get("command_id")
        return cls(
            check_id(given.get("namespace", DEFAULT_NAMESPACE), "namespace"),
            msgspec.json.decode(encode_metadata(given.get("metadata"))),
            None if expires is None else to_micros(expires),
            _label(given.get("source_uri"), "The source URI"),
            _label(given.get("title"), "The title"),
            None if expected is None else check_count(expected, "expected_version"),
            None if command_id is None else check_id(command_id, "command id"),
            bool(given.get("wait", True)),
        )

    def fingerprint(self, *source: object) -> str:
        """A hash of `source` and of the options that are stored with it."""
        return hash_of(source, self.metadata, self.expires, self.source_uri, self.title)


class Body(Struct, frozen=True):
    """All that a version holds."""

    text: bytes
    digest: str
    content: str
    title: str | None
    metadata: dict[str, Json]
    pages: int
    chunks: list[Chunk]
    warnings: tuple[str, ...]


class Draft(Struct):
    """A request to store a document. It needs no `body` if its fingerprint is the stored one."""

    name: str
    options: Options
    fingerprint: str
    read: Callable[[], Parsed]
    size: int
    """How much memory `read` keeps hold of."""
    filename: str | None = None
    """By which a question can name it."""
    source: tuple[object, ...] = ()
    """What its fingerprint was made of, beside the options."""
    stamp: str | None = None
    file_hash: str | None = None
    """That of its bytes, if it is one of a project's files."""
    moved_from: str | None = None
    """The fingerprint that it would have where its file last was."""
    body: Body | None = None


def hash_of(*values: object) -> str:
    return sha256(msgspec.json.encode(values, order="sorted")).hexdigest()[:32]


def make_body(draft: Draft, limit: TokenLimit | None) -> Body:
    name, options, parsed = draft.name, draft.options, draft.read()
    metadata = {**parsed.metadata, **options.metadata}
    limits.check("The metadata", len(msgspec.json.encode(metadata)), limits.METADATA_BYTES)
    title = options.title or _title_of(parsed, metadata)
    text = parsed.text.encode()
    digest = sha256(text).hexdigest()
    parts = [replace(part, numbers=list(part.numbers)) for part in parsed.parts]
    content = options.fingerprint(digest, metadata, parsed.pages, parsed.headings, *parts)
    chunks = list(islice(cut(parsed, title, limit), limits.DOCUMENT_CHUNKS + 1))
    if len(chunks) > limits.DOCUMENT_CHUNKS:
        raise refusal(
            name, f"it is past the limit of {limits.DOCUMENT_CHUNKS:,} chunks.", "too_large"
        )
    warnings = tuple(parsed.warnings) if chunks else ("It holds no text.",)
    return Body(text, digest, content, title, metadata, len(parsed.pages), chunks, warnings)


def token_limit(embedder: Embedder | None) -> TokenLimit | None:
    if embedder is None:
        return None
    try:
        return TokenLimit(embedder.max_tokens, embedder.count_tokens)
    except EmbedderError:  # The model cannot be fetched now, which must not stop an ingest.
        return TokenLimit(_SMALLEST_USUAL_LIMIT, partial(Embedder.count_tokens, embedder))


def _title_of(parsed: Parsed, metadata: dict[str, Json]) -> str | None:
    """The title in the metadata, or else a top heading that opens the document."""
    if isinstance(title := metadata.get("title"), str) and title.strip():
        return title.strip()[:LONGEST_TITLE]
    headings = headings_of(parsed)
    first = next(headings, None)
    if first and first.start == 0 and all(other.level > first.level for other in headings):
        return first.title
    return None


def _label(value: str | None, what: str) -> str | None:
    if value is None:
        return None
    label = clean_text(value, what)
    limits.check(what, len(label), 8 * limits.KB, "characters")
    return label
