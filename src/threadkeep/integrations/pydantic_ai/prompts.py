"""Tells the user's prompt from a tool's `ToolReturn.content`, which is a `UserPromptPart` too.

The two parts are alike in every field, and only the run knows whether it was given a prompt.
"""

from collections.abc import Callable, Collection

from pydantic_ai.messages import (
    ModelRequest,
    RetryPromptPart,
    ToolReturnPart,
    UserPromptPart,
)

_PROMPT = "threadkeep_prompt"


def mark_resumed(request: ModelRequest, *, has_prompt: bool) -> None:
    """Record which part, if any, is the user's in a request that has just been made to resume."""
    index = len(request.parts) - 1 if has_prompt else None
    request.metadata = {**(request.metadata or {}), _PROMPT: index}


def users_parts(request: ModelRequest, approvals: Callable[[], Collection[str]]) -> list[int]:
    """The indexes of the user's parts. `approvals` gives the calls that waited for the user."""
    parts = request.parts
    prompts = [index for index, part in enumerate(parts) if isinstance(part, UserPromptPart)]
    if _PROMPT in (metadata := request.metadata or {}):
        return [index for index in prompts if index == metadata[_PROMPT]]
    results = [p for p in parts if isinstance(p, ToolReturnPart | RetryPromptPart) and p.tool_name]
    # A request without a run was merged from several, as an output tool's result is with a prompt.
    if not prompts or not results or not request.run_id:
        return prompts
    # A prompt comes after all that the tools add, and a call that was denied adds nothing.
    ran = {r.tool_call_id for r in results if getattr(r, "outcome", None) != "denied"}
    return prompts[-1:] if not ran or ran.issubset(approvals()) else []
