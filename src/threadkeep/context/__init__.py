"""Decides what the model sees, and accounts for it."""

from threadkeep.context.policies import HistoryPolicy, LastTurns, NoHistory, Window
from threadkeep.context.report import ContextReport, Review
from threadkeep.context.settings import ContextSettings

__all__ = [
    "ContextReport",
    "ContextSettings",
    "HistoryPolicy",
    "LastTurns",
    "NoHistory",
    "Review",
    "Window",
]
