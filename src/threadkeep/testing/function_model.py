"""A model that a function plays, for tests and offline examples."""

import re
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeAlias, cast

from threadkeep.aio import call
from threadkeep.arguments import checked
from threadkeep.messages import Message, Part, Text, Thinking
from threadkeep.models.base import BuiltinModel, Delta, ModelRequest, ModelResponse

Answer: TypeAlias = str | Part | Sequence[str | Part] | ModelResponse


@checked
class FunctionModel(BuiltinModel):
    """Answers with `fn(request)`, sync or async: a string, a `ToolCall` or a list of parts.

    Usage is estimated, unless `fn` returns a whole `ModelResponse`. Text streams word by word.
    """

    def __init__(
        self, fn: Callable[[ModelRequest], Answer | Awaitable[Answer]], name: str = "function"
    ) -> None:
        self._fn, self.name = fn, name

    async def _respond(
        self, request: ModelRequest, on_delta: Callable[[Delta], None] | None
    ) -> ModelResponse:
        response = _as_response(cast(Answer, await call(self._fn, request)))
        if on_delta is not None:
            for part in response.message.parts:
                if isinstance(part, Text | Thinking):
                    for word in re.findall(r"\S+\s*|\s+", part.text):
                        on_delta(Delta("text" if isinstance(part, Text) else "thinking", word))
        return response


def _as_response(answer: Answer) -> ModelResponse:
    if isinstance(answer, ModelResponse):
        return answer
    if isinstance(answer, str):
        return ModelResponse(Message("assistant", answer))
    items = answer if isinstance(answer, Sequence) else [answer]
    parts = [Text(item) if isinstance(item, str) else item for item in items]
    return ModelResponse(Message("assistant", parts=parts))
