import pytest

from threadkeep import LimitError, limits


def test_a_fact_with_thousands_of_entities_is_refused(store):
    memory, names = store.user("ada").memory, [f"Guest {n}" for n in range(20_000)]
    fact = memory.add("They came to the wedding", entities=names[: limits.ENTITY_NAMES])
    assert len(fact.entities) == limits.ENTITY_NAMES
    for call in (
        lambda: memory.add("They all came", entities=names),
        lambda: memory.update(fact.id, entities=names),
        lambda: memory.entities.add("Guest", aliases=names),
    ):
        with pytest.raises(LimitError, match="20,000 names"):
            call()
