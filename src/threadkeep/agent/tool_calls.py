"""Runs the tool calls of one response side by side, saving each result as it completes."""

import logging
import time
import traceback
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec

from threadkeep import aio, limits
from threadkeep.agent import events
from threadkeep.agent.events import StreamEvent
from threadkeep.agent.tools import Question, Tool, ToolContext
from threadkeep.agent.turn import Turn
from threadkeep.aio import SHARED_POOL, awaited, is_async
from threadkeep.context.builder import Answer
from threadkeep.errors import (
    InvalidInputError,
    LimitError,
    StorageUnavailableError,
    ToolError,
)
from threadkeep.messages import File, Message, ToolCall, encode_message, new_call_id
from threadkeep.runs import unsettled
from threadkeep.runs.actions import UNKNOWN_OUTCOME, Action
from threadkeep.runs.audit import digest
from threadkeep.runs.journal import Step
from threadkeep.threads import Cancelled, Job, Signal, cancelled_by, delay, write_guard
from threadkeep.values import clean_text

if TYPE_CHECKING:
    from threadkeep.agent.schemas import Arguments


_UNSETTLED = (
    "Not run: an earlier call to this tool with the same arguments may already have taken "
    "effect, and an operator has not checked it yet. Tell the user."
)

_RETRY_SECONDS = 0.1
_NO_LIMIT = 1e9

_log = logging.getLogger("threadkeep")

Ending = Message | Question


class ToolCalls:
    """The tool calls of one turn."""

    def __init__(self, turn: Turn) -> None:
        self._turn, self._journal = turn, turn.journal
        self._running: dict[Job[Ending], tuple[Action, float]] = {}
        """Each call under way, with its deadline."""
        self._ended: deque[Job[Ending]] = deque()
        self._changed = Signal()

    async def commit_intent(self, answer: Answer, sent: Sequence[Message]) -> None:
        """Save a response with the intent to run each of its calls, or the reason not to."""
        turn, journal = self._turn, self._journal
        calls = turn.own_calls(answer.message)
        pending, shown = journal.unsettled(), unsettled.shown_in(journal.foreign_messages() or sent)
        deadline = journal.now() + int(turn.spec.approval_timeout * 1e6)
        actions: list[Action] = []
        refusals: list[tuple[Action, Message]] = []
        for index, call in enumerate(calls):
            id = f"{journal.run_id}_{journal.steps + 1}_{index:03}"
            action = Action(id, journal.run_id, call, "", "ready")
            try:
                tool, arguments = self._check(call)
                fingerprint = unsettled.fingerprint(tool.name, arguments.canonical)
                action = action.to(
                    "ready", digest=digest(journal.salt, fingerprint), repeatable=tool.repeatable
                )
                if any(a.digest == digest(a.salt or journal.salt, fingerprint) for a in pending):
                    raise ToolError(_UNSETTLED)
                # Equal arguments can have two digests, as "5" and "5.00" do for a Decimal.
                if _same_call(tool, arguments, [a.call for a in pending]):
                    raise ToolError(_UNSETTLED)
                if not tool.repeatable and (earlier := _same_call(tool, arguments, shown)):
                    # It came with copied messages. From now on it is pending here too.
                    pending.append(action.to("unknown", call=earlier, reported=True))
                    refusals.append((pending[-1], action.result(_UNSETTLED, is_error=True)))
                    continue
                if await self._needs_approval(tool, arguments):
                    action = action.to("approval", expires_at=deadline)
                elif len(actions) < limits.PARALLEL_TOOL_CALLS:
                    action = action.to("started")
                actions.append(action)
            except Exception as error:  # Validators and approval rules are the user's code.
                refusals.append((action, _failure(action, error)))
        journal.cancellation.check()
        turn.commit(
            Step(response=answer.message, record=answer.record, actions=actions, results=refusals)
        )
        for call in calls:
            turn.emit(StreamEvent("tool_call", call=call))
        for _, refusal in refusals:
            turn.emit(StreamEvent("tool_result", result=refusal.tool_results[0]))

    async def _needs_approval(self, tool: Tool[..., Any], arguments: "Arguments") -> bool:
        if not callable(tool.needs_approval):
            return tool.needs_approval
        with self._turn.calling_host(tool.timeout or _NO_LIMIT):
            return bool(await aio.call(tool.wants_approval, arguments.values))

    async def run(self) -> bool:
        """Run the open calls. False if the run has paused, because some wait for a person."""
        while self._journal.actions:
            await self._run_those_that_may()
            if self._journal.actions and self._journal.pause():
                return False
        return True

    async def _run_those_that_may(self) -> None:
        try:
            while True:
                self._journal.cancellation.check()
                for action in self._startable([action for action, _ in self._running.values()]):
                    await self._start(action)
                if not self._running:
                    return
                await self._save_next()
        except (Cancelled, KeyboardInterrupt) as error:
            # Ctrl-C can land between a call's start and its entry in `_running`.
            self._turn.unsaved = self._what_is_known(complete=isinstance(error, Cancelled))
            raise
        finally:
            for job in self._running:
                job.cancellation.request()

    def _what_is_known(self, complete: bool) -> list[Step]:
        """The endings that are not saved yet and, if `complete`, the calls that never began."""
        started = {a.id: a for a in self._journal.actions.values() if a.state == "started"}
        steps = []
        for job, (action, _) in self._running.items():
            ended = job.done and job.error is None and not job.cancellation.requested
            if started.pop(action.id, None) and ended:
                steps.append(_ending_step(action, job.result()))
                steps[-1].unless_saved = action
        if complete and started:
            steps.append(Step(actions=[action.to("ready") for action in started.values()]))
        return steps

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

    async def _start(self, action: Action) -> None:
        """An async tool needs a thread only before and after it runs. Any other gets its own."""
        tool, store = self._turn.tools.get(action.call.name), self._turn.store
        shared = store._resources.runtime.pool if store else SHARED_POOL
        pool = shared if tool is None or is_async(tool.function) else None
        try:
            job = Job(partial(self._execute, action), self._on_end, pool)
        except RuntimeError:  # The system allows no more threads.
            result = action.result("Not run: the host is overloaded. Try again.", is_error=True)
            await self._save(action, Step(results=[(action, result)]))
        else:
            self._running[job] = (action, time.monotonic() + ((tool and tool.timeout) or _NO_LIMIT))

    def _on_end(self, job: Job[Ending]) -> None:
        self._ended.append(job)
        self._changed.set()

    async def _save_next(self) -> None:
        """Save the call that ends or times out next."""
        job = min(self._running, key=lambda job: self._running[job][1])
        action, deadline = self._running[job]
        while not self._ended and (left := deadline - time.monotonic()) > 0:
            with cancelled_by(self._journal.cancellation):
                await self._changed.wait(left)
        if not self._ended:
            job.cancellation.request()
            await self._save(action, Step(results=[_timed_out(action)]))
        elif (job := self._ended.popleft()) in self._running:
            action = self._running[job][0]
            await self._save(action, _ending_step(action, job.result()))
        self._running.pop(job, None)

    async def _save(self, action: Action, step: Step) -> None:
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
                await delay(_RETRY_SECONDS)
                self._journal.cancellation.check()
        for _, result in step.results:
            self._turn.emit(StreamEvent("tool_result", result=result.tool_results[0]))

    def _check(self, call: ToolCall) -> tuple[Tool[..., Any], "Arguments"]:
        tools = self._turn.tools
        if (tool := tools.get(call.name)) is None:
            known = ", ".join(tools) or "none"
            raise ToolError(f"There is no tool {call.name!r}. The tools are: {known}.")
        try:
            return tool, tool.parameters.check(call.arguments)
        except InvalidInputError as error:
            raise ToolError(str(error)) from error

    async def _execute(self, action: Action) -> Ending:
        turn, call = self._turn, action.call
        key = digest(self._journal.salt, action.id.encode())
        if guard := turn.new_guard():
            write_guard.set(guard)
        session = turn.session_for_host(guard)
        store = session.store if session else turn.store
        context = ToolContext(action.run_id, call.id, key, session, store, guard)
        attributes: events.Attributes = {
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.call.id": call.id,
            "gen_ai.tool.type": "function",
        }
        try:
            with events.span("execute_tool", call.name, attributes):
                tool, arguments = self._check(call)
                value = await awaited(tool.parameters.bind(arguments, context)())
        except (Cancelled, KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:  # Such as from argparse or `asyncio.run`, inside the tool.
            return _failure(action, error)
        if isinstance(value, Question):
            return Question(clean_text(str(value.text)))
        try:
            result = turn.results.set_aside(_result(action, value))
            encode_message(result, 0)
        except Exception as error:
            cause = error if isinstance(error, LimitError) else _type_only(action, error)
            return action.result(f"The call was carried out, but its result is lost: {cause}")
        return result


def _same_call(
    tool: Tool[..., Any], arguments: "Arguments", calls: list[ToolCall]
) -> ToolCall | None:
    for call in (call for call in calls if call.name == tool.name):
        with suppress(InvalidInputError):
            earlier = tool.parameters.check(call.arguments)
            if earlier.canonical == arguments.canonical or earlier.values == arguments.values:
                return call
    return None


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
