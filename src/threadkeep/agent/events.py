"""What a run reports while it works: stream events, and OpenTelemetry spans.

Spans are named by the GenAI conventions. They carry ids and counts, never text.
"""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import islice
from typing import Literal, TypeAlias

from msgspec import Struct

from threadkeep.aio import awaited, is_async, resolve
from threadkeep.messages import ToolCall, ToolResult
from threadkeep.runs.runtime import Runtime
from threadkeep.store.replies import Reply
from threadkeep.threads import Channel, Steps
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


async def report(run: Callable[[Emit], Steps[Reply]], emit: Emit) -> None:
    """Run, and end with the reply. An answer that was not streamed is sent in one piece."""
    last = ""

    def forward(event: StreamEvent) -> None:
        nonlocal last
        last = last if event.kind == "thinking" else event.kind
        emit(event)

    reply = await run(forward)
    # A run that ends by calling its client's tools has sent its text before the calls.
    responses = (message for message in reversed(reply.messages) if message.role == "assistant")
    sent = last == "text" or (
        last and reply.state == "succeeded" and any(m.tool_calls for m in islice(responses, 1))
    )
    if not sent and reply.text and reply.state in ("succeeded", "over_budget"):
        emit(StreamEvent("text", reply.text))
    emit(StreamEvent("done", reply=reply))


class Listener:
    """Gives a run's events to a user's `on_event`, in order. Its errors are only logged.

    An async one is awaited by a job of its own, so that the run never waits for it.
    """

    def __init__(self, on_event: Callable[[StreamEvent], object], runtime: Runtime) -> None:
        self._on_event, self._runtime = on_event, runtime
        self._backlog: Channel[StreamEvent | None] = Channel()

    def __enter__(self) -> Emit:
        if not is_async(self._on_event):
            return self._tell
        self._runtime.spawn(self._tell_backlog)
        return self._backlog.put

    def __exit__(self, *_: object) -> None:
        self._backlog.put(None)

    def _tell(self, event: StreamEvent) -> None:
        with _logging_errors():
            resolve(self._on_event(event))

    async def _tell_backlog(self) -> None:
        while (event := await self._backlog.get()) is not None:
            with _logging_errors():
                await awaited(self._on_event(event))


@contextmanager
def _logging_errors() -> Iterator[None]:
    try:
        yield
    except Exception:
        logging.getLogger("threadkeep").exception("An on_event listener failed.")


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
