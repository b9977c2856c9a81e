"""What each signal counts, with vectors and without. Sums are log odds among candidates."""

from typing import TypeAlias

Weights: TypeAlias = dict[str, tuple[float, float]]

FITTED: Weights = {
    "addresses speaker": (-0.79, -0.19),
    "asks": (-0.26, -0.13),
    "assistant": (-4.77, -4.48),
    "coverage": (2.19, 2.31),
    "date": (3.21, 3.46),
    "date told of": (1.75, 2.0),
    "distinctive": (2.38, 0.0),
    "first speaker": (1.06, 1.07),
    "keywords": (0.85, 3.28),
    "keywords alone": (2.12, 0.0),
    "keywords nearby": (1.64, 2.06),
    "keywords two back": (0.55, 0.73),
    "kind of answer": (1.65, 1.77),
    "length": (1.02, 0.65),
    "personal": (0.77, 0.62),
    "question's keywords": (0.05, 0.5),
    "question's vector": (0.64, 0.03),
    "session": (1.79, 2.5),
    "speaker": (2.09, 2.43),
    "speaker alone": (0.91, 0.0),
    "standing wish": (1.84, 1.58),
    "vectors": (1.34, 0.0),
}
"""For conversations, as `python -m benchmarks.fitting` prints them."""

CHOSEN: Weights = {
    # Most evidence is in people's own words, but the assistant's best match keeps a place.
    "best reply": (2.5, 2.0),
    "asked of assistant": (0.5, 0.5),
    "echo": (-4.5, -1.5),
    "stated": (0.5, 0.5),
    "beside the point": (1.0, 1.0),
    "importance": (2.0, 2.0),
    "named": (5.0, 5.0),
}
"""For what the public conversations have too few examples of, or none."""

DOCUMENTS: Weights = {"keywords": (4.0, 4.0), "vectors": (3.75, 0.0), "feedback": (2.5, 0.0)}


def weight(name: str, trust: float, documents: bool) -> float:
    """The weight of a signal, for an embedder that is trusted this far with the query."""
    with_vectors, without = DOCUMENTS[name] if documents else FITTED.get(name) or CHOSEN[name]
    return without + (with_vectors - without) * trust
