"""Judges a sentence by its words: whether it tells of its speaker, for long, and about what.

The weights are a logistic regression for each label, fitted on model-written sentences by
`python -m benchmarks.statement_fitting`. Scores are log odds, in tenths.
"""

from functools import cache
from pathlib import Path

import msgspec

from threadkeep.memory.statements.cue_words import Cued

TOPICS = (
    *("health", "diet", "instruction", "identity", "home", "work", "people", "partner", "pets"),
    *("transport", "gear", "money", "routine", "taste", "plan"),
)
LABELS = (*TOPICS, "change", "lasting", "tells")
"""Scores are stored in this order. A sentence `tells` of its speaker even if that does not last."""
HEALTH, TASTE, PLAN = map(TOPICS.index, ("health", "taste", "plan"))
CHANGE, LASTING, TELLS = range(len(TOPICS), len(LABELS))

SUBJECTS = tuple(
    f"on_{name}"
    for name in (
        *("food", "drink", "travel", "film", "music", "books", "games", "exercise", "medicine"),
        *("clothes", "skin", "study", "gifts"),
    )
)
"""Cues that a request can share with a statement. They are stored as bits, in this order."""

TOPIC_CUES = frozenset((*TOPICS, "body", "cannot", "style", "distaste"))
WEIGHTS = Path(__file__).with_name("weights.json")
_PAIRED = ["me", "my", "talk", "people", "pets", "instruction", "cannot", "change", "past"]
_PAIRED += ["on_food", "generic"]


class Weights(msgspec.Struct, frozen=True):
    words: dict[str, list[int]]
    """What each feature adds to each label, in hundredths."""
    vectors: list[list[float]]
    """For each label and the default embedder: the weights of a vector, the words' score and 1."""


@cache
def weights() -> Weights:
    return msgspec.json.decode(WEIGHTS.read_bytes(), type=Weights)


def features(cued: Cued, asks: bool, question: Cued | None = None) -> set[str]:
    """`question` is the one that the sentence answers, which then lends it its topic."""
    words, cues = cued.words, cued.cues
    found = {"", f"length:{min(len(words).bit_length(), 5)}", *words}
    if question is not None:
        cues |= question.cues & TOPIC_CUES | {"me"}
        found.add("is:answer")
        found.update(f"asked:{name}" for name in question.cues)
    personal = not cues.isdisjoint(("me", "my"))
    kind = "question" if asks or "asks" in cued.opening else "personal" if personal else "other"
    found.update((f"is:{kind}", f"is:{kind}:{asks}"))
    found.update(f"cue:{name}" for name in cues)
    found.update(f"opens:{name}" for name in cued.opening)
    topical = cues & TOPIC_CUES
    found.update(f"{kind}+{name}" for name in topical or ["nothing"])
    found.update(f"{kind}+{name}" for name in cues & {"generic", "talk", "past"})
    found.update(f"{one}+{other}" for one in _PAIRED if one in cues for other in topical)
    found.update(map("{} {}".format, ["^", *words], words))
    return found


def scores(found: set[str]) -> list[int]:
    """A score for each of `LABELS`, given a sentence's `features`."""
    known = weights().words
    rows = [known[feature] for feature in found if feature in known]
    return [round(sum(column) / 10) for column in zip(*rows, strict=True)]


def subjects(cued: Cued) -> int:
    return sum(1 << bit for bit, name in enumerate(SUBJECTS) if name in cued.cues)
