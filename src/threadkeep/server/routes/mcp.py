"""MCP over HTTP. It keeps no session of the protocol's, so any server answers any request."""

from contextvars import ContextVar
from functools import cache, partial
from typing import TYPE_CHECKING

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from threadkeep.server import shapes
from threadkeep.server.access import CALLER, Caller, acting_user
from threadkeep.store.app import Store

if TYPE_CHECKING:
    from mcp.server.mcpserver import MCPServer

    from threadkeep.integrations.mcp import Access

_access: ContextVar["Access"] = ContextVar("access")


class McpEndpoint:
    """The ASGI app at /mcp. `?project=` names a group, and for an admin `?user=` a user."""

    def __init__(self, store: Store, max_body_bytes: int) -> None:
        self._store, self._max_body_bytes = store, max_body_bytes
        self._server = cache(_server)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        server, access = await run_in_threadpool(self._prepare, Request(scope))
        from mcp.server.transport_security import TransportSecuritySettings

        _access.set(access)
        # A manager runs once. One for each request needs no lifespan, which a mounted app may lack.
        server.streamable_http_app(
            stateless_http=True,
            json_response=True,
            max_request_body_size=self._max_body_bytes,
            # The gate has checked the host and the origin.
            transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),
        )
        manager = server.session_manager
        async with manager.run():
            await manager.handle_request(scope, receive, send)

    def _prepare(self, request: Request) -> tuple["MCPServer", "Access"]:
        """On a thread: the SDK takes most of a second to load."""
        from threadkeep.integrations.mcp import Access

        caller: Caller = request.scope[CALLER]
        project = request.query_params.get("project")
        user = acting_user(request, self._store, request.query_params.get("user"))
        group = None if project is None else caller.group(self._store, project)
        if caller.admin and project is not None:
            user = self._store.user(user.id, write_groups=[project])
        show = partial(shapes.hit, caller=caller), partial(shapes.document, caller=caller)
        access = Access(user, group, caller.admin, *show)
        return self._server(group is not None), access


def _server(in_project: bool) -> "MCPServer":
    from threadkeep.integrations.mcp import server_for

    return server_for(_access.get, in_project=in_project)
