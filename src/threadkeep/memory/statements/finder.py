"""Finds the statements in a user's message. It needs no model, and no embedder."""

from collections.abc import Sequence
from datetime import timedelta

from msgspec import Struct
from msgspec.structs import replace

from threadkeep.memory.statements import topics
from threadkeep.memory.statements.cue_words import read_cues
from threadkeep.memory.statements.secrets import holds_secret
from threadkeep.memory.statements.sentences import LONGEST, Sentence, all_sentences, own_sentences
from threadkeep.messages import Message
from threadkeep.search.items import said

LOOK_BACK = 12
"""How many earlier messages `find_statements` can use."""

# The bar is low, since a vector may later show that a sentence matters more than its words do.
_LEAST_TELLS = -25
_SHORT_TOGETHER = 170
_MOST_PER_MESSAGE = 100
_SHORT_ANSWER = 14
_LONGEST_LEAD = 160
_PLAY_LASTS = timedelta(hours=2)
_SOMEONE = frozenset(("people", "partner", "pets"))
_FELT = frozenset(("health", "body", "cannot", "taste", "distaste", "change"))


class Lead(Struct, frozen=True, array_like=True):
    """The sentence that a statement leans on, in the message that is `back` before its own."""

    back: int
    start: int
    end: int


class Statement(Struct, frozen=True):
    """A span of a message's text."""

    start: int
    end: int
    scores: list[int]
    """For each of `topics.LABELS`. Empty if the span only shows what was talked about."""
    subjects: int = 0
    english: bool = True
    lead: Lead | None = None


def find_statements(message: Message, earlier: Sequence[Message | None] = ()) -> list[Statement]:
    """The statements of a user's message, in order.

    `earlier` has the messages just before it, with None for any that may not be quoted. A message
    with no statement gives its fullest sentence instead, for questions about what was discussed.
    """
    text = said(message)
    sentences = own_sentences(text)
    if _in_play(message, earlier) and not any("stops_playing" in s.cued.cues for s in sentences):
        return []
    sentences = _without_secrets(sentences, earlier)
    sentences = sentences[:1] + [one for one in sentences[1:] if not one.cued.empty]
    found: list[Statement] = []
    for place, sentence in enumerate(sentences):
        statement = _judge(sentence) if place else _judge_opening(sentence, earlier)
        if place and _leans(sentence, sentences[place - 1], text):
            statement = _joined(statement, sentence, sentences[place - 1], found)
        least = (
            _LEAST_TELLS * (not sentence.asks) if statement.lead or not sentence.cued.empty else 999
        )
        if statement.scores[topics.TELLS] >= least:
            if found and found[-1].start == statement.start:
                found.pop()
            found.append(statement)
    if len(found) > _MOST_PER_MESSAGE:
        found.sort(key=lambda one: -one.scores[topics.LASTING])
        found = sorted(found[:_MOST_PER_MESSAGE], key=lambda one: one.start)
    if not found and sentences:
        fullest = max(sentences, key=lambda s: len(s.text) // (2 if "talk" in s.cued.cues else 1))
        return [Statement(fullest.start, fullest.end, [])]
    return found


def judge_fact(text: str) -> Statement | None:
    """A fact read as a statement, or None if it holds a secret."""
    cued = read_cues(opening := text[: 4 * LONGEST])
    if holds_secret(text[: 100 * LONGEST], cued):
        return None
    # A fact is about the user, though it seldom says "I".
    sentence = Sentence(0, len(text), opening, replace(cued, cues=cued.cues | {"me"}))
    return _judge(sentence)


def _judge(sentence: Sentence, question: Sentence | None = None) -> Statement:
    cued = sentence.cued
    scores = topics.scores(topics.features(cued, sentence.asks, question and question.cued))
    subjects = topics.subjects(cued) | (topics.subjects(question.cued) if question else 0)
    return Statement(sentence.start, sentence.end, scores, subjects, cued.language == "en")


def _judge_opening(sentence: Sentence, earlier: Sequence[Message | None]) -> Statement:
    """A message's first sentence may answer a question, or go on from the user's last message."""
    cued, question = sentence.cued, _last_question(earlier)
    if question and not sentence.asks and "orders" not in cued.opening:
        asked_for = question.cued.cues & topics.TOPIC_CUES or "asks_of_user" in question.cued.cues
        complete = "me" in cued.cues and cued.cues & topics.TOPIC_CUES and "thing" not in cued.cues
        if asked_for and not complete and len(cued.words) <= _SHORT_ANSWER:
            return replace(_judge(sentence, question), lead=Lead(1, question.start, question.end))
    statement = _judge(sentence)
    if _lacks_subject(sentence) and "talk" not in cued.cues:
        for back, message in enumerate(reversed(earlier[-2:]), 1):
            if message is None:
                break
            if message.role == "user":
                return replace(statement, lead=_antecedent(sentence, message, back))
    return statement


def _last_question(earlier: Sequence[Message | None]) -> Sentence | None:
    """The short question with which the previous message ends, or nearly."""
    if not earlier or earlier[-1] is None:
        return None
    text = said(earlier[-1])
    offset = max(len(text) - 2 * _LONGEST_LEAD, 0)
    if "?" not in (ending := text[offset:]) and "？" not in ending:
        return None
    questions = [s for s in list(all_sentences(ending))[bool(offset) :][-2:] if s.asks]
    if not questions or len((last := questions[-1]).text) > _LONGEST_LEAD:
        return None
    return replace(last, start=offset + last.start, end=offset + last.end)


def _antecedent(sentence: Sentence, message: Message, back: int) -> Lead | None:
    """The sentence of an earlier message that names whom or what a pronoun stands for."""
    safe = _without_secrets(own_sentences(said(message)), ())
    short = [other for other in safe if other.end - other.start <= _LONGEST_LEAD]
    if "person" in sentence.cued.cues:
        short = [other for other in short if other.cued.cues & _SOMEONE] or short
    return Lead(back, short[-1].start, short[-1].end) if short else None


def _lacks_subject(sentence: Sentence) -> bool:
    cued = sentence.cued
    if "person" in cued.cues and cued.cues.isdisjoint(_SOMEONE):
        return "person" in cued.opening or len(cued.words) <= _SHORT_ANSWER
    brief = len(cued.words) <= 8 and "talk" not in cued.cues
    feels_about_it = "thing" in cued.cues and not cued.cues.isdisjoint(_FELT)
    return brief and ("dangling" in cued.closing or feels_about_it)


def _leans(sentence: Sentence, previous: Sentence, text: str) -> bool:
    between = text[previous.end : sentence.start]
    if between.strip() or len(between) > 2 or sentence.asks or previous.cued.empty:
        return False
    cued = sentence.cued
    goes_on = "thing" in cued.opening and bool(cued.cues & _FELT) and "talk" not in cued.cues
    # "Shellfish. Can't have any." Neither half means much by itself.
    halves = "\n" not in between and sentence.end - previous.start <= _SHORT_TOGETHER
    plain = cued.opening.isdisjoint(("me", "my", "aside", "orders", "asks")) and not previous.asks
    plain &= "talk" not in cued.cues | previous.cued.cues and "orders" not in previous.cued.opening
    return _lacks_subject(sentence) or goes_on or (halves and plain and cued.language == "en")


def _joined(
    statement: Statement, sentence: Sentence, previous: Sentence, found: list[Statement]
) -> Statement:
    """The statement with the sentence before it: as one span if that is short, else as its lead."""
    first = found[-1] if found and found[-1].end == previous.end else _judge(previous)
    if statement.end - first.start > LONGEST:
        fits = previous.end - previous.start <= _LONGEST_LEAD
        return replace(statement, lead=Lead(0, previous.start, previous.end) if fits else None)
    text = f"{previous.text} {sentence.text}"
    both = _judge(Sentence(previous.start, sentence.end, text, read_cues(text)))
    scores = list(map(max, first.scores, statement.scores, both.scores))
    return replace(first, end=statement.end, scores=scores, subjects=first.subjects | both.subjects)


def _without_secrets(
    sentences: list[Sentence], earlier: Sequence[Message | None]
) -> list[Sentence]:
    """Also without what follows a mention of one, as in "Here is my password. It's tulip"."""
    question = _last_question(earlier)
    safe, announced = [], bool(question and "secret" in question.cued.cues)
    for sentence in sentences:
        cued = sentence.cued
        may_be_it = announced and ("thing" in cued.opening or not cued.cues & topics.TOPIC_CUES)
        if not may_be_it and not holds_secret(sentence.text, cued):
            safe.append(sentence)
        announced = "secret" in cued.cues
    return safe


def _in_play(message: Message, earlier: Sequence[Message | None]) -> bool:
    """Whether the user has lately begun a role-play, and not ended it."""
    for other in reversed(earlier):
        if other is None or other.role != "user":
            continue
        if message.at and other.at and message.at - other.at > _PLAY_LASTS:
            break
        cues = read_cues(said(other)[:LONGEST]).cues
        if "stops_playing" in cues or "plays" in cues:
            return "stops_playing" not in cues
    return False
