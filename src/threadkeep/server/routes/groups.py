"""Groups and their members. A group's facts and documents are reached with `?group=`."""

from fastapi import APIRouter
from msgspec import Struct
from starlette.responses import Response

from threadkeep.pages import Page
from threadkeep.server import downloads, shapes
from threadkeep.server.access import ADMIN_ONLY, Serving, View
from threadkeep.server.parameters import BYTES, PAGE, After, Body, Limit, Words
from threadkeep.server.problems import existing
from threadkeep.server.records import RecordRoute
from threadkeep.server.shapes import Listing
from threadkeep.store.finding import filtered
from threadkeep.store.group import Member
from threadkeep.store.transfer.catalogue import has_data
from threadkeep.store.user import User

router = APIRouter(prefix="/api", tags=["groups"], route_class=RecordRoute)


class GroupInfo(Struct, frozen=True):
    """A group, and whether the user may change its facts and documents. An admin always may."""

    id: str
    may_write: bool


class Membership(Body):
    user: str
    may_write: bool | None = None
    """Lets them change the group's facts and documents. By default they only read."""


@router.get("/groups")
def list_groups(
    view: View, q: Words = "", limit: Limit = PAGE, after: After = None
) -> Listing[GroupInfo]:
    """A user's groups, on one page. For an admin who names no user, all of them."""
    if isinstance(view, User):
        page = filtered(lambda **_: Page(view.groups()), lambda g: [g.id], q, limit, None)
        return shapes.listing_as(page, lambda group: GroupInfo(group.id, view.may_write(group.id)))
    page = filtered(view.store.groups, lambda group: [group.id], q, limit, after)
    return shapes.listing_as(page, lambda group: GroupInfo(group.id, True))


@router.get("/group/members", dependencies=ADMIN_ONLY)
def list_members(
    service: Serving, group: str, q: Words = "", limit: Limit = PAGE, after: After = None
) -> Listing[Member]:
    """A group's members, by id."""
    members = service.store.group(group).members
    return shapes.listing(filtered(members, lambda member: [member.id], q, limit, after))


@router.put("/group/members", dependencies=ADMIN_ONLY)
def add_member(service: Serving, group: str, body: Membership) -> Member:
    """Make a user a member, or set whether a member may write."""
    return service.store.group(group).add(body.user, may_write=bool(body.may_write))


@router.delete("/group/members", dependencies=ADMIN_ONLY, status_code=204)
def remove_member(service: Serving, group: str, user: str) -> None:
    """End a membership. What the user's sessions have quoted of the group is withdrawn."""
    existing(service.store.group(group).remove(user), f"member {user!r} of {group!r}")


@router.get(
    "/group/export", dependencies=ADMIN_ONLY, response_class=Response, responses={200: BYTES}
)
def export_group(service: Serving, group: str) -> Response:
    """A group's facts, documents and members, as a zip file."""
    owner = service.store.group(group)
    with service.store._resources.db.read() as tx:
        existing(has_data(tx, owner.scope), f"group {group!r}")
    return downloads.written_by(owner.export, f"{group}.zip")


@router.delete("/group", dependencies=ADMIN_ONLY, status_code=204)
def erase_group(service: Serving, group: str) -> None:
    """Remove a group's facts, documents and memberships, for good."""
    existing(service.store.group(group).erase(), f"group {group!r}")
