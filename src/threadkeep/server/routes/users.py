"""The server itself, its users and their tokens."""

from typing import Annotated, Literal

from fastapi import APIRouter
from msgspec import Struct
from pydantic import Field
from starlette.responses import Response

from threadkeep.server import downloads, shapes
from threadkeep.server.access import ADMIN_ONLY, Serving, Who
from threadkeep.server.parameters import BYTES, PAGE, After, Body, Limit, Words
from threadkeep.server.problems import existing
from threadkeep.server.records import RecordRoute
from threadkeep.server.shapes import Listing
from threadkeep.store.finding import filtered
from threadkeep.store.tokens import NewToken, TokenInfo
from threadkeep.store.transfer.catalogue import has_data

router = APIRouter(prefix="/api", tags=["users"], route_class=RecordRoute)


class Health(Struct, frozen=True):
    status: Literal["ok"]


class Identity(Struct, frozen=True):
    """Who is calling, and the agents that they can talk to."""

    user: str | None
    admin: bool
    may_approve: bool
    agents: list[str]
    has_embedder: bool
    """Whether a search can go by meaning."""


class UserInfo(Struct, frozen=True):
    id: str


class TokenRequest(Body):
    user: str
    label: str | None = None
    may_approve: bool | None = None
    expires_in: Annotated[float, Field(gt=0)] | None = None
    """In seconds. By default it lasts until it is revoked."""
    groups: list[str] = Field(default_factory=list)
    """Groups that the user is in while they use it, besides their stored ones."""
    write_groups: list[str] = Field(default_factory=list)
    """Likewise, groups that they are in and may write to."""


@router.get("/health", openapi_extra={"security": []})
def get_health(service: Serving) -> Health:
    """Whether the server takes turns and reaches its database. It needs no token."""
    service.check_open()
    with service.store._resources.db.read() as tx:
        tx.value("SELECT 1")
    return Health("ok")


@router.get("/me")
async def get_identity(service: Serving, caller: Who) -> Identity:
    """Who your credentials say that you are."""
    may_approve = caller.admin or caller.may_approve
    has_embedder = service.store._resources.index.embedder is not None
    return Identity(caller.user, caller.admin, may_approve, list(service.agents), has_embedder)


@router.get("/users", dependencies=ADMIN_ONLY)
def list_users(
    service: Serving, q: Words = "", limit: Limit = PAGE, after: After = None
) -> Listing[UserInfo]:
    """The users who have any data, by id."""
    page = filtered(service.store.users, lambda user: [user.id], q, limit, after)
    return shapes.listing_as(page, lambda user: UserInfo(user.id))


@router.get("/user", dependencies=ADMIN_ONLY)
def get_user(service: Serving, user: str) -> UserInfo:
    """A user, or a 404 if nothing is stored of them."""
    scope = service.store.user(user).scope
    with service.store._resources.db.read() as tx:
        existing(has_data(tx, scope, mentions=True), f"user {user!r}")
    return UserInfo(user)


@router.get(
    "/user/export", dependencies=ADMIN_ONLY, response_class=Response, responses={200: BYTES}
)
def export_user(service: Serving, user: str) -> Response:
    """Everything that a user has, as a zip file."""
    get_user(service, user)
    return downloads.written_by(service.store.user(user).export, f"{user}.zip")


@router.delete("/user", dependencies=ADMIN_ONLY, status_code=204)
def erase_user(service: Serving, user: str) -> None:
    """Remove everything that a user has, for good, and their tokens."""
    tokens = service.store.tokens.list(user, limit=1)
    existing(service.store.user(user).erase() or tokens, f"user {user!r}")


@router.get("/tokens", dependencies=ADMIN_ONLY)
def list_tokens(
    service: Serving, user: str | None = None, limit: Limit = PAGE, after: After = None
) -> Listing[TokenInfo]:
    """All tokens or one user's, without their secrets."""
    return shapes.listing(service.store.tokens.list(user, limit=limit, after=after))


@router.post("/tokens", dependencies=ADMIN_ONLY)
def create_token(service: Serving, body: TokenRequest) -> NewToken:
    """Make a user's token. An admin's is made only on the command line."""
    return service.store.tokens.create(
        body.user,
        label=body.label,
        may_approve=bool(body.may_approve),
        expires_in=body.expires_in,
        groups=body.groups,
        write_groups=body.write_groups,
    )


@router.delete("/tokens/{token_id}", dependencies=ADMIN_ONLY)
def revoke_token(service: Serving, token_id: str) -> TokenInfo:
    """Refuse a token from its next request on."""
    return service.store.tokens.revoke(token_id)
