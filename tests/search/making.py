"""Short ways to write items and read hits."""

import random

from threadkeep.models.embedders.hashing import HashingEmbedder
from threadkeep.scope import Scope
from threadkeep.search import Collection, Group, Item, items

ADA = Collection(Scope("app", "ada"), "memory")
BOB = Collection(Scope("app", "bob"), "memory")
SHARED = Collection(Scope("app"), "memory")


def put(index, *things, into=ADA):
    """Store items. A string is a fact that is its own key."""
    with index.db.write() as tx:
        items.put(tx, into, [Item(t, "fact", t) if isinstance(t, str) else t for t in things])


def write(index, action, collection=ADA, **arguments):
    with index.db.write() as tx:
        return action(tx, collection, **arguments)


def keys(hits):
    return [hit.ref.split(":", 2)[2] for hit in hits]


def find(index, query, within=(ADA,), **options):
    return keys(index.search(within, query, **options))


def scored(hits):
    return [(hit.ref, round(hit.score, 4)) for hit in hits]


def corpus(count, kind="document", seed=0):
    """Items of ten words each, from a vocabulary in which a few are common."""
    rng = random.Random(seed)
    words = ["".join(rng.choices("bdfgklmnprtvz", k=6)) for _ in range(400)]
    weights = [1 / (rank + 5) for rank in range(len(words))]
    return [
        Item(
            str(n),
            kind,
            " ".join(rng.choices(words, weights, k=10)),
            group=Group(f"group{n // 10}"),
            position=n % 10,
            at=n * 1_000_000,
            tags={"shelf": n % 40},
        )
        for n in range(count)
    ]


class Watched(HashingEmbedder):
    """Records what it embeds. `before` may raise or wait."""

    in_process = False

    def __init__(self, name="watched", dimensions=64):
        super().__init__(dimensions)
        self.name, self.texts, self.before = name, [], lambda texts, query: None

    def embed_batch(self, texts, *, query):
        self.before(texts, query)
        self.texts += [] if query else texts
        return super().embed_batch(texts, query=query)


def down(texts, query):
    raise ConnectionError("no route")
