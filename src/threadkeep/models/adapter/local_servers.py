"""Makes a local server refuse a request that it cannot hold, as a provider's API would.

Ollama, LM Studio and KoboldCpp drop part of a long request and answer as if they had read it all.
So each is asked for its size, the answer is kept within what is left, and a request that would be
cut gets the usual overflow error, on which an agent sends less and records that it did.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

import httpx2
import msgspec

from threadkeep.models.endpoints import Endpoint

_OUTPUT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_PRIVATE_DOMAINS = (".local", ".localhost", ".internal", ".lan", ".home.arpa")
_MARK = "[The room for the answer]"
_OTHER_SHAPE = (msgspec.DecodeError, LookupError, TypeError, AttributeError)


def may_cut_requests(endpoint: Endpoint) -> bool:
    """Whether the server may be one of these. Hosted ones cut nothing, and use public HTTPS."""
    url = urlsplit(endpoint.url or "")
    if endpoint.provider == "ollama" or url.scheme == "http":
        return True
    if not (host := url.hostname):
        return False
    try:
        return not ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(_PRIVATE_DOMAINS)


class FittingClient(httpx2.AsyncClient):
    """The HTTP client for an SDK that talks to such a server."""

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(follow_redirects=True, limits=httpx2.Limits(max_connections=1000))
        self._model, self._is_ollama = endpoint.model, endpoint.provider == "ollama"
        self._server = httpx2.AsyncClient(
            base_url=(endpoint.url or "").removesuffix("/v1"),
            headers={"authorization": f"Bearer {endpoint.key}"} if endpoint.key else None,
            timeout=httpx2.Timeout(3600, connect=10),  # Loading a model can take long.
        )
        self._last_size: int | None = None
        self._ways_to_ask: list[Callable[[], Awaitable[int | None]]] = [
            self._ollama_size,
            self._lm_studio_size,
            self._koboldcpp_size,
        ]

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if (size := await self._size()) is None:
            return await super().send(request, **options)
        body = msgspec.json.decode(request.content)
        field = next((name for name in _OUTPUT_FIELDS if name in body), "max_tokens")
        # A server that runs out of room while it answers drops the start of the request too.
        spare = max(size // 4, size - len(request.content) // 2)
        body[field] = min(body.get(field) or spare, spare)
        if not await self._fits(request, body, body[field], size):
            return _overflow(request, size)
        headers = [pair for pair in request.headers.items() if pair[0] != "content-length"]
        fitted = httpx2.Request(
            "POST", request.url, headers=headers, json=body, extensions=request.extensions
        )
        return await super().send(fitted, **options)

    async def _size(self) -> int | None:
        """The tokens that the server holds now. A kind of server that it is not is asked once.

        If it does not say, as when it is busy or has just unloaded the model, the last size holds.
        """
        for ask in self._ways_to_ask.copy():
            with suppress(*_OTHER_SHAPE):
                self._last_size = await ask() or self._last_size
                return self._last_size
            if self._last_size or self._is_ollama:
                return self._last_size
            if ask in self._ways_to_ask:
                self._ways_to_ask.remove(ask)
        return None

    async def _get(self, path: str) -> Any:
        response = await self._server.get(path)
        if response.status_code in (502, 503, 504):
            response.raise_for_status()  # An outage must not pass for another kind of server.
        return msgspec.json.decode(response.content)

    async def _ollama_size(self) -> int | None:
        """Only a loaded model has a size, and another client may have loaded it with its own."""
        if not self._is_ollama:
            self._is_ollama = "models" in await self._get("/api/ps")
            if not self._is_ollama:
                raise LookupError
        load = {"model": self._model, "messages": []}
        await self._server.post("/api/chat", json=load)
        names = (self._model.lower(), f"{self._model.lower()}:latest")
        loaded = (await self._get("/api/ps"))["models"]
        return next((m.get("context_length") for m in loaded if m["name"].lower() in names), None)

    async def _lm_studio_size(self) -> int | None:
        sizes = {
            model["id"]: model["loaded_context_length"]
            for model in (await self._get("/api/v0/models"))["data"]
            if model.get("loaded_context_length") and model.get("type") != "embeddings"
        }
        # It answers to any name with a model that it has loaded.
        size: int | None = sizes.get(self._model) or min(sizes.values(), default=None)
        return size

    async def _koboldcpp_size(self) -> int:
        return int((await self._get("/api/extra/true_max_context_length"))["value"])

    async def _fits(self, request: httpx2.Request, body: Any, output: int, size: int) -> bool:
        """Ollama can say exactly. Otherwise a token is taken to be three bytes of text."""
        if self._is_ollama and request.url.path.endswith("/chat/completions"):
            with suppress(*_OTHER_SHAPE):
                return _MARK in await self._rendered(request, body, output)
        return _text_bytes(body) // 3 + output <= size

    async def _rendered(self, request: httpx2.Request, body: Any, output: int) -> str:
        """The prompt that Ollama would make if the answer's room were the oldest message.

        It drops the oldest first, so if that one is still there, all the rest is too.
        """
        messages = body["messages"]
        at = next(i for i, message in enumerate(messages) if message["role"] != "system")
        room = {"role": "user", "content": _MARK + " a" * output}
        trial = body | {"messages": [*messages[:at], room, *messages[at:]]}
        trial |= {"_debug_render_only": True, "stream": False, "max_tokens": 1}
        response = await self._server.post(request.url, json=trial)
        rendered: str = msgspec.json.decode(response.content)["_debug_info"]["rendered_template"]
        return rendered


def _text_bytes(value: Any) -> int:
    if isinstance(value, dict):
        image = value.get("type") in ("image", "image_url", "input_image")
        return 3000 if image else _text_bytes([*value.values()])
    return sum(map(_text_bytes, value)) if isinstance(value, list) else len(str(value).encode()) + 3


def _overflow(request: httpx2.Request, size: int) -> httpx2.Response:
    """In words that both OpenAI's SDK and Anthropic's know."""
    message = (
        f"The prompt is too long for the {size:,} tokens that this server holds. Give the model a "
        "longer context there, on Ollama with OLLAMA_CONTEXT_LENGTH."
    )
    error = {"type": "invalid_request_error", "code": "context_length_exceeded", "message": message}
    return httpx2.Response(400, json={"type": "error", "error": error}, request=request)
