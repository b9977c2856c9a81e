"""A turn over HTTP happens once, and its stream can be taken up anywhere."""

import asyncio
import base64
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.support.agents import Gate, calling, echo, texts
from tests.support.programs import wait_until
from tests.support.serving import events, ok, refused
from threadkeep import Agent, Delta, Message, ModelError, ModelResponse, Question, ToolCall, tool
from threadkeep.testing import FunctionModel

sqlite_only = pytest.mark.parametrize("db_url", ["sqlite"], indirect=True)
HELLO = {"message": "hello", "session_id": "s"}
STREAM = HELLO | {"stream": True}


class Halting:
    """Says "one two", waits at its gate, then says " three". It may store something else."""

    name = "halting"

    def __init__(self, stored="one two three"):
        self.gate, self._stored = Gate(), stored

    def respond(self, request, on_delta=None):
        on_delta(Delta("text", "one two"))
        self.gate()
        on_delta(Delta("text", " three"))
        return ModelResponse(Message("assistant", self._stored))


def shown(stream):
    """What a client that obeys the events ends up showing."""
    lines = [""]
    for event in stream:
        if event["kind"] == "text":
            lines[-1] += event["text"]
        elif event["kind"] == "retry":
            lines[-1] = ""
        elif event["kind"].startswith("tool"):
            lines += [event["kind"], ""]
    return [line for line in lines if line]


def until_text(http):
    """Start a stream, and drop its connection at the first piece of text."""
    with http.stream("POST", "/api/chat", json=STREAM) as response:
        stream = events(response)
        return [next(stream), next(stream)]


def test_a_conversation_continues_in_the_callers_own_session(serve):
    server = serve()
    assert ok(server.ada.post("/api/chat", json=HELLO))["text"] == "HELLO"
    ok(server.admin.post("/api/chat", json=HELLO | {"user": "ada", "message": "again"}))
    assert texts(server.store.user("ada").session("s")) == ["hello", "HELLO", "again", "AGAIN"]


@pytest.mark.parametrize("body", [HELLO, {"message": "hello"}], ids=["named", "unnamed"])
def test_an_idempotency_key_takes_effect_once_across_servers(serve, body):
    calls = []
    model = FunctionModel(lambda request: calls.append(1) or "hi")
    first, second, key = serve(model), serve(model), {"Idempotency-Key": "k"}
    replies = [ok(s.ada.post("/api/chat", json=body, headers=key)) for s in (first, second, first)]
    assert replies[0] == replies[1] == replies[2] and calls == [1]
    other = second.ada.post("/api/chat", json=body | {"message": "other"}, headers=key)
    assert refused(other) == (409, "command_conflict")


def test_a_failed_run_is_an_error_that_its_key_resumes(serve):
    failures = [ModelError("Cannot open /srv/models/secret.gguf")] * 2

    def flaky(request):
        if failures:
            raise failures.pop()
        return "back"

    server, key = serve(FunctionModel(flaky)), {"Idempotency-Key": "k"}
    failed = server.ada.post("/api/chat", json=HELLO, headers=key)
    assert refused(failed) == (502, "model") and "/srv" not in failed.text
    assert "/srv" not in server.ada.get("/api/runs").text
    as_admin = server.admin.post("/api/chat", json=HELLO | {"user": "ada"}, headers=key)
    assert "/srv/models" in as_admin.text
    assert ok(server.ada.post("/api/chat", json=HELLO, headers=key))["text"] == "back"
    assert texts(server.store.user("ada").session("s")) == ["hello", "back"]


@pytest.mark.parametrize("elsewhere", [False, True], ids=["here", "elsewhere"])
def test_a_dropped_stream_goes_on_where_it_stopped(serve, elsewhere):
    server = serve(model := Halting())
    before = until_text(server.ada)
    assert shown(before) == ["one two"]
    other = serve() if elsewhere else server
    headers = {"Last-Event-ID": before[-1]["id"]}
    with other.ada.stream("POST", "/api/chat", json=STREAM, headers=headers) as response:
        model.gate.open()
        after = list(events(response))
    assert [event.get("text", event["kind"]) for event in after] == [" three", "done"]
    assert texts(server.store.user("ada").session("s")) == ["hello", "one two three"]


@sqlite_only
def test_the_last_event_of_an_earlier_turn_never_swallows_a_new_one(serve):
    server = serve()

    def send(message, headers):
        return server.ada.post("/api/chat", json=STREAM | {"message": message}, headers=headers)

    stale = {"Last-Event-ID": list(events(send("old", {"Idempotency-Key": "1"})))[-1]["id"]}
    assert [e["kind"] for e in events(send("old", stale | {"Idempotency-Key": "1"}))] == ["done"]
    assert refused(send("new", stale)) == (409, "conflict")
    assert shown(events(send("new", stale | {"Idempotency-Key": "2"}))) == ["NEW"]
    assert texts(server.store.user("ada").session("s")) == ["old", "OLD", "new", "NEW"]


@sqlite_only
def test_a_message_that_is_too_long_is_not_worth_retrying(serve, monkeypatch):
    server = serve(agent={"context_budget": 1000})
    long = HELLO | {"message": "word " * 5000}
    response = server.ada.post("/api/chat", json=long)
    assert refused(response) == (413, "context_budget") and "too long" in response.text
    monkeypatch.setattr("threadkeep.limits.MESSAGE_BYTES", 1000)
    assert refused(server.ada.post("/api/chat", json=long)) == (413, "limit")


@sqlite_only
def test_pieces_that_were_not_stored_are_taken_back(serve):
    server = serve(model := Halting(stored="something else"))
    before = until_text(server.ada)
    model.gate.open()
    path, headers = f"/api/runs/{before[0]['run_id']}/stream", {"Last-Event-ID": before[1]["id"]}
    assert shown([*before, *events(server.ada.get(path, headers=headers))]) == ["something else"]


def test_a_stream_resumes_alike_from_every_one_of_its_events(serve):
    def look(n: int) -> str:
        return f"saw {n}"

    def answer(request):
        if len(request.messages) > 5:
            return "All done \u2028 now."
        return ["Let me look. ", ToolCall("look", {"n": 1}), ToolCall("look", {"n": 2})]

    server, other = serve(FunctionModel(answer), agent={"tools": [look]}), serve()
    accept = {"Accept": "text/event-stream"}
    whole = list(events(server.ada.post("/api/chat", json=HELLO, headers=accept)))
    step = ["Let me look. ", "tool_call", "tool_call", "tool_result", "tool_result"]
    assert shown(whole) == [*step, *step, "All done \u2028 now."]
    assert "retry" not in [event["kind"] for event in whole]
    path = f"/api/runs/{whole[0]['run_id']}/stream"
    for place, event in enumerate(whole):
        rest = list(events(other.ada.get(path, headers={"Last-Event-ID": event["id"]})))
        assert shown(whole[: place + 1] + rest) == shown(whole)
        assert rest[-1]["reply"] == whole[-1]["reply"]


def test_a_full_queue_is_refused_and_waiting_ends_only_the_waiting(serve):
    server = serve(model := Halting(), max_queued=2)
    runs = [ok(server.ada.post("/api/chat?wait=0", json=HELLO), 202) for _ in range(2)]
    assert [run["state"] for run in runs] == ["running", "queued"]
    assert refused(server.ada.post("/api/chat", json=HELLO)) == (429, "queue_full")
    busy = server.ada.post("/api/chat", json=HELLO | {"if_busy": "reject"})
    assert refused(busy) == (409, "session_busy")
    assert ok(server.ada.post(f"/api/runs/{runs[0]['run_id']}/cancel"))["state"] == "cancelled"
    model.gate.open()
    assert (
        ok(server.ada.get(f"/api/runs/{runs[1]['run_id']}/reply?wait=30"))["state"] == "succeeded"
    )


@sqlite_only
def test_one_user_cannot_fill_the_server(serve):
    server = serve(model := Halting(), max_turns=10)

    def send(http):
        return http.post("/api/chat?wait=0", json={"message": "hello"})

    ok(send(server.ada), 202)
    assert refused(send(server.ada)) == (429, "too_many_turns")
    for http in [server.bob] + [server.admin] * 8:
        ok(send(http), 202)
    assert refused(send(server.admin)) == (503, "overloaded")
    model.gate.open()
    wait_until(lambda: send(server.ada).is_success)


@sqlite_only
def test_200_conversations_are_in_the_model_at_once_while_other_requests_are_served(serve):
    together = threading.Barrier(201, timeout=90)
    server = serve(FunctionModel(lambda _: str(together.wait())), agent={"recall": False})

    async def converse():
        options = {"headers": server.admin.headers, "timeout": 90, "trust_env": False}
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
        async with httpx2.AsyncClient(base_url=server.url, limits=limits, **options) as http:
            turns = (http.post("/api/chat", json={"message": "hi"}) for _ in range(200))
            return await asyncio.gather(*turns)

    with ThreadPoolExecutor() as pool:
        replies = pool.submit(asyncio.run, converse())
        wait_until(lambda: together.n_waiting == 200, 90)
        assert len(ok(server.admin.get("/api/runs?state=running&limit=500"))["items"]) == 200
        together.wait()
        assert len({ok(reply)["text"] for reply in replies.result()}) == 200


def test_the_server_finishes_a_run_that_nobody_drives(serve, store):
    handle = Agent(echo()).submit("left", session=store.user("ada").session("s"), start=False)
    assert ok(serve().ada.get(f"/api/runs/{handle.id}/reply?wait=30"))["text"] == "LEFT"


def paused_refund(serve):
    paid = []

    @tool(needs_approval=True)
    def refund(euros: int) -> str:
        paid.append(euros)
        return "paid"

    server = serve(calling(ToolCall("refund", {"euros": 9})), agent={"tools": [refund]}, work=False)
    reply = ok(server.ada.post("/api/chat", json=HELLO))
    assert reply["state"] == "needs_approval"
    return server, f"/api/runs/{reply['run_id']}", paid


def test_a_user_cannot_approve_their_own_call_and_an_admin_can(serve):
    server, run, paid = paused_refund(serve)
    for verb, body in {"approve": {}, "retry": {}, "reconcile": {"result": "paid"}}.items():
        assert refused(server.ada.post(f"{run}/{verb}", json=body)) == (403, "forbidden")
    assert refused(server.ada.post("/api/chat", json=HELLO)) == (409, "session_paused")
    assert ok(server.bob.get("/api/approvals"))["items"] == []
    [waiting] = ok(server.admin.get("/api/approvals"))["items"]
    assert (waiting["user"], waiting["calls"][0]["arguments"]) == ("ada", {"euros": 9})
    assert refused(server.admin.post(f"{run}/approve", json={"digest": "x"})) == (409, "conflict")
    assert paid == []
    ok(server.admin.post(f"{run}/approve", json={"digest": waiting["calls"][0]["digest"]}))
    assert (ok(server.ada.get(f"{run}/reply?wait=30"))["text"], paid) == ("paid", [9])
    audit = ok(server.admin.get(f"{run}/events"))["items"]
    assert [e["data"]["by"][:6] for e in audit if e["kind"] == "approved"] == ["token "]


@sqlite_only
def test_a_token_that_may_approve_approves_only_its_users_calls(serve):
    server, run, paid = paused_refund(serve)
    for user, status in (("bob", 404), ("ada", 200)):
        token = ok(server.admin.post("/api/tokens", json={"user": user, "may_approve": True}))
        ok(server.client(token["secret"]).post(f"{run}/approve", json={}), status)
    assert wait_until(lambda: paid) == [9]


@sqlite_only
def test_an_admin_resumes_a_run_whose_agent_has_changed(serve):
    server, run, _ = paused_refund(serve)
    server.store.runs.get(run.rpartition("/")[2]).deny(reason="no")
    changed = serve(calling(), agent={"instructions": "New."}, work=False).admin
    assert refused(changed.post(f"{run}/resume")) == (409, "agent_changed")
    assert ok(changed.post(f"{run}/resume?allow_changes=true"))["text"] == "Denied: no"


@sqlite_only
def test_a_user_can_deny_their_own_call(serve):
    server, run, paid = paused_refund(serve)
    ok(server.ada.post(f"{run}/deny", json={"reason": "not now"}))
    assert (ok(server.ada.get(f"{run}/reply?wait=30"))["text"], paid) == ("Denied: not now", [])


@sqlite_only
def test_a_user_answers_a_tools_question(serve):
    def ask() -> Question:
        return Question("Which colour?")

    server = serve(calling(ToolCall("ask")), agent={"tools": [ask]})
    reply = ok(server.ada.post("/api/chat", json=HELLO))
    assert reply["text"] == "Which colour?"
    ok(server.ada.post(f"/api/runs/{reply['run_id']}/answer", json={"text": "red"}))
    assert ok(server.ada.get(f"/api/runs/{reply['run_id']}/reply?wait=30"))["text"] == "red"


@sqlite_only
def test_a_file_is_sent_whole_and_structured_output_comes_back(serve):
    model = FunctionModel(lambda request: f'{{"value": {len(request.messages[0].parts[1].data)}}}')
    server = serve(model, agent={"output": int})
    file = {"mime_type": "image/png", "data": base64.b64encode(b"12345").decode()}
    assert ok(server.ada.post("/api/chat", json=HELLO | {"files": [file]}))["output"] == 5
    by_url = {"mime_type": "image/png", "url": "file:///picture.png"}
    assert server.ada.post("/api/chat", json=HELLO | {"files": [by_url]}).status_code == 422
