"""Keeps the sentences in which a message's writer speaks for themselves.

Left out are code, pasted text, suppositions and play.
"""

import re
from itertools import islice

from threadkeep.memory.statements import topics
from threadkeep.memory.statements.cue_words import Cued, read_cues
from threadkeep.memory.statements.sentences import (
    MOST_SENTENCES,
    Sentence,
    all_sentences,
    is_delimited,
)

_CODE = re.compile(
    r"[{};]\s*$|^\s*(?:#|//|def |import |\$ |\w+ <- |\w+ ?= ?[\"'\[{(\d])|\w\(.*\)\s*[:{]$"
)
_SPEAKER_LINE = re.compile(r"^(?:\[[^\]\n]{1,30}\] ?)?([A-Z][\w .]{1,24}): +(?=\S)", re.MULTILINE)
_SALUTATION = re.compile(r"(?:hi|hello|hey) (?!there|again)[\w ]{2,25},$", re.IGNORECASE)
_COLON = re.compile(r":(?=\s|$)|：")
_OWN_TEXT = re.compile(r"\b(?:my notes|about me|about myself)\b", re.IGNORECASE)
# These have the words that introduce a pasted text, but introduce the writer's own.
_OWN_LEAD = re.compile(
    r"\b(?:like|as) i (?:said|wrote)\b|\b(?:story short|true story)\W*$"
    r"|^\W*(?:edit|(?:quick|petit) message|(?:sorry|thanks) for (?:\w+ ){1,2}\w+)\W*$"
    r"|\b(?:note(?: of)?|remember) (?:this|the following)\W*$|\b(?:in mind|this down)\W*$"
    r"|\bto (?:my profile|your memory)\W*$|\bmy \w+(?:ist|cian) (?:said|says)\W*$"
    r"|\b(?:is|'s|not) correct\W*$",
    re.IGNORECASE,
)
_ORDERS_NEW_TEXT = re.compile(
    r"\b(?:write|draft) (?:me )?an? (?:e-?mail|letter|message) to\b", re.I
)
_NO_LETTER = re.compile(r"from [^:]*$|dear (?:assistant|ai|bot|god)\b", re.IGNORECASE)
_FIELD = re.compile(
    r"(?:name|age|city|goal|note|context|question|time|breakfast|lunch|dinner|\w{3,6}day)s?",
    re.IGNORECASE,
)
_THEN_MEANT = re.compile(r"(?:(?i:i wish) .*? but|.*? (?:given that|seeing as)) (?=[iI]\b|my\b)")
_NEXT_CLAUSE = re.compile(r",? (?:and|but|so) (?=what if|if |[iI] wish)")
_WOULD = re.compile(r"\b(?:would|could|i'?d)\b|['’]d\b", re.IGNORECASE)
_PLAYS_SOMEONE = re.compile(
    r"(?:^|\b(?:you|u|you to|please|pls|now|ok|okay|so|just|and|let'?s) )"
    r"pretend (?:that )?(?:you are|you're|to be) (?!(?:an?|my|our) )"
)
_ONLY_SPEAKS_OF_PLAY = re.compile(
    r"\bpretend (?:that )?(?:(?:i|you|it|that|this) )?(?:never|didn'?t|know nothing)\b"
    r"|\bpretend i(?:'m| am) (?:five|5|a beginner)\b|\bwhen we play\b"
    r"|\bpretend (?:you are|you're|to be) (?:\w+ ){1,3}and (?!i)\w+ (?:me|my)\b"
    r"|^role ?play games? (?:are|is)\b"
)


def own_sentences(text: str) -> list[Sentence]:
    """The sentences that are the writer's own, and meant."""
    own: list[Sentence] = []
    borrowed, dialogue = False, _dialogue_lines(text)
    for sentence in all_sentences(text):
        cued = sentence.cued
        if borrowed and ("aside" in cued.opening or "stops_playing" in cued.cues):
            borrowed = False
        if borrowed or not (cued.words or cued.characters) or _CODE.search(sentence.text):
            continue
        if any(start <= sentence.start < end for start, end in dialogue):
            continue
        if begins_play(cued) or _opens_letter(sentence, bool(own)):
            borrowed = "stops_playing" not in cued.cues
        elif (colon := _introduces_text(text, sentence)) is not None:
            borrowed = not is_delimited(text, colon)
            if introduction := text[sentence.start : colon].strip():
                own.append(Sentence(sentence.start, colon, introduction, read_cues(introduction)))
        elif cued.cues.isdisjoint(("supposes", "recites")) or "stops_playing" in cued.cues:
            own.append(sentence)
        elif "recites" not in cued.cues:
            own += _beside_supposition(text, sentence)
    return own


def _beside_supposition(text: str, sentence: Sentence) -> list[Sentence]:
    """What is meant in "I am vegan, so what if ...?" and in "I wish I could, but I am vegan"."""
    start, end = sentence.start, sentence.end
    if supposed := _THEN_MEANT.match(text, start, end):
        start = supposed.end()
    elif clause := _NEXT_CLAUSE.search(text, start, end):
        end = clause.start()
    cued = read_cues(piece := text[start:end])
    whole = text[sentence.start : sentence.end] == sentence.text  # It quotes nothing.
    meant = whole and piece and "supposes" not in cued.cues and not _WOULD.search(piece)
    return [Sentence(start, end, piece, cued)] if meant else []


def begins_play(cued: Cued) -> bool:
    """To "pretend you are Mr Darcy" is play. To "pretend you are my coach" asks for real advice."""
    ordered = "game" in cued.opening and "me" not in cued.opening
    invited = "plays" in cued.cues or {"game", "invites"} <= cued.cues
    words = " ".join(cued.words)
    begins = ordered or invited or bool(_PLAYS_SOMEONE.search(words))
    return begins and not _ONLY_SPEAKS_OF_PLAY.search(words)


def _dialogue_lines(text: str) -> list[tuple[int, int]]:
    """The lines of a pasted chat, as against a form such as "Allergies: peanuts"."""
    lines = []
    for label in islice(_SPEAKER_LINE.finditer(text), MOST_SENTENCES):
        cues = read_cues(label[1]).cues
        if not cues.isdisjoint(("health", "diet")):
            return []
        if not cues - {"people", "partner", "me"} and not _FIELD.fullmatch(label[1]):
            end = text.find("\n", label.end())
            lines.append((label.start(), len(text) if end < 0 else end))
    return [(lines[0][0], lines[-1][1])] if len(lines) > 1 else []


def _opens_letter(sentence: Sentence, within: bool) -> bool:
    text, cued = sentence.text, sentence.cued
    if _NO_LETTER.match(text):
        return False
    headed = text.endswith(",") or _COLON.search(text, 0, 10)
    return bool(("greets" in cued.opening and headed) or (within and _SALUTATION.match(text)))


def _introduces_text(text: str, sentence: Sentence) -> int | None:
    """Where a sentence such as "Proofread this:" hands over to other words, if it does."""
    colon = _COLON.search(text, sentence.start, sentence.end)
    if _OWN_TEXT.search(text, sentence.start, colon.start() if colon else sentence.end):
        return None
    if colon:
        if _OWN_LEAD.search(lead := text[sentence.start : colon.start()]):
            return None
        before = read_cues(lead)
        if _orders_new_text(lead, before):
            return None
        # "The doctor said: no more salt" and "In every draft: no jargon" are the writer's own.
        named = "pastes" in before.cues and before.cues.isdisjoint(("body", "rule"))
        return colon.end() if named or topics.hands_over(before) else None
    if "pastes" not in sentence.cued.cues or _OWN_LEAD.search(sentence.text):
        return None
    if _orders_new_text(sentence.text, sentence.cued):
        return None
    points = not sentence.cued.cues.isdisjoint(("thing", "orders"))
    opens = sentence.start < 200 and text[sentence.end : sentence.end + 2] == "\n\n"
    return sentence.end if points and opens and len(sentence.text) < 100 else None


def _orders_new_text(text: str, cued: Cued) -> bool:
    """What follows "Draft a message to the caterer" is what the writer has to say."""
    return "thing" not in cued.cues and _ORDERS_NEW_TEXT.search(text) is not None
