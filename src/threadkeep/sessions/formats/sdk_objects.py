"""Reads the messages of a provider's SDK, which may be dicts, its own objects, or both."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from threadkeep import limits
from threadkeep.errors import InvalidInputError
from threadkeep.values import Json, clean_json

T = TypeVar("T")


def fields_of(item: object, what: str = "message") -> dict[str, Json]:
    """A dict or an SDK's object as plain JSON."""
    if not isinstance(plain := _plain(item, limits.JSON_DEPTH), dict):
        raise InvalidInputError(f"A {what} must be an object, not {type(item).__name__}.")
    fields: dict[str, Json] = clean_json(plain, f"The {what}")
    return fields


def each_message(items: Iterable[object], read: Callable[[object], T]) -> Iterator[T]:
    """What `read` makes of each message of a list. An error says which one it is about."""
    if isinstance(items, str | bytes | dict) or hasattr(items, "model_dump"):
        raise InvalidInputError(f"Expected a list of messages, not {type(items).__name__}.")
    for number, item in enumerate(items, 1):
        try:
            yield read(item)
        except InvalidInputError as error:
            raise type(error)(f"Message {number}: {error}") from error


def _plain(value: object, depth: int) -> object:
    """The usual loop puts a response's own blocks or calls into a dict of its making."""
    if isinstance(value, str) or not depth:
        return value
    if isinstance(value, dict):
        return {key: _plain(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item, depth - 1) for item in value]
    # `__api_exclude__` names the fields that an SDK adds for its caller, and would not take back.
    if dump := getattr(value, "model_dump", None):
        added = getattr(value, "__api_exclude__", None)
        return dump(mode="json", exclude_unset=True, by_alias=True, exclude=added, warnings=False)
    return value
