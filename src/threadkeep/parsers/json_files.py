"""JSON, JSON Lines and Jupyter notebooks."""

import re
from contextlib import suppress

import msgspec

from threadkeep import limits
from threadkeep.errors import DocumentError
from threadkeep.parsers.parsed import Parsed, check_limit
from threadkeep.parsers.text import decode, tidy, with_line_numbers
from threadkeep.values import Json, clean_text

_STRING = re.compile(r'"(?:[^"\\\n]++|\\.)*+"?')
_ESCAPED = re.compile(r"\\[u/]")
_LONG_LINE = 1_000
_EMBEDDED_FILE = re.compile(r"data:[\w/+.-]+;base64,[A-Za-z0-9+/=]+")
# The plain form blurs a data frame's columns, and draws a formula over several lines.
_BEST_FORMS = ("text/markdown", "text/html", "text/latex", "application/json", "text/plain")
_PLACEHOLDER = re.compile(r"<(?:[\w.]+(?: object)?(?: at 0x\w+)?|Figure size [^<>]*)>")


def parse_json(data: bytes) -> Parsed:
    """The file keeps its lines, so that hits can cite them. One long line is laid out."""
    text = _STRING.sub(_unescaped, source) if _ESCAPED.search(source := decode(data)) else source
    if len(text) > _LONG_LINE and "\n" not in text.strip():
        _check_depth(text)
        with suppress(msgspec.DecodeError):
            return Parsed(tidy(msgspec.json.format(text, indent=1)), headings=())
    return with_line_numbers(text)


def _unescaped(match: re.Match[str]) -> str:
    r"""A string with "é" for "\u00e9", which no search would find."""
    if _ESCAPED.search(match[0]):
        with suppress(msgspec.DecodeError):
            return msgspec.json.encode(msgspec.json.decode(match[0])).decode()
    return match[0]


def _check_depth(text: str) -> None:
    """Laying out multiplies a file's size by its depth."""
    depth = 0
    for bracket in re.sub(r"[^\[\]{}]+", "", _STRING.sub("", text)):
        depth += 1 if bracket in "[{" else -1
        check_limit(depth, limits.DOCUMENT_NESTING, "levels of nesting", "too_deep")


def parse_notebook(data: bytes) -> Parsed:
    import json

    notebook = json.loads(decode(data))
    if "cells" not in notebook:
        problem = "it is no notebook of format 4. Open it in Jupyter, and save it."
        raise DocumentError(problem, "unsupported")
    language = notebook.get("metadata", {}).get("language_info", {}).get("name", "")
    blocks = []
    for cell in notebook["cells"]:
        source = "".join(cell.get("source", ""))
        if cell["cell_type"] == "markdown":
            blocks.append(_EMBEDDED_FILE.sub("", source))
        else:
            blocks += [_fenced(source, language), *map(_output, cell.get("outputs", ()))]
    return Parsed(tidy(clean_text("\n\n".join(filter(None, map(tidy, blocks))))))


def _output(output: dict[str, Json]) -> str:
    if output["output_type"] == "error":
        return _fenced(f"{output['ename']}: {output['evalue']}", "output")
    forms = output.get("data") or {"text/plain": output.get("text", "")}
    if len(forms) > 1 and _PLACEHOLDER.fullmatch("".join(forms.get("text/plain", "")).strip()):
        del forms["text/plain"]
    kinds = dict.fromkeys(kind for kind in (*_BEST_FORMS, *forms) if kind in forms)
    return next(filter(str.strip, (_form(kind, forms[kind]) for kind in kinds)), "")


def _form(kind: str, content: Json) -> str:
    """One form of an output as Markdown. Pictures, scripts and a viewer's own data give none."""
    import json

    if "/vnd." in kind or "javascript" in kind:
        return ""
    if kind.endswith(("/json", "+json")):
        return _fenced(_EMBEDDED_FILE.sub("", json.dumps(content, ensure_ascii=False)), "json")
    if kind == "text/html":
        from threadkeep.parsers.html import html_to_markdown

        return html_to_markdown("".join(content)).text
    if kind in ("text/markdown", "text/latex"):
        return _EMBEDDED_FILE.sub("", "".join(content))
    return _fenced("".join(content), "output") if kind.startswith("text/") else ""


def _fenced(code: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", code))])
    return f"{fence}{language}\n{code.rstrip()}\n{fence}" if code.strip() else ""
