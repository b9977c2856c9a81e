"""The parameters and bodies that routes have in common."""

import json
from typing import Annotated, Any

from fastapi import Depends, Header, Query, Request
from pydantic import BaseModel, ConfigDict, model_validator

from threadkeep import limits
from threadkeep.server.bodies import RAW, ValueCounter

Limit = Annotated[int, Query(ge=1, le=1000, description="The most items on a page.")]
After = Annotated[str | None, Query(description="The `next` of the page before.")]
Words = Annotated[
    str,
    Query(
        max_length=500,
        description="Only what has all these words, in any letter case. A page may then be short, "
        "or empty, and still have a `next`.",
    ),
]
Version = Annotated[int | None, Query(ge=1, description="Defaults to the latest.")]
Wait = Annotated[
    float, Query(ge=0, le=3600, description="The most seconds to wait. The run goes on after.")
]
IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        description="The command id. A request that repeats it takes effect once.",
    ),
]
PAGE = 100

BYTES: dict[str, Any] = {
    "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
}
"""How OpenAPI describes a request or a response that is a file."""


class Body(BaseModel):
    """A request's JSON. A misspelt field is refused, not ignored."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _bound_the_errors(cls, data: Any) -> Any:
        """Each wrong field or item would become an error of a thousand bytes."""
        if not isinstance(data, dict):
            return data
        for name, value in data.items():
            if name not in cls.model_fields:
                known = ", ".join(cls.model_fields)
                raise ValueError(f"there is no field {name[:100]!r}. The fields are: {known}")
            if isinstance(value, list) and len(value) > limits.HTTP_LIST_ITEMS:
                raise ValueError(f"{name} has more than {limits.HTTP_LIST_ITEMS:,} items")
        # Metadata is decoded again whenever its item is recalled, on every later turn.
        if (metadata := data.get("metadata")) is not None:
            count, limit = (
                ValueCounter().add(json.dumps(metadata).encode()),
                limits.HTTP_METADATA_VALUES,
            )
            if count > limit:
                raise ValueError(f"metadata has more than {limit:,} JSON values")
        return data

    def given(self) -> dict[str, Any]:
        """The fields that the request had."""
        return {name: getattr(self, name) for name in self.model_fields_set}


async def _upload(request: Request) -> bytes:
    request.scope[RAW] = True
    return await request.body()


Upload = Annotated[bytes, Depends(_upload)]
"""The raw body. Its route says `openapi_extra={"requestBody": BYTES}`."""
