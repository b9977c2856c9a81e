"""Runs the tool calls of one response side by side, saving each result as it completes."""

import logging
import time
import traceback
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

import msgspec

from threadkeep import limits
from threadkeep.agent import events
from threadkeep.agent.events import StreamEvent
from threadkeep.agent.model_calls import Asker, Turn
from threadkeep.agent.tools import Question, Tool, ToolContext
from threadkeep.aio import resolve
from threadkeep.errors import (
    InvalidInputError,
    LimitError,
    StorageUnavailableError,
    ThreadkeepError,
    ToolError,
)
from threadkeep.messages import File, Message, ToolCall, encode_message, new_call_id
from threadkeep.runs.actions import UNKNOWN_OUTCOME, Action
from threadkeep.runs.audit import digest
from threadkeep.runs.journal import Step
from threadkeep.threads import Cancelled, Task
from threadkeep.values import clean_text

if TYPE_CHECKING:
    from threadkeep.agent.schemas import Arguments


_UNSETTLED = (
    "Not run: an earlier call to this tool with the same arguments may already have taken "
    "effect, and an operator has not checked it yet. Tell the user."
)

_RETRY_SECONDS = 0.1
# A Ctrl-C that comes just as a wait begins is raised only when the wait ends.
_LONGEST_WAIT = 0.5

_log = logging.getLogger("threadkeep")

Ending = Message | Question


class ToolRound:
    def __init__(self, turn: Turn, asker: Asker) -> None:
        self._turn, self._asker, self._journal = turn, asker, turn.journal

    def plan(self, step: Step, calls: list[ToolCall]) -> None:
        """Add to a response's step the intent to run each call, or the reason not to."""
        journal, unsettled = self._journal, self._journal.unsettled()
        deadline = journal.now() + int(self._turn.spec.approval_timeout * 1e6)
        actions: list[Action] = []
        refusals: list[tuple[Action, Message]] = []
        for index, call in enumerate(calls):
            id = f"{journal.run_id}_{journal.steps + 1}_{index:03}"
            action = Action(id, journal.run_id, call, "", "ready")
            try:
                tool, arguments = self._check(call)
                fingerprint = digest(
                    journal.salt, b"%b:%b" % (tool.name.encode(), arguments.canonical)
                )
                action = action.to("ready", digest=fingerprint, repeatable=tool.repeatable)
                if fingerprint in unsettled:
                    raise ToolError(_UNSETTLED)
                if resolve(tool.wants_approval(arguments.values)):
                    action = action.to("approval", expires_at=deadline)
                elif len(actions) < limits.PARALLEL_TOOL_CALLS:
                    action = action.to("started")
                actions.append(action)
            except Exception as error:  # Validators and approval rules are the user's code.
                refusals.append((action, _failure(action, error)))
        step.actions, step.results = actions, refusals

    def run(self) -> None:
        """Run every call that may run. Those that wait for a person are left in the journal."""
        cancellation = self._journal.cancellation
        ended: SimpleQueue[Task[Ending] | None] = SimpleQueue()
        running: dict[Task[Ending], tuple[Action, float]] = {}
        try:
            with cancellation.waking(lambda: ended.put(None)):
                while True:
                    cancellation.check()
                    for action in self._startable([action for action, _ in running.values()]):
                        tool = self._asker.tools.get(action.call.name)
                        timeout = (tool and tool.timeout) or 1e9
                        task = Task(lambda a=action: self._execute(a), ended.put)  # type: ignore[misc]
                        running[task] = (action, time.monotonic() + timeout)
                    if not running:
                        return
                    self._save_next(running, ended)
        except (Cancelled, KeyboardInterrupt) as error:
            # Ctrl-C can land between a call's start and its entry in `running`.
            self._save_what_is_known(running, complete=isinstance(error, Cancelled))
            raise
        finally:
            for task in running:
                task.cancellation.request()

    def _save_what_is_known(
        self, running: dict[Task[Ending], tuple[Action, float]], complete: bool
    ) -> None:
        """On the way out, leave only the calls that are really under way with no outcome."""
        started = {a.id: a for a in self._journal.actions.values() if a.state == "started"}
        with suppress(ThreadkeepError):
            for task, (action, _) in running.items():
                ended = task.wait(0) and task.error is None and not task.cancellation.requested
                if started.pop(action.id, None) and ended:
                    step = _ending_step(action, task.result())
                    step.unless_saved = action
                    self._turn.commit(step)
            if complete and started:
                self._turn.commit(Step(actions=[a.to("ready") for a in started.values()]))

    def _startable(self, running: list[Action]) -> list[Action]:
        """The calls to start now, with their intent on record."""
        busy = {action.id for action in running}
        idle = [action for action in self._journal.actions.values() if action.id not in busy]
        started = [action for action in idle if action.state == "started"]
        room = limits.PARALLEL_TOOL_CALLS - len(running) - len(started)
        ready = [action.to("started") for action in idle if action.state == "ready"][:room]
        if ready:
            self._turn.commit(Step(actions=ready))
        return started + ready

    def _save_next(
        self,
        running: dict[Task[Ending], tuple[Action, float]],
        ended: SimpleQueue[Task[Ending] | None],
    ) -> None:
        first_due = min(running, key=lambda task: running[task][1])
        left = max(running[first_due][1] - time.monotonic(), 0)
        try:
            task = ended.get(timeout=min(left, _LONGEST_WAIT))
        except Empty:
            if left > _LONGEST_WAIT:
                return
            action = running[first_due][0]
            first_due.cancellation.request()
            self._save(action, Step(results=[_timed_out(action)]))
            del running[first_due]
            return
        if task in running:
            action = running[task][0]
            self._save(action, _ending_step(action, task.result()))
            del running[task]

    def _save(self, action: Action, step: Step) -> None:
        """Only this process knows how the call ended, so it outwaits a short outage."""
        deadline = time.monotonic() + self._journal.patience
        while True:
            try:
                self._turn.commit(step)
                break
            except StorageUnavailableError:
                if time.monotonic() >= deadline:
                    raise
                step.unless_saved = action
                time.sleep(_RETRY_SECONDS)
                self._journal.cancellation.check()
        for _, result in step.results:
            self._turn.emit(StreamEvent("tool_result", result=result.tool_results[0]))

    def _check(self, call: ToolCall) -> tuple[Tool[..., Any], "Arguments"]:
        tools = self._asker.tools
        if (tool := tools.get(call.name)) is None:
            known = ", ".join(tools) or "none"
            raise ToolError(f"There is no tool {call.name!r}. The tools are: {known}.")
        try:
            return tool, tool.parameters.check(call.arguments)
        except InvalidInputError as error:
            raise ToolError(str(error)) from error

    def _execute(self, action: Action) -> Ending:
        turn, call = self._turn, action.call
        key = digest(self._journal.salt, action.id.encode())
        context = ToolContext(action.run_id, call.id, key, turn.session, turn.store)
        attributes: events.Attributes = {
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.type": "function",
        }
        try:
            with events.span("execute_tool", call.name, attributes):
                tool, arguments = self._check(call)
                value = resolve(tool.parameters.bind(arguments, context)())
        except (Exception, SystemExit) as error:  # Such as from argparse, inside the tool.
            return _failure(action, error)
        if isinstance(value, Question):
            return Question(clean_text(str(value.text)))
        try:
            result = self._asker.prepare_result(_result(action, value))
            encode_message(result, 0)
        except Exception as error:
            cause = error if isinstance(error, LimitError) else _type_only(action, error)
            return action.result(f"The call was carried out, but its result is lost: {cause}")
        return result


def _ending_step(action: Action, ending: Ending) -> Step:
    if isinstance(ending, Question):
        return Step(actions=[action.to("input", question=ending.text)])
    return Step(results=[(action, ending)])


def _result(action: Action, value: object) -> Message:
    from threadkeep.agent.schemas import to_json

    items = value if isinstance(value, list | tuple) else [value]
    if not (files := [item for item in items if isinstance(item, File)]):
        return action.result(value if isinstance(value, str) else to_json(value))
    rest = [to_json(item) for item in items if not isinstance(item, File)]
    result = action.result(rest[0] if len(rest) == 1 else rest or "See the attached file.")
    return result.with_parts([*result.parts, *files])


def _failure(action: Action, error: BaseException) -> Message:
    if isinstance(error, ToolError):
        return action.result(str(error)[:10_000], is_error=True)
    return action.result(f"The tool failed with {_type_only(action, error)}.", is_error=True)


def _type_only(action: Action, error: BaseException) -> str:
    """An exception's text may hold a password, so it is shown only to a host that asks for it."""
    kind, place = type(error).__name__, traceback.extract_tb(error.__traceback__)[-1]
    told = "The tool %r failed with %s at %s:%s. Log at the level DEBUG to see the exception."
    _log.warning(told, action.call.name, kind, place.filename, place.lineno)
    _log.debug("The exception of the call %s:", action.id, exc_info=error)
    return kind


def _timed_out(action: Action) -> tuple[Action, Message]:
    if action.repeatable:
        return action, action.result("The call timed out.", is_error=True)
    text = UNKNOWN_OUTCOME.format(reason="it timed out")
    return action.to("unknown", reported=True), action.result(text, is_error=True)


def with_unique_call_ids(message: Message) -> Message:
    """Some servers repeat an id, or leave it empty, and then a result could answer either call."""
    ids = [call.id for call in message.tool_calls]
    if all(ids) and len(set(ids)) == len(ids):
        return message
    return message.with_parts(
        [
            msgspec.structs.replace(part, id=new_call_id()) if isinstance(part, ToolCall) else part
            for part in message.parts
        ]
    )
