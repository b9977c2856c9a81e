"""The audit chain: a session's events, each hashed together with the one before."""

import hashlib
import hmac
from datetime import datetime
from typing import TypeAlias

import msgspec
from msgspec import Struct

from threadkeep.db import Database, Tx
from threadkeep.runs.records import public_id
from threadkeep.sessions import heads, log, ranges
from threadkeep.sessions.heads import SPAN, Head
from threadkeep.values import Json, from_micros

Note: TypeAlias = tuple[str, dict[str, Json]]
"""An event's kind and data, before it has a place in the chain."""

_BATCH = 2_000


class Event(Struct, frozen=True):
    """Something that happened in a run. `data` holds ids, counts and digests, never text.

    Its `kind` is one of these:
        The run: run_queued, run_started, run_paused, run_resumed, run_reopened, run_finished.
        The model: model_called, model_failed, model_responded, summary_written, summary_failed.
        A tool call: tool_queued, tool_started, tool_finished, tool_interrupted, tool_abandoned,
            tool_copied.
        A decision: approval_requested, approved, denied, approval_expired, approval_withdrawn,
            input_requested, input_answered, reconciled, retry_ordered.
        Retention: message_erased.
    """

    sequence: int
    kind: str
    at: datetime
    run_id: str
    session_id: str
    user: str | None
    data: dict[str, Json]
    hash: str


class AuditReport(Struct, frozen=True):
    """The result of checking one session. Keep `head` elsewhere to detect a cut tail later."""

    session_id: str
    user: str | None
    events: int
    head: str
    problem: str | None = None

    @property
    def ok(self) -> bool:
        """Whether the chain of events shows no edit and no gap."""
        return self.problem is None


_Body: TypeAlias = tuple[str, int, dict[str, Json]]
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(_Body).decode


def digest(salt: bytes, data: bytes) -> str:
    """A fingerprint that cannot be tested against guesses once the session's salt is erased."""
    return hashlib.blake2b(data, key=salt, digest_size=16).hexdigest()


def _link(key: bytes | None, previous: bytes, sequence: int, run: int, body: bytes) -> bytes:
    data = b"%b:%d:%d:%b" % (previous, sequence, run, body)
    return hashlib.sha256(data).digest() if key is None else hmac.digest(key, data, "sha256")


def append(
    tx: Tx, head: Head, key: bytes | None, notes: list[tuple[int, Note]]
) -> list[tuple[int, int, bytes, bytes]]:
    """Chain the notes of numbered runs onto a locked session. The caller then saves `head`."""
    rows = []
    for run, (kind, data) in notes:
        body = _encode((kind, tx.now, data))
        head.events += 1
        head.audit_head = _link(key, head.audit_head, head.events, run, body)
        rows.append((head.row_id(head.events), run, body, head.audit_head))
    tx.many("INSERT INTO tk_events (id, run, body, hash) VALUES (?, ?, ?, ?)", rows)
    return rows


def note_erasure(tx: Tx, head: Head, key: bytes | None, position: int, message: bytes) -> None:
    """Record what erasure has put in a message's place, so that the chain still verifies."""
    if head.name is not None and head.events:
        data: dict[str, Json] = {"position": position, "message": digest(head.salt, message)}
        append(tx, head, key, [(head.runs, ("message_erased", data))])
        heads.update(tx, head, events=head.events, audit_head=head.audit_head)


def to_event(head: Head, id: int, run: int, body: bytes, hash: bytes) -> Event:
    kind, at, data = _decode(body)
    run_id, user = public_id(head.row_id(run)), head.user_id or None
    return Event(id % SPAN, kind, from_micros(at), run_id, head.name or "", user, data, hash.hex())


def read(tx: Tx, head: Head, after: int, run: int | None = None) -> list[Event]:
    """The events after a sequence number: the session's, or those of one run."""
    sql = "SELECT id, run, body, hash FROM tk_events WHERE id > ? AND id <= ?"
    params = [head.row_id(min(after, head.events)), head.row_id(head.events)]
    if run is not None:
        sql += " AND run = ?"
        params.append(run)
    return [to_event(head, *row) for row in tx.all(sql + " ORDER BY id", params)]


def verify(db: Database, head: Head, key: bytes | None, expected_head: str | None) -> AuditReport:
    """Recompute the chain, and compare the messages that it names with the log."""
    previous, count, problem = head.salt, 0, None
    anchored = expected_head is None
    changed: set[int] = set()
    while problem is None and count < head.events:
        with db.read() as tx:
            rows = tx.all(
                "SELECT id, run, body, hash FROM tk_events WHERE id > ? AND id <= ? "
                "ORDER BY id LIMIT ?",
                (head.row_id(count), head.row_id(head.events), _BATCH),
            )
            if not rows:
                problem = f"The events after {count} are missing."
            saved: dict[int, str] = {}
            for id, run, body, hash in rows:
                if id != head.row_id(count + 1):
                    problem = f"Event {count + 1} is missing."
                elif not isinstance(body, bytes) or hash != _link(
                    key, previous, count + 1, run, body
                ):
                    problem = f"Event {count + 1} was changed, or was written with another key."
                if problem:
                    break
                previous, count = hash, count + 1
                anchored = anchored or hash.hex() == expected_head
                if "message" in (data := _decode(body)[2]):
                    saved[data["position"]] = data["message"]
            # A later event about a position is that of its erasure, and replaces the earlier one.
            changed = changed - saved.keys() | _changed_messages(tx, head, saved)
    if changed:
        with db.read() as tx:
            now = heads.find_by_id(tx, head.id)
        if now is not None and now.name is not None and now.epoch != head.epoch:
            return verify(db, now, key, expected_head)  # Messages were erased meanwhile.
        problem = problem or f"Message {min(changed)} was changed or removed."
    if problem is None and previous != head.audit_head:
        problem = "The last event is not the one that the session recorded."
    if problem is None and not anchored:
        problem = "The expected head is not in the chain: its tail was cut or rewritten."
    return AuditReport(head.name or "", head.user_id or None, count, previous.hex(), problem)


def _changed_messages(tx: Tx, head: Head, saved: dict[int, str]) -> set[int]:
    positions = [position for position in saved if position > head.floor]
    spans = ranges.union((position - 1, position) for position in positions)
    stored = {row[0] % SPAN: row[3] for span in spans for row in log.read_rows(tx, head, *span)}
    return {
        position
        for position in positions
        if not isinstance(message := stored.get(position), bytes)
        or digest(head.salt, message) != saved[position]
    }
