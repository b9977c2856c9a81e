"""Documents. A client sends their bytes or their text: nothing here takes a path."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import AwareDatetime

from threadkeep.knowledge import Document, Receipt
from threadkeep.knowledge.drafts import DEFAULT_NAMESPACE
from threadkeep.server import shapes
from threadkeep.server.access import Readable, Who, Writable
from threadkeep.server.parameters import (
    BYTES,
    PAGE,
    After,
    Body,
    IdempotencyKey,
    Limit,
    Upload,
    Version,
)
from threadkeep.server.problems import existing
from threadkeep.server.records import RecordRoute
from threadkeep.server.routes.search import Search
from threadkeep.server.shapes import Found, Listing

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
    owner: Readable, namespace: str | None = None, limit: Limit = PAGE, after: After = None
) -> Listing[Document]:
    """Documents by id, without their text."""
    page = owner.knowledge.list(namespace=namespace, limit=limit, after=after)
    return shapes.listing_as(page, shapes.document)


@router.post("/documents")
def add_document(owner: Writable, body: NewDocument, command_id: IdempotencyKey = None) -> Receipt:
    """Add text as a document, or as a new version of one."""
    given = {name: value for name, value in body.given().items() if value is not None}
    return owner.knowledge.add_text(**given, command_id=command_id)


@router.post("/documents/upload", openapi_extra={"requestBody": BYTES})
def upload_document(
    owner: Writable,
    data: Upload,
    filename: Annotated[str, Query(description="Says what type it is, and is the default id.")],
    id: str | None = None,
    namespace: str = DEFAULT_NAMESPACE,
    command_id: IdempotencyKey = None,
) -> Receipt:
    """Add the file whose bytes are the request's body."""
    return owner.knowledge.add_bytes(
        data, filename=filename, id=id, namespace=namespace, command_id=command_id
    )


@router.get("/document")
def get_document(
    owner: Readable, id: str, namespace: str = DEFAULT_NAMESPACE, version: Version = None
) -> Document:
    """A document with its text."""
    stored = owner.knowledge.get(id, version, namespace=namespace)
    return shapes.document(existing(stored, f"document {id!r}"))


@router.get("/document/versions")
def list_document_versions(
    owner: Readable, id: str, namespace: str = DEFAULT_NAMESPACE
) -> list[Document]:
    """Every version of a document, oldest first."""
    versions = existing(owner.knowledge.versions(id, namespace=namespace), f"document {id!r}")
    return [shapes.document(version) for version in versions]


@router.delete("/document", status_code=204)
def delete_document(
    owner: Writable, id: str, namespace: str = DEFAULT_NAMESPACE, erase: bool = False
) -> None:
    """Take it out of search. With `erase`, remove every version for good, also from old runs."""
    found = (owner.knowledge.erase if erase else owner.knowledge.delete)(id, namespace=namespace)
    existing(found, f"document {id!r}")
