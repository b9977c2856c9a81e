import numpy as np
import pytest

from tests.support.providers import KEY, Fail
from tests.support.providers.server import fake_vector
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
