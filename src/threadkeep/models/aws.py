"""The boto3 client for Bedrock, and its errors as `Failure`s."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from threadkeep.extras import needs_extra
from threadkeep.models.endpoints import Endpoint
from threadkeep.models.retries import Failure, Reason

with needs_extra("bedrock", "Amazon Bedrock"):
    import boto3
    from botocore import UNSIGNED
    from botocore.config import Config
    from botocore.exceptions import (
        BotoCoreError,
        ClientError,
        HTTPClientError,
        NoCredentialsError,
        NoRegionError,
    )
    from botocore.exceptions import ConnectionError as BotoConnectionError

ERRORS = (BotoCoreError, ClientError)


def bedrock_client(endpoint: Endpoint, timeout: float) -> Any:
    """A thread-safe client that never retries. With a key, no AWS credentials are looked for."""
    config = Config(
        connect_timeout=10,
        read_timeout=timeout,
        max_pool_connections=64,
        retries={"mode": "standard", "total_max_attempts": 1},
        signature_version=UNSIGNED if endpoint.key else None,
    )
    # Lambda and most of AWS's tools set AWS_REGION, which boto3 does not read.
    region = endpoint.region or os.environ.get("AWS_REGION") or None
    session = boto3.Session(region_name=region)
    client = session.client("bedrock-runtime", endpoint_url=endpoint.url, config=config)
    if not endpoint.key and session.get_credentials() is None:
        raise NoCredentialsError  # Now, so that no client is kept that would never look again.
    if endpoint.key:

        def authorise(request: Any, **_: object) -> None:
            request.headers["Authorization"] = f"Bearer {endpoint.key}"

        client.meta.events.register("before-send", authorise)
    return client


@contextmanager
def failures() -> Iterator[None]:
    try:
        yield
    except ERRORS as error:
        raise as_failure(error) from None


def as_failure(error: Exception, reason: Reason | None = None) -> Failure:
    if isinstance(error, ClientError):
        reply = error.response.get("ResponseMetadata", {})
        return Failure(
            str(error), reply.get("HTTPStatusCode"), reply.get("HTTPHeaders"), reason=reason
        )
    if isinstance(error, NoCredentialsError):
        advice = "Set AWS_BEARER_TOKEN_BEDROCK, AWS_PROFILE or AWS_ACCESS_KEY_ID"
        return Failure(f"no AWS credentials were found. {advice}", final=True)
    if isinstance(error, NoRegionError):
        return Failure("no AWS region is set. Set AWS_REGION", final=True)
    return Failure(str(error), final=not isinstance(error, BotoConnectionError | HTTPClientError))
