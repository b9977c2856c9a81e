"""Search in documents: nDCG@10 on Cranfield, recall@5 on XQuAD, and knowing when to refuse.

Each abstract or paragraph goes in through `store.knowledge.add_text` and comes back through
`search`, with default settings; a document counts at its best chunk. Peers get whole documents and
the same embedder. For refusals, every other XQuAD article is indexed and a grounded agent is asked
all the questions. The few weights and the threshold for documents were chosen on these sets, so all
figures here are in-sample.
"""

import math
import statistics
import tempfile
from pathlib import Path

from benchmarks import baselines, datasets, harness
from benchmarks.embedding import RememberingEmbedder
from threadkeep import Agent, Store
from threadkeep.testing import FunctionModel

MODES = {
    "Threadkeep": {},
    "Rank fusion": {"fusion": "rank"},
    "Keywords": {"mode": "keyword"},
    "Vectors": {"mode": "vector"},
}
PEERS = {"BM25": baselines.bm25, "LanceDB hybrid": baselines.lancedb_hybrid}
RUNBOOK = "If the connection pool times out, raise the pool size and restart the workers."


def ndcg_at_10(found, relevant):
    gains = [1 / math.log2(place + 2) for place in range(10)]
    got = sum(gain for gain, id in zip(gains, found, strict=False) if id in relevant)
    return got / sum(gains[: len(relevant)])


def recall_at_5(found, relevant):
    return len(relevant.intersection(found[:5])) / len(relevant)


def filled(texts, embedder):
    store = Store(":memory:", embedder=embedder)
    for id, text in texts.items():
        store.knowledge.add_text(text, id=id)
    return store


def compare(texts, questions, metric, embedder, peers):
    def mean(search):
        return statistics.fmean(metric(search(query), relevant) for query, relevant in questions)

    def ours(options):
        def search(query):
            hits = store.knowledge.search(query, k=20, **options)
            return list(dict.fromkeys(hit.document_id for hit in hits))

        return mean(search)

    def theirs(peer):
        with tempfile.TemporaryDirectory() as folder:
            ids, search = list(texts), peer(list(texts.values()), embedder, Path(folder))
            return mean(lambda query: [ids[place] for place in search(query)])

    with filled(texts, embedder) as store:
        return [*map(ours, MODES.values()), *(theirs(PEERS[name]) for name in peers)]


def answered(texts, queries, embedder):
    with filled(texts, embedder) as store:
        agent = Agent(FunctionModel(lambda request: "See [1]."), grounded=True, store=store)
        return [bool(agent.run(query).grounded) for query in queries]


def refusals(texts, questions, half, embedder):
    kept = {id: text for id, text in texts.items() if int(id.split("/")[0]) % 2 == half}
    answers = answered(kept, [query for query, _ in questions], embedder)
    pairs = [
        (relevant <= kept.keys(), a) for (_, relevant), a in zip(questions, answers, strict=True)
    ]
    return [statistics.fmean(a == known for known, a in pairs if known == want) for want in (1, 0)]


def main():
    parser = harness.arguments(__doc__)
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=list(PEERS))
    options = parser.parse_args()
    step, peers = 20 if options.quick else 1, options.peers
    with RememberingEmbedder() as embedder:
        texts, questions = datasets.cranfield(options.data)
        rows = [
            ["Cranfield, nDCG@10", *compare(texts, questions[::step], ndcg_at_10, embedder, peers)]
        ]
        refused = []
        for language in datasets.xquad_languages(options.data):
            texts, questions = datasets.xquad(options.data, language)
            questions = questions[::step]
            figures = compare(texts, questions, recall_at_5, embedder, peers)
            rows.append([f"XQuAD {language}, recall@5", *figures])
            ways = [("even articles", 0, embedder)]
            if language == "en":
                ways += [("odd articles", 1, embedder), ("even articles, no embedder", 0, None)]
            for name, *way in ways:
                refused.append([f"XQuAD {language}, {name}", *refusals(texts, questions, *way)])
        queries = ["pool timeout", "quantum entanglement teleportation"]
        yes, no = answered({"runbook": RUNBOOK}, queries, embedder)
        refused.append(["One runbook line", float(yes), float(not no)])
    columns = zip(*(row[1:] for row in rows[1:]), strict=True)
    rows.append(["XQuAD, mean", *map(statistics.fmean, columns)])
    harness.publish("retrieval", ["Data", *MODES, *peers], rows)
    harness.publish("refusals", ["Indexed", "Answerable: answered", "Others: refused"], refused)


if __name__ == "__main__":
    main()
