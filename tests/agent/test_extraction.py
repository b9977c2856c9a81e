import json
import threading
from collections import Counter
from datetime import UTC, datetime

import pytest

from tests.support.providers import APIS, serve
from threadkeep import (
    Agent,
    ConfigError,
    Extractor,
    Message,
    ModelMemory,
    ModelResponse,
    Proposal,
    Source,
    Store,
    ToolCall,
    Usage,
)
from threadkeep.memory import proposals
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


def test_only_the_type_of_a_proposers_exception_is_logged(ada, caplog):
    def failing(excerpts):
        raise RuntimeError(f"password=hunter2, for {excerpts}")

    extract(ada.session("s"), failing)
    assert "RuntimeError" in caplog.text
    assert "hunter2" not in caplog.text and "Lisbon" not in caplog.text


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
        proposals.unpack(cut)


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
    with pytest.raises(ConfigError, match="must be .*a list"):
        Extractor(lambda excerpts: [], **options)


def test_a_quote_may_not_cut_a_word_or_a_number(ada):
    found = [
        {"text": "Is 3", "quote": "I am 3"},
        {"text": "Is able to drive", "quote": "able to drive"},
        {"text": "Is 35", "quote": "I am 35"},
    ]
    extract(ada.session("s"), lambda excerpts: found, "I am 35, and unable to drive.")
    assert [fact.text for fact in ada.memory.list(status="proposed")] == ["Is 35"]


def verdict(said, claim, question=""):
    source = proposals.Excerpt("user", said, 1, question, datetime(2026, 3, 1, tzinfo=UTC))
    found = proposals.check(Proposal(claim, said), [source], None)
    return found if isinstance(found, str) else "accepted"


@pytest.mark.parametrize(
    ("said", "right", "wrong"),
    [
        ("I have two kids.", "Has 2 kids", "Has 3 kids"),
        ("I have 2 kids.", "Has two kids", "Has three kids"),
        ("I'm thirty-five", "Age: 35", "Age: 53"),
        ("I am 35", "Is thirty-five", "Is forty-five"),
        ("My budget is $1,200 a month.", "Monthly budget is $1200", "Monthly budget is $12000"),
        ("My budget is 1200", "Budget is 1,200.00", "Budget is 1,300"),
        ("I earn 85.5k", "Earns 85,500", "Earns 855,000"),
        ("I own two hundred and five books", "Owns 205 books", "Owns 250 books"),
        ("I was born on 4 July 1990.", "Born on 1990-07-04", "Born on 1990-04-07"),
        ("Born 1990-07-04", "Born on July 4th, 1990", "Born on June 4th, 1990"),
        ("My wedding is on the third of June", "Wedding on 2026-06-03", "Wedding on 2031-06-03"),
        ("I quit yesterday", "Quit on 2026-02-28", "Quit on 2026-02-27"),
        ("I finish work at 5pm", "Finishes work at 17:00", "Finishes work at 18:00"),
        ("Ich habe zwei Kinder", "Hat 2 Kinder", "Hat 4 Kinder"),
        ("Nací el 4 de julio de 1990", "Nació el 1990-07-04", "Nació el 1990-08-04"),
        ("我今年三十五岁", "今年35岁", "今年36岁"),
    ],
)
def test_a_number_or_a_date_may_be_spelled_another_way_but_not_changed(said, right, wrong):
    assert (verdict(said, right), verdict(said, wrong)) == ("accepted", "not_supported_by_quote")


def test_an_answer_takes_its_words_from_the_question_alone():
    asked = "You seem rich. Are you vegetarian?"
    assert verdict("Yes", "Is vegetarian", asked) == "accepted"
    assert verdict("Yes", "Is rich", asked) == verdict("Yes", "Is vegetarian") != "accepted"


def proposing(*answers):
    """A model that gives these lists of facts in turn, and what it was shown each time."""
    shown, left = [], iter(answers)

    def model(request):
        shown.append(json.loads(request.messages[0].text))
        return json.dumps({"facts": next(left)})

    return FunctionModel(model), shown


def test_a_model_sees_the_question_and_the_current_facts_and_its_key_supersedes(ada):
    old = ada.memory.add("Lives in Oslo", key="home_city")
    ada.session("s").append(Message("assistant", "Where do you live now?"))
    model, shown = proposing([{"text": "Lives in Rome", "quote": "Rome", "key": "Home City"}])
    extract(ada.session("s"), model, "Rome")
    assert shown[0]["known"] == [{"key": "home_city", "text": "Lives in Oslo"}]
    assert [(e["question"], e["text"]) for e in shown[0]["excerpts"]] == [
        ("Where do you live now?", "Rome")
    ]
    assert ada.memory.confirm(ada.memory.list(status="proposed")[0].id).id == old.id


def test_a_function_is_given_the_facts_if_it_asks_but_not_a_private_sessions(ada):
    ada.memory.add("Lives in Oslo")
    ada.session("diary").append(Message("user", "I may resign"))
    ModelMemory(ada.memory, "diary").save("May resign")
    ada.session("diary").set_private()
    seen = []
    extract(ada.session("s"), lambda excerpts, facts: seen.extend(facts))
    assert [fact.text for fact in seen] == ["Lives in Oslo"]


def test_two_facts_of_one_message_never_replace_each_other(ada):
    both = [{"text": f"Allergic to {x}", "quote": x, "key": "allergy"} for x in ("nuts", "eggs")]
    extract(ada.session("s"), proposing(both)[0], "Allergic to nuts and eggs", recall=True)
    assert len(ada.memory.list()) == 2


def cities(excerpts):
    return [Proposal(f"Lives in {e.text.split()[-1]}", e.text, "city") for e in excerpts]


def test_recalled_proposals_are_labelled_and_supersede_only_what_is_unconfirmed(ada):
    for city in ("Oslo", "Rome"):
        extract(ada.session(city), cities, f"I live in {city}", recall=True)
    (fact,) = ada.memory.list()
    assert (fact.text, fact.version, fact.confirmed) == ("Lives in Rome", 2, False)
    sent = []
    Agent(FunctionModel(lambda request: sent.append(request) or "Ok")).run(
        "Who lives in Rome?", session=ada.session("later")
    )
    assert "unconfirmed" in "".join(message.text for message in sent[0].messages)
    ada.memory.confirm(fact.id)
    extract(ada.session("s"), cities, "I live in Bonn", recall=True, confirm=lambda _: False)
    assert ada.memory.get(key="city").text == "Lives in Rome"
    assert [fact.text for fact in ada.memory.list(status="proposed")] == ["Lives in Bonn"]


def test_history_is_read_once_whatever_forks_and_runs_share_it(ada):
    seen, session = [], ada.session("s")
    session.append(*(Message("user", f"old {n}") for n in range(90)), Message("user", "x" * 40_000))
    extractor = extract(session, seen.extend, "live")
    session.fork("fork").append(Message("user", "forked"), Message("user", "popped"))
    ada.session("fork").pop()
    ada.session("diary", private=True).append(Message("user", "secret"))
    assert extractor.read(ada) == 5
    assert Counter(excerpt.text[:6] for excerpt in seen) == Counter(
        [*(f"old {n}" for n in range(90)), "xxxxxx", "live", "forked"]
    )
    assert extractor.read(ada) == 0
    session.append(Message("user", "new"))
    assert (extractor.read(session), seen[-1].text) == (1, "new")


@pytest.mark.parametrize("order", [1, -1])
def test_of_an_imported_history_what_was_said_last_holds(ada, order):
    for year, city in ((2024, "Rome"), (2020, "Oslo"), (2022, "Bonn")):
        said = Message("user", f"I live in {city}", at=datetime(year, 1, 1, tzinfo=UTC))
        ada.session(city).append(said)
    Extractor(cities).read(ada)
    for proposal in ada.memory.list(status="proposed")[::order]:
        ada.memory.confirm(proposal.id)
    assert [fact.text for fact in ada.memory.list()] == ["Lives in Rome"]
