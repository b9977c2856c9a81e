import threading
from unittest import mock

import pytest

from threadkeep import ConfigError, Hit, InvalidInputError, Message
from threadkeep.recall.followups import follow_up
from threadkeep.recall.gather import Recall, Recaller
from threadkeep.recall.refs import resolve_refs
from threadkeep.search.ranking import RELEVANT

RUNBOOK = "A pool timeout means that every connection is busy. Raise max_size on each replica."
ASKED = [Message("user", "What is a pool timeout?"), Message("assistant", "Busy connections.")]


@pytest.fixture
def ada(store):
    store.knowledge.add_text(RUNBOOK, id="runbook")
    store.knowledge.add_text("To fix a jammed printer, open its tray.", id="printer")
    return store.user("ada")


def gather(user, question, earlier=(), held=(), **options):
    recaller = Recaller(user.store._resources.index, user.scope, Recall(**options), None)
    return recaller.gather(question, earlier, window_start=0, held=held)


def texts(found):
    return [evidence.hit.text for evidence in found.new]


def resolved(user, found):
    hits = resolve_refs(user.store._resources.index, user.scope, [e.ref for e in found.new])
    return [hit and hit.text for hit in hits]


def test_recall_draws_on_every_source_of_the_user_and_none_of_another(store, ada):
    ada.knowledge.add_text("Ada's pool timeout notes", id="notes")
    ada.memory.add("Her pool timeout is 30 s")
    store.memory.add("The shared pool timeout is 5 s")
    ada.session("old").append(Message("user", "I hit a pool timeout"))
    found = gather(ada, "pool timeout")
    assert len(found.new) == 5
    assert resolved(ada, found) == texts(found)
    bob = store.user("bob")
    assert set(texts(gather(bob, "pool timeout"))) == {RUNBOOK, "The shared pool timeout is 5 s"}
    assert set(resolved(bob, found)) == {RUNBOOK, "The shared pool timeout is 5 s", None}
    assert len(gather(ada, "pool timeout", memory=False).new) == 2
    assert len(gather(ada, "pool timeout", namespaces="other").new) == 3


def test_what_the_request_holds_is_not_repeated_but_still_supports(ada):
    [first] = gather(ada, "pool timeout").new
    found = gather(ada, "pool timeout", held=[first.ref])
    assert (found.new, found.again) == ([], [first.ref])


def test_pinned_facts_always_come_but_support_no_answer(ada):
    ada.memory.add("Prefers short answers", pinned=True)
    found = gather(ada, "quantum entanglement teleportation")
    assert texts(found) == ["Prefers short answers"]
    assert gather(ada, "quantum entanglement", held=[found.new[0].ref]).new == []


def test_pinned_facts_are_bounded_by_characters_alone_and_a_cut_is_noted(ada):
    for number in range(12):
        ada.memory.add(f"Rule {number:02}", pinned=True)
    assert len(gather(ada, "pool timeout").new) == 13
    found = gather(ada, "hello", max_characters=70)
    assert (len(found.new), found.notes) == (10, ["Pinned facts left out for lack of room: 2."])


@pytest.mark.parametrize(("items", "characters"), [(1, 8000), (3, 250), (8, 40), (20, 3000)])
def test_recall_is_bounded_by_items_and_characters(ada, items, characters):
    for number in range(10):
        ada.memory.add(f"Rule {number}. " + "Be kind. " * 20, pinned=True)
        ada.knowledge.add_text(f"Pool timeout {number}. " * 30, id=str(number))
    found = gather(ada, "pool timeout", max_items=items, max_characters=characters)
    assert sum(not evidence.pinned for evidence in found.new) <= items
    assert sum(map(len, texts(found))) <= characters
    assert resolved(ada, found) == texts(found)


def test_a_long_turn_is_cut_to_the_part_that_matters(ada):
    filler = "Nothing happened that day. " * 300
    ada.session("old").append(Message("user", f"{filler}My locker code is 4417. {filler}"))
    found = gather(ada, "locker code", min_relevance=0.1)
    assert "My locker code is 4417." in texts(found)[0]
    assert len(texts(found)[0]) <= 2000
    assert resolved(ada, found) == texts(found)


@pytest.mark.parametrize(
    "question",
    [
        "and how do I fix it?",
        "Why?",
        "Tell me more",
        "How can I mitigate that?",
        "Does that apply to replicas?",
        "Und wie behebe ich das?",
        "怎么解决它？",
    ],
)
def test_a_follow_up_finds_its_subject(ada, question):
    assert texts(gather(ada, question, ASKED)) == [RUNBOOK]


@pytest.mark.parametrize(
    "question",
    [
        "quantum entanglement teleportation",
        "And what is the capital of France?",
        "What is quantum entanglement and how does it work?",
        "Is it raining in Paris?",
        "What time is it?",
        "Who won?",
        "量子纠缠是什么？",
    ],
)
def test_an_unrelated_question_inherits_nothing(ada, question):
    assert texts(gather(ada, question, ASKED)) == []


def test_the_subject_is_the_latest_question_that_had_one(ada):
    chain = [*ASKED, Message("user", "Why?"), Message("user", "Thanks!")]
    assert follow_up("How do I fix it?", chain).subject == "What is a pool timeout?"
    moved_on = [*ASKED, Message("user", "What is quantum teleportation?")]
    assert texts(gather(ada, "How do I fix it?", moved_on)) == []


@pytest.mark.parametrize("cache_bytes", [0, 2**24])
def test_the_conversation_decides_between_passages_in_one_search(open_store, cache_bytes):
    store = open_store(cache_bytes=cache_bytes)
    for card in ("Gold", "Silver", "Travel"):
        store.knowledge.add_text(f"The {card} card has a yearly fee of {len(card)} euros.", id=card)
    store.knowledge.add_text("To fix a jammed printer, open its tray.", id="printer")
    earlier = [Message("user", "Tell me of the Silver card"), Message("assistant", "It is basic.")]
    index = store._resources.index
    with mock.patch.object(index, "rank", wraps=index.rank) as search:
        found = gather(store.user("ada"), "And the yearly fee?", earlier, memory=False)
    assert (found.new[0].hit.document_id, search.call_count) == ("Silver", 1)
    moved_on = gather(store.user("ada"), "The printer is jammed", earlier)
    assert moved_on.new[0].hit.document_id == "printer"


@pytest.mark.parametrize("said", ["Thanks!", "ok great, thank you so much", "Vielen Dank", "谢谢"])
def test_a_courtesy_inherits_nothing(ada, said):
    assert texts(gather(ada, said, ASKED)) == []


class Wiki:
    def __init__(self, answer):
        self.answer, self.asked = answer, []

    async def retrieve(self, query, k, user):
        self.asked.append((query, user))
        return self.answer()


def test_a_retrievers_hits_are_recorded_by_value(ada):
    page = Hit(
        text="From the wiki \ud800", score=3, kind="document", source_uri="wiki://a", ref="x"
    )
    wiki = Wiki(lambda: [page, "A plain string"])
    found = gather(ada, "and how do I fix it?", ASKED, retrievers=[wiki])
    assert wiki.asked == [("What is a pool timeout?\nand how do I fix it?", "ada")]
    hits = resolve_refs(None, ada.scope, [evidence.ref for evidence in found.new[1:]])
    assert [(hit.text, hit.source_uri) for hit in hits] == [
        ("From the wiki \ufffd", "wiki://a"),
        ("A plain string", None),
    ]


def test_a_failing_or_hanging_part_is_noted_and_the_rest_is_used(ada):
    release = threading.Event()

    class Hanging:
        def retrieve(self, query, k, user):
            release.wait()

    parts = {"retrievers": [Wiki(lambda: 1 / 0), Hanging()], "reranker": lambda query, texts: []}
    found = gather(ada, "pool timeout", retriever_timeout=0.5, **parts)
    release.set()
    assert texts(found) == [RUNBOOK]
    assert found.notes == [
        "The retriever Wiki failed with ZeroDivisionError.",
        "The retriever Hanging timed out.",
        "The reranker failed with ConfigError.",
    ]


def test_a_turn_does_not_wait_for_a_stalled_embedder(open_store):
    release = threading.Event()

    def embed(text):
        if text == RUNBOOK:
            release.wait(60)
        return [1.0, 0.0]

    store = open_store(embedder=embed)
    store.knowledge.add_text(RUNBOOK, id="runbook", wait=False)
    found = gather(store.user("ada"), "pool timeout", catch_up_seconds=0.05)
    release.set()
    assert (texts(found), len(found.notes)) == ([RUNBOOK], 1)


@pytest.mark.parametrize(
    "options", [{"max_items": 0}, {"min_relevance": 2}, {"retrievers": [len]}, {"where": 1}]
)
def test_bad_options_are_refused_at_once(options):
    with pytest.raises((ConfigError, InvalidInputError)):
        Recall(**options)


def test_the_default_cut_off_is_the_rankers():
    assert Recall().min_relevance == RELEVANT
