"""One filter language, with the same answers in memory, documents and LangGraph's store."""

import random

import pytest

from tests.search.making import ADA, find, put, write
from threadkeep import InvalidInputError, Message, Recall
from threadkeep.integrations.langgraph import MemoryStore
from threadkeep.search import Filter, Item, items
from threadkeep.search.large import catalogue

VALUES = {
    "a": {"year": 2020, "tags": ["hr", "eu"], "owner": {"team": "ops", "level": 3}, "ok": True},
    "b": {"year": 2024.0, "tags": ["eu"], "owner": {"team": "dev"}, "day": "2024-03-01", "ok": 1},
    "c": {"year": "2031", "tags": "hr", "owner.team": "legal", "day": "2025-01-15", "note": None},
    "d": {},
}
CASES = [
    ({}, "abcd"),
    ({"year": 2024}, "b"),
    ({"ok": True}, "a"),
    ({"tags": "hr"}, "c"),
    ({"tags": ["eu"]}, "b"),
    ({"year": {"$eq": 2020}}, "a"),
    ({"year": {"$ne": 2020}}, "bcd"),
    ({"year": {"$in": [2020, 2024]}}, "ab"),
    ({"year": {"$in": []}}, ""),
    ({"ok": {"$in": [1]}}, "b"),
    ({"tags": {"$in": ["hr", "us"]}}, "ac"),
    ({"tags": {"$nin": ["hr"]}}, "bd"),
    ({"tags": {"$contains": "eu"}}, "ab"),
    ({"year": {"$gt": 2020, "$lte": 2024}}, "b"),
    ({"year": {"$gte": 2024}}, "bc"),
    ({"day": {"$lt": "2025"}}, "b"),
    ({"day": {"$gt": 5}}, ""),
    ({"owner.team": "ops"}, "a"),
    ({"owner.team": {"$in": ["dev", "legal"]}}, "bc"),
    ({"owner.level": {"$gte": 2}, "year": 2020}, "a"),
    ({"owner": {"team": "ops"}}, "a"),
    ({"owner": {"$eq": {"team": "ops"}}}, ""),
    ({"year.month": 1}, ""),
    ({"note": {"$exists": True}}, "c"),
    ({"day": None}, "ad"),
    ({"$or": [{"year": 2020}, {"$and": [{"tags": "hr"}, {"day": {"$exists": True}}]}]}, "ac"),
]


def searches(store):
    """For each kind of item, a function from a filter to the names of those that pass."""
    user, shelf = store.user("ada"), MemoryStore(store, user="bob")
    for name, value in VALUES.items():
        user.memory.add(f"policy {name}", metadata=value)
        user.session().append(Message("user", f"policy {name}", metadata=value))
        user.knowledge.add_text(f"policy {name}", metadata=value)
        for number in range(2):
            store.group(f"team{number}").add("cy")
        store.group(f"team{ord(name) % 2}").knowledge.add_text(f"policy {name}", metadata=value)
        shelf.put(("notes",), name, value | {"text": "policy"})

    def names(hits):
        return [hit.text[-1] for hit in hits]

    return {
        "facts": lambda f: names(user.memory.search("policy", kind="fact", metadata=f)),
        "turns": lambda f: names(user.memory.search("policy", kind="turn", metadata=f)),
        "documents": lambda f: names(user.knowledge.search("policy", where=f)),
        "groups": lambda f: names(store.user("cy").knowledge.search("policy", where=f)),
        "LangGraph": lambda f: [i.key for i in shelf.search(("notes",), query="policy", filter=f)],
    }


@pytest.mark.parametrize("cache_bytes", [2**20, 0], ids=["cached", "large"])
def test_every_kind_of_item_gives_the_same_answers(open_store, cache_bytes):
    for kind, search in searches(open_store(cache_bytes=cache_bytes)).items():
        for filter, expected in CASES:
            assert "".join(sorted(search(filter))) == expected, (kind, filter)


@pytest.mark.parametrize("db_url", ["sqlite"], indirect=True)
def test_a_wrong_filter_is_an_error_that_names_its_fault(store):
    wrong = [
        ({"year": {"$regex": "x"}}, r"Unknown operator '\$regex'"),
        ({"year": {"$gt": 1, "month": 2}}, "Unknown operator 'month'"),
        ({"$gt": 1}, r"Unknown operator '\$gt'"),
        ({"year": {"$in": 2020}}, "takes a list"),
        ({"year": {"$gt": [1]}}, "a number or a string"),
        ({"$or": {"year": 1}}, "a list of filters"),
    ]
    nobody = store.user("nobody")
    calls = [
        lambda f: Recall(where=f),
        lambda f: nobody.memory.search("x", metadata=f),
        lambda f: MemoryStore(store).search(("empty",), filter=f),
        *searches(store).values(),
    ]
    for call in calls:
        for filter, message in wrong:
            with pytest.raises(InvalidInputError, match=message):
                call(filter)


@pytest.mark.parametrize("cache_bytes", [2**24, 0], ids=["cached", "mirrored"])
def test_a_filter_applies_before_the_top_k(open_store, monkeypatch, cache_bytes):
    monkeypatch.setattr(catalogue, "BLOCK_REVISIONS", 256)
    index = open_store(cache_bytes=cache_bytes)._resources.index
    rng = random.Random(1)
    # Those that pass are the worst matches.
    texts = [" ".join(["refund", *(["filler"] * (n // 30 + rng.randrange(3)))]) for n in range(900)]
    put(index, *(Item(str(n), "fact", t, metadata={"n": n}) for n, t in enumerate(texts)))
    index.fill(ADA)
    found = find(index, "refund", k=3, filter=Filter(metadata={"n": {"$gte": 700, "$lt": 703}}))
    assert sorted(found) == ["700", "701", "702"]


def test_a_filter_follows_what_another_process_writes_and_erases(open_store):
    reader, writer = (open_store()._resources.index for _ in range(2))
    recent = Filter(metadata={"year": {"$gt": 2020}})

    def fact(key, year):
        return Item(key, "fact", "policy", metadata={"year": year})

    put(writer, fact("a", 2019), fact("b", 2021))
    assert find(reader, "policy", filter=recent) == ["b"]
    put(writer, fact("a", 2025), fact("b", 2001), fact("c", 2022))
    assert sorted(find(reader, "policy", filter=recent)) == ["a", "c"]
    write(writer, items.erase, keys=["a"])
    assert find(reader, "policy", filter=recent) == ["c"]
