"""Tells which encoding a file's text is in, or that its bytes do not say.

chardet ranks the encodings. On a few accented words its ranking is little better than chance, and
no threshold of its confidence shows when. So the readings that nobody would write are set aside,
and if several are left, that is the answer.
"""

import codecs
import re
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

_WINDOWS = "cp1252"
_WESTERN = (_WINDOWS, "cp850", "mac-roman")
"""Those of Windows, of DOS and of old Macs, in which Excel saves its three kinds of CSV."""
_ASIAN = ("cp932", "euc-jp", "gb18030", "big5", "cp949")
# Western text fits rarer ones by chance.
_OTHERS = """cp1250 cp1251 cp1253 cp1254 cp1255 cp1256 cp1257 cp1258 cp874 cp437 cp852 cp866
    iso8859-2 iso8859-7 iso8859-15 koi8-r koi8-u"""
_SAMPLE_LINES, _SAMPLE_BYTES = 500, 50_000
_ENOUGH_BYTES = 8
"""How many bytes beyond ASCII, in distinct words, make chardet's scores worth trusting."""
_BYTES_TO_AN_ODDITY = 20
_CERTAIN, _CONFIDENT, _FAINT = 0.95, 0.3, 0.15
"""chardet's scores. It gives the first to a file that names its own encoding."""
_DEAD_HEAT, _CLEAR_LEAD = 1.1, 1.5
"""Ratios of two scores."""

_ACCENTED = "À-ÖØ-öø-ɏ"
_LATIN = f"A-Za-z{_ACCENTED}"
_ALPHABETS = "\u0370-\u06ff\u0e00-\u0e7f"  # Greek, Cyrillic, Hebrew, Arabic and Thai
_LETTERS = _LATIN + _ALPHABETS
_CJK = "\u3000-\U0002ffff"
_SIGN = f"[^\\0-\x7f{_LETTERS}\u0300-\u036f{_CJK}’´–—·\xad]"
_CAPITALS = "".join(filter(str.isupper, map(chr, range(0xC0, 0x530))))
_SMALL = "".join(filter(str.islower, map(chr, range(0xE0, 0x530))))
_ODDITY = rf"""
    [\x80-\x9f\ue000-\uf8ff\u2500-\u25a0¤¦¨¯¸ƒˆ˜ˇ˘-˝‗‰∂-≥◊⌐ﬁﬂ]            # Hardly ever used
    | [{_LATIN}][{_ALPHABETS}] | [{_ALPHABETS}][{_LATIN}]                 # Two scripts: Cafй
    | (?<=[a-z])[{_CJK}](?![{_CJK}]) | (?<![{_CJK}])[{_CJK}](?=[a-z])     # Se寸r
    | [a-z{_SMALL}][{_CAPITALS}] | [{_SMALL}][A-Z]                        # Letter case: MuĄoz
    | [A-Z]{{2}}[{_SMALL}] | [A-Z][{_CAPITALS}][a-z]
    | (?<=[{_LETTERS}]){_SIGN}(?=[{_LETTERS}])                            # A sign in a word: K”ln
    | (?<=[{_LETTERS}])[‚„†‡•¡¿¢£¥§] | (?<!\w)[‚†‡™®¢](?=\w)               # At its wrong end: Caf‚
    | (?<!\w)”\w(?![^”\n]{{0,200}}”)
    | [{_ACCENTED}{_ALPHABETS}]\d                                         # A letter for a sign: ú40
    | (?<![\w’'])(?![àáåèéêíîóôøÀÁÅÈÉÍÓį])[{_ACCENTED}](?![\w’'])         # No such word: Š
    | [{_ACCENTED}]{{5}}                                                  # Ïðèâåò
    | ń[aeiou] | [a-z]þ | aá | ieá | oá\b | uá[bgmw]                        # Muńoz, arþiv, Straáe
    """
"""Left to `re` to compile on first use, which takes 70 ms."""
_OTHER_LETTER, _OTHER_WORD = f"[{_ALPHABETS}]", f"[{_ALPHABETS}]{{2}}"


class _Reading(NamedTuple):
    """What a sample says in the `encodings` that read it alike."""

    encodings: list[str]
    score: float
    oddities: int
    alphabet: bool
    """Whether it has words in an alphabet other than the Latin."""


def encodings_of(data: bytes) -> list[str]:
    """The encodings that a text may well be in, the likeliest first, and none for binary data."""
    import chardet

    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(data, max_bytes=len(data) or 1, encoding_era=era, prefer_superset=True)
    if (name := found["encoding"]) is None:
        return []
    if found["confidence"] >= _CERTAIN or name.lower().startswith("utf") or data.isascii():
        return [name]
    lines = dict.fromkeys(line for line in data.splitlines() if not line.isascii())
    sample = b"\n".join(islice(lines, _SAMPLE_LINES)).replace(b"\0", b"")[:_SAMPLE_BYTES]
    if _is_damaged_utf8(sample):
        return ["utf-8"]
    ranked = chardet.detect_all(
        sample,
        ignore_threshold=True,
        compat_names=False,
        include_encodings=[*_WESTERN, *_ASIAN, *_OTHERS.split()],
    )
    scores = {each["encoding"]: each["confidence"] for each in ranked if each["encoding"]}
    words = {*re.split(rb"[\0-?]+", sample)}
    evidence = sum(byte > 0x7F for word in words for byte in word)
    return [each.encodings[0] for each in _plausible(_readings(sample, scores), evidence)]


def _is_damaged_utf8(sample: bytes) -> bool:
    """A few stray bytes, as in a log, must not change how all the other letters are read."""
    text = sample.decode(errors="replace")
    return 4 * text.count("\ufffd") <= len(text) - len(text.encode("ascii", "ignore"))


def _readings(sample: bytes, scores: dict[str, float]) -> list[_Reading]:
    by_text: dict[str, list[str]] = {}
    is_whole = len(sample) < _SAMPLE_BYTES  # Otherwise it may end within a character.
    for encoding in dict.fromkeys([*scores, *_WESTERN, *_ASIAN]):
        with suppress(UnicodeError):
            text = codecs.getincrementaldecoder(encoding)().decode(sample, final=is_whole)
            by_text.setdefault(text, []).append(encoding)
    return [
        _Reading(
            encodings,
            scores.get(encodings[0], 0),
            _count_oddities(text),
            bool(re.search(_OTHER_WORD, text)),
        )
        for text, encodings in by_text.items()
    ]


def _count_oddities(text: str) -> int:
    """Letters of another alphabet that never make a word count too: they stand for signs."""
    strays = 0 if re.search(_OTHER_WORD, text) else len(re.findall(_OTHER_LETTER, text))
    return len(re.findall(_ODDITY, text, re.VERBOSE)) + strays


def _plausible(readings: list[_Reading], evidence: int) -> list[_Reading]:
    first, enough = readings[0], evidence >= _ENOUGH_BYTES
    if enough and first.score >= _CONFIDENT and first.oddities * 10 <= evidence:
        return [first]
    # A long text has some oddities of its own, such as units and names of products.
    most = min(reading.oddities for reading in readings) + evidence // _BYTES_TO_AN_ODDITY
    fitting = [reading for reading in readings if reading.oddities <= most]
    leaders = (each for each in fitting if each.score * _DEAD_HEAT >= fitting[0].score)
    best = min(leaders, key=lambda reading: reading.oddities)
    others = [each for each in fitting if each is not best and each.oddities <= best.oddities]
    if _WINDOWS in best.encodings:  # By far the most common.
        return [best]
    if best.score < _FAINT and best.alphabet:
        return [best, *others]
    western = not set(_WESTERN).isdisjoint(best.encodings)

    def is_rival(other: _Reading) -> bool:
        if not enough and any(e in other.encodings for e in _WESTERN[: 1 if western else None]):
            return True
        return other.score * _CLEAR_LEAD > best.score

    return [best, *filter(is_rival, others)]
