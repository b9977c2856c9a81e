"""Plain text, in whatever encoding it was saved."""

from threadkeep.errors import DocumentError
from threadkeep.parsing.parsed import Parsed


def decode(data: bytes) -> str:
    """The text of a file, with `\\n` for every kind of line end."""
    import chardet

    encoding = chardet.detect(data, max_bytes=len(data) or 1, prefer_superset=True)["encoding"]
    if encoding is None:
        raise DocumentError("it holds binary data, not text.", "corrupt")
    return data.decode(encoding, "replace").replace("\r\n", "\n").replace("\r", "\n")


def parse_text(data: bytes) -> Parsed:
    return Parsed(decode(data).strip(), headings=())
