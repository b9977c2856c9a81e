"""Draws the charts of docs/performance.md from the benchmarks' tables."""

import matplotlib.pyplot as plt

OURS, THEIRS = "#0b6e4f", "#9aa5ad"


def column(table, name):
    """One column's numbers, by the rows' labels."""
    place = table["header"].index(name)
    return {row[0]: row[place] for row in table["rows"]}


def row(table, label, names):
    found = next(row for row in table["rows"] if row[0] == label)
    return {name: found[table["header"].index(name)] for name in names if name in table["header"]}


def bars(path, panels, unit):
    figure, grid = plt.subplots(len(panels), figsize=(8, 1.9 * len(panels)), layout="constrained")
    for axes, (title, values) in zip(grid, panels.items(), strict=True):
        labels = [label.replace("`", "") for label in values]
        colours = [
            OURS if label.startswith(("Threadkeep", "No embedder")) else THEIRS for label in labels
        ]
        axes.bar_label(
            axes.barh(labels, list(values.values()), color=colours), fmt="%.3g", padding=3
        )
        axes.set_title(f"{title} ({unit})", loc="left", fontsize=10)
        axes.set_xticks([])
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=100, metadata={"Software": None})
    plt.close(figure)


def draw(results, folder):
    timed = [results.get(name) for name in ("turn", "whole_history", "default_turn")]
    if all(timed):
        panels = {table["header"][0]: column(table, "ms") for table in timed}
        bars(folder / "speed.png", panels, "ms, shorter is better")
    if recall := results.get("recall"):
        contestants = [name for name in recall["header"][3:] if name != "Shipped weights"]
        panels = {data: row(recall, data, contestants) for data in ("LoCoMo", "BEAM")}
        bars(folder / "recall.png", panels, "evidence recall@10, longer is better")
