"""Stores drafts as new versions. Parsing and analysis happen outside the write transaction."""

import logging
from collections.abc import Callable, Sequence
from functools import cached_property

from threadkeep import pacing
from threadkeep.db import Tx
from threadkeep.errors import EmbedderMismatchError
from threadkeep.knowledge import documents, project_files
from threadkeep.knowledge.documents import Stored
from threadkeep.knowledge.drafts import Draft, make_body, token_limit
from threadkeep.knowledge.records import Receipt
from threadkeep.parsers.chunks import TokenLimit
from threadkeep.scope import Scope
from threadkeep.search import Index, items

_log = logging.getLogger("threadkeep")


class Writer:
    """Writes the documents of one scope and namespace."""

    def __init__(self, index: Index, scope: Scope, namespace: str) -> None:
        self.index, self.scope, self.namespace = index, scope, namespace

    @cached_property
    def _limit(self) -> TokenLimit | None:
        return token_limit(self.index.embedder)

    def find(self, names: Sequence[str]) -> dict[str, Stored]:
        with self.index.db.read() as tx:
            return documents.find(tx, self.scope, self.namespace, names)

    def complete(self, draft: Draft, stored: Stored | None) -> None:
        """Parse and cut the draft, unless it is known to be what is stored."""
        if draft.body is None and not _is_current(draft, stored):
            draft.body = make_body(draft, self._limit)

    @pacing.bulk()
    def save(self, drafts: Sequence[Draft]) -> list[Receipt]:
        """Store drafts of different names in one transaction."""
        names = [draft.name for draft in drafts]
        while True:
            with self.index.db.read() as tx:
                seen, at = documents.find(tx, self.scope, self.namespace, names), tx.now
                if receipts := self._replay(tx, drafts):
                    return receipts
            changes, chunks = {}, []
            for draft in drafts:
                old = seen.get(draft.name)
                documents.check_version(draft.name, old, draft.options.expected_version)
                self.complete(draft, old)
                if draft.body is not None and not _is_current(draft, old):
                    changes[draft.name] = new = documents.succeed(old, draft, draft.body)
                    chunks += documents.chunk_items(new, draft, draft.body, at)
            if not changes and all(_is_recorded(draft, seen[draft.name]) for draft in drafts):
                return [seen[name].receipt("unchanged") for name in names]
            prepared = items.prepare(pacing.paced(chunks))
            with self.index.db.write() as tx:
                documents.lock(tx, self.scope)
                if receipts := self._replay(tx, drafts):
                    return receipts
                if documents.find(tx, self.scope, self.namespace, names) != seen:
                    continue  # Another writer came between, so the plan is made again.
                receipts = [
                    self._write(tx, draft, seen.get(draft.name), changes.get(draft.name), at)
                    for draft in drafts
                ]
                documents.hide(tx, self.scope, [seen[name] for name in changes if name in seen])
                if chunks:
                    items.put(tx, documents.collection(self.scope), prepared)
            return receipts

    def embed(self, wait: bool, progress: Callable[[int, int], object] | None = None) -> int:
        """Embed what has no vector, and return how many chunks are left. It undoes nothing."""
        chunks = documents.collection(self.scope)
        try:
            return self.index.fill(chunks, wait=None if wait else 0, progress=progress)
        except EmbedderMismatchError as error:
            _log.warning("The documents are stored, but cannot be embedded. %s", error)
            return self.index.status(self.scope.app).missing

    def _replay(self, tx: Tx, drafts: Sequence[Draft]) -> list[Receipt]:
        # A command id is given for one document at a time.
        receipt = documents.replay(tx, self.scope, drafts[0])
        return [] if receipt is None else [receipt]

    def _write(
        self, tx: Tx, draft: Draft, old: Stored | None, new: Stored | None, at: int
    ) -> Receipt:
        if new is not None and draft.body is not None:
            documents.insert(tx, self.scope, new, draft, draft.body, at)
            fresh = old is None or old.deleted
            uid, receipt = (
                new.uid,
                new.receipt("added" if fresh else "updated", draft.body.warnings),
            )
        else:
            assert old is not None
            documents.touch(tx, self.scope, old, draft)
            uid, receipt = old.uid, old.receipt("unchanged")
        if old is not None:
            decide = project_files.reinstate if draft.stamp else project_files.overrule
            decide(tx, self.scope, old)
        documents.record(tx, self.scope, draft, uid, receipt)
        return receipt


def _is_current(draft: Draft, stored: Stored | None) -> bool:
    if stored is None or stored.deleted:
        return False
    if draft.body is None:
        return stored.fingerprint in (draft.fingerprint, draft.moved_from)
    return draft.body.content == stored.content


def _is_recorded(draft: Draft, stored: Stored) -> bool:
    """Whether an unchanged draft leaves nothing at all to write."""
    return documents.is_known(draft, stored) and draft.options.command_id is None
