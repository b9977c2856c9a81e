"""Automatic recall for LangChain's `create_agent`. Its threads use the LangGraph adapter."""

from collections.abc import Awaitable, Callable
from typing import Any, cast

from threadkeep.arguments import checked
from threadkeep.extras import needs_extra
from threadkeep.recall.gather import Recall
from threadkeep.store.app import Store
from threadkeep.store.user import User

with needs_extra("langchain", "The LangChain middleware"):
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse

    from threadkeep.integrations.langgraph.recall import recall


class RecallMiddleware(AgentMiddleware[Any, Any, Any]):
    """Sends the user's profile and what bears on their message, as `langgraph.recall` does."""

    @checked
    def __init__(
        self, store: Store, *, user: str | User | None = None, options: Recall | None = None
    ) -> None:
        super().__init__()
        self._recall = recall(store, user=user, options=options)

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        """Call the model with the blocks of memory in its messages."""
        messages = self._recall.invoke(request.messages)
        return handler(request.override(messages=cast(Any, messages)))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        """The async form of `wrap_model_call`."""
        messages = await self._recall.ainvoke(request.messages)
        return await handler(request.override(messages=cast(Any, messages)))
