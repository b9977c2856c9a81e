"""How the cost of a call grows with the data around it, on both databases.

Each call is timed through the public API at a size and at ten times that size, with durable
commits and no embedder. A row gives the median at each size and their ratio: 1 is right for a call
that touches the same data at both, and 10 for one whose job is ten times as large.

Sessions and users are made with the importer, which is quicker than one commit each. Each user
has two sessions of ten messages; those that are erased also have a search index, state, a fact and
an artifact. "First erasure" is the one after a store is opened, when SQLite's file is looked
through once. An artifact moves in a process of its own, whose peak memory is given above what it
held before. PostgreSQL runs on loopback.
"""

import json
import random
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path

from benchmarks.harness import arguments, publish, seconds
from tests.support import postgres
from threadkeep import Message, Store
from threadkeep.db.backup import refresh_statistics

TEXT = "The export timed out again after the pool was resized, so we tried a smaller batch. " * 2
SIZES = {"sessions": 100_000, "forks": 1_000, "users": 10_000, "artifact": 1_024}


def median_ms(call, times=15):
    return statistics.median(seconds(call) for _ in range(times)) * 1000


def load(store, folder, conversations):
    path = folder / "load.jsonl"
    with path.open("w") as file:
        for user, id, length in conversations:
            messages = [{"role": "user", "content": f"{n} {TEXT}"} for n in range(length)]
            print(json.dumps({"user_id": user, "id": id, "messages": messages}), file=file)
    store.import_file(path)
    refresh_statistics(store._resources.db)  # As a server's autovacuum soon would.


def sessions(url, folder, sizes):
    with Store(url, embedder=None) as store:
        for before, size in zip([0, *sizes], sizes, strict=False):
            load(store, folder, ((f"u{n % 100}", f"s{n}", 1) for n in range(before, size)))
            middle = store.sessions(limit=size // 2).next
            yield {
                "List the first 50 sessions": median_ms(lambda: store.sessions(limit=50)),
                "List 50 from the middle": median_ms(
                    lambda at=middle: store.sessions(limit=50, after=at)
                ),
                "List 50 of one user": median_ms(lambda: store.user("u7").sessions(limit=50)),
                "List 50 archived (there are none)": median_ms(
                    lambda: store.sessions(limit=50, archived=True)
                ),
                "List all sessions": median_ms(store.sessions, 3),
            }


def forks(url, folder, sizes):
    with Store(url, embedder=None) as store:
        for size in sizes:
            yield fork_chain(store.user(f"chain of {size}"), size)


def fork_chain(user, size):
    chain = [user.session()]
    for _ in range(size):
        chain[-1].append(Message("user", TEXT), Message("assistant", TEXT))
        chain.append(chain[-1].fork())
    user.memory.catch_up()
    tip, made = chain[-1], []
    return {
        "Read the tip's last 10 messages": median_ms(lambda: tip.messages(10)),
        "Read all the tip's messages": median_ms(tip.messages, 5),
        "Fork the tip": median_ms(lambda: made.append(tip.fork())),
        "Fork the tip at its first message": median_ms(lambda: tip.fork(at=1)),
        "Delete a fork of the tip": median_ms(lambda: made.pop().delete()),
        "Delete a session in the middle": median_ms(lambda: chain.pop(len(chain) // 2).delete(), 5),
        "Erase the whole chain": median_ms(user.erase, 1),
    }


def users(url, folder, sizes):
    chosen = random.Random(1)
    for before, size in zip([0, *sizes], sizes, strict=False):
        with Store(url, embedder=None) as store:
            load(store, folder, ((f"u{n}", id, 10) for id in "ab" for n in range(before, size)))
            ids = [f"u{n}" for n in chosen.sample(range(before, size), 22)]
            for user in map(store.user, ids):
                user.state["plan"] = "free"
                user.memory.add(TEXT)
                user.artifacts.save("notes.txt", TEXT)
                user.memory.catch_up()
        with Store(url, embedder=None) as store:
            yield user_calls(store, ids, folder)


def user_calls(store, ids, folder):
    return {
        "First erasure of a user": median_ms(lambda: store.user(ids.pop()).erase(), 1),
        "Erase one user": median_ms(lambda: store.user(ids.pop()).erase(), 10),
        "Export one user": median_ms(lambda: store.user(ids[0]).export(folder / "user.zip"), 5),
        "Delete one session": median_ms(lambda: store.user(ids.pop()).session("a").delete(), 10),
        "List 50 users": median_ms(lambda: store.users(limit=50)),
    }


def artifact(url, folder, sizes):
    for size in sizes:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            yield pool.submit(move_artifact, url, size).result()


def move_artifact(url, megabytes):
    block = random.Random(1).randbytes(2**20)
    with Store(url, embedder=None) as store:
        files = store.artifacts
        files.save("warm", b"up")
        before = peak_megabytes()
        source = (block for _ in range(megabytes))
        return {
            "Save an artifact": median_ms(lambda: files.save("a", source), 1),
            "Stream it out": median_ms(lambda: sum(map(len, files.stream("a"))), 1),
            "Delete it": median_ms(lambda: files.delete("a"), 1),
            "Peak memory of all three, MB": peak_megabytes() - before,
        }


def peak_megabytes():
    """From /proc, because `getrusage` carries a parent's peak over to its child."""
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024


def main():
    parser = arguments(__doc__)
    parser.add_argument("--only", choices=SIZES, action="append", help="run just this part")
    options = parser.parse_args()
    rows = []
    with postgres.server_url(durable=True) as server:
        for part in options.only or SIZES:
            large = SIZES[part] // (4 if options.quick else 1)
            sizes, unit = [large // 10, large], "MB" if part == "artifact" else part
            measured = []
            for on_server in (False, True):
                with database(server, on_server) as (url, folder):
                    measured.append(list(globals()[part](url, folder, sizes)) if url else None)
            for call in measured[0][0]:
                row = [call, f"{sizes[0]:,} and {sizes[1]:,} {unit}"]
                for results in measured:
                    small, big = (result[call] for result in results) if results else (None, None)
                    row += [small, big, big / small if small else None]
                rows.append(row)
    columns = [
        f"{db}{what}"
        for db in ("SQLite", "PostgreSQL")
        for what in (" small, ms", " large, ms", " ratio")
    ]
    publish("growth", ["Call", "Sizes", *columns], rows)


@contextmanager
def database(server, on_server):
    with tempfile.TemporaryDirectory() as folder:
        if on_server and server:
            with postgres.empty_schema(server) as url:
                yield url, Path(folder)
        else:
            yield None if on_server else f"{folder}/store.db", Path(folder)


if __name__ == "__main__":
    main()
