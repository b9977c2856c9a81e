"""Lets a FastAPI route return the library's records, which are msgspec's and not pydantic's."""

import inspect
from collections.abc import Callable, Coroutine, Sequence
from typing import Annotated, Any

import msgspec
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute
from pydantic import PlainSerializer
from starlette.requests import Request
from starlette.responses import Response

from threadkeep.errors import InvalidInputError
from threadkeep.server.access import ADMIN_ONLY, CALLER

_AS_JSON = Annotated[Any, PlainSerializer(msgspec.to_builtins)]


class RecordRoute(APIRoute):
    """A route whose return annotation, unless it is None or a `Response`, describes its JSON."""

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        returned = options.get("response_model")
        if not isinstance(returned, type):
            returned = inspect.signature(endpoint).return_annotation
        self.record: Any = None if returned in (None, Response) else returned
        options |= {"response_model": self.record and _AS_JSON, "operation_id": endpoint.__name__}
        super().__init__(path, endpoint, **options)
        if ADMIN_ONLY[0] in self.dependencies:
            self.description += "\n\nOnly for an admin."

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        known = {parameter.alias for parameter in get_flat_params(self.dependant)}

        async def handle_strictly(request: Request) -> Response:
            # With `user` misspelt, an admin would write one user's data where all users recall it.
            caller = request.scope.get(CALLER)
            if caller and caller.admin and (unknown := request.query_params.keys() - known):
                raise InvalidInputError(f"This route has no parameter {min(unknown)[:100]!r}.")
            return await handle(request)

        return handle_strictly


def describe_records(
    api: dict[str, Any], routes: Sequence[RecordRoute], error: type, *others: type
) -> None:
    """Add to FastAPI's OpenAPI description the records of successes, and the one of errors."""
    routes = [route for route in routes if route.record]
    (*results, failure), schemas = msgspec.json.schema_components(
        [*others, *(route.record for route in routes), error],
        ref_template="#/components/schemas/{name}",
    )
    api["components"]["schemas"] |= schemas
    by_id = dict(zip((route.operation_id for route in routes), results[len(others) :], strict=True))
    for operation in (each for path in api["paths"].values() for each in path.values()):
        for status, response in operation["responses"].items():
            if schema := failure if status == "default" else by_id.get(operation["operationId"]):
                response.setdefault("content", {})["application/json"] = {"schema": schema}
