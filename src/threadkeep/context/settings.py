"""An agent's choices about its context."""

from collections.abc import Callable

from msgspec import Struct

from threadkeep.context.policies import HistoryPolicy, Window
from threadkeep.context.recall import Recall, recall_options
from threadkeep.context.tokens import Counter, OwnCounter, estimate_tokens
from threadkeep.errors import ConfigError
from threadkeep.values import check_count


class ContextSettings(Struct, frozen=True, kw_only=True):
    history: HistoryPolicy = Window()
    budget: int = 32_000
    max_output_tokens: int | None = None
    count_tokens: Callable[[str], int] | None = None
    recall: bool | Recall = True
    grounded: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.history, HistoryPolicy):
            raise ConfigError(
                "history must be Window(), LastTurns(n), Summarize(...) or NoHistory(), "
                f"not {self.history!r}."
            )
        check_count(self.budget, "context_budget", 1)
        if self.max_output_tokens is not None:
            check_count(self.max_output_tokens, "max_output_tokens", 1)
            if self.max_output_tokens >= self.budget:
                raise ConfigError(
                    f"max_output_tokens ({self.max_output_tokens:,}) leaves no room for the "
                    f"request in context_budget ({self.budget:,}). Raise context_budget."
                )
        if self.count_tokens is not None:
            OwnCounter(self.count_tokens).check()
        if recall_options(self.recall) is None and self.grounded:
            raise ConfigError("A grounded agent answers from what it recalls. Turn recall on.")

    @property
    def count(self) -> Counter:
        return estimate_tokens if self.count_tokens is None else OwnCounter(self.count_tokens)

    @property
    def reserved(self) -> int:
        """The tokens kept for the model's output."""
        return self.max_output_tokens or max(min(4096, self.budget // 8), 1)

    @property
    def room(self) -> int:
        """The tokens that the input may take."""
        return self.budget - self.reserved
