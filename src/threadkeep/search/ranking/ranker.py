"""Orders a table's rows for a query, and gives each its score."""

from typing import Literal, TypeAlias

import numpy as np
from msgspec import Struct

from threadkeep.search.ranking import relevance, rivals
from threadkeep.search.ranking.calibration import Calibration, Scale
from threadkeep.search.ranking.candidates import Matched, pick
from threadkeep.search.ranking.query import Query
from threadkeep.search.ranking.signals import Measures, measure
from threadkeep.search.ranking.table import Floats, Integers, Table
from threadkeep.search.ranking.weights import weight

Mode: TypeAlias = Literal["hybrid", "keywords", "vectors", "rrf"]

_RRF_OFFSET = 60
# Vectors that mean nothing in the query's language still order the rows that keywords cannot.
_LEAST_TRUST = 0.002


class Ranked(Struct, frozen=True):
    row: int
    score: float
    signals: dict[str, float]
    """What each signal added to the sum that ordered the rows, and what the score came from."""


def rank(
    query: Query,
    table: Table,
    k: int,
    mode: Mode = "hybrid",
    calibration: Calibration | None = None,
    explain: bool = False,
    matched: Matched | None = None,
) -> list[Ranked]:
    """The best `k` allowed rows, best first. `signals` is filled only with `explain`.

    `matched` is the result of `match`, if the caller has it already.
    """
    scale: Scale | None = None
    if mode != "keywords" and table.cosines is not None:
        scale = getattr(calibration or Calibration(), query.language)
    trust = max(scale.trust, _LEAST_TRUST) if scale else 0.0
    plain = scale is not None and mode != "hybrid"
    found = pick(query, table, k, trust / scale.span if scale else 0, plain, matched)
    rows = found.rows
    if not len(rows):
        return []
    measures = measure(query, table, found, scale)
    odds = relevance.log_odds(query, table, rows, measures, trust)
    if "stated" in measures.signals:
        # Nothing around a fact can speak for it, so it sinks unless it is relevant by itself.
        measures.signals["beside the point"] = measures.signals["stated"] * np.minimum(odds, 0)
    if plain:
        names, parts = _plain(measures, mode)
    else:
        names = list(measures.signals)
        parts = np.array(list(measures.signals.values()), np.float32)
        parts *= np.array([weight(name, trust, found.alone) for name in names], np.float32)[:, None]
    merits = parts.sum(axis=0)
    order: Integers = np.lexsort((rows, table.at[rows], merits))[::-1]
    if not found.alone and query.wants_newest:
        order = rivals.newer_first(table, found, measures, merits, order, scale)
    scores = relevance.scores(odds[order], merits[order])[:k].tolist()
    best = order[:k]
    reasons = [
        _explain(names, parts, measures, place) if explain else {} for place in best.tolist()
    ]
    return list(map(Ranked, rows[best].tolist(), scores, reasons))


def _plain(measures: Measures, mode: Mode) -> tuple[list[str], Floats]:
    """Cosines alone, or the reciprocal ranks by keywords and by vectors."""
    if mode == "vectors":
        return ["vectors"], measures.closeness[None] * weight("vectors", 1, True)
    both = np.array((measures.signals["keywords"], measures.closeness))
    places = (-both).argsort(kind="stable").argsort()
    parts = _RRF_OFFSET / (places + _RRF_OFFSET + 1.0)
    parts[0] *= both[0] > 0
    return ["keywords", "vectors"], parts


def _explain(names: list[str], parts: Floats, measures: Measures, place: int) -> dict[str, float]:
    added = {name: part for name, part in zip(names, parts[:, place].tolist(), strict=True) if part}
    return added | {
        "score: closeness": float(measures.closeness[place]),
        "score: coverage": float(measures.coverage[place]),
    }
