"""Anthropic's Messages API."""

import json
import re

from tests.support.providers.claude import ClaudeServer
from tests.support.providers.server import Fail, pieces, require, sse

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}").fullmatch
_MEDIA = {
    "image": {"image/png", "image/jpeg", "image/gif", "image/webp"},
    "document": {"application/pdf", "text/plain"},
}


def _as_blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class AnthropicServer(ClaudeServer):
    model_name = "anthropic:claude-haiku-5-5"
    url_variable, key_variable = "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"
    overflow = Fail(400, "prompt is too long: 250000 tokens > 200000 maximum", {})

    def error(self, fail):
        kinds = {400: "invalid_request_error", 429: "rate_limit_error", 529: "overloaded_error"}
        error = {"type": fail.code or kinds.get(fail.status, "api_error"), "message": fail.message}
        return {"type": "error", "error": error}

    def marked_blocks(self, body):
        groups = [("tool", body.get("tools", ())), ("system", body.get("system") or ())]
        groups += [(message["role"], message["content"]) for message in body["messages"]]
        for role, content in groups:
            for block in _as_blocks(content):
                bare = {name: value for name, value in block.items() if name != "cache_control"}
                yield role, bare, "cache_control" in block

    def thought(self, block):
        if block["type"] == "redacted_thinking":
            return None, block["data"]
        return (block["thinking"], block["signature"]) if block["type"] == "thinking" else None

    def check(self, seen):
        require(seen.path.startswith("/v1/messages"), "Not found", 404)
        body, waiting, ids = seen.body, [], set()
        messages = body["messages"]
        require(messages, "messages: at least one message is required")
        require(len(messages) % 2, "This model does not support assistant message prefill")
        budget = body.get("thinking", {}).get("budget_tokens", 0)
        require(body["max_tokens"] > budget, "max_tokens must be greater than budget_tokens")
        require(all(_NAME(tool["name"]) for tool in body.get("tools", ())), "Invalid tool name")
        for block in _as_blocks(body.get("system") or ()):
            require(block["text"].strip(), "system: text blocks must contain non-whitespace text")
        for index, message in enumerate(messages):
            role, blocks = message["role"], _as_blocks(message["content"])
            require(role == ("user", "assistant")[index % 2], "roles must alternate, from user")
            require(blocks, "messages must have non-empty content")
            results = [b["tool_use_id"] for b in blocks if b["type"] == "tool_result"]
            leading = [b.get("tool_use_id", "") for b in blocks[: len(waiting)]]
            require(
                sorted(results) == sorted(leading) == sorted(waiting),
                "tool_use must be followed at once by one tool_result for each id",
            )
            require(not self.thought(blocks[-1]), "The final block cannot be `thinking`")
            waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
            for block in blocks:
                self.check_block(block, role, ids)
        self.check_claude(body)

    def check_block(self, block, role, ids):
        kind = block["type"]
        if kind == "text":
            require(block["text"].strip(), "text blocks must contain non-whitespace text")
        elif kind == "tool_use":
            require(_NAME(block["id"]) and _NAME(block["name"]), "tool_use: invalid id or name")
            require(block["id"] not in ids, "tool_use ids must be unique")
            require(isinstance(block["input"], dict), "tool_use.input must be an object")
            ids.add(block["id"])
        elif kind == "tool_result":
            for inner in _as_blocks(block["content"]):
                self.check_block(inner, role, ids)
        elif kind in _MEDIA:
            source = block["source"]
            require(role == "user", f"{kind} blocks belong in user turns")
            require(source["type"] == "url" or source["media_type"] in _MEDIA[kind], f"Bad {kind}")

    def reply(self, seen, say):
        content = [
            {"type": "redacted_thinking", "data": signature}
            if text is None
            else {"type": "thinking", "thinking": text, "signature": signature}
            for text, signature in self.signed(seen, say)
        ]
        content += [{"type": "text", "text": say.text}] if say.text else []
        content += [
            {"type": "tool_use", "id": self.new_id("toolu"), "name": name, "input": arguments}
            for name, arguments in say.calls
        ]
        return {
            "id": self.new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": seen.body["model"],
            "content": content,
            "stop_reason": "refusal" if say.refused else self.stop_reason(say),
            "usage": {
                "input_tokens": self.uncached(seen),
                "output_tokens": say.tokens,
                "cache_read_input_tokens": seen.cached_tokens,
                "cache_creation_input_tokens": seen.cache_write_tokens,
            },
        }

    def events(self, seen, say):
        message = self.reply(seen, say)
        usage = message["usage"] | {"output_tokens": 0}
        begun = message | {"content": [], "stop_reason": None, "usage": usage}
        yield sse({"type": "message_start", "message": begun})
        for index, block in enumerate(message["content"]):
            empty = {"text": "", "thinking": "", "signature": "", "input": {}}
            opening = {name: empty.get(name, value) for name, value in block.items()}
            yield sse({"type": "content_block_start", "index": index, "content_block": opening})
            deltas = [
                {"type": f"{name}_delta", name: piece}
                for name in ("text", "thinking", "signature")
                for piece in pieces(block.get(name, ""))
            ]
            for piece in pieces(json.dumps(block["input"])) if block.get("input") else ():
                deltas.append({"type": "input_json_delta", "partial_json": piece})
            for delta in deltas:
                yield sse({"type": "content_block_delta", "index": index, "delta": delta})
            yield sse({"type": "content_block_stop", "index": index})
        stop = {"stop_reason": message["stop_reason"]}
        yield sse({"type": "message_delta", "delta": stop, "usage": {"output_tokens": say.tokens}})
        yield sse({"type": "message_stop"})
