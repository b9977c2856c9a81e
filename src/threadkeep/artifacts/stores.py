"""Places outside the database for artifacts' bytes."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol, runtime_checkable

from threadkeep.errors import ConfigError, StorageError, StorageUnavailableError
from threadkeep.extras import needs_extra
from threadkeep.limits import MB

# S3 takes 10,000 parts, so this size reaches the limit of an artifact.
_PART_BYTES = 8 * MB


@runtime_checkable
class BlobStore(Protocol):
    """Keeps bytes by key, for any thread. A key is 32 random hex digits, and is written once."""

    def put(self, key: str, chunks: Iterable[bytes]) -> None:
        """Store all the chunks durably. Let an error that `chunks` raises pass."""

    def get(self, key: str) -> Iterable[bytes]:
        """The stored bytes, in pieces of any size."""

    def delete(self, key: str) -> None:
        """Remove the bytes. A key that is missing is no error."""


def resolve_blob_store(blobs: object) -> BlobStore | None:
    """The store that `Store(blobs=...)` names: a URL, an obstore store or a `BlobStore`."""
    if isinstance(blobs, str):
        with needs_extra("s3", "Object storage"):
            from obstore.exceptions import BaseError
            from obstore.store import from_url
        try:
            return ObjectStorage(from_url(blobs))
        except (BaseError, ValueError) as error:
            raise ConfigError(
                f"`blobs` must be a URL such as s3://bucket/prefix: {_reason(error)}"
            ) from error
    if any(base.__module__.startswith("obstore") for base in type(blobs).__mro__):
        return ObjectStorage(blobs)
    if blobs is None or isinstance(blobs, BlobStore):
        return blobs
    raise ConfigError(
        "`blobs` must be a URL such as s3://bucket/prefix, an obstore store, or an object with "
        f"put, get and delete, not {type(blobs).__name__}."
    )


class ObjectStorage:
    """A `BlobStore` on any store of obstore's: S3 and its kin, GCS, Azure or a folder."""

    def __init__(self, store: Any) -> None:
        self._store = store

    def put(self, key: str, chunks: Iterable[bytes]) -> None:
        failures: list[BaseException] = []

        def watched() -> Iterator[bytes]:
            # obstore would wrap the source's error in one of its own.
            try:
                yield from chunks
            except BaseException as error:
                failures.append(error)
                raise

        try:
            with _explained():
                # Bytes go in one request, and an iterator as an upload in parts.
                source = b"".join(chunks) if isinstance(chunks, list) else watched()
                self._store.put(key, source, chunk_size=_PART_BYTES, max_concurrency=2)
        finally:
            if failures:
                raise failures[0]

    def get(self, key: str) -> Iterator[bytes]:
        # One request for each part, because obstore's time limit covers a whole response.
        with _explained():
            size = self._store.head(key)["size"]
            for start in range(0, size, _PART_BYTES):
                end = min(start + _PART_BYTES, size)
                yield bytes(self._store.get_range(key, start=start, end=end))

    def delete(self, key: str) -> None:
        with _explained(), suppress(FileNotFoundError):
            self._store.delete(key)


@contextmanager
def _explained() -> Iterator[None]:
    from obstore.exceptions import BaseError

    try:
        yield
    except FileNotFoundError as error:
        raise StorageError(
            f"The blob store lacks an object or its bucket. Check `blobs`. ({_reason(error)})"
        ) from error
    except (BaseError, OSError) as error:
        raise StorageUnavailableError(
            f"The blob store failed. Check its address and credentials. ({_reason(error)})"
        ) from error


def _reason(error: Exception) -> str:
    return str(error).partition("\n")[0]
