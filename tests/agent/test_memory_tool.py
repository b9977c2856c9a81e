import itertools
import threading
from contextlib import suppress
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from threadkeep import (
    Agent,
    AgentChangedError,
    ConflictError,
    Message,
    ModelMemory,
    NotFoundError,
    ThreadkeepError,
    ToolCall,
    ToolContext,
    memory_tool,
    tool,
)
from threadkeep.agent.spec import AgentSpec
from threadkeep.runs.records import Signature
from threadkeep.testing import FunctionModel


def call(session, action, said="Go on", **arguments):
    """Have a model make one call of the tool, and return its result."""

    def model(request):
        done = request.messages[-1].role == "tool"
        return "Done" if done else ToolCall("memory", {"action": action, **arguments})

    reply = Agent(FunctionModel(model), tools=[memory_tool], recall=False).run(
        said, session=session
    )
    return reply.tool_results[0]


def searched(session, words, said="Go on"):
    """What a model is shown when it searches."""

    def model(request):
        if request.messages[-1].role != "tool":
            return ToolCall("memory", {"action": "search", "text": words})
        shown.append(request.messages[-1].text)
        return "Done"

    shown = []
    Agent(FunctionModel(model), tools=[memory_tool], recall=False).run(said, session=session)
    return shown[0]


@pytest.fixture
def ada(store):
    return store.user("ada")


def test_what_a_model_saves_is_recalled_and_marked_as_its_own(store, ada):
    saved = call(ada.session("s"), "save", "I moved to Lisbon", text="Lives in Lisbon", key="city")
    fact = ada.memory.get(saved.content["id"])
    assert (fact.author, fact.confirmed, fact.key) == ("model", False, "city")
    assert (fact.source.session_id, fact.source.position) == ("s", 1)
    (hit,) = ada.memory.search("Lisbon", kind="fact")
    assert (hit.author, hit.confirmed) == ("model", False)
    assert store.user("bo").memory.search("Lisbon") == store.memory.search("Lisbon") == []


def test_a_search_takes_its_words_in_any_order_and_skips_the_question(ada):
    fact = ada.memory.add("Deploys the billing service from Dublin")
    for words in ("Dublin billing", "billing Dublin"):
        session = ada.session()
        shown = searched(session, words, "billing in Dublin?")
        assert fact.text in shown
        assert "billing in Dublin?" not in shown
        session.delete()
    [hit] = ModelMemory(ada.memory).search("Dublin billing")
    assert (hit["id"], hit["saved_by"]) == (fact.id, "application")


def test_what_a_search_showed_goes_with_its_source(ada):
    old, session = ada.session("old"), ada.session("s")
    old.append(Message("user", "My locker code is zq77marker"))
    id = ModelMemory(ada.memory).save("The locker is number xk55marker", "locker")["id"]
    shown = searched(session, "locker")
    assert all(part in shown for part in ("zq77marker", "xk55marker", id))
    old.delete()
    assert ada.memory.forget(id).transcripts == ()
    seen = []
    Agent(FunctionModel(lambda r: seen.extend(r.messages) or "Fine")).run("Hi", session=session)
    assert not any("marker" in message.text for message in (*seen, *session.messages()))


def test_a_models_changes_can_be_undone_one_by_one(ada):
    session, memory = ada.session("s"), ada.memory
    id = call(session, "save", text="Likes tea").content["id"]
    call(session, "correct", id=id, text="Likes coffee")
    call(session, "forget", id=id)
    assert memory.search("likes", kind="fact") == []
    assert [fact.id for fact in memory.list(status=None, changed_by="model")] == [id]
    assert [(f.text, f.status) for f in (memory.undo(id) for _ in range(3))] == [
        ("Likes coffee", "active"),
        ("Likes tea", "active"),
        ("Likes tea", "retracted"),
    ]
    with pytest.raises(ConflictError, match="no model's to undo"):
        memory.undo(id)


def test_a_model_cannot_change_what_the_host_wrote_or_confirmed(store, ada):
    session = ada.session("s")
    written = ada.memory.add("Plan is free", key="plan")
    confirmed = ada.memory.confirm(call(session, "save", text="Is 30", key="age").content["id"])
    for fact in (written, confirmed):
        for result in (
            call(session, "save", text="Something else", key=fact.key),
            call(session, "correct", id=fact.id, text="Something else"),
            call(session, "forget", id=fact.id),
        ):
            assert result.is_error
            assert "only the application" in result.text
        assert not call(session, "save", text=fact.text, category="mine").is_error
        assert ada.memory.get(fact.id) == fact
    for fact in (store.memory.add("Shared"), store.user("bo").memory.add("Bo's")):
        assert "no fact" in call(session, "forget", id=fact.id).text


def test_a_private_session_or_one_with_no_user_writes_nothing(store, ada):
    ada.memory.add("Likes tea")
    private = ada.session("s", private=True)
    assert "private" in call(private, "save", text="A secret").text
    assert "no user" in call(store.session("s"), "save", text="A secret").text
    assert "Likes tea" in searched(private, "tea")
    assert len(ada.memory.list(status=None)) == 1
    assert store.memory.list(status=None) == []


def test_making_a_session_private_withholds_what_the_model_saved_from_it(ada):
    session = ada.session("s")
    call(session, "save", text="Sees a therapist")
    session.set_private()
    assert ada.memory.search("therapist") == []
    session.set_private(False)
    assert len(ada.memory.search("therapist")) == 1


def test_a_call_in_flight_cannot_write_for_an_erased_user(ada):
    def erase_then_save(context: ToolContext) -> str:
        ada.erase()
        ada.session("s").append(Message("user", "A fresh start"))
        with pytest.raises(NotFoundError, match="no session"):
            memory_tool(context, "save", "Likes tea")
        finished.set()

    finished = threading.Event()
    agent = Agent(FunctionModel(lambda _: ToolCall("erase_then_save")), tools=[erase_then_save])
    with suppress(ThreadkeepError):
        agent.run("Hello", session=ada.session("s"))
    assert finished.wait(30)
    assert ada.memory.list(status=None) == []


def test_a_missing_argument_goes_back_to_the_model(ada):
    assert "needs `text`" in call(ada.session("s"), "save").text
    assert "needs the fact's `id`" in call(ada.session("s"), "forget").text


_numbers = itertools.count()
_step = st.tuples(
    st.sampled_from(["host", "save", "save", "correct", "forget", "confirm", "undo"]),
    st.sampled_from(["tea", "milk", "wine"]),
    st.sampled_from([None, "a", "b"]),
)


@given(steps=st.lists(_step, min_size=4, max_size=14))
def test_no_sequence_of_a_models_changes_destroys_or_confirms_anything(store, steps):
    user = store.user(f"user{next(_numbers)}")
    user.session("s").append(Message("user", "Hello"))
    memory, model = user.memory, ModelMemory(user.memory, "s")
    ids, moments = [memory.add("Likes water").id], []
    for n, (action, drink, key) in enumerate(steps):
        id, text, before = ids[-1 - n % len(ids) // 2], f"Likes {drink}", memory.list(status=None)
        try:
            match action:
                case "host":
                    ids.append(memory.add(text, key=key).id)
                case "save":
                    ids.append(model.save(text, key)["id"])
                case "correct":
                    model.correct(id, text)
                case "forget":
                    model.forget(id)
                case _:
                    getattr(memory, action)(id)
        except ConflictError:
            assert memory.list(status=None) == before
        after = memory.list(status=None)
        if action in ("save", "correct", "forget"):
            assert [f for f in after if f.confirmed] == [f for f in before if f.confirmed]
        keys = [fact.key for fact in after if fact.key]
        assert len(keys) == len(set(keys))
        active = {(fact.id, fact.text) for fact in after if fact.status == "active"}
        moments.append((max(fact.valid_from for fact in after), active))
    assert {(hit.id, hit.text) for hit in memory.search("likes", 99, kind="fact")} == active
    for moment, active in moments:
        assert {(fact.id, fact.text) for fact in memory.list(as_of=moment)} == active
        hits = memory.search("likes", 99, kind="fact", as_of=moment)
        assert {(hit.id, hit.text) for hit in hits} == active


def test_a_session_that_is_not_stored_yet_may_save_unless_it_is_private(ada):
    ModelMemory(ada.memory, "new").save("Likes tea")
    with pytest.raises(ThreadkeepError, match="private"):
        ModelMemory(ada.memory, ada.session("diary", private=True)._key).save("A secret")
    assert [(fact.text, fact.source) for fact in ada.memory.list()] == [("Likes tea", None)]


@pytest.mark.parametrize("erase", ["delete", "clear"])
def test_erasing_a_private_session_does_not_release_what_it_withheld(ada, erase):
    session = ada.session("s")
    id = call(session, "save", text="Sees a therapist").content["id"]
    said = ada.memory.get(id).valid_from
    call(session, "correct", id=id, text="Sees a therapist weekly")
    session.set_private()
    getattr(session, erase)()
    assert ada.memory.search("therapist") == ada.memory.search("therapist", as_of=said) == []
    assert ada.memory.restore(id).text == ada.memory.search("therapist")[0].text


def test_a_run_that_paused_under_the_first_release_resumes(store):
    @tool(needs_approval=True)
    def pay() -> str:
        return "paid"

    def model(request):
        return "Done" if request.messages[-1].role == "tool" else ToolCall("pay", {})

    agent = Agent(FunctionModel(model), tools=[pay, memory_tool], store=store)
    then = Signature("dd8a9e496bd8c69c", {"pay": "7640c948e0f3ae93", "memory": "a5110ed0d76ac154"})
    with mock.patch.object(AgentSpec, "signature", then):
        paused = agent.run("Pay", session=store.user("ada").session())
    store.runs.get(paused.run_id).approve()
    lookalike = tool(name="memory", repeatable=True)(lambda: "")
    with pytest.raises(AgentChangedError, match="'memory' changed"):
        Agent(FunctionModel(model), tools=[pay, lookalike]).resume(paused.run_id, store=store)
    assert agent.resume(paused.run_id).text == "Done"
