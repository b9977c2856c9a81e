"""A turn on a long conversation: sending all of it beside the fastest peers, and a window of it.

The model answers at once, messages have 200 characters, recall is off, and every store is a SQLite
file with synchronous=FULL. Times are medians of turns taken in rotation. "First turn" is the first
in a new process, after imports and opening the store, and "memory" is that process's peak resident
size after 200 turns.
"""

import asyncio
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

from benchmarks.harness import arguments, publish, seconds, side_by_side
from benchmarks.peers import TEXT, OpenAIAgents, chat
from threadkeep import Agent, Message, Store
from threadkeep.testing import FunctionModel


class Cendor:
    """cendor-sdk with its SQLiteSessionStore, which loads and saves a whole session."""

    def __init__(self, path, messages):
        os.environ["CENDOR_TELEMETRY"] = "off"
        from cendor import sdk
        from cendor.core import tokens

        tokens.register("openai", lambda value, model: 1)  # Or it would download a tokenizer.
        response = {
            "choices": [{"message": {"content": TEXT}, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 1, "completion_tokens": 1},
        }
        completions = SimpleNamespace(create=lambda **_: response)
        client = SimpleNamespace(chat=SimpleNamespace(completions=completions))
        self._agent = sdk.Agent(name="a", model="gpt-4o", instructions="Be brief.", client=client)
        self._run, self._store = sdk.run, sdk.SQLiteSessionStore(str(path))
        session = self._store.load("s")
        session.extend(messages)
        self._store.save("s", session)

    def turn(self):
        session = self._store.load("s")
        self._run(self._agent, TEXT, session=session)
        self._store.save("s", session)


def fill(path, count):
    batch = [Message(item["role"], item["content"]) for item in chat(min(count, 50_000))]
    with Store(path, embedder=None) as store:
        for _ in range(count // len(batch)):
            store.session("s").append(*batch)


def turn_of(store, budget, least=1):
    def answer(request):
        assert len(request.messages) >= least
        return TEXT

    agent = Agent(
        FunctionModel(answer), instructions="Be brief.", context_budget=budget, recall=False
    )
    session = store.session("s")
    return lambda: agent.run(TEXT, session=session)


def in_new_process(path, budget, turns):
    """The milliseconds of the first turn, and the peak megabytes."""
    command = [sys.executable, "-m", __spec__.name, "--child", str(path), str(budget), str(turns)]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def child(path, budget, turns):
    with Store(path, embedder=None) as store:
        turn = turn_of(store, int(budget))
        first = seconds(turn)
        for _ in range(int(turns) - 1):
            turn()
    # Linux carries ru_maxrss over from the parent, and this figure it does not.
    status = Path("/proc/self/status")
    if status.exists():
        peak = int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024
    else:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(json.dumps([first * 1000, peak]))


def whole_history(folder, count):
    fill(folder / "all.db", count)
    first = in_new_process(folder / "all.db", 10**7, 1)[0]
    loop = asyncio.new_event_loop()
    agents = OpenAIAgents(folder / "agents.db", loop)
    agents.append(chat(count))
    with Store(folder / "all.db", embedder=None) as store:
        turns = {
            "Threadkeep": turn_of(store, 10**7, least=count),
            "cendor-sdk": Cendor(folder / "cendor.db", chat(count)).turn,
            "openai-agents": agents.turn,
        }
        times = side_by_side(turns, rounds=6, each=4)
    rows = [[name, ms, ms / times["Threadkeep"]] for name, ms in times.items()]
    rows.insert(1, ["Threadkeep, first turn", first, first / times["Threadkeep"]])
    publish("whole_history", [f"Turn that sends {count:,} messages", "ms", "Ratio"], rows)


def windowed(folder, sizes):
    cold = {}
    for size in sizes:
        fill(folder / f"{size}.db", size)
        cold[size] = in_new_process(folder / f"{size}.db", 32_000, 200)
    stores = {size: Store(folder / f"{size}.db", embedder=None) for size in sizes}
    times = side_by_side({size: turn_of(store, 32_000) for size, store in stores.items()}, 20)
    for store in stores.values():
        store.close()
    header = ["Stored messages", "Window() turn, ms", "First turn, ms", "Memory, MB"]
    publish("windowed_history", header, [[size, times[size], *cold[size]] for size in sizes])


def main():
    parser = arguments(__doc__)
    parser.add_argument("--child", nargs=3, help="used by the benchmark itself")
    options = parser.parse_args()
    if options.child:
        child(*options.child)
        return
    with tempfile.TemporaryDirectory() as folder:
        whole_history(Path(folder), 1_000 if options.quick else 10_000)
        windowed(Path(folder), (1_000, 10_000) if options.quick else (1_000, 10_000, 1_000_000))


if __name__ == "__main__":
    main()
