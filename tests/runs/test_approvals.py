import time

import pytest

from tests.support.agents import Gate, calling, echo, texts
from tests.support.programs import wait_until
from threadkeep import (
    Agent,
    AgentChangedError,
    ConfigError,
    ConflictError,
    InvalidInputError,
    Message,
    NotFoundError,
    Question,
    SessionPausedError,
    ToolCall,
    tool,
)


def bank(store, *amounts, **options):
    """An agent that refunds these amounts, and the list of the refunds made."""
    made = []

    @tool(needs_approval=lambda amount: amount > 100)
    def refund(amount: int, note: str = "") -> str:
        made.append(amount)
        return f"refunded {amount}."

    calls = [ToolCall("refund", {"amount": amount}) for amount in amounts]
    return Agent(calling(*calls), tools=[refund], store=store, recall=False, **options), made


def test_each_decision_reaches_its_own_call_and_finished_calls_are_not_repeated(store, open_store):
    agent, made = bank(store, 5, 200, 300)
    paused = agent.run("refund", session="s")
    assert (paused.state, made) == ("needs_approval", [5])
    later = open_store()
    handle = later.runs.get(paused.run_id)
    first, second = handle.pending()
    with pytest.raises(InvalidInputError, match="Name one"):
        handle.approve()
    with pytest.raises(ConflictError, match="arguments"):
        handle.approve(first.id, digest=second.digest)
    handle.deny(first, reason="Too much.", by="operator")
    with pytest.raises(NotFoundError):
        handle.approve(first)
    assert agent.resume(paused.run_id).state == "needs_approval"
    handle.approve(second.id, digest=second.digest)
    reply = agent.resume(paused.run_id, store=later)
    assert (reply.text, made) == ("refunded 5. Denied: Too much. refunded 300.", [5, 300])
    assert [e.data["by"] for e in handle.events() if e.kind == "denied"] == ["operator"]


def test_an_agents_handle_continues_the_run_after_the_decision(store):
    agent, made = bank(store, 200)
    handle = agent.submit("refund", session="s")
    assert handle.wait().state == "needs_approval"
    handle.approve()
    assert (handle.wait().text, made) == ("refunded 200.", [200])


def test_a_decision_made_while_other_calls_still_run_is_not_missed(store, open_store):
    gate = Gate()
    tools = [tool(name="slow")(lambda: gate()), tool(name="pay", needs_approval=True)(lambda: "ok")]
    agent = Agent(calling(ToolCall("slow"), ToolCall("pay")), tools=tools, store=store)
    handle = agent.submit("go", session="s")
    gate.reached()
    open_store().runs.get(handle.id).approve()
    gate.open()
    assert handle.wait().text == "null ok"


def test_a_new_turn_fails_at_once_and_names_what_is_pending(store):
    agent, _ = bank(store, 200)
    pending = agent.run("refund", session="s").pending[0]
    with pytest.raises(SessionPausedError, match=f"approval of 'refund' .{pending.id}"):
        agent.run("hello?", session="s")
    assert store.session("s").status().pending == (pending,)
    assert len(store.runs.list()) == 1


def test_a_turn_queued_behind_a_pause_stays_queued_and_says_so(store):
    agent, made = bank(store, 200)
    first = agent.submit("refund", session="s", start=False)
    with pytest.raises(SessionPausedError, match="stays queued") as raised:
        agent.run("and again", session="s", command_id="c")
    assert store.runs.get(raised.value.run_id).status() == "queued"
    store.runs.get(first.id).approve()
    again = agent.run("and again", session="s", command_id="c")
    assert (again.run_id, again.state, made) == (raised.value.run_id, "needs_approval", [200])


@pytest.mark.parametrize("moved_on_by", ["worker", "turn"])
def test_an_approval_left_too_long_counts_as_denied(store, moved_on_by):
    agent, made = bank(store, 200, approval_timeout=0.05)
    handle = store.runs.get(agent.run("refund", session="s").run_id)
    wait_until(lambda: not handle.pending())
    with pytest.raises(ConflictError, match="too long"):
        handle.approve()
    agent.work(until_idle=True) if moved_on_by == "worker" else agent.run("next", session="s")
    assert (handle.wait().text, made) == ("Denied: nobody approved it in time.", [])


def test_a_question_is_answered_by_the_next_message_or_by_a_handle(store):
    asked = []

    def ask() -> Question:
        asked.append(time.time())
        return Question("Which account?")

    agent = Agent(calling(ToolCall("ask")), tools=[ask], store=store)
    paused = agent.run("pay", session="s")
    assert (paused.state, paused.text) == ("needs_input", "Which account?")
    for _ in range(2):
        reply = agent.run("savings", session="s", command_id="answer")
        assert (reply.run_id, reply.text) == (paused.run_id, "savings")
    handle = agent.handle(agent.run("pay", session="s").run_id)
    handle.answer("current")
    assert (handle.wait().text, len(asked)) == ("current", 2)


def test_resuming_with_a_changed_agent_is_explained(store):
    agent, _ = bank(store, 200)
    run_id = agent.run("refund", session="s").run_id
    store.runs.get(run_id).approve()
    changed, made = bank(store, instructions="New rules.")
    with pytest.raises(AgentChangedError, match="the instructions changed"):
        changed.resume(run_id)
    with pytest.raises(AgentChangedError, match="'refund' was removed"):
        Agent(echo(), store=store).resume(run_id)
    assert changed.work(until_idle=True) == 0
    assert (changed.resume(run_id, allow_changes=True).text, made) == ("refunded 200.", [200])


def test_cancelling_a_paused_run_frees_the_session(store):
    agent, made = bank(store, 200)
    handle = store.runs.get(agent.run("refund", session="s").run_id)
    assert (handle.cancel(), handle.cancel(), handle.pending()) == (True, False, [])
    assert Agent(echo(), store=store, recall=False).run("next", session="s").text == "NEXT"
    assert ("not carried out" in texts(store.session("s"))[2], made) == (True, [])


def test_a_call_that_needs_approval_never_runs_without_a_session():
    agent, made = bank(None, 200)
    with pytest.raises(ConfigError, match="session"):
        agent.run("refund")
    assert made == []


def test_an_expired_approval_does_not_keep_a_session_busy(store):
    agent, made = bank(store, 200, approval_timeout=0.01)
    session = store.session("s")
    paused = agent.run("refund", session=session)
    wait_until(lambda: not session.status().busy)
    assert agent.run("again", session=session, if_busy="reject").state == "needs_approval"
    assert (agent.resume(paused.run_id).text, made) == ("Denied: nobody approved it in time.", [])


def test_the_last_decision_continues_a_run_whose_other_approval_has_expired(store):
    @tool(needs_approval=True)
    def pay() -> str:
        return "paid"

    def ask() -> Question:
        return Question("Which?")

    model = calling(ToolCall("pay", {}), ToolCall("ask", {}))
    agent = Agent(model, tools=[pay, ask], store=store, recall=False, approval_timeout=0.01)
    handle = agent.handle(agent.run("go", session="s").run_id)
    wait_until(lambda: len(handle.pending()) == 1)
    assert store.session("s").status().busy
    handle.answer("Savings.")
    assert handle.wait(60).text == "Denied: nobody approved it in time. Savings."


def test_a_turn_queued_for_a_worker_withdraws_the_approval_ahead_of_it(store):
    agent, made = bank(store, 200, if_paused="withdraw")
    first, second = (agent.submit(text, session="s", start=False) for text in ("refund", "wait"))
    agent.work(until_idle=True)
    assert (first.status(), second.status(), made) == ("cancelled", "needs_approval", [])


@pytest.mark.parametrize("pops", [1, 2])
def test_a_message_does_not_answer_a_question_that_was_taken_back(store, pops):
    def ask() -> Question:
        return Question("Which?")

    session = store.session("s")
    agent = Agent(calling(ToolCall("ask", {})), tools=[ask], recall=False)
    paused = agent.run("first", session=session)
    for _ in range(pops):
        session.pop()
    assert Agent(echo(), tools=[ask], recall=False).run("edited", session=session).text == "EDITED"
    assert texts(session) == ["first", "edited", "EDITED"][pops - 1 :]
    assert store.runs.get(paused.run_id).status() == "cancelled"


def test_a_call_that_was_taken_back_cannot_be_approved(store):
    agent, made = bank(store, 200)
    session = store.session("s")
    handle = agent.handle(agent.run("refund", session=session).run_id)
    session.pop()
    with pytest.raises(NotFoundError, match="no pending approval"):
        handle.approve()
    assert Agent(echo(), recall=False).run("edited", session=session).text == "EDITED"
    assert (made, session.status().pending) == ([], ())
    assert session.verify_audit().ok


def test_taking_back_a_note_of_the_hosts_leaves_the_approval_before_it(store):
    agent, made = bank(store, 200)
    session = store.session("s")
    handle = agent.handle(agent.run("refund", session=session).run_id)
    session.append(Message("system", "A note."))
    session.pop()
    handle.approve()
    assert (handle.wait(60).state, len(made)) == ("succeeded", 1)
    assert session.verify_audit().ok
