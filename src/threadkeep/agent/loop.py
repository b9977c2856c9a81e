"""The tool loop. It keeps nothing that the journal does not, so a run resumes from any step."""

from threadkeep.agent import events
from threadkeep.agent.events import StreamEvent
from threadkeep.agent.model_calls import Asker, Turn
from threadkeep.agent.tool_calls import ToolRound, with_unique_call_ids
from threadkeep.context import Review
from threadkeep.errors import (
    LeaseLostError,
    RunError,
    StepLimitError,
    StorageError,
    ThreadkeepError,
)
from threadkeep.runs.journal import Step
from threadkeep.runs.records import Outcome

_SUCCEEDED = Outcome("succeeded")
_OVER_BUDGET = Outcome("over_budget", "This session has used up its token budget.")


def drive(turn: Turn) -> Review | None:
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
            return _steps(turn)
        except (LeaseLostError, StorageError):
            raise
        except ThreadkeepError as error:
            _fail(turn, error)
            raise
        except Exception as error:
            failure = RunError(f"The run failed: {type(error).__name__}: {error}")
            failure.retryable = True
            _fail(turn, failure)
            raise failure from error


def _fail(turn: Turn, error: ThreadkeepError) -> None:
    """End the run. Left open, it would hold its waiters, and workers would retry it for ever."""
    resumable = True
    if isinstance(error, RunError):
        error.run_id, resumable = turn.journal.run_id, error.retryable
    note = str(error).encode(errors="replace").decode()
    turn.commit(Step(outcome=Outcome("failed", note, type(error).__name__, resumable)))


def _steps(turn: Turn) -> Review | None:
    journal, asker = turn.journal, Asker(turn)
    tools = ToolRound(turn, asker)
    while True:
        while journal.actions:
            tools.run()
            if journal.actions and journal.pause():
                return None
        if turn.over_budget:
            turn.commit(Step(outcome=_OVER_BUDGET))
            return None
        if journal.steps >= turn.spec.max_steps:
            raise StepLimitError(
                f"The model was still calling tools after {journal.steps} steps. "
                "Raise max_steps, or tell it when to stop."
            )
        if (answer := asker.ask()) is None:
            continue  # A summary or a retry used up the session's tokens.
        response = with_unique_call_ids(answer.message)
        step = Step(response=response, record=answer.record)
        if not (calls := response.tool_calls):
            step.outcome, step.also = _SUCCEEDED, turn.spec.with_answer
            turn.commit(step)
            return answer.review
        tools.plan(step, calls)
        journal.cancellation.check()
        turn.commit(step)
        for call in calls:
            turn.emit(StreamEvent("tool_call", call=call))
        for _, refusal in step.results:
            turn.emit(StreamEvent("tool_result", result=refusal.tool_results[0]))
