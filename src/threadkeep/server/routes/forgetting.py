"""Forgetting a statement, and undoing what was forgotten."""

from fastapi import APIRouter
from msgspec.structs import replace

from threadkeep.memory import ForgetPreview, Forgetting, Forgotten
from threadkeep.server import shapes
from threadkeep.server.access import View, Who, Writable
from threadkeep.server.parameters import PAGE, After, Body, Limit
from threadkeep.server.records import RecordRoute
from threadkeep.server.shapes import Listing

router = APIRouter(prefix="/api", tags=["memory"], route_class=RecordRoute)


class Statement(Body):
    ref: str
    """That of a statement or a turn, from the profile or a search."""


@router.post("/memory/forget")
def forget_statement(view: View, body: Statement) -> Forgotten:
    """Take something that the user said out of recall, with the answers that repeated it."""
    return view.memory.forget(body.ref)


@router.get("/memory/forget/preview")
def preview_forget(owner: Writable, caller: Who, id: str) -> ForgetPreview:
    """What forgetting the fact with this id, or the statement with this ref, would take."""
    plan = owner.memory.preview_forget(id)
    if caller.admin:
        return plan
    # A group's fact may have been repeated to other users too.
    seen = (each for each in plan.messages if each.user == caller.user and each.role != "system")
    return replace(plan, messages=tuple(seen))


@router.get("/memory/forgettings")
def list_forgettings(view: View, limit: Limit = PAGE, after: After = None) -> Listing[Forgetting]:
    """What has been taken out of recall and can be brought back, the latest first."""
    return shapes.listing(view.memory.forgettings(limit=limit, after=after))


@router.post("/memory/forgettings/{forgetting_id}/undo", status_code=204)
def undo_forgetting(view: View, forgetting_id: str) -> None:
    """Bring back its messages and facts."""
    view.memory.unforget(forgetting_id)
