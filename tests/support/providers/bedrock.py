"""Bedrock's Converse API with a Claude model, and Titan embeddings."""

import base64
import json
import re
import struct
from zlib import crc32

from tests.support.providers.claude import ClaudeServer
from tests.support.providers.server import Fail, count_tokens, fake_vector, pieces, require

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}").fullmatch
_ID = re.compile(r"[a-zA-Z0-9_.:-]{1,64}").fullmatch
_DOCUMENT_NAME = re.compile(r"(?!.*  )[a-zA-Z0-9 ()\[\]-]+").fullmatch
_ERRORS = {400: "Validation", 401: "AccessDenied", 408: "ModelTimeout", 429: "Throttling"}
# A redacted block is a blob, so this one starts with bytes that are not UTF-8.
_BLOB = b"\xff\xfe\x00"


def _frame(kind, payload):
    """One message of AWS's binary event stream."""
    fields = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message = prelude + struct.pack(">I", crc32(prelude)) + headers + body
    return message + struct.pack(">I", crc32(message))


class BedrockServer(ClaudeServer):
    model_name = "bedrock:us.anthropic.claude-sonnet-4-6"
    url_variable, key_variable = "AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_BEARER_TOKEN_BEDROCK"
    overflow = Fail(400, "Input is too long for requested model.", {})
    stream_type = "application/vnd.amazon.eventstream"

    def accepts_key(self, given):
        return given.startswith("AWS4-HMAC-SHA256 ") or super().accepts_key(given)

    def error(self, fail):
        return {"message": " ".join(filter(None, (fail.message, fail.code)))}

    def error_headers(self, fail):
        kind = _ERRORS.get(fail.status, "ServiceUnavailable")
        return {"x-amzn-errortype": f"{kind}Exception", **fail.headers}

    def embedding_route(self, seen):
        return self.embed if seen.path.endswith("/invoke") else None

    def embed(self, seen):
        text, size = seen.body["inputText"], seen.body.get("dimensions", 1024)
        require(isinstance(text, str) and 0 < len(text) <= 50_000, "Malformed inputText")
        require(size in (256, 512, 1024), "dimensions must be 256, 512 or 1024")
        return {"embedding": fake_vector(text, size), "inputTextTokenCount": count_tokens(text)}

    def marked_blocks(self, body):
        tools = body.get("toolConfig", {}).get("tools", ())
        groups = [("tool", tools), ("system", body.get("system", ()))]
        groups += [(message["role"], message["content"]) for message in body["messages"]]
        flat = [(role, block) for role, blocks in groups for block in blocks]
        for (role, block), (_, following) in zip(flat, [*flat[1:], (None, {})], strict=True):
            if "cachePoint" not in block:
                yield role, block, "cachePoint" in following

    def thought(self, block):
        content = block.get("reasoningContent")
        if content and "redactedContent" in content:
            blob = base64.b64decode(content["redactedContent"])
            return None, blob[len(_BLOB) :].decode("latin-1") if blob.startswith(_BLOB) else ""
        return content and (content["reasoningText"]["text"], content["reasoningText"]["signature"])

    def check(self, seen):
        require(re.fullmatch(r"/model/.+/converse(-stream)?", seen.path), "Not found", 404)
        body, waiting, ids = seen.body, [], set()
        require(len(body["messages"]) % 2, "The conversation must end with a user message")
        thinking = body.get("additionalModelRequestFields", {}).get("thinking", {})
        room = body.get("inferenceConfig", {}).get("maxTokens", 10**6)
        require(room > thinking.get("budget_tokens", 0), "max_tokens must exceed budget_tokens")
        for role, block, _ in self.marked_blocks(body):
            self.check_block(block, role, ids)
        require(not ids or "toolConfig" in body, "toolConfig must be defined with toolUse blocks")
        for index, message in enumerate(body["messages"]):
            blocks = [block for block in message["content"] if "cachePoint" not in block]
            kinds = [next(iter(block)) for block in blocks]
            require(message["role"] == ("user", "assistant")[index % 2], "Roles must alternate")
            require(blocks, "The content field is empty")
            require(kinds.count("image") <= 20 and kinds.count("document") <= 5, "Too many files")
            require("document" not in kinds or "text" in kinds, "A document needs a text block")
            results = [
                block["toolResult"]["toolUseId"] for block in blocks if "toolResult" in block
            ]
            require(
                sorted(results) == sorted(waiting) and set(kinds[: len(waiting)]) <= {"toolResult"},
                "Expected toolResult blocks for each toolUse",
            )
            waiting = [block["toolUse"]["toolUseId"] for block in blocks if "toolUse" in block]
        self.check_claude(body)

    def check_block(self, block, role, ids):
        ((kind, value),) = block.items()
        if kind == "text":
            require(value.strip(), "The text field is blank")
        elif kind == "toolSpec":
            require(_NAME(value["name"]), "Invalid tool name")
        elif kind == "toolUse":
            require(_ID(value["toolUseId"]) and _NAME(value["name"]), "Invalid toolUse")
            require(value["toolUseId"] not in ids, "Duplicate toolUseId")
            require(isinstance(value["input"], dict), "toolUse.input must be an object")
            ids.add(value["toolUseId"])
        elif kind == "toolResult":
            require(value["content"], "The toolResult content is empty")
            for inner in value["content"]:
                self.check_block(inner, role, ids)
        elif kind in ("image", "document"):
            require(role == "user", f"An {kind} belongs in a user turn")
            require(kind == "image" or _DOCUMENT_NAME(value["name"]), "Invalid document name")

    def reply(self, seen, say):
        content = [
            {"redactedContent": base64.b64encode(_BLOB + signature.encode()).decode()}
            if text is None
            else {"reasoningText": {"text": text, "signature": signature}}
            for text, signature in self.signed(seen, say)
        ]
        content = [{"reasoningContent": thought} for thought in content]
        content += [{"text": say.text}] if say.text else []
        content += [
            {"toolUse": {"toolUseId": self.new_id("tooluse"), "name": name, "input": arguments}}
            for name, arguments in say.calls
        ]
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": "content_filtered" if say.refused else self.stop_reason(say),
            "metrics": {"latencyMs": 1},
            "usage": {
                "inputTokens": self.uncached(seen),
                "outputTokens": say.tokens,
                "totalTokens": seen.input_tokens + say.tokens,
                "cacheReadInputTokens": seen.cached_tokens,
                "cacheWriteInputTokens": seen.cache_write_tokens,
            },
        }

    def events(self, seen, say):
        reply = self.reply(seen, say)
        yield _frame("messageStart", {"role": "assistant"})
        for index, block in enumerate(reply["output"]["message"]["content"]):
            at = {"contentBlockIndex": index}
            deltas = [{"text": piece} for piece in pieces(block.get("text", ""))]
            if call := block.get("toolUse"):
                start = {"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}}
                yield _frame("contentBlockStart", at | {"start": start})
                deltas = [{"toolUse": {"input": p}} for p in pieces(json.dumps(call["input"]))]
            elif thought := block.get("reasoningContent", {}).get("reasoningText"):
                deltas = [
                    {"reasoningContent": {name: piece}}
                    for name in ("text", "signature")
                    for piece in pieces(thought[name])
                ]
            for delta in deltas or [block]:
                yield _frame("contentBlockDelta", at | {"delta": delta})
            yield _frame("contentBlockStop", at)
        yield _frame("messageStop", {"stopReason": reply["stopReason"]})
        yield _frame("metadata", {"usage": reply["usage"], "metrics": reply["metrics"]})
