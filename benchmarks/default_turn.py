"""A turn with every default on, beside openai-agents with mem0, and the time to import.

Both sides hold 10,000 memories of one user, embed with the same local model, and talk to a model
that answers at once. Threadkeep's turn recalls, and its messages become memories. The peer's turn
is a mem0 search, an openai-agents turn with the last 20 messages, and a mem0 add of the two
messages with `infer=False`. mem0 runs without its keyword extras, so as plain vector search, on
Qdrant's in-process mode, which is much slower than a Qdrant server at this size. Every question
is new, so no embedding comes from a cache.

Imports are timed in new processes, with cached bytecode.
"""

import asyncio
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.baselines import open_mem0
from benchmarks.harness import arguments, publish, side_by_side
from benchmarks.peers import OpenAIAgents
from benchmarks.remarks import remarks
from threadkeep import Agent, LocalEmbedder, Message, Store
from threadkeep.testing import FunctionModel


def turns(folder, size, rounds):
    embedder, said = LocalEmbedder(), remarks(seed=1)
    memories = list(itertools.islice(said, size))
    store = Store(folder / "store.db")
    user = store.user("ada")
    for start in range(0, size, 20):
        roles = itertools.cycle(("user", "assistant"))
        user.session().append(*map(Message, roles, memories[start : start + 20]))
    user.memory.catch_up()
    agent, session, found = Agent(FunctionModel(lambda request: next(said))), user.session(), []

    loop = asyncio.new_event_loop()
    peer, memory = OpenAIAgents(folder / "peer.db", loop, last=20), open_mem0(embedder, folder)
    for start in range(0, size, 100):
        batch = [{"role": "user", "content": text} for text in memories[start : start + 100]]
        memory.add(batch, user_id="ada", infer=False)

    def peer_turn():
        question = next(said)
        hits = memory.search(question, filters={"user_id": "ada"}, top_k=8)["results"]
        peer.turn("\n".join([*(hit["memory"] for hit in hits), question]))
        pair = [{"role": "user", "content": question}, {"role": "assistant", "content": next(said)}]
        memory.add(pair, user_id="ada", infer=False)

    def arun():
        loop.run_until_complete(agent.arun(next(said), session=session))

    calls = {
        "openai-agents with mem0, vectors only": peer_turn,
        "Threadkeep, `run`": lambda: found.append(agent.run(next(said), session=session).sources),
        "Threadkeep, `arun`": arun,
        "Embedding two texts alone": lambda: embedder.embed([next(said), next(said)]),
    }
    times = side_by_side(calls, rounds, each=10)
    assert any(found), "nothing was ever recalled"
    rows = [
        [name, ms, times["openai-agents with mem0, vectors only"] / ms]
        for name, ms in times.items()
    ]
    publish(
        "default_turn", [f"A turn with recall over {size:,} memories", "ms", "Times faster"], rows
    )
    store.close()


def imports(folder, rounds):
    lines = [
        "from cendor.sdk import Agent, run, SQLiteSessionStore",
        "from threadkeep import Agent, Store",
        "from agents import Agent, Runner, SQLiteSession",
    ]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder)}
    samples = {line: [] for line in lines}
    for _ in range(rounds + 1):
        for line, times in samples.items():
            script = f"from time import perf_counter as t; a = t(); {line}; print(t() - a)"
            command = [sys.executable, "-c", script]
            times.append(float(subprocess.check_output(command, env=environment)) * 1000)
    medians = {line: statistics.median(times[1:]) for line, times in samples.items()}
    rows = [[f"`{line}`", ms, medians[lines[0]] / ms] for line, ms in medians.items()]
    publish("import", ["Import", "ms", "Times faster than cendor-sdk"], rows)


def main():
    quick = arguments(__doc__).parse_args().quick
    with tempfile.TemporaryDirectory() as name:
        turns(Path(name), 500 if quick else 10_000, 2 if quick else 10)
        imports(Path(name), 2 if quick else 11)


if __name__ == "__main__":
    main()
