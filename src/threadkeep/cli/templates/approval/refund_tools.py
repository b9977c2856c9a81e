"""A tool with a side effect, and a script that stands in for the model."""

import re
from pathlib import Path

from threadkeep import ModelRequest, ToolCall, ToolContext, tool
from threadkeep.testing import FunctionModel

LEDGER = Path(__file__).with_name("refunds.log")


@tool(needs_approval=lambda euros: euros > 100)
def refund(euros: int, context: ToolContext) -> str:
    """Refund an amount to the customer."""
    with LEDGER.open("a") as ledger:
        print(context.idempotency_key, euros, file=ledger)
    return f"Refunded {euros} euros."


def _script(request: ModelRequest) -> str | ToolCall:
    last = request.messages[-1]
    if last.role == "tool":
        return last.text
    if amount := re.search(r"\d+", request.question):
        return ToolCall("refund", {"euros": int(amount[0])})
    return "How many euros should I refund?"


scripted_model = FunctionModel(_script, name="script")
