"""Decides whether a hyphen at the end of a PDF's line belongs to its word.

Each is marked while the pages are read, and settled by how the whole document spells. Search
finds a word with or without its hyphen, so a wrong guess hides nothing. PDFium reports a soft
hyphen at a line's end as a hard one, so that is no evidence.
"""

import re
from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from liteparse.types import TextItem

BREAK = "\ufffe"
"""Stands for such a hyphen, as in PDFium's own text. No document holds this character."""
_BREAK = re.compile(BREAK)
_WORD = re.compile(r"[^\W_]+")
_PAIR = re.compile(r"(?<![^\W_])([^\W_]++)[-\u2010\u2011](?=([^\W_]+))")
_TWO_WORDS = re.compile(r"([^\W_]*+)([^\w]?)([^\W_]*)")
_SUSPENDED = re.compile(r"(?:and|or|to) \w+-|(?:und|oder|bzw|sowie)\b")
_CONTEXT = 80
_SHORTEST_HALF = 4
"""Shorter words are often syllables too, as in "be-cause" and "with-out"."""
# English compounds, for a document that is too short to show its own.
_FIRST_HALVES = "well self half cross long short high third full open real"
_SECOND_HALVES = "based known specific related defined driven oriented owned separated term party"
_AFFIX = re.compile(
    r"(?:ness|less|ing|ings|ened|ening|ity|ities|i[sz]\w+|ish|ishly|ishness|ington|way|ways"
    r"|light\w*|cut\w*|hand|age|ages|fall|over|under|inter|after|fore|with|there|where|some)"
)


def ends_in_hyphen(item: "TextItem") -> bool:
    text = item.text.rstrip()
    return text.endswith("-") and text[-2:-1].isalnum()


def mark_cell(text: str, items: Iterable["TextItem"]) -> str:
    """A table cell's text, in which liteparse has put a space after each line."""
    for item in filter(ends_in_hyphen, items):
        text = re.sub(rf"(?<={re.escape(item.text.strip()[:-1])})- (?=\w)", BREAK, text)
    return text


class Spelling:
    """How a document writes the words that no line's end breaks."""

    def __init__(self, texts: Iterable[str]) -> None:
        text = "\n".join(texts)
        breaks = [_Break(match) for match in _BREAK.finditer(text)]
        self._words = Counter(_WORD.findall(text) if breaks else ())
        self._words -= Counter(half for each in breaks for half in (each.left, each.right))
        self._folded: Counter[str] = Counter()
        for word, count in self._words.items():
            self._folded[word.lower()] += count
        self._pairs = Counter(_PAIR.findall(text.lower()) if breaks else ())
        self._firsts = {*_FIRST_HALVES.split(), *(first for first, _ in self._pairs)}
        self._seconds = {*_SECOND_HALVES.split(), *(second for _, second in self._pairs)}
        votes = Counter(map(self._is_spelled_apart, breaks))
        # Most word processors break a line only at a hyphen that is there already.
        self._breaks_no_words = votes[True] > 2 + 4 * votes[False]

    def settled(self, text: str) -> str:
        """`text` with a hyphen or nothing for each mark."""
        return _BREAK.sub(lambda match: self._joint(_Break(match)), text)

    def _is_spelled_apart(self, at: "_Break") -> bool | None:
        left, right = at.left.lower(), at.right.lower()
        apart, together = self._pairs[left, right], self._folded[left + right]
        return None if apart == together else apart > together

    def _joint(self, at: "_Break") -> str:
        if (apart := self._is_spelled_apart(at)) is not None:
            return "-" if apart else ""
        if _SUSPENDED.match(at.after):
            return "- "
        return "-" if self._breaks_no_words or at.looks_compound() or self._are_words(at) else ""

    def _are_words(self, at: "_Break") -> bool:
        left, right = at.left.lower(), at.right.lower()
        if any(len(half) < _SHORTEST_HALF or _AFFIX.fullmatch(half) for half in (left, right)):
            return False
        # The second half of a German noun is a word only with a capital, and takes no hyphen.
        both = self._folded[left] and self._words[at.right]
        return bool(both) or left in self._firsts or right in self._seconds


class _Break:
    """The text on both sides of a mark."""

    def __init__(self, mark: re.Match[str]) -> None:
        text, at = mark.string, mark.start()
        self.after = text[at + 1 : at + _CONTEXT]
        backwards = _TWO_WORDS.match(text[max(at - _CONTEXT, 0) : at][::-1])
        forwards = _TWO_WORDS.match(self.after)
        assert backwards and forwards
        self.left, self.right = backwards[1][::-1], forwards[1]
        self._in_chain = "-" in (backwards[2], forwards[2])
        self._among_capitals = backwards[3].isupper() or forwards[3].isupper()

    def looks_compound(self) -> bool:
        """Whether its digits, capitals or other hyphens show that it is no plain word."""
        left, right = self.left, self.right
        if self._in_chain or not (left + right).isalpha():
            return True
        if left.isupper() and right.isupper():
            return not self._among_capitals
        return left.isupper() or right[:1].isupper()
