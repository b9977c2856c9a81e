"""Puts the application together."""

from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager
from datetime import timedelta
from functools import cache, partial
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.utils import get_openapi
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import FileResponse, Response
from starlette.routing import Route
from starlette.staticfiles import StaticFiles

from threadkeep import limits
from threadkeep.agent.agent import Agent
from threadkeep.agent.config import Project
from threadkeep.arguments import checked
from threadkeep.errors import ConfigError
from threadkeep.metrics import Metrics
from threadkeep.server.access import Authenticate, by_token
from threadkeep.server.gate import Gate
from threadkeep.server.problems import ErrorBody, refusal_for
from threadkeep.server.records import RecordRoute, describe_records
from threadkeep.server.routes import (
    artifacts,
    chat,
    documents,
    expiry,
    extraction,
    forgetting,
    groups,
    memory,
    openai,
    runs,
    sessions,
    transcripts,
    usage,
    users,
)
from threadkeep.server.routes.mcp import McpEndpoint
from threadkeep.server.service import Service
from threadkeep.server.streams import ChatEvent
from threadkeep.values import check_count, check_seconds

_ROUTERS = [
    chat.router,
    users.router,
    groups.router,
    usage.router,
    sessions.router,
    runs.router,
    memory.router,
    transcripts.router,
    openai.router,
    extraction.router,
    forgetting.router,
    expiry.router,
    documents.router,
    artifacts.router,
]
_INSPECTOR = Path(__file__).with_name("inspector")


@checked
def create_app(
    agents: Project | Agent | Iterable[Agent],
    *,
    authenticate: Authenticate | None = None,
    hosts: Collection[str] = (),
    origins: Collection[str] = (),
    inspector: bool = True,
    work: bool = True,
    max_body_bytes: int = limits.HTTP_BODY_BYTES,
    max_queued: int = 20,
    max_turns: int = 1000,
    grace: float = 20.0,
    retention: timedelta | None = None,
) -> FastAPI:
    """The API and the inspector, for agents that share a store. The first is the default.

    Args:
        authenticate: Gives a request's `Caller`, or None to refuse it. It may be async.
            The default checks the store's tokens.
        hosts: The names that it answers to, besides localhost and IP addresses. "*" is any.
        origins: Other sites whose pages may call it, such as "https://app.example.com".
        work: Whether it also finishes the runs that are queued or abandoned.
        max_queued: The most unfinished turns of one session.
        max_turns: The most turns under way in this process. One user may have a tenth of them.
        grace: The seconds that turns under way get at shutdown.
        retention: The age at which it expires messages. By default the project's, or never.
    """
    project = _project(agents)
    if isinstance(hosts, str) or isinstance(origins, str) or "*" in origins:
        raise ConfigError("hosts and origins are lists, and each origin names one site.")
    if retention is not None and retention <= timedelta(0):
        raise ConfigError("retention must be more than 0. Leave it out to keep every message.")
    service = Service(
        project.store,
        project.agents,
        work=work,
        max_queued=check_count(max_queued, "max_queued", 1),
        max_turns=check_count(max_turns, "max_turns", 1),
        max_body_bytes=check_count(max_body_bytes, "max_body_bytes", 1),
        grace=check_seconds(grace, "grace"),
        retention=retention or project.retention,
    )

    @asynccontextmanager
    async def lifespan(_: object) -> AsyncIterator[None]:
        service.start()
        try:
            yield
        finally:
            await service.stop()

    # FastAPI's own pages of docs load their scripts from another site.
    app = FastAPI(title="Threadkeep", version="1", docs_url=None, redoc_url=None, lifespan=lifespan)
    app.state.service = service
    app.state.metrics = Metrics(project.store)
    for router in _ROUTERS:
        app.include_router(router, responses={"default": {"description": "An error"}})
    for kind in (HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _refuse)
    app.openapi = cache(partial(_describe, app))  # type: ignore[method-assign]
    app.router.routes.append(Route("/mcp", McpEndpoint(project.store, max_body_bytes)))
    if inspector:
        app.add_route("/", _inspector_page, include_in_schema=False)
        app.mount("/inspector", StaticFiles(directory=_INSPECTOR))
    app.add_middleware(
        Gate,
        service=service,
        authenticate=authenticate or by_token(project.store),
        hosts=hosts,
        origins=origins,
        max_body_bytes=max_body_bytes,
    )
    if origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=list(origins),
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["Threadkeep-Session"],
            allow_credentials=True,
        )
    return app


def _project(agents: Project | Agent | Iterable[Agent]) -> Project:
    if isinstance(agents, Project):
        return agents
    listed = [agents] if isinstance(agents, Agent) else list(agents)
    store = listed[0].store if listed else None
    if store is None or any(agent.store is not store for agent in listed):
        raise ConfigError("Serve one or more agents that share a store: Agent(..., store=store).")
    if len(named := {agent.name: agent for agent in listed}) < len(listed):
        raise ConfigError("Two of the agents have the same name. Give each its own.")
    return Project(store, named)


def _describe(app: FastAPI) -> dict[str, Any]:
    """The OpenAPI description."""
    api = get_openapi(title=app.title, version=app.version, routes=app.routes)
    routes = [route for router in _ROUTERS for route in router.routes]
    describe_records(api, [r for r in routes if isinstance(r, RecordRoute)], ErrorBody, ChatEvent)
    api["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return api | {"security": [{"token": []}]}


async def _refuse(request: Request, error: Exception) -> Response:
    return refusal_for(error).response(request.scope)


async def _inspector_page(_: Request) -> Response:
    return FileResponse(_INSPECTOR / "index.html")
