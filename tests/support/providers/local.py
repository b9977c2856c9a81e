"""Local servers that drop what they cannot hold, and answer as if they had read it."""

from tests.support.providers.openai_chat import CompatibleServer
from tests.support.providers.server import Say, count_tokens


class _Cutting(CompatibleServer):
    """`dropped` counts the messages that the model never saw."""

    size, dropped = 4096, 0

    def kept(self, messages, room):
        kept = [*messages]
        while count_tokens(kept) > room and len(others := self.others(kept)) > 1:
            kept.remove(others[0])
        return kept

    def others(self, messages):
        return [message for message in messages if message["role"] != "system"]

    def check(self, seen):
        super().check(seen)
        messages, room = seen.body["messages"], self.size - seen.body["max_tokens"]
        self.dropped += len(messages) - len(self.kept(messages, room))


class OllamaServer(_Cutting):
    model_name = "ollama:local"
    loaded = False

    def page(self, path):
        models = [{"name": "local:latest", "context_length": self.size}] * self.loaded
        return {"models": models} if path == "/api/ps" else None

    def handle(self, seen):
        if seen.path == "/api/chat":
            self.loaded = True
            return Say(), {"done": True, "done_reason": "load"}
        if seen.body.get("_debug_render_only"):
            rendered = str(self.kept(seen.body["messages"], self.size))
            return Say(), {"_debug_info": {"rendered_template": rendered}}
        return super().handle(seen)


class LmStudioServer(_Cutting):
    def page(self, path):
        models = [{"id": "local", "type": "llm", "loaded_context_length": self.size}]
        return {"data": models} if path == "/api/v0/models" else {"error": "Unexpected endpoint"}


class KoboldServer(_Cutting):
    def page(self, path):
        return {"value": self.size} if path == "/api/extra/true_max_context_length" else None
