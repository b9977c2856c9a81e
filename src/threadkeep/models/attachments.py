"""Decides how a file reaches a model: as it is, as text, or as a note that it could not."""

from msgspec.structs import replace

from threadkeep.messages import File, Text
from threadkeep.models.dialects import Dialect

_SPELLINGS = {"image/jpg": "image/jpeg", "audio/x-wav": "audio/wav", "audio/mp3": "audio/mpeg"}
_TEXT_ENDINGS = ("json", "xml", "yaml", "toml", "javascript", "/sql", "/x-sh")


def kind_of(file: File) -> str:
    """Its MIME type, as providers spell it."""
    kind = file.mime_type.partition(";")[0].strip().lower()
    return _SPELLINGS.get(kind, kind)


def is_text(kind: str) -> bool:
    """Whether the bytes of such a file are sent as text."""
    return kind.startswith("text/") or kind.endswith(_TEXT_ENDINGS)


def attach(file: File, dialect: Dialect, beside: list[File]) -> File | Text:
    """What to send for `file`, in a turn that already holds the files `beside`."""
    kind = kind_of(file)
    if file.data == b"":
        return note(file, "it is empty")
    if file.data and is_text(kind):
        import chardet

        encoding = chardet.detect(file.data, max_bytes=len(file.data))["encoding"]
        text = file.data.decode(encoding or "utf-8", errors="replace")
        return Text(f"[Attached file {_label(file)}]\n{text}\n[End of the file]")
    if kind not in dialect.file_types:
        return note(file, "this model cannot read its type")
    if file.url is not None and not (
        kind in dialect.url_types and file.url.startswith(dialect.url_schemes)
    ):
        return note(file, "this provider does not fetch such addresses")
    image = kind.startswith("image/")
    if len(file.data or b"") > (dialect.image_bytes if image else dialect.file_bytes):
        return note(file, "it is too large for this provider")
    alike = sum(other.mime_type.startswith("image/") == image for other in beside)
    if alike >= (dialect.images_per_turn if image else dialect.documents_per_turn):
        return note(file, "this provider takes no more files in one message")
    return replace(file, mime_type=kind)


def note(file: File, reason: str) -> Text:
    """Tells the model of a file that it will not see, so that it can say so."""
    return Text(f"[The attached file {_label(file)} is not shown: {reason}.]")


def _label(file: File) -> str:
    name = " ".join(filter(None, (file.name, file.url)))
    return " ".join(f"{name[:2000]} ({file.mime_type})".split())
