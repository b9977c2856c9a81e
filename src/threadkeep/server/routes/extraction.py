"""The facts that a model proposes from a user's messages."""

from fastapi import APIRouter
from msgspec import Struct

from threadkeep.agent.config import extractor_of
from threadkeep.memory import Extraction
from threadkeep.server import shapes
from threadkeep.server.access import ADMIN_ONLY, Serving, View
from threadkeep.server.parameters import PAGE, After, Limit
from threadkeep.server.records import RecordRoute
from threadkeep.server.shapes import Listing

router = APIRouter(prefix="/api", tags=["memory"], route_class=RecordRoute)


class Extracted(Struct, frozen=True):
    receipts: int


@router.get("/memory/extractions")
def list_extractions(view: View, limit: Limit = PAGE, after: After = None) -> Listing[Extraction]:
    """The receipts of extraction, the latest first."""
    return shapes.listing(view.memory.extractions(limit=limit, after=after))


@router.post("/memory/extractions", dependencies=ADMIN_ONLY)
async def extract_history(service: Serving, user: str, agent: str | None = None) -> Extracted:
    """Have an agent's extractor read what was appended to a user's sessions, or imported."""
    return Extracted(await extractor_of(service.agent(agent)).aread(service.store.user(user)))
