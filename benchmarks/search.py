"""What search costs apart from ranking: indexing, embedding, a first search, and memory.

It uses the real chats of memory_search.py, with default settings. "With embedding" is a search that
runs the default model on its query. "After a write" also appends a turn, which the search must
index and embed. "New process" is the first search after `Store(...)`, with the vector given: it
includes importing numpy and loading the index. Memory is what `tracemalloc` sees.

Indexing is `user.memory.catch_up()` on whole histories, statements included, beside the default
model embedding each of their messages once.
"""

import gc
import itertools
import shutil
import subprocess
import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

from benchmarks import memory_search
from benchmarks.delivery import messages, read_sets
from benchmarks.embedding import RememberingEmbedder
from benchmarks.harness import arguments, publish, seconds, side_by_side
from benchmarks.synthetic import Synthetic, chunks
from threadkeep import LocalEmbedder, Message, Store

FIRST_SEARCH = """
import sys, time
from threadkeep import Store
memory = Store(sys.argv[1]).user("ada").memory
began = time.perf_counter()
assert memory.search(sys.argv[2], vector=[1.0] * 384)
print((time.perf_counter() - began) * 1000)
"""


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


def costs(path, size, questions):
    command = [sys.executable, "-c", FIRST_SEARCH, str(path), questions[0]]
    first = min(float(subprocess.check_output(command)) for _ in range(3))
    asked = itertools.cycle(questions)
    with Store(path) as store:
        ada = store.user("ada")

        def search():
            assert len(ada.memory.search(next(asked))) == 10

        def after_write():
            ada.session("new").append(Message("user", next(asked)))
            search()

        search()
        store._resources.index.cache.close()
        held = traced(lambda: [search() for _ in range(30)])  # The first ones make the sketches.
        times = side_by_side({"search": search, "written": after_write}, rounds=4)
    return [size, times["search"], times["written"], first, round(held / size)]


def many_users(users, limit):
    """Each user has 40 facts and searches once. Together they need several times the cache."""
    lines = chunks(0)
    with Store(":memory:", embedder=Synthetic(), cache_bytes=limit) as store:
        memories = [store.user(f"user{n}").memory for n in range(users)]
        for n, memory in enumerate(memories):
            memory.add_many(lines[n % 900 : n % 900 + 40])
            memory.catch_up()
        memories[0].search(lines[0])
        held = traced(lambda: [None for memory in memories if not memory.search(lines[0])])
    return [users, limit / 2**20, held / 2**20]


def indexing(path, histories):
    embedder, ours, floor, count = LocalEmbedder(), 0, 0, 0
    embedder.load()
    with Store(path, embedder=embedder) as store:
        for number, history in enumerate(histories):
            user = store.user(str(number))
            for turns in history["sessions"]:
                user.session().append(*messages(turns))
            texts = [turn["text"] for turns in history["sessions"] for turn in turns]
            floor += seconds(partial(embedder.embed, texts))
            ours += seconds(user.memory.catch_up)
            count += len(texts)
    return [count, floor, ours, floor / ours]


def main():
    options, rows = arguments(__doc__).parse_args(), []
    questions = memory_search.questions(options.data)
    histories = read_sets(options.data)["questions"][: 1 if options.quick else 5]
    with tempfile.TemporaryDirectory() as folder, RememberingEmbedder() as embedder:
        for size in memory_search.sizes(options):
            kept = memory_search.filled(options.data, size, embedder) / "store.db"
            rows.append(costs(shutil.copy(kept, Path(folder, f"{size}.db")), size, questions))
        indexed = indexing(Path(folder, "chats.db"), histories)
    header = ["Turns", "With embedding, ms", "After a write, ms", "New process, ms", "Bytes a turn"]
    publish("search", header, rows)
    header = ["Messages", "Embedding each once, s", "Indexing, s", "Times faster"]
    publish("indexing_chats", header, [indexed])
    users, limit = (100, 2**21) if options.quick else (1000, 2**24)
    publish("search-users", ["Users", "Cache bound, MB", "Held, MB"], [many_users(users, limit)])


if __name__ == "__main__":
    main()
