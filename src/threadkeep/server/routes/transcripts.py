"""Memory with no agent: stores what was said elsewhere, and gives what a model should be told."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from msgspec import Struct
from msgspec.structs import replace
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from threadkeep.messages import Message
from threadkeep.server.access import Caller, View, Who
from threadkeep.server.completions.request import as_message
from threadkeep.server.parameters import Body, IdempotencyKey
from threadkeep.server.records import RecordRoute

router = APIRouter(prefix="/api", tags=["memory"], route_class=RecordRoute)


class NewMessage(BaseModel):
    """A message as Chat Completions has it, with its `tool_calls` or `tool_call_id`."""

    model_config = ConfigDict(extra="allow", use_attribute_docstrings=True)

    role: Literal["user", "assistant", "tool", "system", "developer"]
    content: str | Annotated[list[dict[str, Any]], Field(fail_fast=True)] | None = None
    name: str | None = None
    """Who said it. A human agent's reply has the role "assistant" and their name."""
    at: AwareDatetime | None = None
    """When it was said. Defaults to now."""
    metadata: dict[str, Any] | None = None

    def read(self, caller: Caller) -> Message:
        if self.role in ("system", "developer") or (self.role == "assistant" and self.name):
            caller.require_admin("add a system message, or a reply in someone's name")
        message = as_message(self.model_dump(exclude={"at", "metadata"}, exclude_unset=True))
        return replace(message, at=self.at, metadata=self.metadata)


class NewMessages(Body):
    messages: Annotated[list[NewMessage], Field(min_length=1, fail_fast=True)]
    expected_revision: int | None = None
    """Refuses them if the session is at another revision."""


class Appended(Struct, frozen=True):
    """`revision` is the position of the last of the messages."""

    revision: int


@router.post("/session/messages")
def append_messages(
    view: View,
    caller: Who,
    session_id: str,
    body: NewMessages,
    private: Annotated[bool, Query(description="Keep it out of what others recall.")] = False,
    command_id: IdempotencyKey = None,
) -> Appended:
    """Store all the messages or none, and call no model. The session is made if it is new."""
    messages = [message.read(caller) for message in body.messages]
    session, expected = view.session(session_id, private=private), body.expected_revision
    return Appended(session.append(*messages, expected_revision=expected, command_id=command_id))
