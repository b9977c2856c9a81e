"""A stand-in for a language model that only quotes what was recalled."""

import math
import re
from collections import Counter
from collections.abc import Callable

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

_BLOCK_END = re.compile(r"\n\s*\n|\n(?=\s*(?:[-*+|>#]|\d+[.)]\s|```|(?i:user|assistant): ))")
_HEADING_OR_RULE = re.compile(r"^\s*(#+ .*|```.*|[-|: ]+)$", re.MULTILINE)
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
        quotes = [
            f'"{_shorten(sentence.text)}" [{sentence.source.number}] ({_origin(sentence.source.hit)})'
            for sentence in _best_sentences(_question(request), request)
        ]
        text = "\n".join([*(quotes or [_NOTHING]), "", NOTICE])
        if on_delta is not None:
            on_delta(Delta("text", text))
        # Quotes are copies. Were they indexed, they would compete with their originals.
        return ModelResponse(Message("assistant", text, extra={"memory": False}), Usage(requests=1))


def _question(request: ModelRequest) -> str:
    """The user's latest words, without the recalled text that was sent with them."""
    text = next((m.text for m in reversed(request.messages) if m.role == "user"), "")
    for citable in request.evidence:
        text = text.replace(citable.hit.text, "")
    return text


def _best_sentences(question: str, request: ModelRequest) -> list[_Sentence]:
    found: dict[str, _Sentence] = {}
    for rank, citable in enumerate(request.evidence):
        for block in _BLOCK_END.split(citable.hit.text):
            for text in _SENTENCE_END.split(" ".join(_HEADING_OR_RULE.sub("", block).split())):
                # An earlier question matches best of all, and answers nothing.
                if _WORD.search(text) and not text.endswith(("?", "？")):
                    found.setdefault(text, _Sentence(text, _terms(text), citable, rank))
    asked = _terms(question)
    spread = Counter(term for sentence in found.values() for term in sentence.terms & asked)

    def score(sentence: _Sentence) -> float:
        shared = sum(math.log(1 + len(found) / spread[term]) for term in sentence.terms & asked)
        return shared / (1 + 0.3 * sentence.rank)

    best = sorted(found.values(), key=score, reverse=True)[:_MOST_QUOTES]
    # With no word in common, search matched by meaning, and its best hit stands.
    return best[:1] + [s for s in best[1:] if score(s) > _RUNNER_UP * score(best[0])]


def _terms(text: str) -> set[str]:
    import Stemmer

    words = [word for word in _WORD.findall(text.casefold()) if word not in _FUNCTION_WORDS]
    return set(Stemmer.Stemmer("english").stemWords(words))


def _shorten(text: str) -> str:
    # A number in brackets within a quote would read as a citation.
    text = re.sub(r"\[(\d[\d, ]*)\]", r"(\1)", text)
    return text if len(text) <= _QUOTE_CHARACTERS else text[:_QUOTE_CHARACTERS] + "…"


def _origin(hit: Hit) -> str:
    if hit.kind == "document":
        return hit.document_id or hit.source_uri or "a document"
    where = f"session {hit.session_id}" if hit.kind == "turn" else f"remembered {hit.kind}"
    return f"{where}, {hit.at:%Y-%m-%d}" if hit.at else where
