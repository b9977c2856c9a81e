"""What models cost: the host's own prices, or the list that comes with genai-prices."""

from collections.abc import Mapping
from datetime import UTC, date, datetime, time
from importlib.util import find_spec
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from threadkeep.arguments import check_fields, checked
from threadkeep.errors import ConfigError
from threadkeep.usage import Usage

# The list's name for each provider. `ollama:` and `openai-compatible:` have no listed price.
# Usage records no address, so a model behind a gateway costs what its name says.
_LISTED_AS = {
    **dict.fromkeys(("openai", "openai-chat", "openai-responses"), "openai"),
    **dict.fromkeys(("gemini", "google"), "google"),
    "anthropic": "anthropic",
    "bedrock": "aws",
}


@checked
class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """What a million tokens cost, in US dollars. Cached ones cost as much as `input` by default."""

    input: float
    output: float
    cached: float | None = None
    """Input that was read from the provider's cache."""
    cache_write: float | None = None
    """Input that was written to it."""

    def __post_init__(self) -> None:
        check_fields(self)
        if not all(0 <= rate < float("inf") for rate in astuple(self) if rate is not None):
            raise ConfigError(f"A price must be a number, 0 or more: {self!r}.")

    def cost(self, usage: Usage) -> float:
        """What that usage costs, in US dollars."""
        read, written = usage.cached_tokens, usage.cache_write_tokens
        return (
            max(usage.input_tokens - read - written, 0) * self.input
            + read * (self.input if self.cached is None else self.cached)
            + written * (self.input if self.cache_write is None else self.cache_write)
            + usage.output_tokens * self.output
        ) / 1e6


def find_price(own: Mapping[str, Price], model: str, day: date, input_tokens: int) -> Price | None:
    """A model's price on a day, for a request of that length. None if it is not known."""
    if model in own:
        return own[model]
    provider, _, name = model.partition(":")
    if provider not in _LISTED_AS or find_spec("genai_prices") is None:
        return None
    import genai_prices

    try:
        listed = genai_prices.calc_price(
            genai_prices.Usage(input_tokens=input_tokens),
            name,
            provider_id=_LISTED_AS[provider],
            genai_request_timestamp=datetime.combine(day, time(12), UTC),
        ).model_price
    except LookupError:
        return None
    rates = (listed.input_mtok, listed.output_mtok, listed.cache_read_mtok, listed.cache_write_mtok)
    input, output, cached, written = (_rate(rate, input_tokens) for rate in rates)
    return None if input is None or output is None else Price(input, output, cached, written)


def _rate(listed: Any, input_tokens: int) -> float | None:
    """A listed rate is missing, a number, or has tiers that each start past some length."""
    if not hasattr(listed, "tiers"):
        return None if listed is None else float(listed)
    reached = [tier.price for tier in listed.tiers if input_tokens > tier.start]
    return float(reached[-1] if reached else listed.base)
