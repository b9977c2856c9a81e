"""The agent, as its user's program sees it."""

import threading
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, Unpack

from threadkeep import limits
from threadkeep.agent import events
from threadkeep.agent.events import Emit, StreamEvent
from threadkeep.agent.runner import Background, Runner, Worker, run_unstored
from threadkeep.agent.spec import AgentSpec, IfPaused, Instructions, collect_tools
from threadkeep.aio import SHARED_POOL, awaitable, iterate, iterate_async, run_async
from threadkeep.arguments import checked
from threadkeep.context import ContextSettings, HistoryPolicy, Window
from threadkeep.errors import ConfigError, InvalidInputError
from threadkeep.messages import File, Message
from threadkeep.models.base import Model
from threadkeep.models.choice import resolve_model
from threadkeep.recall.gather import Recall
from threadkeep.runs.commands import Command
from threadkeep.runs.records import NO_CHOICES, Choices
from threadkeep.scope import check_id
from threadkeep.sessions.foreign import ListLog, MessageLog
from threadkeep.store.app import Store
from threadkeep.store.replies import Reply
from threadkeep.store.runs import RunHandle
from threadkeep.store.session import Session
from threadkeep.threads import Pool, Steps, block_on
from threadkeep.values import Json, check_count, check_seconds, clean_text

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
    """Whether to wait behind a turn that is under way, or to raise `SessionBusyError`."""
    if_paused: IfPaused | None
    """In place of the agent's."""
    recall: bool | Recall | Mapping[str, Json] | None
    """In place of the agent's. A dict changes only the options that it names."""
    files: Sequence[File] | None
    messages: Sequence[Message] | None
    """Earlier messages, for a turn with no session."""


@checked
class Agent:
    """A model with instructions and tools. It keeps no state, so share one between threads.

    Args:
        model: Such as "anthropic:claude-haiku-5-5", or a `Model`. Defaults to `THREADKEEP_MODEL`.
        name: Recorded with each run. A worker takes only the runs of its agent's name.
        instructions: A text, or a function of the turn's user and session that returns one.
        tools: Typed functions, sync or async. `@tool(...)` sets their options.
        history: How much of the conversation each request carries.
        context_budget: The most tokens in a request, with the room for its output.
        max_output_tokens: That room. Defaults to an eighth of the budget, up to 4,096.
        count_tokens: Counts a text's tokens, in place of the built-in estimate.
        max_session_tokens: Once a session has used this many, its runs call no model.
        recall: Whether relevant facts, past turns and documents are added to each turn.
        grounded: Tell the model to state only what sources and tools give, and check what it cites.
        output: A type that the answer must match. The value is in `reply.output`.
        extract: A model, a function or an `Extractor` that proposes facts after each run.
        store: For sessions named by id, for workers, and for recall with no session.
        max_steps: The most model responses in one run.
        model_timeout: Seconds for one model call, with its retries. It also limits a
            summariser or instructions that are functions.
        approval_timeout: After this long, a pending approval counts as denied.
        if_paused: Whether a new message is rejected while an approval is pending, or withdraws it.
    """

    def __init__(
        self,
        model: Model | str | None = None,
        *,
        name: str = "agent",
        instructions: str | Instructions = "",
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
        model_timeout: float | timedelta = 600.0,
        approval_timeout: float | timedelta = timedelta(days=1),
        if_paused: IfPaused = "reject",
    ) -> None:
        if max_session_tokens is not None:
            check_count(max_session_tokens, "max_session_tokens")
        if not check_seconds(model_timeout, "model_timeout"):
            raise ConfigError("model_timeout must be more than 0.")
        if output is not None:
            from threadkeep.agent.schemas import Output

            output = Output(output)
        if extract is not None:
            from threadkeep.agent.extraction import Extractor

            extract = extract if isinstance(extract, Extractor) else Extractor(extract)
        self.store, self.extractor = store, extract
        self._spec = AgentSpec(
            name=check_id(name, "agent name"),
            model=resolve_model(model),
            instructions=clean_text(instructions)
            if isinstance(instructions, str)
            else instructions,
            tools=collect_tools(tools),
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
            if_paused=if_paused,
            with_answer=() if extract is None else (extract.enqueue,),
            after_run=() if extract is None else (partial(extract.start, name),),
        )

    def __repr__(self) -> str:
        return f"Agent({self._spec.model.name!r}, name={self.name!r})"

    @property
    def name(self) -> str:
        """The name that its runs are recorded under."""
        return self._spec.name

    @property
    def model(self) -> Model:
        """The model that answers."""
        return self._spec.model

    def run(self, text: str | Message, **options: Unpack[TurnOptions]) -> Reply:
        """Take one turn and return its reply. A failure raises a `RunError`.

        The options are `session`, `command_id`, `if_busy`, `if_paused`, `recall`, `files` and
        `messages`.
        """
        return block_on(self._run(*self._prepare(text, options), None))

    async def arun(self, text: str | Message, **options: Unpack[TurnOptions]) -> Reply:
        """The async form of `run`: take one turn and return its reply."""
        session, command = self._prepare(text, options)
        return await run_async(partial(self._run, session, command, None), self._pool(session))

    def stream(
        self, text: str | Message, **options: Unpack[TurnOptions]
    ) -> Generator[StreamEvent, None, None]:
        """Like `run`, yielding events as they happen. Closing the stream cancels the run."""
        return iterate(partial(events.report, partial(self._run, *self._prepare(text, options))))

    def astream(
        self, text: str | Message, **options: Unpack[TurnOptions]
    ) -> AsyncGenerator[StreamEvent, None]:
        """The `async for` form of `stream`: take one turn, yielding events as they happen."""
        session, command = self._prepare(text, options)
        report = partial(events.report, partial(self._run, session, command))
        return iterate_async(report, self._pool(session))

    def submit(
        self,
        text: str | Message,
        *,
        start: bool = True,
        on_event: Callable[[StreamEvent], object] | None = None,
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
        return Background(self._spec, session, on_event).submit(command, start)

    def resume(
        self, run_id: str, *, store: Store | None = None, allow_changes: bool = False
    ) -> Reply:
        """Continue a run after a decision, a crash or a passing failure, and return its reply.

        If the tools or instructions have changed since it started, that needs `allow_changes`.
        """
        return block_on(self._resume(run_id, store, allow_changes))

    async def aresume(
        self, run_id: str, *, store: Store | None = None, allow_changes: bool = False
    ) -> Reply:
        """The async form of `resume`: continue a run, and return its reply."""
        pool = self._store(store)._resources.runtime.pool
        return await run_async(partial(self._resume, run_id, store, allow_changes), pool)

    def handle(
        self,
        run_id: str,
        *,
        store: Store | None = None,
        on_event: Callable[[StreamEvent], object] | None = None,
    ) -> RunHandle:
        """Reopen one of this agent's runs. Its last decision continues the run in this process."""
        session, run = self._locate(run_id, store)
        return Background(self._spec, session, on_event).handle(run)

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
        return block_on(self._work(store, concurrency, until_idle, stop))

    async def awork(
        self,
        store: Store | None = None,
        *,
        concurrency: int = 8,
        until_idle: bool = False,
        stop: threading.Event | None = None,
    ) -> int:
        """The async form of `work`: drive queued and abandoned runs, and return how many."""
        pool = self._store(store)._resources.runtime.pool
        return await run_async(partial(self._work, store, concurrency, until_idle, stop), pool)

    asubmit = awaitable(submit)
    ahandle = awaitable(handle)

    def _run(
        self, session: Session | MessageLog, command: Command, emit: Emit | None
    ) -> Steps[Reply]:
        if isinstance(session, Session):
            return Runner(self._spec, session, waiting=True).run(command, emit)
        return run_unstored(self._spec, self.store, session, command, emit)

    def _resume(self, run_id: str, store: Store | None, allow_changes: bool) -> Steps[Reply]:
        session, run = self._locate(run_id, store)
        return Runner(self._spec, session, waiting=True, allow_changes=allow_changes).resume(run)

    def _work(
        self, store: Store | None, concurrency: int, until_idle: bool, stop: threading.Event | None
    ) -> Steps[int]:
        worker = Worker(self._spec, self._store(store), check_count(concurrency, "concurrency", 1))
        return worker.work(stop or threading.Event(), until_idle)

    def _pool(self, session: Session | MessageLog) -> Pool:
        store = session.store if isinstance(session, Session) else self.store
        return store._resources.runtime.pool if store else SHARED_POOL

    def _store(self, store: Store | None = None) -> Store:
        if (store := store or self.store) is None:
            raise ConfigError("This needs a store. Create the agent with Agent(..., store=store).")
        return store

    def _locate(self, run_id: str, store: Store | None) -> tuple[Session, int]:
        store = self._store(store)
        key, run = store.runs._locate(run_id)
        if run.agent != self.name:
            raise ConfigError(f"{run_id} belongs to the agent {run.agent!r}, not {self.name!r}.")
        return Session(store, key), run.id

    def _prepare(
        self, text: str | Message, options: TurnOptions, max_queued: int = limits.QUEUED_TURNS
    ) -> tuple[Session | MessageLog, Command]:
        message = text if isinstance(text, Message) else Message("user", text)
        if files := options.get("files"):
            message = message.with_parts([*message.parts, *files])
        if message.role != "user":
            raise InvalidInputError(f"A turn starts with a user's message, not {message.role!r}.")
        if not message.text.strip() and not any(isinstance(p, File) for p in message.parts):
            raise InvalidInputError("The message is blank. Give it some text or a file.")
        if (command_id := options.get("command_id")) is not None:
            check_id(command_id, "command id")
        reject = options.get("if_busy") == "reject"
        command = Command(message, command_id, reject, max_queued, self._choices(options))
        return self._session(options), command

    def _choices(self, options: TurnOptions) -> Choices:
        withdraws = (options.get("if_paused") or self._spec.if_paused) == "withdraw"
        if (recall := options.get("recall")) is None:
            return Choices(withdraws=True) if withdraws else NO_CHOICES
        choices = Choices(recall=self._spec.recall_choice(recall), withdraws=withdraws)
        try:
            self._spec.context_for(choices)  # A mistake is refused now, before the turn is stored.
        except ConfigError as error:  # The mistake is the caller's, not the agent's.
            raise InvalidInputError(str(error)) from None
        return choices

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
        if self._spec.max_session_tokens is not None:
            raise ConfigError("max_session_tokens needs a session of a Store, which counts them.")
        return ListLog(list(earlier or ())) if session is None else session
