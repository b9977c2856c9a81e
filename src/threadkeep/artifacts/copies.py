"""Parts a copied database from its original's objects, so that neither can delete the other's."""

import os
from contextlib import suppress

from threadkeep.artifacts.blobs import Blob, Blobs
from threadkeep.artifacts.sources import chunks_of
from threadkeep.artifacts.stores import BlobStore
from threadkeep.db import Tx
from threadkeep.errors import StorageError
from threadkeep.sessions.heads import SPAN


def forget_unsettled(tx: Tx) -> None:
    """An upload under way may yet succeed in the original, so the copy must not sweep it."""
    tx.run("DELETE FROM tk_blobs WHERE key IS NOT NULL AND due_at > 0")


def own_objects(tx: Tx, source: Blobs, target: BlobStore | None) -> int:
    """Copy each object under a new key, or with no `target` into the database of `tx`.

    Returns how many were missing, as those are that were deleted after a backup was taken.
    """
    tx.run("DELETE FROM tk_blobs WHERE key IS NOT NULL AND due_at IS NOT NULL")
    rows = tx.all(
        "SELECT DISTINCT b.id, b.key, a.size, a.sha256 FROM tk_artifacts a "
        "JOIN tk_blobs b ON b.id = a.blob WHERE b.key IS NOT NULL"
    )
    keys, missing = {row[0]: os.urandom(16).hex() for row in rows}, 0
    try:
        for blob in (Blob(*row) for row in rows):
            found = _copy(tx, source, blob, target, keys[blob.id])
            key = None if found and target is None else keys[blob.id]
            tx.run("UPDATE tk_blobs SET key = ? WHERE id = ?", (key, blob.id))
            missing += not found
        if rows and missing == len(rows):
            raise StorageError(
                "The blob store has none of the artifacts' objects, so nothing was copied. "
                "Open the Store with the `blobs=` that saved them."
            )
    except BaseException:
        if target is not None:
            with suppress(StorageError):
                for key in keys.values():
                    target.delete(key)
        raise
    return missing


def _copy(tx: Tx, source: Blobs, blob: Blob, target: BlobStore | None, key: str) -> bool:
    """False if the object is not there."""
    chunks, first = chunks_of(source.read(blob)), blob.id * SPAN
    try:
        if target is not None:
            target.put(key, chunks)
        else:
            for id, chunk in enumerate(chunks, first):
                tx.one("INSERT INTO tk_blob_chunks VALUES (?, ?) RETURNING 1", (id, chunk))
    except Exception as error:
        if not isinstance(error.__cause__ or error, KeyError | FileNotFoundError):
            raise
        tx.run("DELETE FROM tk_blob_chunks WHERE id >= ? AND id < ?", (first, first + SPAN))
        return False
    return True
