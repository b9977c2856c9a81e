"""What one turn takes from memory: facts and turns by search, the profile, and statements."""

import time
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING

from threadkeep.db import Tx
from threadkeep.hits import Hits
from threadkeep.memory import search
from threadkeep.memory.sight import Asker
from threadkeep.memory.snapshot import Snapshot
from threadkeep.memory.turn_index import collection_of
from threadkeep.messages import Message
from threadkeep.recall.followups import FollowUp, is_courtesy
from threadkeep.recall.refs import Evidence
from threadkeep.search import Index
from threadkeep.search.items import said
from threadkeep.values import utc_offset_of

if TYPE_CHECKING:
    from threadkeep.memory.known import Known
    from threadkeep.memory.statements.relevance import Request
    from threadkeep.recall.gather import Recall
    from threadkeep.search.scan import Array


class Memories:
    """Making one catches up on the user's turns, for as long as `deadline` allows."""

    def __init__(
        self,
        index: Index,
        snapshot: Snapshot,
        options: "Recall",
        asker: Asker,
        message: Message,
        earlier: Sequence[Message],
        turns: bool,
        deadline: float,
    ) -> None:
        self._index, self._scope, self._options = index, snapshot.scope, options
        self._text, self._turns, self._deadline = message.text, turns, deadline
        self.snapshot = snapshot.caught_up(index.db, asker, self._text, self._wait() / 2, turns)
        self._known = self._open()
        self.utc_offset = utc_offset_of(message.at) if message.at else time.localtime().tm_gmtoff
        if self._known is not None and not self.utc_offset:
            self.utc_offset = self._known.utc_offset()
        self._request = self._read(earlier)
        self._vectors: list[Array] = []

    def _wait(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def _open(self) -> "Known | None":
        if not self._scope.user or self._scope.group is not None:
            return None
        # Looking first spares an empty store the imports.
        if collection_of(self._scope) not in self.snapshot.sight.heads:
            return None
        from threadkeep.memory.known import Known

        return Known.open(self._index, self.snapshot, self._wait(), self._turns)

    def _read(self, earlier: Sequence[Message]) -> "Request | None":
        """None if the message needs nothing beyond the profile, as small talk does."""
        if self._known is None or not self._text.strip() or is_courtesy(self._text):
            return None
        from threadkeep.memory.statements.relevance import Request

        asked = [said(message) for message in earlier if message.role == "user"]
        asked = [text for text in asked if text.strip() and not is_courtesy(text)]
        request = Request.read(self._text, asked, self._known.now, self.utc_offset)
        return None if request.small_talk else request

    def search(self, follow: FollowUp | None, k: int) -> Callable[[Tx], Hits]:
        """Rank facts, entities and turns, and return what reads the relevant ones.

        It embeds all the turn's texts in one batch.
        """
        query, request = self._text, self._request
        if not query.strip():
            return lambda _: Hits()
        if follow is not None and follow.own and not (follow.points and len(follow.own) == 1):
            follow = None  # It names enough to be searched by itself.
        if follow is not None:
            # By its own words, "how do I fix it?" would find every fix there is.
            empty = follow.points and not follow.own
            query = follow.subject if empty else f"{follow.subject}\n{query}"
        if self._known is not None and request is not None:
            texts = [self._text, *filter(None, [request.context])]
            self._vectors = self._known.embed([*texts, query])[: len(texts)]
        options: search.SearchOptions = {
            "kind": None if self._turns else ["fact", "entity"],
            "wait": self._wait(),
            "min_relevance": self._options.min_relevance,
        }
        asked = request.query if request is not None and follow is None else query
        ranked = search.rank(
            self._index, self._scope, asked, k, options, self.snapshot.sight, self.utc_offset
        )

        def read(tx: Tx) -> Hits:
            hits = ranked.read(tx)
            return Hits([h for h in hits if not follow or follow.accepts(h.text)], hits.degraded)

        return read

    def with_statements(
        self, found: list[Evidence], held: Collection[str]
    ) -> tuple[list[Evidence], list[str]]:
        """`found` with the profile and statements, and those of `held` that bear on the turn."""
        if self._known is None:
            return found, []
        from threadkeep.recall.statements import Selection, room_for

        options, selection = self._options, Selection(self._known, held)
        size = selection.add_profile(options.profile) if options.profile else 0
        turns = [item for item in found if item.hit.kind == "turn" and item.hit.ref]
        others = [item for item in found if item.hit.kind != "turn" or not item.hit.ref]
        if self._request is not None:
            left = options.max_characters - sum(len(item.hit.text) for item in others)
            room = min(room_for(self._request, options.max_characters, size), left)
            selection.add_relevant(self._request, self._vectors, turns, room, left - room, options)
        return selection.finish(others)

    def with_changes(self, found: list[Evidence]) -> list[Evidence]:
        """`found`, with the statements that may replace any of it."""
        if self._known is None:
            return found
        from threadkeep.recall.statements import Selection

        return Selection(self._known, ()).finish(found)[0]
