"""An agent's settings, checked once."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from threadkeep.agent.tools import Tool
from threadkeep.context import ContextSettings
from threadkeep.db import Tx
from threadkeep.errors import ConfigError
from threadkeep.models.base import Model
from threadkeep.runs.audit import digest
from threadkeep.runs.records import Run, Signature
from threadkeep.sessions.heads import Head
from threadkeep.store.replies import Reply
from threadkeep.store.session import Session

if TYPE_CHECKING:
    from threadkeep.agent.schemas import Output


@dataclass(frozen=True, kw_only=True)
class AgentSpec:
    name: str
    model: Model
    instructions: str
    tools: Mapping[str, Tool[..., Any]]
    context: ContextSettings
    output: "Output | None"
    max_steps: int
    max_session_tokens: int | None
    model_timeout: float
    approval_timeout: float
    with_answer: tuple[Callable[[Tx, Head, Run], object], ...] = ()
    """Writes that commit together with a stored run's answer."""
    after_run: tuple[Callable[[Session, Reply], object], ...] = ()
    """Called when a run on a stored session has succeeded. They must return at once."""

    @cached_property
    def signature(self) -> Signature:
        def short(value: object) -> str:
            return digest(b"", msgspec.json.encode(value, order="sorted"))[:16]

        tools = {
            name: short((tool.spec, bool(tool.needs_approval), tool.repeatable))
            for name, tool in self.tools.items()
        }
        return Signature(
            short(self.instructions), tools, short(self.output.schema) if self.output else ""
        )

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
