"""An agent's settings, checked once."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import msgspec

from threadkeep.agent.builtin_tools import memory_tool
from threadkeep.agent.tools import Tool
from threadkeep.context import ContextSettings
from threadkeep.db import Tx
from threadkeep.errors import ConfigError, InvalidInputError
from threadkeep.models.base import Model
from threadkeep.recall.gather import Recall, recall_options
from threadkeep.runs.audit import digest
from threadkeep.runs.records import Choices, Run, Signature
from threadkeep.sessions.heads import Head
from threadkeep.store.replies import Reply
from threadkeep.store.session import Session
from threadkeep.store.user import User
from threadkeep.values import Json, clean_json

if TYPE_CHECKING:
    from threadkeep.agent.schemas import Output

IfPaused: TypeAlias = Literal["reject", "withdraw"]
Instructions: TypeAlias = Callable[[User | None, Session | None], str | Awaitable[str]]

# A turn's choices are stored, so that any process can go on with it, and code cannot be.
_AGENTS_OWN = ("retrievers", "reranker")
_TURNS_OWN = tuple(name for name in Recall.__struct_fields__ if name not in _AGENTS_OWN)

# The memory tool's wording is ours, so a new release of it is no change to a user's agent. Its
# digest stays the one that 0.1.0 stored, and a run that paused before an upgrade resumes after it.
_MEMORY_TOOL_DIGEST = "a5110ed0d76ac154"


@dataclass(frozen=True, kw_only=True)
class AgentSpec:
    name: str
    model: Model
    instructions: "str | Instructions"
    tools: Mapping[str, Tool[..., Any]]
    context: ContextSettings
    output: "Output | None"
    max_steps: int
    max_session_tokens: int | None
    model_timeout: float
    approval_timeout: float
    if_paused: IfPaused
    with_answer: tuple[Callable[[Tx, Head, Run], object], ...] = ()
    """Writes that commit together with a stored run's answer."""
    after_run: tuple[Callable[[Session, Reply], object], ...] = ()
    """Called when a run on a stored session has succeeded. They must return at once."""

    @cached_property
    def signature(self) -> Signature:
        def short(value: object) -> str:
            return digest(b"", msgspec.json.encode(value, order="sorted"))[:16]

        tools = {
            name: _MEMORY_TOOL_DIGEST
            if tool is memory_tool
            else short((tool.spec, bool(tool.needs_approval), tool.repeatable))
            for name, tool in self.tools.items()
        }
        # A function may answer differently each time, so only its presence counts.
        instructions = self.instructions if isinstance(self.instructions, str) else None
        output = short(self.output.schema) if self.output else ""
        return Signature(short(instructions), tools, output)

    def recall_choice(self, chosen: bool | Recall | Mapping[str, Json]) -> bool | dict[str, Json]:
        """A turn's `recall=` as it is stored: on, off, or the options that it changes."""
        if isinstance(chosen, bool):
            return chosen
        if isinstance(chosen, Recall):
            own = recall_options(self.context.recall) or Recall()
            other_retrievers = chosen.retrievers and [*chosen.retrievers] != [*own.retrievers]
            if other_retrievers or chosen.reranker not in (None, own.reranker):
                raise ConfigError(
                    "A turn cannot bring its own retrievers or reranker, since another process "
                    "may have to finish it. Give them to the agent."
                )
            chosen = {name: getattr(chosen, name) for name in _TURNS_OWN}
        if unknown := chosen.keys() - _TURNS_OWN:
            known = ", ".join(_TURNS_OWN)
            raise InvalidInputError(f"A turn's recall has no {min(unknown)!r}. It has: {known}.")
        return dict(clean_json(dict(chosen), "A turn's recall"))

    def context_for(self, choices: Choices) -> ContextSettings:
        """The agent's context settings, with what a turn has chosen for itself."""
        changes: dict[str, Any] = {}
        if choices.max_output_tokens is not None:
            changes["max_output_tokens"] = choices.max_output_tokens
        if choices.recall is False:
            changes["recall"] = False
        elif choices.recall is not None:
            own = msgspec.structs.asdict(recall_options(self.context.recall) or Recall())
            changes["recall"] = Recall(**own | ({} if choices.recall is True else choices.recall))
        if not changes:
            return self.context
        return ContextSettings(**msgspec.structs.asdict(self.context) | changes)

    def with_output(self, reply: Reply) -> Reply:
        """Add the typed answer to a reply."""
        if self.output is None or reply.state != "succeeded":
            return reply
        try:
            return msgspec.structs.replace(reply, output=self.output.parse(reply.text))
        except ValueError:  # A refusal, or an answer that has been erased.
            return reply


def collect_tools(functions: Iterable[Callable[..., object]]) -> dict[str, Tool[..., Any]]:
    tools: dict[str, Tool[..., Any]] = {}
    for function in functions:
        tool = function if isinstance(function, Tool) else Tool(function)
        if tools.setdefault(tool.spec.name, tool) is not tool:
            raise ConfigError(f"Two tools are called {tool.name!r}. Rename one: tool(name=...).")
    return tools
