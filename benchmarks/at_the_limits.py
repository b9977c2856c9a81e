"""Each limit of the store, tried at its value and just past it, under a cap on memory and time.

Each case is a new process on a SQLite file, with 4 GB of address space and 120 s of processor time.
At the limit the call must succeed, and past it raise `LimitError`. The limits of documents, imports
and the server have tests of their own.
"""

import multiprocessing
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import reduce
from pathlib import Path

from benchmarks.harness import arguments, publish, seconds
from threadkeep import Agent, LimitError, Message, Store, limits

# What JSON and the stored form add around a text.
FRAMING = 100


def nested(depth):
    return reduce(lambda inner, _: [inner], range(depth), 0)


def pins(user, count):
    session = user.session()
    session.append(*[Message("user", "x")] * count)
    for position in range(1, count + 1):
        session.pin(position)


def queue(user, count):
    agent, session = Agent("extractive"), user.session()
    for _ in range(count + 1):  # The first does not wait.
        agent.submit("x", session=session, start=False)


def search(user, count):
    user.session().append(*(Message("user", f"export {n}") for n in range(count)))
    assert len(user.memory.search("export", count)) == count


def big_message(user, size):
    session = user.session()
    session.append(Message("user", ("word " * (size // 5))[: size - FRAMING]))
    Agent("extractive").run("Which word?", session=session)


CASES = {
    "ID_BYTES": lambda user, n: user.session("x" * n).append(Message("user", "x")),
    "JSON_DEPTH": lambda user, n: user.state.set("key", nested(n)),
    "METADATA_BYTES": lambda user, n: user.session().update_metadata({"k": "x" * (n - FRAMING)}),
    "STATE_VALUE_BYTES": lambda user, n: user.state.set("key", "x" * (n - FRAMING)),
    "MESSAGE_BYTES": big_message,
    "MESSAGES_PER_APPEND": lambda user, n: user.session().append(*[Message("user", "x")] * n),
    "PINS_PER_SESSION": pins,
    "QUEUED_TURNS": queue,
    "FACT_CHARACTERS": lambda user, n: user.memory.add(("word " * n)[: n - 1] + "."),
    "SEARCH_RESULTS": search,
}


def attempt(name):
    resource.setrlimit(resource.RLIMIT_AS, (4 * limits.GB,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
    limit = getattr(limits, name)

    def refused():
        try:
            CASES[name](user, limit + (2 * FRAMING if limit >= limits.MB else 1))
        except LimitError:
            return
        raise AssertionError(f"{name} was not enforced")

    with tempfile.TemporaryDirectory() as folder, Store(Path(folder, "db"), embedder=None) as store:
        user = store.user("ada")
        at, past = seconds(lambda: CASES[name](user, limit)), seconds(refused)
    return [
        f"`{name}`",
        at * 1000,
        past * 1000,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
    ]


def main():
    arguments(__doc__).parse_args()
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        rows = list(pool.map(attempt, CASES))
    publish("limits", ["Limit", "At it, ms", "Until refused, ms", "Peak memory, MB"], rows)


if __name__ == "__main__":
    main()
