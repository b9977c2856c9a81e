import numpy as np
import pytest
from msgspec import to_builtins

from threadkeep import LocalEmbedder, Message, Store
from threadkeep.search.ranking import RELEVANT, Calibration
from threadkeep.search.ranking.calibration import probe

RUNBOOK = "Pool timeouts mean that all connections are busy: raise the pool size."
EVERYDAY = {
    "Which region do I deploy from?": "Deploys from eu-west-1",
    "what foods should I avoid?": "I'm allergic to peanuts",
    "what's my name?": "My name is Ada",
}
UNRELATED = ["What is the capital of France?", "Explain how a transistor works", "Thanks!"]


def relevant(hits):
    return [hit.text for hit in hits if hit.score >= RELEVANT]


def test_a_single_document_answers_its_subject_and_nothing_else(any_store):
    any_store.knowledge.add_text(RUNBOOK, id="runbook")
    for query in ("pool timeout", "How do I fix a pool timeout?"):
        assert relevant(any_store.knowledge.search(query)) == [RUNBOOK]
    for query in ("quantum entanglement teleportation", "Who won the world cup?"):
        assert relevant(any_store.knowledge.search(query)) == []


@pytest.mark.parametrize("kind", ["fact", "turn"])
def test_everyday_paraphrases_are_relevant_and_other_requests_are_not(local, kind):
    user = local.user("ada")
    for number, text in enumerate([*EVERYDAY.values(), "Thanks!"]):
        if kind == "fact":
            user.memory.add(text)
        else:
            user.session(str(number)).append(Message("user", text))
    for query, text in EVERYDAY.items():
        assert relevant(user.memory.search(query)) == [text]
    for query in UNRELATED:
        assert relevant(user.memory.search(query)) == []


def test_keywords_alone_tell_a_relevant_fact(store):
    memory = store.user("ada").memory
    for text in EVERYDAY.values():
        memory.add(text)
    assert relevant(memory.search("Which region do I deploy from?")) == ["Deploys from eu-west-1"]
    assert relevant(memory.search("What is the capital of France?")) == []


@pytest.mark.parametrize(
    ("text", "other", "asked", "unrelated"),
    [
        (
            "连接池超时的时候，请增大连接池。",
            "明天会下雨。",
            "连接池超时怎么办？",
            "谁发明了电话？",
        ),
        ("रेलगाड़ी दोपहर को चलती है।", "आम मीठा है।", "रेलगाड़ी कब चलती है?", "सबसे ऊँचा पर्वत कौन है?"),
        (
            "Der Zug fährt um zwölf.",
            "Die Suppe ist kalt.",
            "Wann fährt der Zug?",
            "Wer ist der Papst?",
        ),
    ],
)
def test_an_english_embedder_is_not_believed_in_other_languages(
    local, text, other, asked, unrelated
):
    local.knowledge.add_text(text, id="text")
    local.knowledge.add_text(other, id="other")
    assert relevant(local.knowledge.search(asked)) == [text]
    assert relevant(local.knowledge.search(unrelated)) == []


def test_the_default_calibration_is_what_probing_the_default_embedder_gives():
    probed, shipped = to_builtins(probe(LocalEmbedder().embed)), to_builtins(Calibration())
    for language, scale in shipped.items():
        assert probed[language] == pytest.approx(scale, abs=0.02)


def test_an_embedder_whose_cosines_are_all_high_is_calibrated():
    model = LocalEmbedder()
    with Store(
        ":memory:", embedder=lambda text: np.append(model.embed([text])[0], [0.25] * 48)
    ) as store:
        memory = store.user("ada").memory
        for text in EVERYDAY.values():
            memory.add(text)
        assert relevant(memory.search("what foods should I avoid?")) == ["I'm allergic to peanuts"]
        assert relevant(memory.search("What is the capital of France?")) == []


def test_an_embedder_that_tells_nothing_apart_makes_nothing_relevant():
    with Store(":memory:", embedder=lambda text: [1.0, 2.0]) as store:
        store.knowledge.add_text(RUNBOOK, id="runbook")
        assert relevant(store.knowledge.search("pool timeout")) == [RUNBOOK]
        assert relevant(store.knowledge.search("quantum entanglement")) == []


def test_a_score_does_not_depend_on_how_many_hits_are_asked_for(local):
    memory = local.user("ada").memory
    for text in EVERYDAY.values():
        memory.add(text)
    assert memory.search("allergy", k=1)[0].score == memory.search("allergy", k=20)[0].score
