"""A turn's model calls: makes each within its time, accounts for it, and learns from failures."""

import time
from functools import partial

from msgspec.structs import replace

from threadkeep.agent import events
from threadkeep.agent.events import StreamEvent
from threadkeep.agent.turn import Turn
from threadkeep.aio import call
from threadkeep.context.builder import Prepared, Retry
from threadkeep.context.render import shorten
from threadkeep.context.summaries import ModelCall, SummaryJob
from threadkeep.context.tokens import as_text, clip, message_tokens
from threadkeep.errors import (
    ContextOverflowError,
    ModelError,
    OutputError,
    RunError,
    ThinkingBindingError,
)
from threadkeep.messages import ToolCall
from threadkeep.models.base import Delta, Model, ModelRequest, ModelResponse, ask
from threadkeep.threads import TimeLimitError, current_cancellation, time_limit
from threadkeep.usage import Usage

_OUTPUT_RETRIES = 2
# Each try sends a third less, so this gets from a million tokens down to two thousand.
_OVERFLOW_RETRIES = 16


async def respond(turn: Turn, prepared: Prepared) -> ModelResponse:
    """The agent's model's response to a request, streamed if anyone listens."""
    if turn.streamed:
        turn.streamed = []
        turn.emit(StreamEvent("retry"))
    request = prepared.request
    if settings := turn.journal.choices.model_settings:
        request = replace(request, settings=settings)
    response = await _call(turn, turn.spec.model, request, prepared.record.used, "answer")
    return _usable(turn, response) if response.truncated else response


async def summarize(turn: Turn, job: SummaryJob) -> None:
    """Make a summary's calls. If one fails, the turn goes on with the summary that there is."""
    count = turn.settings.count
    while job.pending and not turn.over_budget:
        try:
            if isinstance(step := job.next_call(), ModelCall):
                request = step.request
                tokens = count(request.instructions) + message_tokens(request.messages[0], count)
                text = (await _call(turn, step.model, request, tokens, "summary")).message.text
            else:
                with turn.calling_host(turn.spec.model_timeout):
                    text = await call(step)
            summary = job.accept(text)
        except Exception as error:  # A function of the user's may raise anything.
            if job.fail(error):
                turn.note("summary_failed", error=type(error).__name__)
        else:
            turn.note("summary_written", after=summary.after, upto=summary.upto)


async def _call(
    turn: Turn, model: Model, request: ModelRequest, tokens: int, purpose: str
) -> ModelResponse:
    """Call a model and account for it. The request's `tokens` stand in for usage unreported."""
    attributes = events.model_attributes(model.name)
    began = time.monotonic()
    with events.span("chat", str(attributes["gen_ai.request.model"]), attributes):
        try:
            response = await _in_time(turn, model, request, turn.streaming and purpose == "answer")
        except RunError as error:
            turn.note("model_failed", model=model.name, error=type(error).__name__)
            raise
        count = turn.settings.count
        usage = response.usage or Usage(tokens, message_tokens(response.message, count))
        usage = replace(usage, requests=1)
        attributes |= events.usage_attributes(usage)
    turn.spend(usage)
    seconds = round(time.monotonic() - began, 3)
    turn.note("model_called", model=model.name, purpose=purpose, usage=usage, seconds=seconds)
    return response


async def _in_time(turn: Turn, model: Model, request: ModelRequest, stream: bool) -> ModelResponse:
    cancellation, timeout = turn.journal.cancellation, turn.spec.model_timeout
    cancellation.check()
    try:
        with time_limit(timeout, cancellation):
            response: object = await ask(model, request, partial(_relay, turn) if stream else None)
    except TimeLimitError:
        raise ModelError(
            f"{model.name} did not answer within {timeout:g} s. Try again, or raise model_timeout."
        ) from None
    except RunError:
        raise
    except Exception as error:
        raise ModelError(f"{model.name} failed with {type(error).__name__}: {error}") from error
    cancellation.check()
    if not isinstance(response, ModelResponse):
        raise ModelError(
            f"{model.name} returned a {type(response).__name__}. "
            "Its respond() must return a ModelResponse."
        )
    return response


def _relay(turn: Turn, delta: Delta) -> None:
    current_cancellation().check()
    turn.streamed.append(delta)
    turn.emit(StreamEvent(delta.kind, delta.text))


def _usable(turn: Turn, truncated: ModelResponse) -> ModelResponse:
    message = truncated.message
    if message.parts and isinstance(last := message.parts[-1], ToolCall):
        # Its arguments may parse and still be incomplete. As broken JSON, they go back unrun.
        broken = replace(last, arguments=as_text(last.arguments).rstrip("} \n") or "{")
        return replace(truncated, message=message.with_parts([*message.parts[:-1], broken]))
    if not message.text.strip() and not message.tool_calls:
        raise ModelError(
            f"{turn.spec.model.name} used all {turn.settings.reserved:,} tokens of output "
            "before it had answered. Raise max_output_tokens."
        )
    return truncated


class Retries:
    """The failed attempts at one response. `lessons` says how to build the next request."""

    def __init__(self, turn: Turn) -> None:
        self._turn, self.lessons = turn, Retry()
        self._overflows = self._wrong_outputs = self._refused_tokens = 0

    def learn_from_error(
        self, error: ContextOverflowError | ThinkingBindingError, refused: Prepared
    ) -> None:
        """Have the next request avoid what the provider refused, or raise if that was tried."""
        if isinstance(error, ThinkingBindingError):
            if self.lessons.unbound:
                raise error
            self.lessons.unbound = True
            return
        self._overflows += 1
        if self._overflows > _OVERFLOW_RETRIES:
            raise error
        self._refused_tokens = refused.record.tally.sent
        self.lessons.ceiling = max(self._refused_tokens * 2 // 3, 1)
        # That status is about bytes or a rate, and says nothing of the model's context.
        self.lessons.lasting = error.status != 413

    def raise_ceiling(self) -> bool:
        """Go halfway back to the size that was refused. False if there is no size left to try."""
        ceiling = self.lessons.ceiling
        if ceiling is None or ceiling + 1 >= self._refused_tokens:
            return False
        self.lessons.ceiling = (ceiling + self._refused_tokens) // 2
        return True

    def learn_from_output(self, response: ModelResponse) -> bool:
        """True if the answer does not match the output type, and is to be asked for again."""
        output, message = self._turn.spec.output, response.message
        if output is None or message.tool_calls:
            return False
        try:
            output.parse(message.text)
            return False
        except ValueError as error:
            problem = f"{error}{' (it was cut off at max_output_tokens)' * response.truncated}"
        self._wrong_outputs += 1
        if self._wrong_outputs > _OUTPUT_RETRIES:
            raise OutputError(
                f"The model's answer did not match the output type in {self._wrong_outputs} "
                f"attempts: {problem}"
            )
        tokens, count = min(self._turn.settings.room // 8, 500), self._turn.settings.count
        self.lessons.correction = (
            f"You answered: {clip(shorten(message.text, 1_500), tokens, count)}\n"
            f"That does not match the schema: {clip(problem, tokens, count)}\n"
            "Answer again, with only JSON that does."
        )
        return True
