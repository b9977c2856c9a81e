"""The tools that other frameworks' models get, as plain functions. None takes a user."""

from collections.abc import Callable

import msgspec

from threadkeep.errors import ConfigError
from threadkeep.hits import Hit
from threadkeep.memory import ModelMemory
from threadkeep.store.session import Session
from threadkeep.store.user import ScopedView, User
from threadkeep.values import Json, check_count

MOST_PASSAGES = 20


def memory_functions(owner: User | Session) -> list[Callable[..., str]]:
    """`remember`, `recall` and `forget`, for a user or for a session's user."""
    if isinstance(owner, Session) and owner.user_id is not None:
        memory = ModelMemory(User(owner.store, owner._key.scope).memory, owner._key)
    elif isinstance(owner, User):
        memory = ModelMemory(owner.memory)
    else:
        raise ConfigError("Memory tools need a user, such as store.user('ada'), or their session.")

    def remember(text: str, key: str | None = None) -> str:
        """Save a lasting fact about the user, to be recalled in later conversations.

        Args:
            text: One fact, in a sentence that stands alone.
            key: For something that has one value at a time, a name such as "home_city".
                Saving under it again replaces the value.
        """
        return as_text(memory.save(text, key))

    def recall(query: str, limit: int = 5) -> str:
        """Search the facts saved about the user, and their past conversations.

        Args:
            query: A question, or a few words in any order.
            limit: The most results to return.
        """
        return as_text(memory.search(query, limit))

    def forget(id: str = "", text: str = "") -> str:
        """Stop recalling a fact or something that the user said, and whatever repeated it.

        Args:
            id: A fact's id, from `remember` or `recall`.
            text: For what has no id: the user's own words, such as "I am pregnant".
        """
        return as_text(memory.forget(id, text))

    return [remember, recall, forget]


def document_search(owner: ScopedView) -> Callable[..., str]:
    """`search_documents`, over the app's documents and, for a user, their own and their groups'."""
    if not isinstance(owner, ScopedView):
        raise ConfigError(f"Pass a Store or one of its users, not {type(owner).__name__}.")

    def search_documents(query: str, limit: int = 5) -> str:
        """Search the documents. Each passage comes with its source, for citing.

        Args:
            query: A question, or a few words in any order.
            limit: The most passages to return.
        """
        k = min(check_count(limit, "limit", 1), MOST_PASSAGES)
        return as_text([passage(hit) for hit in owner.knowledge.search(query, k, shared=True)])

    return search_documents


def passage(hit: Hit) -> Json:
    shown = {
        "text": hit.text,
        "document": hit.document_id,
        "belongs_to": hit.belongs_to,
        "version": hit.version,
        "source": hit.source_uri,
        "heading": " > ".join(hit.heading),
        "page": hit.page,
        "location": hit.location,
        "relevance": round(hit.score, 2),
    }
    return {name: value for name, value in shown.items() if value}


def as_text(result: Json) -> str:
    return msgspec.json.encode(result).decode() if result else "Nothing was found."
