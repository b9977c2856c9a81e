"""Memory with no agent: stores what was said elsewhere, and gives what a model should be told."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request
from msgspec import Struct
from msgspec.structs import replace
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from threadkeep.messages import Message
from threadkeep.models.base import Citable
from threadkeep.recall.gather import recall_options
from threadkeep.server import shapes
from threadkeep.server.access import Serving, UserId, View, Who, acting_user
from threadkeep.server.completions.request import as_message
from threadkeep.server.parameters import Body, IdempotencyKey
from threadkeep.server.records import RecordRoute
from threadkeep.server.shapes import Citation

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

    @property
    def needs_admin(self) -> bool:
        return self.role in ("system", "developer") or (
            self.role == "assistant" and bool(self.name)
        )

    def read(self) -> Message:
        message = as_message(self.model_dump(exclude={"at", "metadata"}, exclude_unset=True))
        return replace(message, at=self.at, metadata=self.metadata)


class NewMessages(Body):
    messages: Annotated[list[NewMessage], Field(min_length=1, fail_fast=True)]
    expected_revision: int | None = None
    """Refuses them if the session is at another revision."""


class Appended(Struct, frozen=True):
    """`revision` is the position of the last of the messages."""

    revision: int


class RecallRequest(Body):
    message: str
    """What the user has just said."""
    earlier: Annotated[list[NewMessage], Field(fail_fast=True)] | None = None
    """The last few messages before it, in which a follow-up finds its subject."""
    session_id: str | None = None
    """The conversation, if it is stored here. Your request has its messages, so they stay out."""
    window_start: Annotated[int, Field(ge=1)] | None = None
    """The position of the first of them that your request has. Defaults to 1."""
    agent: str | None = None
    """Whose recall options apply. Defaults to the server's first."""


class RecalledBlock(Struct, frozen=True):
    """Put `text` before the message in your request. It is empty if nothing was recalled."""

    text: str
    citations: list[Citation]


@router.post("/memory/recall")
def recall_for_message(
    request: Request, service: Serving, caller: Who, body: RecallRequest, user: UserId = None
) -> RecalledBlock:
    """The profile and what bears on a message, as an agent would be told. Nothing is stored."""
    owner = acting_user(request, service.store, user)
    if (options := recall_options(service.agent(body.agent)._spec.context.recall)) is None:
        caller.require_admin("recall with an agent that does not")
    block = owner.recall(
        body.message,
        earlier=[message.read() for message in body.earlier or ()],
        session=body.session_id,
        window_start=body.window_start or 1,
        options=options,
    )
    cited = (Citable(number, hit) for number, hit in enumerate(block.hits, 1))
    return RecalledBlock(block.text, shapes.citations(cited, caller))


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
    if any(message.needs_admin for message in body.messages):
        caller.require_admin("add a system message, or a reply in someone's name")
    messages = [message.read() for message in body.messages]
    session, expected = view.session(session_id, private=private), body.expected_revision
    return Appended(session.append(*messages, expected_revision=expected, command_id=command_id))
