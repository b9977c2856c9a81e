"""Finds the files of a folder, names them, and reads them."""

import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path, PurePath
from urllib.parse import unquote_to_bytes, urlsplit

import msgspec
from msgspec import Struct

from threadkeep import limits
from threadkeep.errors import DocumentError, InvalidInputError
from threadkeep.knowledge.drafts import Draft, Options
from threadkeep.knowledge.records import IngestFailure
from threadkeep.parsers import Parsed, parse
from threadkeep.parsers.clutter import HIDDEN, clutter_in
from threadkeep.parsers.formats import identity, parser_for, refusal
from threadkeep.scope import check_id
from threadkeep.values import clean_text

# A file written this recently could change again without its times changing.
_SETTLED_NANOSECONDS = 2_000_000_000
_UNSETTLED = "unsettled"
_MEDIA = """png jpg jpeg tif tiff bmp gif webp svg ico icns avif heic psd ttf otf woff woff2 eot
    mp3 wav ogg flac m4a mp4 m4v mov avi mkv webm"""


class Source(Struct, frozen=True):
    """A file, and the id of its document."""

    path: str
    name: str


def locate(path: str | os.PathLike[str]) -> Path:
    """The one spelling of a path: absolute, with no links and no `..`."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise InvalidInputError(
            f"Expected the path of a file or a folder, not {path!r:.40}. "
            "For content, use add_text() or add_bytes()."
        )
    try:
        return Path(path).expanduser().resolve(strict=True)
    except (OSError, ValueError, RuntimeError) as error:
        raise unreadable(os.fspath(path)[:300], error) from error


def path_of(uri: str) -> Path:
    """The file that a `file:` URI names."""
    path = os.fsdecode(unquote_to_bytes(urlsplit(uri).path))
    return Path(path[1:] if re.match("/[A-Za-z]:/", path) and os.name == "nt" else path)


def exists(path: Path) -> bool:
    """Whether a file is there. One that cannot be looked at may be."""
    try:
        return stat.S_ISREG(path.stat().st_mode)
    except (OSError, ValueError) as error:
        return isinstance(error, PermissionError)


def unreadable(path: str, error: Exception) -> DocumentError:
    cause = "not_found" if isinstance(error, FileNotFoundError) else "unreadable"
    return refusal(path, f"{getattr(error, 'strerror', None) or error}.", cause)


def name_of(path: str, prefix: str = "") -> str:
    """The id for a path. One that cannot be an id is shortened, and told apart by its hash."""
    name = prefix + path.replace(os.sep, "/")
    try:
        return check_id(name, "document id")
    except InvalidInputError:
        data = os.fsencode(name)
        start = data[: limits.ID_BYTES - 33].decode(errors="ignore")
        return f"{start}#{sha256(data).hexdigest()[:32]}"


def walk(root: Path, prefix: str) -> Iterator[Source | IngestFailure]:
    """The files under `root` that are no clutter, each once, with ids that start with `prefix`."""
    skip = len(os.path.join(root, ""))  # noqa: PTH118
    folders, linked = [str(root)], set[Path]()
    while folders:
        folder = folders.pop()
        try:
            with os.scandir(folder) as entries:
                listed = sorted(entries, key=lambda entry: entry.name)
                skipped = clutter_in({entry.name for entry in listed})
                for entry in listed:
                    if entry.name in skipped:
                        continue
                    if entry.is_symlink():
                        target = Path(os.path.realpath(entry.path))
                        if not target.is_relative_to(root):
                            error = refusal(entry.path, "it links out of the folder.", "outside")
                            yield failure(entry.path, error)
                            continue
                        # The walk reaches a visible target by itself. Mounted volumes keep their
                        # files in a hidden folder, and show only links to them.
                        hidden = any(p.startswith(HIDDEN) for p in target.relative_to(root).parts)
                        if target in linked or (target.exists() and not hidden):
                            continue
                        linked.add(target)
                    if os.path.isdir(entry):  # noqa: PTH112
                        folders.append(entry.path)
                    else:
                        yield Source(entry.path, name_of(entry.path[skip:], prefix))
        except OSError as error:
            yield failure(folder, unreadable(folder, error))


def readable(root: Path) -> Iterator[Source]:
    """The files under `root` that there is a point in reading, named by their path within it."""
    for entry in walk(root, ""):
        if isinstance(entry, Source):
            with suppress(DocumentError):
                _check(entry.path)
                yield entry


def failure(path: str, error: InvalidInputError) -> IngestFailure:
    if not isinstance(error, DocumentError):
        error = refusal(path, str(error), "too_large")
    return IngestFailure(os.fsencode(path).decode(errors="replace"), error.cause, str(error))


def is_textless(failure: IngestFailure) -> bool:
    """Whether a file that gave no text is a picture, a font or a recording, which may have none."""
    is_media = PurePath(failure.path).suffix.lower()[1:] in _MEDIA.split()
    return is_media and failure.cause in ("no_text_layer", "unsupported")


def _check(path: str) -> os.stat_result:
    parser_for(path)
    try:
        info = os.stat(path)  # noqa: PTH116
    except OSError as error:
        raise unreadable(path, error) from error
    if not stat.S_ISREG(info.st_mode):
        raise refusal(path, "it is not a regular file.", "unsupported")
    if info.st_size > limits.DOCUMENT_BYTES:
        problem = f"it is past the limit of {limits.DOCUMENT_BYTES:,} bytes."
        raise refusal(path, problem, "too_large")
    return info


def stamp_of(source: Source, options: Options) -> str:
    """What changes when the file does. It refuses a file that there is no point in reading."""
    info = _check(source.path)
    if time.time_ns() - max(info.st_mtime_ns, info.st_ctime_ns) < _SETTLED_NANOSECONDS:
        return _UNSETTLED
    place = os.fsencode(source.path)
    times = (info.st_mtime_ns, info.st_ctime_ns)
    return options.fingerprint(place, info.st_size, times, identity(parser_for(source.path)))


def same_stamp(stamp: str, stored: str | None) -> bool:
    return stamp == stored != _UNSETTLED


def file_draft(source: Source, options: Options, stamp: str, password: str | None) -> Draft:
    path = Path(source.path)
    try:
        data = path.read_bytes()
    except OSError as error:
        raise unreadable(source.path, error) from error
    if options.source_uri is None:
        options = msgspec.structs.replace(options, source_uri=path.as_uri())
    draft = bytes_draft(data, source.path, source.name, options, password)
    draft.stamp = stamp
    return draft


def bytes_draft(
    data: bytes, filename: str, name: str, options: Options, password: str | None
) -> Draft:
    def read() -> Parsed:
        return parse(data, filename, password=password)

    shown = clean_text(PurePath(filename).name)
    kind = os.fsencode(PurePath(filename).suffix.lower())
    source = (sha256(data).digest(), kind, identity(parser_for(filename)))
    return Draft(name, options, options.fingerprint(*source), read, len(data), shown, source)
