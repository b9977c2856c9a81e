"""The model calls of one turn: sends each request, recovers, checks the answer and commits it."""

from collections.abc import Callable, Mapping
from functools import cache, cached_property
from itertools import groupby
from queue import Empty, SimpleQueue
from typing import Any

import msgspec
from msgspec.structs import replace

from threadkeep.agent import events
from threadkeep.agent.builtin_tools import RESULT_TOOL, Results, result_spec, result_tool
from threadkeep.agent.events import Emit, StreamEvent
from threadkeep.agent.spec import AgentSpec
from threadkeep.agent.tools import Tool
from threadkeep.aio import resolve
from threadkeep.artifacts import Artifacts
from threadkeep.context.builder import Answer, ContextBuilder, Prepared, Retry
from threadkeep.context.record import Prompt
from threadkeep.context.render import shorten
from threadkeep.context.summaries import ModelCall, SummaryJob
from threadkeep.context.tokens import as_text, clip, message_tokens
from threadkeep.errors import (
    ContextBudgetError,
    ContextOverflowError,
    ModelError,
    OutputError,
    RunError,
    ThinkingBindingError,
)
from threadkeep.messages import Message, Part, Text, Thinking, ToolCall
from threadkeep.models.base import Delta, Model, ModelRequest, ModelResponse, ToolSpec
from threadkeep.recall.gather import Recall, recall_options
from threadkeep.recall.refs import SEARCH_TOOL, References
from threadkeep.runs.audit import Note
from threadkeep.runs.journal import Journal, Step
from threadkeep.scope import Scope
from threadkeep.sessions.history import StoredHistory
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
        attributes = events.model_attributes(model.name)
        with events.span("chat", str(attributes["gen_ai.request.model"]), attributes):
            try:
                response = self._respond(model, request, purpose == "answer")
            except RunError as error:
                self.note("model_failed", model=model.name, error=type(error).__name__)
                raise
            usage = msgspec.structs.replace(
                response.usage or estimate(response.message), requests=1
            )
            attributes |= events.usage_attributes(usage)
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


_OUTPUT_RETRIES = 2
_OVERFLOW_RETRIES = 8


@cache
def _search_spec() -> ToolSpec:
    """The same for every turn, and slow to derive."""
    from threadkeep.agent.builtin_tools import search_tool
    from threadkeep.recall.gather import Recaller

    return search_tool(Recaller(None, Scope("default"), Recall(), None)).spec


class Asker:
    """The loop's way to the model, for one turn."""

    def __init__(self, turn: Turn) -> None:
        self._turn, self._spec, self._settings = turn, turn.spec, turn.spec.context
        history, store = turn.journal.history, turn.store
        self._head = history.head if isinstance(history, StoredHistory) else None
        scope = self._head.scope if self._head else store.scope if store else Scope("default")
        references = References(lambda: store._resources.index if store else None, scope)
        self._prompt, self._count = self._make_prompt(), self._settings.count
        self._builder = ContextBuilder(
            self._settings,
            self._prompt,
            self._spec.model,
            references,
            self._head,
            turn.journal.first,
        )

    @cached_property
    def tools(self) -> Mapping[str, Tool[..., Any]]:
        """The agent's tools and the built-in ones."""
        tools, recaller = dict(self._spec.tools), self._builder.recaller
        for builtin in self._prompt.builtins:
            if builtin.name == RESULT_TOOL:
                tools[RESULT_TOOL] = result_tool(self._results)
            elif recaller is not None:
                from threadkeep.agent.builtin_tools import search_tool

                tools[SEARCH_TOOL] = search_tool(recaller)
        return tools

    def prepare_result(self, result: Message) -> Message:
        """A tool's result as it goes into the log. Called on the tool's own thread."""
        return self._results.set_aside(result)

    def ask(self) -> Answer | None:
        """The model's next response. None if the session's tokens ran out on the way to it."""
        retry, overflows, wrong_outputs = Retry(), 0, 0
        while True:
            prepared = self._prepare(retry)
            if isinstance(prepared, Answer):
                self._turn.note("answer_refused")
                return prepared
            if self._turn.over_budget:
                return None
            try:
                response = self._call(prepared)
            except ContextOverflowError as error:
                if (overflows := overflows + 1) > _OVERFLOW_RETRIES:
                    raise
                retry.ceiling = max(prepared.record.tally.sent * 2 // 3, 1)
                # That status is about bytes or a rate, and says nothing of the model's context.
                retry.lasting = error.status != 413
                continue
            except ThinkingBindingError:
                if retry.unbound:
                    raise
                retry.unbound = True
                continue
            message = self._usable(response)
            problem = (
                None if message.tool_calls else self._output_problem(message, response.truncated)
            )
            if problem is None:
                answer = self._builder.answer(prepared, replace(response, message=message))
                if answer.rewritten:
                    self._turn.emit(StreamEvent("retry"))
                return answer
            if (wrong_outputs := wrong_outputs + 1) > _OUTPUT_RETRIES:
                raise OutputError(
                    f"The model's answer did not match the output type in {wrong_outputs} "
                    f"attempts: {problem}"
                )
            retry.correction = self._correction(message, problem)

    def _summarize(self, job: SummaryJob) -> None:
        while job.pending and not self._turn.over_budget:
            try:
                if isinstance(call := job.next_call(), ModelCall):
                    text = self._call_summarizer(call.model, call.request).message.text
                else:
                    text = resolve(call())
                summary = job.accept(text)
            except Exception as error:  # A function of the user's may raise anything.
                if job.fail(error):
                    self._turn.note("summary_failed", error=type(error).__name__)
            else:
                self._turn.note("summary_written", after=summary.after, upto=summary.upto)

    def _call_summarizer(self, model: Model, request: ModelRequest) -> ModelResponse:
        count = self._count
        used = count(request.instructions) + message_tokens(request.messages[0], count)
        return self._turn.call_model(
            model, request, lambda message: Usage(used, message_tokens(message, count)), "summary"
        )

    def _make_prompt(self) -> Prompt:
        """Built-in tools are there from the start: adding one later would change the prefix."""
        spec, recall, builtins = self._spec, recall_options(self._settings.recall), []
        if spec.tools and RESULT_TOOL not in spec.tools:
            builtins.append(result_spec())
        if recall is not None and SEARCH_TOOL not in spec.tools:
            wanted = recall.search_tool
            if self._settings.grounded if wanted is None else wanted:
                builtins.append(_search_spec())
        tools = tuple(tool.spec for tool in spec.tools.values())
        schema = spec.output.schema if spec.output else None
        return Prompt(spec.instructions, tools, tuple(builtins), schema)

    @cached_property
    def _results(self) -> Results:
        turn, head, artifacts = self._turn, self._head, None
        if head is not None and turn.store is not None and RESULT_TOOL not in self._spec.tools:
            artifacts = Artifacts(turn.store._resources.blobs, head.scope, head.id)
        count, room = self._count, self._settings.room
        return Results(lambda: turn.journal.history, artifacts, count, room)

    def _prepare(self, retry: Retry) -> Prepared | Answer:
        history, summarized = self._turn.journal.history, None
        try:
            while isinstance(step := self._builder.prepare(history, retry, summarized), SummaryJob):
                self._summarize(summarized := step)
            return step
        except ContextBudgetError as error:
            if retry.ceiling is None:
                raise
            raise ContextOverflowError(
                f"{self._spec.model.name} says that the request is too long, even with no "
                "history. Shorten the message, the instructions or the tools, lower "
                "max_output_tokens, or use a model with a longer context."
            ) from error

    def _call(self, prepared: Prepared) -> ModelResponse:
        record, count = prepared.record, self._count
        return self._turn.call_model(
            self._spec.model,
            prepared.request,
            lambda message: Usage(record.used, message_tokens(message, count)),
        )

    def _usable(self, response: ModelResponse) -> Message:
        message = response.message
        if not response.truncated:
            return message
        if message.parts and isinstance(call := message.parts[-1], ToolCall):
            # Its arguments may parse and still be incomplete. As broken JSON, they go back unrun.
            broken = replace(call, arguments=as_text(call.arguments).rstrip("} \n") or "{")
            return message.with_parts([*message.parts[:-1], broken])
        if not message.text.strip() and not message.tool_calls:
            raise ModelError(
                f"{self._spec.model.name} used all {self._settings.reserved:,} tokens of output "
                "before it had answered. Raise max_output_tokens."
            )
        return message

    def _output_problem(self, message: Message, truncated: bool) -> str | None:
        if self._spec.output is None:
            return None
        try:
            self._spec.output.parse(message.text)
        except ValueError as error:
            return f"{error}{' (it was cut off at max_output_tokens)' * truncated}"
        return None

    def _correction(self, message: Message, problem: str) -> str:
        tokens, count = min(self._settings.room // 8, 500), self._count
        return (
            f"You answered: {clip(shorten(message.text, 1_500), tokens, count)}\n"
            f"That does not match the schema: {clip(problem, tokens, count)}\n"
            "Answer again, with only JSON that does."
        )
