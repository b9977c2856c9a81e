"""Adds text, a file or a folder, a batch at a time. Each batch commits, so a second run resumes.

Parsing and analysis happen outside the write transaction.
"""

import logging
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

from threadkeep.aio import resolve
from threadkeep.db import Tx
from threadkeep.errors import EmbedderMismatchError, InvalidInputError, MissingExtraError
from threadkeep.knowledge import documents, files
from threadkeep.knowledge.documents import Stored
from threadkeep.knowledge.drafts import Draft, Options, make_body, token_limit
from threadkeep.knowledge.files import Source
from threadkeep.knowledge.records import (
    Document,
    IngestFailure,
    IngestProgress,
    IngestReport,
    Receipt,
)
from threadkeep.parsers.chunks import TokenLimit
from threadkeep.parsers.formats import refusal
from threadkeep.scope import Scope
from threadkeep.search import Index, items
from threadkeep.threads import current_cancellation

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
            prepared = items.prepare(chunks)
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
        documents.record(tx, self.scope, draft, uid, receipt)
        return receipt


def _is_current(draft: Draft, stored: Stored | None) -> bool:
    if stored is None or stored.deleted:
        return False
    if draft.body is None:
        return draft.fingerprint == stored.fingerprint
    return draft.body.content == stored.content


def _is_recorded(draft: Draft, stored: Stored) -> bool:
    """Whether an unchanged draft leaves nothing at all to write."""
    same = (draft.fingerprint, draft.stamp) == (stored.fingerprint, stored.stamp)
    return same and draft.options.command_id is None


_FILES_PER_BATCH = 200
_CHUNKS_PER_BATCH = 1_000
_BYTES_PER_BATCH = 8_000_000


class Ingest:
    """One call of `Knowledge.add`."""

    def __init__(
        self,
        writer: Writer,
        options: Options,
        password: str | None,
        progress: Callable[[IngestProgress], object] | None,
    ) -> None:
        if progress is not None and not callable(progress):
            raise InvalidInputError("progress must be a function that is given an IngestProgress.")
        self._writer, self._options = writer, options
        self._password, self._progress = password, progress
        self._report = IngestReport()
        self._done, self._total = 0, 1
        self._drafts: list[Draft] = []
        self._chunks = self._bytes = 0

    def file(self, source: Source) -> IngestReport:
        """Add one file. Unlike one of a folder, it raises if it is bad."""
        stamp = files.stamp_of(source, self._options)
        self._drafts.append(files.file_draft(source, self._options, stamp, self._password))
        self._flush()
        return self._finish()

    def folder(self, root: Path, prefix: str, sync: bool) -> IngestReport:
        if self._progress is not None:
            self._total = sum(1 for _ in files.walk(root, prefix))
        found = files.walk(root, prefix)
        while batch := list(islice(found, _FILES_PER_BATCH)):
            self._add_batch(batch)
        if sync:
            self._remove_missing(root, prefix)
        self._report.failed.sort(key=lambda failure: failure.path)
        return self._finish()

    def _add_batch(self, batch: list[Source | IngestFailure]) -> None:
        known = self._writer.find([entry.name for entry in batch if isinstance(entry, Source)])
        for entry in batch:
            current_cancellation().check()
            outcome = entry if isinstance(entry, IngestFailure) else self._read(entry, known)
            if outcome is not None:
                self._count(outcome)
            if self._chunks >= _CHUNKS_PER_BATCH or self._bytes >= _BYTES_PER_BATCH:
                self._flush()
        self._flush()

    def _read(
        self, source: Source, known: dict[str, documents.Stored]
    ) -> Receipt | IngestFailure | None:
        """Queue a file's draft, unless it is bad or known to be unchanged."""
        stored = known.get(source.name)
        try:
            stamp = files.stamp_of(source, self._options)
            if stored and not stored.deleted and files.same_stamp(stamp, stored.stamp):
                return stored.receipt("unchanged")
            draft = files.file_draft(source, self._options, stamp, self._password)
            self._writer.complete(draft, stored)
        except InvalidInputError as error:
            return files.failure(source.path, error)
        except MissingExtraError as error:
            return files.failure(source.path, refusal(source.path, str(error), "missing_extra"))
        self._drafts.append(draft)
        self._chunks += len(draft.body.chunks) if draft.body else 0
        self._bytes += draft.size
        return None

    def _flush(self) -> None:
        drafts, self._drafts, self._chunks, self._bytes = self._drafts, [], 0, 0
        receipts = self._writer.save(drafts) if drafts else []
        del drafts
        for receipt in receipts:
            self._count(receipt)
        # Once embedding has failed, it is not tried again until the end.
        if any(r.status != "unchanged" for r in receipts) and not self._report.unembedded:
            self._embed()

    def _embed(self) -> None:
        def tell(done: int, total: int) -> None:
            self._tell(IngestProgress("embedding", done, total))

        self._report.unembedded = self._writer.embed(self._options.wait, tell)

    def _finish(self) -> IngestReport:
        self._embed()  # Also what an interrupted run left without vectors.
        return self._report

    def _count(self, outcome: Receipt | IngestFailure) -> None:
        report, receipt = self._report, None
        if isinstance(outcome, IngestFailure):
            report.failed.append(outcome)
        else:
            receipt = outcome
            setattr(report, receipt.status, getattr(report, receipt.status) + 1)
            report.warnings += [f"{receipt.id}: {warning}" for warning in receipt.warnings]
        self._done += 1
        self._tell(IngestProgress("reading", self._done, max(self._total, self._done), receipt))

    def _tell(self, progress: IngestProgress) -> None:
        if self._progress is not None:
            resolve(self._progress(progress))

    def _remove_missing(self, root: Path, prefix: str) -> None:
        writer, after = self._writer, prefix
        scope, db = writer.scope, writer.index.db
        before = prefix[:-1] + chr(ord("/") + 1)
        while True:
            with db.read() as tx:
                page = documents.files_between(
                    tx, scope, writer.namespace, after, before, _FILES_PER_BATCH
                )
            if not page:
                return
            after = page[-1].id
            if gone := [document.id for document in page if _is_gone(root, prefix, document)]:
                with db.write() as tx:
                    documents.lock(tx, scope)
                    found = documents.find(tx, scope, writer.namespace, gone).values()
                    doomed = [stored for stored in found if not stored.deleted]
                    documents.delete(tx, scope, doomed)
                self._report.removed += len(doomed)


def _is_gone(root: Path, prefix: str, document: Document) -> bool:
    """Whether a document's file has left the folder. One that cannot be looked at has not."""
    # An id that had to be shortened does not spell its path, but the source URI does.
    source = Path(os.fsdecode(unquote_to_bytes(urlsplit(document.source_uri or "").path)))
    for path in (root / document.id.removeprefix(prefix), source):
        try:
            if path.resolve(strict=True).is_relative_to(root) and path.is_file():
                return False
        except PermissionError:
            return False
        except (OSError, RuntimeError, ValueError):
            continue
    return True
