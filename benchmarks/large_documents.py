"""Checks that time and memory grow in line with a file: at a usual size, and at ten times that.

Each file is generated, then added to a new SQLite store with no embedder, in a process of its own.
Time is the processor's. Memory is the rise of the process's peak over that after a tiny file of the
same type. A ratio above 15 is a non-zero exit.
"""

import json
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.harness import arguments, publish
from tests.support import documents
from threadkeep import Store

HEADER = ["Order", "Customer", "Town", "Product", "Quantity", "Price", "Discount", "Status"]
MOST = 15


def rows(count):
    yield HEADER
    for n in range(count):
        yield [f"A-{n}", f"Firm {n % 977}", "Bath", f"Part {n % 61}", n % 9, n / 8, 0.1, "sent"]


def paragraphs(page):
    clause = "The supplier shall deliver lot {} within {} days of the order, carriage paid. "
    return ["".join(clause.format(page, k + j) for j in range(4)) for k in range(8)]


def marked_up(count, heading, paragraph):
    """The text of each page, in a format that gives these two templates."""
    for n in range(count):
        yield heading.format(f"Section {n}") + "".join(map(paragraph.format, paragraphs(n)))


def records(count):
    header, *body = rows(count)
    return json.dumps([dict(zip(header, row, strict=True)) for row in body]).encode()


def slides(count):
    parts = ((f"Section {n}", paragraphs(n)[0], f"Say {n}.") for n in range(count))
    return documents.pptx(*parts)


def odt(count):
    heading = '<text:h text:outline-level="1">{}</text:h>'
    return documents.odt("".join(marked_up(count, heading, "<text:p>{}</text:p>")))


def rtf(count):
    body = "".join(marked_up(count, r"\b {}\b0\par ", r"{}\par "))
    return rf"{{\rtf1\ansi {body}}}".encode()


def pages(count):
    for n in range(count):
        yield documents.paragraph(f"Section {n}", "Heading1")
        yield from map(documents.paragraph, paragraphs(n))
        yield documents.table(*[[documents.cell(documents.paragraph(f"Lot {n}"))] * 3] * 4)


FILES = {
    "xlsx": ("rows", 10_000, lambda n: documents.xlsx({"Orders": rows(n)})),
    "csv": ("rows", 10_000, lambda n: "\n".join(",".join(map(str, r)) for r in rows(n)).encode()),
    "json": ("records", 2_000, records),
    "docx": ("pages", 200, lambda n: documents.docx(*pages(n))),
    "odt": ("pages", 200, odt),
    "rtf": ("pages", 200, rtf),
    "epub": ("pages", 200, lambda n: documents.epub(*marked_up(n, "<h1>{}</h1>", "<p>{}</p>"))),
    "pptx": ("slides", 100, slides),
}


def write(kind, count, folder):
    for name, size in (("tiny", 5), ("file", count)):
        Path(folder, f"{name}.{kind}").write_bytes(FILES[kind][2](size))


def add(kind, folder):
    def peak():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    with Store(Path(folder, "store.db"), embedder=None) as store:
        store.knowledge.add(Path(folder, f"tiny.{kind}"))
        started, before = time.process_time(), peak()
        assert store.knowledge.add(Path(folder, f"file.{kind}")).added == 1
        return time.process_time() - started, peak() - before


def measure(kind, count):
    fresh = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, fresh:
        fresh.submit(write, kind, count, folder).result()
        return fresh.submit(add, kind, folder).result()


def main():
    shrink, table = 5 if arguments(__doc__).parse_args().quick else 1, []
    for kind, (unit, usual, _) in FILES.items():
        count = usual // shrink
        (seconds, mb), (more_seconds, more_mb) = measure(kind, count), measure(kind, 10 * count)
        times, memory = (seconds, more_seconds, more_seconds / seconds), (mb, more_mb)
        table.append([f"{kind.upper()}, {count:,} {unit}", *times, *memory, more_mb / max(mb, 8)])
    columns = ["Seconds", "At 10x", "Ratio", "MB", "At 10x", "Ratio"]
    publish("large-documents", ["File", *columns], table)
    if steep := [row[0] for row in table if max(row[3], row[6]) > MOST]:
        raise SystemExit(f"Grows faster than the file: {steep}")


if __name__ == "__main__":
    main()
