"""Draws the charts of docs/performance.md from the benchmarks' tables."""

import matplotlib.pyplot as plt

OURS, THEIRS = "#0b6e4f", "#9aa5ad"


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


def draw(tables, folder):
    timed = [tables[name] for name in ("turn", "whole_history")]
    if all(timed):
        panels = {header[0]: {row[0]: row[1] for row in rows} for header, *rows in timed}
        bars(folder / "speed.png", panels, "ms, shorter is better")
    if tables["recall"]:
        header, *rows = tables["recall"]
        shown = [place for place, name in enumerate(header) if name != "Shipped weights"][2:]
        panels = {row[0]: {header[place]: row[place] for place in shown} for row in rows}
        bars(folder / "recall.png", panels, "evidence recall@10, longer is better")
