"""Judges a sentence by its words: whether it tells of its speaker, for long, and about what.

Each label has a logistic regression. Scores are log odds, in tenths.
"""

from threadkeep.memory.statements.cue_words import Cued

TOPICS = (
    *("health", "diet", "instruction", "identity", "home", "work", "people", "partner", "pets"),
    *("transport", "gear", "money", "routine", "taste", "plan"),
)
"""The kinds of lasting thing that people tell."""
SUBJECTS = tuple(
    f"on_{name}"
    for name in (
        *("food", "drink", "travel", "film", "music", "books", "games", "exercise", "medicine"),
        *("clothes", "skin", "study", "gifts", "nearby", "driving", "tech", "career", "house"),
        *("schedule", "spending", "animals", "family", "romance", "writing"),
    )
)
"""What a request is on, and so the requests that a statement bears on, whatever their words."""
LABELS = (*TOPICS, "change", "lasting", "tells", *SUBJECTS)
"""Scores are stored in this order. A sentence `tells` of its speaker even if that does not last."""
HEALTH, DIET, TASTE, PLAN, CHANGE, LASTING, TELLS = map(
    LABELS.index, ("health", "diet", "taste", "plan", "change", "lasting", "tells")
)
OF_TOPICS, OF_SUBJECTS = slice(len(TOPICS)), slice(TELLS + 1, len(LABELS))

TOPIC_CUES = frozenset((*TOPICS, "body", "cannot", "style", "distaste"))
_PAIRED = frozenset(("me", "my", "talk", "people", "pets", "instruction", "cannot", "change"))
_PAIRED |= {"past", "on_food", "generic"}
_STEM = 5


def features(cued: Cued, asks: bool, question: Cued | None = None) -> set[str]:
    """`question` is the one that the sentence answers, which then lends it its topic."""
    words, cues = cued.characters or cued.words, cued.cues
    found = {"", f"length:{min(len(words).bit_length(), 6)}", *words}
    found.update([f"{word[:_STEM]}-" for word in words if len(word) >= _STEM])
    found.update(map(" ".join, zip(["^", *words], words, strict=False)))
    if question is not None:
        cues |= question.cues & TOPIC_CUES | {"me"}
        found.add("is:answer")
        found.update(f"asked:{name}" for name in (*question.cues, *question.words))
    personal = not cues.isdisjoint(("me", "my"))
    kind = "question" if asks or "asks" in cued.opening else "personal" if personal else "other"
    found.update((f"is:{kind}", f"is:{kind}:{asks}"))
    found.update([f"cue:{name}" for name in cues])
    found.update([f"opens:{name}" for name in cued.opening])
    topical = cues & TOPIC_CUES
    found.update([f"{kind}+{name}" for name in topical or ["nothing"]])
    found.update([f"{kind}+{name}" for name in cues & {"generic", "talk", "past"}])
    found.update([f"{one}+{other}" for one in _PAIRED & cues for other in topical])
    return found


def scores(found: set[str]) -> list[int]:
    """A score for each of `LABELS`, given a sentence's `features`."""
    return _sums(found)[:-1]


def hands_over(cued: Cued) -> bool:
    """Whether these words, before a colon, introduce a text that is not the writer's own news."""
    return _sums(features(cued, asks=False))[-1] > 0


def _sums(found: set[str]) -> list[int]:
    from threadkeep.memory.statements.weights import WORD_UNIT, weights  # It loads numpy.

    rows, words = weights()[:2]
    odds = words.take([rows[name] for name in rows.keys() & found], axis=0).sum(axis=0) * WORD_UNIT
    tenths: list[int] = (odds * 10).round().astype(int).tolist()
    return tenths
