"""What a search has ranked, and the hits that are read for it afterwards."""

from typing import NamedTuple

from msgspec import Struct

from threadkeep.db import Query, Tx
from threadkeep.hits import Hits
from threadkeep.search import items
from threadkeep.search.item_format import Collection


class Match(NamedTuple):
    collection: Collection
    id: int
    entry: int
    """The id of the entry behind a turn, or else 0."""
    score: float
    signals: dict[str, float] | None


class Results(Struct):
    """Those of several searches can be read in one round trip: prefetch their `queries`."""

    matches: list[Match] = []
    scanned: int = 0
    max_characters: int | None = None
    degraded: str | None = None

    def queries(self) -> list[Query]:
        return items.by_id_queries([match.id for match in self.matches])

    def read(self, tx: Tx) -> Hits:
        """The hits, less any that were erased meanwhile or do not fit `max_characters`."""
        stored = items.by_id(tx, [match.id for match in self.matches])
        hits, room = Hits((), self.degraded, self.scanned), self.max_characters
        for collection, id, _, score, signals in self.matches:
            hit = id in stored and items.to_hit(collection, stored[id], score, signals)
            if hit and (room is None or len(hit.text) <= room):
                hits.append(hit)
                room = None if room is None else room - len(hit.text)
        return hits
