"""Reaches what was made from a fact, a document or a group: copies, and answers that used it."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import msgspec

from threadkeep.artifacts import versions as artifacts
from threadkeep.artifacts.blobs import Blob
from threadkeep.context.erasure import without_summary
from threadkeep.db import Tx
from threadkeep.errors import NotFoundError
from threadkeep.framework_state import erasure as hosted
from threadkeep.messages import decode_message
from threadkeep.scope import Scope
from threadkeep.search import Collection
from threadkeep.search.items import said
from threadkeep.search.refs import make_ref
from threadkeep.sessions import forks, ranges, scans
from threadkeep.sessions.heads import SPAN, Head
from threadkeep.store import returned, rewrites
from threadkeep.store.resources import Resources

_OVERLAP = 4_096


class Derived:
    """The summaries, recalled texts, large tool results and checkpoints of a store."""

    def __init__(self, resources: Resources) -> None:
        self._resources, self._db = resources, resources.db

    def erase(self, scope: Scope, entries: set[int], tells: Callable[[str], bool]) -> None:
        """Erase summaries of these entries, and each summary or recalled text that `tells`."""
        with self._db.read() as tx:
            stored = scans.messages_by_id(tx, entries).values()
        turns = [said(decode_message(data)) for data in stored]

        def goes(copy: returned.Copy) -> bool:
            return tells(copy.text) or any(map(copy.is_from, turns))

        sessions = scans.sessions_of(self._db, scope)
        firsts = {head.id: self._first_of(head, entries) for head in sessions}
        for session, first in firsts.items():
            if first < SPAN:  # A turn that is summarising them just now must not store that.
                with self._db.write() as tx:
                    forks.lock_family(tx, scope)
                    forks.outdate(tx, session)
        for head, rows in scans.logs_of(self._db, sessions):
            first, records, holders = firsts[head.id], {}, []
            for id, data, record in rows:
                if record and (mended := without_summary(record, first, tells)):
                    records[id] = mended
                if any(map(goes, returned.copies_in(data))):
                    holders.append(id)
            if records or holders:
                with self._db.write() as tx:
                    forks.lock_family(tx, scope)
                    tx.owe_scrub()
                    rewrites.replace_records(tx, records)
                    returned.erase(self._resources, tx, holders, goes)

    def _first_of(self, head: Head, entries: set[int]) -> int:
        """The first position of a session's log that is one of these entries."""
        spans = forks.own(head)
        if entries and head.parent is not None:
            with self._db.read() as tx:
                spans = forks.chain(tx, head)
        return min((id % SPAN for id in entries if ranges.contains(spans, id)), default=SPAN)

    def holding(self, scope: Scope, holds: Callable[[bytes], bool]) -> set[int]:
        """The entries whose large tool result `holds` the words, and position 0 of each session
        whose checkpoints do."""
        found: set[int] = set()
        with self._db.read() as tx:
            ids = artifacts.sessions_with_results(tx, scope) | hosted.sessions_with_values(
                tx, scope
            )
        for head in (head for head in scans.sessions_of(self._db, scope) if head.id in ids):
            with self._db.read() as tx:
                results = artifacts.results_of(tx, head)
                if any(map(holds, hosted.stored_values(tx, head))):
                    found.add(head.row_id(0))
            if names := {name for name, blob in results if any(map(holds, self._pieces(blob)))}:
                found.add(head.row_id(0))
                rows = scans.messages_of(self._db, head)
                found.update(id for id, data, _ in rows if names & artifacts.results_named(data))
        return found

    def _pieces(self, blob: Blob) -> Iterator[bytes]:
        """They overlap, so that no words are missed between two of them."""
        tail = b""
        with suppress(NotFoundError):
            for chunk in self._resources.blobs.read(blob):
                yield tail + chunk
                tail = chunk[-_OVERLAP:]


class Answers:
    """Takes the answers that used an owner's items out of recall. Their transcripts stay.

    What finds and hides them is slow to load, and so is imported on first use.
    """

    def __init__(self, resources: Resources, owner: Scope) -> None:
        self._resources, self._db, self._owner = resources, resources.db, owner

    def forget(self, prefix: str | None = None) -> None:
        """For good, before the items go: those whose `ref` starts with `prefix`, or else all."""
        from threadkeep.memory.forgetting import journal

        users, prefix = [self._owner], prefix or self._of_owner
        if not self._owner.user or self._owner.group is not None:
            with self._db.read() as tx:  # Anyone may have carried a group.
                users = scans.owners(tx, self._owner.app)
        # A session with no user is recalled by no other.
        self._hide([user for user in users if user.user], prefix, journal.FOR_GOOD)

    def withhold(self, user: str) -> None:
        """From a user who has left the group, until `restore`."""
        from threadkeep.memory.forgetting import journal

        self._hide([Scope(self._owner.app, user)], self._of_owner, journal.leaving(self._owner))

    def restore(self, tx: Tx, user: str) -> None:
        from threadkeep.memory.forgetting import journal

        scope = Scope(self._owner.app, user)
        journal.lock(tx, scope)
        journal.reveal(tx, scope, journal.leaving(self._owner))

    @property
    def _of_owner(self) -> str:
        """How each of its references starts."""
        return make_ref(Collection(self._owner, "memory"), "").removesuffix("memory:")

    def _hide(self, users: list[Scope], prefix: str, cause: str) -> None:
        from threadkeep.context.uses import answers_using
        from threadkeep.memory.forgetting import journal

        carried = () if self._owner.group is None else (self._owner.group,)
        for user in scans.recording(self._db, users, msgspec.json.encode(prefix)[1:-1]):
            scope = Scope(user.app, user.user, carried)
            if (found := answers_using(self._resources.index, scope, prefix)).spans:
                with self._db.write() as tx:
                    journal.lock(tx, scope)
                    journal.hide(tx, scope, found, cause)
