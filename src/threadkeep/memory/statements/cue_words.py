"""Finds the cues in a sentence: words that say what it is about, in eight languages.

The lists are in `cues/`. Only one language's apply to a sentence, since "pain" and "chat" mean
other things in French.
"""

import re
import unicodedata
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path

from msgspec import Struct

_FOLDER = Path(__file__).with_name("cues")
_LATIN = ("en", "de", "es", "fr", "pt")
_UNSPACED = ("zh", "ja")
_SCRIPTS = (
    ("ja", re.compile("[\u3041-\u30fa]")),
    ("zh", re.compile("[\u4e00-\u9fff]")),
    ("ru", re.compile("[а-я]{2}")),
)
_WORD = re.compile(r"[^\W_]+(?:'[^\W_]+)?")
_CUE = re.compile(r"^(\w+):(.*(?:\n .*)*)", re.MULTILINE)
_LONGEST_WORD = 40


class Cued(Struct, frozen=True):
    """A text's words in lower case, and the names of the cues among them."""

    language: str
    words: list[str]
    cues: frozenset[str]
    opening: frozenset[str]
    """The cues that it starts with."""
    closing: frozenset[str]
    """The cues of its last word."""
    empty: bool = False
    """Whether it is all filler, such as "ok lol"."""
    characters: list[str] = []
    """Those of a language with no spaces, whose `words` are only the ones that are cues."""


class _Lexicon:
    def __init__(self, language: str) -> None:
        self.entries: dict[str, set[str]] = {}
        for name, listed in _CUE.findall((_FOLDER / f"{language}.txt").read_text("utf-8")):
            for entry in listed.split():
                self.entries.setdefault(entry.casefold(), set()).add(name)
        self.common = {entry for entry, names in self.entries.items() if "common" in names}
        self.phrases: dict[tuple[str, str], list[tuple[list[str], set[str]]]] = {}
        """By their first word and the letter after it."""
        for entry, names in self.entries.items():
            names.discard("common")
            first, *rest = entry.split("_")
            if rest:
                self.phrases.setdefault((first, rest[0][0]), []).append((rest, names))
        self.of_word = lru_cache(1 << 14)(self._of_word)

    def _of_word(self, word: str) -> frozenset[str]:
        forms = [word, word.removesuffix("'s")]
        for cut in range(2, min(len(word), _LONGEST_WORD) + 1):
            forms += (f"{word[:cut]}*", f"*{word[-cut:]}")
        return frozenset().union(*(self.entries.get(form, ()) for form in forms))

    def of_each(self, words: list[str]) -> list[frozenset[str]]:
        """The cues of each word, and of the phrases that start with it."""
        found = list(map(self.of_word, words))
        for place, (word, second) in enumerate(pairwise(words)):
            for rest, names in self.phrases.get((word, second[0]), ()):
                following = words[place + 1 : place + 1 + len(rest)]
                if len(following) == len(rest) and all(map(_matches, following, rest)):
                    found[place] |= names
        return found


def _matches(word: str, entry: str) -> bool:
    return word == entry or (entry[-1] == "*" and word.startswith(entry[:-1]))


_lexicon = cache(_Lexicon)


def read_cues(text: str) -> Cued:
    plain = text.isascii()
    text = (text if plain else unicodedata.normalize("NFKC", text).replace("’", "'")).casefold()
    words = _WORD.findall(text)
    language = None if plain else next((name for name, s in _SCRIPTS if s.search(text)), None)
    if language is None:
        language = max(_LATIN, key=lambda name: len(_lexicon(name).common.intersection(words)))
    lexicon, nothing = _lexicon(language), frozenset[str]()
    if language in _UNSPACED:
        found = {entry: names for entry, names in lexicon.entries.items() if entry in text}
        starts = [names for entry, names in found.items() if text.startswith(entry)]
        cues, opening = nothing.union(*found.values()), nothing.union(*starts)
        return Cued(language, list(found), cues, opening, nothing, characters=[*"".join(words)])
    each = lexicon.of_each(words) or [nothing]
    first = next((cues for cues in each if "filler" not in cues), None)
    return Cued(
        language,
        words,
        nothing.union(*each),
        each[0] | (first or nothing),
        each[-1],
        first is None,
    )
