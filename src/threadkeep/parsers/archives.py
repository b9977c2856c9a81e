"""Opens zip files within the limits, which hold for a file and all that is nested in it."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from msgspec import Struct

from threadkeep import limits
from threadkeep.errors import DocumentError
from threadkeep.parsers.parsed import check_limit

if TYPE_CHECKING:
    from zipfile import ZipFile

COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
"""Office keeps both its encrypted files and those of its old formats in this container."""


class Reading(Struct):
    """What the readers of one file and of those inside it share."""

    password: str | None
    depth: int = 0
    files: int = 0
    unpacked: int = 0
    charset: str | None = None
    """What an e-mail declares for the attachment that is being read."""


reading: ContextVar[Reading] = ContextVar("reading")


def locked() -> DocumentError:
    return DocumentError("it is locked with a password. Save a copy without.", "password_required")


def open_archive(data: bytes) -> "ZipFile":
    """A zip file, once the sizes that it declares are known to fit. No member outgrows its own."""
    import zipfile

    archive, totals = zipfile.ZipFile(io.BytesIO(data)), reading.get()
    totals.unpacked += sum(member.file_size for member in archive.infolist())
    check_limit(totals.unpacked, limits.DOCUMENT_UNPACKED_BYTES, "unpacked bytes")
    return archive


@contextmanager
def open_package(data: bytes) -> Iterator["ZipFile"]:
    """A zip file of XML parts, as Office, OpenDocument and EPUB files are."""
    if data.startswith(COMPOUND_FILE):
        if "EncryptedPackage".encode("utf-16-le") in data:
            raise locked()
        problem = "it is in an old Office format. Save it as .docx or .pptx."
        raise DocumentError(problem, "unsupported")
    with open_archive(data) as package:
        if any(member.flag_bits & 1 for member in package.infolist()):
            raise locked()
        parts = [member for member in package.infolist() if is_markup(member.filename)]
        markup = sum(part.file_size for part in parts)
        check_limit(markup, limits.DOCUMENT_MARKUP_BYTES, "unpacked bytes of XML")
        if any(b"<!ENTITY" in package.read(part) for part in parts):
            raise DocumentError("it is corrupt: such files declare no XML entities.", "corrupt")
        yield package


def is_markup(name: str) -> bool:
    return name.endswith((".xml", ".rels", ".opf"))
