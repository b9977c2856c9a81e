"""Four frameworks with a model that answers at once, each on its own SQLite store or on ours.

A driver is given a path for the framework's store, or a `Store`. `seed` fills a conversation,
`turn` runs the framework's real runner, and `storage` makes only the store calls of such a turn.
`last` limits the history that is loaded, and `recall` adds the adapter's automatic recall.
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

    def __init__(self, place, loop, last, recall=False):
        import agents

        from threadkeep.integrations import openai_agents

        self._peer, self._run = peers.OpenAIAgents(":memory:", loop, last), loop.run_until_complete
        self._last, self._sessions = last, {}
        if isinstance(place, Store):
            self._open = lambda id: openai_agents.Session(place.user("ada").session(id))
        else:
            self._open = lambda id: agents.SQLiteSession(id, place)
        self._recall = recall and (lambda id: openai_agents.recall(place.user("ada").session(id)))

    def seed(self, id, count):
        self._sessions[id] = self._open(id)
        self._run(self._sessions[id].add_items(chat(count)))

    def turn(self, id, text=TEXT):
        self._peer.session = self._sessions[id]
        if self._recall:
            self._peer.config.call_model_input_filter = self._recall(id)
        self._peer.turn(text)

    def storage(self, id):
        async def calls(session):
            await session.get_items(self._last)
            for item in chat(2):
                await session.add_items([item])

        self._run(calls(self._sessions[id]))


class LangGraph:
    name = "LangGraph"
    windows = (None,)

    def __init__(self, place, loop, last, recall=False):
        from langchain_core.messages import AIMessage
        from langgraph.checkpoint.sqlite import SqliteSaver
        from langgraph.graph import START, StateGraph

        from threadkeep.integrations import langgraph

        if isinstance(place, Store):
            self.saver = langgraph.Checkpointer(place, user="ada")
        else:
            self.saver = place if isinstance(place, SqliteSaver) else SqliteSaver(connection(place))
        prepare = langgraph.recall(place, user="ada").invoke if recall else len

        def model(state):
            prepare(state["messages"])
            return {"messages": [AIMessage(TEXT)]}

        graph = StateGraph(self.state()).add_node(model)
        self._graph = graph.add_edge(START, "model").compile(self.saver)

    def state(self):
        from langgraph.graph import MessagesState

        return MessagesState

    def seed(self, id, count):
        self._graph.invoke({"messages": chat(count - 1)}, {"configurable": {"thread_id": id}})

    def turn(self, id, text=TEXT):
        said = {"role": "user", "content": text}
        self._graph.invoke({"messages": [said]}, {"configurable": {"thread_id": id}})

    def storage(self, id):
        from langchain_core.messages import AIMessage, HumanMessage
        from langgraph.checkpoint.base.id import uuid6

        config, checkpoint, metadata, *_ = self.saver.get_tuple({"configurable": {"thread_id": id}})
        for message in (None, HumanMessage(TEXT), AIMessage(TEXT)):
            if message:
                self.saver.put_writes(config, [("messages", [message])], uuid.uuid4().hex)
                checkpoint["channel_values"]["messages"].append(message)
            config = self.saver.put(config, checkpoint | {"id": str(uuid6())}, metadata, {})


class DeltaLangGraph(LangGraph):
    """Its messages are stored as changes, with LangGraph's default rate of snapshots."""

    name = "LangGraph, with DeltaChannel"
    storage = None  # Its calls depend on the graph, so only whole turns are timed.

    def state(self):
        from langgraph.channels import DeltaChannel
        from langgraph.graph import add_messages

        def add_all(held, updates):
            return add_messages(held, [message for update in updates for message in update])

        class DeltaState(TypedDict):
            messages: Annotated[list, DeltaChannel(add_all)]

        return DeltaState

    def seed(self, id, count):
        from langgraph.graph import add_messages

        # Objects, as a snapshot holds. Dicts would be converted again at every load.
        messages = add_messages([], chat(count - 1))
        self._graph.invoke({"messages": messages}, {"configurable": {"thread_id": id}})


class Adk:
    name = "ADK"
    windows = (20, None)

    def __init__(self, place, loop, last, recall=False):
        from google.adk.agents import LlmAgent, RunConfig
        from google.adk.apps import App
        from google.adk.events import Event
        from google.adk.models import BaseLlm, LlmResponse
        from google.adk.runners import Runner
        from google.adk.sessions.base_session_service import GetSessionConfig
        from google.adk.sessions.sqlite_session_service import SqliteSessionService
        from google.genai import types

        from threadkeep.integrations.adk import RecallPlugin, SessionService

        def content(role, text=TEXT):
            return types.Content(role=role, parts=[types.Part(text=text)])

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
        self._app = place.app if recall else "app"
        app = App(name=self._app, root_agent=agent, plugins=[RecallPlugin(place)] if recall else [])
        self._runner = Runner(app=app, session_service=self._service)
        self._config = RunConfig(get_session_config=GetSessionConfig(num_recent_events=last))
        self._run, self._event, self._content = loop.run_until_complete, event, content

    def seed(self, id, count):
        session = self._run(self._service.create_session(app_name=self._app, **self._place(id)))
        self._run(self._service.append_events(session, [*map(self._event, range(count))]))

    def turn(self, id, text=TEXT):
        async def calls():
            options = {"new_message": self._content("user", text), "run_config": self._config}
            return [event async for event in self._runner.run_async(**self._place(id), **options)]

        self._run(calls())

    def storage(self, id):
        async def calls(config):
            place = self._place(id)
            session = await self._service.get_session(app_name=self._app, **place, config=config)
            for number in range(2):
                await self._service.append_event(session, self._event(number))

        self._run(calls(self._config.get_session_config))

    def _place(self, id):
        return {"user_id": "ada", "session_id": id}


class PydanticAI:
    name = "pydantic-ai"
    windows = (20, None)

    def __init__(self, place, loop, last, recall=False):
        from pydantic_ai import Agent, messages
        from pydantic_ai.conversation import Conversation
        from pydantic_ai.models.function import FunctionModel
        from pydantic_ai.usage import RequestUsage, UsageLimits
        from pydantic_ai_harness.conversation_store import SqliteConversationStore

        from threadkeep.integrations.pydantic_ai import ConversationStore, RecallCapability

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
        recalling = [RecallCapability(place, user="ada")] if recall else []
        self._agent = Agent(FunctionModel(model), instructions="Be brief.", capabilities=recalling)
        self._pair = lambda: [messages.ModelRequest.user_text_prompt(TEXT), reply()]
        self._run, self._last, self._new = loop.run_until_complete, last, Conversation
        self._limits = UsageLimits(request_limit=None)

    def seed(self, id, count):
        held = [message for _ in range(count // 2) for message in self._pair()]
        self._run(self._store.save(self._new(messages=held, conversation_id=id)))

    def turn(self, id, text=TEXT):
        async def calls():
            held = await self._store.load(id, limit=self._last)
            result = await self._agent.run(text, conversation=held, usage_limits=self._limits)
            await self._store.save(result)

        self._run(calls())

    def storage(self, id):
        async def calls():
            held = await self._store.load(id, limit=self._last)
            held.messages += self._pair()
            await self._store.save(held)

        self._run(calls())
