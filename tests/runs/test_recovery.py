"""Crashes are real: the first attempt runs in a child process, which is killed or frozen."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.agents import Gate, calling, texts
from tests.support.programs import wait_until
from threadkeep import Agent, RunAbandonedError, Store, ToolCall, ToolContext, tool


def mailer(store, outbox, repeatable=False, fault=None):
    """`look` finishes first. `send` then takes effect, and meets the `fault` before it returns."""

    def record(line):
        with Path(outbox).open("a") as file:
            print(line, file=file)

    def look() -> str:
        record("look")
        return "looked"

    @tool(repeatable=repeatable)
    def send(context: ToolContext, to: str = "ada") -> str:
        record(context.idempotency_key)
        if fault:
            wait_until(lambda: "looked" in texts(context.session))
            os.kill(os.getpid(), fault)
        return "sent"

    model = calling(ToolCall("look"), ToolCall("send"))
    return Agent(model, tools=[look, send], store=store, recall=False)


def first_attempt(db_url, outbox, repeatable=False, fault=signal.SIGKILL):
    command = [sys.executable, __file__, db_url, outbox, str(int(repeatable)), str(int(fault))]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


@pytest.fixture
def outbox(tmp_path):
    return tmp_path / "outbox"


def sent(outbox):
    return [line for line in outbox.read_text().split() if line != "look"]


@pytest.fixture
def crashed(store, db_url, outbox):
    assert first_attempt(db_url, outbox).wait() == -signal.SIGKILL
    return mailer(store, outbox)


def test_a_side_effect_is_not_repeated_and_the_host_supplies_its_result(crashed, outbox):
    paused = crashed.run("go", session="s", command_id="c")
    assert (paused.state, paused.pending[0].tool) == ("needs_reconciliation", "send")
    crashed.store.runs.get(paused.run_id).reconcile({"id": 7})
    assert crashed.run("go", session="s", command_id="c").text == 'looked {"id":7}'
    assert len(outbox.read_text().split()) == 2


def test_an_ordered_retry_has_the_same_idempotency_key(crashed, outbox):
    handle = crashed.handle(crashed.run("go", session="s", command_id="c").run_id)
    handle.retry()
    assert handle.wait().text == "looked sent"
    first, second = sent(outbox)
    assert first == second


def test_a_worker_reruns_a_tool_that_is_safe_to_repeat(store, db_url, outbox):
    first_attempt(db_url, outbox, repeatable=True).wait()
    wait_until(lambda: mailer(store, outbox, repeatable=True).work(until_idle=True))
    assert texts(store.session("s"))[-1] == "looked sent"
    assert (len(sent(outbox)), outbox.read_text().count("look")) == (2, 1)


@pytest.mark.parametrize("paused_first", [False, True])
def test_a_new_turn_closes_the_abandoned_run_and_may_not_repeat_its_call(
    crashed, outbox, paused_first
):
    session = crashed.store.session("s")
    if paused_first:
        crashed.run("go", session=session, command_id="c")
    # The default spelled out is still the same call.
    again = Agent(calling(ToolCall("send", {"to": "ada"})), tools=crashed._spec.tools.values())
    assert "may already have taken effect" in again.run("well?", session=session).text
    assert "outcome of this call is unknown" in texts(session)[3]
    with pytest.raises(RunAbandonedError):
        crashed.run("go", session=session, command_id="c")
    (unknown,) = session.status().pending
    assert (session.status().busy, len(sent(outbox))) == (False, 1)
    session.runs.get(unknown.run_id).reconcile("bounced", is_error=True)
    assert "it failed. Its result was: bounced" in texts(session)[-1]
    assert again.run("try again", session=session).text == "sent"


def test_a_frozen_owner_that_wakes_after_its_lease_cannot_write(store, db_url, outbox):
    owner = first_attempt(db_url, outbox, fault=signal.SIGSTOP)
    os.waitpid(owner.pid, os.WUNTRACED)
    paused = mailer(store, outbox).run("go", session="s", command_id="c")
    before = store.session("s").events()
    owner.send_signal(signal.SIGCONT)
    assert "LeaseLostError" in owner.communicate()[1]
    assert (paused.state, store.session("s").events()) == ("needs_reconciliation", before)


def test_a_lease_is_renewed_during_a_blocking_tool(open_store):
    store, gate = open_store(lease_seconds=1), Gate()
    agent = Agent(calling(ToolCall("f")), tools=[tool(name="f")(lambda: gate())], store=store)
    handle = agent.submit("go", session="s")
    gate.reached()

    def lease_end():
        with store._resources.db.read() as tx:
            return tx.value("SELECT due_at FROM tk_runs")

    first = lease_end()
    wait_until(lambda: lease_end() > first + 400_000)
    gate.open()
    assert handle.wait().state == "succeeded"


def test_a_call_that_times_out_has_an_unknown_outcome(store):
    gate = Gate()
    slow = tool(name="f", timeout=0.05)(lambda: gate())
    agent = Agent(calling(ToolCall("f")), tools=[slow], store=store)
    assert "unknown: it timed out" in agent.run("go", session="s").text
    assert "Not run" in agent.run("again", session="s").text
    gate.open()
    assert [action.kind for action in store.session("s").status().pending] == ["reconciliation"]


if __name__ == "__main__":
    url, path, repeatable, fault = sys.argv[1:]
    # A first renewal after 0.25 s is late enough that no freeze lands in its transaction.
    child = Store(url, embedder=None, lease_seconds=1)
    mailer(child, path, repeatable == "1", int(fault)).run("go", session="s", command_id="c")
