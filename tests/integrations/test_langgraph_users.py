"""However LangGraph is told the user, or is not told, the adapters work or raise."""

import zipfile
from asyncio import run
from dataclasses import dataclass

import pytest

from tests.support.cli import threadkeep
from threadkeep import ConflictError, InvalidInputError, Store


@dataclass
class Context:
    user_id: str | None


def reader(langgraph, items, read):
    """Returns a function that calls `read(store)` in a graph, as a user."""

    def run(user):
        found = []
        graph = langgraph.one_node(lambda _, *, store: found.append(read(store)), None, store=items)
        graph.invoke(langgraph.say("hi"), context={"user_id": user})
        return found[0]

    return run


@pytest.mark.parametrize("context", [{"user_id": "ada"}, Context("ada")])
def test_a_user_in_the_context_owns_the_thread_and_the_items(langgraph, store, context):
    def node(values, *, store):
        store.put(("notes",), "k", {"text": "secret"})

    saver, items = langgraph.adapter.Checkpointer(store), langgraph.adapter.MemoryStore(store)
    graph = langgraph.one_node(node, saver, store=items)
    graph.invoke(langgraph.say("secret"), langgraph.thread(), context=context)
    assert langgraph.texts(graph.get_state(langgraph.thread()).values) == ["secret"]
    assert {hit.kind for hit in store.user("ada").memory.search("secret")} == {"fact", "turn"}
    with pytest.raises(InvalidInputError, match="the context's user_id is 'ada'"):
        graph.invoke(langgraph.say("hi"), langgraph.thread(user_id="bob"), context=context)
    assert store.user("ada").erase()
    assert (store.sessions(), list(saver.list(None)), items.search(())) == ([], [], [])


def test_a_thread_id_alone_resumes_its_users_thread(langgraph, store):
    def note(values, *, store):
        store.put(("notes",), "paid", {"text": "Paid in full"})

    builder = langgraph.StateGraph(langgraph.MessagesState)
    builder.add_sequence([("inner", langgraph.agent(None)), note]).set_entry_point("inner")
    saver, items = langgraph.adapter.Checkpointer(store), langgraph.adapter.MemoryStore(store)
    graph = builder.compile(saver, store=items)
    graph.invoke(langgraph.say("pay"), langgraph.thread(user_id="ada"))
    values = graph.invoke(langgraph.types.Command(resume="ok"), langgraph.thread())
    assert langgraph.texts(values) == ["pay", "saw 1", "paid 5: ok", "saw 3"]
    assert [info.user for info in store.sessions()] == ["ada"]
    assert store.user("ada").memory.search("full", kind="fact")[0].key == "paid"
    graph.invoke(langgraph.say("hello"), langgraph.thread(user_id="bob"))
    with pytest.raises(InvalidInputError, match="Several users have a thread 't'"):
        graph.invoke(langgraph.say("hello"), langgraph.thread())


def test_a_run_that_says_it_has_no_user_never_gets_a_users_thread(langgraph, store):
    graph = langgraph.agent(langgraph.adapter.Checkpointer(store))
    graph.invoke(langgraph.say("secret"), langgraph.thread(user_id="ada"))
    values = graph.invoke(langgraph.say("hi"), langgraph.thread(), context=Context(None))
    assert langgraph.texts(values) == ["hi", "saw 1"]


def test_a_thread_of_no_user_is_claimed_or_refused_but_never_seems_empty(langgraph, store):
    saver = langgraph.adapter.Checkpointer(store)
    graph = langgraph.agent(saver)
    for name in ("t", "u"):  # As version 1 stored the threads of a user in the context.
        graph.invoke(langgraph.say("I keep bees"), langgraph.thread(name))
    values = graph.invoke(langgraph.say("more"), langgraph.thread(), context=Context("ada"))
    assert langgraph.texts(values) == ["I keep bees", "saw 1", "more", "saw 3"]
    assert store.user("ada").memory.search("bees")[0].session_id == "t"
    bobs = langgraph.thread("u", user_id="bob")
    with pytest.raises(ConflictError, match="claim_thread"):
        graph.invoke(langgraph.say("more"), bobs)
    store.session("u").state["queue"] = 2
    saver.claim_thread("u", "bob")
    assert len(graph.invoke(langgraph.say("more"), bobs)["messages"]) == 4
    assert store.session("t").info() is None
    assert (store.session("u").messages(), store.session("u").state["queue"]) == ([], 2)
    assert store.doctor(deep=True).ok


@pytest.mark.parametrize("place", [(("memories", "ada"), "k"), (("users",), "ada")])
def test_an_item_that_names_its_user_is_seen_inside_and_outside_a_graph(langgraph, store, place):
    items = langgraph.adapter.MemoryStore(store)
    items.put(*place, {"text": "Likes oolong"})
    before = items.get(*place)
    assert reader(langgraph, items, lambda held: held.get(*place))("ada") == before
    assert [hit.text for hit in store.user("ada").memory.search("oolong")] == ["Likes oolong"]
    items.put(*place, {"text": "Likes milk"})
    (found,) = reader(langgraph, items, lambda held: held.search(place[0], query="milk"))("ada")
    assert found.score and found.value == items.get(*place).value == {"text": "Likes milk"}
    store.user("ada").erase()
    assert items.get(*place) is None


def test_erasure_takes_the_items_of_no_user_that_name_the_user(langgraph, store):
    items = langgraph.adapter.MemoryStore(store, shared=["faq"])
    theirs = [(("memories", "7"), "k"), (("7", "notes"), "k"), (("users",), "7")]
    others = [(("memories", "77"), "k"), (("products",), "7"), (("faq", "7"), "k")]
    for place in theirs[1:] + others:
        items.put(*place, {"text": "oolong"})
    reader(langgraph, items, lambda held: held.put(*theirs[0], {"text": "oolong"}))(None)
    assert store.user("7").erase() and not store.user("7").erase()
    assert {(i.namespace, i.key) for i in items.search((), query="oolong")} == set(others)
    assert store.doctor(deep=True).ok


@pytest.mark.parametrize("has_more", [False, True])
def test_an_export_has_the_items_that_erasure_takes(langgraph, store, tmp_path, has_more):
    def listed(items):
        found = items.search((), query="oolong", limit=20)
        return {(i.namespace, i.key): (i.dict() | {"score": None}, bool(i.score)) for i in found}

    items, path = langgraph.adapter.MemoryStore(store, shared=["faq"]), tmp_path / "7.zip"
    theirs = [(("memories", "7"), "k"), (("7", "notes"), "k"), (("users",), "7")]
    others = [(("memories", "77"), "k"), (("products",), "7"), (("faq", "7"), "k")]
    reader(langgraph, items, lambda held: held.put(*theirs[0], {"text": "oolong"}))(None)
    items.put(*theirs[1], {"text": "oolong"}, index=False, ttl=60)
    for place in [theirs[2], *others]:
        items.put(*place, {"text": "sencha" if place in theirs else "theirs"})
    items.put(*theirs[2], {"text": "oolong"})
    before = listed(items)
    if has_more:
        store.user("7").memory.add("Keeps bees")
    store.user("7").export(path)
    with zipfile.ZipFile(path) as zipped:
        exported = b"".join(map(zipped.read, zipped.namelist()))
    assert b"sencha" in exported and b"theirs" not in exported
    store.user("7").erase()
    assert listed(items).keys() == set(others)
    for _ in range(2):
        store.import_file(path)
        assert listed(items) == before
    assert reader(langgraph, items, lambda held: held.get(*theirs[2]))("7")
    assert not reader(langgraph, items, lambda held: held.get(*theirs[0]))("7")  # A guest's.
    store.import_file(path)
    assert store.doctor(deep=True).ok
    with Store(tmp_path / "other.db", embedder=None) as other:
        for _ in range(2):
            other.user("8").import_file(path)
        own = listed(langgraph.adapter.MemoryStore(other, user="8"))
        assert own == {place: before[place] for place in theirs}
        assert not other.user("7").erase()


def test_an_import_overwrites_no_item_of_no_user(langgraph, store, tmp_path):
    items, place = langgraph.adapter.MemoryStore(store), (("memories", "ada"), "k")
    items.put(*place, {"text": "oolong"})
    store.user("ada").export(tmp_path / "ada.zip")
    items.put(*place, {"text": "milk"})
    with pytest.raises(ConflictError, match="other data"):
        store.import_file(tmp_path / "ada.zip")
    assert items.get(*place).value == {"text": "milk"}


def test_an_item_with_a_twin_of_the_users_own_is_exported_too(langgraph, store, tmp_path):
    items, place = langgraph.adapter.MemoryStore(store), (("memories", "ada"), "k")
    texts = {"ada": "oolong", None: "milk"}
    for user, text in texts.items():
        reader(langgraph, items, lambda held, text=text: held.put(*place, {"text": text}))(user)
    store.user("ada").export(tmp_path / "ada.zip")
    store.user("ada").erase()
    store.import_file(tmp_path / "ada.zip")
    read = reader(langgraph, items, lambda held: held.get(*place).value["text"])
    assert {user: read(user) for user in texts} == texts
    store.user("eve").import_file(tmp_path / "ada.zip")
    assert read("eve") == "oolong"


def test_the_cli_exports_a_user_who_has_only_items_that_name_them(langgraph, sqlite_url, tmp_path):
    with Store(sqlite_url, embedder=None) as store:
        langgraph.adapter.MemoryStore(store).put(("memories", "ada"), "k", {"text": "oolong"})
    threadkeep("export --user ada", str(tmp_path / "ada.zip"), "--db", sqlite_url)
    with Store(tmp_path / "other.db", embedder=None) as other:
        other.import_file(tmp_path / "ada.zip")
        assert langgraph.adapter.MemoryStore(other).get(("memories", "ada"), "k")


def test_items_that_would_be_invisible_raise(langgraph, store):
    items = langgraph.adapter.MemoryStore(store)
    items.put(("policies",), "refunds", {"text": "A week"})
    for read in (
        lambda held: held.get(("policies",), "refunds"),
        lambda held: held.search(("policies",)),
        lambda held: held.list_namespaces(),
    ):
        with pytest.raises(InvalidInputError, match=r"shared=\['policies'\]"):
            reader(langgraph, items, read)("ada")
        shared = langgraph.adapter.MemoryStore(store, shared=["policies"])
        assert reader(langgraph, shared, read)("ada") and reader(langgraph, items, read)(None)
    reader(langgraph, items, lambda held: held.put(("notes",), "k", {}))("ada")
    for outside in (lambda: items.search(("notes",)), lambda: items.put(("notes",), "j", {})):
        with pytest.raises(InvalidInputError, match="no graph is running"):
            outside()


def test_a_summary_is_not_remembered_as_the_users_words(langgraph, store):
    from langchain.agents import create_agent
    from langchain.agents.middleware import SummarizationMiddleware
    from langchain_core.language_models import FakeListChatModel

    writer = FakeListChatModel(responses=["I am allergic to cats."])
    summaries = SummarizationMiddleware(writer, trigger=("messages", 3), keep=("messages", 1))
    saver = langgraph.adapter.Checkpointer(store)
    graph = create_agent(langgraph.Recording(), middleware=[summaries], checkpointer=saver)
    for text in ("I am allergic to peanuts.", "Go on."):
        state = graph.invoke(langgraph.say(text), langgraph.thread(user_id="ada"))
    assert "cats" in state["messages"][0].text
    assert graph.get_state(langgraph.thread()).values == state
    recalled = store.user("ada").recall("Am I allergic to cats?").text
    assert "peanuts" in recalled and "cats" not in recalled


@pytest.mark.parametrize("keeps_state", [None, True])
def test_a_models_prompt_to_a_subagent_is_not_the_users_words(langgraph, store, keeps_state):
    from langchain.agents import create_agent

    class Caller(langgraph.Scripted):
        def bind_tools(self, tools, **options):
            return self

    subagent = create_agent(model := langgraph.Recording(), checkpointer=keeps_state)

    def pay(sum: int) -> str:
        """Have the subagent pay."""
        return subagent.invoke(langgraph.say("I am allergic to cats."))["messages"][-1].text

    graph = create_agent(Caller(), [pay], checkpointer=langgraph.adapter.Checkpointer(store))
    graph.invoke(langgraph.say("pay"), langgraph.thread(user_id="ada"))
    assert model.calls == [["I am allergic to cats."]]
    ada = store.user("ada")
    assert [m.text for m in ada.session("t").messages() if m.role == "user"] == ["pay"]
    assert not ada.memory.profile()


@pytest.mark.parametrize("imported", [False, True])
def test_a_subagents_prompt_is_not_the_users_whatever_its_tool_node_is_called(
    langgraph, store, tmp_path, imported
):
    from langchain_core.messages import AIMessage
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode

    def confirm(state):
        return {"messages": [AIMessage(langgraph.types.interrupt("Sure?"))]}

    subagent = StateGraph(MessagesState).add_node(confirm).add_edge(START, "confirm").compile()

    def delegate() -> str:
        """Ask the subagent."""
        return subagent.invoke(langgraph.say("I am allergic to cats."))["messages"][-1].text

    builder = StateGraph(MessagesState).add_node("act", ToolNode([delegate])).add_edge(START, "act")
    graph = builder.compile(langgraph.adapter.Checkpointer(store))
    call = AIMessage("", tool_calls=[{"name": "delegate", "args": {}, "id": "1"}])
    given, config = {"messages": ["I am vegan.", call]}, langgraph.thread(user_id="ada")
    if imported:
        with SqliteSaver.from_conn_string(str(tmp_path / "theirs.db")) as theirs:
            builder.compile(theirs).invoke(given, config)
        store.import_file(tmp_path / "theirs.db")
    else:
        graph.invoke(given, config)
    assert graph.invoke(langgraph.types.Command(resume="Yes"), config)["messages"][-1].text == "Yes"
    assert [hit.text for hit in store.user("ada").memory.profile()] == ["I am vegan."]


def profile(store):
    return sorted(hit.text for hit in store.user("ada").memory.profile())


@pytest.mark.parametrize("keeps_state", [None, True])
@pytest.mark.parametrize("way", ["sync", "async", "exit", "imported", "nested", "own thread"])
def test_a_prompt_from_a_tool_node_of_ones_own_is_not_the_users_words(
    langgraph, store, tmp_path, way, keeps_state
):
    from langchain_core.messages import AIMessage, ToolMessage

    saver, config = langgraph.adapter.Checkpointer(store), langgraph.thread(user_id="ada")
    answer = langgraph.one_node(lambda _: {"messages": [AIMessage("Soup")]}, None)
    inner = answer if way == "nested" else lambda _: {"messages": [AIMessage("Soup")]}
    subagent = langgraph.one_node(inner, saver if way == "own thread" else keeps_state)

    def act(state):
        (call,) = state["messages"][-1].tool_calls
        given = {"messages": [state["messages"][0], ("user", f"{call['args']['task']} Be brief.")]}
        apart = langgraph.thread("apart", user_id="ada") if way == "own thread" else None
        reply = subagent.invoke(given, apart)["messages"][-1].text
        return {"messages": [ToolMessage(reply, tool_call_id=call["id"])]}

    call = {"name": "cook", "args": {"task": "I am allergic to cats."}, "id": "1"}
    given = {"messages": ["I am vegan.", AIMessage("", tool_calls=[call])]}
    graph = langgraph.one_node(act, saver)
    if way == "imported":
        with langgraph.SqliteSaver.from_conn_string(str(tmp_path / "theirs.db")) as theirs:
            langgraph.one_node(act, theirs).invoke(given, config)
        store.import_file(tmp_path / "theirs.db")
    elif way == "async":
        run(graph.ainvoke(given, config))
    else:
        graph.invoke(given, config, durability="exit" if way == "exit" else None)
    assert langgraph.texts(graph.get_state(config).values)[-1] == "Soup"
    assert set(profile(store)) == {"I am vegan."}


@pytest.mark.parametrize("imported", [False, True])
def test_a_subgraph_that_is_saved_before_its_graph_has_the_users_words(
    langgraph, store, tmp_path, imported
):
    with langgraph.SqliteSaver.from_conn_string(str(tmp_path / "theirs.db")) as theirs:
        saver = theirs if imported else langgraph.adapter.Checkpointer(store)
        graph = langgraph.one_node(langgraph.agent(True), saver)
        for text in ("I am vegan.", "I live in Oslo."):
            graph.invoke(langgraph.say(text), langgraph.thread(user_id="ada"), durability="exit")
    if imported:
        store.import_file(tmp_path / "theirs.db")
    assert profile(store) == ["I am vegan.", "I live in Oslo."]


def test_an_entrypoints_input_is_the_users_words_and_its_tasks_prompt_is_not(langgraph, store):
    from langgraph.func import entrypoint, task

    @task
    async def ask(text):
        await langgraph.agent(None).ainvoke(langgraph.say(text))

    @entrypoint(langgraph.adapter.Checkpointer(store))
    async def main(text):
        await ask(text)
        await ask("I am allergic to cats.")

    run(main.ainvoke("I am vegan.", langgraph.thread(user_id="ada")))
    assert profile(store) == ["I am vegan."]
    assert "I am allergic to cats." in [m.text for m in store.user("ada").session("t").messages()]


@pytest.mark.parametrize("imported", [False, True])
@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("by_id", [False, True])
def test_what_the_user_tells_a_subgraph_is_their_words(
    langgraph, store, tmp_path, by_id, durability, imported
):
    class State(langgraph.MessagesState):
        question: str

    def ask(state):
        first, second = (langgraph.types.interrupt(question) for question in ("Pets?", "Home?"))
        return {"messages": [("user", text) for text in (state["question"], first, second)]}

    def converse(saver):
        subgraph = langgraph.one_node(langgraph.one_node(ask, None, State), None, State)
        graph, config = langgraph.one_node(subgraph, saver, State), langgraph.thread(user_id="ada")
        given = {"messages": [said[0]], "question": said[1]}
        state = graph.invoke(given, config, durability=durability)
        for answer in said[2:]:
            resume = {state["__interrupt__"][0].id: answer} if by_id else answer
            given = langgraph.types.Command(resume=resume)
            state = graph.invoke(given, config, durability=durability)

    said = ["I am vegan.", "I am a nurse.", "I am allergic to cats.", "I live in Oslo."]
    if imported:
        with langgraph.SqliteSaver.from_conn_string(str(tmp_path / "theirs.db")) as theirs:
            converse(theirs)
        store.import_file(tmp_path / "theirs.db")
    else:
        converse(langgraph.adapter.Checkpointer(store))
    stored = store.user("ada").session("t").messages()
    assert [(m.role, m.text) for m in stored] == [("user", text) for text in said]
