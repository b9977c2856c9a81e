"""OpenAI's Chat Completions and embeddings, and a llama.cpp-like server that also reranks."""

import base64
import json
import re
import struct

from tests.support.providers.server import (
    Fail,
    Server,
    as_json,
    count_tokens,
    fake_vector,
    pieces,
    require,
    sse,
)

TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}").fullmatch
IMAGE_URL = re.compile(r"https?://|data:image/(png|jpeg|gif|webp);base64,.").match


class OpenAIServer(Server):
    url_variable, key_variable, url_path = "OPENAI_BASE_URL", "OPENAI_API_KEY", "/v1"
    overflow = Fail(400, "Your input is over the limit.", {}, "context_length_exceeded")
    embedding_usage = True

    def error(self, fail):
        return {"error": {"message": fail.message, "type": "error", "code": fail.code}}

    def embedding_route(self, seen):
        return self.embed if seen.path == "/v1/embeddings" else None

    def embed(self, seen):
        texts, body = seen.body["input"], seen.body
        require(1 <= len(texts) <= 2048, "input must have 1 to 2048 items")
        require(all(texts), "input cannot be an empty string")
        require(
            max(map(count_tokens, texts)) <= 8192,
            "Invalid 'input[0]': maximum input length is 8192 tokens.",
        )
        require(count_tokens(texts) <= 300_000, "max 300000 tokens per request")
        require(
            "dimensions" not in body or body["model"].startswith("text-embedding-3"),
            "This model does not support specifying dimensions.",
        )
        vectors = [fake_vector(text, body.get("dimensions", 32)) for text in texts]
        if body.get("encoding_format") == "base64":
            vectors = [base64.b64encode(struct.pack(f"<{len(v)}f", *v)).decode() for v in vectors]
        # Only `index` says which text a vector belongs to.
        reply = {"data": [{"index": i, "embedding": v} for i, v in enumerate(vectors)][::-1]}
        if self.embedding_usage:
            reply["usage"] = dict.fromkeys(("prompt_tokens", "total_tokens"), count_tokens(texts))
        return reply


class ChatServer(OpenAIServer):
    model_name = "openai-chat:gpt-5.2"

    def blocks(self, body):
        return [*body.get("tools", ()), *body["messages"]]

    def check(self, seen):
        require(seen.path == "/v1/chat/completions", "Unknown URL", 404)
        body, waiting, ids = seen.body, [], set()
        require(body["messages"], "messages must not be empty")
        require(body.get("tools") != [], "tools must not be empty")
        for tool in body.get("tools", ()):
            require(TOOL_NAME(tool["function"]["name"]), "Invalid tool name")
        for message in body["messages"]:
            if message["role"] == "tool":
                require(message["tool_call_id"] in waiting, "A tool message must answer a call")
                require(message.get("content") is not None, "A tool message needs content")
                waiting.remove(message["tool_call_id"])
                continue
            require(not waiting, "tool_calls must be followed by a tool message for each id")
            content, calls = message.get("content"), message.get("tool_calls", ())
            require(content is not None or calls, "content is required without tool_calls")
            for part in content if isinstance(content, list) else ():
                self.check_part(part, message["role"])
            for call in calls:
                require(0 < len(call["id"]) <= 40, "Invalid tool call id: string too long")
                require(call["id"] not in ids, "Duplicate tool call id")
                require(TOOL_NAME(call["function"]["name"]), "Invalid function name")
                require(isinstance(call["function"]["arguments"], str), "arguments is a string")
                ids.add(call["id"])
                waiting.append(call["id"])
        require(not waiting, "tool_calls must be followed by a tool message for each id")

    def check_part(self, part, role):
        require(part["type"] == "text" or role == "user", "Only a user message takes files")
        if part["type"] == "image_url":
            require(IMAGE_URL(part["image_url"]["url"]), "You uploaded an unsupported image")
        if part["type"] == "file":
            require(part["file"]["file_data"].startswith("data:application/pdf"), "Invalid file")

    def message(self, say):
        calls = [
            {
                "id": self.new_id("call"),
                "type": "function",
                "function": {"name": name, "arguments": as_json(arguments)},
            }
            for name, arguments in say.calls
        ]
        message = {"role": "assistant", "content": say.text or None}
        return message | ({"tool_calls": calls} if calls else {})

    def envelope(self, seen, say, kind, choice, last):
        if choice is not None:
            stop = "length" if say.truncated else "tool_calls" if say.calls else "stop"
            stop = "content_filter" if say.refused else stop
            choice = {"index": 0, "finish_reason": stop if last else None, **choice}
        body = {"id": "chatcmpl-1", "object": kind, "created": 1, "model": seen.body["model"]}
        body["choices"] = [choice] if choice else []
        if say.usage and (choice is None or "message" in choice):
            body["usage"] = {
                "prompt_tokens": seen.input_tokens,
                "completion_tokens": say.tokens,
                "total_tokens": seen.input_tokens + say.tokens,
                "prompt_tokens_details": {"cached_tokens": seen.cached_tokens},
            }
        return body

    def reply(self, seen, say):
        return self.envelope(seen, say, "chat.completion", {"message": self.message(say)}, True)

    def events(self, seen, say):
        message = self.message(say)
        deltas = [{"role": "assistant", "content": ""}]
        for name in ("reasoning_content", "content"):
            deltas += [{name: piece} for piece in pieces(message.get(name) or "")]
        for index, call in enumerate(message.get("tool_calls", ())):
            opening = call | {"index": index, "function": call["function"] | {"arguments": ""}}
            deltas.append({"tool_calls": [opening]})
            for piece in pieces(call["function"]["arguments"]):
                deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        kind = "chat.completion.chunk"
        for delta in [*deltas, {}]:
            yield sse(self.envelope(seen, say, kind, {"delta": delta}, not delta), named=False)
        if seen.body.get("stream_options", {}).get("include_usage"):
            yield sse(self.envelope(seen, say, kind, None, True), named=False)
        yield b"data: [DONE]\n\n"


class CompatibleServer(ChatServer):
    """A text-only model with a strict chat template. It needs no key, and reports its reasoning."""

    model_name = "openai-compatible:local"
    url_variable, key_variable = "OPENAI_COMPATIBLE_BASE_URL", "OPENAI_COMPATIBLE_API_KEY"
    overflow = Fail(400, "request (9000 tokens) exceeds the available context size", {})
    embedding_usage = sees = False

    def accepts_key(self, given):
        return True

    def embedding_route(self, seen):
        return self.rerank if seen.path.endswith("/rerank") else super().embedding_route(seen)

    def rerank(self, seen):
        """A document scores by its share of the query's words."""
        words, documents = set(seen.body["query"].lower().split()), seen.body["documents"]
        require(1 <= len(documents) <= 1000, "documents must have 1 to 1000 items")
        results = [
            {"index": index, "relevance_score": len(words & set(text.lower().split())) / len(words)}
            for index, text in enumerate(documents)
        ]
        return {"results": sorted(results, key=lambda result: -result["relevance_score"])}

    def check(self, seen):
        super().check(seen)
        messages = seen.body["messages"]
        require(all(m["role"] != "system" for m in messages[1:]), "System message must be first")
        both = "tools" in seen.body and "response_format" in seen.body
        require(not both, "Cannot use a grammar together with tools")
        for call in (call for m in messages for call in m.get("tool_calls", ())):
            try:
                json.loads(call["function"]["arguments"])
            except ValueError:
                require(False, "Failed to parse tool call arguments as JSON", 500)

    def check_part(self, part, role):
        require(part["type"] == "text" or self.sees, "image input is not supported", 500)

    def message(self, say):
        thought = "".join(t for t in say.thoughts if isinstance(t, str))
        return super().message(say) | ({"reasoning_content": thought} if thought else {})
