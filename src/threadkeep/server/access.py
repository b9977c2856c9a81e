"""Who is calling, and which data that lets a request reach."""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import Annotated, TypeAlias
from urllib.parse import unquote

from fastapi import Depends, Query, Request
from starlette.concurrency import run_in_threadpool

from threadkeep.arguments import checked
from threadkeep.errors import ConfigError, InvalidInputError
from threadkeep.scope import check_groups, check_id
from threadkeep.server.problems import Refusal
from threadkeep.server.service import Service
from threadkeep.store.app import Store
from threadkeep.store.group import Group
from threadkeep.store.session import Session
from threadkeep.store.user import ScopedView, User

CALLER = "threadkeep.caller"
"""Where the gate leaves the caller in a request's ASGI scope."""


@checked
@dataclass(frozen=True)
class Caller:
    """Who makes an HTTP request, and so which data it may reach: one `user`, or an `admin`.

    Args:
        may_approve: Lets a user approve the calls of their own runs.
        name: Who the audit says made a decision. Defaults to the user, or "admin".
        groups: Groups that the user is in besides their stored ones, if you keep membership
            elsewhere. For an admin, those of whichever user the request names.
        write_groups: Likewise, groups that they are in and may write to.
    """

    user: str | None = None
    admin: bool = False
    may_approve: bool = False
    name: str | None = None
    groups: Collection[str] = ()
    write_groups: Collection[str] = ()

    def __post_init__(self) -> None:
        # So that a user id that is None by mistake never grants everything.
        if self.admin == (self.user is not None):
            raise ConfigError("A Caller is either Caller(user_id) or Caller(admin=True).")
        if self.user is not None:
            check_id(self.user, "user id")
        check_groups(self.groups)
        check_groups(self.write_groups)

    @property
    def signature(self) -> str:
        """The name under which the audit records this caller's decisions."""
        return self.name or self.user or "admin"

    def view(self, store: Store, user: str | None = None) -> ScopedView:
        """The data of `user`. By default it is a user's own, and for an admin the app's."""
        if not self.admin and user not in (None, self.user):
            raise Refusal(403, "forbidden", "You can reach only your own data. Leave out `user`.")
        owner = self.user or user
        if owner is None:
            return store
        return store.user(owner, groups=self.groups, write_groups=self.write_groups)

    def group(self, store: Store, id: str, *, write: bool = False) -> Group:
        """A group that the caller may read, or with `write`, change."""
        group = store.group(id)
        if isinstance(user := self.view(store), User):
            if group.scope not in [joined.scope for joined in user.groups()]:
                raise Refusal(403, "forbidden", f"You are not in the group {id!r}.")
            if write and not user.may_write(id):
                raise Refusal(403, "forbidden", f"You may read the group {id!r}, not change it.")
        return group

    def require_admin(self, what: str) -> None:
        """Refuse the request with status 403 unless the caller is an admin."""
        if not self.admin:
            raise Refusal(403, "forbidden", f"Only an admin may {what}.")


Authenticate: TypeAlias = Callable[[Request], Caller | Awaitable[Caller | None] | None]


def by_token(store: Store) -> Authenticate:
    """Looks up each request's bearer token, so that revoking one takes effect at once."""
    tokens = store.tokens

    def authenticate(request: Request) -> Caller | None:
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or (token := tokens.check(secret.strip())) is None:
            return None
        name = f"token {token.id}"
        if token.user is None:
            return Caller(None, True, True, name, _groups_in(request))
        return Caller(token.user, False, token.may_approve, name, token.groups, token.write_groups)

    return authenticate


def user_named(request: Request, user: str | None) -> str | None:
    """Whom a request names: in its `user`, or in the header that any route takes."""
    in_header = header_id(request, "Threadkeep-User")
    return user if in_header is None else in_header


def acting_user(request: Request, store: Store, user: str | None = None) -> User:
    """The token's user or, for an admin, the one that the request names."""
    caller: Caller = request.scope[CALLER]
    if not isinstance(view := caller.view(store, user_named(request, user)), User):
        raise InvalidInputError(
            "With an admin's token, say whose request this is, in `user` or in the header "
            "Threadkeep-User. Or use a user's token: threadkeep tokens create --user NAME"
        )
    return view


def header_id(request: Request, name: str) -> str | None:
    """An id in a header, which is percent-encoded unless it is plain ASCII."""
    value = request.headers.get(name)
    return None if value is None else unquote(value.encode("latin-1"))


def _groups_in(request: Request) -> list[str]:
    """With an admin's token, a backend can say which groups its user is in."""
    ids = ",".join(request.headers.getlist("threadkeep-groups")).split(",")
    return [unquote(id.strip()) for id in ids if id.strip()]


# These are async because FastAPI would send plain functions to its small pool.


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _caller(request: Request) -> Caller:
    caller: Caller = request.scope[CALLER]
    return caller


Serving = Annotated[Service, Depends(_service)]
Who = Annotated[Caller, Depends(_caller)]
_WHOSE = "Whose data. Defaults to a user's own, and for an admin to the app's."


async def _user_id(
    request: Request, user: Annotated[str | None, Query(description=_WHOSE)] = None
) -> str | None:
    return user_named(request, user)


UserId = Annotated[str | None, Depends(_user_id)]


async def _admin(caller: Who) -> None:
    caller.require_admin("do this")


ADMIN_ONLY = [Depends(_admin)]
"""The `dependencies` of a route that only an admin may call."""


async def _view(service: Serving, caller: Who, user: UserId = None) -> ScopedView:
    return caller.view(service.store, user)


View = Annotated[ScopedView, Depends(_view)]
GroupId = Annotated[str | None, Query(description="A group's data, instead of a user's.")]


def _owner(*, write: bool) -> Callable[..., Awaitable[ScopedView | Group]]:
    async def owner(
        service: Serving, caller: Who, user: UserId = None, group: GroupId = None
    ) -> ScopedView | Group:
        if group is None:
            return caller.view(service.store, user)
        if user is not None:
            raise InvalidInputError("Give either `user` or `group`, not both.")
        return await run_in_threadpool(caller.group, service.store, group, write=write)

    return owner


Readable = Annotated[ScopedView | Group, Depends(_owner(write=False))]
"""Whose facts and documents a request reads: a `View`, or a group that the caller is in."""
Writable = Annotated[ScopedView | Group, Depends(_owner(write=True))]
"""Likewise, whose it changes."""


async def _session(view: View, session_id: str) -> Session:
    return view.session(session_id)


Conversation = Annotated[Session, Depends(_session)]
