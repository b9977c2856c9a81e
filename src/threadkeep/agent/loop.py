"""The tool loop. It keeps nothing that the journal does not, so a run resumes from any step.

It is a coroutine that awaits only models and tools: see `threads.py` for how it is run.
"""

from msgspec.structs import replace

from threadkeep.agent import events, model_calls
from threadkeep.agent.events import StreamEvent
from threadkeep.agent.model_calls import Retries
from threadkeep.agent.tool_calls import ToolCalls, with_unique_call_ids
from threadkeep.agent.turn import Turn
from threadkeep.context import Review
from threadkeep.context.builder import Answer, Prepared
from threadkeep.context.summaries import SummaryJob
from threadkeep.errors import (
    ContextBudgetError,
    ContextOverflowError,
    LeaseLostError,
    RunError,
    StepLimitError,
    StorageError,
    ThinkingBindingError,
    ThreadkeepError,
)
from threadkeep.runs.journal import Step
from threadkeep.runs.records import Outcome

_SUCCEEDED = Outcome("succeeded")
_OVER_BUDGET = Outcome("over_budget", "This session has used up its token budget.")


async def run_loop(turn: Turn) -> Review | None:
    """Work until the run ends or pauses. A failure is recorded, then raised.

    Returns the review of the answer, if there is one.
    """
    attributes: events.Attributes = {
        "gen_ai.agent.name": turn.spec.name,
        "threadkeep.run.id": turn.journal.run_id,
    }
    if turn.session is not None:
        attributes["gen_ai.conversation.id"] = turn.session.id
    with events.span("invoke_agent", turn.spec.name, attributes):
        try:
            return await _steps(turn)
        except (LeaseLostError, StorageError):
            raise
        except ThreadkeepError as error:
            _fail(turn, error)
            raise
        except Exception as error:
            failure = RunError(f"The run failed with {type(error).__name__}: {error}")
            failure.retryable, failure.__cause__ = True, error
            _fail(turn, failure)
            raise failure from error


async def _steps(turn: Turn) -> Review | None:
    await turn.open()
    tools, retries = ToolCalls(turn), Retries(turn)
    while True:
        # Run the tools that the last response asked for.
        if not await tools.run() or _end_early(turn):
            return None

        # Gather, plan and render the request.
        prepared = await _prepare(turn, retries)
        if turn.over_budget:  # A summary used up the session's tokens.
            continue

        # Call the model.
        try:
            response = await model_calls.respond(turn, prepared)
        except (ContextOverflowError, ThinkingBindingError) as error:
            retries.learn_from_error(error, prepared)
            continue
        if retries.learn_from_output(response):
            continue
        response = replace(response, message=with_unique_call_ids(response.message))
        answer = turn.context.answer(prepared, response)

        # Commit the response, with the intent to make its calls.
        if not turn.own_calls(answer.message):
            return _commit_answer(turn, answer)
        await tools.commit_intent(answer, prepared.request.messages)
        retries = Retries(turn)


async def _prepare(turn: Turn, retries: Retries) -> Prepared:
    """The next request. The plan may need a summary first."""
    history, lessons, summarized = turn.journal.history, retries.lessons, None
    try:
        while isinstance(step := turn.context.prepare(history, lessons, summarized), SummaryJob):
            await model_calls.summarize(turn, summarized := step)
    except ContextBudgetError as error:
        if lessons.ceiling is None:
            raise
        if retries.raise_ceiling():  # It is a guess, and the model may hold more.
            return await _prepare(turn, retries)
        raise ContextOverflowError(
            f"{turn.spec.model.name} says that the request is too long, even with no "
            "history. Shorten the message, the instructions or the tools, lower "
            "max_output_tokens, or use a model with a longer context."
        ) from error
    return step


def _commit_answer(turn: Turn, answer: Answer) -> Review:
    if answer.rewritten:
        turn.emit(StreamEvent("retry"))
    also = turn.spec.with_answer
    turn.commit(Step(response=answer.message, record=answer.record, outcome=_SUCCEEDED, also=also))
    return answer.review


def _end_early(turn: Turn) -> bool:
    """End the run if it may not call the model again, and say whether it did."""
    if turn.waits_for_client:
        turn.commit(Step(outcome=_SUCCEEDED, also=turn.spec.with_answer))
    elif turn.over_budget:
        turn.commit(Step(outcome=_OVER_BUDGET))
    elif turn.journal.steps >= turn.spec.max_steps:
        raise StepLimitError(
            f"The model was still calling tools after {turn.journal.steps} steps. "
            "Raise max_steps, or tell it when to stop."
        )
    else:
        return False
    return True


def _fail(turn: Turn, error: ThreadkeepError) -> None:
    """End the run. Left open, it would hold its waiters, and workers would retry it for ever."""
    resumable = True
    if isinstance(error, RunError):
        error.run_id, resumable = turn.journal.run_id, error.retryable
    note = str(error)
    if error.__cause__ is not None and not isinstance(error.__cause__, ThreadkeepError):
        # The text of someone else's exception may hold a key. It is raised, but never stored.
        note = note.removesuffix(f": {error.__cause__}")
    note = note.encode(errors="replace").decode()
    turn.commit(Step(outcome=Outcome("failed", note, type(error).__name__, resumable)))
