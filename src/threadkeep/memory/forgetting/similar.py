"""Finds what is still remembered and close in meaning to something that has been forgotten.

It is only reported. To an embedder, "I am allergic to shellfish" is as close to a peanut allergy as
"peanut butter gives me hives" is, so it takes a model or a person to choose.
"""

from collections.abc import Sequence

from threadkeep.hits import Hit
from threadkeep.memory import search
from threadkeep.memory.forgetting.topic import keywords_of
from threadkeep.memory.sight import Asker
from threadkeep.scope import Scope
from threadkeep.search import Index

_MOST, _SEARCHED = 5, 20
_OPTIONS: search.SearchOptions = {
    "kind": ["fact", "turn"],
    "shared": False,
    "groups": False,
    "min_relevance": 0.5,
    "wait": 10,
}


def find(index: Index, scope: Scope, texts: Sequence[str], asker: Asker) -> tuple[Hit, ...]:
    """The user's own facts and messages, the closest first. It needs an embedder."""
    query = " ".join(dict.fromkeys(word for text in texts for word in keywords_of(text)))
    if not (query and index.embedder and scope.user and scope.group is None):
        return ()
    hits = search.find(index, scope, query, _SEARCHED, _OPTIONS, asker)
    return tuple(hit for hit in hits if hit.kind == "fact" or hit.role == "user")[:_MOST]
