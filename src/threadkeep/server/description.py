"""The OpenAPI description. FastAPI describes the requests, and msgspec the responses."""

from collections.abc import Sequence
from typing import Any

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from threadkeep.server.endpoints import BYTES, Endpoint
from threadkeep.server.problems import ErrorBody
from threadkeep.server.streams import ChatEvent


def describe(app: FastAPI, endpoints: Sequence[Endpoint]) -> dict[str, Any]:
    api = get_openapi(title=app.title, version=app.version, routes=app.routes)
    (error, _, *results), schemas = msgspec.json.schema_components(
        [ErrorBody, ChatEvent, *(endpoint.result for endpoint in endpoints)],
        ref_template="#/components/schemas/{name}",
    )
    components = api["components"]
    for unused in ("HTTPValidationError", "ValidationError"):
        del components["schemas"][unused]
    components["schemas"] |= schemas
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for endpoint, result in zip(endpoints, results, strict=True):
        operation = api["paths"][endpoint.path][endpoint.method.lower()]
        content = (_json(result) if endpoint.result else {}) | dict(endpoint.content)
        responses: dict[str, Any] = {
            str(endpoint.status): {"description": "Done"}
            | ({"content": content} if content else {})
        }
        if endpoint.waits:
            responses["202"] = {"description": "The run goes on", "content": _json(result)}
        responses["default"] = {"description": "An error", "content": _json(error)}
        operation["responses"] = responses
        operation["security"] = [] if endpoint.path == "/api/health" else [{"token": []}]
        if endpoint.admin:
            operation["description"] += "\n\nOnly for an admin."
        if endpoint.upload:
            operation["requestBody"] = {"content": BYTES}
    return api


def _json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}
