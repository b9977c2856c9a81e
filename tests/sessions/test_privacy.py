import pytest

from threadkeep import Agent, Message
from threadkeep.testing import FunctionModel

FIRST_WRITES = {
    "artifact": lambda session: session.artifacts.save("notes", "small"),
    "large artifact": lambda session: session.artifacts.save("notes", bytes(4_200_000)),
    "state": lambda session: session.state.set("key", 1),
    "modify": lambda session: session.state.modify("key", lambda _: 1),
    "metadata": lambda session: session.update_metadata({"title": "Diary"}),
    "message": lambda session: session.append(Message("user", "Hello")),
    "pop": lambda session: session.pop(),
    "fork": lambda session: session.fork("branch"),
    "turn": lambda session: Agent(FunctionModel(lambda _: "ok")).run("Hello", session=session),
}


@pytest.mark.parametrize("write", FIRST_WRITES.values(), ids=FIRST_WRITES)
def test_a_private_session_is_private_whatever_its_first_write(store, write):
    ada = store.user("ada")
    write(ada.session("diary", private=True))
    assert {info.private for info in ada.sessions()} == {True}
    ada.session("diary").append(Message("user", "I keep an axolotl"))
    assert not ada.memory.search("axolotl")
