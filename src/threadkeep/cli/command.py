"""What all commands share: the options that name a store, and how errors become exit codes."""

import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, fields
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import typer

from threadkeep import errors
from threadkeep.agent.agent import Agent
from threadkeep.agent.config import AgentFile, Project, choose_embedder
from threadkeep.cli import output
from threadkeep.store.app import Store
from threadkeep.store.group import Group
from threadkeep.store.user import ScopedView
from threadkeep.values import Json

T = TypeVar("T")


class Exit(IntEnum):
    FAILED = 1
    BAD_INPUT = 2
    NOT_FOUND = 3
    CONFLICT = 4
    STORAGE = 5
    WAITING = 6
    INTERRUPTED = 130


_EXITS = {
    errors.InvalidInputError: Exit.BAD_INPUT,
    errors.ConfigError: Exit.BAD_INPUT,
    errors.NotFoundError: Exit.NOT_FOUND,
    errors.ConflictError: Exit.CONFLICT,
    errors.StorageError: Exit.STORAGE,
}


def _shared(name: str, help: str, metavar: str) -> Any:
    variable = f"THREADKEEP_{name.upper()}"
    return typer.Option(
        f"--{name}", help=help, metavar=metavar, envvar=variable, rich_help_panel="Store"
    )


User = Annotated[str | None, typer.Option("--user", "-u", help="Whose data. Default: the app's.")]
GroupId = Annotated[str | None, typer.Option("--group", "-g", help="A group's data instead.")]
Where = Annotated[
    str | None, typer.Option(help='A filter on metadata, as JSON: {"year": {"$gte": 2024}}.')
]
Metadata = Annotated[str | None, typer.Option(help="A JSON object to filter by.")]
Limit = Annotated[int, typer.Option(help="The most rows to list.", min=1)]
After = Annotated[str | None, typer.Option(help="Go on from where an earlier page stopped.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
Top = Annotated[int, typer.Option("-k", help="How many hits.", min=1)]
Explain = Annotated[bool, typer.Option("--explain", help="Show the signals behind each score.")]
AgentName = Annotated[str | None, typer.Option("--agent", help="Which agent of the agent file.")]


@dataclass
class Context:
    """The shared options, and the store that they name. It opens on first use."""

    db: Annotated[
        str | None,
        _shared("db", "A SQLite file or a PostgreSQL URL. Default: threadkeep.db", "URL"),
    ] = None
    config: Annotated[
        Path | None,
        _shared("config", "An agent file. Default: agent.toml, if there is one.", "FILE"),
    ] = None
    app: Annotated[str | None, _shared("app", "The app whose data is meant.", "ID")] = None
    embedder: Annotated[
        str | None, _shared("embedder", "'local', 'none', a model's name or a folder.", "NAME")
    ] = None
    blobs: Annotated[str | None, _shared("blobs", "Where artifacts' bytes are.", "URL")] = None
    json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False

    creates: bool = field(default=False, init=False)
    closing: ExitStack = field(default_factory=ExitStack, init=False)

    @cached_property
    def file(self) -> AgentFile | None:
        path = self.config or Path("agent.toml")
        return AgentFile(path) if self.config or path.exists() else None

    @cached_property
    def store(self) -> Store:
        if self.file is None:
            store = Store("threadkeep.db" if self.db is None else self.db, **self._store_options())
        else:
            store = self.file.open_store(self.db, **self._store_options())
        return self.closing.enter_context(store)

    def project(self, model: str | None = None) -> Project:
        """The agent file's agents. With no file, one with default settings."""
        if self.file is not None:
            project = self.file.open(self.db, model=model, **self._store_options())
            self.store = self.closing.enter_context(project.store)
            return project
        agent = Agent(model or os.environ.get("THREADKEEP_MODEL") or "extractive")
        agent.store = self.store
        return Project(self.store, {agent.name: agent})

    def view(self, user: str | None) -> ScopedView:
        return self.store if user is None else self.store.user(user)

    def owner(self, user: str | None, group: str | None) -> ScopedView | Group:
        """Whose facts and documents are meant."""
        if group is None:
            return self.view(user)
        if user is not None:
            raise errors.InvalidInputError("Give either --user or --group, not both.")
        return self.store.group(group)

    def show(self, value: object, text: object) -> None:
        """Print a result: `value` for scripts, or `text` for people."""
        output.print_json(value) if self.json else output.say(text)

    def list(self, items: Sequence[T], columns: Mapping[str, Callable[[T], object]]) -> None:
        output.print_json(items) if self.json else output.table(items, columns)
        if cursor := getattr(items, "next", None):
            output.warn(f"There are more. Add: --after {cursor}")
        if degraded := getattr(items, "degraded", None):
            output.warn(f"warning: {degraded}")

    def _store_options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"create": self.creates}
        if self.embedder is not None:
            options["embedder"] = choose_embedder(self.embedder, Path.cwd())
        given = {"app": self.app, "blobs": self.blobs}
        return options | {name: value for name, value in given.items() if value is not None}


_SHARED = [
    inspect.Parameter(f.name, inspect.Parameter.KEYWORD_ONLY, default=f.default, annotation=f.type)
    for f in fields(Context)
    if f.init
]


def group(help: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=help, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )


def command(
    app: typer.Typer, name: str, *, creates: bool = False
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Register a function whose first parameter is a `Context`.

    Only a command that `creates` may make a database where there is none.
    """

    def register(function: Callable[..., None]) -> Callable[..., None]:
        def run(**arguments: Any) -> None:
            context = Context(**{shared.name: arguments.pop(shared.name) for shared in _SHARED})
            context.creates = creates
            with reporting_errors(), context.closing:
                function(context, **arguments)

        own = list(inspect.signature(function).parameters.values())[1:]
        run.__signature__ = inspect.Signature(own + _SHARED)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in own + _SHARED}
        app.command(name, help=function.__doc__)(run)
        return function

    return register


@contextmanager
def reporting_errors() -> Iterator[None]:
    """End with one line and a meaningful exit code, not a traceback."""
    output.set_up()
    try:
        yield
    except BrokenPipeError:
        raise  # The reader has what it wanted, and typer ends quietly.
    except (errors.ThreadkeepError, OSError) as error:
        output.warn(f"error: {error}")
        code = next((code for kind, code in _EXITS.items() if isinstance(error, kind)), Exit.FAILED)
        raise typer.Exit(code) from None
    except KeyboardInterrupt:
        raise typer.Exit(Exit.INTERRUPTED) from None


def confirm(what: str, yes: bool) -> None:
    """Ask before something that cannot be undone."""
    if yes:
        return
    if not sys.stdin.isatty():
        raise errors.InvalidInputError(f"This would {what}, for good. Add --yes to confirm.")
    typer.confirm(output.safe(f"This will {what}, for good. Go on?"), abort=True, err=True)


def json_object(text: str | None, option: str) -> dict[str, Json] | None:
    """The value of an option that takes a JSON object."""
    try:
        return None if text is None else msgspec.json.decode(text, type=dict)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise errors.InvalidInputError(f"{option} must be a JSON object: {error}.") from None


def found(value: T | None, what: str, listing: str, *, owned: bool = True) -> T:
    """The value, or an error that names the command with the ids. What is `owned` has a --user."""
    if not value:
        whose = ", and check --user" * owned
        raise errors.NotFoundError(
            f"There is no {what}. Take its id from `threadkeep {listing}`{whose}."
        )
    return value
