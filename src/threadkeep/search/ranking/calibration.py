"""Puts any embedder's cosines on one scale, and finds out which languages it can read."""

from typing import Protocol

import numpy as np
from msgspec import Struct

from threadkeep.models.embedders.model_files import DEFAULT
from threadkeep.search.ranking.probes import PROBES
from threadkeep.search.ranking.table import Floats


class Embed(Protocol):
    def __call__(self, texts: list[str], /, *, query: bool) -> Floats: ...


class Scale(Struct, frozen=True):
    """An embedder's cosines between questions and statements, in one group of languages."""

    unrelated: float
    span: float
    """From the usual cosine of an unrelated pair up to that of a question and its answer."""
    trust: float
    """From 0 if it cannot tell the two apart, to 1."""

    def closeness(self, cosines: Floats) -> Floats:
        return (cosines - self.unrelated) / self.span


class Calibration(Struct, frozen=True):
    """A scale for each group of languages. The defaults are the default embedder's."""

    english: Scale = Scale(0.035, 0.469, 1.0)
    latin: Scale = Scale(0.422, 0.387, 0.0)
    other: Scale = Scale(0.611, 0.356, 0.0)


def calibrate(name: str, embed: Embed) -> Calibration:
    """The calibration of the embedder of that name. `embed` gives vectors of unit length."""
    return Calibration() if name == DEFAULT else probe(embed)


def probe(embed: Embed) -> Calibration:
    """Measure an embedder on a few short texts, in two calls."""
    pairs = [pair for lists in PROBES.values() for one in lists for pair in one]
    statements = embed([statement for statement, _ in pairs], query=False)
    cosines = embed([question for _, question in pairs], query=True) @ statements.T
    scales, start = {}, 0
    for language, lists in PROBES.items():
        related, unrelated = [], []
        for one in lists:
            block = cosines[start : start + len(one), start : start + len(one)]
            related.append(block.diagonal())
            unrelated.append(block[~np.eye(len(one), dtype=bool)])
            start += len(one)
        scales[language] = _scale(np.concatenate(related), np.concatenate(unrelated))
    return Calibration(**scales)


def _scale(related: Floats, unrelated: Floats) -> Scale:
    usual, noise = float(unrelated.mean()), max(float(unrelated.std()), 0.005)
    gap = float(related.mean()) - usual
    # Trust starts where answers stand out of the noise, and the span keeps noise below relevance.
    trust = min(max((gap / noise - 1) / 2, 0.0), 1.0)
    return Scale(usual, max(gap, noise * 5), trust)
