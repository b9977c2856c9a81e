"""One retry policy for models, embedders and rerankers. The SDKs' own retries are switched off."""

import random
import re
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Literal, TypeAlias, TypeVar

from threadkeep.errors import ConfigError
from threadkeep.models.endpoints import Endpoint
from threadkeep.threads import Steps, block_on, delay

T = TypeVar("T")

DEFAULT_RETRIES = 3
_FIRST_WAIT, _LONGEST_BACKOFF, _LONGEST_WAIT = 0.5, 8.0, 120.0
Reason: TypeAlias = Literal["overflow", "quota", "key", "missing", "schema", "thinking"]
"""Why a request was refused, where that decides what happens next."""

# pydantic-ai's typed errors come first. These are the refusals that it has no type for, and those
# of embedders and rerankers, which do not use it. "Too long" alone could be about a tool's id.
_WORDINGS: dict[Reason, str] = {
    "thinking": r"bound to a different conversation|Invalid `?signature`? in `?thinking"
    r"|invalid_encrypted_content|encrypted.content.{0,200}(not be verified|not issued)",
    "schema": r"too many (parameters with union types|optional parameters)|grammar is too large",
    "overflow": r"exceeds? the (available )?context|exceed context limit|prompt is too long",
    "quota": r"insufficient_quota|credit.balance|(spend|billing_hard|usage)_limit|PerDay",
    "key": r"API[_ ]key",
}
_STATUSES: dict[int | None, Reason] = {
    401: "key",
    402: "quota",
    403: "key",
    404: "missing",
    413: "overflow",
}
_RETRY_INFO = re.compile(r"""retryDelay['"]:\s*['"](\d+(?:\.\d+)?)s""")
_QUOTED_CHARACTERS = 600


class Failure(Exception):
    """A failed request, in terms common to every provider. `status` is None if none came back.

    `final` means that the request must not be repeated now, whatever the status says.
    """

    def __init__(
        self,
        detail: str,
        status: int | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        final: bool = False,
        reason: Reason | None = None,
    ) -> None:
        super().__init__()
        self.detail, self.status, self.final = detail, status, final
        self.headers = {name.lower(): value for name, value in (headers or {}).items()}
        self.reason = reason or _reason_of(detail, status)

    @property
    def passing(self) -> bool:
        """Whether a short wait may cure it."""
        if self.final or self.reason:
            return False
        if (advice := self.headers.get("x-should-retry")) in ("true", "false"):
            return advice == "true"
        return self.status is None or self.status in (408, 409, 429) or self.status >= 500

    @property
    def curable(self) -> bool:
        """Whether the same request may succeed after a long wait, or with another key."""
        # Gemini reports a wrong key as 400, and Anthropic an empty account.
        return self.status not in (400, 413, 415, 422) or self.reason in ("key", "quota")

    @property
    def asked_wait(self) -> float | None:
        """The seconds that the server asked us to wait."""
        for name, unit in (("retry-after-ms", 1e3), ("x-amz-retry-after", 1e3), ("retry-after", 1)):
            with suppress(KeyError, ValueError):
                return max(0.0, float(self.headers[name]) / unit)
        with suppress(KeyError, ValueError):
            from email.utils import parsedate_to_datetime

            moment = parsedate_to_datetime(self.headers["retry-after"])
            return max(0.0, moment.timestamp() - time.time())
        return float(found[1]) if (found := _RETRY_INFO.search(self.detail)) else None

    def describe(self, endpoint: Endpoint) -> str:
        """What happened and what to do, free of secrets."""
        status = f" with HTTP {self.status}" if self.status else ""
        detail = " ".join(endpoint.redact(self.detail).split())[:_QUOTED_CHARACTERS].rstrip(".")
        advice = self._advice(endpoint)
        return f"{endpoint.name} at {endpoint.host} failed{status}: {detail}. {advice}".strip()

    def _advice(self, endpoint: Endpoint) -> str:
        if self.reason == "quota":
            return "The account's quota is used up."
        if self.reason == "key":
            aws = "the AWS credentials or " if endpoint.provider == "bedrock" else ""
            return f"Check {aws}the API key ({endpoint.key_variable or 'api_key'})."
        if self.reason == "missing":
            return "Check the model's name and the server's address."
        if self.status is None:
            return "" if self.final else "Check that the server is up, and try again."
        if self.asked_wait and self.asked_wait >= 1:
            return f"Try again in {self.asked_wait:.0f} s."
        return "Try again later." if self.curable else ""


def _reason_of(detail: str, status: int | None) -> Reason | None:
    # A rate limit or an outage may speak of keys and tokens, and passes all the same.
    possible: Iterable[Reason] = _WORDINGS
    if status is not None and status >= 429:
        possible = ("quota",) if status == 429 else ("overflow",)
    for reason in possible:
        if re.search(_WORDINGS[reason], detail, re.IGNORECASE):
            return reason
    return _STATUSES.get(status)


def with_retries(attempt: Callable[[], T], retries: int) -> T:
    """`retrying`, for blocking code."""

    async def steps() -> T:
        return attempt()

    return block_on(retrying(steps, retries))


async def retrying(attempt: Callable[[], Steps[T]], retries: int) -> T:
    """Call `attempt` again after each passing `Failure`, up to `retries` times."""
    for failed in range(retries):
        try:
            return await attempt()
        except Failure as failure:
            wait = failure.asked_wait
            if not failure.passing or (wait or 0) > _LONGEST_WAIT:
                raise
        if wait is None:
            wait = min(_FIRST_WAIT * 2 ** min(failed, 10), _LONGEST_BACKOFF)
            wait *= random.uniform(0.75, 1)
        await delay(wait)
    return await attempt()


def check_retries(retries: int) -> int:
    if retries < 0:
        raise ConfigError(f"retries must be a whole number, 0 or more, not {retries!r}.")
    return retries
