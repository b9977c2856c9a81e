"""Everything that the command prints. Stored text stays text: no escape or markup gets through."""

import logging
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, TypeVar

import msgspec

from threadkeep.hits import Hit
from threadkeep.knowledge import IngestProgress

T = TypeVar("T")

# Controls but for tab and newline, and the marks that reorder the text around them.
_UNSAFE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_CELL_CHARACTERS = 200
# Laying out a table costs about a millisecond a row.
_TABLE_ROWS = 200


def safe(text: str) -> str:
    """Spell out the characters that a terminal would act on, as JSON would."""
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text.replace("\r\n", "\n"))


def say(text: object = "", end: str = "\n") -> None:
    print(safe(str(text)), end=end, flush=True)


def warn(text: object) -> None:
    print(safe(str(text)), file=sys.stderr, flush=True)


def compact(value: object) -> str:
    """JSON on one line."""
    return msgspec.json.encode(value).decode()


def print_json(value: object) -> None:
    data = msgspec.json.encode(value, enc_hook=_plain)
    say(msgspec.json.format(data).decode())


def _plain(value: object) -> object:
    return list(value) if isinstance(value, list) else str(value)


def table(items: Sequence[T], columns: Mapping[str, Callable[[T], object]]) -> None:
    """A table on a terminal. Piped or very long, it is one line a row, with tabs."""
    rows = [[_cell(column(item)) for column in columns.values()] for item in items]
    if not rows:
        warn("Nothing found.")
    elif sys.stdout.isatty() and len(rows) <= _TABLE_ROWS:
        _draw(columns, rows)
    else:
        say("\n".join("\t".join(row) for row in [list(columns), *rows]))


def _draw(header: Iterable[str], rows: list[list[str]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    grid = Table(*(Column(name, overflow="fold") for name in header), box=box.SIMPLE_HEAD)
    for row in rows:
        grid.add_row(*map(Text, row))
    Console().print(grid)


def _cell(value: object) -> str:
    match value:
        case None | False:
            return ""
        case True:
            return "yes"
        case datetime():
            return f"{value:%Y-%m-%d %H:%M}Z"
        case float():
            return f"{value:.2f}"
    return safe(re.sub(r"[\t\r\n]+", " ", str(value)))


def brief(text: str) -> str:
    return text if len(text) <= _CELL_CHARACTERS else text[: _CELL_CHARACTERS - 1] + "…"


def hit_columns(explain: bool) -> dict[str, Callable[[Hit], object]]:
    columns: dict[str, Callable[[Hit], object]] = {
        "Score": lambda hit: hit.score,
        "Source": lambda hit: hit.source,
        "Text": lambda hit: brief(hit.text),
    }
    if explain:
        columns["Signals"] = lambda hit: ", ".join(
            f"{name} {value:.2f}" for name, value in (hit.explanation or {}).items()
        )
    return columns


@contextmanager
def progress(label: str) -> Iterator[Callable[..., None]]:
    """Give a function of (done, total) that moves a bar, if someone is watching."""
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total, text=label: bar.update(
            task, completed=done, total=total, description=text
        )


@contextmanager
def ingest_progress() -> Iterator[Callable[[IngestProgress], None]]:
    with progress("Reading") as move:
        yield lambda step: move(step.done, step.total, step.stage.capitalize())


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        cause = f" ({record.exc_info[1]!r})" if record.exc_info else ""
        warn(f"warning: {record.getMessage()}{cause}")


def set_up() -> None:
    """Print the library's warnings safely, and any text whatever the terminal's encoding."""
    logging.getLogger("threadkeep").handlers = [_Warnings()]
    streams: tuple[Any, ...] = (sys.stdout, sys.stderr)
    for stream in streams:
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
