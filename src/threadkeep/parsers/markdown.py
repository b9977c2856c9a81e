"""Markdown: its front matter and its headings."""

import re
from collections.abc import Iterator
from datetime import date, time
from functools import cache
from typing import Any

from threadkeep import limits
from threadkeep.parsers.parsed import Heading, Parsed
from threadkeep.parsers.text import decode, tidy
from threadkeep.values import Json, clean_json

_FRONT_MATTER = re.compile(
    r"(?P<fence>---|\+\+\+)[ \t]*\n(?P<fields>.*?)^(?:(?P=fence)|\.\.\.)[ \t]*$",
    re.DOTALL | re.MULTILINE,
)
# Each alias can multiply the size of what it is in.
_MOST_ALIASES = 12
_EXACT_SCALARS = {
    "bool": r"(?!NO$|ON$)(?i:true|false|yes|no|on|off)$",
    "int": r"[-+]?(?:0|[1-9][0-9_]*|0x[0-9a-fA-F]+)$",
}
_VERSION = re.compile(r"(?im)^([\w-]*(?:version|release): +)(\d+\.\d+0) *$")

LONGEST_TITLE = 300
"""A longer line is a paragraph, whatever its markup says."""

_BLOCK = re.compile(
    r"^ {0,3}(?:(?P<fence>`{3,}+(?![^\n]*`)|~{3,}+)(?P<info>[^\n]*)"
    rf"|(?P<hashes>#{{1,6}})[ \t](?P<title>[^\n]{{1,{LONGEST_TITLE}}})$"
    r"|(?P<underline>=++|--++)[ \t\r]*+$)",
    re.MULTILINE,
)
_NOT_A_TITLE = re.compile(r"\s*$|    |\s*(?:[>|<]|[-*+] |\d+[.)] |[-=*_]+\s*$)")
_CLOSING = re.compile(r"(?:^|\s)(?:#+|\{#[^{}]*\})$")


def parse_markdown(data: bytes) -> Parsed:
    """Front matter becomes metadata. If it cannot be read as such, it stays in the text."""
    text = tidy(decode(data))
    match = _FRONT_MATTER.match(text, 0, limits.FRONT_MATTER_CHARACTERS)
    if match and (fields := _read_fields(match["fence"], match["fields"])) is not None:
        return Parsed(text[match.end() :].strip(), fields)
    return Parsed(text)


def headings_of(document: Parsed) -> Iterator[Heading]:
    return find_headings(document.text) if document.headings is None else iter(document.headings)


def find_headings(text: str) -> Iterator[Heading]:
    """The `# ATX` and underlined headings that lie outside code blocks."""
    fence, taken = "", 0
    for match in _BLOCK.finditer(text):
        if fence:
            if (match["fence"] or "").startswith(fence) and not match["info"].strip():
                fence = ""
        elif match["fence"]:
            fence = match["fence"]
        elif match["hashes"]:
            if title := _CLOSING.sub("", match["title"].strip()).strip():
                yield Heading(match.start(), match.end(), len(match["hashes"]), title)
        elif match.start() > taken:
            start = text.rfind("\n", 0, match.start() - 1) + 1
            line = text[start : match.start() - 1]
            if start >= taken and len(line) <= LONGEST_TITLE and not _NOT_A_TITLE.match(line):
                level = 1 if match["underline"][0] == "=" else 2
                yield Heading(start, match.end(), level, line.strip())
        taken = match.end()


def _read_fields(fence: str, source: str) -> dict[str, Json] | None:
    import tomllib

    try:
        fields = tomllib.loads(source) if fence == "+++" else _load_yaml(source)
        return dict(clean_json(_plain(fields), "Front matter")) if type(fields) is dict else None
    except (ValueError, RecursionError):
        return None


def _load_yaml(source: str) -> object:
    import yaml

    loader, source = _yaml_loader(), _VERSION.sub(r'\1"\2"', source)
    depth = aliases = 0
    try:
        for event in yaml.parse(source, loader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            aliases += isinstance(event, yaml.AliasEvent)
            if depth > limits.JSON_DEPTH or aliases > _MOST_ALIASES:
                return None
        return yaml.load(source, loader) if source.strip() else {}
    except (yaml.YAMLError, LookupError, AttributeError):  # The last two: a tag on a wrong value.
        return None


@cache
def _yaml_loader() -> Any:
    """A safe loader to which `01234`, `12:30` and `NO` are text."""
    import yaml

    base = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    exact = {f"tag:yaml.org,2002:{kind}": re.compile(form) for kind, form in _EXACT_SCALARS.items()}
    resolvers = {
        first: [(tag, exact.get(tag, form)) for tag, form in forms]
        for first, forms in base.yaml_implicit_resolvers.items()
    }
    return type("Loader", (base,), {"yaml_implicit_resolvers": resolvers})


def _plain(value: object) -> object:
    """`value` with its dates, and its keys of any type, as strings."""
    if isinstance(value, dict):
        return {str(_plain(key)): _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.isoformat() if isinstance(value, date | time) else value
