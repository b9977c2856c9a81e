"""The multilingual embedder and the local reranker, with their real weights.

Each is exported from its safetensors file, and stands where its download would be.
"""

import math

import pytest

from tests.support import bert
from threadkeep import Agent, LocalReranker, Message, Recall, Store
from threadkeep.errors import ConfigError
from threadkeep.models.embedders import model_files
from threadkeep.testing import FunctionModel


@pytest.fixture
def exported(monkeypatch, tmp_path):
    def from_hub(name, choices):
        return bert.export(name, tmp_path / "model")

    monkeypatch.setattr(model_files, "_from_hub", from_hub)


def test_the_multilingual_embedder_matches_across_languages(exported):
    facts = {
        "The parcel arrives on Tuesday": ["Wann kommt das Paket an?", "Когда придёт посылка?"],
        "My sister plays the violin": ["¿Qué instrumento toca mi hermana?", "我姐姐会什么乐器？"],
        "The cat is afraid of thunder": ["De quoi le chat a-t-il peur ?", "猫は何を怖がりますか"],
        "Invoices are paid by bank transfer": ["Como são pagas as faturas?"],
    }
    with Store(":memory:", embedder="multilingual") as store:
        for fact in facts:
            store.memory.add(fact)
        for fact, questions in facts.items():
            assert {store.memory.search(question)[0].text for question in questions} == {fact}
        # Its vectors also judge statements, here in a language that has no word list.
        said = ["Mam silną alergię na orzechy.", "Dziękuję, to bardzo ciekawe."]
        store.user("ola").session().append(*(Message("user", text) for text in said))
        assert [hit.text for hit in store.user("ola").memory.profile()] == said[:1]


def test_the_local_reranker_orders_a_search_and_a_turn(exported):
    question = "How many people live in Berlin?"
    # The pair and its logits are those of the model's card.
    answer = (
        "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square "
        "kilometers."
    )
    scores = LocalReranker()(question, [answer, "Berlin is well known for its museums."])
    logits = [math.log(score / (1 - score)) for score in scores]
    assert logits == pytest.approx([8.607, -4.320], abs=0.01)
    assert len(LocalReranker()("why " * 5000, ["", "because " * 5000])) == 2
    with Store(":memory:", embedder=None) as store:
        store.knowledge.add_text("Many people live in fear of how Berlin drivers park.", id="cars")
        store.knowledge.add_text(answer, id="census")
        assert store.knowledge.search(question)[0].document_id == "cars"
        assert store.knowledge.search(question, reranker="local")[0].document_id == "census"
        recall = Recall(reranker="local", min_relevance=0, max_items=1)
        agent = Agent(FunctionModel(lambda request: "OK."), recall=recall)
        assert agent.run(question, session=store.session()).sources[0].document_id == "census"


def test_an_embedding_model_is_no_reranker():
    with pytest.raises(ConfigError, match="not a cross-encoder"):
        LocalReranker(model_files.DEFAULT)("a query", ["a text"])
