"""Document search at 1,000,000 chunks on both databases: time, memory and agreement with exact.

Chunks go in through `knowledge.add_text`, 1,000 to a document. Each has 40 words: Zipf-distributed
ones, and some of its topic's. Its 384-dimensional vector is a shared direction, plus one of 40
fields, plus one of 2,000 topics, plus its own noise, all with variance that decays over the
dimensions as a sentence model's does. A query is drawn like a new chunk, so its neighbours are
only the tail of a crowd. Searches run in a new process with default settings and the query's vector
given.

"Of exact" is the share of the top 10 that the same search gives with the whole collection in
memory, when it scans every vector and scores every posting. Stored vectors are int8, so
"Of float32" is the share of the truly nearest ten that the search by vector returns.

LanceDB has the same texts and vectors, a full-text index and an IVF_SQ index of 1,000 partitions
(its HNSW index takes too long to build at this size). It is shown with its defaults, and with the
fewest probes that find 99% of the ten nearest.

The first run fills both databases, which takes about an hour and 10 GB. Later runs only search.
"""

import json
import re
import statistics
import subprocess
import sys
import time
from contextlib import closing
from functools import lru_cache, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.harness import arguments, cached_folder, publish
from benchmarks.peers import Lance
from tests.support import postgres
from tests.support.programs import free_port
from threadkeep import Store
from threadkeep.db.migrate import VERSION
from threadkeep.models.embedders.base import Embedder
from threadkeep.search import Item, first_pass, item_format
from threadkeep.search.ranking import candidates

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


class KeptServer(postgres.Server):
    """A PostgreSQL server with default settings, whose data outlives the run."""

    def __init__(self, binaries, parent):
        if not (found := [*parent.glob("threadkeep-pg-*")]):
            super().__init__(binaries, parent=parent)
            return
        self._binaries, self._port, self._durable = binaries, free_port(), False
        self.folder, self.url = found[0], f"postgresql://postgres@127.0.0.1:{self._port}/postgres"
        self.start()

    def close(self):
        self._run("pg_ctl", "-w", "-t", "600", "-m", "fast", "stop")


def chunks(document):
    parts = enumerate(texts(document, 40), document * PER_DOCUMENT)
    return [f"Part {number}\n\n{body}" for number, body in parts]


def stored_form(text):
    """What decides whether a store that was filled earlier still serves."""
    return VERSION, item_format.prepare([Item("key", "document", text)])


def folder_for(size):
    return cached_folder(f"chunks-{size}", stored_form(chunks(0)[0]))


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


def nearest(folder, size):
    """Each query's ten nearest chunks, by the vectors as they were drawn."""
    if not (saved := folder / "nearest.json").exists():
        asked = drawn(-1)[1][:QUERIES]
        cosines = np.hstack([asked @ drawn(d)[1].T for d in range(size // PER_DOCUMENT)])
        saved.write_text(json.dumps([row.argpartition(-10)[-10:].tolist() for row in cosines]))
    return json.loads(saved.read_text())


def exact(path):
    """Each query's top 10 in each case, with every vector scanned and every posting scored."""
    with (
        Store(path, embedder=Synthetic(), cache_bytes=2**40) as store,
        patch.object(first_pass, "SKETCHED_ROWS", 2**62),
        patch.object(candidates, "_POSTINGS", 2**62),
    ):
        return {n: timed(searcher(store, **case), queries())[1] for n, case in CASES.items()}


def share(found, best):
    return statistics.mean(len({*a} & {*b}) / 10 for a, b in zip(found, best, strict=True))


def measure(url, cache):
    """Runs in a process of its own, and prints its figures as JSON."""
    asked = [(text, np.array(vector)) for text, vector in json.load(sys.stdin)]
    with Store(url, embedder=Synthetic(), **cache) as store:
        report = {"first": timed(searcher(store), asked[-1:])[0]}
        report |= {name: timed(searcher(store, **case), asked) for name, case in CASES.items()}
    status = Path("/proc/self/status").read_text()
    print(json.dumps({**report, "peak": int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024}))


def row(name, url, cache, best):
    with Store(url, embedder=Synthetic(), **cache) as store:
        store.knowledge.add_text("", id="nothing")  # This completes the mirror.
        for case in CASES.values():  # The system then has the pages in its cache, as for LanceDB.
            timed(searcher(store, **case), queries())
    code = f"from benchmarks.search_scale import measure; measure({url!r}, {cache!r})"
    asked = json.dumps([(text, vector.tolist()) for text, vector in queries()]).encode()
    report = json.loads(subprocess.check_output([sys.executable, "-c", code], input=asked))
    times = [report[case][0] for case in CASES]
    shares = [share(report[case][1], best[case]) for case in CASES]
    shares.append(share(report["vector"][1], best["float32"]))
    return [name, *times, *shares, report["first"], report["peak"]]


def lance(folder, size):
    documents = ((chunks(d), drawn(d)[1]) for d in range(size // PER_DOCUMENT))
    return Lance(folder / "lance", documents, index_type="IVF_SQ", num_partitions=size // 1000)


def lance_rows(peer, best):
    def with_settings(name, **settings):
        timed(partial(peer.search, **settings), queries())  # This loads its indexes.
        hybrid, _ = timed(partial(peer.search, **settings), queries())
        vector, found = timed(lambda _, vector: peer.nearest(vector, **settings), queries())
        return [name, hybrid, vector, *[None] * 4, share(found, best["float32"]), None, None]

    for probes in (5, 10, 20, 40, 80, 160, 320):
        tuned = with_settings(f"LanceDB, {probes} probes", nprobes=probes, refine_factor=2)
        if tuned[-3] >= 0.99:
            break
    return [with_settings("LanceDB, defaults"), tuned]


def main():
    quick = arguments(__doc__).parse_args().quick
    size = 10_000 if quick else 1_000_000
    cache = {"cache_bytes": size * 268} if quick else {}
    folder = folder_for(size)
    load(path := str(folder / "store.db"), size)
    best = exact(path) | {"float32": nearest(folder, size)}
    rows = [row("SQLite", path, cache, best)]
    if binaries := postgres.find_binaries():
        with closing(KeptServer(binaries, folder)) as server:
            load(server.url, size)
            rows.append(row("PostgreSQL", server.url, cache, best))
    rows += lance_rows(lance(folder, size), best)
    times = [f"{size:,} chunks", "Hybrid, ms", "Vectors, ms", "1% filter, ms"]
    shares = ["Of exact: hybrid", "Vectors", "Filtered", "Of float32"]
    publish("search-million", [*times, *shares, "First search, ms", "Process, MB"], rows)


if __name__ == "__main__":
    main()
