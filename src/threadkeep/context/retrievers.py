"""Other people's search, attached to an agent."""

import logging
import time
from collections.abc import Awaitable, Iterable, Sequence
from functools import partial
from itertools import islice
from typing import Protocol, runtime_checkable

import msgspec

from threadkeep.awaiting import resolve
from threadkeep.hits import Hit
from threadkeep.threads import Task, current_cancellation
from threadkeep.values import clean_json, clean_text

_log = logging.getLogger("threadkeep")
_POLL_SECONDS = 0.05


@runtime_checkable
class Retriever(Protocol):
    """Your own vector store or search service. Attach it with `Recall(retrievers=[...])`."""

    def retrieve(
        self, query: str, k: int, user: str | None
    ) -> Iterable[Hit | str] | Awaitable[Iterable[Hit | str]]:
        """Up to `k` hits that `user` may see, best first. Return only those that are relevant."""


class Retrieval:
    """Asks every retriever at once, on other threads, while the store is searched."""

    def __init__(
        self, retrievers: Sequence[Retriever], query: str, k: int, user: str | None, timeout: float
    ) -> None:
        self._deadline = time.monotonic() + timeout
        self._tasks = [
            (type(retriever).__name__, Task(partial(_retrieve, retriever, query, k, user)))
            for retriever in retrievers
        ]

    def results(self, notes: list[str]) -> list[list[Hit]]:
        """The hits of each retriever that answered in time. The others are noted."""
        results = []
        for name, task in self._tasks:
            while not task.wait(_POLL_SECONDS) and time.monotonic() < self._deadline:
                current_cancellation().check()
            if not task.wait(0):
                task.cancellation.request()
                notes.append(f"The retriever {name} timed out.")
            elif task.error is not None:
                _log.warning("The retriever %s failed.", name, exc_info=task.error)
                notes.append(f"The retriever {name} failed with {type(task.error).__name__}.")
            else:
                results.append(task.result())
        return results


def _retrieve(retriever: Retriever, query: str, k: int, user: str | None) -> list[Hit]:
    hits = map(_storable, islice(resolve(retriever.retrieve(query, k, user)), k))
    return [hit for hit in hits if hit.text.strip()]


def _storable(hit: Hit | str) -> Hit:
    """A copy that is sure to read back from a log. It has no `ref`: that is for this store."""
    if isinstance(hit, str):
        return Hit(text=clean_text(hit), score=1.0, kind="document")
    plain = msgspec.structs.replace(hit, score=float(hit.score), explanation=None, neighbours=())
    fields = clean_json(msgspec.to_builtins(plain), "A retriever's hit")
    fields.pop("ref", None)
    return msgspec.convert(fields, Hit)
