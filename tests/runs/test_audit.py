import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.support.agents import calling
from threadkeep import Agent, ToolCall


def converse(store):
    def lookup(code: str) -> str:
        return "SECRET result"

    model = calling(ToolCall("lookup", {"code": "SECRET argument"}))
    Agent(model, tools=[lookup], store=store).run("SECRET question", session="s")
    return store.session("s")


def tamper(store, sql, *params):
    with store._resources.db.write() as tx:
        tx.run(sql, params)


def test_events_tell_the_whole_run_without_its_text(store):
    heard = []
    store.subscribe(lambda event: 1 / 0)
    stop = store.subscribe(heard.append)
    events = converse(store).events()
    stop()
    converse(store)
    assert [event.kind for event in events] == [
        *("run_started", "model_called", "model_responded", "tool_started", "tool_finished"),
        *("model_called", "model_responded", "run_finished"),
    ]
    assert heard == events
    assert "SECRET" not in repr(events)


@pytest.mark.parametrize(
    ("sql", "params", "problem"),
    [
        ("UPDATE tk_events SET body = ? WHERE id % 4294967296 = 3", [b"[]"], "Event 3 was changed"),
        ("UPDATE tk_events SET run = 9 WHERE id % 4294967296 = 3", [], "Event 3 was changed"),
        ("DELETE FROM tk_events WHERE id % 4294967296 = 4", [], "Event 4 is missing"),
        ("DELETE FROM tk_events WHERE id % 4294967296 > 6", [], "after 6 are missing"),
        ("UPDATE tk_entries SET message = ? WHERE id % 4294967296 = 3", [b"{}"], "Message 3"),
    ],
)
def test_verification_finds_an_edit_or_a_gap(store, sql, params, problem):
    session = converse(store)
    assert session.verify_audit().ok
    tamper(store, sql, *params)
    assert problem in session.verify_audit().problem


def test_a_tail_that_was_cut_cleanly_is_found_with_the_expected_head(store):
    session = converse(store)
    head, fifth = session.verify_audit().head, session.events()[4]
    assert converse(store).verify_audit(head).ok
    tamper(store, "DELETE FROM tk_events WHERE id % 4294967296 > 5")
    tamper(store, "UPDATE tk_sessions SET events = 5, audit_head = ?", bytes.fromhex(fifth.hash))
    assert session.verify_audit().ok
    assert "tail was cut" in session.verify_audit(head).problem


def test_a_signed_chain_needs_its_key(open_store):
    assert converse(open_store(audit_key="k1")).verify_audit().ok
    for key in ("k2", None):
        assert "another key" in open_store(audit_key=key).session("s").verify_audit().problem


def test_spans_nest_and_follow_the_genai_conventions(store, monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer", provider.get_tracer)
    converse(store)
    *children, root = exporter.get_finished_spans()
    names = [span.name for span in (root, *children)]
    assert names == ["invoke_agent agent", "chat function", "execute_tool lookup", "chat function"]
    assert {span.parent.span_id for span in children} == {root.context.span_id}
    assert root.attributes["gen_ai.conversation.id"] == "s"
    assert children[0].attributes["gen_ai.usage.input_tokens"] > 0
    assert "SECRET" not in "".join(span.to_json() for span in (root, *children))
