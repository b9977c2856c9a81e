"""Whatever happens to users, groups and membership, no interface shows anyone another's item.

Each item holds a word of its own. A plain model of who may read what is kept beside the store, and
everything that an interface returns, or sends to a model, is searched for those words.
"""

import asyncio
import os
import random
import re
from collections import Counter
from contextlib import ExitStack

import pytest

from tests.support.cli import threadkeep
from tests.support.serving import client, serving
from threadkeep import Agent, Recall, ToolCall, memory_tool
from threadkeep.integrations import tools
from threadkeep.server import create_app
from threadkeep.testing import FunctionModel

# Users and groups share ids, and some ids look like parts of a reference.
USERS = ["ada", "hr", "g=hr"]
GROUPS = ["hr", "ada", "a:memory", "HR%3A"]
QUERY = "What is the launch code?"
MANY = 100


def words_in(value):
    return set(re.findall(r"zq\d+x", str(value)))


class World:
    """A store and its server, with what each user should be able to read."""

    def __init__(self, store, url, stack, rng):
        self.store, self.db_url, self.rng = store, url, rng
        self.owned, self.members, self.count = {}, {}, 0
        self.requests = []
        self.agent = Agent(
            FunctionModel(self.answer),
            tools=[memory_tool],
            recall=Recall(search_tool=True, min_relevance=0),
            store=store,
        )
        self.url = stack.enter_context(serving(create_app(self.agent, grace=1)))
        self.http = stack.enter_context(client(self.url))

    def answer(self, request):
        self.requests.append(request)
        if request.messages[-1].role != "user":
            return "Noted."
        return [
            ToolCall(name="search_knowledge", arguments={"query": QUERY}),
            ToolCall(name="memory", arguments={"action": "search", "query": QUERY}),
        ]

    def readable(self, user, carried=()):
        groups = {group for group, member in self.members if member == user} | {*carried}
        owners = [("app", ""), ("user", user), *(("group", group) for group in groups)]
        return {word for owner in owners for word in self.owned.get(owner, ())}

    def new_text(self, owner):
        self.count += 1
        self.owned.setdefault(owner, set()).add(word := f"zq{self.count}x")
        return f"The launch code is {word}"

    def change(self, user):
        rng, store, group = self.rng, self.store, self.rng.choice(GROUPS)
        match rng.choices(["write", "join", "leave", "erase", "post"], [8, 6, 4, 1, 2])[0]:
            case "write":
                owner, view = rng.choice(
                    [(("app", ""), store), (("user", user), store.user(user))]
                    + [(("group", group), store.group(group))] * 3
                )
                if rng.random() < 0.5:
                    view.memory.add(self.new_text(owner), pinned=rng.random() < 0.3)
                else:
                    view.knowledge.add_text(self.new_text(owner), id=f"d{self.count}")
            case "join":
                self.members[group, user] = writes = rng.random() < 0.5
                store.group(group).add(user, may_write=writes)
            case "leave" if self.members:
                group, user = rng.choice(sorted(self.members))
                del self.members[group, user]
                assert store.group(group).remove(user)
            case "erase":
                kind, id, place = rng.choice([("user", user, 1), ("group", group, 0)])
                getattr(store, kind)(id).erase()
                self.owned.pop((kind, id), None)
                self.members = {k: v for k, v in self.members.items() if k[place] != id}
            case "post":
                allowed = self.members.get((group, user), False)
                text = self.new_text(("group", group) if allowed else ("nobody", ""))
                posted = self.call(
                    user, (), "POST", "/api/memory/facts", {"text": text}, group=group
                )
                assert posted.status_code == (200 if allowed else 403)

    def call(self, user, carried, method, path, body=None, **query):
        secret = self.store.tokens.create(user, groups=carried).secret
        headers = {"Authorization": f"Bearer {secret}", "Accept": "application/json"}
        return self.http.request(method, path, json=body, params=query, headers=headers)

    def sent_during(self, turn):
        self.requests.clear()
        return [turn(), self.requests]

    # Each interface returns all that it showed to a user.

    def library(self, user, carried):
        view = self.store.user(user, groups=carried)
        shown = [
            view.memory.search(QUERY, MANY, groups=GROUPS),
            view.knowledge.search(QUERY, MANY, shared=True),
        ]
        assert words_in(shown) == self.readable(user, carried)
        return [*shown, view.memory.profile(), view.recall(QUERY).text]

    def turn(self, user, carried):
        session = self.store.user(user, groups=carried).session("long")
        shown = self.sent_during(lambda: self.agent.run(QUERY, session=session))
        positions = list(session.context.reports())
        earlier = [session.runs.get(run.id).wait() for run in session.runs.list()[:3]]
        return [shown, earlier, session.context.reports(), session.context.request(positions[0])]

    def tools(self, user, carried):
        view = self.store.user(user, groups=carried)
        recall = tools.memory_functions(view.session("long"))[1]
        return [recall(QUERY, 20), tools.document_search(view)(QUERY, 20)]

    def api(self, user, carried):
        def call(*request, **query):
            return self.call(user, carried, *request, **query)

        search, turn = {"query": QUERY, "k": MANY}, {"message": QUERY, "session_id": "long"}
        completion = {"model": self.agent.name, "messages": [{"role": "user", "content": QUERY}]}
        replies, requests = self.sent_during(
            lambda: [
                call("POST", "/api/chat", turn),
                call("POST", "/v1/chat/completions", completion),
            ]
        )
        tool = {"name": "recall", "arguments": {"query": QUERY, "limit": 20}}
        runs = [run["id"] for run in call("GET", "/api/runs").json()["items"]]
        responses = [
            *replies,
            call(
                "POST", "/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": tool}
            ),
            call("POST", "/api/memory/recall", {"message": QUERY}),
            call("POST", "/api/memory/search", search),
            call("POST", "/api/documents/search", search | {"groups": GROUPS}),
            call("GET", "/api/session/messages", session_id="long"),
            *(
                call("GET", f"/api/runs/{run}/{part}")
                for run in runs[:3]
                for part in ("reply", "stream")
            ),
        ]
        assert {response.status_code for response in responses} == {200}
        for group in GROUPS:
            for request in [
                ("GET", "/api/memory/facts"),
                ("POST", "/api/documents/search", search),
            ]:
                responses.append(response := call(*request, group=group))
                member = group in carried or (group, user) in self.members
                assert response.status_code == (200 if member else 403)
        return [requests, *(response.text for response in responses)]

    def cli(self, user, carried):
        options = ("--user", user, "--db", self.db_url, "--embedder", "none", "-k", MANY, "--json")
        return [threadkeep(f"{kind} search", QUERY, *options).stdout for kind in ("memory", "docs")]

    def mcp(self, user, carried):
        from mcp import Client

        from threadkeep.integrations.mcp import create_server

        async def drive():
            async with Client(create_server(self.store, user)) as session:
                names = ("recall", "search_documents")
                return [await session.call_tool(n, {"query": QUERY, "limit": 20}) for n in names]

        return asyncio.run(drive())

    def openai_agents(self, user, carried):
        from tests.support.frameworks import openai

        adapter, view = openai.adapter, self.store.user(user, groups=carried)
        session = view.session("agents")
        recall = adapter.recall(session, options=Recall(min_relevance=0))
        calls = [
            openai.function_call(name, {"query": QUERY, "limit": 20}, call_id=name)
            for name in ("recall", "search_documents")
        ]
        config = openai.agents.RunConfig(call_model_input_filter=recall)
        tools = [*adapter.memory_tools(session), adapter.knowledge_tool(view)]
        return [
            openai.run(adapter.Session(session), QUERY, "Noted.", run_config=config),
            # With no session, whose transcript would keep what the tools rightly returned then.
            openai.run(None, QUERY, *calls, "Noted.", tools=tools),
        ]

    def adapters(self, user, carried):
        from tests.support.frameworks import adk, pydantic_ai
        from threadkeep.integrations.adk import MemoryService, RecallPlugin, SessionService
        from threadkeep.integrations.langgraph import MemoryStore, recall

        adapter = pydantic_ai.adapter
        capability = adapter.RecallCapability(
            self.store, user=user, options=Recall(min_relevance=0)
        )
        conversations = adapter.ConversationStore(self.store, user=user)
        found = MemoryService(self.store).search_memory(app_name="a", user_id=user, query=QUERY)
        plugins, sessions = [RecallPlugin(self.store)], SessionService(self.store)
        return [
            adk.sent(QUERY, "a", user, "adk", plugins, session_service=sessions),
            recall(self.store, user=user).invoke(QUERY),
            asyncio.run(pydantic_ai.run(conversations, QUERY, capabilities=[capability])),
            asyncio.run(found),
            MemoryStore(self.store, user=user).search((), query=QUERY),
        ]


CARRYING = ("library", "turn", "tools", "api", "openai_agents")
INTERFACES = (*CARRYING, "cli", "mcp", "adapters")


@pytest.mark.parametrize("seed", range(int(os.environ.get("THREADKEEP_TEST_SEEDS", 1))))
def test_nobody_is_shown_anothers_item(store, db_url, seed):
    rng, from_groups = random.Random(f"{seed}{db_url.startswith('postgres')}"), Counter()
    with ExitStack() as stack:
        world = World(store, db_url, stack, rng)
        for step, interface in enumerate(INTERFACES * 5):
            user = rng.choice(USERS)
            for _ in range(4):
                world.change(rng.choice([user, *USERS]))
            carried = rng.sample(GROUPS, rng.randrange(2)) if interface in CARRYING else []
            shown = words_in(getattr(world, interface)(user, carried))
            assert shown <= world.readable(user, carried), (step, interface, user)
            others = world.owned.get(("app", ""), set()) | world.owned.get(("user", user), set())
            from_groups[interface] += len(shown - others)
    assert all(from_groups[interface] for interface in INTERFACES), from_groups
