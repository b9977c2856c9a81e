"""Runs the benchmarks, each in a process of its own, and refreshes the manual after each.

One that times anything runs alone. Those that only count, which no load can change, run two at a
time: "counts" and "timings" name the two kinds. A failure does not stop the rest.
"""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed

from benchmarks import machine
from benchmarks.harness import arguments, markdown

FIRST_TIMINGS = ["turns", "default_turn", "memory_search", "postgres", "interference", "adapters"]
# The longest come first, so that the two workers end together.
COUNTS = [
    *("delivery", "faults", "recall", "context_cost", "retrieval", "disk", "tokens", "documents"),
]
LATER_TIMINGS = [
    *("search", "search_scale", "interfaces", "long_history", "groups", "endpoint", "serving"),
    *("ingest", "large_documents", "growth", "at_the_limits", "crowding", "waiting", "retention"),
]
GROUPS = {"counts": COUNTS, "timings": FIRST_TIMINGS + LATER_TIMINGS}
ALL = FIRST_TIMINGS + COUNTS + LATER_TIMINGS
NEED_DATA = {
    *("delivery", "recall", "context_cost", "retrieval", "tokens", "documents"),
    *("memory_search", "search"),
}
REFRESH = [sys.executable, "-m", "benchmarks.pages"]


def run(name, flags):
    """Its name, its exit status and its seconds. Its output comes in one piece, at its end."""
    began, command = time.monotonic(), [sys.executable, "-m", f"benchmarks.{name}", *flags]
    print(f"== {name} starts at {time.strftime('%H:%M:%S')}", flush=True)
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    took, outcome = round(time.monotonic() - began), "FAILED" if done.returncode else "passed"
    print(f"{done.stdout}\n== {name} {outcome} in {took} s", flush=True)
    return [name, outcome, took]


def outcomes(names, flags):
    yield from (run(name, flags) for name in FIRST_TIMINGS if name in names)
    with ThreadPoolExecutor(2) as pool:
        started = [pool.submit(run, name, flags) for name in COUNTS if name in names]
        yield from (future.result() for future in as_completed(started))
    yield from (run(name, flags) for name in LATER_TIMINGS if name in names)


def main():
    parser = arguments(__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join([*GROUPS, *ALL])}")
    options, rows = parser.parse_args(), []
    names = {name for given in options.names or ALL for name in GROUPS.get(given, [given])}
    if unknown := sorted(names.difference(ALL)):
        parser.error(f"there is no benchmark named {', '.join(unknown)}")
    if not options.data and (skipped := sorted(names & NEED_DATA)):
        print(f"Skipping {', '.join(skipped)}: they need the public data sets (--data).")
        names -= NEED_DATA
    if names.difference(COUNTS):
        machine.describe()
    flags = ["--quick"] * options.quick + (["--data", options.data] if options.data else [])
    for row in outcomes(names, flags):
        rows.append(row)
        if not options.quick:  # In a process of its own, so that its failure stops nothing.
            subprocess.run(REFRESH, capture_output=True)
    stale = not options.quick and subprocess.run(REFRESH).returncode
    print(f"\n{markdown(['Benchmark', 'Outcome', 'Seconds'], rows)}")
    sys.exit(stale or any(outcome == "FAILED" for _, outcome, _ in rows))


if __name__ == "__main__":
    main()
