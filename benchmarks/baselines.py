"""Other ways to search a list of texts, on one embedder. Each gives the places of the best ten."""

import logging
import math
import os
import re
from collections import Counter, defaultdict

import numpy as np
import Stemmer

import benchmarks.harness  # noqa: F401 - switches the peers' telemetry off
from threadkeep.search.analyser import STOP_WORDS

K = 10


def vectors(texts, embedder, folder):
    """Exact cosines, with one vector for each text."""
    matrix = embedder.embed(texts)
    return lambda query: np.argsort(-(matrix @ embedder.embed([query])[0]))[:K].tolist()


def bm25(texts, embedder, folder):
    r"""BM25 (k1 1.2, b 0.75) over `\w+`, with English stems and no stop words."""
    stem = Stemmer.Stemmer("english").stemWords

    def terms(text):
        return stem([word for word in re.findall(r"\w+", text.lower()) if word not in STOP_WORDS])

    counts, postings = [Counter(terms(text)) for text in texts], defaultdict(list)
    mean = sum(count.total() for count in counts) / len(texts)
    for place, count in enumerate(counts):
        damping = 1.2 * (0.25 + 0.75 * count.total() / mean)
        for term, times in count.items():
            postings[term].append((place, times / (times + damping)))

    def search(query):
        scores = Counter()
        for term in dict.fromkeys(terms(query)):
            rarity = math.log((len(texts) + 1) / (len(postings[term]) + 0.5))
            for place, weight in postings[term]:
                scores[place] += rarity * weight
        return [place for place, _ in scores.most_common(K)]

    return search


def lancedb_hybrid(texts, embedder, folder):
    """LanceDB's exact vector search and full-text index, with its default rank fusion."""
    import lancedb
    from lancedb.index import FTS

    pairs = enumerate(zip(texts, embedder.embed(texts), strict=True))
    rows = [{"place": place, "text": text, "vector": vector} for place, (text, vector) in pairs]
    table = lancedb.connect(folder / "lancedb").create_table("texts", rows)
    table.create_index("text", config=FTS())

    def search(query):
        hybrid = table.search(query_type="hybrid").vector(embedder.embed([query])[0]).text(query)
        return hybrid.limit(K).to_arrow()["place"].to_pylist()

    return search


def open_mem0(embedder, folder):
    """mem0 without its keyword extras, which makes it plain vector search, on our embedder."""
    os.environ["MEM0_DIR"] = str(folder / "mem0")
    from mem0 import Memory

    class Shared:
        def embed(self, text, memory_action=None):
            return embedder.embed([text])[0].tolist()

        def embed_batch(self, texts, memory_action=None):
            return embedder.embed(texts).tolist()

    logging.getLogger("mem0").setLevel(logging.ERROR)
    # Its clients must be made, but are never called.
    unused = {
        "provider": "openai",
        "config": {"api_key": "-", "openai_base_url": "http://127.0.0.1"},
    }
    size = embedder.embed(["size"]).shape[1]
    qdrant = {"path": ":memory:", "embedding_model_dims": size}
    memory = Memory.from_config(
        {
            "llm": unused,
            "embedder": unused,
            "vector_store": {"provider": "qdrant", "config": qdrant},
            "history_db_path": ":memory:",
        }
    )
    memory.embedding_model = Shared()
    return memory
