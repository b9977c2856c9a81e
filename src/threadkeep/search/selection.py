"""Finds the highest of many scores without sorting them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_SAMPLE = 512


def _nth_highest(scores: NDArray[Any], n: int) -> Any:
    (parted := scores.copy()).partition(-n)
    return parted[-n]


def highest(scores: NDArray[Any], count: int) -> NDArray[np.intp]:
    """Where the `count` highest scores are, in no order. Of equal scores, the last are taken."""
    if len(scores) <= count:
        return np.arange(len(scores))
    places: NDArray[np.intp] = (scores >= _nth_highest(scores, count)).nonzero()[0]
    if len(places) > count:
        places = places[scores[places].argsort(kind="stable")[-count:]]
    return places


def highest_allowed(
    scores: NDArray[Any], allowed: NDArray[np.bool_] | None, count: int
) -> NDArray[np.intp]:
    """As `highest`, among the allowed places. It suits scores that are seldom equal."""
    rows = np.empty(0, np.intp)
    if (stride := min(len(scores) // _SAMPLE, count // 8) | 1) > 4 and len(scores) > 4 * count:
        # A sample says how high the bar is, which saves sorting the rest.
        above = scores > _nth_highest(scores[::stride], -(-2 * count // stride))
        rows = (above if allowed is None else above & allowed).nonzero()[0]
    if len(rows) < count:
        rows = np.arange(len(scores)) if allowed is None else allowed.nonzero()[0]
    return rows[highest(scores[rows], count)]
