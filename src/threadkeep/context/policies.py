"""How much of the conversation a request carries."""

from typing import TypeAlias

from msgspec import Struct

from threadkeep.values import check_count


class NoHistory(Struct, frozen=True):
    """Send only the current turn."""


class LastTurns(Struct, frozen=True):
    """Send the `n` latest exchanges before the current turn."""

    n: int

    def __post_init__(self) -> None:
        check_count(self.n, "LastTurns' n")


class Window(Struct, frozen=True):
    """Send as much as fits."""


HistoryPolicy: TypeAlias = NoHistory | LastTurns | Window
