"""Plain text, reStructuredText, source code and logs, in whatever encoding they were saved."""

import re

from threadkeep.errors import DocumentError
from threadkeep.parsers.archives import reading
from threadkeep.parsers.parsed import DocumentPart, Heading, Parsed
from threadkeep.values import encoding_of

_COLOUR_CODE = r"\x1b\[[0-9;]{0,32}m"
_RST_TITLE = re.compile(
    r"(?:\A|(?<=\n\n))(?P<over>([!-/:-@\[-`{-~])\2{2,}+\n)?(?P<title>[^\n]{1,300})\n"
    r"(?P<under>[!-/:-@\[-`{-~])(?P=under){2,}+$",
    re.MULTILINE,
)


def decode(data: bytes, declared: str | None = None, *, is_body: bool = False) -> str:
    """The text of a file, with `\\n` for every kind of line end.

    An e-mail's body was labelled as it was written, so its label outranks a likeness to UTF-8.
    A Western label does not: mail programs write it by default.
    """
    data = re.sub(_COLOUR_CODE.encode(), b"", data)  # They would pass for binary data.
    if declared is None and (shared := reading.get(None)):
        declared = shared.charset
    encoding, sure = encoding_of(data)
    labelled = _codec_of(declared)
    outranks_unicode = is_body and labelled != "whatwg-windows-1252"
    # A file that is saved again as Unicode often keeps its old label.
    if labelled and (outranks_unicode or not str(encoding).startswith("utf")):
        encoding, sure = labelled, True
    if encoding is None:
        raise DocumentError("it holds binary data, not text.", "corrupt")
    if not sure and declared != "iso-8859-1":
        raise DocumentError(
            "it is not UTF-8, and has too few words beyond ASCII to show which encoding it is in. "
            'Save it as UTF-8, which in Excel is "CSV UTF-8".',
            "ambiguous_encoding",
        )
    return _with_newlines(data.decode(encoding if sure else "cp1252", "replace"))


def _codec_of(label: str | None) -> str | None:
    """The codec that browsers take a label for, such as GBK's for gb2312."""
    if label in (None, "us-ascii", "iso-8859-1", "utf-8"):  # These are often said of others.
        return None
    import turbohtml.detect  # It registers those codecs.

    try:
        name = turbohtml.parse(b"", encoding=label).encoding
    except (LookupError, ValueError):
        return None
    return None if name == "replacement" else f"whatwg-{name}"  # That one reads nothing.


def _with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def tidy(text: str) -> str:
    """`text` without the differences that nobody sees, so that they make no new version."""
    return _tidy_lines(text).strip()


def _tidy_lines(text: str) -> str:
    lines = re.sub(_COLOUR_CODE, "", text).replace("\xa0", " ").replace("\0", "").split("\n")
    return "\n".join(map(str.rstrip, lines))


def parse_text(data: bytes) -> Parsed:
    return Parsed(tidy(decode(data)), headings=())


def parse_rst(data: bytes) -> Parsed:
    """Each new way to underline a title starts a deeper level."""
    text, headings = tidy(decode(data)), []
    levels: dict[tuple[bool, str], int] = {}
    for match in _RST_TITLE.finditer(text):
        if match["over"] or not match["title"][0].isspace():
            level = levels.setdefault((bool(match["over"]), match["under"]), len(levels) + 1)
            headings.append(Heading(*match.span(), level, match["title"].strip()))
    return Parsed(text, headings=headings)


def parse_lines(data: bytes) -> Parsed:
    return with_line_numbers(decode(data))


def with_line_numbers(source: str) -> Parsed:
    """Text whose hits cite their lines."""
    lines = _tidy_lines(source).rstrip()
    text = lines.lstrip("\n")
    first = len(lines) - len(text) + 1
    numbers = range(first, first + text.count("\n") + 1)
    return Parsed(
        text, headings=(), parts=[DocumentPart(0, len(text), unit="lines", numbers=numbers)]
    )
