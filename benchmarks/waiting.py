"""2,000 turns of 2,000 users that wait at once for an async model, on both databases.

Recall is on, by keyword. The model answers once all turns have waited for longer than a lease. A
worker in another process looks for lapsed leases throughout. Each case has a process of its own.
The exit status is 1 if one has more than 64 threads, an error or a lost lease.
"""

import asyncio
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import arguments, publish
from tests.support import crowds, postgres
from threadkeep import Agent, Store
from threadkeep.testing import FunctionModel

FORK = multiprocessing.get_context("fork")
CASES = {
    "`arun`": (crowds.by_arun, 0),
    "`arun`, beside a worker in its process": (crowds.by_arun, 32),
    "`astream`": (crowds.by_astream, 0),
    "`asubmit`, then `await_`": (crowds.by_asubmit, 0),
}


def measure(url, case, count, lease):
    take_turn, workers = CASES[case]
    with Store(url, embedder=None, lease_seconds=lease) as store:
        Agent(FunctionModel(lambda _: "Hi.")).run("Hello", session=store.user("warm-up").session())
        turns = crowds.wait_together(store, take_turn, count, 1.2 * lease, workers=workers)
        return asyncio.run(turns)


def work(url):
    Agent(FunctionModel(lambda _: "Taken over."), store=Store(url, embedder=None)).work()


@contextmanager
def sqlite_file():
    with tempfile.TemporaryDirectory() as folder:
        yield str(Path(folder) / "store.db")


def main():
    count, lease = (200, 2) if arguments(__doc__).parse_args().quick else (2_000, 10)
    rows = []
    with postgres.server_url(durable=True) as server:
        databases = {"SQLite": sqlite_file}
        if server is not None:
            databases["PostgreSQL"] = lambda: postgres.empty_schema(server)
        for database, empty in databases.items():
            for case in CASES:
                with empty() as url, ProcessPoolExecutor(1, FORK) as process:
                    (worker := FORK.Process(target=work, args=(url,), daemon=True)).start()
                    try:
                        crowd = process.submit(measure, url, case, count, lease).result()
                    finally:
                        worker.kill()
                        worker.join()
                counts = [crowd.threads, crowd.errors, crowd.lost_leases]
                rows.append([case, database, *counts, crowd.stall * 1000])
                print(*rows[-1], flush=True)
    header = ["Threads", "Errors", "Lost leases", "Longest stall of the loop, ms"]
    publish("waiting", [f"{count:,} waiting turns", "Database", *header], rows)
    sys.exit(any(threads > 64 or errors or lost for _, _, threads, errors, lost, _ in rows))


if __name__ == "__main__":
    main()
