"""Finds what a user has said of someone else, or of a pet: by name, by relation and by pronoun."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from threadkeep.memory.forgetting.clauses import FIRST_PERSON, Span, clauses, phrases

# The words for one relation are joined by "/". People have several of the second kind.
_CLOSE = """mother/mum/mom/mam/mama father/dad/papa sister brother wife husband/hubby partner
girlfriend/gf boyfriend/bf fiance/fiancé/fiancee/fiancée ex daughter son boss/manager dog cat
grandmother/grandma/granny/gran/nan grandfather/grandpa/grandad"""
_OTHERS = """friend/mate colleague/coworker neighbour/neighbor cousin aunt/auntie uncle niece nephew
granddaughter grandson flatmate/roommate/housemate"""
_SAME = {
    word: kind.split("/") for kind in f"{_CLOSE} {_OTHERS}".split() for word in kind.split("/")
}
_RELATION = rf"(?:{'|'.join(_SAME)})\b"
_LEAD_IN = r"\W*(?:(?:oh|and|so|well|also|btw|anyway),? )*"
_SOMEONE_ELSE = re.compile(
    rf"{_LEAD_IN}(?:my|our) (?:\w+ )?({_RELATION})(?!.*\bi\b)(?:,? (?-i:([A-Z]\w+)))?", re.I
)
_NAMES_SOMEONE = re.compile(
    rf"(?:my|our) (?:(\w+)[ -])?({_RELATION})(?:,? (\w+))?|(?:our )?(\w+)", re.I
)
_INTRODUCTIONS = (
    re.compile(
        rf"\b(?:my|our) (?P<which>\w+[ -])?(?P<relation>{_RELATION})"
        r"(?:,| is called| is named|['’]s name is)? (?P<name>\w+)",
        re.I,
    ),
    re.compile(
        rf"\b(?P<name>\w+)(?: is|,) (?:my|our) (?P<which>\w+[ -])?(?P<relation>{_RELATION})(?!')",
        re.I,
    ),
)
_NO_NAMES = frozenset(("i", "he", "she", "it", "this", "that", "here", "there", "who", "where"))
_PRONOUN = re.compile(r"\b(?:s?he|s?hes|her|hers|him|his)\b", re.I)
_ANOTHER = re.compile(rf"\b(?:my|our) (?:\w+ )?{_RELATION}", re.I)
_OWN_SUBJECT = re.compile(r"(?!s?he\b)\w+(?:['’]s| is| has| was| had| can\w*| does\w*)\b", re.I)


class Introduction(NamedTuple):
    """The words of "my big sister Pat", or of "Pat is my sister"."""

    which: str
    relation: str
    name: str


def someone_else(clause: str) -> list[str]:
    """If it opens with someone other than its speaker: their relation, and any name."""
    found = _SOMEONE_ELSE.match(clause)
    return [*_SAME[found[1].lower()], *filter(None, [found[2]])] if found else []


def may_be_someone(topic: str) -> bool:
    """Whether a topic could do no more than name someone, as "Pat" and "my sister" do."""
    return _NAMES_SOMEONE.fullmatch(topic.strip()) is not None


def names_of(topic: str, introductions: Iterable[Introduction]) -> list[str]:
    """All that a user calls whoever the topic names, or nothing if that is nobody.

    A name and a relation stand for each other only if no other name has been given that relation.
    """
    if (named := _NAMES_SOMEONE.fullmatch(topic.strip())) is None:
        return []
    which, name = (named[1] or "").lower(), named[3] or named[4] or ""
    relation = (named[2] or "").lower()
    if name.lower() in _SAME:
        relation, name = name.lower(), ""
    # Only a capital tells a name from a verb, unless the topic has that name.
    introduced = [
        (w, r, called.lower())
        for w, r, called in introductions
        if called.istitle() or called.lower() == name.lower()
    ]
    if name:
        own = [(w, r) for w, r, called in introduced if called == name.lower()]
        if not own and not name.istitle():
            return []
        which, relation = own[0] if own else ("", "")
    holders = {n for w, r, n in introduced if r in _SAME.get(relation, ()) and which in ("", w)}
    alone = len(holders) == 1 and relation in re.split(r"[\s/]", _CLOSE)
    relations = [f"{which} {word}".strip() for word in _SAME.get(relation, ())]
    return [name, *relations * alone] if name else [*relations, *[*holders] * alone]


def introductions(said: Iterable[str]) -> list[Introduction]:
    found = (match for text in said for one in _INTRODUCTIONS for match in one.finditer(text))
    return [
        Introduction((match["which"] or "").lower()[:-1], match["relation"].lower(), match["name"])
        for match in found
        if match["name"].lower() not in _NO_NAMES
    ]


class Person:
    """Follows what one conversation says of someone, from message to message."""

    def __init__(self, names: Iterable[str]) -> None:
        called = "|".join(re.escape(name).replace(r"\ ", "[ -]") for name in names)
        self._subject = re.compile(
            rf"{_LEAD_IN}(?:(?:my|our) (?:\w+ )?(?:{_RELATION},? )?)?(?:{called})\b", re.I
        )
        self._current = False
        """Whether "she" or "he" now stands for them."""

    def spans(self, text: str) -> list[Span]:
        """The phrases of the next message whose subject they are, or that have their pronoun."""
        found: list[Span] = []
        for clause in clauses(text):
            goes_on = False
            for start, stop in phrases(text, clause):
                phrase = text[start:stop]
                if self._subject.match(phrase):
                    self._current = goes_on = True
                elif _ANOTHER.search(phrase) or _is_named_subject(phrase):
                    self._current = goes_on = False
                elif self._current and _PRONOUN.search(phrase):
                    goes_on = True
                elif FIRST_PERSON.search(phrase) or _OWN_SUBJECT.match(phrase):
                    goes_on = False
                found += [(start, stop)] * goes_on
        self._current &= bool(found)
        return found


def _is_named_subject(phrase: str) -> bool:
    first = phrase.split()[0].partition("'")[0]
    return first.istitle() and first.lower() not in _NO_NAMES and bool(_OWN_SUBJECT.match(phrase))
