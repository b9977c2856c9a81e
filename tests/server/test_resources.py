"""Sessions, memory, documents and artifacts over HTTP."""

import base64
import io
import json
import zipfile

from tests.support.documents import xlsx
from tests.support.serving import ok, refused
from threadkeep import Message

IDS = ["a/b", "..", "/", "a%2Fb", "a b+c&d=e#f?", "日本語 🧵", 'x"\r\nSet-Cookie: y', " a "]


def pages(http, path, **params):
    found = []
    while True:
        page = ok(http.get(path, params=params | {"limit": 3}))
        found += page["items"]
        if page["next"] is None:
            return found
        params["after"] = page["next"]


def test_any_id_names_its_own_thing_and_listings_page(serve):
    http = serve().admin
    for id in IDS:
        ok(http.post("/api/chat", json={"message": id + "\0", "session_id": id, "user": id}))
        ok(http.post("/api/documents", json={"text": f"about {id}", "id": id}))
        ok(http.post("/api/artifacts", params={"name": id}, content=id.encode()))
        ok(http.post("/api/memory/facts", json={"text": f"fact {id}", "key": id}))
    for id in IDS:
        messages = pages(http, "/api/session/messages", user=id, session_id=id)
        assert messages[-1]["text"] == id + "\0"
        assert ok(http.get("/api/document", params={"id": id}))["text"] == f"about {id}"
        assert http.get("/api/artifact", params={"name": id}).content == id.encode()
    listed = {"users": "id", "sessions": "id", "documents": "id", "artifacts": "name"}
    for path, field in (listed | {"memory/facts": "key", "runs": "session_id"}).items():
        assert sorted(item[field] for item in pages(http, f"/api/{path}")) == sorted(IDS)


def test_a_transcript_pages_forks_and_explains_its_calls(serve):
    server, key = serve(agent={"instructions": "Shout."}), {"user": "ada", "session_id": "s"}
    http = server.admin
    for n in range(4):
        ok(http.post("/api/chat", json=key | {"message": f"m{n}"}))
    positions = [m["position"] for m in pages(server.ada, "/api/session/messages", **key)]
    assert positions == [8, 7, 6, 5, 4, 3, 2, 1]
    assert [call["position"] for call in pages(http, "/api/session/calls", **key)] == [8, 6, 4, 2]
    sent = ok(http.get("/api/session/request", params=key | {"position": 4}))
    assert (sent["instructions"], len(sent["messages"])) == ("Shout.", 3)
    assert refused(server.ada.get("/api/session/request", params=key)) == (403, "forbidden")
    for at in range(1, 6):
        ok(server.ada.post("/api/session/forks", params=key, json={"id": f"f{at}", "at": at}))
    assert [fork["at"] for fork in pages(http, "/api/session/forks", **key)] == [1, 2, 3, 4, 5]
    origin = ok(server.ada.get("/api/session?session_id=f2"))["origin"]
    assert origin == {"session_id": "s", "at": 2}
    assert ok(server.ada.patch("/api/session", params=key, json={"archived": True}))["archived"]
    assert refused(http.post("/api/chat", json=key | {"message": "x"})) == (409, "session_archived")
    ok(server.ada.delete("/api/session", params=key), 204)
    assert refused(http.get("/api/session", params=key)) == (404, "not_found")
    assert refused(http.post("/api/session/forks", params=key, json={})) == (404, "not_found")
    assert ok(server.ada.get("/api/session?session_id=f2"))["origin"] is None


def test_a_fact_is_edited_found_and_forgotten(serve):
    http = serve().ada
    fact = ok(http.post("/api/memory/facts", json={"text": "Lives in Oslo", "category": "home"}))
    path = f"/api/memory/facts/{fact['id']}"
    assert ok(http.patch(path, json={"text": "Lives in Bergen"}))["category"] == "home"
    assert refused(http.patch(path, json={"text": "x", "expected_version": 1})) == (409, "conflict")
    [hit] = ok(http.post("/api/memory/search", json={"query": "Bergen", "explain": True}))["hits"]
    assert hit["id"] == fact["id"] and hit["explanation"]["keywords"] > 0
    by_vector = http.post("/api/memory/search", json={"query": "Bergen", "mode": "vector"})
    assert refused(by_vector) == (422, "no_vectors")
    assert ok(http.post(f"{path}/retract"))["status"] == "retracted"
    assert len(ok(http.get(f"{path}/history"))) == ok(http.delete(path))["versions"] == 3
    assert refused(http.get(path)) == (404, "not_found")


def test_an_uploaded_document_is_versioned_found_and_deleted(serve):
    http = serve().ada
    for page in ("<p>Café opens at nine</p>", "<p>Café opens at ten</p>"):
        ok(http.post("/api/documents/upload?filename=a.html", content=page.encode("utf-16")))
    [hit] = ok(http.post("/api/documents/search", json={"query": "café"}))["hits"]
    assert (hit["text"], hit["version"]) == ("Café opens at ten", 2)
    assert len(ok(http.get("/api/document/versions?id=a.html"))) == 2
    damaged = http.post("/api/documents/upload?filename=a.pdf", content=b"%PDF-1.4 no")
    assert refused(damaged) == (422, "document")
    ok(http.delete("/api/document?id=a.html&erase=true"), 204)
    assert refused(http.get("/api/document?id=a.html&version=1")) == (404, "not_found")


def test_an_uploaded_workbook_is_cited_by_sheet_and_rows(serve):
    http, data = serve().ada, xlsx({"Stock": [["Item", "Count"], ["Nails", 40]]})
    ok(http.post("/api/documents/upload?filename=a.xlsx", content=data))
    [hit] = ok(http.post("/api/documents/search", json={"query": "nails"}))["hits"]
    assert (hit["sheet"], hit["rows"]) == ("Stock", [1, 2])


def test_an_artifact_and_an_export_only_ever_download(serve):
    server = serve()
    ok(server.ada.post("/api/artifacts?name=a.html&session_id=s", content=b"<b>1</b>"))
    ok(server.ada.post("/api/artifacts?name=a.html&session_id=s", content=b"2" * 3_000_000))
    assert len(server.ada.get("/api/artifact?name=a.html&session_id=s").content) == 3_000_000
    first = server.ada.get("/api/artifact?name=a.html&session_id=s&version=1")
    assert first.content == b"<b>1</b>"
    assert first.headers["content-type"] == "application/octet-stream"
    assert first.headers["content-disposition"] == "attachment; filename*=UTF-8''a.html"
    with zipfile.ZipFile(io.BytesIO(server.admin.get("/api/user/export?user=ada").content)) as zip:
        contents = [zip.read(name) for name in zip.namelist()]
    token = ok(server.admin.get("/api/tokens?user=ada"))["items"][0]["id"].encode()
    assert b"<b>1</b>" in contents and not any(token in content for content in contents)


def test_a_bad_request_is_refused_and_stores_nothing(serve):
    server, kind = serve(), {"content-type": "application/json"}
    fields = [
        b'"sesion": "s"',
        b'"session_id": "\\ud800"',
        b'"\\ud800": 1',
        b'"metadata": {"n": NaN}',
    ]
    bodies = [b"{", b"[]", b"\xff", b"[" * 100_000, b'{"message": " "}']
    for body in bodies + [b'{"message": "a", %b}' % field for field in fields]:
        assert refused(server.ada.post("/api/chat", content=body, headers=kind))[0] in (400, 422)
    assert server.store.sessions() == []


def test_an_unpaired_surrogate_in_text_is_replaced(serve):
    body, kind = b'{"message": "a\\ud800"}', {"content-type": "application/json"}
    assert ok(serve().ada.post("/api/chat", content=body, headers=kind))["text"] == "A\ufffd"


def test_a_made_up_cursor_is_never_a_server_error(serve):
    server = serve()
    server.store.session("s").append(Message("user", "a"))
    paths = server.app.openapi()["paths"].items()
    listings = [p for p, item in paths if "Listing" in str(item.get("get")) and "{" not in p]
    big, nul = 10**30, "\0"
    for key in (big, -1, nul, [big, big], [nul, nul], [big, "a", 1], [1, nul, 1]):
        after = base64.urlsafe_b64encode(json.dumps(key).encode()).decode()
        for path in listings:
            response = server.admin.get(path, params={"after": after, "session_id": "s"})
            assert response.status_code in (200, 422), (path, key)


def test_a_user_sees_and_edits_their_own_profile(serve):
    server, path = serve(), "/api/memory/profile"
    ok(server.ada.post("/api/chat", json={"message": "I am allergic to peanuts."}))
    (hit,) = ok(server.ada.get(path))["hits"]
    assert hit["text"] == "I am allergic to peanuts."
    change = {"ref": hit["ref"], "action": "exclude"}
    assert server.bob.post(path, json=change).status_code == 404
    assert ok(server.ada.post(path, json=change))["hits"] == []
    assert [one["ref"] for one in ok(server.ada.get(f"{path}/excluded"))["hits"]] == [hit["ref"]]
    assert ok(server.bob.get(f"{path}/excluded"))["hits"] == []
    assert ok(server.ada.post(path, json=change | {"action": "pin"}))["hits"][0]["pinned"]


def test_a_search_can_bring_what_replaced_its_hit(serve):
    http, old, new = serve().ada, "I work at Northwind.", "I just joined Contoso."
    for text in (old, new):
        ok(http.post("/api/chat", json={"message": text}))
    for corrections, expected in ((None, [old]), (True, [new, old])):
        asked = {"query": "Northwind", "k": 1, "corrections": corrections}
        hits = ok(http.post("/api/memory/search", json=asked))["hits"]
        assert [hit["text"] for hit in hits] == expected
