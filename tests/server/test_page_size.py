"""A listing of large items."""

from tests.support.serving import ok
from threadkeep.store import finding


def test_a_page_of_large_items_ends_early_and_the_next_goes_on(serve, monkeypatch):
    monkeypatch.setattr(finding, "_PAGE_BYTES", 100_000)
    server, metadata = serve(), {"notes": "x" * 10_000}
    ada = server.store.user("ada")
    for id in map(str, range(37)):
        ada.session(id).update_metadata(metadata)
        ada.memory.add(f"Fact {id}", metadata=metadata)
        ada.knowledge.add_text("Text", id=id, metadata=metadata)
        ada.artifacts.save(id, "Text", metadata=metadata)
    for path in ("sessions", "memory/facts", "documents", "artifacts"):
        first = ok(server.admin.get(f"/api/{path}", params={"user": "ada"}))
        rest = ok(server.admin.get(f"/api/{path}", params={"user": "ada", "after": first["next"]}))
        assert (len(first["items"]), len(rest["items"]), rest["next"]) == (32, 5, None)
        assert not any(item in first["items"] for item in rest["items"])
