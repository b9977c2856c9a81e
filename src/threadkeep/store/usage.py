"""Usage and cost over a period, by model, day and user."""

from collections.abc import Callable, Iterable
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from typing import TypeVar

from msgspec import field
from msgspec.structs import asdict

from threadkeep.db import usage_totals
from threadkeep.db.usage_totals import BAND_TOKENS, HOUR, Total
from threadkeep.errors import InvalidInputError
from threadkeep.models.prices import Price, find_price
from threadkeep.scope import Scope
from threadkeep.store.resources import Resources
from threadkeep.usage import Usage
from threadkeep.values import to_micros

K = TypeVar("K", str, date)

_FIRST_DAY = date(1970, 1, 1)


class PricedUsage(Usage, frozen=True):
    """Tokens, with what they cost in US dollars."""

    cost: float | None = None
    """None if the price of any of them is unknown."""
    known_cost: float = 0.0
    """The cost of those whose price is known."""


class UsageReport(PricedUsage, frozen=True):
    """The model calls of a period: in all, and broken down."""

    by_model: dict[str, PricedUsage] = field(default_factory=dict)
    """The key "" stands for calls whose model was not recorded."""
    by_day: dict[date, PricedUsage] = field(default_factory=dict)
    """By day in UTC. A day with no calls is left out."""
    by_user: dict[str, PricedUsage] = field(default_factory=dict)
    """The key "" stands for sessions that have no user, and for users who were erased."""


def report(
    resources: Resources, scope: Scope, since: date | None, until: date | None
) -> UsageReport:
    """That of a user, or of the whole app. It covers each hour that the period touches."""
    start = -(2**62) if since is None else _micros(since)
    end = 2**62 if until is None else _micros(until)
    if start > end:
        raise InvalidInputError(f"`since` ({since}) is after `until` ({until}). Swap them.")
    with resources.db.read() as tx:
        totals = usage_totals.read(
            tx, scope.app, scope.user or None, start // HOUR, -(-end // HOUR)
        )

    @cache
    def price_of(model: str, day: int, band: int) -> Price | None:
        return find_price(resources.prices, model, _date(day), (band + 1) * BAND_TOKENS)

    def cost_of(total: Total) -> float | None:
        if not total.usage.total_tokens:
            return 0.0
        price = price_of(total.model, total.day, total.band)
        return None if price is None else price.cost(total.usage)

    priced = [(total, cost_of(total)) for total in totals]

    def by(key: Callable[[Total], K]) -> dict[K, PricedUsage]:
        parts: dict[K, list[tuple[Total, float | None]]] = {}
        for pair in priced:
            parts.setdefault(key(pair[0]), []).append(pair)
        return {name: _sum(parts[name]) for name in sorted(parts)}

    return UsageReport(
        **asdict(_sum(priced)),
        by_model=by(lambda total: total.model),
        by_day=by(lambda total: _date(total.day)),
        by_user=by(lambda total: total.user),
    )


def _sum(priced: Iterable[tuple[Total, float | None]]) -> PricedUsage:
    usage, known, complete = Usage(), 0.0, True
    for total, cost in priced:
        usage, known, complete = (
            usage + total.usage,
            known + (cost or 0),
            complete and cost is not None,
        )
    known = round(known, 9)
    return PricedUsage(**asdict(usage), cost=known if complete else None, known_cost=known)


def _micros(moment: date) -> int:
    """A date stands for its start in UTC."""
    return to_micros(
        moment if isinstance(moment, datetime) else datetime.combine(moment, time(), UTC)
    )


def _date(day: int) -> date:
    return _FIRST_DAY + timedelta(days=day)
