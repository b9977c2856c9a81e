"""Documents. A client sends their bytes or their text: nothing here takes a path."""

from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query
from msgspec.structs import replace
from pydantic import AwareDatetime

from threadkeep.knowledge import Document, Receipt
from threadkeep.knowledge.drafts import DEFAULT_NAMESPACE, AddOptions
from threadkeep.parsers import parse
from threadkeep.server import shapes
from threadkeep.server.access import Caller, Readable, Who, Writable
from threadkeep.server.parameters import (
    BYTES,
    PAGE,
    After,
    Body,
    IdempotencyKey,
    Limit,
    Upload,
    Version,
    Words,
)
from threadkeep.server.problems import existing
from threadkeep.server.records import RecordRoute
from threadkeep.server.routes.search import Search
from threadkeep.server.shapes import Found, Listing
from threadkeep.store.finding import filtered
from threadkeep.store.group import Group
from threadkeep.store.user import ScopedView

router = APIRouter(prefix="/api", tags=["documents"], route_class=RecordRoute)


class NewDocument(Body):
    text: str
    """Plain text or Markdown."""
    id: str | None = None
    namespace: str | None = None
    title: str | None = None
    source_uri: str | None = None
    """What citations show. It is never fetched."""
    metadata: dict[str, Any] | None = None
    expires_at: AwareDatetime | None = None
    expected_version: int | None = None


class DocumentSearch(Search):
    namespace: list[str] | None = None
    ids: list[str] | None = None
    where: dict[str, Any] | None = None
    """A filter on a document's metadata, such as {"year": {"$gte": 2024}}."""


@router.post("/documents/search")
def search_documents(owner: Readable, caller: Who, body: DocumentSearch) -> Found:
    """The passages that best match."""
    return body.run(owner.knowledge.search, caller)


@router.get("/documents")
def list_documents(
    owner: Readable,
    caller: Who,
    namespace: str | None = None,
    q: Words = "",
    limit: Limit = PAGE,
    after: After = None,
) -> Listing[Document]:
    """Documents by id, without their text. `q` is looked for in their ids and titles."""
    fetch = partial(owner.knowledge.list, namespace=namespace)
    page = filtered(fetch, lambda d: [shapes.document_id(d.id, caller), d.title], q, limit, after)
    return shapes.listing_as(page, partial(shapes.document, caller=caller))


@router.post("/documents")
def add_document(
    owner: Writable, caller: Who, body: NewDocument, command_id: IdempotencyKey = None
) -> Receipt:
    """Add text as a document, or as a new version of one."""
    given = {name: value for name, value in body.given().items() if value is not None}
    if body.id is not None:
        given["id"] = _real_id(owner, caller, body.id, body.namespace or DEFAULT_NAMESPACE)
    return _shown(owner.knowledge.add_text(**given, command_id=command_id), caller, body.id)


@router.post("/documents/upload", openapi_extra={"requestBody": BYTES})
def upload_document(
    owner: Writable,
    caller: Who,
    data: Upload,
    filename: Annotated[str, Query(description="Says what type it is, and is the default id.")],
    id: str | None = None,
    namespace: str = DEFAULT_NAMESPACE,
    keep: Annotated[
        bool, Query(description="Keep the last version's expiry, and metadata that the file lacks.")
    ] = False,
    command_id: IdempotencyKey = None,
) -> Receipt:
    """Add the file whose bytes are the request's body."""
    real_id = id and _real_id(owner, caller, id, namespace)
    options = AddOptions(namespace=namespace, command_id=command_id)
    if keep and (last := owner.knowledge.get(real_id or filename, namespace=namespace)):
        options |= _kept(last, data, filename)
    receipt = owner.knowledge.add_bytes(data, filename=filename, id=real_id, **options)
    return _shown(receipt, caller, id or filename)


@router.get("/document")
def get_document(
    owner: Readable,
    caller: Who,
    id: str,
    namespace: str = DEFAULT_NAMESPACE,
    version: Version = None,
) -> Document:
    """A document with its text."""
    stored = owner.knowledge.get(
        _real_id(owner, caller, id, namespace), version, namespace=namespace
    )
    return shapes.document(existing(stored, f"document {id!r}"), caller)


@router.get("/document/versions")
def list_document_versions(
    owner: Readable, caller: Who, id: str, namespace: str = DEFAULT_NAMESPACE
) -> list[Document]:
    """Every version of a document, oldest first."""
    versions = owner.knowledge.versions(_real_id(owner, caller, id, namespace), namespace=namespace)
    return [shapes.document(each, caller) for each in existing(versions, f"document {id!r}")]


@router.delete("/document", status_code=204)
def delete_document(
    owner: Writable, caller: Who, id: str, namespace: str = DEFAULT_NAMESPACE, erase: bool = False
) -> None:
    """Take it out of search. With `erase`, remove every version for good, also from old runs."""
    remove = owner.knowledge.erase if erase else owner.knowledge.delete
    existing(
        remove(_real_id(owner, caller, id, namespace), namespace=namespace), f"document {id!r}"
    )


def _kept(last: Document, data: bytes, filename: str) -> AddOptions:
    """What a corrected file takes over. Its own title and front matter come first."""
    metadata = {key: value for key, value in last.metadata.items() if key != "title"}
    own = parse(data, filename).metadata if metadata else {}
    expired = last.expires_at is not None and last.expires_at <= datetime.now(UTC)
    return AddOptions(
        metadata={key: value for key, value in metadata.items() if key not in own},
        expires_at=None if expired else last.expires_at,
    )


def _real_id(owner: ScopedView | Group, caller: Caller, id: str, namespace: str) -> str:
    """The id that `shapes.document_id` gave a stand-in for."""
    listed = owner.knowledge.list(namespace=namespace) if id.startswith(shapes.STAND_IN) else ()
    return next((each.id for each in listed if shapes.document_id(each.id, caller) == id), id)


def _shown(receipt: Receipt, caller: Caller, given: str | None) -> Receipt:
    """An upload may have become a version of a file that the host added."""
    return (
        receipt
        if receipt.id == given
        else replace(receipt, id=shapes.document_id(receipt.id, caller))
    )
