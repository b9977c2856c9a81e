"""Tools, made from typed functions."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, update_wrapper
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, overload

from msgspec import Struct

from threadkeep.arguments import check_fields, checked
from threadkeep.errors import ConfigError
from threadkeep.models.base import ToolSpec
from threadkeep.runs.guard import SessionGuard
from threadkeep.sessions.state import State
from threadkeep.store.app import Store
from threadkeep.store.session import Session
from threadkeep.store.user import User
from threadkeep.threads import current_cancellation
from threadkeep.values import check_seconds, clean_text

if TYPE_CHECKING:
    from threadkeep.agent.schemas import Parameters

P = ParamSpec("P")
R = TypeVar("R")

# The names that every provider accepts.
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
DEFAULT_TIMEOUT = 300.0


class Question(Struct, frozen=True):
    """Return one from a tool to pause the run and ask the user. The answer is the call's result.

    The tool is not run again, so nothing that it did before asking is repeated.
    """

    text: str

    def __post_init__(self) -> None:
        check_fields(self)


@dataclass(frozen=True, slots=True)
class ToolContext:
    """A tool gets this in a parameter annotated with it. The model does not see the parameter."""

    run_id: str
    call_id: str
    idempotency_key: str
    """The same on every attempt at this call. Pass it to services that accept one."""
    _session: Session | None
    _store: Store | None
    _guard: SessionGuard | None = None

    @property
    def session(self) -> Session:
        """The run's session. Once that is deleted, this never reaches a newer one of its name."""
        if self._session is None:
            raise ConfigError("This tool needs a session of a Store, and the run has none.")
        self._restore_guard()
        return self._session

    @property
    def state(self) -> State:
        """The session's state."""
        return self.session.state

    @property
    def store(self) -> Store:
        """The store of the run's session, or else the agent's."""
        self._restore_guard()
        return self._store or self.session.store

    @property
    def user(self) -> User | None:
        """The session's user, if it has one."""
        self._restore_guard()
        return user_of(self._session)

    @property
    def cancelled(self) -> bool:
        """Whether the run was cancelled or the call timed out. A long tool should then stop."""
        return current_cancellation().requested

    def _restore_guard(self) -> None:
        """Not even a tool that has erased its own user writes for them through its context."""
        if self._guard is not None:
            self._guard.lifted = False


def user_of(session: Session | None) -> User | None:
    """A session's user, with the groups that its turn carries."""
    return User(session.store, session._key.scope) if session and session.user_id else None


@checked
class Tool(Generic[P, R]):
    """A function that a model may call. Make one with `@tool`; it stays callable."""

    def __init__(
        self,
        function: Callable[P, R],
        name: str | None = None,
        description: str | None = None,
        needs_approval: bool | Callable[..., object] = False,
        repeatable: bool = False,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> None:
        update_wrapper(self, function, updated=())
        self.function = function
        self.name = name or str(getattr(function, "__name__", ""))
        if not _NAME.fullmatch(self.name):
            raise ConfigError(
                f"{self.name!r} cannot name a tool. Use tool(name=...) with up to 64 ASCII "
                "letters, digits, '_' and '-', starting with a letter or '_'."
            )
        if inspect.isasyncgenfunction(function):
            raise ConfigError(
                f"The tool {self.name!r} is an async generator, which a call does not run. "
                "Return its result instead."
            )
        self.description = clean_text(
            description or inspect.getdoc(function) or "", "A description"
        )
        self.needs_approval, self.repeatable = needs_approval, repeatable
        self.timeout = None if timeout is None else check_seconds(timeout, "A tool's timeout")
        if self.timeout == 0:
            raise ConfigError("A tool's timeout must be more than 0. For no limit, use None.")

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., R]":
        """As a method, the tool is bound to its instance."""
        if instance is None:
            return self
        bound = self.function.__get__(instance, owner)
        options = (self.needs_approval, self.repeatable, self.timeout)
        return Tool(bound, self.name, self.description, *options)

    @cached_property
    def parameters(self) -> "Parameters":
        """The function's parameters, which check and bind a call's arguments."""
        from threadkeep.agent.schemas import Parameters

        return Parameters(self.function, self.name, ToolContext)

    @cached_property
    def spec(self) -> ToolSpec:
        """The tool as a model sees it: its name, description and JSON Schema."""
        return ToolSpec(self.name, self.description, self.parameters.schema)

    def wants_approval(self, arguments: dict[str, Any]) -> object:
        """Truthy if this call must wait. A rule is given the arguments that it names."""
        if not callable(rule := self.needs_approval):
            return rule
        named = inspect.signature(rule).parameters
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in named.values()):
            return rule(**arguments)
        return rule(**{name: value for name, value in arguments.items() if name in named})


@overload
def tool(function: Callable[P, R], /) -> Tool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    needs_approval: bool | Callable[..., object] = False,
    repeatable: bool = False,
    timeout: float | None = DEFAULT_TIMEOUT,
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
@checked
def tool(function: Callable[P, R] | None = None, /, **options: Any) -> Any:
    """Make a `Tool` of a function, with options such as approval and a timeout.

    Args:
        name: What the model calls it. Defaults to the function's name.
        description: Defaults to the function's docstring.
        needs_approval: True, or a rule over the arguments such as `lambda amount: amount > 100`.
        repeatable: Whether running a call twice is harmless. Only then is it rerun after a crash.
        timeout: Seconds, after which the model is told that the call's outcome is unknown.
            None means no limit.
    """
    if function is None:
        return lambda function: Tool(function, **options)
    return Tool(function, **options)
