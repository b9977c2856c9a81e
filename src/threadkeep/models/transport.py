"""Posts JSON to an endpoint, for the APIs that are too small to need an SDK."""

import os
from functools import cache
from typing import TYPE_CHECKING, TypeVar

import msgspec

from threadkeep.models.endpoints import Endpoint
from threadkeep.models.retries import Failure

if TYPE_CHECKING:
    import httpx2

T = TypeVar("T")


def post(endpoint: Endpoint, path: str, body: object, answer: type[T], timeout: float) -> T:
    """One attempt. Raises `Failure`."""
    import httpx2

    headers = {"content-type": "application/json"}
    if endpoint.key and endpoint.provider == "gemini":
        headers["x-goog-api-key"] = endpoint.key
    elif endpoint.key:
        headers["authorization"] = f"Bearer {endpoint.key}"
    url = httpx2.URL(endpoint.url or "")
    try:
        response = _client(os.getpid()).post(
            url.copy_with(path=url.path.rstrip("/") + path) if path else url,
            content=msgspec.json.encode(body),
            headers=headers,
            timeout=httpx2.Timeout(timeout, connect=min(timeout, 10)),
        )
    except httpx2.HTTPError as error:
        raise Failure(f"{type(error).__name__}: {error}") from None
    if not response.is_success:
        raise Failure(response.text, response.status_code, response.headers)
    return decode(response.content, answer)


def decode(data: bytes, answer: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=answer)
    except ValueError as error:
        raise Failure(f"its answer is not what this API returns ({error})", final=True) from None


@cache
def _client(process: int) -> "httpx2.Client":
    """One pool for each process, because a fork must not use its parent's sockets."""
    import httpx2

    return httpx2.Client()
