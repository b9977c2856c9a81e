"""Groups, usage and metrics over HTTP."""

import io
import zipfile
from contextlib import closing

from prometheus_client.parser import text_string_to_metric_families

from tests.support import serving
from tests.support.agents import calling
from threadkeep import Agent, Message, ModelResponse, ToolCall, Usage, tool
from threadkeep.metrics import Metrics
from threadkeep.server import Caller
from threadkeep.testing import FunctionModel

HR = {"group": "hr"}


def test_an_admin_keeps_membership_and_members_write_only_by_right(serve):
    server = serve()
    admin, ada = server.admin, server.ada
    assert ada.put("/api/group/members", params=HR, json={"user": "ada"}).status_code == 403
    admin.put("/api/group/members", params=HR, json={"user": "ada"})
    fact = admin.post("/api/memory/facts", params=HR, json={"text": "Reviews are in March"}).json()
    admin.post("/api/documents", params=HR, json={"text": "Salary bands", "id": "bands"})
    assert ada.get("/api/groups").json()["items"] == [{"id": "hr", "may_write": False}]
    assert server.bob.get("/api/groups").json()["items"] == []
    assert ada.get("/api/document", params=HR | {"id": "bands"}).json()["text"] == "Salary bands"
    one = f"/api/memory/facts/{fact['id']}"
    writes = [
        ("POST", "/api/memory/facts", {"json": {"text": "Mine"}}, {}),
        ("PATCH", one, {"json": {"text": "Reviews are in May"}}, {}),
        ("POST", f"{one}/retract", {}, {}),
        ("DELETE", one, {}, {}),
        ("POST", "/api/documents", {"json": {"text": "New"}}, {}),
        ("POST", "/api/documents/upload", {"content": b"New"}, {"filename": "a.txt"}),
        ("DELETE", "/api/document", {}, {"id": "bands"}),
    ]

    def statuses(client):
        return {client.request(m, p, params=HR | q, **body).status_code for m, p, body, q in writes}

    assert statuses(ada) == statuses(server.bob) == {403}
    admin.put("/api/group/members", params=HR, json={"user": "ada", "may_write": True})
    assert statuses(ada) == {200, 204}
    (member,) = admin.get("/api/group/members", params=HR).json()["items"]
    assert (member["id"], member["may_write"]) == ("ada", True)
    exported = zipfile.ZipFile(io.BytesIO(admin.get("/api/group/export", params=HR).content))
    assert b"Mine" in exported.read("tables/facts.jsonl")
    assert admin.delete("/api/group/members", params=HR | {"user": "ada"}).status_code == 204
    assert ada.get("/api/memory/facts", params=HR).status_code == 403
    assert admin.get("/api/memory/facts", params=HR | {"user": "ada"}).status_code == 422
    assert [admin.delete("/api/group", params=HR).status_code for _ in range(2)] == [204, 404]


def test_documents_are_filtered_over_http(serve):
    server = serve()
    documents = server.store.user("ada").knowledge
    for year in (2023, 2024, 2025):
        documents.add_text("Leave policy", id=str(year), metadata={"year": year})

    def search(where):
        return server.ada.post("/api/documents/search", json={"query": "leave", "where": where})

    hits = search({"year": {"$in": [2023, 2025], "$gte": 2024}}).json()["hits"]
    assert [hit["document_id"] for hit in hits] == ["2025"]
    refusal = search({"year": {"$near": 2024}})
    assert refusal.is_client_error and "$near" in refusal.text


def test_a_token_a_header_or_a_caller_carries_groups(serve):
    server = serve()
    server.store.group("a,b").memory.add("Reviews are in March")
    search = {"query": "reviews", "metadata": {"year": {"$ne": 1}}}

    def found(client, **request):
        hits = client.post("/api/memory/search", json=search, **request).json()["hits"]
        return [hit["group"] for hit in hits]

    made = server.admin.post("/api/tokens", json={"user": "ada", "write_groups": ["a,b"]}).json()
    writer = server.client(made["secret"])
    assert found(writer) == ["a,b"]
    assert writer.post("/api/memory/facts?group=a,b", json={"text": "Mine"}).status_code == 200
    header = {"Threadkeep-Groups": "x, a%2Cb"}
    assert found(server.admin, params={"user": "ada"}, headers=header) == ["a,b"]
    assert found(server.ada, headers=header) == []
    reader = serve(authenticate=lambda request: Caller("cy", groups=["a,b"])).nobody
    reply = reader.post("/api/chat", json={"message": "When are reviews?"}).json()
    assert [citation["hit"]["group"] for citation in reply["citations"]] == ["a,b"]
    assert reader.post("/api/memory/facts?group=a,b", json={"text": "No"}).status_code == 403


def test_forgetting_a_groups_fact_names_other_users_transcripts_only_to_an_admin(serve):
    server, text = serve(), "Reviews are in March"
    (group := server.store.group("hr")).add("ada", may_write=True)
    for user in ("ada", "bob"):
        server.store.user(user).session().append(Message("user", text))
    for client, users in ((server.ada, ["ada"]), (server.admin, ["ada", "bob"])):
        forgotten = client.delete(f"/api/memory/facts/{group.memory.add(text).id}", params=HR)
        assert [mention["user"] for mention in forgotten.json()["transcripts"]] == users


def priced_model():
    answer = ModelResponse(Message("assistant", "Hi"), Usage(1000, 100, cached_tokens=250))
    return FunctionModel(lambda request: answer, name="anthropic:claude-sonnet-4-5")


def test_a_user_sees_their_own_usage_and_an_admin_everyones(serve):
    server = serve(priced_model())
    for client in (server.ada, server.ada, server.bob):
        client.post("/api/chat", json={"message": "Hello"})
    own, everyone = (client.get("/api/usage").json() for client in (server.ada, server.admin))
    assert (own["requests"], own["cost"], list(own["by_user"])) == (2, 0.00765, ["ada"])
    assert (everyone["requests"], list(everyone["by_user"])) == (3, ["ada", "bob"])
    assert server.ada.get("/api/usage?user=bob").status_code == 403
    assert server.admin.get("/api/usage?until=2020-01-01").json()["requests"] == 0
    assert server.admin.get("/api/usage?since=2020-01-01T10:30:00Z").json()["requests"] == 3


def scrape(server):
    text = server.admin.get("/metrics").text
    samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
    return text, {
        (s.name.removeprefix("threadkeep_"), *s.labels.values()): s.value for s in samples
    }


def test_an_unstored_turn_that_fails_still_counts_the_calls_that_it_made(serve):
    def look() -> str:
        return "Found."

    def respond(request):
        if request.messages[-1].role == "tool":
            raise ValueError("The provider is down.")
        return ModelResponse(Message("assistant", parts=[ToolCall("look")]), Usage(400, 20))

    server = serve(FunctionModel(respond), agent={"tools": [look]})
    body = {"model": "agent", "messages": [{"role": "user", "content": "Hi"}], "store": False}
    assert server.ada.post("/v1/chat/completions", json=body).status_code == 502
    usage = server.store.user("ada").usage()
    assert (usage.requests, usage.total_tokens) == (1, 420)


def test_metrics_count_turns_tokens_and_what_waits_and_name_nobody(serve):
    server = serve(priced_model())
    assert [client.get("/metrics").status_code for client in (server.nobody, server.ada)] == [
        401,
        403,
    ]
    server.ada.post("/api/chat", json={"message": "Zanzibar", "session_id": "quokka"})
    text, values = scrape(server)
    name = "anthropic:claude-sonnet-4-5"
    assert values["turns_total", "succeeded"] == values["turn_seconds_count",] == 1
    assert values["model_seconds_count", name] == 1
    assert (values["tokens_total", "input", name], values["cache_share",]) == (1000, 0.25)
    assert values["unindexed_sessions",] == 1
    assert not any(word in text for word in ("ada", "Zanzibar", "quokka", "run_"))

    @tool(needs_approval=True)
    def refund() -> str:
        """Pay it back."""
        return "Paid"

    other = serve(calling(ToolCall(name="refund", arguments={})), agent={"tools": [refund]})
    run = other.ada.post("/api/chat", json={"message": "Refund"}).json()["run_id"]
    # What waits is read from the database, so every server sees it.
    values = scrape(server)[1]
    assert values["pending_approvals",] == values["open_runs", "needs_approval"] == 1
    other.admin.post(f"/api/runs/{run}/approve", json={})
    other.admin.get(f"/api/runs/{run}/reply?wait=30")
    values = scrape(other)[1]
    assert (values["pending_approvals",], values["tool_seconds_count",]) == (0, 1)
    assert values["turn_pauses_total", "needs_approval"] == 1


def test_the_metrics_count_every_token_that_usage_does(serve):
    server = serve(priced_model())
    server.ada.post("/api/chat", json={"message": "Hello"})
    unstored = {"messages": [{"role": "user", "content": "Hello"}], "store": False}
    assert server.ada.post("/v1/chat/completions", json=unstored).status_code == 200
    counted = scrape(server)[1]["tokens_total", "input", "anthropic:claude-sonnet-4-5"]
    assert counted == server.store.usage().input_tokens == 2000


def test_a_program_serves_its_own_metrics(store):
    with closing(Metrics(store)) as metrics:
        Agent(priced_model()).run("Hello", session=store.session())
        with serving.client(f"http://127.0.0.1:{metrics.serve(0)}") as http:
            assert 'turns_total{outcome="succeeded"} 1.0' in http.get("/metrics").text
