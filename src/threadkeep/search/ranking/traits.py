"""What the ranker needs to know of an item, worked out once when it is written."""

import re
from collections.abc import Iterable, Sequence

from msgspec import Struct

from threadkeep.search import analyser

# These flags are stored: a bit keeps its meaning for good.
ASSISTANT, ASKS, PERSONAL, CHANGE, TIME, NUMBER, NAME, STANDING = (1 << bit for bit in range(8))
LOOKS_BACK_SHIFT = 8
"""Three bits from here index `DAYS_BACK`: how long before its own time a turn's events were."""
DAYS_BACK = (0, 1, 6, 16, 30, 90, 365, 0)

HAS_NAMES = analyser.term("@")
"""The term of every item that goes by a name."""
NAME_WORDS = 5

_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_CUES = {
    PERSONAL: "i i'm i've i'd i'll me my we we're we've our",
    CHANGE: """now nowadays currently anymore longer instead actually correction moved relocated
        switched changed updated upgraded migrated replaced rescheduled postponed extended increased
        decreased raised reduced became quit stopped new started not never cannot can't don't
        doesn't""",
    STANDING: """always never prefer prefers preferred preferring preference rather avoid avoids
        favourite favorite allergic dislike dislikes hate hates""",
    TIME: f"""yesterday today tonight tomorrow ago recently lately week weeks weekend month months
        year years summer winter autumn {_WEEKDAYS} january february march april june july august
        september october november december""",
}
_CUE_WORDS = {flag: frozenset(cues.split()) for flag, cues in _CUES.items()}
_LOOKING_BACK = re.compile(
    r"(yesterday|last night)|(last (?:week|[a-z]+day)|days ago)|(weeks ago)"
    r"|(last month|a month ago)|(months ago)|(last year|a year ago)"
)
_LOOKS_BACK = frozenset(("yesterday", "last", "ago"))
_QUESTION_MARK = re.compile("[?？؟]")
_DIGIT = re.compile(r"\d")
_CAPITAL_WITHIN = re.compile(r"[a-z] [\"']?[A-Z][a-z]")


class Description(Struct, frozen=True):
    terms: dict[int, int]
    traits: int
    """Flags that fit in 16 bits."""
    speaker: int
    """The term of the speaker's first name, or 0."""


def describe(
    text: str, role: str | None = None, name: str | None = None, names: Iterable[str] = ()
) -> Description:
    """Describe an item. `name` is its speaker's, and `names` are those that an entity goes by."""
    words = analyser.words(text)
    distinct = set(words)
    traits = sum(flag for flag, cues in _CUE_WORDS.items() if not distinct.isdisjoint(cues))
    traits |= ASSISTANT * (role == "assistant")
    for flag, pattern in ((ASKS, _QUESTION_MARK), (NUMBER, _DIGIT), (NAME, _CAPITAL_WITHIN)):
        traits |= flag * bool(pattern.search(text))
    if not distinct.isdisjoint(_LOOKS_BACK) and (match := _LOOKING_BACK.search(text.lower())):
        traits |= TIME | (match.lastindex or 0) << LOOKS_BACK_SHIFT
    terms = analyser.count_terms(analyser.without_stop_words(words))
    for phrase in filter(None, map(analyser.phrase_words, names)):
        terms[HAS_NAMES] = terms[name_term(phrase[:NAME_WORDS])] = 1
    return Description(terms, traits, _speaker(name) if name else 0)


def name_term(words: Sequence[str]) -> int:
    """The term of a whole name. Its words are not stemmed: "Windows" is no window."""
    return analyser.term("@" + " ".join(map(analyser.plain_word, words)))


def _speaker(name: str) -> int:
    first = re.split(r"[\s_-]", name.strip(), maxsplit=1)[0]
    return analyser.terms_of(max(words, key=len))[0] if (words := analyser.words(first)) else 0
