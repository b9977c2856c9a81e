import pydantic
import pytest

from threadkeep import Agent, Recall, ToolCall
from threadkeep.testing import FunctionModel


@pytest.fixture
def ada(store):
    store.knowledge.add_text("A pool timeout means that every connection is busy.", id="runbook")
    store.knowledge.add_text("To fix a jammed printer, open its tray.", id="printer")
    return store.user("ada")


def test_a_grounded_agent_cites_follows_up_and_refuses_without_the_model(ada):
    requests = []
    agent = Agent(FunctionModel(lambda r: requests.append(r) or "Raise it [1]."), grounded=True)
    for question in ("What is a pool timeout?", "and how do I fix it?"):
        reply = agent.run(question, session=ada.session("one"))
        assert reply.grounded
        assert [(hit.document_id, hit.version) for hit in reply.sources] == [("runbook", 1)]
    # The second time, the first asking is in memory, and must not vouch for the question.
    for session in ("one", "two"):
        reply = agent.run("quantum entanglement teleportation", session=ada.session(session))
        assert (reply.grounded, reply.sources, reply.text) == (False, [], Recall().refusal)
    assert len(requests) == 2


def test_an_answer_from_a_document_that_changed_meanwhile_is_not_grounded(store, ada):
    def model(request):
        store.knowledge.add_text("Pools never time out.", id="runbook")
        return "Raise it [1]."

    reply = Agent(FunctionModel(model), grounded=True).run("pool timeout", session=ada.session())
    assert (reply.grounded, reply.sources) == (False, [])


def test_what_the_search_tool_finds_is_citable_and_erasable(store, ada):
    def model(request):
        if request.messages[-1].role == "user":
            return ToolCall("search_knowledge", {"query": "jammed printer"})
        assert "open its tray" in request.messages[-1].text
        return "Open the tray [2]."

    session = ada.session()
    reply = Agent(FunctionModel(model), grounded=True).run("pool timeout", session=session)
    assert (reply.text, reply.grounded) == ("Open the tray [2].", True)
    assert [hit.document_id for hit in reply.sources] == ["runbook", "printer"]
    assert not any("open its tray" in message.text for message in session.messages())
    store.knowledge.erase("printer")
    seen = []
    Agent(FunctionModel(lambda r: seen.extend(r.messages) or "Fine")).run("Hi", session=session)
    assert any("every connection" in message.text for message in seen)
    assert not any("open its tray" in message.text for message in seen)


def test_an_invented_citation_is_removed_and_the_answer_is_not_grounded(ada):
    agent = Agent(FunctionModel(lambda request: "Busy [1], always [7]."), grounded=True)
    reply = agent.run("pool timeout", session=ada.session())
    assert (reply.text, reply.grounded) == ("Busy [1], always.", False)


def test_an_old_run_keeps_its_citation_until_the_document_is_erased(store, ada):
    agent = Agent(FunctionModel(lambda request: "Busy [1]."), grounded=True)

    def sources():
        reply = agent.run("pool timeout", session=ada.session("one"), command_id="c")
        return [(hit.version, hit.text) for hit in reply.sources]

    first = sources()
    store.knowledge.add_text("A pool timeout is a bug.", id="runbook")
    assert sources() == first == [(1, "A pool timeout means that every connection is busy.")]
    store.knowledge.erase("runbook")
    assert sources() == []


def test_a_follow_up_gets_the_new_version_of_an_edited_document(store, ada):
    agent = Agent(FunctionModel(lambda request: "See the runbook."), grounded=True)
    agent.run("What is a pool timeout?", session=ada.session("one"))
    store.knowledge.add_text("A pool timeout is a bug. Upgrade.", id="runbook")
    reply = agent.run("and how do I fix it?", session=ada.session("one"))
    assert [hit.version for hit in reply.sources] == [2]


@pytest.mark.parametrize(("answer", "grounded"), [("Busy.", True), ("Busy [7].", False)])
def test_an_answer_need_not_cite_but_must_cite_nothing_unsent(ada, answer, grounded):
    agent = Agent(FunctionModel(lambda request: answer), grounded=True)
    reply = agent.run("pool timeout", session=ada.session())
    assert (reply.grounded, [hit.document_id for hit in reply.sources]) == (grounded, ["runbook"])


def test_a_list_of_numbers_in_structured_output_is_no_citation(ada):
    class Cause(pydantic.BaseModel):
        pools: list[int]

    agent = Agent(FunctionModel(lambda request: '{"pools": [7]}'), grounded=True, output=Cause)
    assert agent.run("pool timeout", session=ada.session()).grounded


def test_an_entity_that_changed_meanwhile_no_longer_holds(ada):
    def model(request):
        ada.memory.entities.add("Atlas", attributes={"owner": next(owners)})
        return "It is Bo's [1]."

    owners, agent = iter(["Bo", "Cy"]), Agent(FunctionModel(model), grounded=True)
    ada.memory.entities.add("Atlas", attributes={"owner": "Bo"})
    assert agent.run("Who owns Atlas?", session=ada.session("one")).grounded
    ada.session("one").delete()
    reply = agent.run("Who owns Atlas?", session=ada.session("two"))
    assert (reply.grounded, reply.sources) == (False, [])
