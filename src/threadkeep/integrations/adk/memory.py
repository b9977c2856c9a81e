"""ADK's memory service."""

from collections.abc import Mapping, Sequence

from google.adk.events import Event
from google.adk.memory import BaseMemoryService
from google.adk.memory.base_memory_service import SearchMemoryResponse
from google.adk.memory.memory_entry import MemoryEntry
from google.adk.sessions import Session
from google.genai import types

from threadkeep import limits
from threadkeep.aio import awaitable
from threadkeep.arguments import checked
from threadkeep.errors import ConflictError, InvalidInputError
from threadkeep.hits import Hit
from threadkeep.integrations.adk.events import field_of, forget_rewound, to_message
from threadkeep.integrations.adk.names import Names
from threadkeep.search.ranking import RELEVANT
from threadkeep.store.app import Store
from threadkeep.store.user import User
from threadkeep.values import check_count

_APP = "adk_app"
"""The metadata key that names the ADK app of a fact."""


class MemoryService(BaseMemoryService):
    """Searches a user's facts and past turns, except those of other ADK apps.

    Args:
        k: The most memories that a search returns.
        min_relevance: By default, any shared word counts if the store has no embedder, and
            otherwise only what bears on the query.
    """

    @checked
    def __init__(self, store: Store, *, k: int = 10, min_relevance: float | None = None) -> None:
        self._store, self._k = store, check_count(k, "k", 1)
        self._min_relevance = min_relevance

    async def add_session_to_memory(self, session: Session) -> None:
        await self.add_events_to_memory(
            app_name=session.app_name,
            user_id=session.user_id,
            events=session.events,
            session_id=session.id,
        )

    @awaitable
    def add_events_to_memory(
        self,
        *,
        app_name: str,
        user_id: str,
        events: Sequence[Event],
        session_id: str | None = None,
        custom_metadata: Mapping[str, object] | None = None,
    ) -> None:
        """Events that `SessionService` stored are memory already. Others get a session apart."""
        names, user = Names(self._store, app_name), self._store.user(user_id)
        live = user.session(names.stored(session_id)).messages() if session_id else []
        session = user.session(names.of_memories(session_id or ""))
        while True:
            revision = session.revision
            held = {field_of(message, "id") for message in (*live, *session.messages())}
            new = {event.id: event for event in events if _is_said(event) and event.id not in held}
            if not new:
                return
            messages = [to_message(event, dict(custom_metadata or {})) for event in new.values()]
            try:
                session.append(*messages, expected_revision=revision)
            except ConflictError:
                if session.revision == revision:
                    raise
            else:
                forget_rewound(session, new.values())
                return

    @awaitable
    def add_memory(
        self,
        *,
        app_name: str,
        user_id: str,
        memories: Sequence[MemoryEntry],
        custom_metadata: Mapping[str, object] | None = None,
    ) -> None:
        names = Names(self._store, app_name)
        texts = ["\n".join(p.text for p in m.content.parts or () if p.text) for m in memories]
        if not all(text.strip() for text in texts):
            raise InvalidInputError("Each memory needs some text. None of these was added.")
        for entry, text in zip(memories, texts, strict=True):
            self._store.user(user_id).memory.add(
                text,
                key=names.stored(entry.id) if entry.id else None,
                metadata={**(custom_metadata or {}), **entry.custom_metadata, _APP: app_name},
            )

    @awaitable
    def search_memory(self, *, app_name: str, user_id: str, query: str) -> SearchMemoryResponse:
        names, user, k = Names(self._store, app_name), self._store.user(user_id), self._k
        least = self._min_relevance
        if least is None:
            least = RELEVANT if self._store._resources.index.embedder else 0.0
        while True:
            hits = user.memory.search(query, k, min_relevance=least, corrections=True)
            ours = [hit for hit in hits if is_visible(names, hit)]
            if len(ours) >= self._k or len(hits) < k or k == limits.SEARCH_RESULTS:
                memories = [_memory(user, names, hit) for hit in ours[: self._k]]
                return SearchMemoryResponse(memories=memories)
            k = min(k * 8, limits.SEARCH_RESULTS)

    @awaitable
    def delete_memory(self, *, app_name: str, user_id: str, memory_id: str | None = None) -> None:
        """Erase a fact, or take a turn out of recall. The turn stays in its session."""
        if not memory_id:
            return
        names, user = Names(self._store, app_name), self._store.user(user_id)
        fact = user.memory.get(key=names.stored(memory_id)) or user.memory.get(memory_id)
        if fact is not None:
            if fact.metadata.get(_APP, app_name) == app_name:
                user.memory.forget(fact.id)
            return
        for info in user.sessions(archived=None):
            for entry in () if names.is_another_apps(info.id) else user.session(info.id).entries():
                if memory_id in (field_of(entry.message, "id"), f"{info.id}#{entry.position}"):
                    user.memory.forget_turn(info.id, entry.position)


def is_visible(names: Names, hit: Hit) -> bool:
    """Whether a hit is not another ADK app's."""
    ours = hit.metadata.get(_APP, names.app_name) == names.app_name
    return bool(ours) and not names.is_another_apps(hit.session_id or "")


def _is_said(event: Event) -> bool:
    """While a node runs, ADK lends the session its input under the user's name."""
    lent = event.author == "user" and event.node_info.path and not event.get_function_responses()
    return not (event.partial or lent)


def _memory(user: User, names: Names, hit: Hit) -> MemoryEntry:
    id = (_APP in hit.metadata and hit.key and names.given(hit.key)) or hit.id
    if hit.session_id and hit.position:
        id = f"{hit.session_id}#{hit.position}"
        for entry in user.session(hit.session_id).entries(1, before=hit.position + 1):
            id = field_of(entry.message, "id") or id
    role = "model" if hit.role == "assistant" else "user"
    owner = hit.belongs_to and f"a fact of {hit.belongs_to}"
    return MemoryEntry(
        id=id,
        content=types.Content(role=role, parts=[types.Part(text=hit.text)]),
        author=owner or hit.name or hit.role,
        timestamp=hit.at.isoformat() if hit.at else None,
        custom_metadata={key: value for key, value in hit.metadata.items() if key != _APP},
    )
