"""Hears a user ask for something to be forgotten, with no language model.

It errs towards not hearing. "Don't forget that I am allergic", "I always forget my keys" and
"forget about my diet today" are no such requests, and taking them for one would do harm.
"""

import re
from typing import Literal

from msgspec import Struct

from threadkeep.memory.forgetting.clauses import NO_TITLE
from threadkeep.memory.statements.sentences import all_sentences
from threadkeep.memory.statements.voice import own_sentences


class Request(Struct, frozen=True):
    """The sentence [start, stop) asks to forget `topics`, or what came before it, or everything."""

    start: int
    stop: int
    kind: Literal["topics", "previous", "everything"]
    topics: tuple[str, ...] = ()


_CLUE = re.compile(
    "forget|remember|memory|erase|delete|remove|wipe|save|store|verg[ie]ss|olv[ií]d|oubli|esque"
    "|забуд|忘",
    re.I,
)
_SENTENCE = re.compile(rf"(?:[^.!?¡\n。！？]|\.(?=\w)|(?!{NO_TITLE})\.)+")
# In a long message, a request comes at the start or the end. The middle may be pasted text.
_EDGE = 400

_POLITE = (
    r"please|pls|plz|kindly|(?:can|could|would|will) (?:you|u)|"
    r"i(?: want| need|'d like| would like) you to"
)
_OPENERS = rf"(?:(?:oh|ok|okay|and|also|actually|hey|hi|but|now|so|sorry|wait|btw|just|{_POLITE}"
_OPENERS += r"|you (?:can|should|must))\b[ ,:]*)*"
# A request starts a sentence, or follows a pause in one: "That was private, please forget ...".
_START = rf"(?:^\s*|[,;:—–]\s*|\s-\s){_OPENERS}"
_WHEN = r"(?: (?:earlier(?: today)?|before|today|yesterday|last (?:time|night|week)))?"
_TOLD = rf"(?:said|told you|mentioned|wrote|shared){_WHEN}"
_DROP = r"(?:forget|(?:do not|don'?t|never) (?:remember|store|save)|stop remembering)"
_DELETE = r"(?:delete|erase|remove|wipe)"
_ABOUT = (
    rf"(?:what|whatever|everything|anything|all)(?: that)? "
    rf"(?:(?:i(?:'ve| have)?(?: just| ever)? {_TOLD}|you (?:know|remember)) )?(?:about|regarding)"
)
_MINE = r"(?:(?:where |how \w+ )?(?:i|im|my|we|our|me)|(?-i:[A-Z][a-z]+) (?:is|has|was|had))\b"
# Dictated text has no comma before what is added: "... about Pat will you its private".
_REASON = r"(?:it'?s|that'?s|(?:it|that) (?:is|was)) (?:too )?"
_REASON += r"(?:private|personal|embarrassing|a secret|none of)"
_SUBJECT = rf"(.+?)(?: (?:(?:will|would) you|thanks|thank you|{_REASON})\b.*|, ok(?:ay)?)?$"
_CLOSE = rf"(?:,? (?:please|thanks|thank you|and start (?:over|again)|{_REASON}.*))?\s*$"
_GERMAN = r"^\s*(?:(?:bitte,? )?verg(?:iss|essen sie)(?: bitte)?|kannst du (?:bitte )?vergessen),?"
_SPANISH = r"^[\s¿]*(?:por favor,? )?(?:olv[ií]d(?:a|e|ate de)|puedes olvidar)(?:,? por favor,?)?"
_FRENCH = r"^\s*(?:s'il (?:te|vous) pla[iî]t,? )?(?:oubliez?|(?:peux-tu|pouvez-vous) oublier)"
_PORTUGUESE = r"^\s*(?:por favor,? )?esque(?:ça|ce)(?:,? por favor,?)?"
_RUSSIAN = r"^\s*(?:пожалуйста,? )?забудь(?:те)?(?:,? пожалуйста)?,?"
_CHINESE = r"^\s*(?:请你?忘[记掉了]|忘掉)"


def _compiled(*patterns: str) -> list[re.Pattern[str]]:
    return [re.compile(pattern, re.I) for pattern in patterns]


_EVERYTHING = re.compile(
    rf"{_START}(?:forget|{_DELETE}) {_ABOUT} me{_CLOSE}"
    rf"|{_GERMAN} alles(?: über mich|,? was du über mich wei(?:ss|ß)t)\s*$"
    rf"|{_SPANISH} todo (?:lo que sabes )?(?:de|sobre) m[ií]\s*$",
    re.I,
)
_PREVIOUS = _compiled(
    rf"{_START}forget (?:what i just {_TOLD}|(?:that )?i (?:ever |just )?{_TOLD} (?:that|this|it))"
    rf"{_CLOSE}",
    # A bare "Don't remember that" may only lack its "I".
    rf"{_START}(?:(?:do not|please don'?t) remember|(?:do not|don'?t) store|please forget)"
    r" (?:that|this)\s*$",
    rf"{_GERMAN} was ich (?:dir )?(?:gerade|eben) (?:gesagt|erzählt) habe\s*$",
    rf"{_SPANISH} lo que (?:te )?acabo de (?:decir|contar)(?:te)?\s*$",
    rf"{_FRENCH} ce que je viens de (?:te |vous )?dire\s*$",
)
_CLEAR = _compiled(
    rf"{_START}(?:{_DROP}|{_DELETE}) {_ABOUT} {_SUBJECT}",
    rf"{_START}forget (?:that )?i (?:ever |just )?{_TOLD} (?:that |about )?(.+)",
    rf"{_START}(?:{_DROP}(?: about)?|{_DELETE}(?= the fact)) (?:the fact )?that ({_MINE}.+)",
    rf"{_START}forget ((?:where |how \w+ )?(?:i|im|we)\b.+)",
    rf"{_START}(?:forget|{_DELETE}) (.+?) from (?:your memory|your records|my profile)",
    r"^\s*please,? (?:you )?(?:do not|don'?t|not|never) remember ((?:my|our) .+)",
    rf"{_GERMAN} (?:alles,? )?was (?:ich|du)(?: \w+){{0,2}} über (.+?) (?:gesagt|erzählt|wei[sß])",
    rf"{_GERMAN} (?:dass|alles über) (.+)",
    rf"{_SPANISH} (?:todo )?(?:lo que (?:\w+ ){{1,4}}?(?:(?<!acabo )de|sobre)|sobre|lo de)"
    r" (?!antes\b)(.+)",
    rf"{_SPANISH} que (.+)",
    rf"{_FRENCH} (?:tout )?ce que (?:[\w']+ ){{1,5}}?(?:sur|(?<!viens )de|à propos de) (.+)",
    rf"{_FRENCH} qu(?:e |')(.+)",
    rf"{_PORTUGUESE} (?:tudo )?(?:o )?que (?:\w+ ){{1,3}}?sobre (.+)",
    rf"{_PORTUGUESE} que (.+)",
    rf"{_RUSSIAN} (?:вс[её],? |то,? )?что я (?:\w+ ){{1,2}}?(?:о|об|про) (.+)",
    rf"{_RUSSIAN} что (.+)",
    rf"{_CHINESE}(?:我.{{0,4}}?说过?的)?关于(.+?)(?:的(?:事情?|一切))?$",
    rf"{_CHINESE}(我.+)",
    r"^\s*(.+?)(?:について(?:話した|言った)|の)?(?:ことは|ことを|のは|のを|を)忘れて"
    r"(?:ください|下さい|ほしい)?\s*$",
)
# This often means "never mind", so it counts only as a whole sentence, and a polite or lone one.
_DOUBTFUL = re.compile(
    rf"^\s*{_OPENERS}forget (?:all )?(?:about )?((?:my|our) (?:(?! and )[^,;:—])+?)"
    r"(?:,? (?:please|thanks))?\s*$",
    re.I,
)
_ASKS_POLITELY = re.compile(rf"\b(?:{_POLITE})\b", re.I)
_PASSING = re.compile(
    r"\b(?:for (?:now|once|a (?:moment|second|sec|minute|while|bit)|this)|today(?! about)"
    r"|tonight|this (?:once|time)|pretend|i asked|just forget .* and (?:give|tell|show|make)"
    r"|(?:my|our) (?:(?:last|previous|earlier|first) (?:\w+ )?)?"
    r"(?:question|message|request|order|idea|suggestion)s?|(?:my|our) (?:last|previous|earlier"
    r"|first) (?:\w+ )?(?:one|two|prompt|query|instruction|answer|reply|comment|point|draft"
    r"|attempt)s?)\b",
    re.I,
)
# An edit to a text, a lapse of the user's own memory, and a plea to remember.
_OTHER_USE = re.compile(
    rf"\b{_DELETE}\b(?!.*\b(?:memory|records|profile)\b).*\b(?:from|in) "
    r"(?:this|that|the|my)(?: \w+)? "
    r"(?:e-?mail|letter|draft|text|essay|post|document|doc|file|report|recipe|list|cv|resume|bio)\b"
    r"|\b(?:sorry|hm+)[ ,]+don'?t remember\b|\b(?:not|don'?t|never)(?:,? ever)?[ ,—–]+forget\b",
    re.I,
)
_WONDERS = re.compile(r"(?<!please )\bwill (?:you|u) forget\b(?!.*\bplease\b)[^.!?\n]*\?", re.I)
_TAIL = re.compile(
    r",\s(?!(?:and )?that\b).*|[;:—].*|\s-\s.*|\s(?:because|since|as it|from your|please).*"
    r"|\s(?:and|or) (?:never|do not|don'?t|stop)\b.*",
    re.I,
)
_SEVERAL = re.compile(r",? (?:and|or) (?:that |about )?(?=(?:i|im|my|we|our|where)\b)", re.I)


def requests_in(text: str) -> list[Request]:
    """The requests in what a user said."""
    if not _CLUE.search(text[:_EDGE]) and not _CLUE.search(text[-_EDGE:]):
        return []
    text = text.replace("’", "'")
    sentences = [match for match in _SENTENCE.finditer(text) if match[0].strip()]
    at_edges = (m for m in sentences if m.end() <= _EDGE or m.start() >= len(text) - _EDGE)
    meant = (m for m in at_edges if not _WONDERS.search(text, m.start(), m.end() + 1))
    found = (_request(match[0], match.start(), len(sentences) == 1) for match in meant)
    requests = [request for request in found if request]
    own = _own_spans(text) if requests else []
    return [one for one in requests if any(a < one.stop and one.start < z for a, z in own)]


def _own_spans(text: str) -> list[tuple[int, int]]:
    """The sentences that speak of forgetting outside quoted and pasted text."""
    # "Forget that I dreamt of Pat" is meant, though it makes no statement.
    supposing = (one for one in all_sentences(text) if "supposes" in one.cued.cues)
    return [(s.start, s.end) for s in (*own_sentences(text), *supposing) if _CLUE.search(s.text)]


def _request(sentence: str, offset: int, alone: bool) -> Request | None:
    if _PASSING.search(sentence) or _OTHER_USE.search(sentence):
        return None
    end = offset + len(sentence)
    if match := _EVERYTHING.search(sentence):
        return Request(offset + match.start(), end, "everything")
    for pattern in _PREVIOUS:
        if match := pattern.search(sentence):
            return Request(offset + match.start(), end, "previous")
    doubtful = [_DOUBTFUL] if alone or _ASKS_POLITELY.search(sentence) else []
    for pattern in (*_CLEAR, *doubtful):
        if match := pattern.search(sentence):
            said = _TAIL.sub("", match[1])
            stop = offset + match.start(1) + len(said)
            return Request(offset + match.start(), stop, "topics", tuple(_SEVERAL.split(said)))
    return None
