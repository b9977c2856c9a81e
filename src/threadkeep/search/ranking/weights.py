"""What each signal counts, with vectors and without. A difference of 1 is a factor e in the odds."""

from typing import TypeAlias

Weights: TypeAlias = dict[str, tuple[float, float]]

FITTED: Weights = {
    "asks": (-0.27, -0.14),
    "assistant": (-4.44, -4.49),
    "coverage": (2.19, 2.34),
    "date": (3.24, 3.46),
    "date told of": (1.7, 2.02),
    "distinctive": (2.08, 0.0),
    "first speaker": (1.03, 1.04),
    "keywords": (0.85, 3.29),
    "keywords alone": (2.17, 0.0),
    "keywords nearby": (1.66, 2.18),
    "kind of answer": (1.64, 1.79),
    "length": (0.98, 0.53),
    "personal": (0.74, 0.6),
    "question's keywords": (0.16, 0.49),
    "question's vector": (0.64, -0.01),
    "same subject": (-0.59, 0.0),
    "session": (1.74, 2.52),
    "speaker": (2.84, 2.54),
    "standing wish": (1.35, 1.31),
    "two turns back": (0.36, 0.69),
    "vectors": (1.34, 0.0),
}
"""For conversations, as `python -m benchmarks.fitting` prints them."""

CHOSEN: Weights = {
    # Most evidence is in people's own words, but the assistant's best match keeps a place.
    "best reply": (2.5, 2.0),
    "asked of assistant": (0.5, 0.5),
    "stated": (0.5, 0.5),
    "importance": (2.0, 2.0),
    "named": (5.0, 5.0),
}
"""For what the public conversations have too few examples of, or none."""

DOCUMENTS: Weights = {"keywords": (4.0, 4.0), "vectors": (3.75, 0.0), "feedback": (2.5, 0.0)}


def weight(name: str, trust: float, documents: bool) -> float:
    """The weight of a signal, for an embedder that is trusted this far with the query."""
    with_vectors, without = DOCUMENTS[name] if documents else FITTED.get(name) or CHOSEN[name]
    return without + (with_vectors - without) * trust
