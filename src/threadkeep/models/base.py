"""What the agent sends to a model, and what it gets back."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Literal, Protocol, runtime_checkable

from msgspec import Struct
from msgspec.structs import astuple, force_setattr

from threadkeep import aio
from threadkeep.arguments import check_fields, checked
from threadkeep.errors import InvalidInputError
from threadkeep.hits import Hit
from threadkeep.messages import Message
from threadkeep.threads import block_on
from threadkeep.usage import Usage
from threadkeep.values import Json


class ToolSpec(Struct, frozen=True):
    """A tool as a model sees it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Json]


class Citable(Struct, frozen=True):
    """A recalled item that the request quotes, and that an answer cites as `[number]`."""

    number: int
    hit: Hit
    older: tuple[int, ...] = ()
    """The numbers of the items that it may replace."""


class ModelRequest(Struct, frozen=True, kw_only=True):
    """One call to a model. Recalled items are already in the text of `messages`.

    Each tool call is followed directly by its results, one `tool` message each, in call order.
    """

    instructions: str = ""
    messages: Sequence[Message] = ()
    tools: Sequence[ToolSpec] = ()
    output_schema: dict[str, Json] | None = None
    max_output_tokens: int | None = None
    evidence: Sequence[Citable] = ()
    """The recalled items that bear on the latest message, best first."""
    question: str = ""
    """The user's latest words, without the recalled items that were sent with them."""
    cache: bool = True
    """Whether later requests are likely to extend this one, so that caching it pays."""
    settings: dict[str, Json] | None = None
    """What a client of the server asks for, by pydantic-ai's names: `temperature`, `top_p`, `seed`,
    `stop_sequences`, and in `tool_choice` the tools of which one must be called."""


class ModelResponse(Struct, frozen=True):
    """The assistant's message. `usage` is None if the model did not report any."""

    message: Message
    usage: Usage | None = None
    truncated: bool = False
    """Whether the model stopped because it ran out of room for output."""

    def __post_init__(self) -> None:
        check_fields(self)
        """A model may be anyone's, and what it returns is stored."""
        if not isinstance(self.message, Message) or self.message.role != "assistant":
            raise InvalidInputError("A response must be a Message with the role 'assistant'.")
        if self.usage is not None and not (
            isinstance(self.usage, Usage)
            and all(type(count) is int and count >= 0 for count in astuple(self.usage))
        ):
            raise InvalidInputError(f"usage must be a Usage of whole numbers, not {self.usage!r}.")
        force_setattr(self, "truncated", bool(self.truncated))


class Delta(Struct, frozen=True):
    """A piece of a response that is still being written."""

    kind: Literal["text", "thinking"]
    text: str


@runtime_checkable
class Model(Protocol):
    """The protocol of a language model: implement it to give an `Agent` one of your own.

    `respond` may block, and then gets a thread. As an `async def`, it waits without one.
    """

    @property
    def name(self) -> str:
        """Such as `anthropic:claude-haiku-5-5`."""

    def respond(
        self, request: ModelRequest, on_delta: Callable[[Delta], None] | None = None
    ) -> ModelResponse | Awaitable[ModelResponse]:
        """Answer, or raise `ModelError`. If `on_delta` is given, stream pieces to it meanwhile."""


@checked
class BuiltinModel(ABC):
    """A model of the library's own, written once for blocking and async callers."""

    @abstractmethod
    async def _respond(
        self, request: ModelRequest, on_delta: Callable[[Delta], None] | None
    ) -> ModelResponse: ...

    def respond(
        self, request: ModelRequest, on_delta: Callable[[Delta], None] | None = None
    ) -> ModelResponse:
        """Answer, or raise `ModelError`. If `on_delta` is given, stream pieces to it meanwhile."""
        return block_on(self._respond(request, on_delta))

    async def arespond(
        self, request: ModelRequest, on_delta: Callable[[Delta], None] | None = None
    ) -> ModelResponse:
        """The async form of `respond`. It calls `on_delta` on another thread."""
        return await aio.run_async(partial(self._respond, request, on_delta))


async def ask(
    model: Model, request: ModelRequest, on_delta: Callable[[Delta], None] | None = None
) -> ModelResponse:
    """Call any model from a job. Only a `respond` that blocks holds a thread meanwhile."""
    unchanged = getattr(model.respond, "__func__", None) is BuiltinModel.respond
    if unchanged and isinstance(model, BuiltinModel):
        return await model._respond(request, on_delta)
    return await aio.call(model.respond, request, on_delta)
