import pytest

from tests.support.documents import pdf
from threadkeep import ConfigError, InvalidInputError


def test_a_hit_says_where_in_its_document_it_is(store):
    data = pdf([("Guide", 20), "Read this first."], [("Pools", 14), "A pool holds ten links."])
    receipt = store.knowledge.add_bytes(data, filename="guide.pdf", source_uri="s3://docs/guide")
    hit = store.knowledge.search("pool links")[0]
    assert (hit.kind, hit.document_id, hit.version) == ("document", "guide.pdf", 1)
    assert (hit.page, hit.heading, hit.title) == (2, ("Guide", "Pools"), "Guide")
    assert (hit.source_uri, hit.digest) == ("s3://docs/guide", receipt.digest)
    assert store.knowledge.get("guide.pdf").text[hit.start : hit.end] == hit.text


def test_a_chunk_is_found_by_its_title_and_the_headings_above_it(store):
    data = b"---\ntitle: Billing\nteam: money\n---\n# Refunds\nSee below.\n## Timing\nFive days."
    store.knowledge.add_bytes(data, filename="a.md")
    hit = store.knowledge.search("billing refund timing", where={"team": "money"})[0]
    assert hit.text == "## Timing\nFive days."


def test_filters_apply_before_the_top_k(store):
    for number in range(12):
        store.knowledge.add_text("pool pool pool", id=f"loud{number}")
    store.knowledge.add_text("A long note on a pool", id="quiet", namespace="n", metadata={"a": 1})
    for options in ({"where": {"a": 1}}, {"namespace": ["n", "m"]}, {"ids": "quiet"}):
        assert [h.document_id for h in store.knowledge.search("pool", 1, **options)] == ["quiet"]
    assert store.knowledge.search("pool", ids=[]) == []
    with pytest.raises(InvalidInputError):
        store.knowledge.search("pool", where="a = 1")


@pytest.mark.parametrize(
    "options", [{"mode": "keyword"}, {"mode": "vector"}, {}, {"fusion": "rank"}]
)
def test_every_mode_finds_text_in_any_language(open_store, options):
    knowledge = open_store(embedder="hashing").knowledge
    for name, text in {"en": "Refund rules", "zh": "连接池超时", "de": "Die Rechnung"}.items():
        knowledge.add_text(text, id=name)
    for name, query in {"en": "refund", "zh": "连接池", "de": "Rechnung"}.items():
        assert knowledge.search(query, **options)[0].document_id == name


def test_a_reranker_chooses_from_more_than_k_hits(store):
    for words in range(1, 9):
        store.knowledge.add_text("pool " + "filler " * words, id=str(words))

    async def longest(query, texts):
        return [len(text.split()) for text in texts]

    hits = store.knowledge.search("pool", 2, reranker=longest)
    assert [(hit.document_id, hit.score) for hit in hits] == [("8", 9), ("7", 8)]
    with pytest.raises(ConfigError, match="one number for each"):
        store.knowledge.search("pool", reranker=lambda query, texts: [1.0])
