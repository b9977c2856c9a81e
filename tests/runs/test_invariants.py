"""Random turns, crashes, decisions and workers never lose a turn or repeat a side effect."""

import itertools
from collections import Counter
from contextlib import contextmanager, suppress

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from threadkeep import Agent, Question, RunError, SessionPausedError, ToolCall, tool
from threadkeep.testing import FunctionModel

KINDS = ["plain", "effect", "safe", "guarded", "ask", "effect+guarded", "effect+safe", "outage"]
_sessions = itertools.count()


class Crash(BaseException):
    pass


class Conversation(RuleBasedStateMachine):
    def __init__(self, store):
        super().__init__()
        self.store, self.session = store, store.session(f"s{next(_sessions)}")
        self.effects, self.allowed, self.outages = Counter(), Counter(), set()
        self.sent, self.acknowledged = [], {}

        def act(turn: str) -> str:
            self.effects[turn] += 1
            return "done"

        tools = [
            tool(name="effect")(lambda turn: act(f"effect {turn}")),
            tool(name="guarded", needs_approval=True)(lambda turn: act(f"guarded {turn}")),
            tool(name="safe", repeatable=True)(lambda turn: "done"),
            tool(name="ask", repeatable=True)(lambda turn: Question("Sure?")),
        ]
        model = FunctionModel(self.answer)
        self.agent = Agent(model, name=self.session.id, tools=tools, store=store, recall=False)

    def answer(self, request):
        turn = next(m.text for m in reversed(request.messages) if m.role == "user").split("\n")[-1]
        kind = turn.split()[0]
        if kind == "outage" and turn not in self.outages:
            self.outages.add(turn)
            raise ConnectionError
        if kind in ("plain", "outage") or request.messages[-1].role == "tool":
            return f"reply to {turn}"
        return [ToolCall(name, {"turn": turn}) for name in kind.split("+")]

    @contextmanager
    def crashing_at(self, commit):
        """From that commit on, nothing is written, as if the process had died."""
        db, count = self.store._resources.db, itertools.count()
        write = db.write

        def dying():
            if next(count) >= commit:
                raise Crash
            return write()

        db.write = dying
        try:
            yield
        except Crash:
            with write() as tx:
                tx.run("UPDATE tk_runs SET due_at = 0 WHERE owner IS NOT NULL")
        finally:
            del db.write

    def send(self, turn, commit):
        with self.crashing_at(commit), suppress(RunError, SessionPausedError):
            reply = self.agent.run(turn, session=self.session, command_id=turn)
            if reply.state == "succeeded":
                assert self.acknowledged.setdefault(turn, reply.text) == reply.text

    def new(self, kind):
        self.sent.append(f"{kind} #{len(self.sent)}.")
        return self.sent[-1]

    @rule(kind=st.sampled_from(KINDS), commit=st.sampled_from([1, 2, 3, 4, 99, 99]))
    def turn(self, kind, commit):
        self.send(self.new(kind), commit)

    @rule(kind=st.sampled_from(KINDS))
    def queue(self, kind):
        turn = self.new(kind)
        with suppress(SessionPausedError):
            self.agent.submit(turn, session=self.session, command_id=turn, start=False)

    @rule(back=st.integers(0, 3), commit=st.sampled_from([1, 2, 3, 99, 99]))
    def repeat(self, back, commit):
        if self.sent:
            self.send(self.sent[-1 - back % len(self.sent)], commit)

    @rule()
    def work(self):
        self.agent.work(until_idle=True)

    @rule(agree=st.booleans())
    def decide(self, agree):
        for action in self.session.status().pending[:1]:
            handle = self.store.runs.get(action.run_id)
            if action.kind == "input":
                handle.answer("yes", action)
            elif agree:
                self.allowed[f"{action.tool} {action.arguments['turn']}"] += 1
                (handle.approve if action.kind == "approval" else handle.retry)(action)
            elif action.kind == "approval":
                handle.deny(action)
            else:
                handle.reconcile("done", action)

    @rule()
    def cancel(self):
        if run_id := self.session.status().run_id:
            self.store.runs.get(run_id).cancel()

    @invariant()
    def no_effect_happens_more_often_than_someone_decided(self):
        for effect, count in self.effects.items():
            assert count <= self.allowed[effect] + effect.startswith("effect")

    def teardown(self):
        for _ in range(100):
            self.work()
            if self.session.status().run_id is None:
                break
            self.decide(agree=False)
        assert self.session.status().run_id is None
        entries = [entry for entry in self.session.entries() if entry.run is not None]
        runs = [run for run, _ in itertools.groupby(entry.run for entry in entries)]
        assert len(runs) == len(set(runs)), "turns are interleaved"
        messages = [entry.message for entry in entries]
        said = Counter(m.text for m in messages if m.role != "tool" and m.text)
        assert set(said.values()) <= {1}
        assert all(text in said for text in self.acknowledged.values())
        calls = [call.id for message in messages for call in message.tool_calls]
        assert sorted(calls) == sorted(r.call_id for m in messages for r in m.tool_results)
        assert not entries or self.session.verify_audit().ok


def test_no_turn_is_lost_doubled_or_stuck_and_no_effect_is_repeated(store):
    options = settings(max_examples=25, stateful_step_count=20)
    run_state_machine_as_test(lambda: Conversation(store), settings=options)
