"""What every request passes: host, origin, authentication, its share and its body's limits."""

import asyncio
import inspect
import re
import time
from collections.abc import Collection

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from threadkeep.aio import awaitable, resolve
from threadkeep.errors import ConfigError
from threadkeep.server.access import CALLER, Authenticate, Caller
from threadkeep.server.bodies import BodyReader
from threadkeep.server.problems import Refusal, refusal_for, route_path
from threadkeep.server.service import Service
from threadkeep.server.shares import TICKET

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]
# Only a name can be rebound to this machine by someone else's DNS. An address cannot.
_NOT_REBINDABLE = re.compile(r"localhost|[0-9]+(\.[0-9]+){3}|\[[0-9a-f:.]+\]")
_GUARDED = re.compile(r"/(api|v1|mcp|metrics)(/|$)")
# What needs no token has no share to charge, so it is spaced out: 100 a second, or 0.25 s late.
_ANONYMOUS_SECONDS, _ANONYMOUS_BURST, _ANONYMOUS_LONGEST_PAUSE = 0.01, 1.0, 0.25


class Gate:
    """ASGI middleware. It also adds the security headers, and gives any error its shape."""

    def __init__(
        self,
        app: ASGIApp,
        *,
        service: Service,
        authenticate: Authenticate,
        hosts: Collection[str],
        origins: Collection[str],
        max_body_bytes: int,
    ) -> None:
        self._app, self._service, self._max_body_bytes = app, service, max_body_bytes
        self._hosts, self._origins = {host.lower() for host in hosts}, origins
        self._authenticate: Authenticate = authenticate
        self._next_anonymous = 0.0
        if not inspect.iscoroutinefunction(authenticate):
            self._authenticate = awaitable(lambda request: resolve(authenticate(request)))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started = False

        async def send_guarded(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                message["headers"] = [*message.get("headers", ()), *_HEADERS]
                if TICKET in scope:
                    scope[TICKET].rest()
            await send(message)

        try:
            self._service.start()  # A mounted app is not told of its host's startup.
            await self._serve(Request(scope), receive, send_guarded)
        except ClientDisconnect:
            pass
        except Exception as error:
            if started:
                raise
            await refusal_for(error).response(scope)(scope, receive, send_guarded)

    async def _serve(self, request: Request, receive: Receive, send: Send) -> None:
        scope, caller, shares = request.scope, None, self._service.shares
        try:
            caller = await self._identify(request)
        finally:
            if caller is None:
                await self._space_out()
        if caller is None:
            await self._app(scope, receive, send)
            return
        async with shares.admit(caller.user) as ticket:
            scope[CALLER], scope[TICKET] = caller, ticket

            def check_size(size: int) -> None:
                if size > self._max_body_bytes:
                    message = (
                        f"The body is larger than the limit of {self._max_body_bytes:,} bytes."
                    )
                    raise Refusal(413, "limit", message)
                shares.hold(ticket, size)

            if (length := request.headers.get("content-length", "")).isdecimal():
                check_size(int(length))
            await self._app(scope, BodyReader(scope, receive, check_size), send)

    async def _identify(self, request: Request) -> Caller | None:
        """The caller, or None for a path that needs none."""
        if (path := route_path(request.scope)) == "/api/health":
            return None
        self._check_host(request.headers.get("host", "").lower())
        if not _GUARDED.match(path):
            return None
        self._check_origin(request)
        caller = self._authenticate(request)
        if (found := await caller if inspect.isawaitable(caller) else caller) is None:
            message = "Send valid credentials, such as `Authorization: Bearer TOKEN`."
            raise Refusal(401, "unauthorized", message)
        if not isinstance(found, Caller):
            raise ConfigError("`authenticate` must return a Caller, or None to refuse.")
        return found

    async def _space_out(self) -> None:
        now = time.monotonic()
        due = max(self._next_anonymous, now - _ANONYMOUS_BURST) + _ANONYMOUS_SECONDS
        self._next_anonymous = min(due, now + _ANONYMOUS_LONGEST_PAUSE)
        if due > now:
            await asyncio.sleep(self._next_anonymous - now)

    def _check_host(self, host: str) -> None:
        name = re.sub(r":[0-9]*$", "", host)
        if not (_NOT_REBINDABLE.fullmatch(name) or self._hosts & {name, "*"}):
            message = (
                f"This server does not answer to {name!r}. Add it with --allow-host or hosts=."
            )
            raise Refusal(403, "unknown_host", message)

    def _check_origin(self, request: Request) -> None:
        """Other sites must not use the cookies that a host's own authentication may rely on."""
        origin, site = request.headers.get("origin"), request.headers.get("sec-fetch-site")
        if origin in self._origins or site in ("same-origin", "none"):
            return
        if site or (origin and origin.partition("://")[2] != request.headers.get("host")):
            message = "Other sites may not call this API. Add one with --allow-origin or origins=."
            raise Refusal(403, "cross_origin", message)
