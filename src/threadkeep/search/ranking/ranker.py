"""Orders a table's rows for a query."""

from typing import Literal, TypeAlias

import numpy as np
from msgspec import Struct

from threadkeep.search.ranking.calibration import Calibration
from threadkeep.search.ranking.query import Query
from threadkeep.search.ranking.table import Table

Mode: TypeAlias = Literal["hybrid", "keywords", "vectors", "rrf"]


class Ranked(Struct, frozen=True):
    row: int
    score: float
    signals: dict[str, float]


def rank(
    query: Query,
    table: Table,
    k: int,
    mode: Mode = "hybrid",
    calibration: Calibration | None = None,
    explain: bool = False,
) -> list[Ranked]:
    """The best `k` allowed rows, best first. `signals` is filled only with `explain`."""
    keywords, total = np.zeros(len(table.kinds)), 1e-9
    for term in query.terms if mode != "vectors" else ():
        rows, counts = table.postings(term)
        weight = np.log1p((table.size + 1) / (len(rows) + 1))
        keywords[rows] += weight * counts / (counts + 0.3)
        total += weight
    scores = keywords / total * 2
    if table.cosines is not None and mode != "keywords":
        scores += np.maximum(table.cosines, 1e-6) * 2.5
    if table.allowed is not None:
        scores *= table.allowed
    scores /= scores + 0.7
    best = np.lexsort((-table.at, -scores))[:k]
    return [
        Ranked(int(row), float(scores[row]), {"keywords": float(keywords[row])} if explain else {})
        for row in best
        if scores[row] > 0
    ]
