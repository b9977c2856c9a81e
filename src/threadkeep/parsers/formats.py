"""Chooses the parser for a file, and makes each of its failures an error that names the file."""

import re
from collections.abc import Callable
from pathlib import PurePath
from typing import TypeAlias

from msgspec.structs import replace

from threadkeep import limits
from threadkeep.aio import resolve
from threadkeep.arguments import checked
from threadkeep.errors import DocumentError, InvalidInputError, MissingExtraError
from threadkeep.parsers import containers, json_files, ocr, office, sheets, text
from threadkeep.parsers.archives import Reading, reading
from threadkeep.parsers.markdown import parse_markdown
from threadkeep.parsers.parsed import Parsed, check_limit
from threadkeep.parsers.pdf import parse_pdf
from threadkeep.values import clean_json, clean_text

Parser: TypeAlias = Callable[[bytes], object]
"""Takes a file's bytes, and returns Markdown or a `Parsed`. It may be async."""

EDITION = 2
"""Goes up when the built-in parsers give other text, so that stored files are read again."""

_EXTENSION = re.compile(r"\.?[^./\\\s]+")
_ROTATED_LOG = re.compile(r"(?<=\.log)\.[\d.-]+$")


def _parse_html(data: bytes) -> Parsed:
    from threadkeep.parsers.html import declared_charset, html_to_markdown

    source = text.decode(data, declared_charset(data))
    return html_to_markdown(source, xhtml="w3.org/1999/xhtml" in source[:2_000])


def _parse_epub(data: bytes) -> Parsed:
    from threadkeep.parsers.epub import parse_epub

    return parse_epub(data)


def _parse_zip(data: bytes) -> Parsed:
    return containers.parse_zip(data, _read)


def _parse_email(data: bytes) -> Parsed:
    return containers.parse_email(data, _read)


# Names with no dot are those of whole files.
_BUILT_IN: dict[Parser, str] = {
    text.parse_text: ".txt .text .adoc readme license licence notice authors",
    text.parse_rst: ".rst",
    text.parse_lines: """.log .yaml .yml .toml .ini .cfg .conf .properties .xml .tex .diff .patch
        .py .pyi .js .mjs .cjs .jsx .ts .tsx .vue .svelte .css .scss .less .java .kt .kts .scala
        .groovy .gradle .c .h .cc .cpp .cxx .hpp .cs .fs .vb .go .rs .swift .m .mm .dart .zig .rb
        .php .pl .lua .r .jl .ex .exs .erl .hs .ml .clj .sol .sh .bash .zsh .ps1 .bat .cmd .sql
        .graphql .proto .tf .hcl .cmake .mk makefile dockerfile jenkinsfile gemfile""",
    parse_markdown: ".md .markdown .mdx changelog",
    _parse_html: ".html .htm .xhtml",
    json_files.parse_json: ".json .jsonc .jsonl .ndjson",
    json_files.parse_notebook: ".ipynb",
    sheets.parse_csv: ".csv .tsv",
    sheets.parse_workbook: ".xlsx .xlsm .xls",
    office.parse_word: ".docx .docm",
    office.parse_slides: ".pptx .pptm .ppsx",
    office.parse_odt: ".odt",
    office.parse_rtf: ".rtf",
    parse_pdf: ".pdf",
    ocr.parse_image: ".png .jpg .jpeg .tif .tiff .bmp .gif .webp",
    _parse_epub: ".epub",
    _parse_email: ".eml",
    _parse_zip: ".zip",
}
_parsers = {kind: parser for parser, kinds in _BUILT_IN.items() for kind in kinds.split()}
_SAVE_AS = {".doc": ".docx", ".ppt": ".pptx", ".odp": ".pptx", ".ods": ".xlsx", ".msg": ".eml"}


@checked
def register_parser(extension: str, parser: Parser) -> None:
    """Read files with this extension, such as ".vcf", through `parser`, in this whole process.

    It takes the file's bytes and returns Markdown or a `Parsed`. It may replace a built-in one.
    """
    if not isinstance(extension, str) or not _EXTENSION.fullmatch(extension):
        raise InvalidInputError(f"{extension!r} is not a file extension. Write one like '.csv'.")
    if not callable(parser):
        raise InvalidInputError(f"A parser must be a function, not {type(parser).__name__}.")
    _parsers["." + extension.removeprefix(".").lower()] = parser


def parser_for(name: str) -> Parser:
    """The parser for a file of this name."""
    path = PurePath(_ROTATED_LOG.sub("", name.lower()))
    if parser := _parsers.get(path.suffix or path.name):
        return parser
    kind = f"the type {path.suffix!r} is" if path.suffix else "a name with no extension is"
    other = _SAVE_AS.get(path.suffix, "PDF, DOCX, XLSX, Markdown or text")
    raise refusal(name, f"{kind} unsupported. Save it as {other}.", "unsupported")


def identity(parser: Parser) -> str:
    """Tells parsers apart, so that a new or a better one makes files be read again."""
    name = f"{getattr(parser, '__module__', '')}.{getattr(parser, '__qualname__', '')}"
    return f"{name} {EDITION}" if name.startswith("threadkeep.") else name


def parse(data: bytes, name: str, *, password: str | None = None) -> Parsed:
    """Read a file's bytes as the extension of `name` says, or raise a `DocumentError`."""
    token = reading.set(Reading(password))
    try:
        return _read(data, name)
    finally:
        reading.reset(token)


def _read(data: bytes, name: str) -> Parsed:
    parser = parser_for(name)
    try:
        check_limit(len(data), limits.DOCUMENT_BYTES, "bytes")
        parsed = _checked(parser(data))
        check_limit(len(parsed.text), limits.DOCUMENT_CHARACTERS, "characters")
    except DocumentError as error:
        raise refusal(name, str(error), error.cause) from error
    except MissingExtraError:
        raise
    except RecursionError:
        raise refusal(name, "its nesting is too deep.", "too_deep") from None
    except Exception as error:  # Parsers raise whatever a damaged file makes them trip over.
        problem = f"it is corrupt, or not of the type that its name says ({error!r:.200})."
        raise refusal(name, problem if data else "it is empty.", "corrupt") from error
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
    parts = [offset for part in parsed.parts for offset in (part.start, part.end)]
    for offsets in ([0, *parsed.pages, size], [0, *spans, size], [0, *parts, size]):
        if offsets != sorted(offsets):
            raise DocumentError(
                "its parser gave offsets that are out of order or outside the text.", "unreadable"
            )
    metadata = clean_json(dict(parsed.metadata), "The metadata")
    return replace(parsed, text=clean_text(parsed.text), metadata=metadata)
