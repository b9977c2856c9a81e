import asyncio

from google.adk.agents import LlmAgent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.apps import App
from google.adk.artifacts import InMemoryArtifactService
from google.adk.errors import StaleSessionError
from google.adk.events import Event, EventActions
from google.adk.memory import InMemoryMemoryService
from google.adk.memory.memory_entry import MemoryEntry
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import Runner
from google.adk.sessions.base_session_service import GetSessionConfig
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import ToolContext, load_memory
from google.genai import types

from threadkeep.integrations import adk as adapter

__all__ = [
    "EventActions",
    "GetSessionConfig",
    "InMemoryArtifactService",
    "InMemoryMemoryService",
    "MemoryEntry",
    "SqliteSessionService",
    "StaleSessionError",
    "adapter",
]


def content(text, role="user"):
    return types.Content(role=role, parts=[types.Part(text=text)])


def event(text, author="user", **fields):
    return Event(author=author, content=content(text), **fields)


class Scripted(BaseLlm):
    """Answers "TOOL: query" by calling the tool, and anything else with all that it was sent."""

    model: str = "scripted"

    async def generate_content_async(self, request, stream=False):
        name, _, query = (request.contents[-1].parts[0].text or "").partition(": ")
        if query:
            part = types.Part.from_function_call(name=name, args={"query": query})
            part.thought_signature = b"\xff\x00signed"
            yield LlmResponse(content=types.Content(role="model", parts=[part]))
            return
        if stream:
            yield LlmResponse(content=content("Let me", "model"), partial=True)
        sent = [item.model_dump(exclude_none=True) for item in request.contents]
        yield LlmResponse(content=content(f"saw {sent}", "model"))


async def file_report(query: str, tool_context: ToolContext) -> dict:
    """Save a report."""
    tool_context.state.update({"user:reports": 1, "app:open": True, "temp:x": 1, "topic": query})
    return {"version": await tool_context.save_artifact("report.txt", types.Part(text=query))}


def run(text, *, stream=False, session="s", **services):
    """One turn of Ada's. Returns the reply."""
    agent = LlmAgent(name="agent", model=Scripted(), tools=[file_report, load_memory])
    runner = Runner(app_name="support", agent=agent, auto_create_session=True, **services)
    config = RunConfig(streaming_mode=StreamingMode.SSE if stream else StreamingMode.NONE)

    async def turn():
        events = runner.run_async(
            user_id="ada", session_id=session, new_message=content(text), run_config=config
        )
        return [event async for event in events][-1].content.parts[0].text

    return asyncio.run(turn())


def sent(text, app, user, session, plugins, **services):
    """One turn, whose model first calls a tool. Returns the contents that each call was sent."""
    calls = []

    class Recording(BaseLlm):
        async def generate_content_async(self, request, stream=False):
            calls.append([item.model_dump(exclude_none=True) for item in request.contents])
            call = types.Part.from_function_call(name="clock", args={})
            part = call if len(calls) == 1 else types.Part(text="Noted.")
            yield LlmResponse(content=types.Content(role="model", parts=[part]))

    def clock() -> str:
        """The time."""
        return "noon"

    agent = LlmAgent(name="agent", model=Recording(model="recording"), tools=[clock])
    app = App(name=app, root_agent=agent, plugins=plugins)
    runner = Runner(app=app, auto_create_session=True, **services)

    async def turn():
        events = runner.run_async(user_id=user, session_id=session, new_message=content(text))
        return [event async for event in events]

    asyncio.run(turn())
    return calls
