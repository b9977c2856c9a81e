import re

import numpy as np
import pytest

from tests.support.providers import KEY, Fail
from tests.support.providers.server import fake_vector
from threadkeep import Store
from threadkeep.db.migrate import statements
from threadkeep.errors import ConfigError, EmbedderError
from threadkeep.models.embedders.base import unit_vectors
from threadkeep.models.embedders.choice import resolve_embedder
from threadkeep.models.embedders.remote import RemoteEmbedder

MODELS = {
    "chat": "openai:text-embedding-3-small",
    "compatible": "openai-compatible:nomic",
    "gemini": "gemini:gemini-embedding-001",
    "bedrock": "bedrock:amazon.titan-embed-text-v2:0",
}


@pytest.fixture(params=MODELS)
def api(request):
    return request.param


@pytest.fixture
def embedder(api, server):
    defaults = {"base_url": server.url, "api_key": KEY, "region": "us-east-1"}
    return lambda **options: RemoteEmbedder(MODELS[api], **defaults | options)


def test_more_texts_than_one_request_takes_keep_their_order(api, server, embedder):
    texts = [f"text {n}" for n in range({"chat": 2049, "bedrock": 20}.get(api, 101))]
    vectors = embedder().embed(texts)
    assert np.allclose(vectors, unit_vectors([fake_vector(t, vectors.shape[1]) for t in texts]))
    assert len(server.requests) > 1
    assert not server.rejections


@pytest.mark.parametrize("api", ["chat"])
def test_batches_are_split_by_tokens_too(server, embedder):
    assert len(embedder().embed(["word " * 4000] * 70)) == 70
    assert not server.rejections


@pytest.mark.parametrize("api", ["chat"])
def test_a_text_that_proves_too_long_is_embedded_in_pieces(embedder):
    long = "word " * 8000
    vectors = embedder().embed(["short", long + "one", long + "two"])
    assert np.allclose(vectors[0], embedder().embed(["short"])[0])
    assert not np.allclose(vectors[1], vectors[2])


@pytest.mark.parametrize("api", ["chat", "gemini", "bedrock"])
def test_dimensions_are_sent_only_on_request_and_change_the_name(server, embedder):
    embedder().embed(["a"])
    assert "imension" not in server.last.text
    assert embedder(dimensions=256).embed(["a"]).shape == (1, 256)
    assert embedder(dimensions=256).name == embedder().name + "@256"


def test_usage_is_counted_or_stays_unknown(api, embedder):
    counting = embedder()
    counting.embed(["12345678", "1234"])
    assert counting.tokens_used == (3 if api in ("chat", "bedrock") else None)


def test_blank_and_broken_text_is_embedded(embedder):
    assert len(embedder().embed(["", " ", "\ud800"])) == 3


@pytest.mark.parametrize("api", ["gemini"])
def test_gemini_is_told_a_query_from_a_document(server, embedder):
    embedder().embed(["a"], query=True)
    assert "RETRIEVAL_QUERY" in server.last.text


def test_failures_are_retried_then_reported_without_the_key(server, embedder, waits):
    server.script(Fail(429, headers={"retry-after": "3"}), Fail(0, headers={}))
    assert len(embedder().embed(["a"])) == 1
    assert (waits[0], len(waits)) == (3, 2)
    server.default = Fail(401, f"Bad key {KEY}")
    with pytest.raises(EmbedderError, match="401") as raised:
        embedder().embed(["a", "b"])
    assert KEY not in str(raised.value)


@pytest.mark.parametrize("name", ["anthropic:claude", "bedrock:cohere.embed-v4:0", "nope:x"])
def test_a_model_that_cannot_embed_is_refused(name):
    with pytest.raises(ConfigError):
        RemoteEmbedder(name, api_key="k")


@pytest.mark.parametrize("api", ["chat"])
def test_a_string_names_the_model_its_dimensions_and_its_server(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    embedder = resolve_embedder(f"openai:text-embedding-3-small@8@{server.url}")
    assert (embedder.name, embedder.embed(["a"]).shape) == (
        "openai:text-embedding-3-small@8",
        (1, 8),
    )


@pytest.mark.parametrize(
    ("api", "name", "as_query", "as_document"),
    [
        ("compatible", "ollama:nomic-embed-text:v1.5", "search_query: a", "search_document: a"),
        ("compatible", "openai-compatible:multilingual-e5-large", "query: a", "passage: a"),
        ("compatible", "ollama:snowflake-arctic-embed2", "query: a", "a"),
        ("compatible", "ollama:all-minilm", "a", "a"),
        (
            "gemini",
            "gemini:gemini-embedding-2",
            "task: search result | query: a",
            "title: none | text: a",
        ),
    ],
)
def test_a_model_gets_the_prefixes_of_its_family(server, name, as_query, as_document):
    embedder = RemoteEmbedder(name, base_url=server.url, api_key=KEY)
    for query, expected in ((True, as_query), (False, as_document)):
        embedder.embed(["a"], query=query)
        assert f'"{expected}"' in server.last.text
        assert "taskType" not in server.last.text


@pytest.mark.parametrize(
    ("api", "fail"),
    [
        ("chat", Fail(404, "The model `nope` does not exist", code="model_not_found")),
        ("compatible", Fail(404, 'model "nope" not found, try pulling it first')),
        ("gemini", Fail(404, "models/nope is not found for API version v1beta")),
        ("bedrock", Fail(400, "The provided model identifier is invalid.")),
    ],
)
def test_a_model_that_does_not_exist_is_an_error_and_not_an_outage(server, embedder, fail):
    with Store(":memory:", embedder=embedder()) as store:
        store.memory.add("A red fox")
        server.default = fail
        with pytest.raises(ConfigError, match=str(fail.status)):
            store.memory.search("fox")
        server.default = "OK."
        assert not store.memory.search("fox").degraded
        server.default = fail  # It has answered before, so this will pass.
        assert store.memory.search("red").degraded


@pytest.mark.parametrize("api", ["compatible"])
def test_vectors_that_were_stored_without_their_prefix_are_made_again(server, open_store):
    def embedder(**options):
        return RemoteEmbedder("ollama:nomic-embed-text", base_url=server.url, **options)

    old = open_store(embedder=embedder(query_prefix="", document_prefix=""))
    old.memory.add("A red fox")
    old.memory.catch_up()
    with old._resources.db.write() as tx:
        for statement in statements(2):
            if re.match(r"\s*DELETE FROM tk_(spaces|vectors)", statement):
                tx.run(statement)
    hits = open_store(embedder=embedder()).memory.search("fox")
    assert ([hit.text for hit in hits], hits.degraded) == (["A red fox"], None)
    assert any("search_document: A red fox" in seen.text for seen in server.requests)
