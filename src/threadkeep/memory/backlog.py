"""Lets the turns that hold a query's words jump the queue of those still to be indexed.

Looking for a few words in the stored bytes is far cheaper than analysing every message. The
ordinary catch-up puts the same items again when it gets to them.
"""

import heapq
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from threadkeep.db import Database, Row, marks
from threadkeep.memory import turns
from threadkeep.memory.turns import Lag
from threadkeep.scope import Scope
from threadkeep.search import analyser, items
from threadkeep.sessions import forks
from threadkeep.sessions.heads import SPAN
from threadkeep.threads import current_cancellation

_SECONDS = 1.0
_WORDS = 16
_LETTERS = 5
_TURNS = 32
# Tool results match too, and are told from turns only once they are decoded.
_DECODED = 8 * _TURNS
_BATCH = 250


def index_matches(db: Database, scope: Scope, lags: Sequence[Lag], query: str) -> None:
    """Index the best matches among the turns that `lags` have left, the newest being read first."""
    if not (best := _best(db, lags, query)):
        return
    chosen = f"FROM tk_entries WHERE id IN ({marks(best)})"
    with db.read() as tx:
        stored: dict[int, bytes] = dict(tx.all(f"SELECT id, message {chosen}", best))
    found = turns.to_items([(id, stored.get(id)) for id in best])[:_TURNS]
    prepared = dict(zip((item.entry or 0 for item in found), items.prepare(found), strict=True))
    with db.write() as tx:
        forks.lock_family(tx, scope)  # As erasure does, so what is still there is not being erased.
        left = sorted(id for (id,) in tx.all(f"SELECT id {chosen}", best) if id in prepared)
        for session, ids in groupby(left, lambda id: id // SPAN):
            items.put(tx, turns.collection_of(scope, session), [prepared[id] for id in ids])


def _best(db: Database, lags: Sequence[Lag], query: str) -> list[int]:
    """The entries with the rarest of the query's words, which match by their first letters."""
    words = analyser.content_words(query[-2_000:])
    if not (clues := list(dict.fromkeys(word[:_LETTERS] for word in words))[-_WORDS:]):
        return []
    held: dict[int, list[str]] = {}
    for id, data in _unindexed(db, lags):
        text = data.decode(errors="replace").casefold()
        if present := [clue for clue in clues if clue in text]:
            held[id] = present
    counts = Counter(clue for present in held.values() for clue in present)
    return heapq.nlargest(_DECODED, held, key=lambda id: sum(1 / counts[c] for c in held[id]))


def _unindexed(db: Database, lags: Sequence[Lag]) -> Iterator[Row]:
    deadline = time.monotonic() + _SECONDS
    for lag in lags:
        origin = lag.session * SPAN
        for upto in range(lag.revision, lag.indexed, -_BATCH):
            if time.monotonic() > deadline:
                return
            current_cancellation().check()
            with db.read() as tx:
                rows = tx.all(
                    "SELECT id, message FROM tk_entries WHERE id > ? AND id <= ? "
                    "AND length(message) <= ? ORDER BY id DESC",
                    (origin + max(upto - _BATCH, lag.indexed), origin + upto, turns.HEAVY_BYTES),
                )
            yield from rows
