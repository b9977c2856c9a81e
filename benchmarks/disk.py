"""The size of a closed SQLite file after 1,000 LangGraph turns, all of them run.

LangGraph is at its best with its own `DeltaChannel`, and that is the figure to compare with. With
its usual `MessagesState` it stores the whole state at each step, which takes minutes. So its sizes
are kept for as long as its version and the graph stay the same.
"""

import tempfile
from contextlib import closing
from importlib.metadata import version
from inspect import getsource
from pathlib import Path

from langgraph.checkpoint.sqlite import SqliteSaver

from benchmarks.frameworks import DeltaLangGraph, LangGraph, connection
from benchmarks.harness import arguments, cached_folder, publish
from benchmarks.peers import TEXT
from threadkeep import HashingEmbedder, Store

PACKAGES = ("langgraph", "langgraph-checkpoint", "langgraph-checkpoint-sqlite", "langchain-core")


def fill(kind, place, turns):
    driver = kind(place, None, None)
    for _ in range(turns):
        driver.turn("thread")


def their_size(kind, path, turns):
    inputs = [TEXT, getsource(LangGraph), getsource(kind), *map(version, PACKAGES)]
    if not (kept := cached_folder(f"{kind.__name__}-{turns}", *inputs) / "size").exists():
        with closing(connection(path)) as db:
            db.execute("PRAGMA synchronous = OFF")  # Waiting for the disk changes no size.
            fill(kind, SqliteSaver(db), turns)
        kept.write_text(str(path.stat().st_size))
    return int(kept.read_text())


def main():
    turns = 50 if arguments(__doc__).parse_args().quick else 1000
    embedder = HashingEmbedder(dimensions=384)  # Its vectors are the size of the default's.
    with tempfile.TemporaryDirectory() as folder:
        with Store(ours := Path(folder, "ours.db"), embedder=embedder) as store:
            fill(LangGraph, store, turns)
        bare = ours.stat().st_size
        with Store(ours, embedder=embedder) as store:
            store.user("ada").memory.catch_up()
        best = their_size(DeltaLangGraph, Path(folder, "delta.db"), turns)
        sizes = {
            "SqliteSaver": their_size(LangGraph, Path(folder, "usual.db"), turns),
            "SqliteSaver, with DeltaChannel": best,
            "Threadkeep": bare,
            "Threadkeep, with the search index": ours.stat().st_size,
        }
    header = [f"{turns:,} LangGraph turns", "MB", "Times smaller than with DeltaChannel"]
    publish("disk", header, [[name, size / 1e6, best / size] for name, size in sizes.items()])


if __name__ == "__main__":
    main()
