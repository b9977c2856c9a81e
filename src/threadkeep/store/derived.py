"""For `Memory.forget`: erases what Threadkeep copied outside memory, and finds the rest."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import msgspec

from threadkeep.artifacts import versions as artifacts
from threadkeep.artifacts.blobs import Blob
from threadkeep.context.erasure import without_summary
from threadkeep.errors import NotFoundError, StorageError
from threadkeep.framework_state import erasure as hosted
from threadkeep.messages import Message, decode_message
from threadkeep.scope import Scope
from threadkeep.search.items import said
from threadkeep.sessions import forks, ranges, scans
from threadkeep.sessions.ages import ERASED
from threadkeep.sessions.heads import SPAN, Head
from threadkeep.store import rewrites
from threadkeep.store.resources import Resources
from threadkeep.values import Json

# What a memory tool returned has one of these: ours for any framework, and ADK's own.
_RECALL_MARKS = (b"relevance", b"load_memory")
_OPENING = 200
_OVERLAP = 4_096


class Derived:
    """The summaries, recalled texts, large tool results and checkpoints of a store."""

    def __init__(self, resources: Resources) -> None:
        self._resources, self._db = resources, resources.db

    def erase(self, scope: Scope, entries: set[int], tells: Callable[[str], bool]) -> None:
        """Erase summaries of these entries, and each summary or recalled text that `tells`."""
        with self._db.read() as tx:
            stored = scans.messages_by_id(tx, entries).values()
        # A tool returns only the start of a long turn.
        openings = {said(decode_message(data))[:_OPENING] for data in stored} - {""}

        def goes(text: str) -> bool:
            return text[:_OPENING] in openings or tells(text)

        for head in scans.sessions_of(self._db, scope):
            first, records, messages = self._first_of(head, entries), {}, {}
            for id, data, record in scans.messages_of(self._db, head):
                if record and (mended := without_summary(record, first, tells)):
                    records[id] = mended
                if any(mark in data for mark in _RECALL_MARKS) and (new := _redacted(data, goes)):
                    messages[id] = new
            if records or messages:
                with self._db.write() as tx:
                    forks.lock_family(tx, scope)
                    tx.owe_scrub()
                    rewrites.replace_records(tx, records)
                    rewrites.replace_messages(self._resources, tx, messages)

    def _first_of(self, head: Head, entries: set[int]) -> int:
        """The first position of a session's log that is one of these entries."""
        with self._db.read() as tx:
            spans = forks.chain(tx, head) if entries else []
        return min((id % SPAN for id in entries if ranges.contains(spans, id)), default=SPAN)

    def holding(self, scope: Scope, holds: Callable[[bytes], bool]) -> set[int]:
        """The entries whose large tool result `holds` the words, and position 0 of each session
        whose checkpoints do."""
        found: set[int] = set()
        for head in scans.sessions_of(self._db, scope):
            with self._db.read() as tx:
                results = artifacts.results_of(tx, head)
                if any(map(holds, hosted.stored_values(tx, head))):
                    found.add(head.row_id(0))
            if names := {name for name, blob in results if any(map(holds, self._pieces(blob)))}:
                found.add(head.row_id(0))
                rows = scans.messages_of(self._db, head)
                found.update(id for id, data, _ in rows if names & artifacts.results_named(data))
        return found

    def _pieces(self, blob: Blob) -> Iterator[bytes]:
        """They overlap, so that no words are missed between two of them."""
        tail = b""
        with suppress(NotFoundError):
            for chunk in self._resources.blobs.read(blob):
                yield tail + chunk
                tail = chunk[-_OVERLAP:]


def _redacted(data: bytes, goes: Callable[[str], bool]) -> Message | None:
    """The message without what a memory tool returned of those texts, or None if it has none."""
    with suppress(StorageError, ValueError, RecursionError):
        stored = msgspec.json.decode(data)
        if decode_message(data).tool_results and (new := _without(stored, goes, False)) != stored:
            return decode_message(msgspec.json.encode(new))
    return None


def _without(value: Json, goes: Callable[[str], bool], in_adk_memories: bool) -> Json:
    """Adapters keep a result as JSON, as JSON in a string, and again in their own forms."""
    if isinstance(value, list):
        return [_without(item, goes, in_adk_memories) for item in value]
    if isinstance(value, dict):
        ours = {"kind", "relevance"} <= value.keys()
        if (ours or in_adk_memories) and isinstance(text := value.get("text"), str) and goes(text):
            return {"kind": value["kind"], "text": ERASED} if ours else value | {"text": ERASED}
        return {
            name: _without(item, goes, in_adk_memories or name == "memories")
            for name, item in value.items()
        }
    if isinstance(value, str) and value.startswith(("[{", "{")):
        with suppress(msgspec.DecodeError):
            inner = msgspec.json.decode(value)
            if (new := _without(inner, goes, in_adk_memories)) != inner:
                return msgspec.json.encode(new).decode()
    return value
