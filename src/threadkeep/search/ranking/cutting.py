"""What text is embedded for an item: long ones are cut into passages."""

import re

from threadkeep.hits import Kind

# About 200 tokens of English, which the smallest embedders read whole.
PASSAGE_CHARACTERS = 800
MOST_PASSAGES = 8
_BREAKS = tuple(
    re.compile(pattern, re.DOTALL) for pattern in (r".*(?:\n|[.!?।]\s|[。！？])", r".*\s")
)


def passages(text: str, kind: Kind, name: str | None = None) -> list[str]:
    """The texts to embed for an item, whose vector is the normalised sum of theirs.

    A document's chunk is cut to fit already. Of a very long turn, passages are taken at even
    steps, which bounds the cost; its keywords still cover all of it.
    """
    if kind == "document" or len(text) <= PASSAGE_CHARACTERS:
        return [text]
    found: list[str] = []
    start = 0
    while start < len(text) and len(found) < MOST_PASSAGES:
        left = len(text) - start
        end = _end(text, start, left // -(-left // PASSAGE_CHARACTERS))
        found.append(text[start:end])
        room = MOST_PASSAGES - len(found)
        skip = (len(text) - end - room * PASSAGE_CHARACTERS) // room if room else 0
        start = end + max(skip, 0)
    return [part.strip() for part in found if not part.isspace()] or [text[:PASSAGE_CHARACTERS]]


def _end(text: str, start: int, even_share: int) -> int:
    """Where a passage stops: after a sentence or a word if possible, near its even share."""
    if len(text) - start <= PASSAGE_CHARACTERS:
        return len(text)
    limit = start + min(even_share + 100, PASSAGE_CHARACTERS)
    for pattern in _BREAKS:
        if match := pattern.match(text, start + even_share // 2, limit):
            return match.end()
    return limit
