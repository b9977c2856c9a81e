"""Your own FastAPI app, with Threadkeep's API mounted at /agent behind your authentication."""

import hmac
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI, Request

from threadkeep import AgentFile
from threadkeep.server import Caller, create_app

# Stands in for your table of users. With no key set, nobody gets in.
API_KEYS = {"ada": os.environ.get("ADA_KEY")}


def authenticate(request: Request) -> Caller | None:
    """Say who is calling. Read your own session cookie or JWT here."""
    given = request.headers.get("x-api-key", "").encode()
    for user, key in API_KEYS.items():
        if key and hmac.compare_digest(given, key.encode()):
            return Caller(user)
    return None


project = AgentFile(Path(__file__).with_name("agent.toml")).open()
agent_api = create_app(project, authenticate=authenticate, inspector=False)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    """A mounted app's lifespan runs only if you run it. It lets turns end at shutdown."""
    with project:
        project.sync_documents()
        async with agent_api.router.lifespan_context(agent_api):
            yield


app = FastAPI(lifespan=lifespan)
app.mount("/agent", agent_api)


@app.get("/")
def home() -> dict[str, str]:
    return {"chat": "/agent/api/chat"}
