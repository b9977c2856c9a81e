from tests.support.serving import ok, refused


def test_a_user_forgets_a_statement_and_undoes_a_request_but_nobody_else_can(serve):
    server = serve()
    memory = server.store.user("ada").memory
    for text in ("I keep a heron.", "I keep an otter.", "Forget that I keep an otter."):
        ok(server.ada.post("/api/chat", json={"message": text, "session_id": text[-6:-1].strip()}))
    (done,) = ok(server.ada.get("/api/memory/forgettings"))["items"]
    undo = f"/api/memory/forgettings/{done['id']}/undo"
    assert refused(server.bob.post(undo))[0] == 404
    assert not memory.search("otter")
    ok(server.ada.post(undo), 204)
    assert memory.search("otter")

    heron = {"ref": next(hit.ref for hit in memory.search("heron") if hit.role == "user")}
    assert refused(server.bob.post("/api/memory/forget", json=heron))[0] == 404
    report = ok(server.ada.post("/api/memory/forget", json=heron))
    assert "heron" in [found["session_id"] for found in report["transcripts"]]
    assert not memory.search("heron")
