"""Makes a request a turn: of the session that it continues, of a fork of that, or of a new one."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from threadkeep.agent.agent import Agent
from threadkeep.agent.events import Emit
from threadkeep.agent.runner import Background
from threadkeep.db import Tx
from threadkeep.errors import (
    CommandConflictError,
    ConflictError,
    SessionArchivedError,
    SessionPausedError,
)
from threadkeep.memory.forgetting import edits
from threadkeep.messages import Message
from threadkeep.runs import records
from threadkeep.runs.commands import Command
from threadkeep.runs.ledger import load_run
from threadkeep.runs.records import Choices, Run
from threadkeep.scope import SessionKey, session_name
from threadkeep.server.completions.request import as_message
from threadkeep.sessions import fingerprints, forks, heads, log, openings
from threadkeep.sessions.alignment import Alignment, align, fork_name, likely_sessions, regeneration
from threadkeep.sessions.fingerprints import Conversation, Fingerprint, Sent, text_of
from threadkeep.sessions.heads import Head
from threadkeep.store.runs import RunHandle
from threadkeep.store.session import Session
from threadkeep.store.user import User
from threadkeep.values import to_micros

_RETRY_MICROS = 3600 * 10**6
"""For how long after its answer the same request can still be a retry."""
_ATTEMPTS = 4


@dataclass(frozen=True)
class Started:
    """The run that answers a request. It is `fresh` if it has only just been made."""

    handle: RunHandle
    session_id: str
    mark: Fingerprint
    fresh: bool


@dataclass(frozen=True)
class Busy:
    """A run that must end before the request can go on in its session."""

    run_id: str


@dataclass
class TurnRequest:
    """One request. `key` is its idempotency key, and `retried` says that it is a retry."""

    user: User
    agent: Agent
    conversation: Conversation
    choices: Choices
    key: str | None
    retried: bool
    by_admin: bool

    def __post_init__(self) -> None:
        conversation, last = self.conversation, self.conversation.last
        self._db = self.user.store._resources.db
        self._edits: list[Callable[[Tx], None]] = []
        if last > 1:  # Most often where the request before this one ended.
            conversation.history(last - 2)
        self._said, self._history = conversation.said(last), conversation.history(last)
        self._settings = conversation.digest(self.agent.name, self.choices)
        self._key = None if self.key is None else conversation.digest(self.key)
        self.identity = self._key or conversation.digest(self._history, self._settings)
        """The same for a request and its retries."""

    def start(self, on_event: Emit, delivered: Collection[Fingerprint]) -> Started | Busy:
        """`delivered` has the requests that are not yet stored as delivered."""
        for attempt in range(1, _ATTEMPTS + 1):
            with self._db.read() as tx:
                step = self._decide(tx, delivered, named_by_key=attempt < _ATTEMPTS)
            try:
                self._apply_edits()
                return step if isinstance(step, Busy) else step(on_event)
            except ConflictError as error:  # Someone else has written meanwhile.
                if attempt == _ATTEMPTS or isinstance(
                    error, SessionPausedError | SessionArchivedError
                ):
                    raise
        raise AssertionError

    def _decide(
        self, tx: Tx, delivered: Collection[Fingerprint], named_by_key: bool
    ) -> Callable[[Emit], Started] | Busy:
        conversation = self.conversation
        for mark, head in self._same_requests(tx):
            run = load_run(tx, head.row_id(mark.run or 0))[1]
            was_delivered = bool(mark.delivered) or mark in delivered
            if self._key is None and _came_to_nothing(run, mark, head):
                stored = Alignment(head, head.revision, len(conversation.messages), True)
                return partial(self._submit, head.name or "", head.revision, stored)
            if self._key is not None or self._is_retry(run, was_delivered, tx.now):
                return partial(self._resume, head.name or "", run.id, mark)

        # With a key, two servers that get the same request make the same session, so one fails.
        new_name = self._key[:24] if self._key and named_by_key else session_name(None)
        if conversation.name is not None:
            new_name = fork_name(conversation.name, new_name[:12])
        if (found := self._place(tx) or self._named_session(tx)) is None:
            taken = conversation.name and heads.find(
                tx, SessionKey(self.user.scope, conversation.name)
            )
            name = new_name if taken else conversation.name or new_name
            return partial(self._submit, name, 0, None)

        head, unstored = found.head, conversation.messages[found.count :]
        if undone := edits.taken_back(tx, head, found.position):
            self._edits.append(lambda tx: edits.restore(tx, head, found.position, undone))
        if replaced := openings.restarted(tx, conversation, found):
            text = text_of(conversation.messages[0])
            self._edits.append(
                lambda tx: edits.hide_replaced(tx, head, replaced, found.anchor, text)
            )
        current = _current_run(tx, head)
        has_reply = bool(unstored) and unstored[0]["role"] == "assistant"
        if self._answers(current, found):
            # What the client has as the last reply is the run's question, which is no message.
            stored = Alignment(head, head.revision, conversation.last, True)
            return partial(self._submit, head.name or "", head.revision, stored)
        can_follow = current is None or (bool(unstored) and not has_reply and not current.paused)
        if head.archived or not (found.at_end and can_follow):
            return partial(self._submit_in_fork, new_name, found)
        if current and not current.overdue(tx.now):
            return Busy(current.public_id)
        return partial(self._submit, head.name or "", head.revision, found)

    def _answers(self, run: Run | None, found: Alignment) -> bool:
        """Whether the request adds only its last message to a run that is paused."""
        unstored = self.conversation.messages[found.count : -1]
        only_reply = [message["role"] for message in unstored] in ([], ["assistant"])
        waits = run is not None and run.paused and found.anchor >= run.first
        return waits and only_reply and found.count <= self.conversation.last

    def _place(self, tx: Tx) -> Alignment | None:
        """Where the conversation is stored, if anywhere."""
        conversation = self.conversation
        if not conversation.last:
            return self._same_lone_message(tx)
        found = align(tx, conversation)
        if found and found.count == conversation.last:
            return found
        # Each regeneration goes on from the one before, whose tools may have done more.
        if (newest := fingerprints.find_newest(tx, conversation)) is None:
            return found or openings.changed(tx, conversation)
        if found and self._answers(_current_run(tx, found.head), found):
            return found
        mark, head = newest
        if conversation.name is None and (
            before := openings.before_first_request(tx, head, conversation)
        ):
            return self._same_opening(tx, mark, head) or before
        return regeneration(tx, head, mark, conversation.messages) or found

    def _same_lone_message(self, tx: Tx) -> Alignment | None:
        if self._key or not (newest := fingerprints.find_newest(tx, self.conversation)):
            return None
        mark, head = newest
        # In a named session a message may come alone and not be the first.
        first = [entry.position for entry in openings.first_entries(tx, head, 1)]
        is_first = mark.position in first or not mark.earlier
        return self._same_opening(tx, mark, head) if is_first else None

    def _same_opening(self, tx: Tx, mark: Fingerprint, head: Head) -> Alignment | None:
        """A first message that has just been answered, and led to nothing more, is regenerated.

        It could also be a new conversation, but only this way is no side effect repeated.
        """
        if self._key or not fingerprints.is_last_request(tx, mark, head):
            return None
        if (found := regeneration(tx, head, mark, self.conversation.messages)) is None:
            return None
        kept = log.standing(log.read(tx, head, mark.position - 1, found.position))
        if (at := kept[-1].message.at) is None or tx.now - to_micros(at) >= _RETRY_MICROS:
            return None
        tools = self.agent._spec.tools
        calls = [tools.get(call.name) for entry in kept for call in entry.message.tool_calls]
        if calls and all(tool and tool.repeatable for tool in calls):  # Look things up afresh.
            return replace(found, position=mark.position, at_end=False)
        return found

    def _apply_edits(self) -> None:
        """Recall follows the user back to a message that they had corrected, or on from one."""
        changes, self._edits = self._edits, []
        for change in changes:
            with self._db.write() as tx:
                change(tx)

    def _same_requests(self, tx: Tx) -> list[tuple[Fingerprint, Head]]:
        scope = self.user.scope
        if self._key is None:
            return fingerprints.find_request(tx, scope, self._said, self._history, self._settings)
        found = fingerprints.find(tx, scope, self._key)
        if any(
            (mark.history, mark.settings) != (self._history, self._settings) for mark, _ in found
        ):
            raise CommandConflictError(
                "This Idempotency-Key was already used with another request. Give each its own."
            )
        return found

    def _is_retry(self, run: Run, delivered: bool, now: int) -> bool:
        """A client that has had the answer and asks again wants another, unless it says not."""
        recent = run.finished_at is None or now - run.finished_at < _RETRY_MICROS
        return recent and (self.retried or not delivered)

    def _named_session(self, tx: Tx) -> Alignment | None:
        """A client that names its session may send only what is new, for the branch it saw last."""
        name, sent = self.conversation.name, self.conversation.messages
        if name is None or not (branches := likely_sessions(tx, self.conversation)):
            return None
        head = branches[0]
        if head.revision > head.floor and any(each["role"] == "assistant" for each in sent):
            return None
        for branch in branches:
            if branch is head or branch.name == name:
                branch.check_writable()
        return Alignment(head, head.revision, 0, True, head.revision)

    def _resume(self, name: str, run_id: int, mark: Fingerprint, on_event: Emit) -> Started:
        background = Background(self.agent._spec, self._session(name), on_event)
        return Started(background.resume(run_id), name, mark, False)

    def _submit_in_fork(self, name: str, found: Alignment, on_event: Emit) -> Started:
        """The session keeps its own ending, as a branch."""
        command = self._command(found)  # A mistake in it is refused before anything is stored.
        if found.answered:
            # It takes that ending back, and so never recalls what was edited away.
            new = next(iter(command.earlier), command.message)
            if new is not None and new.role == "user" and not found.ambiguous:
                with self._db.write() as tx:
                    edits.hide_corrected(tx, found.head, found.position, new.text)
            fork = self._session(found.head.name or "").fork(name)
            with self._db.write() as tx:
                head = heads.lock(tx, fork._key)
                if head.revision > found.position:
                    log.retract(tx, head, found.position)
                    heads.save(tx, head)
        else:  # Another conversation with the same opening, such as a prompt's examples.
            with self._db.write() as tx:
                forks.lock_family(tx, self.user.scope)
                source = heads.lock(
                    tx, SessionKey(self.user.scope, found.head.name or "", head=found.head.id)
                )
                head = forks.fork(tx, source, name, found.position)
        return self._submit(name, head.revision, found, on_event, command)

    def _submit(
        self,
        name: str,
        revision: int,
        found: Alignment | None,
        on_event: Emit,
        command: Command | None = None,
    ) -> Started:
        command, saved = command or self._command(found), list[Fingerprint]()

        def save_fingerprints(tx: Tx, head: Head, run: Run) -> None:
            saved[:] = self._fingerprints(head, run, found)
            fingerprints.save(tx, saved)

        command = replace(command, expected_revision=revision, also=[save_fingerprints])
        handle = Background(self.agent._spec, self._session(name), on_event).submit(command, True)
        return Started(handle, name, saved[-1], saved[-1].earlier <= 1)

    def _command(self, found: Alignment | None) -> Command:
        new = [*map(self._read, self.conversation.messages[found.count if found else 0 :])]
        message = new.pop() if new else None
        choices = replace(self.choices, continues=message is None or message.role != "user")
        return Command(message, choices=choices, earlier=new)

    def _read(self, sent: Sent) -> Message:
        """A reply in someone's name is a human agent's, which only an admin may add."""
        if sent["role"] == "assistant" and not self.by_admin:
            sent = {field: value for field, value in sent.items() if field != "name"}
        return as_message(sent)

    def _fingerprints(self, head: Head, run: Run, found: Alignment | None) -> list[Fingerprint]:
        """Those of what is new. The command's own message is not in the log yet."""
        conversation, count = self.conversation, found.count if found else 0
        if run.first:  # It has answered that run's question.
            position, earlier = head.revision, run.last - run.first + 1
        elif found and count > conversation.last:
            position, earlier = found.position, 0
        else:
            position, earlier = head.revision + 1, 1
        start = position - conversation.last
        history = [
            Fingerprint(head.id, start + i, conversation.said(i), conversation.history(i))
            for i in range(count, conversation.last)
            if conversation.messages[i]["role"] != "assistant"
        ]
        request = (self._history, self._settings, run.number, earlier)
        names = filter(None, (self._key, self._said))
        return history + [Fingerprint(head.id, position, said, *request) for said in names]

    def _session(self, name: str) -> Session:
        return self.user.session(name, private=self.conversation.private)


def _current_run(tx: Tx, head: Head) -> Run | None:
    return next(iter(records.open_runs(tx, head)), None)


def _came_to_nothing(run: Run, mark: Fingerprint, head: Head) -> bool:
    """Whether a run ended for good with nothing written, so that another can take its place."""
    outcome = run.details.outcome
    return outcome is not None and not outcome.resumable and head.revision == mark.position
