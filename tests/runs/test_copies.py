"""No copy of a session repeats a call whose outcome is unknown."""

import json
from decimal import Decimal

import pytest

from tests.support.agents import Gate, calling
from threadkeep import Agent, LastTurns, Message, Store, ToolCall, ToolContext, to_openai, tool


class Payments:
    """An agent whose first payment hangs."""

    def __init__(self, **options):
        self.gate, self.paid = Gate(), []

        @tool(**options)
        def pay(euros: int) -> str:
            self.paid.append(euros)
            return "paid" if len(self.paid) > 1 else self.gate()

        self.tools = [pay]
        self.agent = Agent(calling(ToolCall("pay", {"euros": 5})), tools=[pay], recall=False)


def saved(session, folder, into):
    session.save(folder / "s.json")
    return into.load_session(folder / "s.json", "loaded")


def imported(session, folder, into):
    session.save(folder / "s.json")
    into.import_file(folder / "s.json")
    return into.session(session.id)


def exported(session, folder, into):
    session.store.user(session.user_id).export(folder / "u.zip")
    into.import_file(folder / "u.zip")
    return into.session(session.id)


def appended(session, folder, into):
    into.session("copy").append(*session.messages())
    return into.session("copy")


COPIES = {
    "fork": lambda session, *_: session.fork(),
    "earlier fork": lambda session, *_: session.fork(at=0),
    "fork of a loaded fork": lambda session, *rest: saved(session.fork(), *rest).fork(),
    **{copy.__name__: copy for copy in (saved, imported, exported, appended)},
}


@pytest.mark.parametrize("cancelled", [True, False], ids=["cancelled", "under way"])
@pytest.mark.parametrize("how", COPIES)
def test_a_copy_makes_the_call_again_only_once_that_is_allowed(store, tmp_path, how, cancelled):
    payments, session = Payments(), store.user("ada").session("s")
    handle = payments.agent.submit("Pay", session=session)
    payments.gate.reached()
    if cancelled:
        handle.cancel()
    copy = COPIES[how](session, tmp_path, store.user("bob"))
    payments.gate.open()
    for _ in range(2):
        assert "Not run" in payments.agent.run("Pay again", session=copy).text
    assert payments.paid == [5]
    (call,) = copy.status().pending
    assert (call.kind, call.arguments) == ("reconciliation", {"euros": 5})
    store.runs.get(call.run_id).retry()
    assert payments.agent.run("Pay now", session=copy).text == "paid"
    assert copy.verify_audit().ok and not copy.status().pending


def test_a_fork_of_a_cleared_session_is_still_guarded_and_holds_no_arguments(store):
    payments, session = Payments(timeout=0.05), store.session("s")
    payments.agent.run("Pay", session=session)
    payments.gate.open()
    session.clear()
    fork = session.fork()
    assert "Not run" in payments.agent.run("Pay", session=fork).text
    assert fork.status().pending[0].arguments == "[erased]"


def test_messages_that_are_passed_on_without_a_session_are_guarded():
    payments = Payments(timeout=0.05)
    earlier = payments.agent.run("Pay", messages=[Message("user", "Hello")]).messages
    payments.gate.open()
    assert "Not run" in payments.agent.run("Pay", messages=earlier).text
    assert payments.paid == [5]


def test_a_settled_or_repeatable_call_does_not_hold_up_a_copy(store):
    for name, options in (("settled", {}), ("repeatable", {"repeatable": True})):
        payments, session = Payments(timeout=0.05, **options), store.session(name)
        reply = payments.agent.run("Pay", session=session)
        payments.gate.open()
        if not options:
            store.runs.get(reply.run_id).retry()
        assert payments.agent.run("Pay", session=session.fork()).text == "paid"


def test_a_paused_run_keeps_its_callers_groups_but_its_export_does_not(store, tmp_path):
    @tool(needs_approval=True)
    def groups(context: ToolContext) -> int:
        return len(context.user.groups())

    store.group("hr").memory.add("Payday is the 25th.")
    agent = Agent(calling(ToolCall("groups")), tools=[groups], store=store)
    session = store.user("ada", groups=["hr"]).session("s")
    agent.run("go", session=session)
    copy = exported(session, tmp_path, store.user("bob"))
    for paused, expected in ((session, "1"), (copy, "0")):
        store.runs.get(run_id := paused.status().run_id).approve()
        assert agent.resume(run_id).text == expected


@pytest.mark.parametrize("how", ["at once", "one by one", "imported", "no session"])
def test_copied_messages_guard_a_call_that_has_left_the_window(store, tmp_path, how):
    payments, source, copy = Payments(timeout=0.05), store.session("s"), store.session("copy")
    Agent(calling(ToolCall("pay", {"euros": "5"})), tools=payments.tools).run("Pay", session=source)
    payments.gate.open()
    messages = [*source.messages(), Message("user", "Hm."), Message("assistant", "Yes?")]
    if how == "imported":
        (tmp_path / "copy.json").write_text(json.dumps(to_openai(messages)))
        store.import_file(tmp_path / "copy.json")
    for some in {"at once": [messages], "one by one": zip(messages)}.get(how, ()):
        copy.append(*some)
    model = calling(ToolCall("pay", {"euros": 5}))
    agent = Agent(model, tools=payments.tools, history=LastTurns(1), recall=False)
    where = {"messages": messages} if how == "no session" else {"session": copy}
    assert "Not run" in agent.run("Pay again", **where).text
    assert payments.paid == [5]
    assert len(copy.status().pending) == (how != "no session") and store.doctor(deep=True).ok


@pytest.mark.parametrize("how", ["copy", "backup"])
def test_a_copy_of_the_database_does_not_carry_on_the_originals_runs(store, tmp_path, how):
    payments = Payments()
    running = payments.agent.submit("Pay", session=store.session("running"))
    payments.gate.reached()
    queued = payments.agent.submit("Pay", session=store.session("queued"), start=False)
    report = getattr(store, how)(tmp_path / "copy.db")
    payments.gate.open()
    assert running.wait(30).text != "" and queued.status() == "queued"
    assert report.cancelled_runs == (running.id, queued.id)
    with Store(tmp_path / "copy.db", embedder=None) as copy:
        agent = Agent(calling(ToolCall("pay", {"euros": 5})), tools=payments.tools, store=copy)
        assert agent.work(until_idle=True) == 0
        assert "Not run" in agent.run("Pay again", session="running").text
        assert payments.paid == [5] and copy.doctor(deep=True).ok
        assert agent.resume(queued.id).text == "paid"


@pytest.mark.parametrize(
    ("kind", "first", "again", "other"), [(Decimal, "5", "5.00", "5.01"), (int | float, 5, 5.0, 6)]
)
def test_an_amount_that_is_spelt_another_way_is_the_same_call(store, kind, first, again, other):
    gate, paid = Gate(), []

    def pay(euros: kind) -> str:
        paid.append(euros)
        return "paid" if len(paid) > 1 else gate()

    def paying(euros):
        return Agent(calling(ToolCall("pay", {"euros": euros})), tools=[pay], recall=False)

    session, copy = store.session("s"), store.session("copy")
    handle = paying(first).submit("Pay", session=session)
    gate.reached()
    handle.cancel()
    gate.open()
    copy.append(*session.messages())
    for where in (session.fork(), copy, session):
        assert "Not run" in paying(again).run("Pay again", session=where).text
    assert paying(other).run("Pay this too", session=session).text == "paid"
    assert len(paid) == 2
