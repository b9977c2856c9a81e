"""The synthetic chunks of search_scale.py, and the searches of them that any release can run.

Chunks go in through `knowledge.add_text`, 1,000 to a document. Each has 40 words: Zipf-distributed
ones, and some of its topic's. Its 384-dimensional vector is a shared direction, plus one of 40
fields, plus one of 2,000 topics, plus its own noise, all with variance that decays over the
dimensions as a sentence model's does. A query is drawn like a new chunk, so its neighbours are
only the tail of a crowd.
"""

import json
import re
import statistics
import sys
import time
from functools import lru_cache
from pathlib import Path

import numpy as np

from threadkeep import Embedder, Store

DIMENSIONS, FIELDS, TOPICS, WORDS, PER_DOCUMENT, QUERIES = 384, 40, 2000, 100_000, 1000, 100
SPECTRUM = (np.arange(DIMENSIONS, dtype=np.float32) + 10) ** -0.5
SPECTRUM /= np.linalg.norm(SPECTRUM)
CASES = {
    "hybrid": {},
    "vector": {"mode": "vector"},
    "filtered": {"mode": "vector", "where": {"shelf": 7}},
}


@lru_cache
def world():
    """A rotation, the topics' centres, the words, and how common each word is."""
    rng = np.random.default_rng(0)
    shared, fields, topics = (
        rng.standard_normal((count, DIMENSIONS), np.float32) * SPECTRUM
        for count in (1, FIELDS, TOPICS)
    )
    centres = 0.3 * shared + 0.35 * fields[np.arange(TOPICS) % FIELDS] + 0.5 * topics
    rotation = np.linalg.qr(rng.standard_normal((DIMENSIONS, DIMENSIONS)))[0].astype(np.float32)
    words = np.array(["".join(w) for w in rng.choice(list("bdfgklmnprtvz"), (WORDS, 7))], object)
    shares = 1 / (np.arange(WORDS) + 30)
    return rotation, centres, words, np.cumsum(shares / shares.sum())


@lru_cache(maxsize=16)
def drawn(document):
    """The topics and unit vectors of a document's chunks. Document -1 holds the queries."""
    rng, (rotation, centres, _, _) = np.random.default_rng([1, document + 1]), world()
    topics = rng.integers(TOPICS, size=PER_DOCUMENT)
    noise = rng.standard_normal((PER_DOCUMENT, DIMENSIONS), np.float32) * SPECTRUM
    vectors = (centres[topics] + 0.73 * noise) @ rotation
    return topics, vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def texts(document, length):
    rng, (_, _, words, cumulative) = np.random.default_rng([2, document + 1]), world()
    chosen = cumulative.searchsorted(rng.random((PER_DOCUMENT, length))).clip(max=WORDS - 1)
    topical = rng.integers(20, size=(PER_DOCUMENT, length // 3))
    chosen[:, : length // 3] = 5000 + drawn(document)[0][:, None] * 20 + topical
    return [" ".join(row) for row in words[chosen]]


class Synthetic(Embedder):
    name = "synthetic"
    batch_size = 2048

    def embed_batch(self, texts, *, query):
        numbers = (re.search(r"Part (\d+)", text) for text in texts)
        places = (divmod(int(n[1]), PER_DOCUMENT) if n else (-1, i) for i, n in enumerate(numbers))
        return [drawn(document)[1][row % PER_DOCUMENT] for document, row in places]


def chunks(document):
    parts = enumerate(texts(document, 40), document * PER_DOCUMENT)
    return [f"Part {number}\n\n{body}" for number, body in parts]


def load(url, size):
    """Add whatever is missing. No mirror is built meanwhile."""
    with Store(url, embedder=Synthetic(), cache_bytes=2**40) as store:
        for document in range(size // PER_DOCUMENT):
            if not store.knowledge.versions(str(document)):
                text = "\n\n".join(f"## {chunk}" for chunk in chunks(document))
                store.knowledge.add_text(text, id=str(document), metadata={"shelf": document % 100})
        assert store.index_status().items == size


def queries():
    return list(zip(texts(-1, 6), drawn(-1)[1][:QUERIES], strict=False))


def timed(search, asked):
    """The median milliseconds of a search, and the numbers of the chunks that it found."""
    times, found = [], []
    for text, vector in asked:
        began = time.perf_counter()
        titles = search(text, vector)
        times.append(time.perf_counter() - began)
        assert len(titles) == 10
        found.append([int(str(title).split()[1]) for title in titles])
    return statistics.median(times) * 1000, found


def searcher(store, **options):
    return lambda text, vector: [
        hit.heading[-1] for hit in store.knowledge.search(text, vector=vector, **options)
    ]


def prepare(url, size, count, cache):
    """Fill a store, and bring what the searches read into the system's cache."""
    load(url, size)
    with Store(url, embedder=Synthetic(), **cache) as store:
        store.knowledge.add_text("", id="nothing")  # This completes the mirror.
        for case in CASES.values():
            timed(searcher(store, **case), queries()[:count])
    return [(text, vector.tolist()) for text, vector in queries()[:count]]


def measure(url, asked, cache):
    """It is given the queries, since drawing them would add to the process's memory."""
    asked = [(text, np.array(vector)) for text, vector in asked]
    with Store(url, embedder=Synthetic(), **cache) as store:
        report = {"first": timed(searcher(store), asked[-1:])[0]}
        report |= {name: timed(searcher(store, **case), asked) for name, case in CASES.items()}
    status = Path("/proc/self/status").read_text()
    return report | {"peak": int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024}


if __name__ == "__main__":
    step = {"prepare": prepare, "measure": measure}[sys.argv[1]]
    print(json.dumps(step(*json.load(sys.stdin))))
