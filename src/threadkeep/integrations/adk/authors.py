"""Tells the user's words from a model's request to an agent that one of its tools runs.

ADK gives both the author "user", and the two events are alike in every field. Only the context of
the call that stores them differs.
"""

from google.adk.events import Event
from google.adk.telemetry._instrumentation import _TOOL_EXECUTION_TELEMETRY_KEY
from google.adk.tools._forwarding_artifact_service import ForwardingArtifactService
from google.adk.utils._sync_runner import _SYNC_CALLABLE_CONTEXT
from opentelemetry.context import get_value


def is_by_user(event: Event) -> bool:
    """Within a tool's call, the user's events are those from before the model made that call."""
    if event.author != "user":
        return False
    # ADK sets this key whether or not telemetry is on.
    if get_value(_TOOL_EXECUTION_TELEMETRY_KEY) is None:
        return True
    if (context := _SYNC_CALLABLE_CONTEXT.get()) is None:
        return False
    if isinstance(context._invocation_context.artifact_service, ForwardingArtifactService):
        return False  # It is the run of an `AgentTool`, whose session no user writes to.
    answered: set[str | None] = set()
    events = context.session.events
    for index in reversed(range(len(events))):
        answered.update(result.id for result in events[index].get_function_responses())
        if any(call.id not in answered for call in events[index].get_function_calls()):
            earlier = (each.id for each in events[:index])
            return event.timestamp < events[index].timestamp or event.id in earlier
    return False
