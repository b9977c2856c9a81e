"""What each signal counts, with vectors and without. A difference of 1 is a factor e in the odds."""

from typing import TypeAlias

Weights: TypeAlias = dict[str, tuple[float, float]]

FITTED: Weights = {
    "asks": (-0.35, -0.2),
    "assistant": (-4.53, -4.6),
    "coverage": (2.17, 2.33),
    "date": (3.24, 3.45),
    "date told of": (1.7, 2.01),
    "distinctive": (2.12, 0.0),
    "first speaker": (1.07, 1.07),
    "keywords": (0.75, 3.25),
    "keywords alone": (2.24, 0.0),
    "keywords nearby": (1.57, 2.14),
    "kind of answer": (1.59, 1.74),
    "length": (0.88, 0.54),
    "personal": (0.77, 0.62),
    "question's keywords": (0.16, 0.47),
    "question's vector": (0.62, 0.01),
    "same subject": (-0.61, 0.0),
    "session": (1.75, 2.53),
    "speaker": (2.82, 2.49),
    "two turns back": (0.37, 0.69),
    "vectors": (1.38, 0.0),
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
