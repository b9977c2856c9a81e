"""Finds where a user's logs and facts say a thing: the user's own words, and answers that echo it.

It reads the logs themselves, so it does not depend on how far the index has got.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec
from msgspec import Struct

from threadkeep.db import Database, Row
from threadkeep.errors import StorageError
from threadkeep.memory import versions
from threadkeep.memory.forgetting.clauses import Span, mere_mentions
from threadkeep.memory.forgetting.people import Person, named_by
from threadkeep.memory.forgetting.topic import Topic, Word, Wording, telling, terms_in, words_in
from threadkeep.memory.versions import Version
from threadkeep.messages import Message, decode_message
from threadkeep.scope import Scope
from threadkeep.search.items import said
from threadkeep.sessions import scans
from threadkeep.sessions.heads import SPAN
from threadkeep.values import to_micros

WHOLE: Span = (0, 2**31)
_RELEVANT = 0.5
_TURN_REF = re.compile(r"(?:s?(\d+)-(\d+)[^@]*@)?[ua]:(?:memory|turns-\d+):(\d+)")
_ALLUSION = re.compile(
    r"\b(?:(?:since|because|as|now that) you(?:['’]re| are| have| mentioned| told me)"
    r"|(?:given|in|with|considering) your (?:condition|situation|news|circumstances))\b",
    re.I,
)
_CITATION = re.compile(r"\[(\d{1,9})\]")


class Target(Struct, frozen=True, kw_only=True):
    """What is to be forgotten."""

    texts: tuple[str, ...] = ()
    sources: dict[int, list[Span]] = {}
    """Entries that are known to say it, and where. With no spans, its words are looked for."""
    facts: frozenset[str] = frozenset()
    request: int = 0
    """The entry that asks for it, which is no evidence that it was said anywhere else."""
    until: int = 2**63
    """What the user says after this time, they have chosen to say again."""
    loose: bool = False
    """Whether its telling words are enough, if its words as a whole are nowhere."""
    of_anyone: bool = False
    """Whether a text with no "I" or "my" may be about anyone. A fact's is about the user."""
    everything: bool = False
    own: bool = True
    """Whether it is the user's own. Of a shared fact, only the echoes are looked for."""


class Traces(Struct):
    spans: dict[int, list[Span]] = {}
    """By entry, what is to leave recall."""
    terms: dict[int, list[int]] = {}
    """Those of its telling terms that each of these entries has, if any."""
    facts: list[Version] = []
    """The other facts and proposals that say it."""
    stated: bool = False
    """Whether any words of the user's were found."""


class _Quote(Struct, array_like=True):
    position: int
    number: int
    ref: str
    score: float = 0.0
    pinned: bool = False


class _Layout(Struct):
    quotes: list[_Quote] = []


class _Record(Struct):
    """What the stored record of a model call says that its request carried."""

    layout: _Layout
    again: list[_Quote] = []


_decode_record = msgspec.json.Decoder(_Record).decode


def find(db: Database, scope: Scope, target: Target) -> Traces:
    search = _Search(db, scope, target)
    search.find_statements()
    if target.loose and not search.spans.keys() - {target.request}:
        search.topics = search.read_topics(loose=True)
        search.find_statements()
    stated = any(start < stop for spans in search.spans.values() for start, stop in spans)
    search.find_echoes()
    return Traces(search.spans, search.terms, search.find_facts() if target.own else [], stated)


class _Search:
    def __init__(self, db: Database, scope: Scope, target: Target) -> None:
        self._db, self._scope, self._target = db, scope, target
        self._sessions = scans.sessions_of(db, scope)
        asked_for = target.texts if target.loose or target.request else ()
        self._people = named_by(asked_for, self._own_words())
        self.topics = self.read_topics(loose=False)
        self._wording = Wording({topic.text for topic in self.topics if not topic.kind})
        self.spans: dict[int, list[Span]] = {}
        self.terms: dict[int, list[int]] = {}
        self._said: dict[int, set[Word]] = {}
        """By entry, the telling words of its spans."""
        self._giveaways: set[int] = set()
        """The terms by which an answer that knew of it shows that."""

    def _own_words(self) -> Iterator[str]:
        rows = (row for _, rows in scans.logs_of(self._db, self._sessions) for row in rows)
        return (said(message) for _, message, _, _ in _decoded(rows) if message.role == "user")

    def read_topics(self, *, loose: bool) -> list[Topic]:
        texts = self._target.texts
        return [Topic(text, loose=loose, of_anyone=self._target.of_anyone) for text in texts]

    def find_statements(self) -> None:
        target, usage, messages = self._target, Counter[int](), 0
        for _, rows in scans.logs_of(self._db, self._sessions):
            current = dict.fromkeys(self._people, False)
            for id, message, _, _ in _decoded(rows):
                if message.role != "user" and id not in target.sources:
                    continue
                terms = terms_in(text := said(message))
                spans = self._spans(id, message, text, terms, current)
                if spans:
                    self.spans[id] = spans
                    self._said[id] = telling(words_in(" ".join(text[a:z] for a, z in spans)))
                else:
                    usage.update(terms)
                    messages += 1
        named = set[Word]().union(*(telling(t.words) for t in self.topics if not t.kind))
        beside = set[Word]().union(*(w for id, w in self._said.items() if id != target.request))
        # A word that the user often uses for other things gives nothing away.
        for words, often in ((named, max(3, messages // 50)), (beside, 0)):
            rare = (word for word in words if max(usage[term] for term in word) <= often)
            self._giveaways.update(*rare)

    def _spans(
        self, id: int, message: Message, text: str, terms: set[int], current: dict[Person, bool]
    ) -> list[Span]:
        """`current` says for whom a pronoun now stands, and is brought up to date."""
        target = self._target
        if id in target.sources and not target.sources[id]:
            for finder in (Topic.spans, Topic.phrases):
                if found := [span for topic in self.topics for span in finder(topic, text)]:
                    return found
            return [WHOLE]
        known = target.sources.get(id, [])
        if not target.own:
            return known
        if message.at and to_micros(message.at) > target.until:
            mentions = mere_mentions(text)
            return [(a, z) for a, z in mentions if any(t.spans(text[a:z]) for t in self.topics)]
        if target.everything:
            return [WHOLE]
        likely = (topic for topic in self.topics if topic.may_be_in(text, terms))
        # "I have moved from Paris" may be why "Lives in Paris" is forgotten, and must stay.
        strictly = id == target.request
        found = [span for topic in likely for span in topic.spans(text, own_words=strictly)]
        for person in self._people:
            theirs, current[person] = person.spans(text, current[person])
            found += theirs
        return known + sorted(set(found))

    def find_echoes(self) -> None:
        knew_from: dict[int | None, int] = {}
        for head, rows in scans.logs_of(self._db, self._sessions):
            if knew_from.get(head.parent, SPAN) <= head.base:
                knew_from[head.id] = 0
            replying, numbers = False, set[int]()
            for id, message, data, record in _decoded(rows):
                if message.role == "user":
                    replying = hidden = id in self.spans
                else:
                    carried = [quote for quote in _quotes(record) if self._is_about(quote.ref)]
                    numbers.update(quote.number for quote in carried)
                    if carried or self._is_named(data):
                        knew_from.setdefault(head.id, id % SPAN)
                    hidden = (
                        replying
                        or any(q.score >= _RELEVANT and not q.pinned for q in carried)
                        or self._repeats(said(message), head.id in knew_from, numbers)
                        or self._wording.is_in(data)
                    )
                    if hidden:
                        self.spans[id] = [WHOLE]
                if hidden:
                    knew_from.setdefault(head.id, id % SPAN)
                    if terms := self._giveaways & terms_in(said(message)):
                        self.terms[id] = sorted(terms)

    def _repeats(self, answer: str, knew: bool, numbers: set[int]) -> bool:
        """One that knew of it needs only to cite it, use one of its words or allude to it."""
        terms = terms_in(answer)
        cites = numbers & {*map(int, _CITATION.findall(answer))}
        if knew and (cites or terms & self._giveaways or _ALLUSION.search(answer)):
            return True
        return any(person.is_in(answer) for person in self._people) or any(
            not t.kind and t.may_be_in(answer, terms) and t.is_in(answer) for t in self.topics
        )

    def _is_about(self, ref: str) -> bool:
        if match := _TURN_REF.fullmatch(ref):
            start, stop = (int(match[1]), int(match[2])) if match[1] else WHOLE
            return any(a < stop and start < z for a, z in self.spans.get(int(match[3]), ()))
        return any(id in ref for id in self._target.facts)

    def _is_named(self, message: bytes) -> bool:
        """A memory tool's result names the facts that it found."""
        return any(id.encode() in message for id in self._target.facts)

    def find_facts(self) -> list[Version]:
        where = "valid_to IS NULL AND status IN ('active', 'proposed')"
        with self._db.read() as tx:
            current = versions.select(tx, self._scope, where, ())
        return [v for v in current if v.id not in self._target.facts and self._says_it(v)]

    def _says_it(self, fact: Version) -> bool:
        if fact.said_at > self._target.until and fact.source_entry not in self.spans:
            return False
        text = fact.text.decode()
        words, source = telling(words_in(text)), self._said.get(fact.source_entry or 0, set())
        if self._target.everything or 2 * len(words & source) > len(words):
            return True
        if any(person.is_in(text) for person in self._people):
            return True
        keyed = f"{(fact.key or '').replace('_', ' ')} {text}"
        key = words_in((fact.key or "").replace("_", " "))
        return any(t.is_in(keyed) or (t.kind and t.words <= key) for t in self.topics)


def _decoded(rows: Iterable[Row]) -> Iterator[tuple[int, Message, bytes, bytes | None]]:
    for id, data, record in rows:
        try:
            yield id, decode_message(data), data, record
        except StorageError:  # A damaged message is in no index either.
            continue


def _quotes(record: bytes | None) -> list[_Quote]:
    if record:
        with suppress(ValueError, RecursionError):  # Logs can be imported.
            found = _decode_record(record)
            return found.layout.quotes + found.again
    return []
