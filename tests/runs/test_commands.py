from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from queue import SimpleQueue

import pytest

from tests.support.agents import Gate, echo, texts
from threadkeep import (
    Agent,
    CommandConflictError,
    LimitError,
    ModelError,
    NotFoundError,
    SessionBusyError,
    WaitTimeoutError,
)
from threadkeep.testing import FunctionModel


def gated(store, gate):
    def answer(request):
        gate()
        return f"after {len(request.messages)}"

    return Agent(FunctionModel(answer), store=store, recall=False)


def test_a_command_takes_effect_once_from_any_store(open_store):
    calls = []
    agent = Agent(FunctionModel(lambda request: calls.append(1) or "once"))
    sessions = [open_store().user("ada").session("s") for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda s: agent.run("hi", session=s, command_id="c"), sessions))
    assert {(reply.run_id, reply.text) for reply in replies} == {(replies[0].run_id, "once")}
    assert (calls, texts(sessions[0])) == ([1], ["hi", "once"])
    assert agent.submit("hi", session=sessions[0], command_id="c").repeated


def test_a_command_id_belongs_to_one_request_of_one_session(store):
    agent = Agent(echo(), store=store)
    agent.run("hi", session="s", command_id="c")
    with pytest.raises(CommandConflictError, match="'c'"):
        agent.run("bye", session="s", command_id="c")
    assert agent.run("bye", session=store.user("ada").session("s"), command_id="c").text == "BYE"


def test_repeating_a_command_after_an_outage_resumes_it(store):
    answers = iter([ConnectionError("down"), "up"])

    def flaky(request):
        if isinstance(answer := next(answers), Exception):
            raise answer
        return answer

    agent = Agent(FunctionModel(flaky), store=store)
    with pytest.raises(ModelError, match="down") as raised:
        agent.run("hi", session="s", command_id="c")
    assert store.runs.get(raised.value.run_id).wait().state == "failed"
    assert agent.run("hi", session="s", command_id="c").run_id == raised.value.run_id
    assert texts(store.session("s")) == ["hi", "up"]


def test_a_failed_command_is_not_resumed_once_the_conversation_has_moved_on(store):
    agent = Agent(FunctionModel(lambda request: 1 / 0), store=store)
    with pytest.raises(ModelError):
        agent.run("first", session="s", command_id="c")
    healthy = Agent(echo(), store=store, recall=False)
    healthy.run("second", session="s")
    with pytest.raises(ModelError, match="ZeroDivisionError") as raised:
        healthy.run("first", session="s", command_id="c")
    assert not raised.value.retryable
    assert texts(store.session("s")) == ["first", "second", "SECOND"]


def test_a_submitted_run_that_fails_still_ends_its_events(store):
    events = SimpleQueue()
    agent = Agent(FunctionModel(lambda request: 1 / 0), store=store)
    agent.submit("hi", session="s", on_event=events.put)
    assert events.get(timeout=60).reply.error == "ModelError"


def test_turns_queue_in_order_and_see_those_before(store, open_store):
    gate = Gate()
    handles = [gated(open_store(), gate).submit(text, session="s") for text in "abc"]
    gate.reached()
    status = store.session("s").status()
    assert (status.busy, status.run_id, status.queued) == (True, handles[0].id, 2)
    assert texts(store.session("s")) == ["a"]
    gate.open()
    assert [handle.wait().text for handle in handles] == ["after 1", "after 3", "after 5"]
    assert not store.session("s").status().busy


def test_a_busy_rejection_does_not_use_up_the_command(store):
    gate = Gate()
    agent = gated(store, gate)
    first = agent.submit("a", session="s")
    with pytest.raises(SessionBusyError, match=first.id):
        agent.run("b", session="s", command_id="c", if_busy="reject")
    with pytest.raises(LimitError, match="waiting turns"):
        for _ in range(3):
            agent.submit("c", session="s", start=False, max_queued=0)
    gate.open()
    first.wait()
    assert agent.run("other", session="s", command_id="c", if_busy="reject").text == "after 3"


def test_a_wait_that_times_out_leaves_the_run_going(store, open_store):
    gate = Gate()
    handle = open_store().runs.get(gated(store, gate).submit("a", session="s").id)
    with pytest.raises(WaitTimeoutError):
        handle.wait(0.01)
    assert handle.status() == "running"
    live = handle.events(follow=True)
    first = next(live)
    gate.open()
    rest = [event.kind for event in live]
    assert [first.kind, *rest] == ["run_started", "model_called", "model_responded", "run_finished"]
    assert [event.kind for event in handle.events(first.sequence)] == rest


def test_looking_at_a_run_never_starts_it(store):
    agent = Agent(echo(), store=store)
    handle = agent.handle(agent.submit("a", session="s", start=False).id)
    with pytest.raises(WaitTimeoutError):
        handle.wait(0.05)
    assert (handle.status(), handle.pending(), texts(store.session("s"))) == ("queued", [], [])


def test_a_run_is_out_of_reach_from_other_scopes(store, open_store):
    run_id = Agent(echo()).run("a", session=store.user("ada").session("s")).run_id
    assert store.runs.get(run_id).id == store.user("ada").runs.list()[0].id == run_id
    others = [store.user("bob"), store.session("s"), open_store(app="other")]
    for runs in [other.runs for other in others] + [store.user("ada").session("t").runs]:
        assert runs.list() == []
        with pytest.raises(NotFoundError):
            runs.get(run_id)


def test_workers_share_queued_turns_and_keep_each_session_in_order(store, open_store):
    agent = Agent(echo(), store=store, recall=False)
    for text in "abc":
        for session in "wxyz":
            agent.submit(text, session=session, start=False)
    Agent(echo(), name="other", store=store).submit("a", session="v", start=False)
    with ThreadPoolExecutor(3) as pool:
        stores = [open_store() for _ in range(3)]
        assert sum(pool.map(lambda store: agent.work(store, until_idle=True), stores)) == 12
    assert {"".join(texts(store.session(name))) for name in "wxyz"} == {"aAbBcC"}
    assert [run.agent for run in store.runs.list(unfinished=True)] == ["other"]


def test_a_turn_that_nobody_attends_does_not_block_those_behind_it(open_store):
    store = open_store(lease_seconds=0.1)
    agent, other = (Agent(echo(), name=name, store=store, recall=False) for name in "ab")
    foreign = other.submit("x", session="s", start=False)
    agent.submit("a", session="s", start=False)
    agent.run("b", session="s")
    assert other.resume(foreign.id).text == "X"
    assert "".join(texts(store.session("s"))) == "aAbBxX"


def test_turns_queued_before_the_instructions_changed_keep_their_place(store):
    Agent(echo(), instructions="Old.", store=store).submit("a", session="s", start=False)
    Agent(echo(), instructions="New.", store=store, recall=False).run("b", session="s")
    assert "".join(texts(store.session("s"))) == "aAbB"


def test_clearing_messages_is_refused_while_a_run_is_unfinished(store):
    agent = Agent(echo(), store=store)
    handle = agent.submit("a", session="s", start=False)
    with pytest.raises(SessionBusyError, match=handle.id):
        store.session("s").clear()
    agent.work(until_idle=True)
    store.session("s").clear()
    assert (handle.wait().state, handle.wait().text) == ("succeeded", "[erased]")
    assert store.session("s").verify_audit().ok


def test_a_receipt_outlives_its_pruned_run(store):
    agent = Agent(echo(), store=store, recall=False)
    run_ids = [agent.run("a", session="s", command_id=id).run_id for id in ("c", None)]
    queued = agent.submit("b", session="t", start=False)
    assert store.runs.prune(timedelta(days=1)) == 0
    assert store.runs.prune(timedelta(0)) == 2
    assert [run.id for run in store.runs.list()] == [queued.id]
    for run_id in run_ids:
        with pytest.raises(NotFoundError):
            store.runs.get(run_id)
    assert agent.run("a", session="s", command_id="c").text == "A"
    assert len(store.session("s").messages()) == 4
