"""What makes an answer grounded: it cites evidence that holds, and nothing that was not sent."""

import re
from collections.abc import Collection

from msgspec import Struct

from threadkeep.hits import Hit
from threadkeep.search import analyser

_NUMBERS = r"[0-9]{1,6}(?: ?[-–] ?[0-9]{1,6})?"
_CODE_OR_MARKER = re.compile(
    r"```.*?(?:```|\Z)|`[^`\n]*`"
    rf"|(?P<space> ?)[\[【](?P<numbers>{_NUMBERS}(?: ?[,;，] ?{_NUMBERS}){{0,50}})[\]】](?!\()",
    re.DOTALL,
)
_IDENTIFIER_END = re.compile(r"[A-Za-z0-9_)]")
_PLAIN_WORD_END = re.compile(r"(?:^|\s)[^\W_](?:[^\W_A-Z]*|[A-Z]*)\Z")
_SENTENCE_END = re.compile(r"(?:\[[0-9]+\]){0,9}(?:[.!?](?!\S)|[。！？]| *$)", re.MULTILINE)
_CODE_LINE = re.compile(r"^(?: {4}|\t)|=")
_LOOK_BACK = 80
_LONGEST_RANGE = 50
# A number from here up that names no source is more likely a year or a code than a citation.
_UNLIKELY_NUMBER = 1000
_LEAST_SHARED_TERMS, _SHARED_SHARE = 2, 0.4


class Citations(Struct, frozen=True):
    """The citations of an answer, in order of first use."""

    cited: tuple[int, ...]
    unknown: tuple[int, ...]
    """Numbers that name no source that was sent."""
    text: str
    """The answer without its unknown citations."""
    doubtful: bool = False
    """Whether a sentence ends like "a pony[9]." That may be code, so it stays in the text."""


def instructions(refusal: str) -> str:
    """What a grounded agent's model is told, after the agent's own instructions."""
    return (
        "State facts only from the numbered sources and numbered tool results in this "
        "conversation. After each claim, write the number of its source in square brackets, such "
        "as [1]. Some sources may be beside the point: ignore those. Use your tools to act and to "
        "look things up. Greetings, thanks and questions back to the user need no source. If you "
        "are asked something that no source or tool answers, do not guess and do not use your own "
        f"knowledge, but say this, in the user's language: {refusal}"
    )


def check_citations(text: str, sent: Collection[int]) -> Citations:
    """Read `[1]`, `[1, 2]` and `[1-3]` in an answer, and compare them with the numbers `sent`.

    Code, links, intervals such as `[0, 1]` and subscripts such as `rows[7]` are left alone.
    """
    cited: dict[int, None] = {}
    unknown: dict[int, None] = {}
    subscript_end, doubtful = -1, False

    def check(match: re.Match[str]) -> str:
        nonlocal subscript_end, doubtful
        numbers = _expand(match["numbers"] or "0")
        known = [number for number in numbers if number in sent]
        if numbers and len(known) == len(numbers):
            cited.update(dict.fromkeys(known))
            return match[0]
        start = match.start()
        attached = start == subscript_end or (start and _IDENTIFIER_END.match(text, start - 1))
        if not numbers or max(numbers) >= _UNLIKELY_NUMBER or (attached and not match["space"]):
            subscript_end = match.end()
            if numbers and max(numbers) < _UNLIKELY_NUMBER and _ends_a_sentence(match):
                doubtful = True
            return match[0]
        cited.update(dict.fromkeys(known))
        unknown.update(dict.fromkeys(number for number in numbers if number not in sent))
        if known:
            return f"{match['space']}[{', '.join(map(str, known))}]"
        return match["space"] if text.startswith(("[", "【"), match.end()) else ""

    checked = _CODE_OR_MARKER.sub(check, text)
    return Citations(tuple(cited), tuple(unknown), checked, doubtful)


def _ends_a_sentence(marker: re.Match[str]) -> bool:
    text, start = marker.string, marker.start()
    if not _SENTENCE_END.match(text, marker.end()):
        return False
    line = text[max(start - _LOOK_BACK, 0) : start].rpartition("\n")[2]
    return bool(_PLAIN_WORD_END.search(line)) and not _CODE_LINE.search(line)


def is_grounded(
    citations: Citations, evidence: Collection[int], stale: Collection[int] = ()
) -> bool:
    """Whether an answer cites some of the `evidence`, and nothing unknown or `stale`."""
    if (
        citations.unknown
        or citations.doubtful
        or any(number in stale for number in citations.cited)
    ):
        return False
    return any(number in evidence for number in citations.cited)


def without_citations(text: str) -> str:
    return _CODE_OR_MARKER.sub(lambda match: " " if match["numbers"] else match[0], text)


def is_refusal(answer: str, refusal: str) -> bool:
    """Whether an answer says the refusal and no more, whatever it cites."""
    said, refused = (analyser.words(without_citations(text)) for text in (answer, refusal))
    return said == refused if refused else answer.strip() == refusal.strip()


def is_evidence(hit: Hit, relevant: bool, answer: str) -> bool:
    """Whether citing `hit` can ground an answer.

    A past turn cannot, or a question would vouch for itself the second time that it is asked.
    What was sent for another reason than its relevance must show in the answer's words.
    """
    if hit.kind == "turn" or not hit.confirmed:
        return False
    if relevant:
        return True
    said = analyser.term_counts(_CODE_OR_MARKER.sub(" ", answer)).keys()
    shared = said & analyser.term_counts(" ".join((*hit.heading, hit.text))).keys()
    return len(shared) >= max(_LEAST_SHARED_TERMS, len(said) * _SHARED_SHARE)


def _expand(marker: str) -> list[int]:
    """The numbers that a marker names. There are none if it cannot be a citation."""
    numbers: list[int] = []
    for part in re.split("[,;，]", marker):
        ends = [int(end) for end in re.split("[-–]", part)]
        if ends[0] == 0 or not 0 <= ends[-1] - ends[0] <= _LONGEST_RANGE:
            return []
        numbers += range(ends[0], ends[-1] + 1)
    return numbers
