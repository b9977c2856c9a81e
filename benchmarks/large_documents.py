"""Checks that time and memory grow in line with a file: at a usual size, and at ten times that.

Each file is generated, then added to a new SQLite store with no embedder, in a process of its own.
Time is the processor's. Memory is the rise of the process's peak over that after a tiny file of the
same type. A ratio above 15 is a non-zero exit.
"""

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


def pages(count):
    for n in range(count):
        clause = "The supplier shall deliver lot {} within {} days of the order, carriage paid. "
        yield documents.paragraph(f"Section {n}", "Heading1")
        for k in range(8):
            yield documents.paragraph("".join(clause.format(n, k + j) for j in range(4)))
        yield documents.table(*[[documents.cell(documents.paragraph(f"Lot {n}"))] * 3] * 4)


FILES = {
    "xlsx": ("rows", 10_000, lambda n: documents.xlsx({"Orders": rows(n)})),
    "csv": ("rows", 10_000, lambda n: "\n".join(",".join(map(str, r)) for r in rows(n)).encode()),
    "docx": ("pages", 200, lambda n: documents.docx(*pages(n))),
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
