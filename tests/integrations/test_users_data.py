"""What any framework stores is its user's data: recalled, exported, restored and erased."""

from asyncio import run
from types import SimpleNamespace

import pytest

from tests.support.cli import threadkeep
from threadkeep import Store

SAID = "My parrot is called xyzzyplugh"


@pytest.fixture(params=["openai", "langgraph", "adk", "pydantic_ai"])
def agent(request):
    """`say(store, text)` runs a turn of Ada's, and returns all that the framework then holds."""
    kit = request.getfixturevalue(request.param)

    def openai(store, text):
        return kit.run(kit.adapter.Session(store.user("ada").session("s")), text, "Noted")

    def langgraph(store, text):
        items = kit.adapter.MemoryStore(store, user="ada")
        items.put(("notes",), text, {"said": text}, index=False)
        graph = kit.agent(kit.adapter.Checkpointer(store, user="ada"))
        graph.invoke(kit.say(text), kit.thread())
        states = [kit.texts(state.values) for state in graph.get_state_history(kit.thread())]
        return states, [item.value for item in items.search(())]

    def adk(store, text):
        return kit.run(text, session_service=kit.adapter.SessionService(store))

    def pydantic_ai(store, text):
        return run(kit.run(kit.adapter.ConversationStore(store, user="ada"), text))

    return SimpleNamespace(say=locals()[request.param])


def test_it_is_recalled_for_its_user_alone_and_moves_with_them(agent, store, tmp_path):
    agent.say(store, SAID)
    assert SAID in [hit.text for hit in store.user("ada").memory.search("parrot")]
    assert not store.user("bob").memory.search("parrot") and not store.memory.search("parrot")
    store.user("ada").export(tmp_path / "ada.zip")
    with Store(tmp_path / "other.db", embedder=None) as other:
        other.session("takes the first id").state["k"] = 1
        other.import_file(tmp_path / "ada.zip")
        assert SAID in [hit.text for hit in other.user("ada").memory.search("parrot")]
        continued = agent.say(other, "Again")
    assert SAID in repr(continued) and continued == agent.say(store, "Again")
    store.user("ada").erase()
    assert SAID not in repr(agent.say(store, "Once more"))


def test_the_cli_shows_it_and_erasing_the_user_leaves_nothing(agent, sqlite_url, copies):
    with Store(sqlite_url, embedder=None) as store:
        agent.say(store, SAID)
        (session,) = store.user("ada").sessions()
        shown = threadkeep("sessions show --user ada", session.id, "--db", sqlite_url)
        assert SAID in shown.stdout
        store.user("ada").memory.search("parrot")
        store.user("ada").erase()
    assert copies("xyzzyplugh") == 0
