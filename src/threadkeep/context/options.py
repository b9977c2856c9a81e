"""An agent's choices about its context: the budget, and how much history a request carries."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import force_setattr

from threadkeep.arguments import check_fields
from threadkeep.context.tokens import Counter, OwnCounter, estimate_tokens
from threadkeep.errors import ConfigError
from threadkeep.messages import Message
from threadkeep.models.base import Model
from threadkeep.models.choice import resolve_model
from threadkeep.recall.gather import Recall, recall_options
from threadkeep.values import check_count, clean_text

Summarizer: TypeAlias = Callable[[Sequence[Message], str], str | Awaitable[str]]
"""Takes the messages that leave the window and the summary so far, and returns the new one."""


class NoHistory(Struct, frozen=True):
    """Send only the current turn, and recall no past turns."""


class LastTurns(Struct, frozen=True):
    """Send the `n` latest exchanges before the current turn."""

    n: int

    def __post_init__(self) -> None:
        check_count(self.n, "LastTurns' n")


class Window(Struct, frozen=True):
    """Send all until the budget is full, then move on in one big step, so that caches stay warm.

    After a move, the history takes the share `keep` of the room that there is for it.
    """

    keep: float = 0.25

    def __post_init__(self) -> None:
        check_fields(self)
        if not isinstance(self.keep, int | float) or not 0 <= self.keep <= 1:
            raise ConfigError(f"Window's keep must be from 0 to 1, not {self.keep!r}.")


class Summarize(Struct, frozen=True):
    """Fold older turns into a running summary. The originals stay, and can be recalled.

    Args:
        summarizer: A model, its name, or a function such as `extractive_summary`. Defaults to
            the agent's model.
        max_tokens: Summarise when the verbatim history has more tokens than this.
        max_messages: Or more messages than this. A full budget always triggers it too.
        keep_recent: How many messages stay verbatim, rounded up to whole turns. Defaults to 6,
            or half of `max_messages` if that is less.
        summary_tokens: The longest summary. It never gets more than a quarter of the budget.
        instructions: Tells a summarising model what else to keep.
    """

    summarizer: Model | str | Summarizer | None = None
    max_tokens: int | None = None
    max_messages: int | None = None
    keep_recent: int | None = None
    summary_tokens: int = 1_500
    instructions: str = ""

    def __post_init__(self) -> None:
        for name, least in (("max_tokens", 1), ("max_messages", 1), ("keep_recent", 0)):
            if (value := getattr(self, name)) is not None:
                check_count(value, name, least)
        check_count(self.summary_tokens, "summary_tokens", 1)
        force_setattr(self, "instructions", clean_text(self.instructions, "The instructions"))
        if self.keep_recent is None:
            force_setattr(self, "keep_recent", min(6, (self.max_messages or 12) // 2))
        if isinstance(self.summarizer, str):
            force_setattr(self, "summarizer", resolve_model(self.summarizer))
        elif not (isinstance(self.summarizer, Model | None) or callable(self.summarizer)):
            raise ConfigError(
                "The summarizer must be a model, a model's name or a function, "
                f"not {type(self.summarizer).__name__}."
            )


HistoryPolicy: TypeAlias = NoHistory | LastTurns | Window | Summarize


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
