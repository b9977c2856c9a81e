"""Writes a turn's events and its reply as a chat completion, whole or in chunks."""

import os
import time
from collections.abc import Collection

import msgspec

from threadkeep.agent.events import StreamEvent
from threadkeep.server import shapes
from threadkeep.server.access import Caller
from threadkeep.server.problems import Refusal
from threadkeep.server.streams import ChatEvent
from threadkeep.sessions.formats.carried import arguments_text
from threadkeep.store.replies import Reply
from threadkeep.values import Json, clean_text

# OpenAI's clients send a request again after a 409, a 429 or a 5xx, unless they are told not to.
_FINAL = {"x-should-retry": "false"}


class Answer:
    """What the client is told. It sees only the calls to its own tools, and no thinking."""

    def __init__(self, model: str, caller: Caller, client_tools: Collection[str]) -> None:
        self._model, self._caller, self._client_tools = model, caller, client_tools
        self._id, self._created = f"chatcmpl-{os.urandom(12).hex()}", int(time.time())
        self._said: list[str] = []
        self._in_step = self._has_begun = False
        self.session_id: str | None = None

    def hear(self, event: ChatEvent | StreamEvent) -> str:
        """The text that an event adds. The steps of a run are set apart by an empty line."""
        if event.kind == "text" and event.text:
            gap = "\n\n" if self._said and not self._in_step else ""
            self._in_step = True
            self._said.append(gap + clean_text(event.text))
            return self._said[-1]
        if event.kind == "retry" and self._in_step:
            message = "The model began its answer again. Send the same request again to get it."
            raise Refusal(502, "answer_restarted", message)
        self._in_step &= event.kind != "tool_call"
        return ""

    def conclude(self, reply: Reply) -> str:
        """The text that the reply adds. One that is no answer raises its error."""
        shown = shapes.reply(reply, self.session_id or "", self._caller)
        match reply.state:
            case "succeeded":
                return ""
            case "needs_input":
                self._in_step = False
                return self.hear(StreamEvent("text", reply.text))
            case "failed":
                status = 400 if shown.error == "context_budget" else 502
                raise Refusal(status, shown.error or "run", shown.text, reply.run_id)
            case "over_budget":
                raise Refusal(429, "insufficient_quota", shown.text, reply.run_id, _FINAL)
        again = " Send the same request again once that is decided." if reply.pending else ""
        raise Refusal(409, reply.state, shown.text + again, reply.run_id, _FINAL)

    def whole(self, reply: Reply) -> bytes:
        calls = self._calls(reply)
        content = "".join(self._said) or (None if calls else "")
        message = {"role": "assistant", "content": content, "refusal": None}
        choice: dict[str, Json] = {"message": message | ({"tool_calls": calls} if calls else {})}
        choice |= {"index": 0, "logprobs": None, "finish_reason": self._finish_reason(reply)}
        return self._encode("chat.completion", [choice], usage=_usage(reply), **self._ours(reply))

    def chunk(
        self, delta: dict[str, Json], finish_reason: str | None = None, **more: Json
    ) -> bytes:
        if not self._has_begun:
            self._has_begun, delta = True, {"role": "assistant", **delta}
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return event(self._encode("chat.completion.chunk", [choice], **more))

    def last_chunks(self, reply: Reply, usage_apart: bool) -> bytes:
        """A client that does not ask for a chunk of usage may fail on one, which has no choice."""
        calls = [{"index": index, **call} for index, call in enumerate(self._calls(reply))]
        usage = {"usage": _usage(reply)}
        chunks = [self.chunk({"tool_calls": calls})] if calls else []
        more = self._ours(reply) | ({} if usage_apart else usage)
        chunks.append(self.chunk({}, self._finish_reason(reply), **more))
        if usage_apart:
            chunks.append(event(self._encode("chat.completion.chunk", [], **usage)))
        return b"".join([*chunks, event(b"[DONE]")])

    def _calls(self, reply: Reply) -> list[dict[str, Json]]:
        responses = [message for message in reply.messages if message.role == "assistant"]
        return [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": arguments_text(call)},
            }
            for response in responses[-1:]
            for call in response.tool_calls
            if call.name in self._client_tools and reply.state == "succeeded"
        ]

    def _finish_reason(self, reply: Reply) -> str:
        if reply.context.truncated:
            return "length"
        return "tool_calls" if self._calls(reply) else "stop"

    def _ours(self, reply: Reply) -> dict[str, Json]:
        about = {
            "session_id": self.session_id,
            "run_id": self.session_id and reply.run_id,
            "citations": shapes.citations(reply.citations, self._caller),
        }
        return {"threadkeep": about}

    def _encode(self, kind: str, choices: list[Json], **more: Json) -> bytes:
        head = {"id": self._id, "object": kind, "created": self._created, "model": self._model}
        return msgspec.json.encode(head | {"choices": choices} | more)


def event(data: bytes) -> bytes:
    return b"data: %b\n\n" % data


def _usage(reply: Reply) -> dict[str, Json]:
    usage = reply.usage
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
    }
