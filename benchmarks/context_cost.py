"""What a long chat's input costs with prompt caching, and how much evidence reaches the model.

Each BEAM chat is replayed as one session under a 32,000-token budget, by a model that gives the
recorded answers and reports four bytes of UTF-8 as a token. A cache is simulated as providers run
it: the messages that repeat the previous request's prefix, if they come to 1,024 tokens, are read
at 0.1 of the input price, and the rest is written at 1.25. The sliding window sends as many of the
latest turns as fit the same budget, and recalls nothing. Recall has its defaults, except that
it waits for vectors, which in a real chat are made while the user reads.

The cache lasts five minutes after its last use, which is Anthropic's default. The pauses between
turns are assumed, not observed: log-normal, with a median of a minute and one in seven over five
minutes. Each new date in a chat starts with a cold cache. A policy that would be cheaper with no
cache is billed at the plain price, which is 1.

Each probing question is then asked on a fork of the finished chat. One of its evidence messages
has arrived if the window holds it or a recalled item quotes from it. "Whole" counts only the share
of its characters that were sent. Abstention and summarization questions have no such evidence.
"""

import json
import math
import random
import re
import statistics
from datetime import UTC, datetime

from benchmarks.embedding import RememberingEmbedder
from benchmarks.harness import arguments, publish
from threadkeep import Agent, LastTurns, Message, ModelResponse, Recall, Store, Usage, Window
from threadkeep.testing import FunctionModel

READ, WRITE, LEAST_CACHED = 0.1, 1.25, 1024
LIFETIME_SECONDS, MEDIAN_PAUSE_SECONDS, PAUSE_SPREAD = 300, 60, 1.5
POLICIES = {
    "Sliding window": {
        "history": LastTurns(10**6),
        "recall": False,
        "count_tokens": lambda text: len(text.encode()) // 4,
    },
    "Window(), recall off": {"history": Window(), "recall": False},
    "Window(), recall on": {"history": Window(), "recall": Recall(catch_up_seconds=60)},
}


class Provider:
    """Gives `answer`, and keeps both bills. `pause` is the seconds since the last request."""

    def __init__(self):
        self.answer, self.previous, self.sent, self.cost = "", [], 0, 0.0
        self.pause, self.expiring_cost = 0.0, 0.0

    def __call__(self, request):
        texts = [message.text for message in request.messages]
        sizes = [len(text.encode()) // 4 + 4 for text in texts]
        pairs = enumerate(zip(texts, self.previous, strict=False))
        same = next((i for i, (a, b) in pairs if a != b), min(len(texts), len(self.previous)))
        cached = sum(sizes[:same]) if sum(sizes[:same]) >= LEAST_CACHED else 0
        self.previous = texts
        self.sent += sum(sizes)
        self.cost += READ * cached + WRITE * (sum(sizes) - cached)
        alive = cached if self.pause <= LIFETIME_SECONDS else 0
        self.expiring_cost += READ * alive + WRITE * (sum(sizes) - alive)
        usage = Usage(sum(sizes), len(self.answer) // 4, cached, sum(sizes) - cached)
        return ModelResponse(Message("assistant", self.answer), usage)


def read_chat(folder):
    """The messages as (id, message), and the questions as (text, ids of their evidence)."""
    messages, at = [], None
    for batch in json.loads((folder / "chat.json").read_text()):
        for message in (message for turn in batch["turns"] for message in turn):
            if anchor := message.get("time_anchor"):
                at = datetime.strptime(anchor, "%B-%d-%Y").replace(tzinfo=UTC)
            text = re.sub(r"\s*->->.*$", "", message["content"])
            messages.append((int(message["id"]), Message(message["role"], text, at=at)))
    questions = []
    for kind, probes in json.loads((folder / "probing_questions.json").read_text()).items():
        for probe in probes if kind not in ("abstention", "summarization") else ():
            if ids := set(flatten(probe.get("source_chat_ids") or [])):
                questions.append((probe["question"], ids))
    return messages, questions


def flatten(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from flatten(item)
    else:
        yield int(value)


def replay(session, options, messages, questions):
    """The tokens sent, their two costs, and each question's share of evidence: any, and whole."""
    provider, pauses, day = Provider(), random.Random(len(messages)), None
    agent = Agent(FunctionModel(provider), context_budget=32_000, **options)
    for (_, asked), (_, answered) in zip(messages[::2], messages[1::2], strict=True):
        pause = MEDIAN_PAUSE_SECONDS * pauses.lognormvariate(0, PAUSE_SPREAD)
        provider.answer, provider.pause = answered.text, pause if asked.at == day else math.inf
        day = asked.at
        agent.run(asked, session=session)
    bill, shares = (provider.sent, provider.cost, provider.expiring_cost), []
    places = {id: (position, message.text) for position, (id, message) in enumerate(messages, 1)}
    provider.answer = "Noted."
    for question, ids in questions:
        fork = session.fork()
        rows = agent.run(question, session=fork).context.rows
        start = min(row.first for row in rows if row.sent and row.kind in ("history", "turn"))
        request = " ".join(" ".join(provider.previous).split())
        fork.delete()
        found = [share(*places[id], start, request) for id in ids if id in places]
        if found:
            shares.append((statistics.mean(s > 0 for s in found), statistics.mean(found)))
    return *bill, shares


def share(position, text, start, request):
    """How much of a message is in the request. Outside the window, 200 characters must match."""
    if position >= start:
        return 1.0
    text = " ".join(text.split())
    if text in request:
        return 1.0
    starts = range(0, max(len(text) - 200, 0) + 1, 50)
    covered = {at + i for at in starts if text[at : at + 200] in request for i in range(200)}
    return len(covered) / len(text)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--chats", type=int, help="how many chats to replay")
    options = parser.parse_args()
    if options.data is None:
        parser.error("--data must name a folder that holds beam/")
    folders = sorted(path for path in (options.data / "beam").iterdir() if path.is_dir())
    chats = [read_chat(f) for f in folders[: options.chats or (1 if options.quick else None)]]
    embedder, rows = RememberingEmbedder(), []
    for name, policy in POLICIES.items():
        with Store(":memory:", embedder=embedder if policy.get("recall", True) else None) as store:
            results = [
                replay(store.user(f"user {number}").session("chat"), policy, *chat)
                for number, chat in enumerate(chats)
            ]
        sent, *costs = (sum(result[i] for result in results) for i in range(3))
        shares = [share for result in results for share in result[3]]
        lasting, expiring = (min(cost / sent, 1.0) for cost in costs)
        lower = (rows[0][2] / expiring, rows[0][4] / lasting) if rows else (1.0, 1.0)
        evidence = [statistics.mean(map(float, column)) for column in zip(*shares, strict=True)]
        rows.append([name, sent, expiring, lower[0], lasting, lower[1], *evidence])
    header = ["Policy", "Tokens sent", "Cost per token", "Times lower"]
    header += ["If the cache never expired", "Times lower then", "Evidence", "Whole"]
    publish("context_cost", header, rows)


if __name__ == "__main__":
    main()
