import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.agents import texts
from threadkeep import ConflictError, InvalidInputError, Message


def filled(store, words):
    session = store.user("ada").session("parent")
    session.append(*(Message("user", word) for word in words))
    return session


def stored_entries(store):
    with store._resources.db.read() as tx:
        return tx.value("SELECT count(*) FROM tk_entries")


def test_a_fork_shares_its_prefix_and_then_goes_its_own_way(store):
    parent = filled(store, "abc")
    parent.state["plan"] = "pro"
    fork = parent.fork("fork", at=2)
    fork.append(Message("user", "x"))
    parent.append(Message("user", "d"))
    fork.state["plan"] += "+"
    assert (texts(parent), texts(fork)) == ([*"abcd"], [*"abx"])
    assert (parent.state["plan"], fork.state["plan"]) == ("pro", "pro+")
    assert stored_entries(store) == 5


def test_fork_survives_deleting_its_parent(store):
    fork = filled(store, "abc").fork(at=2)
    store.user("ada").session("parent").delete()
    assert (texts(fork), stored_entries(store)) == ([*"ab"], 2)
    fork.delete()
    assert stored_entries(store) == 0


def test_a_fork_never_replaces_a_session_or_starts_past_the_end(store):
    parent = filled(store, "abc")
    with pytest.raises(ConflictError, match="already exists"):
        parent.fork("parent")
    with pytest.raises(InvalidInputError, match="0 to 3"):
        parent.fork(at=4)


_users = itertools.count()
_operations = st.sampled_from(["append"] * 4 + ["fork"] * 3 + ["pop", "clear", "delete"])


@given(st.lists(st.tuples(_operations, st.integers(0, 99), st.integers(0, 99)), max_size=30))
def test_a_tree_of_forks_behaves_like_copies_and_keeps_nothing_unread(store, steps):
    user, words = store.user(f"user{next(_users)}"), map(str, itertools.count())
    # For each session: its floor, and the messages that stood at each revision.
    model = {"root": (0, [[]])}
    user.session("root").append()
    for operation, which, number in steps:
        name = sorted(model)[which % len(model)]
        session, (floor, states) = user.session(name), model[name]
        if operation == "append":
            states.append([*states[-1], next(words)])
            session.append(Message("user", states[-1][-1]))
        elif operation == "pop" and states[-1]:
            assert session.pop().text == states[-1][-1]
            states.append(states[-1][:-1])
        elif operation == "fork":
            at = floor + number % (len(states) - floor)
            model[session.fork(next(words), at=at).id] = (floor, states[: at + 1])
        elif operation == "clear":
            session.clear()
            model[name] = (len(states), [*states, []])
        elif operation == "delete" and len(model) > 1:
            session.delete()
            del model[name]
    for name, (_, states) in model.items():
        assert texts(user.session(name)) == states[-1]
        assert [message.text for message in user.session(name).messages(2)] == states[-1][-2:]
    readable = {word for floor, states in model.values() for s in states[floor:] for word in s}
    with store._resources.db.read() as tx:
        assert tx.value("SELECT count(message) FROM tk_entries") == len(readable)
    for name in model:
        user.session(name).delete()
    with store._resources.db.read() as tx:
        assert tx.value("SELECT count(*) FROM tk_sessions") == 0
