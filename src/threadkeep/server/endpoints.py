"""Declares endpoints whose results are the library's own records."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import wraps
from typing import Annotated, Any, TypeVar, get_args

import msgspec
from fastapi import Depends, Query, Request
from pydantic import BaseModel, ConfigDict
from starlette.responses import Response

from threadkeep.aio import awaitable
from threadkeep.errors import NotFoundError
from threadkeep.server.access import Who

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

Limit = Annotated[int, Query(ge=1, le=1000, description="The most items on a page.")]
After = Annotated[str | None, Query(description="The `next` of the page before.")]
Version = Annotated[int | None, Query(ge=1, description="Defaults to the latest.")]
Wait = Annotated[
    float, Query(ge=0, le=3600, description="The most seconds to wait. The run goes on after.")
]
PAGE = 100

BYTES = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


class Body(BaseModel):
    """A request's JSON. A misspelt field is refused, not ignored."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    def given(self) -> dict[str, Any]:
        """The fields that the request had."""
        return {name: getattr(self, name) for name in self.model_fields_set}


async def _upload(request: Request) -> bytes:
    return await request.body()


Upload = Annotated[bytes, Depends(_upload)]
"""The raw body. Its endpoint says `upload=True`."""


@dataclass
class Endpoint:
    """A function's return annotation describes its JSON, apart from any `Response` in it.

    Args:
        admin: What only an admin may do here, such as "list users".
        content: The types of response besides JSON, as OpenAPI describes them.
        waits: Whether it answers 202 for a run that has not settled.
    """

    method: str
    path: str
    function: Callable[..., Any]
    admin: str | None = None
    upload: bool = False
    waits: bool = False
    content: Mapping[str, Any] = field(default_factory=dict)

    @property
    def result(self) -> Any:
        returned = inspect.signature(self.function).return_annotation
        if Response in (choices := get_args(returned)):
            return choices[0]
        return None if returned is Response else returned

    @property
    def status(self) -> int:
        return 200 if self.result or self.content else 204

    @property
    def checks(self) -> list[Any]:
        async def require_admin(caller: Who) -> None:
            caller.require_admin(self.admin or "")

        return [Depends(require_admin)] if self.admin else []

    def handler(self) -> Callable[..., Awaitable[Response]]:
        """A plain function gets a thread of its own: FastAPI's 40 would soon all be waiting."""
        function = self.function

        @wraps(function)
        async def handle(**arguments: Any) -> Response:
            if inspect.iscoroutinefunction(function):
                return respond(await function(**arguments))
            return await awaitable(lambda: respond(function(**arguments)))()

        # FastAPI would look through the wrapper, and take it for a plain function.
        handle.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
        del handle.__wrapped__
        return handle


class Endpoints(list[Endpoint]):
    """The endpoints under one tag. Calling it makes a decorator: `@api("GET", "/users")`."""

    def __init__(self, tag: str) -> None:
        self.tag = tag

    def __call__(self, method: str, path: str, **options: Any) -> Callable[[F], F]:
        def add(function: F) -> F:
            self.append(Endpoint(method, f"/api{path}", function, **options))
            return function

        return add


def respond(value: object, status: int = 200) -> Response:
    if isinstance(value, Response):
        return value
    if value is None:
        return Response(status_code=204)
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def existing(value: T | None, what: str) -> T:
    if not value:
        raise NotFoundError(f"There is no {what}. Check the id, and whose it is.")
    return value
