"""Brings a file's conversations into sessions, so that doing it again adds only what is new.

Nothing is recorded about earlier imports. A conversation is compared with the session of its id:
what follows the part that they share is appended, and if they disagree it gets another id.
"""

import os
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from threadkeep import limits, pacing
from threadkeep.db import Tx
from threadkeep.errors import ConflictError, InvalidInputError
from threadkeep.memory import facts
from threadkeep.messages import Message, encode_message
from threadkeep.runs import unsettled
from threadkeep.scope import Scope, SessionKey, check_id
from threadkeep.sessions import ages, forks, heads, log
from threadkeep.sessions.formats import chatgpt, databases, sources
from threadkeep.sessions.formats.transcript import Note, Skipped, Transcript, naming
from threadkeep.sessions.heads import Head
from threadkeep.store.resources import Resources
from threadkeep.store.transfer import restore, session_files
from threadkeep.store.transfer.reports import ImportReport, Progress, reporter
from threadkeep.threads import current_cancellation
from threadkeep.values import encode_metadata, to_micros

# When the import is alone in the process, and beside other calls.
_MESSAGES_PER_COMMIT, _MESSAGES_PER_SHARED_COMMIT = 2_000, 100
_NOTES_PER_COMMIT = 200
_ERRORS_SHOWN = 5


@pacing.bulk()
def import_file(
    resources: Resources,
    scope: Scope,
    path: str | os.PathLike[str],
    progress: Progress | None = None,
) -> ImportReport:
    """Import for the user of `scope`. If that is the app, for the users that the file names."""
    source, report = Path(path).expanduser(), reporter(progress)
    if manifest := restore.read_manifest(source):
        return restore.restore_user(resources, scope, source, manifest, report)
    if databases.is_langgraphs(source):
        # Only LangGraph's own serialiser reads its file, so the reader lives with the adapter.
        from threadkeep.integrations.langgraph.imports import DatabaseImport

        threads = DatabaseImport(resources, scope, source, report)
        threads.run()
        return _finish(threads.report, threads.errors)
    importer = _Importer(resources, scope)
    try:
        for found in pacing.paced(sources.read(source, report)):
            if isinstance(found, Transcript):
                importer.add(found)
            elif isinstance(found, Note):
                importer.add_note(found)
            elif isinstance(found, Skipped):
                importer.report.skipped.append(found.name)
            else:
                importer.errors.append(found)
            if importer.mixed:
                break
    except InvalidInputError as error:
        importer.errors.insert(0, error)
    importer.flush()
    importer.save_notes()
    return _finish(importer.report, importer.errors)


def _finish(report: ImportReport, errors: Sequence[InvalidInputError]) -> ImportReport:
    if not errors:
        return report
    lines = [str(error) for error in errors[:_ERRORS_SHOWN]]
    if len(errors) > _ERRORS_SHOWN:
        lines.append(f"{len(errors) - _ERRORS_SHOWN:,} more cannot be read either.")
    if done := report.sessions + report.unchanged + report.facts:
        kind = "memories" if report.format == "mem0" else "conversations"
        lines.append(f"Other {kind} are imported ({done:,}). It is safe to repeat.")
    raise type(errors[0])("\n".join(lines)) from errors[0]


class _Pending:
    """A conversation that is checked and encoded, so that writing it cannot fail on its content."""

    def __init__(self, transcript: Transcript, scope: Scope, now: int) -> None:
        self.transcript = transcript
        self.key = SessionKey(scope, check_id(transcript.name, "session id"))
        self.metadata = encode_metadata(transcript.metadata)
        self.encoded = [
            encode_message(message, now) for message in pacing.paced(transcript.messages)
        ]


class _Importer:
    def __init__(self, resources: Resources, scope: Scope) -> None:
        self._resources, self._scope = resources, scope
        self._pending: list[_Pending] = []
        self._notes: dict[Scope, list[Note]] = {}
        self._size = 0
        self._named_user: str | None = None
        self.report = ImportReport()
        self.mixed = False
        """Whether several users' conversations were to go to one, which ends the import."""
        self.errors: list[InvalidInputError] = []
        with resources.db.read() as tx:
            self._now = tx.now

    def add(self, transcript: Transcript) -> None:
        self.report.format = transcript.format
        try:
            with naming(transcript.where):
                pending = _Pending(transcript, self._owner(transcript.user), self._now)
                if self._restored(pending) or not pending.encoded:
                    return
        except InvalidInputError as error:
            self.errors.append(error)
            return
        self._pending.append(pending)
        self._size += 10 + sum(1 + len(data) // (4 * limits.KB) for data in pending.encoded)
        most = _MESSAGES_PER_SHARED_COMMIT if pacing.has_company() else _MESSAGES_PER_COMMIT
        if self._size >= most:
            self.flush()

    def add_note(self, note: Note) -> None:
        self.report.format = note.format
        try:
            with naming(note.where):
                if not (scope := self._owner(note.user)).user:
                    raise InvalidInputError(
                        "it has no `user_id`, so every user would recall it. Import it for one user"
                    )
        except InvalidInputError as error:
            self.errors.append(error)
            return
        self._notes.setdefault(scope, []).append(note)

    def save_notes(self) -> None:
        for scope, notes in self._notes.items():
            for start in range(0, len(notes), _NOTES_PER_COMMIT):
                current_cancellation().check()
                self._save_notes(scope, notes[start : start + _NOTES_PER_COMMIT])

    def flush(self) -> None:
        pending, self._pending, self._size = self._pending, [], 0
        if pending:
            with self._resources.db.write() as tx:
                for user in sorted({item.key.scope.user for item in pending}):
                    forks.lock_family(tx, Scope(self._scope.app, user))
                for item in pending:
                    self._merge(tx, item)

    def _save_notes(self, scope: Scope, notes: list[Note]) -> None:
        """As a model's words they are unconfirmed, and they replace nothing that is confirmed."""
        with self._resources.db.write() as tx:
            editor = facts.Editor(tx, scope, "model")
            for note in notes:
                options: facts.FactOptions = {"key": note.key, "category": note.category}
                options |= {"at": note.at, "expires_at": note.expires_at, "metadata": note.metadata}
                try:
                    with naming(note.where):
                        fields = facts.checked(tx, scope, note.text, options)
                except InvalidInputError as error:
                    self.errors.append(error)
                    continue
                if editor.propose(fields, confirmed=False, recalled=True):
                    self.report.facts += 1
                else:
                    self.report.unchanged += 1

    def _owner(self, named: str | None) -> Scope:
        if named is None:
            return self._scope
        if not self._scope.user:
            return Scope(self._scope.app, check_id(named, "user id"))
        self._named_user = self._named_user or named
        if named != self._named_user:
            self._pending.clear()
            self._notes.clear()
            self.mixed = True
            raise InvalidInputError(
                f"it belongs to {named!r}, and earlier ones to {self._named_user!r}. Import the "
                "file without naming a user, so that each gets their own."
            )
        return self._scope

    def _restored(self, pending: _Pending) -> bool:
        """Import a file of our own, which brings more than messages."""
        if (saved := pending.transcript.saved) is None:
            return False
        with self._resources.db.read() as tx:
            head = heads.find(tx, pending.key)
        if head is None:
            session_files.restore(self._resources, pending.key, saved)
            self.report.sessions += 1
            self.report.messages += len(pending.encoded)
            return True
        if pending.encoded:
            with self._resources.db.write() as tx:
                forks.lock_family(tx, pending.key.scope)
                head = self._merge(tx, pending)
        session_files.complete(self._resources, head, saved)
        return True

    def _merge(self, tx: Tx, pending: _Pending) -> Head:
        """Return the session that now holds the conversation."""
        messages, key = pending.transcript.messages, pending.key
        closest: tuple[int, Head, int] | None = None
        for number in count(2):
            if (head := heads.find(tx, key, lock=True)) is None:
                break
            entries = log.read_last(tx, head, None)
            stored = [entry.message for entry in entries]
            start, shared = _overlap(stored, pending.transcript, head.floor)
            if shared == len(messages):
                self.report.unchanged += 1
                return head
            if start + shared == len(entries):
                self._append(tx, head, pending, shared)
                return head
            if start <= 0 and shared > (closest[0] if closest else 0):
                closest = shared, head, entries[start + shared - 1].position
            stem = pending.key.name.encode()[: limits.ID_BYTES - 16].decode(errors="ignore")
            key = SessionKey(key.scope, f"{stem} ({number})")
        # As a fork, the turns that the two have in common are stored and recalled once.
        head = (
            forks.fork(tx, closest[1], key.name, closest[2]) if closest else heads.create(tx, key)
        )
        if head is None:
            raise ConflictError(f"The session {key.name!r} was begun during the import. Repeat it.")
        if closest:
            unsettled.carry(self._resources.runtime, tx, head, unsettled.of_session(tx, closest[1]))
        heads.write_metadata(tx, head, pending.metadata)
        began = min((to_micros(m.at) for m in messages if m.at), default=self._now)
        heads.update(
            tx, head, created_at=began, updated_at=began, archived=int(pending.transcript.archived)
        )
        self._append(tx, head, pending, closest[0] if closest else 0)
        return head

    def _append(self, tx: Tx, head: Head, pending: _Pending, shared: int) -> None:
        new, transcript = pending.encoded[shared:], pending.transcript
        for start in range(0, len(new), limits.MESSAGES_PER_APPEND):
            log.append(tx, head, new[start : start + limits.MESSAGES_PER_APPEND])
        if transcript.saved is None:  # A file of our own lists them.
            unsettled.adopt(self._resources.runtime, tx, head, transcript.messages[shared:])
        ended = transcript.messages[-1].at
        heads.update(
            tx,
            head,
            revision=head.revision,
            updated_at=max(head.updated_at, to_micros(ended)) if ended else tx.now,
            private=int(head.private or transcript.private),
        )
        self.report.sessions += 1
        self.report.messages += len(new)
        if head.name is not None and head.name != transcript.name:
            self.report.renamed.append((transcript.name, head.name))


def _overlap(stored: Sequence[Message], transcript: Transcript, floor: int) -> tuple[int, int]:
    """Where in `stored` the given messages start, and how many of them are there in a row.

    A log with times may start later, as one that is cut into a file a day does. Every other format
    holds whole conversations, so there another first message means another conversation.

    The start is negative if the first given messages have been erased, as at most `floor` have.
    """
    given, starts = transcript.messages, [0]
    erased = [
        n for n, m in enumerate(given[: floor + 1]) if stored and m.at and _same(stored[0], m)
    ]
    if floor and erased:
        starts = [-n for n in erased]
    elif transcript.format == "messages" and (began := given[0].at) and stored:
        starts = [n for n, message in enumerate(stored) if _same(message, given[0])]
        if not starts:
            return (len(stored) if began >= (stored[-1].at or began) else 0), 0
    best = (0, 0)
    for start in starts:
        shared, most = max(-start, 0), min(len(stored) - start, len(given))
        if most <= best[1]:
            break
        while shared < most and _same(stored[start + shared], given[shared]):
            shared += 1
        best = max(best, (start, shared), key=lambda found: found[1])
    return best


def _same(stored: Message, given: Message) -> bool:
    if given.at == stored.at and stored == ages.tombstone(given):
        return True
    same_answer = stored.role == given.role == "assistant" and stored.at == given.at
    if same_answer and chatgpt.MARKER.search(stored.text) and not chatgpt.MARKER.search(given.text):
        return True  # Version 1 imported ChatGPT's markers as they were.
    return (
        given.at in (None, stored.at)
        and (stored.role, stored.name, stored.parts) == (given.role, given.name, given.parts)
        and (bool(given.parts) or stored.extra == given.extra)
    )
