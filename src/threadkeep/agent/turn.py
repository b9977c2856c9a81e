"""One attempt at a turn: its settings, its context and tools, and what its next commit holds."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, cached_property
from itertools import groupby
from typing import Any

from threadkeep.agent.builtin_tools import (
    RESULT_TOOL,
    Results,
    result_spec,
    result_tool,
    search_tool,
)
from threadkeep.agent.events import Emit, StreamEvent
from threadkeep.agent.spec import AgentSpec
from threadkeep.agent.tools import Tool, user_of
from threadkeep.aio import call
from threadkeep.artifacts import Artifacts
from threadkeep.context.builder import ContextBuilder
from threadkeep.context.erasure import without_summary
from threadkeep.context.record import Prompt
from threadkeep.errors import ConfigError
from threadkeep.messages import Message, Part, Text, Thinking, ToolCall
from threadkeep.models.base import Delta, ToolSpec
from threadkeep.recall.gather import Recall, Recaller, recall_options
from threadkeep.recall.refs import SEARCH_TOOL, References
from threadkeep.runs.audit import Note
from threadkeep.runs.guard import SessionGuard
from threadkeep.runs.journal import Journal, Step
from threadkeep.scope import Scope
from threadkeep.sessions.history import StoredHistory
from threadkeep.store.app import Store
from threadkeep.store.session import Session
from threadkeep.store.user import User
from threadkeep.threads import guarding, time_limit, write_guard
from threadkeep.usage import Usage
from threadkeep.values import clean_text


class Turn:
    """What the steps of the loop share. `session` is None unless the turn is kept in a store."""

    context: ContextBuilder
    """Builds its requests, once it is open."""

    def __init__(
        self,
        spec: AgentSpec,
        journal: Journal,
        session: Session | None,
        store: Store | None,
        emit: Emit | None,
        user: User | None = None,
    ) -> None:
        self.spec, self.journal, self.session, self.store = spec, journal, session, store
        self.streaming, self._emit = emit is not None, emit
        self._user = user
        """That of a turn with no session. Tools do not get it, or a model could store facts."""
        self.streamed: list[Delta] = []
        """The pieces of the response that is being written."""
        self.unsaved: list[Step] = []
        """What was known of its tool calls when it was interrupted."""
        self._choices = journal.choices
        self._spent: Usage | None = None
        self._notes: list[Note] = []

    async def open(self) -> None:
        """Settle the instructions, tools and recall options that its requests carry."""
        spec, choices, store = self.spec, self._choices, self.store
        self.settings = spec.context_for(choices)
        instructions = "\n\n".join(filter(None, (await self._instructions(), choices.instructions)))
        tools = (*(tool.spec for tool in spec.tools.values()), *choices.client_tools)
        schema = spec.output.schema if spec.output else choices.output_schema
        self._builtins = self._choose_builtins()
        history = self.journal.history
        self._head = history.head if isinstance(history, StoredHistory) else None
        unstored = store.scope if store else Scope("default")
        scope = self.session._key.scope if self.session else unstored
        self.context = ContextBuilder(
            self.settings,
            Prompt(instructions, tools, self._builtins, schema),
            spec.model,
            References(lambda: store._resources.index if store else None, scope),
            self._head,
            None if choices.continues else self.journal.first,
        )

    async def _instructions(self) -> str:
        instructions = self.spec.instructions
        if isinstance(instructions, str):
            return instructions
        with self.calling_host(self.spec.model_timeout) as guard:
            session = self.session_for_host(guard)
            text = await call(instructions, self._user or user_of(session), session)
        if not isinstance(text, str):
            raise ConfigError(f"instructions must return a string, not {type(text).__name__}.")
        return clean_text(text)

    def new_guard(self) -> SessionGuard | None:
        """Refuses the writes of the host's code once the session's user is erased."""
        if (session := self.session) is None or not session.user_id:
            return None
        return SessionGuard(session._key, session._db.location)

    def session_for_host(self, guard: SessionGuard | None) -> Session | None:
        """The session with the guard built in, as the host's code may hand it to another thread."""
        if self.session is None or guard is None:
            return self.session
        return Session(self.session.store._guarded_by(guard), self.session._key)

    @contextmanager
    def calling_host(self, seconds: float) -> Iterator[SessionGuard | None]:
        """Limit the time of a function of the host's, and guard its writes as a tool's are."""
        guard = self.new_guard()
        with guarding(guard or write_guard.get()), time_limit(seconds, self.journal.cancellation):
            yield guard

    # Tools.

    def _choose_builtins(self) -> tuple[ToolSpec, ...]:
        """They are there from the start: adding one later would change the prefix."""
        taken = {*self.spec.tools, *(tool.name for tool in self._choices.client_tools)}
        recall, builtins = recall_options(self.settings.recall), []
        if taken and RESULT_TOOL not in taken:
            builtins.append(result_spec())
        if recall is not None and SEARCH_TOOL not in taken:
            wanted = recall.search_tool
            if self.settings.grounded if wanted is None else wanted:
                builtins.append(_search_spec())
        return tuple(builtins)

    @cached_property
    def tools(self) -> Mapping[str, Tool[..., Any]]:
        """The agent's tools and the built-in ones."""
        tools, recaller = dict(self.spec.tools), self.context.recaller
        for builtin in self._builtins:
            if builtin.name == RESULT_TOOL:
                tools[RESULT_TOOL] = result_tool(self.results)
            elif recaller is not None:
                tools[SEARCH_TOOL] = search_tool(recaller)
        return tools

    @cached_property
    def results(self) -> Results:
        """Sets large tool results aside, and reads them back."""
        head, artifacts = self._head, None
        readable = result_spec() in self._builtins or not self.spec.tools
        if head is not None and self.store is not None and readable:
            artifacts = Artifacts(self.store._resources.blobs, head.scope, head.id)
        count, room = self.settings.count, self.settings.room
        return Results(lambda: self.journal.history, artifacts, count, room)

    def own_calls(self, response: Message) -> list[ToolCall]:
        """The calls that this run makes. Those to the client's tools are left to the client."""
        theirs = {tool.name for tool in self._choices.client_tools}
        return [call for call in response.tool_calls if call.name not in theirs]

    @property
    def waits_for_client(self) -> bool:
        """Whether a response has called one of the client's tools."""
        if not (self._choices.client_tools and self.journal.steps):
            return False
        messages = (entry.message for entry in self.journal.entries())
        return any(self.own_calls(message) != message.tool_calls for message in messages)

    # What it reports and commits.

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

    def spend(self, usage: Usage) -> None:
        self._spent = usage if self._spent is None else self._spent + usage

    def commit(self, step: Step) -> None:
        """Save a step, with the usage and the events since the last one."""
        step.usage, step.notes, step.after_erasure = self._spent, self._notes, _without_summary
        self.journal.commit(step)
        self._spent, self._notes, self.streamed = None, [], []

    def save_what_is_known(self) -> None:
        """After an interruption, leave only the calls that are really under way with no outcome."""
        while self.unsaved:
            self.commit(self.unsaved[0])
            del self.unsaved[0]

    def fragment(self) -> Message | None:
        """What had been streamed of a response that was cut off."""
        parts: list[Part] = []
        for kind, deltas in groupby(self.streamed, lambda delta: delta.kind):
            text = "".join(delta.text for delta in deltas)
            parts.append(Text(text) if kind == "text" else Thinking(text, complete=False))
        return Message("assistant", parts=parts, extra={"incomplete": True}) if parts else None


def _without_summary(record: bytes) -> bytes:
    """A summary that was written beside an erasure may tell what that erased."""
    return without_summary(record, 0, lambda _: True) or record


@cache
def _search_spec() -> ToolSpec:
    """The same for every turn, and slow to derive."""
    return search_tool(Recaller(None, Scope("default"), Recall(), None)).spec
