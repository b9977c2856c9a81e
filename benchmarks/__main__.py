"""Runs the benchmarks, each in a process of its own, then refreshes docs/performance.md."""

import json
import re
import subprocess
import sys
from pathlib import Path

from benchmarks import charts
from benchmarks.harness import RESULTS, arguments, markdown

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
SELF_CONTAINED = [
    *("turns", "long_history", "default_turn", "search", "search_scale", "ingest", "adapters"),
    *("interfaces", "growth", "postgres", "serving", "crowding", "endpoint", "faults"),
    *("at_the_limits", "interference", "waiting", "groups", "retention", "large_documents"),
]
NEED_DATA = [
    "memory_search",
    "delivery",
    "recall",
    "retrieval",
    "documents",
    "context_cost",
    "tokens",
]


def refresh_page():
    """Replace each marked block of the page for which there is a result."""
    results = {path.stem: json.loads(path.read_text()) for path in RESULTS.glob("*.json")}

    def block(match):
        if match[1] not in results:
            return match[0]
        return f"<!-- table: {match[1]} -->\n{markdown(**results[match[1]])}\n<!-- end -->"

    text = re.sub(r"<!-- table: (\S+) -->.*?<!-- end -->", block, PAGE.read_text(), flags=re.DOTALL)
    PAGE.write_text(text)
    charts.draw(results, PAGE.parents[1] / "images")


def main():
    parser = arguments(__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(SELF_CONTAINED + NEED_DATA)}")
    options = parser.parse_args()
    names = options.names or SELF_CONTAINED + (NEED_DATA if options.data else [])
    if not (options.data or options.names):
        print(f"Skipping {', '.join(NEED_DATA)}: they need the public data sets (--data).")
    flags = ["--quick"] * options.quick + (["--data", options.data] if options.data else [])
    failed = [
        name
        for name in names
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *flags]).returncode
    ]
    if not options.quick:
        refresh_page()
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
