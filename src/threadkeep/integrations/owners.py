"""Whose data an adapter works on."""

from threadkeep.errors import InvalidInputError
from threadkeep.store.app import Store
from threadkeep.store.user import ScopedView


def view_of(store: Store, user: str | None) -> ScopedView:
    """A user's data, or with None, the data that belongs to no user."""
    return store if user is None else store.user(user)


def agreed_user(bound: str | None, given: object, field: str) -> str | None:
    """The user that a call gives in `field`, or else the one that the adapter was made for."""
    if given is None:
        return bound
    if bound not in (None, str(given)):
        raise InvalidInputError(
            f"This adapter is for the user {bound!r}, but {field} is {given!r}. "
            "Leave out one of the two."
        )
    return str(given)
