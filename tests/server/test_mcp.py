"""The official MCP client works over HTTP, and reaches only what its token may."""

import asyncio
import json

import httpx2
import pytest

from tests.support.serving import refused
from threadkeep import Message


def use(server, http, *calls, query="", **options):
    """Each call's result, or for one that failed, its message."""
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    async def drive():
        like = {"headers": http.headers, "timeout": http.timeout}  # The first call loads the SDK.
        async with httpx2.AsyncClient(**like, trust_env=False, verify=False) as web:
            transport = streamable_http_client(f"{server.url}/mcp{query}", http_client=web)
            async with Client(transport, **options) as client:
                return [await client.call_tool(name, arguments) for name, arguments in calls]

    texts = [result.content[0].text for result in asyncio.run(drive())]
    return [json.loads(text) if text[0] in "[{" else text for text in texts]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_client_keeps_facts_and_documents_for_its_tokens_user(serve, mode):
    server = serve()
    mine = server.store.user("ada").knowledge.add_text("The host's own.", id="steps.md")
    saved, added, found, passages, facts, documents = use(
        server,
        server.ada,
        ("remember", {"text": "Ada's parrot is Kiwi"}),
        ("add_document", {"name": "steps.md", "text": "Tag the release, then publish it."}),
        ("recall", {"query": "parrot"}),
        ("search_documents", {"query": "publish the release"}),
        ("list_facts", {}),
        ("list_documents", {}),
        mode=mode,
    )
    assert found[0]["id"] == facts["facts"][0]["id"] == saved["id"]
    assert (added["version"], passages[0]["document"]) == (1, "steps.md")
    assert len(documents["documents"]) == 2
    assert server.store.user("ada").knowledge.get("steps.md").digest == mine.digest
    theirs = use(
        server, server.bob, ("recall", {"query": "parrot"}), ("forget", {"id": saved["id"]})
    )
    assert theirs[0] == "Nothing was found." and "no fact" in theirs[1]


def test_only_an_admin_names_a_user_and_searches_shared_data(serve):
    server = serve()
    server.store.memory.add("The staff discount is 40%")
    server.store.knowledge.add_text("The staff discount is 40%")
    asks = [(name, {"query": "staff discount"}) for name in ("recall", "search_documents")]
    assert use(server, server.ada, *asks) == ["Nothing was found."] * 2
    assert all("40%" in r[0]["text"] for r in use(server, server.admin, *asks, query="?user=ada"))
    assert refused(server.nobody.post("/mcp", json={})) == (401, "unauthorized")
    assert refused(server.ada.post("/mcp?user=bob", json={})) == (403, "forbidden")
    assert refused(server.admin.post("/mcp", json={})) == (422, "invalid_input")
    assert refused(server.ada.post("/mcp", json=[[]] * 200_000)) == (413, "limit")


def test_projects_keep_their_own_facts_under_one_key(serve):
    server, ask = serve(), ("recall", {"query": "How are the tests run?"})
    for project, command in (("web", "npm test"), ("api", "pytest")):
        server.store.group(project).add("ada", may_write=True)
        fact = {"text": f"The tests are run with {command}", "key": "tests", "about": "project"}
        [saved] = use(server, server.ada, ("remember", fact), query=f"?project={project}")
    [found] = use(server, server.ada, ask, query="?project=web")
    assert [hit["text"] for hit in found] == ["The tests are run with npm test"]
    assert refused(server.bob.post("/mcp?project=api", json={})) == (403, "forbidden")
    server.store.group("api").add("bob")
    forget = ("forget", {"id": saved["id"]})
    found, *changes = use(server, server.bob, ask, forget, ("remember", fact), query="?project=api")
    assert "pytest" in found[0]["text"] and all("not change it" in text for text in changes)
    assert use(server, server.ada, forget, ask, query="?project=api")[1] == "Nothing was found."


def test_the_profile_has_what_the_user_said_and_nothing_that_their_token_may_not_read(serve):
    server = serve()
    server.store.user("ada").session().append(Message("user", "I am allergic to peanuts."))
    server.store.memory.add("The staff discount is 40%", pinned=True)
    [profile] = use(server, server.ada, ("profile", {}))
    assert [item["text"] for item in profile] == ["I am allergic to peanuts."]
