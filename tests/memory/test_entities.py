import pytest

from threadkeep import ConflictError, Message


def test_an_entity_is_found_by_any_spelling_of_its_names(memory):
    added = memory.entities.add("Zoë O'Neil", type="person", aliases=["the boss"])
    for name in ("zoe o’neil", "THE  BOSS", added.id):
        assert memory.entities.get(name) == added
    assert memory.entities.add("C++") != memory.entities.add("C#")
    assert memory.entities.get("Zoe") is None


def test_adding_again_changes_only_what_is_given(memory):
    add = memory.entities.add
    first = add("Atlas", type="project", description="Billing", attributes={"a": 1, "b": 2})
    assert add("atlas", type="project") == first
    second = add("Atlas", attributes={"a": None, "c": 3}, expected_version=1)
    assert (second.id, second.version, second.description) == (first.id, 2, "Billing")
    assert second.attributes == {"b": 2, "c": 3}
    assert [hit.version for hit in memory.search("Atlas")] == [2]
    with pytest.raises(ConflictError, match="version 2, not 1"):
        add("Atlas", description="Search", expected_version=1)


def test_an_alias_names_one_entity(memory):
    memory.entities.add("Robert", aliases=["Bob"])
    with pytest.raises(ConflictError, match="'bob' already names"):
        memory.entities.add("Roberta", aliases=["bob"])
    assert [entity.name for entity in memory.entities.list()] == ["Robert"]


def test_entities_are_listed_and_searched(memory):
    memory.entities.add("Atlas", type="project", description="Rewrites the billing service")
    memory.entities.add("Bo", type="person", attributes={"team": "billing"})
    page = memory.entities.list(limit=1)
    assert [e.name for e in page + memory.entities.list(after=page.next)] == ["Atlas", "Bo"]
    assert [e.name for e in memory.entities.list(type="person")] == ["Bo"]
    assert len(memory.entities.search("billing")) == 2
    assert [e.name for e in memory.entities.search("billing", type="project")] == ["Atlas"]


@pytest.mark.parametrize(
    "query", ["Is there any news on how the big one is going?", "北极星怎么样"]
)
def test_naming_an_entity_brings_it_up(ada, query):
    ada.session("s").append(*(Message("user", f"Any news on item {n}? 怎么样") for n in range(40)))
    ada.memory.entities.add("Polaris", aliases=["the big one", "北极星"], description="Billing")
    hits = ada.memory.search(query, k=3, min_relevance=0.5)
    assert "Polaris" in [hit.title for hit in hits]


def test_facts_link_to_entities(memory):
    robert = memory.entities.add("Robert", aliases=["Bob"])
    fact = memory.add("Prefers email", entities=["bob", "Atlas"])
    memory.add("Prefers tea")
    assert fact.entities == ("Atlas", "Robert")
    assert memory.list(entity="Bob") == memory.list(entity=robert) == [fact]
    assert [hit.id for hit in memory.search("prefers", entity="Bob")] == [fact.id]
    assert [hit.id for hit in memory.search("Robert", kind="fact")] == [fact.id]
    assert memory.list(entity="Nobody") == memory.search("prefers", entity="Nobody") == []


def test_forgetting_an_entity_leaves_its_facts(memory):
    fact = memory.add("Prefers email", entities=["Robert"])
    assert memory.entities.forget("robert")
    assert not memory.entities.forget("robert")
    assert memory.search("Robert") == []
    assert memory.get(fact.id).entities == ()
    assert len(memory.search("email")) == 1
