"""Who is calling, and which data that lets a request reach."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, TypeAlias

from fastapi import Depends, Query, Request

from threadkeep.errors import ConfigError
from threadkeep.scope import check_id
from threadkeep.server.problems import Refusal
from threadkeep.server.service import Service
from threadkeep.store.app import Store
from threadkeep.store.session import Session
from threadkeep.store.user import ScopedView

CALLER = "threadkeep.caller"
"""Where the gate leaves the caller in a request's ASGI scope."""


@dataclass(frozen=True)
class Caller:
    """One `user`, or an `admin`.

    Args:
        may_approve: Lets a user approve the calls of their own runs.
        name: Who the audit says made a decision. Defaults to the user, or "admin".
    """

    user: str | None = None
    admin: bool = False
    may_approve: bool = False
    name: str | None = None

    def __post_init__(self) -> None:
        # So that a user id that is None by mistake never grants everything.
        if self.admin == (self.user is not None):
            raise ConfigError("A Caller is either Caller(user_id) or Caller(admin=True).")
        if self.user is not None:
            check_id(self.user, "user id")

    @property
    def signature(self) -> str:
        return self.name or self.user or "admin"

    def view(self, store: Store, user: str | None = None) -> ScopedView:
        """The data of `user`. By default it is a user's own, and for an admin the app's."""
        if not self.admin and user not in (None, self.user):
            raise Refusal(403, "forbidden", "You can reach only your own data. Leave out `user`.")
        owner = self.user or user
        return store if owner is None else store.user(owner)

    def require_admin(self, what: str) -> None:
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
        return Caller(token.user, token.user is None, token.may_approve, f"token {token.id}")

    return authenticate


# These do no I/O. They are async because FastAPI would send plain functions to its small pool.


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _caller(request: Request) -> Caller:
    caller: Caller = request.scope[CALLER]
    return caller


Serving = Annotated[Service, Depends(_service)]
Who = Annotated[Caller, Depends(_caller)]
UserId = Annotated[
    str | None,
    Query(description="Whose data. Defaults to a user's own, and for an admin to the app's."),
]


async def _admin(caller: Who) -> None:
    caller.require_admin("do this")


ADMIN_ONLY = [Depends(_admin)]
"""The `dependencies` of a route that only an admin may call."""


async def _view(service: Serving, caller: Who, user: UserId = None) -> ScopedView:
    return caller.view(service.store, user)


View = Annotated[ScopedView, Depends(_view)]


async def _session(view: View, session_id: str) -> Session:
    return view.session(session_id)


Conversation = Annotated[Session, Depends(_session)]
