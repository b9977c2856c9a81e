"""Times ingestion beside its floor, and shows how it grows.

The files are seeded Markdown and HTML with headings, about five chunks each and no two alike.
The store is a SQLite file with full durability, unless --db names another.

- Overhead: `knowledge.add(folder)` with the local embedder, beside reading, parsing, cutting and
  embedding the same files with nothing stored. The two take turns, on a new folder each round.
- Memory: the peak of a new process that adds a folder, with the hashing embedder so that ten
  times the files stay quick. The same process then adds the unchanged folder again.
- PDF: one file of 50, 500 and 5,000 pages of 40 lines, with keywords only, so that no embedder
  hides the growth.
"""

import multiprocessing
import random
import resource
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.harness import arguments, publish, seconds
from tests.support.documents import pdf
from threadkeep import Store
from threadkeep.parsers import parse
from threadkeep.parsers.chunks import TokenLimit, cut

WORDS = """account agent alert backup billing browser cache certificate client cluster config
connection customer dashboard database deadline deploy disk domain email error export failure file
gateway index invoice job key latency limit login memory message network order outage password
payment plan policy pool queue quota refund region release replica report request retry role
schedule server session setting storage support team ticket timeout token traffic upgrade user
the a of to and in is for when with after before each every should must can will not""".split()  # noqa: SIM905


def sentence(rng):
    return " ".join(rng.choices(WORDS, k=rng.randint(8, 14))).capitalize() + "."


def make_folder(root, count):
    rng = random.Random(root.name)
    for number in range(count):
        sections = [
            (sentence(rng)[:30], " ".join(sentence(rng) for _ in range(rng.randint(3, 14))))
            for _ in range(5)
        ]
        html = number % 4 == 0
        form = "<h2>{}</h2><p>{}</p>" if html else "## {}\n\n{}\n\n"
        path = root / str(number // 100) / f"{number}.{'html' if html else 'md'}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(form.format(*section) for section in sections))
    return root


def parse_and_embed(folder, embedder):
    limit = TokenLimit(embedder.max_tokens, embedder.count_tokens)
    texts = [
        f"{chunk.context}\n\n{chunk.text}"
        for path in folder.rglob("*.*")
        for chunk in cut(parse(path.read_bytes(), path.name), None, limit)
    ]
    embedder.embed(texts)


def overhead(root, url, files, rounds):
    floor, whole = [], []
    with Store(url or root / "overhead.db", app=root.name) as store:
        embedder = store._resources.index.embedder
        store.knowledge.add(make_folder(root / "warm", 8))
        for number in range(rounds):
            folder = make_folder(root / f"round{number}", files)
            floor.append(seconds(partial(parse_and_embed, folder, embedder)))
            whole.append(seconds(partial(store.knowledge.add, folder)))
    ratio = statistics.median(ours / bare for ours, bare in zip(whole, floor, strict=True))
    header = ["Files", "Parse and embed alone, s", "knowledge.add, s", "Ratio"]
    publish("ingest", header, [[files, statistics.median(floor), statistics.median(whole), ratio]])


def add_twice(folder, url):
    with Store(url or f"{folder}.db", app=str(folder), embedder="hashing") as store:
        first = seconds(partial(store.knowledge.add, folder))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        again = seconds(partial(store.knowledge.add, folder))
    return [first, peak / (2**20 if sys.platform == "darwin" else 2**10), again * 1000]


def growth(root, url, sizes):
    folders = [make_folder(root / f"size{size}", size) for size in sizes]
    time.sleep(2)  # A file written just now is read again, since its time proves nothing yet.
    rows = []
    for size, folder in zip(sizes, folders, strict=True):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            rows.append([size, *pool.apply(add_twice, (folder, url))])
    publish("ingest_growth", ["Files", "Add, s", "Peak memory, MB", "Add unchanged, ms"], rows)


def long_pdfs(root, url, sizes):
    rng, rows = random.Random(0), []
    with Store(url or root / "pdf.db", app=f"{root.name}-pdf", embedder=None) as store:
        for pages in [2, *sizes]:
            data = pdf(*([sentence(rng) for _ in range(40)] for _ in range(pages)))
            took = seconds(partial(store.knowledge.add_bytes, data, filename=f"{pages}.pdf"))
            rows.append([pages, took, took / pages * 1000])
    publish("ingest_pdf", ["Pages", "Add, s", "Per page, ms"], rows[1:])


def main():
    parser = arguments(__doc__)
    parser.add_argument("--db", help="a PostgreSQL URL")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        root, quick = Path(name), options.quick
        growth(root, options.db, [50, 500] if quick else [1_000, 10_000])
        overhead(root, options.db, 10 if quick else 60, 2 if quick else 5)
        long_pdfs(root, options.db, [10, 100] if quick else [50, 500, 5_000])


if __name__ == "__main__":
    main()
