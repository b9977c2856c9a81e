"""Evidence recall@10 in long conversations: the share of a question's evidence turns in ten hits.

Turns go in through `session.append` and come back through `user.memory.search`, with default
settings. "Held out" uses weights fitted without that conversation (five folds). The shipped weights
have seen LoCoMo and BEAM, so there they are in-sample. LongMemEval is in no fit; its evidence turns
are hidden in the BEAM chats. Peers get each turn with its speaker's name, and the same embedder.
"""

import statistics
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from unittest.mock import patch

from benchmarks import baselines, datasets, everyday, fitting, harness
from benchmarks.embedding import RememberingEmbedder
from threadkeep import Message, Store
from threadkeep.search.ranking import RELEVANT, ranker

PEERS = {
    "Vectors": baselines.vectors,
    "BM25": baselines.bm25,
    "LanceDB hybrid": baselines.lancedb_hybrid,
}
OURS = ("Threadkeep, held out", "Shipped weights", "No embedder, held out")


def remember(store, chat):
    user = store.user(f"{chat.source} {chat.id}")
    for session, turns in groupby(chat.turns, lambda turn: turn.session):
        messages = (
            Message(t.role, t.text, name=t.name, at=t.at, metadata={"turn": t.id}) for t in turns
        )
        user.session(session).append(*messages)
    return user.memory


def ask(memory, chat):
    return [[hit.metadata["turn"] for hit in memory.search(q.text)] for q in chat.questions]


def ask_peer(peer, chat, embedder):
    texts = [f"{turn.name}: {turn.text}" if turn.name else turn.text for turn in chat.turns]
    with tempfile.TemporaryDirectory() as folder:
        search = peer(texts, embedder, Path(folder))
        return [[chat.turns[place].id for place in search(q.text)] for q in chat.questions]


def measures(chat, question, found):
    """Each row of the table that a question counts in, with its figure."""
    recall = len(question.evidence.intersection(found)) / len(question.evidence)
    yield "all", recall
    yield question.kind, recall
    if any(turn.role == "assistant" for turn in chat.turns if turn.id in question.evidence):
        yield "with evidence from the assistant", recall
    if question.newest:
        first = next((turn for turn in found if turn in question.evidence), None)
        yield "update found, and before the old value", first in question.newest
    yield "first hit is evidence", bool(found) and found[0] in question.evidence


def relevance(store, chats):
    """How often a hit passes the default threshold, when it should and when it should not."""

    def passes(memory, queries):
        return [any(hit.score >= RELEVANT for hit in memory.search(query)) for query in queries]

    facts = store.user("everyday").memory
    for fact, _ in everyday.PAIRS:
        facts.add(fact)
    found = [
        any(hit.text == fact and hit.score >= RELEVANT for hit in facts.search(question))
        for fact, question in everyday.PAIRS
    ]
    rows = [("Everyday facts", found, passes(facts, everyday.UNRELATED))]
    for source in fitting.SHARES:
        own, unrelated = [], []
        for chat in (chat for chat in chats if chat.source == source):
            memory = store.user(f"{chat.source} {chat.id}").memory
            own += passes(memory, [question.text for question in chat.questions])
            unrelated += passes(memory, everyday.UNRELATED)
        rows.append((source, own, unrelated))
    return [[name, statistics.fmean(own), 1 - statistics.fmean(other)] for name, own, other in rows]


def updates(store):
    """How often the right one of two statements comes first."""
    rows = []
    for name, cases, right in (
        ("replaces the older", everyday.UPDATES, 1),
        ("stands beside the older", everyday.DISTINCT, 0),
        ("replaces the older, held out", everyday.UNSEEN_UPDATES, 1),
        ("stands beside the older, held out", everyday.UNSEEN_DISTINCT, 0),
    ):
        firsts = []
        for number, case in enumerate(cases):
            memory = store.user(f"{name} {number}").memory
            memory.add(case[0])
            memory.add(case[1])
            firsts.append(memory.search(case[2])[0].text == case[right])
        rows.append([f"The newer {name}", len(cases), statistics.fmean(firsts)])
    return rows


def main():
    parser = harness.arguments(__doc__)
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=list(PEERS))
    options = parser.parse_args()
    chats = datasets.conversations(options.data)
    fold = fitting.folds(chats)
    if options.quick:
        chats = [chat for chat in chats if fold[chat.source, chat.id] < 2]
    figures = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        embedder = stack.enter_context(RememberingEmbedder())
        store = stack.enter_context(Store(":memory:", embedder=embedder))
        bare = stack.enter_context(Store(":memory:", embedder=None))
        examples = [
            (c, fitting.examples(c, embedder.embed)) for c in chats if c.source in fitting.SHARES
        ]
        without = {
            left_out: fitting.fit([e for e in examples if fold[e[0].source, e[0].id] != left_out])
            for left_out in {fold[chat.source, chat.id] for chat in chats}
        }
        for chat in chats:
            memory = remember(store, chat)
            with patch.dict(ranker.FITTED, without[fold[chat.source, chat.id]]):
                held_out, by_keyword = ask(memory, chat), ask(remember(bare, chat), chat)
            answers = dict(zip(OURS, (held_out, ask(memory, chat), by_keyword), strict=True))
            answers |= {name: ask_peer(PEERS[name], chat, embedder) for name in options.peers}
            for name, lists in answers.items():
                for question, found in zip(chat.questions, lists, strict=True):
                    for row, figure in measures(chat, question, found):
                        figures[chat.source, row][name].append(figure)
        thresholds, pairs = relevance(store, chats), updates(store)

    names = [*OURS, *options.peers]
    rows = [
        [*key, len(figures[key][OURS[0]]), *(statistics.fmean(figures[key][n]) for n in names)]
        for key in sorted(figures)
    ]
    totals = [[data, *figures] for data, kind, *figures in rows if kind == "all"]
    harness.publish("recall", ["Data", "Questions", *names], totals)
    by_kind = [[*row[:4], *row[3 + len(OURS) :]] for row in rows if row[1] != "all"]
    harness.publish("recall-by-kind", ["Data", "Kind", "Count", OURS[0], *options.peers], by_kind)
    header = ["Memory", "Its own questions recall something", "Unrelated requests recall nothing"]
    harness.publish("recall-relevance", header, thresholds)
    harness.publish("recall-updates", ["Two facts", "Count", "The right one is first"], pairs)


if __name__ == "__main__":
    main()
