"""Chooses the parser for a file, and makes each of its failures an error that names the file."""

import re
from collections.abc import Callable
from pathlib import PurePath
from typing import TypeAlias

from threadkeep import limits
from threadkeep.aio import resolve
from threadkeep.errors import DocumentError, InvalidInputError, MissingExtraError
from threadkeep.parsers.docx import parse_docx
from threadkeep.parsers.markdown import parse_markdown
from threadkeep.parsers.parsed import Parsed, check_limit
from threadkeep.parsers.pdf import parse_pdf
from threadkeep.parsers.text import decode, parse_text
from threadkeep.values import clean_json, clean_text

Parser: TypeAlias = Callable[[bytes], object]
"""Takes a file's bytes, and returns Markdown or a `Parsed`. It may be async."""

_EXTENSION = re.compile(r"\.?[^./\\\s]+")


def _parse_html(data: bytes) -> Parsed:
    from threadkeep.parsers.html import parse_html

    return parse_html(decode(data))


_parsers: dict[str, Parser] = {
    **dict.fromkeys((".txt", ".text", ".rst"), parse_text),
    **dict.fromkeys((".md", ".markdown", ".mdx"), parse_markdown),
    **dict.fromkeys((".html", ".htm", ".xhtml"), _parse_html),
    ".docx": parse_docx,
    ".pdf": parse_pdf,
}


def register_parser(extension: str, parser: Parser) -> None:
    """Read files with this extension, such as ".csv", through `parser`, in this whole process.

    It takes the file's bytes and returns Markdown or a `Parsed`. It may replace a built-in one.
    """
    if not isinstance(extension, str) or not _EXTENSION.fullmatch(extension):
        raise InvalidInputError(f"{extension!r} is not a file extension. Write one like '.csv'.")
    if not callable(parser):
        raise InvalidInputError(f"A parser must be a function, not {type(parser).__name__}.")
    _parsers["." + extension.removeprefix(".").lower()] = parser


def parser_for(name: str) -> Parser:
    """The parser for a file of this name."""
    extension = PurePath(name).suffix.lower()
    if extension not in _parsers:
        kind = f"the type {extension!r} is" if extension else "a name with no extension is"
        raise refusal(
            name,
            f"{kind} unsupported. Use {', '.join(_parsers)}, or call register_parser().",
            "unsupported",
        )
    return _parsers[extension]


def parse(data: bytes, name: str, *, password: str | None = None) -> Parsed:
    """Read a file's bytes as the extension of `name` says, or raise a `DocumentError`."""
    parser = parser_for(name)
    try:
        check_limit(len(data), limits.DOCUMENT_BYTES, "bytes")
        parsed = _checked(parse_pdf(data, password) if parser is parse_pdf else parser(data))
        check_limit(len(parsed.text), limits.DOCUMENT_CHARACTERS, "characters")
    except DocumentError as error:
        raise refusal(name, str(error), error.cause) from error
    except MissingExtraError:
        raise
    except Exception as error:  # Parsers raise whatever a damaged file makes them trip over.
        problem = f"it is corrupt, or not of the type that its name says ({error!r:.200})."
        raise refusal(name, problem, "corrupt") from error
    return parsed


def refusal(name: str, problem: str, cause: str) -> DocumentError:
    """The error for a file that cannot be read."""
    return DocumentError(f"Cannot read {name!r}: {problem}", cause)


def _checked(result: object) -> Parsed:
    parsed = resolve(result)
    if isinstance(parsed, str):
        parsed = Parsed(parsed)
    if not isinstance(parsed, Parsed):
        raise DocumentError(
            f"its parser returned {type(parsed).__name__}, not a string or a Parsed.", "unreadable"
        )
    size, headings = len(parsed.text), parsed.headings
    spans = [offset for heading in headings or () for offset in (heading.start, heading.end)]
    for offsets in ([0, *parsed.pages, size], [0, *spans, size]):
        if offsets != sorted(offsets):
            raise DocumentError(
                "its parser gave offsets that are out of order or outside the text.", "unreadable"
            )
    metadata = clean_json(dict(parsed.metadata), "The metadata")
    return Parsed(clean_text(parsed.text), metadata, parsed.pages, headings, parsed.warnings)
