"""A session, automatic recall, and memory and knowledge tools, for the OpenAI Agents SDK."""

import weakref
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import update_wrapper
from typing import Any

import msgspec

from threadkeep.aio import awaitable
from threadkeep.arguments import checked
from threadkeep.errors import ConflictError, ThreadkeepError
from threadkeep.extras import needs_extra
from threadkeep.framework_state import events
from threadkeep.integrations import tools
from threadkeep.integrations.recall import Line, RequestRecall, text_in, with_block
from threadkeep.recall.gather import Recall
from threadkeep.sessions.formats import responses
from threadkeep.sessions.heads import Head
from threadkeep.store.session import Session as StoredSession
from threadkeep.store.user import ScopedView, User

with needs_extra("openai-agents", "The OpenAI Agents adapter"):
    from agents import (
        FunctionTool,
        RunContextWrapper,
        SessionSettings,
        TResponseInputItem,
        default_tool_error_function,
        function_tool,
    )
    from agents.run_config import CallModelData, ModelInputData

_Run = RunContextWrapper[Any] | None
# The runs that the current task works for. A tool's task inherits those of the run that called it.
_around: ContextVar[tuple[weakref.ref[Any], ...]] = ContextVar("around", default=())
_encode_lines = msgspec.json.Encoder().encode_lines
_decode_lines = msgspec.json.Decoder().decode_lines


class OvertakenError(ConflictError):
    """Another run wrote to an exclusive session. `items` are those that were refused."""

    items: list[TResponseInputItem]


class Session:
    """Takes the place of `SQLiteSession`: `Session(store.user("ada").session("ticket-812"))`.

    Args:
        exclusive: By default simultaneous runs all store their items, as in `SQLiteSession`. With
            True, a run raises `OvertakenError` if another wrote after it read the history.
    """

    @checked
    def __init__(
        self,
        session: StoredSession,
        session_settings: SessionSettings | None = None,
        *,
        exclusive: bool = False,
    ) -> None:
        self.session, self.session_id = session, session.id
        self.session_settings: SessionSettings | None = SessionSettings().resolve(session_settings)
        self._exclusive, self._db = exclusive, session.store._resources.db
        # The whole history as last read, in the form that gives fresh copies soonest.
        self._history: tuple[Head | None, bytes] = None, b""
        # The revision that each live run last saw, by the id of its context.
        self._seen: dict[int, int] = {}

    async def get_items(
        self, limit: int | None = None, *, wrapper: _Run = None
    ) -> list[TResponseInputItem]:
        """The last `limit` items, or all, oldest first."""
        if wrapper is not None and self._exclusive:
            _around.set(
                (*(run for run in _around.get() if run() is not None), weakref.ref(wrapper))
            )
        return await awaitable(self._get)(limit, wrapper)

    async def add_items(self, items: list[TResponseInputItem], *, wrapper: _Run = None) -> None:
        """Store all the items or none."""
        if items:
            await awaitable(self._add)(items, wrapper)

    async def pop_item(self, *, wrapper: _Run = None) -> TResponseInputItem | None:
        """Take back the last item, and return it."""
        return await awaitable(self._pop)()

    async def clear_session(self, *, wrapper: _Run = None) -> None:
        """Erase every item, and the user's memory of them."""
        self._seen.clear()
        self._history = None, b""
        await self.session.aclear()

    async def _atomic_replace_items(self, items: list[TResponseInputItem]) -> bool:
        """The SDK's compaction calls this, if it is there, instead of clearing the session."""
        await self.session.aappend(responses.to_compaction(items))
        self._seen.clear()
        return True

    def _get(self, limit: int | None, run: _Run) -> list[TResponseInputItem]:
        if limit is None and self.session_settings is not None:
            limit = self.session_settings.limit
        if limit is None or limit < 0:
            items, revision = self._all()
        else:
            stored, revision = events.read_tail(self._db, self.session._key, limit)
            items = responses.to_items(stored)[0][-limit:]
        if run is not None and self._exclusive and id(run) not in self._seen:
            weakref.finalize(run, self._seen.pop, id(run), None)
            self._seen[id(run)] = revision
        return items

    def _all(self) -> tuple[list[TResponseInputItem], int]:
        seen, earlier = self._history
        head, grown, stored = events.read_growth(self._db, self.session._key, seen)
        added, compacted = responses.to_items(stored)
        earlier = earlier if grown and not compacted else b""
        self._history = head, earlier + _encode_lines(added)
        return _decode_lines(earlier) + added, head.revision if head else 0

    def _add(self, items: list[TResponseInputItem], run: _Run) -> None:
        messages = [responses.to_message(item) for item in items]
        expected = self._seen.pop(id(run), None)
        try:
            revision = self.session.append(*messages, expected_revision=expected)
        except ConflictError as error:
            if type(error) is not ConflictError:
                raise
            overtaken = OvertakenError(
                f"Another run wrote to the exclusive session {self.session_id!r} during this one, "
                "whose latest items were not stored. To keep them, pass this error's `items` to "
                "add_items."
            )
            overtaken.items = list(items)
            raise overtaken from error
        if expected is not None:
            self._seen[id(run)] = revision
        self._pass_over(revision - len(messages), revision)

    def _pop(self) -> TResponseInputItem | None:
        while True:
            last, revision = events.read_tail(self._db, self.session._key, 1)
            items, compacted = responses.to_items(last)
            if not last or (compacted and not items):
                return None
            try:
                if compacted:
                    shorter = responses.to_compaction(items[:-1])
                    self.session.append(shorter, expected_revision=revision)
                else:
                    self.session.pop(expected_revision=revision)
            except ConflictError as error:
                if type(error) is not ConflictError:
                    raise
            else:
                self._pass_over(revision, revision + 1)
                return next(reversed(items), None)

    def _pass_over(self, before: int, after: int) -> None:
        """A run's own tools, hooks and nested runs may write through this object."""
        for run in _around.get():
            if self._seen.get(id(run())) == before:
                self._seen[id(run())] = after


@checked
def recall(
    user: User | StoredSession, *, options: Recall | None = None
) -> Callable[[CallModelData[Any]], Awaitable[ModelInputData]]:
    """Sends the profile and what bears on the message: `RunConfig(call_model_input_filter=...)`.

    Give the run's session in place of its user, so that its own turns are not sent twice.
    """
    view = ScopedView(user.store, user._key.scope) if isinstance(user, StoredSession) else user
    session = user.id if isinstance(user, StoredSession) else None

    def add_recall(data: CallModelData[Any]) -> ModelInputData:
        items: list[Any] = list(data.model_data.input)
        lines = [Line(responses.role_of(item), text_in(item.get("content"))) for item in items]
        # A handoff may fold the whole conversation into one message of the assistant's.
        folded = all(line.role != "user" for line in lines) and bool(lines and lines[0].text)
        if folded:
            lines[0] = Line("user", lines[0].text)
        for index, block in RequestRecall(view, session, lines, options).blocks().items():
            if folded:
                items.insert(0, {"role": "user", "content": block})
                continue
            content = with_block(block, items[index]["content"], "input_text")
            items[index] = items[index] | {"content": content}
        return ModelInputData(items, data.model_data.instructions)

    return awaitable(add_recall)


@checked
def memory_tools(user: User | StoredSession) -> list[FunctionTool]:
    """Tools with which the model remembers, recalls and forgets, for this user only.

    Give a session in place of its user to record where facts came from, and to respect its privacy.
    """
    return [_tool(function) for function in tools.memory_functions(user)]


@checked
def knowledge_tool(owner: ScopedView) -> FunctionTool:
    """A tool that searches a store's documents, or a user's together with the store's."""
    return _tool(tools.document_search(owner))


def _tool(function: Callable[..., str]) -> FunctionTool:
    def explain(run: RunContextWrapper[Any], error: Exception) -> str:
        ours = isinstance(error, ThreadkeepError)
        return str(error) if ours else default_tool_error_function(run, error)

    named = update_wrapper(awaitable(function), function)  # The model sees its name and docstring.
    return function_tool(named, failure_error_function=explain)
