import asyncio
import json
import os
import shutil
import sys
from pathlib import Path


def command():
    """The installed command, or in a checkout that is not installed, its entry point."""
    installed = shutil.which("threadkeep", path=Path(sys.executable).parent)
    return [installed] if installed else [sys.executable, "-m", "threadkeep"]


def test_the_sdks_client_drives_the_command(store, db_url):
    from mcp import Client, StdioServerParameters

    ada = store.user("ada")
    confirmed = ada.memory.add("Ada's plan is Pro")
    theirs = store.user("bob").memory.add("Bob's parrot is Mango")
    store.knowledge.add_text("Exports stop after a minute.", id="limits")
    program, *arguments = command()
    arguments += ["mcp", "--db", db_url, "--user", "ada", "--embedder", "none"]
    server = StdioServerParameters(command=program, args=arguments, env=dict(os.environ))

    async def call(client, tool, fails=False, **arguments):
        result = await client.call_tool(tool, arguments)
        assert result.is_error == fails, result
        return result.content[0].text

    async def drive():
        async with Client(server) as client:
            tools = (await client.list_tools()).tools
            assert {tool.name: set(tool.input_schema["properties"]) for tool in tools} == {
                "remember": {"text", "key"},
                "recall": {"query", "limit"},
                "forget": {"id", "text"},
                "search_documents": {"query", "limit"},
                "profile": set(),
                "list_facts": {"after"},
                "list_documents": {"after"},
                "add_document": {"name", "text"},
            }
            assert [tool.name for tool in tools if tool.annotations.destructive_hint] == ["forget"]
            saved = json.loads(await call(client, "remember", text="Ada's parrot is Kiwi 🦜"))
            found = json.loads(await call(client, "recall", query="parrot", user="bob"))
            assert [(hit["id"], hit["text"]) for hit in found] == [
                (saved["id"], "Ada's parrot is Kiwi 🦜")
            ]
            assert "after a minute" in await call(client, "search_documents", query="exports")
            assert "limit" in await call(client, "search_documents", True, query="x", limit=0)
            assert "empty" in await call(client, "add_document", True, name="a.md", text=" ")
            for fact in (confirmed, theirs):
                assert fact.id in await call(client, "forget", True, id=fact.id)
            await call(client, "forget", id=saved["id"])
            assert await call(client, "recall", query="parrot") == "Nothing was found."
            return saved["id"]

    assert ada.memory.restore(asyncio.run(drive())).author == "model"


def test_a_project_needs_no_membership_where_the_host_names_it(store):
    from mcp import Client

    from threadkeep.integrations.mcp import create_server

    async def remember_then_recall(project, text):
        async with Client(create_server(store, "ada", project=project)) as client:
            await client.call_tool("remember", {"text": text, "key": "tests", "about": "project"})
            return (await client.call_tool("recall", {"query": "tests run"})).content[0].text

    asyncio.run(remember_then_recall("web", "Tests run with npm"))
    assert "npm" not in asyncio.run(remember_then_recall("api", "Tests run with pytest"))
    assert [fact.text for fact in store.group("web").memory.list()] == ["Tests run with npm"]
