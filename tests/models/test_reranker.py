import pytest

from tests.support.providers import Fail
from threadkeep.errors import ConfigError, ModelError
from threadkeep.models.reranker import HttpReranker


@pytest.fixture
def api():
    return "compatible"


@pytest.mark.parametrize("ending", ["", "/", "/rerank"])
def test_scores_come_back_in_the_order_of_the_texts(server, ending):
    reranker = HttpReranker(server.url + ending, "bge", api_key="key")
    assert reranker("pool timeout", ["cats", "a pool timeout", "pool"]) == [0, 1, 0.5]
    assert (server.last.path, server.last.body["model"]) == ("/v1/rerank", "bge")
    assert server.last.headers["authorization"] == "Bearer key"


def test_many_texts_are_sent_in_batches_and_none_in_none(server):
    reranker = HttpReranker(server.url)
    assert reranker("b", []) == []
    assert reranker("b", ["a"] * 1000 + ["b"]) == [0] * 1000 + [1]
    assert len(server.requests) == 2


def test_an_outage_is_retried_then_reported_without_the_key(server):
    reranker = HttpReranker(server.url, api_key="top-secret-key", retries=1)
    server.script(Fail(503), "", Fail(503), Fail(503, "Down for top-secret-key"))
    assert reranker("a", ["a"]) == [1]
    with pytest.raises(ModelError, match=r"503.*Down for \[secret\]"):
        reranker("a", ["a"])


def test_an_answer_that_leaves_texts_out_is_an_error(server, monkeypatch):
    monkeypatch.setattr(server, "rerank", lambda seen: {"results": []})
    with pytest.raises(ModelError, match="one score for each"):
        HttpReranker(server.url)("a", ["a"])


def test_an_address_must_be_a_url():
    with pytest.raises(ConfigError, match="must be a URL"):
        HttpReranker("localhost:8080")
