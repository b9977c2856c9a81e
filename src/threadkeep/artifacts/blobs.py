"""Artifacts' bytes, in the database or in a blob store, moved a few megabytes at a time.

A blob has a row before it has bytes, and keeps it until they are gone. So whatever a crash
interrupts is on record, and `sweep` finishes removing it.
"""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import TypeVar

from msgspec import Struct

from threadkeep import limits
from threadkeep.artifacts.sources import CHUNK_BYTES
from threadkeep.artifacts.stores import BlobStore, resolve_blob_store
from threadkeep.db import Database, Tx
from threadkeep.errors import ConfigError, ConflictError, NotFoundError, StorageError
from threadkeep.scope import Scope
from threadkeep.sessions.heads import SPAN
from threadkeep.threads import current_cancellation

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


class Blobs:
    """One store's access to blobs. `blobs` is what `Store(blobs=...)` was given."""

    def __init__(self, db: Database, blobs: object = None) -> None:
        self.db, self.store = db, resolve_blob_store(blobs)
        self._next_sweep = 0.0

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
        meter = _Meter()
        rest = map(meter.add, chunks)
        first = list(islice(rest, _CHUNKS_PER_COMMIT))
        whole = meter.size < _CHUNKS_PER_COMMIT * CHUNK_BYTES
        key = None if self.store is None else os.urandom(16).hex()
        with self.db.write() as tx:
            if whole and key is None:
                id = _create(tx, scope, 0, None, None)
                tx.many(_INSERT_CHUNK, enumerate(first, id * SPAN))
                return attach(tx, Blob(id, None, meter.size, meter.digest.hexdigest()))
            id = _create(tx, scope, owner(tx), key, _lease_end(tx))
        try:
            if key is None:
                self._write_chunks(id, chain(first, rest))
            else:
                self._outside().put(key, first if whole else self._leased(id, chain(first, rest)))
            with self.db.write() as tx:
                # The owner is locked before the blob, as erasure does. A fence undoes `attach`.
                result = attach(tx, Blob(id, key, meter.size, meter.digest.hexdigest()))
                _hold(tx, id, None)
            return result
        except BaseException:
            with suppress(StorageError):  # The lease runs out instead.
                self._abandon(id, key)
            raise

    def read(self, blob: Blob) -> Iterator[bytes]:
        """The bytes in pieces. No transaction stays open between two of them."""
        meter = _Meter()
        pieces = self._read_chunks(blob) if blob.key is None else self._outside().get(blob.key)
        yield from map(meter.add, pieces)
        if meter.digest.hexdigest() != blob.sha256:
            raise StorageError("An artifact's bytes do not match its digest. Restore a backup.")

    def sweep(self) -> None:
        """Remove the bytes of deleted artifacts and of abandoned uploads."""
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

    def _sweep_if_due(self) -> None:
        if time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + LEASE_SECONDS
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
        with self.db.write() as tx:
            # An erasure may have swept the row before the object arrived, so it is put back.
            # A blob that is final stays: the error came after its commit.
            ours = tx.one(
                "INSERT INTO tk_blobs (id, app, user_id, session, key, due_at) "
                "VALUES (?, '', '', 0, ?, 0) ON CONFLICT (id) DO UPDATE SET due_at = 0, app = '', "
                "user_id = '', session = 0 WHERE tk_blobs.due_at IS NOT NULL RETURNING 1",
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
