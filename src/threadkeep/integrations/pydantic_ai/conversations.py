"""pydantic-ai's conversation store, on a session per conversation."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial

import msgspec
from pydantic import ConfigDict, TypeAdapter
from pydantic_ai import conversation_store as base
from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationDetails,
    ConversationEntry,
    ConversationRecord,
)
from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter, ModelRequest

from threadkeep.aio import awaitable
from threadkeep.arguments import checked
from threadkeep.errors import ConflictError, SessionArchivedError
from threadkeep.framework_state import trees
from threadkeep.integrations.owners import view_of
from threadkeep.integrations.pydantic_ai.prompts import users_parts
from threadkeep.messages import Message, Role
from threadkeep.scope import SessionKey, check_id
from threadkeep.sessions.formats.carried import Carrier, unload
from threadkeep.store import erasure
from threadkeep.store.app import Store
from threadkeep.values import Json, to_micros

_FORMAT = "pydantic-ai"
_RECORD = TypeAdapter(ConversationRecord)
_DETAILS = TypeAdapter(dict[str, Json], config=ConfigDict(ser_json_bytes="base64"))


class ConversationStore(base.ConversationStore):
    """The conversations of `user`. Each is the session with its id.

    pydantic-ai does not tell a store whose run it saves, so `user` must be given. With None the
    conversations are nobody's: no user recalls them, and no user's erasure reaches them.
    pydantic-ai's `scope` labels conversations within those. `delete` erases a conversation's
    messages, except those that a fork shares.
    """

    @checked
    def __init__(self, store: Store, *, user: str | None) -> None:
        self._scope = view_of(store, user).scope
        self._resources, self._db = store._resources, store._resources.db

    @awaitable
    def read_record(self, conversation_id: str) -> ConversationRecord | None:
        tree = trees.read(self._db, self._key(conversation_id))
        return _record(tree) if tree else None

    @awaitable
    def read_records(
        self, *, scope: str | None = None, limit: int | None = None
    ) -> Sequence[ConversationRecord]:
        return [_record(tree) for tree in trees.newest(self._db, self._scope, _label(scope), limit)]

    @awaitable
    def write_record(
        self,
        record: ConversationRecord,
        *,
        new_entries: Sequence[ConversationEntry] = (),
        expected_revision: str | None,
    ) -> None:
        tree = trees.Tree(
            check_id(record.revision, "revision"),
            _label(record.scope),
            to_micros(record.updated_at),
            _RECORD.dump_json(record, exclude={"title", "metadata"}),
            _DETAILS.dump_json({"title": record.title, "metadata": record.metadata}),
        )
        messages = [entry.message for entry in new_entries]
        items = ModelMessagesTypeAdapter.dump_python(messages, mode="json")
        key = self._key(record.conversation_id)
        approvals = cache(partial(self._approvals, key))
        nodes = [
            trees.Node(entry.id, entry.parent_id, _carry(entry.message, item, approvals))
            for entry, item in zip(new_entries, items, strict=True)
        ]
        with _conflicts(key):
            trees.write(self._db, key, tree, nodes, record.head_id, expected_revision)

    @awaitable
    def write_details(
        self,
        conversation_id: str,
        details: ConversationDetails,
        *,
        expected_revision: str,
        expected: ConversationDetails | None = None,
    ) -> ConversationRecord:
        key = self._key(conversation_id)
        changes = _DETAILS.dump_python(dict(details), mode="json")
        required = _DETAILS.dump_python(dict(expected or {}), mode="json")

        def change(stored: bytes) -> bytes:
            fields = msgspec.json.decode(stored)
            if fields | required != fields:
                raise ConflictError(f"The details of {conversation_id!r} have changed.")
            return msgspec.json.encode(fields | changes)

        with _conflicts(key):
            return _record(trees.change_details(self._db, key, expected_revision, change))

    @awaitable
    def delete_record(self, conversation_id: str, *, expected_revision: str) -> None:
        key = self._key(conversation_id)
        with _conflicts(key):
            erasure.delete_session(
                self._resources,
                key,
                check=lambda tx, head: trees.check_revision(tx, head, expected_revision),
            )

    @awaitable
    def read_history(
        self, head_id: str | None, *, limit: int | None = None
    ) -> list[ConversationEntry]:
        return [] if head_id is None else self._history(head_id, limit)

    async def read_entry(self, entry_id: str) -> ConversationEntry:
        return (await self.read_history(entry_id, limit=1))[0]

    def _history(self, head_id: str, limit: int | None) -> list[ConversationEntry]:
        path = trees.read_path(self._db, self._scope, check_id(head_id, "entry id"), limit)
        items = unload(path.messages, _FORMAT, lambda _: ())
        messages = ModelMessagesTypeAdapter.validate_python(items)
        return [
            ConversationEntry(id=str(id), parent_id=parent, message=message)
            for parent, id, message in zip(path.names, path.names[1:], messages, strict=False)
        ]

    def _approvals(self, key: SessionKey) -> set[str]:
        """The calls that the stored conversation has paused to have approved."""
        tree = trees.read(self._db, key)
        paused = _record(tree).deferred_tool_requests if tree else None
        return {call.tool_call_id for call in paused.approvals} if paused else set()

    def _key(self, conversation_id: str) -> SessionKey:
        return SessionKey(self._scope, check_id(conversation_id, "conversation id"))


@contextmanager
def _conflicts(key: SessionKey) -> Iterator[None]:
    try:
        yield
    except SessionArchivedError:
        raise  # pydantic-ai retries a conflict, and this one would never end.
    except ConflictError as error:
        raise ConversationConflict(key.name) from error


def _label(scope: str | None) -> bytes | None:
    return None if scope is None else check_id(f"={scope}", "scope").encode()


def _record(tree: trees.Tree) -> ConversationRecord:
    record, details = _RECORD.validate_json(tree.record), msgspec.json.decode(tree.details)
    record.title, record.metadata = details["title"], details["metadata"]
    return record


def _carry(message: ModelMessage, item: Json, approvals: Callable[[], set[str]]) -> Message:
    """The parts of the message's role move into it. The others stay in the item."""
    role: Role = "assistant"
    said = users_parts(message, approvals) if isinstance(message, ModelRequest) else []
    if isinstance(message, ModelRequest):
        has_results = any(part.get("tool_name") for part in item["parts"])
        role = "user" if said else "tool" if has_results else "system"
    carrier = Carrier(_FORMAT, item)
    for number, part in enumerate(item["parts"]):
        kind, call = part["part_kind"], (part.get("tool_name"), part.get("tool_call_id"))
        if number in said or (kind, role) == ("text", "assistant") or role == "system":
            carrier.content("parts", number, "content")
        elif kind == "tool-call":
            carrier.call(*call, "parts", number, "args")
        elif role == "tool" and call[0]:
            failed = part.get("outcome") != "success"
            carrier.result(*call, "parts", number, "content", is_error=failed)
    return carrier.message(role, at=message.timestamp)
