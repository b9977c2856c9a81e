"""Whose data an adapter works on."""

from threadkeep.errors import InvalidInputError
from threadkeep.store.app import Store
from threadkeep.store.user import ScopedView, User


def view_of(store: Store, user: str | None) -> ScopedView:
    """A user's data, or with None, the data that belongs to no user."""
    return store if user is None else store.user(user)


class Owner:
    """The user that an adapter was made for, if any. A `User` keeps the groups that it carries."""

    def __init__(self, store: Store, user: str | User | None) -> None:
        self.store = store
        self._view = user if isinstance(user, User) else view_of(store, user)
        self.id = self._view.scope.user or None

    def view(self, given: object = None, field: str = "the user") -> ScopedView:
        """The data of the user whom a call gives in `field`, or else of the adapter's own."""
        if given is None or str(given) == self.id:
            return self._view
        if self.id is not None:
            raise InvalidInputError(
                f"This adapter is for the user {self.id!r}, but {field} is {given!r}. "
                "Leave out one of the two."
            )
        return self.store.user(str(given))
