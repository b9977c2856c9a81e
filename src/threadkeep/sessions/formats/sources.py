"""Recognises a file of conversations by its content, and picks its reader."""

import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from threadkeep import limits
from threadkeep.errors import InvalidInputError, NotFoundError
from threadkeep.sessions.formats import agents_db, json_files
from threadkeep.sessions.formats.transcript import Found

# A large ChatGPT export is cut into numbered files.
_CHATGPT_FILE = re.compile(r"(.*/)?conversations(-\d+)?\.json", re.IGNORECASE)


def read(path: Path, progress: Callable[[int, int], object]) -> Iterator[Found]:
    """The conversations in a file, or in a ChatGPT export as a zip or a folder."""
    with reading(path):
        if path.is_dir():
            names = _export_files(path, [file.name for file in path.iterdir()])
            files = [(path / name).stat().st_size for name in names]
            yield from _each(path, names, files, lambda name: (path / name).read_bytes(), progress)
        elif path.is_file() and agents_db.is_database(path):
            yield from agents_db.read(path, progress)
        elif is_archive(path):
            with zipfile.ZipFile(path) as archive:
                names = _export_files(path, archive.namelist())
                sizes = [archive.getinfo(name).file_size for name in names]
                yield from _each(path, names, sizes, partial(read_member, archive), progress)
        else:
            limits.check(f"The file {path}", path.stat().st_size, limits.IMPORT_FILE_BYTES)
            yield from json_files.read(path.read_bytes(), str(path), progress)


def is_archive(path: Path) -> bool:
    """Whether it starts as a zip does, even if its end is missing."""
    if not path.is_file() or agents_db.is_database(path):
        return False
    with path.open("rb") as file:
        return file.read(4) in (b"PK\3\4", b"PK\5\6")


def read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Unpacks no more than the size that the archive states, which is checked first."""
    info = archive.getinfo(name)
    limits.check(f"{name} in {archive.filename}", info.file_size, limits.IMPORT_FILE_BYTES)
    if info.flag_bits & 1:
        raise InvalidInputError(f"{archive.filename} needs a password. Unpack it first.")
    with archive.open(info) as member:
        return member.read(info.file_size)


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


def _export_files(path: Path, names: list[str]) -> list[str]:
    if not (found := sorted(filter(_CHATGPT_FILE.fullmatch, names))):
        raise InvalidInputError(f"{path} holds no conversations.json. Name the file to import.")
    return found


def _each(
    path: Path,
    names: list[str],
    sizes: list[int],
    load: Callable[[str], bytes],
    progress: Callable[[int, int], object],
) -> Iterator[Found]:
    def report(before: int, size: int, done: int, total: int) -> None:
        progress(before + size * done // total, sum(sizes))

    for number, (name, size) in enumerate(zip(names, sizes, strict=True)):
        limits.check(f"{name} in {path}", size, limits.IMPORT_FILE_BYTES)
        part = partial(report, sum(sizes[:number]), size)
        yield from json_files.read(load(name), f"{path}/{name}", part)
