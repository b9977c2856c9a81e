"""Digests that lead from the messages which a stateless client sends to where they are stored."""

from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import TypeAlias

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from threadkeep.db import Tx, marks
from threadkeep.errors import CommandConflictError
from threadkeep.messages import Message, encode_message
from threadkeep.scope import Scope, SessionKey
from threadkeep.sessions.heads import COLUMNS, Head
from threadkeep.values import Json

Sent: TypeAlias = dict[str, Json]
"""A message as Chat Completions has it."""

_encoder = msgspec.json.Encoder()
_MOST_CANDIDATES = 32
_PARAMETERS = 500


class Fingerprint(Struct, frozen=True):
    """A row of `tk_fingerprints`, which explains the fields."""

    session: int
    position: int
    said: str
    history: str
    settings: str | None = None
    run: int | None = None
    earlier: int = 0
    delivered: int = 0


class Conversation:
    """The `messages` of one request, without its system messages. There is at least one.

    `name` is that of the session, if the client gives one. It and `private` are in each digest.
    """

    def __init__(
        self, scope: Scope, name: str | None, messages: Sequence[Sent], private: bool = False
    ) -> None:
        self.scope, self.name, self.messages, self.private = scope, name, messages, private
        self.last = len(messages) - 1
        # A long history is hashed once, from the nearest prefix that already has been.
        self._prefixes = {0: sha256()}

    def said(self, index: int) -> str:
        """A digest of one message's words."""
        message = self.messages[index]
        return self.digest(message["role"], message.get("tool_call_id"), text_of(message))

    def history(self, index: int) -> str:
        """A digest of the messages up to and with that one, exactly as they were sent."""
        start = next(count for count in range(index + 1, -1, -1) if count in self._prefixes)
        hashed = self._prefixes[index + 1] = self._prefixes[start].copy()
        hashed.update(_encoder.encode_lines(self.messages[start : index + 1]))
        return hashed.hexdigest()[:32]

    def digest(self, *values: object) -> str:
        """A digest that no other user's request has."""
        return _digest(self.scope.user, self.name, self.private, values)


class AppendReceipt:
    """Makes an append with a command id take effect once."""

    def __init__(self, key: SessionKey, command_id: str, messages: Sequence[Message]) -> None:
        self._id, self._said = command_id, _digest(key.scope.user, key.name, command_id)
        self._history = _digest(self._said, [encode_message(message, 0) for message in messages])

    def find(self, tx: Tx, head: Head) -> int | None:
        """The revision that the append led to, if it has been made."""
        sql = "SELECT position, history FROM tk_fingerprints WHERE said = ? AND session = ?"
        if (row := tx.one(sql, (self._said, head.id))) and row[1] != self._history:
            raise CommandConflictError(
                f"The command id {self._id!r} was already used on this session, with other "
                "messages. Give new messages a new id."
            )
        return row[0] if row else None

    def save(self, tx: Tx, head: Head) -> None:
        save(tx, [Fingerprint(head.id, head.revision, self._said, self._history)])


def _digest(*values: object) -> str:
    return sha256(_encoder.encode(values)).hexdigest()[:32]


def text_of(message: Sent) -> str:
    """A message's words, whether its content is a string or a list of parts."""
    content = message.get("content")
    if isinstance(content, list):
        texts = (part.get("text") if isinstance(part, dict) else part for part in content)
        content = "\n".join(text for text in texts if isinstance(text, str))
    return content.strip() if isinstance(content, str) else ""


def files_of(sent: Sent) -> list[object]:
    """The parts of a message that are not text."""
    content = sent.get("content")
    parts = content if isinstance(content, list) else []
    return [p.get(str(p.get("type"))) for p in parts if isinstance(p, dict) and "text" not in p]


_FIELDS = ", ".join(Fingerprint.__struct_fields__)
_FOUND = f"""
    SELECT {_FIELDS}, {COLUMNS} FROM tk_fingerprints CROSS JOIN tk_sessions
    WHERE id = session AND app = ? AND user_id = ? AND position > floor AND said = ?
"""


def find(
    tx: Tx, scope: Scope, said: str, history: str | None = None
) -> list[tuple[Fingerprint, Head]]:
    """Where a message is stored: first in the sessions that have gone on least since."""
    exact = () if history is None else (history,)
    more = f"{'AND history = ?' * len(exact)} ORDER BY revision - position, updated_at DESC"
    return _select(tx, scope, more, said, *exact)


def find_request(
    tx: Tx, scope: Scope, said: str, history: str, settings: str
) -> list[tuple[Fingerprint, Head]]:
    """The sessions whose latest run answers that very request. Undelivered answers come first."""
    more = "AND history = ? AND settings = ? AND run = runs ORDER BY delivered, updated_at DESC"
    return _select(tx, scope, more, said, history, settings)


def find_newest(tx: Tx, conversation: Conversation) -> tuple[Fingerprint, Head] | None:
    """The latest session that was asked to answer those very messages, with whatever settings."""
    last, more = conversation.last, "AND history = ? AND run IS NOT NULL"
    digests = conversation.said(last), conversation.history(last)
    found = _select(tx, conversation.scope, f"{more} ORDER BY id DESC, position DESC", *digests)
    return next(iter(found), None)


def is_last_request(tx: Tx, mark: Fingerprint, head: Head) -> bool:
    """Whether its session has had no turn since, nor an answer to a question."""
    sql = "SELECT 1 FROM tk_fingerprints WHERE session = ? AND position > ? LIMIT 1"
    return mark.run == head.runs and tx.one(sql, (head.id, mark.position)) is None


def _select(tx: Tx, scope: Scope, more: str, *params: str) -> list[tuple[Fingerprint, Head]]:
    rows = tx.all(f"{_FOUND} {more} LIMIT {_MOST_CANDIDATES}", (scope.app, scope.user, *params))
    split = len(Fingerprint.__struct_fields__)
    return [(Fingerprint(*row[:split]), Head(*row[split:])) for row in rows]


def known(tx: Tx, said: Sequence[str]) -> set[tuple[str, str]]:
    """Each stored `said` of these, with its `history`."""
    found: set[tuple[str, str]] = set()
    for start in range(0, len(said), _PARAMETERS):
        some = said[start : start + _PARAMETERS]
        sql = f"SELECT said, history FROM tk_fingerprints WHERE said IN ({marks(some)})"
        found.update((row[0], row[1]) for row in tx.all(sql, some))
    return found


def save(tx: Tx, fingerprints: Iterable[Fingerprint]) -> None:
    tx.many(
        f"INSERT INTO tk_fingerprints ({_FIELDS}) VALUES ({marks(Fingerprint.__struct_fields__)}) "
        "ON CONFLICT (session, position, said) DO UPDATE SET history = excluded.history, "
        "settings = excluded.settings, run = excluded.run, delivered = 0",
        map(astuple, fingerprints),
    )


def mark_delivered(tx: Tx, fingerprints: Iterable[Fingerprint]) -> None:
    tx.many(
        "UPDATE tk_fingerprints SET delivered = 1 "
        "WHERE session = ? AND position = ? AND said = ? AND run = ?",
        sorted((each.session, each.position, each.said, each.run) for each in fingerprints),
    )


def erase(tx: Tx, session: int, upto: int) -> None:
    """Remove those of a session's messages up to a position."""
    tx.run("DELETE FROM tk_fingerprints WHERE session = ? AND position <= ?", (session, upto))
