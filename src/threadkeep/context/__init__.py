"""Decides what the model sees, and accounts for it."""

from threadkeep.context.options import (
    ContextSettings,
    HistoryPolicy,
    LastTurns,
    NoHistory,
    Summarize,
    Window,
)
from threadkeep.context.report import ContextReport, ContextRow, Review
from threadkeep.context.summaries import extractive_summary
from threadkeep.context.tokens import estimate_tokens

__all__ = [
    "ContextReport",
    "ContextRow",
    "ContextSettings",
    "HistoryPolicy",
    "LastTurns",
    "NoHistory",
    "Review",
    "Summarize",
    "Window",
    "estimate_tokens",
    "extractive_summary",
]
