"""Gemini's generateContent and batchEmbedContents."""

import base64
import re

from tests.support.providers.server import Fail, Server, fake_vector, pieces, require, sse

_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}").fullmatch
_SIGNED = b"\xfb\xff\x00gemini"
_STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 429: "RESOURCE_EXHAUSTED"}


def _signature(part):
    return base64.urlsafe_b64decode(part.get("thoughtSignature", ""))


class GeminiServer(Server):
    model_name = "gemini:gemini-3-flash-preview"
    url_variable, key_variable = "GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY"
    overflow = Fail(400, "The input token count (1200000) exceeds the maximum (1048576).", {})

    def error(self, fail):
        """A `code` such as "14s" is sent as RetryInfo's wait, and any other as a quota's id."""
        error = {"code": fail.status, "message": fail.message}
        error["status"] = _STATUSES.get(fail.status, "UNAVAILABLE")
        if fail.code:
            retry = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": fail.code}
            quota = {"violations": [{"quotaId": fail.code}]}
            error["details"] = [retry if fail.code[0].isdigit() else quota]
        return {"error": error}

    def embedding_route(self, seen):
        return self.embed if seen.path.endswith(":batchEmbedContents") else None

    def embed(self, seen):
        requests, vectors = seen.body["requests"], []
        require(1 <= len(requests) <= 100, "at most 100 requests can be in one batch")
        for request in requests:
            text = request["content"]["parts"][0]["text"]
            require(text and request["model"].startswith("models/"), "Invalid request")
            vectors.append({"values": fake_vector(text, request.get("outputDimensionality", 48))})
        return {"embeddings": vectors}

    def blocks(self, body):
        return [*body.get("tools", ()), body.get("systemInstruction", ""), *body["contents"]]

    def check(self, seen):
        require(re.match(r"/v1beta/models/.+:(streamG|g)enerateContent", seen.path), "No", 404)
        body, waiting, previous = seen.body, [], None
        require(body["contents"], "contents is not specified")
        for tool in body.get("tools", ()):
            require(all(_NAME(f["name"]) for f in tool["functionDeclarations"]), "Invalid name")
        as_json = body.get("generationConfig", {}).get("responseMimeType") == "application/json"
        require(
            not (as_json and body.get("tools") and "gemini-2" in seen.path),
            "Function calling with a response mime type: 'application/json' is unsupported",
        )
        for content in body["contents"]:
            role, parts = content["role"], content["parts"]
            require(role in ("user", "model"), "Please use a valid role: user, model")
            require(parts, "contents.parts must not be empty")
            calls = [part for part in parts if "functionCall" in part]
            answers = [part["functionResponse"] for part in parts if "functionResponse" in part]
            require(
                sorted((answer.get("id"), answer["name"]) for answer in answers) == sorted(waiting),
                "A function call turn must be followed by as many function responses",
            )
            require(all(isinstance(a["response"], dict) for a in answers), "response is an object")
            if calls:
                require(previous == "user", "A function call turn must come after a user turn")
                require(_signature(calls[0]), "Function call is missing a thought_signature")
            for part in parts:
                self.check_part(part)
            waiting = [(c["functionCall"].get("id"), c["functionCall"]["name"]) for c in calls]
            previous = role
        require(previous == "user", "Please ensure that the last turn is the user's")

    def check_part(self, part):
        signature = _signature(part)
        known = signature.startswith(_SIGNED) or signature == b"skip_thought_signature_validator"
        require(known or not signature, "Corrupted thought signature")
        require(signature or part.get("text") != "", "A part must not be empty")
        require("functionCall" not in part or _NAME(part["functionCall"]["name"]), "Invalid name")
        if blob := part.get("inlineData"):
            kind = blob.get("mimeType") or blob["mime_type"]
            usable = re.match(r"image/(?!gif|svg)|audio/|video/|text/|application/pdf", kind)
            require(usable, f"Unsupported MIME type: {kind}")

    def parts(self, say):
        thoughts = [{"text": t, "thought": True} for t in say.thoughts if isinstance(t, str)]
        texts = [{"text": say.text}] if say.text else []
        calls = [
            {"functionCall": {"id": self.new_id("fc"), "name": name, "args": arguments}}
            for name, arguments in say.calls
        ]
        if calls or (texts and say.thoughts):
            signature = base64.b64encode(_SIGNED + self.new_id("").encode()).decode()
            (calls or texts)[0]["thoughtSignature"] = signature
        return thoughts + texts + calls

    def envelope(self, seen, say, parts, last):
        candidate = {"content": {"role": "model", "parts": parts}}
        body = {"candidates": [candidate], "modelVersion": "gemini", "responseId": "r1"}
        if last:
            stop = "SAFETY" if say.refused else "MAX_TOKENS" if say.truncated else "STOP"
            candidate["finishReason"] = stop
        if last and say.usage:
            body["usageMetadata"] = {
                "promptTokenCount": seen.input_tokens,
                "cachedContentTokenCount": seen.cached_tokens,
                "candidatesTokenCount": say.tokens,
                "totalTokenCount": seen.input_tokens + say.tokens,
            }
        return body

    def reply(self, seen, say):
        return self.envelope(seen, say, self.parts(say), True)

    def events(self, seen, say):
        for part in self.parts(say):
            chunks = [part]
            if "text" in part:
                # The signature of a text comes after it, on an empty part.
                bare = {name: value for name, value in part.items() if name != "thoughtSignature"}
                chunks = [bare | {"text": piece} for piece in pieces(part["text"])]
                chunks += [part | {"text": ""}] if bare != part else []
            for chunk in chunks:
                yield sse(self.envelope(seen, say, [chunk], False), named=False)
        yield sse(self.envelope(seen, say, [{"text": ""}], True), named=False)
