"""Two `threadkeep serve` processes on one PostgreSQL take 200 conversations at once.

Each conversation is a user with their own token, who sends a turn as soon as the last is answered,
over loopback. The model sleeps for 200 ms, and PostgreSQL waits for the disk. Clients, servers and
the database share the machine's cores. In a "killed" row, one server gets SIGKILL after a third of
the turns, and its clients retry at the other with the same Idempotency-Key. A turn that the dead
server held waits out its lease of 10 s. Latency runs from a turn's first attempt to its reply.

Afterwards every transcript is compared with what was sent and answered. Any difference fails it.
"""

import http.client
import json
import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from benchmarks import harness
from tests.support.postgres import durable_schema
from tests.support.serving import serve_command
from threadkeep import Store

SECONDS = 180
MODEL = """
import time
from threadkeep.testing import FunctionModel
slow = FunctionModel(lambda request: time.sleep(0.2) or f"Noted: {request.question}")
"""
SETUPS = {
    "no recall": 'embedder = "none"\n[agents.a]\nmodel = "import:model:slow"\nrecall = false\n',
    "recall, local embedder": '[agents.a]\nmodel = "import:model:slow"\n',
}
TOPICS = ["my invoice", "the export job", "a password reset", "our audit logs", "the API limits"]


class Load:
    def __init__(self, hosts, turns):
        self.hosts, self.turns = hosts, turns
        self.latencies, self.retried = [], set()
        self.deadline = time.monotonic() + SECONDS

    def converse(self, number, token):
        """Send one user's turns, and return the transcript that they must have."""
        server, transcript = number, []
        connection = self.connect(server)
        for turn in range(self.turns):
            text = f"Question {turn} from customer {number}: what about {TOPICS[turn % 5]}?"
            began = time.monotonic()
            while (reply := self.post(connection, token, text, f"turn-{turn}")) is None:
                self.retried.add((number, turn))
                connection.close()
                connection = self.connect(server := server + 1)
                time.sleep(0.05)
            assert reply["text"] == f"Noted: {text}", reply
            self.latencies.append(time.monotonic() - began)
            transcript += [text, reply["text"]]
        connection.close()
        return transcript

    def connect(self, server):
        return http.client.HTTPConnection(self.hosts[server % 2], timeout=SECONDS)

    def post(self, connection, token, text, key):
        if time.monotonic() > self.deadline:
            raise TimeoutError(f"The conversations did not end within {SECONDS} s.")
        body = json.dumps({"message": text, "session_id": "chat"}).encode()
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        try:
            connection.request("POST", "/api/chat", body, headers | {"Idempotency-Key": key})
            response = connection.getresponse()
            reply = json.loads(response.read())
        except (OSError, http.client.HTTPException):
            return None
        assert response.status == 200, reply
        return reply


def differences(store, transcripts):
    """How many messages were lost, and how many doubled."""
    lost = doubled = 0
    for n, transcript in enumerate(transcripts):
        stored = [message.text for message in store.user(f"u{n}").session("chat").messages()]
        lost += (Counter(transcript) - Counter(stored)).total()
        doubled += (Counter(stored) - Counter(transcript)).total()
        assert stored == transcript or lost or doubled, "A transcript is out of order."
    assert not store.runs.list(unfinished=True)
    return lost, doubled


def measure(url, setup, kill, conversations, turns):
    app = f"{setup} {kill}"
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "model.py").write_text(MODEL)
        (folder / "agent.toml").write_text(SETUPS[setup])
        store = stack.enter_context(Store(url, app=app, embedder=None))
        tokens = [store.tokens.create(f"u{n}").secret for n in range(conversations + 2)]
        servers = [
            stack.enter_context(serve_command("--db", url, "--app", app, cwd=folder))
            for _ in range(2)
        ]
        hosts = [printed["url"].removeprefix("http://") for _, printed in servers]
        for n in (conversations, conversations + 1):  # Each server loads what it needs.
            Load(hosts, 2).converse(n, tokens[n])

        load, began = Load(hosts, turns), time.monotonic()
        with ThreadPoolExecutor(conversations) as pool:
            talks = [pool.submit(load.converse, n, tokens[n]) for n in range(conversations)]
            if kill:
                while len(load.latencies) < conversations * turns // 3:
                    assert time.monotonic() < load.deadline
                    time.sleep(0.01)
                servers[0][0].kill()
            transcripts = [talk.result() for talk in talks]
        seconds = time.monotonic() - began
        faults = differences(store, transcripts)
    cuts, total = statistics.quantiles(load.latencies, n=100), len(load.latencies)
    timings = [total / seconds, cuts[49] * 1000, cuts[98] * 1000]
    return [setup, "one killed" if kill else "both up", total, *timings, len(load.retried), *faults]


def main():
    options = harness.arguments(__doc__).parse_args()
    conversations, turns = (20, 3) if options.quick else (200, 8)
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1] / "src")
    with durable_schema() as url:
        if url is None:
            sys.exit("This benchmark needs PostgreSQL.")
        rows = [
            measure(url, setup, kill, conversations, turns)
            for setup in SETUPS
            for kill in (False, True)
        ]
    header = ["Agent", "Servers", "Turns", "Turns a second", "p50 ms", "p99 ms"]
    harness.publish("serving", [*header, "Turns retried", "Lost", "Doubled"], rows)
    if any(row[-1] or row[-2] for row in rows):
        sys.exit("Messages were lost or doubled.")


if __name__ == "__main__":
    main()
