"""Plain text, in whatever encoding it was saved."""

import re

from threadkeep.errors import DocumentError
from threadkeep.parsers.parsed import Parsed

_COLOUR_CODE = r"\x1b\[[0-9;]{0,32}m"


def decode(data: bytes) -> str:
    """The text of a file, with `\\n` for every kind of line end."""
    import chardet

    data = re.sub(_COLOUR_CODE.encode(), b"", data)  # They would pass for binary data.
    encoding = chardet.detect(data, max_bytes=len(data) or 1, prefer_superset=True)["encoding"]
    if encoding is None:
        raise DocumentError("it holds binary data, not text.", "corrupt")
    return data.decode(encoding, "replace").replace("\r\n", "\n").replace("\r", "\n")


def tidy(text: str) -> str:
    """`text` without the differences that nobody sees, so that they make no new version."""
    lines = re.sub(_COLOUR_CODE, "", text).replace("\xa0", " ").replace("\0", "").split("\n")
    return "\n".join(map(str.rstrip, lines)).strip()


def parse_text(data: bytes) -> Parsed:
    return Parsed(tidy(decode(data)), headings=())
