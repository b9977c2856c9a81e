"""A turn through /v1/chat/completions, against the same turn through /api/chat.

One `threadkeep serve` on loopback, with SQLite and a model that answers at once, so only the
server's own work is timed. Each conversation is first brought to its length by real turns, and
then takes timed ones. The two ways take turns. Request bodies are encoded beforehand.
"Reading" is what the long request costs beyond a short one when it is sent, parsed and then
refused for its `n`.
"""

import http.client
import json
import os
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks import harness
from tests.support.serving import serve_command
from threadkeep import Store

MODEL = """
from threadkeep.testing import FunctionModel
quick = FunctionModel(lambda request: f"Noted: {request.question} " + "And so on. " * 20)
"""
SETUPS = {
    "no recall": 'embedder = "none"\n[agents.a]\nmodel = "import:model:quick"\nrecall = false\n',
    "recall, local embedder": '[agents.a]\nmodel = "import:model:quick"\n',
}
TOPICS = ["my invoice", "the export job", "a password reset", "our audit logs", "the API limits"]
TIMED = 5


class Client:
    """One user's conversation, through a backend. A user's own token would be paced."""

    def __init__(self, connection, token, user):
        self._connection, self._user, self.history = connection, user, []
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def post(self, path, body, status=200):
        data, began = json.dumps(body | {"user": self._user}).encode(), time.perf_counter()
        self._connection.request("POST", path, data, self._headers)
        response = self._connection.getresponse()
        answer, took = response.read(), time.perf_counter() - began
        assert response.status == status, answer
        return json.loads(answer), 1000 * took

    def chat(self, text):
        return self.post("/api/chat", {"message": text, "session_id": "s"})[1]

    def complete(self, text):
        self.history.append({"role": "user", "content": text})
        answer, took = self.post("/v1/chat/completions", {"messages": self.history})
        self.history.append(answer["choices"][0]["message"])
        return took

    def reading(self):
        long, short = (
            self.post("/v1/chat/completions", {"messages": messages, "n": 2}, 400)[1]
            for messages in (self.history, self.history[:1])
        )
        return long - short


def measure(connection, store, length, conversations, timed):
    samples, token = [], store.tokens.create(admin=True).secret
    for n in range(conversations):
        users = [f"{way} {length} {n}" for way in ("chat", "endpoint")]
        ours, theirs = (Client(connection, token, user) for user in users)
        for turn in range(length // 2 + timed):
            text = f"Question {turn}: what can you tell me about {TOPICS[turn % 5]}, please?"
            times = ours.chat(text), theirs.complete(text)
            if turn >= length // 2:
                samples.append((*times, theirs.reading()))
        [session] = store.user(users[1]).sessions()
        assert session.revision == len(theirs.history), "Something was stored twice."
    chat, endpoint, reading = map(statistics.median, zip(*samples, strict=True))
    return [chat, endpoint, endpoint / chat, endpoint - chat, reading]


def main():
    options = harness.arguments(__doc__).parse_args()
    os.environ.setdefault("PYTHONPATH", str(Path(__file__).parents[1] / "src"))
    sizes = [(10, 4, TIMED), (1000, 1, 20)] if options.quick else [(10, 30, TIMED), (1000, 1, 60)]
    rows = []
    for setup, agent_file in SETUPS.items():
        with tempfile.TemporaryDirectory() as name:
            (Path(name) / "model.py").write_text(MODEL)
            (Path(name) / "agent.toml").write_text(agent_file)
            with (
                Store(Path(name) / "a.db", embedder=None) as store,
                serve_command("--db", "a.db", cwd=name) as (_, printed),
            ):
                connection = http.client.HTTPConnection(printed["url"].removeprefix("http://"))
                rows += [[setup, size[0], *measure(connection, store, *size)] for size in sizes]
    header = ["Agent", "Messages", "/api/chat ms", "Endpoint ms", "Ratio", "Added ms", "Reading ms"]
    harness.publish("endpoint", header, rows)


if __name__ == "__main__":
    main()
