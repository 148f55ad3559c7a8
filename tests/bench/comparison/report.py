"""Writes results as text, as Markdown tables and as a plot."""

import json
import os
import re
import statistics
import subprocess
from pathlib import Path

from tests.bench.comparison.open_mpi import second_environment
from tests.bench.comparison.rows import GLOO, MPI
from tests.bench.figures import spread, verdict

PAGE = "docs/performance.md"
PLOT = "all_reduce.svg"
SCRATCH = "bench-results"
BEGIN = "<!-- ./dev bench writes from here -->\n"
END = "<!-- to here -->\n"


def duration(seconds):
    median = statistics.median(seconds)
    scale, unit = (1e6, " µs") if median < 1e-3 else (1e3, " ms")
    digits = 1 if median * scale < 100 else 0
    if len(set(seconds)) == 1:
        return f"{median * scale:.{digits}f}{unit}"
    return spread([scale * each for each in seconds], unit, digits)


def as_text(result):
    lines = [f"  skipped: {why}" for why in result.skipped]
    lines += [f"  {name:34}{duration(seconds)}" for name, seconds in result.seconds.items()]
    for line in result.lines:
        ratios = [ratio for ratio in result.ratios(line) if ratio.values]
        lines += [f"  {line.ours} is"] if ratios else []
        for ratio in ratios:
            outcome = verdict(ratio.target, ratio.met) if ratio.target else ""
            lines.append(f"    {ratio.words:32}{spread(ratio.values, '', 2)}{outcome}")
    return "\n".join(lines)


def title(result, line):
    how = line.ours.removeprefix("gradkv ")
    return f"{result.row.title}: {how}" if len(result.row.lines) > 1 else result.row.title


def markdown_table(header, rows):
    lines = ["| " + " | ".join(cells) + " |\n" for cells in [header, *rows]]
    lines.insert(1, "|---" * len(header) + "|\n")
    return "".join(lines)


def ratio_cell(ratio):
    if not ratio.values:
        return ""
    cell = spread(ratio.values, "", 2)
    if ratio.target:
        sign = "≤" if ratio.at_most else "≥"
        cell += f"<br>{sign} {ratio.target}: {'met' if ratio.met else '**missed**'}"
    return cell


def time_cells(result):
    def named(names):
        return "<br>".join(f"{name}: {duration(result.seconds[name])}" for name in names)

    ours = [line.ours for line in result.lines]
    rivals = [duration(result.seconds[n]) if n in result.seconds else "" for n in (GLOO, MPI)]
    limits = named(name for name in result.seconds if name not in [*ours, GLOO, MPI])
    return [result.row.title, named(ours).replace("gradkv ", ""), *rivals, limits]


def as_markdown(results, slowdown):
    ratios = [
        [title(result, line), *map(ratio_cell, result.ratios(line))]
        for result in results
        for line in result.lines
    ]
    times = [time_cells(result) for result in results if result.seconds]
    header = ["Work", "Time over the limit's", f"Times as fast as {GLOO}", f"As {MPI}"]
    parts = [
        f"![Each contestant's time over the limit's]({PLOT})\n",
        markdown_table(header, ratios),
        markdown_table(["Work", "gradkv", GLOO, MPI, "Limit"], times),
    ]
    if slowdown != 1:
        parts.append(f"Every shaped link ran at 1/{slowdown:g} of its usual rate.\n")
    parts += [f"{each.row.title}: skipped: {why}.\n" for each in results for why in each.skipped]
    return "\n".join(parts)


def draw(results, path):
    """Matplotlib is in the second environment."""
    lines = {
        title(result, line): {
            name: result.over(contestant, line.limit)
            for name, contestant in {"gradkv": line.ours, GLOO: GLOO, MPI: MPI}.items()
        }
        for result in results
        for line in result.lines
    }
    command = [f"{second_environment()}/bin/python", "-m", "tests.bench.comparison.plot", path]
    subprocess.run(command, input=json.dumps(lines), text=True, check=True)


def write_tables(checkout, tables, complete):
    """Only a complete run replaces the manual's tables. Returns the file."""
    if complete:
        page = checkout / PAGE
        pattern = f"(?s)(?<={re.escape(BEGIN)}).*(?={re.escape(END)})"
        text, count = re.subn(pattern, lambda _: f"\n{tables}\n", page.read_text())
        if count == 1:
            page.write_text(text)
            return page
        print(f"{page} lacks the lines {BEGIN.strip()} and {END.strip()}")
    page = checkout / SCRATCH / "all_reduce.md"
    page.parent.mkdir(exist_ok=True)
    page.write_text(tables)
    return page


def publish(results, slowdown, complete):
    checkout = os.environ.get("BUILD_WORKSPACE_DIRECTORY")  # From `bazel run`.
    if not checkout:
        return
    page = write_tables(Path(checkout), as_markdown(results, slowdown), complete)
    print(f"\nwrote {page}" + ("" if complete else f"; only a complete run rewrites {PAGE}"))
    if second_environment():
        draw(results, page.with_name(PLOT))
        print(f"wrote {page.with_name(PLOT)}")
