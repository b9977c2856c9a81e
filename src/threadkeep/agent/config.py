"""`agent.toml`: a store and its agents, declared in a file."""

import importlib
import os
import sys
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import msgspec
from msgspec import Struct

from threadkeep import limits
from threadkeep.agent.agent import Agent
from threadkeep.agent.builtin_tools import memory_tool
from threadkeep.agent.extraction import Extractor
from threadkeep.arguments import checked
from threadkeep.context import LastTurns, NoHistory, Summarize, Window
from threadkeep.errors import ConfigError, DocumentError, InvalidInputError
from threadkeep.knowledge.records import IngestProgress, IngestReport
from threadkeep.models.prices import Price
from threadkeep.models.provider import ProviderModel
from threadkeep.parsers.text import decode
from threadkeep.recall.gather import Recall
from threadkeep.store.app import Store


def import_object(path: str, folder: Path) -> Any:
    """Import `module:name`, looking in `folder` first."""
    module_name, _, name = path.partition(":")
    if not all(part.isidentifier() for part in [*module_name.split("."), *name.split(".")]):
        raise ConfigError(f"{path!r} is not an import path. Write it as module:name.")
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        raise ConfigError(
            f"Cannot import {module_name}: {type(error).__name__}: {error}"
        ) from error
    try:
        return attrgetter(name)(module)
    except AttributeError:
        public = ", ".join(key for key in vars(module) if not key.startswith("_"))
        raise ConfigError(f"{module_name} has no {name!r}. It has: {public}.") from None


_Table = dict[str, Any]
_S = TypeVar("_S", bound=Struct)

# One Struct for each table of the file. A key that is left out is None, and gets the default of
# the class that the table configures.


class _StoreTable(Struct):
    db: str = "threadkeep.db"
    app: str | None = None
    embedder: str | None = None
    blobs: str | None = None
    documents: str | list[str] = []
    retention_days: Annotated[float, msgspec.Meta(gt=0, le=36_500)] | None = None
    prices: _Table | None = None
    agents: _Table = {}


class _AgentTable(Struct):
    model: str | _Table | None = None
    instructions: str | None = None
    instructions_file: str | None = None
    tools: list[str] | None = None
    output: str | None = None
    history: str | _Table | None = None
    context_budget: int | None = None
    max_output_tokens: int | None = None
    max_session_tokens: int | None = None
    max_steps: int | None = None
    model_timeout: float | None = None
    approval_timeout: float | None = None
    if_paused: str | None = None
    recall: bool | _Table | None = None
    grounded: bool | None = None
    memory_tool: bool | None = None
    extract: str | _Table | None = None


class _ExtractTable(Struct):
    model: str | _Table
    fields: list[str] | dict[str, str] | None = None
    sources: list[str] | None = None
    recall: bool | None = None
    instructions: str | None = None


class _ModelTable(Struct):
    name: str
    base_url: str | None = None
    temperature: float | None = None
    thinking: bool | str | None = None
    retries: int | None = None
    settings: _Table | None = None


class _RecallTable(Struct):
    memory: bool | None = None
    profile: int | None = None
    documents: bool | None = None
    max_items: int | None = None
    max_characters: int | None = None
    min_relevance: float | None = None
    namespaces: str | list[str] | None = None
    where: _Table | None = None
    search_tool: bool | None = None
    refusal: str | None = None
    retrievers: list[str] | None = None
    reranker: str | None = None


class _EmptyTable(Struct):
    pass


class _LastTurnsTable(Struct):
    n: int


class _SummarizeTable(Struct):
    max_tokens: int | None = None
    max_messages: int | None = None
    keep_recent: int | None = None
    summarizer: str | None = None


_POLICIES: dict[str, tuple[Callable[..., Any], type[Struct]]] = {
    "window": (Window, _EmptyTable),
    "last_turns": (LastTurns, _LastTurnsTable),
    "summarize": (Summarize, _SummarizeTable),
    "none": (NoHistory, _EmptyTable),
}
_IMPORT = "import:"


@checked
@dataclass(frozen=True)
class Project:
    """An open store, with the agents that use it."""

    store: Store
    agents: Mapping[str, Agent]
    documents: tuple[Path, ...] = ()
    retention: timedelta | None = None
    """The age at which a server expires messages."""
    folder: Path = Path()
    """Where the agent file is."""

    def agent(self, name: str | None = None) -> Agent:
        """The agent of that name, or the first."""
        if name is not None and name not in self.agents:
            raise ConfigError(f"There is no agent {name!r}. Use one of: {', '.join(self.agents)}.")
        return self.agents[name or next(iter(self.agents))]

    def sync_documents(
        self, progress: Callable[[IngestProgress], object] | None = None
    ) -> list[IngestReport]:
        """Bring the app's documents in line with the files and folders that were declared."""
        add = self.store.knowledge.add
        return [
            add(path, sync=path.is_dir(), project=self.folder, progress=progress)
            for path in self.documents
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.store.close()


@checked
class AgentFile:
    """Reads an `agent.toml`. Paths and import paths in it are relative to its folder."""

    def __init__(self, path: str | os.PathLike[str] = "agent.toml") -> None:
        self.path = Path(path)
        self._folder = self.path.resolve().parent
        with self._at(""):
            self._settings = self._parse(tomllib.loads(_read(self.path)), _StoreTable, "")
        self._agents = self._parse_each(self._settings.agents, _AgentTable, "agents")
        if (prices := self._settings.prices) is not None:
            self._settings.prices = self._parse_each(prices, Price, "prices")
        if not self._agents:
            raise ConfigError(f"{self.path} declares no agent. Add a table such as [agents.main].")

    @property
    def retention(self) -> timedelta | None:
        """The declared age at which messages expire, if any."""
        days = self._settings.retention_days
        return None if days is None else timedelta(days=days)

    def open_store(self, db: str | None = None, **options: Any) -> Store:
        """The declared store. `db` and `Store`'s other options replace what the file says."""
        settings = self._settings
        declared = {k: v for k, v in _given(settings).items() if k in ("app", "blobs", "prices")}
        if settings.embedder is not None and "embedder" not in options:
            with self._at("embedder"):
                declared["embedder"] = choose_embedder(settings.embedder, self._folder)
        if db is None:
            db = settings.db.removeprefix("sqlite:///")
            if db.strip() and db != ":memory:" and "://" not in db:
                db = str(self._path(db))
        return Store(db, **(declared | options))

    def open(self, db: str | None = None, *, model: str | None = None, **options: Any) -> Project:
        """Make the agents, then open their store. `model` replaces each agent's own."""
        agents = {name: self._agent(name, model) for name in self._agents}
        listed = self._settings.documents
        documents = [self._path(path) for path in ([listed] if isinstance(listed, str) else listed)]
        with self._at("documents"):
            for path in documents:
                if not path.exists():
                    raise ConfigError(f"{path} does not exist.")
        store = self.open_store(db, **options)
        for agent in agents.values():
            agent.store = store
        return Project(store, agents, tuple(documents), self.retention, self._path("."))

    def _agent(self, name: str, model: str | None) -> Agent:
        table = _given(self._agents[name]) | ({} if model is None else {"model": model})
        builders: dict[str, Callable[[Any, str], Any]] = {
            "model": self._model,
            "extract": self._extractor,
            "history": self._history,
            "recall": self._recall,
            "tools": lambda paths, _: [self._import(path) for path in paths],
            "output": lambda path, _: self._import(path),
            "instructions": lambda text, _: self._text_or_import(text),
            "instructions_file": lambda path, _: _read(self._path(path)),
        }
        options: _Table = dict(table)
        for key in table.keys() & builders.keys():
            with self._at(place := f"agents.{name}.{key}"):
                options[key] = builders[key](table[key], place)
        with self._at(f"agents.{name}"):
            if "instructions_file" in options:
                if "instructions" in options:
                    raise ConfigError("Give instructions or instructions_file, not both.")
                options["instructions"] = options.pop("instructions_file")
            if options.pop("memory_tool", False):
                options["tools"] = [*options.get("tools", ()), memory_tool]
            return Agent(name=name, **options)

    def _model(self, value: str | _Table, place: str) -> Any:
        if isinstance(value, str):
            return self._text_or_import(value)
        options = _given(self._parse(value, _ModelTable, place))
        return ProviderModel(options.pop("name"), **options)

    def _extractor(self, value: str | _Table, place: str) -> Any:
        if isinstance(value, str):
            return self._model(value, place)
        options = _given(self._parse(value, _ExtractTable, place))
        return Extractor(self._model(options.pop("model"), f"{place}.model"), **options)

    def _history(self, value: str | _Table, place: str) -> Any:
        table = {"policy": value} if isinstance(value, str) else dict(value)
        policy = str(table.pop("policy", ""))
        if policy not in _POLICIES:
            raise ConfigError(f"Unknown policy {policy!r}. Use one of: {', '.join(_POLICIES)}.")
        make, shape = _POLICIES[policy]
        options = _given(self._parse(table, shape, place))
        if "summarizer" in options:
            options["summarizer"] = self._model(options["summarizer"], place)
        return make(**options)

    def _recall(self, value: bool | _Table, place: str) -> bool | Recall:
        if isinstance(value, bool):
            return value
        options = _given(self._parse(value, _RecallTable, place))
        options["retrievers"] = [self._import(path) for path in options.get("retrievers", ())]
        if options.get("reranker", "local") != "local":
            options["reranker"] = self._import(options["reranker"])
        return Recall(**options)

    def _path(self, path: str) -> Path:
        return self._folder / os.path.expanduser(path)  # noqa: PTH111 - Path's raises for "~name"

    def _text_or_import(self, value: str) -> Any:
        return self._import(value.removeprefix(_IMPORT)) if value.startswith(_IMPORT) else value

    def _import(self, path: str) -> Any:
        return import_object(path, self._folder)

    def _parse(self, table: _Table, shape: type[_S], place: str) -> _S:
        """Convert a table key by key, so that a mistake is reported with its key."""
        fields = {field.name: field for field in msgspec.structs.fields(shape)}
        values = {}
        for key, value in table.items():
            with self._at(f"{place}.{key}".lstrip(".")):
                if key not in fields:
                    known = ", ".join(fields) or "none"
                    raise ConfigError(f"Unknown key. The keys here are: {known}.")
                values[key] = msgspec.convert(value, fields[key].type)
        with self._at(place):
            for key, field in fields.items():
                if field.required and key not in values:
                    raise ConfigError(f"The key {key!r} is missing.")
            return shape(**values)

    def _parse_each(self, tables: _Table, shape: type[_S], place: str) -> dict[str, _S]:
        """Convert named tables one by one, so that a mistake is reported with its name."""
        parsed = {}
        for name, table in tables.items():
            with self._at(inner := f"{place}.{name}"):
                if not isinstance(table, dict):
                    raise ConfigError(f"Each entry here is a named table: [{place}.NAME].")
                parsed[name] = self._parse(table, shape, inner)
        return parsed

    @contextmanager
    def _at(self, key: str) -> Iterator[None]:
        """Report a mistake with the file's name and the innermost key."""
        try:
            yield
        except _PlacedError:
            raise
        except (ConfigError, InvalidInputError, msgspec.ValidationError, ValueError) as error:
            mistake = str(error).replace(" | null`", "`")  # TOML has no null.
            raise _PlacedError(f"{self.path}{key and ', '}{key}: {mistake}") from error
        except RecursionError:
            raise _PlacedError(f"{self.path} is nested too deeply.") from None


class _PlacedError(ConfigError):
    """A mistake whose message already says where it is."""


def _given(table: Struct) -> _Table:
    """The keys that the file sets, as keyword arguments."""
    return {key: value for key, value in msgspec.structs.asdict(table).items() if value is not None}


def extractor_of(agent: Agent) -> Extractor:
    if agent.extractor is None:
        raise InvalidInputError(f"The agent {agent.name!r} has no `extract`. Give it a model.")
    return agent.extractor


def choose_embedder(name: str, folder: Path) -> Any:
    """What a name in a file or on a command line stands for, as `Store`'s `embedder`."""
    if name.startswith(_IMPORT):
        return import_object(name.removeprefix(_IMPORT), folder)
    if name.startswith("."):
        return str(folder / name)
    return None if name.lower() == "none" else name


def _read(path: Path) -> str:
    try:
        limits.check("The file", path.stat().st_size, limits.AGENT_FILE_BYTES)
        return decode(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from error
    except DocumentError as error:
        raise ConfigError(f"Cannot read {path}: {error}") from error
