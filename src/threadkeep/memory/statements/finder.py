"""Finds the statements in a user's message. It needs no model, and no embedder."""

import re
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from threadkeep.memory.statements import topics
from threadkeep.memory.statements.cue_words import Cued, read_cues
from threadkeep.memory.statements.secrets import holds_secret
from threadkeep.memory.statements.sentences import LONGEST, Sentence, all_sentences
from threadkeep.memory.statements.voice import begins_play, own_sentences
from threadkeep.messages import Message
from threadkeep.search.items import said

LEANS_BACK = 8
"""How many earlier entries may hold the sentence that a statement leans on."""

# The bar is low, since a vector may later show that a sentence matters more than its words do.
# Words tell more surely in a question, or in a full sentence with no "I", than elsewhere.
_LEAST_TELLS, _LEAST_IN_PROSE = -20, -8
_SHORT_TOGETHER = 170
_MOST_PER_MESSAGE = 100
_SHORT_ANSWER = 14
_DOCUMENT_SENTENCES, _PERSONAL_SHARE = 12, 0.2
_LONGEST_LEAD = 120
_PLAY_CHARACTERS = 200
_ONE_THOUGHT = 240
_CONTINUED = [topics.TOPICS.index(name) for name in ("taste", "diet")]
# A sentence that is judged apart from its neighbour counts this much less.
_DOUBT = 8
_SOMEONE = frozenset(("people", "partner", "pets"))
_FELT = frozenset(("health", "body", "cannot", "taste", "distaste", "change"))
_CONSTRAINTS = frozenset(("health", "diet", "cannot"))
_BEFORE_LAST_COMMA = re.compile(r".*(?=[,，、])")
_IF_OR_WHETHER = re.compile(r"\b(?:wenn|falls|si|se|если)\b|如果|要是|是不是|もし", re.IGNORECASE)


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
    english: bool = True
    lead: Lead | None = None


def find_statements(message: Message, earlier: Sequence[Message | None] = ()) -> list[Statement]:
    """The statements of a user's message, in order.

    `earlier` has the messages just before it, with None for any that may not be quoted. A message
    with no statement gives its fullest sentence instead, for questions about what was discussed.
    """
    text = said(message)
    sentences = own_sentences(text)
    question = _last_question(earlier)
    sentences = _without_secrets(sentences, question)
    sentences = sentences[:1] + [one for one in sentences[1:] if not one.cued.empty]
    found: list[Statement] = []
    document = _is_document(sentences)
    for place, sentence in enumerate(sentences):
        if document and not _is_personal(sentence):
            continue
        statement = _judge(sentence) if place else _judge_opening(sentence, question, earlier)
        if place and _leans(sentence, sentences[place - 1], found, text):
            statement = _joined(statement, sentence, sentences[place - 1], found)
        elif found and _continues(statement, found[-1], text):
            statement = _merged(
                found[-1], statement, [*map(max, found[-1].scores, statement.scores)]
            )
        elif sentence.cued.empty and not statement.lead:
            continue
        prose = len(sentence.cued.words) > 10 and sentence.text[0].isupper()
        doubtful = sentence.asks or (prose and not _is_personal(sentence))
        if statement.scores[topics.TELLS] >= (_LEAST_IN_PROSE if doubtful else _LEAST_TELLS):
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


def _is_document(sentences: list[Sentence]) -> bool:
    """In a long text that seldom says "I", a sentence that does not say it is no aside."""
    many = len(sentences) >= _DOCUMENT_SENTENCES
    return many and sum(map(_is_personal, sentences)) < _PERSONAL_SHARE * len(sentences)


def _is_personal(sentence: Sentence) -> bool:
    return not sentence.cued.cues.isdisjoint(("me", "my"))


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
    scores = topics.scores(
        topics.features(cued, sentence.asks, question.cued if question else None)
    )
    if told := _constraint_before_question(sentence):
        scores = [*map(max, scores, topics.scores(topics.features(told, asks=False)))]
    return Statement(sentence.start, sentence.end, scores, cued.language == "en")


def _constraint_before_question(sentence: Sentence) -> Cued | None:
    """The first part of "I am vegan, what can I cook?", in a language other than English.

    There the words of the question outweigh it, so it is also judged by itself.
    """
    if sentence.cued.language == "en" or not (sentence.asks or "asks" in sentence.cued.cues):
        return None
    before = _BEFORE_LAST_COMMA.match(sentence.text)
    if not before or _IF_OR_WHETHER.search(before[0]):
        return None
    told = read_cues(before[0])
    return told if told.cues & _CONSTRAINTS and "asks" not in told.cues else None


def _judge_opening(
    sentence: Sentence, question: Sentence | None, earlier: Sequence[Message | None]
) -> Statement:
    """A message's first sentence may answer a question, or go on from the user's last message."""
    cued = sentence.cued
    if question and not sentence.asks and "orders" not in cued.opening:
        asked_for = question.cued.cues & topics.TOPIC_CUES or "asks_of_user" in question.cued.cues
        complete = "me" in cued.cues and cued.cues & topics.TOPIC_CUES and "thing" not in cued.cues
        brief = len(cued.words) <= (_SHORT_ANSWER // 2 if "talk" in cued.cues else _SHORT_ANSWER)
        if asked_for and brief and not complete and "talk" not in cued.opening:
            return replace(_judge(sentence, question), lead=Lead(1, question.start, question.end))
    statement = _judge(sentence)
    if _lacks_subject(sentence) and "talk" not in cued.cues:
        return replace(statement, lead=_antecedent(sentence, earlier))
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


def _antecedent(sentence: Sentence, earlier: Sequence[Message | None]) -> Lead | None:
    """The sentence of an earlier message that names whom or what a pronoun stands for.

    People go on with "she" for several messages, so those are passed over.
    """
    of_person, nearest = "person" in sentence.cued.cues, None
    for back, message in enumerate(reversed(earlier), 1):
        if message is None:
            break
        if message.role != "user":
            continue
        safe = _without_secrets(own_sentences(said(message)))
        short = [other for other in safe if other.end - other.start <= _LONGEST_LEAD]
        if of_person:
            short = [other for other in short if _names_someone(other)] or short
        if not short:
            break
        lead = Lead(back, short[-1].start, short[-1].end)
        if not of_person or not _is_about_a_pronoun(short[-1]):
            return lead
        nearest = nearest or lead
    return nearest


def _names_someone(sentence: Sentence) -> bool:
    return bool(sentence.cued.cues & _SOMEONE)


def _is_about_a_pronoun(sentence: Sentence) -> bool:
    return "person" in sentence.cued.opening


def _lacks_subject(sentence: Sentence) -> bool:
    cued = sentence.cued
    if "person" in cued.opening:
        return True
    if "person" in cued.cues and cued.cues.isdisjoint(_SOMEONE):
        return len(cued.words) <= _SHORT_ANSWER
    brief = len(cued.words) <= 8 and "talk" not in cued.cues
    feels_about_it = "thing" in cued.cues and not cued.cues.isdisjoint(_FELT)
    return brief and (("dangling" in cued.closing and len(cued.words) <= 4) or feels_about_it)


def _leans(sentence: Sentence, previous: Sentence, found: list[Statement], text: str) -> bool:
    between = text[previous.end : sentence.start]
    if between.strip() or len(between) > 2 or sentence.asks or previous.cued.empty:
        return False
    cued = sentence.cued
    goes_on = "thing" in cued.opening and bool(cued.cues & _FELT) and "talk" not in cued.cues
    # "Shellfish. Can't have any." Neither half means much by itself.
    start = found[-1].start if found and found[-1].end == previous.end else previous.start
    halves = "\n" not in between and sentence.end - start <= _SHORT_TOGETHER
    halves &= min(len(cued.words), len(previous.cued.words)) <= 5 or sentence.text[0].islower()
    news = len(previous.cued.words) <= 7 and "change" in previous.cued.cues
    plain = cued.opening.isdisjoint(("aside", "orders", "asks")) and not previous.asks
    plain &= news or sentence.text[0].islower() or cued.opening.isdisjoint(("me", "my"))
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
    apart = (max(pair) - _DOUBT for pair in zip(first.scores, statement.scores, strict=True))
    return _merged(first, statement, [*map(max, both.scores, apart)])


def _continues(statement: Statement, previous: Statement, text: str) -> bool:
    """Whether it says more of the same taste or constraint: "I hate cruises. I prefer trains"."""
    if text[previous.end : statement.start] != " " or statement.end - previous.start > _ONE_THOUGHT:
        return False
    return any(min(statement.scores[n], previous.scores[n]) > 0 for n in _CONTINUED)


def _merged(first: Statement, second: Statement, scores: list[int]) -> Statement:
    return replace(first, end=second.end, scores=scores)


def _without_secrets(sentences: list[Sentence], question: Sentence | None = None) -> list[Sentence]:
    """Also without what follows a mention of one, as in "Here is my password. It's tulip"."""
    safe, announced = [], False
    for sentence in sentences[bool(question and "secret" in question.cued.cues) :]:
        cued = sentence.cued
        may_be_it = announced and ("thing" in cued.opening or not cued.cues & topics.TOPIC_CUES)
        if not may_be_it and not holds_secret(sentence.text, cued):
            safe.append(sentence)
        announced = "secret" in cued.cues
    return safe


def plays(message: Message) -> bool | None:
    """True if a message begins a role-play, False if it ends one, and otherwise None."""
    cued = read_cues(said(message)[:_PLAY_CHARACTERS])
    return False if "stops_playing" in cued.cues else begins_play(cued) or None
