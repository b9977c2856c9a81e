"""What every benchmark shares: side-by-side timing, and tables that the manual shows.

Each benchmark is a module with a `main()`, run as `python -m benchmarks.NAME [--data DIR]`.
"""

import argparse
import hashlib
import os
import shutil
import statistics
import sys
import time
from pathlib import Path

from tests.support.offline import OFFLINE

ROOT = Path(__file__).parents[1]
PACKAGE, CACHE = ROOT / "src" / "threadkeep", ROOT / "build" / "cache"
RESULTS = ROOT / "build" / ("bench-quick" if "--quick" in sys.argv else "bench")

# Set before any peer is imported.
os.environ.update(OFFLINE)


def arguments(description):
    """A parser with the options that all benchmarks take."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, help="the folder of public data sets")
    parser.add_argument("--quick", action="store_true", help="small sizes, to check that it runs")
    return parser


def cached_folder(name, *inputs):
    """A folder that outlives the run, for data whose filling no figure times.

    `inputs` are what decides its content: values, and the paths of source files or folders. When
    one of them differs from the last time, the folder is emptied.
    """
    digest = hashlib.sha256()
    for one in inputs:
        if not isinstance(one, Path):
            digest.update(repr(one).encode())
            continue
        for path in sorted(one.rglob("*")) if one.is_dir() else [one]:
            if path.is_file() and path.suffix != ".pyc":
                digest.update(path.read_bytes())
    folder = (CACHE / name).resolve()
    if not (stamp := folder / f"inputs-{digest.hexdigest()[:16]}").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)
        stamp.touch()
    return folder


def seconds(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def side_by_side(calls, rounds=10, each=20):
    """The median milliseconds of each named call. They take turns, so drift hits all alike."""
    samples = {name: [] for name in calls}
    for call in calls.values():
        call()
    for _ in range(rounds):
        for name, call in calls.items():
            samples[name] += [seconds(call) for _ in range(each)]
    return {name: statistics.median(times) * 1000 for name, times in samples.items()}


def cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else "" if value is None else str(value)


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *([cell(value) for value in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def publish(name, header, rows):
    """Print a table, and keep it for the block of that name in docs/performance.md."""
    print(f"\n{name}\n\n{markdown(header, rows)}", flush=True)
    RESULTS.mkdir(parents=True, exist_ok=True)
    (partial := RESULTS / f"{name}.partial").write_text(markdown(header, rows), "utf-8")
    partial.replace(partial.with_suffix(".md"))
