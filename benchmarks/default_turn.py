"""A turn with every default on, beside the first release and a peer, and the time to start.

Beside the first release, each runs in a process of its own, and they take each turn of a real chat
one after the other. Three users of the `questions` set each have 30 past conversations. The model
answers at once with the recorded reply. The time is a turn's, less that in which the embedder was
at work. It includes the two commits' waits for the disk. A second table has the whole turn, since
the releases do not embed the same texts.

The peer is openai-agents with mem0. Both sides hold 10,000 memories of one user, embed with the
same local model, and talk to a model that answers at once. Threadkeep's turn recalls, and its
messages become memories. The peer's turn is a mem0 search, an openai-agents turn with the last 20
messages, and a mem0 add of the two messages with `infer=False`. mem0 runs without its keyword
extras, so as plain vector search, on Qdrant's in-process mode, which is much slower than a Qdrant
server at this size. Every question is new, so no embedding comes from a cache.

Imports and first turns are timed in new processes, with cached bytecode.
"""

import asyncio
import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import live_chat
from benchmarks.baselines import open_mem0
from benchmarks.harness import ROOT, arguments, publish, side_by_side
from benchmarks.peers import OpenAIAgents
from benchmarks.remarks import remarks
from threadkeep import Agent, Message, Store
from threadkeep.testing import FunctionModel

FIRST_RELEASE = "aa0f5b9"


def releases(folder):
    """The environment in which each release runs. The first is taken from the git history."""
    found = {"now": ROOT}
    git = subprocess.run(["git", "archive", FIRST_RELEASE, "src"], cwd=ROOT, capture_output=True)
    if git.returncode:
        print(f"Skipped the first release: this copy's history does not have {FIRST_RELEASE}.")
    else:
        subprocess.run(["tar", "-x", "-C", folder], input=git.stdout, check=True)
        found["first"] = folder
    compiled = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "compiled")}
    return {
        name: os.environ
        | compiled
        | {"PYTHONPATH": os.pathsep.join(map(str, (root / "src", ROOT)))}
        for name, root in found.items()
    }


@contextlib.contextmanager
def chatting(path, environment):
    """Gives a function that sends `live_chat` a line, and returns its two times."""
    command, pipe = [sys.executable, "-m", "benchmarks.live_chat", path], subprocess.PIPE
    with subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True) as child:

        def send(*line):
            print(json.dumps(line), file=child.stdin, flush=True)
            return [float(ms) for ms in child.stdout.readline().split()]

        yield send


def beside_the_first_release(folder, environments, chats, length):
    cases = {
        f"One conversation of {length} turns": (lambda number: "long", True),
        "A new conversation every few turns": (str, True),
        "Recall off": (lambda number: "long", False),
    }
    above, whole = [], []
    with contextlib.ExitStack() as stack:
        now, first = sides = [
            stack.enter_context(chatting(folder / f"{name}.db", environments[name]))
            for name in ("now", "first")
        ]
        for case, (session_of, recall) in cases.items():
            times = {send: [] for send in sides}
            for number, chat in enumerate(chats):
                user, turns = f"{case} {number}", live_chat.exchanges(chat[live_chat.PAST :])
                for send in sides if recall else ():
                    send("load", user, *chat[: live_chat.PAST])
                for conversation, *exchange in turns[:length]:
                    for send in sides:
                        line = ("turn", user, session_of(conversation), *exchange, recall)
                        times[send].append(send(*line))
            for part, rows in enumerate((above, whole)):
                rows.append([case])
                for average in (statistics.median, statistics.fmean):
                    # The very first turn loads the program.
                    old, new = (average(t[part] for t in times[send][1:]) for send in (first, now))
                    rows[-1] += [old, new, new / old]
    header = ["0.1.0, ms", "Now, ms", "Ratio", "0.1.0, mean", "Now, mean", "Ratio of means"]
    publish("above_embedding", ["A real chat's turn above its embedding calls", *header], above)
    publish("with_embedding", ["The whole turn", *header], whole[:2])


def turns(folder, size, rounds):
    embedder, said = live_chat.TimedEmbedder(), remarks(seed=1)
    embedder.loading = True
    memories = list(itertools.islice(said, size))
    store = Store(folder / "store.db", embedder=embedder)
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
    embedder.loading = False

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


def start_up(runs, rounds):
    """The median milliseconds of each (line, environment), after one run that compiles it."""
    samples = [[] for _ in runs]
    for _ in range(rounds + 1):
        for (line, environment), times in zip(runs, samples, strict=True):
            script = f"from time import perf_counter as t; a = t(); {line}; print(t() - a)"
            with tempfile.TemporaryDirectory() as folder:
                command = [sys.executable, "-c", script]
                output = subprocess.check_output(command, env=environment, cwd=folder)
            times.append(float(output) * 1000)
    return [statistics.median(times[1:]) for times in samples]


def imports(environments, rounds):
    lines = [
        "from cendor.sdk import Agent, run, SQLiteSessionStore",
        "from threadkeep import Agent, Store",
        "from agents import Agent, Runner, SQLiteSession",
    ]
    medians = start_up([(line, environments["now"]) for line in lines], rounds)
    rows = [[f"`{line}`", ms, medians[0] / ms] for line, ms in zip(lines, medians, strict=True)]
    publish("import", ["Import", "ms", "Times faster than cendor-sdk"], rows)
    line = f"{lines[1]}; Agent('extractive').run('Hi', session=Store('s.db').user('a').session())"
    medians = start_up([(line, environment) for environment in environments.values()], rounds)
    rows = list(zip(("Now", "0.1.0"), medians, strict=False))
    publish("first_turn", ["The import, a new store and its first turn", "ms"], rows)


def main():
    options = arguments(__doc__).parse_args()
    quick = options.quick
    with tempfile.TemporaryDirectory() as name:
        environments = releases(folder := Path(name))
        if not (chats := live_chat.real_chats(options.data, 1 if quick else 3)):
            print("Skipped the real chats: --data has no `questions` set.")
        elif "first" in environments:
            beside_the_first_release(folder, environments, chats, 12 if quick else 60)
        turns(folder, 500 if quick else 10_000, 2 if quick else 6)
        imports(environments, 2 if quick else 7)


if __name__ == "__main__":
    main()
