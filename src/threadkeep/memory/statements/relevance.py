"""Ranks a user's statements for a request: by its message, its conversation and its period.

The bar is low and fixed. A short statement costs little, a missed one costs much, and neither
changes as a history grows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from threadkeep.memory.statements import topics
from threadkeep.memory.statements.cue_words import Cued, read_cues
from threadkeep.memory.statements.table import Table
from threadkeep.memory.statements.weights import chance, product
from threadkeep.search import analyser
from threadkeep.search.periods import DAY, Period, named_period
from threadkeep.search.ranking import Query
from threadkeep.search.ranking.calibration import Calibration
from threadkeep.search.ranking.candidates import nearness
from threadkeep.search.scan import Array
from threadkeep.sessions.heads import SPAN


class _Weights(NamedTuple):
    """In merit, of which a usual answer's vector gives 1."""

    words: float
    subject: float
    risk: float
    lasting: float
    tells: float
    bar: float


_REQUESTING = _Weights(words=0.6, subject=0.7, risk=0.3, lasting=0.2, tells=0.0, bar=-0.1)
_LOOKING_BACK = _Weights(words=0.9, subject=0.15, risk=0.0, lasting=0.0, tells=0.1, bar=0.25)
# The log odds of lasting count within these bounds, and news of a change adds to them.
_LASTING, _NEWS = (-4.0, 2.0), 1.5
# For a taste when advice is asked, for one on its subject, and for being of the period asked about.
_TASTE, _TASTE_ON_SUBJECT, _DATE = 0.45, 0.4, 0.3
# What a match with the conversation counts, beside one with the message.
_CONTEXT = 0.75
_READ_CHARACTERS = 2_000
# In characters: of each earlier message, and of one that says enough by itself.
_CONTEXT_CHARACTERS, _STANDS_ALONE = 160, 160
_MOST = 120
_SHORT_WORDS = 12
_RECAP_WORDS = Query.parse(
    """discuss talk chat speak spoke conversation recap cover happen say tell ask mention
    summarise summarize sort thing kind topic stuff remind remember day week weekend month year
    ago last past previous time today yesterday morning evening night earlier leave left january
    february march april may june july august september october november december monday tuesday
    wednesday thursday friday saturday sunday twenty thirty couple one two three four five six
    seven eight nine ten first second third fourth fifth sixth seventh eighth ninth tenth eleventh
    twelfth thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth
    thirtieth give go work session subject main summary everything anything""",
    0,
).keywords


class Request(Struct, frozen=True):
    """A message, as it bears on what to recall."""

    query: Query
    cued: Cued
    context: str
    """What the user said before it in the conversation, unless it stands alone."""
    now: int
    period: Period | None
    """The past period that it asks about."""
    coming: Period | None
    """The period to come that it asks about."""

    @classmethod
    def read(cls, text: str, earlier: Sequence[str], now: int, utc_offset: int) -> "Request":
        query, half = Query.parse(text, now, utc_offset), _READ_CHARACTERS // 2
        if len(text) > _READ_CHARACTERS:
            text = f"{text[:half]} {text[-half:]}"
        cued = read_cues(text)
        past = "recap" in cued.cues or query.of_the_past
        period = named_period(text, now, utc_offset) if past else None
        coming = None if "recap" in cued.cues else named_period(text, now, utc_offset, ahead=True)
        if coming is None and "upcoming" in cued.cues:
            coming = Period(now, now + 366 * DAY)
        earlier = earlier if len(text) < _STANDS_ALONE else ()
        around = dict.fromkeys(said[:_CONTEXT_CHARACTERS] for said in (*earlier[:1], *earlier[-2:]))
        return cls(
            query,
            cued,
            "\n".join(around),
            now,
            period if period and period.start <= now else None,
            coming if coming and coming.end > now else None,
        )

    @property
    def looks_back(self) -> bool:
        """Whether it asks about the past, and not for something to be done."""
        cues, query = self.cued.cues, self.query
        if not cues.isdisjoint(("recap", "last_time", "about_me")) or query.to_assistant:
            return True
        asks_of_self = query.asks and not cues.isdisjoint(("me", "my"))
        return asks_of_self and "advice" not in cues

    @property
    def small_talk(self) -> bool:
        asks = not self.cued.cues.isdisjoint(("about_me", "last_time", "upcoming"))
        return self.query.small_talk and not asks and not (self.query.asks and self.context)

    @property
    def about_the_user(self) -> bool:
        return "about_me" in self.cued.cues and len(self.cued.words) <= _SHORT_WORDS

    @property
    def only_recaps(self) -> bool:
        """Whether it asks what was talked about at some time, and names no subject."""
        timed = "last_time" in self.cued.cues or (self.period and "recap" in self.cued.cues)
        return bool(timed) and self.names_no_subject

    @property
    def names_no_subject(self) -> bool:
        if self.query.language != "english":
            return len(self.cued.words) <= _SHORT_WORDS
        words = [word for word in analyser.content_words(self.query.text) if word.isalpha()]
        return all(analyser.terms_of(word)[0] in _RECAP_WORDS for word in words)


class Ranked(NamedTuple):
    row: int
    merit: float
    score: float
    """As a search would give it: from 0.5 up, the row answers the request."""


def merits(
    table: Table,
    request: Request,
    vectors: Sequence[Array],
    calibration: Calibration | None,
    by_subject: bool,
) -> tuple[Array, Array]:
    """Each row's merit and score. `vectors` are those of the message and its context, if any.

    With `by_subject`, a row gains from being on the request's subject, whatever its words.
    """
    query, way = request.query, _LOOKING_BACK if request.looks_back else _REQUESTING
    scale = getattr(calibration, query.language) if calibration and vectors else None
    trust = (table.scales > 0) * scale.trust if scale else 0.0
    if scale and query.language == "english" and calibration:
        trust *= np.where(table["english"], 1, calibration.latin.trust)
    by_words = way.words + 1.2 * (1 - trust)

    def closeness_to(place: int) -> Array | float:
        return scale.closeness(table.cosines(vectors[place])) * trust if scale else 0.0

    closeness, coverage = closeness_to(0), _coverage(table, query.keywords)
    odds = closeness * 7.5 + coverage * (10 - 6 * trust) - (2.5 + 2.25 * trust)
    merit = closeness + coverage * by_words
    needs = _needs(table, request.cued, query.asks, vectors[:1])
    if request.context:
        terms = dict.fromkeys(analyser.term_counts(request.context), 1.0)
        around = (closeness_to(1) + _coverage(table, terms) * by_words) * _CONTEXT
        merit = np.maximum(merit, around) + 0.25 * np.minimum(merit, around)
        opening = read_cues(request.context[:_CONTEXT_CHARACTERS])
        needs = np.maximum(needs, _needs(table, opening, False, vectors[1:]) * _CONTEXT)
    chances = table.chances
    affinity = np.minimum(product(needs, chances[topics.OF_SUBJECTS]), 1) * chances[topics.TELLS]
    merit += affinity * (way.subject * by_subject) * (2 - trust)
    if "advice" in request.cued.cues:
        merit += chances[topics.TASTE] * (_TASTE + _TASTE_ON_SUBJECT * affinity)
    merit += chances[topics.HEALTH] * chances[topics.LASTING] * way.risk
    news = chances[topics.CHANGE] * chances[topics.LASTING] * _NEWS
    merit += (table.odds[:, topics.LASTING].clip(*_LASTING) + news) * way.lasting
    merit += table.odds[:, topics.TELLS].clip(_LASTING[0], 0) * way.tells
    if request.period:
        merit += _DATE * nearness(request.period, table["at"])
    return merit, chance(odds / 2)


def _coverage(table: Table, keywords: dict[int, float]) -> Array:
    """The share of a query's words that each row holds. The rarer count more."""
    terms = np.fromiter(keywords, np.int64, len(keywords))
    shares = np.fromiter(keywords.values(), float, len(terms))
    shared, whole = table.words.held(terms, shares)
    # A long query is never covered in full, and a short one is by chance.
    whole /= max(shares.sum() / 5.5, 0.3) ** 0.25
    found: Array = shared / max(whole, 1e-6)
    return found


def _needs(table: Table, cued: Cued, asks: bool, vector: Sequence[Array]) -> Array:
    """The chance that a request is on each of `topics.SUBJECTS`. It may have no vector."""
    odds = np.array([topics.scores(topics.features(cued, asks))], np.float32) / 10
    if vector:
        odds = table.with_vectors(odds, vector[0][None], np.array([cued.language == "en"]))
    return chance(odds[0, topics.OF_SUBJECTS])


def best(
    table: Table, request: Request, merit: Array, score: Array, among: Array, least: float
) -> list[Ranked]:
    """The rows that pass the bar, best first. A row's merit must also reach `least`."""
    way = _LOOKING_BACK if request.looks_back else _REQUESTING
    bar = max(way.bar, least)
    rows = (among & (merit >= bar) & (table["judged"] > 0)).nonzero()[0]
    rows = rows[np.lexsort((table["at"][rows], merit[rows]))[: -_MOST - 1 : -1]]
    return list(map(Ranked, rows.tolist(), merit[rows].tolist(), score[rows].tolist()))


def sample(table: Table, request: Request, merit: Array, among: Array) -> list[int]:
    """Rows from each conversation that a request asks about, or the plans that it does."""
    at, entry = table["at"], table["entry"]
    if coming := request.coming:
        due = (table["due"] < coming.end) & (table["due_end"] > max(coming.start, request.now))
        rows = (among & due).nonzero()[0]
        if len(rows) or not request.period:
            return [int(row) for row in rows[table["due"][rows].argsort(kind="stable")[:_MOST]]]
    among = among & (entry > 0) & (at <= request.now)
    if request.period and ("recap" in request.cued.cues or request.names_no_subject):
        among &= (at >= request.period.start) & (at < request.period.end)
    elif "last_time" in request.cued.cues and among.any():
        latest = np.lexsort((entry, np.where(among, at, 0)))[-1]
        among &= (entry // SPAN == entry[latest] // SPAN) & (at > at[latest] - DAY // 2)
    else:
        return []
    rows = among.nonzero()[0]
    telling = np.minimum(table.sizes[rows], 120) / 100 + table.chances[topics.TELLS, rows] / 2
    rows = rows[(-telling - merit[rows] * (not request.only_recaps) * 3).argsort(kind="stable")]
    conversations: dict[tuple[int, int], list[int]] = {}
    for row, session, day in zip(rows.tolist(), entry[rows] // SPAN, at[rows] // DAY, strict=True):
        conversations.setdefault((session, day), []).append(row)
    turns = [(n, row) for some in conversations.values() for n, row in enumerate(some[:_MOST])]
    return [row for _, row in sorted(turns, key=lambda pair: pair[0])[:_MOST]]
