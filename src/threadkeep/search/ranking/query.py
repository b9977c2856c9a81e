"""What a query asks for."""

from typing import Self

from msgspec import Struct

from threadkeep.search import analyser
from threadkeep.search.ranking.dates import Period, named_period


class Query(Struct, frozen=True):
    text: str
    terms: list[int]
    """Every term that the ranker looks up."""
    period: Period | None

    @classmethod
    def parse(cls, text: str, now: int) -> Self:
        return cls(text, list(analyser.term_counts(text))[:256], named_period(text, now))
