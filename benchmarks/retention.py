"""Expires 1,000,000 messages while another user takes turns.

The store has 2,000 users with 10 sessions of 50 old messages, all in the keyword index. A tenth
of the sessions also have new messages. The other user's agent has default settings but for the
embedder, and a model that answers at once. It takes a turn every 20 ms, on a thread of the process
that expires, so the two share the interpreter as well as the database. Its turns must stay within
3 times their idle time. `--quick` expires 20,000 messages, and `--postgres` uses PostgreSQL.
"""

import multiprocessing
import os
import random
import shutil
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from inspect import getsource
from itertools import product
from pathlib import Path

from benchmarks import harness
from benchmarks.memory_search import turn_form
from tests.support import postgres
from threadkeep import Agent, Message, Store
from threadkeep.testing import FunctionModel

SESSIONS, MESSAGES, IDLE_TURNS = 10, 50, 300
ROLES = ("user", "assistant")
WORDS = ["".join(letters) for letters in product("bdgkmprst", "aeiou", "bdgkmprst", "aeiou")]
AGENT = Agent(FunctionModel(lambda request: "Noted."))


def fill(url, numbers):
    rng, then = random.Random(numbers.start), datetime.now(UTC) - timedelta(days=100)
    with Store(url, embedder=None) as store:
        for number in numbers:
            user = store.user(f"user{number}")
            for session in range(SESSIONS):
                texts = (f"zqexpired {' '.join(rng.choices(WORDS, k=12))}" for _ in range(MESSAGES))
                old = [Message(ROLES[n % 2], text, at=then) for n, text in enumerate(texts)]
                new = [Message(role, "Still here.") for role in ROLES] * (not session)
                user.session(f"s{session}").append(*old, *new)
            user.memory.catch_up()


def fill_all(url, users):
    Store(url, embedder=None).close()
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(fill, [url] * 2, [range(0, users, 2), range(1, users, 2)]))


def filled_file(users):
    """It is kept for a month at most, so that its new messages are still new."""
    inputs = turn_form(" ".join(WORDS[:12])), getsource(fill), f"{datetime.now(UTC):%Y-%m}"
    folder = harness.cached_folder(f"retention-{users}", harness.PACKAGE / "db/migrations", *inputs)
    if not (path := folder / "store.db").exists():
        with tempfile.TemporaryDirectory() as scratch:
            fill_all(Path(scratch, "db"), users)
            Store(Path(scratch, "db"), embedder=None).close()  # The last to close empties the WAL.
            shutil.move(Path(scratch, "db"), path)
    return path


def turns(store, name, more):
    """The milliseconds of each turn. Every 100 are a new user's, so that their history is alike."""
    times = []
    while more(len(times)):
        session = store.user(f"{name}{len(times) // 100}").session("s")
        question = f"Where is order {len(times)}?"
        times.append(1000 * harness.seconds(lambda: AGENT.run(question, session=session)))  # noqa: B023
        time.sleep(0.02)
    return times


def summary(times):
    ordered = sorted(times)
    percentiles = [ordered[int(len(ordered) * share)] for share in (0.5, 0.95, 0.99)]
    return [statistics.mean(times), *percentiles, ordered[-1]]


def main():
    parser = harness.arguments(__doc__)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--users", type=int, help="each has 500 old messages")
    options = parser.parse_args()
    users = options.users or (40 if options.quick else 2_000)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if options.postgres:
            fill_all(url := stack.enter_context(postgres.durable_schema()), users)
        else:
            url = shutil.copy(filled_file(users), folder)
            os.sync()
        store = stack.enter_context(Store(url, embedder=None))
        turns(store, "warm", lambda count: count < 20)
        idle = turns(store, "idle", lambda count: count < IDLE_TURNS)
        reports, began = [], time.perf_counter()
        expiry = threading.Thread(target=lambda: reports.append(store.expire(timedelta(days=90))))
        expiry.start()
        beside = turns(store, "busy", lambda _: expiry.is_alive())
        seconds = time.perf_counter() - began
        left = sum(path.read_bytes().count(b"zqexpired") for path in folder.iterdir())
    expired = reports[0].messages
    ratios = [busy / calm for busy, calm in zip(summary(beside), summary(idle), strict=True)]
    harness.publish(
        "retention" + "_postgres" * options.postgres,
        ["Another user's turn", "Mean", "Median", "95%", "99%", "Longest"],
        [
            ["Idle, ms", *summary(idle)],
            [f"While {expired:,} messages expire in {seconds:.0f} s, ms", *summary(beside)],
            ["Ratio", *ratios],
        ],
    )
    if left or expired != users * SESSIONS * MESSAGES:
        sys.exit(f"{expired:,} messages expired, and {left:,} words are in the files.")
    if max(ratios[:2]) > 3:
        sys.exit("Turns took over 3 times as long.")


if __name__ == "__main__":
    main()
