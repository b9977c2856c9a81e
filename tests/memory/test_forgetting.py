from pathlib import Path

import pytest

from threadkeep import (
    Agent,
    Mention,
    Message,
    NotFoundError,
    Source,
    Store,
    ToolCall,
    ToolResult,
    memory_tool,
)
from threadkeep.memory import erasure, recall
from threadkeep.testing import FunctionModel

MARKER = "zq7marker"


def files_hold(path, text):
    return any(text.encode() in file.read_bytes() for file in Path(path).parent.iterdir())


def rows(store):
    with store._resources.db.read() as tx:
        return {table: tx.all(f"SELECT * FROM {table}") for table in erasure.TABLES}


def test_forget_erases_every_version_in_every_process(store, memory, open_store):
    other = open_store().user("ada").memory
    fact = memory.add("Lives in Paris", key="city", entities=["Ada"])
    refs = [other.search("lives")[0].ref]
    memory.add("Lives in Rome", key="city")
    assert memory.forget(fact.id).versions == 2
    assert other.search("lives") == other.search("lives", as_of=fact.valid_from) == []
    assert other.history(fact.id) == rows(store)["tk_fact_entities"] == []
    with store._resources.db.read() as tx:
        assert recall.resolve(tx, memory.scope, refs) == [None]
    with pytest.raises(NotFoundError):
        memory.forget(fact.id)


def test_forget_leaves_nothing_in_the_files(sqlite_url):
    with (
        Store(sqlite_url, embedder="hashing") as store,
        Store(sqlite_url, embedder="hashing") as two,
    ):
        memory = store.user("ada").memory
        memory.add_many(f"Other fact {n}" for n in range(50))
        details = {"key": MARKER, "category": MARKER, "metadata": {MARKER: MARKER}}
        fact = memory.add(f"Code {MARKER}", source=Source(quote=MARKER, uri=MARKER), **details)
        memory.update(fact.id, f"New code {MARKER}")
        memory.entities.add(f"{MARKER} Ltd", aliases=[MARKER], description=MARKER)
        memory.add("Pays late", entities=[MARKER])
        assert two.user("ada").memory.search(MARKER)
        assert files_hold(sqlite_url, MARKER)
        memory.forget(fact.id)
        memory.entities.forget(MARKER)
        assert not files_hold(sqlite_url, MARKER)


def test_forget_takes_the_source_out_of_recall_and_reports_the_transcripts(ada):
    source = ada.session("source")
    source.append(Message("user", "Hello"), Message("user", "My PIN? It is 4711"))
    source.fork("fork")
    source.fork("early", at=1)
    ada.session("echo").append(
        Message("assistant", "So:\nthe pin\nis 4711!"),
        Message("tool", parts=[ToolResult("id", '{"text": "The PIN is 4711"}')]),
        Message("user", "The PIN is 47112"),
    )
    (hit,) = ada.memory.search("4711", k=1, session="source")
    forgotten = ada.memory.forget(ada.memory.add("The PIN is 4711", source=hit).id)
    assert set(forgotten.transcripts) == {
        Mention("ada", "source", (2,)),
        Mention("ada", "fork", (2,)),
        Mention("ada", "echo", (1, 2)),
    }
    for session in (None, "source", "fork"):
        hits = ada.memory.search("PIN Hello", session=session, neighbours=1)
        assert hit.ref not in [near.ref for found in hits for near in (found, *found.neighbours)]
    with ada.store._resources.db.read() as tx:
        assert recall.resolve(tx, ada.scope, [hit.ref]) == [None]
    assert len(source.messages()) == 2


def test_forgetting_a_shared_fact_reports_every_users_transcripts(store, ada):
    ada.session("s").append(Message("assistant", "門のコードは四七です。"))
    forgotten = store.memory.forget(store.memory.add("コードは四七").id)
    assert forgotten.transcripts == (Mention("ada", "s", (1,)),)


def test_a_forgotten_fact_never_reaches_the_model_again(ada, open_store):
    requests = []

    def model(request):
        requests.append(" ".join(message.text for message in request.messages))
        if request.messages[-1].role == "tool":
            return f"Noted: your locker code is {MARKER}"
        if "Remember" in request.messages[-1].text[-60:]:
            return ToolCall("memory", {"action": "save", "text": f"Locker code is {MARKER}"})
        return "Fine"

    agent = Agent(FunctionModel(model), tools=[memory_tool])
    agent.run(f"Remember my locker code, {MARKER}", session=ada.session("first"))
    agent.run("What is my locker code?", session=ada.session("second"))
    assert MARKER in requests[-1]
    elsewhere = open_store().user("ada").memory
    assert elsewhere.forget(elsewhere.list()[0].id).session_ids == ["first"]
    for name in ("second", "third"):
        agent.run("Again, what is my locker code?", session=ada.session(name))
        assert MARKER not in requests[-1]


def test_one_turn_can_be_taken_out_of_recall(ada):
    ada.session("s").append(Message("user", "heron one"), Message("user", "heron two"))
    ada.memory.forget_turn("s", 1)
    assert [hit.text for hit in ada.memory.search("heron")] == ["heron two"]
    with pytest.raises(NotFoundError, match="position 3"):
        ada.memory.forget_turn("s", 3)


def test_deleting_a_session_erases_its_quotes_but_keeps_the_facts(sqlite_url):
    with Store(sqlite_url, embedder="hashing") as store:
        ada = store.user("ada")
        session = ada.session(f"{MARKER}-session")
        session.append(Message("user", f"I like tea, {MARKER}", metadata={MARKER: 1}))
        fact = ada.memory.add("Likes tea", source=Source(session.id, 1, MARKER))
        assert len(ada.memory.search("tea")) == 2
        session.delete()
        assert not files_hold(sqlite_url, MARKER)
        assert [hit.id for hit in ada.memory.search("tea")] == [fact.id]
        assert ada.memory.get(fact.id).source is None


@pytest.mark.parametrize("owner", ["ada", None])
def test_deleted_sessions_leave_no_rows_behind(store, owner):
    view = store.user(owner) if owner else store
    parent = view.session("parent")
    parent.append(*(Message("user", f"heron {n}") for n in range(3)))
    fork = parent.fork("fork")
    parent.pop()
    view.memory.forget_turn("fork", 1)
    assert len(view.memory.search("heron", session="fork")) == 2
    parent.delete()
    assert len(view.memory.search("heron", session="fork")) == 2
    fork.delete()
    assert not any(rows(store).values())
    assert store._resources.index.status("default").items == 0
