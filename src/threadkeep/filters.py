"""The filter language for metadata: of facts, turns, documents and LangGraph's items.

A filter is a dict. Each key is a field or a dotted path, and each value is what it must equal, a
dict of operators, or a nested filter. `docs/search.md` is the reference.
"""

import operator
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias

from threadkeep.errors import InvalidInputError
from threadkeep.values import Json, clean_json

Test: TypeAlias = Callable[[Json], bool]

_MISSING = object()
_ORDERS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_OPERATORS = ("$eq", "$ne", "$in", "$nin", *_ORDERS, "$contains", "$exists")
_JOINS = {"$and": all, "$or": any}


def check_filter(filter: object) -> dict[str, Json]:
    """A plain copy of a filter, or an error that names what is wrong with it."""
    if not isinstance(filter, Mapping):
        raise InvalidInputError(f"A metadata filter must be a dict, not {type(filter).__name__}.")
    checked: dict[str, Json] = clean_json(dict(filter), "The metadata filter")
    compile_filter(checked)
    return checked


def compile_filter(filter: Mapping[str, Json]) -> Test:
    """A function that says whether a dict passes the filter."""
    tests = [_entry(key, wanted) for key, wanted in filter.items()]
    return lambda value: isinstance(value, dict) and all(test(value) for test in tests)


def is_equality(key: str, wanted: Json) -> bool:
    """Whether an entry of a filter only asks that a top-level field equal a plain value."""
    return "." not in key and not key.startswith("$") and isinstance(wanted, str | int | float)


def _entry(key: str, wanted: Json) -> Test:
    if key in _JOINS:
        if not isinstance(wanted, list) or not all(isinstance(part, dict) for part in wanted):
            raise InvalidInputError(f"{key} takes a list of filters, not {wanted!r}.")
        join, parts = _JOINS[key], [compile_filter(part) for part in wanted]
        return lambda value: join(part(value) for part in parts)
    if key.startswith("$"):
        raise InvalidInputError(
            f"Unknown operator {key!r} among a filter's fields. Only $and and $or stand there; "
            'the others follow a field, as in {"year": {"$gt": 2020}}.'
        )
    test = _condition(wanted)
    return lambda value: test(_field(value, key))


def _field(value: Json, path: str) -> Json:
    """The value at a dotted path. A key that itself holds dots comes first."""
    while isinstance(value, dict):
        if path in value:
            return value[path]
        step, dot, path = path.partition(".")
        value = value.get(step) if dot else None
    return _MISSING


def _condition(wanted: Json) -> Test:
    if not isinstance(wanted, dict):
        return partial(_equal, wanted)
    if all(key in _JOINS or not key.startswith("$") for key in wanted):
        return compile_filter(wanted)
    tests = [_operator(name, operand) for name, operand in wanted.items()]
    return lambda value: all(test(value) for test in tests)


def _operator(name: str, operand: Json) -> Test:
    if name in ("$eq", "$ne"):
        return lambda value: _equal(operand, value) == (name == "$eq")
    if name in ("$in", "$nin"):
        if not isinstance(operand, list):
            raise InvalidInputError(f"{name} takes a list, not {operand!r}.")
        among = _among(operand)
        return lambda value: (among(value) or _any_item(value, among)) == (name == "$in")
    if name == "$contains":
        return lambda value: _any_item(value, partial(_equal, operand))
    if name == "$exists":
        if not isinstance(operand, bool):
            raise InvalidInputError(f"$exists takes true or false, not {operand!r}.")
        return lambda value: (value is not _MISSING) == operand
    if name in _ORDERS:
        if not _has_order(operand):
            raise InvalidInputError(f"{name} takes a number or a string, not {operand!r}.")
        return lambda value: _has_order(value) and _ORDERS[name](*_comparable(value, operand))
    raise InvalidInputError(f"Unknown operator {name!r}. Use {', '.join(_OPERATORS)}.")


def _equal(wanted: Json, value: Json) -> bool:
    """As in JSON, 2 is 2.0 and true is not 1. A missing field equals None."""
    if isinstance(wanted, list) and isinstance(value, list):
        return len(wanted) == len(value) and all(map(_equal, wanted, value))
    if isinstance(wanted, dict) and isinstance(value, dict):
        return wanted.keys() == value.keys() and all(_equal(wanted[k], value[k]) for k in wanted)
    if value is _MISSING:
        return wanted is None
    return bool(wanted == value) and isinstance(wanted, bool) == isinstance(value, bool)


def _among(choices: list[Json]) -> Test:
    """Strings and numbers are looked up in a set, since such lists can be long."""
    plain = {choice for choice in choices if _has_order(choice)}
    others = [choice for choice in choices if not _has_order(choice)]
    return lambda v: v in plain if _has_order(v) else any(_equal(other, v) for other in others)


def _any_item(value: Json, test: Test) -> bool:
    return isinstance(value, list) and any(map(test, value))


def _has_order(value: Json) -> bool:
    return type(value) in (str, int, float)


def _comparable(value: str | float, operand: str | float) -> tuple[Json, Json]:
    """Both as numbers if they spell numbers, as in LangGraph. Text and a number have no order."""
    try:
        return _number(value), _number(operand)
    except ValueError:
        both_text = isinstance(value, str) and isinstance(operand, str)
        return (value, operand) if both_text else (float("nan"), 0)


def _number(value: str | float) -> float:
    return float(value) if isinstance(value, str) else value
