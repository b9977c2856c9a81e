"""What a run reports while it works: stream events, and OpenTelemetry spans.

Spans are named by the GenAI conventions. They carry ids and counts, never text.
"""

import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from queue import SimpleQueue
from typing import Literal, TypeAlias

from msgspec import Struct

from threadkeep.messages import ToolCall, ToolResult
from threadkeep.store.replies import Reply
from threadkeep.threads import Task, current_cancellation
from threadkeep.usage import Usage


class StreamEvent(Struct, frozen=True):
    """One step of a streamed run.

    "text" and "thinking" carry a piece in `text`. "tool_call" has `call`, and "tool_result" has
    `result`. "retry" says to discard the pieces of the current response. The last event is
    "done", with the `reply`.
    """

    kind: Literal["text", "thinking", "tool_call", "tool_result", "retry", "done"]
    text: str = ""
    call: ToolCall | None = None
    result: ToolResult | None = None
    reply: Reply | None = None


Emit: TypeAlias = Callable[[StreamEvent], None]


def report(run: Callable[[Emit], Reply], emit: Emit) -> None:
    """Run, and end with the reply. An answer that was not streamed is sent in one piece."""
    last = ""

    def forward(event: StreamEvent) -> None:
        nonlocal last
        last = last if event.kind == "thinking" else event.kind
        emit(event)

    reply = run(forward)
    if last != "text" and reply.text and reply.state in ("succeeded", "over_budget"):
        emit(StreamEvent("text", reply.text))
    emit(StreamEvent("done", reply=reply))


def stream(run: Callable[[Emit], Reply]) -> Generator[StreamEvent, None, None]:
    """Run on another thread and yield its events. Closing the generator cancels the run."""
    events: SimpleQueue[StreamEvent | None] = SimpleQueue()
    task = Task(lambda: report(run, events.put), lambda _: events.put(None))
    try:
        while True:
            # Under `async for`, each step comes from another task.
            consumer = current_cancellation()
            with consumer.waking(lambda: events.put(None)):
                event = events.get()
            consumer.check()
            if event is None:
                return task.result()
            yield event
    finally:
        task.cancellation.request()
        task.wait()


Attributes: TypeAlias = dict[str, str | int]


def span(operation: str, target: str, attributes: Attributes) -> AbstractContextManager[Attributes]:
    """Trace a block. What it adds to the dict that it is given is recorded too."""
    # A program that has not imported OpenTelemetry has nowhere to send spans.
    if "opentelemetry.trace" not in sys.modules:
        return nullcontext(attributes)
    return _span(operation, target, attributes)


@contextmanager
def _span(operation: str, target: str, attributes: Attributes) -> Iterator[Attributes]:
    from opentelemetry import trace

    with trace.get_tracer("threadkeep").start_as_current_span(
        f"{operation} {target}",
        kind=trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
        attributes={"gen_ai.operation.name": operation, **attributes},
        # An error's message may quote the conversation.
        record_exception=False,
        set_status_on_exception=False,
    ) as current:
        try:
            yield attributes
        except Exception as error:
            attributes["error.type"] = type(error).__name__
            raise
        finally:
            current.set_attributes(attributes)
            if "error.type" in attributes:
                current.set_status(trace.StatusCode.ERROR)


_PROVIDERS = {"google": "gcp.gemini", "gemini": "gcp.gemini", "bedrock": "aws.bedrock"}


def model_attributes(name: str) -> Attributes:
    provider, _, model = name.partition(":")
    provider = "openai" if provider.startswith("openai") else _PROVIDERS.get(provider, provider)
    return {"gen_ai.provider.name": provider, "gen_ai.request.model": model or name}


def usage_attributes(usage: Usage) -> Attributes:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
    }
