"""Document search at 1,000,000 chunks on both databases: time, memory and agreement with exact.

The chunks are those of synthetic.py. Searches run in a new process, with default settings and the
query's vector given. 0.1.0 is taken from the git history, and has a SQLite file of its own.

"Of exact" is the share of the top 10 that the same search gives with the whole collection in
memory, when it scans every vector and scores every posting. Stored vectors are int8, so
"Of float32" is the share of the truly nearest ten that the search by vector returns.

LanceDB has the same texts and vectors, a full-text index and an IVF_SQ index of 1,000 partitions
(its HNSW index takes too long to build at this size). It is shown with its defaults, and with the
fewest probes that find 99% of the ten nearest.

The first run fills the databases, which takes over an hour and 13 GB. Later runs only search.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.default_turn import releases
from benchmarks.harness import arguments, cached_folder, publish
from benchmarks.peers import Lance
from benchmarks.synthetic import (
    CASES,
    PER_DOCUMENT,
    QUERIES,
    Synthetic,
    chunks,
    drawn,
    load,
    queries,
    searcher,
    timed,
)
from tests.support import postgres
from tests.support.programs import free_port
from threadkeep import Store
from threadkeep.db.migrate import VERSION
from threadkeep.search import Item, first_pass, item_format
from threadkeep.search.ranking import candidates


class KeptServer(postgres.Server):
    """A PostgreSQL server with default settings, whose data outlives the run."""

    def __init__(self, binaries, parent):
        if not (found := [*parent.glob("threadkeep-pg-*")]):
            super().__init__(binaries, parent=parent)
            return
        self._binaries, self._port, self._durable = binaries, free_port(), False
        self.folder, self.url = found[0], f"postgresql://postgres@127.0.0.1:{self._port}/postgres"
        self.start()

    def close(self):
        self._run("pg_ctl", "-w", "-t", "600", "-m", "fast", "stop")


def stored_form(text):
    """What decides whether a store that was filled earlier still serves."""
    return VERSION, item_format.prepare([Item("key", "document", text)])


def folder_for(size):
    return cached_folder(f"chunks-{size}", stored_form(chunks(0)[0]))


def nearest(folder, size):
    """Each query's ten nearest chunks, by the vectors as they were drawn."""
    if not (saved := folder / "nearest.json").exists():
        asked = drawn(-1)[1][:QUERIES]
        cosines = np.hstack([asked @ drawn(d)[1].T for d in range(size // PER_DOCUMENT)])
        saved.write_text(json.dumps([row.argpartition(-10)[-10:].tolist() for row in cosines]))
    return json.loads(saved.read_text())


def exact(path):
    """Each query's top 10 in each case, with every vector scanned and every posting scored."""
    with (
        Store(path, embedder=Synthetic(), cache_bytes=2**40) as store,
        patch.object(first_pass, "SKETCHED_ROWS", 2**62),
        patch.object(candidates, "_POSTINGS", 2**62),
    ):
        return {n: timed(searcher(store, **case), queries())[1] for n, case in CASES.items()}


def share(found, best):
    return statistics.mean(len({*a} & {*b}) / 10 for a, b in zip(found, best, strict=True))


def in_new_process(environment, step, *given):
    command, data = [sys.executable, "-m", "benchmarks.synthetic", step], json.dumps(given).encode()
    return json.loads(subprocess.check_output(command, input=data, env=environment))


def row(name, environment, url, size, cache, best=None):
    """With no `best` to agree with, it times only a few queries."""
    asked = in_new_process(environment, "prepare", url, size, QUERIES if best else 15, cache)
    report = in_new_process(environment, "measure", url, asked, cache)
    times, shares = [report[case][0] for case in CASES], [None] * 4
    if best:
        shares = [share(report[case][1], best[case]) for case in CASES]
        shares.append(share(report["vector"][1], best["float32"]))
    return [name, *times, *shares, report["first"], report["peak"]]


def lance(folder, size):
    documents = ((chunks(d), drawn(d)[1]) for d in range(size // PER_DOCUMENT))
    return Lance(folder / "lance", documents, index_type="IVF_SQ", num_partitions=size // 1000)


def lance_rows(peer, best):
    def with_settings(name, **settings):
        timed(partial(peer.search, **settings), queries())  # This loads its indexes.
        hybrid, _ = timed(partial(peer.search, **settings), queries())
        vector, found = timed(lambda _, vector: peer.nearest(vector, **settings), queries())
        return [name, hybrid, vector, *[None] * 4, share(found, best["float32"]), None, None]

    for probes in (5, 10, 20, 40, 80, 160, 320):
        tuned = with_settings(f"LanceDB, {probes} probes", nprobes=probes, refine_factor=2)
        if tuned[-3] >= 0.99:
            break
    return [with_settings("LanceDB, defaults"), tuned]


def main():
    quick = arguments(__doc__).parse_args().quick
    size = 10_000 if quick else 1_000_000
    cache = {"cache_bytes": size * 268} if quick else {}
    folder = folder_for(size)
    load(path := str(folder / "store.db"), size)
    best = exact(path) | {"float32": nearest(folder, size)}
    with tempfile.TemporaryDirectory() as scratch:
        found = releases(Path(scratch))
        rows = [row("SQLite", found["now"], path, size, cache, best)]
        if binaries := postgres.find_binaries():
            with closing(KeptServer(binaries, folder)) as server:
                rows.append(row("PostgreSQL", found["now"], server.url, size, cache, best))
        if "first" in found:
            old = str(folder / "first.db")
            rows.append(row("0.1.0, on SQLite", found["first"], old, size, cache))
    old_ms = rows[-1][1] if "first" in found else None
    rows += lance_rows(lance(folder, size), best)
    for one in rows:
        one.insert(2, old_ms and old_ms / one[1])
    times = ["Hybrid, ms", "Times faster than 0.1.0", "Vectors, ms", "1% filter, ms"]
    shares = ["Of exact: hybrid", "Vectors", "Filtered", "Of float32"]
    header = [f"{size:,} chunks", *times, *shares, "First search, ms", "Process, MB"]
    publish("search-million", header, rows)


if __name__ == "__main__":
    main()
