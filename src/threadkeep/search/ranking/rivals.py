"""Puts the newer of two statements on one subject first, in case it replaces the older."""

import numpy as np

from threadkeep.search.ranking import traits
from threadkeep.search.ranking.calibration import Scale
from threadkeep.search.ranking.candidates import Candidates
from threadkeep.search.ranking.signals import Measures
from threadkeep.search.ranking.table import ENTITY, Floats, Integers, Table

_TOP = 10
# Only the first few are worth displacing, by any of the top.
_DISPLACED = 3
# In units of closeness: how alike two statements must be, as a rule and when the newer speaks of
# a change, and how much further from the query the newer may be.
_ALIKE, _ALIKE_CHANGED = 0.95, 0.7
_FURTHER = 0.5
# In units of merit: how far behind the newer may be if only their keywords can be compared.
_BEHIND = 1.5


def newer_first(
    table: Table,
    found: Candidates,
    measures: Measures,
    merits: Floats,
    order: Integers,
    scale: Scale | None,
) -> Integers:
    """`order`, with each newer rival moved to just before the statement that it may replace.

    The newer has to be by the same speaker, and to hold as much of the query. One that speaks of
    a change ("moved", "no longer") may lack some words, but no name or number.
    """
    top = order[:_TOP]
    rows = found.rows[top]
    ages = list(zip(table.at[rows].tolist(), rows.tolist(), strict=True))
    if measures.vectors is not None and scale and scale.trust > 0.5:
        vectors, closeness = measures.vectors[top], measures.closeness[top]
        alike = scale.closeness(vectors[:_DISPLACED] @ vectors.T)
        alike *= closeness > closeness[:_DISPLACED, None] - _FURTHER
    else:
        near = merits[top] > merits[top[:_DISPLACED], None] - _BEHIND
        alike = near * (_ALIKE * (measures.coverage[top] > 0))
    pairs = [
        (older, newer)
        for older, newer in np.argwhere(alike >= _ALIKE_CHANGED).tolist()
        if newer > older and ages[newer] > ages[older]
    ]
    if not pairs:
        return order

    flags, speakers = table.traits[rows].tolist(), table.speakers[rows].tolist()
    kinds, held = table.kinds[rows].tolist(), measures.matches[:, top] > 0
    lacking = held[:, :_DISPLACED, None] & ~held[:, None]
    lacks_word = lacking.any(axis=0).tolist()
    lacks_specific = lacking[found.keywords.is_specific].any(axis=0).tolist()
    places = list(range(len(top)))
    for older, newer in pairs:
        if flags[newer] & traits.CHANGE:
            same_subject = not lacks_specific[older][newer]
        else:
            same_subject = alike[older, newer] >= _ALIKE and not lacks_word[older][newer]
        if (
            same_subject
            and speakers[older] == speakers[newer]
            and not (flags[older] ^ flags[newer]) & traits.ASSISTANT
            and not flags[newer] & ~flags[older] & traits.ASKS
            and ENTITY not in (kinds[older], kinds[newer])
        ):
            places[newer] = min(places[newer], places[older])
    moved = sorted(range(len(top)), key=lambda i: (-places[i], ages[i]), reverse=True)
    return np.concatenate((top[moved], order[_TOP:]))
