"""Whose data an adapter works on."""

from threadkeep.errors import ConfigError
from threadkeep.store.app import Store
from threadkeep.store.user import ScopedView


def check_store(store: Store) -> Store:
    if not isinstance(store, Store):
        raise ConfigError(
            f"Pass a threadkeep.Store, such as Store('agent.db'), not {type(store).__name__}."
        )
    return store


def view_of(store: Store, user: str | None) -> ScopedView:
    """A user's data, or with None, the data that belongs to no user."""
    return check_store(store) if user is None else check_store(store).user(user)
