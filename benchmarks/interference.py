"""Two things that must not happen: one user's import slowing another's turn, and an awaitable call
blocking the event loop.

Every default is on, with the local embedder, and the model is `extractive`. One user takes a turn
every 10 ms: alone, then while another thread imports a file of another user's messages, in sessions
of 20, while it indexes their words, for 200 turns while it embeds them, and then alone again. A
turn is timed from when it was due, so the wait for the interpreter counts. The ratio is that of the
worst stage's median.
"""

import asyncio
import contextlib
import itertools
import json
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.harness import arguments, publish
from benchmarks.remarks import remarks
from tests.support import postgres
from threadkeep import Agent, Store
from threadkeep.threads import Cancelled, Task

SAID = remarks(seed=3)
AGENT = Agent("extractive")
GAP = 0.01


def write_chats(path, backlog):
    with path.open("w") as file:
        for number, role in zip(range(backlog), itertools.cycle(("user", "assistant"))):
            line = {"session_id": f"s{number // 20}", "role": role, "content": next(SAID)}
            print(json.dumps(line), file=file)


async def longest_stall(store, busy, backlog):
    work = asyncio.gather(
        busy.session("s0").amessages(),
        busy.memory.asearch(next(SAID), wait=1),
        store.knowledge.aadd_text("\n\n".join(itertools.islice(SAID, backlog // 10))),
        *(AGENT.arun(next(SAID), session=store.session()) for _ in range(5)),
    )
    longest = 0
    while not work.done():
        began = time.perf_counter()
        await asyncio.sleep(0.001)
        longest = max(longest, time.perf_counter() - began - 0.001)
    await work
    return longest * 1000


def measure(url, chats, backlog):
    with Store(url) as store:
        busy, numbers = store.user("ada"), itertools.count()

        def turn():
            """Each user has 100 turns at most, so that no stage has the longer history."""
            session, text = store.user(f"bob{next(numbers) // 100}").session("s"), next(SAID)
            due = time.perf_counter() + GAP
            time.sleep(GAP)
            AGENT.run(text, session=session)
            return (time.perf_counter() - due) * 1000

        def beside(work, most=None):
            job, times = Task(work), [turn()]
            while not job.done and len(times) != most:
                times.append(turn())
            job.cancellation.request()
            with contextlib.suppress(Cancelled):
                job.result()
            return times

        alone = [turn() for _ in range(110)][10:]
        stages = [
            beside(lambda: busy.import_file(chats)),
            beside(lambda: busy.memory.search("invoice", mode="keyword")),
            beside(busy.memory.catch_up, most=200),
        ]
        alone += [turn() for _ in range(100)]
        assert len(list(busy.sessions(limit=None))) == backlog // 20
        stall = asyncio.run(longest_stall(store, busy, backlog))
    usual, medians = statistics.median(alone), [statistics.median(times) for times in stages]
    every = sorted(itertools.chain(*stages))
    return [usual, *medians, max(medians) / usual, every[len(every) * 99 // 100], every[-1], stall]


def main():
    backlog = 2_000 if arguments(__doc__).parse_args().quick else 20_000
    with tempfile.TemporaryDirectory() as name, postgres.server_url(durable=True) as server:
        write_chats(chats := Path(name, "chats.jsonl"), backlog)
        rows = [["SQLite", *measure(Path(name, "store.db"), chats, backlog)]]
        if server is not None:
            with postgres.empty_schema(server) as url:
                rows.append(["PostgreSQL", *measure(url, chats, backlog)])
    header = ["ms", "A turn alone", f"While {backlog:,} messages are imported", "And indexed"]
    later = [
        "And embedded",
        "Ratio",
        "99th percentile",
        "Slowest",
        "Longest stall of the event loop",
    ]
    publish("interference", [*header, *later], rows)


if __name__ == "__main__":
    main()
