"""Recognises a file of conversations by its content, and picks its reader."""

import re
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from threadkeep import limits
from threadkeep.errors import InvalidInputError, NotFoundError
from threadkeep.sessions.formats import agents_db, databases, json_files
from threadkeep.sessions.formats.transcript import Found, Skipped, unknown_format

# A large ChatGPT export is cut into numbered files.
_CONVERSATIONS = re.compile(r"(.*/)?conversations(-\d+)?\.json", re.IGNORECASE)
# OpenAI's privacy portal puts the export's zips inside another.
_INNER_ZIP = re.compile(r"(.*/)?(?!\._)[^/]*conversations[^/]*\.zip", re.IGNORECASE)
_NOT_IMPORTED = re.compile(r"(.*/)?(memories|projects)(/[^/]+)?\.json", re.IGNORECASE)


class _Member(NamedTuple):
    """A file of an export."""

    label: str
    size: int
    load: Callable[[], bytes]


def read(path: Path, progress: Callable[[int, int], object]) -> Iterator[Found]:
    """What a file holds, or an export of ChatGPT or Claude as a zip or a folder."""
    with reading(path), ExitStack() as opened:
        if path.is_dir():
            yield from _export(path, list(_in_folder(path, opened)), progress)
        elif databases.is_database(path):
            yield from agents_db.read(path, progress)
        elif is_archive(path):
            archive = opened.enter_context(zipfile.ZipFile(path))
            yield from _export(path, list(_in_zip(archive, str(path), opened)), progress)
        else:
            limits.check(f"The file {path}", path.stat().st_size, limits.IMPORT_FILE_BYTES)
            yield from json_files.read(path.read_bytes(), str(path), progress)


def is_archive(path: Path) -> bool:
    """Whether it starts as a zip does, even if its end is missing."""
    if not path.is_file() or databases.is_database(path):
        return False
    with path.open("rb") as file:
        return file.read(4) in (b"PK\3\4", b"PK\5\6")


def read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Unpacks no more than the size that the archive states, which is checked first."""
    info = archive.getinfo(name)
    with _open_member(archive, info) as member:
        return member.read(info.file_size)


def _open_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> IO[bytes]:
    limits.check(f"{info.filename} in {archive.filename}", info.file_size, limits.IMPORT_FILE_BYTES)
    if info.flag_bits & 1:
        raise InvalidInputError(f"{archive.filename} needs a password. Unpack it first.")
    return archive.open(info)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the errors of files and archives into the library's."""
    try:
        yield
    except FileNotFoundError as error:
        raise NotFoundError(f"There is no file {path}. Check the path.") from error
    except OSError as error:
        raise InvalidInputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError) as error:
        raise InvalidInputError(f"The archive {path} is damaged or cut short: {error}.") from error


def _in_folder(path: Path, opened: ExitStack) -> Iterator[_Member]:
    for file in [*path.iterdir(), *path.glob("*/*.zip")]:
        if _INNER_ZIP.fullmatch(file.name):
            yield from _in_zip(opened.enter_context(zipfile.ZipFile(file)), str(file), None)
        elif file.is_file():
            yield _Member(file.as_posix(), file.stat().st_size, file.read_bytes)


def _in_zip(archive: zipfile.ZipFile, label: str, opened: ExitStack | None) -> Iterator[_Member]:
    """With `opened`, also the files of the zips in it, which are unpacked to temporary files."""
    inner = [info for info in archive.infolist() if opened and _INNER_ZIP.fullmatch(info.filename)]
    for info in archive.infolist():
        load = partial(read_member, archive, info.filename)
        yield _Member(f"{label}/{info.filename}", info.file_size, load)
    # A zip that is worth the name does not shrink again, so this bounds what is unpacked.
    room = limits.IMPORT_FILE_BYTES + sum(info.compress_size for info in inner)
    limits.check(f"The zips in {label}", sum(info.file_size for info in inner), room)
    for info in inner:
        assert opened is not None
        copy = opened.enter_context(TemporaryFile())  # noqa: SIM115
        with _open_member(archive, info) as member:
            shutil.copyfileobj(member, copy)
        nested = opened.enter_context(zipfile.ZipFile(copy))
        nested.filename = f"{label}/{info.filename}"
        yield from _in_zip(nested, nested.filename, None)


def _export(
    path: Path, members: list[_Member], progress: Callable[[int, int], object]
) -> Iterator[Found]:
    files = sorted((m for m in members if _CONVERSATIONS.fullmatch(m.label)), key=lambda m: m.label)
    if not files:
        raise unknown_format(path, "it holds no conversations.json")
    whole, before = sum(file.size for file in files), 0

    def report(before: int, size: int, done: int, total: int) -> None:
        progress(before + size * done // total, whole)

    for label, size, load in files:
        limits.check(label, size, limits.IMPORT_FILE_BYTES)
        yield from json_files.read(load(), label, partial(report, before, size))
        before += size
    yield from (Skipped(m.label) for m in members if _NOT_IMPORTED.fullmatch(m.label))
