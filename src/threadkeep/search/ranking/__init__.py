"""The one ranker, for turns, facts, entities and documents. docs/ranking.md explains it.

Writes need only `describe` and `passages`, so the rest, and numpy with it, loads on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from threadkeep.search.ranking.cutting import passages
from threadkeep.search.ranking.traits import Description, describe

if TYPE_CHECKING:
    from threadkeep.search.ranking.calibration import Calibration, calibrate
    from threadkeep.search.ranking.candidates import match
    from threadkeep.search.ranking.query import Query
    from threadkeep.search.ranking.ranker import Mode, Ranked, rank
    from threadkeep.search.ranking.table import Table

__all__ = [
    "RELEVANT",
    "Calibration",
    "Description",
    "Mode",
    "Query",
    "Ranked",
    "Table",
    "calibrate",
    "describe",
    "match",
    "passages",
    "rank",
]

RELEVANT = 0.5
"""The score from which a hit bears on its query, with any embedder or none."""

_HOMES = {
    "Calibration": "calibration",
    "calibrate": "calibration",
    "match": "candidates",
    "Query": "query",
    "Mode": "ranker",
    "Ranked": "ranker",
    "rank": "ranker",
    "Table": "table",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(name)
    globals()[name] = value = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value
