"""Measures the candidates: a number for each signal, of which the ranker takes a weighted sum."""

import math
from typing import Any, TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from threadkeep.search.ranking import traits
from threadkeep.search.ranking.calibration import Scale
from threadkeep.search.ranking.candidates import Candidates, distinct, nearness, step
from threadkeep.search.ranking.dates import DAY
from threadkeep.search.ranking.query import Query
from threadkeep.search.ranking.table import TURN, Floats, Integers, Table, unit

# What a keyword counts from the turn itself, one and two before it, and one and two after it.
_REACH = np.array([1, 0.7, 0.5, 0.5, 0.3], np.float32)[:, None]
# A turn with this many terms says something; more do not make it say more.
_FULL_LENGTH = 40
_DAYS_BACK = np.array(traits.DAYS_BACK, float)
_FEEDBACK_ROWS = 4
_TYPICAL_ROWS = 32

Signals: TypeAlias = dict[str, NDArray[Any]]


class Measures(Struct, frozen=True):
    """A value for each candidate, in each array's last axis."""

    signals: Signals
    """A signal that is missing is 0 for all."""
    closeness: Floats
    """The cosine with the query, from 0 for an unrelated text to 1 for a usual answer."""
    coverage: Floats
    """The share of the query that its words cover, or those of a question that it answers."""
    matches: Floats
    """By term."""


def measure(query: Query, table: Table, found: Candidates, scale: Scale | None) -> Measures:
    """`scale` is None if vectors are not to be used."""
    rows, keywords = found.rows, found.keywords
    if found.alone:
        around, span, places = rows[None], rows, np.arange(len(rows))[None]
    else:
        before, after = step(table, table.previous, rows), step(table, table.following, rows)
        further = step(table, table.previous, before), step(table, table.following, after)
        around = np.array((rows, before, further[0], after, further[1]))
        span = distinct(around)
        places = span.searchsorted(around)

    matches = keywords.matches(span)
    own = matches.take(places[0], axis=1)
    scores = keywords.weights @ matches
    best = max(float(scores.max()), 1e-6)
    words = (scores / best)[places]
    covered = (keywords.shares @ (matches > 0))[places]
    signals, coverage = {"keywords": words[0]}, covered[0]
    closeness = np.zeros(around.shape, np.float32)
    if scale and table.cosines is not None:
        cosines = table.cosines[around]
        # A row whose vector is still to come is taken to be as close as its words suggest.
        closeness = np.where(cosines == 0, covered * 1.2, scale.closeness(cosines))
        signals["vectors"] = closeness[0]

    if found.alone:
        if scale and table.vectors:
            vectors = unit(table.vectors(rows))
            signals["feedback"] = _feedback(vectors, words[0] + closeness[0]) / scale.span
        return Measures(signals, closeness[0], coverage, own)

    before = around[1]
    answers = (table.traits[before] & traits.ASKS != 0) & (before != rows)
    coverage = np.maximum(coverage, covered[1] * answers * _REACH[1])
    window = (matches.take(places, axis=1) * _REACH).max(axis=1)
    signals["keywords nearby"] = keywords.weights @ (window - own) / best
    signals["coverage"] = coverage
    signals |= _in_conversation(
        table, rows, answers, words, closeness * (scale.trust if scale else 0)
    )
    signals |= _of_itself(query, table, found, own)
    if "speaker" in signals and scale:
        signals["speaker alone"] = signals["speaker"] * (closeness[0].max() - closeness[0])
    if "assistant" in signals:
        signals["best reply"] = _best_of(signals["assistant"], closeness[0] + 0.3 * words[0])
    if scale and table.vectors:
        signals["distinctive"] = _distinctive(table, rows, closeness[0], scale)
    return Measures(signals, closeness[0], coverage, own)


def _in_conversation(
    table: Table, rows: Integers, answers: NDArray[np.bool_], words: Floats, closeness: Floats
) -> Signals:
    """An answer rarely repeats its question, so a turn gains from those around it.

    A fact has no neighbours, and stands in for them itself.
    """
    below_best = closeness[0].max() - closeness[:2]
    match = words[0] + closeness[0]
    groups = table.groups[rows] + 1
    best_of_group = np.zeros(groups.max() + 1, match.dtype)
    np.maximum.at(best_of_group, groups, match)
    return {
        "keywords alone": words[0] * below_best[0],
        "keywords two back": words[2],
        "question's keywords": answers * np.sqrt(words[1]),
        "question's vector": answers * np.maximum(0.7 - below_best[1], 0),
        "session": np.where(groups > 0, best_of_group[groups], match),
    }


def _best_of(chosen: NDArray[Any], scores: Floats) -> NDArray[np.bool_]:
    best = np.zeros(len(scores), bool)
    place = np.where(chosen, scores, -np.inf).argmax()
    best[place] = chosen[place]
    return best


def _distinctive(table: Table, rows: Integers, closeness: Floats, scale: Scale) -> Floats:
    """The cosine once the typical row is taken from both sides: what all share says nothing."""
    assert table.cosines is not None and table.vectors is not None
    sample = np.arange(0, len(table.kinds), len(table.kinds) // _TYPICAL_ROWS | 1)
    # The mean of a few rows is mostly those rows themselves, so it is shrunk.
    share = 1 / (len(sample) + 4)
    typical = unit(table.vectors(sample)).sum(axis=0) * share
    of_query, of_itself = float(table.cosines[sample].sum()) * share, float(typical @ typical)
    vectors = table.vectors(rows).astype(np.float32)
    of_rows = vectors @ typical / np.sqrt(np.vecdot(vectors, vectors) + 1e-12)
    product = closeness * scale.span + (scale.unrelated - of_query + of_itself) - of_rows
    squares = (1 + of_itself - 2 * of_rows) * (1 + of_itself - 2 * of_query)
    distinctive: Floats = product / np.sqrt(np.maximum(squares, 1e-4)) * 2
    return distinctive


def _of_itself(query: Query, table: Table, found: Candidates, matches: Floats) -> Signals:
    """Who said it, when, and what sort of thing. A fact counts as a full, personal statement."""
    rows = found.rows
    flags, stated = table.traits[rows], table.kinds[rows] != TURN
    length = np.log1p(np.minimum(table.lengths[rows], _FULL_LENGTH), dtype=np.float32)
    signals = {
        "length": np.maximum(length / math.log1p(_FULL_LENGTH), stated),
        "personal": (flags & traits.PERSONAL != 0) | stated,
        "asks": flags & traits.ASKS != 0,
    }
    if np.count_nonzero(replies := flags & traits.ASSISTANT):
        signals["asked of assistant" if query.to_assistant else "assistant"] = replies
    if np.count_nonzero(stated):
        signals["stated"] = stated
        signals["importance"] = table.importance[rows] - 0.5
    if not query.of_the_past and not found.speakers:
        signals["standing wish"] = flags & (traits.STANDING | traits.ASSISTANT) == traits.STANDING
    bare = signals["asks"] & (table.lengths[rows] <= len(query.keywords) + 1)
    if query.asks and np.count_nonzero(bare):
        # The same question, asked before, matches perfectly and answers nothing.
        signals["echo"] = bare & (np.count_nonzero(matches, axis=0) == len(query.keywords))
    if query.wants:
        signals["kind of answer"] = flags & query.wants != 0
    if len(found.named):
        signals["named"] = np.isin(rows, found.named)
    if found.speakers:
        mentions = found.keywords.is_name @ (matches > 0)
        name = "speaker" if len(found.speakers) == 1 else "first speaker"
        signals[name] = (table.speakers[rows] == found.speakers[0]) | (mentions & stated)
        signals["addresses speaker"] = mentions & ~stated
    if query.period:
        at, back = table.at[rows], _DAYS_BACK[flags >> traits.LOOKS_BACK_SHIFT & 7]
        signals["date"] = nearness(query.period, at)
        slack = 1 + back / 2
        signals["date told of"] = nearness(query.period, at - back * DAY, slack, slack) * (back > 0)
    return signals


def _feedback(vectors: Floats, rough: Floats) -> Floats:
    """Likeness to the best few candidates, which finds what says the same in other words."""
    best = rough.argsort()[: -_FEEDBACK_ROWS - 1 : -1]
    weights = np.exp((rough[best] - rough[best[0]]) * 4).astype(np.float32)
    likeness: Floats = vectors @ (weights @ vectors[best] / weights.sum())
    return likeness - float(likeness.mean())
