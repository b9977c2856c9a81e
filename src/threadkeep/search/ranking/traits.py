"""What the ranker needs to know of an item, worked out once when it is written."""

import re

from msgspec import Struct

from threadkeep.search import analyser

ASSISTANT, ASKS, TELLS_TIME = 1, 2, 4

_TIME = re.compile(r"\b(?:yesterday|ago|last|next|tomorrow|recently)\b", re.IGNORECASE)


class Description(Struct, frozen=True):
    terms: dict[int, int]
    traits: int
    """Flags that fit in 16 bits."""
    speaker: int
    """The term of the speaker's first name, or 0."""


def describe(text: str, role: str | None = None, name: str | None = None) -> Description:
    traits = ASSISTANT * (role == "assistant") | ASKS * ("?" in text)
    traits |= TELLS_TIME * bool(_TIME.search(text))
    names = analyser.content_words(name or "")
    speaker = analyser.terms_of(names[0])[0] if names else 0
    return Description(analyser.term_counts(text), traits, speaker)
