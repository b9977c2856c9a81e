"""A session's context: past requests and their accounts, and the next request for your own loop."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeAlias

import msgspec

from threadkeep import aio
from threadkeep.aio import awaitable
from threadkeep.arguments import checked
from threadkeep.context import ContextReport, ContextSettings, HistoryPolicy, Window
from threadkeep.context.builder import ContextBuilder, Prepared, Retry
from threadkeep.context.record import Prompt, encode_record, record_of
from threadkeep.context.report import has_report, rebuild, reviews
from threadkeep.context.summaries import ModelCall, SummaryJob
from threadkeep.db import usage_totals
from threadkeep.errors import ConflictError, NotFoundError
from threadkeep.messages import encode_message
from threadkeep.models.base import ModelRequest, ModelResponse, ask
from threadkeep.recall.gather import Recall
from threadkeep.recall.refs import References
from threadkeep.scope import SessionKey
from threadkeep.sessions import heads, log
from threadkeep.sessions.history import StoredHistory
from threadkeep.sessions.log import Entry
from threadkeep.store.resources import Resources
from threadkeep.threads import block_on, current_cancellation, time_limit
from threadkeep.usage import Usage
from threadkeep.values import Json, check_count, check_seconds, clean_text

if TYPE_CHECKING:
    from threadkeep.store.sdk_calls import GivenTool

_BLOCK = 500
_Call: TypeAlias = tuple[str, Usage]
"""A model's name, and what one call to it used."""


@checked
class SessionContext:
    """A model call is named by the position of its response: `entry.position`."""

    def __init__(self, resources: Resources, key: SessionKey) -> None:
        self._resources, self._key = resources, key
        self._references = References(lambda: resources.index, key.scope)

    def prepare(
        self,
        *,
        instructions: str = "",
        tools: Iterable[object] = (),
        history: HistoryPolicy | None = None,
        budget: int = 32_000,
        max_output_tokens: int | None = None,
        count_tokens: Callable[[str], int] | None = None,
        recall: bool | Recall = True,
        model_timeout: float = 600.0,
    ) -> "NextRequest":
        """The request that answers the session's latest user message. Nothing is written.

        The options are `Agent`'s, and `tools` may also be dicts as OpenAI or Anthropic takes them.
        `Summarize()` with no summarizer uses `extractive_summary`.
        """
        from threadkeep.store import sdk_calls

        settings = ContextSettings(
            history=Window() if history is None else history,
            budget=budget,
            max_output_tokens=max_output_tokens,
            count_tokens=count_tokens,
            recall=recall,
        )
        stored, spent = self._history(), list[_Call]()
        given = sdk_calls.read_tools(tools)
        specs = tuple(tool.spec for tool in given)
        prompt = Prompt(clean_text(instructions, "The instructions"), specs)
        builder = ContextBuilder(settings, prompt, None, self._references, stored.head)
        prepared = builder.prepare(stored, Retry())
        if isinstance(prepared, SummaryJob):
            spent = _summarize(prepared, check_seconds(model_timeout, "model_timeout"))
            prepared = builder.prepare(stored, Retry(), summarized=prepared)
        assert isinstance(prepared, Prepared)
        return NextRequest(self._resources, stored, prepared, spent, given)

    def report(self, position: int | None = None) -> ContextReport:
        """The account of a model call: by default, the latest."""
        history, entry = self._response(position, has_report)
        return reviews(history, [entry], self._references)[0].report

    def request(self, position: int | None = None) -> ModelRequest:
        """Exactly what a model call was sent, except that erased quotes are tombstones."""
        history, entry = self._response(position, record_of)
        record = record_of(entry)
        assert record is not None
        return rebuild(history, record, self._references)

    def reports(self, last: int = 100, *, before: int | None = None) -> dict[int, ContextReport]:
        """The accounts of the last model calls, oldest first, by position. `before` pages back."""
        upto = None if before is None else check_count(before, "before", 1) - 1
        try:
            history = self._history()
        except NotFoundError:
            return {}
        entries = self._responses(history, check_count(last, "last"), upto)
        found = zip(entries, reviews(history, entries, self._references), strict=True)
        return {entry.position: seen.report for entry, seen in found}

    def _history(self) -> StoredHistory:
        with self._resources.db.read() as tx:
            head = heads.find(tx, self._key)
        if head is None:
            raise NotFoundError(f"The session {self._key.name!r} is empty. Append a message first.")
        return StoredHistory(self._resources.db, head)

    def _response(
        self, position: int | None, wanted: Callable[[Entry], object]
    ) -> tuple[StoredHistory, Entry]:
        history = self._history()
        if position is None:
            entries = self._responses(history, 1, None)
        else:
            upto = min(check_count(position, "position", 1), history.revision)
            entries = [e for e in log.standing(history.read(position - 1, upto)) if wanted(e)]
        if not entries:
            where = "" if position is None else f" at position {position}"
            raise NotFoundError(f"The session {self._key.name!r} has no model call{where}.")
        return history, entries[0]

    def _responses(self, history: StoredHistory, count: int, upto: int | None) -> list[Entry]:
        found: list[Entry] = []
        while len(found) < count:
            with self._resources.db.read() as tx:
                entries = log.read_last(tx, history.head, min(4 * count, _BLOCK) + 16, upto)
            if not entries:
                break
            found[:0], upto = filter(record_of, entries), entries[0].position - 1
        return found[max(len(found) - count, 0) :]

    aprepare = awaitable(prepare)
    areport = awaitable(report)
    arequest = awaitable(request)
    areports = awaitable(reports)


@checked
class NextRequest:
    """A request to send to your own model. Give the response to `save`, to store it."""

    def __init__(
        self,
        resources: Resources,
        history: StoredHistory,
        prepared: Prepared,
        spent: list[_Call],
        tools: "list[GivenTool]",
    ) -> None:
        self._db, self._history = resources.db, history
        self._record, self._spent, self._tools = prepared.record, spent, tools
        self.request, self.messages = prepared.request, list(prepared.request.messages)
        seen = prepared.review()
        self.report, self.citations = seen.report, seen.citations

    def for_openai(self) -> dict[str, Json]:
        """The arguments for `chat.completions.create`, but for `model`."""
        from threadkeep.store import sdk_calls

        return sdk_calls.for_openai(self.request, self._tools)

    def for_anthropic(self) -> dict[str, Json]:
        """The arguments for Anthropic's `messages.create`, but for `model`."""
        from threadkeep.store import sdk_calls

        return sdk_calls.for_anthropic(self.request, self._tools, self._record.reserved)

    def save(self, response: object, usage: Usage | None = None, *, model: str = "") -> int:
        """Append the response with the record of this request, and return the new revision.

        It is a text, a `Message`, or what OpenAI's or Anthropic's client returned. `usage` counts
        towards the user's totals, and `model` is the name that it is priced by. By default both
        are read from a client's response.
        Raises `ConflictError` if the session has changed since it was prepared.
        """
        from threadkeep.store import sdk_calls

        message, reported, named = sdk_calls.read_response(response)
        usage, model = usage or reported, model or named
        ModelResponse(message, usage)  # It checks both.
        record = encode_record(msgspec.structs.replace(self._record, usage=usage))
        calls = [*self._spent, (clean_text(model), _one_call(usage))]
        with self._db.write() as tx:
            head = heads.find_by_id(tx, self._history.head.id, lock=True)
            if head is None or head.name is None:
                raise ConflictError("The session was deleted after this request was prepared.")
            head.check_writable()
            log.check_revision(head, self._history.revision)
            log.append(tx, head, [encode_message(message, tx.now)], record=record)
            head.usage = msgspec.json.encode(sum((used for _, used in calls), head.total_usage))
            heads.save(tx, head)
            usage_totals.record(tx, head.scope, head.id, calls)
            return head.revision

    asave = awaitable(save)


def _one_call(usage: Usage | None) -> Usage:
    usage = usage or Usage()
    return msgspec.structs.replace(usage, requests=usage.requests or 1)


def _summarize(job: SummaryJob, timeout: float) -> list[_Call]:
    """Write a summary outside any run, and return the calls that it took."""
    spent = []
    while job.pending:
        try:
            call = job.next_call()
            with time_limit(timeout, current_cancellation()):
                if isinstance(call, ModelCall):
                    response = block_on(ask(call.model, call.request))
                    spent.append((call.model.name, _one_call(response.usage)))
                    job.accept(response.message.text)
                else:
                    job.accept(block_on(aio.call(call)))
        except Exception as error:  # A function of the user's may raise anything.
            job.fail(error)
    return spent
