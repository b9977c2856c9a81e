"""Orders the candidates by a weighted sum of signals, and scores the relevance of each."""

import math
from typing import Any, Literal, TypeAlias

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from threadkeep.search import item_format
from threadkeep.search.periods import DAY
from threadkeep.search.ranking.calibration import Calibration, Scale
from threadkeep.search.ranking.candidates import (
    DOCUMENT,
    ENTITY,
    FACT,
    TURN,
    Candidates,
    Floats,
    Integers,
    Matched,
    Table,
    distinct,
    nearness,
    pick,
    step,
    unit,
)
from threadkeep.search.ranking.query import Query

Weights: TypeAlias = dict[str, tuple[float, float]]

FITTED: Weights = {
    "addresses speaker": (-0.79, -0.19),
    "asks": (-0.26, -0.13),
    "assistant": (-4.77, -4.48),
    "coverage": (2.19, 2.31),
    "date": (3.21, 3.46),
    "date told of": (1.75, 2.0),
    "distinctive": (2.38, 0.0),
    "first speaker": (1.06, 1.07),
    "keywords": (0.85, 3.28),
    "keywords alone": (2.12, 0.0),
    "keywords nearby": (1.64, 2.06),
    "keywords two back": (0.55, 0.73),
    "kind of answer": (1.65, 1.77),
    "length": (1.02, 0.65),
    "personal": (0.77, 0.62),
    "question's keywords": (0.05, 0.5),
    "question's vector": (0.64, 0.03),
    "session": (1.79, 2.5),
    "speaker": (2.09, 2.43),
    "speaker alone": (0.91, 0.0),
    "standing wish": (1.84, 1.58),
    "vectors": (1.34, 0.0),
}
"""For conversations, as `python -m benchmarks.fitting` prints them."""

CHOSEN: Weights = {
    # Most evidence is in people's own words, but the assistant's best match keeps a place.
    "best reply": (2.5, 2.0),
    "asked of assistant": (0.5, 0.5),
    "echo": (-4.5, -1.5),
    "stated": (0.5, 0.5),
    "beside the point": (1.0, 1.0),
    "importance": (2.0, 2.0),
    "named": (5.0, 5.0),
    "exact id": (3.0, 3.0),
}
"""For what the public conversations have too few examples of, or none."""

DOCUMENTS: Weights = {
    "keywords": (4.0, 4.0),
    "vectors": (3.75, 0.0),
    "feedback": (2.5, 0.0),
    "answers alone": (1.2, 1.2),
    "exact id": (10.0, 10.0),
    "named": (12.0, 12.0),
}


def weight(name: str, trust: float, documents: bool) -> float:
    """The weight of a signal, for an embedder that is trusted this far with the query."""
    with_vectors, without = DOCUMENTS[name] if documents else FITTED.get(name) or CHOSEN[name]
    return without + (with_vectors - without) * trust


# What a keyword counts from the turn itself, one and two before it, and one and two after it.
_REACH = np.array([1, 0.7, 0.5, 0.5, 0.3], np.float32)[:, None]
# A turn with this many terms says something; more do not make it say more.
_FULL_LENGTH = 40
_DAYS_BACK = np.array(item_format.DAYS_BACK, float)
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
    on_topic: tuple[Floats, Floats, float] | None = None
    """Each row's closeness to a conversation's topic and coverage of its question, and how far the
    query itself has strayed from that topic, from 0 to 1."""


class Reading:
    """The candidates' words and vectors, with those of the turns around them.

    `measures` starts with just what decides relevance, as most requests of a chat end there.
    `add_signals` completes it. `scale` is None if vectors are not to be used.
    """

    def __init__(self, query: Query, table: Table, found: Candidates, scale: Scale | None) -> None:
        self._query, self._table, self._found, self._scale = query, table, found, scale
        rows, keywords = found.rows, found.keywords
        if found.alone:
            around, span, places = rows[None], rows, np.arange(len(rows))[None]
        else:
            before, after = step(table, table.previous, rows), step(table, table.following, rows)
            further = step(table, table.previous, before), step(table, table.following, after)
            around = np.array((rows, before, further[0], after, further[1]))
            span = distinct(around)
            places = span.searchsorted(around)

        matches = self._matches = keywords.matches(span)
        self._places = places
        own = matches.take(places[0], axis=1)
        # The turn's own, and that of the question which it may answer.
        covered = (keywords.shares @ (matches > 0))[places[:2]]
        self._closeness = self._closeness_of(around[:2], covered)
        closeness, coverage = self._closeness[0], covered[0]
        signals: Signals = {"vectors": closeness} if scale else {}
        ids = query.identifiers
        for name, terms in (("exact id", ids.exact), ("named", ids.files)):
            if terms and np.count_nonzero(share := keywords.share_held(terms, own)):
                signals[name] = share

        on_topic = None
        if found.alone:
            subject = np.array(keywords.subject_shares, np.float32) @ (own > 0)
            near_topic, strayed = closeness, 0.0
            if scale and table.vectors and table.parts is not None:
                cosines = table.parts @ unit(table.vectors(rows)).T
                guesses = np.array((coverage, subject)) * 1.2
                closeness, near_topic = np.where(cosines == 0, guesses, scale.closeness(cosines))
                kept = float(scale.closeness(table.parts[1:] @ table.parts[0])[0])
                strayed = min(max(1 - kept / _STILL_ON_TOPIC, 0), 1)
            on_topic = near_topic, subject, strayed
        else:
            self._answers = (table.traits[around[1]] & item_format.ASKS != 0) & (around[1] != rows)
            signals["coverage"] = coverage = np.maximum(
                coverage, covered[1] * self._answers * _REACH[1]
            )
            if len(found.named):
                signals["named"] = np.isin(rows, found.named)
            if query.period:
                signals["date"] = nearness(query.period, table.at[rows])
        self.measures = Measures(signals, closeness, coverage, own, on_topic)

    def _closeness_of(self, rows: Integers, covered: Floats) -> Floats:
        table, scale = self._table, self._scale
        if not scale or table.cosines is None:
            return np.zeros(rows.shape, np.float32)
        cosines = table.cosines[rows]
        if not self._found.alone and np.count_nonzero(lacking := cosines == 0):
            # A long reply has no vector, and is taken to be as close as what it answers.
            replies = lacking & (table.traits[rows] & item_format.ASSISTANT != 0)
            cosines[replies] = table.cosines[step(table, table.previous, rows[replies])]
        closeness = scale.closeness(cosines)
        if np.count_nonzero(cosines) == cosines.size:
            return closeness
        # A row whose vector is still to come is taken to be as close as its words suggest.
        return np.where(cosines == 0, covered * 1.2, closeness)

    def add_signals(self) -> Signals:
        """Add those that only order the candidates, and return them all."""
        table, found, scale, closeness = self._table, self._found, self._scale, self._closeness
        rows, weights, signals = found.rows, found.keywords.weights, self.measures.signals
        scores = weights @ self._matches
        best = max(float(scores.max()), 1e-6)
        words = (scores / best)[self._places[:3]]
        signals["keywords"] = words[0]
        if found.alone:
            if scale and table.vectors:
                likeness = _feedback(unit(table.vectors(rows)), words[0] + closeness[0])
                signals["feedback"] = likeness / scale.span
            return signals

        own = self.measures.matches
        window = (self._matches.take(self._places, axis=1) * _REACH).max(axis=1)
        signals["keywords nearby"] = weights @ (window - own) / best
        trusted = closeness * (scale.trust if scale else 0)
        signals |= _in_conversation(table, rows, self._answers, words, trusted)
        signals |= _of_itself(self._query, table, found, own)
        if "speaker" in signals and scale:
            signals["speaker alone"] = signals["speaker"] * (closeness[0].max() - closeness[0])
        if "assistant" in signals:
            signals["best reply"] = _best_of(signals["assistant"], closeness[0] + 0.3 * words[0])
        if scale and table.vectors:
            signals["distinctive"] = _distinctive(table, rows, closeness[0], scale)
        return signals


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
        "personal": (flags & item_format.PERSONAL != 0) | stated,
        "asks": flags & item_format.ASKS != 0,
    }
    if np.count_nonzero(replies := flags & item_format.ASSISTANT):
        signals["asked of assistant" if query.to_assistant else "assistant"] = replies
    if np.count_nonzero(stated):
        signals["stated"] = stated
        signals["importance"] = table.importance[rows] - 0.5
    if not query.of_the_past and not found.speakers:
        signals["standing wish"] = (
            flags & (item_format.STANDING | item_format.ASSISTANT) == item_format.STANDING
        )
    bare = signals["asks"] & (table.lengths[rows] <= len(query.keywords) + 1)
    if query.asks and np.count_nonzero(bare):
        # The same question, asked before, matches perfectly and answers nothing.
        signals["echo"] = bare & (np.count_nonzero(matches, axis=0) >= len(query.keywords))
    if query.wants:
        signals["kind of answer"] = flags & query.wants != 0
    if found.speakers:
        mentions = found.keywords.is_name @ (matches > 0)
        name = "speaker" if len(found.speakers) == 1 else "first speaker"
        signals[name] = (table.speakers[rows] == found.speakers[0]) | (mentions & stated)
        signals["addresses speaker"] = mentions & ~stated
    if query.period:
        at, back = table.at[rows], _DAYS_BACK[flags >> item_format.LOOKS_BACK_SHIFT & 7]
        slack = 1 + back / 2
        signals["date told of"] = nearness(query.period, at - back * DAY, slack, slack) * (back > 0)
    return signals


def _feedback(vectors: Floats, rough: Floats) -> Floats:
    """Likeness to the best few candidates, which finds what says the same in other words."""
    best = rough.argsort()[: -_FEEDBACK_ROWS - 1 : -1]
    weights = np.exp((rough[best] - rough[best[0]]) * 4).astype(np.float32)
    likeness: Floats = vectors @ (weights @ vectors[best] / weights.sum())
    return likeness - float(likeness.mean())


# The more items there are, the better the best chance match. These are the sizes between which
# the bar rises.
_FULL_DOCUMENTS = 120
_FEW_MEMORIES, _FULL_MEMORIES = 30, 3000
_NAMED = 3.0
_DATED = 3.0
# What a passage on the topic must still have of the question, with vectors and without. It is on
# the topic if it clears this share of the bar.
_TIE = {"none": (3.7, 4.5), "some": (2.3, 2.5), "full": (-9.0, -9.0)}
_ON_TOPIC = 0.65
# What it must have beyond that, as the question's own closeness to the topic falls from this to 0.
_STRAYED, _STILL_ON_TOPIC = {"none": 5.6, "some": 4.0, "full": 0.0}, 0.6
# The log odds between which a passage gains for answering the question without its topic.
_ALONE = (-1.0, 9.0)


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
        if query.topic and measures.on_topic:
            near, covered, strayed = measures.on_topic
            on_topic = near * (7.5 * trust) + (covered * coverage - _ON_TOPIC * bar)
            with_vectors, without = _TIE[query.topic.reliance]
            with_vectors += _STRAYED[query.topic.reliance] * strayed
            tied = odds + (bar - without - (with_vectors - without) * trust)
            inherited = np.minimum(on_topic, tied)
            # The topic makes a passage relevant or does nothing: alone, it makes no near miss.
            inherits = query.topic.stands_in | (inherited > np.maximum(odds, 0))
            odds = np.where(inherits, inherited, odds)
        return np.where(measures.signals.get("named", 0), np.maximum(odds, _NAMED), odds)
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
    return _score(lifted - behind * 0.1)


def _score(odds: Floats) -> Floats:
    # Halving keeps good hits apart, where they would all round to 1.
    against: Floats = np.exp(np.minimum(odds * -0.5, 30), dtype=float)
    return 1 / (1 + against)


def _blend(full: tuple[float, float], none: tuple[float, float], trust: float) -> list[float]:
    return [b + (a - b) * trust for a, b in zip(full, none, strict=True)]


# Any of the top ten may displace one of the top three.
_TOP, _DISPLACED = 10, 3
# In units of closeness: how alike two statements must be, as a rule and when the newer speaks of
# a change, and how much further from the query the newer may be.
_ALIKE, _ALIKE_CHANGED, _FURTHER = 0.95, 0.7, 0.5
# In units of merit: how far behind the newer may be, and how far if it covers the query well.
_BEHIND, _BEHIND_COVERED = 1.5, 3.0
_WELL_COVERED = 0.4
# Up to this many terms, a statement is about one thing only.
_SHORT = 12
# For two short facts, in units of closeness. A rewording is this alike and at most this much
# further from the query. A change that leaves its subject unsaid is this alike and this close.
_REWORDED, _REWORDED_FURTHER = 1.25, 0.3
_UNSAID_ALIKE, _UNSAID_CLOSE = 0.6, 0.55


def newer_first(
    table: Table,
    found: Candidates,
    measures: Measures,
    merits: Floats,
    order: Integers,
    scale: Scale | None,
) -> Integers:
    """`order`, with each newer rival moved to just before the statement that it may replace.

    Rivals are alike, come from one speaker, and hold the same names and numbers of the query.
    The newer must match almost as well, unless it is short and plainly about the same thing.
    """
    top = order[:_TOP]
    rows, coverage = found.rows[top], measures.coverage[top].tolist()
    by_vector = bool(table.vectors and scale and scale.trust > 0.5)
    if by_vector and table.vectors and scale:
        vectors, closeness = unit(table.vectors(rows)), measures.closeness[top]
        likeness = scale.closeness(vectors[:_DISPLACED] @ vectors.T)
        alike = (likeness * (closeness > closeness[:_DISPLACED, None] - _FURTHER)).tolist()
    else:
        alike = [[_ALIKE * (covered > 0) for covered in coverage]] * min(len(top), _DISPLACED)
    ages = list(zip(table.at[rows].tolist(), rows.tolist(), strict=True))
    facts = ((table.kinds[rows] == FACT) & (table.lengths[rows] <= _SHORT) & by_vector).tolist()
    pairs = [
        (old, new)
        for old, to_others in enumerate(alike)
        for new in range(old + 1, len(top))
        if (to_others[new] >= _ALIKE_CHANGED or (facts[old] and facts[new]))
        and ages[new] > ages[old]
    ]
    if not pairs:
        return order

    flags, speakers, kinds, lengths = (
        column[rows].tolist()
        for column in (table.traits, table.speakers, table.kinds, table.lengths)
    )
    merit, held = merits[top].tolist(), found.keywords.held(measures.matches[:, top])

    def replaces(new: int, old: int) -> bool:
        lacking, short = held[old] & ~held[new], lengths[new] <= _SHORT
        if (
            speakers[old] != speakers[new]
            or (flags[old] ^ flags[new]) & item_format.ASSISTANT
            or ENTITY in (kinds[old], kinds[new])
            or lacking & (found.keywords.specific if by_vector else -1)
            or (short and flags[new] & item_format.ASKS)
        ):
            return False
        changed, both_facts = flags[new] & item_format.CHANGE, facts[old] and facts[new]
        if changed and short and lengths[old] <= _SHORT and alike[old][new] >= _ALIKE_CHANGED:
            return True
        # "We migrated to PostgreSQL". With only some of the query's words, as in "I changed my
        # email password", it would name a subject of its own.
        if changed and both_facts and not held[new]:
            return bool(likeness[old, new] >= _UNSAID_ALIKE and closeness[new] >= _UNSAID_CLOSE)
        if table.importance[rows[old]] > table.importance[rows[new]]:
            return False
        if both_facts and alike[old][new] >= _ALIKE:
            near = closeness[old] - closeness[new] < _REWORDED_FURTHER
            if not lacking or (near and likeness[old, new] >= _REWORDED):
                return True
        covered = by_vector and not lacking and (short or coverage[new] >= _WELL_COVERED)
        limit = _BEHIND_COVERED if covered else _BEHIND
        return bool(alike[old][new] >= _ALIKE and merit[old] - merit[new] < limit)

    places = list(range(len(top)))
    for old, new in pairs:
        if places[old] < places[new] and replaces(new, old):
            places[new] = places[old]
    moved = sorted(range(len(top)), key=lambda i: (-places[i], ages[i]), reverse=True)
    return np.concatenate((top[moved], order[_TOP:]))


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
    least: float = 0.0,
) -> list[Ranked]:
    """The best `k` allowed rows, best first. `signals` is filled only with `explain`.

    `matched` is the result of `match`, if the caller has it already. If no row can reach the
    score `least`, there are none.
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
    reading = Reading(query, table, found, scale)
    measures = reading.measures
    odds = log_odds(query, table, rows, measures, trust)
    if least and _score(odds.max()) < least:
        return []
    reading.add_signals()
    if query.topic and not query.topic.stands_in:
        # The subject may have changed, and the old one must not bury the answer to the new.
        alone = log_odds(query, table, rows, replace(measures, on_topic=None), trust)
        measures.signals["answers alone"] = np.clip(alone, *_ALONE) - _ALONE[0]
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
        order = newer_first(table, found, measures, merits, order, scale)
    if "answers alone" in names:  # It moves a passage up, and makes no other less relevant.
        merits = np.minimum(merits, (merits - parts[names.index("answers alone")]).max())
    given = scores(odds[order], merits[order])[:k].tolist()
    best = order[:k]
    reasons = [
        _explain(names, parts, measures, place) if explain else {} for place in best.tolist()
    ]
    return list(map(Ranked, rows[best].tolist(), given, reasons))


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
