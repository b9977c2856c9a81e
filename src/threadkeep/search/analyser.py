"""Turns text in any language into terms, with no need to know the language.

Text is normalised (NFKC) and case-folded. Words are stemmed by script, and also match by their
first five letters. Chinese, Japanese and Korean give characters and pairs, and Thai, Lao, Khmer,
Myanmar and Tibetan give pairs and triples.

Terms are stored, so a change to the terms that a text gives needs a step in `upgrade.py`.
"""

import re
import threading
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import chain, filterfalse
from zlib import crc32

import Stemmer

STOP_WORDS = frozenset(
    """a about above after again against all also am an and any are aren't as at be because been
    before being below between both but by can can't cannot could couldn't did didn't do does
    doesn't doing don't down during each few for from further had hadn't has hasn't have haven't
    having he her here hers herself him himself his how i if in into is isn't it its itself just let
    many me might more most much must my myself no nor not of off on once only or other our ours
    ourselves out over own please same shall she should shouldn't so some such than that the their
    theirs them themselves then there these they this those through to too under until up us very
    was wasn't we were weren't what when where which while who whom whose why will with won't would
    wouldn't you your yours yourself yourselves""".split()  # noqa: SIM905
)
# A question says "did buy" where its answer says "bought", which no stemmer bridges.
_IRREGULAR = {
    form: forms.split("/")[0]
    for forms in """become/became begin/began/begun break/broke/broken bring/brought build/built
    buy/bought catch/caught child/children choose/chose/chosen come/came draw/drew/drawn
    drink/drank/drunk drive/drove/driven eat/ate/eaten fall/fell/fallen feed/fed feel/felt
    fight/fought find/found fly/flew/flown foot/feet forget/forgot/forgotten freeze/froze/frozen
    get/got/gotten give/gave/given go/went/gone/goes grow/grew/grown hear/heard hide/hid/hidden
    hold/held keep/kept know/knew/known learn/learnt lend/lent lose/lost make/made man/men
    mean/meant meet/met mouse/mice pay/paid ride/rode/ridden run/ran say/said see/saw/seen
    seek/sought sell/sold send/sent shoot/shot sing/sang/sung sleep/slept speak/spoke/spoken
    spend/spent stand/stood steal/stole/stolen swim/swam take/took/taken teach/taught tell/told
    think/thought throw/threw/thrown tooth/teeth understand/understood wake/woke wear/wore/worn
    wife/wives win/won woman/women write/wrote/written""".split()  # noqa: SIM905
    for form in forms.split("/")
}
# A word's first letters stand in for a stemmer in the languages that get none.
_PREFIX = 5
_LONGEST_WORD = 64

# Scripts in which one character is a syllable or a word. Korean has spaces, but joins words.
_SYLLABIC = "\u3005-\u3007\u3041-\u3096\u30a1-\u30fa\u30fc\u3400-\u9fff\ua000-\ua48c\uac00-\ud7a3"
_SYLLABIC += "\uf900-\ufaff\U00020000-\U000323af"
# Alphabets written without spaces: Thai, Lao, Tibetan, Myanmar and Khmer.
_UNSPACED = "\u0e01-\u0e3a\u0e40-\u0e4e\u0e81-\u0ece\u0f40-\u0fbc\u1000-\u103f\u1780-\u17d3"
SPACED_LETTER = f"[^\\W_{_SYLLABIC}{_UNSPACED}]"
"""The pattern for a digit, or a letter of a script that puts spaces between its words."""
_PICTURES = "\u2600-\u27bf\U0001f300-\U0001f3fa\U0001f400-\U0001faff"
_STEMMERS = (
    ("\u0370", "\u03ff", "greek"),
    ("\u0400", "\u052f", "russian"),
    ("\u0530", "\u058f", "armenian"),
    ("\u0600", "\u06ff", "arabic"),
    ("\u0900", "\u097f", "hindi"),
    ("\u0b80", "\u0bff", "tamil"),
)
_HEBREW_PARTICLES = re.compile("^ו?[בהכלמש]?(?=...)")

_ASCII_WORD = re.compile(r"[a-z0-9]+(?:'[a-z0-9]+|\+\+|#(?!\w))?")
_CLITIC = re.compile(r"'(?:s|m|d|re|ve|ll)$|^(?:[cdjlmnst]|qu|dell|all|nell|un)'")
# Joiners, soft hyphens, variation selectors, and the optional vowel signs of Hebrew and Arabic.
_UNWRITTEN = re.compile(
    "[\u00ad\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670\u200c-\u200f\u2060"
    "\ufe00-\ufe0f\ufeff]|(?<=i)\u0307"
)
_ACCENTS = re.compile("[\u0300-\u036f\u093c]")
_PLAIN_LETTERS = str.maketrans("ıłøđیک", "ilodيك")
_RUN = re.compile(f"[{_SYLLABIC}{_UNSPACED}]")
_stemming = threading.Lock()


def term_counts(text: str) -> dict[int, int]:
    """How often each term occurs. A term is a stable 31-bit number."""
    return count_terms(content_words(text))


def count_terms(found: Sequence[str]) -> dict[int, int]:
    usual = max(map(len, found), default=0) <= _LONGEST_WORD  # Then no Python runs for each word.
    return Counter(chain.from_iterable(map(_terms_of if usual else terms_of, found)))


def content_words(text: str) -> list[str]:
    """The words of `text` without English stop words, unless it has no others."""
    return without_stop_words(words(text))


def without_stop_words(found: list[str]) -> list[str]:
    kept = filterfalse(STOP_WORDS.__contains__, found)
    return [word for word in kept if "'" not in word or not is_stop_word(word)] or found


def is_stop_word(word: str) -> bool:
    return word in STOP_WORDS or ("'" in word and _CLITIC.sub("", word) in STOP_WORDS)


def words(text: str) -> list[str]:
    """The normalised words of `text`. Scripts without spaces give short overlapping runs."""
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    text = unicodedata.normalize("NFKC", text).casefold().replace("’", "'")
    if text.isascii():
        return _ASCII_WORD.findall(text)
    word, letter = _patterns()
    found: list[str] = []
    for spaced, syllables, letters in word.findall(_UNWRITTEN.sub("", text)):
        if spaced:
            found.append(spaced)
        elif syllables:
            found += syllables
            found += map(str.__add__, syllables, syllables[1:])
        else:
            units = letter.findall(letters)
            pairs = list(map(str.__add__, units, units[1:]))
            found += [*pairs, *map(str.__add__, pairs, units[2:])] or units
    return found


def phrase_words(text: str) -> list[str]:
    """Like `words()`, but with no overlaps: a script without spaces gives single characters."""
    return words(
        text if text.isascii() else _RUN.sub(r" \g<0> ", unicodedata.normalize("NFKC", text))
    )


def term(word: str) -> int:
    return crc32(word.encode("utf-8", "replace")) & 0x7FFFFFFF


@lru_cache(maxsize=1 << 15)
def _terms_of(word: str) -> tuple[int, ...]:
    if not word.isascii() and _RUN.match(word):
        return (term(word),)
    if "'" in word:
        word = _CLITIC.sub("", word) or word
    word = plain = _IRREGULAR.get(word, word)
    language = "english"
    if not word.isascii():
        plain = _without_accents(word)
        language = next((name for a, z, name in _STEMMERS if a <= word[0] <= z), language)
    with _stemming:
        stem: str = _stemmer(language).stemWord(plain if language == "english" else word)
    forms = [stem := _without_accents(stem) or word]
    if stem.isalpha() or not any(map(str.isdigit, stem)):
        forms.append(stem[:_PREFIX])
    if plain != word and language == "english":
        forms.append(word)  # Where accents tell words apart, the exact spelling ranks first.
    if "א" <= word[0] <= "ת":
        forms.append(_HEBREW_PARTICLES.sub("", word)[:_PREFIX])
    return tuple(map(term, dict.fromkeys(forms)))


def terms_of(word: str) -> tuple[int, ...]:
    """The terms of one of `words()`: its stem first, then any looser or stricter forms."""
    return _terms_of(word) if len(word) <= _LONGEST_WORD else (term(word),)


def plain_word(word: str) -> str:
    """One of `words()`, without accents or a possessive ending."""
    return _without_accents(_CLITIC.sub("", word) if "'" in word else word)


def _without_accents(word: str) -> str:
    if word.isascii():
        return word
    plain = _ACCENTS.sub("", unicodedata.normalize("NFD", word)).translate(_PLAIN_LETTERS)
    return "".join(str(unicodedata.decimal(c, c)) for c in unicodedata.normalize("NFC", plain))


@cache
def _stemmer(language: str) -> Stemmer.Stemmer:
    return Stemmer.Stemmer(language, 0)


@cache
def _patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    r"""A word, and a letter with its marks. `\w` leaves marks out, which would split words."""
    marks = "".join(c for c in map(chr, range(0x300, 0x11F00)) if unicodedata.category(c)[0] == "M")
    letter = SPACED_LETTER
    word = f"{letter}+(?:[{marks}]+{letter}*)*(?:'{letter}+|\\+\\+|#(?!\\w))?|[{_PICTURES}]"
    return re.compile(f"({word})|([{_SYLLABIC}]+)|([{_UNSPACED}]+)"), re.compile(f".[{marks}]*")
