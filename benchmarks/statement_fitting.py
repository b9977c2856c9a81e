"""Fits the weights that judge statements, and writes them into the package.

The sentences in `sentences/` are model-written. Each label gets two logistic regressions: one on
a sentence's words, and one on its vector and that first score. The second is fitted on first scores
that come from the other folds, as those of a new sentence would.
"""

from collections import Counter
from pathlib import Path

import msgspec
import numpy as np

from threadkeep import LocalEmbedder
from threadkeep.memory.statements import topics
from threadkeep.memory.statements.cue_words import read_cues

FOLDS = 5
# The spread that is expected of a weight. A cue stands for many words, so it may weigh more.
WORD_SPREAD, CUE_SPREAD, VECTOR_SPREAD = 0.7, 1.3, 3.5


def examples():
    """Each sentence's text, features, labels, and whether it is English."""
    for path in sorted(Path(__file__).with_name("sentences").glob("*.txt")):
        for line in path.read_text("utf-8").splitlines():
            if line.startswith("#"):
                labels = set(line[1:].split())
                labels |= {"lasting"} if labels & set(topics.TOPICS) else set()
                labels |= set() if "none" in labels else {"tells"}
            elif line and not line.startswith("//"):
                question, _, text = line.rpartition(" => ")
                cued = read_cues(text)
                asked = read_cues(question) if question else None
                features = topics.features(cued, text.endswith(("?", "？")), asked)
                row = [label in labels for label in topics.LABELS]
                yield f"{question} {text}".strip(), features, row, cued.language == "en"


def regress(x, y, spread, steps=400):
    """The weights for each column of `y`, by gradient descent with momentum."""
    x = (x * spread).astype(np.float32)
    direction = np.ones(x.shape[1], np.float32)
    for _ in range(20):
        direction = x.T @ (x @ direction)
        direction /= (largest := np.linalg.norm(direction))
    weights = ahead = np.zeros((x.shape[1], y.shape[1]), np.float32)
    for step in range(steps):
        gradient = x.T @ (1 / (1 + np.exp(-np.clip(x @ ahead, -30, 30))) - y) + ahead
        moved = ahead - gradient / (largest / 4 + 1)
        weights, ahead = moved, moved + (moved - weights) * step / (step + 3)
    return weights * spread[:, None]


def held_out(x, y, spread):
    """Each row's scores by the weights of the other folds."""
    fold, scores = np.arange(len(x)) % FOLDS, np.zeros(y.shape)
    for number in range(FOLDS):
        out = fold == number
        scores[out] = x[out] @ regress(x[~out], y[~out], spread)
    return scores


def f1(scores, y):
    return round(float(2 * ((scores > 0) * y).sum() / ((scores > 0).sum() + y.sum())), 2)


def main():
    texts, features, labels, english = zip(*examples(), strict=True)
    y, english = np.array(labels, np.float32), np.array(english)
    counts = Counter(feature for some in features for feature in some)
    names = sorted(name for name, count in counts.items() if count > 1 + (" " in name))
    x = np.array([[name in some for name in names] for some in features], np.float32)
    spread = np.array([CUE_SPREAD if {":", "+"} & set(name) else WORD_SPREAD for name in names])
    spread[names.index("")] = 3.0
    by_words = np.rint(regress(x, y, spread) * 100).astype(int)
    first, y = held_out(x, y, spread)[english], y[english]
    vectors = LocalEmbedder().embed(texts)[english]
    spread = np.array([VECTOR_SPREAD] * vectors.shape[1] + [0.5, 2.0])
    by_vectors = []
    for column, label in enumerate(topics.LABELS):
        both, wanted = np.c_[vectors, first[:, column], np.ones(len(y))], y[:, [column]]
        by_vectors.append(regress(both, wanted, spread)[:, 0].round(2).tolist())
        with_vectors = f1(held_out(both, wanted, spread), wanted)
        print(f"{label}: F1 {f1(first[:, [column]], wanted)} by words, {with_vectors} with vectors")
    fitted = topics.Weights(dict(zip(names, by_words.tolist(), strict=True)), by_vectors)
    topics.WEIGHTS.write_bytes(msgspec.json.encode(fitted) + b"\n")


if __name__ == "__main__":
    main()
