"""Finds words as they were typed: in transcripts, and in any listing.

This is for a person who looks something up. It has no index and no ranking, so it also covers
what is kept out of recall, such as private sessions and tool calls.
"""

import re
import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TypeAlias, TypeVar

import msgspec
from msgspec import Struct

from threadkeep.db import Tx
from threadkeep.limits import MB
from threadkeep.messages import Message, decode_message
from threadkeep.pages import Page, page_of, read_cursor
from threadkeep.runs import records
from threadkeep.runs.records import RunState
from threadkeep.search.items import said
from threadkeep.sessions import forks, heads, scans
from threadkeep.sessions.heads import SPAN, Head, SessionInfo
from threadkeep.store.session import Session
from threadkeep.store.user import ScopedView

T = TypeVar("T")
Reader: TypeAlias = Callable[[Message], str]
"""Gives the text of a message that the person who searches may read."""

_SECONDS_FOR_A_PAGE = 0.5
# An item may hold 1 MB of metadata, so a listing reads few at a time, and ends once it is large.
_STEP, _PAGE_BYTES = 32, 8 * MB
_TITLE_CHARACTERS, _BEFORE, _AFTER = 80, 40, 100
_OPENING_MESSAGES = 4


class Match(Struct, frozen=True):
    """A message that has the words: the first one `found`, with some text `before` and `after`."""

    position: int
    before: str
    found: str
    after: str


class SessionSummary(SessionInfo, frozen=True):
    """A session in a listing."""

    title: str | None
    """The "title" of its metadata, or the user's first words."""
    state: RunState | None
    """That of its unfinished run, such as "needs_approval"."""
    match: Match | None
    """In a search: its latest message that has the words."""


class Words:
    """A query. A text has it if it has each of its words or parts of words, in any letter case."""

    def __init__(self, query: str) -> None:
        self._words = [re.compile(re.escape(word), re.IGNORECASE) for word in query.split()]
        # The databases ignore the case of ASCII alone, and JSON may escape what is not a letter.
        plain = (
            c if c.isalnum() and (c.isascii() or c.lower() == c.upper()) else " " for c in query
        )
        self.needle = max("".join(plain).split(), key=len, default="").encode()
        """Bytes that every stored message with these words has."""

    def __bool__(self) -> bool:
        return bool(self._words)

    def are_in(self, *texts: str | None) -> bool:
        text = "\n".join(filter(None, texts))
        return all(word.search(text) for word in self._words)

    def match(self, position: int, text: str) -> Match | None:
        if not (self.are_in(text) and (first := self._words[0].search(text))):
            return None
        start, end = first.span()
        before = "…" * (start > _BEFORE) + text[max(start - _BEFORE, 0) : start]
        after = text[end : end + _AFTER] + "…" * (len(text) > end + _AFTER)
        return Match(position, re.sub(r"\s+", " ", before), first[0], re.sub(r"\s+", " ", after))


def filtered(
    fetch: Callable[..., Page[T]],
    texts: Callable[[T], list[str | None]],
    query: str,
    limit: int,
    after: str | None,
) -> Page[T]:
    """The items of a listing whose `texts` have the words. `fetch` takes `limit` and `after`."""
    words = Words(query)

    def matching(limit: int, after: str | None) -> Page[T]:
        page = fetch(limit=limit, after=after)
        return Page((item for item in page if words.are_in(*texts(item))), page.next)

    return _collect(matching, limit, after, searching=bool(words))


def _collect(
    matching: Callable[[int, str | None], Page[T]], limit: int, after: str | None, searching: bool
) -> Page[T]:
    """Join small pages while they fit, and while a search has time.

    So a page may be short and not the last.
    """
    deadline, found, size = time.monotonic() + _SECONDS_FOR_A_PAGE, Page[T](next=after), 0
    while True:
        more = matching(min(_STEP, limit if searching else limit - len(found)), found.next)
        if found and len(found) + len(more) > limit:
            return found
        found = Page([*found, *more], more.next)
        size += len(msgspec.json.encode(list(more), enc_hook=str))
        late = searching and time.monotonic() >= deadline
        if late or not found.next or len(found) >= limit or size >= _PAGE_BYTES:
            return found


def sessions(
    view: ScopedView, query: str, read: Reader, archived: bool | None, limit: int, after: str | None
) -> Page[SessionSummary]:
    """A user's or the app's sessions whose id, user, title or any message has the words."""
    words, scope = Words(query), view.scope

    def matching(limit: int, after: str | None) -> Page[SessionSummary]:
        with view.store._resources.db.read() as tx:
            page = heads.list_heads(tx, scope.app, scope.user or None, archived, limit, after)
            ids = [head.id for head, _ in page]
            likely = scans.sessions_mentioning(tx, ids, words.needle) if words else set()
            found = []
            for head, info in page:
                match = None
                if head.id in likely or (words and head.parent is not None):
                    match = next(_matches(tx, head, words, read, SPAN), None)
                if match or words.are_in(info.id, info.user, _given_title(info)):
                    found.append(_summary(tx, head, info, match))
        return Page(found, page.next)

    return _collect(matching, limit, after, searching=bool(words))


def in_session(
    session: Session, query: str, read: Reader, limit: int, after: str | None
) -> Page[Match]:
    """A session's messages that have the words, newest first."""
    words, before = Words(query), SPAN if after is None else read_cursor(after, int)
    with session.store._resources.db.read() as tx:
        head = heads.find(tx, session._key)
        found = _matches(tx, head, words, read, before) if head and words else iter(())
        return page_of([*islice(found, limit + 1)], limit, lambda m: m, lambda m: m.position)


def title(session: Session, info: SessionInfo) -> str | None:
    with session.store._resources.db.read() as tx:
        head = heads.find(tx, session._key)
        return _title(tx, head, info) if head else None


def _matches(tx: Tx, head: Head, words: Words, read: Reader, before: int) -> Iterator[Match]:
    spans = forks.at_positions(forks.standing(tx, head), [(0, max(before - 1, 0))])
    for after, upto in reversed(spans):
        for id, message in scans.messages_mentioning(tx, after, upto, words.needle):
            if match := words.match(id % SPAN, read(decode_message(message))):
                yield match


def _summary(tx: Tx, head: Head, info: SessionInfo, match: Match | None) -> SessionSummary:
    line = records.open_runs(tx, head) if head.runs else []
    fields = (getattr(info, name) for name in SessionInfo.__struct_fields__)
    return SessionSummary(*fields, _title(tx, head, info), line[0].state if line else None, match)  # type: ignore[call-arg]


def _given_title(info: SessionInfo) -> str | None:
    given = info.metadata.get("title")
    return given if isinstance(given, str) else None


def _title(tx: Tx, head: Head, info: SessionInfo) -> str | None:
    text = _given_title(info) or _first_words(tx, head)
    text = " ".join(text[: 10 * _TITLE_CHARACTERS].split())
    return (text if len(text) <= _TITLE_CHARACTERS else text[:_TITLE_CHARACTERS] + "…") or None


def _first_words(tx: Tx, head: Head) -> str:
    ids = (id for after, upto in forks.standing(tx, head) for id in range(after + 1, upto + 1))
    for id in islice(ids, _OPENING_MESSAGES):
        for message in map(decode_message, scans.messages_by_id(tx, [id]).values()):
            if message.role == "user" and (text := said(message)):
                return text
    return ""
