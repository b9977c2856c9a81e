"""What every benchmark shares: side-by-side timing, and tables that the manual shows.

Each benchmark is a module with a `main()`, run as `python -m benchmarks.NAME [--data DIR]`.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

from tests.support.offline import OFFLINE

RESULTS = Path(__file__).parents[1] / "build" / "bench"

# Set before any peer is imported.
os.environ.update(OFFLINE)


def arguments(description, keeps=False):
    """A parser with the options that all benchmarks take, and `--keep` if it `keeps` data."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, help="the folder of public data sets")
    parser.add_argument("--quick", action="store_true", help="small sizes, to check that it runs")
    if keeps:
        parser.add_argument("--keep", type=Path, help="a folder in which to keep the loaded data")
    return parser


@contextmanager
def kept_folder(keep, name):
    """A folder of that name in `keep`, or in a temporary one."""
    with nullcontext(keep) if keep else tempfile.TemporaryDirectory() as parent:
        (folder := Path(parent, name).resolve()).mkdir(parents=True, exist_ok=True)
        folder.parent.chmod(folder.parent.stat().st_mode | 0o011)  # PostgreSQL is another user.
        yield folder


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
    (RESULTS / f"{name}.json").write_text(json.dumps({"header": header, "rows": rows}))
