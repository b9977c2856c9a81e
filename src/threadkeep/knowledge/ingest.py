"""Adds a file or a folder, a batch at a time. Each batch commits, so a second run resumes."""

from collections.abc import Callable
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from threadkeep import pacing
from threadkeep.aio import resolve
from threadkeep.errors import InvalidInputError, MissingExtraError
from threadkeep.knowledge import documents, files, moves, project_files
from threadkeep.knowledge.documents import Stored
from threadkeep.knowledge.drafts import Draft, Options, hash_of
from threadkeep.knowledge.files import Source
from threadkeep.knowledge.records import (
    Document,
    IngestFailure,
    IngestProgress,
    IngestReport,
    Receipt,
)
from threadkeep.knowledge.writer import Writer
from threadkeep.parsers.formats import refusal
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
        project: Path | None,
        given: Path,
        progress: Callable[[IngestProgress], object] | None,
    ) -> None:
        self._writer, self._options = writer, options
        self._password, self._progress = password, progress
        self._project, self._given = project, given
        self._report = IngestReport()
        self._done, self._total = 0, 1
        self._drafts: list[Draft] = []
        self._chunks = self._bytes = 0

    def file(self, path: Path, read_as: str, id: str | None) -> IngestReport:
        """Add one file. Unlike one of a folder, it raises if it is bad."""
        name, copies = id or files.name_of(str(path)), list[str]()
        stamp = files.stamp_of(Source(read_as, name), self._options)
        if id is None and name == path.as_posix():
            prefix, copies = self._recognise(path.parent, {path.name: read_as}, whole=False)
            name = files.name_of(path.name, prefix)
        stored = self._writer.find([name]).get(name)
        if draft := self._draft(Source(read_as, name), stamp, stored):
            self._drafts.append(draft)
            self._flush()
        self._remove([copy + path.name for copy in copies])
        return self._finish()

    @pacing.bulk()
    def folder(self, root: Path, id: str | None, sync: bool) -> IngestReport:
        prefix, copies = (id or "").rstrip("/") + "/", list[str]()
        if id is None:
            sample = {s.name: s.path for s in islice(files.readable(root), moves.SAMPLE)}
            prefix, copies = self._recognise(root, sample, whole=True)
        if self._progress is not None:
            self._total = sum(1 for _ in files.walk(root, prefix))
        found = files.walk(root, prefix)
        while batch := list(islice(found, _FILES_PER_BATCH)):
            self._add_batch(batch)
        if sync:
            self._remove_under(prefix, lambda document: _is_gone(root, prefix, document))
        for copy in copies:
            self._remove_under(copy, lambda document: not document.id.startswith(prefix))
        self._report.failed.sort(key=lambda failure: failure.path)
        return self._finish()

    def _recognise(self, root: Path, sample: dict[str, str], whole: bool) -> tuple[str, list[str]]:
        """The prefix of the ids for a folder's files, and those of the other copies of it."""
        writer, warnings = self._writer, self._report.warnings
        place = (writer.index.db, writer.scope, writer.namespace)
        verdict = moves.Recogniser(*place, self._project, self._given, self._password).recognise(
            root, sample, whole
        )
        name = "" if whole else next(iter(sample))
        for earlier in verdict.same:
            if earlier.guessed and earlier.size:
                warnings.append(
                    f"{root / name} takes the place of {earlier.place / name}, which was added "
                    "before. If they are not the same, add each with an id of its own."
                )
        if not verdict.same:
            warnings += [
                f"{root / name} is kept beside {earlier.place / name}, which is like it. If they "
                f"are the same, delete its documents and use the id {earlier.prefix + name!r}."
                for earlier in verdict.doubtful
            ]
            return files.name_of(str(root)).rstrip("/") + "/", []
        return verdict.same[0].prefix, [earlier.prefix for earlier in verdict.same[1:]]

    def _draft(self, source: Source, stamp: str, stored: Stored | None) -> Draft | None:
        """A file's draft, or None if someone has overruled the file."""
        writer = self._writer
        draft = files.file_draft(source, self._options, stamp, self._password)
        if self._project or (stored and stored.file_hash):
            draft.file_hash = hash_of(draft.source[0])
        if self._project and draft.file_hash:
            with writer.index.db.read() as tx:
                key = (writer.scope, writer.namespace, source.name, draft.file_hash)
                overruled = project_files.is_overruled(tx, *key)
            if overruled and not (stored and stored.stamp and not stored.deleted):
                self._report.warnings.append(
                    f"{source.name}: Its document was deleted or replaced, so the file is skipped "
                    "until it changes."
                )
                return None
        changed = stored and not stored.deleted and stored.fingerprint != draft.fingerprint
        if stored and changed and self._options.source_uri is None:
            with writer.index.db.read() as tx:
                uri = documents.latest(tx, writer.scope, [stored])[0].source_uri
            draft.moved_from = replace(self._options, source_uri=uri).fingerprint(*draft.source)
        return draft

    def _add_batch(self, batch: list[Source | IngestFailure]) -> None:
        known = self._writer.find([entry.name for entry in batch if isinstance(entry, Source)])
        for entry in batch:
            current_cancellation().check()
            pacing.pace()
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
            marked = stored and not stored.deleted and (stored.file_hash or not self._project)
            if stored and marked and files.same_stamp(stamp, stored.stamp):
                return stored.receipt("unchanged")
            if (draft := self._draft(source, stamp, stored)) is None:
                self._done += 1
                return None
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
            (report.skipped if files.is_textless(outcome) else report.failed).append(outcome)
        else:
            receipt = outcome
            setattr(report, receipt.status, getattr(report, receipt.status) + 1)
            report.warnings += [f"{receipt.id}: {warning}" for warning in receipt.warnings]
        self._done += 1
        self._tell(IngestProgress("reading", self._done, max(self._total, self._done), receipt))

    def _tell(self, progress: IngestProgress) -> None:
        if self._progress is not None:
            resolve(self._progress(progress))

    def _remove_under(self, prefix: str, is_doomed: Callable[[Document], bool]) -> None:
        writer, after = self._writer, prefix
        scope, db = writer.scope, writer.index.db
        before = documents.after_folder(prefix)
        while True:
            with db.read() as tx:
                page = documents.files_between(
                    tx, scope, writer.namespace, after, before, _FILES_PER_BATCH
                )
            if not page:
                return
            after = page[-1].id
            self._remove([document.id for document in page if is_doomed(document)])

    def _remove(self, names: list[str]) -> None:
        if names:
            writer = self._writer
            with writer.index.db.write() as tx:
                documents.lock(tx, writer.scope)
                found = documents.find(tx, writer.scope, writer.namespace, names).values()
                doomed = [stored for stored in found if not stored.deleted]
                documents.delete(tx, writer.scope, doomed)
            self._report.removed += len(doomed)


def _is_gone(root: Path, prefix: str, document: Document) -> bool:
    """Whether a document's file has left the folder. One that cannot be looked at has not."""
    # An id that had to be shortened does not spell its path, but the source URI does.
    source = files.path_of(document.source_uri or "")
    for path in (root / document.id.removeprefix(prefix), source):
        try:
            if path.resolve(strict=True).is_relative_to(root) and path.is_file():
                return False
        except PermissionError:
            return False
        except (OSError, RuntimeError, ValueError):
            continue
    return True
