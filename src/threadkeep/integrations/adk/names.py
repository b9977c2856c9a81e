"""Where an ADK app's sessions, state keys and files lie within the store's app.

They all stay in the store's app, so that recall, export and erasure of a user reach them. The ADK
app that has the store's app name uses bare names. Any other's start with `adk:APP:`.
"""

from urllib.parse import quote

from threadkeep.scope import check_id
from threadkeep.store.app import Store

_MARK = "adk:"


class Names:
    def __init__(self, store: Store, app_name: str) -> None:
        self.app_name = app_name
        self._app = _MARK + quote(check_id(app_name, "app name"), safe="")
        self._bare = app_name == store.app

    def stored(self, name: str) -> str:
        return name if self._bare and not name.startswith(_MARK) else f"{self._app}:{name}"

    def given(self, stored: str) -> str | None:
        """The name as this ADK app knows it, or None if it is not this app's."""
        if stored.startswith(f"{self._app}:"):
            return stored.removeprefix(f"{self._app}:")
        return stored if self._bare and not stored.startswith(_MARK) else None

    def of_memories(self, session_id: str) -> str:
        """The session for events that were added to memory from a session kept elsewhere."""
        return f"{self._app}/memory:{session_id}"

    def is_another_apps(self, stored: str) -> bool:
        return stored.startswith(_MARK) and not stored.startswith(
            (f"{self._app}:", f"{self._app}/")
        )
