"""One run in progress: its model calls, and the commits that account for them."""

from collections.abc import Callable
from itertools import groupby
from queue import Empty, SimpleQueue

import msgspec

from threadkeep.agent import tracing
from threadkeep.agent.spec import AgentSpec
from threadkeep.agent.streaming import Emit, StreamEvent
from threadkeep.errors import ModelError, RunError
from threadkeep.messages import Message, Part, Text, Thinking
from threadkeep.models.base import Delta, Model, ModelRequest, ModelResponse
from threadkeep.runs.audit import Note
from threadkeep.runs.journal import Journal, Step
from threadkeep.store.app import Store
from threadkeep.store.session import Session
from threadkeep.threads import Task, current_cancellation
from threadkeep.usage import Usage


class Turn:
    def __init__(
        self,
        spec: AgentSpec,
        journal: Journal,
        session: Session | None,
        store: Store | None,
        emit: Emit | None,
    ) -> None:
        self.spec, self.journal, self.session, self.store = spec, journal, session, store
        self._emit = emit
        self._spent: Usage | None = None
        self._notes: list[Note] = []
        self._streamed: list[Delta] = []

    @property
    def over_budget(self) -> bool:
        limit = self.spec.max_session_tokens
        if limit is None:
            return False
        return (self.journal.session_usage + (self._spent or Usage())).total_tokens >= limit

    def emit(self, event: StreamEvent) -> None:
        if self._emit is not None:
            self._emit(event)

    def note(self, kind: str, **data: object) -> None:
        """Add an audit event to the next commit. Give it ids, counts and digests, never text."""
        self._notes.append((kind, data))

    def commit(self, step: Step) -> None:
        """Save a step, with the usage and the events since the last one."""
        step.usage, step.notes = self._spent, self._notes
        self.journal.commit(step)
        self._spent, self._notes, self._streamed = None, [], []

    def call_model(
        self,
        model: Model,
        request: ModelRequest,
        estimate: Callable[[Message], Usage],
        purpose: str = "answer",
    ) -> ModelResponse:
        """Call a model within the timeout. `estimate` stands in for usage that it does not report.

        Only an answer is streamed. Any other `purpose`, such as "summary", is just accounted.
        """
        if purpose == "answer" and self._streamed:
            self._streamed = []
            self.emit(StreamEvent("retry"))
        attributes = tracing.model_attributes(model.name)
        with tracing.span("chat", str(attributes["gen_ai.request.model"]), attributes):
            try:
                response = self._respond(model, request, purpose == "answer")
            except RunError as error:
                self.note("model_failed", model=model.name, error=type(error).__name__)
                raise
            usage = msgspec.structs.replace(
                response.usage or estimate(response.message), requests=1
            )
            attributes |= tracing.usage_attributes(usage)
        self._spent = usage if self._spent is None else self._spent + usage
        self.note("model_called", model=model.name, purpose=purpose, usage=usage)
        return response

    def fragment(self) -> Message | None:
        """What had been streamed of a response that was cut off."""
        parts: list[Part] = []
        for kind, deltas in groupby(self._streamed, lambda delta: delta.kind):
            text = "".join(delta.text for delta in deltas)
            parts.append(Text(text) if kind == "text" else Thinking(text, complete=False))
        return Message("assistant", parts=parts, extra={"incomplete": True}) if parts else None

    def _respond(self, model: Model, request: ModelRequest, streamed: bool) -> ModelResponse:
        cancellation, timeout = self.journal.cancellation, self.spec.model_timeout
        cancellation.check()
        on_delta = self._on_delta if streamed and self._emit else None
        woken: SimpleQueue[object] = SimpleQueue()
        task = Task(lambda: model.respond(request, on_delta), woken.put)
        try:
            with cancellation.waking(lambda: woken.put(None)):
                woken.get(timeout=timeout)
            cancellation.check()
        except Empty:
            raise ModelError(
                f"{model.name} did not answer within {timeout:g} s. Try again, "
                "or raise model_timeout."
            ) from None
        finally:
            task.cancellation.request()
        try:
            response: object = task.result()
        except RunError:
            raise
        except Exception as error:
            raise ModelError(f"{model.name} failed: {type(error).__name__}: {error}") from error
        if not isinstance(response, ModelResponse):
            raise ModelError(
                f"{model.name} returned a {type(response).__name__}. "
                "Its respond() must return a ModelResponse."
            )
        return response

    def _on_delta(self, delta: Delta) -> None:
        current_cancellation().check()
        self._streamed.append(delta)
        self.emit(StreamEvent(delta.kind, delta.text))
