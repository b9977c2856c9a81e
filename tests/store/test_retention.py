import asyncio
import random
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.store.test_erasure import traces
from tests.store.transfer.test_moving import contents
from tests.support import sample
from tests.support.agents import Gate, calling, echo, texts
from tests.support.frameworks import pydantic_ai
from threadkeep import (
    Agent,
    Extractor,
    InvalidInputError,
    Message,
    ModelMemory,
    Proposal,
    Source,
    Summarize,
    ThreadkeepError,
    ToolCall,
    ToolResult,
    tool,
)
from threadkeep.integrations.tools import memory_functions
from threadkeep.sessions import ages, forks
from threadkeep.store import retention
from threadkeep.testing import FunctionModel

QUARTER, NOW = timedelta(days=90), timedelta(0)
LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)


@pytest.fixture(autouse=True)
def small_steps_and_no_rest(monkeypatch):
    monkeypatch.setattr(ages, "STEP_ENTRIES", 4)
    monkeypatch.setattr(retention, "STEP_ENTRIES", 4)
    monkeypatch.setattr(retention, "_REST", 0)


@pytest.fixture
def ada(store):
    return store.user("ada")


def old(text, role="user"):
    return Message(role, text, at=LONG_AGO)


def expire_before(store, moment, dry_run=False):
    return retention.Pass(store._resources, store.app, moment, dry_run).run(lambda *_: None)


def now(store):
    with store._resources.db.read() as tx:
        return tx.now


def recording(**options):
    requests = []
    model = FunctionModel(lambda request: requests.append(request) or "Noted.")
    return Agent(model, instructions="Be kind.", **options), requests


def said(request):
    return "\n".join(message.text for message in request.messages)


def test_no_expired_word_is_left_and_the_rest_is_whole(open_store):
    store = open_store(embedder="hashing")
    ada, session = store.user("ada"), store.user("ada").session("s")
    summarising = Summarize(max_messages=4, keep_recent=2, summarizer=lambda m, p: p + m[0].text)
    agent, requests = recording(history=summarising)

    def dump() -> str:
        return "zqold dumped " * 20_000

    def fail(request):
        raise ValueError("zqold error")

    extractor = Extractor(lambda excerpts: [Proposal("zqold proposed", "zqold")])
    Agent(calling(ToolCall("dump")), tools=[dump], extract=extractor).run("zqold", session=session)
    extractor.finish(store)
    with pytest.raises(ThreadkeepError, match="failed"):
        Agent(FunctionModel(fail)).run("zqold failing", session=session, command_id="failed")
    Agent(echo()).submit("zqold never begun", session=session, start=False).cancel()
    for n in range(5):
        agent.run(f"I am allergic to zqold {n}", session=session)
    session.pin(1)
    ModelMemory(ada.memory, "s").save("zqold saved by a model")
    ModelMemory(ada.memory).save("zqold saved with no session")
    kept = ada.memory.add("Has an allergy", source=Source("s", quote="zqold quoted"))
    ada.session("idle").append(Message("user", "zqold"))
    ada.session("idle").update_metadata({"title": "zqold", "team": "blue"})
    store.session("nobody's").append(Message("user", "zqold"))
    fork = session.fork("fork")
    cutoff = now(store)
    for n in range(6):
        agent.run(f"zqnew {n}", session=session)
    agent.run("zqnew in the fork", session=fork)
    agent.run("What am I allergic to?", session=ada.session("other"))
    assert "zqold" in said(requests[-1])
    elsewhere = open_store(embedder="hashing").user("ada")
    assert elsewhere.memory.search("zqold")
    before, head = contents(store), session.verify_audit().head

    dry = expire_before(store, cutoff, dry_run=True)
    assert contents(store) == before
    report = expire_before(store, cutoff)

    assert traces(store, "zq(?:old|new)") == {"zqnew"}
    assert (report.sessions, report.messages, report.facts, report.runs) == (4, 17, 3, 1)
    assert (report.tool_results, report.held) == (2, 0)
    dry.dry_run = False
    assert dry == report
    assert texts(fork) == ["zqnew in the fork", "Noted."]
    assert texts(session)[::2] == [f"zqnew {n}" for n in range(6)]
    assert session.verify_audit(head).ok and store.doctor(deep=True).ok
    assert [(fact.id, fact.source) for fact in ada.memory.list(status=None)] == [(kept.id, None)]
    assert ada.session("idle").metadata == {"team": "blue"}
    assert not elsewhere.memory.search("zqold", mode="keyword")
    for each in (session, fork, ada.session("other")):
        for entry in each.entries()[1::2]:
            replayed = each.context.request(entry.position)
            assert replayed.instructions == "Be kind." and "zqold" not in said(replayed)
        agent.run("And now?", session=elsewhere.session(each.id))
        assert "zqold" not in said(requests[-1])
    assert expire_before(store, cutoff).messages == 0


def test_every_kind_of_content_expires_and_the_hosts_own_data_stays(open_store):
    store = open_store(embedder="hashing")
    ada, bo = store.user("ada"), open_store(app="other", embedder="hashing").user("bo")
    sample.fill(ada, "Quillwort")
    report = store.expire(NOW)
    assert not traces(store, "is called|inherited|popped|walrus|narwhal|has an otter|noted|node q")
    assert (report.held, report.checkpoints) == (2, 3)
    assert ada.memory.get(key="city") and ada.knowledge.get("care") and ada.state["plan"]
    assert ada.session("chat").artifacts.load("notes.bin").version == 2
    paid, (pending,) = [], ada.session("paused").status().pending
    handle = sample.refunding_agent(paid).handle(pending.run_id, store=store)
    handle.approve()
    assert (handle.wait(60).text, paid) == ("Done.", ["broken Quillwort"])
    bo.session("s").append(old("another app's"))
    assert store.expire(NOW).held == 0
    assert not traces(store, "broken") and texts(bo.session("s"))
    assert store.doctor(deep=True).ok


def test_a_result_goes_with_its_call(store, ada):
    call = Message("assistant", parts=[ToolCall("f", id="c")], at=LONG_AGO)
    result = Message("tool", parts=[ToolResult("c", "late")])
    ada.session("s").append(old("Hi"), call, result, Message("assistant", "Done"))
    assert store.expire(QUARTER).messages == 3
    assert texts(ada.session("s")) == ["Done"]


def test_an_old_message_after_newer_ones_becomes_a_tombstone(store, ada):
    summarising = Summarize(max_messages=2, keep_recent=1, summarizer=lambda m, p: p + str(m))
    (agent, _), session = recording(history=summarising), ada.session("s")
    agent.run("first", session=session)
    assert store.expire(QUARTER).messages == 0
    agent.run(old("zqold"), session=session)
    fork = session.fork("fork")
    for each in (fork, session) * 3:
        agent.run("later", session=each)
    assert store.expire(QUARTER).messages == 1
    assert not traces(store, "zqold")
    assert texts(fork)[:4] == ["first", "Noted.", "[erased]", "Noted."]
    assert session.verify_audit().ok and store.doctor(deep=True).ok
    assert store.expire(QUARTER).messages == 0
    with store._resources.db.write() as tx:
        first, _, erased, *_ = session.entries()
        copy = "UPDATE tk_entries SET message = (SELECT message FROM tk_entries WHERE id = ?) "
        tx.run(copy + "WHERE id = ?", (first.id, erased.id))
    assert session.verify_audit().problem == "Message 3 was changed or removed."


def test_an_unsettled_call_stays_and_is_not_made_again(store, ada):
    calls, release, session = [], threading.Event(), ada.session("s")

    @tool(timeout=0.05)
    def pay(amount: int) -> str:
        calls.append(amount)
        release.wait(30)
        return "paid"

    agent = Agent(calling(ToolCall("pay", {"amount": 5})), tools=[pay])
    agent.run("zqold", session=session)
    agent.run("zqold again", session=session)
    release.set()
    store.expire(NOW)
    assert not traces(store, "zqold")
    assert [call.arguments for call in session.status().pending] == [{"amount": 5}]
    agent.run("Pay", session=session)
    assert calls == [5]


def test_a_run_that_nobody_took_up_is_closed_and_expires(open_store):
    def refund(reason: str) -> str:
        return reason

    store = open_store(lease_seconds=0.2)
    session, gated = store.user("ada").session("s"), tool(needs_approval=True)(refund)
    call = calling(ToolCall("refund", {"reason": "zqold"}))
    Agent(call, tools=[gated], approval_timeout=0.001).run("zqold", session=session)
    Agent(echo(), name="gone").submit("zqold", session=store.session("q"), start=False)
    time.sleep(0.25)
    assert store.expire(NOW).runs == 2
    assert not traces(store, "zqold")
    assert session.verify_audit().ok and not session.status().run_id


def test_a_turn_under_way_ends_well_and_its_summary_is_not_stored(store, ada):
    gate, session = Gate(), ada.session("s")
    policy = Summarize(max_messages=2, keep_recent=1, summarizer=lambda m, p: p + str(m))
    session.append(*(old(f"zqold {n}") for n in range(6)))
    slow = Agent(FunctionModel(lambda request: gate() or "Done."), history=policy)
    handle = slow.submit("zqnew", session=session)
    gate.reached()
    assert store.expire(QUARTER).messages == 6
    gate.open()
    assert handle.wait(60).text == "Done."
    assert traces(store, "zq(?:old|new)") == {"zqnew"}
    agent, requests = recording(history=policy)
    agent.run("Next", session=session)
    assert "zqold" not in said(requests[-1])


def test_an_interrupted_pass_leaves_a_valid_store_and_a_repeat_finishes(store, ada, monkeypatch):
    ada.session("s").append(*(old(f"zqold {n}") for n in range(20)), Message("user", "new"))
    ada.memory.catch_up()
    steps, raise_floor = iter(range(2)), forks.raise_floor
    with monkeypatch.context() as patched, pytest.raises(StopIteration):
        patched.setattr(forks, "raise_floor", lambda *given: (next(steps), raise_floor(*given))[1])
        store.expire(QUARTER)
    assert len(texts(ada.session("s"))) == 13 and store.doctor(deep=True).ok
    assert store.expire(QUARTER).messages == 12
    assert not traces(store, "zqold")


def test_a_pass_reads_only_what_is_new_or_due(store, ada, monkeypatch):
    ada.session("s").append(*(Message("user", "new") for _ in range(30)))
    store.expire(QUARTER)
    ada.session("s").append(Message("user", "newer"))
    read, decode = [], ages._decode_stamp
    monkeypatch.setattr(ages, "_decode_stamp", lambda data: read.append(data) or decode(data))
    store.expire(QUARTER)
    assert len(read) == 1
    assert store.expire(NOW).messages == 31


@pytest.mark.parametrize("seed", range(3))
def test_random_forks_and_pops_keep_exactly_their_new_messages(store, ada, seed):
    rng, start, names = random.Random(seed), datetime.now(UTC) - timedelta(days=200), ["s0"]
    for day in range(90):
        session, roll = ada.session(rng.choice(names)), rng.random()
        if roll < 0.7:
            session.append(Message("user", f"zqw{day}x", at=start + timedelta(days=day, hours=12)))
        elif roll < 0.8:
            session.pop()
        elif roll < 0.95:
            names.append(session.fork(f"s{day}f", rng.randint(0, session.revision)).id)
        elif len(names) > 1:
            session.delete()
            names.remove(session.id)
    ada.memory.catch_up()
    for day in (20, 45, 70):
        kept = {n: [t for t in texts(ada.session(n)) if int(t[3:-1]) >= day] for n in names}
        store.expire(timedelta(days=200 - day))
        assert {name: texts(ada.session(name)) for name in names} == kept
        assert all(int(word[3:-1]) >= day for word in traces(store, r"zqw\d+x"))
        for word in {word for words in kept.values() for word in words}:
            assert ada.memory.search(word, mode="keyword")[0].text == word
        assert store.doctor(deep=True).ok


def test_a_graph_and_a_conversation_carry_on_with_what_is_left(store, ada):
    def conversations():
        return pydantic_ai.adapter.ConversationStore(store, user="ada")

    graph = sample._graph(ada)
    graph.invoke({"messages": [("user", "zqold")]}, sample._THREAD)
    asyncio.run(pydantic_ai.run(conversations(), "zqold"))
    cutoff = now(store)
    graph.invoke({"messages": [("user", "zqnew")]}, sample._THREAD)
    asyncio.run(pydantic_ai.run(conversations(), "zqnew"))
    assert expire_before(store, cutoff).checkpoints == 3
    assert traces(store, "zq(?:old|new)") == {"zqnew"}
    state = graph.invoke({"messages": [("user", "more")]}, sample._THREAD)
    assert [m.content for m in state["messages"]] == ["zqnew", "Noted.", "more", "Noted."]
    assert len(list(graph.get_state_history(sample._THREAD))) == 6
    assert "zqnew" in repr(asyncio.run(pydantic_ai.run(conversations(), "more")))
    assert store.doctor(deep=True).ok


def test_a_confirmed_fact_stays_with_its_history(store, ada):
    ada.session("s").append(old("I moved"))
    model = ModelMemory(ada.memory, "s")
    id = model.save("Lives in zqold", "city")["id"]
    model.save("Lives in Rome", "city")
    ada.memory.confirm(id)
    other = model.save("Drives a zqold", "car")["id"]
    ada.session("s").append(Message("user", "I bought a bike"))
    model.save("Rides a bike", "car")
    store.expire(QUARTER)
    assert [fact.text for fact in ada.memory.history(id)] == ["Lives in Rome"] * 2
    assert not traces(store, "zqold")
    assert ada.memory.undo(other).status == "retracted"


@pytest.mark.parametrize("age", [90, -QUARTER, None])
def test_an_age_that_could_be_a_mistake_is_refused(store, ada, age):
    ada.session("s").append(old("kept"))
    with pytest.raises(InvalidInputError, match="age"):
        store.expire(age)
    assert store.expire(timedelta.max).messages == 0


@pytest.mark.parametrize("how", ["expire", "delete", "clear"])
def test_what_a_memory_tool_returned_goes_with_its_source(store, ada, how):
    ada.session("source").append(old("My heron is zqold"))
    ada.session("kept").append(Message("user", "My other heron is zqnew"))
    ada.memory.add("Feeds a heron", at=LONG_AGO)
    recall = memory_functions(ada)[1]
    model = FunctionModel(lambda r: "Ok" if r.messages[-1].role == "tool" else call)
    call, session = ToolCall("recall", {"query": "heron"}), ada.session("s")
    Agent(model, tools=[recall]).run("Look", session=session)
    assert "zqold" in texts(session)[2]
    store.expire(QUARTER) if how == "expire" else getattr(ada.session("source"), how)()
    assert not traces(store, "zqold")
    assert "zqnew" in texts(session)[2] and "Feeds a heron" in texts(session)[2]
    assert session.verify_audit().ok
