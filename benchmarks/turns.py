"""A durable turn, an append and a fork, beside openai-agents and a bare sqlite3 commit.

Every side commits with WAL and synchronous=FULL to the same disk. The model answers at once,
messages have 200 characters, each request carries the last 10 turns, and recall is off.
"""

import asyncio
import sqlite3
import tempfile
from pathlib import Path

from benchmarks.harness import arguments, publish, side_by_side
from benchmarks.peers import TEXT, OpenAIAgents, chat
from tests.support import postgres
from threadkeep import Agent, LastTurns, Message, Store
from threadkeep.testing import FunctionModel

AGENT = Agent(
    FunctionModel(lambda request: TEXT),
    instructions="Be brief.",
    history=LastTurns(10),
    recall=False,
)


async def answer(request):
    return TEXT


ASYNC_AGENT = Agent(
    FunctionModel(answer), instructions="Be brief.", history=LastTurns(10), recall=False
)


def filled(store, size):
    session = store.user("ada").session(f"s{size}")
    session.append(*(Message(item["role"], item["content"]) for item in chat(size)))
    return session


def bare_commit(path):
    connection = sqlite3.connect(path, isolation_level=None)
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("CREATE TABLE log (id INTEGER PRIMARY KEY, session TEXT, body TEXT)")
    connection.execute("CREATE INDEX by_session ON log (session, id)")

    def commit():
        connection.execute("INSERT INTO log (session, body) VALUES ('s', ?)", (TEXT,))

    return commit


def compare(folder, store, remote, rounds):
    loop = asyncio.new_event_loop()
    peer = OpenAIAgents(folder / "peer.db", loop, last=20)
    peer.append(chat(10_000))
    session, commit = filled(store, 10_000), bare_commit(folder / "bare.db")
    message, item = Message("user", TEXT), chat(1)
    # A new WAL file grows, which makes commits slower. All sides are timed past that stage.
    for _ in range(600):
        commit()
        session.append(message)
        peer.append(item)
    turns = {
        "openai-agents": peer.turn,
        "Threadkeep, `run`": lambda: AGENT.run(TEXT, session=session),
        "Threadkeep, `arun`": lambda: loop.run_until_complete(AGENT.arun(TEXT, session=session)),
        "Threadkeep, `arun` with an async model": lambda: loop.run_until_complete(
            ASYNC_AGENT.arun(TEXT, session=session)
        ),
        "Threadkeep, `stream`": lambda: list(AGENT.stream(TEXT, session=session)),
        "Two bare sqlite3 commits": lambda: (commit(), commit()),
    }
    appends = {
        "One bare sqlite3 commit": commit,
        "Threadkeep, `append`": lambda: session.append(message),
        "Threadkeep, `aappend`": lambda: loop.run_until_complete(session.aappend(message)),
        "openai-agents": lambda: peer.append(item),
    }
    if remote is not None:
        far = filled(remote, 10_000)
        turns["Threadkeep on PostgreSQL, `run`"] = lambda: AGENT.run(TEXT, session=far)
        appends["Threadkeep on PostgreSQL, `append`"] = lambda: far.append(message)
    times = side_by_side(turns, rounds)
    rows = [[name, ms, times["openai-agents"] / ms] for name, ms in times.items()]
    publish("turn", ["A turn at 10,000 messages", "ms", "Times faster than openai-agents"], rows)
    times = side_by_side(appends, rounds)
    rows = [[name, ms, ms / times["One bare sqlite3 commit"]] for name, ms in times.items()]
    publish("append", ["Appending one message", "ms", "Times a bare commit"], rows)


def growth(stores, sizes):
    rows = []
    for database, store in stores.items():
        sessions = {size: filled(store, size) for size in sizes}
        forks = side_by_side({size: session.fork for size, session in sessions.items()})
        turns = side_by_side(
            {size: lambda s=s: AGENT.run(TEXT, session=s) for size, s in sessions.items()}, 20, 5
        )
        for name, times in (("Turn", turns), ("Fork", forks)):
            rows.append([f"{name}, {database}", *times.values(), times[sizes[1]] / times[sizes[0]]])
    header = ["", *(f"ms from {size:,} messages" for size in sizes), "Ratio"]
    publish("turn_growth", header, rows)


def main():
    options = arguments(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as name, postgres.durable_schema() as url:
        folder = Path(name)
        stores = {"SQLite": Store(folder / "store.db", embedder=None)}
        if url is not None:
            stores["PostgreSQL"] = Store(url, embedder=None)
        compare(folder, stores["SQLite"], stores.get("PostgreSQL"), 3 if options.quick else 30)
        growth(stores, (10, 1_000 if options.quick else 100_000))
        for store in stores.values():
            store.close()


if __name__ == "__main__":
    main()
