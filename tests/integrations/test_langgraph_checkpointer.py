import asyncio
import operator
import os
import random
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated, TypedDict

import pytest

from threadkeep import ConfigError, ConflictError, InvalidInputError, Message, Store
from threadkeep.framework_state import commits
from threadkeep.messages import encode_message
from threadkeep.sessions import heads, log


def test_the_conformance_suite_passes_in_full(langgraph, store):
    @langgraph.conformance.checkpointer_test(name="Threadkeep")
    async def factory():
        yield langgraph.adapter.Checkpointer(store)

    report = asyncio.run(langgraph.conformance.validate(factory))
    assert [failure for result in report.results.values() for failure in result.failures] == []
    assert report.passed_all_base() and report.passed_all()
    assert sum(result.tests_passed for result in report.results.values()) >= 81
    for group in ("copy_thread", "prune", "delete_for_runs"):
        assert report.results[group].passed


def history(graph, config):
    """What a thread's snapshots hold, apart from generated ids and times."""

    def fields(message):
        return type(message), message.model_dump(exclude={"id"})

    return [
        (
            [fields(message) for message in snapshot.values.get("messages", [])],
            snapshot.next,
            snapshot.metadata["step"],
            snapshot.metadata["source"],
            [(task.name, [pause.value for pause in task.interrupts]) for task in snapshot.tasks],
        )
        for snapshot in graph.get_state_history(config)
    ]


@pytest.mark.parametrize(("seed", "state"), [(0, "MessagesState"), (1, "DeltaState")])
def test_random_use_of_a_graph_matches_sqlite_saver(langgraph, open_store, seed, state):
    lc, config = langgraph.messages, langgraph.thread(user_id="ada")

    def use(restart):
        rng, graph = random.Random(seed), langgraph.agent(restart(), getattr(langgraph, state))
        outputs = []
        for step in range(20):
            held = graph.get_state(config).values.get("messages", [])
            action = rng.choice(["say", "stream", "pay", "edit", "remove", "rewind", "restart"])
            if action == "restart":
                graph = langgraph.agent(restart(), getattr(langgraph, state))
            elif action == "say" or not held:
                graph.invoke(langgraph.say(f"text {step}"), config)
            elif action == "stream":
                chunks = graph.stream({"messages": "more"}, config, stream_mode="messages")
                outputs.append([chunk.text for chunk, _ in chunks])
            elif action == "pay":
                graph.invoke(langgraph.say("pay"), config)
                graph = langgraph.agent(restart(), getattr(langgraph, state))
                outputs.append(
                    langgraph.texts(graph.invoke(langgraph.types.Command(resume="ok"), config))
                )
            elif action == "rewind":
                ended = [s for s in graph.get_state_history(config) if not s.next]
                graph.invoke(langgraph.say("instead"), rng.choice(ended).config)
            else:
                id = rng.choice(held).id
                change = lc.RemoveMessage(id) if action == "remove" else lc.AIMessage("new", id=id)
                graph.update_state(config, {"messages": [change, lc.AIMessage("ok")]}, "model")
        return outputs, history(graph, config)

    theirs = langgraph.SqliteSaver(sqlite3.connect(":memory:", check_same_thread=False))
    assert use(lambda: langgraph.adapter.Checkpointer(open_store())) == use(lambda: theirs)


@pytest.mark.parametrize("state", ["MessagesState", "DeltaState"])
@pytest.mark.parametrize("durability", ["async", "exit"])
def test_a_thread_is_an_ordinary_session_in_order(langgraph, store, state, durability):
    saver = langgraph.adapter.Checkpointer(store, user="ada")
    graph = langgraph.agent(saver, getattr(langgraph, state)).bind(durability=durability)

    async def converse():
        await graph.ainvoke(langgraph.say("pay"), langgraph.thread())
        async for _ in graph.astream(langgraph.types.Command(resume="yes"), langgraph.thread()):
            pass
        await graph.ainvoke(langgraph.say("pay?"), langgraph.thread())

    asyncio.run(converse())
    messages = store.user("ada").session("t").messages()
    assert [(m.role, m.text) for m in messages] == [
        ("user", "pay"),
        ("assistant", "saw 1"),
        ("tool", "paid 5: yes"),
        ("assistant", "saw 3"),
        ("user", "pay?"),
        ("assistant", "saw 5"),
    ]
    assert [(call.name, call.arguments) for call in messages[1].tool_calls] == [("pay", {"sum": 5})]


def test_each_text_is_stored_once_and_turns_cost_the_same(langgraph, sqlite_url, copies):
    class State(langgraph.MessagesState):
        notes: str

    def fan_out(values):
        return langgraph.types.Send("inner", values)

    def size_after(turns):
        with Store(sqlite_url, embedder=None) as store:
            graph = langgraph.StateGraph(State).add_node("inner", langgraph.agent(None))
            graph.add_conditional_edges(langgraph.START, fan_out, ["inner"])
            graph = graph.compile(langgraph.adapter.Checkpointer(store))
            for turn in turns:
                notes = {} if turn else {"notes": "a-long-note" + "." * 300}
                graph.invoke(langgraph.say(f"question-{turn}.") | notes, langgraph.thread())
        return Path(sqlite_url).stat().st_size

    sizes = [size_after(range(start, start + 20)) for start in (0, 20, 40)]
    assert sizes[2] - sizes[1] < 1.2 * (sizes[1] - sizes[0])
    assert [copies(text) for text in ("question-0.", "question-50.", "saw 101")] == [1, 1, 1]
    assert copies("a-long-note") < 10, "It is in each of 360 checkpoints."


def test_any_message_comes_back_as_langgraph_would_give_it(langgraph, open_store):
    lc, call = langgraph.messages, {"name": "f", "args": {"a": [1, None]}, "id": "c"}
    blocks = ["a", {"type": "text", "text": "b"}, {"type": "thinking", "signature": "s"}]
    usage = {"input_tokens": 1, "output_tokens": 2, "total_tokens": 3}
    sent = [
        lc.SystemMessage(""),
        lc.HumanMessage("nul \0 é", name="ada", surprise=1),
        lc.HumanMessage("lone \ud800"),
        lc.AIMessage(blocks, tool_calls=[call], usage_metadata=usage),
        lc.AIMessage("odd", tool_calls=[call], additional_kwargs={1: b"\xff", "n": float("inf")}),
        lc.AIMessageChunk("part"),
        lc.ToolMessage("r", tool_call_id="c", artifact=datetime(2020, 1, 1, tzinfo=UTC)),
        lc.ToolMessage([{"type": "image", "data": b"raw"}], tool_call_id="c", status="error"),
        lc.ChatMessage("custom", role="critic"),
    ]

    def stored(reopen):
        for messages in (sent, [lc.HumanMessage("again", id="last")]):
            graph = langgraph.one_node(lambda _: {}, reopen())
            graph.invoke({"messages": messages}, langgraph.thread())
        return [
            (type(m), m.model_dump())
            for m in graph.get_state(langgraph.thread()).values["messages"]
        ]

    theirs = langgraph.InMemorySaver()
    ours = stored(lambda: langgraph.adapter.Checkpointer(open_store()))
    expected = stored(lambda: theirs)
    assert ours.pop(2)[1]["content"] == "lone \ufffd"
    assert ours == expected[:2] + expected[3:]
    assert open_store().session("t").revision == len(sent) + 1


class Ending(StrEnum):
    STOP = "stop"


def test_an_enum_in_a_message_stays_an_enum(langgraph, store):
    graph = langgraph.one_node(lambda _: {}, langgraph.adapter.Checkpointer(store))
    sent = langgraph.messages.AIMessage("Done", response_metadata={"ending": Ending.STOP})
    graph.invoke({"messages": [sent]}, langgraph.thread())
    (held,) = graph.get_state(langgraph.thread()).values["messages"]
    assert held.response_metadata["ending"] is Ending.STOP
    assert [m.text for m in store.session("t").messages()] == ["Done"]


def test_a_message_changed_in_place_is_saved(langgraph, store):
    def node(values):
        values["messages"][0].additional_kwargs["turns"] = len(values["messages"])
        return {"messages": values["messages"][0]}

    graph = langgraph.one_node(node, langgraph.adapter.Checkpointer(store))
    for _ in range(3):
        graph.invoke(langgraph.say("hi"), langgraph.thread(), durability="sync")
    first = graph.get_state(langgraph.thread()).values["messages"][0]
    assert first.additional_kwargs == {"turns": 3}


def test_plain_dicts_are_messages_too(langgraph, store):
    class State(TypedDict):
        messages: Annotated[list, operator.add]

    reply = {"role": "assistant", "content": "ok"}
    saver = langgraph.adapter.Checkpointer(store)
    graph = langgraph.one_node(lambda _: {"messages": [reply]}, saver, State)
    for _ in range(2):
        graph.invoke(langgraph.say("yes"), langgraph.thread())
    held = graph.get_state(langgraph.thread()).values["messages"]
    assert held == [{"role": "user", "content": "yes"}, reply] * 2
    assert [m.text for m in store.session("t").messages()] == ["yes", "ok", "yes", "ok"]


def test_users_with_one_thread_id_are_kept_apart(langgraph, store):
    saver = langgraph.adapter.Checkpointer(store)
    graph = langgraph.agent(saver)
    for user in ("ada", 7, None):
        values = graph.invoke(langgraph.say(f"I am {user}"), langgraph.thread(user_id=user))
        assert langgraph.texts(values) == [f"I am {user}", "saw 1"]
    with pytest.raises(InvalidInputError, match="Several users"):
        saver.delete_thread("t")
    adas = langgraph.adapter.Checkpointer(store, user="ada")
    assert {found.config["configurable"]["user_id"] for found in adas.list(None)} == {"ada"}
    with pytest.raises(InvalidInputError, match="for the user 'ada'"):
        adas.get_tuple(langgraph.thread(user_id=7))
    adas.delete_thread("t")
    assert {info.user for info in store.sessions()} == {"7", None}
    assert len(list(saver.list(None))) == 6


def test_a_users_subgraph_state_can_be_read_and_resumed(langgraph, store):
    graph = langgraph.one_node(langgraph.agent(None), langgraph.adapter.Checkpointer(store))
    config = langgraph.thread(user_id="ada")
    graph.invoke(langgraph.say("pay"), config)
    inner = graph.get_state(config, subgraphs=True).tasks[0].state
    assert (langgraph.texts(inner.values), inner.next) == (["pay", "saw 1"], ("tools",))
    values = graph.invoke(langgraph.types.Command(resume="ok"), config)
    assert langgraph.texts(values) == [m.text for m in store.user("ada").session("t").messages()]


def test_a_subgraph_with_its_own_memory_never_shows_another_users_state(langgraph, store):
    def graph(**user):
        saver = langgraph.adapter.Checkpointer(store, **user)
        return langgraph.one_node(langgraph.agent(True), saver)

    graph().invoke(langgraph.say("Ada's secret"), langgraph.thread(user_id="ada"))
    bob = langgraph.thread(user_id="bob")
    graph().invoke(langgraph.say("hello"), bob, interrupt_before=["node"])
    with pytest.raises(InvalidInputError, match="Several users"):
        graph().get_state(bob, subgraphs=True)
    assert graph(user="bob").get_state(bob, subgraphs=True).tasks[0].state.values == {}


def test_a_thread_whose_checkpoints_are_all_gone_is_still_erased(langgraph, store):
    saver = langgraph.adapter.Checkpointer(store)
    config = langgraph.thread(user_id="ada") | {"metadata": {"run_id": "r"}}
    langgraph.agent(saver).invoke(langgraph.say("secret"), config)
    store.user("bob").session("t").state["not"] = "a thread"
    saver.delete_for_runs(["r"])
    assert list(saver.list(None)) == []
    saver.delete_thread("t")
    assert [info.user for info in store.sessions()] == ["bob"]


@pytest.mark.parametrize("state", ["MessagesState", "DeltaState"])
def test_a_pruned_copy_outlives_its_source(langgraph, store, state):
    saver = langgraph.adapter.Checkpointer(store)
    graph = langgraph.agent(saver, getattr(langgraph, state))
    source, copy = (langgraph.thread(name, user_id="ada") for name in ("source", "copy"))
    for turn in range(6):
        values = graph.invoke(langgraph.say(f"turn {turn}"), source)
    saver.copy_thread("source", "copy")
    with pytest.raises(ConflictError):
        saver.copy_thread("source", "copy")
    saver.prune(["copy"])
    saver.delete_thread("source")
    assert not graph.get_state(source).values
    assert 0 < len(list(saver.list(copy))) < 6
    after = graph.invoke(langgraph.say("more"), copy)
    assert langgraph.texts(after) == [*langgraph.texts(values), "more", "saw 13"]


def test_clearing_the_session_starts_the_thread_afresh(langgraph, store):
    graph = langgraph.agent(langgraph.adapter.Checkpointer(store))
    graph.invoke(langgraph.say("old"), langgraph.thread())
    store.session("t").clear()
    values = graph.invoke(langgraph.say("new"), langgraph.thread())
    assert langgraph.texts(values) == ["new", "saw 1"]


def test_a_serde_that_pickles_is_refused(langgraph, sqlite_url):
    serde = type(langgraph.InMemorySaver.serde)(pickle_fallback=True)
    with Store(sqlite_url, embedder=None) as store, pytest.raises(ConfigError, match="pickle"):
        langgraph.adapter.Checkpointer(store, serde=serde)


def test_a_lingering_write_returns_only_once_the_next_has_committed_it(store, monkeypatch):
    monkeypatch.setattr(commits, "_LINGER_SECONDS", 30)
    db, key, transactions = store._resources.db, store.session("t")._key, []
    line = commits._lines[os.getpid(), db, key] = commits._Line()

    def write(tx, head):
        transactions.append(tx)

    with ThreadPoolExecutor(1) as pool:
        lingering = pool.submit(commits.commit, db, key, write, linger=True)
        while not line.waiting:
            time.sleep(0.001)
        assert not lingering.done() and not transactions
        commits.commit(db, key, write)
        lingering.result()
    assert transactions[0] is transactions[1]


def test_simultaneous_writes_share_a_commit_and_each_has_its_own_outcome(store):
    db, key = store._resources.db, store.session("t")._key
    transactions, began, release = {}, threading.Event(), threading.Event()

    def save(name):
        def write(tx, head):
            log.append(tx, head, [encode_message(Message("user", name), tx.now)])
            heads.save(tx, head)
            transactions[name] = tx
            if name == "first":
                began.set()
                release.wait(30)
            if name == "bad":
                raise InvalidInputError("Refused.")

        commits.commit(db, key, write)

    def behind_the_first(*names):
        began.clear(), release.clear()
        with ThreadPoolExecutor(4) as pool:
            pool.submit(save, "first")
            began.wait(30)
            calls = [pool.submit(save, name) for name in names]
            while len(commits._lines[os.getpid(), db, key].waiting) < len(names):
                time.sleep(0.001)
            release.set()
        return [call.exception() is None for call in calls]

    assert behind_the_first("a", "b") == [True, True]
    assert transactions["a"] is transactions["b"]
    assert behind_the_first("c", "bad", "d") == [True, False, True]
    stored = sorted(message.text for message in store.session("t").messages())
    assert stored == ["a", "b", "c", "d", "first", "first"]
