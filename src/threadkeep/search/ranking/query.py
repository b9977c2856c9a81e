"""What a query asks for."""

import re
from typing import Literal, Self, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from threadkeep.search import analyser, item_format
from threadkeep.search.identifiers import Identifiers, query_identifiers
from threadkeep.search.periods import Period, named_period
from threadkeep.search.topic import Topic

RELEVANT = 0.5
"""The score from which a hit bears on its query, with any embedder or none."""

Language: TypeAlias = Literal["english", "latin", "other"]
"""As much as decides whether an embedder can read a query: English, its alphabet, or neither."""

# Of a longer query, the keywords come from its two ends, where people put their question.
_CHARACTERS = 20_000
_WORDS = 256
_TOPIC_TERMS = 48

_WANTS = {
    item_format.TIME: r"\bwhen\b|how long|(?:what|which|many) (?:year|month|week|day|date)",
    item_format.NUMBER: r"how (?:many|much|old)",
    item_format.NAME: r"^(?:which|where|who)\b|\bnames?\b",
}
_WANTED = re.compile("|".join(f"({pattern})" for pattern in _WANTS.values()))
_TO_ASSISTANT = re.compile(
    r"\b(?:(?:did|had|have) you|assistant|we (?:discussed|talked)"
    r"|you(?:'ve| had| have)? (?:\w+ly )?(?:said|told|gave|wrote|made|sent|came up|(?!need)\w+ed)"
    r"|your (?:\w+ )?(?:answer|advice|suggestion|recommendation|reply|idea)s?"
    r"|(?:previous|last|earlier) (?:chat|conversation))\b"
)
_EARLIER = frozenset(
    "first originally original initially initial previously before earliest used old".split()  # noqa: SIM905
)
_PAST_TENSE = frozenset(
    ("did", "was", "were", "happened", "said", "discussed", "have", "has", "had")
)
_SMALL_TALK = analyser.STOP_WORDS | frozenset(
    """hi hello hey thanks thank ok okay yes yeah yep sure great good nice cool fine bye goodbye
    morning evening night go continue lot right sounds got perfect sorry""".split()  # noqa: SIM905
)
# Frequent words of other languages in the Latin alphabet that are no words in English.
_FOREIGN = frozenset(
    """der das und ist wie wer welche welcher welches wann wo wurde wurden nicht ein eine von ich
    mit für im zu auf viele warum el los las que qué cuál cómo quién cuándo dónde del una por para
    es se en de la le les des est une du quel quelle qui où je pour dans il di che della sono
    não uma qual quem em da het een wat hoe zijn och är vad hvad hva på jak czy się jest nie co
    care și în ce cine cât ve bir bu ne hangi nedir yang apa siapa dengan của là có gì
    nào""".split()  # noqa: SIM905
)
_ENGLISH = analyser.STOP_WORDS - frozenset(
    "a am an as do i in me no on so to was will her".split()  # noqa: SIM905
)
_LATIN = re.compile("[a-z\u00c0-\u024f\u1e00-\u1eff]")


class Query(Struct, frozen=True, kw_only=True):
    text: str
    keywords: dict[int, float]
    """The share of a word that each term stands for."""
    identifiers: Identifiers
    capitalised: dict[int, tuple[int, ...]]
    """The terms of each word that may name a speaker, by its first."""
    specific: set[int]
    """The terms of its names and numbers."""
    period: Period | None
    language: Language
    asks: bool
    wants: int
    """The trait that an answer would have: a time for "when", a number for "how many"."""
    to_assistant: bool
    """Whether it asks what the assistant said."""
    wants_newest: bool
    of_the_past: bool
    small_talk: bool
    topic: Topic | None = None
    topic_keywords: dict[int, float] = {}
    """These only rank an item higher."""
    subject: dict[int, float] = {}
    """The keywords of the topic's question."""

    @classmethod
    def parse(cls, text: str, now: int, utc_offset: int = 0) -> Self:
        """Read any string. `now`, in microseconds, is what "yesterday" counts from."""
        read = _ends(text)
        lower, words = read.lower(), analyser.words(read)
        content = list(dict.fromkeys(analyser.without_stop_words(words)))
        if len(content) > _WORDS:
            content = content[: _WORDS // 2] + content[-_WORDS // 2 :]
        keywords: dict[int, float] = {}
        capitalised, specific = {}, set[int]()
        language, uncased = _language(read, words), read[1:] == lower[1:]
        for word in content:
            terms = analyser.terms_of(word)
            share = (0.5 if language != "english" and _is_slight(word) else 1) / len(terms)
            for term in terms:
                keywords[term] = max(keywords.get(term, 0), share)
            if uncased or word not in read or word == word.upper():
                capitalised[terms[0]] = terms
            if not word.isalpha() or not (uncased or word in read or word == words[0]):
                specific.update(terms)
        identifiers = query_identifiers(read)
        keywords = {term: w for term, w in keywords.items() if term not in identifiers.unsure}
        keywords = identifiers.required | keywords
        specific |= identifiers.exact
        period, wanted = named_period(read, now, utc_offset), _WANTED.search(lower)
        of_the_past = not _PAST_TENSE.isdisjoint(words)
        if period and now < period.end and not of_the_past:
            period = None  # "What should I cook today?" is not about what was said today.
        return cls(
            text=text,
            keywords=keywords,
            identifiers=identifiers,
            capitalised=capitalised,
            specific=specific,
            period=period,
            language=language,
            asks=bool(words) and (words[0].startswith(("wh", "how")) or read.endswith(("?", "？"))),
            wants=list(_WANTS)[(wanted.lastindex or 1) - 1] if wanted else 0,
            to_assistant=bool(_TO_ASSISTANT.search(lower)),
            wants_newest=period is None and _EARLIER.isdisjoint(words),
            of_the_past=of_the_past,
            small_talk=_SMALL_TALK.issuperset(words),
        )

    def about(self, topic: Topic) -> Self:
        """The query as a part of a conversation."""
        subject, whole = Query.parse(topic.asked, 0), Query.parse(topic.text, 0)
        if whole.language != self.language and topic.reliance == "none":
            return self
        terms = list(whole.keywords.items())[:_TOPIC_TERMS]
        return replace(
            self,
            topic=topic,
            topic_keywords={term: share * topic.keyword_weight for term, share in terms},
            subject=subject.keywords,
            # "Warum?" is too short to show its language.
            language=whole.language if self.language == "english" else self.language,
        )

    def narrowed(self) -> Self:
        """With few of its topic's words, for a shortlist that weighs all terms alike."""
        kept = self.subject if self.topic and self.topic.reliance != "none" else {}
        return replace(
            self, topic_keywords={t: w for t, w in self.topic_keywords.items() if t in kept}
        )

    @property
    def terms(self) -> list[int]:
        """What the ranker looks up. Where `HAS_NAMES` occurs, it looks up `names()` too."""
        return [
            *(self.topic_keywords | self.identifiers.optional | self.keywords),
            item_format.HAS_NAMES,
        ]

    def names(self) -> set[int]:
        """The term that each run of words would have as an entity's name."""
        read = _ends(self.text)
        words, written = analyser.phrase_words(read)[:_WORDS], set(re.findall(r"\w+", read))
        return {
            item_format.name_term(words[start : start + count])
            for start, first in enumerate(words)
            for count in range(1, min(item_format.NAME_WORDS, len(words) - start) + 1)
            # "IT" and "Will" are names, "it" and "will" are not.
            if count > 1 or first not in analyser.STOP_WORDS or first not in written
        }


def _ends(text: str) -> str:
    half = _CHARACTERS // 2
    return text if len(text) <= _CHARACTERS else f"{text[:half]} {text[-half:]}"


def _is_slight(word: str) -> bool:
    """Stands in for a list of stop words: in any language, the shortest words say the least."""
    return word in _FOREIGN or (len(word) <= (1 if word >= "\u3000" else 2) and not word.isdigit())


def _language(text: str, words: list[str]) -> Language:
    """English unless two signs say otherwise: "Los Angeles" and "café" are English too."""
    english = len(_ENGLISH.intersection(words))
    signs = len(_FOREIGN.intersection(words))
    if not text.isascii():
        letters = [word for word in words if word[0].isalpha()]
        latin = [word for word in letters if _LATIN.match(word)]
        if len(letters) - len(latin) > max(english, len(latin) // 2):
            return "other"
        signs += min(sum(not word.isascii() for word in latin), 2)
    if not english:
        signs += ("?" in text) + (len(words) > 4 and analyser.STOP_WORDS.isdisjoint(words))
    return "latin" if signs > max(english, 1) else "english"
