"""What the runs that this process drives are saying, before it is stored.

Feeds only make things quicker. Whoever follows a run can get all of it from the database.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from weakref import WeakSet, WeakValueDictionary

from msgspec import Struct

from threadkeep.agent.events import StreamEvent
from threadkeep.store.replies import Reply
from threadkeep.values import clean_text


class Draft(Struct, frozen=True):
    """The response being written. It `follows` one of the calls of the response before it."""

    follows: str | None = None
    thinking: str = ""
    text: str = ""


class Feed:
    """An `on_event` for one attempt at a run. It keeps no backlog, however slow a reader is."""

    def __init__(self, user: str | None, follows: str | None) -> None:
        self.user, self.draft = user, Draft(follows)
        self.commits = 0
        """Goes up when the database has more of the run."""
        self.ended = False
        self.reply: Reply | None = None
        self._loop = asyncio.get_running_loop()
        self._readers: dict[asyncio.Event, bool] = {}

    def __call__(self, event: StreamEvent) -> None:
        draft, piece = self.draft, clean_text(event.text)
        if event.reply is not None:
            self.reply = event.reply
            self.end()
        elif event.call is not None:
            self._committed(event.call.id)
        elif event.result is not None:
            self._committed(event.result.call_id)
        elif event.kind == "text":
            self.draft = Draft(draft.follows, draft.thinking, draft.text + piece)
        elif event.kind == "thinking":
            self.draft = Draft(draft.follows, draft.thinking + piece, draft.text)
        else:
            self.draft = Draft(draft.follows)
        self._wake()

    def end(self) -> None:
        self.commits += 1
        self.ended = True
        self._wake()

    @contextmanager
    def reading(self, pieces: bool) -> Iterator[asyncio.Event]:
        """An event that is set at the end and, with `pieces`, at every change."""
        changed = asyncio.Event()
        self._readers[changed] = pieces
        try:
            yield changed
        finally:
            del self._readers[changed]

    def _committed(self, call_id: str) -> None:
        self.commits += 1
        self.draft = Draft(call_id)

    def _wake(self) -> None:
        for changed, pieces in self._readers.copy().items():
            if (pieces or self.ended) and not changed.is_set():
                with suppress(RuntimeError):  # The loop has closed, so nobody reads.
                    self._loop.call_soon_threadsafe(changed.set)


class Feeds:
    """A feed lasts while a thread drives its run or a request follows it."""

    def __init__(self) -> None:
        self._all: WeakSet[Feed] = WeakSet()
        self._by_run: WeakValueDictionary[str, Feed] = WeakValueDictionary()

    def open(self, user: str | None, follows: str | None = None) -> Feed:
        self._all.add(feed := Feed(user, follows))
        return feed

    def under_way(self) -> list[Feed]:
        return [feed for feed in self._all if not feed.ended]

    def attach(self, run_id: str, feed: Feed) -> Feed:
        """Return the feed to follow: an earlier attempt's, if that still goes on."""
        if earlier := self.live(run_id):
            return earlier
        self._by_run[run_id] = feed
        return feed

    def live(self, run_id: str) -> Feed | None:
        feed = self._by_run.get(run_id)
        return None if feed is None or feed.ended else feed
