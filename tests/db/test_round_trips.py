"""How often a call waits for PostgreSQL, which over a network is most of what it costs."""

import pytest

from tests.support.postgres import round_trips
from threadkeep import Agent, Message, Store
from threadkeep.models.embedders.hashing import HashingEmbedder
from threadkeep.runs.leases import Leases
from threadkeep.testing import FunctionModel

MODEL = FunctionModel(lambda request: "OK")


@pytest.fixture
def ada(postgres_url, monkeypatch):
    """She has past turns, a pinned fact, a group's fact and a document, all indexed and cached."""
    monkeypatch.setattr(Leases, "_renew", lambda *_: None)  # It goes by the clock.
    with Store(postgres_url, embedder=HashingEmbedder()) as store:
        ada = store.user("ada")
        ada.session("old").append(Message("user", "I am allergic to peanuts."))
        ada.memory.add("Likes short answers", pinned=True)
        store.group("gym").add("ada")
        store.group("gym").memory.add("The locker code is 4417")
        store.knowledge.add_text("A lost locker code is reset at the desk.", id="rules")
        ada.memory.search("peanuts")
        store.knowledge.search("desk")
        Agent(MODEL).run("Suggest a snack", session=ada.session("s"))
        yield ada


def test_a_turn_takes_two_round_trips_for_each_commit_and_two_for_recall(ada):
    session, replies = ada.session("s"), []

    def turn(text, **options):
        return round_trips(
            lambda: replies.append(Agent(MODEL, **options).run(text, session=session))
        )

    assert turn("What is the locker code?") == 6
    assert {hit.kind for hit in replies[-1].sources} == {"fact", "document"}
    assert turn("Write a haiku on volcanoes") == 5, "the window's quotes are not read again"
    session = ada.session("plain")
    turn("Hello", recall=False)
    assert turn("Bye", recall=False) == 4


def test_a_search_of_memory_takes_two_round_trips(ada):
    ada.memory.search("peanuts")
    found = []
    assert round_trips(lambda: found.extend(ada.memory.search("peanuts locker"))) == 2
    assert {hit.kind for hit in found} == {"turn", "fact"}
