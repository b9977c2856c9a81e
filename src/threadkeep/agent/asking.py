"""One question to the model: assembles the request from the log, and sends it."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from threadkeep.agent.tools import Tool
from threadkeep.agent.turn import Turn
from threadkeep.context import ContextReport, LastTurns, NoHistory, Review
from threadkeep.messages import Message
from threadkeep.models.base import ModelRequest
from threadkeep.sessions import log
from threadkeep.usage import Usage


class Answer(Struct, frozen=True):
    """A response, the record to store with it, and what the reply says about it."""

    message: Message
    record: bytes
    review: Review


class Asker:
    """The loop's way to the model, for one turn."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn

    @property
    def tools(self) -> Mapping[str, Tool[..., Any]]:
        """The agent's tools and the built-in ones."""
        return self._turn.spec.tools

    def prepare_result(self, result: Message) -> Message:
        """A tool's result as it goes into the log. Called on the tool's own thread."""
        return result

    def ask(self) -> Answer:
        spec, history = self._turn.spec, self._turn.journal.history
        messages = [entry.message for entry in log.standing(history.read(0, history.revision))]
        starts = [index for index, message in enumerate(messages) if message.role == "user"]
        match spec.context.history:
            case NoHistory():
                starts = starts[-1:]
            case LastTurns(n):
                starts = starts[-n - 1 :]
        request = ModelRequest(
            instructions=spec.instructions,
            messages=messages[starts[0] :],
            tools=[tool.spec for tool in self.tools.values()],
            output_schema=spec.output.schema if spec.output else None,
        )
        used = sum(len(message.text) for message in request.messages) // 4
        response = self._turn.call_model(
            spec.model, request, lambda message: Usage(used, len(message.text) // 4)
        )
        report = ContextReport(spec.context.budget, used)
        return Answer(response.message, msgspec.json.encode(report), Review(report))
