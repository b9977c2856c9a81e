from concurrent.futures import ThreadPoolExecutor

import pytest

from threadkeep import InvalidInputError, LimitError


def owners(store):
    ada = store.user("ada")
    return [store, ada, store.user("bob"), ada.session("s"), ada.session("t"), store.session("s")]


def test_each_owner_has_its_own_state(store, open_store):
    for number, owner in enumerate(owners(store)):
        owner.state["key"] = {"n": number, "text": "a\0b", "none": None}
    assert [owner.state["key"]["n"] for owner in owners(open_store())] == [0, 1, 2, 3, 4, 5]


def test_state_works_like_a_dict(store):
    state = store.session("s").state
    state.update({"a": None, "b": 2**80})
    assert ("a" in state, "c" in state, len(state)) == (True, False, 2)
    del state["a"]
    assert dict(state) == {"b": 2**80}
    with pytest.raises(KeyError):
        state["a"]


@pytest.mark.parametrize("owner", [0, 1, 3])
def test_concurrent_changes_are_all_counted(open_store, owner):
    states = [owners(open_store())[owner].state for _ in range(4)] * 15
    with ThreadPoolExecutor(4) as pool:
        counts = pool.map(lambda state: state.modify("count", lambda n: n + 1, 0), states)
    assert sorted(counts) == list(range(1, 61))


@pytest.mark.parametrize("value", [{1}, b"bytes", float("nan"), object(), {1: 2}])
def test_an_update_with_a_value_that_is_not_json_changes_nothing(store, value):
    with pytest.raises(InvalidInputError, match="'bad' is not JSON"):
        store.state.update({"good": 1, "bad": value})
    assert store.state.all() == {}


def test_a_value_that_contains_itself_is_refused(store):
    loop = []
    loop.append(loop)
    with pytest.raises(LimitError, match="nested"):
        store.state["loop"] = loop


def test_the_change_may_be_async(store):
    async def add_one(count):
        return count + 1

    assert store.state.modify("count", add_one, default=1) == 2
