"""Picks the few rows that are worth every signal. Nothing else passes over the whole table."""

from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from threadkeep.search.ranking import traits
from threadkeep.search.ranking.dates import DAY, Period
from threadkeep.search.ranking.keywords import Keywords
from threadkeep.search.ranking.query import Query
from threadkeep.search.ranking.table import DOCUMENT, TURN, Floats, Integers, Table

SEEDS = 40
# The rows looked at, from each of keywords and vectors, for each one that is kept.
_WIDER = 3
_SAMPLE = 512
_YEAR = 365.2425 * DAY
_NONE: Integers = np.empty(0, np.intp)


class Candidates(Struct, frozen=True):
    rows: Integers
    """In ascending order, and all allowed."""
    keywords: Keywords
    speakers: list[int]
    """Those whom the query names, in its order."""
    named: Integers
    """The entities that the query names."""
    alone: bool
    """Whether each row is judged by its own text only, as documents are."""


class Matched(Struct, frozen=True):
    """The best rows by keywords, in no order."""

    speakers: list[int]
    keywords: Keywords
    rows: Integers
    scores: Floats


def match(query: Query, table: Table, k: int, speakers: list[int] | None = None) -> Matched:
    """The part of picking that needs no cosines."""
    if speakers is None:
        speakers = _speakers(query, table, _NONE)
    keywords, count = Keywords(query, table, speakers), _seeds(k)
    rows, scores = keywords.scan(count)
    best = _best(scores, count * _WIDER * (8 if query.period else 1))
    return Matched(speakers, keywords, rows[best], scores[best])


def pick(
    query: Query,
    table: Table,
    k: int,
    vector_weight: float,
    plain: bool = False,
    matched: Matched | None = None,
) -> Candidates:
    """The best rows by a few cheap signals, with the turns around them.

    `vector_weight` is what a cosine of 1 counts beside the best keyword match; 0 leaves them out.
    `plain` takes the best of each and heeds nothing else.
    """
    count = _seeds(k)
    cosines = table.cosines if vector_weight else None
    near = _NONE if cosines is None else _nearest(cosines, table.allowed, count * _WIDER)
    speakers = [] if plain else _speakers(query, table, near)
    if matched is None or matched.speakers != speakers:
        matched = match(query, table, k, speakers)
    keywords = matched.keywords
    named = _NONE if plain else _named(query, table)
    found = [matched.rows, near, named]
    if query.period and not plain:
        found.append(_dated(query.period, table, cosines, count))
    rows = distinct(np.concatenate(found))
    kinds = table.kinds[rows]
    if plain or not len(rows):
        return Candidates(rows, keywords, speakers, named, True)

    documents = bool(kinds[0] == DOCUMENT)
    rough = np.zeros(len(rows)) if cosines is None else cosines[rows] * vector_weight
    if len(matched.rows):
        rough[rows.searchsorted(matched.rows)] += matched.scores / matched.scores.max()
    if not documents:
        if speakers:
            rough += 0.6 * ((table.speakers[rows] == speakers[0]) | (kinds != TURN))
        if query.period:
            rough += nearness(query.period, table.at[rows])
        if not query.to_assistant:
            rough -= 0.7 * (table.traits[rows] & traits.ASSISTANT)
    rows = rows[_best(rough, count)]
    if not documents:
        after = step(table, table.following, rows)
        around = (step(table, table.previous, rows), after, step(table, table.following, after))
        rows = np.concatenate((rows, named, *around))
    return Candidates(distinct(rows), keywords, speakers, named, documents)


def step(table: Table, links: Integers, rows: Integers) -> Integers:
    """Each row's neighbour by `links`, or the row itself if it has no allowed one."""
    others = links[rows]
    missing = others < 0
    if table.allowed is not None:
        missing |= ~table.allowed.take(others)
    return np.where(missing, rows, others)


def distinct(rows: Integers) -> Integers:
    """`np.unique`, at a third of its cost for a few hundred rows."""
    rows = rows.flatten()
    rows.sort()
    first = np.empty(len(rows), bool)
    first[:1] = True
    np.not_equal(rows[1:], rows[:-1], out=first[1:])
    return rows[first]


def nearness(period: Period, at: NDArray[Any], after: Any = 7, before: Any = 2) -> Floats:
    """1 within the period, fading over some days: people tell of things after they happen."""
    offset = at - float(period.start)
    if period.yearly:
        offset = (offset + _YEAR / 2) % _YEAR - _YEAR / 2
    late = (offset - (period.end - period.start)) / (after * DAY)
    days = np.maximum(np.maximum(late, offset / (-before * DAY)), 0)
    fading: Floats = np.exp(-np.minimum(days, 30))
    return fading


def _seeds(k: int) -> int:
    return max(SEEDS, k + k // 2)


def _best(scores: NDArray[Any], count: int) -> Integers:
    """Where the `count` highest scores are, in no order. Of equal scores, the last are taken."""
    if len(scores) <= count:
        return np.arange(len(scores))
    least = np.partition(scores, -count)[-count]
    places: Integers = (scores >= least).nonzero()[0]
    if len(places) > count:
        places = places[scores[places].argsort(kind="stable")[-count:]]
    return places


def _nearest(cosines: Floats, allowed: NDArray[np.bool_] | None, count: int) -> Integers:
    """The `count` allowed rows with the highest cosines."""
    rows = _NONE
    if (stride := min(len(cosines) // _SAMPLE, count // 8) | 1) > 4 and len(cosines) > 4 * count:
        # A sample says how high the bar is, which saves sorting the rest.
        place = -2 * count // stride
        above = cosines > np.partition(cosines[::stride], place)[place]
        rows = (above if allowed is None else above & allowed).nonzero()[0]
    if len(rows) < count:
        rows = np.arange(len(cosines)) if allowed is None else allowed.nonzero()[0]
    return rows[_best(cosines[rows], count)]


def _speakers(query: Query, table: Table, near: Integers) -> list[int]:
    if not query.capitalised:
        return []
    sample = table.speakers[:: len(table.speakers) // _SAMPLE | 1]
    known = np.concatenate((sample, table.speakers[near]))
    if not np.count_nonzero(known):
        return []
    return [name for name in query.capitalised if np.count_nonzero(known == name)]


def _named(query: Query, table: Table) -> Integers:
    if not len(table.postings(traits.HAS_NAMES)[0]):
        return _NONE
    rows = np.concatenate([_NONE, *(table.postings(name)[0] for name in query.names())])
    return rows if table.allowed is None else rows[table.allowed[rows]]


def _dated(period: Period, table: Table, cosines: Floats | None, count: int) -> Integers:
    """The best rows from the period and the week after it, whatever their words."""
    start, end, within = period.start, period.end + 7 * DAY, np.zeros(len(table.at), bool)
    for years_back in range(3 if period.yearly else 1):
        shift = int(years_back * _YEAR)
        within |= (table.at >= start - shift) & (table.at < end - shift)
    rows = (within if table.allowed is None else within & table.allowed).nonzero()[0]
    if len(rows) and table.kinds[rows[0]] == DOCUMENT:
        return _NONE  # A document's time is when it was added, not what it is about.
    return rows[_best((table.lengths if cosines is None else cosines)[rows], count)]
