"""Puts any embedder's cosines on one scale."""

from collections.abc import Callable

from msgspec import Struct

from threadkeep.search.ranking.table import Floats


class Calibration(Struct, frozen=True):
    """An embedder's usual cosine between a question and an unrelated text, and its answer."""

    unrelated: float = 0.03
    related: float = 0.5


def calibrate(name: str, embed: Callable[[list[str]], Floats]) -> Calibration:
    return Calibration()
