"""ADK's session service."""

import uuid
from collections.abc import Mapping
from typing import Any

from google.adk.errors import StaleSessionError
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.events import Event, EventActions
from google.adk.sessions import BaseSessionService, Session
from google.adk.sessions.base_session_service import GetSessionConfig, ListSessionsResponse

from threadkeep.aio import awaitable
from threadkeep.arguments import checked
from threadkeep.errors import ConflictError, NotFoundError, SessionArchivedError
from threadkeep.framework_state import events as log
from threadkeep.framework_state.events import Snapshot, States
from threadkeep.integrations.adk.events import forget_rewound, to_events, to_items, to_message
from threadkeep.integrations.adk.names import Names
from threadkeep.scope import SessionKey, check_id
from threadkeep.sessions.heads import Head
from threadkeep.store.app import Store
from threadkeep.store.session import Session as StoredSession
from threadkeep.values import Json

_FIRST_READ = 64


class SessionService(BaseSessionService):
    """An event is a message in its user's session. It commits together with its state changes."""

    @checked
    def __init__(self, store: Store) -> None:
        self._store, self._db = store, store._resources.db

    @awaitable
    def create_session(
        self,
        *,
        app_name: str,
        user_id: str,
        state: dict[str, Any] | None = None,
        session_id: str | None = None,
    ) -> Session:
        name = (session_id or "").strip() or str(uuid.uuid4())
        key = self._session(app_name, user_id, name)._key
        try:
            created = log.create(self._db, key, _split(state or {}, Names(self._store, app_name)))
        except ConflictError as error:
            raise AlreadyExistsError(f"Session with id {name} already exists.") from error
        return self._describe(app_name, created)

    @awaitable
    def get_session(
        self,
        *,
        app_name: str,
        user_id: str,
        session_id: str,
        config: GetSessionConfig | None = None,
    ) -> Session | None:
        key = self._session(app_name, user_id, session_id)._key
        last = config.num_recent_events if config else None
        since = config.after_timestamp if config else None
        count = last if since is None or last is not None else _FIRST_READ
        while found := log.read(self._db, key, None if count is None else max(count, 1)):
            cut_short = since is not None and last is None and count == len(found.messages)
            if cut_short and to_items(found.messages[:1])[0]["timestamp"] >= since:
                count = 8 * len(found.messages)
                continue
            session = self._describe(app_name, found)
            session.events = [] if last == 0 else to_events(found.messages, since)
            return session
        return None

    @awaitable
    def list_sessions(self, *, app_name: str, user_id: str | None = None) -> ListSessionsResponse:
        user = None if user_id is None else check_id(user_id, "user id")
        names = Names(self._store, app_name)
        sessions = [
            self._describe(app_name, found)
            for found in log.read_all(self._db, self._store.app, user)
            if names.given(found.head.name or "")
        ]
        sessions.sort(key=lambda session: (session.last_update_time, session.user_id, session.id))
        return ListSessionsResponse(sessions=sessions)

    @awaitable
    def delete_session(self, *, app_name: str, user_id: str, session_id: str) -> None:
        self._session(app_name, user_id, session_id).delete()

    @awaitable
    def get_user_state(self, *, app_name: str, user_id: str) -> dict[str, Any]:
        return _given(self._store.user(user_id).state.all(), Names(self._store, app_name), "")

    @awaitable
    def append_events(self, session: Session, events: list[Event]) -> list[Event]:
        whole = [event for event in events if not event.partial]
        if whole:
            self._store_events(session, whole)
        for event in whole:
            self._apply_temp_state(session, event)
            self._commit_event_to_session(session, self._trim_temp_delta_state(event))
        return list(events)

    async def append_event(self, session: Session, event: Event) -> Event:
        return (await self.append_events(session, [event]))[0]

    def _store_events(self, session: Session, events: list[Event]) -> None:
        stored = self._session(session.app_name, session.user_id, session.id)
        key = stored._key
        messages = [to_message(event) for event in events]
        changes = {k: v for event in events for k, v in event.actions.state_delta.items()}
        states = _split(changes, Names(self._store, session.app_name))
        seen = session._storage_update_marker or self._marker_by_time(session, key)
        try:
            head = log.append(self._db, key, messages, states, lambda now: _marker(now) == seen)
        except NotFoundError as error:
            raise SessionNotFoundError(f"Session {session.id} not found.") from error
        except SessionArchivedError:
            raise
        except ConflictError as error:
            raise StaleSessionError(
                f"The session {session.id!r} has changed since it was loaded. Load it again."
            ) from error
        session._storage_update_marker = _marker(head)
        session.last_update_time = events[-1].timestamp
        forget_rewound(stored, events)

    def _marker_by_time(self, session: Session, key: SessionKey) -> str | None:
        """A session that was rebuilt from JSON has lost its revision, and has only its time."""
        found = log.read(self._db, key, 1)
        if found and _updated(found) <= session.last_update_time:
            return _marker(found.head)
        return None

    def _session(self, app_name: str, user_id: str, session_id: str) -> StoredSession:
        """ADK's own services all ignore the spaces around a session id."""
        name = Names(self._store, app_name).stored(check_id(session_id, "session id").strip())
        return self._store.user(user_id).session(name)

    def _describe(self, app_name: str, found: Snapshot) -> Session:
        names, states = Names(self._store, app_name), found.states
        shared = _given(states.app, names, "app:") | _given(states.user, names, "user:")
        session = Session(
            id=names.given(found.head.name or "") or "",
            app_name=app_name,
            user_id=found.head.user_id,
            state={**states.session, **shared},
            last_update_time=_updated(found),
        )
        session._storage_update_marker = _marker(found.head)
        return session


def _marker(head: Head) -> str:
    return f"{head.id}:{head.revision}"


def _updated(found: Snapshot) -> float:
    last = to_items(found.messages[-1:])
    return float(last[0]["timestamp"] if last else found.head.created_at / 1e6)


def _as_json(state: dict[str, Any]) -> dict[str, Json]:
    """An event's own serialiser knows what to make of the values that JSON lacks."""
    kept = {key: value for key, value in state.items() if not key.startswith("temp:")}
    return kept and EventActions(state_delta=kept).model_dump(mode="json")["state_delta"]


def _split(state: dict[str, Any], names: Names) -> States:
    values = _as_json(state)

    def under(prefix: str) -> dict[str, Json]:
        chosen = (key for key in values if key.startswith(prefix))
        return {names.stored(key.removeprefix(prefix)): values[key] for key in chosen}

    own = {key: values[key] for key in values if not key.startswith(("app:", "user:"))}
    return States(under("app:"), under("user:"), own)


def _given(values: Mapping[str, Json], names: Names, prefix: str) -> dict[str, Json]:
    return {prefix + key: values[stored] for stored in values if (key := names.given(stored))}
