"""Where an ADK app's sessions, state keys and files lie within the store's app.

They all stay in the store's app, so that recall, export and erasure of a user reach them. The ADK
app that has the store's app name uses bare names. Any other's start with `adk:APP:`.
"""

from urllib.parse import quote, unquote

from threadkeep.scope import check_id
from threadkeep.store.app import Store

_MARK = "adk:"


class Names:
    def __init__(self, store: Store, app_name: str) -> None:
        self._app, self._bare = check_id(app_name, "app name"), app_name == store.app

    def stored(self, name: str) -> str:
        if self._bare and not name.startswith(_MARK):
            return name
        return f"{_MARK}{quote(self._app, safe='')}:{name}"

    def given(self, stored: str) -> str | None:
        """The name as this ADK app knows it, or None if it is not this app's."""
        if not stored.startswith(_MARK):
            return stored if self._bare else None
        app, _, name = stored.removeprefix(_MARK).partition(":")
        return name if unquote(app) == self._app else None

    def is_another_apps(self, stored: str) -> bool:
        return stored.startswith(_MARK) and self.given(stored) is None
