"""Condenses a bulky tool result by its kind: JSON, lines such as a log's, or prose.

Recorded requests are rendered again through this module, so what it returns for a given input is
part of the stored format. That is why it has its own, fixed idea of a word.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import chain

import msgspec

MARK_CHARACTERS = 60
"""How far a condensed text may overrun, to say what was left out."""

_LEAST_CHARACTERS = 40
_PIECE_CHARACTERS = 400
_DEEPEST = 24
_FEW_VALUES = 8
_TRACE_LINES = 12
_GAP = "[…]"

_SYLLABLES = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
# It is slow to compile, so that is left to its first use.
_WORD = rf"(?=([{_SYLLABLES}]{{2}}))|(\d+|(?:[^\W\d_{_SYLLABLES}]|[\u0900-\u0dff])+)"
_STEM_LETTERS = 5
_FUNCTION_WORDS = frozenset(
    """a about an and any are as at be by can could did do does for from has have how i if in is
    it me my of on or our please s say says should tell that the there this to was we were what
    when where which who why will with would you your""".split()  # noqa: SIM905
)
_SEVERE = re.compile(
    r"error|exception|traceback|\b(?:err|fatal|crit|critical|panic|severe|fail|failed|failure"
    r"|denied|refused|killed|timeout|timed out)\b|\" 5\d\d ",
    re.IGNORECASE,
)
_NO_TROUBLE = re.compile(
    r"\b(?:0|no) (?:error|fail)|(?:error|fail)\w*\"? ?[=:] ?(?:0|null|false|none|\[\])", re.I
)
_WARNING = re.compile(r"\bwarn(?:ing)?\b", re.IGNORECASE)
_VARIABLE = re.compile(r"\b[0-9a-f]{6,}\b|\d+")
_STAMPED = re.compile(r"\W?(?:\d\d|[A-Z][a-z]{2} +\d|[A-Z]{4,}\b)|\{")
_SENTENCE_END = re.compile(r"[.!?][\"')\]]?\s+|[。！？।]\s*|\n\s*\n\s*|\n(?=[-*#|] )")

_decode = msgspec.json.Decoder(float_hook=Decimal).decode
_encode = msgspec.json.Encoder(decimal_format="number").encode


def condense(text: str, characters: int, question: str = "", source: str = "") -> str:
    """About that much of `text`, chosen for `question`, with marks where parts are left out.

    One mark names the `source`, such as " of result 12", so that the model can read the rest.
    """
    if len(text) <= characters + MARK_CHARACTERS:
        return text
    wanted = _terms(question[:2_000]) - _terms(" ".join(_FUNCTION_WORDS))
    if (value := parse_json(text)) is None:
        return _condense_text(text, characters, wanted, source)
    room, most = characters, characters + MARK_CHARACTERS + len(source)
    while len(short := _dump(_fit(value, room, wanted, [source], 0))) > most and room > 0:
        room = room * 3 // 4
    return short


def parse_json(text: str) -> object:
    """The object or array that `text` is, or None."""
    if not text.lstrip().startswith(("{", "[")):
        return None
    try:
        return _decode(text)
    except (ValueError, RecursionError):
        return None


def _terms(text: str) -> set[str]:
    """Numbers, the starts of words, and pairs of characters where a script has no spaces."""
    return {
        pair or (word if word.isdigit() else word.removesuffix("s")[:_STEM_LETTERS])
        for pair, word in re.findall(_WORD, text.casefold())
    }


def _by_relevance(texts: Sequence[str], wanted: set[str]) -> list[int]:
    """The places of the texts that match the question well, best first."""
    if not wanted:
        return []
    hint = re.compile("|".join(map(re.escape, wanted)))
    held = {
        i: _terms(text) & wanted for i, text in enumerate(texts) if hint.search(text.casefold())
    }
    holders = Counter(chain.from_iterable(held.values()))
    # A word that most of them hold tells none apart.
    rarity = {
        term: round(100 * math.log(len(texts) / count)) * (2 * count <= len(texts))
        for term, count in holders.items()
    }
    scores = {i: sum(rarity[term] for term in terms) for i, terms in held.items()}
    least = max(scores.values(), default=0) // 3
    return sorted((i for i in scores if scores[i] > least), key=lambda i: -scores[i])


def _is_trouble(text: str) -> bool:
    return bool(_SEVERE.search(text) and _SEVERE.search(_NO_TROUBLE.sub("", text)))


def _choose(
    rankings: Iterable[tuple[Iterable[int], float]], sizes: list[int], room: int
) -> list[int]:
    """Places that fit `room`, in order. Each ranking in turn may fill a share of what is left."""
    chosen: set[int] = set()
    for places, share in rankings:
        floor, first = room * (1 - share), True
        for place in places:
            if place not in chosen and room - sizes[place] >= (0 if first else floor):
                chosen.add(place)
                room, first = room - sizes[place], False
            if room - floor < len(_GAP):
                break
    return sorted(chosen)


# JSON stays valid, and keeps its keys and its nesting.


def _dump(value: object) -> str:
    return _encode(value).decode()


def _fit(value: object, room: int, wanted: set[str], source: list[str], depth: int) -> object:
    """`value` in about `room` characters. The first mark to be made takes `source`."""
    if len(_dump(value)) <= max(room, _LEAST_CHARACTERS):
        return value
    if isinstance(value, str):
        if len(value) <= room + _LEAST_CHARACTERS:
            return value
        return _condense_text(value, max(room - _LEAST_CHARACTERS, 0), wanted, _take(source))
    if not isinstance(value, dict | list):
        return value
    room *= depth < _DEEPEST
    if isinstance(value, dict):
        sizes = {key: len(_dump(item)) for key, item in value.items()}
        spare = room - sum(len(key) + 4 for key in value)
        if spare >= sum(min(size, _LEAST_CHARACTERS) for size in sizes.values()):
            most = _fair_share(sizes.values(), spare)
            return {key: _fit(item, most, wanted, source, depth + 1) for key, item in value.items()}
    keys = [*value] if isinstance(value, dict) else []
    items = [*value.values()] if isinstance(value, dict) else value
    texts = [*map(_dump, items)]
    if keys:
        texts = [f'"{key}":{text}' for key, text in zip(keys, texts, strict=True)]
    room -= _LEAST_CHARACTERS
    most = max(room // min(len(items), 3) - 1, 2 * _LEAST_CHARACTERS)
    trouble = [i for i, text in enumerate(texts) if _is_trouble(text)]
    rankings: list[tuple[Iterable[int], float]] = [
        (_by_relevance(texts, wanted), 0.6),
        (trouble if 2 * len(trouble) <= len(items) else (), 0.5),
        (_unusual(items), 0.7),
        (chain([0, len(items) - 1], range(len(items))), 1),
    ]
    places = _choose(rankings, [min(len(text), most) + 1 for text in texts], room)
    left, noun = len(items) - len(places), "keys" if keys else "items"
    marks = [f"[… {left:,} of {len(items):,} {noun}{_take(source)} left out …]"] if left else []
    kept = {i: _fit(items[i], most, wanted, source, depth + 1) for i in places}
    if keys:
        return {keys[i]: item for i, item in kept.items()} | ({"…": marks[0]} if marks else {})
    return [*kept.values(), *marks]


def _take(source: list[str]) -> str:
    return source.pop() if source else ""


def _fair_share(sizes: Iterable[int], room: int) -> int:
    """The largest size to which all can be cut, so that together they fit `room`."""
    ordered = sorted(sizes)
    for done, size in enumerate(ordered):
        if size > (share := room // (len(ordered) - done)):
            return share
        room -= size
    return ordered[-1]


def _unusual(items: Sequence[object]) -> list[int]:
    """The first record with each set of keys, and with each value of a field such as a status."""
    firsts: dict[str | None, dict[object, int]] = {}
    for place, item in enumerate(items):
        if isinstance(item, dict):
            firsts.setdefault(None, {}).setdefault(tuple(item), place)
            for key, value in item.items():
                seen = firsts.setdefault(key, {})
                if len(seen) <= _FEW_VALUES and isinstance(value, str | int | None):
                    seen.setdefault(value, place)
    few = (seen.values() for seen in firsts.values() if len(seen) <= _FEW_VALUES)
    # What turns up late is rarer than what the first records show anyway.
    return sorted({*chain.from_iterable(few)}, reverse=True)


# Text keeps whole lines or sentences, word for word and in order.


def _condense_text(text: str, characters: int, wanted: set[str], source: str) -> str:
    longest = max(min(_PIECE_CHARACTERS, characters // 2), _LEAST_CHARACTERS // 2)
    lines = [line for line in text.splitlines() if line.strip()]
    if _is_log(text, lines):
        pieces, rankings, repeats = _log_pieces(lines, wanted, longest)
        glue = "\n"
    else:
        pieces, repeats, glue = [*_sentences(text, longest)], {}, ""
        rankings = _prose_rankings(pieces, wanted)
    notes = {place: f" [and {count:,} like it]" for place, count in repeats.items() if count}
    sizes = [len(piece + notes.get(i, "")) + len(_GAP) + 2 for i, piece in enumerate(pieces)]
    places = _choose(rankings, sizes, characters)
    shown = []
    for before, place in zip([-1, *places], places, strict=False):
        if place > before + 1 and before not in notes:
            shown.append(_GAP if glue else f"{_GAP} ")
        shown.append(pieces[place] + notes.get(place, ""))
    left = len(text) - sum(len(pieces[place]) for place in places)
    return f"{glue.join(shown).rstrip()}\n[… {left:,} characters{source} left out …]".lstrip()


def _is_log(text: str, lines: Sequence[str]) -> bool:
    """Whether its lines are records, as in a log, a table or a listing, and not wrapped prose."""
    if len(lines) < 5:
        return False
    sample = lines[:: len(lines) // 200 + 1]
    stamped = sum(bool(_STAMPED.match(line)) for line in sample)
    start = text[:20_000]
    return 2 * stamped > len(sample) or len(_SENTENCE_END.findall(start)) * 400 < len(start)


def _log_pieces(
    lines: list[str], wanted: set[str], longest: int
) -> tuple[list[str], list[tuple[Iterable[int], float]], dict[int, int]]:
    """The lines, their rankings, and how often the first line of each form is repeated."""
    forms: dict[str, list[int]] = {}
    for place, line in enumerate(lines):
        forms.setdefault(_VARIABLE.sub("0", line), []).append(place)
    rare_first = [places[0] for places in sorted(forms.values(), key=len)]
    errors = [place for place in rare_first if _is_trouble(lines[place])]
    # Errors that differ only in a name or a path must not crowd out another kind.
    kinds: Counter[tuple[str, ...]] = Counter()
    turn = {}
    for place in errors:
        kind = tuple(re.findall(r"[^\W\d]{3,}", lines[place])[:4])
        turn[place] = kinds[kind] = kinds[kind] + 1
    errors.sort(key=turn.__getitem__)
    relevant = _by_relevance(lines, wanted)
    last = len(lines) - 1
    rankings: list[tuple[Iterable[int], float]] = [
        (relevant[:1], 1),
        (errors, 0.6),
        ([0, last], 1),
        (chain.from_iterable(_trace(lines, place) for place in errors), 0.4),
        (relevant, 0.6),
        ((place for place in rare_first if _WARNING.search(lines[place])), 0.5),
        (_distinct_first(lines, rare_first), 1),
        # Rows of numbers have one form, and there some more of them say more than one.
        (range(len(lines)) if len({*lines}) > len(forms) and len(forms) < 3 else (), 1),
    ]
    pieces = [line if len(line) <= longest else _around(line, wanted, longest) for line in lines]
    return pieces, rankings, {places[0]: len(places) - 1 for places in forms.values()}


def _distinct_first(lines: Sequence[str], places: Sequence[int]) -> list[int]:
    """Those places, with the lines first whose rarest words are most unlike the others'."""
    words = {place: {*re.findall(r"[^\W\d]{3,}", lines[place])} for place in places}
    holders = Counter(chain.from_iterable(words.values()))
    # A line is new by the share of its words that few others have: an id alone is not enough.
    return sorted(
        places, key=lambda i: -sum(holders[word] <= 2 for word in words[i]) / (len(words[i]) + 1)
    )


def _trace(lines: Sequence[str], place: int) -> range:
    """The indented lines that follow an error, such as its stack."""
    end = place + 1
    while end < min(len(lines), place + _TRACE_LINES) and lines[end][0].isspace():
        end += 1
    return range(place + 1, end)


def _around(line: str, wanted: set[str], characters: int) -> str:
    """A long line's start, and its part around the question's longest word or else its end."""
    lower, half = line.lower(), characters // 2
    found = (lower.find(term, half) for term in sorted(wanted, key=lambda t: (-len(t), t)))
    at = next((place for place in found if place >= 0), len(line))
    start = min(max(at - half // 2, half), len(line) - half)
    return f"{line[:half]}…{line[start : start + half]}{'…' * (start + half < len(line))}"


def _sentences(text: str, longest: int) -> Iterator[str]:
    """All of the text, with the space after each sentence. An overlong one comes in parts."""
    start = 0
    for end in chain((match.end() for match in _SENTENCE_END.finditer(text)), [len(text)]):
        while end - start > longest:
            cut = text.rfind(" ", start + longest // 2, start + longest) + 1 or start + longest
            yield text[start:cut]
            start = cut
        if end > start:
            yield text[start:end]
        start = end


def _prose_rankings(sentences: list[str], wanted: set[str]) -> list[tuple[Iterable[int], float]]:
    firsts = {sentence.strip(): place for place, sentence in reversed([*enumerate(sentences)])}
    distinct = sorted(firsts.values())
    relevant = [distinct[i] for i in _by_relevance([sentences[i] for i in distinct], wanted)]
    last = len(sentences) - 1
    beside = (near for place in relevant for near in (place + 1, place - 1) if 0 <= near <= last)
    return [(relevant, 0.7), ([0], 1), (beside, 0.7), ([last], 1), (distinct, 1)]
