"""Decides what the model sees, and accounts for it.

transcript  the log as groups that can be sent      records    the decisions, as they are stored
fitting     chooses a layout within the budget      composing  a layout as messages
summaries   rolls the summary forward               recalling  numbers and places recalled items
assembly    all of that, for one request            replay     a past request, from its record
"""

from threadkeep.context.policies import HistoryPolicy, LastTurns, NoHistory, Summarize, Window
from threadkeep.context.report import ContextReport, ContextRow, Review
from threadkeep.context.settings import ContextSettings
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
