"""`agent.toml`: a store and its agents, declared in a file."""

import importlib
import os
import sys
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any, Self

import msgspec

from threadkeep import limits
from threadkeep.agent.agent import Agent
from threadkeep.agent.builtin_tools import memory_tool
from threadkeep.context import LastTurns, NoHistory, Summarize, Window
from threadkeep.errors import ConfigError, DocumentError, InvalidInputError
from threadkeep.knowledge.records import IngestProgress, IngestReport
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

_STORE_KEYS: _Table = {
    "db": str,
    "app": str,
    "embedder": str,
    "blobs": str,
    "documents": str | list[str],
    "agents": dict[str, _Table],
}
_AGENT_KEYS: _Table = {
    "model": str | _Table,
    "instructions": str,
    "instructions_file": str,
    "tools": list[str],
    "output": str,
    "history": str | _Table,
    "context_budget": int,
    "max_output_tokens": int,
    "max_session_tokens": int,
    "max_steps": int,
    "model_timeout": float,
    "approval_timeout": float,
    "recall": bool | _Table,
    "grounded": bool,
    "memory_tool": bool,
    "extract": str,
}
_MODEL_KEYS: _Table = {
    "name": str,
    "base_url": str,
    "temperature": float,
    "thinking": bool | str,
    "retries": int,
    "settings": _Table,
}
_RECALL_KEYS: _Table = {
    "memory": bool,
    "documents": bool,
    "max_items": int,
    "max_characters": int,
    "min_relevance": float,
    "namespaces": str | list[str],
    "where": _Table,
    "search_tool": bool,
    "refusal": str,
    "retrievers": list[str],
    "reranker": str,
}
_POLICIES: dict[str, tuple[Callable[..., Any], _Table]] = {
    "window": (Window, {}),
    "last_turns": (LastTurns, {"n": int}),
    "summarize": (
        Summarize,
        {"max_tokens": int, "max_messages": int, "keep_recent": int, "summarizer": str},
    ),
    "none": (NoHistory, {}),
}
_IMPORT = "import:"


@dataclass(frozen=True)
class Project:
    """An open store, with the agents that use it."""

    store: Store
    agents: Mapping[str, Agent]
    documents: tuple[Path, ...] = ()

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
        return [add(path, sync=path.is_dir(), progress=progress) for path in self.documents]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.store.close()


class AgentFile:
    """Reads an `agent.toml`. Paths and import paths in it are relative to its folder."""

    def __init__(self, path: str | os.PathLike[str] = "agent.toml") -> None:
        self.path = Path(path)
        self._folder = self.path.resolve().parent
        with self._at(""):
            self._settings = self._checked(tomllib.loads(_read(self.path)), _STORE_KEYS, "")
        self._agents = {
            name: self._checked(table, _AGENT_KEYS, f"agents.{name}")
            for name, table in self._settings.get("agents", {}).items()
        }
        if not self._agents:
            raise ConfigError(f"{self.path} declares no agent. Add a table such as [agents.main].")

    def open_store(self, db: str | None = None, **options: Any) -> Store:
        """The declared store. `db` and `Store`'s other options replace what the file says."""
        declared = {key: value for key, value in self._settings.items() if key in ("app", "blobs")}
        if "embedder" in self._settings and "embedder" not in options:
            with self._at("embedder"):
                declared["embedder"] = choose_embedder(self._settings["embedder"], self._folder)
        if db is None:
            db = self._settings.get("db", "threadkeep.db").removeprefix("sqlite:///")
            if db.strip() and db != ":memory:" and "://" not in db:
                db = str(self._path(db))
        return Store(db, **(declared | options))

    def open(self, db: str | None = None, *, model: str | None = None, **options: Any) -> Project:
        """Make the agents, then open their store. `model` replaces each agent's own."""
        agents = {name: self._agent(name, model) for name in self._agents}
        listed = self._settings.get("documents", [])
        documents = [self._path(path) for path in ([listed] if isinstance(listed, str) else listed)]
        with self._at("documents"):
            for path in documents:
                if not path.exists():
                    raise ConfigError(f"{path} does not exist.")
        store = self.open_store(db, **options)
        for agent in agents.values():
            agent.store = store
        return Project(store, agents, tuple(documents))

    def _agent(self, name: str, model: str | None) -> Agent:
        table = self._agents[name] | ({} if model is None else {"model": model})
        builders: dict[str, Callable[[Any, str], Any]] = {
            "model": self._model,
            "extract": self._model,
            "history": self._history,
            "recall": self._recall,
            "tools": lambda paths, _: [self._import(path) for path in paths],
            "output": lambda path, _: self._import(path),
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
            return self._import(value.removeprefix(_IMPORT)) if value.startswith(_IMPORT) else value
        options = self._checked(value, _MODEL_KEYS, place, required="name")
        return ProviderModel(options.pop("name"), **options)

    def _history(self, value: str | _Table, place: str) -> Any:
        table = {"policy": value} if isinstance(value, str) else dict(value)
        policy = str(table.pop("policy", ""))
        if policy not in _POLICIES:
            raise ConfigError(f"Unknown policy {policy!r}. Use one of: {', '.join(_POLICIES)}.")
        make, keys = _POLICIES[policy]
        options = self._checked(table, keys, place, required="n" if "n" in keys else None)
        if "summarizer" in options:
            options["summarizer"] = self._model(options["summarizer"], place)
        return make(**options)

    def _recall(self, value: bool | _Table, place: str) -> bool | Recall:
        if isinstance(value, bool):
            return value
        options = self._checked(value, _RECALL_KEYS, place)
        options["retrievers"] = [self._import(path) for path in options.get("retrievers", ())]
        if "reranker" in options:
            options["reranker"] = self._import(options["reranker"])
        return Recall(**options)

    def _path(self, path: str) -> Path:
        return self._folder / os.path.expanduser(path)  # noqa: PTH111 - Path's raises for "~name"

    def _import(self, path: str) -> Any:
        return import_object(path, self._folder)

    def _checked(
        self, table: _Table, keys: _Table, place: str, required: str | None = None
    ) -> _Table:
        checked = {}
        for key, value in table.items():
            with self._at(f"{place}.{key}".lstrip(".")):
                if key not in keys:
                    raise ConfigError(
                        f"Unknown key. The keys here are: {', '.join(keys) or 'none'}."
                    )
                checked[key] = msgspec.convert(value, keys[key])
        if required is not None and required not in table:
            with self._at(place):
                raise ConfigError(f"The key {required!r} is missing.")
        return checked

    @contextmanager
    def _at(self, key: str) -> Iterator[None]:
        """Report a mistake with the file's name and the innermost key."""
        try:
            yield
        except _PlacedError:
            raise
        except (ConfigError, InvalidInputError, msgspec.ValidationError, ValueError) as error:
            raise _PlacedError(f"{self.path}{key and ', '}{key}: {error}") from error
        except RecursionError:
            raise _PlacedError(f"{self.path} is nested too deeply.") from None


class _PlacedError(ConfigError):
    """A mistake whose message already says where it is."""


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
        raise ConfigError(f"Cannot read {path.name}: {error.strerror}.") from error
    except DocumentError as error:
        raise ConfigError(f"Cannot read {path.name}: {error}") from error
