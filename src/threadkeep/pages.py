"""One page of a listing, and the cursor that leads to the next."""

import base64
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import msgspec

from threadkeep.errors import InvalidInputError
from threadkeep.values import check_count

T = TypeVar("T")
Row = TypeVar("Row")


class Page(list[T]):
    """A list of results. If there are more, pass `next` as `after=` to get them."""

    def __init__(self, items: Iterable[T] = (), next: str | None = None) -> None:
        super().__init__(items)
        self.next = next


def fetch_size(limit: int | None) -> int:
    """The SQL `LIMIT` for a page: one more row than asked for shows whether more follow."""
    return 2**62 if limit is None else check_count(limit, "limit", 1) + 1


def page_of(
    rows: Sequence[Row], limit: int | None, item: Callable[[Row], T], key: Callable[[Row], object]
) -> Page[T]:
    """Make a page from rows fetched with `fetch_size`. `key` gives a row's place in the order."""
    if limit is None or len(rows) <= limit:
        return Page(map(item, rows))
    cursor = base64.urlsafe_b64encode(msgspec.json.encode(key(rows[limit - 1]))).decode()
    return Page(map(item, rows[:limit]), cursor)


def read_cursor(after: str, shape: type[T]) -> T:
    """The key that `page_of` put in a cursor."""
    try:
        key = msgspec.json.decode(base64.urlsafe_b64decode(after), type=shape)
        for part in key if isinstance(key, tuple) else (key,):
            if (isinstance(part, str) and "\0" in part) or (
                isinstance(part, int) and abs(part) >> 63
            ):
                raise ValueError("No database holds such a key.")
        return key
    except (ValueError, TypeError, msgspec.DecodeError) as error:
        raise InvalidInputError("`after` must be the `next` value of an earlier page.") from error
