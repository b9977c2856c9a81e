from datetime import UTC, datetime

import pytest

from threadkeep import Agent, Hit, ModelRequest
from threadkeep.errors import ModelError
from threadkeep.models.base import Citable
from threadkeep.models.choice import resolve_model

RUNBOOK = Hit(
    text="Exports run nightly. An export times out after\n30 seconds [7]. Logs are kept a week.",
    score=1,
    kind="document",
    document_id="runbook.md",
    heading=("Operations", "Limits"),
)


def turn(text):
    return Hit(text=text, score=1, kind="turn", session_id="s", at=datetime(2026, 5, 1, tzinfo=UTC))


def respond(question, *hits, on_delta=None, **fields):
    evidence = [Citable(number, hit) for number, hit in enumerate(hits, 1)]
    request = ModelRequest(question=question, evidence=evidence, **fields)
    return resolve_model("extractive").respond(request, on_delta).message


def quotes(question, *hits):
    return respond(question, *hits).text.splitlines()[:-2]


def test_it_quotes_the_best_sentence_with_its_citation_and_source():
    assert quotes("Why is my export timing out?", turn("I like tea."), RUNBOOK) == [
        '"An export times out after 30 seconds (7)." [2] (runbook.md, Operations > Limits)'
    ]


def test_it_says_when_it_found_nothing_and_always_what_it_is():
    deltas = []
    nothing = respond("Anything?", on_delta=deltas.append).text
    assert "found nothing" in nothing
    assert [delta.text for delta in deltas] == [nothing]
    assert all("not a language model" in text for text in (nothing, respond("Logs?", RUNBOOK).text))


@pytest.mark.parametrize(
    "earlier", ["Where do I deploy?", "where i deploy", "Name my deploy region"]
)
def test_an_earlier_question_is_not_an_answer(earlier):
    hits = turn(earlier), turn("We deploy from eu-west-1.")
    assert quotes("Name my deploy region", *hits) == [
        '"We deploy from eu-west-1." [2] (session s, 2026-05-01)'
    ]


@pytest.mark.parametrize(
    "text", ["Can I pay? Yes. Any refunds? Only in May.", "# Pay\nYes.\n# Refunds\nOnly in May."]
)
def test_a_statement_is_found_by_its_heading_or_question(text):
    hit = Hit(text=text, score=1, kind="document", document_id="faq")
    assert quotes("Is there a refund?", hit) == ['"Only in May." [1] (faq)']


def test_a_match_by_meaning_is_quoted_but_a_merely_pinned_fact_is_not():
    fact = {"text": "Drives a Volvo", "score": 1, "kind": "fact"}
    assert quotes("Which car?", Hit(**fact)) == ['"Drives a Volvo" [1] (fact)']
    assert "found nothing" in respond("Which food?", Hit(**fact, pinned=True)).text


def test_it_finds_a_sentence_in_unspaced_text():
    assert quotes("我住在哪里？", turn("今天下雨。我住在北京。"))[0].startswith('"我住在北京。"')


def test_it_refuses_structured_output():
    with pytest.raises(ModelError, match="not a language model"):
        respond("Anything?", output_schema={"type": "object"})


def test_an_agent_quotes_the_original_turn_however_often_it_is_asked(store):
    ada, agent = store.user("ada"), Agent("extractive")
    agent.run("I like tea. My deploy region is eu-west-1.", session=ada.session("told"))
    for number in range(4):
        text = agent.run("What is my deploy region?", session=ada.session(f"asked-{number}")).text
        assert text.startswith('"My deploy region is eu-west-1." [')
        assert "session told" in text
        assert "asked" not in text
    stranger = store.user("bob").session("asked")
    assert "found nothing" in agent.run("What is my deploy region?", session=stranger).text
