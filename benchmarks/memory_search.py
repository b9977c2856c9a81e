"""Memory search over real chats, beside LanceDB's hybrid search with both its indexes.

One user holds all the turns, in their own sessions and with their own dates. The first 29,394 are
LongMemEval's chats (`questions` among the delivery sets), so the 10,000 are all of those. No one
set has 100,000 turns: that size adds BEAM, LoCoMo and the other delivery sets, in the order of
`sessions`, and then LongMemEval's evidence. Nothing is generated or repeated here, though about one
turn in eight occurs twice in those sets themselves. The queries are LongMemEval's questions.

Both sides hold the same texts and the default model's vectors, are given the query's vector, and
return the top 10 with their text. LanceDB's time is that of the faster of two vector indexes.
"Of exact" is the share of the top 10 that `user.memory.search` also returns when every vector is
scanned. The first run fills the stores, which takes about half an hour. Later runs only search.
"""

import itertools
import statistics
from datetime import UTC, datetime
from unittest.mock import patch

from benchmarks import datasets
from benchmarks.delivery import read_sets
from benchmarks.embedding import RememberingEmbedder
from benchmarks.harness import PACKAGE, arguments, cached_folder, publish, side_by_side
from benchmarks.peers import Lance
from benchmarks.search_scale import stored_form
from threadkeep import Message, Store
from threadkeep.memory.statements.indexing import statement_items
from threadkeep.search import first_pass
from threadkeep.search.item_format import passages
from threadkeep.search.vectors import embed_items

QUERIES = 300


def sessions(data):
    sets = read_sets(data)

    def of_set(name):
        for history in sets[name]:
            for turns in history["sessions"]:
                yield [(t["role"], t["text"], datetime.fromisoformat(t["at"])) for t in turns]

    def of_chats(chats):
        for chat in chats:
            for _, turns in itertools.groupby(chat.turns, lambda turn: turn.session):
                yield [(turn.role, turn.text, turn.at) for turn in turns]

    yield from of_set("questions")
    yield from of_chats([*datasets.beam(data), *datasets.locomo(data)])
    for name in ("times", "preferences", "personas", "tastes"):
        yield from of_set(name)
    yield from of_chats([evidence(data)])


def evidence(data):
    return datasets.longmemeval(data, [datasets.Conversation("", "")])[0]


def first_turns(data, size):
    """Whole sessions, but for the last, that have this many turns together."""
    for turns in sessions(data):
        if chosen := [turn for turn in turns if turn[1].strip()][:size]:
            yield chosen
            if not (size := size - len(chosen)):
                return
    raise SystemExit(f"The data is {size} turns short.")


def turn_form(text):
    """How a user's turn is indexed: `stored_form`, and the shape of its statements' notes."""
    sample = Message("user", text, at=datetime(2020, 1, 1, tzinfo=UTC))
    notes = [item.notes for item in statement_items({1: sample}, {})]
    return stored_form(text), [(one.__struct_fields__, len(one.scores)) for one in notes]


def filled(data, size, embedder):
    """A folder whose store.db holds that many turns of the user "ada"."""
    role, text, _ = next(first_turns(data, size))[0]
    cut = passages(text * 99, "turn", role)
    folder = cached_folder(f"chats-{size}", PACKAGE / "db/migrations", turn_form(text), cut)
    if not (done := folder / "filled").exists():
        with Store(folder / "store.db", embedder=embedder) as store:
            ada = store.user("ada")
            ada.erase()
            for number, turns in enumerate(first_turns(data, size)):
                messages = (Message(role, text, at=at) for role, text, at in turns)
                ada.session(f"s{number}").append(*messages)
            assert ada.memory.search("anything").scanned == size
        done.touch()
    return folder


def questions(data):
    asked = [question.text for question in evidence(data).questions]
    return sorted(asked, key=lambda text: text[::-1])[:QUERIES]  # This mixes their kinds.


def sizes(options):
    return [2000] if options.quick else [10_000, 100_000]


def embedded(data, size, embedder):
    turns = [turn for some in first_turns(data, size) for turn in some]
    cut = [passages(text, "turn", role) for role, text, _ in turns]
    yield [text for _, text, _ in turns], embed_items(embedder, cut)


def compare(data, size, embedder, queries):
    folder = filled(data, size, embedder)
    peers = {
        index: Lance(folder / index, embedded(data, size, embedder), index_type=index, **settings)
        for index, settings in (("IVF_HNSW_SQ", {"num_partitions": 1}), ("IVF_SQ", {}))
    }
    with Store(folder / "store.db") as store:
        memory = store.user("ada").memory

        def ours(text, vector):
            return memory.search(text, vector=vector)

        def found():
            return [{hit.ref for hit in ours(*query)} for query in queries]

        def in_turn(search):
            asked = itertools.cycle(queries)
            return lambda: search(*next(asked))

        with patch.object(first_pass, "SKETCHED_ROWS", 2**62):
            exact = found()
        found()  # The sketches are made during the first searches.
        given = found()
        searches = {"ours": ours} | {index: peer.search for index, peer in peers.items()}
        for index, query in itertools.product(peers, queries):
            assert len(searches[index](*query)) == 10
        calls = {name: in_turn(search) for name, search in searches.items()}
        times = side_by_side(calls, rounds=len(queries) // 20)
    agreement = statistics.mean(len(a & b) / 10 for a, b in zip(exact, given, strict=True))
    peer = min(times[index] for index in peers)
    return [size, times["ours"], peer, peer / times["ours"], agreement]


def main():
    options = arguments(__doc__).parse_args()
    asked = questions(options.data)
    with RememberingEmbedder() as embedder:
        queries = list(zip(asked, embedder.embed(asked, query=True), strict=True))
        rows = [compare(options.data, size, embedder, queries) for size in sizes(options)]
    header = ["Turns", "Threadkeep, ms", "LanceDB, ms", "Times faster", "Of exact"]
    publish("memory-search", header, rows)


if __name__ == "__main__":
    main()
