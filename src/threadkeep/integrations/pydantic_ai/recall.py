"""A capability that shows the model the profile, and what bears on each prompt."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec
from pydantic_ai import CallToolsNode, ModelRequestNode, RunContext
from pydantic_ai.capabilities import AbstractCapability, AgentNode, NodeResult
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextContent,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestContext

from threadkeep.aio import awaitable
from threadkeep.arguments import checked
from threadkeep.context.record import Quote
from threadkeep.integrations.owners import Owner
from threadkeep.integrations.pydantic_ai.prompts import mark_resumed
from threadkeep.integrations.recall import Line, Quotes, RequestRecall
from threadkeep.recall.gather import Recall
from threadkeep.store.app import Store
from threadkeep.store.user import User

_QUOTES = "threadkeep_recalled"


class RecallCapability(AbstractCapability[Any]):
    """Sends the profile and what bears on each prompt, for `user` or for the run's `user_id`.

    A prompt's metadata records what was recalled for it, by reference. So the text never enters
    the history, erasure reaches it, and each request extends the one before.
    """

    @checked
    def __init__(
        self, store: Store, *, user: str | User | None = None, options: Recall | None = None
    ) -> None:
        super().__init__()
        self._owner, self._options = Owner(store, user), options

    @classmethod
    def get_serialization_name(cls) -> None:
        """An open store cannot be written in an agent spec."""

    async def after_node_run(
        self, ctx: RunContext[Any], *, node: "AgentNode[Any]", result: "NodeResult[Any]"
    ) -> "NodeResult[Any]":
        """Record in the request that resumes a paused run which part is the user's prompt."""
        if (
            isinstance(node, CallToolsNode)
            and node.tool_call_results is not None
            and isinstance(result, ModelRequestNode)
        ):
            mark_resumed(result.request, has_prompt=node.user_prompt is not None)
        return result

    async def process_history(
        self, ctx: RunContext[Any], messages: list[ModelMessage]
    ) -> list[ModelMessage]:
        """Record in a new prompt's metadata what is recalled for it."""
        last = messages[-1]
        if _line(last).role == "user" and _QUOTES not in (last.metadata or {}):
            gather = awaitable(self._recall(ctx, messages).gather)
            quotes = await gather(len(messages) - 1, _quotes(messages))
            stored = msgspec.json.decode(msgspec.json.encode(quotes))
            last.metadata = {**(last.metadata or {}), _QUOTES: stored}
        return messages

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """Put each prompt's block of memory before it, in this request alone."""
        messages = list(request_context.messages)
        if not (quotes := _quotes(messages)):
            return request_context
        for index, block in (await awaitable(self._recall(ctx, ()).render)(quotes)).items():
            if isinstance(message := messages[index], ModelRequest):
                parts = list(message.parts)
                prompts = (i for i, part in enumerate(parts) if isinstance(part, UserPromptPart))
                parts.insert(next(prompts, len(parts)), UserPromptPart(block))
                messages[index] = replace(message, parts=parts)
        return replace(request_context, messages=messages)

    def _recall(self, ctx: RunContext[Any], messages: Sequence[ModelMessage]) -> RequestRecall:
        view = self._owner.view(ctx.user_id, "the run's user_id")
        return RequestRecall(view, ctx.conversation_id, [*map(_line, messages)], self._options)


def _quotes(messages: Sequence[ModelMessage]) -> Quotes:
    """Version 1 stored bare references, which are numbered in their order."""
    quotes: dict[int, list[Quote]] = {}
    count = 0
    for index, message in enumerate(messages):
        with suppress(msgspec.ValidationError):  # A history may come from anywhere.
            stored = (message.metadata or {}).get(_QUOTES, [])
            for item in msgspec.convert(stored, list[Quote | str]):
                count += 1
                quote = Quote(0, count, item) if isinstance(item, str) else item
                quotes.setdefault(index, []).append(quote)
    return quotes


def _line(message: ModelMessage) -> Line:
    if isinstance(message, ModelResponse):
        return Line("assistant", message.text or "")
    prompts = [part.content for part in message.parts if isinstance(part, UserPromptPart)]
    items = [
        item for prompt in prompts for item in ([prompt] if isinstance(prompt, str) else prompt)
    ]
    texts = (item.content if isinstance(item, TextContent) else item for item in items)
    text = "\n".join(text for text in texts if isinstance(text, str))
    return Line("user" if prompts else "tool", text)
