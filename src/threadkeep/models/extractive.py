"""A stand-in for a language model that only quotes what was recalled."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from threadkeep.errors import ModelError
from threadkeep.hits import Hit
from threadkeep.messages import Message
from threadkeep.models.base import Citable, Delta, ModelRequest, ModelResponse
from threadkeep.usage import Usage

NOTICE = "(extractive: this is not a language model. It only quotes what it recalls.)"
_NOTHING = "I found nothing about that in memory or in the documents."
_MOST_QUOTES = 3
_QUOTE_CHARACTERS = 500
# A further quote must score this share of the best one.
_RUNNER_UP = 0.6
_MATCHED = 0.5
_TOPIC, _PER_RANK = 0.5, 0.3

_BLOCK_END = re.compile(r"\n\s*\n|\n(?=\s*(?:[-*+|>#]|\d+[.)]\s|```|(?i:user|assistant): ))")
_HEADING = re.compile(r"^#+ .*$", re.MULTILINE)
_RULE = re.compile(r"^(```.*|[-|: ]+)$", re.MULTILINE)
_LEAD_IN = re.compile(r"^([-*+>]|\d+[.)]|(?i:user|assistant):) ")
_ASKING = re.compile(r"(?i)(what|when|where|which|who|why|how)\b.*[^.!]$")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?![a-z])|(?<=[。！？।])\s*")
_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[{_CJK}]|[^\W_{_CJK}]+")
_FUNCTION_WORDS = frozenset(
    re.findall(
        r"\w+",
        "a about an and are as at be by can did do does for from how i in is it me my of on or "
        "s that the this to was we what when where which who why with you your",
    )
)


class _Sentence(Struct, frozen=True):
    text: str
    terms: set[str]
    topic: set[str]
    source: Citable
    rank: int


class ExtractiveModel:
    """Quotes the recalled sentences that best match the question. It needs no key or network."""

    name = "extractive"

    def respond(
        self, request: ModelRequest, on_delta: Callable[[Delta], None] | None = None
    ) -> ModelResponse:
        if request.output_schema is not None:
            raise ModelError(
                "extractive is not a language model, and cannot give structured output. "
                "Choose another model.",
                retryable=False,
            )
        best = _best_sentences(request.question, request.evidence)
        quotes = [*dict.fromkeys(map(_quote, _with_later(best, request.evidence)))]
        text = "\n".join([*(quotes or [_NOTHING, *_profile(request.evidence)]), "", NOTICE])
        if on_delta is not None:
            on_delta(Delta("text", text))
        # Quotes are copies. Were they indexed, they would compete with their originals.
        return ModelResponse(Message("assistant", text, extra={"memory": False}), Usage(requests=1))


def _best_sentences(question: str, evidence: Sequence[Citable]) -> list[_Sentence]:
    found: dict[str, _Sentence] = {}
    for rank, citable in enumerate(evidence):
        for sentence in _sentences(citable, rank):
            # The same request, made earlier, matches best of all and answers nothing.
            if not (citable.hit.kind == "turn" and _same_words(sentence.text, question)):
                found.setdefault(sentence.text, sentence)
    asked = _terms(question)
    spread = Counter(term for sentence in found.values() for term in sentence.terms & asked)

    def weight(terms: set[str]) -> float:
        return sum(math.log(1 + len(found) / max(spread[term], 1)) for term in terms & asked)

    def score(sentence: _Sentence) -> float:
        shared = weight(sentence.terms) + _TOPIC * weight(sentence.topic - sentence.terms)
        return shared / (1 + _PER_RANK * sentence.rank)

    # With no word in common, search matched by meaning. The profile need not have matched at all.
    def matched(hit: Hit) -> bool:
        return hit.score >= _MATCHED and not hit.pinned

    relevant = [s for s in found.values() if score(s) or matched(s.source.hit)]
    best = sorted(relevant, key=score, reverse=True)[:_MOST_QUOTES]
    return best[:1] + [s for s in best[1:] if score(s) > _RUNNER_UP * score(best[0])]


def _with_later(best: list[_Sentence], evidence: Sequence[Citable]) -> Iterator[_Sentence]:
    """Each sentence, after the items that may replace it."""
    for sentence in best:
        for citable in evidence:
            if sentence.source.number in citable.older:
                yield _Sentence(citable.hit.text, set(), set(), citable, 0)
        yield sentence


def _profile(evidence: Sequence[Citable]) -> list[str]:
    """The first of the user's statements, which a real model would take into account."""
    said = (item.hit for item in evidence if item.hit.kind == "turn" and item.hit.start is not None)
    texts = [_quoted(hit.text) for hit in said][:_MOST_QUOTES]
    return [f"A model would keep in mind that you said: {' '.join(texts)}"] if texts else []


def _sentences(citable: Citable, rank: int) -> Iterator[_Sentence]:
    """The statements of a hit. A heading or a question is the topic of what follows it."""
    hit = citable.hit
    topic = _terms(" ".join(hit.heading[-1:]))
    for block in _BLOCK_END.split(_HEADING.sub(r"\n\g<0>\n", _RULE.sub("", hit.text))):
        heading = _HEADING.match(block.strip())
        block = _LEAD_IN.sub("", " ".join(block.split()))
        for text in _SENTENCE_END.split(block):
            if (
                heading
                or text.endswith(("?", "？"))
                or (hit.kind == "turn" and _ASKING.match(text))
            ):
                topic = _terms(text)
            elif _WORD.search(text):
                yield _Sentence(text, _terms(text), topic, citable, rank)


def _same_words(first: str, second: str) -> bool:
    return _WORD.findall(first.casefold()) == _WORD.findall(second.casefold())


def _terms(text: str) -> set[str]:
    import Stemmer

    words = [word for word in _WORD.findall(text.casefold()) if word not in _FUNCTION_WORDS]
    return set(Stemmer.Stemmer("english").stemWords(words))


def _quote(sentence: _Sentence) -> str:
    return f"{_quoted(sentence.text)} [{sentence.source.number}] ({sentence.source.hit.source})"


def _quoted(text: str) -> str:
    # A number in brackets within a quote would read as a citation.
    text = re.sub(r"\[(\d[-\d, ]*)\]", r"(\1)", text)
    if len(text) > _QUOTE_CHARACTERS:
        text = text[:_QUOTE_CHARACTERS] + "…"
    return f'"{text}"'
