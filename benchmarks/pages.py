"""Puts the benchmarks' tables into the manual: each fills the marked block of its name.

The summaries and charts are made from the page's own tables, so a run of one benchmark leaves them
whole. `python -m benchmarks.pages` does this without running anything.
"""

import re

from benchmarks import charts, summaries
from benchmarks.harness import RESULTS, ROOT

PAGE, README = ROOT / "docs" / "performance.md", ROOT / "README.md"
BLOCK = re.compile(r"<!-- table: (\S+) -->\n(.*?)<!-- end -->", re.DOTALL)


def fill(path, tables):
    def block(match):
        table = tables.get(match[1])
        return f"<!-- table: {match[1]} -->\n{table}\n<!-- end -->" if table else match[0]

    path.write_text(BLOCK.sub(block, path.read_text("utf-8")), "utf-8")


def read(path):
    """Each table by its name, as a list of rows. The first is its header."""
    tables = {}
    for name, text in BLOCK.findall(path.read_text("utf-8")):
        lines = [line[2:-2].split(" | ") for line in text.splitlines()]
        tables[name] = [*lines[:1], *([*map(value, line)] for line in lines[2:])]
    return tables


def value(cell):
    if not re.fullmatch(r"-?[\d,]+(\.\d+)?", cell):
        return cell
    return (float if "." in cell else int)(cell.replace(",", ""))


def refresh():
    results = {path.stem: path.read_text("utf-8") for path in RESULTS.glob("*.md")}
    fill(PAGE, results)
    tables = read(PAGE)
    fill(PAGE, {"targets": summaries.targets(tables)})
    fill(README, {"headline": summaries.headline(tables)})
    charts.draw(tables, ROOT / "images")
    if homeless := sorted(results.keys() - tables.keys()):
        print(f"{PAGE.name} has no block for {', '.join(homeless)}.")


if __name__ == "__main__":
    refresh()
