"""The one shape of every error, and which status each of the library's errors gets."""

import logging
import re
from collections.abc import Mapping
from http import HTTPStatus
from typing import TypeVar

import msgspec
from fastapi.exceptions import RequestValidationError
from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import Scope

from threadkeep import errors
from threadkeep.values import clean_text

T = TypeVar("T")

_log = logging.getLogger("threadkeep")
_STATUSES = {
    errors.LimitError: 413,
    errors.InvalidInputError: 422,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}
_OPENAI_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_OPENAI_CODES = {"unauthorized": "invalid_api_key", "context_budget": "context_length_exceeded"}


class Problem(Struct, frozen=True):
    """`code` is for programs, such as "session_busy". `message` says what happened."""

    code: str
    message: str
    run_id: str | None = None


class ErrorBody(Struct, frozen=True):
    """The body of every response with a status of 400 or more."""

    error: Problem


class Refusal(Exception):
    """Ends a request with an error."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        run_id: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.headers = status, {**_HEADERS.get(status, {}), **(headers or {})}
        self.body = ErrorBody(Problem(code, clean_text(message), run_id))

    def response(self, scope: Scope) -> Response:
        """Below /v1 an error has OpenAI's shape."""
        body, status = msgspec.json.encode(self.body), self.status
        if route_path(scope).startswith("/v1/"):
            body, status = msgspec.json.encode(self.for_openai()), 400 if status == 422 else status
        return Response(body, status, self.headers, "application/json")

    def for_openai(self) -> dict[str, dict[str, str | None]]:
        problem = self.body.error
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {
            "error": {
                "message": problem.message,
                "type": _OPENAI_TYPES.get(self.status, kind),
                "param": None,
                "code": _OPENAI_CODES.get(problem.code, problem.code),
                "run_id": problem.run_id,
            }
        }


def route_path(scope: Scope) -> str:
    """A request's path, without that at which the app is mounted."""
    path: str = scope["path"]
    return path.removeprefix(scope.get("root_path", ""))


def existing(value: T | None, what: str) -> T:
    """The value, or a 404 if there is none."""
    if not value:
        raise errors.NotFoundError(f"There is no {what}. Check the id, and whose it is.")
    return value


def code_of(class_name: str) -> str:
    """`SessionBusyError` has the code "session_busy"."""
    return re.sub(r"(?<=.)([A-Z])", r"_\1", class_name.removesuffix("Error")).lower()


def refusal_for(error: Exception) -> Refusal:
    """Only a caller's own mistakes are explained. The rest may name paths and hosts."""
    match error:
        case Refusal():
            return error
        case ExceptionGroup(exceptions=[only]):  # From a task group, such as the MCP SDK's.
            return refusal_for(only)
        case HTTPException(__cause__=Refusal() as cause):  # Raised while reading the body.
            return cause
        case HTTPException():
            code = HTTPStatus(error.status_code).phrase.lower().replace(" ", "_")
            return Refusal(error.status_code, code, str(error.detail), headers=error.headers)
        case RequestValidationError():
            found = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}." for e in error.errors()[:5]]
            return Refusal(422, "invalid_input", " ".join(found))
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            run_id = getattr(error, "run_id", None)
            return Refusal(status, code_of(type(error).__name__), str(error), run_id)
    if isinstance(error, errors.MissingExtraError):  # The import's own error follows in brackets.
        return Refusal(501, "missing_extra", str(error).partition(" (")[0])
    if isinstance(error, errors.StorageUnavailableError):
        _log.warning("%s", error)
        return Refusal(503, "storage_unavailable", "The database is not available. Try again.")
    _log.error("A request failed.", exc_info=error)
    code = (
        code_of(type(error).__name__) if isinstance(error, errors.ThreadkeepError) else "internal"
    )
    return Refusal(500, code, "The server could not do that. Its log says why.")
