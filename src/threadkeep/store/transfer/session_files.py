"""Saves one session to a JSON file, and makes a session of such a file again."""

import hashlib
import os
from collections import Counter
from itertools import islice
from pathlib import Path

import msgspec

from threadkeep import limits
from threadkeep.artifacts import blobs, versions
from threadkeep.artifacts.collection import Artifacts, check_mime_type
from threadkeep.artifacts.sources import chunks_of
from threadkeep.artifacts.versions import Owner
from threadkeep.context.record import renumber_record
from threadkeep.db import Tx
from threadkeep.errors import ConflictError, InvalidInputError, NotFoundError
from threadkeep.memory import marks
from threadkeep.memory.forgetting import journal
from threadkeep.memory.forgetting.traces import Traces
from threadkeep.memory.marks import Mark
from threadkeep.messages import encode_message
from threadkeep.runs import unsettled
from threadkeep.scope import Scope, SessionKey, check_id
from threadkeep.sessions import heads, log, state
from threadkeep.sessions.formats import sources
from threadkeep.sessions.formats.files import replacing
from threadkeep.sessions.formats.saved import SavedArtifact, SavedMessage, SavedSession
from threadkeep.sessions.formats.transcript import Transcript, naming
from threadkeep.sessions.heads import SPAN, Head
from threadkeep.sessions.log import Entry
from threadkeep.store.resources import Resources
from threadkeep.store.transfer.reports import reporter
from threadkeep.values import clean_text, encode_metadata, from_micros, to_micros


def save_session(resources: Resources, key: SessionKey, path: str | os.PathLike[str]) -> None:
    journal.honour_requests(resources.db, key, in_any_session=True)
    with resources.db.read() as tx:
        if (head := heads.find(tx, key)) is None:
            raise NotFoundError(f"There is no session {key.name!r}. Check its id and its user.")
        rows = log.read_rows(tx, head, head.floor, head.revision)
        metadata = heads.read_metadata(tx, head)
        values = state.read_values(tx, key.scope, head.id)
        files = versions.everything(tx, Owner(key.scope, head.id))
        calls = unsettled.of_session(tx, head)
        entries = dict.fromkeys(row[0] for row in rows)
        forgotten = journal.hidden_spans(tx, key.scope, entries)
        marked = [Mark(*row) for row in tx.all(*marks.query(key.scope)) if row[1] in entries]
    what = f"A file of the session {key.name!r}, with its artifacts,"
    limits.check(what, sum(blob.size for _, blob, _ in files) * 4 // 3, limits.IMPORT_FILE_BYTES)
    saved = SavedSession(
        id=key.name,
        user=key.scope.user or None,
        created_at=from_micros(head.created_at),
        updated_at=from_micros(head.updated_at),
        archived=bool(head.archived),
        private=bool(head.private),
        metadata=metadata,
        state=values,
        usage=head.total_usage,
        pins=head.pinned,
        floor=head.floor,
        unsettled=calls,
        forgotten=[(entry % SPAN, start, stop) for entry, start, stop in forgotten],
        profile=[((m.entry or 0) % SPAN, m.start, m.stop, bool(m.pinned)) for m in marked],
        messages=[
            SavedMessage.of(item.message, item.run, item.record)
            if isinstance(item, Entry)
            else item.back_to
            for item in log.decode_rows(rows)
        ],
        artifacts=[
            SavedArtifact(
                info.name,
                info.mime_type,
                info.created_at,
                position,
                info.metadata,
                b"".join(resources.blobs.read(blob)),
            )
            for info, blob, position in files
        ],
    )
    data = msgspec.json.format(msgspec.json.encode(saved))
    limits.check(what, len(data), limits.IMPORT_FILE_BYTES)
    with replacing(path) as file:
        file.write(data)


def load_session(
    resources: Resources, scope: Scope, path: str | os.PathLike[str], id: str | None = None
) -> SessionKey:
    """Make a new session in `scope`, with the id that it was saved under unless given one."""
    match [*islice(sources.read(Path(path).expanduser(), reporter(None)), 2)]:
        case [InvalidInputError() as error, *_]:
            raise error
        case [Transcript(saved=SavedSession() as saved) as transcript]:
            key = SessionKey(scope, check_id(saved.id if id is None else id, "session id"))
            with naming(transcript.where):
                restore(resources, key, saved)
            return key
    raise InvalidInputError(f"{path} is not a saved session. Use import_file() for other formats.")


def restore(resources: Resources, key: SessionKey, saved: SavedSession) -> None:
    """Create the session, all of it or none. Raises `ConflictError` if the id is taken."""
    with resources.blobs.staging(key.scope) as stage:
        staged = [stage(chunks_of(artifact.data)) for artifact in saved.artifacts]
        with resources.db.write() as tx:
            if saved.forgotten or saved.profile:
                journal.lock(tx, key.scope)
            if (head := heads.create(tx, key)) is None:
                raise ConflictError(
                    f"The session {key.name!r} already exists. Load the file under another id."
                )
            _write_log(tx, head, saved)
            _write_marks(tx, head, saved)
            unsettled.carry(resources.runtime, tx, head, saved.unsettled)
            heads.write_metadata(tx, head, encode_metadata(saved.metadata))
            state.write_values(tx, key.scope, head.id, state.encode_values(saved.state))
            for artifact, blob in zip(saved.artifacts, staged, strict=True):
                versions.add(
                    tx,
                    Owner(key.scope, head.id, min(artifact.position, head.revision)),
                    check_id(artifact.name, "artifact name"),
                    blob,
                    check_mime_type(artifact.mime_type),
                    encode_metadata(artifact.metadata),
                    to_micros(artifact.created_at),
                )
                blobs.settle(tx, blob)


def complete(resources: Resources, head: Head, saved: SavedSession) -> None:
    """Give a session what it lacks of the state, artifacts and unsettled calls of `saved`."""
    values = state.encode_values(saved.state)
    with resources.db.write() as tx:
        if (locked := heads.find_by_id(tx, head.id, lock=True)) is None or locked.name is None:
            raise ConflictError(f"The session {head.name!r} was deleted during the import.")
        calls = saved.unsettled
        for entry in log.read_last(tx, locked, None) if calls else ():
            calls = [held for held in calls if not unsettled.settles(entry.message, held.call)]
        unsettled.carry(resources.runtime, tx, locked, calls)
        known = state.read_values(tx, head.scope, head.id)
        state.write_values(tx, head.scope, head.id, {k: values[k] for k in values.keys() - known})
        files = versions.everything(tx, Owner(head.scope, head.id))
    held = Counter((info.name, info.sha256) for info, _, _ in files)
    artifacts = Artifacts(resources.blobs, head.scope, head.id)
    for file in saved.artifacts:
        held[version := (file.name, hashlib.sha256(file.data).hexdigest())] -= 1
        if held[version] < 0:
            artifacts.save(file.name, file.data, mime_type=file.mime_type, metadata=file.metadata)


def _write_marks(tx: Tx, head: Head, saved: SavedSession) -> None:
    """What was forgotten, pinned or excluded stays so."""
    spans: dict[int, list[tuple[int, int]]] = {}
    for position, start, stop in saved.forgotten:
        spans.setdefault(head.row_id(position), []).append((start, stop))
    if spans:
        journal.record(tx, head.scope, "host", Traces(spans))
    for position, start, stop, pinned in saved.profile:
        if head.scope.user and 0 < position - saved.floor <= len(saved.messages):
            marks.put(tx, head.scope, Mark("", head.row_id(position), start, stop, int(pinned)))


def _write_log(tx: Tx, head: Head, saved: SavedSession) -> None:
    runs, rows = 0, list[tuple[object, ...]]()
    for position, item in enumerate(saved.messages, saved.floor + 1):
        if isinstance(item, SavedMessage):
            # Turns that it recalled from other sessions are not in the file.
            record = item.record and renumber_record(clean_text(item.record).encode(), {})
            data = encode_message(item.message(), tx.now)
            rows.append((head.row_id(position), item.run, None, data, record or None))
            runs = max(runs, item.run or 0)
        elif saved.floor <= item < position:
            rows.append((head.row_id(position), None, item, None, None))
        else:
            raise InvalidInputError(f"entry {position} takes back messages that are not there")
    log.insert_rows(tx, rows)
    pins = sorted({pin for pin in saved.pins if 0 < pin - saved.floor <= len(rows)})
    limits.check("The session", len(pins), limits.PINS_PER_SESSION, "pinned messages")
    heads.update(
        tx,
        head,
        revision=saved.floor + len(rows),
        floor=saved.floor,
        base=saved.floor,
        unread=saved.floor,
        unindexed=1,
        runs=runs,
        private=int(saved.private),
        archived=int(saved.archived),
        pins=msgspec.json.encode(pins),
        usage=msgspec.json.encode(saved.usage),
        created_at=to_micros(saved.created_at),
        updated_at=to_micros(saved.updated_at),
    )
