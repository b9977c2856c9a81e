"""Four frameworks with a model that answers at once, each on its own SQLite store or on ours.

A driver is given a path for the framework's store, or a `Store`. `seed` fills a conversation,
`turn` runs the framework's real runner, and `storage` makes only the store calls of such a turn.
`last` limits the history that is loaded.
"""

import sqlite3
import uuid
from typing import Annotated, TypedDict

from benchmarks import peers
from benchmarks.peers import TEXT, chat
from threadkeep import Store


def connection(path, **options):
    db = sqlite3.connect(path, check_same_thread=False, **options)
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
    return db


class OpenAIAgents:
    name = "OpenAI Agents"
    windows = (20, None)

    def __init__(self, place, loop, last):
        import agents

        from threadkeep.integrations.openai_agents import Session

        self._peer, self._run = peers.OpenAIAgents(":memory:", loop, last), loop.run_until_complete
        self._last, self._sessions = last, {}
        if isinstance(place, Store):
            self._open = lambda id: Session(place.user("ada").session(id))
        else:
            self._open = lambda id: agents.SQLiteSession(id, place)

    def seed(self, id, count):
        self._sessions[id] = self._open(id)
        self._run(self._sessions[id].add_items(chat(count)))

    def turn(self, id):
        self._peer.session = self._sessions[id]
        self._peer.turn()

    def storage(self, id):
        async def calls(session):
            await session.get_items(self._last)
            for item in chat(2):
                await session.add_items([item])

        self._run(calls(self._sessions[id]))


class LangGraph:
    name = "LangGraph"
    windows = (None,)

    def __init__(self, place, loop, last, state=None):
        from langchain_core.messages import AIMessage
        from langgraph.checkpoint.sqlite import SqliteSaver
        from langgraph.graph import START, MessagesState, StateGraph

        from threadkeep.integrations.langgraph import Checkpointer

        if isinstance(place, Store):
            self.saver = Checkpointer(place, user="ada")
        else:
            self.saver = place if isinstance(place, SqliteSaver) else SqliteSaver(connection(place))
        graph = StateGraph(state or MessagesState)
        graph.add_node("model", lambda state: {"messages": [AIMessage(TEXT)]})
        self._graph = graph.add_edge(START, "model").compile(self.saver)

    def seed(self, id, count):
        self._graph.invoke({"messages": chat(count - 1)}, {"configurable": {"thread_id": id}})

    def turn(self, id):
        self._graph.invoke({"messages": chat(1)}, {"configurable": {"thread_id": id}})

    def storage(self, id):
        from langchain_core.messages import AIMessage, HumanMessage
        from langgraph.checkpoint.base.id import uuid6

        config, checkpoint, metadata, *_ = self.saver.get_tuple({"configurable": {"thread_id": id}})
        for message in (None, HumanMessage(TEXT), AIMessage(TEXT)):
            if message:
                self.saver.put_writes(config, [("messages", [message])], uuid.uuid4().hex)
                checkpoint["channel_values"]["messages"].append(message)
            config = self.saver.put(config, checkpoint | {"id": str(uuid6())}, metadata, {})


def delta_state():
    """A state whose messages LangGraph stores as changes, with its default rate of snapshots."""
    from langgraph.channels import DeltaChannel
    from langgraph.graph import add_messages

    def add_all(held, updates):
        return add_messages(held, [message for update in updates for message in update])

    class DeltaState(TypedDict):
        messages: Annotated[list, DeltaChannel(add_all)]

    return DeltaState


class Adk:
    name = "ADK"
    windows = (20, None)

    def __init__(self, place, loop, last):
        from google.adk.agents import LlmAgent, RunConfig
        from google.adk.events import Event
        from google.adk.models import BaseLlm, LlmResponse
        from google.adk.runners import Runner
        from google.adk.sessions.base_session_service import GetSessionConfig
        from google.adk.sessions.sqlite_session_service import SqliteSessionService
        from google.genai import types

        from threadkeep.integrations.adk import SessionService

        def content(role):
            return types.Content(role=role, parts=[types.Part(text=TEXT)])

        class Instant(BaseLlm):
            async def generate_content_async(self, request, stream=False):
                usage = {"prompt_token_count": 1, "candidates_token_count": 1}
                yield LlmResponse(content=content("model"), usage_metadata=usage)

        def event(number):
            author, role = (("user", "user"), ("agent", "model"))[number % 2]
            return Event(author=author, content=content(role), invocation_id=f"e-{number // 2}")

        ours = isinstance(place, Store)
        self._service = SessionService(place) if ours else SqliteSessionService(str(place))
        if not ours:
            # It connects anew for each call. While one connection stays open, so does the WAL.
            self._open = connection(place)
            loop.run_until_complete(self._service.list_sessions(app_name="app"))
            self._open.execute("SELECT * FROM sessions").fetchall()
        agent = LlmAgent(name="agent", model=Instant(model="instant"), instruction="Be brief.")
        self._runner = Runner(app_name="app", agent=agent, session_service=self._service)
        self._config = RunConfig(get_session_config=GetSessionConfig(num_recent_events=last))
        self._run, self._event, self._content = loop.run_until_complete, event, content

    def seed(self, id, count):
        session = self._run(self._service.create_session(app_name="app", **self._place(id)))
        self._run(self._service.append_events(session, [*map(self._event, range(count))]))

    def turn(self, id):
        async def calls():
            options = {"new_message": self._content("user"), "run_config": self._config}
            return [event async for event in self._runner.run_async(**self._place(id), **options)]

        self._run(calls())

    def storage(self, id):
        async def calls(config):
            place = self._place(id)
            session = await self._service.get_session(app_name="app", **place, config=config)
            for number in range(2):
                await self._service.append_event(session, self._event(number))

        self._run(calls(self._config.get_session_config))

    def _place(self, id):
        return {"user_id": "ada", "session_id": id}


class PydanticAI:
    name = "pydantic-ai"
    windows = (20, None)

    def __init__(self, place, loop, last):
        from pydantic_ai import Agent, messages
        from pydantic_ai.conversation import Conversation
        from pydantic_ai.models.function import FunctionModel
        from pydantic_ai.usage import RequestUsage, UsageLimits
        from pydantic_ai_harness.conversation_store import SqliteConversationStore

        from threadkeep.integrations.pydantic_ai import ConversationStore

        def reply():
            usage = RequestUsage(input_tokens=1, output_tokens=1)
            return messages.ModelResponse([messages.TextPart(TEXT)], usage=usage)

        async def model(sent, info):
            return reply()

        if isinstance(place, Store):
            self._store = ConversationStore(place, user="ada")
        else:
            db = connection(place, isolation_level=None)
            self._store = SqliteConversationStore(connection=db)
        self._agent = Agent(FunctionModel(model), instructions="Be brief.")
        self._pair = lambda: [messages.ModelRequest.user_text_prompt(TEXT), reply()]
        self._run, self._last, self._new = loop.run_until_complete, last, Conversation
        self._limits = UsageLimits(request_limit=None)

    def seed(self, id, count):
        held = [message for _ in range(count // 2) for message in self._pair()]
        self._run(self._store.save(self._new(messages=held, conversation_id=id)))

    def turn(self, id):
        async def calls():
            held = await self._store.load(id, limit=self._last)
            result = await self._agent.run(TEXT, conversation=held, usage_limits=self._limits)
            await self._store.save(result)

        self._run(calls())

    def storage(self, id):
        async def calls():
            held = await self._store.load(id, limit=self._last)
            held.messages += self._pair()
            await self._store.save(held)

        self._run(calls())
