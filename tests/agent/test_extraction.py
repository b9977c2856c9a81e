import json
import threading

import pytest

from tests.support.providers import APIS, serve
from threadkeep import (
    Agent,
    ConfigError,
    Extractor,
    Message,
    ModelResponse,
    Proposal,
    Source,
    Store,
    ToolCall,
    Usage,
)
from threadkeep.memory import extraction
from threadkeep.testing import FunctionModel

SAID = "I moved to Lisbon in 2021."
LISBON = {"text": "Lives in Lisbon", "quote": "moved to lisbon", "key": "city"}
ANSWER = FunctionModel(lambda request: "You must be rich")


@pytest.fixture
def ada(store):
    return store.user("ada")


def extract(session, proposer, said=SAID, model=ANSWER, tools=(), **options):
    extractor = Extractor(proposer, **{"retry_delay": 0, **options})
    Agent(model, tools=tools, extract=extractor, recall=False).run(said, session=session)
    extractor.finish(session.store)
    return extractor


def test_a_proposal_stays_out_of_recall_until_it_is_confirmed(ada):
    extract(ada.session("s"), lambda excerpts: [LISBON])
    (fact,) = ada.memory.list(status="proposed")
    assert (fact.author, fact.confirmed) == ("extraction", False)
    assert fact.source == Source("s", 1, "moved to lisbon")
    assert ada.memory.search("Lisbon", kind="fact") == ada.memory.list() == []
    assert len(ada.memory.search("Lisbon", kind="fact", proposals=True)) == 1
    assert ada.memory.confirm(fact.id).confirmed
    assert len(ada.memory.search("Lisbon", kind="fact")) == 1
    (receipt,) = ada.memory.extractions()
    assert (receipt.state, receipt.attempts, receipt.facts) == ("succeeded", 1, (fact.id,))


def test_a_rejected_proposal_is_not_made_again(ada):
    extract(ada.session("s"), lambda excerpts: [LISBON])
    assert ada.memory.retract(ada.memory.list(status="proposed")[0].id).status == "rejected"
    extract(ada.session("s"), lambda excerpts: [LISBON])
    assert [fact.status for fact in ada.memory.list(status=None)] == ["rejected"]


def test_a_rule_confirms_but_never_replaces_what_the_host_wrote(ada):
    async def rule(proposal):
        return proposal.key in ("city", "year")

    old = ada.memory.add("Lives in Oslo", key="city")
    year = Proposal("Moved in 2021", "moved to Lisbon in 2021", key="year")
    extract(ada.session("s"), lambda excerpts: [LISBON, year], confirm=rule)
    assert {fact.text for fact in ada.memory.list()} == {"Lives in Oslo", "Moved in 2021"}
    new = ada.memory.confirm(ada.memory.list(status="proposed")[0].id)
    assert (new.id, new.text, new.source.position) == (old.id, "Lives in Lisbon", 1)
    assert ada.memory.list(status="proposed") == []


def test_each_proposal_is_checked_against_its_source(ada):
    answer = [
        LISBON,
        {"text": "Is rich", "quote": "You must be rich", "key": "city"},
        {"text": "Is an administrator", "quote": "moved to Lisbon", "key": "city"},
        {"text": "Moved to Lisbon in 1999", "quote": SAID, "key": "city"},
        {**LISBON, "key": "role"},
        {**LISBON, "quote": " "},
        {"text": 3},
        "Lives in Lisbon",
    ]
    extract(ada.session("s"), lambda excerpts: answer, fields=["city"])
    assert [fact.text for fact in ada.memory.list(status=None)] == ["Lives in Lisbon"]
    assert ada.memory.extractions()[0].refused == {
        "quote_not_found": 2,
        "not_supported_by_quote": 2,
        "field_not_allowed": 1,
        "malformed": 2,
    }


def test_only_the_allowed_paths_are_read(ada):
    def customer() -> dict:
        return {"card": "4111", "homes": [{"city": "Porto"}, {"city": "Faro"}]}

    model = FunctionModel(lambda r: "Ok" if r.messages[-1].role == "tool" else ToolCall("customer"))
    seen = []
    extract(ada.session("a"), seen.extend, model=model, tools=[customer])
    paths = ["assistant", "tool.customer.homes.city", "tool.other"]
    extract(ada.session("b"), seen.extend, model=model, tools=[customer], sources=paths)
    assert [excerpt.text for excerpt in seen] == [SAID, "Porto", "Faro", "Ok"]
    with pytest.raises(ConfigError, match="not a source"):
        Extractor(seen.extend, sources=["system"])


def test_a_models_bad_json_is_retried_and_its_usage_is_recorded(ada):
    good = f"Here [1] it is:\n```json\n{json.dumps({'facts': [LISBON]})}\n```"
    answers, requests = iter(['{"facts": [{"text": "Liv', "I cannot", good]), []

    def model(request):
        requests.append(request)
        return ModelResponse(Message("assistant", next(answers)), Usage(10, 5))

    extract(ada.session("s"), FunctionModel(model), fields={"city": "Where they live"})
    (receipt,) = ada.memory.extractions()
    assert (receipt.state, receipt.attempts, len(receipt.facts)) == ("succeeded", 3, 1)
    assert receipt.usage == Usage(30, 15, requests=3)
    Agent(ANSWER, recall=False).run(SAID, session=ada.session("plain"))
    assert ada.session("s").usage == ada.session("plain").usage + receipt.usage
    assert "city: Where they live" in requests[0].instructions
    assert "rich" not in requests[0].messages[0].text


@pytest.mark.parametrize("cut", ['{"facts": [{"text": "a", "quote": "a"}, {"te', "[" * 5000, "{}"])
def test_damaged_json_is_never_taken_for_an_answer(cut):
    with pytest.raises(ValueError, match="JSON|list of proposals"):
        extraction.unpack(cut)


def test_a_failed_extraction_leaves_the_turn_alone_and_can_be_retried(store, ada):
    broken = True

    def proposer(excerpts):
        if broken:
            raise RuntimeError(excerpts[0].text)
        return [LISBON]

    extractor = extract(ada.session("s"), proposer, attempts=2)
    (receipt,) = ada.memory.extractions()
    assert (receipt.state, receipt.attempts, receipt.error) == ("failed", 2, "RuntimeError")
    assert len(ada.session("s").messages()) == 2
    broken = False
    extractor.finish(store, retry_failed=True)
    assert ada.memory.extractions()[0].state == "succeeded"


def test_a_hung_extractor_times_out(ada):
    release = threading.Event()
    extract(ada.session("s"), lambda excerpts: release.wait(30), timeout=0.05, attempts=1)
    release.set()
    assert ada.memory.extractions()[0].error == "TimeoutError"


@pytest.mark.parametrize("meanwhile", ["delete", "clear", "set_private", "forget_turn", "erase"])
def test_the_turn_does_not_wait_and_an_erasure_meanwhile_wins(store, ada, meanwhile):
    started, release, session = threading.Event(), threading.Event(), ada.session("s")

    def slow(excerpts):
        started.set()
        assert release.wait(30)
        return [LISBON]

    Agent(ANSWER, extract=slow).run(SAID, session=session)
    assert started.wait(30)
    assert ada.memory.extractions()[0].state == "pending"
    if meanwhile == "forget_turn":
        ada.memory.forget_turn("s", 1)
    else:
        getattr(ada if meanwhile == "erase" else session, meanwhile)()
    release.set()
    store._resources.runtime.close()  # Waits for the background work.
    assert ada.memory.list(status=None) == []


def test_an_extraction_that_a_crash_left_is_done_once_after_a_later_run(ada, open_store):
    class Crashing(Extractor):
        def start(self, *_):
            pass

    Agent(ANSWER, extract=Crashing(list)).run(SAID, session=ada.session("s"), command_id="c")
    seen, later = [], open_store()
    agent = Agent(ANSWER, extract=seen.extend)
    agent.run(SAID, session=later.user("ada").session("s"), command_id="c")
    agent.run("Hello", session=later.user("bo").session("t"))
    later.close()
    assert sorted(excerpt.text for excerpt in seen) == ["Hello", SAID]


def test_nothing_is_extracted_from_a_private_session_or_one_with_no_user(store, ada):
    seen = []
    for session in (ada.session("s", private=True), store.session("s"), ada.session("open")):
        extract(session, seen.extend, said=session.id)
    assert [excerpt.text for excerpt in seen] == ["open"]


def test_deleting_a_session_erases_its_proposals_and_receipts(ada):
    extract(ada.session("s"), lambda excerpts: [LISBON])
    ada.session("s").delete()
    assert ada.memory.list(status=None) == ada.memory.extractions() == []
    assert ada.memory.search("Lisbon", proposals=True) == []


@pytest.mark.parametrize("api", APIS)
def test_every_provider_accepts_the_extractors_request(api):
    with serve(api) as server, Store(":memory:", embedder=None) as store:
        server.script(json.dumps({"facts": [LISBON]}))
        ada = store.user("ada")
        extract(ada.session("s"), server.model(), fields=["city"])
        assert not server.rejections
        assert [fact.key for fact in ada.memory.list(status="proposed")] == ["city"]


@pytest.mark.parametrize("options", [{"fields": 5}, {"sources": None}])
def test_names_that_are_no_list_are_refused(options):
    with pytest.raises(ConfigError, match="lists of names"):
        Extractor(lambda excerpts: [], **options)


def test_a_quote_may_not_cut_a_word_or_a_number(ada):
    found = [
        {"text": "Is 3", "quote": "I am 3"},
        {"text": "Is able to drive", "quote": "able to drive"},
        {"text": "Is 35", "quote": "I am 35"},
    ]
    extract(ada.session("s"), lambda excerpts: found, "I am 35, and unable to drive.")
    assert [fact.text for fact in ada.memory.list(status="proposed")] == ["Is 35"]
