"""Checks the arguments of a search."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

import msgspec

from threadkeep import limits
from threadkeep.errors import InvalidInputError
from threadkeep.models.embedders.base import unit_vectors
from threadkeep.search.records import Filter
from threadkeep.values import check_count, check_seconds, clean_json, clean_text

if TYPE_CHECKING:
    from threadkeep.search.blocks import Array
    from threadkeep.search.ranking import Mode

SearchMode: TypeAlias = Literal["hybrid", "keyword", "vector"]
Fusion: TypeAlias = Literal["score", "rank"]

QUERY_CHARACTERS = 20_000
"""A longer query is searched by its start and its end."""

_MODES: Mapping[str, "Mode"] = {"hybrid": "hybrid", "keyword": "keywords", "vector": "vectors"}


def ranking_mode(mode: SearchMode, fusion: Fusion) -> "Mode":
    if mode not in tuple(_MODES):
        raise InvalidInputError(f"mode must be 'hybrid', 'keyword' or 'vector', not {mode!r}.")
    if fusion not in ("score", "rank"):
        raise InvalidInputError(f"fusion must be 'score' or 'rank', not {fusion!r}.")
    return "rrf" if (mode, fusion) == ("hybrid", "rank") else _MODES[mode]


def check_query(query: str) -> str:
    text, half = clean_text(query, "The query"), QUERY_CHARACTERS // 2
    return text if len(text) <= QUERY_CHARACTERS else f"{text[:half]} {text[-half:]}"


def check_bounds(
    k: int,
    wait: float | None,
    min_relevance: float,
    max_characters: int | None,
    max_candidates: int | None,
) -> None:
    limits.check("The search", check_count(k, "k"), limits.SEARCH_RESULTS, "results")
    if not isinstance(min_relevance, int | float) or not 0 <= min_relevance <= 1:
        raise InvalidInputError(f"min_relevance must be from 0 to 1, not {min_relevance!r}.")
    if wait is not None:
        check_seconds(wait, "wait")
    if max_characters is not None:
        check_count(max_characters, "max_characters")
    if max_candidates is not None:
        check_count(max_candidates, "max_candidates", 1)


def check_filter(filter: Filter) -> Filter:
    if filter.metadata is None:
        return filter
    if not isinstance(filter.metadata, Mapping):
        found = type(filter.metadata).__name__
        raise InvalidInputError(f"A metadata filter must be a dict, not {found}.")
    metadata = clean_json(dict(filter.metadata), "The metadata filter")
    return msgspec.structs.replace(filter, metadata=metadata)


def check_vector(vector: Sequence[float]) -> "Array":
    try:
        unit: Array = unit_vectors([vector])[0]
    except ValueError as error:
        raise InvalidInputError(f"The query's vector cannot be used: {error}.") from None
    return unit
