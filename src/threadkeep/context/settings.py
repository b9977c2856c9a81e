"""An agent's choices about its context."""

from collections.abc import Callable

from msgspec import Struct

from threadkeep.context.policies import HistoryPolicy, Window


class ContextSettings(Struct, frozen=True, kw_only=True):
    history: HistoryPolicy = Window()
    budget: int = 32_000
    max_output_tokens: int | None = None
    count_tokens: Callable[[str], int] | None = None
    recall: bool = True
    grounded: bool = False
