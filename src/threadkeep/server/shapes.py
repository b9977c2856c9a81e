"""The library's records as a caller may see them: without the server's paths and internals."""

import hashlib
import re
from collections.abc import Callable, Iterable
from datetime import datetime
from pathlib import PureWindowsPath
from typing import Generic, TypeVar

from msgspec import Struct, json
from msgspec.structs import replace
from pydantic_core import to_jsonable_python

from threadkeep.errors import ContextBudgetError
from threadkeep.hits import Hit, Hits
from threadkeep.knowledge import Document
from threadkeep.messages import Message, Opaque, Part, Role, Thinking, ToolResult
from threadkeep.models.base import Citable
from threadkeep.pages import Page
from threadkeep.runs.actions import PendingAction
from threadkeep.runs.overview import RunInfo
from threadkeep.runs.records import RunState
from threadkeep.server.access import Caller
from threadkeep.server.problems import code_of
from threadkeep.store.replies import Reply
from threadkeep.usage import Usage
from threadkeep.values import Json

T = TypeVar("T")
S = TypeVar("S")

_PATH = re.compile(r"/|file:|[A-Za-z]:[/\\]|\\\\")
STAND_IN = "~file-"
_RUN_FAILED = "The run failed. An admin can see why."
_TOO_LONG = "The message is too long for this agent. Shorten it, or add it as a document."


class Listing(Struct, Generic[T], frozen=True):
    """One page. If `next` is not null, pass it as `after` to get the following one."""

    items: list[T]
    next: str | None


class Found(Struct, frozen=True):
    """The hits of a search, best first. `degraded` says why it could use only keywords."""

    hits: list[Hit]
    scanned: int
    degraded: str | None


class Citation(Struct, frozen=True):
    """A recalled item, which the text cites as `[number]`. `source` is a short label for it."""

    number: int
    source: str
    hit: Hit


class ChatReply(Struct, frozen=True):
    """How a turn ended, or why it waits. `text` is the answer if `state` is "succeeded"."""

    text: str
    state: RunState
    run_id: str
    session_id: str
    citations: list[Citation]
    grounded: bool
    pending: list[PendingAction]
    usage: Usage
    error: str | None
    output: Json


class ChatMessage(Struct, frozen=True):
    """A message. `model_call` says that its context can be asked for by its `position`."""

    position: int | None
    role: Role
    text: str
    parts: list[Part]
    name: str | None
    at: datetime | None
    metadata: dict[str, Json]
    model_call: bool
    citations: list[Citation]
    run_id: str | None = None
    stopped: RunInfo | None = None
    """On the last message of a run that ended without an answer: that run."""


def listing(page: Page[T]) -> Listing[T]:
    return Listing(list(page), page.next)


def listing_as(page: Page[S], show: Callable[[S], T]) -> Listing[T]:
    return Listing([show(item) for item in page], page.next)


def hit(found: Hit, caller: Caller) -> Hit:
    """A file's id is its path. A user sees only the name of a shared one."""
    name = found.document_id
    if name and not caller.admin and _PATH.match(name):
        name = PureWindowsPath(name).name
    return replace(found, document_id=name, source_uri=_address(found.source_uri))


def found(hits: Hits, caller: Caller) -> Found:
    degraded = hits.degraded
    if degraded and not caller.admin:
        degraded = "Some items could be found only by keyword."
    return Found([hit(each, caller) for each in hits], hits.scanned, degraded)


def document_id(id: str, caller: Caller) -> str:
    """A user gets a stand-in for the id of a file that the host added, which is its path."""
    if caller.admin or not _PATH.match(id):
        return id
    return f"{STAND_IN}{hashlib.sha256(id.encode()).hexdigest()[:12]}/{PureWindowsPath(id).name}"


def document(stored: Document, caller: Caller) -> Document:
    id = document_id(stored.id, caller)
    return replace(stored, id=id, source_uri=_address(stored.source_uri))


def run(info: RunInfo, caller: Caller) -> RunInfo:
    if caller.admin or not info.error:
        return info
    return replace(info, error=_RUN_FAILED, note=_RUN_FAILED)


def citations(cited: Iterable[Citable], caller: Caller) -> list[Citation]:
    shown = {citable.number: hit(citable.hit, caller) for citable in cited}
    return [Citation(number, each.source, each) for number, each in shown.items()]


def reply(stored: Reply, session_id: str, caller: Caller) -> ChatReply:
    failure = _TOO_LONG if stored.error == ContextBudgetError.__name__ else _RUN_FAILED
    return ChatReply(
        failure if stored.state == "failed" and not caller.admin else stored.text,
        stored.state,
        stored.run_id,
        session_id,
        citations(stored.citations, caller),
        stored.grounded,
        stored.pending,
        stored.usage,
        stored.error and code_of(stored.error),
        to_jsonable_python(stored.output, fallback=str),
    )


def visible(stored: Message, caller: Caller) -> Message:
    """A user gets no thinking or provider's data, nor a tool's error, which may name paths."""
    if caller.admin:
        return stored
    parts: list[Part] = []
    for part in stored.parts:
        if isinstance(part, ToolResult) and part.is_error:
            part = replace(part, content="The call failed, or was denied.")
        if not isinstance(part, Thinking | Opaque):
            parts.append(replace(part, extra=None))
    return stored.with_parts(parts)


def readable(stored: Message, caller: Caller) -> str:
    """The text of a message in which a caller may search: no more than they can read."""
    if stored.role == "system" and not caller.admin:
        return ""
    shown = visible(stored, caller)
    calls = [f"{call.name} {json.encode(call.arguments).decode()}" for call in shown.tool_calls]
    return "\n".join([shown.text, *calls])


def message(
    stored: Message,
    caller: Caller,
    position: int | None = None,
    model_call: bool = False,
    cited: Iterable[Citable] = (),
) -> ChatMessage:
    stored = visible(stored, caller)
    return ChatMessage(
        position,
        stored.role,
        stored.text,
        list(stored.parts),
        stored.name,
        stored.at,
        stored.metadata or {},
        model_call,
        citations(cited, caller),
    )


def _address(uri: str | None) -> str | None:
    return None if uri is None or _PATH.match(uri) else uri
