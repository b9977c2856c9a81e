"""Artifacts' bytes, in the database or in a blob store, moved a few megabytes at a time.

A blob has a row before it has bytes, and keeps it until they are gone. So whatever a crash
interrupts is on record, and `sweep` finishes removing it.
"""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from typing import TypeVar

from msgspec import Struct

from threadkeep import limits
from threadkeep.artifacts.sources import CHUNK_BYTES
from threadkeep.artifacts.stores import BlobStore, resolve_blob_store
from threadkeep.db import Database, Tx
from threadkeep.db.retries import BackgroundRetry
from threadkeep.errors import ConfigError, ConflictError, NotFoundError, StorageError
from threadkeep.scope import Scope
from threadkeep.sessions.heads import SPAN
from threadkeep.threads import Cancelled, current_cancellation

T = TypeVar("T")

LEASE_SECONDS = 600
"""How long an upload may stall before it counts as abandoned."""

_CHUNKS_PER_COMMIT = 4
_INSERT_CHUNK = "INSERT INTO tk_blob_chunks (id, data) VALUES (?, ?)"
_DELETE_CHUNKS = "DELETE FROM tk_blob_chunks WHERE id >= ? AND id < ?"
_DISCARD = "UPDATE tk_blobs SET due_at = 0, app = '', user_id = '', session = 0"


class Blob(Struct, frozen=True):
    id: int
    key: str | None
    size: int
    sha256: str


class _Meter:
    """Counts and digests the chunks that pass."""

    def __init__(self) -> None:
        self.size, self.digest = 0, hashlib.sha256()

    def add(self, chunk: bytes) -> bytes:
        current_cancellation().check()
        self.size += len(chunk)
        limits.check("The artifact", self.size, limits.ARTIFACT_BYTES)
        self.digest.update(chunk)
        return chunk


class _Upload:
    """A source whose first chunks have been read, to see whether it is `whole` in one commit."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._meter = _Meter()
        self.rest = map(self._meter.add, chunks)
        self.first = list(islice(self.rest, _CHUNKS_PER_COMMIT))
        self.whole = self._meter.size < _CHUNKS_PER_COMMIT * CHUNK_BYTES

    def insert(self, tx: Tx, id: int) -> Blob:
        tx.many(_INSERT_CHUNK, enumerate(self.first, id * SPAN))
        return self.blob(id, None)

    def blob(self, id: int, key: str | None) -> Blob:
        return Blob(id, key, self._meter.size, self._meter.digest.hexdigest())


class Blobs:
    """One store's access to blobs. `blobs` is what `Store(blobs=...)` was given."""

    def __init__(self, db: Database, blobs: object = None) -> None:
        self.db, self.store = db, resolve_blob_store(blobs)
        self._next_sweep = 0.0
        self._purge_later = BackgroundRetry(lambda: self._purge(if_owed=True))
        with db.read() as tx:  # A process may have ended in the middle of an erasure.
            if tx.one("SELECT 1 FROM tk_blobs WHERE due_at = 0 LIMIT 1"):
                self._purge_later.start()

    def close(self) -> None:
        self._purge_later.close()

    def write(
        self,
        scope: Scope,
        chunks: Iterable[bytes],
        owner: Callable[[Tx], int],
        attach: Callable[[Tx, Blob], T],
    ) -> T:
        """Store the chunks, then call `attach` in the transaction that makes the blob final.

        `owner` locks what the blob is for, and gives its session, whose deletion stops the upload.
        """
        self._sweep_if_due()
        upload = _Upload(chunks)
        if upload.whole and self.store is None:
            with self.db.write() as tx:
                return attach(tx, upload.insert(tx, _create(tx, scope, 0, None, None)))
        blob = self._stage(scope, upload, owner)
        try:
            with self.db.write() as tx:
                # The owner is locked before the blob, as erasure does. A fence undoes `attach`.
                result = attach(tx, blob)
                settle(tx, blob)
            return result
        except BaseException:
            self._abandon(blob.id, blob.key)
            raise

    @contextmanager
    def staging(self, scope: Scope) -> Iterator[Callable[[Iterable[bytes]], Blob]]:
        """Give a function that stores blobs for one transaction in the block to `settle`."""
        staged: list[Blob] = []
        renewed = time.monotonic()

        def renewing(chunks: Iterable[bytes]) -> Iterator[bytes]:
            nonlocal renewed
            for chunk in chunks:
                if time.monotonic() > renewed + LEASE_SECONDS / 2:
                    with self.db.write() as tx:
                        for blob in staged:
                            _hold(tx, blob.id, _lease_end(tx))
                    renewed = time.monotonic()
                yield chunk

        def stage(chunks: Iterable[bytes]) -> Blob:
            staged.append(self._stage(scope, _Upload(renewing(chunks)), lambda _: 0))
            return staged[-1]

        try:
            yield stage
        except BaseException:
            for blob in staged:
                self._abandon(blob.id, blob.key)
            raise

    def _stage(self, scope: Scope, upload: _Upload, owner: Callable[[Tx], int]) -> Blob:
        key = None if self.store is None else os.urandom(16).hex()
        with self.db.write() as tx:
            id = _create(tx, scope, owner(tx), key, _lease_end(tx))
            if upload.whole and key is None:
                return upload.insert(tx, id)
        try:
            chunks = chain(upload.first, upload.rest)
            if key is None:
                self._write_chunks(id, chunks)
            else:
                self._outside().put(key, upload.first if upload.whole else self._leased(id, chunks))
        except BaseException:
            self._abandon(id, key)
            raise
        return upload.blob(id, key)

    def read(self, blob: Blob) -> Iterator[bytes]:
        """The bytes in pieces. No transaction stays open between two of them."""
        meter = _Meter()
        pieces = self._read_chunks(blob) if blob.key is None else self._outside().get(blob.key)
        yield from map(meter.add, pieces)
        if meter.digest.hexdigest() != blob.sha256:
            raise StorageError("An artifact's bytes do not match its digest. Restore a backup.")

    def sweep(self) -> int:
        """Remove the bytes of deleted artifacts and of abandoned uploads.

        Returns how many must wait for a store that was opened with their blob store.
        """
        with self.db.read() as tx:
            due = tx.all(
                "SELECT id, key, due_at FROM tk_blobs WHERE due_at <= ? ORDER BY key IS NOT NULL",
                (tx.now,),
            )
        for id, key, due_at in due:
            if key is not None and self.store is None:
                continue
            if due_at:
                with self.db.write() as tx:
                    if not tx.one(
                        f"{_DISCARD} WHERE id = ? AND due_at = ? RETURNING 1", (id, due_at)
                    ):
                        continue
            self._remove(id, key)
        return sum(key is not None for _, key, _ in due) if self.store is None else 0

    def purge(self, *, if_owed: bool = False) -> None:
        """Finish an erasure that has committed: sweep, then scrub the database's files.

        What fails now is tried again in the background. `if_owed` is as for `Database.scrub`.
        """
        try:
            waiting = self._purge(if_owed)
        except BaseException as error:
            self._purge_later.start()
            if isinstance(error, Cancelled):  # That would say that nothing was erased.
                return
            raise
        if waiting:
            raise ConfigError(
                "The data is deleted, but some artifacts' bytes are still in a blob store. "
                "Repeat the call on a Store that is opened with its `blobs=`."
            )

    def _purge(self, if_owed: bool) -> int:
        try:
            return self.sweep()
        finally:
            self.db.scrub(if_owed=if_owed)

    def _sweep_if_due(self) -> None:
        if time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + LEASE_SECONDS
            with suppress(StorageError):  # Old garbage is no reason to refuse a new artifact.
                self.sweep()

    def _write_chunks(self, id: int, chunks: Iterator[bytes]) -> None:
        rows = enumerate(chunks, id * SPAN)
        while batch := list(islice(rows, _CHUNKS_PER_COMMIT)):
            with self.db.write() as tx:
                _hold(tx, id, _lease_end(tx))
                tx.many(_INSERT_CHUNK, batch)

    def _leased(self, id: int, chunks: Iterator[bytes]) -> Iterator[bytes]:
        renewed = time.monotonic()
        for chunk in chunks:
            if time.monotonic() > renewed + 1:
                with self.db.write() as tx:
                    _hold(tx, id, _lease_end(tx))
                renewed = time.monotonic()
            yield chunk

    def _read_chunks(self, blob: Blob) -> Iterator[bytes]:
        for number in range(-(-blob.size // CHUNK_BYTES)):
            with self.db.read() as tx:
                chunk = tx.value(
                    "SELECT data FROM tk_blob_chunks WHERE id = ?", (blob.id * SPAN + number,)
                )
            if chunk is None:
                raise NotFoundError("The artifact was deleted while it was being read.")
            yield chunk

    def _abandon(self, id: int, key: str | None) -> None:
        with suppress(StorageError):  # A later sweep does it.
            with self.db.write() as tx:
                # An erasure may have swept the row before the object arrived, so it is put back.
                # A blob that is final stays: the error came after its commit.
                ours = tx.one(
                    "INSERT INTO tk_blobs (id, app, user_id, session, key, due_at) "
                    "VALUES (?, '', '', 0, ?, 0) ON CONFLICT (id) DO UPDATE SET due_at = 0, "
                    "app = '', user_id = '', session = 0 WHERE tk_blobs.due_at IS NOT NULL "
                    "RETURNING 1",
                    (id, key),
                )
            if ours:
                self._remove(id, key)

    def _remove(self, id: int, key: str | None) -> None:
        if key is not None:
            self._outside().delete(key)
        start, end = id * SPAN, (id + 1) * SPAN
        while True:
            with self.db.write() as tx:
                last = tx.value(
                    "SELECT id FROM tk_blob_chunks WHERE id >= ? AND id < ? "
                    "ORDER BY id DESC LIMIT 1",
                    (start, end),
                )
                cut = max(start, (last or 0) + 1 - _CHUNKS_PER_COMMIT)
                tx.run(_DELETE_CHUNKS, (cut, end))
                tx.owe_scrub()
                if cut == start:
                    tx.run("DELETE FROM tk_blobs WHERE id = ?", (id,))
                    return
            end = cut

    def _outside(self) -> BlobStore:
        if self.store is None:
            raise ConfigError(
                "These artifacts are kept in a blob store. Open the Store with the same `blobs=` "
                "that saved them."
            )
        return self.store


def settle(tx: Tx, blob: Blob) -> None:
    """Make a staged blob final, unless an erasure has fenced it."""
    _hold(tx, blob.id, None)


def release(tx: Tx, sizes: dict[int, int]) -> None:
    """Give up those of these blobs that no version uses. Small ones go now, the rest by `sweep`."""
    for id, size in sizes.items():
        if tx.one("SELECT 1 FROM tk_artifacts WHERE blob = ? LIMIT 1", (id,)):
            continue
        if size <= CHUNK_BYTES:
            tx.run(_DELETE_CHUNKS, (id * SPAN, (id + 1) * SPAN))
            tx.run("DELETE FROM tk_blobs WHERE id = ? AND key IS NULL", (id,))
        tx.run(f"{_DISCARD} WHERE id = ?", (id,))


def stop_uploads(tx: Tx, scope: Scope, session: int | None) -> None:
    """Fence the uploads under way for one session, or for a whole scope."""
    sql = f"{_DISCARD} WHERE due_at > 0 AND app = ? AND user_id = ?"
    if session is None:
        tx.run(sql, (scope.app, scope.user))
    else:
        tx.run(f"{sql} AND session = ?", (scope.app, scope.user, session))


def _create(tx: Tx, scope: Scope, session: int, key: str | None, due_at: int | None) -> int:
    id: int = tx.value(
        "INSERT INTO tk_blobs (app, user_id, session, key, due_at) VALUES (?, ?, ?, ?, ?) "
        "RETURNING id",
        (scope.app, scope.user, session, key, due_at),
    )
    return id


def _lease_end(tx: Tx) -> int:
    return tx.now + int(LEASE_SECONDS * 1e6)


def _hold(tx: Tx, id: int, due_at: int | None) -> None:
    if not tx.one(
        "UPDATE tk_blobs SET due_at = ? WHERE id = ? AND due_at > 0 RETURNING 1", (due_at, id)
    ):
        raise ConflictError(
            "The artifact was not saved: its session or user was erased meanwhile, or its source "
            f"stalled for over {LEASE_SECONDS} s."
        )
