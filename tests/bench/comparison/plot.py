"""Draws the JSON on stdin, {work: {contestant: [its times over the limit]}}, to a file."""

import json
import statistics
import sys

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

# A colour, a marker and an offset within the line.
STYLES = {
    "gradkv": ("#0072b2", "o", 0),
    "Gloo": ("#d55e00", "s", -0.22),
    "Open MPI": ("#7f7f7f", "^", 0.22),
}


def draw_contestant(axes, name, lines):
    colour, marker, offset = STYLES[name]
    turns = {y + offset: line[name] for y, line in enumerate(lines) if line[name]}
    ys, values = list(turns), list(turns.values())
    axes.hlines(ys, list(map(min, values)), list(map(max, values)), colour, linewidth=1, alpha=0.5)
    medians = list(map(statistics.median, values))
    axes.plot(medians, ys, marker, color=colour, markersize=5, label=name)


def main(path):
    lines = json.load(sys.stdin)
    matplotlib.rcParams.update({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "gradkv"})
    figure = Figure(figsize=(9, 1.1 + 0.32 * len(lines)), layout="constrained")
    axes = figure.subplots()
    for y in range(0, len(lines), 2):
        axes.axhspan(y - 0.5, y + 0.5, color="#f3f3f3", linewidth=0, zorder=0)
    axes.axvline(1, color="black", linewidth=0.8)
    for name in STYLES:
        draw_contestant(axes, name, lines.values())
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_xlabel("Time over the limit's: median, least and most. Left is faster.")
    axes.set_yticks(range(len(lines)), lines)
    axes.set_ylim(max(len(lines), 1) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines[["left", "top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=len(STYLES), frameon=False)
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    main(sys.argv[1])
