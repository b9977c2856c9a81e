"""Tells whether a text says the thing that is being forgotten, by its words and their stems."""

import math
import re
from functools import cache
from typing import TypeAlias

import msgspec

from threadkeep.memory.forgetting.clauses import FIRST_PERSON, Span, clauses, phrases
from threadkeep.memory.forgetting.people import someone_else
from threadkeep.memory.statements.cue_words import read_cues
from threadkeep.search import analyser

Word: TypeAlias = frozenset[int]
"""The terms by which a word is known in any of its forms."""

# These say nothing about a topic. The analyser knows only the English stop words.
_FILLERS = """user users currently really actually still now ever again anymore said told say
mention mentioned thing stuff fact thanks im ive id ich bin habe mein meine meinen ist eine ein der
die das und estoy soy tengo mi mis yo el la los las un una de en que je suis ai mon ma mes le les
une des du au aux gegen eu estou sou tenho meu minha em um uma
я у меня мой моя мне мои в на это
我 的 了 是 在 有 这 件 事 情 过 私 僕 俺 中"""
# These frame a value, as "lives in" does "Paris". Alone, they do not give it away.
_FRAMES = """live work like love hate prefer enjoy want need use own name named called favourite
favorite year old week month day time get go take make new"""
# Other words in which a user may have said the same.
_OTHER_WORDS = {
    "live": "moved based reside",
    "diagnosis": "diagnosed",
    "kids": "children son daughter",
    "children": "kids son daughter",
}
# What people most often want forgotten, and the phrases that give it away without naming it.
_GIVEAWAYS = {
    "pregnan": r"having (?:a baby|twins)|trimester|morning sickness|prenatal|maternity leave"
    r"|baby(?: is|['’]s| will)? (?:com(?:es?|ing)|arriv(?:es?|ing)|on the way)\b"
    r"|(?:['’]m|['’]re|am|are|while) expecting(?! \w)|expecting (?:a (?:baby|child|boy|girl)|twins)"
    r"|(?:baby is|baby['’]s|i['’]m|i am|^|[.!,]) ?due in\b",
    "diabet": r"insulin|metformin|blood sugar|\ba1c\b",
    "cancer": r"\bchemo|oncolog|tumou?r|radiotherapy",
    "depress": r"antidepressant|\bssri|sertraline|fluoxetine",
    "epilep": r"seizure|anti-?convulsant|lamotrigine|levetiracetam|keppra",
    "asthma": r"inhaler|salbutamol|albuterol|ventolin",
    r"hiv\b": r"antiretroviral|viral load|\bcd4 count",
    "adhd": r"adderall|ritalin|methylphenidate|vyvanse",
    "bipolar": r"manic episode|mood stabili[sz]er",
    "anxiety": r"panic attack",
    "debt": r"\bi owe\b|bankrupt|behind on my (?:\w+ )?payments",
    r"(?:alcoholi|sober|sobriety|drink(?:ing)? problem|my drinking\W*$)": r"\bsober\b|sobriety"
    r"|\baa meeting|alcoholi|off the (?:booze|drink|sauce)"
    r"|(?:quit|stopped|gave up) drinking(?! \w)",
    "divorc": r"\bex-(?:wife|husband)|custody hearing",
    "(?:unemploy|fired)": r"laid off|lost (?:my|your) job|out of work",
}
# "Where I work" and "my age" name a kind of fact, and not its value. This is how each is told.
_KINDS = {
    "live address location": r"\b(?:lives?|living|moved|based) (?:in|at|to|on)\b|\bmy address",
    "work job employer": r"\bwork(?:s|ed|ing)? (?:at|for|as)\b|\bmy (?:new )?(?:job|employer)\b",
    "salary income earn": r"\b(?:earns?|make|paid) \W?\d|\bmy (?:salary|income)\b",
    "age old": r"\byears old\b|\bi(?:'m| am| turned) \d\d\b(?! ?\w)|\bmy age\b",
    "birthday born": r"\b(?:was|is) born\b|\bmy birthday\b",
    "name": r"\bmy name\b|\bcall me\b|^name\b",
}
_ALLERGY = re.compile(r"(?:all?[eé]rg|intoleran|аллерги)\w*|(过敏|アレルギー)", re.I)
_KANA = re.compile("[\u3041-\u3096]")
_LONGEST_QUERY = 500


def terms_in(text: str) -> set[int]:
    return set[int]().union(*map(analyser.terms_of, set(analyser.phrase_words(text))))


def words_in(text: str) -> set[Word]:
    """The words of a text that could name a topic."""
    return {_word(word) for word in analyser.phrase_words(text) if _tells(word)}


def _tells(word: str) -> bool:
    return not (analyser.is_stop_word(word) or word in _fillers() or _KANA.match(word))


def _word(word: str) -> Word:
    return frozenset(analyser.terms_of(word))


@cache
def _fillers() -> frozenset[str]:
    return frozenset(_FILLERS.split())


@cache
def _frames() -> frozenset[Word]:
    return frozenset(map(_word, _FRAMES.split()))


def telling(words: set[Word]) -> set[Word]:
    """Those that give something away by themselves."""
    return words - _frames()


def keywords_of(text: str) -> list[str]:
    """Its telling words as they are spelt. "I have" alone makes any two statements alike."""
    return telling_words(text[:_LONGEST_QUERY])


def telling_words(text: str) -> list[str]:
    words = filter(_tells, analyser.phrase_words(text))
    return [word for word in words if _word(word) not in _frames()]


def _allergens(text: str) -> set[Word]:
    """The words that say what an allergy is to: "allergic to eggs", or else "an egg allergy"."""
    if not (allergy := _ALLERGY.search(text)):
        return set()
    before, after = text[: allergy.start()], text[allergy.end() :]
    if allergy[1]:
        return words_in(before[-2:])
    linked = re.match(r" (?:to|gegen|auf|[aà]\w{0,2}|às|на) (.*)", after, re.I)
    return words_in(linked[1] if linked else "".join(before.split()[-1:]))


def _conditions(text: str) -> set[Word]:
    """The words that name an illness or a medicine."""
    words = filter(_tells, analyser.phrase_words(text))
    return {_word(word) for word in words if "health" in read_cues(word).cues}


def _with_other_words(word: Word) -> Word:
    # Only their stems: by its first letters, "street" would be found in "stream".
    others = (others for name, others in _OTHER_WORDS.items() if word & _word(name))
    return word | {analyser.terms_of(other)[0] for found in others for other in found.split()}


class Topic:
    """What one text says. A `loose` topic is met without its framing words.

    It is about the user, or whoever it names. With `of_anyone`, only if it says so.
    """

    def __init__(self, text: str, *, loose: bool = False, of_anyone: bool = False) -> None:
        self.text, self.words = text, words_in(text)
        self._of_anyone = of_anyone and not FIRST_PERSON.search(text)
        self._telling = telling(self.words)
        needed = self._telling if len(self._telling) >= (1 if loose else 2) else self.words
        self._own, self._needed = needed, [_with_other_words(word) for word in needed]
        self._enough = len(needed) if len(needed) <= 2 else math.ceil(0.6 * len(needed))
        signs = [told for name, told in _GIVEAWAYS.items() if re.search(rf"\b{name}", text, re.I)]
        self._giveaway = re.compile("|".join(signs), re.M) if signs else None
        kinds = (told for names, told in _KINDS.items() if self.words <= words_in(names))
        self.kind = next(kinds, None) if self.words else None
        """If it only names a kind of fact: the pattern of a clause that tells one."""

    def is_given_away(self, text: str) -> bool:
        return self._giveaway is not None and self._giveaway.search(text.lower()) is not None

    def is_in(self, text: str) -> bool:
        """Whether one clause of a fact or an answer says it."""
        return any(self._says(text[start:stop], own_words=True) for start, stop in clauses(text))

    def spans(self, text: str, *, own_words: bool = False) -> list[Span]:
        """The phrases in which a user says it: in its `own_words`, or in well-known others too."""
        found = []
        for start, stop in clauses(text):
            clause = text[start:stop]
            personal = bool(FIRST_PERSON.search(clause))
            asks = text[stop : stop + 1] in ("?", "？")  # "What is my PIN?" does not give the PIN.
            if self.kind:
                told = personal and not someone_else(clause) and self._says(clause, True)
                found += [(start, stop)] if told else []
            elif (personal or self._telling) and self._says(
                clause, own_words or not personal, asks
            ):
                found += self.phrases(text, (start, stop)) or [(start, stop)]
        return found

    def phrases(self, text: str, within: Span | None = None) -> list[Span]:
        """The phrases that have any of its telling words."""
        searched = [within] if within else clauses(text)
        parts = (part for clause in searched for part in phrases(text, clause))
        wanted = set[int]().union(*map(_with_other_words, self._telling))
        return [
            (a, z)
            for a, z in parts
            if wanted & terms_in(text[a:z]) or self.is_given_away(text[a:z])
        ]

    def _says(self, clause: str, own_words: bool, in_full: bool = False) -> bool:
        if self.kind:
            return re.search(self.kind, clause, re.I) is not None
        other = () if self._of_anyone else someone_else(clause)
        if other and self.words.isdisjoint(words_in(" ".join(other))):
            return False
        if self.is_given_away(clause):
            return True
        terms = terms_in(clause)
        met = sum(bool(word & terms) for word in (self._own if own_words else self._needed))
        if not 0 < (len(self._needed) if in_full else self._enough) <= met:
            return False
        return met == len(self._needed) or not self._is_another_constraint(clause, terms)

    def _is_another_constraint(self, clause: str, terms: set[int]) -> bool:
        """As "My son is allergic to nuts" is, which has most words of "... to eggs"."""
        own, allergens = terms_in(self.text), _allergens(self.text)
        if allergens and not any(word & terms for word in allergens):
            return bool(_ALLERGY.search(clause) or _conditions(clause) - self.words)
        conditions = _conditions(self.text)
        same = bool(conditions) and all(word & terms for word in conditions)
        return not same and any(not word & own for word in _conditions(clause))

    def may_be_in(self, text: str, terms: set[int]) -> bool:
        """A quick test of a whole text, given its terms."""
        met = sum(bool(word & terms) for word in self._needed)
        return self.kind is not None or met >= self._enough > 0 or self.is_given_away(text)


_WORD = re.compile(r"[^\W_]+")
# In stored JSON, words are parted by punctuation, by spaces, or by the escapes of either.
_GAP = r"(?:\\+[nrtbf]|\\+u00[01][0-9a-f]|[\W_])+"


class Wording:
    """Some texts, word for word, in any case, spacing and punctuation, also inside JSON."""

    def __init__(self, texts: set[str]) -> None:
        self._patterns = [_pattern(text.casefold()) for text in texts if text.strip()]

    def is_in(self, data: bytes | str) -> bool:
        text = (data if isinstance(data, str) else data.decode(errors="replace")).casefold()
        return any(clue in text and exact.search(text) for clue, exact in self._patterns)


def _pattern(text: str) -> tuple[str, re.Pattern[str]]:
    """A quick test for the words, and the exact one, which does not match a field's name."""
    words = _WORD.findall(text) or [msgspec.json.encode(text.strip()).decode()[1:-1]]
    start = r"(?:(?<![a-z0-9])|(?<=\\[nrt]))" if words[0][0].isascii() else ""
    end = r"(?![a-z0-9])" if words[-1][-1].isascii() else ""
    body = _GAP.join(map(re.escape, words))
    return max(words, key=len), re.compile(f'{start}{body}{end}(?!":)')
