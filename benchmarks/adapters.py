"""Each adapter beside its framework's own SQLite store, and on PostgreSQL.

A turn runs the framework's real runner with a model that answers at once, on 10 or 10,000 stored
messages of 200 characters, and loads the last 20 of them or all. "In storage alone" compares
the same loads and saves without the runner. Figures are medians in milliseconds, taken in turns.
At 10 messages, each sample has a conversation of its own. Store and session objects are kept
between turns, as is our OpenAI Agents session's copy of the history.

Every store commits with WAL and synchronous=FULL, and PostgreSQL with fsync. ADK's file is put in
WAL mode and kept open, and pydantic-ai's store (from pydantic-ai-harness) gets one lasting
connection: their fastest durable settings. LangGraph runs with its usual `MessagesState`, and with
its `DeltaChannel`, which is meant for long threads.
"""

import asyncio
import tempfile
from contextlib import ExitStack
from itertools import repeat
from pathlib import Path

from benchmarks.frameworks import Adk, DeltaLangGraph, LangGraph, OpenAIAgents, PydanticAI
from benchmarks.harness import arguments, publish, side_by_side
from tests.support.postgres import durable_schema
from threadkeep import Store

FRAMEWORKS = {
    kind.name: kind for kind in (OpenAIAgents, LangGraph, DeltaLangGraph, Adk, PydanticAI)
}


def compare(kind, places, loop, count, last):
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

    def timed(work, names):
        calls = {
            name: lambda name=name: getattr(drivers[name], work)(next(ids[name])) for name in names
        }
        times = side_by_side(calls, rounds, each)
        return times, times["theirs"] / times["ours"]

    turn, faster = timed("turn", drivers)
    in_storage = kind.storage and timed("storage", ("theirs", "ours"))[1]
    case = [kind.name, "all" if last is None else f"last {last}", count]
    return [*case, turn["theirs"], turn["ours"], faster, in_storage, turn.get("pg")]


def main():
    parser = arguments(__doc__)
    parser.add_argument("--only", choices=FRAMEWORKS, action="append")
    options, rows = parser.parse_args(), []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        loop = stack.enter_context(asyncio.Runner()).get_loop()
        url = stack.enter_context(durable_schema())
        others = {"pg": stack.enter_context(Store(url))} if url else {}
        for kind in (FRAMEWORKS[name] for name in options.only or FRAMEWORKS):
            with Store(folder / f"{kind.name} ours.db") as ours:
                places = {"theirs": folder / f"{kind.name}.db", "ours": ours, **others}
                rows.append(compare(kind, places, loop, 10, None))
                for last in kind.windows:
                    rows.append(compare(kind, places, loop, 200 if options.quick else 10_000, last))
    header = ["Framework", "Loaded", "Messages", "Its own store, ms", "Threadkeep, ms"]
    publish("adapters", [*header, "Times faster", "In storage alone", "On PostgreSQL, ms"], rows)


if __name__ == "__main__":
    main()
