"""OpenAI's Responses API, with nothing stored on the server."""

from tests.support.providers.openai_chat import IMAGE_URL, TOOL_NAME, OpenAIServer
from tests.support.providers.server import as_json, digest, pieces, require, sse


class ResponsesServer(OpenAIServer):
    """An item's id ends in `_r` if reasoning came before it, so that any server can tell."""

    model_name = "openai-responses:gpt-5.2"
    account = "the first"
    """Only the account that was given encrypted reasoning can send it back."""

    def blocks(self, body):
        return [*body.get("tools", ()), body.get("instructions") or "", *body["input"]]

    def check(self, seen):
        require(seen.path == "/v1/responses", "Unknown URL", 404)
        items, waiting, ids, reasoned = seen.body["input"], set(), set(), False
        require(items, "input must not be empty")
        for tool in seen.body.get("tools", ()):
            require(TOOL_NAME(tool["name"]), "Invalid tool name")
        for item, following in zip(items, [*items[1:], {}], strict=True):
            kind = item.get("type", "message")
            if identifier := item.get("id"):
                require(identifier not in ids, f"Duplicate item found with id {identifier}")
                require(
                    reasoned or not identifier.endswith("_r"),
                    f"Item {identifier} was provided without its required 'reasoning' item",
                )
                ids.add(identifier)
            if kind == "reasoning":
                require(item.get("encrypted_content"), f"Item {identifier} not found", 404)
                require(
                    item["encrypted_content"] == digest(self.account, identifier),
                    f"The encrypted content for item {identifier} could not be verified.",
                    code="invalid_encrypted_content",
                )
                require(
                    following.get("id"),
                    f"Item {identifier} was provided without its required following item",
                )
                reasoned = True
            elif kind == "function_call":
                require(0 < len(item["call_id"]) <= 64, "Invalid call_id: string too long")
                require(TOOL_NAME(item["name"]), "Invalid function name")
                require(item["call_id"] not in ids, "Duplicate call_id")
                ids.add(item["call_id"])
                waiting.add(item["call_id"])
            elif kind == "function_call_output":
                require(item["call_id"] in waiting, "No tool call found for function call output")
                waiting.remove(item["call_id"])
                reasoned = False
            elif item.get("role") == "user":
                reasoned = False
                for part in item["content"] if isinstance(item["content"], list) else ():
                    if part["type"] == "input_image":
                        require(IMAGE_URL(part["image_url"]), "Unsupported image")
        require(not waiting, "No tool output found for function call")

    def output(self, seen, say):
        items, suffix = [], "_r" if say.thoughts else ""
        if say.thoughts:
            texts = [thought for thought in say.thoughts if isinstance(thought, str)]
            summary = [{"type": "summary_text", "text": text} for text in texts]
            items.append({"type": "reasoning", "id": self.new_id("rs"), "summary": summary})
            if "reasoning.encrypted_content" in seen.body.get("include", ()):
                items[0]["encrypted_content"] = digest(self.account, items[0]["id"])
        if say.text:
            items.append(
                {
                    "type": "message",
                    "id": self.new_id("msg") + suffix,
                    "role": "assistant",
                    "status": "completed",
                    "phase": "commentary" if say.calls else "final_answer",
                    "content": [{"type": "output_text", "text": say.text, "annotations": []}],
                }
            )
        return items + [
            {
                "type": "function_call",
                "id": self.new_id("fc") + suffix,
                "call_id": self.new_id("call"),
                "name": name,
                "arguments": as_json(arguments),
                "status": "completed",
            }
            for name, arguments in say.calls
        ]

    def reply(self, seen, say):
        reason = "content_filter" if say.refused else "max_output_tokens" if say.truncated else None
        usage = {
            "input_tokens": seen.input_tokens,
            "input_tokens_details": {"cached_tokens": seen.cached_tokens},
            "output_tokens": say.tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": seen.input_tokens + say.tokens,
        }
        return {
            "id": self.new_id("resp"),
            "object": "response",
            "created_at": 1,
            "model": seen.body["model"],
            "status": "incomplete" if reason else "completed",
            "incomplete_details": reason and {"reason": reason},
            "output": self.output(seen, say),
            "usage": usage if say.usage else None,
        }

    def events(self, seen, say):
        for number, (kind, fields) in enumerate(self._events(self.reply(seen, say))):
            yield sse({"type": f"response.{kind}", "sequence_number": number, **fields})

    def _events(self, response):
        begun = {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
        yield "created", {"response": response | begun}
        for index, item in enumerate(response["output"]):
            at = {"output_index": index, "item_id": item["id"]}
            empty = {"summary": [], "content": [], "arguments": "", "encrypted_content": None}
            opening = {name: empty.get(name, value) for name, value in item.items()}
            yield "output_item.added", {"output_index": index, "item": opening}
            for number, part in enumerate(item.get("summary", ())):
                here = at | {"summary_index": number}
                yield "reasoning_summary_part.added", here | {"part": part | {"text": ""}}
                for piece in pieces(part["text"]):
                    yield "reasoning_summary_text.delta", here | {"delta": piece}
            for part in item.get("content", ()):
                here = at | {"content_index": 0, "logprobs": []}
                yield "content_part.added", here | {"part": part | {"text": ""}}
                for piece in pieces(part["text"]):
                    yield "output_text.delta", here | {"delta": piece}
                yield "output_text.done", here | {"text": part["text"]}
            for piece in pieces(item.get("arguments", "")):
                yield "function_call_arguments.delta", at | {"delta": piece}
            yield "output_item.done", {"output_index": index, "item": item}
        yield response["status"], {"response": response}
