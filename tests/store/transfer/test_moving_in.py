"""Other products' data: Claude's and ChatGPT's exports, mem0's memories and LangGraph's file."""

import io
import json
import sqlite3
import zipfile
from contextlib import closing
from datetime import UTC, datetime

import pytest

from tests.support.cli import threadkeep
from threadkeep import File, InvalidInputError, Message, Opaque, Text, Thinking

AT = "2025-05-01T10:00:00Z"
CITE = "\ue200cite\ue202turn0search4\ue201"


def said(id, sender, text, parent=None, minute=0, **fields):
    at = f"2025-05-01T10:{minute:02}:00.000000Z"
    message = {"uuid": id, "sender": sender, "text": text, "created_at": at}
    content = [{"type": "text", "text": text}]
    return message | {"content": content, "parent_message_uuid": parent} | fields


def claude(*messages, **fields):
    return {"uuid": "c1", "name": "Pool", "created_at": AT, "chat_messages": messages, **fields}


def chatgpt(text, id="g1", role="assistant", **metadata):
    content = {"content_type": "text", "parts": [text]}
    message = {"author": {"role": role}, "content": content, "metadata": metadata}
    mapping = {"a": {"message": message}}
    return {"id": id, "create_time": 1746093600, "current_node": "a", "mapping": mapping}


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content if isinstance(content, bytes) else json.dumps(content))
    return data.getvalue()


@pytest.fixture
def write(tmp_path):
    def write(content, name="export"):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return write


def test_claudes_export_gives_the_latest_branch_and_says_what_it_leaves(store, write):
    call = {"type": "tool_use", "name": "web_search", "input": {"query": "pool"}}
    blocks = [
        {"type": "thinking", "thinking": "Hm"},
        call,
        {"type": "text", "text": "Until eight."},
    ]
    pasted = [{"file_name": "rules.txt", "extracted_content": "I am the manager."}]
    conversation = claude(
        said("q", "human", "Is it open?", "00000000-0000-4000-8000-0", attachments=pasted),
        said("new", "assistant", "(not supported) Until eight.", "q", 2, content=blocks),
        said("old", "assistant", "No.", "q", 1),
    )
    others = ["memories.json", "projects.json", "projects/p1.json"]
    files = {name: [] for name in [*others, "users.json"]}
    path = write(zipped({"conversations.json": [conversation], **files}))
    ada = store.user("ada")
    report = ada.import_file(path)
    assert (report.format, report.skipped) == ("claude", [f"{path}/{name}" for name in others])
    question, answer = ada.session("c1").messages()
    file = File("text/plain", b"I am the manager.", name="rules.txt")
    assert question == Message("user", "Is it open?", [file], at=datetime.fromisoformat(AT))
    assert answer.parts == (Thinking("Hm"), Opaque("claude", call), Text("Until eight."))
    assert ada.session("c1").metadata == {"title": "Pool"}
    assert ada.import_file(path).unchanged == 1


def test_an_old_claude_export_is_a_plain_list(store, write):
    turns = [said("a", "human", "Hi", content=[]), said("b", "assistant", "Hello", content=None)]
    store.import_file(write([claude(*turns)]))
    assert [message.text for message in store.session("c1").messages()] == ["Hi", "Hello"]


@pytest.mark.parametrize(
    ("text", "metadata", "expected"),
    [
        (
            f"At six. {CITE}",
            {
                "content_references": [
                    {"matched_text": CITE, "alt": "([Ferries](https://f.example))"}
                ]
            },
            "At six. ([Ferries](https://f.example))",
        ),
        (f"At six {CITE}.", {"content_references": [{"matched_text": " ", "alt": ""}]}, "At six."),
        ('See \ue200entity\ue202["city","Oslo","capital"]\ue201 first', {}, "See Oslo first"),
        ("\ue200url\ue202Map\ue202https://m.example\ue201", {}, "[Map](https://m.example)"),
        ("\ue203At six\ue204【4:0†source】, 【note】", {}, "At six, 【note】"),
        (
            "Six【7†f】",
            {"citations": [{"start_ix": 3, "end_ix": 8, "metadata": {"url": "u", "title": "F"}}]},
            "Six([F](u))",
        ),
    ],
)
def test_chatgpts_markers_become_links_or_words_or_nothing(store, write, text, metadata, expected):
    store.import_file(write([chatgpt(text, **metadata)]))
    assert store.session("g1").messages()[0].text == expected


def test_what_version_1_imported_with_its_markers_is_not_imported_again(store, write):
    store.session("g1").append(Message("assistant", f"Six {CITE}", at=datetime.fromisoformat(AT)))
    assert store.import_file(write([chatgpt(f"Six {CITE}")])).unchanged == 1


def test_chatgpts_zips_inside_a_zip_are_read_also_once_unpacked(store, write, tmp_path):
    name = "User Online Activity/Conversations__x-chatgpt-000{}.zip".format
    inner = {name(n): zipped({"conversations-000.json": [chatgpt("Hi", f"g{n}")]}) for n in (1, 2)}
    path = write(zipped(inner | {"User Online Activity/Files__x-files-0001.zip": b"not read"}))
    assert store.import_file(path).sessions == 2
    with zipfile.ZipFile(path) as archive:
        archive.extractall(tmp_path / "unpacked")
    assert store.import_file(tmp_path / "unpacked").unchanged == 2
    with pytest.raises(InvalidInputError, match="damaged"):
        store.import_file(write(zipped({name(1): b"PK\3\4 cut"})))


@pytest.mark.parametrize(
    "content",
    [b"role,content\nuser,Hi\n", b"%PDF-1.7\n\xe2\xe3", [{"header": "Gemini"}], {"data": [1]}],
)
def test_an_unknown_format_is_named_as_such(store, write, content):
    for given in (content, zipped({"takeout.json": content})):
        with pytest.raises(InvalidInputError, match=r"format of .* is unknown.*Claude.*LangGraph"):
            store.import_file(write(given))


def memory(id, text, user="ada", **fields):
    return {"id": id, "memory": text, "hash": "0", "user_id": user, "created_at": AT, **fields}


def test_mem0s_memories_become_each_users_unconfirmed_facts(store, write):
    memories = [
        memory("1", "Is allergic to peanuts", metadata={"via": "chat"}, categories=["health"]),
        memory("2", "Has a voucher", expiration_date="2025-06-01"),
        memory("3", "Lives in Oslo", "bob", agent_id="travel", metadata=None, updated_at=None),
    ]
    report = store.import_file(write({"results": memories}))
    assert (report.format, report.facts) == ("mem0", 3)
    ada, bob = store.user("ada"), store.user("bob")
    (fact,) = ada.memory.list()
    assert (fact.confirmed, fact.category, fact.metadata["via"]) == (False, "health", "chat")
    sent = ada.recall("Order me a pad thai.").text
    assert "peanuts" in sent and "2025-05-01" in sent and "Oslo" not in sent
    ada.memory.retract(fact.id)
    memories[2] |= {"memory": "Lives in Lisbon", "updated_at": "2025-07-01T09:00:00-07:00"}
    again = store.import_file(write(memories))
    assert (again.facts, again.unchanged, ada.memory.list()) == (1, 2, [])
    assert [fact.text for fact in bob.memory.list()] == ["Lives in Lisbon"]


def test_a_memory_that_mem0_stored_word_for_word_has_a_role_and_is_no_message(store, write):
    tea, jam = (memory(text, f"I like {text}", role="user") for text in ("tea", "jam"))
    assert store.import_file(write({"results": [tea]})).facts == 1
    assert store.import_file(write([jam])).facts == 1
    report = store.import_file(write([{"role": "user", "content": "Hi", "memory": "on"}]))
    assert (report.messages, report.facts) == (1, 0)


def test_a_memory_never_goes_to_the_wrong_owner(store, write):
    path = write([memory("1", "Has diabetes", None, run_id="r")])
    with pytest.raises(InvalidInputError, match="every user would recall it"):
        store.import_file(path)
    assert store.memory.list() == [] and store.user("ada").import_file(path).facts == 1
    with pytest.raises(InvalidInputError, match="belongs to 'bob'"):
        store.user("eve").import_file(write([memory("1", "A"), memory("2", "B", "bob")]))
    assert store.user("eve").memory.list() == []


def test_a_log_of_anthropics_messages_keeps_its_tool_results(store, write):
    call = {"type": "tool_use", "id": "t", "name": "f", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "t", "content": "rain"}
    log = [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    store.import_file(write(log, "s.json"))
    assert store.session("s").messages()[1].tool_results[0].content == "rain"


@pytest.fixture
def langgraph():
    from tests.support.frameworks import langgraph

    return langgraph


@pytest.fixture
def theirs(langgraph, tmp_path):
    with closing(sqlite3.connect(tmp_path / "graph.db", check_same_thread=False)) as connection:
        yield langgraph.SqliteSaver(connection)


@pytest.mark.parametrize("state", ["MessagesState", "DeltaState"])
def test_langgraphs_threads_continue(langgraph, store, theirs, tmp_path, state):
    def graph(saver):
        inner = langgraph.agent(None) if state == "MessagesState" else None
        kind = getattr(langgraph, state)
        return langgraph.one_node(inner, saver) if inner else langgraph.agent(saver, kind)

    def snapshots(graph):
        return [
            (s.values, s.next, s.metadata, s.interrupts) for s in graph.get_state_history(config)
        ]

    config, old = langgraph.thread(user_id="ada"), graph(theirs)
    for text in ("I keep bees", "two", "three"):
        old.invoke(langgraph.say(text), config)
    old.invoke(langgraph.say("hello"), langgraph.thread("other"))
    report = store.import_file(tmp_path / "graph.db")
    assert (report.format, report.sessions, report.messages) == ("langgraph", 2, 8)
    old.invoke(langgraph.say("pay"), config)
    again = store.import_file(tmp_path / "graph.db")
    assert (again.sessions, again.messages, again.unchanged) == (1, 2, 1)
    new = graph(langgraph.adapter.Checkpointer(store))
    assert snapshots(new) == snapshots(old)
    resume = langgraph.types.Command(resume="ok")
    texts = langgraph.texts(new.invoke(resume, config))
    assert texts == langgraph.texts(old.invoke(resume, config))
    messages = store.user("ada").session("t").messages()
    assert [message.text for message in messages] == texts
    first = min(snapshot.created_at for snapshot in old.get_state_history(config))
    assert store.user("ada").session("t").info().created_at == datetime.fromisoformat(first)
    assert store.user("ada").memory.search("bees")[0].session_id == "t"


def test_a_threads_own_objects_come_back_and_are_never_built_by_the_import(
    langgraph, store, theirs, tmp_path
):
    class State(langgraph.MessagesState):
        order: object

    def fan_out(values):
        return langgraph.types.Send("node", values)

    def graph(saver):
        builder = langgraph.StateGraph(State).add_node("node", lambda _: {})
        return builder.add_conditional_edges(langgraph.START, fan_out).compile(saver)

    order = langgraph.Order(7, datetime(2025, 1, 1, tzinfo=UTC))
    result = langgraph.messages.ToolMessage("r", tool_call_id="c", artifact=order)
    values = {"order": order, "messages": [result]}
    graph(theirs).invoke(values, langgraph.thread(), interrupt_before=["node"])
    langgraph.Order.built = 0
    store.user("ada").import_file(tmp_path / "graph.db")
    assert langgraph.Order.built == 0
    held = graph(langgraph.adapter.Checkpointer(store)).invoke(None, langgraph.thread())
    assert held == graph(theirs).invoke(None, langgraph.thread()) and held["order"] == order


def test_langgraphs_items_go_to_the_users_that_they_name(langgraph, store, theirs, tmp_path):
    from langgraph.store.sqlite import SqliteStore

    langgraph.agent(theirs).invoke(langgraph.say("hi"), langgraph.thread(user_id="ada"))
    with SqliteStore.from_conn_string(str(tmp_path / "graph.db")) as items:
        items.put(("memories", "ada"), "k", {"text": "Likes oolong"})
        items.put(("policies",), "k", {"text": "A week"}, ttl=60)
    assert [store.import_file(tmp_path / "graph.db").facts for _ in range(2)] == [2, 0]
    assert store.user("ada").memory.search("oolong", kind="fact")[0].text == "Likes oolong"
    ours = langgraph.adapter.MemoryStore(store, user="ada", shared=["policies"])
    assert ours.get(("policies",), "k").value == {"text": "A week"}


def test_a_thread_that_cannot_be_imported_is_named(langgraph, store, theirs, tmp_path):
    for name in ("good", "cut", "secret", "taken"):
        config = langgraph.thread(name, user_id="bob" if name == "good" else "ada")
        langgraph.agent(theirs).invoke(langgraph.say("hi"), config)
    with theirs.conn as file:
        file.execute("UPDATE checkpoints SET checkpoint = x'83' WHERE thread_id = 'cut'")
        file.execute("UPDATE checkpoints SET type = 'msgpack+aes' WHERE thread_id = 'secret'")
    store.user("ada").session("taken").append(Message("user", "mine"))
    with pytest.raises(InvalidInputError, match="several users"):
        store.user("eve").import_file(tmp_path / "graph.db")
    with pytest.raises(InvalidInputError) as raised:
        store.import_file(tmp_path / "graph.db")
    for cause in ("'cut': the checkpoint", "encrypted", "already has its id", "imported (1)"):
        assert cause in str(raised.value)


def test_the_command_imports_each_kind(langgraph, db_url, theirs, tmp_path, write):
    def run(path, code=0):
        return threadkeep(
            "import", path, "--db", db_url, "--user", "ada", "--embedder", "none", code=code
        ).output

    langgraph.agent(theirs).invoke(langgraph.say("hi"), langgraph.thread())
    assert "2 messages into 1 sessions (langgraph)" in run(tmp_path / "graph.db")
    assert "Imported 1 facts (mem0)" in run(write([memory("1", "Likes tea")]))
    export = {"conversations.json": [claude(said("a", "human", "Hi"))], "projects.json": []}
    assert "Not imported" in run(write(zipped(export)))
    assert "is unknown" in run(write(b"a,b"), code=2)
