import pytest

from threadkeep import Agent, LastTurns, Message, ModelMemory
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


def sent(session, text, **options):
    """All the text of the request that answers a message."""
    requests = []
    Agent(FunctionModel(lambda r: requests.append(r) or "Noted."), **options).run(
        text, session=session
    )
    return "\n".join(message.text for message in requests[-1].messages)


@pytest.mark.parametrize("source", ["statement", "turn", "fact"])
@pytest.mark.parametrize("recall", [True, False])
def test_quotes_of_a_session_are_withdrawn_while_it_is_private(open_store, store, source, recall):
    ada = store.user("ada")
    diary, chat = ada.session("diary"), ada.session("chat")
    if source == "fact":
        diary.append(Message("user", "Hello"))
        ModelMemory(ada.memory, diary._key).save("The axolotl is called Gilbert")
    else:
        role, whose = ("user", "My") if source == "statement" else ("assistant", "The")
        diary.append(Message(role, f"{whose} axolotl is called Gilbert."))
    ada.session("open").append(Message("assistant", "The axolotl is called a walking fish."))
    assert "Gilbert" in sent(chat, "What is the axolotl called?")
    assert "Gilbert" in sent(chat, "Thanks")

    open_store().user("ada").session("diary").set_private()
    for session in (chat, chat.fork()):
        later = sent(session, "Go on", recall=recall)
        assert "Gilbert" not in later and "(erased)" in later and "walking fish" in later
    assert "Gilbert" not in str(chat.context.prepare().messages)
    assert "Gilbert" not in str(chat.context.request(2)) + repr(chat.context.report(2).rows)
    assert "walking fish" in str(chat.context.request(2))

    diary.set_private(False)
    assert "Gilbert" in str(chat.context.request(2))


def test_a_private_session_and_its_forks_keep_quotes_of_its_own_turns(store):
    diary = store.user("ada").session("diary", private=True)
    diary.append(Message("assistant", "The axolotl is called Gilbert."))
    for _ in range(4):
        sent(diary, "Hello", history=LastTurns(2))
    assert "Gilbert" in sent(diary, "What is the axolotl called?", history=LastTurns(2))
    for session in (diary.fork(), diary):
        assert "Gilbert" in str(session.context.request())
        later = sent(session, "Go on", history=LastTurns(2))
        assert "Gilbert" in later and "(erased)" not in later
