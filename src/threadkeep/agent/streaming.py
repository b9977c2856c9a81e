"""What a run reports while it works, and the iterator that delivers it."""

from collections.abc import Callable, Generator
from queue import SimpleQueue
from typing import Literal, TypeAlias

from msgspec import Struct

from threadkeep.messages import ToolCall, ToolResult
from threadkeep.store.replies import Reply
from threadkeep.threads import Task, current_cancellation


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
