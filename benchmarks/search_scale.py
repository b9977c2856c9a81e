"""Document search at 1,000,000 chunks on both databases: time, memory and agreement with exact.

Chunks go in through `knowledge.add_text`, 1,000 to a document. Each has 40 words: Zipf-distributed
ones, and some of its topic's. Its 384-dimensional vector is a shared direction, plus one of 40
fields, plus one of 2,000 topics, plus its own noise, all with variance that decays over the
dimensions as a sentence model's does. A query is drawn like a new chunk, so its neighbours are
only the tail of a crowd. Searches run in a new process with default settings and the query's vector
given. "Of exact" is the share of the float32 top 10 that `mode="vector"` returns.

The default is 100,000 chunks with a cache too small for them. `--full` takes the million, which
needs about half an hour and 8 GB; `--keep DIR` keeps the data, so that the next run only searches.
"""

import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path

import numpy as np

from benchmarks.harness import arguments, publish, seconds
from tests.support import postgres
from tests.support.programs import free_port
from threadkeep import Store
from threadkeep.models.embedders.base import Embedder

DIMENSIONS, FIELDS, TOPICS, WORDS, PER_DOCUMENT, QUERIES = 384, 40, 2000, 100_000, 1000, 50
SPECTRUM = (np.arange(DIMENSIONS, dtype=np.float32) + 10) ** -0.5
SPECTRUM /= np.linalg.norm(SPECTRUM)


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

    def stop(self):
        self._run("pg_ctl", "-w", "-t", "600", "-m", "fast", "stop")


def load(url, size, cache):
    """Add whatever is missing. The mirror is built once, at the end."""
    began = time.perf_counter()
    with Store(url, embedder=Synthetic(), cache_bytes=2**40) as store:
        for document in range(size // PER_DOCUMENT):
            if store.knowledge.versions(str(document)):
                continue
            parts = enumerate(texts(document, 40), document * PER_DOCUMENT)
            text = "\n\n".join(f"## Part {number}\n\n{body}" for number, body in parts)
            store.knowledge.add_text(text, id=str(document), metadata={"shelf": document % 100})
        assert store.index_status().items == size
    loaded = time.perf_counter()
    with Store(url, embedder=Synthetic(), **cache) as store:
        store.knowledge.add_text("", id="nothing")
    print(f"loaded in {loaded - began:.0f} s, mirrored in {time.perf_counter() - loaded:.0f} s")


def exact(size):
    """Each query's ten nearest chunks: of all, and of one shelf in a hundred."""
    queries = drawn(-1)[1][:QUERIES]
    cosines = np.hstack([queries @ drawn(d)[1].T for d in range(size // PER_DOCUMENT)])
    shelved = np.where(np.arange(size) // PER_DOCUMENT % 100 == 7, cosines, -1)
    return [np.argpartition(-each, 10, axis=1)[:, :10].tolist() for each in (cosines, shelved)]


def measure(url, cache):
    """Runs in a process of its own, and prints its figures as JSON."""
    queries = json.load(sys.stdin)
    cases = {
        "hybrid": {},
        "vector": {"mode": "vector"},
        "filtered": {"mode": "vector", "where": {"shelf": 7}},
    }
    report = {name: {"seconds": [], "found": []} for name in cases}
    with Store(url, embedder=Synthetic(), **cache) as store:
        for name, options in cases.items():
            for text, vector in queries:

                def search(text=text, vector=vector, options=options, name=name):
                    hits = store.knowledge.search(text, vector=vector, **options)
                    assert len(hits) == 10
                    report[name]["found"].append([int(h.heading[-1].split()[1]) for h in hits])

                report[name]["seconds"].append(seconds(search))
    status = Path("/proc/self/status").read_text()
    print(json.dumps({**report, "peak": int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024}))


def row(name, url, size, cache):
    load(url, size, cache)
    queries = list(zip(texts(-1, 6), drawn(-1)[1][:QUERIES].tolist(), strict=False))
    code = f"from benchmarks.search_scale import measure; measure({url!r}, {cache!r})"
    output = subprocess.check_output(
        [sys.executable, "-c", code], input=json.dumps(queries).encode()
    )
    report = json.loads(output)
    times = [
        statistics.median(report[c]["seconds"]) * 1000 for c in ("hybrid", "vector", "filtered")
    ]
    shares = [
        statistics.mean(
            len({*a} & {*b}) / 10 for a, b in zip(report[c]["found"], best, strict=True)
        )
        for c, best in zip(("vector", "filtered"), exact(size), strict=True)
    ]
    return [name, size, *times, *shares, report["peak"]]


def main():
    parser = arguments(__doc__)
    parser.add_argument("--full", action="store_true", help="1,000,000 chunks")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the data")
    parser.add_argument("--only", choices=["sqlite", "postgres"])
    options = parser.parse_args()
    size = 1_000_000 if options.full else 20_000 if options.quick else 100_000
    cache, rows = {} if options.full else {"cache_bytes": 2**22}, []
    with ExitStack() as stack:
        folder = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (kept := folder.resolve() / str(size)).mkdir(parents=True, exist_ok=True)
        folder.chmod(folder.stat().st_mode | 0o011)  # PostgreSQL may run as another user.
        if options.only != "postgres":
            rows.append(row("SQLite", str(kept / "store.db"), size, cache))
        if options.only != "sqlite" and (binaries := postgres.find_binaries()):
            server = KeptServer(binaries, kept)
            stack.callback(server.stop)
            rows.append(row("PostgreSQL", server.url, size, cache))
    header = ["Database", "Chunks", "Hybrid, ms", "Vectors, ms", "1% filter, ms", "Of exact"]
    name = "search-million" if options.full else "search-beyond-cache"
    publish(name, [*header, "Of exact, filtered", "Process, MB"], rows)


if __name__ == "__main__":
    main()
