"""The artifacts of one session, user or app, as their user's program sees them."""

import builtins
import mimetypes
import os
import re
from collections.abc import Iterator

from threadkeep.aio import async_iterable, awaitable
from threadkeep.arguments import checked
from threadkeep.artifacts import versions
from threadkeep.artifacts.blobs import Blob, Blobs
from threadkeep.artifacts.sources import Source, chunks_of
from threadkeep.artifacts.versions import ArtifactInfo, Owner
from threadkeep.db import Tx
from threadkeep.errors import ConflictError, InvalidInputError, NotFoundError
from threadkeep.pages import Page
from threadkeep.scope import Scope, SessionKey, check_id
from threadkeep.sessions import forks, heads
from threadkeep.sessions.formats.files import replacing
from threadkeep.values import Json, check_count, encode_metadata

# Printable ASCII only, because a MIME type ends up in HTTP headers.
_MIME_TYPE = re.compile(r"[\w!#$&^.+-]{1,127}/[\w!#$&^.+-]{1,127}( ?;[ -~]{0,255})?", re.ASCII)


class Artifact(ArtifactInfo, frozen=True):
    """One version of an artifact, with its bytes."""

    data: bytes

    @property
    def text(self) -> str:
        """The bytes as UTF-8."""
        return self.data.decode(errors="replace")


@checked
class Artifacts:
    """Named files. Each save adds a version, counted from 1, and no version ever changes."""

    def __init__(self, blobs: Blobs, scope: Scope, session: SessionKey | int | None = None) -> None:
        """`session` is a key, or the id of a head. Saving by id never revives a deleted one."""
        self._blobs, self._db = blobs, blobs.db
        self._scope, self._session = scope, session

    def save(
        self,
        name: str,
        data: Source,
        *,
        mime_type: str | None = None,
        metadata: dict[str, Json] | None = None,
    ) -> ArtifactInfo:
        """Store a new version of `name`. Nobody sees it until all of it is stored.

        `data` is bytes, text, a `Path`, a binary file or a stream of bytes. The last three are
        read a little at a time. The MIME type follows the name's extension unless given.
        """
        check_id(name, "artifact name")
        kind = check_mime_type(_guess_mime_type(name, data) if mime_type is None else mime_type)
        encoded = encode_metadata(metadata)
        return self._blobs.write(
            self._scope,
            chunks_of(data),
            lambda tx: self._writable(tx).session,
            lambda tx, blob: versions.add(tx, self._writable(tx), name, blob, kind, encoded),
        )

    def load(self, name: str, version: int | None = None) -> Artifact:
        """The latest or a given version, in memory. Raises `NotFoundError` if there is none."""
        info, blob = self._existing(name, version)
        fields = {field: getattr(info, field) for field in info.__struct_fields__}
        return Artifact(**fields, data=b"".join(self._blobs.read(blob)))

    def stream(self, name: str, version: int | None = None) -> Iterator[bytes]:
        """Like `load`, but gives the bytes a few megabytes at a time."""
        return self._blobs.read(self._existing(name, version)[1])

    def download(
        self, name: str, path: str | os.PathLike[str], version: int | None = None
    ) -> ArtifactInfo:
        """Write a version to a file, which appears only when it is whole."""
        info, blob = self._existing(name, version)
        with replacing(path) as file:
            file.writelines(self._blobs.read(blob))
        return info

    def info(self, name: str, version: int | None = None) -> ArtifactInfo | None:
        """The latest or a given version without its bytes, or None if there is none."""
        found = self._find(name, version)
        return None if found is None else found[0]

    def list(self, *, limit: int | None = None, after: str | None = None) -> Page[ArtifactInfo]:
        """The latest version of each artifact, by name."""
        with self._db.read() as tx:
            return versions.latest(tx, self._owner(tx), limit, after)

    def versions(self, name: str) -> builtins.list[ArtifactInfo]:
        """Every version of `name`, oldest first."""
        with self._db.read() as tx:
            return versions.history(tx, self._owner(tx), check_id(name, "artifact name"))

    def delete(self, name: str) -> bool:
        """Erase every version of `name`, and say whether there was any. Forks keep theirs."""
        check_id(name, "artifact name")
        with self._db.write() as tx:
            forks.lock_family(tx, self._scope)
            if found := versions.delete(tx, self._owner(tx, lock=True), name):
                tx.owe_scrub()
        self._blobs.purge(if_owed=True)
        return found

    asave = awaitable(save)
    aload = awaitable(load)
    astream = async_iterable(stream)
    adownload = awaitable(download)
    ainfo = awaitable(info)
    alist = awaitable(list)
    aversions = awaitable(versions)
    adelete = awaitable(delete)

    def _find(self, name: str, version: int | None) -> tuple[ArtifactInfo, Blob] | None:
        check_id(name, "artifact name")
        number = None if version is None else check_count(version, "version", 1)
        with self._db.read() as tx:
            return versions.find(tx, self._owner(tx), name, number)

    def _existing(self, name: str, version: int | None) -> tuple[ArtifactInfo, Blob]:
        if (found := self._find(name, version)) is None:
            what = "artifact" if version is None else f"version {version} of the artifact"
            raise NotFoundError(f"There is no {what} {name!r}. Check its name and its owner.")
        return found

    def _owner(self, tx: Tx, lock: bool = False) -> Owner:
        """A session that does not exist is -1, which no row has."""
        if self._session is None:
            return Owner(self._scope)
        if isinstance(self._session, SessionKey):
            head = heads.find(tx, self._session, lock=lock)
        else:
            head = heads.find_by_id(tx, self._session, lock=lock)
        if head is None or head.name is None:
            return Owner(self._scope, -1)
        return Owner(self._scope, head.id, head.revision)

    def _writable(self, tx: Tx) -> Owner:
        if self._session is None:
            forks.lock_family(tx, self._scope)
        elif isinstance(self._session, SessionKey):
            head = heads.lock(tx, self._session)
            return Owner(self._scope, head.id, head.revision)
        if (owner := self._owner(tx, lock=True)).session < 0:
            raise ConflictError("The artifact was not saved: its session has been deleted.")
        return owner


def _guess_mime_type(name: str, data: Source) -> str:
    for candidate in (name, os.fspath(data) if isinstance(data, os.PathLike) else ""):
        # The slash keeps a name such as "data:text/html,x" from being read as a URL.
        kind, compression = mimetypes.guess_type(f"/{candidate}")
        if kind and not compression:
            return kind
    return "text/plain" if isinstance(data, str) else "application/octet-stream"


def check_mime_type(mime_type: str) -> str:
    if not isinstance(mime_type, str) or not _MIME_TYPE.fullmatch(mime_type):
        raise InvalidInputError(f"{mime_type!r} is not a MIME type, such as 'image/png'.")
    return mime_type
