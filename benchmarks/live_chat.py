"""Real chats to take turns in, and one release's side of `default_turn`.

As a program it takes the turns that it is sent, one JSON list to a line, and prints the
milliseconds that each took outside the embedder, and in all. It uses only what the first release
has too.
"""

import gzip
import itertools
import json
import sys
import time
from datetime import datetime
from pathlib import Path

from benchmarks.embedding import RememberingEmbedder
from threadkeep import Agent, LocalEmbedder, Message, Store
from threadkeep.testing import FunctionModel

PAST = 30
"""How many of a chat's conversations are stored before the turns begin."""


def real_chats(data, count):
    """The conversations of the first users in the `questions` set. None without the data."""
    places = (data / "delivery/sets", data.parent / "delivery/sets", data) if data else ()
    for path in filter(Path.exists, (place / "questions.jsonl.gz" for place in places)):
        with gzip.open(path, "rt", encoding="utf-8") as lines:
            return [json.loads(line)["sessions"] for line in itertools.islice(lines, count)]
    return []


def exchanges(conversations):
    """Each question and its reply, after the number of their conversation."""
    return [
        (number, asked["text"], answered["text"])
        for number, turns in enumerate(conversations)
        for asked, answered in itertools.pairwise(turns)
        if (asked["role"], answered["role"]) == ("user", "assistant")
    ]


def load(user, conversations):
    for turns in conversations:
        user.session().append(
            *(Message(t["role"], t["text"], at=datetime.fromisoformat(t["at"])) for t in turns)
        )
    user.memory.catch_up()


class TimedEmbedder(RememberingEmbedder):
    """It remembers vectors only while a history is loaded. A turn embeds for real."""

    def __init__(self):
        super().__init__()
        self.loading, self.calls = False, []

    def embed_batch(self, texts, *, query):
        if self.loading:
            return super().embed_batch(texts, query=query)
        self.calls.append(call := [time.perf_counter(), float("inf")])
        try:
            return LocalEmbedder.embed_batch(self, texts, query=query)
        finally:
            call[1] = time.perf_counter()

    def seconds_outside(self, began, ended):
        """Calls on several threads may overlap, and may outlast a turn."""
        seconds, reached = 0, began
        for start, end in sorted(self.calls):
            seconds += max(min(start, ended) - reached, 0)
            reached = max(reached, end)
        return seconds + max(ended - reached, 0)


def main():
    embedder, reply = TimedEmbedder(), ""
    model = FunctionModel(lambda request: reply)
    agents = {True: Agent(model), False: Agent(model, recall=False)}
    with Store(sys.argv[1], embedder=embedder) as store:
        for line in sys.stdin:
            action, name, *arguments = json.loads(line)
            user, began = store.user(name), time.perf_counter()
            embedder.loading = action == "load"
            if embedder.loading:
                load(user, arguments)
            else:
                session, question, reply, recall = arguments
                agents[recall].run(question, session=user.session(session))
            ended = time.perf_counter()
            print(embedder.seconds_outside(began, ended) * 1000, (ended - began) * 1000, flush=True)


if __name__ == "__main__":
    main()
