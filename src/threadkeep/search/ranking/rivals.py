"""Puts the newer of two statements on one subject first, in case it replaces the older."""

import numpy as np

from threadkeep.search.ranking import traits
from threadkeep.search.ranking.calibration import Scale
from threadkeep.search.ranking.candidates import Candidates
from threadkeep.search.ranking.signals import Measures
from threadkeep.search.ranking.table import ENTITY, FACT, Floats, Integers, Table, unit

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
            or (flags[old] ^ flags[new]) & traits.ASSISTANT
            or ENTITY in (kinds[old], kinds[new])
            or lacking & (found.keywords.specific if by_vector else -1)
            or (short and flags[new] & traits.ASKS)
        ):
            return False
        changed, both_facts = flags[new] & traits.CHANGE, facts[old] and facts[new]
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
