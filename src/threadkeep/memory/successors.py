"""Keeps a turn from outranking the fact that has superseded what it said."""

from msgspec.structs import replace

from threadkeep.db import Tx
from threadkeep.hits import Hits
from threadkeep.memory import versions
from threadkeep.memory.turns import collection_of
from threadkeep.scope import Scope
from threadkeep.search import items


def put_first(tx: Tx, scope: Scope, query: str, hits: Hits) -> None:
    """Move each fact above the turns that its earlier words came from, and give it their score."""
    facts = [hit for hit in hits if hit.kind == "fact" and not hit.shared and hit.version != 1]
    if not facts:
        return
    from threadkeep.search.ranking.query import Query

    if not Query.parse(query, tx.now).wants_newest:
        return
    for fact in facts:
        earlier = versions.select(tx, scope, "id = ? AND version < ?", (fact.id, fact.version))
        sources = {
            items.make_ref(collection_of(scope), str(old.source_entry))
            for old in earlier
            if old.source_entry is not None and old.text.decode() != fact.text
        }
        place = hits.index(fact)
        for i, hit in enumerate(hits[:place]):
            if hit.ref in sources:
                hits.insert(i, replace(hits.pop(place), score=hit.score))
                break
