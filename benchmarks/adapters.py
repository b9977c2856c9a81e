"""Each adapter beside its framework's own SQLite store, and on PostgreSQL.

A turn runs the framework's real runner with a model that answers at once, on 10 or 10,000 stored
messages of 200 characters, and loads the last 20 of them or all. "Storage" is the store's share:
the same loads and saves without the runner. Figures are medians in milliseconds, taken in turns.
At 10 messages, each sample has a conversation of its own. Store and session objects are kept
between turns, as is our OpenAI Agents session's copy of the history.

Every store commits with WAL and synchronous=FULL, and PostgreSQL with fsync. ADK's file is put in
WAL mode and kept open, and pydantic-ai's store (from pydantic-ai-harness) gets one lasting
connection: their fastest durable settings. Disk is the size of the closed file after 1,000 turns,
all of them run. LangGraph is at its best with its own `DeltaChannel`, and that is the figure to
compare with; with its usual `MessagesState` it needs over 1 GB.
"""

import asyncio
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from itertools import repeat
from pathlib import Path

from benchmarks.frameworks import Adk, LangGraph, OpenAIAgents, PydanticAI, connection, delta_state
from benchmarks.harness import arguments, publish, side_by_side
from tests.support.postgres import durable_schema
from threadkeep import HashingEmbedder, Store

FRAMEWORKS = {kind.name: kind for kind in (OpenAIAgents, LangGraph, Adk, PydanticAI)}


def compare(kind, places, loop, count, last):
    """One row for whole turns, and one for their storage."""
    drivers = {name: kind(place, loop, last) for name, place in places.items()}
    rounds, each = (7, 1) if count > 100 and last is None else (10, 4)
    prefix = f"{kind.name} {count} {last}"
    if count > 100:
        ids = {name: repeat(prefix) for name in drivers}
        fresh = [prefix]
    else:
        fresh = [f"{prefix} {number}" for number in range(2 * (rounds * each + 1))]
        ids = {name: iter(fresh) for name in drivers}
    for driver in drivers.values():
        for id in fresh:
            driver.seed(id, count)
    for work in ("turn", "storage"):
        calls = {
            name: lambda call=getattr(driver, work), ids=ids[name]: call(next(ids))  # noqa: B008
            for name, driver in drivers.items()
        }
        times = side_by_side(calls, rounds, each)
        loaded = "all" if last is None else f"last {last}"
        ratio = times["theirs"] / times["ours"]
        yield [
            kind.name,
            work,
            loaded,
            count,
            times["theirs"],
            times["ours"],
            ratio,
            times.get("pg"),
        ]


def fill(place, turns, delta=False):
    driver = LangGraph(place, None, None, delta_state() if delta else None)
    for _ in range(turns):
        driver.turn("thread")


def their_size(path, turns, delta):
    from langgraph.checkpoint.sqlite import SqliteSaver

    with closing(connection(path)) as db:
        # Nothing is timed here, and waiting for the disk does not change a file's size.
        db.execute("PRAGMA synchronous = OFF")
        fill(SqliteSaver(db), turns, delta)
    return path.stat().st_size


def disk(folder, turns):
    ours = folder / "disk-ours.db"
    # Its vectors are the size of the default embedder's.
    embedder = HashingEmbedder(dimensions=384)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        theirs = pool.submit(their_size, folder / "disk-theirs.db", turns, False)
        with Store(ours, embedder=embedder) as store:
            fill(store, turns)
        bare = ours.stat().st_size
        with Store(ours, embedder=embedder) as store:
            store.user("ada").memory.catch_up()
        best = their_size(folder / "disk-delta.db", turns, True)
        sizes = {
            "SqliteSaver": theirs.result(),
            "SqliteSaver, with DeltaChannel": best,
            "Checkpointer": bare,
            "Checkpointer, with the search index": ours.stat().st_size,
        }
    return [[name, turns, size / 1e6, best / size] for name, size in sizes.items()]


def main():
    parser = arguments(__doc__)
    parser.add_argument("--only", choices=[*FRAMEWORKS, "disk"], action="append")
    options = parser.parse_args()
    chosen = options.only or [*FRAMEWORKS, "disk"]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        loop = stack.enter_context(asyncio.Runner()).get_loop()
        url = stack.enter_context(durable_schema()) if chosen != ["disk"] else None
        others = {"pg": stack.enter_context(Store(url))} if url else {}
        rows = []
        for kind in (FRAMEWORKS[name] for name in chosen if name in FRAMEWORKS):
            with Store(folder / f"{kind.name} ours.db") as ours:
                places = {"theirs": folder / f"{kind.name}.db", "ours": ours, **others}
                rows += compare(kind, places, loop, 10, None)
                for last in kind.windows:
                    rows += compare(kind, places, loop, 200 if options.quick else 10_000, last)
        if rows:
            header = ["Framework", "Work", "Loaded", "Messages", "Its own store", "Threadkeep"]
            publish("adapters", [*header, "Times faster", "On PostgreSQL"], rows)
        if "disk" in chosen:
            header = ["LangGraph's store", "Turns", "MB", "Times smaller than with DeltaChannel"]
            publish("adapters-disk", header, disk(folder, 50 if options.quick else 1000))


if __name__ == "__main__":
    main()
