"""Zip files and e-mails: each is one document, made of the files that it holds."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, TypeAlias

from threadkeep import limits
from threadkeep.errors import DocumentError, MissingExtraError
from threadkeep.parsers.archives import open_archive, reading
from threadkeep.parsers.clutter import clutter_among
from threadkeep.parsers.joining import Joiner
from threadkeep.parsers.parsed import Parsed, check_limit
from threadkeep.parsers.text import decode, tidy
from threadkeep.threads import current_cancellation
from threadkeep.values import Json

if TYPE_CHECKING:
    from email.message import MIMEPart
    from zipfile import ZipFile, ZipInfo

Read: TypeAlias = Callable[[bytes, str], Parsed]
"""Reads the bytes of a file of that name."""

_File: TypeAlias = tuple[str, bytes, str | None]
"""A name, the bytes, and the charset that is declared for them."""

_HEADERS = ("From", "To", "Cc", "Date", "Subject")
_UTF8_NAME = 1 << 11
_PAST_A_LIMIT = ("too_large", "too_many_pages", "too_deep")


def parse_zip(data: bytes, read: Read) -> Parsed:
    with open_archive(data) as archive:
        members = {_name_of(m): m for m in archive.infolist() if not m.is_dir()}
        names = sorted(members.keys() - clutter_among(members))
        check_limit(len(names), limits.DOCUMENT_FILES, "files")
        joiner = Joiner()
        files = ((name, _unpack(archive, members[name]), None) for name in names)
        errors = _add_files(joiner, files, read)
    parsed = joiner.whole()
    if errors and not parsed.text:
        raise DocumentError(f"none of its files can be read. {errors[0]}", errors[0].cause)
    return parsed


def _name_of(member: "ZipInfo") -> str:
    name = member.filename
    if not member.flag_bits & _UTF8_NAME:  # macOS writes UTF-8 without saying so.
        with suppress(UnicodeError):
            name = unicodedata.normalize("NFC", name.encode("cp437").decode())
    return name.replace("\\", "/")


def _unpack(archive: "ZipFile", member: "ZipInfo") -> bytes:
    password = reading.get().password
    try:
        return archive.read(member, password.encode() if password else None)
    except RuntimeError:
        if not member.flag_bits & 1:
            raise
        problem = "its password is missing or wrong, or it is locked with AES."
        raise DocumentError(problem, "password_required") from None


def parse_email(data: bytes, read: Read) -> Parsed:
    import email
    import email.policy

    # Some editors put a byte order mark first, which would turn every header into text.
    source = data.removeprefix(b"\xef\xbb\xbf").lstrip()
    check_limit(source.lower().count(b"\ncontent-type:"), limits.DOCUMENT_FILES, "files")
    message = email.message_from_bytes(source, policy=email.policy.default)
    if not message.keys():
        raise DocumentError("it is no e-mail: it does not start with headers.", "corrupt")
    headers = {name: tidy(str(message[name])) for name in _HEADERS if message[name]}
    bodies = ["\n".join(f"{name}: {value}" for name, value in headers.items())]
    attachments: list[_File] = []
    for part in _leaves(message):
        kind, name = part.get_content_type(), part.get_filename()
        if kind == "message/rfc822":
            name = (name or "forwarded").removesuffix(".eml")  # It is often named by its subject.
            attachments.append((f"{name}.eml", part.get_content().as_bytes(), None))
        elif kind in ("text/plain", "text/html") and not name:
            bodies.append(_body(part))
        elif part.is_attachment() or not kind.startswith("image/"):  # Not its logos.
            content = part.get_payload(decode=True)
            content = content if isinstance(content, bytes) else b""
            attachments.append((name or _name_for(kind), content, part.get_content_charset()))
    joiner = Joiner()
    joiner.add(Parsed(tidy("\n\n".join(bodies)), headings=()))
    _add_files(joiner, attachments, read)
    metadata: dict[str, Json] = {
        "title" if name == "Subject" else name.lower(): value for name, value in headers.items()
    }
    if sent := getattr(message["Date"], "datetime", None):
        metadata["date"] = sent.isoformat()  # A filter's ranges can compare this form.
    return joiner.whole(metadata)


def _name_for(kind: str) -> str:
    import mimetypes

    extension = ".ics" if kind == "text/calendar" else mimetypes.guess_extension(kind)
    return f"unnamed{extension or ''}"


def _leaves(part: "MIMEPart") -> Iterator["MIMEPart"]:
    """The parts that a mail program shows. Of alternatives, that is the last that it can."""
    if part.get_content_maintype() != "multipart":
        yield part
        return
    children = list(part.iter_parts())
    if part.get_content_subtype() == "alternative":
        shown = [c for c in children if c.is_multipart() or c.get_content_subtype() == "html"]
        invitations = [c for c in children[1:] if c.get_content_type() == "text/calendar"]
        children = (shown[-1:] or children[:1]) + invitations
    for child in children:
        yield from _leaves(child)


def _body(part: "MIMEPart") -> str:
    from threadkeep.parsers.html import html_to_markdown

    content = part.get_payload(decode=True)
    assert isinstance(content, bytes)
    text = decode(content, part.get_content_charset(), is_body=True)
    return html_to_markdown(text).text if part.get_content_subtype() == "html" else text


def _add_files(joiner: Joiner, files: Iterable[_File], read: Read) -> list[DocumentError]:
    """Add the files that can be read. Each other one gives a warning, and its error is returned."""
    totals, errors = reading.get(), []
    totals.depth += 1
    try:
        for name, data, charset in files:
            totals.charset = charset
            current_cancellation().check()
            totals.files += 1
            check_limit(totals.depth, limits.DOCUMENT_ARCHIVE_DEPTH, "nested archives", "too_deep")
            check_limit(totals.files, limits.DOCUMENT_FILES, "files")
            try:
                joiner.add(read(data, name), file=name)
            except MissingExtraError as error:
                errors.append(DocumentError(f"Cannot read {name!r}: {error}", "missing_extra"))
            except DocumentError as error:
                if error.cause in _PAST_A_LIMIT:
                    raise
                errors.append(error)
    finally:
        totals.depth -= 1
        totals.charset = None
    joiner.warnings += map(str, errors)
    return errors
