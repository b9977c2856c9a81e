"""Which answers have reached their clients. That tells a retry from a wish for another answer."""

import asyncio
import logging

from threadkeep.aio import awaitable
from threadkeep.db import Database
from threadkeep.errors import StorageError
from threadkeep.sessions import fingerprints
from threadkeep.sessions.fingerprints import Fingerprint


class Deliveries:
    """Stores them a moment later and many at once, so that a turn still costs two commits."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._unsaved: set[Fingerprint] = set()
        self._saving: asyncio.Task[None] | None = None

    @property
    def unsaved(self) -> frozenset[Fingerprint]:
        """One for each request, not each run: a run that asks a question answers several."""
        return frozenset(self._unsaved)

    def add(self, mark: Fingerprint) -> None:
        self._unsaved.add(mark)
        if self._saving is None or self._saving.done():
            self._saving = asyncio.create_task(self._save_soon())

    async def wait(self) -> None:
        if self._saving is not None and not self._saving.done():
            await self._saving

    async def _save_soon(self) -> None:
        while self._unsaved:
            await asyncio.sleep(0.1)
            marks = [*self._unsaved]
            await awaitable(self._save)(marks)
            self._unsaved.difference_update(marks)

    def _save(self, marks: list[Fingerprint]) -> None:
        try:
            with self._db.write() as tx:
                fingerprints.mark_delivered(tx, marks)
        except StorageError as error:  # The same request would then get the same answer once more.
            logging.getLogger("threadkeep").warning("%s", error)
