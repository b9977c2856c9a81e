"""Closed by default: nothing without a token, and nothing of anyone else's with one."""

import time
from collections import defaultdict
from pathlib import Path

import pytest
from fastapi import FastAPI, HTTPException

from tests.support.agents import calling, echo
from tests.support.serving import client, events, ok, refused, serving
from threadkeep import Agent, ConfigError, Message, Thinking, ToolCall, ToolError
from threadkeep.server import Caller, create_app
from threadkeep.testing import FunctionModel

sqlite_only = pytest.mark.parametrize("db_url", ["sqlite"], indirect=True)
HELLO = {"message": "hello", "session_id": "s"}
FIELDS = {
    "action": "pin",
    "ref": "u:memory:4294967297",
    "days": 0,
    "message": "x",
    "text": "x",
    "query": "classified",
    "values": {},
    "result": 1,
}
FIELDS["messages"] = [{"role": "user", "content": "x"}]


def requests(server, **ids):
    """A valid request for every operation in the description, so that none can be forgotten."""
    api = ok(server.nobody.get("/openapi.json"))
    named = {"session_id": "s", "id": "d", "name": "a", "filename": "f.txt", "user": "ada"}
    ids = {"run_id": "run_1_1", "fact_id": "f", "token_id": "t", "change": "retract"} | ids
    for path, methods in api["paths"].items():
        for method, operation in methods.items():
            wanted = [p["name"] for p in operation.get("parameters", ()) if p["required"]]
            request = {"params": {name: named[name] for name in wanted if name in named}}
            content = operation.get("requestBody", {}).get("content", {})
            if body := content.get("application/json"):
                schema = api["components"]["schemas"][body["schema"]["$ref"].split("/")[-1]]
                request["json"] = {n: (FIELDS | named)[n] for n in schema.get("required", ())}
            elif content:
                request["content"] = b"x"
            yield (
                operation,
                request | {"method": method, "url": path.format_map(defaultdict(lambda: "x", ids))},
            )


@sqlite_only
def test_everything_but_the_health_check_needs_a_token(serve):
    server = serve()
    for http in (server.nobody, server.client(server.secret[:-1]), server.client("tk_")):
        opened = [r["url"] for _, r in requests(server) if http.request(**r).status_code != 401]
        assert opened == ["/api/health"]


def test_a_users_token_reaches_nothing_of_another_user_or_of_the_app(serve, tmp_path):
    server = serve()
    views = (server.store.user("ada"), server.store)
    for view in views:
        view.knowledge.add_text("classified", id="d")
        view.artifacts.save("a", "classified")
        view.state["k"] = "classified"
    facts = [view.memory.add("classified").id for view in views]
    for user in ("ada", None):
        ok(server.admin.post("/api/chat", json=HELLO | {"message": "classified", "user": user}))
    runs = [run.id for run in reversed(server.store.runs.list())]

    def stored():
        return [
            (view.memory.list(), view.knowledge.list(), view.artifacts.list(), view.state.all())
            for view in views
        ], [(view.session("s").info(), view.session("s").messages()) for view in views]

    before = stored()
    for run, fact in zip(runs, facts, strict=True):
        for operation, request in requests(server, run_id=run, fact_id=fact):
            if operation["operationId"] == "chat":  # His agent may well recall what is shared.
                continue
            response = server.bob.request(**request)
            assert "classified" not in response.text.lower() and response.status_code < 500, request
            if run in request["url"] or fact in request["url"]:
                assert response.status_code in (403, 404), request
            if "user" in [parameter["name"] for parameter in operation.get("parameters", ())]:
                request["params"]["user"] = "ada"
                assert refused(server.bob.request(**request)) == (403, "forbidden"), request
    assert refused(server.bob.post("/api/chat", json=HELLO | {"user": "ada"}))[0] == 403
    resumed = {"Last-Event-ID": f"{runs[0]}.0.0.0.0.0"}
    assert refused(server.bob.post("/api/chat", json=HELLO, headers=resumed))[0] == 404
    shared = server.bob.post("/api/documents/search", json={"query": "classified", "shared": True})
    assert refused(shared)[0] == 403
    assert stored() == before


def test_a_token_ends_when_it_is_revoked_expires_or_its_user_is_erased(serve, open_store):
    server = serve()
    token = ok(server.admin.post("/api/tokens", json={"user": "cy"}))
    brief = ok(server.admin.post("/api/tokens", json={"user": "cy", "expires_in": 0.01}))
    assert ok(server.client(token["secret"]).get("/api/me"))["user"] == "cy"
    ok(server.admin.delete(f"/api/tokens/{token['id']}"))
    ok(server.admin.delete("/api/user?user=ada"), 204)
    assert refused(server.admin.delete("/api/user?user=adda")) == (404, "not_found")
    assert refused(server.admin.get("/api/user/export?user=adda")) == (404, "not_found")
    foreign = open_store(app="other").tokens.create(admin=True).secret
    time.sleep(0.02)
    for http in (server.ada, *map(server.client, (token["secret"], brief["secret"], foreign))):
        assert refused(http.get("/api/me")) == (401, "unauthorized")
    assert {t["user"] for t in ok(server.admin.get("/api/tokens"))["items"]} == {None, "bob", "cy"}


@sqlite_only
def test_no_secret_is_stored(serve, db_url):
    server = serve()
    stored = b"".join(path.read_bytes() for path in Path(db_url).parent.glob("store.db*"))
    _, id, secret = server.secret.encode().split(b"_")
    assert id in stored and secret not in stored


@sqlite_only
def test_a_client_cannot_name_a_path_and_a_user_learns_none(serve, tmp_path):
    def read() -> str:
        raise ToolError(f"Cannot read {tmp_path}.")

    (guide := tmp_path / "guide.md").write_text("Exports time out after sixty seconds.")
    server = serve(calling(ToolCall("read")), agent={"tools": [read], "recall": True})
    assert server.admin.post("/api/documents", json={"path": str(guide)}).status_code == 422
    ok(server.bob.post("/api/documents/upload", params={"filename": str(guide)}, content=b"mine"))
    assert ok(server.bob.get("/api/document", params={"id": str(guide)}))["text"] == "mine"
    server.store.knowledge.add(guide)
    asked = {"message": "When do exports time out?", "session_id": "s", "stream": True}
    stream = list(events(server.ada.post("/api/chat", json=asked)))
    [citation] = stream[-1]["reply"]["citations"]
    [result] = [event for event in stream if event["kind"] == "tool_result"]
    transcript = ok(server.ada.get("/api/session/messages?session_id=s"))["items"]
    assert citation["source"] == "guide.md" and result["result"]["is_error"]
    # The model's own words, in the latest message, are its own affair.
    assert tmp_path.name not in str([citation, result, transcript[1:]])
    assert tmp_path.name in server.admin.get("/api/session/messages?user=ada&session_id=s").text


@sqlite_only
def test_a_user_manages_a_file_that_the_host_added_without_learning_its_path(serve, tmp_path):
    server = serve()
    (guide := tmp_path / "guide.md").write_text("Exports time out.")
    server.store.user("ada").knowledge.add(guide)
    [listed] = ok(server.ada.get("/api/documents"))["items"]
    named = {"id": listed["id"]}
    answers = [
        listed,
        ok(
            server.ada.post(
                "/api/documents/upload", params=named | {"filename": "b.md"}, content=b"Second."
            )
        ),
        ok(server.ada.post("/api/documents", json=named | {"text": "Third."})),
        ok(server.ada.get("/api/documents")),
        ok(server.ada.get("/api/document", params=named)),
        ok(server.ada.get("/api/document/versions", params=named)),
    ]
    assert tmp_path.name not in str(answers) and len(answers[-1]) == 3
    ok(server.ada.delete("/api/document", params=named), 204)


@sqlite_only
def test_an_admin_never_shares_a_users_fact_by_a_slip(serve):
    server, fact = serve(), {"text": "Ada is pregnant"}
    assert refused(server.admin.post("/api/memory/facts?user_id=ada", json=fact))[0] == 422
    assert server.admin.post(
        "/api/memory/facts", json=fact, headers={"Threadkeep-User": ""}
    ).is_error
    ok(server.admin.post("/api/memory/facts", json=fact, headers={"Threadkeep-User": "ada"}))
    assert (len(server.store.memory.list()), len(server.store.user("ada").memory.list())) == (0, 1)


@sqlite_only
def test_a_user_is_shown_no_thinking_signature_or_system_message(serve):
    answers = [["said"], [Thinking("unsaid"), ToolCall("look", extra={"signature": "unsaid"})]]
    server = serve(FunctionModel(lambda _: answers.pop()))
    server.store.user("ada").session("s").append(Message("system", "unsaid"))
    stream = server.ada.post("/api/chat", json=HELLO | {"stream": True}).text
    path = "/api/session/messages?user=ada&session_id=s"
    assert '"said"' in stream and "unsaid" not in stream + server.ada.get(path).text
    stream = server.admin.get("/api/runs/run_1_1/stream").text
    assert "unsaid" in stream and server.admin.get(path).text.count("unsaid") == 4


@sqlite_only
def test_a_failing_database_is_reported_without_its_address(serve, db_url):
    server = serve(work=False)
    with server.store._resources.db.write() as tx:
        tx.run("DROP TABLE tk_facts")
    response = server.ada.get("/api/memory/facts")
    assert refused(response) == (500, "storage") and db_url not in response.text
    server.store.close()
    assert server.nobody.get("/api/health").status_code == 500


@sqlite_only
def test_a_large_body_is_refused_whether_or_not_it_says_its_length(serve):
    server = serve(max_body_bytes=1000)
    for path in ("/api/chat", "/api/artifacts?name=a"):
        for content in (b" " * 1001, iter([b" " * 600] * 2)):
            assert refused(server.ada.post(path, content=content)) == (413, "limit")
    assert ok(server.ada.post("/api/artifacts?name=a", content=b" " * 1000))["version"] == 1


@sqlite_only
def test_other_sites_and_rebound_names_are_refused(serve):
    server = serve(hosts=["bot.example"], origins=["https://app.example"])

    def status(**headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return server.ada.post("/api/chat", json=HELLO, headers=named).status_code

    for host in ("other.example", "127.0.0.1.other.example", "localhost.other.example:80"):
        assert status(host=host) == 403
        assert refused(server.nobody.get("/", headers={"host": host})) == (403, "unknown_host")
    assert status(origin="https://other.example") == status(origin="null") == 403
    assert status(sec_fetch_site="cross-site") == status(sec_fetch_site="same-site") == 403
    assert status(host="Bot.example:443") == status(host="[::1]:80") == 200
    assert status(origin=server.url) == 200
    assert status(origin="https://app.example", sec_fetch_site="cross-site") == 200
    asking = {"origin": "https://app.example", "access-control-request-method": "POST"}
    allowed = server.nobody.options("/api/chat", headers=asking).headers
    assert allowed["access-control-allow-origin"] == "https://app.example"
    assert "frame-ancestors 'none'" in server.nobody.get("/").headers["content-security-policy"]
    assert refused(server.nobody.get("/docs")) == (404, "not_found")


@sqlite_only
def test_a_mounted_app_uses_its_hosts_authentication(store):
    async def authenticate(request):
        if (user := request.cookies.get("user")) == "banned":
            raise HTTPException(403, "Not you.")
        return Caller(user) if user else None

    host = FastAPI()
    host.mount(
        "/bot", create_app(Agent(echo(), store=store), authenticate=authenticate, work=False)
    )
    with serving(host) as url, client(url) as http:

        def chat(cookie):
            return http.post("/bot/api/chat", json=HELLO, headers={"cookie": cookie})

        assert refused(chat("a=b")) == (401, "unauthorized")
        assert refused(chat("user=banned")) == (403, "forbidden")
        assert ok(chat("user=ada"))["text"] == "HELLO"
        assert ok(http.get("/bot/api/health")) == {"status": "ok"}
        assert ok(http.get("/bot/openapi.json"))["servers"] == [{"url": "/bot"}]
        assert http.get("/bot/inspector/main.js").status_code == 200
    assert [user.id for user in store.users()] == ["ada"]


@pytest.mark.parametrize("arguments", [{}, {"user": None}, {"user": "ada", "admin": True}])
def test_a_caller_with_no_user_is_never_an_admin_by_accident(arguments):
    with pytest.raises(ConfigError):
        Caller(**arguments)
