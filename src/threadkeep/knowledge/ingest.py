"""Adds a file or a folder, a batch at a time. Each batch commits, so a second run resumes."""

import os
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

from threadkeep.awaiting import resolve
from threadkeep.errors import InvalidInputError, MissingExtraError
from threadkeep.knowledge import documents, files, listing
from threadkeep.knowledge.drafts import Draft, Options
from threadkeep.knowledge.files import Source
from threadkeep.knowledge.records import (
    Document,
    IngestFailure,
    IngestProgress,
    IngestReport,
    Receipt,
)
from threadkeep.knowledge.writing import Writer
from threadkeep.parsing.formats import refusal
from threadkeep.threads import current_cancellation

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
                page = listing.files_between(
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
