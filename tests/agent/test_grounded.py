import pydantic
import pytest

from threadkeep import Agent, Message, NoHistory, Recall, ToolCall
from threadkeep.testing import FunctionModel


@pytest.fixture
def ada(store):
    store.knowledge.add_text("A pool timeout means that every connection is busy.", id="runbook")
    store.knowledge.add_text("To fix a jammed printer, open its tray.", id="printer")
    return store.user("ada")


def test_a_grounded_agent_cites_follows_up_and_calls_nothing_else_grounded(ada):
    requests = []
    agent = Agent(
        FunctionModel(lambda r: requests.append(r) or "Every connection is busy [1]."),
        grounded=True,
    )
    for question in ("What is a pool timeout?", "and how do I fix it?"):
        reply = agent.run(question, session=ada.session("one"))
        assert reply.grounded
        assert [(hit.document_id, hit.version) for hit in reply.sources] == [("runbook", 1)]
    # The second time, the first asking is in memory, and must not vouch for the question.
    for session in ("one", "two"):
        reply = agent.run("quantum entanglement teleportation", session=ada.session(session))
        assert not reply.grounded
    assert Recall().refusal in requests[0].instructions


def test_an_answer_that_claims_a_source_where_there_is_none_becomes_the_refusal(ada):
    agent = Agent(FunctionModel(lambda request: "It is spooky [1]."), grounded=True)
    reply = agent.run("quantum entanglement teleportation", session=ada.session())
    assert (reply.grounded, reply.sources, reply.text) == (False, [], Recall().refusal)


@pytest.mark.parametrize("said", ["Hi", "Thanks a lot!", "I want to talk to a human"])
def test_a_courtesy_is_answered_and_is_not_called_grounded(ada, said):
    agent = Agent(FunctionModel(lambda request: "Of course."), grounded=True)
    reply = agent.run(said, session=ada.session())
    assert (reply.text, reply.grounded, reply.sources) == ("Of course.", False, [])


@pytest.mark.parametrize(
    ("order", "answer", "grounded"),
    [(1042, "Refunded [1].", True), (1042, "Refunded.", False), (0, "Refunded [1].", False)],
)
def test_a_grounded_agent_acts_and_cites_the_result(ada, order, answer, grounded):
    def refund(order: int) -> dict:
        """Refund an order."""
        return {"euros": 1042 / order}

    def model(request):
        requests.append(request)
        return ToolCall("refund", {"order": order}) if len(requests) == 1 else answer

    requests, session = [], ada.session()
    agent = Agent(FunctionModel(model), tools=[refund], grounded=True)
    reply = agent.run("Please refund order 1042", session=session)
    assert reply.grounded == grounded and reply.text.startswith("Refunded")
    assert [(hit.name, hit.position) for hit in reply.sources] == [("refund", 3)] * grounded
    assert ("as [1]" in requests[1].messages[-1].text) == bool(order)
    # The result may have changed since, so it grounds no later answer.
    assert not agent.run("Was it refunded?", session=session).grounded
    assert requests[2].messages[:3] == requests[1].messages
    assert [*map(session.context.request, session.context.reports())] == requests


@pytest.mark.parametrize(
    ("answer", "grounded"), [("Every connection is busy [1].", True), ("Reboot it [1].", False)]
)
def test_a_near_miss_is_sent_and_grounds_only_an_answer_that_draws_on_it(ada, answer, grounded):
    question = "Why does my nightly export report a timeout?"
    assert (
        not Agent(FunctionModel(lambda request: answer))
        .run(question, session=ada.session())
        .sources
    )
    agent = Agent(FunctionModel(lambda request: answer), grounded=True, history=NoHistory())
    reply = agent.run(question, session=ada.session())
    assert (reply.grounded, reply.sources[0].document_id) == (grounded, "runbook")
    assert "a near miss" in str(reply.context)


def test_a_policy_is_found_for_a_question_that_shares_no_word_with_it(open_store):
    store = open_store(embedder="local")
    store.knowledge.add_text("Refunds are issued within five business days.", id="refunds")
    agent = Agent(FunctionModel(lambda request: "Within five business days [1]."), grounded=True)
    reply = agent.run("when will I get my money back", session=store.user("ada").session())
    assert (reply.grounded, reply.sources[0].document_id) == (True, "refunds")


def test_the_topic_alone_makes_no_near_miss(ada):
    session = ada.session()
    session.append(Message("user", "What is a pool timeout?"), Message("assistant", "It is busy."))
    agent = Agent(FunctionModel(lambda request: "Every connection is busy [1]."), grounded=True)
    assert agent.run("Explain quantum teleportation", session=session).text == Recall().refusal


@pytest.mark.parametrize("db_url", ["sqlite"], indirect=True)
def test_a_question_that_leaves_the_topic_inherits_none_of_its_evidence(open_store):
    ada = open_store(embedder="local").user("ada")
    ada.knowledge.add_text(
        "Bins are collected on Mondays, from six to nine. "
        "The general manager of the city's waste service sets these hours."
    )
    ada.knowledge.add_text("\n".join(f"# Form {n}\nIt is in drawer {n}." for n in range(120)))
    agent = Agent(FunctionModel(lambda request: "On Mondays [1]."), grounded=True)

    def grounded(question):
        session = ada.session()
        assert agent.run("What are the hours of bin collection?", session=session).grounded
        return agent.run(question, session=session).grounded

    assert grounded("Who sets them?") and not grounded("Is there a train service to Paris?")


def test_what_the_user_said_grounds_nothing(ada):
    ada.session("old").append(Message("user", "The moon is made of cheese"))
    agent = Agent(FunctionModel(lambda request: "The moon is cheese [1]."), grounded=True)
    reply = agent.run("What is the moon made of?", session=ada.session())
    assert reply.sources and not reply.grounded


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


@pytest.mark.parametrize(
    ("answer", "grounded"), [("Busy [1].", True), ("Busy.", False), ("Busy [7].", False)]
)
def test_an_answer_must_cite_and_cite_nothing_unsent(ada, answer, grounded):
    agent = Agent(FunctionModel(lambda request: answer), grounded=True)
    reply = agent.run("pool timeout", session=ada.session())
    assert (reply.grounded, [hit.document_id for hit in reply.sources]) == (grounded, ["runbook"])


def test_a_list_of_numbers_in_structured_output_is_no_citation(ada):
    class Cause(pydantic.BaseModel):
        pools: list[int]
        why: str

    answers = iter(['{"pools": [7], "why": "Busy [1]"}', '{"pools": [1], "why": "Busy"}'])
    agent = Agent(FunctionModel(lambda request: next(answers)), grounded=True, output=Cause)
    assert agent.run("pool timeout", session=ada.session()).grounded
    assert not agent.run("pool timeout", session=ada.session()).grounded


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


@pytest.mark.parametrize(
    ("ending", "grounded"), [(". [1]", False), (" [1].", False), (". But all are busy [1].", True)]
)
def test_the_refusal_is_not_grounded_by_a_citation(ada, ending, grounded):
    answer = Recall().refusal.removesuffix(".") + ending
    agent = Agent(FunctionModel(lambda request: answer), grounded=True)
    assert agent.run("What is a pool timeout?", session=ada.session()).grounded == grounded
