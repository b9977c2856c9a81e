"""What the ranker is given: one collection, or its candidates, as columns."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Integers: TypeAlias = NDArray[np.integer[Any]]

TURN, FACT, ENTITY, DOCUMENT = range(4)


class Table(Struct, frozen=True, kw_only=True):
    """A row for each turn, fact, entity or chunk. Every array has one value a row."""

    cosines: Floats | None
    """With the query; 0 for a row with no vector yet, and None with no vectors at all."""
    vectors: Callable[[Integers], NDArray[Any]] | None
    """The vectors of some rows, at any scale."""
    postings: Callable[[int], tuple[Integers, Integers]]
    """The rows that hold a term, each once, and how often they hold it."""
    frequency: Callable[[int], int] | None = None
    """How many items of the collection hold a term, if the table is only a part of it."""
    size: int
    mean_length: float
    """Like `size`, that of the whole collection."""
    allowed: NDArray[np.bool_] | None = None
    kinds: Integers
    lengths: NDArray[Any]
    at: Integers
    traits: Integers
    speakers: Integers
    importance: Floats
    groups: Integers
    """A small number for the session or document, or -1."""
    previous: Integers
    following: Integers
    """Like `previous`, the row of the adjacent turn, or -1."""


def unit(vectors: NDArray[Any]) -> Floats:
    """Some rows' vectors, at length 1."""
    floats = vectors.astype(np.float32)
    floats /= np.sqrt(np.vecdot(floats, floats) + 1e-12)[:, None]
    return floats
