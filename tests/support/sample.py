"""A user with every kind of content, and a check of all of it through the public API.

`fill` must put rows in every table: tests of erasure, export and copy insist on it. Each piece
holds the given word, so that a scan for the word finds any piece that was left behind.
"""

import asyncio
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from threadkeep import Agent, File, Message, Opaque, Text, Thinking, ToolCall, ToolResult, tool
from threadkeep.agent.extraction import Extractor
from threadkeep.memory import ModelMemory
from threadkeep.memory.proposals import Proposal
from threadkeep.testing import FunctionModel

THEN = datetime(2024, 5, 6, 7, 8, 9, 123456, UTC)
CENTURY = timedelta(days=36_500)


def messages(word):
    file = File("image/png", b"\x89\0" + word.encode(), name="a.png")
    thinking = Thinking(f"about {word}", "signature", extra={"id": "rs_1"})
    answer = [thinking, Text("Looking."), ToolCall("find", {"q": word}, "c1"), Opaque("x", [word])]
    return [
        Message("user", f"My otter is called {word} \0 水獺", [file], "ada", THEN, {"k": word}),
        Message("assistant", parts=answer, at=THEN, extra={"provider": "x"}),
        Message("tool", parts=[ToolResult("c1", {"found": word}, "find")], at=THEN),
    ]


def refunding_agent(paid):
    @tool(needs_approval=True)
    def refund(reason: str) -> str:
        paid.append(reason)
        return "paid"

    def answer(request):
        last = request.messages[-1]
        return "Done." if last.role == "tool" else ToolCall("refund", {"reason": last.text})

    model = FunctionModel(answer)
    return Agent(model, name="refunds", tools=[refund], recall=False, approval_timeout=CENTURY)


def answering_agent(**options):
    return Agent(FunctionModel(lambda request: "An answer."), instructions="Be kind.", **options)


def fill(user, word):
    _fill_sessions(user, word)
    _fill_memory(user, word)
    _fill_runs(user, word)
    _fill_frameworks(user, word)
    user.memory.catch_up()
    user.memory.pin(user.memory.search("otter", kind="turn")[0])
    user.store.tokens.create(user.id)


def check(user, word):
    """It carries on with what was unfinished, so it can be done once."""
    _check_sessions(user, word)
    _check_memory(user, word)
    _check_runs(user, word)
    _check_frameworks(user, word)


def _fill_sessions(user, word):
    user.state["plan"] = {"name": word}
    user.artifacts.save(f"{word}.txt", word, metadata={"k": word})
    chat = user.session("chat")
    chat.append(*messages(word), Message("user", f"popped {word}"), command_id=word)
    chat.pop()
    chat.pin(1)
    chat.state[word] = [1, None]
    chat.update_metadata({"title": word})
    for version in (1, 2):
        chat.artifacts.save("notes.bin", bytes([0xFF, version]) + word.encode())
    gone = chat.fork("gone")
    gone.append(Message("user", f"inherited {word}"))
    gone.fork("fork").append(Message("user", f"its own {word}"))
    gone.delete()
    user.session("fork").archive()
    secret = user.session(f"secret {word}", private=True)
    secret.append(Message("user", "cleared"))
    secret.clear()
    secret.append(Message("user", f"a private walrus {word}"))


def check_chat(chat, word):
    assert chat.messages() == messages(word)
    assert (chat.revision, chat.state.all()) == (5, {word: [1, None]})
    assert chat.metadata == {"title": word}
    for version in (1, 2):
        assert (
            chat.artifacts.load("notes.bin", version).data == bytes([0xFF, version]) + word.encode()
        )


def _check_sessions(user, word):
    assert user.state.all() == {"plan": {"name": word}}
    file = user.artifacts.load(f"{word}.txt")
    assert (file.text, file.mime_type, file.metadata) == (word, "text/plain", {"k": word})
    check_chat(user.session("chat"), word)
    fork, secret = user.session("fork"), user.session(f"secret {word}")
    assert [m.text for m in fork.messages()[3:]] == [f"inherited {word}", f"its own {word}"]
    assert (fork.messages()[:3], fork.info().archived) == (messages(word), True)
    assert fork.artifacts.load("notes.bin").version == 2
    assert user.session("gone").info() is None
    assert [m.text for m in secret.messages()] == [f"a private walrus {word}"]
    assert secret.info().private


def _fill_memory(user, word):
    memory, knowledge = user.memory, user.knowledge
    memory.entities.add(f"Team {word}", type="team", aliases=["the crew"], description=word)
    memory.add(f"Lives in Oslo {word}", key="city")
    memory.add(f"Lives in Bergen {word}", key="city", entities=["the crew"], importance=0.9)
    memory.add(f"Vegan {word}", key="diet", pinned=True, metadata={"k": word}, expires_at=CENTURY)
    user.session("forgotten").append(Message("user", f"a forgotten narwhal {word}"))
    memory.forget_turn("forgotten", 1)
    user.session("forgotten").append(Message("user", f"I keep a beluga {word}"))
    ModelMemory(memory, "forgotten").forget(text="I keep a beluga")
    knowledge.add_text(f"Feed an otter mussels. {word}", id="care", command_id="first")
    knowledge.add_text(f"Feed an otter clams. {word}", id="care", metadata={"k": word})
    with TemporaryDirectory() as folder:
        Path(folder, "old.txt").write_text(f"A withdrawn guide. {word}")
        knowledge.add(folder, project=folder)
    knowledge.delete(next(doc.id for doc in knowledge.list() if doc.id != "care"))


def _check_memory(user, word):
    memory, knowledge = user.memory, user.knowledge

    def found(view, query, **options):
        return [hit.text for hit in view.search(query, mode="keyword", **options)]

    assert memory.entities.get("the crew").description == word
    assert (memory.get(key="city").text, memory.get(key="city").importance) == (
        f"Lives in Bergen {word}",
        0.9,
    )
    assert [fact.text for fact in memory.list(entity="the crew")] == [f"Lives in Bergen {word}"]
    assert [fact.metadata for fact in memory.list(pinned=True)] == [{"k": word}]
    assert f"Lives in Oslo {word}" in [
        fact.text for fact in memory.history(memory.get(key="city").id)
    ]
    assert found(memory, "lives", kind="fact") == [f"Lives in Bergen {word}"]
    assert f"inherited {word}" in found(memory, "inherited")
    for hidden in ("walrus", "narwhal", "beluga", "popped"):
        assert not any(hidden in text for text in found(memory, hidden))
    assert (messages(word)[0].text, THEN) in [(hit.text, hit.at) for hit in memory.search("otter")]
    assert knowledge.get("care", version=1).text == f"Feed an otter mussels. {word}"
    assert found(knowledge, "otter", shared=False) == [f"Feed an otter clams. {word}"]
    repeated = knowledge.add_text(f"Feed an otter mussels. {word}", id="care", command_id="first")
    assert (repeated.version, knowledge.get("care").version) == (1, 2)


def _question(word):
    return f"What do I feed my otter called {word}?"


def _fill_runs(user, word):
    extractor = Extractor(lambda excerpts: [Proposal(f"Has an otter {word}", "my otter")])
    answering_agent(extract=extractor).run(
        _question(word), session=user.session("runs"), command_id=word
    )
    extractor.finish(user.store)
    refunding_agent([]).run(f"broken {word}", session=user.session("paused"))


def _check_runs(user, word):
    session = user.session("runs")
    reply = answering_agent().run(_question(word), session=session, command_id=word)
    assert (reply.text, len(session.messages()), session.usage.requests) == ("An answer.", 2, 1)
    sources = {hit.text for hit in reply.sources}
    assert {messages(word)[0].text, f"Feed an otter clams. {word}"} <= sources
    assert session.verify_audit().ok and session.verify_audit().events
    (proposal,) = user.memory.list(status="proposed")
    assert (proposal.text, proposal.source.session_id) == (f"Has an otter {word}", "runs")
    assert [receipt.state for receipt in user.memory.extractions()] == ["succeeded"]
    paid, paused = [], user.session("paused")
    (pending,) = paused.status().pending
    handle = refunding_agent(paid).handle(pending.run_id, store=user.store)
    handle.approve()
    assert (handle.wait(60).text, paid) == ("Done.", [f"broken {word}"])
    assert paused.verify_audit().ok


def _graph(user):
    from langgraph.graph import START, MessagesState, StateGraph

    from threadkeep.integrations.langgraph import Checkpointer

    graph = StateGraph(MessagesState)
    graph.add_node("reply", lambda state: {"messages": [("ai", "Noted.")]})
    graph.add_edge(START, "reply")
    return graph.compile(checkpointer=Checkpointer(user.store, user=user.id))


_THREAD = {"configurable": {"thread_id": "graph"}}


def _fill_frameworks(user, word):
    from threadkeep.framework_state import trees
    from threadkeep.integrations.langgraph import MemoryStore
    from threadkeep.integrations.openai_agents import Session

    _graph(user).invoke({"messages": [("user", word)]}, _THREAD)
    MemoryStore(user.store, user=user.id).put(("notes",), word, {"text": f"puffin {word}"})
    items = [{"role": "user", "content": word}]
    asyncio.run(Session(user.session("agents")).add_items(items))
    tree = trees.Tree("r1", word.encode(), 1, b"{}", b"{}")
    node = trees.Node(f"node {word}", None, Message("user", word))
    trees.write(user.store._resources.db, user.session("tree")._key, tree, [node], node.name, None)


def _check_frameworks(user, word):
    from threadkeep.framework_state import trees
    from threadkeep.integrations.langgraph import MemoryStore
    from threadkeep.integrations.openai_agents import Session

    state = _graph(user).get_state(_THREAD)
    assert [message.content for message in state.values["messages"]] == [word, "Noted."]
    (item,) = MemoryStore(user.store, user=user.id).search(("notes",), query="puffin")
    assert (item.key, item.value) == (word, {"text": f"puffin {word}"})
    items = asyncio.run(Session(user.session("agents")).get_items())
    assert items == [{"role": "user", "content": word}]
    db = user.store._resources.db
    assert trees.read(db, user.session("tree")._key).label == word.encode()
    assert trees.read_path(db, user.scope, f"node {word}", None).names[-1] == f"node {word}"
