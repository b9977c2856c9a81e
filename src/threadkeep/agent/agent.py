"""The agent, as its user's program sees it."""

import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, Unpack

from threadkeep import limits
from threadkeep.agent import events
from threadkeep.agent.events import Emit, StreamEvent
from threadkeep.agent.loop import drive
from threadkeep.agent.model_calls import Turn
from threadkeep.agent.runner import Attendant, Background, Worker
from threadkeep.agent.spec import AgentSpec, collect_tools
from threadkeep.aio import async_iterable, awaitable
from threadkeep.context import ContextSettings, HistoryPolicy, Review, Window
from threadkeep.errors import ConfigError, InvalidInputError
from threadkeep.messages import File, Message
from threadkeep.models.base import Model
from threadkeep.models.choice import resolve_model
from threadkeep.recall.gather import Recall
from threadkeep.runs.commands import Command
from threadkeep.runs.journal import PlainJournal
from threadkeep.scope import check_id
from threadkeep.sessions.foreign import ListLog, MessageLog
from threadkeep.store.app import Store, check_store
from threadkeep.store.replies import Reply, make_reply
from threadkeep.store.runs import RunHandle
from threadkeep.store.session import Session
from threadkeep.threads import current_cancellation
from threadkeep.values import check_count, check_list, check_seconds, clean_text

if TYPE_CHECKING:
    from threadkeep.agent.extraction import Extractor

IfBusy: TypeAlias = Literal["queue", "reject"]


class TurnOptions(TypedDict, total=False):
    """The options of `run`, `stream` and `submit`."""

    session: Session | MessageLog | str | None
    """Where the turn is kept. An id names a session of the agent's `store` with no user."""
    command_id: str | None
    """Makes the turn happen once. Repeating it returns, or resumes, the original run."""
    if_busy: IfBusy
    files: Sequence[File]
    messages: Sequence[Message]
    """Earlier messages, for a turn with no session."""


class Agent:
    """A model with instructions and tools. It keeps no state, so share one between threads.

    Args:
        model: Such as "anthropic:claude-haiku-5-5", or a `Model`. Defaults to `THREADKEEP_MODEL`.
        name: Recorded with each run. A worker takes only the runs of its agent's name.
        tools: Typed functions, sync or async. `@tool(...)` sets their options.
        history: How much of the conversation each request carries.
        context_budget: The most tokens in a request, with the room for its output.
        max_output_tokens: That room. Defaults to an eighth of the budget, up to 4,096.
        count_tokens: Counts a text's tokens, in place of the built-in estimate.
        max_session_tokens: Once a session has used this many, its runs call no model.
        recall: Whether relevant facts, past turns and documents are added to each turn.
        grounded: Answer only from what is recalled, and refuse if nothing is.
        output: A type that the answer must match. The value is in `reply.output`.
        extract: A model, a function or an `Extractor` that proposes facts after each run.
        store: For sessions named by id, for workers, and for recall with no session.
        max_steps: The most model responses in one run.
        model_timeout: Seconds for one model call, with its retries.
        approval_timeout: After this long, a pending approval counts as denied.
    """

    def __init__(
        self,
        model: Model | str | None = None,
        *,
        name: str = "agent",
        instructions: str = "",
        tools: Iterable[Callable[..., object]] = (),
        history: HistoryPolicy | None = None,
        context_budget: int = 32_000,
        max_output_tokens: int | None = None,
        count_tokens: Callable[[str], int] | None = None,
        max_session_tokens: int | None = None,
        recall: bool | Recall = True,
        grounded: bool = False,
        output: Any = None,
        extract: "Extractor | Model | str | Callable[..., Any] | None" = None,
        store: Store | None = None,
        max_steps: int = 25,
        model_timeout: float = 600.0,
        approval_timeout: float | timedelta = timedelta(days=1),
    ) -> None:
        if max_session_tokens is not None:
            check_count(max_session_tokens, "max_session_tokens")
        if output is not None:
            from threadkeep.agent.schemas import Output

            output = Output(output)
        if extract is not None:
            from threadkeep.agent.extraction import Extractor

            extract = extract if isinstance(extract, Extractor) else Extractor(extract)
        self.store, self.extractor = None if store is None else check_store(store), extract
        self.spec = AgentSpec(
            name=check_id(name, "agent name"),
            model=resolve_model(model),
            instructions=clean_text(instructions, "The instructions"),
            tools=collect_tools(check_list(tools, "tools")),
            context=ContextSettings(
                history=Window() if history is None else history,
                budget=context_budget,
                max_output_tokens=max_output_tokens,
                count_tokens=count_tokens,
                recall=recall,
                grounded=grounded,
            ),
            output=output,
            max_steps=check_count(max_steps, "max_steps", 1),
            max_session_tokens=max_session_tokens,
            model_timeout=check_seconds(model_timeout, "model_timeout"),
            approval_timeout=check_seconds(approval_timeout, "approval_timeout"),
            with_answer=() if extract is None else (extract.enqueue,),
            after_run=() if extract is None else (partial(extract.start, name),),
        )

    def __repr__(self) -> str:
        return f"Agent({self.spec.model.name!r}, name={self.name!r})"

    @property
    def name(self) -> str:
        return self.spec.name

    def run(self, text: str | Message, **options: Unpack[TurnOptions]) -> Reply:
        """Take one turn and return its reply. A failure raises a `RunError`.

        The options are `session`, `command_id`, `if_busy`, `files` and `messages`.
        """
        return self._run(*self._prepare(text, options), None)

    def stream(
        self, text: str | Message, **options: Unpack[TurnOptions]
    ) -> Generator[StreamEvent, None, None]:
        """Like `run`, yielding events as they happen. Closing the stream cancels the run."""
        return events.stream(partial(self._run, *self._prepare(text, options)))

    def submit(
        self,
        text: str | Message,
        *,
        start: bool = True,
        on_event: Emit | None = None,
        max_queued: int = limits.QUEUED_TURNS,
        **options: Unpack[TurnOptions],
    ) -> RunHandle:
        """Store a turn durably and return its handle, without waiting for it.

        It runs in this process, which streams its events to `on_event`. With `start=False`
        it is left for a worker.
        """
        session, command = self._prepare(text, options, check_count(max_queued, "max_queued"))
        if not isinstance(session, Session):
            raise ConfigError("submit() needs a session of a Store. Pass one, or use run().")
        return Background(self.spec, session, on_event).submit(command, start)

    def resume(
        self, run_id: str, *, store: Store | None = None, allow_changes: bool = False
    ) -> Reply:
        """Continue a run after a decision, a crash or a passing failure, and return its reply.

        If the tools or instructions have changed since it started, that needs `allow_changes`.
        """
        session, run = self._locate(run_id, store)
        return Attendant(self.spec, session, waiting=True, allow_changes=allow_changes).resume(run)

    def handle(
        self, run_id: str, *, store: Store | None = None, on_event: Emit | None = None
    ) -> RunHandle:
        """Reopen one of this agent's runs. Its last decision continues the run in this process."""
        session, run = self._locate(run_id, store)
        return RunHandle(session.store._resources, run, Background(self.spec, session, on_event))

    def work(
        self,
        store: Store | None = None,
        *,
        concurrency: int = 8,
        until_idle: bool = False,
        stop: threading.Event | None = None,
    ) -> int:
        """Drive this agent's queued and abandoned runs, and return how many.

        It goes on until `stop` is set or, with `until_idle`, until there are none.
        """
        worker = Worker(self.spec, self._store(store), check_count(concurrency, "concurrency", 1))
        return worker.work(stop or threading.Event(), until_idle)

    arun = awaitable(run)
    astream = async_iterable(stream)
    asubmit = awaitable(submit)
    aresume = awaitable(resume)
    ahandle = awaitable(handle)
    awork = awaitable(work)

    def _store(self, store: Store | None = None) -> Store:
        if (store := self.store if store is None else check_store(store)) is None:
            raise ConfigError("This needs a store. Create the agent with Agent(..., store=store).")
        return store

    def _locate(self, run_id: str, store: Store | None) -> tuple[Session, int]:
        store = self._store(store)
        key, run = store.runs.locate(run_id)
        if run.agent != self.name:
            raise ConfigError(f"{run_id} belongs to the agent {run.agent!r}, not {self.name!r}.")
        return Session(store, key), run.id

    def _prepare(
        self, text: str | Message, options: TurnOptions, max_queued: int = limits.QUEUED_TURNS
    ) -> tuple[Session | MessageLog, Command]:
        if unknown := options.keys() - TurnOptions.__annotations__.keys():
            known = ", ".join(TurnOptions.__annotations__)
            raise InvalidInputError(f"Unknown option {min(unknown)!r}. The options are: {known}.")
        message = text if isinstance(text, Message) else Message("user", text)
        if files := options.get("files"):
            message = message.with_parts([*message.parts, *check_list(files, "files")])
        if message.role != "user":
            raise InvalidInputError(f"A turn starts with a user's message, not {message.role!r}.")
        if not message.text.strip() and not any(isinstance(p, File) for p in message.parts):
            raise InvalidInputError("The message is blank. Give it some text or a file.")
        if (if_busy := options.get("if_busy", "queue")) not in ("queue", "reject"):
            raise InvalidInputError(f"if_busy must be 'queue' or 'reject', not {if_busy!r}.")
        if (command_id := options.get("command_id")) is not None:
            check_id(command_id, "command id")
        command = Command(message, command_id, if_busy == "reject", max_queued)
        return self._session(options), command

    def _session(self, options: TurnOptions) -> Session | MessageLog:
        session, earlier = options.get("session"), options.get("messages")
        if session is not None and earlier:
            raise InvalidInputError("Pass session= or messages=, not both: a session has its own.")
        if isinstance(session, str):
            return self._store().session(session)
        if isinstance(session, Session):
            return session
        if options.get("command_id") is not None:
            raise ConfigError("command_id needs a session of a Store, which keeps its receipt.")
        if self.spec.max_session_tokens is not None:
            raise ConfigError("max_session_tokens needs a session of a Store, which counts them.")
        if session is None:
            return ListLog(check_list(earlier or (), "messages"))
        if not isinstance(session, MessageLog):
            raise InvalidInputError(
                f"session must be a Session, an id or a MessageLog, not {type(session).__name__}."
            )
        return session

    def _run(self, session: Session | MessageLog, command: Command, emit: Emit | None) -> Reply:
        if isinstance(session, Session):
            return Attendant(self.spec, session, waiting=True).run(command, emit)
        journal = PlainJournal(session, command.message)
        with current_cancellation().waking(journal.cancellation.request):
            seen = drive(Turn(self.spec, journal, None, self.store, emit)) or Review()
        reply = make_reply(
            journal.run_id, "succeeded", None, journal.usage, journal.entries(), seen
        )
        return self.spec.with_output(reply)
