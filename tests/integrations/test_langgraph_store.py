import asyncio
import random
import time

import pytest
from msgspec.structs import replace

from threadkeep import Agent, InvalidInputError, Store
from threadkeep.framework_state import json_items
from threadkeep.testing import FunctionModel


@pytest.mark.parametrize("seed", range(2))
def test_random_operations_match_the_in_memory_store(langgraph, store, seed):
    rng = random.Random(seed)
    stores = langgraph.adapter.MemoryStore(store, user="ada"), langgraph.InMemoryStore()
    spaces = [("a",), ("a", "b"), ("a", "b", "c"), ("a-", "b"), ("ab",), ("a%", "é")]
    filters = [
        None,
        {"n": 1},
        {"n": {"$gt": 0, "$lte": 2}},
        {"n": {"$ne": 1}, "tags": ["x"]},
        {"deep": {"k": None}},
        {"missing": None},
    ]

    def plain(items):
        return sorted((item.namespace, item.key, repr(item.value)) for item in items if item)

    for space in spaces:  # Theirs goes on listing a namespace that has been emptied.
        for each in stores:
            each.put(space, "kept", {"n": 0})
    for _ in range(150):
        space, key = rng.choice(spaces), rng.choice(["k", "", "k.é"])
        value = {"n": rng.randrange(4), "tags": rng.choice([["x"], []]), "deep": {"k": None}}
        prefix, wanted = space[: rng.randrange(3)], rng.choice(filters)
        query, action = rng.choice([None, "x"]), rng.choice(["put", "put", "delete", "read"])
        options = {
            "prefix": rng.choice([None, ("a",), ("*", "b")]),
            "suffix": rng.choice([None, ("b",), ("b", "*")]),
            "max_depth": rng.choice([None, 1, 2]),
            "limit": rng.choice([2, 100]),
            "offset": rng.randrange(2),
        }
        results = []
        for each in stores:
            if action != "read":
                getattr(each, action)(space, key, *([value] if action == "put" else []))
            found = each.search(prefix, filter=wanted, query=query, limit=100)
            results.append(
                (plain([each.get(space, key)]), plain(found), each.list_namespaces(**options))
            )
        assert results[0] == results[1]


def test_search_ranks_after_filtering_and_pages(langgraph, store):
    items = langgraph.adapter.MemoryStore(store)
    for number in range(30):
        items.put(("notes",), f"n{number}", {"text": "green tea", "n": number})
    items.put(("notes",), "coffee", {"text": "black coffee", "other": "tea", "n": 99}, ["text"])
    items.put(("notes",), "unindexed", {"text": "black coffee"}, index=False)
    items.put(("notes-2",), "elsewhere", {"text": "black coffee"})
    found = items.search(("notes",), query="coffee", limit=2)
    assert [(item.key, item.score is None) for item in found] == [
        ("coffee", False),
        ("unindexed", True),
    ]
    found = items.search(("notes",), query="tea", filter={"n": {"$gte": 29}}, limit=2)
    assert [(item.key, item.score is None) for item in found] == [("n29", False), ("coffee", True)]
    pages = [items.search(("notes",), query="tea", limit=8, offset=n) for n in range(0, 40, 8)]
    assert len({item.key for page in pages for item in page}) == 32
    with pytest.raises(InvalidInputError, match="Unknown operator"):
        items.search(("notes",), filter={"n": {"$near": 1}})


def test_a_graphs_items_are_the_memory_of_its_user_alone(langgraph, store):
    items = langgraph.adapter.MemoryStore(store, shared=["policies"])
    items.put(("policies",), "refunds", {"text": "Refunds take a week"})

    async def node(values, *, store):
        known = [item.value["text"] for item in await store.asearch(())]
        await store.aput(("notes",), "drink", {"text": values["messages"][-1].text})
        return {"messages": [("ai", ", ".join(known))]}

    def reply(user, text):
        graph = langgraph.one_node(node, None, store=items)
        values = asyncio.run(graph.ainvoke(langgraph.say(text), langgraph.thread(user_id=user)))
        return values["messages"][-1].text

    assert reply(None, "Anyone likes oolong") == "Refunds take a week"
    assert reply("ada", "Likes oolong") == reply("bob", "Likes milk") == "Refunds take a week"
    assert reply("ada", "Likes strong oolong") == "Likes oolong, Refunds take a week"
    assert [hit.text for hit in store.user("ada").memory.search("oolong")] == [
        "Likes strong oolong"
    ]
    assert not store.user("bob").memory.search("oolong")


def test_an_item_expires_unless_it_is_read(langgraph, store):
    items = langgraph.adapter.MemoryStore(store, user="ada", ttl={"default_ttl": 1 / 60})
    for key in ("read", "unread"):
        items.put(("n",), key, {"text": f"{key} note"})
    items.put(("n",), "lasting", {"text": "lasting note"}, ttl=None)
    while items.get(("n",), "unread", refresh_ttl=False):
        assert items.get(("n",), "read")
        time.sleep(0.05)
    assert {item.key for item in items.search(("n",), query="note")} == {"read", "lasting"}
    assert {hit.key for hit in store.user("ada").memory.search("note")} == {"read", "lasting"}


def test_deleting_an_item_erases_it(langgraph, sqlite_url, copies):
    with Store(sqlite_url, embedder=None) as store:
        items = langgraph.adapter.MemoryStore(store, user="ada")
        items.put(("n",), "k", {"text": "xyzzyplugh"})
        assert store.user("ada").memory.search("xyzzyplugh")
        items.delete(("n",), "k")
        assert not store.user("ada").memory.search("xyzzyplugh")
    assert copies("xyzzyplugh") == 0


def store_as_version_1(monkeypatch):
    """Its items had the digest alone as their key."""
    real = json_items._item
    monkeypatch.setattr(json_items, "_item", lambda d, *rest: replace(real(d, *rest), key=d))


@pytest.mark.parametrize("version", [1, 2])
def test_an_item_grounds_nothing_and_is_quoted_as_it_was(langgraph, store, monkeypatch, version):
    items, session = (
        langgraph.adapter.MemoryStore(store, user="ada"),
        store.user("ada").session("s"),
    )
    with monkeypatch.context() as patch:
        if version == 1:
            store_as_version_1(patch)
        items.put(("notes",), "limit", {"text": "The refund limit is 900 euros"})
    agent = Agent(FunctionModel(lambda _: "The refund limit is 900 euros [1]."), grounded=True)
    reply = agent.run("What is the refund limit?", session=session)
    assert [hit.confirmed for hit in reply.sources] == [False] and not reply.grounded
    sent = session.context.request(2)
    assert "note, unconfirmed" in sent.messages[0].text
    items.put(("notes",), "limit", {"text": "The refund limit is 50 euros"})
    assert session.context.request(2).messages == sent.messages
    assert [hit.text for hit in store.user("ada").memory.search("euros", kind="fact")] == [
        "The refund limit is 50 euros"
    ]
    recalled = store.user("ada").recall("What is the refund limit?").hits
    assert [hit.text for hit in recalled if hit.kind == "fact"] == ["The refund limit is 50 euros"]
    agent.run("What is the refund limit now?", session=session)
    latest = session.context.request().messages[-1].text
    assert "[1] no longer holds" in latest and "50 euros" in latest
    items.delete(("notes",), "limit")
    assert "900" not in session.context.request(2).messages[0].text
