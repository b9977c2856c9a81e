"""One conversation, as its user's program sees it."""

import os
from typing import TYPE_CHECKING

import msgspec

from threadkeep import limits
from threadkeep.aio import awaitable
from threadkeep.arguments import checked
from threadkeep.artifacts import Artifacts
from threadkeep.artifacts.versions import share_with_fork
from threadkeep.db import Tx
from threadkeep.errors import InvalidInputError, NotFoundError
from threadkeep.messages import Message, encode_message
from threadkeep.runs import audit, decisions, overview, unsettled
from threadkeep.runs.audit import AuditReport, Event
from threadkeep.runs.overview import SessionStatus
from threadkeep.scope import SessionKey, check_id, session_name
from threadkeep.sessions import forks, heads, log, state
from threadkeep.sessions.fingerprints import AppendReceipt
from threadkeep.sessions.heads import Head, SessionInfo
from threadkeep.sessions.log import Entry
from threadkeep.sessions.state import State
from threadkeep.store.context import SessionContext
from threadkeep.store.runs import Runs
from threadkeep.usage import Usage
from threadkeep.values import Json, check_count, encode_metadata

if TYPE_CHECKING:
    from threadkeep.store.app import Store


@checked
class Session:
    """A conversation. It is created by its first write, and reads as empty until then."""

    def __init__(self, store: "Store", key: SessionKey) -> None:
        self.store, self._key = store, key
        self._resources = store._resources
        self._db = self._resources.db

    def __repr__(self) -> str:
        return f"Session({self.id!r}, user={self.user_id!r})"

    @property
    def id(self) -> str:
        """The session's id, which is unique among its user's sessions."""
        return self._key.name

    @property
    def user_id(self) -> str | None:
        """The id of the session's user, or None if it belongs to the app."""
        return self._key.scope.user or None

    @property
    def state(self) -> State:
        """JSON values by key that belong to this session."""
        return State(self._db, self._key.scope, self._key)

    @property
    def artifacts(self) -> Artifacts:
        """Versioned files that belong to this session."""
        return Artifacts(self._resources.blobs, self._key.scope, self._key.head or self._key)

    @property
    def context(self) -> SessionContext:
        """The requests that were sent for this session, and the next one for your own loop."""
        return SessionContext(self._resources, self._key)

    @property
    def runs(self) -> Runs:
        """The runs of this session: one for each turn that an agent took or will take."""
        return Runs(self._resources, self._key.scope, self._key)

    @property
    def revision(self) -> int:
        """The position of the last message: their count, unless some were popped or cleared."""
        return info.revision if (info := self.info()) else 0

    @property
    def usage(self) -> Usage:
        """The tokens of every model call made for this session."""
        return info.usage if (info := self.info()) else Usage()

    @property
    def metadata(self) -> dict[str, Json]:
        """A copy of your own data about the session. Change it with `update_metadata`."""
        return info.metadata if (info := self.info()) else {}

    def info(self) -> SessionInfo | None:
        """The session's revision, times, usage and metadata, or None before its first write."""
        with self._db.read() as tx:
            head = heads.find(tx, self._key)
            return None if head is None else heads.describe(head, heads.read_metadata(tx, head))

    def append(
        self,
        *messages: Message,
        expected_revision: int | None = None,
        command_id: str | None = None,
    ) -> int:
        """Store all the messages or none, and return the new revision.

        With `expected_revision`, raise `ConflictError` if someone else has written since.
        Repeating a `command_id` stores nothing, and returns what the first call did.
        """
        receipt = None
        if command_id is not None:
            receipt = AppendReceipt(self._key, check_id(command_id, "command id"), messages)
        with self._db.write() as tx:
            if receipt and (revision := receipt.find(tx, heads.lock(tx, self._key))):
                return revision
            head = self._lock(tx, expected_revision)
            if messages:
                log.append(tx, head, [encode_message(message, tx.now) for message in messages])
                heads.save(tx, head)
                unsettled.adopt(self._resources.runtime, tx, head, messages)
                if receipt:
                    receipt.save(tx, head)
            return head.revision

    def messages(self, last: int | None = None) -> list[Message]:
        """The conversation, oldest first: all of it, or its `last` messages."""
        return [entry.message for entry in self.entries(last)]

    def entries(self, last: int | None = None, *, before: int | None = None) -> list[Entry]:
        """Like `messages`, with each one's `.position`. `before` a position pages backwards."""
        upto = None if before is None else check_count(before, "before", 1) - 1
        count = None if last is None else check_count(last, "last")
        with self._db.read() as tx:
            head = heads.find(tx, self._key)
            return [] if head is None else log.read_last(tx, head, count, upto)

    def pop(self, *, expected_revision: int | None = None) -> Message | None:
        """Take back the last message, and return it. It is hidden, not erased.

        If an unfinished run wrote it, that run is cancelled.
        """
        with self._db.write() as tx:
            head = self._lock(tx, expected_revision)
            if not (last := log.read_last(tx, head, 1)):
                return None
            decisions.cancel_author(self._resources.runtime, tx, head, last[0])
            self._set_pins(tx, head, set(head.pinned) - {last[0].position})
            log.retract(tx, head, last[0].position - 1)
            heads.save(tx, head)
            return last[0].message

    def pin(self, position: int, pinned: bool = True) -> None:
        """Keep the message at `position` in every request, or stop doing so."""
        check_count(position, "position", 1)
        with self._db.write() as tx:
            head = self._lock(tx, None)
            if not pinned:
                self._set_pins(tx, head, set(head.pinned) - {position})
            elif log.stands(tx, head, position):
                self._set_pins(tx, head, {*head.pinned, position})
            else:
                raise InvalidInputError(f"{self.id!r} has no message at position {position}.")

    def fork(self, id: str | None = None, at: int | None = None) -> "Session":
        """A new session that starts with this one's first `at` messages, or with all of them.

        No message is copied. The fork also gets the metadata, state and artifacts, and the
        calls whose outcome is unknown.
        """
        name = session_name(id)
        with self._db.write() as tx:
            forks.lock_family(tx, self._key.scope)
            source = heads.lock(tx, self._key)
            position = source.revision if at is None else check_count(at, "at")
            head = forks.fork(tx, source, name, position)
            state.copy_values(tx, self._key.scope, source.id, head.id)
            share_with_fork(tx, source, head)
            unsettled.carry(self._resources.runtime, tx, head, unsettled.of_session(tx, source))
        return Session(self.store, SessionKey(self._key.scope, name))

    def update_metadata(self, values: dict[str, Json]) -> None:
        """Merge `values` into the metadata. A value of None removes its key."""
        changes = msgspec.json.decode(encode_metadata(values))
        with self._db.write() as tx:
            head = heads.lock(tx, self._key)
            merged = heads.read_metadata(tx, head) | changes
            kept = {key: value for key, value in merged.items() if changes.get(key, 0) is not None}
            heads.write_metadata(tx, head, encode_metadata(kept))

    def set_private(self, private: bool = True) -> None:
        """Take the session's turns out of what other sessions recall, or put them back."""
        with self._db.write() as tx:
            heads.update(tx, heads.lock(tx, self._key), private=int(private))

    def status(self) -> SessionStatus:
        """Whether a run is under way, and which calls wait for a decision."""
        with self._db.read() as tx:
            head = heads.find(tx, self._key)
            return SessionStatus() if head is None else overview.status(tx, head)

    def events(self, after: int = 0) -> list[Event]:
        """The audit events after a sequence number."""
        with self._db.read() as tx:
            head = heads.find(tx, self._key)
            return [] if head is None else audit.read(tx, head, check_count(after, "after"))

    def verify_audit(self, expected_head: str | None = None) -> AuditReport:
        """Look for edits and gaps. Pass the `head` of an earlier report to find a cut tail too."""
        with self._db.read() as tx:
            head = self._existing(tx)
        return audit.verify(self._db, head, self._resources.runtime.audit_key, expected_head)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the session, with its state and artifacts, to a file that `load_session` reads."""
        from threadkeep.store.transfer.session_files import save_session

        save_session(self._resources, self._key, path)

    def archive(self) -> None:
        """Hide the session from listings and refuse new messages. Its history stays."""
        with self._db.write() as tx:
            heads.update(tx, self._existing(tx, lock=True), archived=1)

    def unarchive(self) -> None:
        """Show an archived session in listings again, and let it take new messages."""
        with self._db.write() as tx:
            heads.update(tx, self._existing(tx, lock=True), archived=0)

    def clear(self) -> None:
        """Erase the session's messages, and keep the rest. Refused while a run is unfinished."""
        from threadkeep.store.erasure import clear_session

        clear_session(self._resources, self._key)

    def delete(self) -> bool:
        """Erase the session with its state, artifacts and runs, and say whether it existed.

        Its forks keep the messages that they share with it.
        """
        from threadkeep.store.erasure import delete_session

        return delete_session(self._resources, self._key)

    def _lock(self, tx: Tx, expected_revision: int | None) -> Head:
        head = heads.lock(tx, self._key)
        head.check_writable()
        log.check_revision(head, expected_revision)
        return head

    def _existing(self, tx: Tx, lock: bool = False) -> Head:
        if (head := heads.find(tx, self._key, lock=lock)) is None:
            raise NotFoundError(f"There is no session {self.id!r}. Check its id and its user.")
        return head

    @staticmethod
    def _set_pins(tx: Tx, head: Head, pins: set[int]) -> None:
        limits.check("The session", len(pins), limits.PINS_PER_SESSION, "pinned messages")
        heads.update(tx, head, pins=msgspec.json.encode(sorted(pins)))

    ainfo = awaitable(info)
    aappend = awaitable(append)
    amessages = awaitable(messages)
    aentries = awaitable(entries)
    apop = awaitable(pop)
    apin = awaitable(pin)
    afork = awaitable(fork)
    aupdate_metadata = awaitable(update_metadata)
    aset_private = awaitable(set_private)
    astatus = awaitable(status)
    aevents = awaitable(events)
    averify_audit = awaitable(verify_audit)
    asave = awaitable(save)
    aarchive = awaitable(archive)
    aunarchive = awaitable(unarchive)
    aclear = awaitable(clear)
    adelete = awaitable(delete)
