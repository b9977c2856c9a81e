"""A capability that shows the model what bears on each prompt."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import starmap
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextContent,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestContext

from threadkeep.aio import awaitable
from threadkeep.context.render import quote_text, quotes_block
from threadkeep.framework_state import events
from threadkeep.integrations.owners import agreed_user, view_of
from threadkeep.messages import Message
from threadkeep.recall.gather import Recall, Recaller, recall_options
from threadkeep.recall.refs import resolve_refs
from threadkeep.scope import Scope, SessionKey
from threadkeep.store.app import Store

_REFS = "threadkeep_recalled"
_EARLIER = 6


class RecallCapability(AbstractCapability[Any]):
    """Recalls facts, past turns and documents for `user`, or for the run's `user_id`.

    A prompt's metadata records what was recalled for it, by reference. So the text never enters
    the history, erasure reaches it, and each request extends the one before.
    """

    def __init__(
        self, store: Store, *, user: str | None = None, options: Recall | None = None
    ) -> None:
        super().__init__()
        self._store, self._user = view_of(store, user).store, user
        self._options = recall_options(options or True) or Recall()

    @classmethod
    def get_serialization_name(cls) -> None:
        """An open store cannot be written in an agent spec."""

    async def process_history(
        self, ctx: RunContext[Any], messages: list[ModelMessage]
    ) -> list[ModelMessage]:
        last = messages[-1]
        if isinstance(last, ModelRequest) and _text(last) and _REFS not in (last.metadata or {}):
            refs = await awaitable(self._gather)(ctx, messages)
            last.metadata = {**(last.metadata or {}), _REFS: refs}
        return messages

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if not any(map(_refs, request_context.messages)):
            return request_context
        shown = await awaitable(self._show)(self._scope(ctx), request_context.messages)
        return replace(request_context, messages=shown)

    def _scope(self, ctx: RunContext[Any]) -> Scope:
        return view_of(self._store, agreed_user(self._user, ctx.user_id, "the run's user_id")).scope

    def _gather(self, ctx: RunContext[Any], messages: Sequence[ModelMessage]) -> list[str]:
        resources, scope, name = self._store._resources, self._scope(ctx), ctx.conversation_id
        stored = events.read(resources.db, SessionKey(scope, name), 0) if name else None
        head = stored.head if stored else None
        earlier = [
            Message("user" if isinstance(message, ModelRequest) else "assistant", _text(message))
            for message in messages[-_EARLIER - 1 : -1]
        ]
        found = Recaller(resources.index, scope, self._options, head).gather(
            _text(messages[-1]),
            earlier,
            # All but the new prompt are the end of the stored conversation.
            window_start=max(head.revision - len(messages) + 2, 0) if head else 0,
            held={ref for message in messages for ref in _refs(message)},
        )
        return [evidence.ref for evidence in found.new]

    def _show(self, scope: Scope, messages: Sequence[ModelMessage]) -> list[ModelMessage]:
        refs = [ref for message in messages for ref in _refs(message)]
        quotes = starmap(
            quote_text, enumerate(resolve_refs(self._store._resources.index, scope, refs), 1)
        )
        shown = []
        for message in messages:
            if isinstance(message, ModelRequest) and (
                own := [next(quotes) for _ in _refs(message)]
            ):
                parts = list(message.parts)
                prompts = (i for i, part in enumerate(parts) if isinstance(part, UserPromptPart))
                parts.insert(next(prompts, len(parts)), UserPromptPart(quotes_block(own)))
                message = replace(message, parts=parts)
            shown.append(message)
        return shown


def _refs(message: ModelMessage) -> list[str]:
    refs = (message.metadata or {}).get(_REFS)
    return [ref for ref in refs if isinstance(ref, str)] if isinstance(refs, list) else []


def _text(message: ModelMessage) -> str:
    if isinstance(message, ModelResponse):
        return message.text or ""
    prompts = [part.content for part in message.parts if isinstance(part, UserPromptPart)]
    items = [
        item for prompt in prompts for item in ([prompt] if isinstance(prompt, str) else prompt)
    ]
    texts = (item.content if isinstance(item, TextContent) else item for item in items)
    return "\n".join(text for text in texts if isinstance(text, str))
