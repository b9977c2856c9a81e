"""The fitted parameters that judge statements.

`python -m benchmarks.statement_fitting` fits them on model-written sentences, and writes the file.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from threadkeep.search.scan import Array

FILE = Path(__file__).with_name("weights.npz")
WORD_UNIT = 0.04
"""The log odds that a word's weight of 1 stands for."""


def product(left: Array, right: Array) -> Array:
    """`left @ right` without BLAS, whose threads would then spin on the other cores."""
    found: Array = np.einsum("...j,jk->...k", left, right)
    return found


class Network(NamedTuple):
    """A logistic regression on its inputs and on one hidden layer."""

    hidden: Array
    hidden_bias: Array
    output: Array
    direct: Array
    bias: Array

    def odds(self, inputs: Array) -> Array:
        """The log odds of each label, for each row of inputs."""
        layer = np.maximum(product(inputs, self.hidden) + self.hidden_bias, 0)
        found: Array = product(layer, self.output) + product(inputs, self.direct) + self.bias
        return found


class Weights(NamedTuple):
    features: dict[str, int]
    """The row of `words` for each feature of a sentence."""
    words: Array
    sentence: Network
    """From an English sentence's odds by words and its default vector, to better odds."""
    sentence_multilingual: Network
    """The same for any language, and the multilingual embedder."""
    pair: Network
    """Whether one statement replaces another."""
    pair_by_words: Network
    """The same where vectors cannot tell."""

    def save(self) -> None:
        arrays = {"features": np.frombuffer("\n".join(self.features).encode(), np.uint8)}
        for name in self._fields[2:]:
            for part, values in getattr(self, name)._asdict().items():
                arrays[f"{name}.{part}"] = values.astype(np.float16)
        np.savez_compressed(FILE, allow_pickle=False, words=self.words, **arrays)


@cache
def weights() -> Weights:
    with np.load(FILE) as stored:
        names = stored["features"].tobytes().decode().split("\n")
        networks = (
            Network(*(stored[f"{name}.{part}"].astype(np.float32) for part in Network._fields))
            for name in Weights._fields[2:]
        )
        return Weights(dict(zip(names, range(len(names)), strict=True)), stored["words"], *networks)


def chance(odds: Array) -> Array:
    """The probability that log odds stand for."""
    found: Array = 0.5 + 0.5 * np.tanh(odds / 2)
    return found


def sentence_inputs(vectors: Array, odds: Array) -> Array:
    """What `Weights.sentence` reads. Both parts are scaled to about the same spread."""
    return np.concatenate((vectors * 8, np.clip(odds, -6, 6) / 4), axis=1, dtype=np.float32)
