"""Finds the answers that used some recalled items: those that cite one, or repeat its words.

The records say which requests carried an item, and only answers from there on are read. An answer
that used it stands for it in turn, wherever that answer was recalled.
"""

import re
from collections.abc import Iterable, Sequence

from threadkeep.context.record import Quote, decode_record
from threadkeep.errors import StorageError
from threadkeep.memory.forgetting.clauses import clauses
from threadkeep.memory.forgetting.topic import telling_words
from threadkeep.memory.forgetting.traces import WHOLE, Traces
from threadkeep.memory.statements.refs import turn_ref
from threadkeep.messages import decode_message
from threadkeep.recall.grounding import check_citations, without_citations
from threadkeep.recall.refs import resolve_refs, split_ref
from threadkeep.scope import Scope
from threadkeep.search import Index, analyser
from threadkeep.search.items import said
from threadkeep.sessions import forks, scans
from threadkeep.sessions.heads import SPAN, Head

_RUN = 3
"""This many telling words in a row are no coincidence."""
_LONG_WORD, _WATCHED_WORDS = 7, 3
_REFS_A_READ = 200
_READABLE = re.compile(r"=|(?:[ua]|g=[^:]+):[^:]+:")  # An imported record may hold anything.
_WORD = re.compile(r"[^\W_]+")


class _Words:
    """The stems of some texts' telling words, alone and in runs."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        self.stems: set[int] = set()
        self.runs: set[tuple[int, ...]] = set()
        for text in texts:
            self.add(text)

    def add(self, text: str) -> None:
        stems = _stems(text)
        self.stems.update(stems)
        self.runs.update(zip(*(stems[start:] for start in range(_RUN)), strict=False))


def answers_using(index: Index, scope: Scope, prefix: str) -> Traces:
    """A user's answers that used an item whose reference starts with `prefix`."""
    return _Search(index, scope, prefix).run()


class _Search:
    def __init__(self, index: Index, scope: Scope, prefix: str) -> None:
        self._index, self._db, self._scope, self._prefix = index, index.db, scope, prefix
        self._found = Traces()
        self._answers: dict[str, str] = {}
        """The text of each that was found, by its reference."""
        self._quotes: dict[int, dict[int, tuple[Quote, ...]]] = {}
        """By session and entry, what was recalled for a response or is cited by it."""

    def run(self) -> Traces:
        sessions = scans.sessions_of(self._db, self._scope)
        for head, rows in scans.logs_of(self._db, sessions):
            records = ((id, decode_record(record)) for id, _, record in rows if record)
            self._quotes[head.id] = {id: (*r.found, *r.cited) for id, r in records if r}
        calls = [(head, self._inherited(head) | self._quotes[head.id]) for head in sessions]
        read: dict[int, int] = {}
        while True:  # An older session may have recalled the answer of a newer one.
            before = len(self._answers)
            for head, quotes in calls:
                carried = sum(self._is_item(q.ref) for some in quotes.values() for q in some)
                if carried > read.get(head.id, 0):
                    read[head.id] = carried
                    self._read(head, quotes)
            if len(self._answers) == before:
                return self._found

    def _inherited(self, head: Head) -> dict[int, tuple[Quote, ...]]:
        if head.parent is None:
            return {}
        with self._db.read() as tx:
            spans = forks.chain(tx, head)
        return {
            id: quotes
            for after, upto in spans
            for id, quotes in self._quotes.get(after // SPAN, {}).items()
            if after < id <= upto
        }

    def _is_item(self, ref: str) -> bool:
        whole = split_ref(ref)[0]
        return whole.startswith(self._prefix) or whole in self._answers

    def _read(self, head: Head, quotes: dict[int, tuple[Quote, ...]]) -> None:
        """Judge each answer that a session stores, from the first that was sent an item."""
        first = min(id for id, some in quotes.items() if any(self._is_item(q.ref) for q in some))
        texts = self._texts(q.ref for id, some in quotes.items() if id >= first for q in some)
        carried, numbers, question = _Words(), dict[int, str](), ""

        def take(some: Sequence[Quote]) -> None:
            for quote in some:
                if self._is_item(quote.ref) and numbers.get(quote.number) != quote.ref:
                    carried.add(texts.get(quote.ref, ""))
                numbers[quote.number] = quote.ref

        for id, some in quotes.items():
            take(some if id // SPAN != head.id else ())
        for id, data, _ in scans.messages_of(self._db, head):
            take(some := quotes.get(id, ()))
            try:
                message = decode_message(data)
            except StorageError:  # A damaged message is in no index either.
                continue
            if message.role == "user":
                question = said(message)
            elif message.role == "assistant" and id >= first and (answer := said(message)):
                cited = check_citations(answer, numbers).cited
                items = [quote for quote in some if self._is_item(quote.ref)]
                relevant = _Words(texts.get(q.ref, "") for q in items if q.answers)
                others = (texts.get(q.ref, "") for q in some if q not in items)
                plain, given = without_citations(answer), _Words([question, *others])
                if any(self._is_item(numbers[number]) for number in cited) or _repeats(
                    plain, carried, relevant, given
                ):
                    self._answers[turn_ref(id)] = plain
                    self._found.spans[id] = [WHOLE]
                    self._found.terms[id] = _giveaways(plain, carried, given)

    def _texts(self, refs: Iterable[str]) -> dict[str, str]:
        """What each said. Other answers are left out, since they are no source of anything."""
        wholes = {ref: split_ref(ref)[0] for ref in refs}
        texts = {ref: self._answers[of] for ref, of in wholes.items() if of in self._answers}
        unread = [ref for ref, of in wholes.items() if ref not in texts and _READABLE.match(of)]
        for start in range(0, len(unread), _REFS_A_READ):
            some = unread[start : start + _REFS_A_READ]
            for ref, hit in zip(some, resolve_refs(self._index, self._scope, some), strict=True):
                if hit and hit.role != "assistant":
                    texts[ref] = "\n".join((*hit.heading, hit.text))
        return texts


def _repeats(answer: str, carried: _Words, relevant: _Words, given: _Words) -> bool:
    """Whether an answer has words of the items that it was not `given` in any other way.

    Less is needed of those that were `relevant` to its question than of all that were `carried`.
    """
    runs = (_Words([answer]).runs & carried.runs) - given.runs
    if any(not given.stems.issuperset(run) for run in runs):
        return True
    for start, stop in clauses(answer):
        own = {*_stems(answer[start:stop])} - given.stems
        values = own & _values(answer[start:stop])
        if values & relevant.stems:
            return True
        if 2 * len(own & (carried if values & carried.stems else relevant).stems) > len(own):
            return True
    return False


def _giveaways(answer: str, carried: _Words, given: _Words) -> list[int]:
    """The terms by which a later answer in its conversation is known to say the same again."""
    taken = carried.stems - given.stems
    values = (value for start, stop in clauses(answer) for value in _values(answer[start:stop]))
    words = sorted(dict.fromkeys(telling_words(answer)), key=len, reverse=True)
    rare = [stem for word in words if len(word) >= _LONG_WORD and (stem := _stem(word)) in taken]
    return sorted(taken.intersection(values) or rare[:_WATCHED_WORDS])


def _values(clause: str) -> set[int]:
    """The stems of its names and numbers. A lone digit may only count the items of a list."""
    words = (word for word in enumerate(_WORD.findall(clause)) if len(word[1]) > 1)
    marked = (word for at, word in words if not word.isalpha() or (at and word[0].isupper()))
    return {*_stems(" ".join(marked))}


def _stems(text: str) -> list[int]:
    return [*map(_stem, telling_words(text))]


def _stem(word: str) -> int:
    return analyser.terms_of(word)[0]
