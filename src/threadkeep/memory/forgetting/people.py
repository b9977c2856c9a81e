"""Finds what a user has said of someone else, or of a pet: by name, by relation and by pronoun.

It errs towards sparing: a word taken for a name by mistake would hide all that is said of it.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from threadkeep.memory.forgetting.clauses import FIRST_PERSON, Span, clauses, phrases

# The words for one relation are joined by "/".
_WOMEN = """mother/mum/mom/mam/mama sister wife girlfriend/gf daughter
grandmother/grandma/granny/gran/nan"""
_MEN = """father/dad/papa brother husband/hubby boyfriend/bf son grandfather/grandpa/grandad"""
_CLOSE = f"{_WOMEN} {_MEN} partner fiance/fiancé/fiancee/fiancée ex boss/manager dog cat"
# People have several of these.
_OTHERS = """friend/mate colleague/coworker neighbour/neighbor cousin aunt/auntie uncle niece nephew
granddaughter grandson flatmate/roommate/housemate baby toddler kid/child teen/teenager eldest
youngest puppy kitten doctor/gp therapist teacher landlord"""
_SAME = {
    word: kind.split("/") for kind in f"{_CLOSE} {_OTHERS}".split() for word in kind.split("/")
}
_RELATION = rf"(?:{'|'.join(_SAME)})\b"
_LEAD_IN = r"\W*(?:(?:oh|and|so|well|also|btw|anyway),? )*"
_SOMEONE_ELSE = re.compile(
    rf"{_LEAD_IN}(?:my|our) (?:\w+ )?({_RELATION})(?!.*\bi\b)(?:,? (?-i:([A-Z]\w+)))?", re.I
)
_MINE = rf"(?:my|our) (?P<which>\w+[ -])?(?P<relation>{_RELATION})"
_NAMES_SOMEONE = re.compile(rf"{_MINE}(?:,? (?P<name>\w+))?|(?:our )?(?P<word>\w+)", re.I)
# What follows "I teach my son" is no name.
_GIVES = r"(?:teach\w*|taught|buy\w*|bought|get\w*|got|giv\w+|gave|show\w*|read\w*|feed\w*|fed) "
_INTRODUCTIONS = [
    re.compile(pattern, re.I)
    for pattern in (
        rf"\b(?P<gives>{_GIVES})?{_MINE}(?:,| is called| is named|['’]s name is)? (?P<name>\w+)",
        rf"\b(?P<name>\w+) is {_MINE}(?=[,.!;]| and |$)",
        rf"\b(?P<name>\w+), {_MINE}(?=, (?-i:[a-z]+(?:s|ed))\b)",
    )
]
_NO_NAME = re.compile(r"i|s?he|it|this|that|t?here|who|where|\w+day|christmas", re.I)
_HER, _HIM = r"shes?|hers?", r"hes?|him|his"
_ANOTHER = re.compile(rf"\b{_MINE}", re.I)
_OWN_SUBJECT = re.compile(r"(?!s?he\b)\w+(?:['’]s| is| has| was| had| can\w*| does\w*)\b", re.I)
# Some names are also verbs, as in "Will you" and "Mark the date".
_AS_VERB = r" (?:i|you|we|s?he|it|they|the|this|my|me)\b"


class Introduction(NamedTuple):
    """The words of "my big sister Pat", or of "Pat is my sister"."""

    which: str
    relation: str
    name: str


class Person:
    """Someone whom a user knows by a name, by a relation or by both."""

    def __init__(self, name: str, which: str, relation: str, *, by_relation: bool) -> None:
        """Without `by_relation`, the user has others of that relation."""
        called = [rf"(?-i:{re.escape(name)})(?!{_AS_VERB})"] if name else []
        if by_relation:
            kind = rf"{which}[ -]" * bool(which) + f"(?:{'|'.join(_SAME[relation])})"
            called.append(rf"(?:^|(?:my|our|your|user['’]s) (?:\w+ )?){kind}")
        self._mention = re.compile(rf"\b(?:{_MINE},? )?(?:{'|'.join(called)})\b", re.I)
        self._subject = re.compile(_LEAD_IN + self._mention.pattern, re.I)
        her, him = (relation in re.split(r"[\s/]", words) for words in (_WOMEN, _MEN))
        pronouns = _HER if her else _HIM if him else f"{_HER}|{_HIM}"
        self._pronoun = re.compile(rf"\b(?:{pronouns})\b", re.I)
        self._introduced = bool(relation)

    def is_in(self, text: str) -> bool:
        return self._mention.search(text) is not None

    def spans(self, text: str, current: bool) -> tuple[list[Span], bool]:
        """The phrases of a message that are about them.

        `current` says whether "she" or "he" stands for them, and is returned for the next message.
        """
        found: list[Span] = []
        for clause in clauses(text):
            goes_on = False
            for start, stop in phrases(text, clause):
                phrase = text[start:stop]
                rest, mentions = self._mention.subn("", phrase)
                if self._subject.match(phrase):
                    current = goes_on = True
                elif _ANOTHER.search(rest) or _is_named_subject(phrase):
                    current = goes_on = False
                elif mentions:
                    current, goes_on = current or self._introduced, False
                elif current and self._pronoun.search(phrase):
                    goes_on = True
                elif FIRST_PERSON.search(phrase) or _OWN_SUBJECT.match(phrase):
                    goes_on = False
                found += [(start, stop)] if goes_on or mentions else []
        return found, current and bool(found)


def someone_else(clause: str) -> list[str]:
    """If it opens with someone other than its speaker: their relation, and any name."""
    found = _SOMEONE_ELSE.match(clause)
    return [*_SAME.get(found[1].lower(), ()), *filter(None, [found[2]])] if found else []


def named_by(topics: Iterable[str], said: Iterable[str]) -> list[Person]:
    """Those whom some topics do no more than name, as "Pat" and "my sister" do.

    `said` is all that the user has said. It is read only if a topic could be a name.
    """
    matches = [found for topic in topics if (found := _NAMES_SOMEONE.fullmatch(topic.strip()))]
    introductions = _introductions(said) if matches else []
    return [person for named in matches if (person := _person(named, introductions))]


def _person(named: re.Match[str], introductions: list[Introduction]) -> Person | None:
    """A name and a relation stand for each other only if that relation has no other name."""
    which, relation, name = _read(named)
    if (word := named["word"] or "").lower() in _SAME:
        relation = word.lower()
    else:
        name = name or word
    own = [one for one in introductions if one.name.lower() == name.lower()]
    # Only a capital tells a name from a noun: "my cat Tom", "my cat allergy".
    proper = [one for one in introductions if one.name.istitle()]
    if capitalised := [one for one in own if one.name.istitle()]:
        which, relation, name = capitalised[0]
    elif name and not name.istitle():
        if not own:
            return None
        return Person(f"{own[0].relation} {own[0].name}", "", own[0].relation, by_relation=False)
    if relation not in _SAME:
        return Person(name, "", "", by_relation=False) if name else None
    holders = {n for w, r, n in proper if r in _SAME[relation] and which in ("", w)}
    alone = len(holders | {name} - {""}) == 1 and relation in re.split(r"[\s/]", _CLOSE)
    if name:
        return Person(name, which, relation, by_relation=alone)
    return Person(holders.pop() if alone else "", which, relation, by_relation=True)


def _introductions(said: Iterable[str]) -> list[Introduction]:
    found = (match for text in said for one in _INTRODUCTIONS for match in one.finditer(text))
    meant = (match for match in found if not match.groupdict().get("gives"))
    return [one for one in dict.fromkeys(map(_read, meant)) if not _NO_NAME.fullmatch(one.name)]


def _read(match: re.Match[str]) -> Introduction:
    words = match.groupdict("")
    return Introduction(words["which"].lower()[:-1], words["relation"].lower(), words["name"])


def _is_named_subject(phrase: str) -> bool:
    first = phrase.split()[0].partition("'")[0]
    return first.istitle() and not _NO_NAME.fullmatch(first) and bool(_OWN_SUBJECT.match(phrase))
