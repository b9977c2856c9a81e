"""Puts the newer of two statements on one subject first, in case it replaces the older."""

import numpy as np

from threadkeep.search.ranking import traits
from threadkeep.search.ranking.calibration import Scale
from threadkeep.search.ranking.candidates import Candidates
from threadkeep.search.ranking.signals import Measures
from threadkeep.search.ranking.table import ENTITY, Floats, Integers, Table, unit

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
    pairs = [
        (old, new)
        for old, to_others in enumerate(alike)
        for new in range(old + 1, len(top))
        if to_others[new] >= _ALIKE_CHANGED and ages[new] > ages[old]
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
        if short and lengths[old] <= _SHORT and flags[new] & traits.CHANGE:
            return True
        if table.importance[rows[old]] > table.importance[rows[new]]:
            return False
        covered = by_vector and not lacking and (short or coverage[new] >= _WELL_COVERED)
        limit = _BEHIND_COVERED if covered else _BEHIND
        return bool(alike[old][new] >= _ALIKE and merit[old] - merit[new] < limit)

    places = list(range(len(top)))
    for old, new in pairs:
        if places[old] < places[new] and replaces(new, old):
            places[new] = places[old]
    moved = sorted(range(len(top)), key=lambda i: (-places[i], ages[i]), reverse=True)
    return np.concatenate((top[moved], order[_TOP:]))
