"""How likely a row is to bear on the query at all, whatever else was found."""

import math

import numpy as np

from threadkeep.search.ranking.query import Query
from threadkeep.search.ranking.signals import Measures
from threadkeep.search.ranking.table import DOCUMENT, TURN, Floats, Integers, Table

# The more items there are, the better the best chance match. These are the sizes between which
# the bar rises.
_FULL_DOCUMENTS = 120
_FEW_MEMORIES, _FULL_MEMORIES = 30, 3000
_NAMED = 3.0
_DATED = 3.0


def log_odds(
    query: Query, table: Table, rows: Integers, measures: Measures, trust: float
) -> Floats:
    """Above 0 for a relevant row.

    A document has to answer the question. A memory need only bear on it, often in other words.
    """
    kinds, size = table.kinds[rows], max(table.size, 1)
    if documents := kinds[0] == DOCUMENT:
        crowd = math.log(min(size / _FULL_DOCUMENTS, 1))
        coverage, bar = _blend((10.0, 9.35 + 0.5 * crowd), (14.0, 5.65 + 0.18 * crowd), trust)
    else:
        crowd = math.log(min(max(size, _FEW_MEMORIES), _FULL_MEMORIES) / _FEW_MEMORIES)
        coverage, bar = _blend((4.0, 4.25), (10.0, 2.5), trust)
    odds: Floats = measures.closeness * (7.5 * trust) + (measures.coverage * coverage - bar)
    if documents:
        return odds
    odds -= np.where(kinds == TURN, 0.4 + 0.3 * trust, 0.2) * crowd
    if query.of_the_past and "date" in measures.signals:
        odds += _DATED * measures.signals["date"]
    if query.small_talk:
        odds = np.minimum(odds, -1)
    if "named" in measures.signals:
        odds = np.where(measures.signals["named"], np.maximum(odds, _NAMED), odds)
    return odds


def scores(odds: Floats, merits: Floats) -> Floats:
    """From 0 to 1 and never rising, for rows in their final order with these ranking sums.

    A row is at least as relevant as any below it, unless that one is far below the best.
    """
    behind = merits[0] - np.minimum.accumulate(merits)
    lifted = np.maximum.accumulate((odds - np.maximum(behind - 4, 0))[::-1])[::-1]
    # Halving keeps good hits apart, where they would all round to 1.
    against: Floats = np.exp(np.minimum(behind * 0.05 - lifted * 0.5, 30), dtype=float)
    return 1 / (1 + against)


def _blend(full: tuple[float, float], none: tuple[float, float], trust: float) -> list[float]:
    return [b + (a - b) * trust for a, b in zip(full, none, strict=True)]
