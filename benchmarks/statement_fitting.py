"""Fits the weights that judge statements, and writes them into the package.

The sentences in `sentences/` are model-written. Each label gets two logistic regressions: one on
a sentence's words, and one on its vector and that first score. The second is fitted on first scores
that come from the other folds, as those of a new sentence would.
"""

import random
from collections import Counter
from pathlib import Path

import msgspec
import numpy as np

from threadkeep import LocalEmbedder
from threadkeep.memory.statements import topics
from threadkeep.memory.statements.cue_words import read_cues

FOLDS = 4
SHAPES = (
    *("{other}, {text}", "{text}, {other}", "{other} and {text}", "{text} so {other}"),
    *("{other}. {text}", "{text}. {other}", "{other} but anyway {text}", "btw {text}"),
    *("{text} lol", "ugh {text}", "yeah so {text}", "{text} tbh", "oh and {text}", "Well, {text}."),
)
# The spread that is expected of a weight. A cue stands for many words, so it may weigh more.
WORD_SPREAD, CUE_SPREAD, VECTOR_SPREAD = 0.55, 1.1, 2.4


def sentences():
    """Each sentence, the question that it answers or "", and its labels."""
    for path in sorted(Path(__file__).with_name("sentences").glob("*.txt")):
        for line in path.read_text("utf-8").splitlines():
            if line.startswith("#"):
                labels = set(line[1:].split())
                labels |= {"lasting"} if labels & set(topics.TOPICS) else set()
                labels |= set() if "none" in labels else {"tells"}
            elif line and not line.startswith("//"):
                question, _, text = line.rpartition(" => ")
                yield text, question, labels


def examples():
    """Each example's text, features, labels, fold, and whether it is English.

    An English sentence comes twice: as it is, and amid filler or idle words from its own fold.
    """
    chance, found = random.Random(0), list(sentences())
    idle = [[] for _ in range(FOLDS)]
    for number, (text, _, labels) in enumerate(found):
        if "lasting" not in labels and "?" not in text and read_cues(text).language == "en":
            idle[number % FOLDS].append((text.rstrip(".!"), labels))
    for number, (text, question, labels) in enumerate(found):
        forms, english = [(text, labels)], read_cues(text).language == "en"
        if english and not question and "?" not in text:
            other, its_labels = chance.choice(idle[number % FOLDS])
            shape = chance.choice(SHAPES)
            mixed = shape.format(text=text.rstrip(".!"), other=other)
            forms.append((mixed, labels | its_labels if "other" in shape else labels))
        for form, its_labels in forms:
            asked = read_cues(question) if question else None
            features = topics.features(read_cues(form), form.endswith(("?", "？")), asked)
            row = [label in its_labels for label in topics.LABELS]
            yield f"{question} {form}".strip(), features, row, number % FOLDS, english


def regress(x, y, spread, steps=250):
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


def held_out(x, y, spread, fold):
    """Each row's scores by the weights of the other folds."""
    scores = np.zeros(y.shape)
    for number in range(FOLDS):
        out = fold == number
        scores[out] = x[out] @ regress(x[~out], y[~out], spread)
    return scores


def f1(scores, y):
    return round(float(2 * ((scores > 0) * y).sum() / ((scores > 0).sum() + y.sum())), 2)


def main():
    texts, features, labels, fold, english = zip(*examples(), strict=True)
    y, fold, english = np.array(labels, np.float32), np.array(fold), np.array(english)
    counts = Counter(feature for some in features for feature in some)
    names = sorted(name for name, count in counts.items() if count > 2 + 3 * (" " in name))
    x = np.array([[name in some for name in names] for some in features], np.float32)
    spread = np.array([CUE_SPREAD if {":", "+"} & set(name) else WORD_SPREAD for name in names])
    spread[names.index("")] = 3.0
    by_words = np.rint(regress(x, y, spread) * 100).astype(int)
    first, y, fold = held_out(x, y, spread, fold)[english], y[english], fold[english]
    vectors = LocalEmbedder().embed(texts)[english]
    spread = np.array([VECTOR_SPREAD] * vectors.shape[1] + [1.0, 2.0])
    by_vectors = []
    for column, label in enumerate(topics.LABELS):
        both, wanted = np.c_[vectors, first[:, column], np.ones(len(y))], y[:, [column]]
        by_vectors.append(regress(both, wanted, spread)[:, 0].round(2).tolist())
        with_vectors = f1(held_out(both, wanted, spread, fold), wanted)
        print(f"{label}: F1 {f1(first[:, [column]], wanted)} by words, {with_vectors} with vectors")
    fitted = topics.Weights(dict(zip(names, by_words.tolist(), strict=True)), by_vectors)
    topics.WEIGHTS.write_bytes(msgspec.json.encode(fitted) + b"\n")


if __name__ == "__main__":
    main()
