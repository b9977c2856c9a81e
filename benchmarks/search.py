"""Search time beside LanceDB's indexed hybrid search, and the memory that the index takes.

Both hold the same texts and vectors, and return the top 10 with their text. LanceDB has its HNSW
and full-text indexes built. Threadkeep has default settings, and is called through
`user.memory.search` (turns, in sessions of 20) and `store.knowledge.search`. Each query is new.

With `--data`, a text is two sentences from LoCoMo or BEAM and the queries are their questions; else
both are Zipf-distributed words. The vectors are synthetic (see search_scale.py), so that
100,000 items load in seconds. The columns "with embedding" also run the default model on the query,
or on the query and the new turn. "New process" times the first search after `Store(...)`, with the
vector given: it includes importing numpy and loading the index. Memory is what `tracemalloc` sees.
"""

import gc
import itertools
import random
import re
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np

from benchmarks import datasets
from benchmarks.harness import arguments, publish, side_by_side
from benchmarks.peers import Lance
from benchmarks.search_scale import PER_DOCUMENT, Synthetic, drawn, texts
from threadkeep import Message, Store
from threadkeep.models.embedders.local import LocalEmbedder

FIRST_SEARCH = """
import sys, time
from threadkeep import Store
store = Store(sys.argv[1])
view = store.user("ada").memory if sys.argv[2] == "turns" else store.knowledge
began = time.perf_counter()
assert view.search(sys.argv[3], vector=[1.0] * 384)
print((time.perf_counter() - began) * 1000)
"""


class Loader(Synthetic):
    """Stands in for the default model while the store is filled."""

    name = LocalEmbedder().name


def corpus(size, data=None):
    """Texts and queries. The number in each text tells `Loader` which vector to give it."""
    if data is None:
        lines = (text for d in range(size // PER_DOCUMENT) for text in texts(d, 30))
        questions = texts(-1, 6)
    else:
        chats, rng = [*datasets.locomo(data), *datasets.beam(data)], random.Random(0)
        said = " ".join(turn.text for chat in chats for turn in chat.turns)
        sentences = re.findall(r"[A-Z][\w ,'-]{30,200}[.!?]", said)
        lines = (" ".join(rng.sample(sentences, 2)) for _ in range(size))
        questions = [question.text for chat in chats for question in chat.questions]
        rng.shuffle(questions)
    queries = list(zip(questions, drawn(-1)[1], strict=False))
    return [f"Part {number}\n\n{text}" for number, text in enumerate(lines)], queries


def fill(path, kind, lines):
    with Store(path, embedder=Loader()) as store:
        if kind == "turns":
            for start in range(0, len(lines), 20):
                roles = itertools.cycle(("user", "assistant"))
                messages = map(Message, roles, lines[start : start + 20])
                store.user("ada").session(f"s{start}").append(*messages)
            store.user("ada").memory.catch_up()
        else:
            for start in range(0, len(lines), 100):
                text = "\n\n".join(f"## {line}" for line in lines[start : start + 100])
                store.knowledge.add_text(text, id=str(start))
        view = store.user("ada").memory if kind == "turns" else store.knowledge
        assert view.search("Part 0").scanned == len(lines)


def lance(folder, lines):
    vectors = np.vstack([drawn(d)[1] for d in range(len(lines) // PER_DOCUMENT)])
    return Lance(
        Path(folder, "lance"), [(lines, vectors)], index_type="IVF_HNSW_SQ", num_partitions=1
    ).search


def traced(call):
    """How many bytes a call leaves allocated."""
    gc.collect()
    tracemalloc.start()
    try:
        call()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def compare(path, kind, size, queries, peer):
    ours, theirs, numbers = itertools.cycle(queries), itertools.cycle(queries), itertools.count()
    with Store(path) as store:
        view = store.user("ada").memory if kind == "turns" else store.knowledge

        def given():
            text, vector = next(ours)
            assert len(view.search(text, vector=vector)) == 10

        def embedded():
            view.search(next(ours)[0])

        def after_write():
            text = f"{next(ours)[0]} {next(numbers)}"
            if kind == "turns":
                store.user("ada").session("new").append(Message("user", text))
            else:
                store.knowledge.add_text(text)
            embedded()

        embedded()
        store._resources.index.cache.close()
        per_item = traced(given) / size
        times = side_by_side({"ours": given, "peer": lambda: peer(*next(theirs))})
        times |= side_by_side({"embedded": embedded, "written": after_write}, rounds=3)
    command = [sys.executable, "-c", FIRST_SEARCH, str(path), kind, queries[0][0]]
    first = min(float(subprocess.check_output(command)) for _ in range(3))
    ratio = f"{times['peer'] / times['ours']:.1f}x"
    later = [times["embedded"], times["written"], first, round(per_item)]
    return [kind.capitalize(), size, times["ours"], times["peer"], ratio, *later]


def many_users(users, limit):
    """Each user has 40 facts and searches once. Together they need several times the cache."""
    lines, _ = corpus(PER_DOCUMENT)
    with Store(":memory:", embedder=Loader(), cache_bytes=limit) as store:
        memories = [store.user(f"user{n}").memory for n in range(users)]
        for n, memory in enumerate(memories):
            memory.add_many(lines[n % 900 : n % 900 + 40])
            memory.catch_up()
        memories[0].search(lines[0])
        held = traced(lambda: [None for memory in memories if not memory.search(lines[0])])
    return [users, limit / 2**20, held / 2**20]


def main():
    parser = arguments(__doc__)
    parser.add_argument("--full", action="store_true", help="also 10,000 users, default cache")
    options, rows = parser.parse_args(), []
    for size in [2000] if options.quick else [10_000, 100_000]:
        with tempfile.TemporaryDirectory() as folder:
            lines, queries = corpus(size, options.data)
            peer = lance(folder, lines)
            for kind in ("turns", "chunks"):
                fill(path := Path(folder, f"{kind}.db"), kind, lines)
                rows.append(compare(path, kind, size, queries, peer))
    header = ["Items", "Count", "Threadkeep, ms", "LanceDB, ms", "Faster", "With embedding, ms"]
    later = ["Write, then search, with embedding, ms", "New process, ms", "Bytes an item"]
    publish("search", [*header, *later], rows)
    users, limit = (10_000, 2**28) if options.full else (100 if options.quick else 500, 2**22)
    publish("search-users", ["Users", "Cache bound, MB", "Held, MB"], [many_users(users, limit)])


if __name__ == "__main__":
    main()
